"""Caches the model's answers. Each stands while its inputs stay the same, which is checked with no search."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

from reflect_lsp.critique.model.claims import PlacedClaim
from reflect_lsp.critique.model.items import ReviewItem
from reflect_lsp.critique.model.scope import ModelScope
from reflect_lsp.model.errors import DeadlineError
from reflect_lsp.store.cache import Reads, cache_key, digest
from reflect_lsp.text import FileUnit, Snapshot, Unit

InputKind = Literal["unit", "seen", "item", "intent", "mentions", "additions", "run", "base", "installed"]
Input = tuple[InputKind, str]
"""An answer rests on inputs, each with a kind and a name. `Inputs.state` says what each kind means."""


class Inputs:
    """Tells the present state of inputs. `item_keys` are those of the changed units that the job has."""

    def __init__(self, scope: ModelScope, item_keys: Collection[str] = ()) -> None:
        self._scope, self._item_keys = scope, item_keys
        self._units_in = cache(_by_digest)

    async def record(self, inputs: Iterable[Input]) -> Reads:
        reads: Reads = defaultdict(dict)
        for kind, name in sorted(inputs):
            reads[kind][name] = await self.state(kind, name) or ""
        return reads

    async def are_as(self, reads: Reads) -> bool:
        for kind, states in reads.items():
            for name, was in states.items():
                if await self.state(kind, name) != was:
                    return False
        return True

    async def state(self, kind: str, name: str) -> str | None:
        """Returns None for an input that is gone."""
        scope = self._scope
        match kind:
            case "unit":
                return "present" if await self.unit_named(name) else None
            case "seen":
                # An answer that quotes nothing stands even if the unit is withheld now, so git is not asked.
                path, _, wanted = name.rpartition(":")
                file = scope.context.head.find(scope.sources.path_of(path))
                return "present" if file and wanted in self._units_in(file) else None
            case "item":
                return "present" if name in self._item_keys else None
            case "intent":
                # The goal or a commit message holds a quote.
                texts = map(scope.masker().hide, [scope.job.goal or "", *scope.change.messages])
                return "present" if any(_squeezed(name) in _squeezed(text) for text in texts) else None
            case "mentions":
                # A finding may be about something missing, which a later push supplies.
                holding = (part for file, text, _ in self._changed for part in (file, text) if name in part)
                lines = (line for text in holding for line in text.splitlines())
                return digest(*(line.strip() for line in lines if name in line))
            case "additions":
                return str(sum(is_added and name in text for _, text, is_added in self._changed))
            case "run":
                path, script = json.loads(name)
                with suppress(DeadlineError):
                    near = await scope.sources.find(Path(path))
                    output = await scope.script_output(near, script) if near else None
                    return None if output is None else digest(output)
                return None
        revision = scope.change.base if kind == "base" else scope.context.head
        snapshot = revision.find(Path(name)) if revision else None
        return digest(snapshot.data) if snapshot else None

    async def unit_named(self, name: str) -> FileUnit | None:
        """Returns None when the unit has changed, or is now withheld."""
        path, _, wanted = name.rpartition(":")
        snapshot = await self._scope.sources.find(self._scope.sources.path_of(path))
        return self._units_in(snapshot).get(wanted) if snapshot else None

    @cached_property
    def _changed(self) -> list[tuple[str, str, bool]]:
        """Lists the name and the text of each changed file, and whether it is added."""
        head, base, name_of = self._scope.change.head, self._scope.change.base, self._scope.sources.name_of
        return [
            (name_of(path), (head.read(path) or b"").decode(errors="replace"), not base.exists(old))
            for path, old in sorted(self._scope.change.moves.items())
            if base and head.exists(path)
        ]


def unit_name(scope: ModelScope, one: FileUnit) -> str:
    """Returns a name that stays the same while the unit only moves within its file."""
    return f"{scope.sources.name_of(one.snapshot.path)}:{digest(one.unit.symbol, one.unit.text)}"


def unit_inputs(scope: ModelScope, units: Iterable[FileUnit], kind: InputKind = "unit") -> set[Input]:
    return {(kind, unit_name(scope, one)) for one in units if one.snapshot.path}


def _by_digest(snapshot: Snapshot) -> dict[str, FileUnit]:
    return {digest(unit.symbol, unit.text): FileUnit(snapshot, unit) for unit in reversed(snapshot.units)}


def _squeezed(text: str) -> str:
    return "".join(text.lower().split())


@dataclass
class UnitCritique:
    """Holds what the model said of one unit."""

    claims: list[PlacedClaim] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)
    """It counts the dropped claims by their reason."""
    is_open: bool = False
    """A claim that may be about it had no place, so it is not known to be clean."""
    summary: str = ""
    read: list[str] = field(default_factory=list)
    """It names the units that bear on its claims, the most telling first."""

    def drop(self, reason: str) -> None:
        self.dropped[reason] = self.dropped.get(reason, 0) + 1

    def agrees_with(self, other: "UnitCritique") -> bool:
        first, second = ([replace(claim, reply="") for claim in one.claims] for one in (self, other))
        return (first, self.dropped, self.is_open) == (second, other.dropped, other.is_open)


class CritiqueCache:
    """Copies of a unit share a key, but a model that is shown several may judge them differently.

    So each critique is also kept under a key that adds its place, and the shared key serves only while all agree.
    """

    def __init__(self, scope: ModelScope, inputs: Inputs) -> None:
        self._scope, self._inputs, self._memo = scope, inputs, scope.context.memo
        self._missed: set[str] = set()
        self._agreed: dict[str, UnitCritique | None] = {}
        self._numbers_in = cache(_numbered)

    async def recall(self, item: ReviewItem, may_ask: bool) -> UnitCritique | None:
        # What is sent must not depend on how soon an earlier copy is answered.
        for key in [self._key_of_copy(item), *([] if item.key in self._missed else [item.key])]:
            critique = await self._memo.get(key, UnitCritique, inputs=self._inputs)
            if critique and not (critique.is_open and may_ask):
                return critique
        self._missed.add(item.key)
        return None

    async def keep(self, item: ReviewItem, critique: UnitCritique, inputs: Iterable[Input]) -> None:
        reads = await self._inputs.record(inputs)
        self._memo.keep(self._key_of_copy(item), critique, reads)
        if (first := self._agreed.setdefault(item.key, critique)) and first.agrees_with(critique):
            self._memo.keep(item.key, critique, reads)
        else:
            self._agreed[item.key] = None
            self._memo.forget(item.key)

    def _key_of_copy(self, item: ReviewItem) -> str:
        number = self._numbers_in(item.own.snapshot).get(item.own.unit)
        return cache_key("critique of a copy", item.key, self._scope.name_of(item.path), number)


def _numbered(snapshot: Snapshot) -> dict[Unit, int]:
    """Tells which copy in its file each unit is."""
    seen, numbers = Counter[tuple[str, str]](), {}
    for unit in snapshot.units:
        seen[unit.identity] += 1
        numbers[unit] = seen[unit.identity]
    return numbers
