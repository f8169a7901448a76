"""Answers for Python the questions that every grammar is asked.

What every review asks is read off the nodes near the place in question, which is quicker than a query.
"""

import builtins
import re
import tokenize
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice, pairwise, product
from pathlib import Path

from tree_sitter import Node

from reflect_lsp.languages.python import nodes
from reflect_lsp.languages.python.nodes import CLASS, FUNCTION, IMPORTS, definition_of, header
from reflect_lsp.languages.syntax import nodes as generic
from reflect_lsp.languages.syntax.code import CodeSyntax
from reflect_lsp.languages.syntax.nodes import ancestors, code_children, node_at, span_of, text_of, walk
from reflect_lsp.languages.syntax.text import BlockStyle
from reflect_lsp.languages.syntax.tree import TreeGrammar
from reflect_lsp.text import MODULE, Edit, Grammar, LineIndex, Snapshot, Span, Tokens, Unit, UnreadableError
from reflect_lsp.text.snapshot import HOLDS_NUL
from reflect_lsp.text.spans import merged
from reflect_lsp.text.syntax import Extent, Import, Syntax

_ASSIGNED_ON_SELF = re.compile(r"\b(?:self|cls)\.(\w+)[ \t]*(?::|=(?!=))")
_IMPORTED = re.compile(r"(?:\bimport |^[ \t]+(?=[\w ]+,$))(.*)", re.MULTILINE)
_OPERATIONS = ("binary_operator", "augmented_assignment", "unary_operator")
_LABELLED = (FUNCTION, CLASS, "keyword_argument", "default_parameter", "typed_default_parameter")
_QUOTES = ("string_start", "string_end")
_TUPLES = ("tuple", "tuple_pattern", "expression_list", "pattern_list")
_GROUPS = ("_operator", "conditional_expression", "named_expression", "lambda", "await", "argument")
_ONLY_BRACKETED = ("parenthesized_expression", "import_from_statement")
_BRACKETS_MAY_BE_SPARE = (*_ONLY_BRACKETED, "tuple", "tuple_pattern", "with_clause")
_CURE = "save it as UTF-8, or name its encoding in a `# coding:` line"
_ANNOTATION_DEPTH = 12
_UNINFORMATIVE = frozenset({"self", "cls", *vars(builtins)})
_MOST_REMEMBERED = 1000
_names_by_text: dict[str, tuple[set[str], set[str]]] = {}
"""Each save asks about all units of a file, of which few are new."""


