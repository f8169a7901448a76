"""Every candidate passes this one verifier. A candidate with a failed check is never offered."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.driver import MODEL, analyse
from reflect_lsp.critique.matching import brought_in
from reflect_lsp.critique.tools import MISSING_PACKAGE, within_deadline
from reflect_lsp.findings import CHECKS, SYNTAX_ERROR, UNMET_GOAL, Candidate, Check, Failure, Finding, Fix
from reflect_lsp.fix.scope import changed_parameters, scope_problem
from reflect_lsp.jobs import Job, Target, Task
from reflect_lsp.languages import grouped
from reflect_lsp.model.errors import DeadlineError
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.change import difference
from reflect_lsp.text import FileEdits, Masker, Patch, Snapshot, Span, Tokens, Unit, cover, title_of
from reflect_lsp.text.spans import stretch, written

_PASSED = Check("passed")
_LONGEST_QUOTE = 300


class UncheckedError(Exception):
    """A tool, a run or the model failed, so the code in question is neither good nor bad."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


@dataclass(frozen=True)
class Rejected:
    check: str
    reason: str

    def __str__(self) -> str:
        return f"`{self.check}`: {self.reason}"


class Verifier:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._seen: dict[tuple[Snapshot, ...], list[Finding]] = {}

    async def verify(self, task: Task, candidate: Candidate) -> Fix | Rejected:
        """Runs the checks, the cheapest first, and stops at a failure. Raises UncheckedError.

        With no budget nothing is run and no model is asked; those checks are marked as not run.
        """
        context, finding, patch = self._context, task.finding, candidate.patch
        if problem := await scope_problem(context, task, candidate):
            return Rejected("scope", problem)
        try:
            checks = await self.static_checks([finding], patch)
            if task.budget and not first_failure(checks) and (runner := context.runner):
                before = context.with_buffers(patch.originals)
                async with within_deadline(task.budget):
                    checks |= await runner.check(await before.change(), task, candidate)
        except ToolError as error:
            raise UncheckedError(Failure(finding.path, "verifier", str(error))) from None
        except DeadlineError as error:
            raise UncheckedError(error.failure(finding.path, "verifier")) from None
        if task.budget and finding.method == "opinion" and not first_failure(checks):
            checks["resolved"] = await self._critique_again(task, patch)
        masker = context.head.masker([*patch.originals, *patch.results])
        if rejected := first_failure(checks):
            return Rejected(rejected.check, masker.hide(rejected.reason))
        return fix_of(context, candidate, checks, masker)

    async def _critique_again(self, task: Task, patch: Patch) -> Check:
        """Asks as a review of the result would, so that review finds the answer cached."""
        finding, own, edits = task.finding, patch.files[0], patch.files[0].edits
        target = Target(own.after, stretch(task.bounds, edits))
        job = Job((target,), task.budget, task.goal, must_meet_goal=bool(task.goal))
        report = await MODEL.report(self._context.with_buffers(patch.results), job)
        if report.failures:
            raise UncheckedError(replace(report.failures[0], critic="verifier"))
        places = [stretch(finding.span, edits), *_edited_statements(own)]
        remaining = [again for again in report.findings if _repeats(again, finding, places)]
        if remaining and finding.rule != UNMET_GOAL:
            # Another claim on the same statement, perhaps refuted or dismissed, is not this fix's to answer.
            cached = replace(job, targets=(Target(finding.snapshot, task.bounds),), budget=None)
            earlier = (await MODEL.report(self._context, cached)).findings
            others = {stretch(claim.span, edits) for claim in earlier if claim.span != finding.span}
            remaining = [again for again in remaining if again.span not in others - {places[0]}]
        return Check("failed", f"the critic still finds: {remaining[0].message}") if remaining else _PASSED

    async def static_checks(self, findings: Sequence[Finding], patch: Patch) -> dict[str, Check]:
        """Has the tools judge the patched files, and those that use what it redefines. Raises ToolError."""
        before = self._context.with_buffers(patch.originals)
        paths = await direct_users(before, [(file.before, file.after) for file in patch.files])
        users = list(filter(None, map(before.head.find, paths)))
        # What the tools say of several files depends on which versions they meet in.
        if (judged := (*patch.originals, *users)) not in self._seen:
            self._seen[judged] = await _faults(before, judged)
        old = self._seen[judged]
        new = await _faults(before.with_buffers(patch.results), [*patch.results, *users])
        checks = {"syntax": self._syntax(findings[0], patch, old, new)}
        if checks["syntax"].status == "failed":
            return checks
        own = patch.files[0]
        is_judged = self._context.toolchain_of(own.after).judges(own.after)
        checks |= dict.fromkeys(("lint", "types"), _PASSED if is_judged else Check("not-run"))
        for fault in _brought_in(patch, old, new):
            name = self._check_of(fault)
            if name == "syntax" and fault.path == own.before.path:
                continue
            if name == "types" and _imports_added_file(fault, patch):
                checks[name] = Check("not-run", "the type checker does not see a module until it is saved")
                continue
            if len(findings) > 1 or not self._was_masked(fault, findings[0], own):
                return checks | {name: Check("failed", await self._breakage(fault, own))}
            if is_judged and not checks[name].detail:
                checks[name] = Check("passed", f"it uncovers {fault.rule} at line {fault.line}")
        if findings[0].method == "analysis":
            checks["resolved"] = _resolved(findings, patch, old, new)
        return checks

    async def _breakage(self, fault: Finding, own: FileEdits) -> str:
        """Describes a new fault for a model. A tool's message is left out where it may quote a withheld file."""
        context = self._context
        what = f"`{fault.message}` is not installed" if fault.rule == MISSING_PACKAGE else fault.message
        if fault.path == own.before.path:
            return f"it brings in {fault.rule} at line {fault.line} of the result: {what}"
        is_private = not context.settings.send_other_files or await context.withheld([fault.snapshot])
        place = f"{context.name_of(fault.snapshot)}:{fault.line}"
        return f"it brings in {fault.rule} at {place}" + ("" if is_private else f": {what}")

    def _check_of(self, fault: Finding) -> str:
        if fault.rule == SYNTAX_ERROR:
            return "syntax"
        return self._context.language_of(fault.snapshot).analysers.get(fault.engine, "lint")

    def _syntax(self, finding: Finding, patch: Patch, old: list[Finding], new: list[Finding]) -> Check:
        wanted = finding.path, SYNTAX_ERROR
        had, has = ([fault for fault in some if (fault.path, fault.rule) == wanted] for some in (old, new))
        if had and finding.rule != SYNTAX_ERROR and finding.snapshot.syntax.has_error():
            reason = f"nothing can be checked until the syntax error at line {had[0].line} is fixed"
            return Check("failed", reason)
        if has and len(has) >= len(had) + (finding.rule != SYNTAX_ERROR):
            return Check("failed", f"line {has[0].line} of the result: {has[0].message}")
        for file in patch.files[bool(has) :]:
            if error := self._compile_error(file):
                place = "" if file is patch.files[0] else f"in {self._context.name_of(file.before)}, "
                return Check("failed", place + error)
        own = patch.files[0].after
        return _PASSED if self._context.toolchain_of(own).checks_syntax(own) else Check("not-run")

    def _compile_error(self, file: FileEdits) -> str | None:
        toolchain = self._context.toolchain_of(file.after)
        if not (error := toolchain.compile_error(file.after)):
            return None
        earlier = file.before.data and toolchain.compile_error(file.before)
        # Where the grammar is the only judge, what it misreads elsewhere must not excuse a new error.
        places = _misread(file.after)
        is_worse = earlier != error and len(places) >= len(_misread(file.before))
        if earlier and (not is_worse or toolchain.judges(file.after)):
            return None
        lines = (file.after.lines.whole(span) for span in written(file.edits))
        near = next((file.after.slice(line) for line in lines if any(map(line.touches, places))), "")
        return f"{error}, near `{near.strip()}`" if 0 < len(near) <= _LONGEST_QUOTE else error

    def _was_masked(self, fault: Finding, finding: Finding, own: FileEdits) -> bool:
        """Tells whether a fault is an old one that the repaired finding hid, and so no mark against the fix."""
        rule = self._context.rulebook.get(finding.rule)
        if not (rule and rule.masks) or fault.path != finding.path or fault.category == "security":
            return False
        if finding.rule == SYNTAX_ERROR:
            return not any(map(fault.span.overlaps, written(own.edits)))
        is_ours = any(map(fault.span.overlaps, _edited_statements(own)))
        return not is_ours and not (self._check_of(fault) == "types" and _misbinds(own, finding, fault))


