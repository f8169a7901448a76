"""Loads the settings. A later source wins: user file, project, environment, editor or flags."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import product
from pathlib import Path
from shutil import which
from typing import Any
from urllib.parse import urlsplit

from reflect_lsp.findings import Failure
from reflect_lsp.settings import VARIABLES, Settings
from reflect_lsp.settings.files import Disk, Files, TableError, folded, lookup, parse_toml, read_table
from reflect_lsp.settings.places import config_file, up_to_repository

_TRUST = {field.name: field.metadata.get("trust") for field in fields(Settings)}
_HEADINGS = {".reflect/config.toml": "", "pyproject.toml": "[tool.reflect]: "}
"""A project's settings are in one of these files. The first serves a project that has no use for the other."""
PLANS = ("claude-code", "codex", "editor")
"""These providers bring a model and a login of their own."""
_ON_SAVE = ("off", "edited", "all")


class Flags(dict[str, Any]):
    """Holds overrides from the command line. The type travels with them, so that advice can name the flag."""


class EditorSettings(dict[str, Any]):
    """Holds overrides from an editor."""


@dataclass(frozen=True)
class Loaded:
    """Wrong values are left out and named, so that the rest still applies."""

    settings: Settings
    folder: Path
    """The project's table is in this folder, and `exclude` counts from it."""
    problems: tuple[Failure, ...] = ()
    notes: tuple[str, ...] = ()


def wrong_setting(path: Path | None, message: str) -> Failure:
    return Failure(path, "settings", message, "usage")


def load_settings(
    root: Path, overrides: Mapping[str, Any] | None = None, files: Files | None = None
) -> Loaded:
    """`overrides` come from the user: flags, arguments or the editor. None and "" leave a setting alone."""
    problems: list[Failure] = []
    notes: list[str] = []

    def valid(path: Path | None, table: Callable[[], Any], prefix: str = "") -> dict[str, Any] | None:
        """Returns None where there is no table, not even a broken one."""
        try:
            if (found := table()) is None:
                return None
            if not isinstance(found := found or {}, Mapping):
                raise TableError(f"{prefix}must be a table")
        except (TableError, OSError) as error:
            why = f"cannot be read: {error.strerror}" if isinstance(error, OSError) else str(error)
            problems.append(wrong_setting(path, why))
            return {}
        values, wrong = read_table(Settings, {k: v for k, v in found.items() if v is not None and v != ""})
        problems.extend(wrong_setting(path, prefix + message) for message in wrong.values())
        return values

    user = valid(config_file(), lambda: _user_table(parse_toml(Disk().read(config_file()) or b""))) or {}
    if user.pop("run", False):
        problems.append(wrong_setting(config_file(), "`run` is given per folder: list them in `run-folders`"))
    # The nearest folder with settings counts, so that they can serve all of a repository's packages.
    for folder, file_name in product(up_to_repository(root), _HEADINGS):
        table = partial(_project_table, folder / file_name, files or Disk())
        if (project := valid(folder / file_name, table, _HEADINGS[file_name])) is not None:
            break
    else:
        folder, project = root, {}
    variables = {name: os.environ.get(key) for name, key in VARIABLES.items()}
    environment = valid(None, lambda: variables, "the environment: ") or {}
    given = valid(None, lambda: overrides, "settings: ") or {}

    settings = _layered(Settings(), user, environment, given)
    origins = {name: f"`{_key(name)}` in your config.toml" for name in user}
    origins |= {name: VARIABLES[name] for name in environment}
    origins |= {name: _as_given(name, overrides or {}) for name in given}
    for name, value in project.items():
        key, before = _key(name), getattr(settings, name)
        if _TRUST[name] == "user":
            notes.append(f"{file_name}: `{key}` is ignored, because a repository cannot set it")
        elif _TRUST[name] == "cap":
            settings = replace(settings, **{name: _lower(before, value)})
        else:
            settings = _layered(settings, {name: value}, {name: given[name]} if name in given else {})
        if getattr(settings, name) != before or (name == "languages" and name not in given):
            origins[name] = f"`{key}` in {file_name}"
    settings = _with_endpoint(replace(settings, origins=origins))
    endpoint = [name for name in ("base_url", "api_key") if name in origins and getattr(settings, name)]
    if endpoint and not settings.model and settings.provider == "openai":
        notes.append(f"No model is asked: {origins[endpoint[0]]} is set, but {VARIABLES['model']} is not")
    conflicts = _conflicts(root, settings, user | given)
    problems += (wrong_setting(None, f"settings: {text}") for text in conflicts)
    folders = (Path(name).expanduser().resolve() for name in settings.run_folders if _rooted(name))
    allowed = any(map(root.is_relative_to, folders))
    return Loaded(replace(settings, run=settings.run or allowed), folder, tuple(problems), tuple(notes))


