"""Notebooks, as the rest of the product sees them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reflect_lsp.findings import Candidate, Finding
from reflect_lsp.jobs import Declined
from reflect_lsp.languages import Edits, Proof, Setup, Toolchain, ToolLanguage
from reflect_lsp.languages.notebook import NOT_RUN
from reflect_lsp.languages.notebook.grammar import NotebookGrammar, syntax_of
from reflect_lsp.languages.notebook.toolchain import NotebookToolchain
from reflect_lsp.languages.python.language import Python
from reflect_lsp.repo.revision import Revision
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Grammar


class Notebook(Python):
    title = "notebook"
    grammar: Grammar = NotebookGrammar()

    async def reached(self, head: Revision, edits: Edits) -> set[Path] | None:
        """Nothing imports a notebook."""
        return set()

    def candidates(self, finding: Finding) -> Iterator[Candidate]:
        """Python's, with the imports that they add at the top of the file moved into the finding's cell."""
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

    def open(self, setup: Setup) -> Toolchain:
        return NotebookToolchain(setup)


LANGUAGE: ToolLanguage = Notebook()
