"""A scope is what one job lets the model see, run and spend. All its conversations share it.

A cached answer stands while the inputs that it rests on stay the same, which is checked with no search.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Literal, Self

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.graph import CodeGraph
from reflect_lsp.critique.model.prompts import plain, within
from reflect_lsp.critique.tools import within_deadline
from reflect_lsp.findings import ProofFile
from reflect_lsp.jobs import Job
from reflect_lsp.model.errors import DeadlineError
from reflect_lsp.repo import Change
from reflect_lsp.store.database import Reads, digest
from reflect_lsp.text import FileUnit, Masker, Snapshot
from reflect_lsp.text.anchoring import unfenced
from reflect_lsp.text.masking import squeezed

InputKind = Literal["unit", "seen", "item", "intent", "mentions", "additions", "run", "base", "installed"]
Input = tuple[InputKind, str]
"""An answer rests on inputs, each with a kind and a name. `ModelScope.state_of` says what each kind means."""

_CHARACTERS_IN_A_TOKEN = 3
_ROUNDS_ON_SAVE = 2
_FEWEST_TOKENS = 3000
"""A budget that is nearly spent is no reason for many tiny requests."""


class ModelScope(CodeGraph):
    def __init__(self, context: Context, job: Job, change: Change) -> None:
        super().__init__(context, job.scope, job.is_save)
        self.job, self.change, self.settings = job, change, context.settings
        self.item_keys: set[str] = set()
        """These are the keys of the job's changed units."""
        rounds = self.settings.lookup_rounds
        self.rounds = min(rounds, _ROUNDS_ON_SAVE) if job.is_save else rounds
        self.masked_lines = cache(lambda file: re.split(r"\r\n|\r|\n", self.masker(file).hide(file.text)))
        self._units_in = cache(_by_digest)
        self._outputs: dict[tuple[Snapshot, str], str | None] = {}

    @classmethod
    async def of(cls, context: Context, job: Job) -> Self:
        context = context.with_buffers(job.snapshots)
        return cls(context, job, await context.change())

    @cached_property
    def room(self) -> int:
        """Counts the characters of one request. Each round of look-ups sends it again, so it gets part of a budget."""
        tokens, budget = self.settings.batch_tokens, self.job.budget
        affordable = max(budget.tokens_left // 4, _FEWEST_TOKENS) if budget else tokens
        return min(tokens, affordable) * _CHARACTERS_IN_A_TOKEN

    def name_of(self, path: Path | None) -> str:
        return plain(self.relative(path))

    def title_of(self, one: FileUnit) -> str:
        return f"{plain(one.unit.symbol)} in {self.name_of(one.snapshot.path)}"

    def from_root(self, test: ProofFile) -> ProofFile:
        """A model counts paths from the folder that it may read, which may lie above the project's root."""
        above = f"{self.relative(self.context.root)}/"
        return ProofFile(test.path.removeprefix("./").removeprefix(above), test.source)

    def masker(self, *files: Snapshot) -> Masker:
        texts = (self.job.goal or "", self.context.guidance, *self.change.messages)
        return self.head.masker(dict.fromkeys(files), *texts)

    def commit_messages(self, characters: int) -> str:
        messages = self.change.messages if self.settings.send_other_files else ()
        each = max(characters // max(len(messages), 1), min(characters, 80))
        shortened = (text if len(text) <= each else within(text.split("\n"), each) for text in messages)
        return "\n\n".join(filter(None, shortened))

    def is_in_head(self, file: Snapshot) -> bool:
        return file.path is None or self.head.find(file.path) is file

    async def old_version(self, path: Path) -> Snapshot | None:
        """Reads a file at the base, unless that is withheld. A renamed file answers to both of its names."""
        base, old = self.change.base, self.change.moves.get(path, path)
        if base is None or base.tree.holds_link(old) or not self.change.was_reviewed(old):
            return None
        return base.find(old) if base.grammar_of(old) and await self.sendable([old]) else None

    async def script_output(self, near: Snapshot, script: str) -> str | None:
        """Returns None when the output is not cached and the script may not be run. Raises DeadlineError."""
        runner, budget = self.context.runner, self.job.budget
        # The runner does not cache a script that hangs, and each unit's answer must rest on what the model saw.
        if runner and (near, script) not in self._outputs:
            async with within_deadline(budget):
                output = await runner.script(self.change, near, unfenced(script), bool(budget))
            self._outputs[near, script] = output
        return self._outputs.get((near, script))

    async def reads_of(self, inputs: Iterable[Input]) -> Reads:
        reads: Reads = {}
        for kind, name in sorted(inputs):
            reads.setdefault(kind, {})[name] = await self.state_of(kind, name) or ""
        return reads

    async def are_as(self, reads: Reads) -> bool:
        for kind, states in reads.items():
            for name, was in states.items():
                if await self.state_of(kind, name) != was:
                    return False
        return True

    async def state_of(self, kind: str, name: str) -> str | None:
        """Returns None for an input that is gone."""
        match kind:
            case "unit":
                return "present" if await self.unit_named(name) else None
            case "seen":
                # An answer that quotes nothing stands even if the unit is withheld now, so git is not asked.
                path, _, wanted = name.rpartition(":")
                file = self.head.find(self.path_of(path))
                return "present" if file and wanted in self._units_in(file) else None
            case "item":
                return "present" if name in self.item_keys else None
            case "intent":
                # The goal or a commit message holds a quote.
                texts = map(self.masker().hide, [self.job.goal or "", *self.change.messages])
                is_held = any(squeezed(name.lower()) in squeezed(text.lower()) for text in texts)
                return "present" if is_held else None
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
                    near = await self.find(Path(path))
                    output = await self.script_output(near, script) if near else None
                    return None if output is None else digest(output)
                return None
        revision = self.change.base if kind == "base" else self.head
        snapshot = revision.find(Path(name)) if revision else None
        return digest(snapshot.data) if snapshot else None

    def unit_name(self, one: FileUnit) -> str:
        """Returns a name that stays the same while the unit only moves within its file."""
        return f"{self.relative(one.snapshot.path)}:{digest(one.unit.symbol, one.unit.text)}"

    def unit_inputs(self, units: Iterable[FileUnit], kind: InputKind = "unit") -> set[Input]:
        return {(kind, self.unit_name(one)) for one in units if one.snapshot.path}

    async def unit_named(self, name: str) -> FileUnit | None:
        """Returns None when the unit has changed, or is now withheld."""
        path, _, wanted = name.rpartition(":")
        snapshot = await self.find(self.path_of(path))
        return self._units_in(snapshot).get(wanted) if snapshot else None

    @cached_property
    def _changed(self) -> list[tuple[str, str, bool]]:
        """Lists the name and the text of each changed file, and whether it is added."""
        head, base = self.change.head, self.change.base
        return [
            (self.relative(path), (head.read(path) or b"").decode(errors="replace"), not base.exists(old))
            for path, old in sorted(self.change.moves.items())
            if base and head.exists(path)
        ]


def _by_digest(snapshot: Snapshot) -> dict[str, FileUnit]:
    return {digest(unit.symbol, unit.text): FileUnit(snapshot, unit) for unit in reversed(snapshot.units)}
