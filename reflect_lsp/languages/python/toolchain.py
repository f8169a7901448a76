"""ruff and ty, for one project."""

import sys
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from reflect_lsp.languages import ChangeOf, Codes, Diagnostics, Setup, Toolchain
from reflect_lsp.languages.diagnostic import PARSE_ERROR, Diagnostic
from reflect_lsp.languages.python.environment import find_environment, package_folders
from reflect_lsp.languages.python.kinds import has_script_header, is_test, own_requirement
from reflect_lsp.languages.python.syntax.answers import GRAMMAR
from reflect_lsp.languages.python.syntax.grammar import SOURCES
from reflect_lsp.languages.python.tools.cell_scripts import has_magics, without_idioms
from reflect_lsp.languages.python.tools.credibility import (
    IMPORT_CODES,
    stub_notes,
    with_missing_packages,
    without_installed_names,
)
from reflect_lsp.languages.python.tools.ruff import run_ruff
from reflect_lsp.languages.python.tools.ruff_config import RuffConfig, RuffConfigs
from reflect_lsp.languages.python.tools.siblings import Siblings
from reflect_lsp.languages.python.tools.silencing import silences
from reflect_lsp.languages.python.tools.ty import CheckoutTy, Ty, TyOptions
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.revision import Revision, Tree
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_USUAL = TyOptions()
_MOST_SERVERS = 4


