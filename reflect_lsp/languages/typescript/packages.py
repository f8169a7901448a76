"""Reads a project's packages and their settings, to tell how far its own build would agree with our compiler.

TypeScript 6 made `strict` the default, and stopped loading every package under `@types`. A newer compiler
therefore sees errors in an older project that its build does not.
"""

import json
import os
import re
import sys
from collections import ChainMap
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from reflect_lsp.repo import Checkout
from reflect_lsp.settings.files import text_of_file

_NEW_DEFAULTS = 6
_MOST_EXTENDED = 20
_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(_STRING + r"|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[}\]])")
_BUILT = re.compile(r'"(?:\./)?((?:dist|build|out|lib|types|esm|cjs)/[^"]*?)(?:\.d\.[cm]?ts|\.[cm]?js)"')
_SOURCES = (".ts", ".tsx", ".mts", ".cts", "/index.ts", "/index.tsx")
MANIFEST, PACKAGES = "package.json", "node_modules"
IS_MODULE = re.compile(rb"(?m)^(?:import|export)\b|\bmodule\.exports\b")
SUFFIXES = (".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs")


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
    manifests = filter(None, (_read(folder / MANIFEST) for folder in config.parents))
    needs = (table_in(one.get("dependencies")) | table_in(one.get("devDependencies")) for one in manifests)
    wanted = ChainMap(*needs)
    is_installed = all(_installed(config.parent, name) for name in wanted.maps[0] if name != "typescript")
    own = _installed(config.parent, "typescript")
    stated = _read(own / MANIFEST).get("version") if own else wanted.get("typescript")
    version = re.search(r"\d+", str(stated))
    is_current = "typescript" not in wanted or (version is not None and int(version[0]) >= _NEW_DEFAULTS)
    types = is_installed and (is_current or "strict" in options)
    sees_globals = types and (is_current or "types" in options)
    return Trust(types, sees_globals, options.get("checkJs") is True, is_installed and "baseUrl" in options)


def package_name(specifier: str) -> str:
    return "/".join(specifier.split("/")[: 1 + specifier.startswith("@")])


def _installed(folder: Path, name: str) -> Path | None:
    places = (parent / PACKAGES / name for parent in (folder, *folder.parents))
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
        options = table_in(document.get("compilerOptions")) | options
        bases = document.get("extends") or []
        for name in map(str, bases if isinstance(bases, list) else [bases]):
            if not (base := extended(path, name)):
                return None
            waiting.append(base)
    return options


def extended(config: Path, name: str) -> Path | None:
    """Finds the file that `extends` names in some settings."""
    package = _installed(config.parent, package_name(name))
    modules = package.parents[name.startswith("@")] if package else config.parent
    start = config.parent / name if name.startswith(".") else modules / name
    return next(filter(os.path.isfile, (start, Path(f"{start}.json"), start / "tsconfig.json")), None)


def _read(path: Path) -> dict[str, Any]:
    return parse_json(text_of_file(path).encode())


def parse_json(raw: bytes) -> dict[str, Any]:
    """Reads JSON with comments and trailing commas. What is not valid is empty."""
    with suppress(ValueError, RecursionError):
        text = raw.decode("utf-8-sig")
        for pattern in (_COMMENT, _LAST_COMMA):
            text = pattern.sub(lambda found: found[1] or "", text)
        return table_in(json.loads(text))
    return {}


def table_in(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


class Members:
    """Finds the members that the files in some folders of a checkout can import, at any remove.

    A member's package.json names what its build writes. That is the same at the base and at the head, and would
    hide what a change breaks. So tsc is made to type the members from their sources.
    """

    def __init__(self, folders: Iterable[Path], top: Path) -> None:
        self.manifests: dict[Path, str] = {}
        """Holds a package.json that names the sources, for each path by which tsc reads one."""
        self.built: set[str] = set()
        """Names the members that can be typed only from their last build."""
        waiting, seen = set(folders), set[Path]()
        while waiting:
            folder = waiting.pop()
            seen.add(folder)
            links = (link for link in packages_in(folder / PACKAGES) if is_member(link, top))
            members = [self._add(link, folder) for link in links]
            waiting |= {other for other in (folder.parent, *members) if other.is_relative_to(top)} - seen

    def _add(self, link: Path, folder: Path) -> Path:
        member = Path(os.path.realpath(link))
        with suppress(OSError):
            text = text_of_file(member / MANIFEST)
            rewritten = _BUILT.sub(lambda found: _source_of(found[1], member) or found[0], text)
            # An importer would read the member's sources by its own aliases.
            if rewritten != text and not (_options(member / "tsconfig.json") or {}).get("paths"):
                self.manifests[link / MANIFEST] = rewritten
            elif _BUILT.search(text):
                self.built.add(link.relative_to(folder / PACKAGES).as_posix())
        return member


def _source_of(built: str, member: Path) -> str | None:
    """`dist/esm/cart` may be built from `src/cart.ts`. The path may hold a `*`."""
    parts = built.split("/")
    ends = ["/".join(parts[cut:]) for cut in range(1, len(parts))]
    names = map("".join, product(("src/", "source/", ""), ends, _SOURCES))
    return next((f'"./{name}"' for name in names if "**" not in name and any(member.glob(name))), None)


def lend_packages(checkout: Checkout) -> None:
    """Links the installed packages into a checkout. A member leads to the commit's version of it. Raises OSError."""
    for folder, inner, names in os.walk(checkout.folder):
        inner[:] = [name for name in inner if name != PACKAGES]
        installed, place = checkout.origin(Path(folder)) / PACKAGES, Path(folder, PACKAGES)
        # A real folder is the commit's own, or was lent before.
        is_there = place.exists() and not place.is_symlink()
        if is_there or MANIFEST not in names or not installed.is_dir():
            continue
        place.unlink(missing_ok=True)
        for package in packages_in(installed):
            link = place / package.relative_to(installed)
            link.parent.mkdir(parents=True, exist_ok=True)
            target = Path(os.path.realpath(package))
            _link(link, checkout.place(target) if is_member(package, checkout.top) else package)


def packages_in(installed: Path) -> list[Path]:
    """Lists the packages in a `node_modules` folder, which need not exist."""
    return [*installed.glob("[!@]*"), *installed.glob("@*/*")]


def is_member(package: Path, top: Path) -> bool:
    """A package manager links the members of a workspace, where it copies other packages."""
    with suppress(OSError):
        target = Path(os.path.realpath(package.parent / os.readlink(package)))
        return target.is_relative_to(top) and PACKAGES not in target.relative_to(top).parts
    return False


def _link(link: Path, target: Path) -> None:
    """On Windows most users may not make a symbolic link. A junction serves for a package, which is a folder."""
    if sys.platform == "win32":
        import _winapi

        if target.is_dir():
            _winapi.CreateJunction(str(target), str(link))
    else:
        link.symlink_to(target)
