"""The gate turns all that the critics said into one finding for each fault that a person should see."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.dismissals import DismissalIndex, identified, is_ignored, statement_key
from reflect_lsp.critique.tools import MISSING_PACKAGE, missing_notes
from reflect_lsp.findings import GROUNDINGS, SEVERITIES, SYNTAX_ERROR, UNMET_GOAL, Evidence, Finding, Report
from reflect_lsp.jobs import Job
from reflect_lsp.languages import Language, grouped
from reflect_lsp.repo import Change
from reflect_lsp.settings.loading import wrong_setting
from reflect_lsp.store.dismissals import FILE, read_dismissals
from reflect_lsp.text import Snapshot, Span

_MISBEHAVING = ("logic", "edge-case", "error-handling")


class Gate:
    """It serves one job, and may be applied again each time more is known."""

    def __init__(self, context: Context, job: Job, change: Change) -> None:
        self._context, self._job, self._change = context, job, change
        self._targets = {target.snapshot: target for target in job.targets}
        self._has_selection = any(target.selection for target in job.targets)
        self._disproved: set[tuple[Snapshot, Span, str]] = set()
        self._record_of = cache(context.learning.record_of)
        self._dismissals = DismissalIndex(context.dismissed.entries, partial(_was_at, context.root, change))

    def apply(self, report: Report) -> Report:
        context = self._context
        faults = (finding for finding in report.findings if finding.rule != MISSING_PACKAGE)
        found = grouped(filter(None, map(context.rulebook.configured, faults)), lambda f: f.snapshot)
        # What a change breaks may lie in a file that nobody named.
        gated = [self._file(file, found[file]) for file in {**self._targets, **found} if file in found]
        failures = tuple(wrong_setting(context.root / FILE, words) for words in context.dismissed.problems)
        own = Report(failures=failures, notes=(*missing_notes(context, report.findings), *self._change.notes))
        merged = Report.merged([replace(report, findings=()), own, *gated])
        return replace(merged, findings=_with_kept_proofs_folded(merged.findings))

    def may_show(self, finding: Finding) -> bool:
        """Returns False for a finding that nobody will see, whatever is learned about it."""
        at_best = replace(finding, grounding="reproduced") if self._context.settings.run else finding
        is_on = self._context.rulebook.configured(finding) is not None
        return is_on and self._is_selected(finding) and not self._why_silenced(at_best)

    def crash_claims(self) -> dict[Snapshot, list[Finding]]:
        """Returns the tools' findings that would be shown, and say that their code cannot run."""

        def claims_a_crash(finding: Finding) -> bool:
            rule = self._context.rulebook.get(finding.rule)
            # One run cannot refute what is said of some values only.
            is_of_some = finding.category == "edge-case" and not finding.at_least("major")
            return rule is not None and rule.crashes and not is_of_some and finding.snapshot in self._targets

        claims = (f for f in self._job.known if claims_a_crash(f) and not self._is_hidden_lead(f))
        return grouped(claims, lambda finding: finding.snapshot)

    def drop(self, disproved: Iterable[Finding]) -> None:
        self._disproved.update((finding.snapshot, finding.span, finding.rule) for finding in disproved)

    def _is_selected(self, finding: Finding) -> bool:
        target = self._targets.get(finding.snapshot)
        if not self._job.wanted(finding) or (target is None and self._has_selection):
            return False
        selection = target.selection if target else None
        # Past a syntax error the tools see nothing, so no selection in that file is clean.
        return not selection or selection.overlaps(finding.span) or finding.rule in (SYNTAX_ERROR, UNMET_GOAL)

    def _why_silenced(self, finding: Finding) -> Literal["ignored", "dismissed"] | None:
        if finding.rule == UNMET_GOAL:
            return None
        file, names = finding.snapshot, self._context.rulebook.names(finding.rule)
        category = {finding.category} if finding.method == "opinion" else ()
        if is_ignored(file, finding.span, names.union(category)):
            return "ignored"
        is_covered = self._dismissals.covering(finding, self._context.name_of(file))
        return "dismissed" if is_covered or (finding.symptoms and self._fails_as_dismissed(finding)) else None

    def _fails_as_dismissed(self, finding: Finding) -> bool:
        """A failure is placed by what changed, so its id depends on the base. Its symptoms do not."""
        entries, base = set(self._context.dismissed.entries), self._change.base
        if base and finding.since == "change":
            # The test passes at the base, so what was dismissed by then is an earlier fault.
            entries -= set(read_dismissals(self._context.root, base.tree).entries)
        return {symptom for entry in entries for symptom in entry.symptoms}.issuperset(finding.symptoms)

    def _is_hidden_lead(self, finding: Finding) -> bool:
        # Where only what a change brought in is reported, every lead is new.
        if not finding.lead or self._job.show_all or self._job.only_new:
            return False
        target = self._targets.get(finding.snapshot)
        if target and (target.selection or (target.asked_about and finding.symbol in target.asked_about)):
            return False
        return not self._change.is_near(finding.snapshot, finding.span.start)

    def _file(self, file: Snapshot, findings: list[Finding]) -> Report:
        context, language = self._context, self._context.language_of(file)
        linters = [tool for tool, check in language.analysers.items() if check == "lint"]
        faults = _distinct((f for f in findings if (file, f.span, f.rule) not in self._disproved), linters)
        refuted = len(_distinct(findings, linters)) - len(faults) if self._disproved else 0
        # A unit's leads are hidden together, so leaving them out here changes no other id.
        kept = [finding for finding in faults if not self._is_hidden_lead(finding)]
        hidden, notes, shown = Counter(refuted=refuted, leads=len(faults) - len(kept)), [], []
        selected = list(filter(self._is_selected, identified(kept, context.name_of(file))))
        for finding in _with_echoes_folded(selected):
            if reason := self._why_silenced(finding):
                hidden[reason] += 1
            elif not self._job.show_all and (note := context.learning.why_hidden(finding, self._record_of)):
                hidden["learned"] += 1
                notes.append(note)
            else:
                shown.append(finding)
        report = Report(tuple(_with_runs_folded(shown, language)), notes=tuple(notes), hidden=hidden)
        return report.masked(context.head.masker([file]).for_report) if shown else report


