"""Giving a commit's scratch folder the packages that the work tree has."""

import os
import sys
from pathlib import Path

from reflect_lsp.repo.places import Checkout

_PACKAGES = "node_modules"


def lend_packages(checkout: Checkout) -> None:
    """A member of a workspace leads to the commit's version of it. Raises OSError."""
    for folder, inner, names in os.walk(checkout.folder):
        inner[:] = [name for name in inner if name != _PACKAGES]
        installed, place = checkout.origin(Path(folder)) / _PACKAGES, Path(folder, _PACKAGES)
        # A real folder is the commit's own, or was lent before.
        if (
            "package.json" not in names
            or not installed.is_dir()
            or (place.exists() and not place.is_symlink())
        ):
            continue
        place.unlink(missing_ok=True)
        for entry in installed.iterdir():
            for package in entry.iterdir() if entry.name.startswith("@") and entry.is_dir() else [entry]:
                target = Path(os.path.realpath(package))
                is_member = (
                    target.is_relative_to(checkout.top)
                    and _PACKAGES not in target.relative_to(checkout.top).parts
                )
                link = place / package.relative_to(installed)
                link.parent.mkdir(parents=True, exist_ok=True)
                _link(link, checkout.place(target) if is_member else package)


def _link(link: Path, target: Path) -> None:
    """On Windows most users may not make a symbolic link. A junction serves for a package, which is a folder."""
    if sys.platform == "win32":
        import _winapi

        if target.is_dir():
            _winapi.CreateJunction(str(target), str(link))
    else:
        link.symlink_to(target)
