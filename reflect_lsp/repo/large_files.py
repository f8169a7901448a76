"""Git LFS. A commit holds a pointer to such a file, and no filter is run to get its content."""

import contextlib
import hashlib
import re
from pathlib import Path

_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\r?\nsize (\d+)\s*"
)


def is_pointer(raw: bytes | None) -> bool:
    return raw is not None and _POINTER.fullmatch(raw) is not None


def content_of(raw: bytes, path: Path, top: Path) -> bytes:
    """Replaces a pointer by its content, where the work tree or the store of LFS has that."""
    pointer = _POINTER.fullmatch(raw)
    if pointer is None:
        return raw
    name = pointer[1].decode()
    for place in (path, _git_folder(top) / "lfs" / "objects" / name[:2] / name[2:4] / name):
        with contextlib.suppress(OSError):
            has_its_size = place.is_file() and place.stat().st_size == int(pointer[2])
            if has_its_size and hashlib.sha256(content := place.read_bytes()).hexdigest() == name:
                return content
    return raw


def _git_folder(top: Path) -> Path:
    """Returns the folder that all of a repository's work trees share."""
    folder = top / ".git"
    with contextlib.suppress(OSError, ValueError):
        folder = top / folder.read_text().removeprefix("gitdir:").strip()
        folder /= (folder / "commondir").read_text().strip()
    return folder
