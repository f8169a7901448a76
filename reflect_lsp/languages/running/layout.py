"""Knows the files of one revision, which of them hold tests, and which files and blocks each test runs."""

import os
import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

from reflect_lsp.execution.permissions import starting
from reflect_lsp.execution.results import Executed, SuiteResult
from reflect_lsp.execution.testbed import Overlay, RunScope, Suspect, Testbed, Tested
from reflect_lsp.languages import grouped, reachable
from reflect_lsp.repo import Revision
from reflect_lsp.store.database import digest
from reflect_lsp.text import FileUnit, Snapshot, Span, Unit, listed
from reflect_lsp.text.snapshot import MAX_BYTES

ALL_UNDER = "*"
"""Before a folder's name, it stands for any source file there, for code that does not say which it loads."""
TEST_FOLDER = re.compile(r"(^|/)_*(tests?|specs?)_*/")
_FIXTURES = re.compile(r"(^|/)(testdata|_*fixtures?_*|__mocks__|_*\w*snapshots_*)/")
_PATH_END = re.compile(rb"""([\w.@-]++)(?:/?["'`]|/[*$%#{])""")
"""Captures the last part of a path in a string, or the last before a wildcard or a placeholder."""


@dataclass(frozen=True)
class ToolSources:
    """Files go by their names from the folder in which tests run."""

    revision: Revision
    root: Path
    listed: frozenset[str]
    """git does not ignore these files."""
    unsaved: Sequence[str]
    laid: Overlay = field(default_factory=dict)
    _read: dict[str, bytes] = field(default_factory=dict)
    _children: dict[str, frozenset[str]] = field(default_factory=dict)

    @classmethod
    async def open(cls, revision: Revision, root: Path) -> Self:
        """Raises RunError."""
        with starting():
            paths = await revision.paths(root)
        unsaved = sorted(p.relative_to(root).as_posix() for p in revision.buffers if p.is_relative_to(root))
        saved = (path.relative_to(root).as_posix() for path in paths)
        return cls(revision, root, frozenset([*saved, *unsaved]), unsaved)

    def with_files(self, files: Overlay) -> Self:
        listed = self.listed.union(files).difference(name for name, data in files.items() if data is None)
        texts = self._read | {name: data or b"" for name, data in files.items()}
        return replace(self, listed=listed, laid={**self.laid, **files}, _read=texts, _children={})

    def nearest(self, name: str, *files: str) -> str | None:
        """Returns the first folder above a file or a suite that holds one of some files."""
        folders = folders_above(name.removeprefix("./"))
        return next((folder for folder in folders if not self.children(folder).isdisjoint(files)), None)

    def children(self, folder: str) -> frozenset[str]:
        """Returns the names in a folder, with those that git ignores."""
        if folder not in self._children:
            names = {name for name in (*self.unsaved, *self.laid) if os.path.dirname(name) == folder}
            with suppress(OSError, ValueError):
                saved = self.revision.tree.children(self.root / folder)
                names.update(os.path.join(folder, child.name) for child in saved)
            there = (name for name in names if self.laid.get(name, b"") is not None)
            self._children[folder] = frozenset(map(os.path.basename, there))
        return self._children[folder]

    def is_file(self, name: str) -> bool:
        if name in self.listed:
            return True
        folder, _, last = name.rpartition("/")
        is_there = not name.startswith(("../", "/")) and last in self.children(folder)
        return is_there and not self.revision.tree.is_folder(self.root / name)

    def read(self, name: str) -> bytes:
        """Reads a file once, so that the text that is run is the text that its result is kept under."""
        if name not in self._read:
            path = self.root / name
            data = None if self.revision.leaves(path) else self.revision.read(path)
            self._read[name] = self._unblanked(path, data or b"")
        return self._read[name]

    def digest(self, name: str) -> str:
        data = self.read(name)
        return digest(data) if len(data) < MAX_BYTES else self.revision.tree.stamp(self.root / name)

    def texts(self) -> dict[str, bytes]:
        """Returns the buffers, and what was read: a file may have been saved since."""
        given = {*self.unsaved, *self.laid}
        texts = {name: self.read(name) for name in {*self._read, *given} if self.is_file(name)}
        return {name: data for name, data in texts.items() if 0 < len(data) < MAX_BYTES or name in given}

    def _unblanked(self, path: Path, data: bytes) -> bytes:
        """A review blanks the suppression comments that a change adds, and a compiler may need them."""
        buffer = self.revision.buffers.get(path)
        saved = self.revision.tree.read(path, MAX_BYTES) if buffer else None
        if not buffer or not saved or len(saved) != len(data):
            return data
        lines = zip(saved.split(b"\n"), data.split(b"\n"), strict=False)
        is_blanked = all(
            buffer.grammar.suppression.search(old.decode(errors="replace"))
            and all(now in (was, *b" /") for was, now in zip(old, new, strict=False))
            for old, new in lines
            if old != new
        )
        return saved if is_blanked else data


