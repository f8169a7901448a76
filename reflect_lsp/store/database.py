"""Keeps the cache, the memory and the day's spend in SQLite, safely under several processes and a kill.

The cache holds answers as JSON under hashed keys, while all that they read stays the same. Losing it costs
tokens and time, never a review.
"""

import contextlib
import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import astuple, dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, Literal, TypeVar

from reflect_lsp.findings import Usage

T = TypeVar("T")

Reads = dict[str, dict[str, str]]
"""It maps each thing that was read, such as a file, to a digest of each part of it that was used."""

SIZE_LIMIT = 256 * 2**20
_CACHE_SCHEMA = "DROP TABLE IF EXISTS Cache; CREATE TABLE IF NOT EXISTS entries (key TEXT UNIQUE, value TEXT)"
"""An earlier release's table would count against the limit, and never be dropped."""
_BYTES = """
SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_VERSIONS = 3
"""Answers are kept for this many states of what they read, so that undoing an edit costs nothing."""
FORMAT = 1
RECENT_DAYS = 90
_MEMORY_SCHEMA = """
CREATE TABLE IF NOT EXISTS outcomes (
    number INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, finding TEXT, rule TEXT, model TEXT, kind TEXT,
    detail TEXT, UNIQUE (finding, model, kind)
);
CREATE INDEX IF NOT EXISTS outcomes_by_rule ON outcomes (rule, model);
CREATE TABLE IF NOT EXISTS lessons (
    role TEXT, rule TEXT, model TEXT, since INTEGER, text TEXT, baseline REAL, status TEXT, measured REAL,
    PRIMARY KEY (role, rule, model, since)
);
CREATE TABLE IF NOT EXISTS days (
    day TEXT PRIMARY KEY, tokens INTEGER, cost REAL, units_reviewed INTEGER, units_cached INTEGER
);
CREATE TABLE IF NOT EXISTS refines (day TEXT, score REAL, rounds INTEGER, stop_reason TEXT)"""
_SPEND_SCHEMA = """
CREATE TABLE IF NOT EXISTS spend (
    day TEXT PRIMARY KEY, requests INTEGER, prompt_tokens INTEGER, completion_tokens INTEGER, cost REAL
)"""

Kind = Literal["fixed", "dismissed", "reproduced", "refuted", "accepted", "discarded", "verified", "rejected"]
"""The first four befall a finding. A person accepts or discards a revision; the verifier does the rest."""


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
        super().__init__(folder / "v1" / "cache.db", 1, _CACHE_SCHEMA)
        self.folder = folder

    def get(self, key: str) -> Any:
        rows = self.read("SELECT value FROM entries WHERE key = ?", [key])
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            return json.loads(rows[0][0]) if rows else None
        return None

    def set(self, key: str, value: object) -> None:
        if self.write(_BYTES)[0][0] > SIZE_LIMIT:
            older = "SELECT rowid FROM entries ORDER BY rowid LIMIT (SELECT (count(*) + 1) / 2 FROM entries)"
            self.write(f"DELETE FROM entries WHERE rowid IN ({older})")
        self.write("REPLACE INTO entries VALUES (?, ?)", [key, json.dumps(value)])

    def size(self) -> tuple[int, int]:
        """Counts the entries and the bytes."""
        return self.write("SELECT count(*) FROM entries")[0][0], self.write(_BYTES)[0][0]

    def clear(self) -> None:
        self.write("DELETE FROM entries")
        self.write("VACUUM")


@dataclass
class Recording:
    """Holds what a computation read."""

    reads: Reads = field(default_factory=dict)
    lasts: bool = True
    """It is False for an answer that may come out otherwise next time, which is not kept."""


def from_json(value: object, kind: type[T]) -> T:
    """Makes a value of a type from what JSON holds of it. Raises ValueError where the two do not fit."""
    import msgspec

    return msgspec.convert(
        value, kind, strict=False, dec_hook=lambda to, raw: Path(raw) if to is Path else raw
    )


class Memo:
    """A key holds what is known to decide an answer. The rest is recorded while the answer is worked out.

    An answer is built of dataclasses, collections and paths. One that is not of the expected `kind` is unknown.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    async def get(
        self,
        key: str,
        kind: type[T],
        compute: Callable[[Recording], Awaitable[T]] | None = None,
        holds: Callable[[Reads], Awaitable[bool]] | None = None,
    ) -> T | None:
        """Without `compute`, it returns None for an answer that is not known. One that raises is not kept."""
        for reads, answer in self._versions(key, kind):
            if not reads or (holds and await holds(reads)):
                return answer
        if compute is None:
            return None
        recording = Recording()
        answer = await compute(recording)
        if recording.lasts:
            self.keep(key, answer, recording.reads)
        return answer

    def recall(self, key: str, kind: type[T]) -> T | None:
        """Returns an answer that rests on its key alone."""
        return next((answer for reads, answer in self._versions(key, kind) if not reads), None)

    def keep(self, key: str, answer: object, reads: Reads | None = None) -> None:
        """Stores an answer that was worked out apart from `get`, as when several come at once."""
        import msgspec

        older = [one for one in self._versions(key, object) if one[0] and one[0] != reads] if reads else []
        latest = reads or {}, msgspec.to_builtins(answer, enc_hook=os.fspath)
        self._cache.set(key, [latest, *older][:_VERSIONS])

    def forget(self, key: str) -> None:
        self._cache.set(key, [])

    def _versions(self, key: str, kind: type[T]) -> list[tuple[Reads, T]]:
        if stored := self._cache.get(key):
            with contextlib.suppress(ValueError):
                versions = from_json(stored, list[tuple[Reads, Any]])
                return [(reads, from_json(answer, kind)) for reads, answer in versions]
        return []


