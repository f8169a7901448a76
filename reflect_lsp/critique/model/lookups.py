"""Answers to what the model asks about the project. A bad question gets a short answer, and fails nothing."""

from collections.abc import Sequence

from reflect_lsp.critique.model.browsing import Browser
from reflect_lsp.critique.model.desk import Desk
from reflect_lsp.critique.model.installed import Installed
from reflect_lsp.critique.model.questions import KINDS, Found, Question
from reflect_lsp.critique.model.readings import of_run, script_output
from reflect_lsp.critique.model.symbols import SymbolFinder
from reflect_lsp.processes import ToolError
from reflect_lsp.text.snapshot import Snapshot

# In characters.
_LONGEST_ANSWER, _LONGEST_NAME, _LONGEST_SCRIPT = 20_000, 300, 4000


class Lookups:
    """For one job. The project is read through `Sources`, which holds nothing that is withheld."""

    def __init__(self, desk: Desk) -> None:
        self.desk = desk
        installed, room = Installed(desk.context), min(_LONGEST_ANSWER, desk.room // 3)
        self.browser = Browser(desk, installed, room)
        self._symbols = SymbolFinder(desk, self.browser, installed, room)

    async def answer(self, question: Question, near: Sequence[Snapshot]) -> Found:
        """`near` are the files under review. Raises DeadlineError."""
        kind, target = question.kind, question.target
        if not self.desk.context.settings.send_other_files:
            return Found(question, "Look-ups are switched off.")
        if kind not in KINDS or not target:
            return Found(question, f"Give a `target`, and one of these as `kind`: {', '.join(KINDS)}.")
        if max(len(target), len(question.path)) > (_LONGEST_SCRIPT if kind == "run" else _LONGEST_NAME):
            return Found(question, "That is too long.")
        try:
            match kind:
                case "read" | "old":
                    return await self.browser.read(question, near)
                case "list":
                    return await self.browser.list_paths(question)
                case "search":
                    return await self.browser.search(question)
                case "definition":
                    return await self._symbols.definition(question, near)
                case "run":
                    return await self._run(question, near)
                case _:
                    return await self._symbols.users(question, near)
        except (OSError, ValueError, ToolError):
            return Found(question, "That could not be looked up.")

    async def _run(self, question: Question, near: Sequence[Snapshot]) -> Found:
        file = next(filter(self.desk.graph.has_index, near), None)
        shown = await script_output(self.desk, file, question.target, may_run=True) if file else None
        if file is None or shown is None:
            why = (
                "cannot be run for these files"
                if self.desk.context.runner
                else "are not permitted in this review"
            )
            return Found(question, f"Scripts {why}. Judge by reading.")
        return Found(question, shown, others=of_run(file, question.target, shown))
