"""Says which files hold tests, and how the project itself runs each."""

import ast
import configparser
import os
import re
import shlex
import tomllib
import warnings
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from reflect_lsp.execution.results import RunError
from reflect_lsp.execution.testbed import Overlay
from reflect_lsp.languages.python.runner.sources import memoized
from reflect_lsp.settings.files import text_of_file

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
