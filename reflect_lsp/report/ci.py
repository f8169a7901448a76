"""Writes what CI systems read: annotations, Code Quality reports, rdjson, SARIF and Markdown."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from reflect_lsp.findings import Finding
from reflect_lsp.report import TOOL, Summary, counted, digest, explanation, first_within, labelled, shown_path
from reflect_lsp.report.contract import range_json
from reflect_lsp.report.escaping import as_json, code, defused, fenced, for_logs, prose, well_formed
from reflect_lsp.report.text import diff_of
from reflect_lsp.text import Edit, FileEdits, Masker, Snapshot, Span, apply_edits, cover, shortened
from reflect_lsp.text.spans import UTF8
from reflect_lsp.version import VERSION

Json = dict[str, Any]

MOST_SARIF_RESULTS = 25_000
_LONGEST_DESCRIPTION = 1024
_ANNOTATIONS_SHOWN = 10
_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_INCOMPLETE, _DROPPED = "incomplete-review", "dropped-claims"
_SARIF_LEVELS = {"critical": "error", "major": "warning", "minor": "note"}
_GITHUB_LEVELS = {"critical": "error", "major": "warning", "minor": "notice"}
_RDJSON_LEVELS = {"critical": "ERROR", "major": "WARNING", "minor": "INFO"}
# GitHub drops a job summary of over 1 MiB whole.
MOST_BYTES = 900_000
_EXCERPT_LINES = 6
_WIDEST = 200


def _message(finding: Finding) -> str:
    """These formats point into the saved file, so only the message can name a notebook's cell."""
    place = f"{finding.position.words.capitalize()}: " if finding.cell else ""
    return place + labelled(finding)


def _facts(finding: Finding) -> list[str]:
    return [f"{label}: {text}" for label, text in explanation(finding)]


def _markdown(finding: Finding) -> str:
    return "\n".join([prose(_message(finding)), "", *(f"- {prose(fact)}" for fact in _facts(finding))])


def _remarks(summary: Summary, error: str, info: str) -> Iterator[tuple[str, str, str, Path | None]]:
    """Yields a rule, level, sentence and file, for formats that can say what went wrong only as a finding."""
    for failure in summary.report.failures:
        yield _INCOMPLETE, error, summary.unreviewed(failure), failure.path
    if summary.dropped:
        yield _DROPPED, info, summary.dropped, None


def render_github(summary: Summary) -> str:
    """Writes workflow commands, which become annotations. GitHub shows ten of each level, so the worst go first."""
    report, commands = summary.report, []
    if report.failures:
        # One annotation, so that a hundred failures leave room for the findings.
        sentences = [summary.unreviewed(failure) for failure in report.failures]
        commands.append(_command("error", {"title": f"{TOOL}: incomplete review"}, sentences))
    for finding in summary.worst_first:
        start, end = finding.snapshot.file_ends(finding.span)
        name, lines = summary.name(finding.path), finding.snapshot.file_lines(finding.span)
        properties: Json = {"file": name, "line": lines[0], "endLine": lines[-1]}
        if start.line == end.line:
            properties |= {"col": start.column, "endColumn": end.column}
        properties["title"] = f"{TOOL}: {finding.severity} {finding.rule} ({finding.grounding})"
        # The log shows no properties, so the message names the place again.
        message = [f"{finding.position.in_file(name)}: {labelled(finding)}", *_facts(finding)]
        commands.append(_command(_GITHUB_LEVELS[finding.severity], properties, message))
    ending = [*(f"note: {note}" for note in report.notes), summary.headline, *summary.details]
    levels = [command.partition(" ")[0] for command in commands]
    if any(levels.count(level) > _ANNOTATIONS_SHOWN for level in set(levels)):
        ending.append(f"GitHub shows {_ANNOTATIONS_SHOWN} annotations of each level; this log has them all.")
    return "\n".join([*commands, *(for_logs(well_formed(line)) for line in ending)])


def _command(level: str, properties: Json, lines: list[str]) -> str:
    def escaped(text: object) -> str:
        return for_logs(well_formed(str(text))).replace("%", "%25")

    fields = (f"{k}={escaped(v).replace(':', '%3A').replace(',', '%2C')}" for k, v in properties.items())
    return f"::{level} {','.join(fields)}::{'%0A'.join(map(escaped, lines))}"


def render_gitlab(summary: Summary) -> str:
    def entry(text: str, rule: str, fingerprint: str, level: str, path: Path | None, lines: Json) -> Json:
        return {
            "description": defused(text),
            "check_name": rule,
            "fingerprint": fingerprint,
            "severity": level,
            "location": {"path": well_formed(summary.name(path)) or ".", "lines": lines},
        }

    entries = []
    for rule, level, text, path in _remarks(summary, "blocker", "info"):
        entries.append(entry(text, rule, digest(defused(text)), level, path, {"begin": 1, "end": 1}))
    for found in summary.report.findings:
        rows = found.snapshot.file_lines(found.span)
        lines, fingerprint = {"begin": rows[0], "end": rows[-1]}, summary.fingerprint(found)
        entries.append(entry(_message(found), found.rule, fingerprint, found.severity, found.path, lines))
    return as_json(entries)


