"""Words findings for a person: as a report for the terminal, and as an editor's diagnostics and hovers."""

import difflib
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from unicodedata import combining, east_asian_width

from click import style

from reflect_lsp.findings import GROUNDS, NO_GROUNDS, Evidence, Failure, Finding
from reflect_lsp.report import Summary, shown_path
from reflect_lsp.report.escaping import for_logs
from reflect_lsp.text import FileEdits, Masker, Span, inert, listed, shortened
from reflect_lsp.text.spans import line_edits

_COLOURS = {"critical": "red", "major": "yellow", "minor": "blue"}
_EXCERPT_LINES = 4
_WIDEST, _PROSE_WIDTH = 160, 110
_HOW_TO_KEEP = "To run a proof yourself, save its test with --keep-proof. It is also in --format json."
_FIRST_LINE = 79
_PROOFS = ("test", "doctest", "witness", "import")
_SINCE = {"change": "It passed before your change", "before": "It failed alike before your change"}
# Neovim shows the backslashes, so an underscore inside a name, which marks nothing up, gets none.
_MARKUP = re.compile(r"[\\`*\[\]<>&~]|(?<![^\W_])_|_(?![^\W_])")
_PLAIN_KINDS = {"since": "", "why here": "Why here: ", "also failing": "Also failing: "}


def render_text(summary: Summary) -> str:
    report = summary.report
    blocks = ["\n".join(_finding(finding)) for finding in report.findings]
    fixed = [f"fixed {_place(f)}: {inert(f.fix.title)}" for f in report.fixed if f.fix]
    notes = [f"note: {inert(note)}" for note in report.notes]
    # Standard error has each cause, but names only a few of the units that it struck.
    partial = (failure for failure in report.failures if failure.symbols)
    left = [inert(f"left: {shown_path(failure.path)} ({', '.join(failure.symbols)})") for failure in partial]
    ending = [*fixed, *notes, *left, style(summary.headline, bold=True), *summary.details]
    if any(map(_has_unsaved_proof, report.findings)):
        ending.append(_HOW_TO_KEEP)
    opening = [_wrapped(f"The change: {report.summary}", "")] if report.summary else []
    return for_logs("\n\n".join([*opening, *blocks, "\n".join(ending)]))


def _has_unsaved_proof(finding: Finding) -> bool:
    proof, folders = finding.proof, finding.path.parents if finding.path else ()
    return proof is not None and not any((folder / proof.path).exists() for folder in folders)


def _wrapped(text: str, indent: str) -> str:
    width = _PROSE_WIDTH - len(indent)
    lines = textwrap.wrap(inert(text), width, break_long_words=False, break_on_hyphens=False)
    return "\n".join(indent + line for line in lines)


def _place(finding: Finding) -> str:
    return f"{finding.position.in_file(inert(shown_path(finding.path)))}:{finding.position.column}"


def _finding(finding: Finding) -> Iterator[str]:
    colour = _COLOURS[finding.severity]
    label = style(f"{finding.severity} {finding.rule}", fg=colour, bold=True)
    yield f"{_place(finding)}: {label}: {inert(finding.message)}"
    yield from _excerpt(finding, colour)
    if finding.explanation:
        yield _wrapped(finding.explanation, "      ")
    for evidence in finding.evidence:
        first, *rest = evidence.text.splitlines() or [""]
        yield f"      = {evidence.kind}: {inert(first)}"
        yield from (f"      |   {inert(line)}" for line in rest)
    for related in finding.related:
        yield f"      = {finding.snapshot.position(related.span.start).words}: {inert(related.message)}"
    if finding.why and finding.grounding == "tool":
        yield f"      = why: {inert(finding.why)}"
    if finding.suggestion:
        yield f"      = suggestion: {inert(finding.suggestion)}"
    yield style(f"      = grounding: {finding.grounding}; id: {finding.id}", dim=True)
    if fix := finding.fix:
        yield f"      = {style('fix', fg='green', bold=True)}: {inert(fix.title)}"
        for file, part in ((one, part) for one in fix.patch.files for part in one.parts):
            if finding.has_wide_fix:
                yield f"      = in {part.title(inert(shown_path(file.before.path)))}"
            yield from _diff(part, Masker(file.before.text).hide)
        yield f"      = checks: {fix.checks_line}"
        yield from (f"      = note: {inert(note)}" for note in fix.notes)


def _width(text: str) -> int:
    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)


def _code(text: str) -> str:
    return inert(text).replace("\t", "    ")


def _excerpt(finding: Finding, colour: str) -> Iterator[str]:
    snapshot = finding.snapshot
    rows, hide = snapshot.lines.covered(finding.span), Masker(snapshot.text).hide
    first = finding.position.line
    for number, row in enumerate(rows[:_EXCERPT_LINES], first):
        line = snapshot.lines.span(row)
        start = min(max(snapshot.stripped(line).start if row > rows[0] else 0, finding.span.start), line.end)
        end = max(start, min(line.end, finding.span.end))
        pieces = Span(line.start, start), Span(start, end), Span(end, line.end)
        parts = [hide(snapshot.slice(piece)) for piece in pieces]
        whole = hide(snapshot.slice(line))
        # A span can end inside a credential.
        before, marked, after = map(_code, parts if "".join(parts) == whole else ["", whole, ""])
        before = before if len(before) <= _WIDEST // 2 else "…" + before[-_WIDEST // 2 :]
        yield f"{number:>5} | {shortened(before + marked + after, _WIDEST)}"
        if marked or len(rows) == 1:
            carets = "^" * max(1, _width(marked[: _WIDEST - len(before)]))
            yield f"      | {' ' * _width(before)}{style(carets, fg=colour)}"
    if len(rows) > _EXCERPT_LINES:
        yield f"      | … to line {first + len(rows) - 1}"


