"""Opening the cache's database. diskcache imports Django where that is installed, so this waits for a first use."""

from pathlib import Path
from typing import Any

import diskcache

Timeout: type[Exception] = diskcache.Timeout
_RAW = 1


class _TextDisk(diskcache.Disk):  # type: ignore[misc]
    """Keeps text in the row. diskcache's own disks unpickle a crafted row, and delete the file it names."""

    def get(self, key: Any, raw: bool) -> Any:
        return key

    def store(self, value: str, read: bool, key: Any = None) -> tuple[int, int, None, str]:
        return 0, _RAW, None, value

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> Any:
        return value if mode == _RAW and isinstance(value, str) else None

    def remove(self, file_path: str) -> None:
        """No value lives in a file."""


def opened(folder: Path, size_limit: int) -> Any:
    # By default up to 96 MB of it would stay in the memory of a server, as mapped and as cached pages.
    small = {"sqlite_mmap_size": 0, "sqlite_cache_size": 256}
    return diskcache.Cache(str(folder), timeout=5, disk=_TextDisk, size_limit=size_limit, **small)
