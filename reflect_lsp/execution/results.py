"""Defines what an adapter is asked and what it answers. Files are named by their paths from the version's root."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from reflect_lsp.findings import FAILING_DOCTEST, FAILING_TEST, IMPORT_CRASH

NEVER_RUN = "Notebooks are never run, so what is said of them rests on the tools and the model"
Frame = tuple[str, int]
"""It names a file of the project, and a line counted from 1."""
Place = tuple[str, str]
"""It names a file of the project, and the symbol of a unit."""
TestId = tuple[str, str]
"""It names a suite, and a test in it."""
Author = Literal["project", "prover", "reader"]
"""A model's code sees nothing withheld. A prover's gets grants with `proof-grants`, and a reader's never does."""

CRITIC = "run"
KINDS = {FAILING_TEST: "test", FAILING_DOCTEST: "doctest", IMPORT_CRASH: "import"}


class RunError(Exception):
    """Nothing could be run. The message says why, and what to do about it."""


class NotCachedError(Exception):
    """The answer takes a run, and this job may run nothing."""


@dataclass(frozen=True)
class RunRequest:
    """Asks to run some suites in a fresh process. A suite is what a tool runs as one, such as a file or a package."""

    suites: tuple[str, ...]
    only: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """It maps a suite to the tests that are wanted of it. An adapter may run more."""
    attempt: int = 1
    """A later attempt is not answered with an earlier one's result."""
    watch: tuple[str, ...] = ()
    """What is executed in these files matters. The most important comes first."""
    patience: float | None = None
    """A test counts as hung after this many seconds, where less than the usual is enough."""
    author: Author = "project"


@dataclass(frozen=True)
class Executed:
    """Records what a test was seen to run."""

    functions: frozenset[Place] = frozenset()
    lines: frozenset[Frame] = frozenset()
    """They are complete for the first watched file, at least."""
    files: frozenset[str] | None = None
    """It loaded or read these files. They are None where that cannot be seen."""
    watched: frozenset[str] | None = None
    """For these files nothing is missing from `functions`. None stands for all files."""

    def covers(self, name: str) -> bool:
        return self.watched is None or name in self.watched


@dataclass(frozen=True)
class TestReport:
    suite: str
    name: str
    """It is empty for what befell the suite as a whole."""
    status: Literal["passed", "skipped", "failed", "hung", "unloadable", "blocked", "flaky"]
    """A test that our surroundings have `blocked` says nothing of the code."""
    message: str = ""
    error: str = ""
    """It names what was thrown, and is empty for a failed assertion."""
    frames: tuple[Frame, ...] = ()
    """The innermost comes first."""
    executed: Executed | None = None
    doubt: str = ""
    """It says how our surroundings may have made it fail. Only a pass at the base rules that out."""
    lacks: frozenset[str] = frozenset()
    """It asked for these variables of the user's in vain. A pass at the base counts if it did without them too."""
    rule: str = FAILING_TEST
    cases: int = 1
    """This many of its cases failed. A test with parameters counts as one."""
    is_deliberate: bool = False
    """The product throws the error on purpose."""
    is_stray: bool = False
    """The error arose in the background, as in the garbage collector, and fell on whichever test was running."""
    is_alone: bool = False
    """It also fails without the passing tests of its suite, so they need not run again."""
    varies: bool = False
    """Its message holds a time or a random name, and so differs even from itself."""
    is_optional: bool = False
    """The project's own command leaves it out, or it names no changed code. An old failure of it weighs little."""
    title: str = ""
    """People call it this, where that is not its suite and name."""
    call: str = ""
    """The test judged the value of this call or expression."""
    account: str = ""
    """It says what happened, where the adapter knows the call and its values."""

    @property
    def id(self) -> TestId:
        return self.suite, self.name

    @property
    def failing(self) -> bool:
        return self.status in ("failed", "hung", "unloadable")

    @property
    def is_doctest(self) -> bool:
        return self.rule == FAILING_DOCTEST

    @property
    def label(self) -> str:
        if self.title:
            return self.title
        if not self.name:
            return f"the package in {self.suite}" if self.suite.endswith("/") else self.suite
        return self.name if self.suite == "./" else f"{self.suite.removesuffix('/')}::{self.name}"

    @property
    def symptom(self) -> tuple[str, str, str]:
        """It is equal for two failures that are alike, wherever their lines have moved."""
        return self.status, self.error, re.sub(r"0x[0-9a-f]+|(?<=\w):\d+(:\d+)?", "", self.message)

    @property
    def detail(self) -> str:
        return clipped(": ".join(filter(None, (self.error, self.message))), 300)

    def sentence(self, subject: str) -> str:
        if self.account:
            return self.account
        if self.status == "hung":
            return f"{subject} {self.message}"
        verb = "does not load" if self.status == "unloadable" else "fails"
        return f"{subject} {verb}: {self.detail}" if self.detail else f"{subject} {verb}"


@dataclass(frozen=True)
class SuiteResult:
    reports: tuple[TestReport, ...] = ()
    seconds: float = 0
    entered: tuple[int, ...] = ()
    """The probes with these numbers ran, in this order, where the adapter plants any."""
    printed: str = ""
    """A model's code printed this."""

    def of(self, name: str) -> TestReport | None:
        return next((report for report in self.reports if report.name == name), None)

    def about(self, name: str) -> TestReport | None:
        """Returns a test's report, or else what befell the whole suite."""
        return self.of(name) or self.of("")

    def passes(self, name: str) -> bool:
        """A suite as a whole passes when it loads, whatever becomes of its tests, and even if it skips itself."""
        report, good = self.of(name), ("passed",) if name else ("passed", "skipped")
        return report.status in good if report else not name and bool(self.reports)

    @property
    def worst(self) -> TestReport | None:
        ran = [report for report in self.reports if report.status != "skipped"]
        return min(ran, key=lambda report: report.status == "passed", default=None)

    @property
    def failures(self) -> list[TestReport]:
        return [report for report in self.reports if report.failing]

    @property
    def count(self) -> int:
        return sum(bool(r.name) and r.status not in ("skipped", "blocked") for r in self.reports)

    @property
    def is_blocked(self) -> bool:
        return any(report.status == "blocked" for report in self.reports)


def hung(suite: str, name: str, seconds: float) -> TestReport:
    return TestReport(suite, name, "hung", f"did not finish in {seconds:.3g} s")


def clipped(text: str, width: int) -> str:
    text = " ".join(text.split()) if "\n" in text else text
    return text if len(text) <= width else text[: width - 3] + "..."


def mentions(text: str, name: str) -> bool:
    return re.search(rf"(?<![\w$]){re.escape(name)}(?![\w$])", text) is not None