def _diff(file: FileEdits, hide: Callable[[str], str]) -> Iterator[str]:
    snapshot = file.before
    for edit in line_edits(snapshot.data, file.after.data):
        first, old = snapshot.lines.line_of(edit.span.start), hide(snapshot.slice(edit.span)).splitlines()
        if first and not old:
            yield f"{first:>5} | {_code(hide(snapshot.lines.text(first - 1)))}".rstrip()
        yield from (style(f"{row:>5} - {_code(line)}", fg="red") for row, line in enumerate(old, first + 1))
        yield from (style(f"      + {_code(line)}", fg="green") for line in hide(edit.text).splitlines())


def diff_of(finding: Finding, name_of: Callable[..., str] = shown_path) -> Iterator[str]:
    """Yields the masked diff of a finding's fix, if it has one."""
    for file in finding.fix.patch.files if finding.fix else ():
        hide = Masker(file.before.text).hide
        for part in file.parts:
            name = part.title(name_of(file.before.path))
            sides = (hide(side.text).replace("\r\n", "\n") for side in (part.before, part.after))
            old, new = (side.removesuffix("\n").split("\n") for side in sides)
            yield from difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", n=1, lineterm="")


def failure_lines(failures: Sequence[Failure]) -> list[str]:
    """Returns one line for each cause, however many files it struck."""
    struck: dict[tuple[str, str], list[str]] = defaultdict(list)
    for failure in failures:
        units = f" ({listed(failure.symbols)})" if failure.symbols else ""
        struck[failure.critic, failure.message] += [shown_path(failure.path) + units] if failure.path else []
    lines = []
    for (critic, message), places in struck.items():
        who = [] if critic in ("reader", "writer", "settings") else [critic]
        line = inert(": ".join(filter(None, [listed(places), *who, message])))
        lines.append(f"{style('error', fg='red', bold=True)}: {line}")
    return list(map(for_logs, lines))


def first_line(finding: Finding) -> str:
    message = " ".join(finding.message.split())
    short = textwrap.shorten(message, _FIRST_LINE, placeholder="…")
    return short if len(short) > _FIRST_LINE // 2 or short == message else message[: _FIRST_LINE - 1] + "…"


def _evidence_of(finding: Finding) -> list[Evidence]:
    """Returns the proof, then since when it fails, then the rest, without what only repeats the grounding."""
    items = [item for item in finding.evidence if item != NO_GROUNDS]
    proofs = [item for item in items if item.kind in _PROOFS and finding.grounding == "reproduced"]
    rest = [item for item in items if item not in proofs]
    if not finding.since:
        return [*proofs, *rest]
    # The runner speaks of "the base", and an editor's user knows no such thing.
    then = next((item.quote for item in rest if item.kind == "before"), "")
    since = Evidence("since", _SINCE[finding.since] + (f": {then}" if then else "."))
    return [*proofs, since, *(item for item in rest if item.kind != "before")]


def plain_text(finding: Finding) -> str:
    # Neovim and Helix run these lines together and cut them at the window's edge, so the grounding is early.
    lines = [first_line(finding)]
    if finding.grounding != "tool":
        lines.append(f"({finding.grounding})")
    if lines[0] != finding.message and not any(finding.message in item.text for item in finding.evidence):
        lines.append(finding.message)
    lines += [finding.explanation] if finding.explanation else []
    lines += [f"{item.kind}: {item.text}" for item in _evidence_of(finding)]
    if finding.snapshot.layout and finding.snapshot.layout.file:
        lines[0] = f"{finding.position.words.capitalize()}: {lines[0]}"
    return "\n".join(lines)


def markdown(finding: Finding, under_message: bool = False) -> str:
    """Says what goes wrong and when, then how that is known, then what to do. The message is given once."""
    message = " ".join(finding.message.split())
    is_above = under_message and first_line(finding) == message
    heading = f"**{finding.rule}** ({finding.severity})"
    is_run = finding.method == "run"
    is_in_proof = is_run and any(item.text.startswith(finding.message) for item in finding.evidence)
    if not (is_above or is_in_proof):
        heading += f": {_literal(message)}"
    evidence = [f"- {_line(item, finding, is_above)}" for item in _evidence_of(finding)]
    how = "\n".join([f"**How we know:** {GROUNDS[finding.grounding]}.", "", *evidence])
    what = [heading, _literal(finding.explanation or "")]
    paragraphs = [how, *what] if is_run else [*what, how]
    if finding.why:
        paragraphs.append(f"**Why it matters.** {_literal(finding.why)}")
    if finding.suggestion:
        paragraphs.append(f"**Suggestion.** {_literal(finding.suggestion)}")
    return "\n\n".join(filter(None, [*paragraphs, f"reflect, id `{finding.id}`"]))


def _line(item: Evidence, finding: Finding, is_above: bool) -> str:
    text = item.text
    if finding.method == "analysis" and item.quote:
        # Each tool says the same in its own words. They add to a rule's own message only.
        if any(other.quote and other.quote in finding.message for other in finding.evidence):
            text = text.removesuffix(item.quote).rstrip(": ")
    elif is_above and text.startswith(finding.message):
        text = text.removeprefix(finding.message).lstrip(",; ") or "as above"
    return _PLAIN_KINDS.get(item.kind, f"{item.kind}: ") + _literal(text)


def _literal(text: str) -> str:
    """Text from code or a model may hold code spans, but no link, image or HTML."""
    parts = re.split(r"((?<!`)`[^`\n]+`(?!`))", " ".join(text.split()))
    return "".join(part if index % 2 else _MARKUP.sub(r"\\\g<0>", part) for index, part in enumerate(parts))
