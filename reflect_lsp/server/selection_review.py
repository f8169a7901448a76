"""A review of some lines. It gives no verdict on the file."""

from reflect_lsp.app.project import Project
from reflect_lsp.findings import Report
from reflect_lsp.jobs import Job, Target
from reflect_lsp.review.driver import Review
from reflect_lsp.server.documents import Document
from reflect_lsp.server.editor import Editor
from reflect_lsp.server.failures import tell
from reflect_lsp.server.publishing import Publisher
from reflect_lsp.text.diffing import minimal_edits
from reflect_lsp.text.spans import stretch


async def review_selection(
    editor: Editor, publisher: Publisher, document: Document, project: Project, target: Target
) -> Report:
    def show(report: Report, withdraws: bool = False) -> None:
        assert target.selection is not None
        found = document.still_standing(
            [f for f in report.findings if f.path == document.path], target.snapshot
        )
        selection = stretch(target.selection, minimal_edits(target.snapshot.data, document.snapshot.data))
        kept = [old for old in document.findings if not (withdraws and selection.overlaps(old.span))]
        document.findings = list({finding.id: finding for finding in (*kept, *found)}.values())
        others = [*publisher.elsewhere.made_by(document.origin), *report.findings]
        publisher.elsewhere.replace(
            document.origin, {f.id: f for f in others if f.path != document.path}.values()
        )
        publisher.publish(document)

    with editor.progress("Reviewing") as progress:
        job = Job((target,), project.budget(), on_progress=progress.count_units, on_step=progress.count_step)
        progress.follow(job.budget, "running tests" if project.settings.run else "")
        report = await Review(await project.context(), job, show).run()
    show(report, withdraws=not report.failures)
    tell(editor, project, report.failures, report, asked=True)
    return report