class Layout(Testbed):
    """This part of a testbed runs nothing. It is a graph of files, and of nodes for several, such as a package."""

    tools: str
    """It names the programs that it can run, for a person."""
    suffixes: tuple[str, ...] = ()
    manifests: tuple[str, ...] = ()
    """These files mark the top of a package or of a workspace."""
    reads_source: re.Pattern[bytes]
    """Matches a test that may read source files as data."""
    variables: re.Pattern[bytes]
    """Captures the name of an environment variable that code asks for."""
    throws: re.Pattern[bytes]
    """Matches a line that fails on purpose."""
    blocks = ""
    """This query captures as `block` each body of a function, and each block of statements."""

    def __init__(self, sources: ToolSources, runs_tests: bool) -> None:
        """Where `test-command` runs the tests, another tool is left with a model's scripts."""
        self.sources, self.root, self.revision = sources, sources.root, sources.revision
        self.runs_tests = runs_tests
        self.files_of = cache(self._files_of)
        self._uses = cache(self._edges)

    @abstractmethod
    def needs(self, node: str) -> Iterable[str]:
        """Returns the nodes that one uses directly."""

    @abstractmethod
    def equipment(self, name: str) -> Iterable[str]:
        """Returns the files and folders without which a source file cannot be run, even where git ignores them."""

    def installed(self, suite: str) -> str:
        """Changes with the packages that are installed for a suite. A lock file says so, even one that git ignores."""
        return " ".join(map(self.sources.digest, sorted(filter(self.sources.is_file, self.equipment(suite)))))

    def caveats(self, names: Sequence[str]) -> Iterable[str]:
        """Returns notes on tests that reach some files, and that a run of ours does not hold against them."""
        return []

    @staticmethod
    def with_probes(snapshot: Snapshot, blocks: Mapping[int, Span]) -> bytes:
        """Makes each block print `RAN` and its number when it first runs. Every line stays where it was."""
        return snapshot.data

    def is_source(self, name: str) -> bool:
        return name.endswith(self.suffixes)

    @cached_property
    def source_files(self) -> list[str]:
        return sorted(filter(self.is_source, self.sources.listed))

    @property
    def suites(self) -> Sequence[str]:
        return self.test_files

    def has_suite(self, suite: str) -> bool:
        return self.runs_tests and suite in self.suites

    def support_of(self, test_file: str) -> list[str]:
        return [name for name in self.files_of(test_file) if name != test_file and self.is_test(name)]

    def imported_by(self, names: Iterable[str]) -> list[str]:
        """Returns the source files that some name in their imports, however indirectly."""
        nodes = reachable(names, lambda node: () if node.startswith(ALL_UNDER) else self._uses(node))
        return list(filter(self.is_source, nodes))

    def dependents(self, names: Iterable[str]) -> set[str]:
        return set(reachable(names, lambda node: self._users.get(node, ())))

    def reaching(self, names: Iterable[str]) -> list[str]:
        found = self.dependents(names) if self.runs_tests else ()
        return [suite for suite in self.suites if suite in found]

    def around(self, name: str) -> list[str]:
        """Returns the suites of the packages that hold a file."""
        packages = ((suite, self.sources.nearest(suite, *self.manifests) or "") for suite in self.suites)
        return [suite for suite, package in packages if self.runs_tests and package in folders_above(name)]

    def users(self, name: str) -> Iterable[str]:
        if not self.is_source(name):
            last = re.escape(os.fsencode(os.path.basename(name)))
            mention = re.compile(rb"[\"'`/]%b[\"'`]|go:embed.*%b" % (last, last))
            return [each for each in self.source_files if mention.search(self.sources.read(each))]

        def onward(node: str) -> Iterable[str]:
            return self._users.get(node, ()) if node == name or not self.sources.is_file(node) else ()

        return list(filter(self.sources.is_file, reachable([name], onward)[1:]))

    def with_untested(self, tested: Tested, scope: RunScope) -> Tested:
        """Says which of the code no test reaches."""
        if caveats := list(self.caveats(list(scope.targets))):
            return replace(tested, notes=caveats)
        notes = [] if tested.reports else [f"No test of {self.tools} was found to run for this code"]
        changed = {}
        for name, target in scope.targets.items() if tested.reports and self.change.base else ():
            if not self.is_test(name) and not self.reaching([name]) and self.change.alters(target.snapshot):
                changed[name] = FileUnit(target.snapshot, target.snapshot.units[0])
        notes += [f"No test reaches these changed files: {listed([*changed], 3)}"] if changed else []
        return replace(tested, notes=[] if scope.job.edited_only else notes, untested=tuple(changed.values()))

    def data_of(self, suite: str) -> list[str]:
        """Returns the fixtures, and each file whose name, stem or folder ends a string in the suite's language."""
        suffixes = self.suffixes or tuple({Path(name).suffix for name in self.test_files})
        code = {name for name in self.files_of(suite) if name.endswith(suffixes)}
        words = {word.decode() for name in code for word in _PATH_END.findall(self.sources.read(name))}
        others = map(Path, self.sources.listed - code)
        return [str(p) for p in others if _FIXTURES.search(str(p)) or words & {p.stem, *p.parts}]

    def stamp(self, suite: str, module: str = "") -> str:
        """Changes with all of the revision that a suite's result may rest on."""
        sources, names, start = self.sources, self.files_of(suite), module or suite
        if module or any(self.is_test(n) and self.reads_source.search(sources.read(n)) for n in names):
            names = [*names, *self.files_of(start), *self.source_files]
        texts = (f"{name} {sources.digest(name)}" for name in sorted(set(names)))
        # What git ignores is not followed, but a build that appears is noticed.
        beside = (os.path.join(f, n) for f in folders_above(start) for n in sorted(sources.children(f)))
        unlisted = (name for name in beside if name not in sources.listed)
        return digest(self.installed(start), self._data_stamp, *unlisted, *texts)

    @cached_property
    def _data_stamp(self) -> str:
        """Runs are not traced, so any file that is no code may be one that a test reads."""
        names = (name for name in self.sources.listed if not self.is_source(name) or _FIXTURES.search(name))
        return digest(*(f"{name} {self.revision.tree.stamp(self.root / name)}" for name in sorted(names)))

    def _files_of(self, node: str) -> list[str]:
        """Returns all that a suite or a file may run, the nearest first."""
        return list(filter(self.sources.is_file, reachable([node], self._uses)))

    def _edges(self, node: str) -> list[str]:
        if not node.startswith(ALL_UNDER):
            return list(self.needs(node))
        folder = f"{node[1:]}/".lstrip("/")
        return [name for name in self.source_files if name.startswith(folder) and not self.is_test(name)]

    @cached_property
    def _users(self) -> dict[str, list[str]]:
        edges = ((node, used) for node in reachable(self.suites, self._uses) for used in self._uses(node))
        by_used = grouped(edges, lambda edge: edge[1])
        return {used: [node for node, _ in some] for used, some in by_used.items()}


