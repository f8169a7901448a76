"""Replaces files so that a kill or a full disk leaves neither half a file nor half a fix."""

import contextlib
import hashlib
import json
import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.findings import Failure, Report
from reflect_lsp.settings.places import absolute, find_repository, find_root, state_folder
from reflect_lsp.text import FileEdits, Patch


class WriteError(Exception):
    """Nothing was written. The message says why, without the path."""

    def __init__(self, message: str, path: Path | None) -> None:
        super().__init__(message)
        self.path = path
        self.failure = Failure(path, "writer", message)


@dataclass(frozen=True)
class _Write:
    path: Path
    old: bytes | None
    """It is None for a file that is created."""
    new: bytes


def _journals() -> Path:
    """Each file here records a fix that is being written, so that the next run can end one that was killed."""
    return state_folder() / "journals"


def _keep(journal: Path, writes: Sequence[_Write]) -> None:
    """Where the state folder cannot be written, the fix still is: each of its files is atomic by itself."""
    rows = [[str(one.path), None if one.old is None else one.old.hex(), one.new.hex()] for one in writes]
    with contextlib.suppress(OSError):
        journal.parent.mkdir(parents=True, exist_ok=True)
        # It holds source, which may be private.
        _create(journal, json.dumps(rows).encode(), 0o600)


def _recorded(journal: Path) -> list[_Write]:
    """A journal that was cut short itself has no writes, since none had begun. Raises OSError."""
    with contextlib.suppress(ValueError, TypeError):
        return [
            _Write(Path(file), None if old is None else bytes.fromhex(old), bytes.fromhex(new))
            for file, old, new in json.loads(journal.read_bytes())
        ]
    return []


