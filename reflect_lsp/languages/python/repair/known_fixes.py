"""Gives the fixes that need no search: a tool's own, a rule's template, or a missing standard import."""

import re
import sys
from collections.abc import Iterator
from dataclasses import replace

from reflect_lsp.findings import Candidate, Finding
from reflect_lsp.languages.python.syntax.nodes import root_of
from reflect_lsp.languages.syntax.nodes import node_at, text_of
from reflect_lsp.text import Edit, Patch, Span
from reflect_lsp.text.edits import trimmed

# Importing these does something, and a variable is likelier to be meant.
_NOT_LIBRARIES = frozenset({"this", "antigravity"})


def known_fixes(finding: Finding) -> Iterator[Candidate]:
    if proposal := finding.proposal:
        edits = (trimmed(finding.snapshot.data, edit) for edit in proposal.edits)
        proposal = replace(proposal, patch=Patch.of(finding.snapshot, edits))
        if finding.rule == "mutable-default" and (widened := _with_optional_annotation(finding, proposal)):
            yield widened
        yield proposal
    if finding.rule == "undefined-name":
        for statement in _imports_for(finding):
            patch = Patch.of(finding.snapshot, finding.snapshot.syntax.with_imports([], [statement]))
            yield Candidate(patch, f"Add `{statement}`", "template")


def _imports_for(finding: Finding) -> Iterator[str]:
    name = finding.snapshot.slice(finding.span)
    if name not in sys.stdlib_module_names or name in _NOT_LIBRARIES:
        return
    after = finding.snapshot.data[finding.span.end : finding.span.end + 1]
    if after == b".":
        yield f"import {name}"
    # `datetime.now()` and `pprint(…)` want the member of that name. The type check tells which is meant.
    if after in (b".", b"("):
        yield f"from {name} import {name}"


def _with_optional_annotation(finding: Finding, proposal: Candidate) -> Candidate | None:
    """ruff makes a mutable default None and leaves the annotation saying that it cannot be.

    Where the project's Python has no `|` between types, the `types` check rejects this.
    """
    parent = node_at(root_of(finding.snapshot), finding.span).parent
    hint = parent.child_by_field_name("type") if parent and parent.type.endswith("parameter") else None
    if hint is None or re.search(r"\b(None|Optional|Any|object)\b(?!\])|[\"']", text_of(hint)):
        return None
    widening = Edit(Span(hint.end_byte, hint.end_byte), " | None")
    return replace(proposal, patch=Patch.of(finding.snapshot, sorted((*proposal.edits, widening))))
