"""Holds a tool's claim or a model's witness against the project's own tests and docstrings."""

import ast
import contextlib
import re
from collections.abc import Iterator, Sequence

from reflect_lsp.findings import Finding
from reflect_lsp.languages.python.nodes import BODIES, Node, root_of
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner, quick_limit, quickest
from reflect_lsp.languages.python.runner.records import TRACED, RunOptions
from reflect_lsp.languages.python.runner.suites import parsed
from reflect_lsp.languages.syntax.nodes import ancestors, node_at
from reflect_lsp.store.database import Recording
from reflect_lsp.text import Edit, Snapshot, Span, Unit

_MOST_MARKED_TESTS, _MOST_OBEYING_TESTS = 50, 100
_MARKER = re.compile(r"lambda: (\d+)\)\(\)")
# Each of these is worked out only after all of its parts.
_STRICT = frozenset(
    {"call", "argument_list", "keyword_argument", "list_splat", "dictionary_splat", "attribute", "subscript"}
    | {"slice", "await", "binary_operator", "unary_operator", "parenthesized_expression", "interpolation"}
    | {"string", "concatenated_string", "format_specifier", "format_expression"}
)
_USING_A_VALUE = frozenset(
    {"return_statement", "boolean_operator", "conditional_expression", "comparison_operator", "not_operator"}
    | {"if_statement", "elif_clause", "while_statement", "if_clause", "lambda", "pair", "list", "tuple"}
    | {"expression_list", "list_comprehension", "generator_expression", "set_comprehension", "yield"}
)
_SIMPLE = ("expression_statement", "import_statement", "import_from_statement", "delete_statement")


async def disproved(runner: ModuleRunner, claims: Sequence[Finding]) -> list[Finding]:
    """Of some claims that code in the runner's file must crash, returns those whose code a passing test gets through.

    To have run its line is not enough: the test may expect the crash, or take the other side of an `or`. So each
    claim gets a marker that runs only once its code has, and the tests are run again.
    """
    context, snapshot = runner.context, runner.snapshot
    places = {claim: place for claim in claims if (place := _place(root_of(snapshot), claim.span))}
    nodes = sorted(set(places.values()), key=lambda node: (node.end_byte, -node.start_byte))
    functions = {(runner.path, snapshot.unit_at(node.start_byte).symbol) for node in nodes}
    passing = [result for result in await runner.results() if result.outcome.status == "passed"]
    # Code outside functions runs on import, whatever the test.
    chosen = [result for result in passing if result.executed & functions][:_MOST_MARKED_TESTS] or passing[:1]
    if not nodes or not chosen:
        return []
    marked = _marked(snapshot, nodes)

    async def run(_: Recording) -> list[int]:
        async with runner.edited(marked) as other:
            outcomes = await other.run([result.example for result in chosen], TRACED)
        passed = [outcome for outcome in outcomes if outcome.status == "passed"]
        ran = [*passed, *other.imports.values()] if passed else []
        lines = {marked.lines.text(line - 1) for each in ran for line in each.executed.get(runner.path, ())}
        return [int(marker[1]) for marker in map(_MARKER.match, lines) if marker]

    key = context.key("disproof", runner.path, marked.text, [result.fingerprint for result in chosen])
    survived = await context.cached(key, list[int], run) or []
    return [claim for claim, node in places.items() if nodes.index(node) in survived]


def _place(root: Node, span: Span) -> Node | None:
    """Returns the expression or the simple statement that cannot end well if a claim is true."""
    node = node_at(root, span)
    while node.parent and node.parent.type in _STRICT:
        node = node.parent
    if node.parent and node.parent.type in _USING_A_VALUE:
        return node
    for parent in ancestors(node):
        if parent.type in _SIMPLE:
            return parent
        if parent.type in BODIES or parent.type in _USING_A_VALUE or parent.type == "type":
            break
    return None


