"""The gate: from all that the critics said, to what a person sees."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.identity import DismissalIndex, identified
from reflect_lsp.critique.ignore_comments import is_ignored
from reflect_lsp.critique.learning import TrackRecord
from reflect_lsp.critique.merging import distinct, with_echoes_folded, with_runs_folded
from reflect_lsp.critique.tools import MISSING_PACKAGE
from reflect_lsp.findings import (
    SYNTAX_ERROR,
    UNMET_GOAL,
    Failure,
    Finding,
    Report,
)
from reflect_lsp.jobs import Job, Target
from reflect_lsp.repo.change import Change
from reflect_lsp.store import dismissals
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_PACKAGES_NAMED = 6


class Gate:
    """For one job. It may be applied again each time more is known."""

    def __init__(self, context: "Context", job: Job, change: Change) -> None:
        self._context = context
        self._job = job
        self._change = change
        self._selections = {target.snapshot: target.selection for target in job.targets}
        self._disproved: set[tuple[Snapshot, Span, str]] = set()
        self._tallies: dict[tuple[str, str], TrackRecord] = {}
        dismissed = context.dismissed
        self._dismissals = dismissal_index(context, change)
        path = context.root / dismissals.FILE
        self._own = Report(
            failures=tuple(Failure(path, "settings", problem, "usage") for problem in dismissed.problems),
            notes=change.notes,
        )

    def apply(self, report: Report) -> Report:
        by_snapshot: dict[Snapshot, list[Finding]] = defaultdict(list)
        for finding in report.findings:
            if finding.rule != MISSING_PACKAGE and (configured := self._context.rulebook.configured(finding)):
                by_snapshot[finding.snapshot].append(configured)
        # What a change breaks may lie in a file that nobody named.
        targets = [
            *self._job.targets,
            *(Target(other) for other in by_snapshot if other not in self._selections),
        ]
        gated = [self._file(t, by_snapshot[t.snapshot]) for t in targets if t.snapshot in by_snapshot]
        missing: dict[str, set[str]] = defaultdict(set)
        for finding in (finding for finding in report.findings if finding.rule == MISSING_PACKAGE):
            missing[self._context.toolchain_of(finding.snapshot).install_advice].add(finding.message)
        notes = (*report.notes, *(_missing_note(sorted(names), advice) for advice, names in missing.items()))
        return Report.merged([replace(report, findings=(), notes=notes), self._own, *gated])

    def concerns(self, finding: Finding) -> bool:
        """False for a finding that nobody will see, whatever is learned about it."""
        at_best = replace(finding, grounding="reproduced") if self._context.settings.run else finding
        return self._is_selected(finding) and not self._is_silenced(at_best)

    def crash_claims(self) -> dict[Snapshot, list[Finding]]:
        """The tools' findings that would be shown, and say that their code cannot run."""
        targets = {target.snapshot: target for target in self._job.targets}
        claims: dict[Snapshot, list[Finding]] = defaultdict(list)
        for finding in filter(self._claims_a_crash, self._job.known):
            target = targets.get(finding.snapshot)
            if target and (self._job.show_all or target.selection or not self._is_held_back(finding, target)):
                claims[finding.snapshot].append(finding)
        return claims

    def drop(self, disproved: Iterable[Finding]) -> None:
        self._disproved.update((finding.snapshot, finding.span, finding.rule) for finding in disproved)

    def _claims_a_crash(self, finding: Finding) -> bool:
        rule = self._context.rulebook.get(finding.rule)
        # One run cannot refute what is said of some values only.
        is_of_some = finding.category == "edge-case" and not finding.at_least("major")
        return rule is not None and rule.crashes and not is_of_some

    def _is_selected(self, finding: Finding) -> bool:
        if not self._job.wanted(finding):
            return False
        # Past a syntax error the tools see nothing, so no selection in that file is clean.
        selection = self._selections.get(finding.snapshot)
        if finding.snapshot not in self._selections and any(self._selections.values()):
            return False
        return not selection or selection.overlaps(finding.span) or finding.rule in (SYNTAX_ERROR, UNMET_GOAL)

    def _is_silenced(self, finding: Finding) -> str | None:
        """`ignored` or `dismissed`, when a person said so."""
        if finding.rule == UNMET_GOAL:
            return None
        from_model = finding.method == "opinion"
        names = self._context.rulebook.names(finding.rule) | ({finding.category} if from_model else set())
        if is_ignored(finding.snapshot, finding.span, names):
            return "ignored"
        return (
            "dismissed"
            if self._dismissals.covering(finding, self._context.name_of(finding.snapshot))
            else None
        )

    def _file(self, target: Target, findings: list[Finding]) -> Report:
        hidden: Counter[str] = Counter()
        notes, shown = [], []
        everything = self._job.show_all
        language = self._context.language_of(target.snapshot)
        linters = [tool for tool, check in language.analysers.items() if check == "lint"]
        faults = distinct(
            (f for f in findings if (f.snapshot, f.span, f.rule) not in self._disproved), linters
        )
        hidden["refuted"] = len(distinct(findings, linters)) - len(faults) if self._disproved else 0
        # A unit's leads are held back together, so leaving them out here changes no other id.
        kept = (
            faults
            if everything or target.selection
            else [f for f in faults if not self._is_held_back(f, target)]
        )
        hidden["leads"] = len(faults) - len(kept)
        candidates = list(filter(self._is_selected, identified(kept, self._context.name_of(target.snapshot))))
        for finding in with_echoes_folded(candidates):
            if reason := self._is_silenced(finding):
                hidden[reason] += 1
            elif not everything and (doubt := self._context.learning.doubt(finding, self._tallies)):
                hidden["learned"] += 1
                notes.append(doubt)
            else:
                shown.append(finding)
        report = Report(tuple(with_runs_folded(shown, language)), notes=tuple(notes), hidden=hidden)
        return report.masked(self._context.head.masker([target.snapshot]).for_report) if shown else report

    def _is_held_back(self, finding: Finding, target: Target) -> bool:
        # Where only what a change brought in is reported, every lead is new.
        if (
            self._job.only_new
            or not finding.lead
            or (target.asked_about and finding.symbol in target.asked_about)
        ):
            return False
        return not self._change.is_near(finding.snapshot, finding.span.start)


def dismissal_index(context: Context, change: Change) -> DismissalIndex:
    root = context.root

    @cache
    def was_at(name: str, old: str) -> bool:
        if not old or change.moves.get(root / name) == root / old:
            return bool(old)
        were_both_there = change.base and change.base.exists(root / name) and change.base.exists(root / old)
        return not (were_both_there or change.head.exists(root / old))

    return DismissalIndex(context.dismissed.entries, was_at)


def _missing_note(packages: list[str], advice: str) -> str:
    more = f" and {len(packages) - _PACKAGES_NAMED} more" if len(packages) > _PACKAGES_NAMED else ""
    named = ", ".join(packages[:_PACKAGES_NAMED])
    return f"Not installed, so their uses are not type-checked: {named}{more}. {advice}"
