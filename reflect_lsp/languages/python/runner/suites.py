"""Finds the project's test files, which of them may reach a file, and how the project itself runs each."""

import ast
import configparser
import os
import re
import shlex
import tomllib
import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from reflect_lsp.execution.results import RunError
from reflect_lsp.execution.testbed import Overlay
from reflect_lsp.languages import reachable
from reflect_lsp.languages.python.runner.sources import TracedSources, memoized
from reflect_lsp.repo.work_tree import FOREIGN_MARKS, FOREIGN_NAMES
from reflect_lsp.settings.files import text_of_file
from reflect_lsp.store.database import Memo, cache_key, digest

_PYTESTS_OWN = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
CONFIGS = (*_PYTESTS_OWN, "pyproject.toml", "tox.ini", "setup.cfg")
PROJECT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg")
_SETTINGS_FILES = {*CONFIGS, *PROJECT_MARKS, "manage.py"}
_PATTERNS = ("test_*.py", "*_test.py")
_TEST_FOLDERS = ("tests", "test", "testing")
_FOR_PYTEST = re.compile(
    r"^(?:(?:async )?def test|class Test\w*(?:\(\))?:)|^\s*(?:import|from) pytest\b", re.MULTILINE
)
_TEST_CLASS = re.compile(r"^class (?:\w+\([^)]*(?:Test|Case)|\w*(?:Tests?|Case)\()", re.MULTILINE)
_DJANGO_SETTINGS = re.compile(r"""DJANGO_SETTINGS_MODULE["']\s*(?:,|\]\s*=)\s*["']([\w.]+)["']""")
_SETTINGS_OPTION = re.compile(r"--(?:ds|settings)[= ]([\w.]+)")
_PYTHON = r"(?:(?:uv|poetry|pdm) run )?(?:python[\d.]* )?"
_PYTEST = re.compile(rf"{_PYTHON}(?:-m )?pytest\b(.*)")
_DJANGO = re.compile(rf"{_PYTHON}(?:-m django|django-admin|(\S*manage\.py)) test\b(.*)")
_NEEDS_A_SHELL = re.compile(r"[;&|<>$`\n]|junit|\.xml\b", re.IGNORECASE)
IMPORT = re.compile(rb"(?m)^[ \t]*(?:from[ \t]+[\w.]+[ \t]+)?import[ \t]+(?:\([^)]*|(?:.*\\\r?\n)*.*)")
WORD = re.compile(rb"[\w\x80-\xff]+")
_COMPUTED_IMPORT = re.compile(rb"(?:import_module|__import__)\((?!\s*[\"'][\w.]+[\"']\s*\))")
_DYNAMIC = re.compile(rb"import_?\w*\(|importlib|runpy|plugins|subprocess")
_ANY_NAME = "*"
"""This word stands for an import by a computed name."""


@dataclass(frozen=True)
class Suite:
    """One process collects the test files of a suite. Paths count from the project's root."""

    runner: Literal["pytest", "django", "unittest"]
    folder: str
    """The runner starts here."""
    config: str = ""
    """It is pytest's configuration file."""
    manage: str = ""
    """It is Django's `manage.py`."""
    django_settings: str = ""
    arguments: tuple[str, ...] = ()
    """They come from `test-command`."""
    doctest_flags: tuple[str, ...] = ()


def is_shell_command(command: str) -> bool:
    """No shell is needed for plain pytest or Django, whose arguments the worker takes."""
    words = command.strip()
    is_plain = not _NEEDS_A_SHELL.search(words) and (_PYTEST.fullmatch(words) or _DJANGO.fullmatch(words))
    return bool(words) and not is_plain


