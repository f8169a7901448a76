"""The gate: from all that the critics said, to what a person sees."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache

from reflect_lsp.findings import (
    GROUNDINGS,
    SEVERITIES,
    SYNTAX_ERROR,
    UNMET_GOAL,
    Evidence,
    Failure,
    Finding,
    Report,
)
from reflect_lsp.jobs import Job, Target
from reflect_lsp.repo.change import Change
from reflect_lsp.review.context import Context
from reflect_lsp.review.identity import DismissalIndex, identified, statement_key
from reflect_lsp.review.ignore_comments import is_ignored
from reflect_lsp.review.learning import Tally
from reflect_lsp.review.tools import MISSING_PACKAGE
from reflect_lsp.store import dismissals
from reflect_lsp.text.snapshot import Snapshot

_PACKAGES_NAMED = 6


class Gate:
    """For one job. It may be applied again each time more is known."""

    def __init__(self, context: "Context", job: Job, change: Change) -> None:
        self._context = context
        self._job = job
        self._change = change
        self._selections = {target.snapshot: target.selection for target in job.targets}
        self._tallies: dict[tuple[str, str], Tally] = {}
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
        missing = sorted({finding.message for finding in report.findings if finding.rule == MISSING_PACKAGE})
        notes = (*report.notes, _missing_note(missing)) if missing else report.notes
        return Report.merged([replace(report, findings=(), notes=notes), self._own, *gated])

    def concerns(self, finding: Finding) -> bool:
        """False for a finding that nobody will see, whatever is learned about it."""
        return self._is_selected(finding) and not self._is_silenced(finding)

    def _is_selected(self, finding: Finding) -> bool:
        if not self._job.wanted(finding):
            return False
        # Past a syntax error ruff sees nothing, so no selection in that file is clean.
        selection = self._selections.get(finding.snapshot)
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
        analysers = self._context.language_of(target.snapshot).analysers
        distinct = _distinct(findings, [tool for tool, check in analysers.items() if check == "lint"])
        # A unit's leads are held back together, so leaving them out here changes no other id.
        kept = (
            distinct
            if everything or target.selection
            else [f for f in distinct if not self._is_held_back(f, target)]
        )
        hidden["leads"] = len(distinct) - len(kept)
        candidates = list(filter(self._is_selected, identified(kept, self._context.name_of(target.snapshot))))
        for finding in _with_echoes_folded(candidates):
            if reason := self._is_silenced(finding):
                hidden[reason] += 1
            elif not everything and (doubt := self._context.learning.doubt(finding, self._tallies)):
                hidden["learned"] += 1
                notes.append(doubt)
            else:
                shown.append(finding)
        report = Report(tuple(shown), notes=tuple(notes), hidden=hidden)
        return report.masked(self._context.head.masker([target.snapshot]).hide) if shown else report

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


def _missing_note(packages: list[str]) -> str:
    more = f" and {len(packages) - _PACKAGES_NAMED} more" if len(packages) > _PACKAGES_NAMED else ""
    return (
        f"Not installed, so their uses are not type-checked: {', '.join(packages[:_PACKAGES_NAMED])}{more}. "
        "Install them, or name the project's environment with the `python` setting"
    )


def _distinct(findings: Iterable[Finding], linters: Collection[str]) -> list[Finding]:
    """One finding for one fault. After the first syntax error a parser only guesses.

    Where several tools see it, the word of one of the `linters` leads, since that may come with a fix.
    """
    kept: list[Finding] = []
    latest: dict[str, int] = {}
    for finding in sorted(
        findings, key=lambda f: (f.span.start, f.engine not in linters, f.span.end, f.message)
    ):
        index = latest.get(finding.rule)
        if index is not None and finding.rule == SYNTAX_ERROR:
            continue
        if index is not None and _same_fault(kept[index], finding):
            kept[index] = _merged(kept[index], finding)
        else:
            latest[finding.rule] = len(kept)
            kept.append(finding)
    return kept


def _same_fault(one: Finding, other: Finding) -> bool:
    """One critic's nested findings are separate faults; two tools draw one fault's edges differently."""
    repeated = one.lead and one.message == other.message and one.line == other.line
    return (
        repeated or one.span == other.span or (one.engine != other.engine and one.span.overlaps(other.span))
    )


def _with_echoes_folded(findings: list[Finding]) -> list[Finding]:
    """A model that repeats what a tool or a run found adds its words to that finding."""
    kept = [finding for finding in findings if finding.method != "opinion"]
    grounded = range(len(kept))
    for claim in (finding for finding in findings if finding.method == "opinion"):
        index = next((i for i in grounded if _echoes(claim, kept[i])), None)
        if index is None:
            kept.append(claim)
        else:
            kept[index] = _merged(
                kept[index], replace(claim, evidence=(Evidence("model", claim.message), *claim.evidence))
            )
    return sorted(kept, key=lambda finding: (finding.span, finding.rule))


def _echoes(claim: Finding, finding: Finding) -> bool:
    """A graver claim stays apart, so that a minor finding never swallows it."""
    near = claim.span.overlaps(finding.span) and statement_key(claim) == statement_key(finding)
    alike = claim.span == finding.span or claim.category == finding.category
    return (
        near
        and alike
        and (finding.at_least("major") or not claim.at_least("major"))
        and claim.rule != UNMET_GOAL
    )


def _merged(first: Finding, second: Finding) -> Finding:
    same_kind = (first.method == "opinion") == (second.method == "opinion")
    return replace(
        first,
        severity=min(first.severity, second.severity, key=SEVERITIES.index) if same_kind else first.severity,
        grounding=min(first.grounding, second.grounding, key=GROUNDINGS.index),
        evidence=tuple(dict.fromkeys((*first.evidence, *second.evidence))),
        suggestion=first.suggestion or second.suggestion,
        proposal=first.proposal or second.proposal,
    )
