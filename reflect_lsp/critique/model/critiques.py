"""The cache of critiques. Each unit's stands while what the model read for it stays the same."""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache

from reflect_lsp.critique.model.briefs import Brief, words_in
from reflect_lsp.critique.model.claims import Remark, finding_of
from reflect_lsp.critique.model.desk import Desk
from reflect_lsp.critique.model.questions import Found
from reflect_lsp.critique.model.readings import Readings, joined
from reflect_lsp.findings import Finding, Report
from reflect_lsp.settings.tables import read_table
from reflect_lsp.store.cache import cache_key
from reflect_lsp.store.memo import Codec, Reads
from reflect_lsp.text.masking import masked
from reflect_lsp.text.snapshot import FileUnit, Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.units import Unit


@dataclass
class Hearing:
    """All that one conversation brought for one unit."""

    remarks: list[tuple[Remark, FileUnit]] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    is_open: bool = False
    """A claim that may be about it had no place, so it is not known to be clean."""
    summary: str = ""
    found: list[Found] = field(default_factory=list)
    neighbours: list[FileUnit] = field(default_factory=list)
    companions: Sequence[Brief] = ()
    """All the units of its request."""
    partners: list[Brief] = field(default_factory=list)
    """Those with which it shares a remark about other code."""


@dataclass(frozen=True)
class Said:
    """What is kept of a hearing."""

    remarks: list[Remark]
    dropped: dict[str, int]
    is_open: bool
    summary: str
    read: list[str]
    """The names of the units that bear on its remarks."""


_SAID = Codec[Said](
    asdict,
    lambda stored: Said(
        [Remark(**read_table(Remark, item)[0]) for item in stored["remarks"]],
        {reason: operator.index(count) for reason, count in stored["dropped"].items()},
        stored["is_open"] is True,
        str(stored["summary"]),
        list(map(str, stored["read"])),
    ),
)


