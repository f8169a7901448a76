"""Finds the project's test files, and which of them may reach a file."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath

from reflect_lsp.languages import reachable
from reflect_lsp.languages.python.runner.sources import TracedSources, memoized
from reflect_lsp.languages.python.runner.suites import CONFIGS, Suites
from reflect_lsp.repo.work_tree import is_foreign
from reflect_lsp.store.database import Memo, cache_key, digest

IMPORT = re.compile(rb"(?m)^[ \t]*(?:from[ \t]+[\w.]+[ \t]+)?import[ \t]+(?:\([^)]*|(?:.*\\\r?\n)*.*)")
WORD = re.compile(rb"[\w\x80-\xff]+")
_COMPUTED_IMPORT = re.compile(rb"(?:import_module|__import__)\((?!\s*[\"'][\w.]+[\"']\s*\))")
_DYNAMIC = re.compile(rb"import_?\w*\(|importlib|runpy|plugins|subprocess")
_ANY_NAME = "*"
"""This word stands for an import by a computed name."""


def _imported_words(data: bytes, is_test: bool) -> str:
    """Returns the words of a file's imports, with spaces between. In a test that loads code by name, all count."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    words = WORD.findall(data if is_test and _DYNAMIC.search(data) else b" ".join(IMPORT.findall(data)))
    words += [_ANY_NAME.encode()] if not is_test and _COMPUTED_IMPORT.search(data) else []
    return b" ".join(set(words)).decode(errors="replace")


class TestFiles:
    """It may name too many: the test runner decides what is collected, and the record what each test reaches."""

    def __init__(
        self, sources: TracedSources, suites: Suites, memo: Memo, packages: Iterable[tuple[str, Path]]
    ) -> None:
        self.sources, self._suites, self._memo = sources, suites, memo
        self._aliases = {place: name.rpartition(".")[2] for name, place in packages}

    @cached_property
    def files(self) -> list[str]:
        """These are all of the project's Python files."""
        root, found = str(self.sources.folder), []
        for parent, folders, names in os.walk(root):
            folders[:] = [name for name in folders if name[0] != "." and not is_foreign(f"{parent}/{name}")]
            prefix = (parent[len(root) :].replace(os.sep, "/") + "/").lstrip("/")
            found += [prefix + name for name in names if name.endswith(".py")]
        return sorted(found)

    @cached_property
    def runnable(self) -> list[str]:
        """These are the test files that we run."""
        return [] if self._suites.is_left_to_a_shell else list(filter(self._suites.holds_tests, self.files))

    @cached_property
    def conftests(self) -> list[str]:
        return [path for path in self.files if path.rpartition("/")[2] == "conftest.py"]

    @cached_property
    def stamp(self) -> str:
        """It changes with pytest's configuration."""
        configs = {*CONFIGS, *filter(None, (self._suites.around(path).config for path in self.runnable))}
        return digest(*(self.sources.saved(name) or b"" for name in sorted(configs)), *self.conftests)

    @memoized
    def is_test_code(self, path: str) -> bool:
        """Tests and what supports them are test code, and all else is the product."""
        *folders, name = path.split("/")
        is_placed = name == "conftest.py" or "tests" in folders or "test" in folders
        is_named = "test" in name.lower() and self._suites.holds_tests(path)
        return is_placed or is_named or self._suites.is_pointed_at(path)

    def has_doctests(self, path: str) -> bool:
        return (snapshot := self.sources.snapshot(path)) is not None and b">>>" in snapshot.data

    def leaves_out_doctests(self, path: str) -> bool:
        """Says whether the project has tests, and the docstrings of a file are not among them."""
        if not self.runnable or self._suites.may_run_doctests(path):
            return False
        texts = (self.sources.saved(file) or b"" for file in self.files if self.is_test_code(file))
        return not any(b"doctest" in text for text in texts)

    @memoized
    def importers(self, path: str) -> list[str]:
        """Returns the test files that import a file, however indirectly. Django also finds code by its settings."""
        found = set(reachable([path], self._direct_importers)) if self.runnable else ()
        is_product = not self.is_test_code(path)
        return [f for f in self.runnable if f in found or (is_product and self._suites.django_finds(f, path))]

    def nearest_users(self, path: str) -> set[str]:
        """Returns the files that may import a module directly, or that name a data file or else its folder."""
        file = PurePosixPath(path)
        if file.suffix == ".py":
            return self._direct_importers(path)
        names = () if file.name in CONFIGS else (file.name, file.stem, file.parent.name)
        for name in filter(None, names):
            quoted = re.compile(rb"[\"'/]%b[\"'/]" % re.escape(name.encode(errors="replace")))
            if users := {other for other in self.files if quoted.search(self.sources.saved(other) or b"")}:
                return users
        return set()

    def _direct_importers(self, path: str) -> set[str]:
        file = PurePosixPath(path)
        is_package = file.name in ("conftest.py", "__init__.py", "__main__.py")
        users = set(self._files_by_word[file.parent.name if is_package else file.stem])
        if file.name in ("conftest.py", "__init__.py"):
            users.update(other for other in self.files if other.startswith(str(file).removesuffix(file.name)))
        alias = self._aliases.get(self.sources.root / file.parent, file.parent.name)
        if alias != file.parent.name:
            users |= self._files_by_word[alias]
        # A file that imports by a computed name may load any module in its own folder.
        loaders = self._files_by_word[_ANY_NAME]
        return users.union(each for each in loaders if file.is_relative_to(os.path.dirname(each)))

    @cached_property
    def _files_by_word(self) -> dict[str, set[str]]:
        """The cache has each file's stamp and words, so a file is read again only when it has been saved."""
        sources, found, index = self.sources, defaultdict(set), {}
        key = cache_key("mentions", 4, str(sources.root), sources.checkout.is_work_tree)
        known = self._memo.recall(key, dict[str, tuple[str, str]]) or {}
        for path in self.files:
            stamp = f"{sources.revision.tree.stamp(sources.root / path)} {self.is_test_code(path)}"
            overlay, (known_stamp, words) = sources.overlays.get(path), known.get(path, ("", ""))
            if overlay or stamp != known_stamp:
                data = overlay.data if overlay else sources.saved(path) or b""
                words = _imported_words(data, self.is_test_code(path))
            is_saved = not overlay and (stamp == known_stamp or not sources.were_saved_meanwhile([path]))
            index[path] = (stamp, words) if is_saved else known.get(path, ("", ""))
            for word in words.split():
                found[word].add(path)
        if index != known:
            self._memo.keep(key, index)
        return found