class PythonSyntax(CodeSyntax):
    _style = BlockStyle(
        start=re.compile(rb"(?m)^([ \t]*)(?:def|class|if|for|while|with|try)\b.*:\r?\n\1([ \t]+)\S"),
        opener=re.compile(r"[:(\[{]\s*(#.*)?$"),
        long_string=re.compile(r'""".*?"""|\'\'\'.*?\'\'\'', re.DOTALL),
        usual_step="    ",
    )
    _declared = re.compile(r"^[ \t]*(\w+)[ \t]*(?::|=(?!=))", re.MULTILINE)
    _runs_hold_comments = True
    _declarations = frozenset[Span]()

    @property
    def _root(self) -> Node:
        return nodes.root_of(self._snapshot)

    def units(self) -> tuple[Unit, ...]:
        # Whoever wants the units soon asks this too, when the tree may have been freed.
        self.has_error()
        return _split_units(self._snapshot.data)

    def has_error(self, within: Span | None = None) -> bool:
        return self._has_error and (within is None or node_at(self._root, within).has_error)

    def statement_at(self, offset: int) -> Extent | None:
        statement = nodes.statement_at(self._root, offset)
        return Extent(span_of(statement), header(statement)) if statement else None

    def _can_end_in_comment(self, row: int) -> bool:
        is_continued = self._continues(row) and not self.comments_in(self._snapshot.lines.span(row))
        is_in_string = any(node.type == "string" for node in ancestors(self._node_at_end_of(row)))
        return not (is_continued or is_in_string)

    def tokens(self, span: Span, prose: bool = True) -> Tokens:
        leaves = _leaves(self._root, span)
        return tuple(_written(node) for node in leaves if prose or not generic.is_prose(node))

    def plain_tokens(self, span: Span) -> Tokens:
        """The tree says how operands group, so brackets around them are left out, and each group is marked."""

        def parts_of(node: Node) -> generic.Parts:
            kind = "tuple" if node.type in _TUPLES else node.type
            if node.is_extra:
                return []
            if kind in ("string", "concatenated_string"):
                return [_plain_string(node)]
            if kind in ("integer", "float"):
                return [re.sub(r"^0(?=\.)|(?<=\.)0$|\+", "", text_of(node).lower())]
            if not node.child_count:
                return [text_of(node)]
            spare = ("(", ")", ",") if node.type in _BRACKETS_MAY_BE_SPARE else (",",)
            children = generic.children_in(node, span)
            parts = [child for child in children if child.type not in spare or kind == "subscript"]
            is_group = (kind == "tuple" or kind.endswith(_GROUPS)) and span.contains(span_of(node))
            return [f"<{kind}", *parts, ">"] if is_group else parts

        return generic.flattened(self._root, span, parts_of)

    def spellings(self, span: Span) -> Iterable[Tokens]:
        """Tries each kind of quote, with and without the commas and brackets that formatters add."""
        leaves = _leaves(self._root, span)
        commas = {a for a, b in pairwise(leaves) if a.type == "," and b.type in (")", "]", "}")}
        parentheses = (n for n in leaves if n.type in ("(", ")"))
        brackets = {n for n in parentheses if n.parent and n.parent.type in _ONLY_BRACKETED}
        for quote, spare in product(("", "'", '"'), (set(), brackets, commas, commas | brackets)):
            yield tuple(
                re.sub("['\"]", quote, text_of(node)) if quote and node.type in _QUOTES else _written(node)
                for node in leaves
                if node not in spare
            )

    def references(self, span: Span) -> list[Span]:
        found = []
        for node in self._nodes_in(span):
            if self._is_use(node):
                is_attribute = self._snapshot.data.endswith(b".", 0, node.start_byte)
                if is_attribute or text_of(node) not in _UNINFORMATIVE:
                    found.append(span_of(node))
            elif node.type in _OPERATIONS and (operator := node.child_by_field_name("operator")):
                found.append(span_of(operator))
        return list(filter(span.contains, found))

    def _is_use(self, node: Node) -> bool:
        parent = node.parent if node.type == "identifier" else None
        if parent is None or parent.type in ("parameters", "typed_parameter"):
            return False
        # An annotation says nothing of what the code does. A deep expression is none.
        if any(above.type == "type" for above in islice(ancestors(node), _ANNOTATION_DEPTH)):
            return False
        return not (parent.type in _LABELLED and parent.child_by_field_name("name") == node)

    def _names_and_attributes(self, unit: Unit) -> tuple[set[str], set[str]]:
        if unit.text not in _names_by_text:
            if len(_names_by_text) > _MOST_REMEMBERED:
                _names_by_text.clear()
            names, attributes = set[str](), set[str]()
            inside = (node for piece in unit.pieces for node in self._nodes_in(piece))
            for previous, node in pairwise([self._root, *inside]):
                if node.type == "identifier" and previous.type not in ("def", "class"):
                    (attributes if previous.type == "." else names).add(text_of(node))
            _names_by_text[unit.text] = names, attributes
        return _names_by_text[unit.text]

    def names_defined(self, unit: Unit, lines: str) -> set[str]:
        imported = " ".join(_IMPORTED.findall(lines)) if unit.kind == "module" else ""
        names = {*_ASSIGNED_ON_SELF.findall(lines), *re.findall(r"\w+", imported)}
        return names | super().names_defined(unit, lines)

    def documentation(self, unit: Unit) -> Span | None:
        docstring = nodes.docstring_of(self._snapshot, unit)
        return span_of(docstring) if docstring else None

    def _signature(self, unit: Unit) -> str:
        line = self._on_one_line(self._snapshot.head_at(self._snapshot.stripped(unit.span))).removesuffix(":")
        keyword = "def" if unit.kind == "function" else "class"
        return line.replace(f"{keyword} {unit.name}", f"{keyword} {unit.symbol}", 1)

    def _is_import(self, node: Node) -> bool:
        return node.type in IMPORTS

    def _import_of(self, node: Node) -> Import:
        return Import(span_of(node), nodes.bound_names(node) or {"*": text_of(node)})

    def _module_scope(self) -> list[Node]:
        return nodes.module_statements(self._snapshot)

    def module_names(self) -> set[str]:
        """An import under `if TYPE_CHECKING` takes no name, since a fix may have to repeat it at the top."""
        names = {name for _, name, line in self._bindings if not line.startswith(("import ", "from "))}
        imported = (pair for statement in self.imports() for pair in statement.names.items())
        # `import os.path` beside `import os` binds the same module.
        names.update(name for name, line in imported if not line.startswith(f"import {name}"))
        return names | {unit.symbol for unit in self._snapshot.units}

    def _import_edits(self, edits: Sequence[Edit], added: Sequence[str]) -> list[Edit]:
        wanted: list[str] = []
        for statement in added:
            head, _, names = " ".join(statement.split()).rpartition("import ")
            wanted += (f"{head}import {name.strip()}" for name in names.split(","))
        missing = [line for line in dict.fromkeys(wanted) if all(line != had for *_, had in self._bindings)]
        return [self._import_edit(missing)] if missing else []

    def _import_edit(self, statements: list[str]) -> Edit:
        """Adds imports after those that open the file, or else after its docstring or opening comments."""
        lines, newline = self._snapshot.lines, self._snapshot.newline
        text = "".join(statement + newline for statement in statements)
        last = None
        for statement in code_children(self._root):
            if statement.type not in IMPORTS and (last or not nodes.is_docstring(statement)):
                break
            last = statement
        if last:
            row = lines.line_of(last.end_byte) + 1
            text = text if last.type in IMPORTS else newline + text
        else:
            row = next(row for row in range(len(lines) + 1) if not lines.text(row).startswith("#"))
            # A comment right above a definition belongs to it; a shebang or a coding line must stay on top.
            if lines.text(row).strip():
                on_top = (r for r in range(min(row, 2)) if re.match(r"#!|#.*coding[:=]", lines.text(r)))
                row = max(on_top, default=-1) + 1
                text += newline * (2 if re.match(r"(async |def |class |@|#)", lines.text(row)) else 1)
        at = lines.start(row)
        return Edit(Span(at, at), text if row < len(lines) else newline + text)


