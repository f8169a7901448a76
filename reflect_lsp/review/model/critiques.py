"""The cache of critiques. Each unit's stands while what the model looked up for it stays the same."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from reflect_lsp.findings import Finding, Material, Report, Usage
from reflect_lsp.model.errors import DeadlineError
from reflect_lsp.review.model.briefs import WAS_ASKED, Brief
from reflect_lsp.review.model.claims import SAID, Placed, Remark, Said, finding_of, unit_digest, unit_name
from reflect_lsp.review.model.lookups import Found, Lookups, Question
from reflect_lsp.review.model.prompting import sections
from reflect_lsp.review.model.request import Request, Shared
from reflect_lsp.store.cache import cache_key, digest
from reflect_lsp.store.memo import Reads
from reflect_lsp.text.snapshot import FileUnit, Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import Unit

_LOOKED_UP, _UNITS, _OWNERS = "looked up", "units", "owners"


@dataclass
class _Inputs:
    """Reads again what one unit's critique rests on, and keeps the answers."""

    critiques: "Critiques"
    brief: Brief
    found: Sequence[Found] = ()
    elsewhere: Sequence[FileUnit] = ()

    async def are_as(self, reads: Reads) -> bool:
        critiques, context = self.critiques, self.critiques.shared.context
        if not reads.get(_OWNERS, {}).keys() <= critiques.keys:
            return False
        elsewhere, found = [], []
        for name, was in reads.get(_UNITS, {}).items():
            path, _, symbol = name.rpartition(":")
            snapshot = context.head.find(context.root / path)
            units = (
                [FileUnit(snapshot, unit) for unit in snapshot.units if symbol.startswith(unit.symbol)]
                if snapshot
                else []
            )
            same = [one for one in units if (unit_name(one), unit_digest(one)) == (symbol, was)]
            if not same or await context.withheld([same[0].snapshot]):
                return False
            elsewhere += same[:1]
        for asked, was in reads.get(_LOOKED_UP, {}).items():
            try:
                answer = await critiques.lookups.answer(Question(*json.loads(asked)), self.brief.near)
            except (ValueError, TypeError, DeadlineError):
                return False
            if answer is None or answer.digest != was:
                return False
            found.append(answer)
        self.found, self.elsewhere = found, elsewhere
        return True


class Critiques:
    """For one job. Copies of a unit share a key, and a model that is shown several may judge them differently.

    Then each one's critique is kept under a key that adds its place, and none under the shared one.
    """

    def __init__(self, shared: Shared, lookups: Lookups, briefs: Collection[Brief]) -> None:
        self.shared = shared
        self.lookups = lookups
        self.keys = {brief.key for brief in briefs}
        """Those of the changed units are enough: no other unit shares a claim."""
        self._due: set[str] = set()
        self._answers: dict[str, dict[str, tuple[Said, Reads]]] = defaultdict(dict)
        """By the shared key, then by each copy's."""
        self._disputed: set[str] = set()
        self._numbers_in = cache(_numbered)

    async def recall(self, brief: Brief) -> Report | None:
        own_key = self._key_of_copy(brief)
        # What is sent must not depend on how soon an earlier copy is answered.
        for key in (own_key,) if brief.key in self._due else (own_key, brief.key):
            if report := await self._kept_under(key, brief):
                return report
        self._due.add(brief.key)
        return None

    def _key_of_copy(self, brief: Brief) -> str:
        snapshot = brief.own.snapshot
        number = self._numbers_in(snapshot)[brief.own.unit]
        return cache_key("critique of a copy", brief.key, self.shared.context.name_of(snapshot), number)

    async def _kept_under(self, key: str, brief: Brief) -> Report | None:
        inputs = _Inputs(self, brief)
        said = await self.shared.context.memo.get(key, SAID, inputs=inputs)
        if said is None:
            return None
        units = {(self.shared.context.name_of(one.snapshot), unit_name(one)): one for one in inputs.elsewhere}
        placed = [
            Placed(remark, units.get((remark.path, remark.symbol), brief.own), [brief])
            for remark in said.remarks
        ]
        findings = tuple(self.findings(brief, placed, inputs.found))
        return Report(findings, hidden=said.dropped, usage=Usage(units_cached=1))

    def keep(
        self, brief: Brief, placed: Sequence[Placed], found: Sequence[Found], dropped: Mapping[str, int]
    ) -> None:
        own = [spot for spot in placed if brief in spot.owners]
        reads = {
            _LOOKED_UP: {
                json.dumps([x.question.kind, x.question.target, x.question.near]): x.digest for x in found
            },
            _UNITS: {
                f"{s.remark.path}:{s.remark.symbol}": unit_digest(s.unit) for s in own if s.remark.symbol
            },
            _OWNERS: {other.key: "" for spot in own for other in spot.owners if other is not brief},
        }
        said = Said([spot.remark for spot in own], dict(dropped))
        self._store(brief, said, {name: part for name, part in reads.items() if part})
        self.shared.context.memo.keep(brief.own_key, WAS_ASKED, True)

    def _store(self, brief: Brief, said: Said, reads: Reads) -> None:
        memo, answers = self.shared.context.memo, self._answers[brief.key]
        answers[self._key_of_copy(brief)] = said, reads
        if brief.key not in self._disputed and all(other == said for other, _ in answers.values()):
            memo.keep(brief.key, SAID, said, reads)
        else:
            self._disputed.add(brief.key)
            memo.forget(brief.key)
            for key, answer in self._answers.pop(brief.key).items():
                memo.keep(key, SAID, *answer)

    def findings(self, brief: Brief, placed: Sequence[Placed], found: Sequence[Found]) -> Iterator[Finding]:
        own = [spot for spot in placed if brief in spot.owners]
        for spot in own:
            if located := self._located(spot.remark, spot.unit, brief):
                yield finding_of(
                    spot.remark, *located, brief, self.shared.context, self._material(brief, found)
                )

    def _located(self, remark: Remark, one: FileUnit, brief: Brief) -> tuple[FileUnit, Span] | None:
        if one != brief.own or brief.state != "deleted":
            return one, Span(one.unit.absolute(remark.start), one.unit.absolute(remark.end))
        if home := brief.subject.home:
            span = self.shared.change.site_of(one, home)
            return FileUnit(home, home.unit_at(span.start)), span
        user = brief.neighbours[0]
        rows = (row for row in user.rows if one.unit.name in user.unit.snapshot.lines.text(row))
        head = user.unit.snapshot.first_head(rows) or user.unit.snapshot.first_head(user.rows)
        return (user.unit, head) if head else None

    def _material(self, brief: Brief, found: Sequence[Found]) -> Material:
        request = Request.of(self.shared, [brief])
        text = request.masker().for_model(sections(request.material(), *(answer.block for answer in found)))
        units = [brief.own] if brief.state != "deleted" else []
        units += [
            *(neighbour.unit for neighbour in request.neighbours),
            *(one for x in found for one in x.units),
        ]
        return Material(
            text,
            digest(brief.key, request.tests_digest, *sorted(answer.digest for answer in found)),
            tuple(dict.fromkeys(units)),
        )


def _numbered(snapshot: Snapshot) -> dict[Unit, int]:
    """Which copy in its file each unit is."""
    seen, numbers = Counter[tuple[str, str]](), {}
    for unit in snapshot.units:
        seen[unit.identity] += 1
        numbers[unit] = seen[unit.identity]
    return numbers
