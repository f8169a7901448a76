"""Defines TypeScript as a language: how its compiler is found, and which files a change can break."""

import os
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import MappingProxyType

from reflect_lsp.languages import Edits, Language, is_test_path, reachable
from reflect_lsp.languages.servers.toolchain import Executable, NoServerError, ServerToolchain
from reflect_lsp.languages.typescript import packages
from reflect_lsp.languages.typescript.grammar import GRAMMAR, is_javascript
from reflect_lsp.languages.typescript.tsc import Tsc
from reflect_lsp.processes import ToolError, run
from reflect_lsp.repo import Checkout, Revision
from reflect_lsp.settings.places import up_to_repository
from reflect_lsp.text import Snapshot
from reflect_lsp.text.spans import merged

_OLDEST = 7
_INSTALL = f"`npm install --global typescript@{_OLDEST}`"
_NATIVE = ("@typescript/typescript-*/lib/tsc", "@typescript/native-preview-*/lib/tsgo")
_TYPES = "[(type_annotation) (as_expression) (non_null_expression) (satisfies_expression)] @type"
_TYPED_BODIES = "(_ return_type: (_) body: (_) @body)"
_SPECIFIER = re.compile(rb"""(?:from|import|require|path *=)(?:[\s(]|/\*.*?\*/)*+(["'`])(?=(.*?[^\\\n])\1)""")
_DECLARES_FOR_ALL = re.compile(rb"declare +(?:global|module)\b|export as namespace\b")
_SETTINGS = re.compile(r"package\.json|[jt]sconfig.*\.json")
_ENTRY = re.compile(r'"([^"\r\n]+)"\s*:\s*("[^"\r\n]*"|\[[^]]*\])')


class TypeScriptToolchain(ServerToolchain):
    install_advice = "Install the project's dependencies, as with `npm ci`"

    @staticmethod
    def reads(path: Path) -> bool:
        return path.suffix.lower() in (*packages.SUFFIXES, ".json")

    async def find(self) -> Executable:
        """Takes the user's choice, else the project's own compiler if that may run, else one on PATH."""
        folders = up_to_repository(self._setup.root)
        own = [path for folder in folders for path in _native_in(folder / "node_modules")]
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
        return [self._setup.root / "node_modules", *self._setup.root.glob("*/node_modules")]

    async def _new_server(self, checkout: Checkout, variant: None) -> Tsc:
        assert self._program is not None
        if not checkout.is_work_tree:
            packages.lend_packages(checkout)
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
    settings_files = MappingProxyType({"tsc": r"[jt]sconfig.*\.json"})
    test_files = r"(?i)(.*[._-])?(tests?|spec|test-d|bench|stories|cy|e2e)\.\w+|test[._-].*|setupTests\.\w+"
    test_folders = r"(?i)_*(tests?|specs?|mocks|fixtures|e2e|cypress|test-d)_*|\w+[_-]tests|test[_-]\w+"
    data_suffixes = (".json",)

    def package_of(self, head: Revision, folder: Path) -> tuple[Path, str] | None:
        for top in (above for above in (folder, *folder.parents) if above.is_relative_to(head.top)):
            if manifest := head.read(top / packages.MANIFEST):
                name = re.search(rb'"name"\s*:\s*"([^"]+)"', manifest)
                return top, os.fsdecode(name[1]) if name else top.name
        return None

    async def reverse_dependencies(self, head: Revision, edits: Edits) -> set[Path]:
        """Finds the files that import a change, at any remove."""
        changed = {path: versions for path, versions in edits.items() if not _is_unseen(*versions)}
        if not changed:
            return set()
        graph = _ImportGraph(head, await head.files(head.top, lambda grammar: grammar is GRAMMAR), edits)
        start = set(changed)
        for path, versions in changed.items():
            texts = (version.data for version in versions if version and version.grammar is GRAMMAR)
            if any(map(_is_global, texts)):
                # The settings of any package may take in a declaration file.
                start.update(graph.under(head.top) if ".d." in path.name else [graph.manifest(path.parent)])
        return set(reachable(start, graph.importers))


def _is_global(data: bytes) -> bool:
    """Tells whether a file declares names that others use without importing it."""
    return bool(_DECLARES_FOR_ALL.search(data) or not packages.IS_MODULE.search(data))


def _is_unseen(before: Snapshot | None, after: Snapshot | None) -> bool:
    """Tells whether an edit lies within the bodies of functions that declare their results."""
    return bool(before and after and after.grammar is GRAMMAR and _interface(before) == _interface(after))


def _interface(snapshot: Snapshot) -> list[object]:
    functions = () if snapshot.syntax.has_error() else snapshot.syntax.matches(_TYPED_BODIES)
    bodies = merged(function["body"] for function in functions)
    return [snapshot.path, *map(snapshot.slice, snapshot.span.gaps(bodies))]