# Each save reads the committed text anew.
@lru_cache(maxsize=32)
def _split_units(data: bytes) -> tuple[Unit, ...]:
    root, lines, units = nodes.parse(data).root_node, LineIndex(data), []
    scopes = [(MODULE, root)]
    while scopes:
        symbol, node = scopes.pop()
        is_module, definition = node is root, definition_of(node)
        body = root if is_module else definition.child_by_field_name("body")
        whole = Span(0, len(data)) if is_module else lines.whole(span_of(node))
        if definition.type == FUNCTION:
            text = data[whole.start : whole.end].decode()
            units.append(Unit(symbol, "function", whole, (whole,), text, _only_declares(body)))
            continue
        own, inner = [], []
        for statement in nodes.scope_statements(body) if body else ():
            if definition_of(statement).type in (FUNCTION, CLASS):
                name = text_of(definition_of(statement).child_by_field_name("name"))
                inner.append((name if is_module else f"{symbol}.{name}", statement))
            else:
                own.append(statement)
        scopes += reversed(inner)
        spans = [header(one) if one.type in nodes.BRANCHES else span_of(one) for one in own]
        pieces = merged(map(lines.whole, spans if is_module else [header(node), *spans]))
        text = b"\n".join(data[piece.start : piece.end] for piece in pieces).decode()
        trivial = all(one.type in (*IMPORTS, "pass_statement") or nodes.is_docstring(one) for one in own)
        units.append(Unit(symbol, "module" if is_module else "class", whole, pieces, text, trivial))
    return tuple(units)


def _only_declares(body: Node | None) -> bool:
    """Returns True for the body of an overload, of a protocol's method or of a stub file's function."""
    if body is None or "..." not in text_of(body):
        return False
    return [text_of(s) for s in code_children(body) if not nodes.is_docstring(s)] == ["..."]


def _leaves(root: Node, span: Span) -> list[Node]:
    inside = walk(root, span)
    return [n for n in inside if (not n.child_count or n.type == "string_content") and not n.is_extra]


def _written(node: Node) -> str:
    return text_of(node).replace("\r\n", "\n")


def _plain_string(node: Node) -> str:
    """Returns what a string says, whatever its quotes and however it is split."""
    text = "".join(text_of(part) for part in walk(node) if part.type in ("string_content", "interpolation"))
    prefixes = "".join(text_of(part).lower() for part in walk(node) if part.type == "string_start")
    prefix = "".join(letter for letter in "br" if letter in prefixes)
    return prefix + "'" + re.sub(r"\\?['\"]", "'", "".join(text.split()))


class PythonGrammar(TreeGrammar):
    name = "python"
    comment = "#"
    constructor = "__init__"
    suppression = re.compile(
        r"(?i)#\s*(?:noqa|nosec|(?:type|ty|reflect|pyright|ruff|flake8|pylint|mypy)\s*:\s*"
        r"(?:ignore|noqa|disable|file-ignore)|doctest\s*:\s*\+SKIP)[^#\r\n]*"
    )
    import_line = re.compile(r"(?:from +[\w.]+ +)?import +[\w.]+(?: +as +\w+)?(?: *, *[\w.]+(?: +as +\w+)?)*")
    definition = rb"(?:def|class) +NAME\b"
    parsers = (nodes.LANGUAGE,)

    def decode(self, raw: bytes) -> tuple[str, str]:
        """Decodes as Python does."""
        if b"\0" in raw:
            raise UnreadableError(HOLDS_NUL)
        encoding = "utf-8"
        try:
            encoding, _ = tokenize.detect_encoding(iter(raw.splitlines(keepends=True)).__next__)
            return raw.decode(encoding), encoding
        except LookupError:
            raise UnreadableError(f"declares the unknown encoding {encoding!r}; {_CURE}") from None
        except SyntaxError as error:
            if name := error.msg.partition("unknown encoding: ")[2]:
                raise UnreadableError(f"declares the unknown encoding {name!r}; {_CURE}") from None
            raise UnreadableError(f"is not valid utf-8 at line 1 or 2 ({error.msg}); {_CURE}") from None
        except UnicodeError as error:
            line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise UnreadableError(f"is not valid {encoding} at line {line}; {_CURE}") from None

    def check_limits(self, data: bytes) -> None:
        nodes.check_limits(data)

    def syntax_of(self, snapshot: Snapshot) -> Syntax:
        return PythonSyntax(snapshot, nodes.LANGUAGE)

    def module_name(self, path: Path) -> str:
        return (path.parent if path.stem in ("__init__", "__main__") else path).stem


GRAMMAR: Grammar = PythonGrammar()
