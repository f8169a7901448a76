"""Plugs notebooks into the review. ruff and ty read a notebook's twin, and no notebook is ever run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

from reflect_lsp.findings import Candidate, Finding
from reflect_lsp.jobs import Declined
from reflect_lsp.languages import ChangeOf, Diagnostics, Edits, Proof, Setup
from reflect_lsp.languages.diagnostic import PARSE_ERROR, Diagnostic
from reflect_lsp.languages.notebook import NOT_RUN
from reflect_lsp.languages.notebook.grammar import NotebookGrammar, syntax_of
from reflect_lsp.languages.notebook.idioms import NotebookIdioms
from reflect_lsp.languages.python.language import Python, PythonToolchain
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.revision import Revision
from reflect_lsp.text.cells import Cell
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span


class NotebookToolchain(PythonToolchain):
    def __init__(self, setup: Setup, title: str) -> None:
        super().__init__(setup, title)
        self._errors: WeakKeyDictionary[Snapshot, dict[Cell, list[Diagnostic]]] = WeakKeyDictionary()

    async def analyse(
        self, tool: str, revision: Revision, snapshots: Sequence[Snapshot], change: ChangeOf
    ) -> Diagnostics:
        errors = [await self._syntax_errors(revision, snapshot, change) for snapshot in snapshots]
        twins = [syntax_of(s).twin.without(broken) for s, broken in zip(snapshots, errors, strict=True)]
        results: list[list[Diagnostic] | ToolError] = []
        answers = await super().analyse(tool, revision, twins, change)
        for snapshot, broken, answer in zip(snapshots, errors, answers, strict=True):
            if not isinstance(answer, ToolError):
                answer = NotebookIdioms(snapshot, list(broken)).faults_among(answer)
                answer += (error for some in broken.values() for error in some if tool == "ruff")
                answer = [replace(found, fix=found.fix and _for(snapshot, found.fix)) for found in answer]
            results.append(answer)
        return results

    async def definitions(
        self, revision: Revision, sites: Sequence[tuple[Snapshot, Span]]
    ) -> Sequence[Sequence[tuple[Path, int]]]:
        twins = [(syntax_of(snapshot).python, span) for snapshot, span in sites]
        origins = {syntax_of(snapshot).python.path: snapshot.path for snapshot, _ in sites}
        found = await super().definitions(revision, twins)
        return [[(origins.get(path) or path, line) for path, line in places] for places in found]

    def version(self, snapshot: Snapshot) -> str:
        return (
            f"{super().version(snapshot)} in a Jupyter notebook. Each `<module>` unit is one cell, and the cells "
            "run in order. Magics, top-level `await`, and a last expression that is only shown are no faults"
        )

    def compile_error(self, snapshot: Snapshot) -> str | None:
        """Python's compiler refuses what IPython allows."""
        return None

    def _without_idioms(self, snapshot: Snapshot, found: list[Diagnostic]) -> list[Diagnostic]:
        """A twin only looks like a script with cells. Its notebook's idioms are what count."""
        return found

    async def _syntax_errors(
        self, revision: Revision, snapshot: Snapshot, change: ChangeOf
    ) -> dict[Cell, list[Diagnostic]]:
        """Returns the syntax errors of each cell that ruff refuses by itself. Raises ToolError."""
        if snapshot not in self._errors:
            twin, errors = syntax_of(snapshot).twin, {}
            alone = list(map(twin.only, twin.suspects))
            answers = await super().analyse("ruff", revision, alone, change) if alone else []
            for cell, answer in zip(twin.suspects, answers, strict=True):
                if isinstance(answer, ToolError):
                    raise answer
                if own := [_within(cell, found) for found in answer if found.code == PARSE_ERROR]:
                    errors[cell] = own
            self._errors[snapshot] = errors
        return self._errors[snapshot]


def _within(cell: Cell, found: Diagnostic) -> Diagnostic:
    start, end = (min(max(at, cell.span.start), cell.span.end) for at in (found.span.start, found.span.end))
    return replace(found, span=Span(start, end))


def _for(snapshot: Snapshot, fix: Candidate) -> Candidate:
    return replace(fix, patch=Patch.of(snapshot, fix.edits))


class Notebook(Python):
    toolchain = NotebookToolchain

    async def reverse_dependencies(self, head: Revision, edits: Edits) -> set[Path] | None:
        """Nothing imports a notebook."""
        return set()

    def candidates(self, finding: Finding) -> Iterator[Candidate]:
        """Yields Python's fixes, with the imports that they add moved into the finding's cell."""
        notebook, syntax = finding.snapshot, syntax_of(finding.snapshot)
        cell = notebook.cell_at(finding.span.start)
        for candidate in super().candidates(replace(finding, snapshot=syntax.python)):
            imports, others = [], []
            for edit in candidate.edits:
                lines = [line for line in edit.text.splitlines() if line.strip()]
                if edit.span.start == edit.span.end and lines and all(map(self.grammar.is_import, lines)):
                    imports += lines
                else:
                    others.append(edit)
            edits = syntax.with_imports_in(cell, others, imports)
            # ruff saw stand-ins where the magics are, and would write those.
            if not any(edit.span.overlaps(magic) for edit in others for magic in syntax.twin.magics):
                yield replace(candidate, patch=Patch.of(notebook, edits))

    async def proof(self, finding: Finding, head: Revision, root: Path) -> Proof | Declined:
        return Declined(NOT_RUN)


LANGUAGE = Notebook(NotebookGrammar(), family="python")
