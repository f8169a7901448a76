"""Caches what the model said of each unit, in a form that moves with the unit."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.model.items import CRITIC, ReviewItem
from reflect_lsp.critique.model.scope import Input, ModelScope
from reflect_lsp.findings import UNMET_GOAL, Category, Evidence, Finding, ProofFile, Severity
from reflect_lsp.languages import grouped
from reflect_lsp.store.database import cache_key
from reflect_lsp.text import FileUnit, Span


@dataclass(frozen=True)
class PlacedClaim:
    """All its fields but `elsewhere` are those of a finding."""

    span: Span
    """It counts from the start of its unit."""
    node: str
    ambiguous: bool
    rule: str
    category: Category
    severity: Severity
    confidence: float
    message: str
    evidence: tuple[Evidence, ...]
    explanation: str | None
    suggestion: str | None
    witness: str | None
    test: ProofFile | None
    blames_change: bool = False
    reply: str = field(default="", compare=False)
    elsewhere: str = ""
    """It names the claim's unit, when that is not the one under review."""

    def finding(self, one: FileUnit, context: Context) -> Finding:
        said = {name: value for name, value in vars(self).items() if name != "elsewhere"}
        said["span"] = Span(one.unit.absolute(self.span.start), one.unit.absolute(self.span.end))
        if self.category == "style" and self.rule != UNMET_GOAL:
            said["severity"] = "minor"
        found = Finding(one.snapshot, critic=CRITIC, engine="model", grounding="unverified", **said)
        if (rule := context.rulebook.get(self.rule)) and rule.principle:
            critic, severity = context.rulebook.critic_of(rule).name, rule.severity or found.severity
            found = replace(found, critic=critic, severity=severity, why=rule.why or rule.principle)
        return replace(found, method="opinion")


@dataclass
class UnitCritique:
    """Holds what the model said of one unit. Two are equal when they judge it alike."""

    claims: list[PlacedClaim] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    """It has the reason for each dropped claim."""
    is_open: bool = False
    """A claim that may be about it had no place, so it is not known to be clean."""
    summary: str = field(default="", compare=False)
    read: list[str] = field(default_factory=list, compare=False)
    """It names the units that bear on its claims, the most telling first."""


class CritiqueCache:
    """Copies of a unit share a key, but a model that is shown several may judge them differently.

    So each critique is also kept under a key that adds its place, and the shared key serves only while all agree.
    """

    def __init__(self, scope: ModelScope) -> None:
        self._scope, self._memo = scope, scope.context.memo
        self._missed: set[str] = set()
        self._agreed: dict[str, UnitCritique | None] = {}
        self._copies_in = cache(lambda file: grouped(file.units, lambda unit: unit.identity))

    async def recall(self, item: ReviewItem, may_ask: bool) -> UnitCritique | None:
        # What is sent must not depend on how soon an earlier copy is answered.
        for key in [self._key_of_copy(item), *([] if item.key in self._missed else [item.key])]:
            critique = await self._memo.get(key, UnitCritique, holds=self._scope.are_as)
            if critique and not (critique.is_open and may_ask):
                return critique
        self._missed.add(item.key)
        return None

    async def keep(self, item: ReviewItem, critique: UnitCritique, inputs: Iterable[Input]) -> None:
        reads = await self._scope.reads_of(inputs)
        self._memo.keep(self._key_of_copy(item), critique, reads)
        if self._agreed.setdefault(item.key, critique) == critique:
            self._memo.keep(item.key, critique, reads)
        else:
            self._agreed[item.key] = None
            self._memo.forget(item.key)

    def _key_of_copy(self, item: ReviewItem) -> str:
        copies = self._copies_in(item.own.snapshot).get(item.own.unit.identity, ())
        number = sum(copy.span < item.own.unit.span for copy in copies)
        return cache_key("critique of a copy", item.key, self._scope.name_of(item.path), number)
