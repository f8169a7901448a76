"""Replacing a file so that a kill or a full disk leaves the old one whole."""

import contextlib
import hashlib
import os
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from reflect_lsp.settings.places import state_folder
from reflect_lsp.text.patch import FileEdits, Patch


class WriteError(Exception):
    """Nothing was written. The message says why, without the path."""

    def __init__(self, message: str, path: Path | None = None) -> None:
        super().__init__(message)
        self.path = path


def replace_file(path: Path, raw: bytes) -> None:
    """Keeps the mode and owner, and writes through a symbolic link."""
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".reflect-{os.urandom(4).hex()}.tmp")
    try:
        exists = target.exists()
        # A file that only its owner may read is not open to others on the way.
        descriptor = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if exists else 0o666)
        with open(descriptor, "wb") as file:
            file.write(raw)
            file.flush()
            os.fsync(file.fileno())
        if exists:
            with contextlib.suppress(OSError, AttributeError):
                os.chown(scratch, target.stat().st_uid, target.stat().st_gid)
            shutil.copymode(target, scratch)
        os.replace(scratch, target)
    except OSError as error:
        raise WriteError(f"cannot be written: {error.strerror}", path) from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write_sources(patch: Patch) -> None:
    """Writes every file in its own encoding, or none of them. An empty one that does not exist is created."""
    files = [_prepared(file) for file in patch.files]
    for done, (path, _, raw) in enumerate(files):
        try:
            _write_source(path, raw)
        except WriteError as error:
            if stuck := [
                str(file) for file, original, _ in files[: done + 1] if not _restored(file, original)
            ]:
                raise WriteError(f"{error}; {', '.join(stuck)} could not be put back", path) from None
            raise


def _restored(path: Path, original: bytes | None) -> bool:
    try:
        if original is None:
            if path.exists():
                path.unlink()
        elif path.read_bytes() != original:
            _write_source(path, original)
    except (WriteError, OSError):
        return False
    return True


def _prepared(file: FileEdits) -> tuple[Path, bytes | None, bytes]:
    """The path, what it holds if it exists, and what it is to hold."""
    before = file.before
    if before.path is None:
        raise WriteError("has no file to write to")
    try:
        raw = file.after.file_text.encode(before.encoding)
        if not before.data and not os.path.lexists(before.path):
            return before.path, None, raw
        original = before.path.read_bytes()
    except UnicodeEncodeError:
        raise WriteError(f"is {before.encoding}, which cannot hold the fix", before.path) from None
    except OSError as error:
        raise WriteError(f"cannot be read again: {error.strerror}", before.path) from None
    if original.decode(before.encoding, "replace") != before.file_text:
        raise WriteError("changed since it was read, so nothing was written", before.path)
    if not os.access(before.path, os.W_OK):
        raise WriteError("is read-only", before.path)
    return before.path, original, raw


def _write_source(path: Path, raw: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() or path.stat().st_nlink == 1:
            replace_file(path, raw)
            return
        # Replacing it would part it from its other names. It grows first, so a full disk leaves it whole.
        with path.open("r+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            try:
                file.write(b"\n" * max(len(raw) - size, 0))
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)
                raise
            file.seek(0)
            file.write(raw)
            file.truncate()
    except OSError as error:
        raise WriteError(f"cannot be written: {error.strerror}", path) from None


@contextlib.contextmanager
def exclusively(path: Path) -> Iterator[None]:
    """Keeps our other processes from rewriting a file meanwhile.

    SQLite's lock works on every platform and ends with its process. Where no lock can be had, the
    write goes ahead, since it is atomic by itself.
    """
    name = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, sqlite3.Error):
            (state_folder() / "locks").mkdir(parents=True, exist_ok=True)
            lock = sqlite3.connect(state_folder() / "locks" / name, timeout=30, isolation_level=None)
            stack.callback(lock.close)
            lock.execute("BEGIN EXCLUSIVE")
        yield
