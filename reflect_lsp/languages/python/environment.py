"""Finding the project's Python environment, without running anything in it."""

import base64
import contextlib
import hashlib
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from reflect_lsp.settings.places import up_to_repository

_FOLDERS = (".venv", "venv", "env", ".env")
_VERSION_NAME = re.compile(r"\w[\w.+-]*")


def find_environment(root: Path, configured: str | None = None) -> Path | None:
    """The prefix of the configured interpreter, or else of the one that the project's own tool would use."""
    if configured:
        path = root / Path(configured).expanduser()
        if not path.exists() and (on_path := shutil.which(configured)):
            path = Path(on_path)
        if path.is_dir():
            return path
        if path.parent == _pyenv_root() / "shims":
            return next(_of_pyenv(root, chosen_anywhere=True), None)
        # A venv's interpreter is a link to the base one, so it is not resolved.
        return path.parent.parent if path.parent.name in ("bin", "Scripts") else path.parent
    for folder in up_to_repository(root):
        for venv in (*_of_uv(folder), *(folder / name for name in _FOLDERS)):
            if (venv / "pyvenv.cfg").is_file():
                return venv
    # A Django project often lies one folder down, and has no file that marks it as a project.
    inner = [mark.parent for name in _FOLDERS for mark in root.glob(f"*/{name}/pyvenv.cfg")]
    if len(inner := [venv for venv in inner if (venv.parent / "manage.py").is_file()]) == 1:
        return inner[0]
    if (active := os.environ.get("VIRTUAL_ENV")) and os.path.isdir(active):
        return Path(active)
    made = [venv for folder in up_to_repository(root) for venv in _of_poetry(folder)]
    conda = [Path(prefix)] if (prefix := os.environ.get("CONDA_PREFIX")) else []
    # uv reads `.python-version` too, so pyenv's bare Python counts only with the project's packages in it.
    pinned = [prefix for prefix in _of_pyenv(root, chosen_anywhere=False) if _has_packages(prefix)]
    return next(filter(os.path.isdir, [*made, *conda, *pinned]), None)


def package_folders(environment: Path) -> list[Path]:
    return [*environment.glob("lib/*/site-packages"), *environment.glob("Lib/site-packages")]


def environment_or_ours(root: Path, configured: str | None = None) -> Path:
    return find_environment(root, configured) or Path(sys.prefix)


def _of_uv(folder: Path) -> list[Path]:
    named = os.environ.get("UV_PROJECT_ENVIRONMENT")
    return [folder / named] if named and (folder / "uv.lock").is_file() else []


def _of_poetry(folder: Path) -> list[Path]:
    """Poetry keeps them in its cache, named after the project and a hash of its folder."""
    project = _table(folder / "pyproject.toml")
    name = _value(project, "project", "name") or _value(project, "tool", "poetry", "name")
    if not (folder / "poetry.lock").is_file() and not _value(project, "tool", "poetry"):
        return []
    name = re.sub(r"[-_.]+", "-", str(name or "non-package-mode")).lower()
    hashed = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(folder)))).digest()
    stem = re.sub(r"[^\w-]", "_", name)[:42] + "-" + base64.urlsafe_b64encode(hashed).decode()[:8]
    home = _poetry_environments()
    if version := _value(_table(home / "envs.toml"), stem, "minor"):
        return [home / f"{stem}-py{version}"]
    return sorted(home.glob(f"{stem}-py*"), key=os.path.getmtime, reverse=True)


def _poetry_environments() -> Path:
    own = os.environ.get("POETRY_CONFIG_DIR") or platformdirs.user_config_path(
        "pypoetry", False, roaming=True
    )
    config = _table(Path(own, "config.toml"))
    cache = os.environ.get("POETRY_CACHE_DIR") or _value(config, "cache-dir")
    path = os.environ.get("POETRY_VIRTUALENVS_PATH") or _value(config, "virtualenvs", "path")
    cache = cache or platformdirs.user_cache_path("pypoetry", False)
    return Path(str(path or "{cache-dir}/virtualenvs").replace("{cache-dir}", str(cache))).expanduser()


def _pyenv_root() -> Path:
    return Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))


def _of_pyenv(root: Path, chosen_anywhere: bool) -> Iterator[Path]:
    """What a shim would start. It cannot run in the sandbox itself."""
    files = [folder / ".python-version" for folder in (root, *root.parents)]
    files += [_pyenv_root() / "version"] if chosen_anywhere else []
    names = os.environ.get("PYENV_VERSION", "").replace(":", " ") or next(filter(None, map(_text, files)), "")
    versions = _pyenv_root() / "versions"
    for name in filter(_VERSION_NAME.fullmatch, re.sub(r"#.*", "", names).split()):
        # `3.12` stands for the latest 3.12.x.
        releases = [path for path in versions.glob(f"{name}.*") if path.suffix[1:].isdigit()]
        releases.sort(key=lambda path: list(map(int, re.findall(r"\d+", path.name))), reverse=True)
        yield from (path.resolve() for path in (versions / name, *releases) if path.is_dir())


def _has_packages(prefix: Path) -> bool:
    installed = (path.name for site in package_folders(prefix) for path in site.glob("*.dist-info"))
    return any(not name.startswith(("pip-", "setuptools-", "wheel-")) for name in installed)


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        if path.is_file():
            return path.read_text("utf-8-sig", "replace")
    return ""


def _table(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_text(path))
    except (ValueError, RecursionError):
        return {}


def _value(table: object, *keys: str) -> object:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table
