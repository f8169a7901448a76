"""tsc, for one project: finding a compiler that has a language server, and which of its claims hold."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from reflect_lsp.languages import ChangeOf, Diagnostics, Setup
from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.languages.servers.checker import Checker
from reflect_lsp.languages.servers.toolchain import (
    Executable,
    NoServerError,
    ServerToolchain,
    chosen,
    may_run,
    on_path,
)
from reflect_lsp.languages.typescript.credibility import NO_EXPORT, NO_MODULE, UNDEFINED, specifier_of
from reflect_lsp.languages.typescript.grammar import is_javascript
from reflect_lsp.languages.typescript.packages import lend_packages
from reflect_lsp.languages.typescript.tsc import Tsc
from reflect_lsp.processes import ToolError, run
from reflect_lsp.repo.places import Checkout
from reflect_lsp.repo.revision import Revision
from reflect_lsp.settings.places import up_to_repository
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.words import whole_words

_SUFFIXES = frozenset({".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs"})
_ASSET = re.compile(
    r".*(?:[?!:]|\.(?:s?css|less|svg|png|jpe?g|gif|webp|vue|svelte|astro|mdx?|html|wasm|node|txt)$)"
)
_STAND_IN = re.compile(r'"\*\.\w+"')
"""As in `declare module "*.svelte"`, which says the same of every component."""
_EXPORTS_A_COMPONENT = re.compile(rb"""export (?:type )?\* from ["']([^"']+\.(?:svelte|vue|astro))["']""")
_TYPES = "[(type_annotation) (as_expression) (non_null_expression) (satisfies_expression)] @type"
_BUILT = re.compile(r"\b(?:dist|build|generated|gen)\b|[$+]types|_generated")
_OLDEST = 7
_INSTALL = f"`npm install --global typescript@{_OLDEST}`"
_NATIVE = ("@typescript/typescript-*/lib/tsc", "@typescript/native-preview-*/lib/tsgo")


class TypeScriptToolchain(ServerToolchain):
    install_advice = "Install the project's dependencies, as with `npm ci`"

    @staticmethod
    def reads(path: Path) -> bool:
        return path.suffix.lower() in (*_SUFFIXES, ".json")

    async def find(self) -> Executable:
        return await find_compiler(self._setup)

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

    async def analyse(
        self, tool: str, revision: Revision, snapshots: Sequence[Snapshot], change: ChangeOf
    ) -> Diagnostics:
        """An old build also hides faults, so it is worth a note even where tsc says nothing."""
        results = await super().analyse(tool, revision, snapshots, change)
        self._unseen |= {s.path: why for s in snapshots if (why := self._typed_from_a_build(s, revision))}
        return results

    async def _server(self, program: Executable, checkout: Checkout) -> Checker:
        if not checkout.is_work_tree:
            lend_packages(checkout)
        return Tsc(program.path, self._setup.root, checkout)

    async def _filter_diagnostics(
        self, found: list[Diagnostic], snapshot: Snapshot, revision: Revision, change: ChangeOf
    ) -> list[Diagnostic]:
        kept = []
        for one in found:
            if one.code in UNDEFINED and not one.is_certain and await _is_the_projects(one, snapshot, change):
                one = replace(one, standing="sure", is_certain=True)
            if reason := await self._why_unseen(one, snapshot, revision):
                self._unseen[snapshot.path] = reason
                continue
            is_own_module = one.code in NO_MODULE and not one.missing_package
            if not (is_own_module and await _may_exist(specifier_of(one), snapshot, revision)):
                kept.append(one)
        return kept

    async def _why_unseen(self, one: Diagnostic, snapshot: Snapshot, revision: Revision) -> str | None:
        """For a name that is said to be missing from a module which tsc does not see as it is."""
        name = snapshot.slice(one.span)
        if _STAND_IN.search(one.message) or (
            one.code in NO_EXPORT and await _is_a_components(name, revision)
        ):
            return "tsc cannot see what a component exports"
        return (
            self._typed_from_a_build(snapshot, revision)
            if one.code in NO_EXPORT and not specifier_of(one).startswith(".")
            else None
        )

    def _typed_from_a_build(self, snapshot: Snapshot, revision: Revision) -> str | None:
        server = self._servers.get(revision.tree)
        built = sorted(server.built_members) if isinstance(server, Tsc) else []
        used = (member for member in built if re.search(rf"""["']{re.escape(member)}["'/]""", snapshot.text))
        return next((f"`{member}` is typed from its last build" for member in used), None)


async def _is_a_components(name: str, revision: Revision) -> bool:
    """A module passes on all the exports of a component that holds the name."""
    for path in await revision.files(revision.top, lambda grammar: grammar.name == "typescript"):
        for specifier in _EXPORTS_A_COMPONENT.findall(revision.read(path) or b""):
            component = revision.read(Path(os.path.normpath(path.parent / os.fsdecode(specifier))))
            if whole_words(component or b"", [name.encode()]):
                return True
    return False


async def _is_the_projects(one: Diagnostic, snapshot: Snapshot, change: ChangeOf) -> bool:
    """The name is no global: a file of the project exports it, or this one had it before the change."""
    if one.fix and ' from ".' in one.fix.title:
        return True
    before = (await change()).before(snapshot.path)
    if before is None or before.data == snapshot.data:
        return False
    name, symbol = snapshot.slice(one.span), snapshot.unit_at(one.span.start).symbol
    units = [unit for unit in before.units if unit.symbol == symbol and unit.kind == "function"]
    local = {n for unit in units for s in before.syntax.statements_in(unit.span) for n in s.binds}
    local.update(n for unit in units for f in before.syntax.functions_in(unit.span) for n in f.parameters)
    return name in local or name in before.syntax.module_names()


async def _may_exist(specifier: str, snapshot: Snapshot, revision: Revision) -> bool:
    """A bundler loads it, or a build writes it, or it is there and only this compiler cannot follow."""
    if _ASSET.match(specifier) or _BUILT.search(specifier) or snapshot.path is None:
        return True
    if not specifier.startswith("."):
        return False
    target = Path(os.path.normpath(snapshot.path.parent / specifier))
    stem = target.stem if target.suffix in _SUFFIXES else target.name
    siblings = revision.tree.children(target.parent) if target.is_relative_to(revision.top) else []
    if any(
        other.name == stem or other.name.startswith(f"{stem}.")
        for other in siblings
        if _may_load(other, revision)
    ):
        return True
    return bool(await revision.withheld([target, target.with_name(f"{stem}.ts"), target / "index.ts"]))


def _may_load(path: Path, revision: Revision) -> bool:
    if revision.tree.is_folder(path):
        return any(child.stem in ("index", "package") for child in revision.tree.children(path))
    return not re.search(r"\.(test|spec|stories|s?css|md|snap)\b", path.name)


async def find_compiler(setup: Setup) -> Executable:
    """The user's choice, else the project's own if that may run, else one on PATH.

    Raises NoServerError, and ToolError where all that there is dies as it starts.
    """
    own = [p for folder in up_to_repository(setup.root) for p in _native_in(folder / "node_modules")]
    allowed = [path for path in own if may_run(path, setup)]
    named = setup.settings.tsc
    found = [chosen(named, setup)] if named else [*allowed, *on_path("tsc", setup), *on_path("tsgo", setup)]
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


def _native(script: Path) -> Path:
    """npm's `tsc` is a script that starts the compiler, which would then outlive it."""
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
