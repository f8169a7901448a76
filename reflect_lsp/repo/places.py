"""Where a revision's files lie on disk."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Checkout:
    """The work tree itself, or a scratch folder that holds a commit or the index."""

    top: Path
    """The work tree's top. Everywhere else, paths are the work tree's."""
    folder: Path
    borrowed: tuple[Path, ...] = ()
    """Git-ignored folders of the work tree, which links in the scratch folder lead to."""

    @property
    def is_work_tree(self) -> bool:
        return self.folder == self.top

    def place(self, path: Path) -> Path:
        if self.is_work_tree or not path.is_relative_to(self.top):
            return path
        return self.folder / path.relative_to(self.top)

    def origin(self, place: Path) -> Path:
        """The work tree's path for one in the folder."""
        if self.is_work_tree or not place.is_relative_to(self.folder):
            return place
        return self.top / place.relative_to(self.folder)
