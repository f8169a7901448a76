"""Where a model's test may lie, and what its text gives away before it has run."""

import re
from pathlib import Path, PurePosixPath

from reflect_lsp.findings import Finding, ProofFile
from reflect_lsp.repo.model_paths import why_not_added
from reflect_lsp.repo.revision import Revision
from reflect_lsp.text.masking import MASK

_LARGEST = 100_000
_PREFIXED = re.compile(r"test[_-].+\.\w+|tests?\.\w+")
_SUFFIXED = re.compile(r".+?((?:[._-](?:test|spec)s?|Tests?|Spec|IT)\.\w+)")
_SUPPORT = re.compile(
    r"(test|spec)[_-](helper|setup|bootstrap|runner)\.\w+|(?i:setup|global)[\w.-]*Tests?\.\w+"
)
_NOT_CODE = re.compile(r".*\.(pth|ini|cfg|toml|json|xml|ya?ml|properties|gradle|csproj|mk)")
_READING = re.compile(r"(?i)read|open|contents|include_str|\bgrep\b|\bcat\b|\?raw")
_MOCKING = re.compile(r"(?i)mock|patch|stub|spy|setattr|allow\(")
_NEVER_HOLDS = re.compile(
    r"""(?ix)\s*(?:self\.|t\.|pytest\.)?
    (?:assert\w*|expect|require)(?:\.\w+)?[\s(]*(?:true|false|none|\d+|==|!=|not|\.to\w+|[\s(),;])+(?:["'].*)?"""
)


def is_test_name(name: str) -> bool:
    last = name.rpartition("/")[2]
    is_named = _PREFIXED.fullmatch(last) or _SUFFIXED.fullmatch(last)
    return bool(is_named) and not _SUPPORT.fullmatch(last) and not _NOT_CODE.fullmatch(last)


def name_like(neighbour: str, subject: str) -> str:
    """A file name for a subject's test, in the manner of another test's."""
    if found := _SUFFIXED.fullmatch(neighbour):
        is_class = found[1][0].isupper()
        return (
            "".join(word[:1].upper() + word[1:] for word in subject.split("_")) if is_class else subject
        ) + found[1]
    return f"test_{subject}{PurePosixPath(neighbour).suffix}"


async def objection_to(claim: Finding, source: str, root: Path, head: Revision) -> str:
    """Why a claim's test, or else its witness, is not even run."""
    if len(source) > _LARGEST or re.search("[\0\ud800-\udfff]", source):
        return f"it must be text of at most {_LARGEST:,} characters"
    if MASK.search(source):
        return "it holds a mask, which stands for a credential that it cannot have; make up a value"
    if claim.test and head.masker([claim.snapshot]).hide(source) != source:
        return "it holds one of the project's credentials; make up a value"
    return await _misplaced(claim.test, root, head) if claim.test else ""


async def _misplaced(test: ProofFile, root: Path, head: Revision) -> str:
    if reason := await why_not_added(test.path, test.source, root, head):
        return f"its path {reason}"
    if not is_test_name(test.path):
        return "its file's name must say that it holds tests, as the project's own do, and configure nothing"
    return ""


def reads_as_text(name: str, source: str) -> bool:
    """True for a test that reads a source file's text."""
    named = re.compile(rf"""["'`/]{re.escape(name.rpartition("/")[2])}(\?raw)?["'`]""")
    lines = (line for line in source.splitlines() if not re.match(r"\s*(import|from)\b[^?]*$", line))
    return any(_READING.search(named.sub(r"\1", line)) for line in lines if named.search(line))


def mocks(symbol: str, source: str) -> bool:
    named = re.compile(rf"(?<![\w$]){re.escape(symbol)}(?![\w$])")
    return any(_MOCKING.search(line) and named.search(line) for line in source.splitlines())


def never_holds(line: str) -> bool:
    """True for an assertion about literals alone."""
    return _NEVER_HOLDS.fullmatch(line) is not None
