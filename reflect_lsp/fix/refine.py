"""Refines a file: it critiques, revises the flagged spans, verifies, critiques again, and keeps the best."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.driver import Review
from reflect_lsp.critique.matching import moved_finding
from reflect_lsp.findings import SEVERITIES, UNMET_GOAL, Declined, Failure, Finding, Fix, Usage, UsageError
from reflect_lsp.fix.combine import patch_of
from reflect_lsp.fix.fixer import Attempt, Contents, Fixer, bounds_of, contents_of, described
from reflect_lsp.fix.verifier import UncheckedError
from reflect_lsp.jobs import Job, Target, Task
from reflect_lsp.settings.places import state_folder
from reflect_lsp.store.writing import WriteError, append_line
from reflect_lsp.text import Edit, Patch, Snapshot, Span
from reflect_lsp.text.spans import minimal_edits, stretch

_Interruption = Literal["budget_exceeded", "timeout", "refused", "cancelled", "model_error"]
StopReason = Literal["approved", "nothing_to_do", "max_rounds", "stalled", _Interruption]

_WEIGHTS = {"critical": 40, "major": 20, "minor": 5}
_DEFAULT_SECONDS = 600
_IDLE_ROUNDS = 2
_LOG_FORMAT, _LOG_BYTES = 1, 2_000_000
_STOPS: dict[str, _Interruption] = {
    "budget": "budget_exceeded",
    "daily-cap": "budget_exceeded",
    "deadline": "timeout",
    "refusal": "refused",
    "error": "model_error",
}


@dataclass(frozen=True, eq=False)
class ScoredVersion:
    snapshot: Snapshot
    selection: Span
    findings: tuple[Finding, ...] = ()
    resolved: int = 0
    """So many of the original's findings are gone."""
    fixes: tuple[tuple[Finding, Fix], ...] = ()
    """These fixes led here from the original, in order."""

    @property
    def others(self) -> list[Snapshot]:
        """Returns the other files that its fixes edit, as they are after them."""
        latest = {file.before.path: file.after for _, fix in self.fixes for file in fix.patch.files[1:]}
        return list(latest.values())

    @property
    def follows_model(self) -> bool:
        return any(fix.source == "model" for _, fix in self.fixes)

    @property
    def contents(self) -> Contents:
        return contents_of([self.snapshot, *self.others])

    @property
    def score(self) -> float:
        lost = sum(
            _WEIGHTS[f.severity] * f.confidence / (2 if f.grounding == "unverified" else 1)
            for f in self.findings
        )
        return max(0.0, round(100 - lost, 2))

    @property
    def rank(self) -> tuple[float, int]:
        return self.score, self.resolved


@dataclass
class Round:
    number: int
    found: int
    changed: list[str] = field(default_factory=list)
    declined: list[str] = field(default_factory=list)
    score: float = 0.0
    """It is the best version's score when the round ended."""


@dataclass(frozen=True)
class Refinement:
    """Holds the best version that a refine reached, and why it stopped."""

    original: ScoredVersion
    best: ScoredVersion
    stop_reason: StopReason
    rounds: tuple[Round, ...]
    usage: Usage
    name: str
    """It is the file's name in the diff."""
    failures: tuple[Failure, ...] = ()
    notes: tuple[str, ...] = ()
    written: bool = False
    diff: str = field(default="", repr=False)
    """It covers every file that is edited."""

    @property
    def changed(self) -> bool:
        return self.best.contents != self.original.contents

    @property
    def patch(self) -> Patch:
        """Returns the edits in every file, this one first."""
        return patch_of(self.best.fixes)

    @property
    def text(self) -> str:
        """Returns the best text of the refined file. Like `edits`, it leaves out other files."""
        return self.best.snapshot.file_text

    @property
    def remaining(self) -> tuple[Finding, ...]:
        return self.best.findings

    @property
    def edits(self) -> tuple[Edit, ...]:
        return minimal_edits(self.original.snapshot.data, self.best.snapshot.data)


