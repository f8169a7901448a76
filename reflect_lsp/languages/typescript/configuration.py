"""Tells how far a project's own build would agree with the compiler that we run.

TypeScript 6 made `strict` the default, and stopped loading every package under `@types`. A newer compiler
therefore sees errors in an older project that its build does not.
"""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_NEW_DEFAULTS = 6
_MOST_EXTENDED = 20
_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(_STRING + r"|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[}\]])")


@dataclass(frozen=True)
class Trust:
    types: bool = False
    """A type error breaks the project's build."""
    globals: bool = False
    """The compiler sees all the global names that the build does."""
    checks_javascript: bool = False
    has_base_url: bool = False
    """The packages are installed, and other imports may count from a `baseUrl`, which TypeScript 7 ignores."""


def trust_in(config: Path) -> Trust:
    """Says what tsc can be trusted with in the files that a tsconfig.json or a jsconfig.json takes in."""
    if (options := _options(config)) is None:
        return Trust()
    manifests = [(folder, _read(folder / "package.json")) for folder in config.parents]
    wanted = {
        name: str(version)
        for _, manifest in reversed(manifests)
        for key in ("dependencies", "devDependencies")
        for name, version in _table(manifest.get(key)).items()
    }
    nearest = next((manifest for _, manifest in manifests if manifest), {})
    needed = {*_table(nearest.get("dependencies")), *_table(nearest.get("devDependencies"))} - {"typescript"}
    is_installed = all(_installed(config.parent, name) for name in needed)
    own = _installed(config.parent, "typescript")
    stated = _read(own / "package.json").get("version") if own else wanted.get("typescript")
    version = re.search(r"\d+", str(stated))
    is_current = "typescript" not in wanted or (version is not None and int(version[0]) >= _NEW_DEFAULTS)
    types = is_installed and (is_current or "strict" in options)
    sees_globals = types and (is_current or "types" in options)
    return Trust(types, sees_globals, options.get("checkJs") is True, is_installed and "baseUrl" in options)


def has_aliases(config: Path) -> bool:
    return bool((_options(config) or {}).get("paths"))


def package_name(specifier: str) -> str:
    return "/".join(specifier.split("/")[: 1 + specifier.startswith("@")])


def _installed(folder: Path, name: str) -> Path | None:
    places = (parent / "node_modules" / name for parent in (folder, *folder.parents))
    return next(filter(os.path.exists, places), None)


def _options(config: Path) -> dict[str, Any] | None:
    """Returns a file's compiler options with those that it inherits, or None when one of its bases is missing."""
    options: dict[str, Any] = {}
    waiting = [config]
    for _ in range(_MOST_EXTENDED):
        if not waiting:
            break
        path = waiting.pop()
        document = _read(path)
        options = _table(document.get("compilerOptions")) | options
        bases = document.get("extends") or []
        for name in map(str, bases if isinstance(bases, list) else [bases]):
            package = _installed(path.parent, package_name(name))
            modules = package.parents[name.startswith("@")] if package else path.parent
            start = path.parent / name if name.startswith(".") else modules / name
            spellings = (start, Path(f"{start}.json"), start / "tsconfig.json")
            if not (base := next(filter(os.path.isfile, spellings), None)):
                return None
            waiting.append(base)
    return options


def _read(path: Path) -> dict[str, Any]:
    """Reads JSON with comments and trailing commas. What cannot be read is empty."""
    try:
        text = path.read_text("utf-8-sig") if path.is_file() else ""
        for pattern in (_COMMENT, _LAST_COMMA):
            text = pattern.sub(lambda found: found[1] or "", text)
        return _table(json.loads(text))
    except (OSError, ValueError, RecursionError):
        return {}


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
