"""Finds the statements that may have made an example fail, from coverage, its traceback and small edits."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from reflect_lsp.execution.testbed import Suspect
from reflect_lsp.jobs import Target
from reflect_lsp.languages.python.runner.context import RunContext
from reflect_lsp.languages.python.runner.edit_search import Localization, localize
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.ranking import Symptoms
from reflect_lsp.languages.python.runner.records import ExampleResult
from reflect_lsp.languages.python.syntax.nodes import definition_of, header
from reflect_lsp.languages.python.syntax.outline import assigned_name, module_statements, statement_of
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_MOST_FILES = 4


class Locator:
    """Serves one failing example, among the results of others. Its methods raise RunError and NotCachedError."""

    def __init__(self, context: RunContext, seed: ExampleResult, results: Sequence[ExampleResult]) -> None:
        self._context, self._seed, self._symptoms = context, seed, Symptoms.of(context, seed, results)
        self._sources, self._is_test = context.sources, context.tests.is_test_code
        self._passes = Counter(place for r in self._symptoms.passing for place in r.executed & seed.executed)
        """It counts the passing examples that run each function that the failing one ran."""

    async def changed(self, path: str, base: Snapshot, within: Span) -> list[Suspect]:
        """Ranks the statements that differ from `base`, and tries no edit."""
        return (await self._localized(path, base, [within]))[1]

    async def anywhere(self, targets: Mapping[str, Target], has_base: bool) -> list[Suspect]:
        product = {name: target.snapshot for name, target in targets.items() if not self._is_test(name)}
        if refusals := [each for snapshot in product.values() for each in self._refusing(snapshot)]:
            return refusals
        found = [(*await self._localized(name), name) for name in self._likeliest(product)]
        if not any(suspects for _, suspects, _ in found):
            return self._at_the_example(product)
        best, suspects, path = max((each for each in found if each[1]), key=lambda each: each[0].strength)
        is_guess = has_base and best.locations[0].is_circumstantial
        return [*(self._likelier_outside(path, suspects[0], targets) if is_guess else ()), *suspects]

    async def _localized(
        self, path: str, base: Snapshot | None = None, within: Sequence[Span] = ()
    ) -> tuple[Localization, list[Suspect]]:
        async with ModuleRunner(self._context, path) as runner:
            found = await localize(runner, base, self._symptoms, within, tries_edits=base is None)
        places = ((each.span, "; ".join(each.reasons)) for each in found.locations)
        return found, [Suspect(runner.snapshot, *place, is_proven=bool(found.cures)) for place in places]

    def _likeliest(self, product: Mapping[str, Snapshot]) -> list[str]:
        """Returns the few files that are searched, which are those whose code the fewest passing tests run."""
        seed, ranks = self._seed, {}
        if seed.example.kind != "test":
            # A doctest runs among the names of its own module.
            return [path for path in product if path == seed.example.source]
        names = self._sources.names_in(seed.executed)
        for path, snapshot in product.items():
            own = [self._passes[place] for place in seed.executed if place[0] == path]
            classes = (unit.name for unit in snapshot.units if unit.kind == "class")
            is_named = names.intersection([*map(assigned_name, module_statements(snapshot)), *classes])
            if own or is_named or len(product) == 1:
                ranks[path] = min(own, default=math.inf)
        return sorted(ranks, key=ranks.__getitem__)[:_MOST_FILES]

    def _refusing(self, snapshot: Snapshot) -> list[Suspect]:
        """Blames a function that a test calls with the wrong arguments, or a class that lacks what it asks for."""
        outcome, is_test = self._seed.outcome, self._is_test
        # A function that ran may be the one that should have set the attribute.
        is_absent = outcome.error == "AttributeError" and not self._context.product_of(self._seed)
        for unit in snapshot.units if outcome.frames and is_test(outcome.frames[-1][0]) else ():
            refuses = outcome.error == "TypeError" and outcome.message.startswith(f"{unit.symbol}() ")
            lacks = is_absent and re.match(rf"(type object )?'{re.escape(unit.name)}' ", outcome.message)
            if (refuses or lacks) and (top := statement_of(snapshot, unit)):
                return [Suspect(snapshot, header(definition_of(top)), "the test's call does not fit it")]
        return []

    def _likelier_outside(self, path: str, top: Suspect, targets: Mapping[str, Target]) -> list[Suspect]:
        """An old failure is not put on a statement that it merely passed by, while other code is more in doubt."""
        outside = sorted(place for place in self._context.product_of(self._seed) if place[0] not in targets)
        rival = min(outside, key=self._passes.__getitem__, default=None)
        passes = self._passes[path, top.unit.symbol]
        if top.unit.kind != "function" and not passes:
            constant = set(re.findall(r"\w+", top.snapshot.slice(top.snapshot.lines.whole(top.span)))[:1])
            passes = sum(constant <= self._sources.names_in(r.executed) for r in self._symptoms.passing)
        return self._at(*rival) if rival and self._passes[rival] < passes else []

    def _at_the_example(self, product: Mapping[str, Snapshot]) -> list[Suspect]:
        """Places a failure that ran no code under review, unless it may have done so in ways that we cannot see."""
        example, outcome, others = (
            self._seed.example,
            self._seed.outcome,
            self._context.product_of(self._seed),
        )
        own, call = self._sources.snapshot(example.source), outcome.call.removesuffix("...").encode()
        if example.kind == "doctest" and own:
            if call and (at := own.data.find(call)) >= 0:
                return [Suspect(own, Span(at, at + len(call)), "")]
            return self._at(example.source, example.name)
        names = self._sources.names_in(self._seed.executed)
        is_named = any(unit.name in names for snapshot in product.values() for unit in snapshot.units)
        if outcome.spawns or (not others and (is_named or outcome.message.startswith("module '"))):
            return []
        rows = [line - 1 for path, line in outcome.frames if path == example.source]
        span = own.first_head(rows[-1:]) if own else None
        suspects = [Suspect(own, span, "the test fails here")] if own and span else []
        return suspects + (self._at(*min(others)) if others else [])

    def _at(self, path: str, symbol: str) -> list[Suspect]:
        snapshot, units = self._sources.snapshot(path), self._sources.index(path).units[symbol][:1]
        return [Suspect(snapshot, snapshot.head_at(snapshot.stripped(u.span)), "") for u in units if snapshot]
