"""Keeps answers as JSON under hashed keys, for as long as all that they read stays the same.

Losing the cache costs tokens and time, never a review.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from reflect_lsp.store.database import Database

T = TypeVar("T")

Reads = dict[str, dict[str, str]]
"""It maps each thing that was read, such as a file, to a digest of each part of it that was used."""

SIZE_LIMIT = 256 * 2**20
_SCHEMA = "DROP TABLE IF EXISTS Cache; CREATE TABLE IF NOT EXISTS entries (key TEXT UNIQUE, value TEXT)"
"""An earlier release's table would count against the limit, and never be dropped."""
_BYTES = """
SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_VERSIONS = 3
"""Answers are kept for this many states of what they read, so that undoing an edit costs nothing."""


def cache_key(kind: str, *parts: object) -> str:
    """`parts` are JSON values, and hold all that decides the answer."""
    return f"{kind}:{hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()}"


def digest(*parts: str | bytes) -> str:
    joined = b"\0".join(part.encode(errors="replace") if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(joined).hexdigest()[:20]


class Cache(Database):
    """When it outgrows its limit, the half that was stored longest ago is dropped."""

    is_disposable = True

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "v1" / "cache.db", 1, _SCHEMA)
        self.folder = folder

    def get(self, key: str) -> Any:
        rows = self.read("SELECT value FROM entries WHERE key = ?", [key])
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            return json.loads(rows[0][0]) if rows else None
        return None

    def set(self, key: str, value: object) -> None:
        if self.write(_BYTES)[0][0] > SIZE_LIMIT:
            older = "SELECT rowid FROM entries ORDER BY rowid LIMIT (SELECT (count(*) + 1) / 2 FROM entries)"
            self.write(f"DELETE FROM entries WHERE rowid IN ({older})")
        self.write("REPLACE INTO entries VALUES (?, ?)", [key, json.dumps(value)])

    def size(self) -> tuple[int, int]:
        """Counts the entries and the bytes."""
        return self.write("SELECT count(*) FROM entries")[0][0], self.write(_BYTES)[0][0]

    def clear(self) -> None:
        self.write("DELETE FROM entries")
        self.write("VACUUM")


@dataclass
class Recording:
    """Holds what a computation read."""

    reads: Reads = field(default_factory=dict)
    lasts: bool = True
    """It is False for an answer that may come out otherwise next time, which is not kept."""


def from_json(value: object, kind: type[T]) -> T:
    """Makes a value of a type from what JSON holds of it. Raises ValueError where the two do not fit."""
    import msgspec

    return msgspec.convert(value, kind, strict=False, dec_hook=_path)


def _path(kind: type, value: Any) -> object:
    return Path(value) if kind is Path else value


class Memo:
    """A key holds what is known to decide an answer. The rest is recorded while the answer is worked out.

    An answer is built of dataclasses, collections and paths. One that is not of the expected `kind` is unknown.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    async def get(
        self,
        key: str,
        kind: type[T],
        compute: Callable[[Recording], Awaitable[T]] | None = None,
        holds: Callable[[Reads], Awaitable[bool]] | None = None,
    ) -> T | None:
        """Without `compute`, it returns None for an answer that is not known. One that raises is not kept."""
        for reads, answer in self._versions(key, kind):
            if not reads or (holds and await holds(reads)):
                return answer
        if compute is None:
            return None
        recording = Recording()
        answer = await compute(recording)
        if recording.lasts:
            self.keep(key, answer, recording.reads)
        return answer

    def recall(self, key: str, kind: type[T]) -> T | None:
        """Returns an answer that rests on its key alone."""
        return next((answer for reads, answer in self._versions(key, kind) if not reads), None)

    def keep(self, key: str, answer: object, reads: Reads | None = None) -> None:
        """Stores an answer that was worked out apart from `get`, as when several come at once."""
        import msgspec

        older = [one for one in self._versions(key, object) if one[0] and one[0] != reads] if reads else []
        latest = reads or {}, msgspec.to_builtins(answer, enc_hook=os.fspath)
        self._cache.set(key, [latest, *older][:_VERSIONS])

    def forget(self, key: str) -> None:
        self._cache.set(key, [])

    def _versions(self, key: str, kind: type[T]) -> list[tuple[Reads, T]]:
        if stored := self._cache.get(key):
            with contextlib.suppress(ValueError):
                versions = from_json(stored, list[tuple[Reads, Any]])
                return [(reads, from_json(answer, kind)) for reads, answer in versions]
        return []
