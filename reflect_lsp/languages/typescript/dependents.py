"""Finds the files in which tsc may say something else after a change: those that import it, at any remove.

Imports are read from the text, and one that could mean several files counts for each.
"""

import os
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from reflect_lsp.languages import Edits, is_test_path, reachable
from reflect_lsp.languages.typescript.grammar import GRAMMAR
from reflect_lsp.languages.typescript.packages import MANIFEST, extended, package_name
from reflect_lsp.repo import Revision
from reflect_lsp.text import Snapshot

TEST_FILES = r"(?i)(.*[._-])?(tests?|spec|test-d|bench|stories|cy|e2e)\.\w+|test[._-].*|setupTests\.\w+"
TEST_FOLDERS = r"(?i)_*(tests?|specs?|mocks|fixtures|e2e|cypress|test-d)_*|\w+[_-]tests|test[_-]\w+"
_TYPED_BODIES = "(_ return_type: (_) body: (_) @body)"
_SPECIFIER = re.compile(rb"""(?:from|import|require|path *=)[\s(]*["']([^"'\r\n]+)["']""")
_IS_MODULE = re.compile(rb"(?m)^(?:import|export)\b|\bmodule\.exports\b")
_DECLARES_FOR_ALL = re.compile(rb"declare +(?:global|module)\b|export as namespace\b")
_SETTINGS = re.compile(r"package\.json|[jt]sconfig.*\.json")
_ENTRY = re.compile(r'"([^"\r\n]+)"\s*:\s*("[^"\r\n]*"|\[[^]]*\])')


async def reverse_dependencies(head: Revision, edits: Edits) -> set[Path]:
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


def package_of(head: Revision, folder: Path) -> tuple[Path, str] | None:
    """Returns the folder and the name of the package around a folder."""
    for top in (above for above in (folder, *folder.parents) if above.is_relative_to(head.top)):
        if manifest := head.read(top / MANIFEST):
            name = re.search(rb'"name"\s*:\s*"([^"]+)"', manifest)
            return top, os.fsdecode(name[1]) if name else top.name
    return None


def _is_global(data: bytes) -> bool:
    """Tells whether a file declares names that others use without importing it."""
    return bool(_DECLARES_FOR_ALL.search(data) or not _IS_MODULE.search(data))


def _is_unseen(before: Snapshot | None, after: Snapshot | None) -> bool:
    """Tells whether an edit lies within the bodies of functions that declare their results."""
    return bool(before and after and after.grammar is GRAMMAR and _interface(before) == _interface(after))


def _interface(snapshot: Snapshot) -> list[object]:
    parts, done = list[object]([snapshot.path]), 0
    bodies = () if snapshot.syntax.has_error() else snapshot.syntax.matches(_TYPED_BODIES)
    for body in sorted(found["body"] for found in bodies):
        parts += [snapshot.data[done : body.start]] if body.start >= done else []
        done = max(done, body.end)
    return [*parts, snapshot.data[done:]]


class _ImportGraph:
    """Knows who imports each module. A module is named by its path without `index` and without a suffix.

    An import of a package, by its name or by a path from outside, counts for all of its files.
    """

    def __init__(self, head: Revision, paths: list[Path], edits: Edits) -> None:
        """`paths` are the source files, in order."""
        self._head, self._paths, self._edits = head, paths, edits
        self._importers: dict[str, set[Path]] = defaultdict(set)
        self._ambient: set[Path] = set()
        self._package = cache(lambda folder: package_of(head, folder) or (head.top, head.top.name))
        self._aliases = cache(self._find_aliases)
        self._names = cache(self._find_names)
        meanings = cache(lambda *import_: list(self._meanings(*import_)))
        for folder in {path.parent for path in (*paths, *edits)}:
            self._aliases(folder)
        for path in paths:
            data, folder = head.read(path) or b"", path.parent
            if (b"declare " in data or ".d." in path.name) and _is_global(data):
                self._ambient.add(path)
            for specifier in set(_SPECIFIER.findall(data)):
                for module in meanings(folder, os.fsdecode(specifier)):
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
        return self._package(folder)[0] / MANIFEST

    def under(self, folder: Path) -> list[Path]:
        depth = len(folder.parts)
        ends = (
            find(self._paths, folder.parts, key=lambda p: p.parts[:depth])
            for find in (bisect_left, bisect_right)
        )
        return self._paths[slice(*ends)]

    def _find_names(self, package: Path) -> set[str]:
        """Names a package and those around it. An inner package.json may only say which kind of module it holds."""
        outer = (above for above in (package, *package.parents) if above.is_relative_to(self._head.top))
        return {self._package(above)[1] for above in outer}

    def _is_private(self, path: Path, package: Path) -> bool:
        """Returns True for a test that exports nothing, and so is of no use to another package."""
        if path.suffix == ".json" or not is_test_path(path, package, TEST_FILES, TEST_FOLDERS):
            return False
        versions = (version.data for version in self._edits.get(path, ()) if version)
        return not any(b"export" in data for data in (self._head.read(path) or b"", *versions))

    def _meanings(self, folder: Path, specifier: str) -> Iterator[str]:
        package = self._package(folder)[0]
        if specifier.startswith("."):
            targets = [os.path.join(folder, specifier)]
        else:
            yield _module(package) if specifier.startswith("#") else package_name(specifier)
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
                if file.name == MANIFEST and not value.startswith("./"):
                    continue
                if file.name == MANIFEST or key not in (
                    "extends",
                    "types",
                    "files",
                    "include",
                    "references",
                ):
                    found.append((key.partition("*")[0], target))
                elif key in ("extends", "types"):
                    self._importers[_module(target) if value[0] == "." else package_name(value)].add(file)
                elif key != "references":
                    self._importers[_module(self.manifest(Path(target)))].add(file)
                elif value.endswith(".json"):
                    self._importers[_module(target)].add(file)
        return found

    def _entries(self, settings: Path) -> Iterator[tuple[str, str, str]]:
        """Yields each key of some settings and of those that they extend, with a value and the path it would mean."""
        waiting, seen = {settings}, {settings}
        while waiting:
            file = waiting.pop()
            for key, values in _ENTRY.findall(os.fsdecode(self._head.read(file) or b"")):
                for value in re.findall(r'"([^"]+)"', values):
                    path = os.path.join(file.parent, value.replace("${configDir}", str(settings.parent)))
                    yield key, value, os.path.normpath(path)
                    if key == "extends" and (base := extended(file, value)):
                        waiting |= {base.resolve()} - seen
                        seen |= waiting


def _module(path: str | Path) -> str:
    folder, name = os.path.split(path)
    stem = name.partition(".")[0] or name
    return _module(folder) if stem == "index" else os.path.join(folder, stem)