def folders_above(name: str) -> list[str]:
    """The nearest comes first. The root is the empty name."""
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts) - 1, -1, -1)]


@dataclass(frozen=True)
class Block:
    name: str
    snapshot: Snapshot
    unit: Unit
    span: Span

    @property
    def rows(self) -> range:
        return self.snapshot.lines.covered(self.span)


class Probes:
    """Finds out which code a test runs, with a copy in which each block says when it is first entered."""

    def __init__(self, layout: Layout, names: Iterable[str]) -> None:
        self.laid: dict[str, bytes] = {}
        self._blocks: list[Block] = []
        for name in names if layout.blocks else ():
            snapshot = layout.snapshot(name) if layout.is_source(name) else None
            if snapshot is None or snapshot.syntax.has_error():
                continue
            spans = sorted({found["block"] for found in snapshot.syntax.matches(layout.blocks)})
            blocks = [Block(name, snapshot, snapshot.unit_at(span.start), span) for span in spans]
            blocks = [block for block in blocks if block.unit.kind == "function"]
            if numbered := {number: block.span for number, block in enumerate(blocks, len(self._blocks))}:
                self.laid[name] = layout.with_probes(snapshot, numbered)
                self._blocks += blocks

    def entered(self, *results: SuiteResult) -> list[Block]:
        numbers = dict.fromkeys(number for result in results for number in result.entered)
        return [self._blocks[number] for number in numbers if number < len(self._blocks)]

    def traced(self, result: SuiteResult) -> SuiteResult:
        """Each report gets all that the suite executed. A line counts when its innermost block was entered."""
        if not self.laid:
            return result
        entered, lines = set(self.entered(result)), set[tuple[str, int]]()
        for block in self._blocks:
            if block in entered:
                lines |= {(block.name, row + 1) for row in block.rows}
            else:
                lines -= {(block.name, row + 1) for row in block.rows[1:-1]}
        functions = frozenset((block.name, block.unit.symbol) for block in entered)
        executed = Executed(functions, frozenset(lines), watched=frozenset(self.laid))
        return replace(result, reports=tuple(replace(r, executed=executed) for r in result.reports))


def by_coverage(ran: Sequence[Block], passing: Collection[Block], words: Collection[str]) -> list[Suspect]:
    """The last block that no passing test enters goes first, and then a function whose name is among `words`."""
    alone = [block for block in reversed(ran) if passing and block not in passing]
    found: dict[tuple[Snapshot, Unit], Suspect] = {}
    for block in (*alone, *sorted(ran, key=lambda block: block.unit.name not in words)):
        reason = "the failing test runs it" + (", and no passing test does" if block in alone else "")
        span = block.snapshot.head_at(Span(block.span.start, block.span.start + 1))
        if block in alone:
            span = block.snapshot.first_head(block.rows[1:-1]) or span
        found.setdefault((block.snapshot, block.unit), Suspect(block.snapshot, span, reason))
    suspects = list(found.values())
    if suspects[1:]:
        doubt = f"it is a guess among the {len(suspects)} functions that the test runs"
        suspects[0] = replace(suspects[0], reason=f"{suspects[0].reason}; {doubt}")
    return suspects
