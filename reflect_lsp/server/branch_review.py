"""Review my changes: the branch and the saved files against their base, as `review --diff` does it."""

from pathlib import Path

from reflect_lsp.app.batch import Batch
from reflect_lsp.app.project import Project
from reflect_lsp.app.request import Request, UsageError
from reflect_lsp.findings import Report
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.git import Repository
from reflect_lsp.report.sentences import counted
from reflect_lsp.server.documents import Documents
from reflect_lsp.server.editor import Editor, RefusedError
from reflect_lsp.server.failures import tell
from reflect_lsp.server.publishing import Publisher
from reflect_lsp.server.workspace import Workspace

_USUAL_BASES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")


class BranchReviews:
    def __init__(
        self, editor: Editor, documents: Documents, workspace: Workspace, publisher: Publisher
    ) -> None:
        self._editor, self._documents, self._workspace, self._publisher = (
            editor,
            documents,
            workspace,
            publisher,
        )

    async def review(self, folder: Path, base: str) -> tuple[Report, str]:
        """Its findings replace those of the folder's last one. Also gives the base. Raises RefusedError."""
        if not self._editor.trusts_workspace:
            raise RefusedError("this workspace is not trusted, so its files are reviewed only one by one")
        async with self._workspace.project_at(folder) as project:
            base = base or await _usual_base(folder)
            with self._editor.progress(f"Reviewing the changes since {base}") as progress:
                progress.show("reading the change")
                settings = self._workspace.overrides(project.root)
                request = Request([folder], diff=base, settings=settings, client=self._editor.model_client)
                try:
                    report = await Batch(
                        request, progress.count_units, progress.count_tokens, progress.count_step
                    ).run()
                except UsageError as error:
                    raise RefusedError(str(error)) from None
            self._publisher.elsewhere.replace(f"the changes in {folder}", report.findings)
            for note in report.notes:
                self._editor.log(note)
            tell(self._editor, project, report.failures, Report(usage=report.usage), asked=True)
            self._editor.say(self._summary(report, base, folder, project))
        return report, base

    def _summary(self, report: Report, base: str, folder: Path, project: Project) -> str:
        found = counted(len(report.findings), "finding") if report.findings else "no findings"
        parts = [f"{found} in your changes since {base} ({counted(report.files, 'file')})"]
        if report.failures:
            parts[0] = f"the review is incomplete; so far, {parts[0]}"
        if report.skipped:
            parts.append(f"{counted(len(report.skipped), 'changed file')} skipped")
        edited = (d.path for d in self._documents.all() if d.snapshot.data != d.saved.data)
        if unsaved := [project.relative(path) for path in edited if path and path.is_relative_to(folder)]:
            parts.append(f"what is unsaved in {', '.join(unsaved)} was not reviewed")
        return "; ".join(parts)


async def _usual_base(folder: Path) -> str:
    repository = Repository.around(folder)
    if repository is None:
        raise RefusedError(f"{folder.name} is not in a git repository, so it has no changes to review")
    try:
        for name in _USUAL_BASES:
            if await repository.commit(name):
                return name
    except ToolError as error:
        raise RefusedError(str(error)) from None
    raise RefusedError("there is no origin/HEAD, main or master, so name the branch that yours is based on")
