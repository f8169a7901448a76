"""A scope is what one job lets the model see, run and spend. All its conversations share it."""

import re
from functools import cached_property
from pathlib import Path
from typing import Self

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.graph import CodeGraph, Sources
from reflect_lsp.critique.model.prompts import plain, within
from reflect_lsp.critique.runs import within_deadline
from reflect_lsp.findings import ProofFile
from reflect_lsp.jobs import Job
from reflect_lsp.repo import Change
from reflect_lsp.text import FileUnit, Masker, Snapshot
from reflect_lsp.text.anchoring import unfenced

_CHARACTERS_IN_A_TOKEN = 3
_ROUNDS_ON_SAVE = 2
_FEWEST_TOKENS = 3000
"""A budget that is nearly spent is no reason for many tiny requests."""


class ModelScope:
    def __init__(self, context: Context, job: Job, change: Change) -> None:
        self.context, self.job, self.change, self.settings = context, job, change, context.settings
        self.sources = Sources(context, job.scope)
        self.graph = CodeGraph(self.sources, job.is_save)
        rounds = self.settings.lookup_rounds
        self.rounds = min(rounds, _ROUNDS_ON_SAVE) if job.is_save else rounds
        self._masked: dict[Snapshot, list[str]] = {}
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
        return plain(self.sources.name_of(path))

    def title_of(self, one: FileUnit) -> str:
        return f"{plain(one.unit.symbol)} in {self.name_of(one.snapshot.path)}"

    def from_root(self, test: ProofFile) -> ProofFile:
        """A model counts paths from the folder that it may read, which may lie above the project's root."""
        above = f"{self.sources.name_of(self.context.root)}/"
        return ProofFile(test.path.removeprefix("./").removeprefix(above), test.source)

    def masker(self, *files: Snapshot) -> Masker:
        texts = (self.job.goal or "", self.context.guidance, *self.change.messages)
        return self.context.head.masker(dict.fromkeys(files), *texts)

    def masked_lines(self, snapshot: Snapshot) -> list[str]:
        if snapshot not in self._masked:
            self._masked[snapshot] = re.split(r"\r\n|\r|\n", self.masker(snapshot).hide(snapshot.text))
        return self._masked[snapshot]

    def commit_messages(self, characters: int) -> str:
        messages = self.change.messages if self.settings.send_other_files else ()
        each = max(characters // max(len(messages), 1), min(characters, 80))
        shortened = (text if len(text) <= each else within(text.split("\n"), each) for text in messages)
        return "\n\n".join(filter(None, shortened))

    def is_in_head(self, file: Snapshot) -> bool:
        return file.path is None or self.context.head.find(file.path) is file

    async def old_version(self, path: Path) -> Snapshot | None:
        """Reads a file at the base, unless that is withheld. A renamed file answers to both of its names."""
        base, old = self.change.base, self.change.moves.get(path, path)
        if base is None or base.tree.holds_link(old) or not self.change.was_reviewed(old):
            return None
        return base.find(old) if base.grammar_of(old) and await self.sources.sendable([old]) else None

    async def script_output(self, near: Snapshot, script: str) -> str | None:
        """Returns None when the output is not cached and the script may not be run. Raises DeadlineError."""
        runner, budget = self.context.runner, self.job.budget
        # The runner does not cache a script that hangs, and each unit's answer must rest on what the model saw.
        if runner and (near, script) not in self._outputs:
            async with within_deadline(budget):
                output = await runner.script(self.change, near, unfenced(script), bool(budget))
            self._outputs[near, script] = output
        return self._outputs.get((near, script))
