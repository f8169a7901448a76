"""Giving a commit's scratch folder the packages that the work tree has."""

import os
import sys
from pathlib import Path

from reflect_lsp.repo.places import Checkout

PACKAGES = "node_modules"


def lend_packages(checkout: Checkout) -> None:
    """A member of a workspace leads to the commit's version of it. Raises OSError."""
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
    """Raises OSError."""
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
