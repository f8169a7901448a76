"""Defines TypeScript as a language, and its toolchain."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from types import MappingProxyType

from reflect_lsp.languages import Edits, Language
from reflect_lsp.languages.servers.toolchain import Executable, NoServerError, ServerToolchain
from reflect_lsp.languages.typescript import dependents
from reflect_lsp.languages.typescript.grammar import GRAMMAR, is_javascript
from reflect_lsp.languages.typescript.packages import SUFFIXES, lend_packages
from reflect_lsp.languages.typescript.tsc import Tsc
from reflect_lsp.processes import ToolError, run
from reflect_lsp.repo import Checkout, Revision
from reflect_lsp.settings.files import Files, tool_table
from reflect_lsp.settings.places import up_to_repository
from reflect_lsp.text import Snapshot

_OLDEST = 7
_INSTALL = f"`npm install --global typescript@{_OLDEST}`"
_NATIVE = ("@typescript/typescript-*/lib/tsc", "@typescript/native-preview-*/lib/tsgo")
_TYPES = "[(type_annotation) (as_expression) (non_null_expression) (satisfies_expression)] @type"


class TypeScriptToolchain(ServerToolchain):
    install_advice = "Install the project's dependencies, as with `npm ci`"

    @staticmethod
    def reads(path: Path) -> bool:
        return path.suffix.lower() in (*SUFFIXES, ".json")

    async def find(self) -> Executable:
        """Takes the user's choice, else the project's own compiler if that may run, else one on PATH."""
        own = [
            p for folder in up_to_repository(self._setup.root) for p in _native_in(folder / "node_modules")
        ]
        allowed, named = list(filter(self._may_run, own)), self._setup.settings.tsc
        found = [self._chosen(named)] if named else [*allowed, *self._on_path("tsc"), *self._on_path("tsgo")]
        too_old, deaths = list[str](), list[str]()
        for path in map(_native, found):
            try:
                # A version manager's shim would take its orders from the project's folder.
                finished = await run([str(path), "--version"], cwd=Path(path.anchor), timeout=30)
            except ToolError as error:
                deaths.append(str(error))
                continue
            version = re.search(r"Version ((\d+)\.\S+)", finished.output.decode(errors="replace"))
            if version and int(version[2]) >= _OLDEST:
                return Executable(path, version[1])
            if version:
                too_old.append(f"{path} is TypeScript {version[1]}, which is too old for `--lsp`")
            else:
                deaths.append(f"{path} does not start ({finished.complaint})")
        if deaths:
            raise ToolError(deaths[0])
        other = "; the project's own needs permission to run code (--run)" if own != allowed else ""
        raise NoServerError(f"{next(iter(too_old), 'tsc is not on PATH')}; install it with {_INSTALL}{other}")

    def version(self, snapshot: Snapshot) -> str:
        return "JavaScript" if is_javascript(snapshot) else "TypeScript"

    def compile_error(self, snapshot: Snapshot) -> str | None:
        """The grammar reads JavaScript as TSX, and so lets types through."""
        if is_javascript(snapshot) and not self.judges(snapshot) and any(snapshot.syntax.matches(_TYPES)):
            return "the result holds types, which JavaScript does not have"
        return super().compile_error(snapshot)

    def libraries(self, snapshot: Snapshot) -> list[Path]:
        above = up_to_repository(snapshot.path.parent if snapshot.path else self._setup.root)
        folders = (folder / "node_modules" for folder in above)
        return [folder for folder in folders if folder.is_dir() and folder == folder.resolve()]

    def watched(self) -> list[Path]:
        root = self._setup.root
        return [root / "node_modules", *root.glob("*/node_modules")]

    async def _new_server(self, checkout: Checkout, variant: None) -> Tsc:
        assert self._program is not None
        if not checkout.is_work_tree:
            lend_packages(checkout)
        return Tsc(self._setup.root, checkout, self._program.path)


def _native(script: Path) -> Path:
    """Finds the compiler behind npm's `tsc`. That is a script, which the compiler would outlive."""
    real = Path(os.path.realpath(script))
    package = real.parent.parent if real.parent.name == "bin" else real.parent / "node_modules" / "typescript"
    if not (package / "lib" / "getExePath.js").exists():
        return script
    folders = (package / "node_modules", *(p for p in package.parents if p.name == "node_modules"))
    return next((path for folder in folders for path in _native_in(folder)), script)


def _native_in(modules: Path) -> Iterator[Path]:
    suffix = ".exe" if os.name == "nt" else ""
    # pnpm keeps a package's dependencies beside the folder that its link leads to.
    for folder in (modules, Path(os.path.realpath(modules / "typescript")).parent):
        for pattern in _NATIVE:
            yield from sorted(folder.glob(pattern + suffix))


class TypeScript(Language):
    toolchain = TypeScriptToolchain
    analysers = MappingProxyType({"tsc": "types"})
    test_files, test_folders = dependents.TEST_FILES, dependents.TEST_FOLDERS
    data_suffixes = (".json",)

    def package_of(self, head: Revision, folder: Path) -> tuple[Path, str] | None:
        return dependents.package_of(head, folder)

    def tool_settings(self, path: Path, files: Files) -> object:
        return tool_table(path, files, "tsc") if path.match("[jt]sconfig*.json") else None

    async def reverse_dependencies(self, head: Revision, edits: Edits) -> set[Path]:
        return await dependents.reverse_dependencies(head, edits)


LANGUAGE = TypeScript(GRAMMAR)
