"""Records what past reviews came to: each project's outcomes and lessons, and the spend of each day."""

import hashlib
import os
import time
from dataclasses import astuple, dataclass
from datetime import date
from pathlib import Path
from typing import Literal

from reflect_lsp.findings import Usage
from reflect_lsp.store.database import Database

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
                [_today(), usage.tokens, usage.cost, usage.units_reviewed, usage.units_cached],
            )

    def add_refine(self, score: float, rounds: int, stop_reason: str) -> None:
        self.database.write("INSERT INTO refines VALUES (?, ?, ?, ?)", [_today(), score, rounds, stop_reason])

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
        rows = self.database.read("SELECT * FROM spend WHERE day = ?", [_today()])
        _, requests, prompt_tokens, completion_tokens, cost = rows[0] if rows else ("", 0, 0, 0, 0.0)
        return Usage(requests, prompt_tokens, completion_tokens, cost=cost)

    def record(self, usage: Usage) -> None:
        self.database.write(
            """INSERT INTO spend VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (day) DO UPDATE SET
               requests = requests + ?2, prompt_tokens = prompt_tokens + ?3,
               completion_tokens = completion_tokens + ?4, cost = cost + ?5""",
            [_today(), usage.requests, usage.prompt_tokens, usage.completion_tokens, usage.cost],
        )


def _today() -> str:
    return date.today().isoformat()
