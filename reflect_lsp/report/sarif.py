"""SARIF 2.1.0, within what GitHub's code scanning takes."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from reflect_lsp.findings import Failure, Finding, Fix
from reflect_lsp.report.escaping import as_json, defused, prose
from reflect_lsp.report.summary import INCOMPLETE_RULE, TOOL, Summary, explanation, located
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.version import VERSION

MOST_RESULTS = 25_000
_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {"critical": "error", "major": "warning", "minor": "note"}
_LONGEST_DESCRIPTION = 1024

Json = dict[str, Any]


def render(summary: Summary) -> str:
    report = summary.report
    findings = summary.worst_first[:MOST_RESULTS]
    examples = {finding.rule: finding for finding in reversed(findings)}
    indexes = {rule: index for index, rule in enumerate(sorted(examples))}
    notifications = [_failure(summary, failure) for failure in report.failures]
    if left_out := len(report.findings) - len(findings):
        message = f"{left_out:,} findings are left out, because GitHub takes {MOST_RESULTS:,} results a run"
        notifications.append({"level": "warning", "message": {"text": message}})
    notes = filter(None, [*report.notes, summary.dropped, summary.excuse])
    notifications += ({"level": "note", "message": {"text": defused(note)}} for note in notes)
    notifications += (
        {"level": "note", "message": {"text": defused(f"Skipped {summary.name(file.path)}: {file.reason}")}}
        for file in report.skipped
    )
    driver = {"name": TOOL, "version": VERSION, "rules": [_rule(examples[rule]) for rule in indexes]}
    run: Json = {
        "tool": {"driver": driver},
        "columnKind": "unicodeCodePoints",
        "invocations": [
            {"executionSuccessful": not report.failures, "toolExecutionNotifications": notifications}
        ],
        "results": [_result(summary, finding, indexes[finding.rule]) for finding in findings],
    }
    if shard := summary.shard:
        # Uploads of one category replace each other.
        run["automationDetails"] = {"id": f"{TOOL}/shard-{shard[0]}-of-{shard[1]}/"}
    return as_json({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(finding: Finding) -> Json:
    title = finding.rule.replace("-", " ").capitalize()
    why = defused(finding.why or f"{title}, as the critic `{finding.critic}` reports it.")
    return {
        "id": finding.rule,
        "shortDescription": {"text": title[:_LONGEST_DESCRIPTION]},
        "fullDescription": {"text": why[:_LONGEST_DESCRIPTION]},
        "help": {
            "text": f"{why} To accept one, run `{TOOL} dismiss ID`, or add `# reflect: ignore[{finding.rule}]`."
        },
        "defaultConfiguration": {"level": _LEVELS[finding.severity]},
        "properties": {"tags": [finding.category]},
    }


def _result(summary: Summary, finding: Finding, rule_index: int) -> Json:
    snapshot, artifact = finding.snapshot, _artifact(summary, finding.path)
    parts = [f"{label}: {text}" for label, text in explanation(finding)]

    def place(span: Span) -> Json:
        return {"physicalLocation": {"artifactLocation": artifact, "region": _region(snapshot, span)}}

    result = {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": _LEVELS[finding.severity],
        "message": {
            "text": "\n".join(map(defused, [located(finding), *parts])),
            "markdown": "\n".join([prose(located(finding)), "", *(f"- {prose(part)}" for part in parts)]),
        },
        "locations": [place(finding.span) | {"logicalLocations": [{"fullyQualifiedName": finding.symbol}]}],
        "partialFingerprints": {"reflectId/v1": summary.fingerprint(finding)},
        "properties": {
            "id": finding.id,
            "severity": finding.severity,
            "grounding": finding.grounding,
            "confidence": finding.confidence,
        },
    }
    if finding.related:
        result["relatedLocations"] = [
            {"id": number, **place(related.span), "message": {"text": defused(related.message)}}
            for number, related in enumerate(finding.related)
        ]
    if finding.fix and _can_be_given(finding.fix):
        result["fixes"] = [_fix(summary, finding.fix)]
    return result


def _can_be_given(fix: Fix) -> bool:
    return not any(file.shows_secret or file.as_saved.shows_secret for file in fix.patch.files)


def _fix(summary: Summary, fix: Fix) -> Json:
    changes = [
        {
            "artifactLocation": _artifact(summary, file.before.path),
            "replacements": [
                {"deletedRegion": _region(file.before, edit.span), "insertedContent": {"text": edit.text}}
                for edit in file.edits
            ],
        }
        for file in (file.as_saved for file in fix.patch.files if file.edits)
    ]
    return {"description": {"text": defused(f"{fix.title} ({fix.checks_line})")}, "artifactChanges": changes}


def _failure(summary: Summary, failure: Failure) -> Json:
    notification: Json = {
        "level": "error",
        "descriptor": {"id": INCOMPLETE_RULE},
        "message": {"text": defused(summary.unreviewed(failure))},
    }
    if failure.path:
        notification["locations"] = [
            {"physicalLocation": {"artifactLocation": _artifact(summary, failure.path)}}
        ]
    return notification


def _artifact(summary: Summary, path: Path | None) -> Json:
    return {"uri": quote(os.fsencode(summary.name(path))), "uriBaseId": "%SRCROOT%"}


def _region(snapshot: Snapshot, span: Span) -> Json:
    start, end = snapshot.file_ends(span)
    return {
        "startLine": start.line,
        "startColumn": start.column,
        "endLine": end.line,
        "endColumn": end.column,
    }