class PythonToolchain(Toolchain):
    install_advice = "Install them, or name the project's environment with the `python` setting"

    def __init__(self, setup: Setup, title: str) -> None:
        super().__init__(setup, title)
        self._environment = find_environment(setup.root, setup.settings.python)
        self._ruff_configs = RuffConfigs(setup.files)
        self._servers: dict[tuple[Tree, TyOptions], Ty] = {}
        """ty reads imports from the disk, so each tree has its own."""
        self._ty_notes: dict[str, None] = {}

    @staticmethod
    def reads(path: Path) -> bool:
        return path.suffix.lower() in (*SOURCES, ".toml", ".typed")

    @property
    def notes(self) -> Sequence[str]:
        return [*self._ruff_configs.notes, *self._ty_notes]

    def judges(self, snapshot: Snapshot) -> bool:
        return True

    async def analyse(
        self, tool: str, revision: Revision, snapshots: Sequence[Snapshot], change: ChangeOf
    ) -> Diagnostics:
        results = await self._as_modules(tool, revision, snapshots, change)
        for snapshot, result in zip(snapshots, results, strict=True):
            if isinstance(result, list) and has_magics(snapshot, result):
                name = snapshot.path.name if snapshot.path else "This buffer"
                self._ty_notes[
                    f"{name} is checked only in part, because the tools cannot read its magics"
                ] = None
        return [
            without_idioms(snapshot, result) if isinstance(result, list) else result
            for snapshot, result in zip(snapshots, results, strict=True)
        ]

    async def _as_modules(
        self, tool: str, revision: Revision, snapshots: Sequence[Snapshot], change: ChangeOf
    ) -> Diagnostics:
        results = await (
            self._by_ty(revision, snapshots, change) if tool == "ty" else self._by_ruff(snapshots)
        )
        return await without_installed_names(results, revision, self._setup.root)

    def silences(
        self, snapshot: Snapshot, span: Span, codes: Codes, diagnostic: Diagnostic | None, tool: str
    ) -> bool:
        return silences(
            self._ruff_config(snapshot), snapshot, span, codes, diagnostic if tool == "ruff" else None
        )

    async def definitions(
        self, revision: Revision, sites: Sequence[tuple[Snapshot, Span]]
    ) -> Sequence[Sequence[tuple[Path, int]]]:
        ty, checkout = await self.ty_for(revision), await revision.materialized(self.reads)
        beside = [buffer for buffer in revision.buffers.values() if buffer.grammar is GRAMMAR]
        found = await ty.definitions(sites, beside)
        return [[(checkout.origin(path), line) for path, line in places] for places in found]

    def libraries(self, snapshot: Snapshot) -> list[Path]:
        folders = package_folders(self._environment.resolve()) if self._environment else []
        return [folder for folder in folders if folder == folder.resolve()]

    def version(self, snapshot: Snapshot) -> str:
        minor = self._ruff_config(snapshot).minor
        return f"Python 3.{minor} and later" if minor else "Python 3"

    def compile_error(self, snapshot: Snapshot) -> str | None:
        """Python's compiler knows a few rules that ruff does not, but no syntax newer than itself."""
        can_judge = (self._ruff_config(snapshot).minor or 0) <= sys.version_info.minor
        return _compiler_error(snapshot) if can_judge else None

    def files_changed(self, paths: Sequence[Path]) -> None:
        for server in self._servers.values():
            server.files_changed(paths)

    def watched(self) -> list[Path]:
        # ty sees a newly installed package only after a restart.
        packages = package_folders(self._environment) if self._environment else []
        return [self._setup.root / "ty.toml", self._setup.root / ".venv", *packages]

    async def rest(self, revision: Revision | None = None) -> None:
        for (tree, _), server in list(self._servers.items()):
            if revision is None or tree == revision.tree:
                await server.close()

    async def ty_for(self, revision: Revision, options: TyOptions = _USUAL) -> Ty:
        """Raises ToolError."""
        checkout, key = await revision.materialized(self.reads), (revision.tree, options)
        if key not in self._servers:
            arguments = self._setup.root, self._environment, self._setup.codes.get("ty", ()), options
            self._servers[key] = Ty(*arguments) if checkout.is_work_tree else CheckoutTy(checkout, *arguments)
        return self._servers[key]

    def _ruff_config(self, snapshot: Snapshot) -> RuffConfig:
        config = self._ruff_configs.for_folder(snapshot.path.parent if snapshot.path else self._setup.root)
        return config.for_file(snapshot.path, own_requirement(snapshot))

    async def _by_ty(
        self, revision: Revision, snapshots: Sequence[Snapshot], change: ChangeOf
    ) -> Diagnostics:
        root = self._setup.root
        siblings = Siblings(revision, root, package_folders(self._environment) if self._environment else [])
        groups: dict[TyOptions, list[Snapshot]] = defaultdict(list)
        for snapshot in snapshots:
            minor = self._ruff_config(snapshot).minor
            # ty reads a script's header itself.
            is_usual = minor == self._ruff_configs.for_folder(root).minor or has_script_header(snapshot)
            groups[TyOptions(siblings.first_folder(snapshot), None if is_usual else minor)].append(snapshot)
        beside = [buffer for buffer in revision.buffers.values() if buffer.grammar is snapshots[0].grammar]
        results: dict[Snapshot, list[Diagnostic] | ToolError] = {}
        for options, group in groups.items():
            ty = await self.ty_for(revision, options)
            results.update(zip(group, await ty.check(group, beside), strict=True))
            self._ty_notes.update(dict.fromkeys([*ty.notes, *stub_notes(ty.unstubbed)]))
            if options != _USUAL and len(self._servers) > _MOST_SERVERS:
                await ty.rest()
        for snapshot, result in results.items():
            if not isinstance(result, ToolError) and any(found.code in IMPORT_CODES for found in result):
                results[snapshot] = await with_missing_packages(result, snapshot.path, root, await change())
        return [results[snapshot] for snapshot in snapshots]

    async def _by_ruff(self, snapshots: Sequence[Snapshot]) -> Diagnostics:
        # ruff wants at least one rule, even where only its syntax errors are of use.
        codes = [code for code in self._setup.codes.get("ruff", ()) if code != PARSE_ERROR] or ["F701"]
        groups: dict[tuple[str, ...], list[Snapshot]] = defaultdict(list)
        for snapshot in snapshots:
            groups[self._ruff_config(snapshot).options].append(snapshot)
        results: dict[Snapshot, list[Diagnostic] | ToolError] = {}
        for options, group in groups.items():
            found = await run_ruff(group, codes, options)
            for snapshot, result in zip(group, found, strict=True):
                if result and not isinstance(result, ToolError):
                    from reflect_lsp.languages.python.tools.doubts.handlers import filter_by_syntax

                    result = filter_by_syntax(snapshot, result, is_test(snapshot, self._setup.root))
                results[snapshot] = result
        return [results[snapshot] for snapshot in snapshots]


def _compiler_error(snapshot: Snapshot) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(snapshot.text, "<candidate>", "exec", dont_inherit=True)
    except SyntaxError as error:
        return f"line {error.lineno} of the result: {error.msg}"
    except (ValueError, RecursionError, MemoryError):
        return "Python cannot compile the result"
    return None
