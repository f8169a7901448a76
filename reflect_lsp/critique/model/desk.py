"""What all conversations of one job share."""

from functools import cached_property
from pathlib import Path

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.graph import CodeGraph
from reflect_lsp.critique.model.prompting import plain, within
from reflect_lsp.critique.sources import Sources
from reflect_lsp.findings import ProofFile
from reflect_lsp.jobs import Job
from reflect_lsp.repo.change import Change
from reflect_lsp.text.masking import Masker
from reflect_lsp.text.snapshot import FileUnit, Snapshot

CHARACTERS_IN_A_TOKEN = 3
_ROUNDS_ON_SAVE = 2
_SHORTEST_REQUEST = 3000
"""In tokens. A budget that is nearly spent is no reason for many tiny requests."""


class Desk:
    def __init__(self, context: Context, job: Job, change: Change) -> None:
        self.context, self.job, self.change = context, job, change
        self.sources = Sources(context, job.scope)
        self.graph = CodeGraph(self.sources)

    @cached_property
    def room(self) -> int:
        """Characters for one request. Each round of look-ups sends it again, so it takes only part of a budget."""
        tokens, budget = self.context.settings.batch_tokens, self.job.budget
        affordable = max(budget.tokens_left // 4, _SHORTEST_REQUEST) if budget else tokens
        return min(tokens, affordable) * CHARACTERS_IN_A_TOKEN

    @property
    def rounds(self) -> int:
        rounds = self.context.settings.lookup_rounds
        return min(rounds, _ROUNDS_ON_SAVE) if self.job.is_save else rounds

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

    def messages(self, characters: int) -> str:
        """Those of the commits, shortened alike."""
        messages = self.change.messages if self.context.settings.send_other_files else ()
        each = max(characters // max(len(messages), 1), min(characters, 80))
        shortened = (text if len(text) <= each else within(text.split("\n"), each) for text in messages)
        return "\n\n".join(filter(None, shortened))

    async def changed_files(self) -> dict[Path, str]:
        """Those that the model may know of, each with the words for what became of it."""
        change, found = self.change, {}
        if not (change.base and self.context.settings.send_other_files):
            return {}
        for path in await self.sources.sendable(sorted(filter(change.differs, change.moves))):
            old, state = change.moves[path], "edited" if change.head.exists(path) else "deleted"
            if old != path and await self.sources.sendable([old]):
                state = f"renamed from {self.name_of(old)}"
            elif old != path or not change.base.exists(old):
                state = "added"
            reason = (change.base if state == "deleted" else change.head).why_skipped(path)
            found[path] = f"{state}; not shown, as {reason}" if reason else state
        return found

    async def old_version(self, path: Path) -> Snapshot | None:
        """A file as the base has it, unless that is withheld. A renamed one answers to both of its names."""
        change = self.change
        old = change.moves.get(path, path)
        if change.base is None or change.base.tree.holds_link(old) or not change.was_reviewed(old):
            return None
        return (
            change.base.find(old)
            if change.base.grammar_of(old) and await self.sources.sendable([old])
            else None
        )
