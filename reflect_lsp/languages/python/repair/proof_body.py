"""A witness, which ran as a script among its module's names, as the body of a test."""

import ast
import builtins
import re
import symtable
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from reflect_lsp.findings import Finding
from reflect_lsp.text.anchoring import unfenced
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span, apply_edits

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_COMPARISONS = {ast.Eq: "assertEqual", ast.NotEq: "assertNotEqual", ast.Is: "assertIs", ast.In: "assertIn"}


@dataclass(frozen=True)
class Body:
    source: str
    imports: dict[str, str]
    """For each name that it needs, a statement that binds that name alone."""


def parsed(source: str) -> ast.Module:
    """Raises SyntaxError and ValueError."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def script_of(finding: Finding) -> str:
    return re.sub(r"\r\n?", "\n", unfenced(finding.witness or "")).strip()


def body_of(script: str, module: Snapshot, module_name: str) -> Body:
    """Raises SyntaxError and ValueError."""
    statements, lines = parsed(script).body, script.split("\n")
    imports: dict[str, str] = {}
    while len(statements) > 1 and statements[0].end_lineno != statements[1].lineno:
        if not (bound := _bound_by(statements[0])):
            break
        imports |= bound
        lines[: statements[0].end_lineno] = [""] * (statements[0].end_lineno or 0)
        statements = statements[1:]
    # The runner calls the tests that a witness defines.
    lines += [
        f"{s.name}()" for s in statements if isinstance(s, ast.FunctionDef) and s.name.startswith("test")
    ]
    source = "\n".join(lines).strip("\n")
    own = list(_own_nodes(parsed(source)))
    if any(isinstance(node, ast.Await | ast.AsyncFor | ast.AsyncWith) for node in own):
        source = f"async def scenario():\n{indented(source, '    ', 1)}\n\nasyncio.run(scenario())"
        imports["asyncio"] = "import asyncio"
    if any(isinstance(node, ast.Global) for node in ast.walk(parsed(source))):
        raise ValueError("it uses `global`, which means something else inside a test")
    theirs = {name: line for each in module.syntax.imports() for name, line in each.names.items()}
    for name in sorted(_free_names(source) - imports.keys()):
        if name in theirs and not theirs[name].startswith("from ."):
            imports[name] = theirs[name]
        elif name in module.syntax.module_names() or not hasattr(builtins, name):
            imports[name] = f"from {module_name} import {name}"
    return Body(source, imports)


def _bound_by(statement: ast.stmt) -> dict[str, str]:
    """Empty for all but a plain import, which can move to the top of the file."""
    if isinstance(statement, ast.Import):
        return {alias.asname or alias.name: f"import {ast.unparse(alias)}" for alias in statement.names}
    if isinstance(statement, ast.ImportFrom) and not statement.level and statement.names[0].name != "*":
        return {
            a.asname or a.name: f"from {statement.module} import {ast.unparse(a)}" for a in statement.names
        }
    return {}


def _own_nodes(tree: ast.AST) -> Iterator[ast.AST]:
    """Those outside nested functions and classes."""
    pending = list(ast.iter_child_nodes(tree))
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)


def _free_names(source: str) -> set[str]:
    with warnings.catch_warnings(action="ignore"):
        tables = [symtable.symtable(f"def test():\n{indented(source, ' ', 1)}", "<witness>", "exec")]
    found: set[str] = set()
    while tables:
        table = tables.pop()
        tables += table.get_children()
        found |= {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
    return found


def indented(source: str, step: str, depth: int) -> str:
    """With `step` for each level. The inside of a string stays as it is."""
    in_strings = {
        row
        for node in ast.walk(parsed(source))
        if isinstance(node, ast.Constant | ast.JoinedStr)
        and re.search(r"'''|\"\"\"|\\\n", ast.get_source_segment(source, node) or "")
        for row in range(node.lineno, node.end_lineno or 0)
    }
    lines = source.split("\n")
    old = step_of(source)
    for row, line in enumerate(lines):
        if row not in in_strings:
            rest = re.sub(f"^({old})*", "", line)
            levels = depth + (len(line) - len(rest)) // len(old)
            lines[row] = step * levels + rest if rest.strip() else ""
    return "\n".join(lines)


def step_of(source: str) -> str:
    """One level of a text's indentation."""
    found = re.search(
        r"(?m)^(?:async|def|class|for|if|try|while|with)\b.*:\s*?\n(?:[ \t]*\r?\n)*([ \t]+)", source
    )
    return found[1] if found else "    "


def for_unittest(source: str) -> str:
    """`assert` as the methods of a TestCase, which show the values that differ."""
    data = source.encode()
    starts = [0, *(found.end() for found in re.finditer(rb"\n", data))]
    edits = []
    for node in _own_nodes(parsed(source)):
        if not isinstance(node, ast.Assert):
            continue
        test = node.test
        method, arguments = "assertTrue", [test]
        if isinstance(test, ast.Compare) and len(test.ops) == 1 and type(test.ops[0]) in _COMPARISONS:
            method, arguments = _COMPARISONS[type(test.ops[0])], [test.left, test.comparators[0]]
        texts = (ast.get_source_segment(source, part) for part in (*arguments, node.msg) if part)
        start = starts[node.lineno - 1] + node.col_offset
        end = starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
        edits.append(Edit(Span(start, end), f"self.{method}({', '.join(filter(None, texts))})"))
    return apply_edits(data, edits).decode()
