"""Each file that a batch was asked about ends either as reviewed, or as skipped with the reason."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from reflect_lsp.app.projects import Projects
from reflect_lsp.findings import Report, Reviewed, Skipped
from reflect_lsp.settings.languages import has_tools, known_for


def accounted(report: Report, files: Collection[Path], projects: Projects) -> Report:
    listed = {file.path: file for file in report.reviewed}
    # A failing test may be blamed on a file that nothing else reads, such as a template.
    blamed = {finding.snapshot.path for finding in report.findings if finding.grounding == "reproduced"}
    reviewed = {path: Reviewed(path, ("tests",)) for path in files if path in blamed} | listed
    known = reviewed.keys() | {file.path for file in report.skipped}
    failed = {failure.path for failure in report.failures}
    left = (
        Skipped(path, "its review did not finish" if failed & {path, None} else _why_left(path, projects))
        for path in files
        if path not in known
    )
    skipped = (*(file for file in report.skipped if file.path not in reviewed), *left)
    in_order = tuple(sorted(reviewed.values(), key=lambda file: file.path))
    return replace(report, skipped=skipped, reviewed=in_order, files=len(reviewed))


def _why_left(path: Path, projects: Projects) -> str:
    change, project = projects.change, projects.project_of(path.parent)
    if change and change.base:
        if not change.head.exists(path):
            reason = change.base.why_skipped(path) if change.base.exists(path) else None
            return f"it is deleted, and {reason}" if reason else "it is deleted"
        snapshot = change.head.find(path)
        if snapshot and not change.alters(snapshot):
            return "only its name, mode or line ends changed"
    if not project.has_model:
        needs = "a model or its language's tools" if has_tools(known_for(path).name) else "a model"
        return f"reviewing it takes {needs}; `reflect-lsp doctor` says how to set that up"
    if change:
        return "nothing in it is for the model to judge, as when only its layout changed"
    return "it is empty or withheld, or no rule applies to it"
