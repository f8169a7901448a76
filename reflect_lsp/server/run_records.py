"""Which texts have had their tests run.

A review that runs nothing shows the cached results, and cannot tell a test that passes from one that is due.
"""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from reflect_lsp.repo.revision import Revision
from reflect_lsp.review.context import Context
from reflect_lsp.store.cache import cache_key, digest
from reflect_lsp.store.memo import Codec
from reflect_lsp.text.snapshot import Snapshot

_IDS = Codec[frozenset[str]](sorted, frozenset)


class RunRecord:
    """Of one text among the project's other source files, as they were when a review began."""

    def __init__(self, context: Context, key: str) -> None:
        self._memo, self._key = context.memo, key
        self.found = context.memo.recall(key, _IDS)
        """The ids of what the run found. None when there was no run."""

    def keep(self, ids: Iterable[str]) -> None:
        self.found = frozenset(ids)
        self._memo.keep(self._key, _IDS, self.found)


class RunRecords:
    def __init__(self) -> None:
        self._digests: dict[Path, tuple[str, str]] = {}
        """Each file's stamp, and the digest of what it held then."""

    async def of(self, context: Context, snapshot: Snapshot) -> RunRecord:
        others = [path for path in await context.head.files(context.root) if path != snapshot.path]
        state = await asyncio.to_thread(lambda: digest(*(self._digest(context.head, p) for p in others)))
        key = cache_key("editor-run", str(snapshot.path), snapshot.text, state, repr(context.settings))
        return RunRecord(context, key)

    def _digest(self, head: Revision, path: Path) -> str:
        stamp, known = head.tree.stamp(path), self._digests.get(path)
        if known is None or known[0] != stamp:
            known = self._digests[path] = stamp, digest(path.as_uri(), head.read(path) or b"")
        return known[1]
