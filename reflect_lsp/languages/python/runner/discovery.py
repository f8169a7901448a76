"""Which examples exist: a file's doctests, and the test files that may reach it. Nothing runs here."""

import ast
import os
import re
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath

from reflect_lsp.languages.python.runner.mentions import Mentions, mentions_of
from reflect_lsp.languages.python.runner.outcomes import Example
from reflect_lsp.languages.python.runner.sources import TracedSources
from reflect_lsp.languages.python.runner.suites import CONFIGS, Suites
from reflect_lsp.languages.python.syntax.nodes import text_of
from reflect_lsp.languages.python.syntax.outline import docstring_of
from reflect_lsp.store.cache import digest
from reflect_lsp.store.memo import Memo
from reflect_lsp.text.snapshot import Snapshot

_SKIPPED = frozenset({"__pycache__", "node_modules", "site-packages"})
_TEST_FOLDERS = frozenset({"tests", "test"})


def doctests(snapshot: Snapshot) -> list[Example]:
    found = []
    for unit in snapshot.units if b">>>" in snapshot.data else ():
        source = text_of(docstring_of(snapshot, unit))
        if ">>>" in source:
            found.append(Example("doctest", unit.symbol, _docstring_text(source)))
    return found


def _docstring_text(source: str) -> str:
    """A docstring's value. Where a `\\n` in an example would break its line, the text as it is written."""
    written = re.sub(r"\A\w*(\"\"\"|'''|\"|')(.*)\1\Z", r"\2", source, flags=re.DOTALL).replace("\r\n", "\n")
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(f"({source})")
    except (ValueError, SyntaxError):
        value = written
    text = value if isinstance(value, str) and value.count("\n") <= written.count("\n") else written
    first, _, rest = text.partition("\n")
    return f"{first.strip()}\n{textwrap.dedent(rest)}"


