"""What a review would send to a model, for a caller that is a model itself."""

from dataclasses import replace

from reflect_lsp.app.batch import Batch
from reflect_lsp.app.project import Project, untrusted
from reflect_lsp.app.request import Request
from reflect_lsp.critique.model.planning import plan
from reflect_lsp.findings import Report
from reflect_lsp.jobs import Job, Target
from reflect_lsp.model.client import Prompt


class BriefingBatch(Batch):
    """Nothing is sent or run. Its report has no findings, and says what is left out of `prompts`."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.prompts: list[Prompt] = []

    def _may_spend(self, project: Project) -> bool:
        return False

    async def _review(self, project: Project, targets: list[Target]) -> Report:
        if any(failure.kind == "usage" for failure in project.problems.failures):
            # The wrong setting may be an `exclude`.
            return project.problems
        job = Job(tuple(targets), goal=self.request.goal, scope=self._scope_for(project))
        job = self._new.narrowed(job, project) if self._new else job
        context = await self.projects.context(project)
        # With no model named, no unit is left out because the user's model has judged it.
        context = replace(context, settings=untrusted(context.settings), model=None).with_buffers(
            job.snapshots
        )
        free, requests = await plan(context, job)
        self.prompts += [request.prompt() for request in requests]
        return replace(free, findings=(), files=len(targets))
