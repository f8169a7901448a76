"""The statements that may have made an example fail, from coverage, its traceback and small edits."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from reflect_lsp.execution.results import NotCachedError
from reflect_lsp.execution.testbed import Suspect
from reflect_lsp.jobs import Target
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.diagnosis import Localization, localize, symptoms_of
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.records import TestResult
from reflect_lsp.languages.python.syntax.nodes import definition_of, header
from reflect_lsp.languages.python.syntax.outline import assigned_name, module_statements, statement_of
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_MOST_FILES = 4


class Locator:
    """For one failing example, among the results of others. Its methods raise RunError and NotCachedError."""

    def __init__(self, context: RunContext, seed: TestResult, results: Sequence[TestResult]) -> None:
        self._context, self._seed, self._results = context, seed, results
        passing = (result for result in results if result.outcome.status == "passed")
        self._passes = Counter(place for result in passing for place in result.reach & seed.reach)
        """How many passing examples run each function that the failing one ran."""

    async def changed(self, path: str, base: Snapshot, within: Span) -> list[Suspect]:
        """Among the statements that differ from `base`. No edit is tried."""
        return self._suspects(path, await self._localized(path, base, [within]))

    async def anywhere(self, targets: Mapping[str, Target], has_base: bool) -> list[Suspect]:
        product = {
            name: t.snapshot for name, t in targets.items() if not self._context.tests.is_test_code(name)
        }
        if refusals := [each for snapshot in product.values() for each in self._refusing(snapshot)]:
            return refusals
        found = {name: await self._localized(name) for name in self._likeliest(product)}
        best = max(
            (name for name in found if found[name].locations), key=lambda n: found[n].strength, default=""
        )
        if not best:
            return self._at_the_example(product)
        suspects = self._suspects(best, found[best])
        is_guess = has_base and found[best].locations[0].is_circumstantial
        return [*(self._likelier_outside(best, suspects[0], targets) if is_guess else ()), *suspects]

    async def _localized(
        self, path: str, base: Snapshot | None = None, within: Sequence[Span] = ()
    ) -> Localization:
        async with ModuleRunner(self._context, path) as runner:
            symptoms = symptoms_of(runner, self._seed, self._results)
            found = await localize(runner, base, symptoms, within, tries_edits=base is None)
        if found is None:
            raise NotCachedError
        return found

    def _suspects(self, path: str, found: Localization) -> list[Suspect]:
        snapshot = self._context.sources.snapshot(path)
        assert snapshot is not None
        is_proven = bool(found.cures)
        return [
            Suspect(snapshot, each.span, "; ".join(each.reasons), is_proven=is_proven)
            for each in found.locations
        ]

    def _likeliest(self, product: Mapping[str, Snapshot]) -> list[str]:
        """The few files that are searched: those whose code fewest passing tests run."""
        seed, ranks = self._seed, {}
        names = self._context.sources.names_in(seed.reach)
        for path, snapshot in product.items() if seed.example.kind == "test" else ():
            own = [self._passes[place] for place in seed.reach if place[0] == path]
            classes = (unit.name for unit in snapshot.units if unit.kind == "class")
            if (
                own
                or len(product) == 1
                or names & {*map(assigned_name, module_statements(snapshot)), *classes}
            ):
                ranks[path] = min(own, default=math.inf)
        # A doctest runs among the names of its own module.
        own_file = [seed.source] if seed.example.kind != "test" and seed.source in product else []
        return own_file or sorted(ranks, key=ranks.__getitem__)[:_MOST_FILES]

    def _refusing(self, snapshot: Snapshot) -> list[Suspect]:
        """For a test that calls a function with the wrong arguments, or asks a class for a name that it lacks."""
        outcome, is_test = self._seed.outcome, self._context.tests.is_test_code
        # A function that ran may be the one that should have set the attribute.
        is_absent = outcome.error == "AttributeError" and all(is_test(path) for path, _ in self._seed.reach)
        for unit in snapshot.units if outcome.frames and is_test(outcome.frames[-1][0]) else ():
            refuses = outcome.error == "TypeError" and outcome.message.startswith(f"{unit.symbol}() ")
            lacks = is_absent and re.match(rf"(type object )?'{re.escape(unit.name)}' ", outcome.message)
            if (refuses or lacks) and (top := statement_of(snapshot, unit)):
                return [Suspect(snapshot, header(definition_of(top)), "the test's call does not fit it")]
        return []

    def _likelier_outside(self, path: str, top: Suspect, targets: Mapping[str, Target]) -> list[Suspect]:
        """An old failure is not put on a statement that it merely passed by, while other code is more in doubt."""
        sources, passes = self._context.sources, self._passes
        outside = sorted(
            p for p in self._seed.reach if p[0] not in targets and not self._context.tests.is_test_code(p[0])
        )
        rival = min(outside, key=passes.__getitem__, default=None)
        constant = re.findall(r"\w+", top.snapshot.slice(top.snapshot.lines.whole(top.span)))[:1]
        passing = (result for result in self._results if result.outcome.status == "passed")
        users = (
            r
            for r in passing
            if top.unit.kind != "function" and sources.names_in(r.reach).issuperset(constant)
        )
        own = passes[path, top.unit.symbol] or len(list(users))
        return self._at(*rival) if rival and passes[rival] < own else []

    def _at_the_example(self, product: Mapping[str, Snapshot]) -> list[Suspect]:
        """For a failure that ran no code under review. None is named where it may have, in ways that we cannot see."""
        seed, sources = self._seed, self._context.sources
        others = sorted(place for place in seed.reach if not self._context.tests.is_test_code(place[0]))
        own, call = sources.snapshot(seed.source), seed.outcome.call.removesuffix("...").encode()
        if seed.example.kind == "doctest" and own:
            at = own.data.find(call) if call else -1
            return (
                [Suspect(own, Span(at, at + len(call)), "")]
                if at >= 0
                else self._at(seed.source, seed.example.name)
            )
        names = sources.names_in(seed.reach)
        is_named = any(unit.name in names for snapshot in product.values() for unit in snapshot.units)
        if seed.outcome.spawns or (not others and (is_named or seed.outcome.message.startswith("module '"))):
            return []
        lines = [line for path, line in seed.outcome.frames if path == seed.source]
        span = own.first_head([lines[-1] - 1]) if own and lines else None
        return [
            *([Suspect(own, span, "the test fails here")] if own and span else ()),
            *(self._at(*others[0]) if others else ()),
        ]

    def _at(self, path: str, symbol: str) -> list[Suspect]:
        snapshot = self._context.sources.snapshot(path)
        units = (unit for unit in (snapshot.units if snapshot else ()) if unit.symbol == symbol)
        return [
            Suspect(snapshot, snapshot.head_at(snapshot.stripped(u.span)), "") for u in units if snapshot
        ][:1]
