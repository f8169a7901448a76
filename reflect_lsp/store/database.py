"""Opens an SQLite file safely under several processes and a kill, and goes on without one that is damaged."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any


class Database:
    """It never raises. What went wrong is in `problem`, and the run goes on in memory."""

    is_disposable = False
    """Such a file is deleted when it is damaged, and its writes do not wait for the disk. Any other is set aside."""

    def __init__(self, path: Path, version: int, schema: str) -> None:
        self.path = path
        self.problem: str | None = None
        self.is_kept = True
        """It is False once the data has to stay in memory."""
        self._version, self._schema = version, schema
        self._connection: sqlite3.Connection | None = None

    def read(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """Runs a statement that has nothing to do where there is no file yet."""
        return self.write(statement, values) if self._connection or os.path.exists(self.path) else []

    def write(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """Runs one statement, in a transaction of its own."""
        try:
            return (self._connection or self._open()).execute(statement, values).fetchall()
        # SQLite's message may quote damaged bytes, which Python then fails to decode.
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            if not self.is_kept:
                raise
            self._recover(error)
            return self.write(statement, values)

    def keep_in_memory(self, problem: str) -> None:
        self.close()
        self.problem, self.is_kept = problem, False

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _open(self) -> sqlite3.Connection:
        if self.is_kept:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        name = self.path if self.is_kept else ":memory:"
        connection = sqlite3.connect(name, timeout=10, isolation_level=None, check_same_thread=False)
        # From here on, recovering from an error closes it.
        self._connection = connection
        if self.is_disposable:
            connection.execute("PRAGMA synchronous = OFF")
            # With this, no reader waits for a writer. It fails while another process is setting it.
            with contextlib.suppress(sqlite3.OperationalError):
                connection.execute("PRAGMA journal_mode = WAL")
        found = connection.execute("PRAGMA user_version").fetchone()[0]
        if found > self._version:
            raise sqlite3.OperationalError(f"a newer reflect-lsp wrote it, in format {found}")
        if found < self._version:
            stamp = f"PRAGMA user_version = {self._version}"
            connection.executescript(f"BEGIN IMMEDIATE; {self._schema}; {stamp}; COMMIT")
        return connection

    def _recover(self, error: Exception) -> None:
        """A full or read-only disk leaves the file sound, so only damage makes it begin a new one, and once."""
        self.close()
        name = getattr(error, "sqlite_errorname", "")
        is_corrupt = name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
        is_damaged = is_corrupt or isinstance(error, UnicodeDecodeError)
        is_unusable = isinstance(error, sqlite3.Error) and name in ("", "SQLITE_ERROR")
        try:
            if not self.problem and self.is_disposable and (is_damaged or is_unusable):
                # Another process may still have the log open, and the new file must not share it.
                for suffix in ("-wal", "-shm", ""):
                    Path(f"{self.path}{suffix}").unlink(missing_ok=True)
                self.problem = f"{self.path} was damaged and is rebuilt"
                return
            if not self.problem and is_damaged:
                aside = self.path.rename(self.path.with_suffix(f".damaged-{time.time_ns()}"))
                self.problem = f"{self.path} was damaged; it is kept as {aside.name} and a new one is begun"
                return
        except OSError as again:
            error = again
        reason = getattr(error, "strerror", None) or error
        self.keep_in_memory(f"{self.path} cannot be used ({reason}); nothing is kept")
