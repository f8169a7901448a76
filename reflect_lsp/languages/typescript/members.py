"""Having tsc type the members of a workspace from their sources.

A member's package.json names what its build writes. That is as old as the last build, and the same at the base
and at the head, so it would hide what a change breaks and deny what it adds.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from reflect_lsp.languages.typescript.configuration import has_aliases
from reflect_lsp.languages.typescript.packages import PACKAGES, is_member, packages_in

_BUILT = re.compile(r'"(?:\./)?((?:dist|build|out|lib|types|esm|cjs)/[^"]*?)(?:\.d\.[cm]?ts|\.[cm]?js)"')
_SUFFIXES = (".ts", ".tsx", ".mts", ".cts", "/index.ts", "/index.tsx")


class Members:
    """Those that the files in some folders of a checkout can import, at any remove."""

    def __init__(self, folders: Iterable[Path], top: Path) -> None:
        self.manifests: dict[Path, str] = {}
        """A package.json that names the sources, for each path by which tsc reads one."""
        self.built: set[str] = set()
        """The names of the members that can be typed only from their last build."""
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