class Suites:
    def __init__(self, root: Path, test_command: str, has_pytest: bool, written: Overlay) -> None:
        self._root, self._has_pytest, self._written = root, has_pytest, written
        self.is_left_to_a_shell = is_shell_command(test_command)
        self._command = "" if self.is_left_to_a_shell else test_command.strip()

    def around(self, path: str) -> Suite:
        """Returns what holds for any file in that place. Which runner takes a test file depends on its text too."""
        return self._found(path)[0]

    def django_finds(self, test_file: str, path: str) -> bool:
        """Says whether a test may reach a file through settings and URLs."""
        suite = self.around(test_file)
        is_django = suite.manage or suite.django_settings or "DJANGO_SETTINGS_MODULE" in os.environ
        top = _parent(suite.manage) if suite.manage else suite.folder
        return bool(is_django) and (top == "." or path.startswith(f"{top}/"))

    def command_for(self, test_file: str) -> str:
        suite = self.of(test_file)
        words = ["-m", suite.runner, *suite.arguments, os.path.relpath(test_file, suite.folder)]
        if suite.runner == "django":
            label = os.path.relpath(test_file, _parent(suite.manage)).removesuffix(".py")
            start = [os.path.relpath(suite.manage, suite.folder)] if suite.manage else ["-m", "django"]
            words = [*start, "test", label.replace(os.sep, "."), *suite.arguments]
        folder = f"cd {shlex.quote(suite.folder)} && " if suite.folder != "." else ""
        return folder + shlex.join(["python", *words])

    @memoized
    def of(self, path: str) -> Suite:
        suite = self.around(path)
        if self._command or suite.runner != "pytest":
            return suite
        folders = PurePosixPath(path).parents
        has_conftest = any((self._root / folder / "conftest.py").is_file() for folder in folders)
        text, is_named = self._text(path), self._is_named_for_pytest(path)
        is_plain = not _FOR_PYTEST.search(text)
        may_be_djangos = not is_named or (is_plain and not has_conftest)
        if suite.manage and may_be_djangos and not self._is_for_pytest(path):
            return replace(suite, runner="django", folder=_parent(suite.manage), config="")
        # A test that is yet to be written has no text.
        may_be_a_case = "TestCase" in text or not text
        if not is_named or (is_plain and not self._has_pytest and may_be_a_case):
            return replace(suite, runner="unittest")
        return suite

    def holds_tests(self, path: str) -> bool:
        suite, name = self.around(path), path.rpartition("/")[2]
        if self._is_named_for_pytest(path) and (suite.runner != "django" or name.startswith("test")):
            return True
        if not name.startswith("test") or (suite.runner == "pytest" and self._is_for_pytest(path)):
            return False
        # What `manage.py test` and `python -m unittest` find besides, such as `tests.py`.
        return bool(_TEST_CLASS.search(self._text(path)))

    def may_run_doctests(self, path: str) -> bool:
        """Says whether the project's own test command may run the docstrings of a file."""
        return "--doctest" in f"{self._command} {self._found(path)[1].get('addopts')}"

    def is_pointed_at(self, path: str) -> bool:
        """pytest collects the tests of a file that its arguments or `testpaths` name, whatever that name is."""
        suite, options = self._found(path)
        words = (word.partition("::")[0] for word in (*suite.arguments, *_words(options.get("testpaths"))))
        files = (str(PurePosixPath(suite.config).parent / word) for word in words if word.endswith(".py"))
        text = self._text(path) if any(fnmatch(path, file) for file in files) else ""
        return bool(_FOR_PYTEST.search(text) or _TEST_CLASS.search(text))

    def _is_for_pytest(self, path: str) -> bool:
        """Says whether pytest is set up to be the runner. With Django, that takes naming its settings."""
        suite, options = self._found(path)
        if self._command or not suite.manage:
            return bool(self._command or suite.config)
        return bool(re.search(r"DJANGO_SETTINGS_MODULE|--ds\b|python_files", str(options), re.IGNORECASE))

    def _is_named_for_pytest(self, path: str) -> bool:
        patterns = _words(self._found(path)[1].get("python_files")) or _PATTERNS
        name = path.rpartition("/")[2]
        fits = any(fnmatch(f"/{path}", f"*/{p}") if "/" in p else fnmatch(name, p) for p in patterns)
        return fits or self.is_pointed_at(path)

    def _found(self, path: str) -> tuple[Suite, dict[str, Any]]:
        """Returns a file's suite and pytest's options."""
        return self._of_folder(path.rpartition("/")[0])

    @memoized
    def _of_folder(self, place: str) -> tuple[Suite, dict[str, Any]]:
        """A folder with no settings has those of the one above."""
        if place and not any(os.path.isfile(f"{self._root}/{place}/{file}") for file in _SETTINGS_FILES):
            return self._found(place)
        folders = [PurePosixPath(place), *PurePosixPath(place).parents]

        def nearest(*names: str) -> str:
            paths = (str(folder / name) for folder in folders for name in names)
            return next((path for path in paths if (self._root / path).is_file()), "")

        configs = ((str(f / name), self._options(f / name)) for f in folders for name in CONFIGS)
        config, options = next(((path, found) for path, found in configs if found is not None), ("", {}))
        manage = nearest("manage.py")
        manage = manage if "django" in self._text(manage).lower() else ""
        start = PurePosixPath(config or manage or nearest(*PROJECT_MARKS)).parent
        named = _SETTINGS_OPTION.search(" ".join([self._command, *_words(options.get("addopts"))]))
        in_manage = _DJANGO_SETTINGS.search(self._text(manage))
        configured = str(options.get("DJANGO_SETTINGS_MODULE", ""))
        settings = named[1] if named else configured or (in_manage[1] if in_manage else "")
        folder = str(start.parent if start.name in _TEST_FOLDERS else start)
        flags = tuple(_words(options.get("doctest_optionflags")))
        if found := _PYTEST.fullmatch(self._command):
            return Suite("pytest", ".", "", manage, settings, _arguments(found[1]), flags), options
        if found := _DJANGO.fullmatch(self._command):
            return Suite("django", ".", "", found[1] or "", settings, _arguments(found[2]), flags), options
        return Suite("pytest", folder, config, manage, settings, (), flags), options

    def _options(self, path: PurePosixPath) -> dict[str, Any] | None:
        """Returns None for a file that does not configure pytest. What is wrong in one, pytest itself says."""
        text, section = self._text(str(path)), "tool:pytest" if path.name == "setup.cfg" else "pytest"
        is_its_own = path.name in _PYTESTS_OWN and (self._root / path).is_file()
        always: dict[str, Any] | None = {} if is_its_own else None
        if "pytest" not in text:
            return always
        try:
            if path.suffix == ".toml":
                tables = tomllib.loads(text)
                found = (tables.get("tool", {}) if path.name == "pyproject.toml" else tables).get(section)
                return always if found is None else dict(found.get("ini_options", found))
            parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes="#")
            setattr(parser, "optionxform", str)  # noqa: B010
            parser.read_string(text)
            return dict(parser[section]) if section in parser else always
        except (ValueError, TypeError, AttributeError, configparser.Error):
            return {}

    def _text(self, path: str) -> str:
        if path in self._written:
            return (self._written[path] or b"").decode(errors="replace")
        return text_of_file(self._root / path)


def _arguments(text: str) -> tuple[str, ...]:
    """We choose the files ourselves."""
    try:
        return tuple(word for word in shlex.split(text) if word != "{files}")
    except ValueError as error:
        raise RunError(f"`test-command` is not a command: {error}") from None


def _words(value: object) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else str(value or "").split()


def _parent(path: str) -> str:
    return str(PurePosixPath(path).parent)


def parsed(source: str) -> list[ast.stmt]:
    """Returns no statements for source that is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):
        return []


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
            if parent != root and FOREIGN_MARKS.intersection([*names, *folders]):
                folders.clear()
                continue
            folders[:] = [name for name in folders if name[0] != "." and name not in FOREIGN_NAMES]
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
