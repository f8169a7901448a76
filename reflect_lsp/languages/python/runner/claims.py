"""Holds a tool's claim or a model's witness against the project's own tests and docstrings."""

import ast
import re
from collections.abc import Iterator, Sequence

from reflect_lsp.findings import Finding
from reflect_lsp.languages.python.nodes import BODIES, Node, header, root_of, scope_statements
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner, quick_limit, quickest
from reflect_lsp.languages.python.runner.records import TRACED, RunOptions
from reflect_lsp.languages.python.runner.reports import is_literal
from reflect_lsp.languages.python.runner.suites import parsed
from reflect_lsp.languages.syntax.nodes import ancestors, node_at, text_of, walk
from reflect_lsp.store.database import Recording
from reflect_lsp.text import Edit, Snapshot, Span, Unit

_MOST_MARKED_TESTS, _MOST_OBEYING_TESTS = 50, 100
_MARKER = re.compile(r"lambda: (\d+)\)\(\)")
_HELD = re.compile(r"(?m)^( *)(\w+) = (.+)\n\1assert \2\b")
"""Matches a value that is given a name just before it is asserted on."""
_AROUND_A_RESULT, _AROUND_ITEMS = ("", "await ", "asyncio.run()"), ("list()", "tuple()", "[*]")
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
        async with ModuleRunner(context.edited({runner.path: marked.data}), runner.path) as other:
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
    holder = next(
        (p for p in ancestors(node) if p.type in (*_SIMPLE, *BODIES, *_USING_A_VALUE, "type")), node
    )
    return holder if holder.type in _SIMPLE else None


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
    for pair in _expectations(witness, unit.name, _AROUND_A_RESULT + _AROUND_ITEMS):
        call, value = (re.escape("".join(ast.unparse(node).split())) for node in pair)
        if re.search(rf"{call}\)?(==|->|=>|returns|is|gives)?{value}(?!\d)", docstring):
            return True
    return False


def _obeying(snapshot: Snapshot, unit: Unit, witness: str) -> Edit | None:
    """Returns an edit that makes a function give what each `assert f(literals) == literal` expects."""
    head = snapshot.head_at(snapshot.stripped(unit.span))
    body = snapshot.syntax.statements_in(Span(head.end, unit.span.end)) if unit.kind == "function" else []
    first = next((s.span for s in body if s.span.start >= head.end and s.kind != "docstring"), None)
    # What a test gets from one object says nothing of another, such as the witness's own.
    if first is None or "self" in snapshot.syntax.tokens(Span(first.start, unit.span.end), prose=False):
        return None
    parameters = snapshot.syntax.functions_in(head)[0].parameters
    names = [name for name in parameters if name not in ("self", "cls", "/", "*")]
    optional = (n.children for n in walk(root_of(snapshot), head) if n.type.endswith("default_parameter"))
    defaults = [(text_of(parts[0]), value) for parts in optional for value in parsed(text_of(parts[-1]))]
    own = scope_statements(next(n for n in ancestors(node_at(root_of(snapshot), first)) if n.type in BODIES))
    is_generator = any(node.type == "yield" for each in own for node in walk(each, header(each)))
    giving = "yield from {}; return" if is_generator else "return {}"
    indent, text = snapshot.slice(Span(snapshot.lines.whole(first).start, first.start)), ""
    for call, expected in _expectations(
        witness, unit.name, _AROUND_ITEMS if is_generator else _AROUND_A_RESULT
    ):
        keywords = ((keyword.arg or "", keyword.value) for keyword in call.keywords)
        given = dict[str, ast.AST]([*defaults, *zip(names, call.args, strict=False), *keywords])
        if given.keys() == set(names) and all(n.isidentifier() and is_literal(given[n]) for n in names):
            same = " and ".join(f"repr({name}) == repr({ast.unparse(given[name])})" for name in names)
            text += f"if {same or True}: {giving.format(ast.unparse(expected))}{snapshot.newline}{indent}"
    return Edit(Span(first.start, first.start), text) if text and not indent.strip() else None


def _expectations(witness: str, name: str, forms: Sequence[str]) -> Iterator[tuple[ast.Call, ast.expr]]:
    """Yields each call of a function that a witness asserts on, and its result, where all are literals."""
    inlined = parsed(_HELD.sub(r"\1assert (\3)", ast.unparse(ast.Module(parsed(witness), []))))
    for test in (node.test for s in inlined for node in ast.walk(s) if isinstance(node, ast.Assert)):
        match test:
            case ast.Compare(left, [ast.Eq() | ast.Is(), *_], [right, *_]):
                sides = (left, right)
            case ast.UnaryOp(ast.Not(), operand):
                sides = (operand, ast.Constant(False))
            case _:
                sides = (test, ast.Constant(True))
        for subject, expected in (sides, sides[::-1]):
            for call in (node for node in ast.walk(subject) if isinstance(node, ast.Call)):
                is_result = ast.unparse(subject).replace(ast.unparse(call), "") in forms
                is_plain = is_result and all(map(is_literal, (*call.args, *call.keywords, expected)))
                if is_plain and ast.unparse(call.func).rpartition(".")[2] == name:
                    yield call, expected