def _misbinds(own: FileEdits, finding: Finding, fault: Finding) -> bool:
    """Tells whether a type error says that a fix gave the flagged name the wrong meaning."""
    name, code = finding.snapshot.slice(finding.span), fault.snapshot.slice(fault.span)
    if any(re.fullmatch(r"import [\w. ]+", one.names.get(name, "")) for one in own.after.syntax.imports()):
        # A module is the right one if the code only takes members of it that exist, however it then uses them.
        return bool(re.search(rf"^{name}\.[\w.]+$|\b{name}\b(?!\.)", code))
    flagged = stretch(finding.snapshot.head_at(finding.span), own.edits)
    return flagged.overlaps(fault.span) or code.startswith(f"{name}.")


def _edited_statements(file: FileEdits) -> list[Span]:
    """Returns what was written, grown to the heads of the statements that it is part of."""
    after, spans = file.after, []
    for span in map(after.stripped, written(file.edits)):
        ends = (after.syntax.statement_at(offset) for offset in (span.start, max(span.start, span.end - 1)))
        spans.append(cover([span, *(s.head for s in ends if s and s.head.touches(span))]))
    return spans


def _misread(snapshot: Snapshot) -> list[Span]:
    return [found["place"] for found in snapshot.syntax.matches("[(ERROR) (MISSING)] @place")]


async def _faults(context: Context, snapshots: Sequence[Snapshot]) -> list[Finding]:
    """Returns all that the tools see, even behind a suppression. Raises ToolError when one could not look."""
    report = await analyse(context, snapshots, strict=True)
    if report.failures:
        raise ToolError(report.failures[0].message)
    return [f for f in report.findings if f.severity == "critical" or context.rulebook.configured(f)]


