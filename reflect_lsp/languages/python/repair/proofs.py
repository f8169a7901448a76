"""Rewrites a witness as a test in the project's own style: a pytest function, or a method of a TestCase."""

import ast
import builtins
import inspect
import itertools
import os
import re
import symtable
import textwrap
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from reflect_lsp.findings import Declined, Finding
from reflect_lsp.languages import Proof, reachable
from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.languages.python.nodes import root_of, scope_statements
from reflect_lsp.languages.syntax.nodes import code_children, span_of, text_of
from reflect_lsp.repo import Revision
from reflect_lsp.text import MASK, Edit, Patch, Snapshot, Span
from reflect_lsp.text.anchoring import unfenced

_COMPARISONS = {"==": "assertEqual", "!=": "assertNotEqual", "is": "assertIs", "in": "assertIn"}
_TEST_FILE = re.compile(r"(tests?|test_.*|.*_test)\.py")
_Imports = set[tuple[str, str]]
"""It pairs each name with a statement that binds that name alone."""
_LONGEST_NAME = 64
_FILLERS = frozenset({"a", "an", "the", "it", "now"})
_LOOSE_ENDS = re.compile(r"(_(and|as|at|but|by|for|from|if|in|is|of|on|or|so|that|to|when|which|with))+$")


async def proof(finding: Finding, head: Revision, root: Path) -> Proof | Declined:
    """Raises ToolError and UnreadableError."""
    module = finding.path
    if module is None or not module.is_relative_to(root):
        return Declined("the file is outside the project")
    file, neighbour = await _home_of(module, head, root)
    like = file if file.data.strip() else neighbour or finding.snapshot
    assert file.path is not None
    name = _import_name(module, file.path, head, root)
    if module.suffix != ".py" or not all(map(str.isidentifier, name.split("."))):
        return Declined(f"a test cannot import {module.name} by its name")
    shown = file.path.relative_to(root).as_posix()
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.text, shown)
            source, imports = _body_of(finding.witness or "", finding.snapshot, name)
            if known := _holder(tree, source):
                return Proof(Patch(), f"{shown}::{known}")
            patch, test = _added(finding, file, like, source, imports)
            ast.parse(patch.files[0].after.text, shown)
    except (SyntaxError, ValueError, RecursionError) as error:
        return Declined(f"its witness cannot be made a test: {error}")
    return Proof(patch, f"{shown}::{test}")


def _holder(tree: ast.Module, source: str) -> str | None:
    """Names the test that has these statements already."""

    def steps(statements: Sequence[ast.stmt]) -> list[str]:
        return [ast.dump(s) for s in statements if not isinstance(s, ast.Import | ast.ImportFrom)]

    forms = [steps(ast.parse(form).body) for form in (source, _for_unittest(source))]
    bodies = {"": tree.body} | {f"{c.name}::": c.body for c in tree.body if isinstance(c, ast.ClassDef)}
    tests = ((owner, s) for owner, body in bodies.items() for s in body if isinstance(s, ast.FunctionDef))
    return next((owner + test.name for owner, test in tests if steps(test.body) in forms), None)


def _added(
    finding: Finding, file: Snapshot, like: Snapshot, source: str, imports: _Imports
) -> tuple[Patch, str]:
    """Returns the patch, in the style of another file, and the test's name within its own."""
    tree, step = ast.parse(file.text), _step_of(like)
    name = _test_name(finding, file)
    cases = _test_cases(tree)
    uses_unittest = like.data.count(b"TestCase") > 0 and not re.search(r"(?m)^(async )?def test", like.text)
    source = _for_unittest(source) if cases or uses_unittest else source
    shared, local = _place_imports(file, imports, source)
    source = "\n\n".join(filter(None, ["\n".join(local), source]))
    method = f"{step}def {name}(self):\n{_indented(source, step, 2)}\n"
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
        text = f"def {name}():\n{_indented(source, step, 1)}\n"
    if not file.data.strip():
        text = "\n\n\n".join(filter(None, ["\n".join(shared), text]))
        return Patch.of(file, [Edit(file.span, text.replace("\n", like.newline))]), name
    at = file.lines.start(row)
    if file.data[at - 1 : at] not in (b"\n", b"\r"):
        gap += "\n"
    edit = Edit(Span(at, at), (gap + text).replace("\n", file.newline))
    # Imports that go where the test does come first, in one edit.
    return Patch.of(file, file.syntax.with_imports([edit], shared)), name