@dataclass(eq=False)
class Refine:
    """Makes one run. After a cancellation, `result("cancelled")` still has the best version so far."""

    context: Context
    snapshot: Snapshot
    selection: Span | None = None
    goal: str | None = None
    on_step: Callable[[str], None] = lambda _: None
    on_tokens: Callable[[int], None] | None = None
    is_written_unseen: bool = False

    def __post_init__(self) -> None:
        self.goal = (self.goal or "").strip() or None
        self._budget = self.context.budget()
        self._budget.on_tokens = self.on_tokens
        self._original = self._best = ScoredVersion(self.snapshot, _grown(self.snapshot, self.selection))
        self._seen = {self._original.contents}
        self._rounds: list[Round] = []
        self._tried: set[str] = set()
        self._lessons: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._failures: list[Failure] = []
        self._notes: dict[str, None] = {}
        self._units = Usage()

    async def run(self) -> Refinement:
        """Raises UsageError."""
        snapshot, seconds = self.snapshot, self.context.settings.max_seconds
        if self.goal and not self.context.model:
            problems = "".join(f"; {failure.message}" for failure in self.context.problems().failures)
            advice = "set REFLECT_MODEL, or `model` in your settings"
            raise UsageError(f"A goal needs a model: {advice}{problems}")
        if self.goal and (withheld := await self.context.withheld([snapshot])):
            raise UsageError(f"A goal needs a model, and {withheld[snapshot]}")
        try:
            async with asyncio.timeout(_DEFAULT_SECONDS if seconds is None else seconds):
                return self.result(await self._search())
        except UncheckedError as error:
            return self.result(_STOPS[error.failure.kind])
        except TimeoutError:
            return self.result("timeout")

    def result(self, stop_reason: StopReason) -> Refinement:
        """Ends the run, and logs it."""
        original, best, rounds = self._original, self._best, tuple(self._rounds)
        diff = "".join(file.diff(self._name_of(file.before)) for file in patch_of(best.fixes).files)
        usage, name = self._budget.usage + self._units, self._name_of(original.snapshot)
        done = Refinement(original, best, stop_reason, rounds, usage, name, diff=diff)
        self.context.learning.memory.add_refine(best.score, len(rounds), stop_reason)
        self._log(done)
        return replace(done, failures=tuple(dict.fromkeys(self._failures)), notes=tuple(self._notes))

    def _name_of(self, file: Snapshot) -> str:
        return self.context.name_of(file) or "untitled"

    async def _search(self) -> StopReason:
        self.on_step("critiquing")
        await self._assess(self._original)
        if not self._best.findings:
            return "approved" if self.goal else "nothing_to_do"
        settings, is_search = self.context.settings, self.context.settings.breadth > 1
        unexplored: list[ScoredVersion] = []
        current, idle = self._best, 0
        for number in range(1, settings.max_rounds + 1):
            self._rounds.append(Round(number, len(current.findings), score=self._best.score))
            best_before = self._best
            children, dead_end = await self._expand(current)
            if self._is_approved(self._best):
                return "approved"
            idle = idle + 1 if self._best is best_before else 0
            # A plain loop goes on from a version only if it is no worse. A search may go through one.
            unexplored += [c for c in children if c.findings and (is_search or c.rank >= self._best.rank)]
            if idle == _IDLE_ROUNDS or (dead_end and not unexplored):
                return dead_end or "stalled"
            current = max(reversed(unexplored), key=lambda version: version.rank, default=self._best)
            unexplored = [version for version in unexplored if version is not current]
        return "max_rounds"

    async def _expand(self, parent: ScoredVersion) -> tuple[list[ScoredVersion], StopReason | None]:
        """Returns the new versions, and the reason to stop if asking again cannot bring any."""
        children: list[ScoredVersion] = []
        taken: set[Contents] = set()
        for _ in range(self.context.settings.breadth):
            revised, attempts = await self._revise(parent, taken)
            is_new = revised.contents not in self._seen
            if is_new:
                self._seen.add(revised.contents)
                self.on_step(f"round {len(self._rounds)}: critiquing")
                children.append(child := await self._assess(revised))
                self._note_if_worse(parent, child)
            if attempts and (failure := attempts[-1].failure):
                raise UncheckedError(failure)
            if not is_new or self._is_approved(self._best):
                break
        if children:
            return children, None
        if all(attempt.declined and attempt.declined.by_model for attempt in attempts):
            return [], "refused"
        may_differ = self.context.model and not all(attempt.fix for attempt in attempts)
        return [], None if revised is parent and may_differ else "stalled"

    async def _revise(
        self, version: ScoredVersion, taken: set[Contents]
    ) -> tuple[ScoredVersion, list[Attempt]]:
        """Fixes a version's findings one on top of the other, the worst first."""
        context, this, attempts, avoid = self.context, self._rounds[-1], [], frozenset(taken)
        pending = sorted(version.findings, key=lambda f: (SEVERITIES.index(f.severity), f.rule != UNMET_GOAL))
        while pending:
            finding = pending.pop(0)
            subject = f"{finding.rule} at {finding.position.words}"
            self.on_step(f"round {this.number}: fixing {subject}")
            attempts.append(attempt := await self._attempt(finding, version, avoid))
            if attempt.failure:
                self._failures.append(attempt.failure)
                break
            self._tried.add(finding.id)
            if attempt.declined or not attempt.fix:
                line = f"{subject}: {attempt.reason}"
                this.declined += [] if avoid or line in this.declined else [line]
                continue
            edits, after = (own := attempt.fix.patch.files[0]).edits, own.after
            taken.add(contents_of(attempt.fix.patch.results))
            this.changed.append(f"{subject}: {attempt.fix.title}")
            fixes = (*version.fixes, (finding, attempt.fix))
            version = ScoredVersion(after, stretch(version.selection, edits), fixes=fixes)
            moved = filter(None, (moved_finding(other, edits, after) for other in pending))
            # One import mends every use of its name, and leaves the fixes of the others nothing to add.
            pending = [f for f in moved if all(c.edits for c in context.language_of(after).candidates(f))]
        return version, attempts

    async def _attempt(self, finding: Finding, version: ScoredVersion, avoid: frozenset[Contents]) -> Attempt:
        unit, bounds = bounds_of(finding), version.selection
        if not bounds.overlaps(finding.span):
            return Attempt(declined=Declined("it lies outside the selection"))
        if finding.rule != UNMET_GOAL:
            bounds = unit.clipped(bounds)
        lessons = self._lessons[finding.symbol, finding.rule]
        if avoid:
            lessons.append("Another version is wanted beside the earlier ones. Take a different approach.")
        task = Task(
            finding, bounds, self._budget, self.goal, lessons=lessons, follows_model=version.follows_model
        )
        why_withheld = (lambda _, fix: fix.objection) if self.is_written_unseen else None
        spent_before = self._budget.usage
        try:
            return await Fixer(self.context.with_buffers(version.others), why_withheld).fix(task, avoid)
        finally:
            self.context.learning.memory.add_usage(self._budget.usage - spent_before)

    async def _assess(self, version: ScoredVersion) -> ScoredVersion:
        """Critiques a version, and keeps it if it is the best. One whose critique failed is not."""
        target = Target(version.snapshot, version.selection)
        job = Job((target,), self._budget, self.goal, bool(self.goal), follows_model=version.follows_model)
        report = await Review(self.context.with_buffers(version.others), job).run()
        counts = report.usage
        self._units += Usage(units_reviewed=counts.units_reviewed, units_cached=counts.units_cached)
        self._failures += report.failures
        self._notes |= dict.fromkeys(report.notes)
        findings = _for_refining(report.findings, version)
        gone = {finding.id for finding in self._original.findings} - {finding.id for finding in findings}
        assessed = replace(version, findings=findings, resolved=len(gone))
        if version is self._original:
            self._original = self._best = assessed
        if failure := next((failure for failure in report.failures if failure.kind != "usage"), None):
            raise UncheckedError(failure)
        if assessed.rank > self._best.rank:
            self._best, self._rounds[-1].score = assessed, assessed.score
        return assessed

    def _note_if_worse(self, parent: ScoredVersion, child: ScoredVersion) -> None:
        known = {finding.id for finding in parent.findings}
        brought = next((finding for finding in child.findings if finding.id not in known), None)
        if brought and child.rank <= parent.rank:
            for finding, fix in child.fixes[len(parent.fixes) :]:
                lesson = f"Tried {described(fix.patch)}. It traded this fault for another: {brought.message}."
                self._lessons[finding.symbol, finding.rule].append(lesson)

    def _is_approved(self, version: ScoredVersion) -> bool:
        is_the_teams = self.context.rulebook.is_the_teams
        return version.score >= self.context.settings.threshold and all(
            finding.id in self._tried and not finding.at_least("major") and not is_the_teams(finding.rule)
            for finding in version.findings
        )

    def _log(self, done: Refinement) -> None:
        """Without `log-source` an entry holds counts and rule names, and nothing from the code."""
        rounds = [
            {"found": r.found, "changed": len(r.changed), "declined": len(r.declined)} for r in done.rounds
        ]
        entry: dict[str, object] = {
            "path": str(self._original.snapshot.path or done.name),
            "stop_reason": done.stop_reason,
            "changed": done.changed,
            "score": {"before": done.original.score, "after": done.best.score},
            "rounds": rounds,
            "remaining": [finding.rule for finding in done.remaining],
            "usage": asdict(done.usage),
        }
        if self.context.settings.log_source:
            files = [self._original.snapshot, *done.patch.originals, *done.patch.results]
            hide = self.context.head.masker(files, self.goal or "").hide
            entry |= {"goal": hide(self.goal or ""), "diff": hide(done.diff)}
        entry |= {"version": _LOG_FORMAT, "time": datetime.now(UTC).isoformat(timespec="seconds")}
        try:
            append_line(state_folder() / "runs.jsonl", json.dumps(entry).encode() + b"\n", _LOG_BYTES)
        except WriteError as error:
            self._notes[f"{error.path} {error}"] = None


