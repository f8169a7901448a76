"""What a Python file is: a module, a script or a test, and for which version of Python."""

import re
from functools import lru_cache
from pathlib import Path

from reflect_lsp.text.snapshot import Snapshot

SHEBANG = re.compile(rb"#![^\r\n]*?[ \t/!]?\b(?:(?:python|pypy)(?:3(?:\.(\d+))?)?t?|(?:uv|pipx) run)(?!\S)")
_HEADER = re.compile(rb"(?m)^# /// script\r?\n((?:#(?: [^\r\n]*)?\r?\n)+?)# ///\r?$")
_MAIN_GUARD = re.compile(rb"""(?m)^if __name__ == ["']__main__["']""")
_TEST_FILE = re.compile(r"(tests?|conftest|tests?_.*|.*_tests?)\.py", re.IGNORECASE)
_TEST_FOLDER = re.compile(r"_*tests?_*|tests_\w+|\w+_tests|unit_?tests?", re.IGNORECASE)
_TEST_CLASS = re.compile(rb"(?m)^class \w+\([^)]*TestCase\b")


def is_test(snapshot: Snapshot, root: Path) -> bool:
    """Tests and what supports them. The folders above the project's root say nothing."""
    path = snapshot.path
    folders = path.parent.relative_to(root).parts if path and path.is_relative_to(root) else ()
    by_name = (path and _TEST_FILE.fullmatch(path.name)) or any(map(_TEST_FOLDER.fullmatch, folders))
    return bool(by_name or (b"TestCase" in snapshot.data and _TEST_CLASS.search(snapshot.data)))


def has_script_header(snapshot: Snapshot) -> bool:
    """That of PEP 723."""
    return b"# /// script" in snapshot.data and bool(_HEADER.search(snapshot.data))


def is_script(snapshot: Snapshot) -> bool:
    """It says that it is run by its path."""
    return bool(SHEBANG.match(snapshot.data) or _MAIN_GUARD.search(snapshot.data)) or has_script_header(
        snapshot
    )


# Asked for each finding, and it reads the whole text.
@lru_cache(maxsize=1)
def own_requirement(snapshot: Snapshot) -> str | None:
    """The versions of Python that a script asks for, whatever its project supports."""
    header = _HEADER.search(snapshot.data) if has_script_header(snapshot) else None
    if header and (asked := re.search(rb"""(?m)^# +requires-python *= *["']([^"']*)""", header[1])):
        return asked[1].decode()
    shebang = SHEBANG.match(snapshot.data)
    return f"==3.{shebang[1].decode()}" if shebang and shebang[1] else None
