"""Defines Python as a language, and its toolchain: ruff and ty."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import MappingProxyType
from weakref import WeakKeyDictionary

from reflect_lsp.findings import Candidate, Finding
from reflect_lsp.jobs import Declined
from reflect_lsp.languages import (
    PARSE_ERROR,
    ChangeOf,
    Codes,
    Diagnostic,
    Diagnostics,
    Edits,
    Language,
    Proof,
    Setup,
    grouped,
)
from reflect_lsp.languages.python import environment
from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.languages.python.kinds import has_script_header, is_test
from reflect_lsp.languages.python.repair.known_fixes import known_fixes
from reflect_lsp.languages.python.syntax.nodes import SOURCES
from reflect_lsp.languages.python.tools.cells import idioms_of
from reflect_lsp.languages.python.tools.handlers import weigh_by_syntax
from reflect_lsp.languages.python.tools.imports import ImportPaths
from reflect_lsp.languages.python.tools.nodes import SourceFile
from reflect_lsp.languages.python.tools.ruff import FILE_NAMES, RuffConfig, RuffConfigs, run_ruff
from reflect_lsp.languages.python.tools.ty import Ty, TyOptions, ty_inputs
from reflect_lsp.languages.servers.toolchain import LspToolchain
from reflect_lsp.processes import ToolError
from reflect_lsp.repo import Checkout, Revision
from reflect_lsp.settings.files import Files, tool_table
from reflect_lsp.text import Snapshot, Span

_NO_UNDERSCORE = re.compile("(Undefined name|Name) `_`")
_INSTALLS = re.compile(rb"\.install\(|builtins(\.__dict__\[.|\.)_\b")


class PythonToolchain(LspToolchain):
    install_advice = "Install them, or name the project's environment with the `python` setting"

    def __init__(self, setup: Setup, title: str) -> None:
        super().__init__(setup, title)
        self._environment = environment.find_environment(setup.root, setup.settings.python)
        self._ruff_configs = RuffConfigs(setup.files)
        self._notes: dict[str, None] = {}
        self._underscores: WeakKeyDictionary[Revision, bool] = WeakKeyDictionary()

    @staticmethod
    def reads(path: Path) -> bool:
        return path.suffix.lower() in (*SOURCES, ".toml", ".typed")

    @property
    def notes(self) -> Sequence[str]:
        return [*self._ruff_configs.notes, *super().notes, *self._notes]

    async def analyse(
        self, tool: str, revision: Revision, snapshots: Sequence[Snapshot], change: ChangeOf
    ) -> Diagnostics:
        asked = (
            super().analyse(tool, revision, snapshots, change) if tool == "ty" else self._by_ruff(snapshots)
        )
        return [
            await self._credible(revision, snapshot, found) if isinstance(found, list) and found else found
            for snapshot, found in zip(snapshots, await asked, strict=True)
        ]

    def silences(
        self, snapshot: Snapshot, span: Span, codes: Codes, diagnostic: Diagnostic | None, tool: str
    ) -> bool:
        by_ruff = diagnostic if tool == "ruff" else None
        return self._ruff_config(snapshot).silences(snapshot, span, codes, by_ruff)

    def libraries(self, snapshot: Snapshot) -> list[Path]:
        folders = environment.package_folders(self._environment.resolve()) if self._environment else []
        return [folder for folder in folders if folder == folder.resolve()]

    def version(self, snapshot: Snapshot) -> str:
        minor = self._minor(snapshot)
        return f"Python 3.{minor} and later" if minor else "Python 3"

    def compile_error(self, snapshot: Snapshot) -> str | None:
        """Python's compiler knows a few rules that ruff does not, but no syntax newer than itself."""
        if (self._minor(snapshot) or 0) > sys.version_info.minor:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(snapshot.text, "<candidate>", "exec", dont_inherit=True)
        except SyntaxError as error:
            return f"line {error.lineno} of the result: {error.msg}"
        except (ValueError, RecursionError, MemoryError):
            return "Python cannot compile the result"
        return None

    def watched(self) -> list[Path]:
        # ty sees a newly installed package only after a restart.
        return [self._setup.root / "ty.toml", self._setup.root / ".venv", *self._packages]

    async def outside_inputs(self, snapshots: Sequence[Snapshot]) -> list[Path]:
        prefix = self._environment or Path(sys.prefix)
        programs = (Path(environment.bundled_program(name)) for name in ("ruff", "ty"))
        imported = (*environment.package_folders(prefix), *environment.linked_folders(prefix))
        of_ruff = {file for config in set(map(self._ruff_config, snapshots)) for file in config.files}
        return [*programs, *imported, *environment.python_path(), *of_ruff, *ty_inputs(self._setup.root)]

    @property
    def _packages(self) -> list[Path]:
        return environment.package_folders(self._environment) if self._environment else []

    async def _new_server(self, checkout: Checkout, variant: TyOptions | None) -> Ty:
        return Ty(self._setup, checkout, self._environment, variant or TyOptions())

    def _ruff_config(self, snapshot: Snapshot) -> RuffConfig:
        return self._ruff_configs.for_folder(snapshot.path.parent if snapshot.path else self._setup.root)

    def _minor(self, snapshot: Snapshot) -> int | None:
        return self._ruff_config(snapshot).minor_for(snapshot)

    def _variants(self, revision: Revision) -> Callable[[Snapshot], TyOptions | None]:
        paths = ImportPaths(revision, self._setup.root, self._packages)
        usual_minor = self._ruff_configs.for_folder(self._setup.root).minor

        def variant_for(snapshot: Snapshot) -> TyOptions | None:
            minor = self._minor(snapshot)
            # ty reads a script's header itself.
            is_usual = minor == usual_minor or has_script_header(snapshot)
            options = TyOptions(paths.first_folders(snapshot), None if is_usual else minor)
            return None if options == TyOptions() else options

        return variant_for

    async def _by_ruff(self, snapshots: Sequence[Snapshot]) -> Diagnostics:
        # ruff wants at least one rule, even where only its syntax errors are of use.
        codes = [code for code in self._setup.codes.get("ruff", ()) if code != PARSE_ERROR] or ["F701"]
        results: dict[Snapshot, list[Diagnostic] | ToolError] = {}
        for options, group in grouped(snapshots, lambda one: self._ruff_config(one).options_for(one)).items():
            results.update(zip(group, await run_ruff(group, codes, options), strict=True))
        for snapshot, found in results.items():
            if isinstance(found, list) and found:
                file, in_test = SourceFile(snapshot.data), is_test(snapshot, self._setup.root)
                results[snapshot] = [weigh_by_syntax(file, one, in_test) for one in found]
        return [results[snapshot] for snapshot in snapshots]

    async def _credible(
        self, revision: Revision, snapshot: Snapshot, found: list[Diagnostic]
    ) -> list[Diagnostic]:
        underscores = [one for one in found if _NO_UNDERSCORE.match(one.message)]
        if underscores and await self._has_underscore(revision):
            found = [one for one in found if one not in underscores]
        return self._without_idioms(snapshot, [one for one in found if one.certainty != "false"])

    async def _has_underscore(self, revision: Revision) -> bool:
        """Tells whether the project calls `gettext.install`, which makes `_` a built-in name for every module."""
        if revision not in self._underscores:
            paths = await revision.mentioning(self._setup.root, ["gettext"])
            self._underscores[revision] = any(_INSTALLS.search(revision.read(path) or b"") for path in paths)
        return self._underscores[revision]

    def _without_idioms(self, snapshot: Snapshot, found: list[Diagnostic]) -> list[Diagnostic]:
        idioms = idioms_of(snapshot)
        usual = [one for one in found if idioms and idioms.allows(one)]
        if any(one.code == PARSE_ERROR for one in usual):
            # The tools take a bare magic for a syntax error, and then see little else.
            name = snapshot.path.name if snapshot.path else "This buffer"
            self._notes[f"{name} is checked only in part, because the tools cannot read its magics"] = None
        return [one for one in found if one not in usual]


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