def _grown(snapshot: Snapshot, selection: Span | None) -> Span:
    """Returns what to refine: whole statements on whole lines, the function at a cursor, or the file."""
    if selection is None:
        return snapshot.span
    if selection.start == selection.end:
        unit = snapshot.unit_at(selection.start)
        statement = snapshot.syntax.statement_at(snapshot.stripped(snapshot.lines.whole(selection)).start)
        if unit.kind == "function":
            return unit.span
        selection = statement.span if statement else snapshot.lines.whole(selection)
    code = snapshot.stripped(selection)
    return snapshot.lines.whole(snapshot.syntax.statements_over(code) if code.start < code.end else selection)


def _for_refining(findings: tuple[Finding, ...], version: ScoredVersion) -> tuple[Finding, ...]:
    """An unmet goal is one major finding over the selection, and a failing test is critical."""
    others = (finding for finding in findings if finding.rule != UNMET_GOAL)
    kept = [replace(f, severity="critical") if f.method == "run" and not f.lead else f for f in others]
    if unmet := next((finding for finding in findings if finding.rule == UNMET_GOAL), None):
        span = version.snapshot.stripped(version.selection)
        goal = replace(unmet, span=span, severity="major", ambiguous=False, node="block", id=UNMET_GOAL)
        return goal, *kept
    return tuple(kept)
