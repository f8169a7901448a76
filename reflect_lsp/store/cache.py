"""The cache: JSON values under hashed keys. Losing it costs tokens, never a review."""

import hashlib
import json
import shutil
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

SIZE_LIMIT = 256 * 2**20
_FORMAT = "v1"
_RAW = 1


def cache_key(kind: str, *parts: object) -> str:
    """`parts` are JSON values, and hold all that decides the answer."""
    return f"{kind}:{hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()}"


def digest(*parts: str | bytes) -> str:
    joined = b"\0".join(part.encode(errors="replace") if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(joined).hexdigest()[:20]


class Cache:
    """Never raises. What went wrong is in `problem`, for the report's notes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.problem: str | None = None
        self._store: Any = None
        self._rebuilt = False
        self._spare: dict[str, str] | None = None

    @property
    def is_kept(self) -> bool:
        """False once it has fallen back to memory."""
        return self._spare is None

    def get(self, key: str) -> Any:
        text = self._use(lambda store: store.get(key))
        try:
            return json.loads(text) if text else None
        except (ValueError, RecursionError):
            return None

    def set(self, key: str, value: object) -> None:
        self._use(lambda store: store.__setitem__(key, json.dumps(value)))

    def size(self) -> tuple[int, int]:
        """Counts the entries and the bytes."""
        entries = self._use(len) or 0
        return entries, sum(path.stat().st_size for path in (self.folder / _FORMAT).glob("*"))

    def clear(self) -> None:
        self._use(lambda store: store.clear())

    def keep_in_memory(self, problem: str) -> None:
        self.close()
        self.problem, self._spare = problem, {}

    def close(self) -> None:
        if self._store is not None:
            self._store.close()
            self._store = None

    def _use(self, action: Callable[[Any], T]) -> T | None:
        if self._spare is not None:
            return action(self._spare)
        # diskcache imports Django where that is installed, so it waits for a first use.
        from diskcache import Timeout

        try:
            if self._store is None:
                self._store = _opened(self.folder / _FORMAT)
            return action(self._store)
        except Timeout:
            return None
        except (sqlite3.Error, OSError, ValueError, TypeError, KeyError) as error:
            # A full or read-only disk leaves the entries sound, so they stay.
            name = getattr(error, "sqlite_errorname", "")
            sound = isinstance(error, OSError) or (
                isinstance(error, sqlite3.OperationalError) and name not in ("", "SQLITE_ERROR")
            )
            if sound or self._rebuilt:
                reason = getattr(error, "strerror", None) or error
                self.keep_in_memory(f"The cache at {self.folder} cannot be used ({reason}); nothing is kept")
            else:
                self.close()
                shutil.rmtree(self.folder / _FORMAT, ignore_errors=True)
                self.problem, self._rebuilt = f"The cache at {self.folder} was damaged and is rebuilt", True
            return self._use(action)


def _opened(folder: Path) -> Any:
    import diskcache

    class TextDisk(diskcache.Disk):  # type: ignore[misc]
        """Keeps text in the row. diskcache's own disks unpickle a crafted row, and delete the file it names."""

        def get(self, key: Any, raw: bool) -> Any:
            return key

        def store(self, value: str, read: bool, key: Any = None) -> tuple[int, int, None, str]:
            return 0, _RAW, None, value

        def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> Any:
            return value if mode == _RAW and isinstance(value, str) else None

        def remove(self, file_path: str) -> None:
            """No value lives in a file."""

    # By default up to 96 MB of it would stay in the memory of a server, as mapped and as cached pages.
    small = {"sqlite_mmap_size": 0, "sqlite_cache_size": 256}
    return diskcache.Cache(str(folder), timeout=5, disk=TextDisk, size_limit=SIZE_LIMIT, **small)