def render_rdjson(summary: Summary) -> str:
    """Messages become Markdown comments, columns count UTF-8 bytes, and paths count from the working directory."""

    def diagnostic(message: str, rule: str, level: str, path: Path | None, place: Json) -> Json:
        location = {"path": well_formed(shown_path(path)) or ".", "range": place}
        return {"message": message, "location": location, "severity": level, "code": {"value": rule}}

    diagnostics = []
    for rule, level, text, path in _remarks(summary, "ERROR", "INFO"):
        diagnostics.append(diagnostic(prose(text), rule, level, path, {"start": {"line": 1}}))
    for finding in summary.report.findings:
        level = _RDJSON_LEVELS[finding.severity]
        place = range_json(finding.snapshot.file_ends(finding.span, UTF8))
        diagnostics.append(diagnostic(_markdown(finding), finding.rule, level, finding.path, place))
        # A suggestion replaces text of the saved file, where a cell's code is encoded.
        if finding.fix and not finding.cell and not finding.has_wide_fix:
            diagnostics[-1] |= _suggestion(finding.fix.patch.files[0])
    return as_json({"source": {"name": TOOL}, "diagnostics": diagnostics})


def _suggestion(file: FileEdits) -> Json:
    """Each suggestion is accepted by itself, and only all of a fix was verified, so its edits become one."""
    span = cover(edit.span for edit in file.edits)
    text = apply_edits(file.before.data[: span.end], file.edits)[span.start :].decode()
    if FileEdits(file.before, (Edit(span, text),)).shows_secret:
        return {}
    return {"suggestions": [{"range": range_json(file.before.file_ends(span, UTF8)), "text": text}]}