def _create(path: Path, raw: bytes, mode: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(raw)
        file.flush()
        os.fsync(file.fileno())


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def replace_file(path: Path, raw: bytes, tag: str = "") -> None:
    """Keeps the mode and owner, and writes through a symbolic link."""
    target = Path(os.path.realpath(path))
    scratch = _scratch(path, tag or os.urandom(4).hex())
    try:
        exists = target.exists()
        # A file that only its owner may read is not open to others on the way.
        _create(scratch, raw, 0o600 if exists else 0o666)
        if exists:
            with contextlib.suppress(OSError, AttributeError):
                os.chown(scratch, target.stat().st_uid, target.stat().st_gid)
            shutil.copymode(target, scratch)
        os.replace(scratch, target)
    except OSError as error:
        raise WriteError(f"cannot be written: {error.strerror}", path) from None
    finally:
        _remove(scratch)


def _scratch(path: Path, tag: str) -> Path:
    return Path(os.path.realpath(path)).with_name(f".reflect-{tag}.tmp")


def append_line(path: Path, line: bytes, size_limit: int) -> None:
    """Adds to a private log. Past the limit, its older half goes."""
    with exclusively(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                # A kill may have left half a line.
                file.seek(max(0, file.tell() - 1))
                file.write(line if file.read(1) in (b"", b"\n") else b"\n" + line)
            if path.stat().st_size > size_limit:
                replace_file(path, path.read_bytes()[-size_limit // 2 :].partition(b"\n")[2])
        except OSError as error:
            raise WriteError(f"cannot be written: {error.strerror}", path) from None


def write_sources(patch: Patch) -> None:
    """Writes every file in its own encoding, or none of them. An empty one that does not exist is created."""
    with exclusively(_journals()):
        journal, writes = _journals() / os.urandom(4).hex(), list(map(_prepared, patch.files))
        _keep(journal, writes)
        try:
            for write in writes:
                _write_source(write.path, write.new, journal.name)
        except WriteError as error:
            if stuck := [str(write.path) for write in writes if not _undone(write, journal.name)]:
                raise WriteError(f"{error}; {', '.join(stuck)} could not be put back", error.path) from None
            _remove(journal)
            raise
        _remove(journal)


def finish_killed_writes(paths: Sequence[Path]) -> Report:
    """Completes each fix that a kill left half written, in the repositories of some paths.

    Where one of its unwritten files was edited since, the fix is undone instead.
    """
    if not any(_journals().glob("*")):
        return Report()
    tops = {Path(os.path.realpath(find_repository(path) or find_root(path, absolute(".")))) for path in paths}
    reports = []
    # A writer that is alive holds this lock for as long as its journal is there.
    with exclusively(_journals()):
        for journal in sorted(_journals().glob("*")):
            with contextlib.suppress(OSError):
                writes = _recorded(journal)
                folders = {up for write in writes for up in Path(os.path.realpath(write.path)).parents}
                if not folders or folders & tops:
                    reports.append(_finished(writes, journal.name))
                    journal.unlink()
    return Report.merged(reports)


def _finished(writes: Sequence[_Write], tag: str) -> Report:
    for write in writes:
        _remove(_scratch(write.path, tag))
    names = ", ".join(write.path.name for write in writes)
    unwritten = [write for write in writes if _content(write.path) != write.new]
    if not unwritten or all(_content(write.path) == write.old for write in writes):
        return Report()
    if all(_content(write.path) == write.old or _has_begun(write) for write in unwritten):
        with contextlib.suppress(WriteError):
            for write in unwritten:
                _write_source(write.path, write.new, tag)
            return Report(notes=(f"A run was killed while it wrote a fix to {names}; that is now complete",))
    stuck = [write.path for write in filter(_has_begun, writes) if not _undone(write, tag)]
    problem = f"holds its part of a fix to {names}, which a killed run left half written"
    note = f"A run was killed while it wrote a fix to {names}; that is undone, apart from edits since"
    return Report(failures=tuple(Failure(path, "writer", problem) for path in stuck), notes=(note,))


def _content(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        return path.read_bytes()
    return None


def _has_begun(write: _Write) -> bool:
    """Returns True when a file holds the new text, or one of the steps towards it of a write in place."""
    old, new, now = write.old or b"", write.new, _content(write.path)
    return now != write.old and now in (new, old.ljust(len(new), b"\n"), new + old[len(new) :])


def _undone(write: _Write, tag: str) -> bool:
    with contextlib.suppress(WriteError, OSError):
        if write.old is None:
            if write.path.exists():
                write.path.unlink()
        elif _content(write.path) != write.old:
            _write_source(write.path, write.old, tag)
        return True
    return False


def _prepared(file: FileEdits) -> _Write:
    before = file.before
    if before.path is None:
        raise WriteError("has no file to write to", None)
    try:
        raw = file.after.file_text.encode(before.encoding)
        if not before.data and not os.path.lexists(before.path):
            return _Write(before.path, None, raw)
        original = before.path.read_bytes()
    except UnicodeEncodeError:
        raise WriteError(f"is {before.encoding}, which cannot hold the fix", before.path) from None
    except OSError as error:
        raise WriteError(f"cannot be read again: {error.strerror}", before.path) from None
    if original.decode(before.encoding, "replace") != before.file_text:
        raise WriteError("changed since it was read, so nothing was written", before.path)
    if not os.access(before.path, os.W_OK):
        raise WriteError("is read-only", before.path)
    return _Write(before.path, original, raw)


def _write_source(path: Path, raw: bytes, tag: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() or path.stat().st_nlink == 1:
            replace_file(path, raw, tag)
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
def exclusively(path: Path, seconds: float = 30) -> Iterator[bool]:
    """Keeps our other processes from rewriting a file meanwhile. Yields False when one of them is at it.

    SQLite's lock works on every platform and ends with its process. Where no lock can be had, the
    write goes ahead, since it is atomic by itself.
    """
    name, is_ours = hashlib.sha256(os.fsencode(path)).hexdigest()[:16], True
    with contextlib.ExitStack() as stack:
        try:
            (state_folder() / "locks").mkdir(parents=True, exist_ok=True)
            lock = sqlite3.connect(state_folder() / "locks" / name, timeout=seconds, isolation_level=None)
            stack.callback(lock.close)
            lock.execute("BEGIN EXCLUSIVE")
        except (OSError, sqlite3.Error) as error:
            is_ours = getattr(error, "sqlite_errorname", "") != "SQLITE_BUSY"
        yield is_ours
