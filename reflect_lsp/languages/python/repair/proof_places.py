"""Where a module's tests go, and by what name they import it."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.languages.python.syntax.answers import GRAMMAR
from reflect_lsp.repo.revision import Revision
from reflect_lsp.text.snapshot import Snapshot

_TEST_FILE = re.compile(r"(tests?|test_.*|.*_test)\.py")


@dataclass(frozen=True)
class Home:
    file: Snapshot
    """Empty when it is new."""
    like: Snapshot | None
    """The test file whose style to follow: itself, or one beside it."""


async def home_of(module: Path, head: Revision, root: Path) -> Home:
    """Raises ToolError, and UnreadableError when the module's own test file cannot be read."""
    listed = {*await head.files(root), *(path for path in head.buffers if path.is_relative_to(root))}
    tests = sorted(path for path in listed if _TEST_FILE.fullmatch(path.name) and not head.leaves(path))
    package = module.parent.parent if module.stem == "__init__" else module.parent
    stem = (module.parent.name if module.stem == "__init__" else module.stem).strip("_")
    stems = (stem, f"{package.name}_{stem}")
    names = {name for each in stems for name in (f"test_{each}.py", f"{each}_test.py")}
    own = [
        path
        for path in tests
        if path == module.with_name("tests.py")
        or (path.name in names and _is_about(path, module, head, root))
    ]
    if own:
        file = head.snapshot(max(own, key=lambda path: _nearness(path, module)))
        return Home(file, file)
    folder = _folder(tests, module, root)
    beside = (head.find(path) for path in tests if path.parent == folder)
    like = max(filter(None, beside), key=lambda file: file.data.count(b"def test"), default=None)
    pattern = "{}_test.py" if like and like.path and like.path.stem.endswith("_test") else "test_{}.py"
    # pytest refuses two test files of one name, unless they are in packages.
    is_taken = any(path.name == pattern.format(stem) for path in tests)
    path = folder / pattern.format(stems[is_taken])
    return Home(head.snapshot(path) if head.exists(path) else Snapshot(b"", GRAMMAR, path), like)


def import_name(module: Path, test: Path, head: Revision, root: Path) -> str:
    base = module.parent
    while base != root.parent and head.exists(base / "__init__.py"):
        base = base.parent
    if module.is_relative_to(root / "src") and base.is_relative_to(root / "src"):
        base = root / "src"
    elif base == module.parent != test.parent:
        # A namespace package has no `__init__.py` to mark its top.
        base = root
    return ".".join(module.with_suffix("").relative_to(base).parts).removesuffix(".__init__")


def _is_about(test: Path, module: Path, head: Revision, root: Path) -> bool:
    """Two packages may each have a `models.py`, and a `test_models.py`."""
    packages = import_name(module, test, head, root).split(".")
    word = packages[-2] if len(packages) > 1 else packages[0]
    is_named = re.search(rb"\b%b\b" % re.escape(os.fsencode(word)), head.read(test) or b"")
    return bool(is_named) or test.is_relative_to(module.parent)


def _nearness(test: Path, module: Path) -> tuple[int, int]:
    shared = Path(os.path.commonpath([test.parent, module.parent]))
    return len(shared.parts), len(set(test.parent.parts) & set(module.parent.parts))


def _folder(tests: Sequence[Path], module: Path, root: Path) -> Path:
    counts = Counter(path.parent for path in tests if path.name not in ("test.py", "tests.py"))
    # Another package's tests are no place for this one's.
    usable = [
        folder
        for folder in counts
        if any("test" in part for part in folder.relative_to(os.path.commonpath([folder, module])).parts[:1])
        or module.is_relative_to(folder)
    ]
    if usable:
        return max(usable, key=lambda folder: (_nearness(folder / "_", module), counts[folder]))
    # pytest puts a test's own folder on the import path.
    return root if module.parent == root else root / "tests"