def _place_imports(file: Snapshot, imports: _Imports, source: str) -> tuple[list[str], list[str]]:
    """Returns those for the top of the file, and those whose name means something else there."""
    present = _imports_of(file)
    taken = file.syntax.module_names() | dict(present).keys()
    shared, local = list[str](), list[str]()
    names = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name))
    assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    for name, line in sorted(imports, key=lambda item: (item[1].startswith("from "), item[1])):
        # pytest would collect an imported `test_…` or `Test…` as one of its own.
        clashes = (name in taken or "*" in taken) and (name, line) not in present
        (local if clashes or name in assigned or name.lower().startswith("test") else shared).append(line)
    return shared, local


def _test_cases(tree: ast.Module) -> list[ast.ClassDef]:
    """Returns none in a file that has plain test functions too."""
    if _test_functions(tree.body):
        return []
    classes = (node for node in tree.body if isinstance(node, ast.ClassDef))
    plain = (node for node in classes if node.body[0].lineno > node.lineno and not node.decorator_list)
    return [node for node in plain if any(ast.unparse(base).endswith("TestCase") for base in node.bases)]


def _test_functions(statements: Sequence[ast.stmt]) -> list[str]:
    return [s.name for s in statements if isinstance(s, ast.FunctionDef) and s.name.startswith("test")]


def _end_row(file: Snapshot, tree: ast.Module) -> int:
    """A new definition goes at the end, but before `if __name__ == "__main__"`."""
    if len(tree.body) > 1 and ast.unparse(tree.body[-1]).startswith("if __name__ == "):
        return tree.body[-2].end_lineno or 0
    return file.lines.line_of(len(file.data.rstrip())) + 1


def _test_name(finding: Finding, file: Snapshot) -> str:
    """A test is named after the function, and then after what goes wrong in it."""
    subject = _words(finding.symbol)
    clause = re.split(r"[,;:]\s|\.\s", MASK.sub("", finding.message))[0]
    said = (word for word in _words(clause) if word not in _FILLERS)
    words = ["test", *subject, *itertools.dropwhile(subject.__contains__, said)]
    stem = _LOOSE_ENDS.sub("", textwrap.wrap(" ".join(words), _LONGEST_NAME)[0].replace(" ", "_"))
    names = (f"{stem}_{number}" if number > 1 else stem for number in itertools.count(1))
    return next(name for name in names if not re.search(rf"\b{name}\b", file.text))