def _was_at(root: Path, change: Change, name: str, old: str) -> bool:
    """Tells whether the file of one name may be the one that had another."""
    if not old or change.moves.get(root / name) == root / old:
        return bool(old)
    were_both_there = change.base and change.base.exists(root / name) and change.base.exists(root / old)
    return not (were_both_there or change.head.exists(root / old))


def _distinct(findings: Iterable[Finding], linters: Collection[str]) -> list[Finding]:
    """Keeps one finding for one fault. After the first syntax error a parser only guesses.

    Where several tools see it, the word of one of the `linters` leads, since that may come with a fix.
    """
    kept: list[Finding] = []
    latest: dict[str, int] = {}
    in_order = sorted(findings, key=lambda f: (f.span.start, f.engine not in linters, f.span.end, f.message))
    for finding in in_order:
        index = latest.get(finding.rule)
        if index is not None and finding.rule == SYNTAX_ERROR and kept[index].cell == finding.cell:
            continue
        if index is not None and _same_fault(kept[index], finding):
            kept[index] = _merged(kept[index], finding)
        else:
            latest[finding.rule] = len(kept)
            kept.append(finding)
    return kept


def _same_fault(one: Finding, other: Finding) -> bool:
    """One critic's nested findings are separate faults; two tools draw one fault's edges differently."""
    if one.method == other.method == "opinion" and one.message != other.message:
        return False
    repeated = one.lead and one.message == other.message and one.line == other.line
    is_by_two_tools = one.engine != other.engine and one.span.overlaps(other.span)
    return repeated or one.span == other.span or is_by_two_tools


