"""The work tree with other contents in some places. Tools and tests get a scratch copy of it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from reflect_lsp.repo.git import LINK, Repository
from reflect_lsp.repo.stored_tree import INDEX, Blob, StoredTree
from reflect_lsp.repo.walking import files_under
from reflect_lsp.store.cache import digest


class PatchedTree(StoredTree):
    """Its blobs are in memory, and every other file is the disk's."""

    @classmethod
    async def of(cls, top: Path, contents: Mapping[Path, bytes | None]) -> Self:
        """None takes a file out. Raises ToolError."""
        tree = cls(Repository(top), INDEX)
        for path in await files_under(top, top):
            if path in contents:
                continue
            if os.path.islink(path):
                tree._hold(path, os.fsencode(os.readlink(path)), LINK)
            elif os.path.isdir(path):
                tree._borrowed.add(path)
            elif os.path.exists(path):
                tree._unversioned.add(path)
        for path, raw in contents.items():
            if raw is not None:
                tree._hold(path, raw, "100755" if os.access(path, os.X_OK) else "100644")
        if os.path.exists(top / ".git"):
            ignored = await tree._repository.untracked(ignored=True)
            tree._borrowed.update(path for path in ignored if not tree._holds(path))
        # What is found out about a base is cached under its commit, so this names all that the tree holds.
        tree.commit = tree.deep_stamp(top)
        return tree

    async def deleted_lately(self) -> list[Path]:
        return []

    def _hold(self, path: Path, raw: bytes, mode: str) -> None:
        self.blobs[path] = blob = Blob(self._repository, digest(raw), mode)
        self._contents[blob.id] = raw

    async def _fetch(self, paths: list[Path]) -> dict[Path, bytes]:
        return {path: self._contents[self.blobs[path].id] for path in paths}
