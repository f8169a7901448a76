"""A menu's words for a fix that came without any."""

import re

from reflect_lsp.text.diffing import line_edits, trimmed
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import written

_WIDEST = 44
_ONE_TOKEN = re.compile(r"\w+|[^\w\s\"'()\[\]{}]+")


def title_of_patch(patch: Patch) -> str:
    own, *others = patch.files
    parts = [title_of(own.before, own.after)] if own.edits else []
    parts += (f"{'edit' if f.before.data else 'add'} {f.before.path.name}" for f in others if f.before.path)
    title = ", and ".join(parts)
    return title[0].upper() + title[1:]


def title_of(before: Snapshot, after: Snapshot) -> str:
    edits = line_edits(before.data, after.data)
    own = [
        edit
        for edit in edits
        if before.slice(edit.span) or not all(map(before.grammar.is_import, _code(edit.text)))
    ]
    own = own or edits
    old = [line for edit in own for line in _code(before.slice(edit.span))]
    new = [line for edit in own for line in _code(edit.text)]
    if sorted(old) == sorted(new):
        verb = "Move" if len(own) > 1 else "Change the indentation of"
        return f"{verb} {_quoted(old[:1])}" if old else "Change the blank lines"
    if not old or not new:
        return f"Add {_quoted(new)}" if new else f"Remove {_quoted(old)}"
    if len(old) == len(new) == len(own) == 1:
        small = [trimmed(before.data, edit) for edit in edits]
        index = edits.index(own[0])
        gone, come = before.slice(small[index].span).strip(), small[index].text.strip()
        if _ONE_TOKEN.fullmatch(gone) and _ONE_TOKEN.fullmatch(come):
            return f"Replace `{gone}` with `{come}`"
        if not come and not re.search(r"""["'()\[\]{}]""", gone):
            return f"Remove {_quoted([gone])}"
        # What differs may start and end in the middle of an expression, so the whole of that is named.
        if come:
            node = after.slice(after.syntax.node_at(after.stripped(written(small)[index]))[0])
            new = _code(node) if " " in come and "\n" not in node else new
    return f"Change to {_quoted([line for line in new if line not in old] or new)}"


def _code(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _quoted(lines: list[str]) -> str:
    text = " ".join(lines)
    return f"`{text}`" if len(text) <= _WIDEST else f"`{text[: _WIDEST - 1]}…`"