class Critiques:
    """For one job. Copies of a unit share a key, and a model that is shown several may judge them differently.

    Then each one's critique is kept under a key that adds its place, and none under the shared one.
    """

    def __init__(self, desk: Desk, readings: Readings) -> None:
        self._desk, self._readings, self._memo = desk, readings, desk.context.memo
        self._due: set[str] = set()
        self._answers: dict[str, dict[str, tuple[Said, Reads]]] = defaultdict(dict)
        """By the shared key, then by each copy's."""
        self._disputed: set[str] = set()
        self._numbers_in = cache(_numbered)

    async def recall(self, brief: Brief, may_ask: bool) -> Said | None:
        own_key = self._key_of_copy(brief)
        # What is sent must not depend on how soon an earlier copy is answered.
        for key in (own_key,) if brief.key in self._due else (own_key, brief.key):
            said = await self._memo.get(key, _SAID, inputs=self._readings)
            if said and not (said.is_open and may_ask):
                return said
        self._due.add(brief.key)
        return None

    def said_in(self, brief: Brief, hearing: Hearing) -> Said:
        remarks = [remark for remark, _ in hearing.remarks]
        read = self._bearing_on(brief, hearing) if remarks else []
        names = [self._readings.name_of(one) for one in read if one.snapshot.path]
        return Said(remarks, dict(hearing.dropped), hearing.is_open, hearing.summary, names)

    def keep(self, brief: Brief, hearing: Hearing, said: Said) -> None:
        answers = self._answers[brief.key]
        answers[own_key := self._key_of_copy(brief)] = said, (reads := self._reads(brief, hearing))
        if brief.key not in self._disputed and all(_agree(other, said) for other, _ in answers.values()):
            self._memo.keep(brief.key, _SAID, said, reads)
            if self._memo.has(own_key):
                self._memo.forget(own_key)
        else:
            self._disputed.add(brief.key)
            self._memo.forget(brief.key)
            for key, answer in self._answers.pop(brief.key).items():
                self._memo.keep(key, _SAID, *answer)

    async def report(self, brief: Brief, said: Said) -> Report:
        read = [one for name in said.read if (one := await self._readings.unit_named(name))]
        findings = []
        for remark in said.remarks:
            one = await self._readings.unit_named(remark.elsewhere) if remark.elsewhere else brief.own
            if one:
                finding = replace(finding_of(remark, one, self._desk.context), read=tuple(read))
                findings.append(self._at_deletion(finding, brief) if one is brief.own else finding)
        return Report(tuple(findings), hidden=said.dropped)

    def _at_deletion(self, finding: Finding, brief: Brief) -> Finding:
        """In a file that is gone, it stays on the old text, where nothing can be run or fixed."""
        if brief.state != "deleted":
            return finding
        if brief.home is None:
            return replace(finding, ambiguous=True, witness=None)
        span = self._desk.change.site_of(brief.own, brief.home)
        return replace(finding, snapshot=brief.home, span=span, node="", read=(brief.own, *finding.read))

    def _key_of_copy(self, brief: Brief) -> str:
        number = self._numbers_in(brief.own.snapshot).get(brief.own.unit)
        return cache_key("critique of a copy", brief.key, self._desk.name_of(brief.path), number)

    def _bearing_on(self, brief: Brief, hearing: Hearing) -> list[FileUnit]:
        """The most telling first."""
        looked_up = [one for answer in hearing.found for one in answer.units]
        living = [
            other.own for other in hearing.companions if other.state != "deleted" and other.key != brief.key
        ]
        linked = filter(brief.is_linked_with, [*living, *looked_up])
        elsewhere = [one for _, one in hearing.remarks]
        own = [brief.own] if brief.state != "deleted" and any(one != brief.own for one in elsewhere) else []
        return list(
            dict.fromkeys(
                [*own, *hearing.neighbours, *(one for one in linked if one != brief.own), *looked_up]
            )
        )

    def _reads(self, brief: Brief, hearing: Hearing) -> Reads:
        """A finding rests on all that was read. A clean unit leaves out what is judged by itself when it changes."""
        readings, changed = self._readings, {other.own.snapshot for other in hearing.companions}
        if hearing.remarks:
            units = [*self._bearing_on(brief, hearing), *(one for _, one in hearing.remarks)]
        else:
            looked_up = (one for answer in hearing.found for one in answer.units)
            units = [one for one in looked_up if one.snapshot not in changed or brief.is_linked_with(one)]
            units += hearing.neighbours
        return joined(
            [
                readings.of_units(one for one in units if one != brief.own),
                readings.of_briefs(other.key for other in hearing.partners),
                readings.of_absence(_searched(hearing), _quoted(hearing)) if hearing.remarks else {},
                *(answer.others for answer in hearing.found),
            ]
        )


def _agree(one: Said, other: Said) -> bool:
    first, second = ([replace(remark, reply="") for remark in said.remarks] for said in (one, other))
    return (first, one.dropped, one.is_open) == (second, other.dropped, other.is_open)


def _searched(hearing: Hearing) -> Iterator[str]:
    for question in (answer.question for answer in hearing.found):
        if question.kind == "search":
            yield question.target
        elif question.kind not in ("run", "old") and not any(
            a.units for a in hearing.found if a.question == question
        ):
            yield _longest_word(question.target)


def _quoted(hearing: Hearing) -> Iterator[str]:
    """These words are stored, so none may be part of a secret."""
    for remark, one in hearing.remarks:
        span = Span(one.unit.absolute(remark.start), one.unit.absolute(remark.end))
        shown = words_in(masked(one.snapshot.text))
        if word := _longest_word(" ".join(words_in(one.snapshot.slice(span)) & shown)):
            yield word


def _longest_word(text: str) -> str:
    return max(sorted(words_in(text)), key=len, default="")


def _numbered(snapshot: Snapshot) -> dict[Unit, int]:
    """Which copy in its file each unit is."""
    seen, numbers = Counter[tuple[str, str]](), {}
    for unit in snapshot.units:
        seen[unit.identity] += 1
        numbers[unit] = seen[unit.identity]
    return numbers
