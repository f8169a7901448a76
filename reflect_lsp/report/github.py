"""GitHub's workflow commands, which become annotations. It shows ten of each level, so the worst go first."""

from reflect_lsp.findings import Finding
from reflect_lsp.report.escaping import for_logs, well_formed
from reflect_lsp.report.summary import TOOL, Summary, explanation, labelled

_LEVELS = {"critical": "error", "major": "warning", "minor": "notice"}
_SHOWN = 10


def render(summary: Summary) -> str:
    report, lines = summary.report, []
    if report.failures:
        # One annotation, so that a hundred failures leave room for the findings.
        sentences = [summary.unreviewed(failure) for failure in report.failures]
        lines.append(_command("error", {"title": f"{TOOL}: incomplete review"}, sentences))
    lines += [_annotation(summary, finding) for finding in summary.worst_first]
    crowded = any(
        sum(line.startswith(f"::{level} ") for line in lines) > _SHOWN for level in _LEVELS.values()
    )
    ending = [*(f"note: {note}" for note in report.notes), summary.headline, *summary.details]
    ending += [f"GitHub shows {_SHOWN} annotations of each level; this log has them all."] * crowded
    return "\n".join([*lines, *(for_logs(well_formed(line)) for line in ending)])


def _annotation(summary: Summary, finding: Finding) -> str:
    start, end = finding.snapshot.file_ends(finding.span)
    name, lines = summary.name(finding.path), finding.snapshot.file_lines(finding.span)
    place: dict[str, object] = {"file": name, "line": lines[0], "endLine": lines[-1]}
    if start.line == end.line:
        place |= {"col": start.column, "endColumn": end.column}
    title = f"{TOOL}: {finding.severity} {finding.rule} ({finding.grounding})"
    # The log shows no properties, so the message names the place again.
    message = [f"{finding.position.in_file(name)}: {labelled(finding)}"]
    message += [f"{label}: {text}" for label, text in explanation(finding)]
    return _command(_LEVELS[finding.severity], {**place, "title": title}, message)


def _command(level: str, properties: dict[str, object], lines: list[str]) -> str:
    fields = (
        f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
    )
    return f"::{level} {','.join(fields)}::{'%0A'.join(map(_escaped, lines))}"


def _escaped(text: str) -> str:
    return for_logs(well_formed(text)).replace("%", "%25")