def _words(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", text)]


async def _home_of(module: Path, head: Revision, root: Path) -> tuple[Snapshot, Snapshot | None]:
    """Returns the file for a module's tests, which is empty when new, and a test file beside it."""
    listed = {*await head.files(root), *(path for path in head.buffers if path.is_relative_to(root))}
    tests = sorted(path for path in listed if _TEST_FILE.fullmatch(path.name) and not head.leaves(path))
    package = module.parent.parent if module.stem == "__init__" else module.parent
    stem = (module.parent.name if module.stem == "__init__" else module.stem).strip("_")
    stems = (stem, f"{package.name}_{stem}")
    names = {name for each in stems for name in (f"test_{each}.py", f"{each}_test.py")}
    own = [path for path in tests if path.name in names and _is_about(path, module, head, root)]
    own += [path for path in tests if path == module.with_name("tests.py")]
    if own:
        return head.snapshot(max(own, key=lambda path: _nearness(path, module))), None
    folder = _folder(tests, module, root)
    beside = (head.find(path) for path in tests if path.parent == folder)
    like = max(filter(None, beside), key=lambda file: file.data.count(b"def test"), default=None)
    pattern = "{}_test.py" if like and like.path and like.path.stem.endswith("_test") else "test_{}.py"
    # pytest refuses two test files of one name, unless they are in packages.
    is_taken = any(path.name == pattern.format(stem) for path in tests)
    path = folder / pattern.format(stems[is_taken])
    return head.snapshot(path) if head.exists(path) else Snapshot(b"", GRAMMAR, path), like


def _import_name(module: Path, test: Path, head: Revision, root: Path) -> str:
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
    packages = _import_name(module, test, head, root).split(".")
    word = packages[-2] if len(packages) > 1 else packages[0]
    is_named = re.search(rb"\b%b\b" % re.escape(os.fsencode(word)), head.read(test) or b"")
    return bool(is_named) or test.is_relative_to(module.parent)


def _nearness(test: Path, module: Path) -> tuple[int, int]:
    shared = Path(os.path.commonpath([test.parent, module.parent]))
    return len(shared.parts), len(set(test.parent.parts) & set(module.parent.parts))


def _folder(tests: Sequence[Path], module: Path, root: Path) -> Path:
    counts = Counter(path.parent for path in tests if path.name not in ("test.py", "tests.py"))
    # Another package's tests are no place for this one's.
    ways = {folder: folder.relative_to(os.path.commonpath([folder, module])).parts for folder in counts}
    usable = [folder for folder, way in ways.items() if not way or "test" in way[0]]
    if usable:
        return max(usable, key=lambda folder: (_nearness(folder / "_", module), counts[folder]))
    # pytest puts a test's own folder on the import path.
    return root if module.parent == root else root / "tests"


def _body_of(witness: str, module: Snapshot, module_name: str) -> tuple[str, _Imports]:
    """Rewrites a script that ran among its module's names as the body of a test. Raises SyntaxError and ValueError."""
    lines = re.split(r"\r\n?|\n", unfenced(witness).strip())
    # The plain imports that open it move to the top of the file.
    opening = list(itertools.takewhile(lambda line: not line or GRAMMAR.is_import(line), lines[:-1]))
    imports = _imports_of(Snapshot.from_text("\n".join(opening), GRAMMAR))
    source = "\n".join(lines[len(opening) :])
    # The runner calls the tests that a witness defines.
    source += "".join(f"\n{name}()" for name in _test_functions(ast.parse(source).body))
    if compile(source, "<witness>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT).co_flags & inspect.CO_COROUTINE:
        source = f"async def scenario():\n{_indented(source, '    ', 1)}\n\nasyncio.run(scenario())"
        imports.add(("asyncio", "import asyncio"))
    if any(isinstance(node, ast.Global) for node in ast.walk(ast.parse(source))):
        raise ValueError("it uses `global`, which means something else inside a test")
    theirs = dict(sorted(_imports_of(module)))
    for name in _free_names(source) - dict(imports).keys():
        if name in theirs and not theirs[name].startswith("from ."):
            imports.add((name, theirs[name]))
        elif name in module.syntax.module_names() or not hasattr(builtins, name):
            imports.add((name, f"from {module_name} import {name}"))
    return source, imports


def _imports_of(snapshot: Snapshot) -> _Imports:
    return {pair for statement in snapshot.syntax.imports() for pair in statement.names.items()}


def _free_names(source: str) -> set[str]:
    top = symtable.symtable(f"def test():\n{_indented(source, ' ', 1)}", "<witness>", "exec")
    tables = reachable([top], symtable.SymbolTable.get_children)
    symbols = (symbol for table in tables for symbol in table.get_symbols())
    return {symbol.get_name() for symbol in symbols if symbol.is_global() and symbol.is_referenced()}


def _indented(source: str, step: str, depth: int) -> str:
    """Indents with `step` for each level. The inside of a string stays as it is."""
    script, edits = Snapshot.from_text(source, GRAMMAR), []
    old = _step_of(script).encode()
    for margin in re.finditer(rb"(?m)^(%b)*(?=.*\S)" % old, script.data):
        start = margin.start()
        if not (start and script.syntax.in_prose(Span(start - 1, start))):
            edits.append(Edit(Span(start, margin.end()), step * (depth + len(margin[0]) // len(old))))
    return script.edited(edits).text


def _step_of(file: Snapshot) -> str:
    """Returns one level of its indentation."""
    heads = (statement.head for statement in file.syntax.statements_in(file.span))
    margins = (file.slice(Span(file.lines.whole(head).start, head.start)) for head in heads)
    return next(filter(str.isspace, margins), "    ")


def _for_unittest(source: str) -> str:
    """Rewrites `assert` as the methods of a TestCase, which show the values that differ."""
    script, edits = Snapshot.from_text(source, GRAMMAR), []
    for statement in (each for each in scope_statements(root_of(script)) if each.type == "assert_statement"):
        test, *message = code_children(statement)
        test = code_children(test)[0] if test.type == "parenthesized_expression" else test
        is_pair = test.type == "comparison_operator" and len(code_children(test)) == 2
        method = _COMPARISONS.get(test.children[1].type) if is_pair else None
        arguments = ", ".join(map(text_of, [*(code_children(test) if method else [test]), *message]))
        edits.append(Edit(span_of(statement), f"self.{method or 'assertTrue'}({arguments})"))
    return script.edited(edits).text
