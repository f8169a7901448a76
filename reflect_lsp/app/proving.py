"""Proves a finding that an earlier review left unverified."""

from dataclasses import replace
from pathlib import Path

from reflect_lsp.app.claim_check import ClaimCheck, check_claims
from reflect_lsp.app.project import Project
from reflect_lsp.app.request import Request, UsageError
from reflect_lsp.critique.dismissals import recall
from reflect_lsp.critique.model.replies import Claim
from reflect_lsp.settings.places import absolute, find_root


async def prove(request: Request, finding_id: str) -> ClaimCheck:
    """The base is that of the review that showed it, unless the request names one. Raises UsageError and ToolError."""
    async with Project(find_root(absolute(".")), request.settings) as project:
        shown = recall(await project.context(), finding_id)
        if shown is None or shown.claim is None:
            raise UsageError(f"no recent review showed a claim of the model with the id {finding_id}")
    path = Path(shown.root, shown.entry.path)
    request = replace(request, paths=[path], diff=request.diff or shown.base)
    return await check_claims(request, [(path, Claim.model_validate(shown.claim))], must_prove=True)