def render_sarif(summary: Summary) -> str:
    """Writes SARIF 2.1.0, within what GitHub's code scanning takes."""
    findings = summary.worst_first[:MOST_SARIF_RESULTS]
    examples = {finding.rule: finding for finding in reversed(findings)}
    indexes = {rule: index for index, rule in enumerate(sorted(examples))}
    invocation = {"executionSuccessful": not summary.report.failures}
    rules = [_rule(examples[rule]) for rule in indexes]
    run: Json = {
        "tool": {"driver": {"name": TOOL, "version": VERSION, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "invocations": [{**invocation, "toolExecutionNotifications": list(_notifications(summary))}],
        "results": [_result(summary, finding, indexes[finding.rule]) for finding in findings],
    }
    if shard := summary.shard:
        # Uploads of one category replace each other.
        run["automationDetails"] = {"id": f"{TOOL}/shard-{shard[0]}-of-{shard[1]}/"}
    return as_json({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _notifications(summary: Summary) -> Iterator[Json]:
    report = summary.report
    for failure in report.failures:
        message = _text(summary.unreviewed(failure))
        notification: Json = {"level": "error", "descriptor": {"id": _INCOMPLETE}, "message": message}
        if failure.path:
            notification["locations"] = [{"physicalLocation": _artifact(summary, failure.path)}]
        yield notification
    if (left_out := len(report.findings) - MOST_SARIF_RESULTS) > 0:
        why = f"GitHub takes {MOST_SARIF_RESULTS:,} results a run"
        yield {"level": "warning", "message": _text(f"{left_out:,} findings are left out, because {why}")}
    skipped = (f"Skipped {summary.name(file.path)}: {file.reason}" for file in report.skipped)
    for note in filter(None, [*report.notes, summary.dropped, summary.excuse, *skipped]):
        yield {"level": "note", "message": _text(note)}


def _rule(finding: Finding) -> Json:
    title = finding.rule.replace("-", " ").capitalize()
    why = defused(finding.why or f"{title}, as the critic `{finding.critic}` reports it.")
    advice = f"To accept one, run `{TOOL} dismiss ID`, or add `# reflect: ignore[{finding.rule}]`."
    return {
        "id": finding.rule,
        "shortDescription": {"text": title[:_LONGEST_DESCRIPTION]},
        "fullDescription": {"text": why[:_LONGEST_DESCRIPTION]},
        "help": {"text": f"{why} {advice}"},
        "defaultConfiguration": {"level": _SARIF_LEVELS[finding.severity]},
        "properties": {"tags": [finding.category]},
    }


def _result(summary: Summary, finding: Finding, rule_index: int) -> Json:
    def place(span: Span) -> Json:
        region = _region(finding.snapshot, span)
        return {"physicalLocation": _artifact(summary, finding.path) | {"region": region}}

    text = "\n".join(map(defused, [_message(finding), *_facts(finding)]))
    result = {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": _SARIF_LEVELS[finding.severity],
        "message": {"text": text, "markdown": _markdown(finding)},
        "locations": [place(finding.span) | {"logicalLocations": [{"fullyQualifiedName": finding.symbol}]}],
        "partialFingerprints": {"reflectId/v1": summary.fingerprint(finding)},
        "properties": {key: getattr(finding, key) for key in ("id", "severity", "grounding", "confidence")},
    }
    if finding.related:
        result["relatedLocations"] = [
            {"id": number, **place(related.span), "message": _text(related.message)}
            for number, related in enumerate(finding.related)
        ]
    if (fix := finding.fix) and not any(f.shows_secret or f.as_saved.shows_secret for f in fix.patch.files):
        changes = [_change(summary, file.as_saved) for file in fix.patch.files if file.edits]
        description = _text(f"{fix.title} ({fix.checks_line})")
        result["fixes"] = [{"description": description, "artifactChanges": changes}]
    return result


def _change(summary: Summary, file: FileEdits) -> Json:
    replacements = [
        {"deletedRegion": _region(file.before, edit.span), "insertedContent": {"text": edit.text}}
        for edit in file.edits
    ]
    return _artifact(summary, file.before.path) | {"replacements": replacements}


def _text(text: str) -> Json:
    return {"text": defused(text)}


def _artifact(summary: Summary, path: Path | None) -> Json:
    return {"artifactLocation": {"uri": quote(os.fsencode(summary.name(path))), "uriBaseId": "%SRCROOT%"}}


def _region(snapshot: Snapshot, span: Span) -> Json:
    start, end = snapshot.file_ends(span)
    region = {"startLine": start.line, "startColumn": start.column}
    return region | {"endLine": end.line, "endColumn": end.column}


def render_markdown(summary: Summary) -> str:
    """Writes a job summary or a comment."""
    report = summary.report
    left = [prose(summary.unreviewed(failure)) for failure in report.failures]
    notes = [prose(note) for note in report.notes]
    notes += [f"Fixed {_place(summary, f)}: {prose(f.fix.title)}" for f in report.fixed if f.fix]
    findings = ("\n\n".join(_section(summary, finding)) for finding in summary.worst_first)
    opening = [prose(report.summary or ""), f"**{prose(summary.headline)}**", prose(summary.checked)]
    blocks = [f"## {TOOL}", *filter(None, opening), *map(prose, summary.details)]
    blocks += headed_list("Not reviewed", left, MOST_BYTES // 8)
    blocks += within(findings, len(report.findings), MOST_BYTES * 3 // 4, "finding")
    blocks += headed_list("Notes", notes, MOST_BYTES // 8)
    return for_logs("\n\n".join(blocks))


def headed_list(heading: str, items: list[str], room: int) -> list[str]:
    shown = within((f"- {item}" for item in items), len(items), room)
    return [f"### {heading}", "\n".join(shown)] if items else []


def within(blocks: Iterable[str], total: int, room: int, noun: str = "item") -> list[str]:
    """Returns the first blocks that fit in so many bytes, and then counts the others."""
    kept = first_within(blocks, room, lambda block: len(block.encode()) + 2)
    more = counted(total - len(kept), f"more {noun}")
    return [*kept, f"\n**No room for {more}; the JSON report has them all.**"] if len(kept) < total else kept


def _place(summary: Summary, finding: Finding) -> str:
    return code(finding.position.in_file(summary.name(finding.path)))


def _section(summary: Summary, finding: Finding) -> Iterator[str]:
    snapshot = finding.snapshot
    yield f"### {finding.severity.capitalize()}: {prose(finding.rule)} in {_place(summary, finding)}"
    yield prose(labelled(finding))
    rows = snapshot.lines.covered(finding.span)[:_EXCERPT_LINES]
    hide = Masker(snapshot.text).hide
    yield fenced([shortened(hide(snapshot.lines.text(row)), _WIDEST) for row in rows], snapshot.grammar.name)
    if finding.explanation:
        yield prose(finding.explanation)
    yield "\n".join(f"- {prose(fact)}" for fact in _facts(replace(finding, explanation=None)))
    if finding.fix:
        yield fenced(list(diff_of(finding, summary.name)), "diff")
    if finding.proof:
        yield folded_test(finding.proof.path, finding.proof.source)


def folded_test(path: str, source: str) -> str:
    opening = "<details><summary>The test that proves it</summary>"
    return "\n\n".join([opening, code(path), fenced(source.splitlines(), ""), "</details>"])
