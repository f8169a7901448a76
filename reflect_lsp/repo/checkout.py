"""A commit or the index in a scratch folder: its Python, and the files that say how to review it.

ty reads imports from the disk, so only a whole tree shows it which modules a commit has and lacks.
`git checkout` would run the repository's filters, so the files are written here.
"""

import contextlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from reflect_lsp.languages.python.syntax.grammar import SUFFIXES
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.git import LINK, SUBMODULE, Entry, Repository
from reflect_lsp.settings.files import Disk

SOURCES = (*SUFFIXES, ".pyi")
"""What can change a tool's verdict on another file."""

_SUFFIXES = (*SOURCES, ".toml", ".typed")


def is_needed(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES or ".reflect" in path.parts


class Checkout:
    """Paths are always the work tree's; `place` says where one lies here. It serves as `Files` too."""

    def __init__(self, top: Path, scratch: Path) -> None:
        self.top = top
        self.scratch = scratch
        # ty takes a hint from the folder's name.
        self.folder = scratch / "tree" / top.name
        self.entries: list[Entry] = []
        self.notes: list[str] = []

    def place(self, path: Path) -> Path:
        return self.folder / path.relative_to(self.top) if path.is_relative_to(self.top) else path

    def read(self, path: Path) -> bytes | None:
        return Disk().read(self.place(path))

    def children(self, folder: Path) -> list[Path]:
        return [folder / child.name for child in Disk().children(self.place(folder))]

    async def fill(self, commit: str, also: Collection[Path] = ()) -> None:
        """The commit "" is the index. `also` names further files to write. Raises ToolError."""
        repository = Repository(self.top)
        self.entries = await repository.entries(commit)
        await self._fill(repository, self.entries, also)
        # Generated modules are in no commit, and the work tree's are the best guess at them.
        for path in await repository.untracked(ignored=True):
            if not os.path.lexists(self.place(path)):
                self._borrow(path)

    def put(self, path: Path, raw: bytes | None) -> None:
        """None removes the file. Raises ToolError."""
        with _writing():
            place = self._vacated(path)
            if place and raw is not None:
                place.write_bytes(raw)
            elif place:
                # An empty folder would be a namespace package.
                with contextlib.suppress(OSError):
                    for parent in place.relative_to(self.folder).parents[:-1]:
                        (self.folder / parent).rmdir()

    async def _fill(self, repository: Repository, entries: list[Entry], also: Collection[Path]) -> None:
        wanted = [
            entry
            for entry in entries
            if entry.mode != SUBMODULE and (entry.mode == LINK or is_needed(entry.path) or entry.path in also)
        ]
        for entry, raw in zip(wanted, await self._blobs(repository, wanted), strict=True):
            if entry.mode == LINK:
                self._link(entry.path, Path(os.fsdecode(raw.partition(b"\0")[0])))
            else:
                self.put(entry.path, raw)
        for entry in entries:
            if entry.mode == SUBMODULE and os.path.exists(entry.path / ".git"):
                await self._submodule(entry)

    async def _blobs(self, repository: Repository, entries: list[Entry]) -> list[bytes]:
        advice = "a partial clone needs their contents, so clone without `--filter`"
        try:
            found = await repository.blobs([entry.id for entry in entries])
        except ToolError as error:
            raise ToolError(f"files cannot be read from git ({error}); {advice}") from None
        if None in found:
            raise ToolError(f"git lacks {repository.name(entries[found.index(None)].path)}; {advice}")
        return [raw for raw in found if raw is not None]

    async def _submodule(self, entry: Entry) -> None:
        inner = Repository(entry.path)
        if await inner.commit(entry.id):
            await self._fill(inner, await inner.entries(entry.id), ())
        else:
            self._borrow(entry.path)
            self.notes.append(
                f"The submodule {entry.path.relative_to(self.top)} lacks commit {entry.id[:10]}, so what its "
                "update breaks is not found; fetch its history"
            )

    def _borrow(self, path: Path) -> None:
        if os.path.isdir(path):
            self._link(path, path)
        elif is_needed(path) and os.path.isfile(path):
            with contextlib.suppress(OSError):
                self.put(path, path.read_bytes())

    def _link(self, path: Path, target: Path) -> None:
        """A relative link stays one while it points into the tree."""
        reached = Path(os.path.normpath(path.parent / target))
        # Windows may refuse links, and git then does without them too.
        with contextlib.suppress(OSError):
            if place := self._vacated(path):
                place.symlink_to(target if reached.is_relative_to(self.top) else reached)

    def _vacated(self, path: Path) -> Path | None:
        """None for a name that would lead out of the scratch folder, by `..` or through a link."""
        place = self.place(path)
        if ".." in place.parts or not Path(os.path.realpath(place.parent)).is_relative_to(self.folder):
            return None
        place.parent.mkdir(parents=True, exist_ok=True)
        place.unlink(missing_ok=True)
        return place


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"a scratch copy of the repository cannot be written: {error.strerror}") from None
