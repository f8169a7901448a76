"""What a model's answer rests on. Each part is checked again by its content, with no new search."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from reflect_lsp.critique.model.desk import Desk
from reflect_lsp.critique.runs import within_deadline
from reflect_lsp.model.errors import DeadlineError
from reflect_lsp.store.cache import digest
from reflect_lsp.store.memo import Reads
from reflect_lsp.text.anchoring import unfenced
from reflect_lsp.text.snapshot import FileUnit, Snapshot

_UNITS, _BASE, _INSTALLED, _RUN = "units", "base", "installed", "run"
_MENTIONS, _ADDITIONS, _BRIEFS = "mentions", "additions", "briefs"
_INTENT = "intent"


def of_base(snapshot: Snapshot) -> Reads:
    return {_BASE: {_place(snapshot): digest(snapshot.data)}}


def of_installed(snapshot: Snapshot) -> Reads:
    return {_INSTALLED: {_place(snapshot): digest(snapshot.data)}}


def of_run(near: Snapshot, script: str, output: str) -> Reads:
    return {_RUN: {json.dumps([_place(near), script]): digest(output)}}


async def script_output(desk: Desk, near: Snapshot, script: str, may_run: bool) -> str | None:
    """None when it is not cached and may not be run. Raises DeadlineError."""
    runner = desk.context.runner
    async with within_deadline(desk.job.budget):
        return await runner.script(desk.change, near, unfenced(script), may_run) if runner else None


def joined(parts: Iterable[Mapping[str, Mapping[str, str]]]) -> Reads:
    reads: Reads = defaultdict(dict)
    for part in parts:
        for kind, digests in part.items():
            reads[kind].update(digests)
    return {kind: digests for kind, digests in reads.items() if digests}


class Readings:
    """For one job. `briefs` are the keys of the changed units that it has."""

    def __init__(self, desk: Desk, briefs: Collection[str] = ()) -> None:
        self._desk, self._briefs = desk, briefs
        self._units_in = cache(_by_digest)
        self._mentions = cache(self._find_mentions)

    def name_of(self, one: FileUnit) -> str:
        """It stays the same while the unit only moves within its file."""
        return f"{self._desk.sources.name_of(one.snapshot.path)}:{digest(one.unit.symbol, one.unit.text)}"

    async def unit_named(self, name: str) -> FileUnit | None:
        """None when it has changed, or is now withheld."""
        path, _, wanted = name.rpartition(":")
        snapshot = await self._desk.sources.find(self._desk.sources.path_of(path))
        return self._units_in(snapshot).get(wanted) if snapshot else None

    def of_units(self, units: Iterable[FileUnit]) -> Reads:
        return {_UNITS: {self.name_of(one): "" for one in units if one.snapshot.path}}

    def of_briefs(self, keys: Iterable[str]) -> Reads:
        return {_BRIEFS: dict.fromkeys(keys, "")}

    def of_intent(self, quote: str) -> Reads | None:
        """None unless a commit message or the goal holds the quote."""
        texts = [self._desk.job.goal or "", *self._desk.change.messages]
        wanted, hide = "".join(quote.lower().split()), self._desk.masker().hide
        is_there = any(wanted in "".join(hide(text).lower().split()) for text in texts)
        return {_INTENT: {quote: ""}} if is_there else None

    def of_absence(self, searched: Iterable[str], quoted: Iterable[str]) -> Reads:
        """A finding may be about something missing, which a later push supplies.

        So it rests on where the changed files hold what was searched for, and the added files what was quoted.
        """
        return {
            _MENTIONS: {text: self._mentions(text, False) for text in searched},
            _ADDITIONS: {word: self._mentions(word, True) for word in quoted},
        }

    async def are_as(self, reads: Reads) -> bool:
        for kind, digests in reads.items():
            for name, was in digests.items():
                if await self._now(kind, name) != was:
                    return False
        return True

    async def _now(self, kind: str, name: str) -> str | None:
        desk = self._desk
        if kind == _UNITS:
            return "" if await self.unit_named(name) else None
        if kind == _INTENT:
            return "" if self.of_intent(name) else None
        if kind == _BRIEFS:
            return "" if name in self._briefs else None
        if kind in (_MENTIONS, _ADDITIONS):
            return self._mentions(name, kind == _ADDITIONS)
        if kind == _RUN:
            with suppress(ValueError, TypeError, DeadlineError):
                path, script = json.loads(name)
                near = await desk.sources.find(Path(path))
                may_run = desk.job.budget is not None
                output = await script_output(desk, near, script, may_run) if near else None
                return None if output is None else digest(output)
            return None
        revision = desk.change.base if kind == _BASE else desk.context.head
        snapshot = revision.find(Path(name)) if revision else None
        return digest(snapshot.data) if snapshot else None

    def _find_mentions(self, text: str, added_only: bool) -> str:
        """A digest of the changed files' lines and names that hold a text, or else how many added files do."""
        change, wanted = self._desk.change, text.encode(errors="replace")
        base, found, files = change.base, list[str | bytes](), 0
        for path, old in sorted(change.moves.items()) if base else ():
            if base and change.head.exists(path) and not (added_only and base.exists(old)):
                data, name = change.head.read(path) or b"", self._desk.sources.name_of(path)
                files += wanted in data
                found += [name] if text in name else []
                found += (
                    [line.strip() for line in data.splitlines() if wanted in line] if wanted in data else []
                )
        return str(files) if added_only else digest(*found)


def _place(snapshot: Snapshot) -> str:
    return str(snapshot.path)


def _by_digest(snapshot: Snapshot) -> dict[str, FileUnit]:
    return {digest(unit.symbol, unit.text): FileUnit(snapshot, unit) for unit in reversed(snapshot.units)}
