"""Says in a few words what a fix does to a text."""

import re
from collections.abc import Callable

from reflect_lsp.text.edits import line_edits, trimmed, written
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot

_WIDEST = 44
_ONE_TOKEN = re.compile(r"\w+|[^\w\s\"'()\[\]{}]+")


def title_of(patch: Patch, hide: Callable[[str], str]) -> str:
    """`hide` masks code before it is cut short, since a masker does not know a part of a credential."""
    own, *others = patch.files
    parts = [_of_file(own.before, own.after, hide)] if own.edits else []
    parts += (f"{'edit' if f.before.data else 'add'} {f.before.path.name}" for f in others if f.before.path)
    title = hide(", and ".join(parts))
    return title[0].upper() + title[1:]


def _of_file(before: Snapshot, after: Snapshot, hide: Callable[[str], str]) -> str:
    def quoted(lines: list[str]) -> str:
        text = hide(" ".join(lines))
        return f"`{text}`" if len(text) <= _WIDEST else f"`{text[: _WIDEST - 1]}…`"

    edits = line_edits(before.data, after.data)
    is_import = before.grammar.is_import
    own = [e for e in edits if before.slice(e.span) or not all(map(is_import, _code(e.text)))] or edits
    old = [line for edit in own for line in _code(before.slice(edit.span))]
    new = [line for edit in own for line in _code(edit.text)]
    if sorted(old) == sorted(new):
        verb = "Move" if len(own) > 1 else "Change the indentation of"
        return f"{verb} {quoted(old[:1])}" if old else "Change the blank lines"
    if not old or not new:
        return f"Add {quoted(new)}" if new else f"Remove {quoted(old)}"
    if len(old) == len(new) == len(own) == 1:
        small = [trimmed(before.data, edit) for edit in edits]
        index = edits.index(own[0])
        gone, come = before.slice(small[index].span).strip(), small[index].text.strip()
        if _ONE_TOKEN.fullmatch(gone) and _ONE_TOKEN.fullmatch(come):
            return f"Replace `{gone}` with `{come}`"
        if not come and not re.search(r"""["'()\[\]{}]""", gone):
            return f"Remove {quoted([gone])}"
        # What differs may start and end in the middle of an expression, so the whole of that is named.
        if come:
            node = after.slice(after.syntax.node_at(after.stripped(written(small)[index]))[0])
            new = _code(node) if " " in come and "\n" not in node else new
    return f"Change to {quoted([line for line in new if line not in old] or new)}"


def _code(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]
