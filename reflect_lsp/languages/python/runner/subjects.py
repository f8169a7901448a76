"""A file under review, and what its examples showed."""

from collections.abc import Sequence
from dataclasses import dataclass

from reflect_lsp.jobs import Target
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.records import TestResult

_MOST_FILES = 4


@dataclass(frozen=True)
class Subject:
    target: Target
    runner: ModuleRunner
    symbols: frozenset[str]
    results: Sequence[TestResult]

    def is_reached_by(self, result: TestResult) -> bool:
        """A failure also counts when it may have read one of the file's constants."""
        path, is_test = self.runner.path, self.runner.context.tests.is_test_code
        if result.source == path and result.example.name in self.symbols:
            return True
        if any(place[0] == path and place[1] in self.symbols for place in result.reach):
            return True
        has_constants = any(
            u.symbol in self.symbols for u in self.runner.snapshot.units if u.kind != "function"
        )
        return has_constants and not is_test(path) and result.outcome.failing and result in self.results
