"""The source of a project's installed packages: the only files outside the project that a model may read."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from reflect_lsp.critique.context import Context
from reflect_lsp.repo.file_kinds import holds_credentials
from reflect_lsp.settings.languages import known_for
from reflect_lsp.text.snapshot import Snapshot

_MOST_FILES = 4000


class Installed:
    """`near` are files under review, whose languages say where packages are installed."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def name_of(self, path: Path, near: Sequence[Snapshot]) -> str:
        folder = next(folder for folder, _ in self._folders(near) if path.is_relative_to(folder))
        return path.relative_to(folder.parent).as_posix()

    def at(self, path: Path, near: Sequence[Snapshot]) -> Snapshot | None:
        """Links are followed first, so that none leads out."""
        real, head = Path(os.path.realpath(path)), self._context.head
        is_source = any(
            real.is_relative_to(folder) and known_for(real).name == family
            for folder, family in self._folders(near)
        )
        is_allowed = is_source and not (holds_credentials(real) or head.excludes(real) or head.excludes(path))
        return head.find(real) if is_allowed else None

    def read(self, name: str, near: Sequence[Snapshot]) -> Snapshot | None:
        """By its path from the folder of packages, with or without that folder's own name."""
        places = (top / name for folder, _ in self._folders(near) for top in (folder, folder.parent))
        return next(filter(None, (self.at(path, near) for path in places if os.path.isfile(path))), None)

    def defining(self, parts: Sequence[str], near: Sequence[Snapshot]) -> Iterator[Snapshot]:
        """The files that may define the last part of a dotted name, in the package that its first parts name."""
        for folder, _ in self._folders(near):
            packages = (folder.joinpath(*parts[:count]) for count in range(len(parts) - 1, 0, -1))
            if package := next(
                (p for p in packages if os.path.isdir(p) or any(p.parent.glob(f"{p.name}.*"))), None
            ):
                paths = [*package.parent.glob(f"{package.name}.*"), *sorted(package.rglob("*.*"))]
                word = parts[-1].encode(errors="replace")
                for path in paths[:_MOST_FILES]:
                    if word in (self._context.head.read(path) or b"") and (snapshot := self.at(path, near)):
                        yield snapshot

    def _folders(self, near: Sequence[Snapshot]) -> list[tuple[Path, str]]:
        context = self._context
        found = (
            (folder, context.language_of(snapshot).family)
            for snapshot in near
            for folder in context.toolchain_of(snapshot).libraries(snapshot)
        )
        return list(dict.fromkeys(found))
