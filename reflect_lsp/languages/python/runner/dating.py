"""Running an example at the base, to tell whether the change made it fail."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reflect_lsp.findings import Since
from reflect_lsp.languages import Setup
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.hiding import for_a_model
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import Example, Outcome, RunnerError, RunOptions
from reflect_lsp.languages.python.runner.sources import Place
from reflect_lsp.languages.python.syntax.answers import GRAMMAR
from reflect_lsp.repo.change import Change
from reflect_lsp.store.memo import Codec, typed
from reflect_lsp.text.snapshot import Snapshot

IMPORT = Example("call", "<import>")
"""Stands for importing a module, or collecting a test file."""

UNTITLED = "untitled_buffer.py"
"""The path of a module that has no file."""

_ABSENT = Outcome(status="skipped", message="the base does not have it")
_MOST_HANGS = 3


@dataclass(frozen=True)
class Failing:
    source: str
    """The file that holds the example, or in which it runs."""
    example: Example
    outcome: Outcome


@dataclass(frozen=True)
class Dated:
    since: Since | None = None
    then: Outcome | None = None
    """How it went at the base. None when that could not be found out."""
    reach: frozenset[Place] = frozenset()
    """What it ran there."""


_CODEC: Codec[Dated] = typed(Dated)


class Dating:
    """A test or a docstring is run as the base has it, so one that the change edits is dated too."""

    def __init__(self, setup: Setup, change: Change, head: RunContext) -> None:
        self._setup, self._change, self._head = setup, change, head
        self._base: RunContext | None = None
        self._merged = [Dating(setup, side, head) for side in change.merged]

    async def date(self, failures: Sequence[Failing]) -> list[Dated]:
        if self._change.base is None:
            return [Dated(then=_ABSENT)] * len(failures)
        memo = self._head.memo
        dates = [memo.recall(self._key(failure), _CODEC) for failure in failures]
        due: dict[str, list[int]] = defaultdict(list)
        for index, failure in enumerate(failures):
            if dates[index] is None and self._head.may_run:
                due[failure.source].append(index)
        for source, indexes in due.items():
            try:
                found = await self._run(source, [failures[index] for index in indexes])
            except RunnerError:
                continue
            for index, dated in zip(indexes, found, strict=True):
                dates[index] = dated
                if dated.then:
                    memo.keep(self._key(failures[index]), _CODEC, dated)
        own = [dated or Dated() for dated in dates]
        for side in self._merged:
            others = await side.date(failures)
            own = [other if other.since == "before" else one for one, other in zip(own, others, strict=True)]
        return own

    async def base_runner(self, source: str, or_empty: bool = False) -> ModuleRunner | None:
        """None when the base lacks the file, unless an empty module will do. Raises RunnerError."""
        change, root = self._change, self._setup.root
        before = change.before(root / source)
        path = before.path if before and before.path and before.path.is_relative_to(root) else None
        if change.base is None or not (path or or_empty):
            return None
        if self._base is None:
            base = await RunContext.open(self._setup, change.base, {}, True, self._head.turns)
            self._base = base if self._head.launch.for_project_tests else await for_a_model(base)
        if path is None:
            return ModuleRunner(self._base.edited({UNTITLED: Snapshot(b"", GRAMMAR)}), UNTITLED)
        return ModuleRunner(self._base, path.relative_to(root).as_posix())

    def _key(self, failure: Failing) -> str:
        assert self._change.base is not None
        example, old = failure.example, self._change.moves.get(self._setup.root / failure.source)
        ran = (str(old), failure.source, example.kind, example.name, example.text)
        return self._head.key("dating", self._change.base.tree.commit, ran, self._symptom(failure.outcome))

    async def _run(self, source: str, failures: Sequence[Failing]) -> list[Dated]:
        # A witness that imports what it needs can run where its module is missing.
        runner = await self.base_runner(source, or_empty=failures[0].example.kind == "witness")
        if runner is None:
            return [Dated(then=_ABSENT)] * len(failures)
        async with runner:
            is_test = runner.context.tests.holds_tests(runner.path) and self._head.launch.for_project_tests
            loading = await runner.load([runner.path] if is_test else [])
            loaded = loading.uncollected.get(runner.path, loading.module)
            dates, hangs = [], 0
            for failure in failures:
                example = _as_at_base(failure.example, runner)
                if failure.example == IMPORT or loaded.status != "passed":
                    dates.append(await self._compare(runner, None, loaded, failure))
                elif example is None:
                    dates.append(Dated(then=_ABSENT))
                elif hangs == _MOST_HANGS:
                    dates.append(Dated())
                else:
                    (then,) = await runner.run([example], RunOptions(trace="calls"))
                    hangs += then.status == "hung"
                    dates.append(await self._compare(runner, example, then, failure))
            return dates

    async def _compare(
        self, runner: ModuleRunner, example: Example | None, then: Outcome, now: Failing
    ) -> Dated:
        reach = frozenset(runner.context.sources.places(then.reach))
        kept = replace(then, reach={}, files=(), samples=(), spectra=())
        if then.status in ("blocked", "slow") and "is not installed" not in then.message:
            return Dated()
        if then.status == "passed":
            return Dated("change", kept, reach)
        is_alike = self._symptom(then) == self._symptom(now.outcome)
        if example and not is_alike and (then.status, then.error) == (now.outcome.status, now.outcome.error):
            # A message that holds a time or a random name differs even from itself.
            (again,) = await runner.run([example], RunOptions())
            is_alike = again.failing and self._symptom(again) != self._symptom(then)
        return Dated(
            "before" if is_alike and now.outcome.failures <= max(then.failures, 1) else None, kept, reach
        )

    def _symptom(self, outcome: Outcome) -> list[str]:
        """Without the folder that the code ran from."""
        parts = [
            outcome.status,
            outcome.error,
            outcome.case,
            outcome.message,
            outcome.actual,
            outcome.expected,
        ]
        folders: list[Path] = [
            context.sources.checkout.folder for context in (self._base, self._head) if context
        ]
        texts = [part or "" for part in parts]
        for folder in folders:
            texts = [text.replace(str(folder), "") for text in texts]
        return texts


def _as_at_base(example: Example, runner: ModuleRunner) -> Example | None:
    if example.kind == "doctest":
        return next((other for other in runner.doctests if other.name == example.name), None)
    if example.kind != "test":
        return example
    name = f"{runner.path}::{example.name.partition('::')[2]}"
    listed = runner.loading.tests.get(runner.path, ()) if runner.loading else ()
    return Example("test", name) if name in listed else None
