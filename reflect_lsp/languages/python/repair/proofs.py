"""A witness as a test in the project's own style: a pytest function, or a method of a TestCase."""

import ast
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from reflect_lsp.findings import Finding
from reflect_lsp.jobs import Declined
from reflect_lsp.languages import Proof
from reflect_lsp.languages.python.repair.proof_body import (
    Body,
    body_of,
    for_unittest,
    indented,
    parsed,
    script_of,
    step_of,
)
from reflect_lsp.languages.python.repair.proof_places import Home, home_of, import_name
from reflect_lsp.repo.revision import Revision
from reflect_lsp.text.masking import MASK
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span

_LONGEST_NAME = 64
_FILLERS = frozenset({"a", "an", "the", "it", "now"})
_LOOSE_ENDS = re.compile(r"(_(and|as|at|but|by|for|from|if|in|is|of|on|or|so|that|to|when|which|with))+$")


async def proof(finding: Finding, head: Revision, root: Path) -> Proof | Declined:
    """Raises ToolError and UnreadableError."""
    module = finding.path
    if module is None or not module.is_relative_to(root):
        return Declined("the file is outside the project")
    home = await home_of(module, head, root)
    assert home.file.path is not None
    name = import_name(module, home.file.path, head, root)
    if module.suffix != ".py" or not all(map(str.isidentifier, name.split("."))):
        return Declined(f"a test cannot import {module.name} by its name")
    shown = home.file.path.relative_to(root).as_posix()
    try:
        tree = parsed(home.file.text)
    except (SyntaxError, ValueError, RecursionError):
        return Declined(f"{shown} cannot be parsed")
    try:
        body = body_of(script_of(finding), finding.snapshot, name)
        if known := _holder(tree, body):
            return Declined(f"{shown} holds it already, as {known}")
        patch, test = _added(finding, home, tree, body)
        parsed(patch.files[0].after.text)
    except (SyntaxError, ValueError, RecursionError) as error:
        return Declined(
            f"its witness cannot be made a test: {error.msg if isinstance(error, SyntaxError) else error}"
        )
    return Proof(patch, f"{shown}::{test}")


def _holder(tree: ast.Module, body: Body) -> str | None:
    def steps(statements: Sequence[ast.stmt]) -> list[str]:
        return [ast.dump(s) for s in statements if not isinstance(s, ast.Import | ast.ImportFrom)]

    forms = [steps(parsed(source).body) for source in (body.source, for_unittest(body.source))]
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return next((function.name for function in functions if steps(function.body) in forms), None)


def _added(finding: Finding, home: Home, tree: ast.Module, body: Body) -> tuple[Patch, str]:
    """The patch, and the test's name within its file."""
    file = home.file
    like = file if file.data.strip() else home.like or finding.snapshot
    step = step_of(like.text)
    name = next(name for name in _names(finding) if not re.search(rf"\b{name}\b", file.text))
    cases = _test_cases(tree)
    uses_unittest = like.data.count(b"TestCase") > 0 and not re.search(r"(?m)^(async )?def test", like.text)
    source = for_unittest(body.source) if cases or uses_unittest else body.source
    shared, local = _imports(file, body, source)
    source = "\n\n".join(filter(None, ["\n".join(local), source]))
    method = f"{step}def {name}(self):\n{indented(source, step, 2)}\n"
    row, gap = _end_row(file, tree), "\n\n"
    if cases:
        word = finding.symbol.rpartition(".")[2]
        case = max(reversed(cases), key=lambda case: word in ast.unparse(case))
        row, gap, text, name = case.end_lineno or row, "\n", method, f"{case.name}::{name}"
    elif uses_unittest:
        title = "Test" + "".join(word.capitalize() for word in _words(finding.symbol))
        text, name = f"class {title}(unittest.TestCase):\n{method}", f"{title}::{name}"
        shared.insert(0, "import unittest")
    else:
        text = f"def {name}():\n{indented(source, step, 1)}\n"
    if not file.data.strip():
        text = "\n\n\n".join(filter(None, ["\n".join(shared), text]))
        return Patch.of(file, [Edit(file.span, text.replace("\n", like.newline))]), name
    at = file.lines.start(row)
    if file.data[at - 1 : at] not in (b"\n", b"\r"):
        gap += "\n"
    edit = Edit(Span(at, at), (gap + text).replace("\n", file.newline))
    # Imports that go where the test does come first, in one edit.
    return Patch.of(file, file.syntax.with_imports([edit], shared)), name


def _imports(file: Snapshot, body: Body, source: str) -> tuple[list[str], list[str]]:
    """Those for the top of the file, and those whose name means something else there."""
    present = {line for each in file.syntax.imports() for line in each.names.values()}
    taken = file.syntax.module_names() | {name for each in file.syntax.imports() for name in each.names}
    shared: list[str] = []
    local: list[str] = []
    assigned = {
        n.id for n in ast.walk(parsed(source)) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
    }
    for name, line in sorted(body.imports.items(), key=lambda item: (item[1].startswith("from "), item[1])):
        # pytest would collect an imported `test_…` or `Test…` as one of its own.
        clashes = (name in taken or "*" in taken) and line not in present
        (local if clashes or name in assigned or name.lower().startswith("test") else shared).append(line)
    return shared, local


def _test_cases(tree: ast.Module) -> list[ast.ClassDef]:
    """None in a file that has plain test functions too."""
    if any(isinstance(node, ast.FunctionDef) and node.name.startswith("test") for node in tree.body):
        return []
    return [
        node
        for node in tree.body
        if isinstance(node, ast.ClassDef)
        and any(ast.unparse(base).endswith("TestCase") for base in node.bases)
        and node.body[0].lineno > node.lineno
        and not node.decorator_list
    ]


def _end_row(file: Snapshot, tree: ast.Module) -> int:
    """Where a new definition goes: at the end, but before `if __name__ == "__main__"`."""
    if len(tree.body) > 1 and ast.unparse(tree.body[-1]).startswith("if __name__ == "):
        return tree.body[-2].end_lineno or 0
    return file.lines.line_of(len(file.data.rstrip())) + 1


def _names(finding: Finding) -> Iterator[str]:
    """The function, then what goes wrong in it."""
    subject = _words(finding.symbol)
    clause = re.split(r"[,;:]\s|\.\s", MASK.sub("", finding.message))[0]
    said = itertools.dropwhile(
        subject.__contains__, (word for word in _words(clause) if word not in _FILLERS)
    )
    name = "_".join(["test", *subject])
    for word in said:
        if len(name) + len(word) >= _LONGEST_NAME:
            break
        name += f"_{word}"
    yield (name := _LOOSE_ENDS.sub("", name))
    yield from (f"{name}_{number}" for number in itertools.count(2))


def _words(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", text)]
