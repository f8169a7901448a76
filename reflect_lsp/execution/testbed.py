"""Defines what an adapter provides: one revision's tests, the means to run them, and what it sees of a run."""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol

from reflect_lsp.execution.results import Author, RunRequest, SuiteResult, TestReport
from reflect_lsp.findings import Candidate, Check, Declined, Finding, Ran
from reflect_lsp.jobs import Job, Target
from reflect_lsp.repo import Change, Revision
from reflect_lsp.settings import Settings
from reflect_lsp.store.database import Memo
from reflect_lsp.text import FileUnit, Snapshot, Span, Unit

Overlay = Mapping[str, bytes | None]
"""These files replace a revision's, or lie beside them. None takes one out."""
_PROSE = re.compile(
    r"(?i).*\.(md|rst|adoc)|(.*/)?(licen[cs]e|copying|notice|authors|change(s|log)|news|readme)[^/]*"
    r"|\.(github|gitlab|circleci|reflect|vscode|idea)[/-].*|(.*/)?\.(git\w+|editorconfig|pre-commit-[\w.]+)"
)


@dataclass(frozen=True)
class RunSetup:
    """Tells an adapter about a project."""

    root: Path
    settings: Settings
    memo: Memo
    author: Author = "project"
    """Where a model has written the revision itself, the project's tests run as that model's do."""
    has_command: bool = False
    """`test-command` runs the tests, and other adapters are left with scripts and docstrings."""


@dataclass(frozen=True)
class RunScope:
    """Says what the tests are wanted for."""

    targets: Mapping[str, Target]
    job: Job
    suites: Sequence[str] = ()
    """These suites run too, since a changed file that is no source of theirs may affect them."""
    on_failing: Callable[[str, SuiteResult], Awaitable[None]] | None = None
    """An adapter may tell it of a suite with a failure, before the others have run."""


@dataclass(frozen=True)
class Tested:
    results: Mapping[str, SuiteResult]
    ran: Ran
    notes: Sequence[str] = ()
    untested: tuple[FileUnit, ...] = ()
    """No test reaches this changed code."""
    is_due: bool = False
    """Some tests have no result, since nothing may run."""

    @property
    def reports(self) -> list[TestReport]:
        return [report for result in self.results.values() for report in result.reports]


@dataclass(frozen=True)
class Suspect:
    """Marks a place that may have made a test fail."""

    snapshot: Snapshot
    span: Span
    reason: str = field(compare=False)
    undoing: Overlay = field(default_factory=dict, compare=False)
    """For a piece of the change, these are the files without it."""
    is_implicated: bool = field(default=True, compare=False)
    """It is false where the test only loads its file, or may do so."""
    is_proven: bool = field(default=False, compare=False)
    """An edit here makes the test pass."""

    @property
    def unit(self) -> Unit:
        return self.snapshot.unit_at(self.span.start)