def _marked(snapshot: Snapshot, nodes: Sequence[Node]) -> Snapshot:
    """A run tells the first line of each function that it called, so each marker is one, and starts a line."""
    inserted: dict[int, str] = {}
    for index, node in enumerate(nodes):
        call = f"({snapshot.newline}lambda: {index})()"
        before, after = ("", f"; {call}") if node.type in _SIMPLE else ("(", f", {call})[0]")
        for at, text in ((node.start_byte, before), (node.end_byte, after)):
            inserted[at] = inserted.get(at, "") + text
    return snapshot.edited(Edit(Span(at, at), text) for at, text in sorted(inserted.items()))


async def contradicts_tests(runner: ModuleRunner, claim: Finding, witness: str) -> bool:
    """Says whether a passing example of the project fails once the function gives what a witness expects."""
    context, unit = runner.context, claim.snapshot.unit_at(claim.span.start)
    if (edit := _obeying(runner.snapshot, unit, witness)) is None:
        return False
    reaching = (r for r in await runner.results([unit.symbol]) if (runner.path, unit.symbol) in r.executed)
    passing = quickest((r for r in reaching if r.outcome.status == "passed"), _MOST_OBEYING_TESTS)

    async def run(_: Recording) -> bool:
        options = RunOptions(seconds=1 + quick_limit(passing), stops_early=True)
        outcomes = await runner.trial(edit, [result.example for result in passing], options)
        return any(outcome.status == "failed" for outcome in outcomes)

    fingerprints = sorted(result.fingerprint for result in passing)
    key = context.key("contradiction", runner.path, unit.symbol, edit.text, fingerprints)
    return bool(passing and await context.cached(key, bool, run))


def is_documented(claim: Finding, witness: str) -> bool:
    """Says whether the flagged function's docstring shows the same call and result as a witness."""
    unit = claim.snapshot.unit_at(claim.span.start)
    span = claim.snapshot.syntax.documentation(unit) or Span(0, 0)
    docstring = "".join(claim.snapshot.slice(span).split()).replace('"', "'")
    for pair in _expectations(witness, unit.name):
        call, value = (re.escape("".join(ast.unparse(node).split())) for node in pair)
        if re.search(rf"{call}(==|->|=>|returns|is|gives)?{value}(?!\d)", docstring):
            return True
    return False


def _obeying(snapshot: Snapshot, unit: Unit, witness: str) -> Edit | None:
    """Returns an edit that makes a function return what each `assert f(literals) == literal` expects."""
    head = snapshot.head_at(snapshot.stripped(unit.span))
    body = snapshot.syntax.statements_in(Span(head.end, unit.span.end)) if unit.kind == "function" else []
    first = next((s.span for s in body if s.span.start >= head.end and s.kind != "docstring"), None)
    if first is None:
        return None
    parameters = snapshot.syntax.functions_in(head)[0].parameters
    names = [name for name in parameters if name not in ("self", "cls", "/", "*")]
    indent, text = snapshot.slice(Span(snapshot.lines.whole(first).start, first.start)), ""
    for call, expected in _expectations(witness, unit.name):
        given = [*zip(names, call.args, strict=False), *((k.arg or "", k.value) for k in call.keywords)]
        if len(given) == len(names) and all(name in names and name.isidentifier() for name, _ in given):
            same = " and ".join(f"repr({name}) == {repr(ast.literal_eval(value))!r}" for name, value in given)
            text += f"if {same or True}: return {ast.unparse(expected)}{snapshot.newline}{indent}"
    return Edit(Span(first.start, first.start), text) if text and not indent.strip() else None


def _expectations(witness: str, name: str) -> Iterator[tuple[ast.Call, ast.expr]]:
    """Yields each call of a function that a witness asserts on, and its result, where all are literals."""
    for test in (node.test for s in parsed(witness) for node in ast.walk(s) if isinstance(node, ast.Assert)):
        match test:
            case ast.Compare(left, [ast.Eq() | ast.Is(), *_], [right, *_]):
                sides = (left, right)
            case ast.UnaryOp(ast.Not(), operand):
                sides = (operand, ast.Constant(False))
            case _:
                sides = (test, ast.Constant(True))
        for call, expected in (sides, sides[::-1]):
            if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == name:
                with contextlib.suppress(ValueError, TypeError):
                    for value in (*call.args, *(keyword.value for keyword in call.keywords), expected):
                        ast.literal_eval(value)
                    yield call, expected
