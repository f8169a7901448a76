"""The map from examples to units: what each one ran, how it ended, and whether that still holds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from reflect_lsp.execution.results import Place
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome
from reflect_lsp.languages.python.runner.sources import Needs, TracedSources
from reflect_lsp.languages.python.runner.stored_results import ENTRY, Record, Samples, StoredResults
from reflect_lsp.store.cache import digest
from reflect_lsp.store.memo import Memo

_VERSIONS = 3
"""Results are kept for this many versions of the code, so that undoing a change runs nothing."""
_LASTING = ("passed", "failed", "hung", "skipped", "broken")
_MOST_SAMPLES = 12


@dataclass(frozen=True)
class TestResult:
    example: Example
    source: str
    """The file that holds the example."""
    outcome: Outcome
    reach: frozenset[Place]
    samples: Samples
    """Calls that it made into the product, the first call first."""
    fingerprint: str
    """Changes with any code that it ran."""


def _name(example: Example) -> str:
    return f"{example.name}#{digest(example.text)}" if example.text else example.name


def _digest_of(needs: Needs) -> str:
    return digest(*(f"{path} {' '.join(needs[path].values())}" for path in sorted(needs)))


class TestCache:
    """Those of one file's tests, or of its doctests. The latest version comes first."""

    def __init__(self, memo: Memo, key: str, sources: TracedSources, source: str, quick: float) -> None:
        self._quick = quick
        self._memo, self._key, self._sources, self._source = memo, key, sources, source
        self._context_changes: dict[str, set[Place]] = {}
        self._ran_before: dict[Place, set[str]] = {}
        """The functions that examples have run, with the files that the first of them read."""
        self._left: dict[str, tuple[set[Place], set[str]]] = {}
        """By the name of a cache or a variable, what the examples that filled it ran and read."""
        self._current: dict[Example, TestResult | None] = {}
        self._contexts: list[tuple[Needs, bool, Needs, str]] = []
        self._is_settled: dict[str, bool] = {}
        """For each file that the examples used since the last `save`: it was not saved meanwhile."""
        self._tests: list[Example] | None = None
        self._entry = memo.recall(key, ENTRY) or StoredResults()

    @property
    def tests(self) -> list[Example] | None:
        """None until pytest has collected this version of the file."""
        if self._entry.listed_for != self._sources.whole(self._source):
            return None
        if self._tests is None:
            self._tests = [
                Example("test", name, was_quick=self._was_quick(name)) for name in self._entry.tests
            ]
        return self._tests

    def list_tests(self, names: list[str]) -> None:
        self._entry.listed_for, self._entry.tests = self._sources.whole(self._source), names
        self._tests = None

    def current(self, example: Example) -> TestResult | None:
        if example not in self._current:
            records = self._entry.records.get(_name(example), [])
            holding = (r for r in records if r.outcome.status in _LASTING and not self._changes(r))
            self._current[example] = next((self._result(example, record) for record in holding), None)
        return self._current[example]

    def seconds_of(self, example: Example) -> float | None:
        """What it took last time."""
        return next((record.outcome.seconds for record in self._entry.records.get(_name(example), [])), None)

    def may_reach(self, example: Example, symbols: Mapping[str, set[str]]) -> bool:
        """False for an example that kept clear of some files' units last time, and has no reason to do otherwise."""
        records = self._entry.records.get(_name(example))
        if not records:
            return True
        latest = records[0]
        # A change to another function of that file is looked at when that function is.
        changes = [c for c in self._changes(latest) if c[1] in symbols.get(c[0], [c[1]]) or c[1][:1] == "<"]
        reaches = any(symbol in symbols.get(path, ()) for path, symbol in latest.reach)
        stopped_short = latest.outcome.status == "blocked" and all(p == self._source for p, _ in latest.reach)
        return reaches or stopped_short or bool(changes)

    def add(self, example: Example, outcome: Outcome, loaded: Needs) -> TestResult:
        sources, files = self._sources, {*outcome.files, self._source}
        reach = sources.places(outcome.reach)
        reach |= {place for path, line in outcome.frames for place in sources.places({path: [line]})}
        # A failure names lines, and may be cured by code that it never reached.
        whole = outcome.status != "passed"
        if outcome.partial and outcome.status != "hung":
            reach = sources.within_reach(reach, {*loaded, *files})
        unrun = self._relied_on(reach, {*loaded, *files})
        files |= {file for place in unrun for file in self._ran_before.get(place, ())}
        for place in reach:
            files |= self._ran_before.setdefault(place, set(outcome.files) - loaded.keys())
        for name in sources.names_in(reach | unrun) & self._left.keys():
            unrun |= self._left[name][0]
            files |= self._left[name][1]
        for name in sources.state_left_by(reach):
            ran, read = self._left.setdefault(name, (set(), set()))
            ran |= reach | unrun
            read |= files
        context, context_name = self._context(loaded, whole)
        needs = sources.needs(reach | unrun, files, whole)
        samples = [(p, s.arguments) for s in outcome.samples for p in sources.places({s.path: [s.line]})]
        untraced = replace(outcome, reach={}, files=(), samples=(), spectra=())
        record = Record(
            outcome=untraced if whole else Outcome("passed", outcome.seconds),
            reach=frozenset(reach),
            samples=tuple(samples[:_MOST_SAMPLES]),
            needs=needs,
            context=context_name,
            fingerprint=digest(_name(example), context_name, _digest_of(needs)),
        )
        self._current.pop(example, None)
        paths = needs.keys() | context.keys()
        for path in paths.difference(self._is_settled):
            self._is_settled[path] = not sources.were_saved_meanwhile([path])
        if all(map(self._is_settled.get, paths)):
            self._entry.contexts[record.context] = context
            older = [r for r in self._entry.records.get(_name(example), []) if self._changes(r)]
            self._entry.records[_name(example)] = [record, *older][:_VERSIONS]
        return self._result(example, record)

    def save(self, examples: Iterable[Example]) -> None:
        """Forgets all examples but these. It is called after each batch."""
        self._is_settled = {}
        entry, names = self._entry, set(map(_name, examples))
        entry.records = {name: records for name, records in entry.records.items() if name in names}
        used = {record.context for records in entry.records.values() for record in records}
        entry.contexts = {name: needs for name, needs in entry.contexts.items() if name in used}
        self._memo.keep(self._key, ENTRY, entry)

    def _context(self, loaded: Needs, whole: bool) -> tuple[Needs, str]:
        for known, is_whole, context, name in self._contexts:
            if is_whole == whole and (known is loaded or known == loaded):
                return context, name
        context = self._sources.needs([], loaded, whole=True) if whole else loaded
        self._contexts.append((loaded, whole, context, _digest_of(context)))
        return self._contexts[-1][2:]

    def _relied_on(self, reach: set[Place], files: set[str]) -> set[Place]:
        """Functions that an example depends on without running them.

        Its own code may look at one, or call it wrongly. And a cache may hold what one returned earlier.
        """
        found = self._sources.named_by([place for place in reach if place[0] == self._source], files)
        pending = reach | (found & self._ran_before.keys())
        files = {path for path, _ in self._ran_before}
        while pending:
            pending = (self._sources.named_by(pending, files) & self._ran_before.keys()) - found - reach
            found |= pending
        return found - reach

    def _was_quick(self, test: str) -> bool:
        outcomes = (record.outcome for record in self._entry.records.get(test, []))
        return any(outcome.status == "passed" and outcome.seconds < self._quick for outcome in outcomes)

    def _changes(self, record: Record) -> set[Place]:
        if record.context not in self._context_changes:
            needs = self._entry.contexts.get(record.context)
            self._context_changes[record.context] = (
                {("", "")} if needs is None else self._sources.changed(needs)
            )
        return self._context_changes[record.context] | self._sources.changed(record.needs)

    def _result(self, example: Example, record: Record) -> TestResult:
        return TestResult(
            example, self._source, record.outcome, record.reach, record.samples, record.fingerprint
        )
