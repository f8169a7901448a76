"""Describes what a worker runs and what comes of it, and records what each example used and whether that still holds.

Paths are relative to the project's root, and lines count from 1.
"""

import ast
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Literal, NamedTuple

from reflect_lsp.execution.results import Place
from reflect_lsp.languages import grouped
from reflect_lsp.languages.python.nodes import docstring_of
from reflect_lsp.languages.python.runner.discovery import TestFiles
from reflect_lsp.languages.python.runner.sources import memoized
from reflect_lsp.languages.python.runner.suites import parsed
from reflect_lsp.languages.syntax.nodes import text_of
from reflect_lsp.store.database import Memo, Reads, digest
from reflect_lsp.text import Snapshot

_VERSIONS = 3
"""Results are kept for this many versions of the code, so that undoing a change runs nothing."""
_UNSURE = ("blocked", "slow")


@dataclass(frozen=True)
class Example:
    kind: Literal["test", "doctest", "witness", "call", "script"]
    source: str
    """This file holds it, or lends it its names."""
    name: str = ""
    """It is a test's pytest id without parameters, or the symbol that is documented or called."""
    text: str = ""
    """It is the docstring, the witness, or the arguments as they are written in a call."""
    was_quick: bool = field(default=False, compare=False)
    """The test used to end soon. When it runs out of time it hangs, and is not just slow."""

    @property
    def id(self) -> tuple[str, str]:
        """It equals that of its report. A script is all of its suite, and has no name there."""
        names = {"test": self.name.partition("::")[2], "doctest": f">>> {self.name}"}
        return self.source, names.get(self.kind, "")


@dataclass(frozen=True)
class RunOptions:
    seconds: float | None = None
    """Each case gets this much processor time, where that is less than the user's limit."""
    trace: Literal["off", "calls", "lines"] = "off"
    is_thorough: bool = False
    """Even a case with millions of calls is traced to its end."""
    stops_early: bool = False
    """The run ends with the first case that does not pass."""
    most_hangs: int = 20
    swap: tuple[str, int] | None = None
    """It is source with a new body for the module's function on a line. It lasts for this run."""

    def stop_after(self, outcomes: "Sequence[Outcome]") -> bool:
        has_failed = any(outcome.status not in ("passed", "skipped") for outcome in outcomes)
        hangs = sum(outcome.timed_out for outcome in outcomes)
        return (self.stops_early and has_failed) or hangs >= self.most_hangs


TRACED = RunOptions(trace="calls")


@dataclass(frozen=True)
class Outcome:
    status: Literal["passed", "failed", "hung", "slow", "blocked", "broken", "skipped"]
    """
    `hung`: it was stopped at the time limit.
    `slow`: it is a long test, and was stopped while it was still getting on.
    `blocked`: it needs what the sandbox or the environment lacks.
    `broken`: the example itself is at fault.
    """
    seconds: float = 0.0
    """Its slowest case took this long."""
    failures: int = 0
    """This many cases failed: parameters of a test, or examples of a docstring. The first is described."""
    case: str = ""
    error: str = ""
    """It names the exception's class."""
    message: str = ""
    deliberate: bool = False
    """The exception comes from a `raise` or an `assert` in the project's code."""
    in_library: bool = False
    """The exception comes from Python code outside the project."""
    unset: tuple[str, ...] = ()
    """It asked for these variables in vain. `Worker` keeps only those that the user has."""
    needs: str = ""
    """Its error names this variable."""
    caveat: str = ""
    """It says what the example lacked here and has in the user's own run, which may be why it failed."""
    lacks: str = ""
    """It is blocked for want of this package or fixture."""
    frames: tuple[tuple[str, int], ...] = ()
    """These are the project's part of the traceback, the innermost last."""
    call: str = ""
    assertion: str = ""
    """A witness ran this `assert` last."""
    operator: str = ""
    actual: str | None = None
    expected: str | None = None
    arguments_after: str = ""
    executed: dict[str, list[int]] = field(default_factory=dict)
    """It gives the first line of each function that ran."""
    partial: bool = False
    """More may have run than `executed` says."""
    files: tuple[str, ...] = ()
    """It read or imported these files of the project. A path that it listed or looked at ends in a slash."""
    spawns: bool = False
    """It started a program that may have run any of the project's code."""
    samples: dict[int, list[str]] = field(default_factory=dict)
    """With lines traced, it gives the literal arguments of the first calls to each function, by its first line."""
    spectra: tuple[tuple[bool, frozenset[int]], ...] = ()
    """With lines traced, they say whether each case passed and which lines of the module it ran."""

    @property
    def failing(self) -> bool:
        return self.status in ("failed", "hung")

    @property
    def timed_out(self) -> bool:
        return self.status in ("hung", "slow")


@dataclass(frozen=True)
class Loading:
    module: Outcome
    """It says how importing the module ended, and what that and collecting the tests have used."""
    tests: dict[str, list[str]]
    uncollected: dict[str, Outcome]


