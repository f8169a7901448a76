"""Scores cases one after another. Each finished score is cached, so a run that was stopped resumes."""

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any, Generic, TypeVar

from reflect_lsp.evaluation.cases import BuggyProgram, Commit
from reflect_lsp.findings import UsageError, listed
from reflect_lsp.settings.loading import load_settings
from reflect_lsp.settings.places import cache_folder
from reflect_lsp.store.cache import Cache, cache_key, digest

C = TypeVar("C", BuggyProgram, Commit)
Score = dict[str, Any]
"""It is one arm's result on one case, as the JSON gives it. Each has `case`, `tokens` and `failures`."""

_GIVE_UP_AFTER = 3
"""The run ends when so many cases in a row fail alike with nothing spent, as with a dead endpoint."""


class Campaign(ABC, Generic[C]):
    """Its results can be read at any time."""

    def __init__(self, cases: Sequence[C], flags: Mapping[str, Any]) -> None:
        """`flags` are the user's. Raises UsageError."""
        self._cases: Sequence[C] = cases
        self._scores: dict[str, list[Score]] = {}
        """Each arm that is measured has an entry."""
        self._inputs: dict[str, object] = {}
        """It holds what decides each arm's scores, apart from the case and our own code."""
        self._resumed = 0
        # What the user has dismissed or taught elsewhere must not tilt a measurement.
        self._flags = {**flags, "learn": False}
        # The cases are reviewed in folders of their own, from which a relative path leads nowhere.
        if flags["python"] and Path(flags["python"]).exists():
            self._flags["python"] = str(Path(flags["python"]).absolute())
        loaded = load_settings(cache_folder() / "eval", self._flags)
        if loaded.problems:
            raise UsageError("; ".join(problem.message for problem in loaded.problems))
        # The API key changes no answer, and is never stored.
        self._settings = replace(loaded.settings, api_key=None)

    @abstractmethod
    async def _score(self, case: C, arm: str) -> Score: ...

    @abstractmethod
    def lines(self) -> list[str]: ...

    def _is_final(self, score: Score) -> bool:
        """Returns False when measuring again may give another score."""
        return not score["failures"]

    async def run(self, on_progress: Callable[[int, int], None]) -> None:
        steps, build = list(itertools.product(self._cases, self._scores)), _build()
        with contextlib.closing(Cache(cache_folder())) as cache:
            for done, (case, arm) in enumerate(steps):
                on_progress(done, len(steps))
                key = cache_key("eval", build, case.model_dump(), arm, self._inputs[arm])
                if (score := cache.get(key)) and self._is_final(score):
                    self._resumed += 1
                elif self._is_final(score := await self._score(case, arm)):
                    cache.set(key, score)
                self._scores[arm].append(score)
                if _is_hopeless(self._scores[arm]):
                    return

    @property
    def is_complete(self) -> bool:
        return all(sum(map(self._is_final, scores)) == len(self._cases) for scores in self._scores.values())

    def failures(self) -> list[str]:
        """Returns one line for each cause, with the cases that it struck."""
        struck: dict[str, dict[str, None]] = defaultdict(dict)
        for score in itertools.chain(*self._scores.values()):
            for message in score["failures"]:
                struck[message][score["case"]] = None
        return [f"{listed(list(cases))}: {message}" for message, cases in struck.items()]

    def json(self) -> dict[str, Any]:
        status = "complete" if self.is_complete else "incomplete"
        return {"version": 1, "status": status, "cases": len(self._cases), "resumed": self._resumed}

    def _notes(self) -> Iterator[str]:
        yield f"Cases: {len(self._cases)}. Model: {self.json()['model'] or 'none'}."
        if self._resumed:
            yield f"Scores from the cache: {self._resumed}."
        if any(len(scores) < len(self._cases) for scores in self._scores.values()):
            yield "It stopped early; run it again to go on."
        if not self._settings.run:
            yield "No code was run; --run adds evidence from runs, and lets hidden tests judge fixes."


def _is_hopeless(scores: Sequence[Score]) -> bool:
    latest = [(score["failures"], score["tokens"]) for score in scores[-_GIVE_UP_AFTER:]]
    return bool(scores[-1]["failures"]) and latest == [(scores[-1]["failures"], 0)] * _GIVE_UP_AFTER


def _build() -> str:
    """Returns a digest of our code, prompts and critics, so that an edited checkout is measured afresh."""
    folders = [Path(str(files(package))) for package in ("reflect_lsp", "reflect_lsp.critics")]
    paths = [path for folder in folders for path in sorted(folder.rglob("*"))]
    return digest(*(path.read_bytes() for path in paths if path.suffix in (".py", ".txt", ".toml")))


def chosen(cases: list[C], ids: Sequence[str], limit: int | None) -> list[C]:
    if unknown := set(ids) - {case.id for case in cases}:
        raise UsageError(f"there is no case {min(unknown)}; the first is {cases[0].id}")
    return [case for case in cases if case.id in ids or not ids][:limit]


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lays out a table whose first column is set left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
