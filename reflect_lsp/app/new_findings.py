"""Decides what a change brought in: the files worth a review, and the findings that belong to it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from reflect_lsp.app.guarding import added_comments, blanked
from reflect_lsp.app.incremental import ToolCache, base_for_tools
from reflect_lsp.app.project import Project, Projects
from reflect_lsp.app.selection import Selection
from reflect_lsp.critique.driver import analyse
from reflect_lsp.critique.matching import brought_in
from reflect_lsp.critique.tools import MISSING_PACKAGE
from reflect_lsp.findings import SYNTAX_ERROR, Evidence, Failure, Finding, Report
from reflect_lsp.jobs import Job, Target
from reflect_lsp.languages import Edits, grouped
from reflect_lsp.repo import Change
from reflect_lsp.settings import has_tools
from reflect_lsp.text import Snapshot, Span
from reflect_lsp.text.spans import minimal_edits, shift, stretch

_UNHEEDED = "this change adds a comment that would silence it, which counts once it is merged"
_ELSEWHERE = "the same code passed before this change, so the cause is in what it uses"


@dataclass
class _File:
    snapshot: Snapshot
    unheeded: tuple[Span, ...] = ()
    """The critics are not shown these suppression comments."""
    old: set[tuple[str, Span]] | None = None
    """Holds the rule and place of each tool finding that the base has too. It is None when a tool failed."""

    @cached_property
    def shown(self) -> Snapshot:
        return blanked(self.snapshot, self.unheeded)


class NewFindings:
    def __init__(self, projects: Projects, selection: Selection) -> None:
        self._request, self._projects, self._selection = projects.request, projects, selection
        self.deleted = selection.deleted()
        self._files: dict[Path | None, _File] = {}
        self._at_head: dict[tuple[Project, Change], tuple[set[Snapshot], Report]] = {}
        """Holds the files that the tools have judged, and where their findings lie."""

    @property
    def _change(self) -> Change:
        assert self._projects.change is not None
        return self._projects.change

    def altered(self, targets: Sequence[Target]) -> list[Target]:
        """Returns the files that changed, without asking a tool. Call it before `affected`."""
        change = self._change.with_head(self._change.head.with_buffers(t.snapshot for t in targets))
        self._projects.change = change
        reviewed, edits = {target.snapshot.path for target in targets}, change.edits()
        comments = self._comments(edits, reviewed)
        for snapshot in (after for _, after in edits.values() if after):
            if snapshot.path and (snapshot.path in reviewed or not change.head.why_skipped(snapshot.path)):
                self._files[snapshot.path] = _File(snapshot, tuple(comments.get(snapshot, ())))
        return [target for target in targets if self._is_altered(target.snapshot)]

    async def affected(self) -> list[Target]:
        """Returns the files that changed, those in which the tools find something new, and users of what is gone.

        Every changed file takes part, whatever the paths and the shard, since code may have moved from it.
        """
        change, projects, place = self._change, self._projects, self._request.places[0]
        tools = await ToolCache.open(change, projects.untracked_folders)
        dependents = await tools.dependents(projects.project_of(place if place.is_dir() else place.parent))
        is_whole = dependents.languages or any(project.settings.run for project in projects.opened.values())
        targets = await self._selection.targets(None if is_whole else {*change.moves, *dependents.paths})
        reviewed, new = {target.snapshot.path for target in targets}, set[Path | None]()
        if not targets:
            return []
        for runner in filter(None, {projects.owner_of(t.snapshot.path).runner: None for t in targets}):
            # Only a run can tell whose examples fail through other files.
            new.update(await runner.users(change, [*change.gone, *change.moves]))
        judged = [s for s in (t.snapshot for t in targets) if s.path in change.moves or dependents.holds(s)]
        concerned = {snapshot.grammar.name for snapshot in judged}
        files = {snapshot.path: _File(snapshot) for snapshot in judged} | self._files
        self._files = {path: file for path, file in files.items() if file.snapshot.grammar.name in concerned}
        new |= await self._compare(tools, reviewed)
        if change.merged:
            # Files that each come whole from one side can still fail together.
            new |= change.moves.keys()
        return [t for t in targets if t.snapshot.path in new or self._is_altered(t.snapshot)]

    def _is_altered(self, snapshot: Snapshot) -> bool:
        """Tools find what a new name breaks. In other languages that is for the model."""
        path, moves = snapshot.path, self._change.moves
        is_renamed = path is not None and moves.get(path, path) != path and not self._change.merged
        return (is_renamed and not has_tools(snapshot.grammar.name)) or self._change.alters(snapshot)

    def narrowed(self, job: Job, project: Project) -> Job:
        """Returns the job with only the changed units for the slow critics, and only new findings for the gate."""
        targets = []
        for target in job.targets:
            file = self._follow(target.snapshot)
            only = None
            # The model's critic finds the changed units itself, and parses no file whose review is cached.
            if project.settings.run:
                changed = {unit.pieces[0] for unit in self._change.of(file.snapshot).units}
                only = frozenset(u for u in file.shown.units if u.pieces and u.pieces[0] in changed)
            targets.append(replace(target, snapshot=file.shown, only=only))
        deleted = tuple(path for path in self.deleted if self._projects.project_of(path.parent) is project)
        job = replace(job, targets=tuple(targets), only_new=True, deleted=deleted, wanted=self._is_new)
        return replace(job, analyse=partial(self._analyse, project))

    async def _analyse(self, project: Project, snapshots: Sequence[Snapshot]) -> Report:
        """Asks the tools again only about the files that have something to show."""
        context = await self._projects.context(project)
        if (project, self._change) not in self._at_head:
            return await analyse(context, snapshots)
        judged, known = self._at_head[project, self._change]
        # A run takes old faults into account when it places the blame.
        shown = (f for f in known.findings if _counts(project, f) and (context.runner or self._is_new(f)))
        settled = {snapshot.path for snapshot in judged.intersection(snapshots)}
        settled -= {finding.path for finding in shown} | {failure.path for failure in known.failures}
        due = [snapshot for snapshot in snapshots if snapshot.path not in settled]
        fresh = await analyse(context.with_buffers(snapshots), due)
        missing = tuple(f for f in known.findings if f.rule == MISSING_PACKAGE and f.path in settled)
        reviewed = tuple(file for file in known.reviewed if file.path in settled)
        return Report.merged([replace(fresh, notes=known.notes), Report(missing, reviewed=reviewed)])

    def restored(self, report: Report) -> Report:
        """Puts a narrowed job's report back on the files' true text."""
        findings = []
        for finding in report.findings:
            file, remarks = self._file_of(finding), []
            if any(map(file.snapshot.lines.whole(finding.span).overlaps, file.unheeded)):
                remarks.append(_UNHEEDED)
            if finding.method == "analysis" and not self._change.alters(file.snapshot):
                remarks.append(_ELSEWHERE)
            evidence = (*finding.evidence, *(Evidence("change", remark) for remark in remarks))
            findings.append(replace(finding, snapshot=file.snapshot, evidence=evidence))
        return replace(report, findings=tuple(findings))

    def _comments(self, edits: Edits, reviewed: set[Path | None]) -> dict[Snapshot, list[Span]]:
        added = added_comments(edits) if self._request.settings_from_base else {}
        effect = "are honoured" if self._request.allow_new_ignores else "count once it is merged"
        for snapshot in added:
            if snapshot.path and snapshot.path in reviewed:
                starts = (snapshot.position(span.start).in_file("") for span in added[snapshot])
                rows = ", ".join(dict.fromkeys(start.removeprefix(":") for start in starts))
                place = f"{self._projects.owner_of(snapshot.path).relative(snapshot.path)}:{rows}"
                note = f"The change adds suppression comments, which {effect}: {place}"
                self._selection.reports.append(Report(notes=(note,)))
        return {} if self._request.allow_new_ignores else added

    async def _compare(self, tools: ToolCache, reviewed: set[Path | None]) -> set[Path | None]:
        """Notes each file's old findings, and returns the files that have new ones."""
        files, change = self._files.values(), self._change
        head = await self._judge(tools, change, (file.shown for file in files))
        failures = [failure for failure in head.failures if failure.path in reviewed]
        # One place can have two faults of a rule, and the gate shows them as one.
        new = everything = set(map(_place, head.findings))
        for side in (change, *change.merged):
            base = Change(base_for_tools(side), side.base)
            own, failed = await self._new_since(tools, side, base, head.findings)
            for project in self._projects.opened.values() if base.head.tree is not change.head.tree else ():
                await project.rest(base.head)
            new = new & set(map(_place, own))
            failures += (failure for failure in failed if failure.path in reviewed)
        self._selection.reports.append(Report(failures=tuple(failures)))
        unjudged = {failure.path for failure in (*head.failures, *failures)}
        old = grouped(everything - new, lambda place: place[0])
        for file in (file for file in files if file.snapshot.path not in unjudged):
            file.old = {(rule, span) for _, rule, span in old.get(file.snapshot.path, ())}
        return {path for path, _, _ in new} - unjudged

    async def _new_since(
        self, tools: ToolCache, change: Change, version: Change, findings: Sequence[Finding]
    ) -> tuple[list[Finding], list[Failure]]:
        """Returns the findings that a base lacks, and the tools' failures there."""

        def touches(finding: Finding) -> bool:
            return change.of(self._files[finding.path].snapshot).touches(finding.snapshot, finding.span)

        flagged = {finding.path for finding in findings}
        earlier = {old: path for path in sorted(flagged, key=str) if (old := change.before(path))}
        base = await self._judge(tools, version, earlier)
        new = brought_in(findings, base.findings, change.moves, touches)
        if any(finding.path in change.moves for finding in new):
            # A fault in a changed file may have moved there from any other.
            others = ((change.before(path), path) for path in sorted(change.moves) if path not in flagged)
            sources = {old: path for old, path in others if old and change.was_reviewed(change.moves[path])}
            base = Report.merged([base, await self._judge(tools, version, sources)])
            earlier, new = earlier | sources, brought_in(findings, base.findings, change.moves, touches)
        origins = {old.path: path for old, path in earlier.items()}
        failures = (replace(f, message=f"on the base, {f.message}") for f in base.failures)
        return new, [replace(failure, path=origins.get(failure.path)) for failure in failures]

    async def _judge(self, tools: ToolCache, version: Change, snapshots: Iterable[Snapshot]) -> Report:
        groups, reports = grouped(snapshots, lambda one: self._projects.owner_of(one.path)), []
        for project, group in groups.items():
            report = await tools.analyse(project, version, group)
            if len(groups) > 1:
                await project.rest(version.head)
            if version is self._change:
                self._at_head[project, version] = set(group), report
            reports.append(replace(report, findings=tuple(f for f in report.findings if _counts(project, f))))
        return Report.merged(reports)

    def _follow(self, snapshot: Snapshot) -> _File:
        """Returns what is known of a file, carried over the fixes that were written to it."""
        file = self._files.setdefault(snapshot.path, _File(snapshot))
        if file.snapshot is not snapshot:
            edits = minimal_edits(file.snapshot.data, snapshot.data)
            unheeded = tuple(moved for span in file.unheeded if (moved := shift(span, edits)))
            old = file.old and {(rule, shift(s, edits) or stretch(s, edits)) for rule, s in file.old}
            self._files[snapshot.path] = file = _File(snapshot, unheeded, old)
        return file

    def _file_of(self, finding: Finding) -> _File:
        """A model or a run may place a finding in a file that the critics were not given."""
        file = self._files.get(finding.path)
        return file if file and file.shown.data == finding.snapshot.data else _File(finding.snapshot)

    def _is_new(self, finding: Finding) -> bool:
        if finding.method == "run":
            # The runner has compared it with the base.
            return True
        file = self._file_of(finding)
        if finding.rule == SYNTAX_ERROR and self._change.alters(file.snapshot):
            # Past it the tools see nothing, so the change is not clean even if the base had the error.
            return True
        if finding.since or finding.blames_change:
            return finding.since != "before"
        if finding.method == "opinion" or file.old is None:
            return self._change.of(file.snapshot).touches(finding.snapshot, finding.span)
        return (finding.rule, finding.span) not in file.old


def _counts(project: Project, finding: Finding) -> bool:
    return finding.rule != MISSING_PACKAGE and project.rulebook.configured(finding) is not None


def _place(finding: Finding) -> tuple[Path | None, str, Span]:
    return finding.path, finding.rule, finding.span
