"""Keeps answers as JSON under hashed keys, while all that they read stays the same.

Losing the cache costs tokens and time, never a review.
"""

import hashlib
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar, get_origin

from reflect_lsp.store.database import Database

T = TypeVar("T")

Reads = dict[str, dict[str, str]]
"""It maps each thing that was read, such as a file, to a digest of each part of it that was used."""

SIZE_LIMIT = 256 * 2**20
_WRITES_BETWEEN_CHECKS = 100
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
        self._writes = 0

    def get(self, key: str) -> Any:
        rows = self.read("SELECT value FROM entries WHERE key = ?", [key])
        try:
            return json.loads(rows[0][0]) if rows else None
        except (ValueError, TypeError, RecursionError):
            return None

    def set(self, key: str, value: object) -> None:
        if self._writes % _WRITES_BETWEEN_CHECKS == 0 and self.write(_BYTES)[0][0] > SIZE_LIMIT:
            older = "SELECT rowid FROM entries ORDER BY rowid LIMIT (SELECT (count(*) + 1) / 2 FROM entries)"
            self.write(f"DELETE FROM entries WHERE rowid IN ({older})")
        self._writes += 1
        self.write("REPLACE INTO entries VALUES (?, ?)", [key, json.dumps(value)])

    def size(self) -> tuple[int, int]:
        """Counts the entries and the bytes."""
        return self.write("SELECT count(*) FROM entries")[0][0], self.write(_BYTES)[0][0]

    def clear(self) -> None:
        self.write("DELETE FROM entries")
        self.write("VACUUM")


class ReadsChecker(Protocol):
    async def are_as(self, reads: Reads) -> bool:
        """Returns True when reading it all again would give the same."""


@dataclass
class Recording:
    """Holds what a computation read."""

    reads: Reads = field(default_factory=dict)
    lasts: bool = True
    """It is False for an answer that may come out otherwise next time, which is not kept."""


@dataclass(frozen=True)
class Codec(Generic[T]):
    dump: Callable[[T], Any]
    load: Callable[[Any], T]
    """Raises ValueError, TypeError or KeyError for what we did not write."""


def typed(kind: Any) -> Codec[Any]:
    """Gives a codec for a type that pydantic can read. pydantic is slow, so its import waits for a first use."""

    @cache
    def adapter() -> Any:
        from pydantic import TypeAdapter

        return TypeAdapter(kind)

    def load(stored: Any) -> Any:
        return [] if stored == [] and get_origin(kind) is list else adapter().validate_python(stored)

    return Codec(lambda value: adapter().dump_python(value, mode="json"), load)


class Memo:
    """A key holds what is known to decide an answer. The rest is recorded while the answer is worked out."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    async def get(
        self,
        key: str,
        codec: Codec[T],
        compute: Callable[[Recording], Awaitable[T]] | None = None,
        inputs: ReadsChecker | None = None,
    ) -> T | None:
        """Without `compute`, it returns None for an answer that is not known. One that raises is not kept."""
        for reads, answer in self._versions(key, codec):
            if not reads or (inputs and await inputs.are_as(reads)):
                return answer
        if compute is None:
            return None
        recording = Recording()
        answer = await compute(recording)
        if recording.lasts:
            self.keep(key, codec, answer, recording.reads)
        return answer

    def recall(self, key: str, codec: Codec[T]) -> T | None:
        """Returns an answer that rests on its key alone."""
        return next((answer for reads, answer in self._versions(key, codec) if not reads), None)

    def keep(self, key: str, codec: Codec[T], answer: T, reads: Reads | None = None) -> None:
        """Stores an answer that was worked out apart from `get`, as when several come at once."""
        older = [entry for entry in self._entries(key) if entry[0] and entry[0] != reads] if reads else []
        self._cache.set(key, [[reads or {}, codec.dump(answer)], *older][:_VERSIONS])

    def forget(self, key: str) -> None:
        self._cache.set(key, [])

    def _entries(self, key: str) -> list[list[Any]]:
        stored = self._cache.get(key)
        return [entry for entry in stored if _is_entry(entry)] if isinstance(stored, list) else []

    def _versions(self, key: str, codec: Codec[T]) -> list[tuple[Reads, T]]:
        try:
            return [(reads, codec.load(answer)) for reads, answer in self._entries(key)]
        except (ValueError, TypeError, KeyError, AttributeError):
            return []


def _is_entry(entry: Any) -> bool:
    match entry:
        case [dict(reads), _]:
            parts = reads.values()
            return all(isinstance(p, dict) and all(isinstance(v, str) for v in p.values()) for p in parts)
    return False
