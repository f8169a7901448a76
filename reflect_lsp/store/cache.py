"""The cache keeps JSON values under hashed keys. Losing it costs tokens, never a review."""

import hashlib
import json
from pathlib import Path
from typing import Any

from reflect_lsp.store.database import Database

SIZE_LIMIT = 256 * 2**20
_WRITES_BETWEEN_CHECKS = 100
_SCHEMA = "DROP TABLE IF EXISTS Cache; CREATE TABLE IF NOT EXISTS entries (key TEXT UNIQUE, value TEXT)"
"""An earlier release's table would count against the limit, and never be dropped."""
_BYTES = """
SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""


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
