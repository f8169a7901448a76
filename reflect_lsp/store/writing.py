"""Replacing files so that a kill or a full disk leaves neither half a file nor half a fix."""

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
from reflect_lsp.text.patch import FileEdits, Patch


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
    """None for a file that is created."""
    new: bytes


@dataclass(frozen=True)
class _Journal:
    """The record of a write, from which the next run can end one that a kill cut short."""

    name: str
    """Also names the write's scratch files."""
    writes: Sequence[_Write]

    def keep(self) -> None:
        """Where the state folder cannot be written, the fix still is: each of its files is atomic by itself."""
        rows = [
            [str(one.path), None if one.old is None else one.old.hex(), one.new.hex()] for one in self.writes
        ]
        with contextlib.suppress(OSError):
            _journals().mkdir(parents=True, exist_ok=True)
            # It holds source, which may be private.
            descriptor = os.open(_journals() / self.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            with open(descriptor, "w", encoding="ascii") as file:
                json.dump(rows, file)
                file.flush()
                os.fsync(file.fileno())

    def drop(self) -> None:
        with contextlib.suppress(OSError):
            (_journals() / self.name).unlink()


def _journals() -> Path:
    return state_folder() / "journals"


def _kept_journals() -> Iterator[_Journal]:
    """One that was cut short itself has no writes, since none had begun."""
    for path in sorted(_journals().glob("*")):
        try:
            writes = [
                _Write(Path(file), None if old is None else bytes.fromhex(old), bytes.fromhex(new))
                for file, old, new in json.loads(path.read_bytes())
            ]
        except OSError:
            continue
        except (ValueError, TypeError):
            writes = []
        yield _Journal(path.name, writes)


def replace_file(path: Path, raw: bytes, tag: str = "") -> None:
    """Keeps the mode and owner, and writes through a symbolic link."""
    target = Path(os.path.realpath(path))
    scratch = _scratch(path, tag or os.urandom(4).hex())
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


def _scratch(path: Path, tag: str) -> Path:
    return Path(os.path.realpath(path)).with_name(f".reflect-{tag}.tmp")


def write_sources(patch: Patch) -> None:
    """Writes every file in its own encoding, or none of them. An empty one that does not exist is created."""
    with exclusively(_journals()):
        record = _Journal(os.urandom(4).hex(), [_prepared(file) for file in patch.files])
        record.keep()
        try:
            for write in record.writes:
                _write_source(write.path, write.new, record.name)
        except WriteError as error:
            if stuck := [str(write.path) for write in record.writes if not _undone(write, record.name)]:
                raise WriteError(f"{error}; {', '.join(stuck)} could not be put back", error.path) from None
            record.drop()
            raise
        record.drop()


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
        for record in _kept_journals():
            folders = {
                parent for write in record.writes for parent in Path(os.path.realpath(write.path)).parents
            }
            if not folders or folders & tops:
                reports.append(_finished(record))
                record.drop()
    return Report.merged(reports)


def _finished(record: _Journal) -> Report:
    for write in record.writes:
        with contextlib.suppress(OSError):
            _scratch(write.path, record.name).unlink()
    names = ", ".join(write.path.name for write in record.writes)
    unwritten = [write for write in record.writes if _content(write.path) != write.new]
    if not unwritten or all(_content(write.path) == write.old for write in record.writes):
        return Report()
    if all(_content(write.path) == write.old or _has_begun(write) for write in unwritten):
        with contextlib.suppress(WriteError):
            for write in unwritten:
                _write_source(write.path, write.new, record.name)
            return Report(notes=(f"A run was killed while it wrote a fix to {names}; that is now complete",))
    stuck = [write.path for write in filter(_has_begun, record.writes) if not _undone(write, record.name)]
    problem = f"holds its part of a fix to {names}, which a killed run left half written"
    return Report(
        failures=tuple(Failure(path, "writer", problem) for path in stuck),
        notes=(f"A run was killed while it wrote a fix to {names}; that is undone, apart from edits since",),
    )


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def _has_begun(write: _Write) -> bool:
    """True when a file holds the new text, or one of the steps towards it of a write in place."""
    old, new, now = write.old or b"", write.new, _content(write.path)
    return now != write.old and now in (new, old.ljust(len(new), b"\n"), new + old[len(new) :])


def _undone(write: _Write, tag: str) -> bool:
    try:
        if write.old is None:
            if write.path.exists():
                write.path.unlink()
        elif _content(write.path) != write.old:
            _write_source(write.path, write.old, tag)
    except (WriteError, OSError):
        return False
    return True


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
