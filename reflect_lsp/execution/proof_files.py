"""Decides where a model's test goes and what its text gives away before it has run, and names what may come of it."""

import enum
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reflect_lsp.execution.results import mentions
from reflect_lsp.execution.testbed import Testbed
from reflect_lsp.findings import Failure, Finding
from reflect_lsp.repo import Revision
from reflect_lsp.repo.model_paths import why_not_added, why_off_limits
from reflect_lsp.text import MASK

_MOST_FIXTURES = 6
_LARGEST = 100_000
_PREFIXED = re.compile(r"test[_-].+\.\w+|tests?\.\w+")
_SUFFIXED = re.compile(r".+?((?:[._-](?:test|spec)s?|Tests?|Spec|IT)\.\w+)")
_NOT_CODE = re.compile(r".*\.(pth|ini|cfg|toml|json|xml|ya?ml|properties|gradle|csproj|mk)")
_CHECKS = re.compile(rb"(?i)assert|expect|should|\bt\.(Error|Fatal)")
"""A file that is only named like a test, such as the settings for tests, has none."""
_READING = re.compile(r"(?i)read|open|contents|include_str|\bgrep\b|\bcat\b|\?raw")
_MOCKING = re.compile(r"(?i)mock|patch|stub|spy|setattr|allow\(")
NEVER_HOLDS = re.compile(
    r"""(?ix)\s*(?:\w+\.)?
    (?:assert\w*|expect|require)(?:\.\w+)?[\s(]*(?:true|false|none|\d+|==|!=|not|\.to\w+|[\s(),;])+(?:["'].*)?"""
)
"""Matches an assertion about literals alone."""


@dataclass(frozen=True)
class Guide:
    """Says how tests are written here. The caller reads the files, and withholds and masks them."""

    path: str
    """A new test may have this path, from the project's root."""
    command: str
    neighbour: Path | None
    fixtures: tuple[Path, ...]


class ProofOutcome(enum.Enum):
    REPRODUCED = enum.auto()
    REFUTED = enum.auto()
    """It passed and ran the flagged lines, or a passing test of the project contradicts it."""
    PASSED = enum.auto()
    """It passed, and was not seen to run them."""
    PROVES_NOTHING = enum.auto()
    CANNOT_RUN = enum.auto()
    """Our surroundings are at fault, so another try will hardly help."""
    NOT_TRIED = enum.auto()
    """There is nothing to run, or that is not allowed now and the result is not cached."""


@dataclass(frozen=True)
class ProofAttempt:
    outcome: ProofOutcome
    finding: Finding
    """It is the claim, with what its test showed."""
    feedback: str = ""
    """The test's author is told this. It is masked."""
    failure: Failure | None = None
    """It is set where nothing at all can be run."""


def is_test_name(name: str) -> bool:
    last = name.rpartition("/")[2]
    is_named = _PREFIXED.fullmatch(last) or _SUFFIXED.fullmatch(last)
    return bool(is_named) and not why_off_limits(last) and not _NOT_CODE.fullmatch(last)


def guide_to_tests(heads: Sequence[Testbed], root: Path, path: Path) -> Guide:
    """Says how to test a claim in a file, as the nearest tests of some adapters do."""
    revision = heads[0].revision
    head_of = {head.root / name: head for head in reversed(heads) for name in head.test_files}

    def nearness(test: Path) -> tuple[bool, int, bool, int]:
        shared = Path(os.path.commonpath([test, path])).parts
        is_namesake = path.stem.lower() in test.stem.lower()
        return test.parent == path.parent, len(shared), is_namesake, -len(test.parts)

    tests = sorted((test for test in head_of if test.is_relative_to(root)), key=nearness, reverse=True)
    telling = (test for test in tests if _CHECKS.search(revision.read(test) or b""))
    neighbour = next(itertools.chain(telling, tests), None)
    head = head_of[neighbour] if neighbour else heads[0]
    folder, stem = _folder_for(head, path, neighbour), re.sub(r"\W+", "_", path.stem).strip("_")
    # A file such as `globals_test.go` would be refused as a test runner's set-up.
    stem = f"module_{stem}" if why_off_limits(f"{stem}_test{path.suffix}") else stem
    subjects = (f"{stem}_proof{number if number > 1 else ''}" for number in itertools.count(1))
    pattern = head.test_name if "." in head.test_name else head.test_name + path.suffix
    names = (_name_like(neighbour, s) if neighbour else pattern.format(s) for s in subjects)
    new = next(folder / name for name in names if not revision.exists(folder / name))
    fixtures = tuple(head.root / name for name in head.support_of(head.name_of(neighbour or new)))
    command = head.edited({head.name_of(new): b""}).command_for(head.name_of(new))
    return Guide(new.relative_to(root).as_posix(), command, neighbour, fixtures[:_MOST_FIXTURES])


def _folder_for(head: Testbed, path: Path, neighbour: Path | None) -> Path:
    """A new test goes beside its neighbour, or in the flagged file's own package where tests lie with their code."""
    if neighbour is None:
        return path.parent
    home = neighbour.parent.parent if neighbour.parent.name in ("test", "tests") else neighbour.parent
    own = next((folder for folder in path.parents if folder.parent == home.parent and folder != home), None)
    names = map(head.name_of, head.revision.tree.children(home) if own else ())
    has_code = any(head.is_source(name) and not head.is_test(name) for name in names)
    return own if own and has_code and own.is_relative_to(head.root) else neighbour.parent


def _name_like(neighbour: Path, subject: str) -> str:
    found = _SUFFIXED.fullmatch(neighbour.name)
    if found and found[1][0].isupper():
        subject = "".join(word[:1].upper() + word[1:] for word in subject.split("_"))
    return subject + found[1] if found else f"test_{subject}{neighbour.suffix}"


async def objection_to(claim: Finding, source: str, root: Path, head: Revision) -> str:
    """Says why a claim's test, or else its witness, is not even run."""
    if len(source) > _LARGEST or re.search("[\0\ud800-\udfff]", source):
        return f"it must be text of at most {_LARGEST:,} characters"
    if MASK.search(source):
        return "it holds a mask, which stands for a credential that it cannot have; make up a value"
    if claim.test is None:
        return ""
    if head.masker([claim.snapshot]).hide(source) != source:
        return "it holds one of the project's credentials; make up a value"
    if reason := await why_not_added(claim.test.path, source, root, head):
        return f"its path {reason}"
    if not is_test_name(claim.test.path):
        return "its file's name must say that it holds tests, as the project's own do, and configure nothing"
    return ""


def reads_as_text(name: str, source: str) -> bool:
    """Returns True for a test that reads the text of a source file or of a function."""
    named = re.compile(rf"""["'`/]{re.escape(name.rpartition("/")[2])}(\?raw)?["'`]""")
    lines = (line for line in source.splitlines() if not re.match(r"\s*(import|from)\b[^?]*$", line))
    reads_file = any(_READING.search(named.sub(r"\1", line)) for line in lines if named.search(line))
    return reads_file or re.search(r"\bgetsource\w*\(", source) is not None


def mocks(symbol: str, source: str) -> bool:
    return any(_MOCKING.search(line) and mentions(line, symbol) for line in source.splitlines())