class Testbed(ABC):
    """Runs one version of a project under one adapter.

    Whatever runs code raises RunError, and NotCachedError when it takes a run and `may_run` is false.
    """

    root: Path
    revision: Revision
    change: Change
    """The revision is one side of it."""
    settings: Settings
    may_run: bool
    traces: Literal["always", "on-request", "never"]
    """Its reports say what was executed this often. A request alters the code, so no verdict rests on that run."""
    selects_tests = False
    """`select` may run a test without those that come before it, as the project's own command never does."""
    test_name: str
    """A new test file has this name, with `{}` for its subject."""

    @abstractmethod
    async def run(self, request: RunRequest) -> dict[str, SuiteResult]:
        """Returns a result for each suite, and caches it under all that decides it."""

    @abstractmethod
    async def select(self, scope: RunScope) -> Tested:
        """Runs, once, the tests that may reach some code and whose results no longer hold. Others are cached."""

    @abstractmethod
    async def script(self, name: str, source: str, request: RunRequest) -> SuiteResult:
        """Runs code as the body of a test among a file's names. An empty name stands for a file that is absent."""

    @abstractmethod
    async def at(self, revision: Revision) -> "Testbed": ...

    @abstractmethod
    def edited(self, files: Overlay) -> "Testbed": ...

    @property
    @abstractmethod
    def test_files(self) -> Sequence[str]: ...

    @abstractmethod
    def has_suite(self, suite: str) -> bool: ...

    @abstractmethod
    def is_source(self, name: str) -> bool: ...

    @abstractmethod
    def is_test(self, name: str) -> bool:
        """What supports tests counts too."""

    @abstractmethod
    def reaching(self, names: Iterable[str]) -> list[str]:
        """Returns the suites that may run some source files."""

    @abstractmethod
    def around(self, name: str) -> list[str]:
        """Returns the suites that may use a file in ways that their imports do not show."""

    @abstractmethod
    def users(self, name: str) -> Iterable[str]:
        """Returns the source files that import a file, or else name it, on the way from a test."""

    def data_of(self, suite: str) -> list[str]:
        """Returns the files that a suite's code seems to read, where no report says which it does."""
        return []

    def request_for(self, test_file: str) -> RunRequest:
        """Asks for the tests of one file."""
        return RunRequest((test_file,))

    @abstractmethod
    def command_for(self, test_file: str) -> str:
        """Returns the command with which a person runs a test file, from the root."""

    @abstractmethod
    def support_of(self, test_file: str) -> list[str]:
        """Returns the files that hold a test file's fixtures, the nearest first."""

    async def locate(self, failure: TestReport, tested: Tested, scope: RunScope) -> list[Suspect]:
        """Returns the likeliest causes of a failure that no change explains."""
        return []

    async def narrow(self, failure: TestReport, tested: Tested, suspect: Suspect) -> list[Suspect]:
        """Returns the likeliest of the changed statements in a suspect's function."""
        return [suspect]

    async def repairs(self, finding: Finding) -> Sequence[Candidate | Declined]:
        """Returns small edits that make a finding's tests or its witness pass, the best first."""
        reason = "small edits are not searched in this language, so this takes a model"
        return [Declined(reason)] if finding.method == "run" else []

    async def behaviour(self, finding: Finding, new: "Testbed") -> Check:
        """Checks whether a fixed function agrees with the old one on generated inputs."""
        return Check("not-run")

    async def survivors(self, claims: Sequence[Finding]) -> Sequence[Finding]:
        """Of a tool's claims that code in one file must crash, returns those whose code a passing test gets through."""
        return []

    async def contradicts(self, claim: Finding, witness: str) -> bool:
        """Returns True when a passing test fails once the flagged function gives what a witness expects."""
        return False

    def documents(self, claim: Finding, witness: str) -> bool:
        """Returns True when the flagged function's documentation shows the result that a witness expects."""
        return False

    def keep_unsure(self) -> None:  # noqa: B027
        """Caches the hangs and the failures to load, once they are known to be the code's."""

    async def base(self, side: Change | None = None) -> "Testbed | None":
        """Opens the base of the change, or of another side of a merge. A test runs there as the base has it."""
        side = side or self.change
        if side.base and side not in self._bases:
            self._bases[side] = await self.at(side.base)
        return self._bases.get(side)

    @cached_property
    def _bases(self) -> dict[Change, "Testbed"]:
        return {}

    @cached_property
    def changed(self) -> list[str]:
        """Lists the files that differ from the base, or are gone."""
        change = self.change
        paths = dict.fromkeys([*sorted(change.moves), *change.gone]) if change.base else ()
        snapshots = {name: self.snapshot(name) for name in map(self.name_of, paths) if name}
        return [name for name, snapshot in snapshots.items() if snapshot is None or change.alters(snapshot)]

    def name_of(self, path: Path | None) -> str:
        """Returns an empty name for a file that cannot be run from here."""
        return path.relative_to(self.root).as_posix() if path and path.is_relative_to(self.root) else ""

    def snapshot(self, name: str) -> Snapshot | None:
        path = self.root / name
        return self.revision.find(path) if self.revision.grammar_of(path) else None


class Adapter(Protocol):
    """Runs one project's tests in one way."""

    async def open(self, change: Change, snapshots: Sequence[Snapshot], may_run: bool) -> Testbed:
        """Opens the head. `snapshots` are those under review, which may have no file. Raises RunError."""


def is_prose_or_metadata(name: str) -> bool:
    """Metadata is the settings of a tool that runs no test, such as CI or an editor."""
    return _PROSE.fullmatch(name) is not None
