"""What was spent each day, over all projects and processes."""

from datetime import date
from pathlib import Path

from reflect_lsp.findings import Usage
from reflect_lsp.store.database import Database

FORMAT = 1
_SCHEMA = """
CREATE TABLE IF NOT EXISTS spend (
    day TEXT PRIMARY KEY, requests INTEGER, prompt_tokens INTEGER, completion_tokens INTEGER, cost REAL
)"""


class DailyLedger:
    def __init__(self, folder: Path) -> None:
        self.database = Database(folder / "spend.sqlite", FORMAT, _SCHEMA)

    def today(self) -> Usage:
        rows = self.database.read("SELECT * FROM spend WHERE day = ?", [date.today().isoformat()])
        _, requests, prompt_tokens, completion_tokens, cost = rows[0] if rows else ("", 0, 0, 0, 0.0)
        return Usage(requests, prompt_tokens, completion_tokens, cost=cost)

    def record(self, usage: Usage) -> None:
        self.database.write(
            """INSERT INTO spend VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (day) DO UPDATE SET
               requests = requests + ?2, prompt_tokens = prompt_tokens + ?3,
               completion_tokens = completion_tokens + ?4, cost = cost + ?5""",
            [
                date.today().isoformat(),
                usage.requests,
                usage.prompt_tokens,
                usage.completion_tokens,
                usage.cost,
            ],
        )