@dataclass(frozen=True)
class Feedback:
    finding: str
    rule: str
    model: str
    """It is empty for a tool."""
    kind: Kind
    detail: str = ""
    number: int = 0


@dataclass(frozen=True)
class Lesson:
    role: Literal["critic", "reviser"]
    rule: str
    model: str
    since: int
    """It is the number of the last outcome before it."""
    text: str
    baseline: float
    """It is the success rate that it should improve."""
    status: Literal["trial", "kept", "retired"] = "trial"
    measured: float | None = None


class Memory:
    def __init__(self, folder: Path, root: Path) -> None:
        name = hashlib.sha256(os.fsencode(root)).hexdigest()[:16]
        self.database = Database(folder / "memory" / f"{name}.sqlite", FORMAT, _MEMORY_SCHEMA)

    def record(self, outcome: Feedback) -> bool:
        """Returns False when it was known, since seeing the same thing again is no new evidence."""
        detail = outcome.detail.encode(errors="replace").decode()
        values = [time.time(), outcome.finding, outcome.rule, outcome.model, outcome.kind, detail]
        self.database.write("INSERT OR IGNORE INTO outcomes VALUES (NULL, ?, ?, ?, ?, ?, ?)", values)
        return bool(self.database.read("SELECT changes()")[0][0])

    def forget(self, finding: str, kind: Kind) -> None:
        self.database.read("DELETE FROM outcomes WHERE finding = ? AND kind = ?", [finding, kind])

    def outcomes(self, rule: str, model: str, most: int = 200) -> list[Feedback]:
        """Returns the latest of the recent ones, oldest first."""
        rows = self.database.read(
            """SELECT finding, rule, model, kind, detail, number FROM outcomes
               WHERE rule = ? AND model = ? AND time > ? ORDER BY number DESC LIMIT ?""",
            [rule, model, time.time() - RECENT_DAYS * 86400, most],
        )
        return [Feedback(*row) for row in reversed(rows)]

    def counts(self) -> list[tuple[str, str, Kind, int]]:
        """Counts how often each rule and model had each kind of outcome."""
        return self.database.read("SELECT rule, model, kind, count(*) FROM outcomes GROUP BY 1, 2, 3")

    def lessons(self) -> list[Lesson]:
        return [Lesson(*row) for row in self.database.read("SELECT * FROM lessons ORDER BY since")]

    def keep(self, lesson: Lesson) -> None:
        self.database.write("REPLACE INTO lessons VALUES (?, ?, ?, ?, ?, ?, ?, ?)", astuple(lesson))

    def add_usage(self, usage: Usage) -> None:
        if usage != Usage():
            self.database.write(
                """INSERT INTO days VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (day) DO UPDATE SET
                   tokens = tokens + ?2, cost = cost + ?3,
                   units_reviewed = units_reviewed + ?4, units_cached = units_cached + ?5""",
                [str(date.today()), usage.tokens, usage.cost, usage.units_reviewed, usage.units_cached],
            )

    def add_refine(self, score: float, rounds: int, stop_reason: str) -> None:
        values = [str(date.today()), score, rounds, stop_reason]
        self.database.write("INSERT INTO refines VALUES (?, ?, ?, ?)", values)

    def days(self) -> list[tuple[str, int, float, int, int]]:
        """Returns rows of the day, tokens, cost, units reviewed and units cached."""
        return self.database.read("SELECT * FROM days ORDER BY day")

    def refines(self) -> list[tuple[str, float, int, str]]:
        """Returns rows of the day, final score, rounds and stop reason."""
        return self.database.read("SELECT * FROM refines")


class DailyLedger:
    """Records what was spent each day, by all projects and processes."""

    def __init__(self, folder: Path) -> None:
        self.database = Database(folder / "spend.sqlite", FORMAT, _SPEND_SCHEMA)

    def today(self) -> Usage:
        rows = self.database.read("SELECT * FROM spend WHERE day = ?", [str(date.today())])
        _, requests, prompt_tokens, completion_tokens, cost = rows[0] if rows else ("", 0, 0, 0, 0.0)
        return Usage(requests, prompt_tokens, completion_tokens, cost=cost)

    def record(self, usage: Usage) -> None:
        self.database.write(
            """INSERT INTO spend VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (day) DO UPDATE SET
               requests = requests + ?2, prompt_tokens = prompt_tokens + ?3,
               completion_tokens = completion_tokens + ?4, cost = cost + ?5""",
            [str(date.today()), usage.requests, usage.prompt_tokens, usage.completion_tokens, usage.cost],
        )
