"""Writes Markdown, for a job summary or a comment."""

from collections.abc import Iterator
from dataclasses import replace

from reflect_lsp.findings import Finding
from reflect_lsp.report.escaping import code, fenced, for_logs, prose
from reflect_lsp.report.sentences import clipped, counted
from reflect_lsp.report.summary import TOOL, Summary, explanation, labelled, without_credentials
from reflect_lsp.text.edits import line_edits

# GitHub drops a job summary of over 1 MiB whole.
MOST_BYTES = 900_000
_EXCERPT_LINES = 6
_WIDEST = 200


def render_markdown(summary: Summary) -> str:
    report = summary.report
    left = [f"- {prose(summary.unreviewed(failure))}" for failure in report.failures]
    notes = [f"- {prose(note)}" for note in report.notes]
    notes += [f"- Fixed {_place(summary, f)}: {prose(f.fix.title)}" for f in report.fixed if f.fix]
    findings = ["\n\n".join(_finding(summary, finding)) for finding in summary.worst_first]
    opening = [prose(report.summary or ""), f"**{prose(summary.headline)}**", prose(summary.checked)]
    blocks = [f"## {TOOL}", *filter(None, opening), *map(prose, summary.details)]
    if left:
        blocks += ["### Not reviewed", "\n".join(_within(left, MOST_BYTES // 8, "failure"))]
    blocks += _within(findings, MOST_BYTES * 3 // 4, "finding")
    if notes:
        blocks += ["### Notes", "\n".join(_within(notes, MOST_BYTES // 8, "note"))]
    return for_logs("\n\n".join(blocks))


def _within(blocks: list[str], room: int, noun: str) -> list[str]:
    for index, block in enumerate(blocks):
        room -= len(block.encode()) + 2
        if room < 0:
            return [*blocks[:index], f"\n**No room for {counted(len(blocks) - index, f'more {noun}')}.**"]
    return blocks


def _place(summary: Summary, finding: Finding) -> str:
    return code(finding.position.in_file(summary.name(finding.path)))


def _finding(summary: Summary, finding: Finding) -> Iterator[str]:
    snapshot = finding.snapshot
    yield f"### {finding.severity.capitalize()}: {prose(finding.rule)} in {_place(summary, finding)}"
    yield prose(labelled(finding))
    rows = snapshot.lines.covered(finding.span)[:_EXCERPT_LINES]
    hide = without_credentials(snapshot)
    yield fenced([clipped(hide(snapshot.lines.text(row)), _WIDEST) for row in rows], snapshot.grammar.name)
    if finding.explanation:
        yield prose(finding.explanation)
    facts = explanation(replace(finding, explanation=None))
    yield "\n".join(f"- {prose(f'{label}: {text}')}" for label, text in facts)
    files = finding.fix.patch.files if finding.fix else ()
    for whole, part in ((file, part) for file in files for part in file.parts):
        file, lines, hide = part.file, [], without_credentials(whole.before)
        for edit in line_edits(file.before.data, file.after.data):
            for sign, text in (("-", file.before.slice(edit.span)), ("+", edit.text)):
                lines += [sign + line.decode() for line in hide(text).encode().splitlines()]
        if finding.has_wide_fix:
            yield f"In {code(part.title(summary.name(file.before.path)))}:"
        yield fenced(lines, "diff")
    if finding.proof:
        yield folded_test(finding.proof.path, finding.proof.source)


def folded_test(path: str, source: str) -> str:
    opening = "<details><summary>The test that proves it</summary>"
    return "\n\n".join([opening, code(path), fenced(source.splitlines(), ""), "</details>"])
