"""The parts of a project's ruff configuration that we honour.

`--select` on ruff's command line discards a project's `ignore`, so the files are read here.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from reflect_lsp.settings.files import Files
from reflect_lsp.settings.tables import TableError, lookup, parse_toml

FILE_NAMES = (".ruff.toml", "ruff.toml", "pyproject.toml")
_OLDEST, _NEWEST = 7, 15
# Lists of names that tell ruff what the project's code means.
_PASSED_ON = (
    "builtins",
    "lint.typing-modules",
    "lint.logger-objects",
    "lint.flake8-bugbear.extend-immutable-calls",
)


@dataclass(frozen=True)
class RuffConfig:
    passed_on: tuple[str, ...] = ()
    minor: int | None = None
    """The oldest Python 3 that the project supports, if it says."""
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    per_file: tuple[tuple[Path, str, tuple[str, ...]], ...] = ()
    """The folder of the file that says so, a glob, and its selectors."""

    builtins: tuple[str, ...] = ()

    versions: tuple[tuple[Path, str, str], ...] = ()
    """A folder, a glob, and the version of Python that those files are for."""

    @property
    def options(self) -> tuple[str, ...]:
        """For ruff's command line. A project that names no version may use any syntax."""
        return (f"--target-version=py3{self.minor or _NEWEST}", *self.passed_on)

    def for_file(self, path: Path | None, requirement: str | None) -> "RuffConfig":
        listed = [version for folder, glob, version in self.versions if path and _matches(folder, glob, path)]
        minor = _minor([requirement, *listed])
        return replace(self, minor=minor) if minor else self

    def ignores(self, code: str, name: str, path: Path | None) -> bool:
        def strength(selectors: tuple[str, ...]) -> int:
            return max((_specificity(selector, code, name) for selector in selectors), default=0)

        if strength(self.ignore) >= max(1, strength(self.select)):
            return True
        return path is not None and any(
            strength(selectors) and _matches(folder, glob, path) for folder, glob, selectors in self.per_file
        )


def _specificity(selector: str, code: str, name: str) -> int:
    """0 when a selector does not name a rule. `S` names S608, not SIM105; `PL` names PLE0101."""
    if selector in (code, name):
        return 100
    if selector == "ALL":
        return 1
    rest = code.removeprefix(selector)
    return 1 + len(selector) if rest != code and (rest.isdigit() or selector == "PL") else 0


def _matches(folder: Path, glob: str, path: Path) -> bool:
    if glob.startswith("!"):
        return not _matches(folder, glob[1:], path)
    relative = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else path.name
    patterns = _expanded(glob.removeprefix("./"))
    return any(fnmatchcase(text, pattern) for pattern in patterns for text in (relative, path.name))


def _expanded(glob: str) -> Iterator[str]:
    """fnmatch knows neither `{a,b}` nor that `**/` may stand for nothing."""
    found = re.search(r"\{([^{}]*)\}|\*\*/", glob)
    if not found:
        yield glob
        return
    for choice in ("", "*/") if found[1] is None else found[1].split(","):
        yield from _expanded(glob[: found.start()] + choice + glob[found.end() :])


class RuffConfigs:
    """Finds the configuration nearest to each folder, as ruff does."""

    def __init__(self, files: Files) -> None:
        self.notes: list[str] = []
        self._files = files
        self._found: dict[Path, RuffConfig] = {}
        self._documents: dict[Path, dict[str, Any] | None] = {}

    def for_folder(self, folder: Path) -> RuffConfig:
        if folder not in self._found:
            self._found[folder] = self._load(folder)
        return self._found[folder]

    def _document(self, path: Path) -> dict[str, Any] | None:
        if path not in self._documents:
            try:
                raw = self._files.read(path)
                self._documents[path] = None if raw is None else parse_toml(raw)
            except (TableError, OSError) as error:
                self.notes.append(f"ruff's settings in {path.name} are not used: the file {error}")
                self._documents[path] = None
        return self._documents[path]

    def _table(self, path: Path) -> Mapping[str, Any] | None:
        document = self._document(path)
        table = lookup(document, "tool", "ruff") if path.name == "pyproject.toml" else document
        return table if isinstance(table, Mapping) else None

    def _load(self, folder: Path) -> RuffConfig:
        folders = (folder, *folder.parents)
        paths = (parent / name for parent in folders for name in FILE_NAMES)
        path = next((path for path in paths if self._table(path) is not None), None)
        chain: dict[Path, Mapping[str, Any]] = {}
        while path and path not in chain and (table := self._table(path)) is not None:
            chain[path] = table
            extend = table.get("extend")
            path = (path.parent / Path(extend).expanduser()).resolve() if isinstance(extend, str) else None

        def values(*keys: str) -> list[Any]:
            """In each file of the chain, under `lint` or, as older files have it, at the top."""
            places = [place for table in chain.values() for place in (table.get("lint"), table)]
            return [value for place in places for key in keys if (value := lookup(place, *key.split(".")))]

        per_file = [
            (next(iter(chain)).parent, glob, _strings([selectors]))
            for table in values("per-file-ignores", "extend-per-file-ignores")
            if isinstance(table, Mapping)
            for glob, selectors in table.items()
        ]
        required = (
            lookup(self._document(p / "pyproject.toml"), "project", "requires-python") for p in folders
        )
        minor = _minor([*values("target-version"), *required])
        versions = [
            (next(iter(chain)).parent, glob, str(version))
            for table in values("per-file-target-version")
            if isinstance(table, Mapping)
            for glob, version in table.items()
        ]
        options = []
        for key in _PASSED_ON:
            if names := _strings(values(key.removeprefix("lint."))):
                options.append(f"--config={key}={json.dumps(names)}")
        select, ignore = (
            _strings(values("select", "extend-select")),
            _strings(values("ignore", "extend-ignore")),
        )
        return RuffConfig(
            tuple(options),
            minor,
            select,
            ignore,
            tuple(per_file),
            _strings(values("builtins")),
            tuple(versions),
        )


def _strings(lists: list[Any]) -> tuple[str, ...]:
    return tuple(
        item for items in lists if isinstance(items, list) for item in items if isinstance(item, str)
    )


def _minor(statements: list[Any]) -> int | None:
    for statement in statements:
        if found := re.search(r"(?:py3|(?:>=?|~=|==)\s*3\.)(\d+)", str(statement)):
            return max(_OLDEST, min(int(found[1]), _NEWEST))
    return None