def _with_echoes_folded(findings: list[Finding]) -> list[Finding]:
    """A model that repeats what a tool, a run or another request found adds its words to that finding."""
    kept = [finding for finding in findings if finding.method != "opinion"]
    claims = (finding for finding in findings if finding.method == "opinion")
    for claim in sorted(claims, key=_strength):
        index = next((i for i, finding in enumerate(kept) if _echoes(claim, finding)), None)
        if index is None:
            kept.append(claim)
        else:
            evidence = (Evidence("model", claim.message), *claim.evidence)
            kept[index] = _merged(kept[index], replace(claim, evidence=evidence))
    return sorted(kept, key=lambda finding: (finding.span, finding.rule))


def _strength(claim: Finding) -> tuple[int, int, float, str]:
    """Returns a key by which the strongest claim sorts first."""
    grounding, severity = GROUNDINGS.index(claim.grounding), SEVERITIES.index(claim.severity)
    return grounding, severity, -claim.confidence, claim.message


def _echoes(claim: Finding, finding: Finding) -> bool:
    """A graver claim stays apart, so that a minor finding never swallows it."""
    near = claim.span.overlaps(finding.span) and statement_key(claim) == statement_key(finding)
    alike = claim.span == finding.span or claim.category == finding.category
    if finding.method == "opinion":
        # Within one conversation the model tells faults apart itself.
        is_there = claim.snapshot.head_at(claim.span) == finding.snapshot.head_at(finding.span)
        near = claim.reply != finding.reply and (is_there or claim.span.overlaps(finding.span))
        alike = alike or claim.span.overlaps(finding.span)
    is_graver = claim.at_least("major") and not finding.at_least("major")
    return near and alike and not is_graver and claim.rule != UNMET_GOAL


def _with_runs_folded(findings: list[Finding], language: Language) -> list[Finding]:
    """A run that fails on a statement where a tool sees a fault has shown that fault. The graver word leads."""
    kept = list(findings)
    for run in (finding for finding in findings if finding.method == "run"):
        head = run.snapshot.head_at
        faults = (f for f in kept if f.method == "analysis" and f.category in _MISBEHAVING)
        causes = (fault for fault in faults if head(fault.span) == head(run.span))
        if cause := min(causes, key=lambda found: SEVERITIES.index(found.severity), default=None):
            both = _merged(run, cause) if run.at_least(cause.severity) else _merged(cause, run)
            both = replace(both, parts=(run, cause))
            fix = next(language.candidates(cause), None)
            kept[kept.index(run)] = replace(both, lead=run.lead and cause.lead, since=run.since, proposal=fix)
            kept.remove(cause)
    return kept


def _with_kept_proofs_folded(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Adds each claim whose proof is now one of the project's tests to the finding that reports this test."""
    kept = list(findings)
    for run in [finding for finding in kept if finding.method == "run"]:
        if claim := next((c for c in kept if c.method == "opinion" and _is_proved_by(c, run)), None):
            words = replace(claim, evidence=(Evidence("model", claim.message),), proposal=None)
            kept[kept.index(run)] = _merged(run, words)
            kept.remove(claim)
    return tuple(kept)


def _is_proved_by(claim: Finding, run: Finding) -> bool:
    """Allows for a workspace's folders before a file's name, and for a command whose one suite holds all files."""
    own, failing = (
        [name if suite == "./" else f"{suite}::{name}" for suite, name in one.failing] for one in (claim, run)
    )
    return any(proof.endswith(test) or test.endswith(proof) for proof in own[:1] for test in failing)


def _merged(first: Finding, second: Finding) -> Finding:
    same_kind = (first.method == "opinion") == (second.method == "opinion")
    return replace(
        first,
        severity=min(first.severity, second.severity, key=SEVERITIES.index) if same_kind else first.severity,
        grounding=min(first.grounding, second.grounding, key=GROUNDINGS.index),
        evidence=tuple(dict.fromkeys((*first.evidence, *second.evidence))),
        suggestion=first.suggestion or second.suggestion,
        explanation=first.explanation or second.explanation,
        proof=first.proof or second.proof,
        proposal=first.proposal or second.proposal,
    )
