"""Tells whether a Python file is a module, a script or a test, and which version of Python it is for."""

import re
from functools import lru_cache
from pathlib import Path

from reflect_lsp.languages import is_test_path
from reflect_lsp.text import Snapshot

SHEBANG = re.compile(rb"#![^\r\n]*?[ \t/!]?\b(?:(?:python|pypy)(?:3(?:\.(\d+))?)?t?|(?:uv|pipx) run)(?!\S)")
_HEADER = re.compile(rb"(?m)^# /// script\r?\n((?:#(?: [^\r\n]*)?\r?\n)+?)# ///\r?$")
_MAIN_GUARD = re.compile(rb"""(?m)^if __name__ == ["']__main__["']""")
_TEST_FILE = r"(?i)(tests?|conftest|tests?_.*|.*_tests?)\.py"
_TEST_FOLDER = r"(?i)_*tests?_*|tests_\w+|\w+_tests|unit_?tests?"
_TEST_CLASS = re.compile(rb"(?m)^class \w+\([^)]*TestCase\b")


def is_test(snapshot: Snapshot, root: Path) -> bool:
    by_name = is_test_path(snapshot.path, root, _TEST_FILE, _TEST_FOLDER)
    return bool(by_name or (b"TestCase" in snapshot.data and _TEST_CLASS.search(snapshot.data)))


def has_script_header(snapshot: Snapshot) -> bool:
    """Returns True for a file with the header of PEP 723."""
    return b"# /// script" in snapshot.data and bool(_HEADER.search(snapshot.data))


def is_script(snapshot: Snapshot) -> bool:
    """Returns True for a file that says that it is run by its path."""
    data = snapshot.data
    return bool(SHEBANG.match(data) or _MAIN_GUARD.search(data)) or has_script_header(snapshot)


# Asked for each finding, and it reads the whole text.
@lru_cache(maxsize=1)
def own_requirement(snapshot: Snapshot) -> str | None:
    """Returns the versions of Python that a script asks for, whatever its project supports."""
    header = _HEADER.search(snapshot.data) if has_script_header(snapshot) else None
    if header and (asked := re.search(rb"""(?m)^# +requires-python *= *["']([^"']*)""", header[1])):
        return asked[1].decode()
    shebang = SHEBANG.match(snapshot.data)
    return f"==3.{shebang[1].decode()}" if shebang and shebang[1] else None
