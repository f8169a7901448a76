"""What a change brought in: the files worth a review, and the findings that belong to it."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reflect_lsp.app.change.footprint import Departed, Footprint, Pair, footprint
from reflect_lsp.app.change.guarding import added_comments, blanked
from reflect_lsp.app.change.matching import inherited
from reflect_lsp.app.change.tree import ChangedTree
from reflect_lsp.app.project import Project
from reflect_lsp.findings import SYNTAX_ERROR, Evidence, Finding, Report
from reflect_lsp.languages.python.syntax.grammar import SUFFIXES
from reflect_lsp.languages.run_rules import FAILING_DOCTEST, FAILING_TEST, IMPORT_CRASH
from reflect_lsp.review.critic import Job, Target
from reflect_lsp.review.driver import run_tools
from reflect_lsp.review.tools import MISSING_PACKAGE
from reflect_lsp.text.decoding import UnreadableError
from reflect_lsp.text.diffing import minimal_edits
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span, shift, stretch

_UNHEEDED = "this change adds a comment that would silence it, which counts once it is merged"
_ELSEWHERE = "the same code passed before this change, so the cause is in what it uses"


@dataclass(frozen=True)
class _File:
    snapshot: Snapshot
    footprint: Footprint
    is_changed: bool
    unheeded: tuple[Span, ...] = ()
    """The suppression comments that the critics are not shown."""
    old: frozenset[tuple[str, Span]] | None = None
    """The rule and place of each tool finding that the base has too; None when a tool could not say."""


class Scope:
    def __init__(self, tree: ChangedTree) -> None:
        self._tree = tree
        self._files: dict[Path | None, _File] = {}
        self._seen: dict[Snapshot, _File] = {}
        """By the snapshot that the critics get."""
        self._departed = Departed(())
        self._blamed_elsewhere: dict[str, None] = {}

    async def affected(self, targets: Sequence[Target]) -> list[Target]:
        """The files that changed, and those in which the tools find something new.

        Every changed file takes part, whatever the paths and the shard, since code may have moved from it.
        """
        if not self._tree.touches_code:
            return []
        pairs = self._pairs({target.snapshot.path: target.snapshot for target in targets})
        self._departed = Departed(pairs)
        comments = self._comments(pairs, {target.snapshot for target in targets})
        for before, after in pairs:
            if after:
                same = before and before.data.splitlines() == after.data.splitlines()
                marks = footprint(before, after, self._departed)
                self._files[after.path] = _File(after, marks, not same, tuple(comments.get(after, ())))
        for target in targets:
            if target.snapshot.path not in self._files:
                self._files[target.snapshot.path] = _File(target.snapshot, Footprint(), is_changed=False)
        new = await self._compare(
            [before for before, _ in pairs if before], {t.snapshot.path for t in targets}
        )
        return [t for t in targets if self._files[t.snapshot.path].is_changed or t.snapshot.path in new]

    def narrowed(self, job: Job) -> Job:
        """The job with only the changed units for the slow critics, and only new findings for the gate."""
        targets = []
        for target in job.targets:
            file = self._follow(target.snapshot)
            shown = blanked(file.snapshot, file.unheeded)
            self._seen[shown] = file
            only = (
                frozenset(filter(file.footprint.holds, shown.units)) if file.footprint.units else frozenset()
            )
            targets.append(replace(target, snapshot=shown, only=only))
        return replace(job, targets=tuple(targets), wanted=self._is_new)

    def restored(self, report: Report) -> Report:
        """A narrowed job's report, on the files' true text."""
        findings = []
        for finding in report.findings:
            file = self._seen[finding.snapshot]
            lines = file.snapshot.lines.whole(finding.span)
            remarks = [_UNHEEDED] * any(map(lines.overlaps, file.unheeded))
            remarks += [_ELSEWHERE] * (finding.engine == "ty" and not file.is_changed)
            evidence = (*finding.evidence, *(Evidence("change", remark) for remark in remarks))
            findings.append(replace(finding, snapshot=file.snapshot, evidence=evidence))
        return replace(report, findings=tuple(findings), notes=(*report.notes, *self._blamed_elsewhere))

    def _pairs(self, known: dict[Path | None, Snapshot]) -> list[Pair]:
        pairs: list[Pair] = []
        for path in sorted(self._tree.moves):
            if path in known or path.suffix.lower() in SUFFIXES:
                after = None
                with contextlib.suppress(UnreadableError):
                    after = known.get(path) or self._tree.read(path)
                pairs.append((self._tree.before(path), after))
        return pairs

    def _comments(self, pairs: Sequence[Pair], reviewed: set[Snapshot]) -> dict[Snapshot, list[Span]]:
        request = self._tree.request
        added = added_comments(pairs) if request.settings_from_base else {}
        effect = "are honoured" if request.allow_new_ignores else "count once it is merged"
        for snapshot in (snapshot for snapshot in added if snapshot in reviewed):
            rows = ", ".join(dict.fromkeys(str(snapshot.lines.line_of(s.start) + 1) for s in added[snapshot]))
            note = f"The change adds suppression comments, which {effect}: {self._name(snapshot)}:{rows}"
            self._tree.reports.append(Report(notes=(note,)))
        return {} if request.allow_new_ignores else added

    async def _compare(self, changed: Sequence[Snapshot], reviewed: set[Path | None]) -> set[Path | None]:
        """Notes each file's old findings, and returns the files that have new ones."""
        files = self._files
        head = await self._judge(blanked(file.snapshot, file.unheeded) for file in files.values())
        flagged = {finding.path for finding in head.findings}
        earlier = {before for path in flagged if path and (before := self._tree.before(path))}
        earlier |= set(changed) if any(files[path].is_changed for path in flagged) else set()
        base = await self._judge(sorted(earlier, key=lambda snapshot: str(snapshot.path)), at_base=True)
        old: dict[Path | None, set[tuple[str, Span]]] = defaultdict(set)
        matched = inherited(
            head.findings,
            base.findings,
            self._tree.moves,
            lambda finding: files[finding.path].footprint.touches(finding.snapshot, finding.span),
        )
        matched_ids = set(map(id, matched))
        new = {(f.path, f.rule, f.span) for f in head.findings if id(f) not in matched_ids}
        for finding in matched:
            # One place can have two faults of a rule, and the gate shows them as one.
            if (finding.path, finding.rule, finding.span) not in new:
                old[finding.path].add((finding.rule, finding.span))
        failures = [failure for failure in head.failures if failure.path in reviewed]
        origins = {self._tree.moves.get(path, path): path for path in reviewed if path}
        failures += (
            replace(failure, path=origins[failure.path], message=f"on the base, {failure.message}")
            for failure in base.failures
            if failure.path in origins
        )
        unjudged = {failure.path for failure in failures}
        for path in files.keys() - unjudged:
            files[path] = replace(files[path], old=frozenset(old[path]))
        self._tree.reports.append(Report(failures=tuple(failures)))
        return {path for path, _, _ in new} - unjudged

    async def _judge(self, snapshots: Iterable[Snapshot], at_base: bool = False) -> Report:
        groups: dict[Project, list[Snapshot]] = defaultdict(list)
        for snapshot in snapshots:
            groups[self._project(snapshot)].append(snapshot)
        reports = []
        for project, group in groups.items():
            side = self._tree.at_base(project) if at_base else project
            try:
                report = await run_tools(side, group)
            finally:
                if at_base or len(groups) > 1:
                    await side.ty.close()
            findings = (
                f for f in report.findings if f.rule != MISSING_PACKAGE and project.rulebook.configured(f)
            )
            reports.append(replace(report, findings=tuple(findings)))
        return Report.merged(reports)

    def _follow(self, snapshot: Snapshot) -> _File:
        """What is known of a file, carried over the fixes that were written to it."""
        file = self._files[snapshot.path]
        if file.snapshot is snapshot:
            return file
        assert snapshot.path is not None
        edits = minimal_edits(file.snapshot.data, snapshot.data)
        return _File(
            snapshot,
            footprint(self._tree.before(snapshot.path), snapshot, self._departed),
            True,
            tuple(moved for span in file.unheeded if (moved := shift(span, edits))),
            file.old and frozenset((rule, shift(s, edits) or stretch(s, edits)) for rule, s in file.old),
        )

    def _is_new(self, finding: Finding) -> bool:
        file = self._seen[finding.snapshot]
        if finding.rule == SYNTAX_ERROR and file.is_changed:
            # Past it the tools see nothing, so the change is not clean even if the base had the error.
            return True
        if finding.engine == "run":
            return self._was_run_for_the_change(finding, file)
        if finding.engine == "model" or file.old is None:
            return file.footprint.touches(finding.snapshot, finding.span)
        return (finding.rule, finding.span) not in file.old

    def _was_run_for_the_change(self, finding: Finding, file: _File) -> bool:
        if file.footprint.holds(finding.snapshot.unit_at(finding.span.start)):
            return True
        if finding.rule in (FAILING_TEST, FAILING_DOCTEST):
            place = f"{self._name(finding.snapshot)}:{finding.line}"
            note = (
                f"An example fails, most likely because of {place}, which is not changed: {finding.message}"
            )
            self._blamed_elsewhere[note] = None
        return finding.rule == IMPORT_CRASH and file.is_changed

    def _project(self, snapshot: Snapshot) -> Project:
        assert snapshot.path is not None
        return self._tree.project_of(snapshot.path.parent)

    def _name(self, snapshot: Snapshot) -> str | None:
        return self._project(snapshot).name_of(snapshot)
