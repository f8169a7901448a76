"""SQLite for the user's own data: safe under several processes and a kill, and never thrown away."""

import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any


class Database:
    """Never raises. What went wrong is in `problem`, and the run goes on in memory."""

    def __init__(self, path: Path, version: int, schema: str) -> None:
        self.path = path
        self.problem: str | None = None
        self._version = version
        self._schema = schema
        self._connection: sqlite3.Connection | None = None

    def read(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """Creates no file."""
        return self.write(statement, values) if self._connection or self.path.exists() else []

    def write(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """One statement, in a transaction of its own."""
        try:
            if self._connection is None:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._connection = self._open(str(self.path))
            return self._connection.execute(statement, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            self.close()
            self._connection = self._recover(error)
            return self._connection.execute(statement, values).fetchall()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _open(self, name: str) -> sqlite3.Connection:
        connection = sqlite3.connect(name, timeout=10, isolation_level=None)
        try:
            found = connection.execute("PRAGMA user_version").fetchone()[0]
            if found > self._version:
                raise sqlite3.OperationalError(f"a newer reflect-lsp wrote it, in format {found}")
            if found < self._version:
                stamp = f"PRAGMA user_version = {self._version}"
                connection.executescript(f"BEGIN IMMEDIATE; {self._schema}; {stamp}; COMMIT")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _recover(self, error: Exception) -> sqlite3.Connection:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            aside = self.path.with_suffix(f".damaged-{time.time_ns()}")
            try:
                self.path.rename(aside)
                self.problem = f"{self.path} was damaged; it is kept as {aside.name} and a new one is begun"
                return self._open(str(self.path))
            except (sqlite3.Error, OSError) as again:
                error = again
        self.problem = (
            f"{self.path} cannot be used ({getattr(error, 'strerror', None) or error}); nothing is kept"
        )
        return self._open(":memory:")