def redefined(before: Snapshot, after: Snapshot) -> set[str]:
    """Returns the names that other files may use, and that mean something else after some edits."""
    found = difference(before, after)
    names = {name for name, _ in found.definitions}
    for unit in found.old:
        now = next((other for other in found.new if other.symbol == unit.symbol), None)
        if now and unit.kind == "function" and _signature(before, unit) == _signature(after, now):
            names -= before.syntax.names_defined(unit, "")
    # What is only added or imported was used by nobody.
    had, has = ({name for one in side.syntax.imports() for name in one.names} for side in (before, after))
    return names - ((after.syntax.module_names() | (has - had)) - before.syntax.module_names())


def _signature(snapshot: Snapshot, unit: Unit) -> Tokens:
    return snapshot.syntax.tokens(snapshot.head_at(snapshot.stripped(unit.span)))


async def direct_users(context: Context, pairs: Sequence[tuple[Snapshot, Snapshot]]) -> list[Path]:
    """Lists the other files of their languages that spell a name which some edits redefine."""
    # In a result that no longer parses, any definition may seem to be gone.
    sound = ((old, new) for old, new in pairs if new.syntax.has_error() <= old.syntax.has_error())
    names = {name for old, new in sound if old.path for name in redefined(old, new)}
    edited, families = {old.path for old, _ in pairs}, {context.language_of(old).family for old, _ in pairs}
    paths = (path for path in await context.head.mentioning(context.root, names) if path not in edited)
    grammars = {path: grammar for path in paths if (grammar := context.head.grammar_of(path))}
    return [path for path, grammar in grammars.items() if context.languages[grammar.name].family in families]


def _imports_added_file(fault: Finding, patch: Patch) -> bool:
    snapshot = fault.snapshot
    modules = {file.after.grammar.module_name(file.after.path) for file in patch.added if file.after.path}
    is_an_import = any(statement.span.contains(fault.span) for statement in snapshot.syntax.imports())
    return is_an_import and not modules.isdisjoint(re.findall(r"[\w-]+", snapshot.slice(fault.span)))


def _brought_in(patch: Patch, old: list[Finding], new: list[Finding]) -> list[Finding]:
    """Returns the faults that a patch adds. An old fault stays old when the patch edits within it."""
    edits = {file.before.path: file.edits for file in patch.files}
    carried = {(f.path, f.rule, stretch(f.span, edits.get(f.path, ()))) for f in old}

    def is_elsewhere(fault: Finding) -> bool:
        return (fault.path, fault.rule, fault.span) not in carried

    moves = {path: path for path in edits if path}
    return list(filter(is_elsewhere, brought_in(new, old, moves, is_elsewhere)))


def _resolved(findings: Sequence[Finding], patch: Patch, old: list[Finding], new: list[Finding]) -> Check:
    """Checks that the findings are gone. Another of their rule may stay, as a second mutable default does."""
    edits = {file.before.path: file.edits for file in patch.files}
    for (path, rule), some in grouped(findings, lambda finding: (finding.path, finding.rule)).items():
        had, has = ([f for f in faults if (f.path, f.rule) == (path, rule)] for faults in (old, new))
        places = [*(stretch(finding.span, edits[path]) for finding in some), *written(edits[path])]
        others = {stretch(f.span, edits[path]) for f in had if not any(f.span.overlaps(o.span) for o in some)}
        still = [f for f in has if f.span not in others and any(map(f.span.overlaps, places))]
        if still or len(has) > len(had) - len(some):
            return Check("failed", f"{some[0].critic} still reports it: {(still or some)[0].message}")
    return _PASSED


def fix_of(context: Context, candidate: Candidate, checks: Mapping[str, Check], masker: Masker) -> Fix:
    """Makes a fix of a candidate that is in scope and failed none of the other checks."""
    patch, checks = candidate.patch, {**checks, "scope": _PASSED}
    notes = [check.detail for check in checks.values() if check.detail]
    notes += (
        f"It changes the parameters of `{symbol}` in {context.name_of(file.before)}; callers that the type "
        "checker cannot follow, or outside the project, are not checked"
        for file in patch.files[1:]
        for symbol, _, _ in changed_parameters(file)
    )
    title = masker.hide(candidate.title or title_of(patch, masker.hide))
    statuses = {name: checks[name].status if name in checks else "not-run" for name in CHECKS}
    return Fix(title, candidate.source, statuses, candidate.safe, tuple(map(masker.hide, notes)), patch)


def _repeats(claim: Finding, finding: Finding, places: list[Span]) -> bool:
    """A model may name another criterion for the same fault, so the category counts too."""
    if UNMET_GOAL in (claim.rule, finding.rule):
        return claim.rule == finding.rule
    alike = claim.rule == finding.rule or claim.category == finding.category
    return alike and any(claim.span.overlaps(place) for place in places)


def first_failure(checks: Mapping[str, Check]) -> Rejected | None:
    failed = (Rejected(name, check.detail) for name, check in checks.items() if check.status == "failed")
    return next(failed, None)
