"""Python, as the rest of the product sees it."""

from collections.abc import Iterator
from pathlib import Path
from types import MappingProxyType

from reflect_lsp.findings import Candidate, Finding
from reflect_lsp.jobs import Declined
from reflect_lsp.languages import Edits, Language, Proof
from reflect_lsp.languages.python.kinds import is_test
from reflect_lsp.languages.python.repair.known_fixes import known_fixes
from reflect_lsp.languages.python.syntax.answers import GRAMMAR
from reflect_lsp.languages.python.toolchain import PythonToolchain
from reflect_lsp.languages.python.tools.ruff import FILE_NAMES
from reflect_lsp.repo.revision import Revision
from reflect_lsp.settings.files import Files, tool_table
from reflect_lsp.text.snapshot import Snapshot


class Python(Language):
    toolchain = PythonToolchain
    analysers = MappingProxyType({"ty": "types", "ruff": "lint"})

    def is_test(self, snapshot: Snapshot, root: Path) -> bool:
        return is_test(snapshot, root)

    async def reverse_dependencies(self, head: Revision, edits: Edits) -> set[Path] | None:
        from reflect_lsp.languages.python.tools.dependents import reverse_dependencies

        return await reverse_dependencies(head, edits)

    def tool_settings(self, path: Path, files: Files) -> object:
        is_settings = path.name in (*FILE_NAMES, "ty.toml")
        return [tool_table(path, files, tool) for tool in ("ruff", "ty")] if is_settings else None

    def reads_settings_in_place(self, path: Path, base: Files, head: Files) -> bool:
        is_tys = path.name in ("pyproject.toml", "ty.toml")
        return is_tys and tool_table(path, base, "ty") != tool_table(path, head, "ty")

    def candidates(self, finding: Finding) -> Iterator[Candidate]:
        return known_fixes(finding)

    async def proof(self, finding: Finding, head: Revision, root: Path) -> Proof | Declined:
        from reflect_lsp.languages.python.repair.proofs import proof

        return await proof(finding, head, root)


LANGUAGE = Python(GRAMMAR)
