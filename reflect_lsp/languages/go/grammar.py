"""Holds what is particular to the grammar of Go."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import tree_sitter_go
from tree_sitter import Language, Node

from reflect_lsp.languages.syntax.code import CodeSyntax
from reflect_lsp.languages.syntax.nodes import span_of, text_of, walk
from reflect_lsp.languages.syntax.tree import TreeGrammar
from reflect_lsp.text import Edit, Grammar, Snapshot, Span
from reflect_lsp.text.spans import collide
from reflect_lsp.text.syntax import Import, Syntax

_GO = Language(tree_sitter_go.language())
_IMPORT = re.compile(r'\s*(?:import +)?((?:[\w.]+ +)?"[^"\s]+")\s*')


class GoGrammar(TreeGrammar):
    name = "go"
    comment = "//"
    suppression = re.compile(r"(?i)//\s*(?:nolint\b|lint:(?:file-)?ignore|reflect\s*:\s*ignore)[^\r\n]*")
    definition = rb"(?m)(?:func +(?:\([^)]*\) *)?|type +|var +)NAME\b|^\t+NAME(?:\(| +\w)"
    import_line = _IMPORT
    parsers = (_GO,)

    def syntax_of(self, snapshot: Snapshot) -> Syntax:
        return GoSyntax(snapshot, _GO)

    def module_name(self, path: Path) -> str:
        return path.parent.name


class GoSyntax(CodeSyntax):
    _style = replace(CodeSyntax._style, usual_step="\t")
    _declared = re.compile(r"(?m)^(?:(?:var|const) +|\t)(\w+(?:, *\w+)*)(?![\w(.:])")

    def _import_of(self, node: Node) -> Import:
        names = {bound_by(text_of(spec)): f"import {text_of(spec)}" for spec in _specs(node)}
        return Import(span_of(node), names, must_be_used=True)

    def _import_edits(self, edits: Sequence[Edit], added: Sequence[str]) -> list[Edit]:
        """An unused import does not compile, so one goes with its last use."""
        if collide(edits):
            return []
        after, lines = self._snapshot.edited(edits), self._snapshot.lines
        declarations = [node for node in self._root.named_children if node.type == "import_declaration"]
        specs = [spec for node in declarations for spec in _specs(node)]
        present = {line for statement in after.syntax.imports() for line in statement.names.values()}
        wanted = (match[1] for line in added if (match := _IMPORT.fullmatch(line)))
        missing = sorted({spec for spec in wanted if f"import {spec}" not in present})
        names = {span_of(spec): bound_by(text_of(spec)) for spec in specs}
        unused = (at for at, name in names.items() if not after.syntax.sites_of(name) and self.sites_of(name))
        rows = (lines.covered(at) for at in unused if not any(edit.span.touches(at) for edit in edits))
        removals = {Edit(Span(lines.start(own[0]), lines.start(own[-1] + 1)), "") for own in rows}
        # Of those that start at one place, each goes in front of the one before it.
        return [*removals, *(self._addition(specs, spec) for spec in reversed(missing))]

    def _addition(self, specs: Sequence[Node], spec: str) -> Edit:
        """Adds an import in gofmt's order, among the standard library's imports or among the others."""
        lines, newline = self._snapshot.lines, self._snapshot.newline

        def is_standard(text: str) -> bool:
            return "." not in _path_in(text).partition("/")[0]

        if not specs:
            clause = next((node for node in self._root.named_children if node.type == "package_clause"), None)
            at = lines.start(lines.line_of(clause.end_byte) + 1) if clause else 0
            return Edit(Span(at, at), f"{newline}import {spec}{newline}")
        alike = [node for node in specs if is_standard(text_of(node)) == is_standard(spec)] or specs
        later = next((node for node in alike if _path_in(text_of(node)) > _path_in(spec)), None)
        beside = later or alike[-1]
        row = lines.line_of(beside.start_byte)
        at = lines.start(row if later else row + 1)
        opening = "import " if lines.text(row).startswith("import") else "\t"
        return Edit(Span(at, at), f"{opening}{spec}{newline}")


def _specs(declaration: Node) -> list[Node]:
    return [node for node in walk(declaration) if node.type == "import_spec"]


def _path_in(spec: str) -> str:
    return spec.split()[-1].strip('"`')


def bound_by(spec: str) -> str:
    """By convention a package is named like the end of its path, without a version."""
    *alias, path = spec.split()
    if alias:
        return path if alias[0] in ("_", ".") else alias[0]
    last = re.sub(r"[/.]v\d+$", "", _path_in(spec)).rpartition("/")[2]
    return last.removeprefix("go-").removesuffix("-go")


GRAMMAR: Grammar = GoGrammar()