class TestFiles:
    """It may name too many: pytest decides what is collected, and the map what each test reaches."""

    def __init__(
        self, sources: TracedSources, suites: Suites, memo: Memo, packages: Iterable[tuple[str, Path]]
    ) -> None:
        self._aliases = {place: name.rpartition(".")[2] for name, place in packages}
        self._sources = sources
        self._suites = suites
        self._memo = memo
        self.runs_tests = not suites.is_left_to_a_shell
        self._is_test: dict[str, bool] = {}
        self._holds: dict[str, bool] = {}
        self._related: dict[str, list[str]] = {}

    @cached_property
    def stamp(self) -> str:
        """Changes with pytest's configuration."""
        conftests = [path for path in self.files if _is_conftest(path)]
        configs = {*CONFIGS, *filter(None, (self._suites.around(path).config for path in self.holders))}
        return digest(*(self._sources.raw(name) or b"" for name in sorted(configs)), *conftests)

    def holds_tests(self, path: str) -> bool:
        if path not in self._holds:
            self._holds[path] = self._suites.holds_tests(path)
        return self._holds[path]

    def is_test_code(self, path: str) -> bool:
        """Tests and what supports them, as against the product."""
        if path not in self._is_test:
            *folders, name = path.split("/")
            is_placed = _is_conftest(path) or not _TEST_FOLDERS.isdisjoint(folders)
            is_named = "test" in name.lower() and self.holds_tests(path)
            self._is_test[path] = is_placed or is_named or self._suites.is_pointed_at(path)
        return self._is_test[path]

    def has_doctests(self, path: str) -> bool:
        overlay = self._sources.overlays.get(path)
        return b">>>" in overlay.data if overlay else path in self._index and self._index[path].has_examples

    def leaves_out_doctests(self, path: str) -> bool:
        """True where the project has tests, and the docstrings of a file are not among them."""
        if not self.holders or self._suites.may_run_doctests(path):
            return False
        return not any(
            b"doctest" in (self._sources.raw(f) or b"") for f in filter(self.is_test_code, self.files)
        )

    def related(self, path: str) -> list[str]:
        """The test files that import a file, however indirectly."""
        if path not in self._related:
            self._related[path] = self._importers(path)
        return self._related[path]

    def nearest_users(self, path: str) -> set[str]:
        """The files that may import a module directly, or that name a data file or else its folder."""
        file = PurePosixPath(path)
        if file.suffix == ".py":
            return self._direct_users(file)
        if file.name in CONFIGS:
            return set()
        for name in filter(None, (file.name, file.stem, file.parent.name)):
            quoted = re.compile(rb"[\"'/]%b[\"'/]" % re.escape(name.encode(errors="replace")))
            if users := {other for other in self.files if quoted.search(self._sources.raw(other) or b"")}:
                return users
        return set()

    def _importers(self, path: str) -> list[str]:
        tests = self.holders
        found, pending = {path}, [path] if tests else []
        while pending:
            users = self._direct_users(PurePosixPath(pending.pop()))
            pending += users - found
            found |= users
        may_be_named = not self.is_test_code(path)
        return [f for f in tests if f in found or (may_be_named and self._reaches_by_name(f, path))]

    def _reaches_by_name(self, test: str, path: str) -> bool:
        """Django finds code through settings and URLs."""
        suite = self._suites.around(test)
        is_django = suite.manage or suite.django_settings or "DJANGO_SETTINGS_MODULE" in os.environ
        top = PurePosixPath(suite.manage).parent if suite.manage else suite.folder
        return bool(is_django) and PurePosixPath(path).is_relative_to(top) and not self.is_test_code(path)

    def _direct_users(self, file: PurePosixPath) -> set[str]:
        if file.name in ("conftest.py", "__init__.py"):
            prefix = str(file).removesuffix(file.name)
            inside = (other for other in self.files if other.startswith(prefix))
            users = {*inside, *self._mentions.get(file.parent.name, ())}
        elif file.name == "__main__.py":
            users = self._mentions.get(file.parent.name, set())
        else:
            users = self._mentions.get(file.stem, set())
        return users | self._unnamed_users(file)

    def _unnamed_users(self, file: PurePosixPath) -> set[str]:
        """Those that load modules near them by a computed name, or know its package by another name."""
        users = {loader for loader, folder in self._loaders.items() if str(file).startswith(folder)}
        alias = self._aliases.get(self._sources.root / file.parent)
        if alias and alias != file.parent.name:
            users |= self._mentions.get(alias, set())
        return users

    @cached_property
    def _loaders(self) -> dict[str, str]:
        """Each with its folder, which ends in a slash unless it is the root."""
        return {path: path[: path.rfind("/") + 1] for path, known in self._index.items() if known.loads}

    @cached_property
    def holders(self) -> list[str]:
        """The test files that we run."""
        return [file for file in self.files if self.holds_tests(file)] if self.runs_tests else []

    @cached_property
    def files(self) -> list[str]:
        """Every Python file of the project."""
        root, found = self._sources.folder, []
        for parent, folders, names in os.walk(root):
            if parent != str(root) and ("pyvenv.cfg" in names or "conda-meta" in folders):
                folders.clear()
                continue
            folders[:] = [name for name in folders if name[0] != "." and name not in _SKIPPED]
            prefix = (parent[len(str(root)) :].replace(os.sep, "/") + "/").lstrip("/")
            found += [prefix + name for name in names if name.endswith(".py")]
        return sorted(found)

    @cached_property
    def _index(self) -> dict[str, Mentions]:
        return mentions_of(self.files, self._sources, self.is_test_code, self._memo)

    @cached_property
    def _mentions(self) -> dict[str, set[str]]:
        """For each word, the files that import it."""
        found = defaultdict(set)
        for path, known in self._index.items():
            for word in known.words.split():
                found[word].add(path)
        return found


def _is_conftest(path: str) -> bool:
    return path.rpartition("/")[2] == "conftest.py"
