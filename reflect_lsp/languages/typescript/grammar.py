"""Holds what is particular to the grammar of TypeScript. JavaScript is parsed as TSX, so one query serves all."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import tree_sitter_typescript
from tree_sitter import Language, Node

from reflect_lsp.languages.syntax.code import CodeSyntax
from reflect_lsp.languages.syntax.nodes import code_children, span_of, text_of, tree_of, walk
from reflect_lsp.languages.syntax.tree import TreeGrammar
from reflect_lsp.text import Edit, Grammar, Snapshot, Span
from reflect_lsp.text.syntax import Import, Syntax

_PLAIN = Language(tree_sitter_typescript.language_typescript())
_TSX = Language(tree_sitter_typescript.language_tsx())
_MODIFIERS = (
    r"(?:(?:export|declare|public|private|protected|static|readonly|override|abstract|async|get|set) +)*"
)


class TypeScriptGrammar(TreeGrammar):
    name = "typescript"
    comment = "//"
    constructor = "constructor"
    suppression = re.compile(
        r"(?://+|/\*+)\s*(?:@ts-(?:ignore|expect-error|nocheck)|reflect\s*:\s*ignore)(?:(?!\*/)[^\r\n])*(?:\*/)?",
        re.IGNORECASE,
    )
    definition = (
        rb"(?:function\*?|class|interface|type|enum|namespace|const|let|var) +NAME(?![\w$])"
        rb"|(?m:^)[ \t]*%b(?:[\w.]+\.|\* ?)?NAME\?? *[(<:=]" % _MODIFIERS.encode()
    )
    import_line = re.compile(r"(?:const|let|var) +[\w$ ,:{}]+= *require\([^()\n]+\);?")
    parsers = (_PLAIN, _TSX)

    def syntax_of(self, snapshot: Snapshot) -> Syntax:
        if snapshot.path:
            is_plain = snapshot.path.suffix.lower() in (".ts", ".mts", ".cts")
        else:
            is_plain = not tree_of(_PLAIN, snapshot.data).root_node.has_error
        return TypeScriptSyntax(snapshot, _PLAIN if is_plain else _TSX)

    def module_name(self, path: Path) -> str:
        stem = path.name.partition(".")[0] or path.stem
        return path.parent.name if stem == "index" else stem

    def is_import(self, line: str) -> bool:
        root = tree_of(_PLAIN, line.encode(errors="replace")).root_node
        is_one = [node.type for node in root.named_children] == ["import_statement"] and not root.has_error
        return is_one or super().is_import(line)


class TypeScriptSyntax(CodeSyntax):
    _declared = re.compile(
        rf"(?m)^[ \t]*{_MODIFIERS}(?:(?:const|let|var) +([\w$]+)|import +(?:type +)?(.*?) from|([\w$]+)[?!]? *[:=,])"
    )

    def _import_of(self, node: Node) -> Import:
        source = next((text_of(n) for n in walk(node) if n.type == "string_fragment"), "")
        names = {}
        for part in walk(node):
            parent = part.parent if part.type.endswith(("identifier", "identifier_pattern")) else None
            if parent is None or parent.type == "call_expression" or part.type == "property_identifier":
                continue
            if parent.type == "import_specifier":
                alias = parent.child_by_field_name("alias") or part
                names[text_of(alias)] = f'import {{ {text_of(parent)} }} from "{source}"'
            elif parent.type in ("import_clause", "namespace_import"):
                bound = part if parent.type == "import_clause" else parent
                names[text_of(part)] = f'import {text_of(bound)} from "{source}"'
            else:
                bound_as = f"{{ {text_of(part)} }}" if "pattern" in parent.type else text_of(part)
                names[text_of(part)] = f'const {bound_as} = require("{source}")'
        return Import(span_of(node), names or {f'"{source}"': f'import "{source}"'}, must_be_used=True)

    def _import_edits(self, edits: Sequence[Edit], added: Sequence[str]) -> list[Edit]:
        snapshot, imports = self._snapshot, self.imports() if added else []
        present = {line for statement in imports for line in statement.names.values()}
        missing: list[str] = []
        for statement in added:
            nodes = tree_of(_PLAIN, statement.encode(errors="replace")).root_node.named_children
            lines = [line for node in nodes for line in self._import_of(node).names.values()]
            is_new = present.isdisjoint(lines)
            missing += [statement.strip()] if is_new else [line for line in lines if line not in present]
            present.update(lines)
        if not missing:
            return []
        if imports:
            like = snapshot.slice(imports[0].span)
            text = "".join(snapshot.newline + _written_like(line, like) for line in missing)
            # They go after those that follow one another from the first.
            ends = (a for a, b in pairwise(imports) if self.tokens(Span(a.span.end, b.span.start)))
            at = snapshot.lines.whole(next(ends, imports[-1]).span).end
            return [Edit(Span(at, at), text)]
        at = snapshot.lines.start(self._first_row_of_code())
        text = "".join(_written_like(line, snapshot.text) + snapshot.newline for line in missing)
        return [Edit(Span(at, at), text + snapshot.newline)]

    def _first_row_of_code(self) -> int:
        """Passes over a shebang, directives such as "use client", and comments that belong to no definition."""
        snapshot = self._snapshot
        for node in code_children(self._root):
            is_directive = [child.type for child in node.named_children] == ["string"]
            if node.type != "hash_bang_line" and not is_directive:
                unit = snapshot.unit_at(node.start_byte)
                return snapshot.lines.line_of(node.start_byte if unit.kind == "module" else unit.span.start)
        return 0


def is_javascript(snapshot: Snapshot) -> bool:
    return snapshot.path is not None and "ts" not in snapshot.path.suffix.lower()


def _written_like(statement: str, code: str) -> str:
    """Gives a statement the quotes of some code, and its habit of semicolons."""
    quote = "'" if code.count("'") > code.count('"') else '"'
    return re.sub("['\"]", quote, statement).removesuffix(";") + ";" * bool(re.search(r"(?m);\s*$", code))


GRAMMAR: Grammar = TypeScriptGrammar()
