"""Finds the installed packages, and the members of a workspace among them.

A member's package.json names what its build writes. That is as old as the last build, and the same at the base
and at the head, so it would hide what a change breaks. So tsc is made to type the members from their sources.
"""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from reflect_lsp.languages.typescript.configuration import has_aliases
from reflect_lsp.repo.places import Checkout

_BUILT = re.compile(r'"(?:\./)?((?:dist|build|out|lib|types|esm|cjs)/[^"]*?)(?:\.d\.[cm]?ts|\.[cm]?js)"')
_SUFFIXES = (".ts", ".tsx", ".mts", ".cts", "/index.ts", "/index.tsx")
PACKAGES = "node_modules"


class Members:
    """Finds the members that the files in some folders of a checkout can import, at any remove."""

    def __init__(self, folders: Iterable[Path], top: Path) -> None:
        self.manifests: dict[Path, str] = {}
        """Holds a package.json that names the sources, for each path by which tsc reads one."""
        self.built: set[str] = set()
        """Names the members that can be typed only from their last build."""
        waiting, seen = set(folders), set[Path]()
        while waiting:
            folder = waiting.pop()
            seen.add(folder)
            members = [self._add(link, folder) for link in _links_in(folder) if is_member(link, top)]
            waiting |= {other for other in (folder.parent, *members) if other.is_relative_to(top)} - seen

    def _add(self, link: Path, folder: Path) -> Path:
        member = Path(os.path.realpath(link))
        with suppress(OSError):
            text = (member / "package.json").read_text("utf-8-sig", "replace")
            rewritten = _BUILT.sub(lambda found: _source_of(found[1], member) or found[0], text)
            # An importer would read the member's sources by its own aliases.
            if rewritten != text and not has_aliases(member / "tsconfig.json"):
                self.manifests[link / "package.json"] = rewritten
            elif _BUILT.search(text):
                self.built.add(link.relative_to(folder / PACKAGES).as_posix())
        return member


def _links_in(folder: Path) -> list[Path]:
    with suppress(OSError):
        return packages_in(folder / PACKAGES)
    return []


def _source_of(built: str, member: Path) -> str | None:
    """`dist/esm/cart` may be built from `src/cart.ts`. The path may hold a `*`."""
    parts = built.split("/")
    stems = (
        f"{root}{'/'.join(parts[cut:])}" for root in ("src/", "source/", "") for cut in range(1, len(parts))
    )
    names = (stem + suffix for stem in stems for suffix in _SUFFIXES)
    return next((f'"./{name}"' for name in names if "**" not in name and any(member.glob(name))), None)


def lend_packages(checkout: Checkout) -> None:
    """Links the installed packages into a checkout. A member leads to the commit's version of it. Raises OSError."""
    for folder, inner, names in os.walk(checkout.folder):
        inner[:] = [name for name in inner if name != PACKAGES]
        installed, place = checkout.origin(Path(folder)) / PACKAGES, Path(folder, PACKAGES)
        # A real folder is the commit's own, or was lent before.
        if (
            "package.json" not in names
            or not installed.is_dir()
            or (place.exists() and not place.is_symlink())
        ):
            continue
        place.unlink(missing_ok=True)
        for package in packages_in(installed):
            link = place / package.relative_to(installed)
            link.parent.mkdir(parents=True, exist_ok=True)
            member = (
                checkout.place(Path(os.path.realpath(package))) if is_member(package, checkout.top) else None
            )
            _link(link, member or package)


def packages_in(installed: Path) -> list[Path]:
    """Lists the packages in a `node_modules` folder. Raises OSError."""
    scopes = (
        entry.iterdir() if entry.name.startswith("@") and entry.is_dir() else [entry]
        for entry in installed.iterdir()
    )
    return [package for scope in scopes for package in scope]


def is_member(package: Path, top: Path) -> bool:
    """A package manager links the members of a workspace, where it copies other packages."""
    try:
        target = Path(os.path.realpath(package.parent / os.readlink(package)))
    except OSError:
        return False
    return target.is_relative_to(top) and PACKAGES not in target.relative_to(top).parts


def _link(link: Path, target: Path) -> None:
    """On Windows most users may not make a symbolic link. A junction serves for a package, which is a folder."""
    if sys.platform == "win32":
        import _winapi

        if target.is_dir():
            _winapi.CreateJunction(str(target), str(link))
    else:
        link.symlink_to(target)
