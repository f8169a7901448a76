"""How the project itself runs a test file: from which folder, by which runner, with which settings."""

import configparser
import os
import re
import shlex
import tomllib
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from reflect_lsp.execution.results import RunError
from reflect_lsp.execution.testbed import Overlay

_SECTIONS = {
    "pytest.toml": "pytest",
    ".pytest.toml": "pytest",
    "pytest.ini": "pytest",
    ".pytest.ini": "pytest",
    "pyproject.toml": "pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}
CONFIGS = tuple(_SECTIONS)
_MARKS = ("pyproject.toml", "setup.py", "setup.cfg")
_SAYING = {*CONFIGS, *_MARKS, "manage.py"}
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
    """Test files that one process collects. Paths count from the project's root."""

    runner: Literal["pytest", "django", "unittest"]
    folder: str
    """Where it starts."""
    config: str = ""
    """pytest's."""
    manage: str = ""
    """Django's `manage.py`."""
    django_settings: str = ""
    arguments: tuple[str, ...] = ()
    """From `test-command`."""
    doctest_flags: tuple[str, ...] = ()


def is_shell_command(command: str) -> bool:
    """False for none, and for plain pytest or Django, whose arguments the worker takes."""
    words = command.strip()
    is_plain = not _NEEDS_A_SHELL.search(words) and (_PYTEST.fullmatch(words) or _DJANGO.fullmatch(words))
    return bool(words) and not is_plain


class Suites:
    def __init__(self, root: Path, test_command: str | None, has_pytest: bool, laid: Overlay) -> None:
        self._root = root
        self.is_left_to_a_shell = is_shell_command(test_command or "")
        self._command = "" if self.is_left_to_a_shell else (test_command or "").strip()
        self._laid = laid
        self._has_pytest = has_pytest
        self._around: dict[str, tuple[Suite, dict[str, Any]]] = {}

    def around(self, path: str) -> Suite:
        """What holds for any file in that place. Which runner takes a test file depends on its text too."""
        return self._found(path)[0]

    def of(self, path: str) -> Suite:
        suite = self.around(path)
        if self._command or suite.runner != "pytest":
            return suite
        folders = PurePosixPath(path).parents
        has_conftest = any((self._root / folder / "conftest.py").is_file() for folder in folders)
        is_plain = not _FOR_PYTEST.search(self._text(path))
        is_named = self._is_named_for_pytest(path)
        if (
            suite.manage
            and not self._is_for_pytest(path)
            and (not is_named or (is_plain and not has_conftest))
        ):
            return replace(suite, runner="django", folder=_parent(suite.manage), config="")
        # A test that is yet to be written has no text.
        may_be_a_case = "TestCase" in self._text(path) or not self._text(path)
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
        """Whether the project's own test command may run the docstrings of a file."""
        return "--doctest" in f"{self._command} {self._found(path)[1].get('addopts')}"

    def is_pointed_at(self, path: str) -> bool:
        """pytest collects the tests of a file that its arguments or `testpaths` name, whatever that name is."""
        suite, options = self._found(path)
        words = (word.partition("::")[0] for word in (*suite.arguments, *_words(options.get("testpaths"))))
        files = (str(PurePosixPath(suite.config).parent / word) for word in words if word.endswith(".py"))
        return any(fnmatch(path, file) for file in files) and any(
            pattern.search(self._text(path)) for pattern in (_FOR_PYTEST, _TEST_CLASS)
        )

    def _is_for_pytest(self, path: str) -> bool:
        """True where pytest is set up to be the runner. With Django, that takes naming its settings."""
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
        """For a file. A folder with no say of its own has what the one above it has."""
        folder = path.rpartition("/")[0]
        if folder not in self._around:
            has_say = not folder or any(os.path.isfile(f"{self._root}/{folder}/{name}") for name in _SAYING)
            place = PurePosixPath(folder)
            self._around[folder] = (
                self._looked_up([place, *place.parents]) if has_say else self._found(folder)
            )
        return self._around[folder]

    def _looked_up(self, folders: list[PurePosixPath]) -> tuple[Suite, dict[str, Any]]:
        def nearest(*names: str) -> str:
            paths = (str(folder / name) for folder in folders for name in names)
            return next((path for path in paths if (self._root / path).is_file()), "")

        configs = ((str(f / name), self._options(f / name)) for f in folders for name in _SECTIONS)
        config, options = next(((path, found) for path, found in configs if found is not None), ("", {}))
        manage = nearest("manage.py")
        manage = manage if "django" in self._text(manage).lower() else ""
        start = PurePosixPath(config or manage or nearest(*_MARKS)).parent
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
        """None for a file that does not configure pytest. What is wrong in one, pytest itself says."""
        text, section = self._text(str(path)), _SECTIONS[path.name]
        always: dict[str, Any] | None = (
            {} if "pytest" in path.name and (self._root / path).is_file() else None
        )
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
        file = self._root / path
        if path in self._laid:
            return (self._laid[path] or b"").decode(errors="replace")
        try:
            return file.read_text("utf-8-sig", "replace") if file.is_file() else ""
        except OSError:
            return ""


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
