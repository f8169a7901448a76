"""Plugs notebooks into the review. ruff and ty read a notebook's twin, and no notebook is ever run."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from reflect_lsp.execution.results import NEVER_RUN
from reflect_lsp.findings import Candidate, Declined, Finding
from reflect_lsp.languages import PARSE_ERROR, Diagnostic, Diagnostics, Edits, Pass, Place, Proof, Site
from reflect_lsp.languages.notebook.grammar import NotebookGrammar, syntax_of
from reflect_lsp.languages.python.language import Python, PythonToolchain
from reflect_lsp.languages.python.tools.kinds import LINE, MAKES_NAMES, REDEFINED, UNDEFINED, CellIdioms
from reflect_lsp.processes import ToolError
from reflect_lsp.repo import Revision
from reflect_lsp.text import Patch, Snapshot, Span
from reflect_lsp.text.snapshot import Cell

_MAKES_NAMES = re.compile("%{0,2}" + MAKES_NAMES)
_NAMED_IN_A_TYPE = re.compile(r"def (\w+)\(|(\w+) @ ")


class NotebookIdioms(CellIdioms):
    """Drops the diagnostics that would be faults in a module, and are none in a notebook."""

    def __init__(self, notebook: Snapshot, unread: list[Cell]) -> None:
        """`unread` are the cells that the tools were not shown."""
        self._notebook, self._syntax = notebook, syntax_of(notebook)
        super().__init__(self._syntax.python)
        hidden = (*self._syntax.twin.magics, *(cell.span for cell in unread))
        self._hidden = {span.start: notebook.slice(span) for span in hidden}

    def allows(self, found: Diagnostic) -> bool:
        is_usual = found.code != PARSE_ERROR and super().allows(found)
        if is_usual or self._syntax.twin.is_magic(found.span.start):
            return True
        if not found.code.islower() or found.code in (PARSE_ERROR, *UNDEFINED):
            return False
        # ty holds a function's body to every definition of a name, where one cell's replaces another's.
        names = {a or b for a, b in _NAMED_IN_A_TYPE.findall(found.message)}
        if self._scope(found.span):
            names.update(self._syntax.tokens(self._notebook.head_at(found.span)))
        return not names.isdisjoint(self._redefined)

    def in_cells(self, found: Diagnostic) -> Diagnostic:
        """Words a diagnostic by cells and by the lines within them, and moves its fix from the twin to the notebook."""
        notebook = self._notebook
        if found.fix:
            found = replace(found, fix=replace(found.fix, patch=Patch.of(notebook, found.fix.edits)))
        if found.code == REDEFINED and (line := LINE.search(found.message)):
            within = notebook.position(notebook.lines.start(int(line[1]) - 1)).line
            return replace(found, message=LINE.sub(f"line {within}", found.message))
        if found.code in UNDEFINED[:2] and (later := self._later_cell_with(found.span)):
            name = notebook.slice(found.span)
            message = f"`{name}` is first set in cell {later}, so the cells fail when they run in order"
            return replace(found, message=message, certainty="unsure")
        return found

    @cached_property
    def _redefined(self) -> set[str]:
        """Lists the functions and classes whose name is set in several cells."""
        starts, root = defaultdict[str, list[int]](list), self._file.root
        for unit in self._notebook.units:
            if unit.kind != "module" and unit.symbol == unit.name:
                assigned = (use for use in root.find(unit.name) if use.binder and use.scope == root)
                starts[unit.name] += [unit.span.start, *(use.start for use in assigned)]
        return {name for name, some in starts.items() if self._are_apart(min(some), max(some))}

    def _later_cell_with(self, use: Span) -> int | None:
        """Finds the later cell that first sets a name. The author ran that one first, and may always do so."""
        name = self._notebook.slice(use)
        places = [
            *(binder.start for binder in self._file.at(use).binders()),
            *(statement.span.start for statement in self._syntax.imports() if name in statement.names),
            *(unit.span.start for unit in self._notebook.units if unit.symbol == name),
        ]
        first = min(places, default=0)
        is_later = first > use.start and self._are_apart(use.start, first) and not self._scope(use)
        return self._notebook.position(first).cell if is_later else None

    def _may_be_made(self, name: Span) -> bool:
        """A magic or a broken cell may define it. `%%capture out` does, and `!pip install numpy` does not."""
        word = re.compile(rf"(?<![%\w]){re.escape(self._notebook.slice(name))}\b")
        for start, text in self._hidden.items():
            makes_any = _MAKES_NAMES.match(text) or "import *" in text
            if makes_any and (start < name.start or self._scope(name)):
                return True
            if word.search(text) and not re.match(r"!|%?(pip|conda)\b", text):
                return True
        return False

    def _are_apart(self, earlier: int, later: int) -> bool:
        return self._notebook.cell_at(earlier) != self._notebook.cell_at(later)

    def _is_shown(self, value: Span) -> bool:
        """Jupyter shows the value of a cell's last statement, and `%time` is after its time."""
        cell, statement = self._notebook.cell_at(value.start), self._syntax.statement_at(value.start)
        rest = Span(statement.span.end if statement else value.end, cell.span.end if cell else value.end)
        return (
            self._syntax.twin.is_magic(value.start - 1)
            or b"ast_node_interactivity" in self._notebook.data
            or not set(self._syntax.tokens(rest)) - {";"}
        )


class NotebookToolchain(PythonToolchain):
    async def analyse(self, tool: str, snapshots: Sequence[Snapshot], review: Pass) -> Diagnostics:
        errors = {notebook: await self._syntax_errors(notebook) for notebook in snapshots}
        twins = {syntax_of(notebook).twin.without(broken): notebook for notebook, broken in errors.items()}
        results: Diagnostics = {}
        for twin, answer in (await self._credible(tool, list(twins), review)).items():
            notebook = twins[twin]
            if isinstance(answer, list):
                idioms = NotebookIdioms(notebook, list(errors[notebook]))
                answer = [idioms.in_cells(found) for found in answer if not idioms.allows(found)]
                answer += (error for some in errors[notebook].values() for error in some if tool == "ruff")
            results[notebook] = answer
        return results

    async def definitions(self, revision: Revision, sites: Sequence[Site]) -> Sequence[Sequence[Place]]:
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

    async def _syntax_errors(self, notebook: Snapshot) -> dict[Cell, list[Diagnostic]]:
        """Returns the syntax errors of each cell that ruff refuses by itself. Raises ToolError."""
        twin, errors = syntax_of(notebook).twin, {}
        cells = {twin.only(cell): cell for cell in twin.suspects}
        for alone, answer in (await self._by_ruff(list(cells))).items():
            if isinstance(answer, ToolError):
                raise answer
            if own := [_within(cells[alone], found) for found in answer if found.code == PARSE_ERROR]:
                errors[cells[alone]] = own
        return errors


def _within(cell: Cell, found: Diagnostic) -> Diagnostic:
    start, end = (min(max(at, cell.span.start), cell.span.end) for at in (found.span.start, found.span.end))
    return replace(found, span=Span(start, end))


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
        return Declined(NEVER_RUN)


LANGUAGE = Notebook(NotebookGrammar(), family="python")
