"""Which tests a revision has, and which files each may run."""

import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from reflect_lsp.languages.running.sources import ToolSources
from reflect_lsp.store.cache import digest

ALL_UNDER = "*"
"""Before a folder's name: any source file there, for code that does not say which it loads."""

_FIXTURES = re.compile(r"(^|/)(testdata|_*fixtures?_*|__mocks__)/")


class Layout(ABC):
    """A graph of files and of nodes that stand for several, such as a package."""

    suffixes: tuple[str, ...]
    reads_source: re.Pattern[bytes]
    """Matches a test that may read source files as data."""

    def __init__(self, sources: ToolSources) -> None:
        self.sources = sources
        self._edges: dict[str, list[str]] = {}
        self._closures: dict[str, list[str]] = {}

    @property
    @abstractmethod
    def suites(self) -> Sequence[str]: ...

    @abstractmethod
    def is_test(self, name: str) -> bool:
        """True for a test, and for what supports tests."""

    @abstractmethod
    def needs(self, node: str) -> Iterable[str]:
        """The nodes that one uses directly."""

    @abstractmethod
    def installed(self, suite: str) -> str:
        """Changes with the packages that are installed for a suite."""

    @abstractmethod
    def equipment(self, name: str) -> Iterable[str]:
        """Files and folders without which a source file cannot be run, even where git ignores them."""

    def is_source(self, name: str) -> bool:
        return name.endswith(self.suffixes)

    @cached_property
    def source_files(self) -> list[str]:
        return sorted(filter(self.is_source, self.sources.listed))

    @cached_property
    def test_sources(self) -> list[str]:
        """The files that hold tests."""
        return list(self.suites)

    def support_of(self, test_file: str) -> list[str]:
        return [name for name in self.files_of(test_file) if name != test_file and self.is_test(name)]

    def files_of(self, node: str) -> list[str]:
        """All that a suite or a file may run, the nearest first."""
        if node not in self._closures:
            self._closures[node] = list(filter(self.sources.is_file, _walk([node], self._uses)))
        return self._closures[node]

    def imported_by(self, names: Iterable[str]) -> list[str]:
        """The source files that some name in their imports, however indirectly."""
        nodes = _walk(names, lambda node: () if node.startswith(ALL_UNDER) else self._uses(node))
        return list(filter(self.is_source, nodes))

    def reaching(self, names: Iterable[str]) -> list[str]:
        found = set(_walk(names, lambda node: self._users.get(node, ())))
        return [suite for suite in self.suites if suite in found]

    def users(self, name: str) -> list[str]:
        """The files nearest to one on the way from a test."""

        def onward(node: str) -> Iterable[str]:
            return self._users.get(node, ()) if node == name or not self.sources.is_file(node) else ()

        return [node for node in _walk([name], onward)[1:] if self.sources.is_file(node)]

    def stamp(self, suite: str, module: str = "") -> str:
        """Changes with all of the revision that a suite's result may rest on."""
        sources, names = self.sources, self.files_of(suite)
        if module or any(self.is_test(n) and self.reads_source.search(sources.read(n)) for n in names):
            names = [*names, *self.files_of(module or suite), *self.source_files]
        texts = (f"{name} {sources.digest(name)}" for name in sorted(set(names)))
        # What git ignores is not followed, but a build that appears is noticed.
        beside = (
            os.path.join(f, n) for f in folders_above(module or suite) for n in sorted(sources.children(f))
        )
        unlisted = (name for name in beside if name not in sources.listed)
        return digest(self.installed(module or suite), self._data, *unlisted, *texts)

    @cached_property
    def _data(self) -> str:
        """Runs are not traced, so any file that is no code may be one that a test reads."""
        sources = self.sources
        names = (name for name in sources.listed if not self.is_source(name) or _FIXTURES.search(name))
        return digest(
            *(f"{name} {sources.revision.tree.stamp(sources.root / name)}" for name in sorted(names))
        )

    def _uses(self, node: str) -> list[str]:
        if node not in self._edges:
            if node.startswith(ALL_UNDER):
                folder = f"{node[1:]}/".lstrip("/")
                used = [n for n in self.source_files if n.startswith(folder) and not self.is_test(n)]
            else:
                used = list(self.needs(node))
            self._edges[node] = used
        return self._edges[node]

    @cached_property
    def _users(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for node in _walk(self.suites, self._uses):
            for used in self._uses(node):
                found[used].append(node)
        return found


def folders_above(name: str) -> list[str]:
    """The nearest first. The root is the empty name."""
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts) - 1, -1, -1)]


def _walk(starts: Iterable[str], onward: Callable[[str], Iterable[str]]) -> list[str]:
    found = dict.fromkeys(starts)
    pending = deque(found)
    while pending:
        new = dict.fromkeys(other for other in onward(pending.popleft()) if other not in found)
        found |= new
        pending += new
    return list(found)
