"""Puts a revision's files on disk. We write a commit's ourselves, since `git checkout` would run its filters."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.processes import ToolError


@dataclass(frozen=True)
class Checkout:
    """A checkout is the work tree itself, or a scratch folder that holds a commit or the index."""

    top: Path
    """This is the work tree's top. All other modules use the work tree's paths."""
    folder: Path
    borrowed: tuple[Path, ...] = ()
    """Links in the scratch folder lead to these git-ignored folders of the work tree."""

    @property
    def is_work_tree(self) -> bool:
        return self.folder == self.top

    def place(self, path: Path) -> Path:
        if self.is_work_tree or not path.is_relative_to(self.top):
            return path
        return self.folder / path.relative_to(self.top)

    def origin(self, place: Path) -> Path:
        """Returns the work tree's path for one in the folder."""
        if self.is_work_tree or not place.is_relative_to(self.folder):
            return place
        return self.top / place.relative_to(self.folder)


class ScratchFolder:
    """Paths are the work tree's. Each method raises ToolError."""

    def __init__(self, top: Path) -> None:
        with _writing():
            self._temporary = tempfile.TemporaryDirectory(prefix="reflect-tree-", ignore_cleanup_errors=True)
            # Tools and tests take hints from the folder's name.
            self.checkout = Checkout(top, Path(os.path.realpath(self._temporary.name), "tree", top.name))
            self.checkout.folder.mkdir(parents=True)
        self._made: set[Path] = set()

    def put(self, path: Path, raw: bytes, executable: bool = False) -> None:
        with _writing():
            if place := self._vacated(path):
                place.write_bytes(raw)
                if executable:
                    place.chmod(0o755)

    def link(self, path: Path, target: Path) -> None:
        """A relative link stays one while it points into the tree."""
        reached = Path(os.path.normpath(path.parent / target))
        # Windows may refuse links, and git then does without them too.
        with contextlib.suppress(OSError):
            if place := self._vacated(path):
                place.symlink_to(target if reached.is_relative_to(self.checkout.top) else reached)

    def close(self) -> None:
        self._temporary.cleanup()

    def _vacated(self, path: Path) -> Path | None:
        """Returns None for a name that would lead out of the scratch folder, by `..` or through a link."""
        place = self.checkout.place(path)
        if ".." in place.parts:
            return None
        if place.parent not in self._made:
            parent = Path(os.path.realpath(place.parent))
            if not parent.is_relative_to(self.checkout.folder):
                return None
            parent.mkdir(parents=True, exist_ok=True)
            # Only a real path is remembered, since a link on the way to any other could be replaced.
            self._made.add(parent)
        place.unlink(missing_ok=True)
        return place


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"a scratch copy of the repository cannot be written: {error.strerror}") from None