def _key(name: str) -> str:
    return name.replace("_", "-")


def _as_given(name: str, overrides: Mapping[str, Any]) -> str:
    if isinstance(overrides, Flags):
        return f"`--{_key(name)}`"
    if isinstance(overrides, EditorSettings):
        return f"`{next(key for key in overrides if folded(key) == folded(name))}` in the editor's settings"
    return f"`{_key(name)}`"


def _rooted(folder: str) -> bool:
    return os.path.isabs(os.path.expanduser(folder))


def _user_table(table: dict[str, Any]) -> Any:
    """People paste a project's `[tool.reflect]` header into their own file."""
    nested = lookup(table, "tool", "reflect")
    rest = {key: value for key, value in table.items() if key.lower() != "tool"}
    return rest | nested if isinstance(nested, dict) else table


def _project_table(path: Path, files: Files) -> Any:
    # REFLECT_HOME may be a `.reflect` folder.
    raw = None if path == config_file() else files.read(path)
    document = parse_toml(raw or b"")
    if path.name != "pyproject.toml":
        if raw is not None and _project_table(path.parents[1] / "pyproject.toml", files) is not None:
            raise TableError("holds settings, and so does [tool.reflect] in pyproject.toml; keep them in one")
        return None if raw is None else _user_table(document)
    table = lookup(document, "tool", "reflect")
    return lookup(document, "tool", "reflect-lsp") if table is None else table


def _layered(settings: Settings, *layers: Mapping[str, Any]) -> Settings:
    for layer in layers:
        rules = {**settings.rules, **layer.get("rules", {})}
        exclude = tuple(dict.fromkeys((*settings.exclude, *layer.get("exclude", ()))))
        settings = replace(settings, **{**layer, "rules": rules, "exclude": exclude})
    return settings


def _lower(current: Any, wanted: Any) -> Any:
    if current is None:
        return wanted
    return min(current, wanted, key=_ON_SAVE.index) if isinstance(current, str) else min(current, wanted)


def _with_endpoint(settings: Settings) -> Settings:
    """Variables such as OPENAI_API_KEY count only without `base-url`, so their key goes nowhere else."""
    if settings.provider in PLANS:
        # The provider's name stands for its default model. An endpoint would be sent the login, so none applies.
        named = (settings.model or "").strip() or settings.provider
        on_save = settings.on_save if "on_save" in settings.origins else "edited"
        return replace(settings, model=named, base_url=None, api_key=None, on_save=on_save)
    values = {name: getattr(settings, name) for name in VARIABLES}
    origins = dict(settings.origins)
    if not settings.base_url:
        for name in ("base_url", "api_key"):
            variable = f"{settings.provider}_{name}".upper()
            if not values[name] and os.environ.get(variable):
                values[name], origins[name] = os.environ[variable], variable
    model, url, key = ((values[name] or "").strip() or None for name in ("model", "base_url", "api_key"))
    return replace(settings, model=model, base_url=url, api_key=key, origins=origins)


def _conflicts(root: Path, settings: Settings, chosen: Mapping[str, Any]) -> list[str]:
    found = [f"`run-folders` needs absolute paths, not {f!r}" for f in settings.run_folders if not _rooted(f)]
    for name in ("python", "tsc", "gopls"):
        program = getattr(settings, name)
        if program and not (os.path.exists(root / os.path.expanduser(program)) or which(program)):
            found.append(f"`{name}` names {program}, which does not exist")
    if not settings.model:
        if settings.provider == "anthropic":
            found.append(f"the provider `anthropic` needs a model: set {settings.named('model')}")
        return found
    if settings.base_url and not is_http(settings.base_url):
        found.append(f"the endpoint ({settings.named('base_url')}) must be an http:// or https:// address")
    if settings.api_key and not (settings.api_key.isascii() and settings.api_key.isprintable()):
        origin = settings.named("api_key")
        found.append(f"the API key ({origin}) holds characters that no key has; copy it again")
    priced = settings.input_price is not None and settings.output_price is not None
    for name in ("max_cost", "daily_cost", "cached_input_price", "cache_write_price"):
        if name in chosen and not priced:
            found.append(f"{settings.named(name)} needs `input-price` and `output-price`")
    return found


def is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
