"""A tool says that some code must crash. A passing test that gets through that code shows otherwise.

To have run its line is not enough: the test may expect the crash, or take the other side of an `or`. So each
claim gets a marker that runs only once its code has, and the tests are run again.
"""

from collections.abc import Sequence

from reflect_lsp.findings import Finding
from reflect_lsp.languages.python.runner.module_runner import ModuleRunner
from reflect_lsp.languages.python.runner.outcomes import RunOptions
from reflect_lsp.languages.python.syntax.grammar import BODIES, Node, root_of
from reflect_lsp.languages.python.syntax.nodes import ancestors, node_at, span_of
from reflect_lsp.store.memo import Codec, Recording
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span

_MOST_EXAMPLES = 50
_CODEC = Codec[list[int]](list, lambda stored: [int(index) for index in stored])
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
    """Of some claims about the runner's file. Raises RunError."""
    snapshot = runner.snapshot
    places = {claim: place for claim in claims if (place := _place(root_of(snapshot), claim.span))}
    nodes = sorted(set(places.values()), key=lambda node: (node.end_byte, -node.start_byte))
    units = {snapshot.unit_at(node.start_byte) for node in nodes}
    functions = {(runner.path, unit.symbol) for unit in units if unit.kind == "function"}
    passing = [result for result in await runner.results(()) if result.outcome.status == "passed"]
    # Code outside functions runs on import, whatever the test.
    chosen = [result for result in passing if result.reach & functions][:_MOST_EXAMPLES] or passing[:1]
    if not nodes or not chosen:
        return []
    marked = _marked(snapshot, nodes)

    async def run(recording: Recording) -> list[int]:
        async with runner.edited(marked) as other:
            outcomes = await other.run([result.example for result in chosen], RunOptions(trace="calls"))
            passed = [outcome.reach for outcome in outcomes if outcome.status == "passed"]
            reaches = [*passed, other.loading.reach] if passed and other.loading else []
        lines = {marked.lines.text(line - 1) for reach in reaches for line in reach.get(runner.path, ())}
        return [
            index for index in range(len(nodes)) if any(line.startswith(_marker(index)) for line in lines)
        ]

    context = runner.context
    key = context.key("disproof", runner.path, marked.text, [result.fingerprint for result in chosen])
    survived = await context.memo.get(key, _CODEC, run if context.may_run else None) or []
    return [claim for claim, node in places.items() if nodes.index(node) in survived]


def _place(root: Node, span: Span) -> Node | None:
    """The expression or the simple statement that cannot end well if the claim is true."""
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


def _marker(index: int) -> str:
    return f"lambda: {index})()"


def _marked(snapshot: Snapshot, nodes: Sequence[Node]) -> Snapshot:
    """A run tells the first line of each function that it called, so each marker is one, and starts a line."""
    inserted: dict[int, str] = {}
    for index, node in enumerate(nodes):
        start, end = span_of(node).start, span_of(node).end
        call = f"({snapshot.newline}{_marker(index)}"
        if node.type in _SIMPLE:
            inserted[end] = inserted.get(end, "") + f"; {call}"
        else:
            inserted[start] = inserted.get(start, "") + "("
            inserted[end] = inserted.get(end, "") + f", {call})[0]"
    return snapshot.edited(Edit(Span(at, at), text) for at, text in sorted(inserted.items()))