class _ImportGraph:
    """Knows who imports each module. A module is named by its path without `index` and without a suffix.

    Imports are read from the text, and one that could mean several files counts for each. An import of a package,
    by its name or by a path from outside, counts for all of its files.
    """

    def __init__(self, head: Revision, paths: list[Path], edits: Edits) -> None:
        """`paths` are the source files, in order."""
        self._head, self._paths, self._edits = head, paths, edits
        self._importers: dict[str, set[Path]] = defaultdict(set)
        self._ambient: set[Path] = set()
        self._package = cache(lambda folder: LANGUAGE.package_of(head, folder) or (head.top, head.top.name))
        self._aliases = cache(self._find_aliases)
        self._names = cache(self._find_names)
        meanings = cache(lambda *import_: list(self._meanings(*import_)))
        for folder in {path.parent for path in (*paths, *edits)}:
            self._aliases(folder)
        for path in paths:
            data, folder = head.read(path) or b"", path.parent
            if (b"declare " in data or ".d." in path.name) and _is_global(data):
                self._ambient.add(path)
            for _, specifier in set(_SPECIFIER.findall(data)):
                for module in meanings(folder, os.fsdecode(specifier).replace("\\", "")):
                    self._importers[module].add(path)

    def importers(self, path: Path) -> Iterator[Path]:
        package = self._package(path.parent)[0]
        modules = [_module(path), f"{package}:{GRAMMAR.module_name(path)}"]
        if not self._is_private(path, package):
            modules += (_module(package), *self._names(package))
        for module in modules:
            yield from self._importers.pop(module, ())
        if _SETTINGS.fullmatch(path.name):
            yield from self.under(path.parent)
        elif path in self._ambient:
            yield self.manifest(package)

    def manifest(self, folder: Path) -> Path:
        """Returns the package.json around a folder, which stands for all that its package declares."""
        return self._package(folder)[0] / packages.MANIFEST

    def under(self, folder: Path) -> list[Path]:
        paths, depth = self._paths, len(folder.parts)
        start = bisect_left(paths, folder.parts, key=lambda path: path.parts)
        return paths[start : bisect_right(paths, folder.parts, key=lambda path: path.parts[:depth])]

    def _find_names(self, package: Path) -> set[str]:
        """Names a package and those around it. An inner package.json may only say which kind of module it holds."""
        outer = (above for above in (package, *package.parents) if above.is_relative_to(self._head.top))
        return {self._package(above)[1] for above in outer}

    def _is_private(self, path: Path, package: Path) -> bool:
        """Returns True for a test that exports nothing, and so is of no use to another package."""
        is_test = is_test_path(path, package, LANGUAGE.test_files, LANGUAGE.test_folders)
        if path.suffix == ".json" or not is_test:
            return False
        versions = (version.data for version in self._edits.get(path, ()) if version)
        return not any(b"export" in data for data in (self._head.read(path) or b"", *versions))

    def _meanings(self, folder: Path, specifier: str) -> Iterator[str]:
        package = self._package(folder)[0]
        if specifier.startswith("."):
            targets = [os.path.join(folder, specifier)]
        else:
            yield _module(package) if specifier.startswith("#") else packages.package_name(specifier)
            # Within a package the last word is enough, since `baseUrl` may give it more aliases.
            yield f"{package}:{GRAMMAR.module_name(Path(specifier))}"
            fitting = (alias for alias in self._aliases(folder) if specifier.startswith(alias[0]))
            targets = [target.replace("*", specifier.removeprefix(prefix)) for prefix, target in fitting]
        for target in map(os.path.normpath, targets):
            yield _module(target)
            if not target.startswith(os.path.join(package, "")):
                yield _module(self._package(Path(target))[0])

    def _find_aliases(self, folder: Path) -> list[tuple[str, str]]:
        """Reads the settings in and above a folder. Returns the start of each alias, with the path that it means."""
        if not folder.is_relative_to(self._head.top):
            return []
        found = list(self._aliases(folder.parent)) if folder != folder.parent else []
        for file in (file for file in self._head.tree.children(folder) if _SETTINGS.fullmatch(file.name)):
            for key, value, target in self._entries(file):
                if file.name == packages.MANIFEST:
                    found += [(key.partition("*")[0], target)] if value.startswith("./") else []
                elif key in ("extends", "types"):
                    module = _module(target) if value[0] == "." else packages.package_name(value)
                    self._importers[module].add(file)
                elif key in ("files", "include"):
                    self._importers[_module(self.manifest(Path(target)))].add(file)
                elif key != "references":
                    found.append((key.partition("*")[0], target))
                elif value.endswith(".json"):
                    self._importers[_module(target)].add(file)
        return found

    def _entries(self, settings: Path) -> Iterator[tuple[str, str, str]]:
        """Yields each key of some settings and of those that they extend, with a value and the path it would mean."""
        files = [settings]
        for file in files:
            for key, values in _ENTRY.findall(os.fsdecode(self._head.read(file) or b"")):
                for value in re.findall(r'"([^"]+)"', values):
                    path = os.path.join(file.parent, value.replace("${configDir}", str(settings.parent)))
                    yield key, value, os.path.normpath(path)
                    base = packages.extended(file, value) if key == "extends" else None
                    if base and base.resolve() not in files:
                        files.append(base.resolve())  # reflect: ignore[mutated-while-iterating]


def _module(path: str | Path) -> str:
    folder, name = os.path.split(path)
    stem = name.partition(".")[0] or name
    return _module(folder) if stem == "index" else os.path.join(folder, stem)


LANGUAGE = TypeScript(GRAMMAR)
