"""Reads the files that configure a project, from the disk or a commit, with errors that name the cause.

pydantic would check their tables, but importing it takes longer than reviewing a file.
"""

import codecs
import math
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Protocol, Union, get_args, get_origin, get_type_hints

from reflect_lsp.text import did_you_mean

_PASTED = {"\xa0": "a no-break space", "“": "curly quotes", "‘": "curly quotes", "```": "a Markdown fence"}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class TableError(Exception):
    """The message says what is wrong, without the path."""


def decode_text(raw: bytes) -> str:
    """Decodes a text file as editors and PowerShell save it."""
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeError as error:
        line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise TableError(f"is not UTF-8 (at line {line}); save it as UTF-8") from None
    if "\0" in text:
        raise TableError("holds NUL bytes, like UTF-16 without a BOM; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_toml(raw: bytes) -> dict[str, Any]:
    text = decode_text(raw)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else ""
        hint = next((f"; that line holds {name}" for mark, name in _PASTED.items() if mark in line), "")
        raise TableError(f"is not valid TOML: {error}{hint}") from None


def folded(name: str) -> str:
    """Names match whatever their case, and with `-`, `_` or camelCase between words."""
    return name.strip().lower().replace("-", "").replace("_", "")


def lookup(table: object, *names: str) -> Any:
    """Returns the value under a chain of keys, or None."""
    for name in names:
        items = table.items() if isinstance(table, Mapping) else ()
        table = next((value for key, value in items if folded(key) == folded(name)), None)
    return table


@cache
def _schema(cls: Any) -> dict[str, tuple[str, Any, Mapping[str, Any]]]:
    """A field that plays no part in comparisons is derived, so no table sets it."""
    hints = get_type_hints(cls)
    return {folded(f.name): (f.name, hints[f.name], f.metadata) for f in fields(cls) if f.compare}


def read_table(cls: type, table: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the valid values by field name, and a problem for each key that is not valid."""
    schema = _schema(cls)
    values: dict[str, Any] = {}
    problems: dict[str, str] = {}
    for key, value in table.items():
        if folded(key) not in schema:
            names = (name.replace("_", "-") for name, _, _ in schema.values())
            problems[key] = f"unknown key `{key}`{did_you_mean(key, names)}"
            continue
        name, hint, limits = schema[folded(key)]
        try:
            if name in values:
                raise TableError("is given twice")
            values[name] = _within(_convert(value, hint), limits)
        except TableError as error:
            problems[key] = f"`{key}` {error}"
    return values, problems


def _choice(value: Any, choices: Sequence[Any]) -> Any:
    for choice in choices:
        if folded(str(value)) == folded(str(choice)):
            return choice
    raise TableError(f"must be {' or '.join(map(repr, choices))}, not {value!r}")


def _within(value: Any, limits: Mapping[str, Any]) -> Any:
    if choices := limits.get("choices"):
        return tuple(_choice(v, choices) for v in value) if type(value) is tuple else _choice(value, choices)
    if "least" in limits and value < limits["least"]:
        raise TableError(f"must be at least {limits['least']}")
    if "most" in limits and value > limits["most"]:
        raise TableError(f"must be at most {limits['most']}")
    return value


def _convert(value: Any, hint: Any) -> Any:
    if hint is Any or (hint in (bool, str) and type(value) is hint):
        return value
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (UnionType, Union):
        return _convert(value, next(kind for kind in arguments if kind is not NoneType))
    if origin is Literal:
        return _choice(value, arguments)
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(item, arguments[0]) for item in items)
    if origin is Mapping:
        # Lua cannot tell an empty table from an empty list.
        if not isinstance(value, Mapping) and value != []:
            raise TableError("must be a table")
        return {key.strip(): _convert(item, arguments[1]) for key, item in dict(value).items()}
    if hint in (int, float) and type(value) in (int, float) and math.isfinite(value) and hint(value) == value:
        return hint(value)
    # The value is left out, since it may be a key.
    raise TableError(f"must be {_KINDS[hint]}" + (", without quotes" if isinstance(value, str) else ""))


class Files(Protocol):
    def read(self, path: Path) -> bytes | None:
        """Returns None when there is no such file. May raise OSError."""

    def children(self, folder: Path) -> list[Path]:
        """The list is sorted, and empty when there is no such folder."""


class Disk:
    """Remembers what it was asked for, so that a server can tell when to read it all again."""

    def __init__(self) -> None:
        self._seen: dict[Path, tuple[int, int] | None] = {}

    def watch(self, path: Path) -> None:
        self._seen.setdefault(path, stamp(path))

    def read(self, path: Path) -> bytes | None:
        self.watch(path)
        with suppress(FileNotFoundError, NotADirectoryError):
            return path.read_bytes()
        return None

    def children(self, folder: Path) -> list[Path]:
        self.watch(folder)
        return sorted(folder.iterdir()) if folder.is_dir() else []

    def changed(self) -> bool:
        return any(stamp(path) != seen for path, seen in self._seen.items())


def tool_table(path: Path, files: Files, tool: str) -> object:
    """Returns a tool's table in pyproject.toml, or all of another file, for telling whether it changed."""
    try:
        raw = files.read(path)
        return lookup(parse_toml(raw or b""), "tool", tool) if path.name == "pyproject.toml" else raw
    except (TableError, OSError) as error:
        return str(error)


def text_of_file(path: Path) -> str:
    with suppress(OSError):
        return path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    return ""


def stamp(path: Path | str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
