"""Defines Python as a language, and its toolchain: ruff and ty."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from reflect_lsp.findings import Candidate, Declined, Finding
from reflect_lsp.languages import Codes, Diagnostic, Diagnostics, Edits, Language, Pass, Proof, Setup, grouped
from reflect_lsp.languages.python import environment
from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.languages.python.nodes import SOURCES, root_of
from reflect_lsp.languages.python.tools.handlers import weigh_by_syntax
from reflect_lsp.languages.python.tools.kinds import has_script_header, idioms_of, is_test
from reflect_lsp.languages.python.tools.nodes import SourceFile
from reflect_lsp.languages.python.tools.ruff import RuffConfig, RuffConfigs, run_ruff
from reflect_lsp.languages.python.tools.ty import ImportPaths, Ty, TyOptions, ty_inputs
from reflect_lsp.languages.servers.toolchain import LspToolchain
from reflect_lsp.languages.syntax.nodes import node_at, text_of
from reflect_lsp.repo import Checkout, Revision
from reflect_lsp.text import Edit, Patch, Snapshot, Span
from reflect_lsp.text.spans import trimmed

_NO_UNDERSCORE = re.compile("(Undefined name|Name) `_`")
_INSTALLS = re.compile(rb"\.install\(|builtins(\.__dict__\[.|\.)_\b")
# Importing these does something, and a variable is likelier to be meant.
_NOT_LIBRARIES = frozenset({"this", "antigravity"})


class PythonToolchain(LspToolchain):
    install_advice = "Install them, or name the project's environment with the `python` setting"

    def __init__(self, setup: Setup, title: str) -> None:
        super().__init__(setup, title)
        self._environment = environment.find_environment(setup.root, setup.settings.python)
        self._ruff_configs = RuffConfigs(setup.files, self._notes)

    @staticmethod
    def reads(path: Path) -> bool:
        return path.suffix.lower() in (*SOURCES, ".toml", ".typed")

    async def analyse(self, tool: str, snapshots: Sequence[Snapshot], review: Pass) -> Diagnostics:
        results = await self._credible(tool, snapshots, review)
        for snapshot, found in results.items():
            if isinstance(found, list) and found and (idioms := idioms_of(snapshot)):
                results[snapshot] = [one for one in found if not idioms.allows(one)]
                if any(idioms.is_about_a_magic(one) and idioms.allows(one) for one in found):
                    name = snapshot.path.name if snapshot.path else "This buffer"
                    note = f"{name} is checked only in part, because the tools cannot read its magics"
                    self._notes[note] = None
        return results

    def silences(self, snapshot: Snapshot, span: Span, codes: Codes, found: Diagnostic | None) -> bool:
        return self._ruff_config(snapshot).silences(snapshot, span, codes, found)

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

    async def _credible(self, tool: str, snapshots: Sequence[Snapshot], review: Pass) -> Diagnostics:
        asked = super().analyse(tool, snapshots, review) if tool == "ty" else self._by_ruff(snapshots)
        results = await asked
        claims = {snapshot: found for snapshot, found in results.items() if isinstance(found, list)}
        lacks_it = any(_NO_UNDERSCORE.match(one.message) for found in claims.values() for one in found)
        has_underscore = lacks_it and await self._has_underscore(review.head)
        for snapshot, found in claims.items():
            kept = (one for one in found if not (has_underscore and _NO_UNDERSCORE.match(one.message)))
            results[snapshot] = [one for one in kept if one.certainty != "false"]
        return results

    async def _by_ruff(self, snapshots: Sequence[Snapshot]) -> Diagnostics:
        results: Diagnostics = {}
        for options, group in grouped(snapshots, lambda one: self._ruff_config(one).options_for(one)).items():
            results |= await run_ruff(group, self._setup.codes.get("ruff", ()), options)
        for snapshot, found in results.items():
            if isinstance(found, list) and found:
                file, in_test = SourceFile(snapshot.data), is_test(snapshot, self._setup.root)
                results[snapshot] = [weigh_by_syntax(file, one, in_test) for one in found]
        return results

    async def _has_underscore(self, revision: Revision) -> bool:
        """Tells whether the project calls `gettext.install`, which makes `_` a built-in name for every module."""
        paths = await revision.mentioning(self._setup.root, ["gettext"])
        return any(_INSTALLS.search(revision.read(path) or b"") for path in paths)


class Python(Language):
    toolchain = PythonToolchain
    analysers = MappingProxyType({"ty": "types", "ruff": "lint"})
    settings_files = MappingProxyType({"ty": r"(ty|pyproject)\.toml", "ruff": r"(\.?ruff|pyproject)\.toml"})

    def is_test(self, snapshot: Snapshot, root: Path) -> bool:
        return is_test(snapshot, root)

    async def reverse_dependencies(self, head: Revision, edits: Edits) -> set[Path] | None:
        from reflect_lsp.languages.python.tools.dependents import reverse_dependencies

        for before, after in edits.values():
            # Every module may count on the `_` that it installed.
            if before and _INSTALLS.search(before.data) and not (after and _INSTALLS.search(after.data)):
                return None
        return await reverse_dependencies(head, edits)

    def candidates(self, finding: Finding) -> Iterator[Candidate]:
        if proposal := finding.proposal:
            edits = (trimmed(finding.snapshot.data, edit) for edit in proposal.edits)
            proposal = replace(proposal, patch=Patch.of(finding.snapshot, edits))
            if finding.rule == "mutable-default" and (
                widened := _with_optional_annotation(finding, proposal)
            ):
                yield widened
            yield proposal
        if finding.rule == "undefined-name":
            for statement in _imports_for(finding):
                patch = Patch.of(finding.snapshot, finding.snapshot.syntax.with_imports([], [statement]))
                yield Candidate(patch, f"Add `{statement}`", "template")

    async def proof(self, finding: Finding, head: Revision, root: Path) -> Proof | Declined:
        from reflect_lsp.languages.python.repair.proofs import proof

        return await proof(finding, head, root)


def _imports_for(finding: Finding) -> Iterator[str]:
    name = finding.snapshot.slice(finding.span)
    if name not in sys.stdlib_module_names or name in _NOT_LIBRARIES:
        return
    after = finding.snapshot.data[finding.span.end : finding.span.end + 1]
    if after == b".":
        yield f"import {name}"
    # `datetime.now()` and `pprint(…)` want the member of that name. The type check tells which is meant.
    if after in (b".", b"("):
        yield f"from {name} import {name}"


def _with_optional_annotation(finding: Finding, proposal: Candidate) -> Candidate | None:
    """ruff makes a mutable default None and leaves the annotation saying that it cannot be.

    Where the project's Python has no `|` between types, the `types` check rejects this.
    """
    parent = node_at(root_of(finding.snapshot), finding.span).parent
    hint = parent.child_by_field_name("type") if parent and parent.type.endswith("parameter") else None
    if hint is None or re.search(r"\b(None|Optional|Any|object)\b(?!\])|[\"']", text_of(hint)):
        return None
    widening = Edit(Span(hint.end_byte, hint.end_byte), " | None")
    return replace(proposal, patch=Patch.of(finding.snapshot, sorted((*proposal.edits, widening))))


LANGUAGE = Python(GRAMMAR)
