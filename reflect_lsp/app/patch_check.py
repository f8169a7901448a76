"""What a patch would break and mend. What it mends is what undoing it would break."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reflect_lsp.app.batch import Batch
from reflect_lsp.app.guarding import added_comments, blanked
from reflect_lsp.app.project import Project
from reflect_lsp.app.projects import Projects
from reflect_lsp.app.request import Request
from reflect_lsp.app.unified_diff import PatchedFiles
from reflect_lsp.critique.context import Context, name_in
from reflect_lsp.findings import SYNTAX_ERROR, Finding, Report
from reflect_lsp.repo.change import Change
from reflect_lsp.repo.stored_tree import StoredTree
from reflect_lsp.settings.places import find_repository

_ABOUT_THE_BASE = ("before", "change")
"""Kinds of evidence whose words are the wrong way round when the patched tree is the base."""


@dataclass(frozen=True)
class PatchCheck:
    report: Report
    """Its findings are what the patch would break, on the patched text."""
    mends: tuple[Finding, ...]
    """On the text as it is now."""


async def check_patch(
    root: Path, patch: PatchedFiles, settings: Mapping[str, Any], on_stage: Callable[[str], None]
) -> PatchCheck:
    """By the tools, and with permission by the tests. No model is asked."""
    # The patch is reviewed by today's settings, and a comment that it adds silences nothing.
    request = Request([root], settings=settings, diff="HEAD", settings_from_base=True)
    on_stage("Looking for what the patch breaks")
    first = Batch(request, projects=_Versions(request, patch, is_undone=False))
    done = await first.run()
    if any(finding.rule == SYNTAX_ERROR for finding in done.findings):
        note = "What it mends is not looked for, because the tools cannot see past a syntax error"
        return PatchCheck(Report.merged([done, Report(notes=(note,))]), ())
    on_stage("Looking for what the patch mends")
    request = replace(request, settings_from_base=False)
    undone = await Batch(request, projects=_Versions(request, patch, is_undone=True), after=first).run()
    mends, notes = [], []
    for finding in undone.findings:
        if finding.method == "run" and finding.since != "change":
            assert finding.path is not None
            notes.append(
                f"Not shown to be mended, since the patch removes the example or it fails in another way: "
                f"{finding.position.in_file(name_in(root, finding.path))}: {finding.message}"
            )
        else:
            evidence = tuple(item for item in finding.evidence if item.kind not in _ABOUT_THE_BASE)
            mends.append(replace(finding, evidence=evidence, since=None))
    failures = tuple(
        replace(failure, message=f"in looking for what the patch mends: {failure.message}")
        for failure in undone.failures
        if failure not in done.failures
    )
    return PatchCheck(Report.merged([done, Report(failures=failures, notes=tuple(notes))]), tuple(mends))


class _Versions(Projects):
    """Its change leads from the work tree to the patched one, or back. git's history plays no part."""

    def __init__(self, request: Request, patch: PatchedFiles, is_undone: bool) -> None:
        super().__init__(request)
        self._patch, self._is_undone = patch, is_undone

    async def open_change(self, paths: Sequence[Path]) -> Report:
        history = self._history(find_repository(paths[0]) or paths[0])
        saved = history.revision_of(await StoredTree.patched(history.top, {}))
        patched = history.revision_of(await StoredTree.patched(history.top, self._patch.contents))
        renames, contents = self._patch.renames, self._patch.contents
        moves = {path: renames.get(path, path) for path in contents if path not in renames.values()}
        self.change = change = Change(patched, saved, moves, self._was_reviewed)
        if self._is_undone:
            comments = added_comments(change.pairs())
            patched = patched.with_buffers(blanked(snapshot, spans) for snapshot, spans in comments.items())
            self.change = Change(saved, patched, {old: new for new, old in moves.items()}, self._was_reviewed)
        return Report()

    async def context(self, project: Project) -> Context:
        return replace(await super().context(project), model=None)