@dataclass(frozen=True)
class ExampleResult:
    example: Example
    outcome: Outcome
    executed: frozenset[Place]
    fingerprint: str
    """It changes with any code that the example used."""


class _Use(NamedTuple):
    """What an example used of one file, or what was loaded before it ran."""

    needs: Reads
    executed: list[Place]


class _Record(NamedTuple):
    seconds: float
    failure: Outcome | None
    """It is the outcome, unless that was a pass."""
    uses: list[str]


@dataclass
class _Entry:
    listed_for: str = ""
    """The digest of the file when `tests` were collected from it."""
    tests: list[str] = field(default_factory=list)
    records: dict[str, list[_Record]] = field(default_factory=dict)
    """The latest version comes first."""
    uses: dict[str, _Use] = field(default_factory=dict)
    """Many records share a use and every review reads them all, so they name it by its digest."""


class ResultStore:
    """The results of one file's tests, or of its doctests."""

    def __init__(self, memo: Memo, key: str, tests: TestFiles, kind: str, source: str, quick: float) -> None:
        """A test that passed within `quick` seconds gets no patience the next time."""
        self.kind, self.source = kind, source
        self.fresh: dict[Example, ExampleResult] = {}
        """It also holds what the cache must not, so that nothing runs twice in one review."""
        self.failure_to_load: Outcome | None = None
        self._memo, self._key, self._tests, self._quick = memo, key, tests, quick
        self._sources = tests.sources
        self._executed_earlier: dict[Place, set[str]] = {}
        """For each function that an example has run, it gives the files that the first of them read."""
        self._state: dict[str, tuple[set[Place], set[str]]] = defaultdict(lambda: (set(), set()))
        """For the name of a cache or a variable, it gives what the examples that filled it ran and read."""

    @cached_property
    def _entry(self) -> _Entry:
        """It is read late, since another review may run these examples while this one waits for its turn."""
        return self._memo.recall(self._key, _Entry) or _Entry()

    @cached_property
    def examples(self) -> list[Example] | None:
        """It is None until this version of a test file has been collected."""
        if self.kind == "doctest":
            return doctests(self.source, self._sources.snapshot(self.source))
        is_listed = self._entry.listed_for == self._sources.digest(self.source)
        return list(map(self._test, self._entry.tests)) if is_listed else None

    def list_tests(self, names: list[str]) -> None:
        self._entry.listed_for, self._entry.tests = self._sources.digest(self.source), names
        self.examples = list(map(self._test, names))

    def _test(self, name: str) -> Example:
        was_quick = any(not r.failure and r.seconds < self._quick for r in self._entry.records.get(name, []))
        return Example("test", self.source, name, was_quick=was_quick)

    def results(self) -> list[ExampleResult]:
        """Returns those that hold for this version."""
        known = (self.fresh.get(example) or self._cached(example) for example in self.examples or ())
        return list(filter(None, known))

    def due(self, symbols: Mapping[str, set[str]]) -> list[Example] | None:
        """Returns the examples with no result that may run some files' units, or None before collection."""
        if self.failure_to_load:
            return []
        unknown = (each for each in self.examples or () if not (each in self.fresh or self._cached(each)))
        return self.examples and [example for example in unknown if self._may_run(example, symbols)]

    def seconds_of(self, example: Example) -> float:
        return next((record.seconds for record in self._records(example)), 0)

    def add(self, outcomes: Iterable[tuple[Example, Outcome]], loading: Loading, module: str = "") -> None:
        """Records some outcomes in the order of their run, and saves the file's entry."""
        sources, entry, loaded = self._sources, self._entry, self._loaded(loading, module)
        on_import = {False: self._use(loaded), True: self._use(sources.needs([], loaded, whole=True))}
        is_unsettled = cache(lambda use: sources.were_saved_meanwhile(entry.uses[use].needs))
        for example, outcome in outcomes:
            # A failure names lines, and may be cured by code that it never reached.
            whole = outcome.status != "passed"
            uses = [on_import[whole], *self._uses(outcome, {*loaded}, whole)]
            uses += [self._saved_code] if outcome.spawns else []
            failure = replace(outcome, executed={}, files=()) if whole else None
            record = _Record(outcome.seconds, failure, uses)
            self.fresh[example] = self._result(example, record)
            if not any(map(is_unsettled, uses)):
                older = [each for each in self._records(example) if any(map(self._changes, each.uses))]
                entry.records[_key_of(example)] = [record, *older][:_VERSIONS]
        names = set(map(_key_of, self.examples or ()))
        entry.records = {name: records for name, records in entry.records.items() if name in names}
        used = {use for versions in entry.records.values() for record in versions for use in record.uses}
        self._memo.keep(self._key, replace(entry, uses={use: entry.uses[use] for use in used}))

    def _use(self, needs: Reads, executed: Iterable[Place] = ()) -> str:
        use = _Use(dict(sorted(needs.items())), sorted(executed))
        self._entry.uses[name := digest(repr(use))] = use
        return name

    def _loaded(self, loading: Loading, module: str) -> Reads:
        """Returns what ran before the examples did: the imports, but not the test files beside theirs."""
        sources, ran = self._sources, loading.module
        beside = {*loading.tests, *loading.uncollected} - {module}
        beside = {file for file in beside if self.source not in self._tests.importers(file)}
        executed = sources.places({path: lines for path, lines in ran.executed.items() if path not in beside})
        files = {*ran.files, self.source} - beside
        return sources.needs(executed | sources.heads_read_on_import(files, executed), files, ran.partial)

    def _uses(self, outcome: Outcome, loaded: set[str], whole: bool) -> list[str]:
        sources, files, read = self._sources, {*outcome.files, self.source}, set(outcome.files) - loaded
        executed = sources.places(outcome.executed) | sources.places_of(outcome.frames)
        if outcome.partial and outcome.status != "hung":
            executed = sources.callable_from(executed, loaded | files)
        used = executed | self._named_by(executed, loaded | files)
        files.update(*(self._executed_earlier.get(place, ()) for place in used))
        for name in sources.names_in(used) & self._state.keys():
            used |= self._state[name][0]
            files |= self._state[name][1]
        for name in {name for path, symbol in executed for name in sources.index(path).state_left_by(symbol)}:
            self._state[name][0].update(used)
            self._state[name][1].update(files)
        for place in executed:
            self._executed_earlier.setdefault(place, read)
        needs, by_file = sources.needs(used, files, whole), grouped(executed, lambda place: place[0])
        return [self._use({path: needs[path]}, by_file.get(path, ())) for path in sorted(needs)]

    def _named_by(self, executed: set[Place], files: set[str]) -> set[Place]:
        """Returns the functions that an example may depend on without running them.

        Its own code may look at one, or call it wrongly. And a cache may hold what one returned earlier.
        """
        sources, earlier = self._sources, self._executed_earlier.keys()
        found = sources.functions_named(sources.names_in(p for p in executed if p[0] == self.source), files)
        pending, files = executed | (found & earlier), {path for path, _ in earlier}
        while pending:
            pending = (sources.functions_named(sources.names_in(pending), files) & earlier) - found - executed
            found |= pending
        return found

    @cached_property
    def _saved_code(self) -> str:
        """A program that an example starts may run any of it. That is not traced, and sees no unsaved text."""
        return self._use(self._sources.needs([], (f"{path}/" for path in self._tests.files), whole=True))

    def _records(self, example: Example) -> list[_Record]:
        return self._entry.records.get(_key_of(example), [])

    @memoized
    def _cached(self, example: Example) -> ExampleResult | None:
        lasting = (r for r in self._records(example) if not r.failure or r.failure.status not in _UNSURE)
        return next((self._result(example, r) for r in lasting if not any(map(self._changes, r.uses))), None)

    def _result(self, example: Example, record: _Record) -> ExampleResult:
        outcome = record.failure or Outcome("passed", record.seconds)
        executed = frozenset().union(*(self._entry.uses[use].executed for use in record.uses))
        return ExampleResult(example, outcome, executed, digest(_key_of(example), *record.uses))

    @memoized
    def _changes(self, use: str) -> set[Place]:
        return self._sources.changed(self._entry.uses[use].needs)

    def _may_run(self, example: Example, symbols: Mapping[str, set[str]]) -> bool:
        """It is false for an example that kept clear of the units last time, and has no reason to do otherwise."""
        if not self._records(example) or example.name in symbols.get(self.source, ()):
            return True
        latest = self._records(example)[0]
        result = self._result(example, latest)
        if result.outcome.status == "blocked" and all(path == self.source for path, _ in result.executed):
            return True
        # A change to another function of a file under review is looked at when that function is.
        changes = (place for use in latest.uses for place in self._changes(use))
        is_changed = any(part in symbols.get(path, [part]) or part.startswith("<") for path, part in changes)
        return is_changed or any(symbol in symbols.get(path, ()) for path, symbol in result.executed)


def doctests(path: str, snapshot: Snapshot | None) -> list[Example]:
    if snapshot is None or b">>>" not in snapshot.data:
        return []
    texts = ((unit.symbol, text_of(docstring_of(snapshot, unit))) for unit in snapshot.units)
    return [Example("doctest", path, name, _docstring_text(text)) for name, text in texts if ">>>" in text]


def _docstring_text(source: str) -> str:
    """Returns its value, or the text as it is written where a `\\n` in an example would break its line."""
    text = re.sub(r"\A\w*(\"\"\"|'''|\"|')(.*)\1\Z", r"\2", source, flags=re.DOTALL).replace("\r\n", "\n")
    match parsed(f"({source})"):
        case [ast.Expr(ast.Constant(str(value)))] if value.count("\n") <= text.count("\n"):
            text = value
    first, _, rest = text.partition("\n")
    return f"{first.strip()}\n{textwrap.dedent(rest)}"


def _key_of(example: Example) -> str:
    return f"{example.name}#{digest(example.text)}" if example.text else example.name
