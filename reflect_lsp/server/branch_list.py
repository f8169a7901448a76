"""A branch's review as the list that a person works through."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path

from reflect_lsp.findings import GROUNDINGS, SEVERITIES, Finding, Report
from reflect_lsp.report.hover import markdown
from reflect_lsp.report.sentences import counted
from reflect_lsp.server.actions import commands_for
from reflect_lsp.server.session import Session
from reflect_lsp.settings.places import find_root
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span


def listed(session: Session, folder: Path, report: Report, step: str) -> dict[str, object]:
    """The parameters of `reflect/review`. Files go by their first finding, and the proved ones go first."""
    findings, states = session.results.of(folder).findings, _states(report)
    has_model = any("model" in file.by for file in report.reviewed) or bool(report.unasked)
    edited = (d.path for d in session.documents.all() if d.snapshot.data != d.saved.data)
    states |= {path: ("waiting", "save it to review it") for path in edited if path and path in states}
    files = []
    for path in sorted({*states, *(finding.path for finding in findings if finding.path)}):
        own = [finding for finding in findings if finding.path == path]
        own = sorted(session.publisher.file_at(path).standing(own), key=_rank) if own else []
        state, detail = states.get(path, ("waiting", "") if step else ("reviewed", "the change bears on it"))
        file = {
            "uri": session.workspace.uri_of(path),
            "path": path.relative_to(folder).as_posix() if path.is_relative_to(folder) else str(path),
            "state": state,
            "detail": detail,
            "findings": [_item(finding, has_model, session.editor.encoding) for finding in own],
            "untested": [
                {
                    "symbol": None if one.unit.kind == "module" else one.unit.symbol,
                    **_place(one.snapshot, one.unit.span, session.editor.encoding),
                }
                for one in report.untested
                if one.snapshot.path == path
            ],
        }
        files.append(((_rank(own[0])[:2] if own else (len(GROUNDINGS), state == "skipped")), file))
    left = [failure.message for failure in report.failures if failure.path not in states]
    left += ["tests have yet to run on this version of the code"] * report.is_run_due
    return {
        "uri": session.workspace.uri_of(folder),
        "name": folder.name,
        "base": session.bases[folder],
        "state": "reviewing" if step else "done",
        "detail": step or "; ".join(dict.fromkeys(left)),
        "summary": report.summary,
        "files": [file for _, file in sorted(files, key=lambda pair: pair[0])],
    }


def _states(report: Report) -> dict[Path, tuple[str, str]]:
    states = {file.path: ("skipped", file.reason) for file in report.skipped}
    states |= {file.path: ("reviewed", f"by {', '.join(file.by)}") for file in report.reviewed}
    for path, count in Counter(one.snapshot.path for one in report.waiting).items():
        if path:
            states[path] = "waiting", f"the model has yet to see {counted(count, 'unit')}"
    return states | {f.path: ("waiting", f.message) for f in report.failures if f.path in states and f.path}


def _rank(finding: Finding) -> tuple[int, int, int]:
    return finding.grounding != "reproduced", SEVERITIES.index(finding.severity), finding.span.start


def _item(finding: Finding, has_model: bool, encoding: str) -> dict[str, object]:
    facts = {key: getattr(finding, key) for key in ("id", "rule", "severity", "grounding", "message")}
    return facts | {
        **_place(finding.snapshot, finding.span, encoding),
        "hover": markdown(finding),
        "proof": asdict(finding.proof) if finding.proof else _failing_test(finding),
        "commands": list(commands_for(finding, has_model or bool(finding.proposal))),
    }


def _failing_test(finding: Finding) -> dict[str, str] | None:
    suite = (
        find_root(finding.path.parent) / finding.failing[0][0] if finding.path and finding.failing else None
    )
    return {"uri": suite.as_uri()} if suite and suite.is_file() else None


def _place(snapshot: Snapshot, span: Span, encoding: str) -> dict[str, object]:
    """In a notebook, open or closed, within the cell."""
    start = snapshot.ends(span, encoding)[0]
    return {"cell": start.cell, "position": {"line": start.line - 1, "character": start.column - 1}}
