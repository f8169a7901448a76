"""The checks that the tools decide: `syntax`, `lint`, `types`, and `resolved` for their own findings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

from reflect_lsp.findings import SYNTAX_ERROR, Finding
from reflect_lsp.jobs import Check
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.difference import difference
from reflect_lsp.review.context import Context
from reflect_lsp.review.driver import analyse
from reflect_lsp.review.tools import MISSING_PACKAGE
from reflect_lsp.text.patch import FileEdits, Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span, cover, stretch, written
from reflect_lsp.text.syntax import Tokens
from reflect_lsp.text.units import Unit

PASSED = Check("passed")


def edited_statements(after: Snapshot, edits: Sequence[Edit]) -> list[Span]:
    """What was written, grown to the heads of the statements that it is part of."""
    spans = []
    for span in map(after.stripped, written(edits)):
        ends = (after.syntax.statement_at(offset) for offset in (span.start, max(span.start, span.end - 1)))
        spans.append(cover([span, *(s.head for s in ends if s and s.head.touches(span))]))
    return spans


class StaticChecks:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._seen: WeakKeyDictionary[Snapshot, list[Finding]] = WeakKeyDictionary()

    async def check(self, finding: Finding, patch: Patch) -> dict[str, Check]:
        """Judges the whole revision: the patched files, and those that use what it redefines. Raises ToolError."""
        own, *others = patch.files
        before = self._context.with_buffers(file.before for file in patch.files)
        after = before.with_buffers(file.after for file in patch.files)
        if own.before not in self._seen:
            self._seen[own.before] = await _faults(before, [own.before])
        old, new = self._seen[own.before], await _faults(after, [own.after])
        rule = self._context.rulebook.get(finding.rule)
        masks = rule is not None and rule.masks
        checks = {"syntax": self._syntax(finding, old, new, own.after)}
        if checks["syntax"].status == "failed":
            return checks
        edited = edited_statements(own.after, own.edits)
        for name in ("lint", "types"):
            had, has = ([fault for fault in some if self._check_of(fault) == name] for some in (old, new))
            checks[name] = _no_rise(name, finding, had, has, own.edits, edited if masks else None)
            if checks[name].status == "passed" and not self._context.toolchain_of(own.after).judges(
                own.after
            ):
                checks[name] = Check("not-run")
        if finding.method == "analysis":
            checks["resolved"] = _resolved(finding, old, new, own.edits)
        if any(check.status == "failed" for check in checks.values()):
            return checks
        users = await _users(before, patch)
        if users or others:
            had = await _faults(before, [*users, *(file.before for file in others)])
            has = await _faults(after, [*users, *(file.after for file in others)])
            if fault := _first_new(had, has):
                place = f"{self._context.name_of(fault.snapshot)}:{fault.line}"
                checks[self._check_of(fault)] = Check("failed", await self._breakage(fault, place))
        return checks

    async def pass_together(self, files: Mapping[FileEdits, Sequence[Finding]]) -> bool:
        """Whether edits end all their findings and bring in nothing, not even a fault that one of those hid.

        Raises ToolError.
        """
        before = self._context.with_buffers(file.before for file in files)
        after = before.with_buffers(file.after for file in files)
        users = await _users(before, Patch(tuple(files)))
        old = await _faults(before, [*users, *(file.before for file in files)])
        new = await _faults(after, [*users, *(file.after for file in files)])
        ended = Counter((f.path, f.rule) for f in old) - Counter((f.path, f.rule) for f in new)
        if _first_new(old, new) or Counter((f.path, f.rule) for some in files.values() for f in some) - ended:
            return False
        for file, findings in files.items():
            left = [fault for fault in new if fault.path == file.before.path]
            places = [(finding.rule, stretch(finding.span, file.edits)) for finding in findings]
            if any(f.rule == rule and f.span.overlaps(place) for f in left for rule, place in places):
                return False
            if self._syntax(findings[0], [], left, file.after).status == "failed":
                return False
        return True

    async def _breakage(self, fault: Finding, place: str) -> str:
        """A model reads this, and a tool's message can quote the file."""
        is_private = not self._context.settings.send_other_files or await self._context.withheld(
            [fault.snapshot]
        )
        return f"it brings in {fault.rule} at {place}" + ("" if is_private else f": {fault.message}")

    def _check_of(self, fault: Finding) -> str:
        if fault.rule == SYNTAX_ERROR:
            return "syntax"
        return self._context.language_of(fault.snapshot).analysers.get(fault.engine, "lint")

    def _syntax(self, finding: Finding, old: list[Finding], new: list[Finding], after: Snapshot) -> Check:
        had, has = ([fault for fault in some if fault.rule == SYNTAX_ERROR] for some in (old, new))
        if had and finding.rule != SYNTAX_ERROR and finding.snapshot.syntax.has_error():
            return Check(
                "failed", f"nothing can be checked until the syntax error at line {had[0].line} is fixed"
            )
        if has and len(has) >= len(had) + (finding.rule != SYNTAX_ERROR):
            return Check("failed", f"line {has[0].line} of the result: {has[0].message}")
        toolchain = self._context.toolchain_of(after)
        if not has and (error := toolchain.compile_error(after)):
            earlier = toolchain.compile_error(finding.snapshot)
            # Where the grammar is the only judge, what it misreads elsewhere must not excuse a new error.
            is_worse = earlier != error and _misread(after) >= _misread(finding.snapshot)
            if not earlier or (is_worse and not toolchain.judges(after)):
                return Check("failed", error)
        return PASSED if toolchain.checks_syntax(after) else Check("not-run")


def _misread(snapshot: Snapshot) -> int:
    return sum(1 for _ in snapshot.syntax.matches("[(ERROR) (MISSING)] @place"))


async def _faults(context: Context, snapshots: Sequence[Snapshot]) -> list[Finding]:
    """All that the tools see, even behind a comment that silences them. Raises ToolError when one could not look."""
    report = await analyse(context, snapshots, strict=True)
    if report.failures:
        raise ToolError(report.failures[0].message)
    return [f for f in report.findings if f.severity == "critical" or context.rulebook.configured(f)]


def redefined(file: FileEdits) -> set[str]:
    """The names that other files may use, and that mean something else after some edits."""
    before, after = file.before, file.after
    found = difference(before, after)
    names = {name for name, _ in found.definitions}
    for unit in found.old:
        now = next((other for other in found.new if other.symbol == unit.symbol), None)
        if now and unit.kind == "function" and _signature(before, unit) == _signature(after, now):
            names -= before.syntax.names_defined(unit, "")
    if not names:
        return names
    # What is only added was used by nobody.
    return names - (after.syntax.module_names() - before.syntax.module_names()) - _only_imported(file)


def _only_imported(file: FileEdits) -> set[str]:
    had, has = ({name for i in s.syntax.imports() for name in i.names} for s in (file.before, file.after))
    return has - had - file.before.syntax.module_names()


def _signature(snapshot: Snapshot, unit: Unit) -> Tokens:
    return snapshot.syntax.tokens(snapshot.head_at(snapshot.stripped(unit.span)))


async def _users(context: Context, patch: Patch) -> list[Snapshot]:
    names = {name for file in patch.files if file.before.path for name in redefined(file)}
    patched = {file.before.path for file in patch.files}
    paths = [path for path in await context.head.mentioning(context.root, names) if path not in patched]
    families = {context.language_of(file.before).family for file in patch.files}
    users = (snapshot for path in paths if (snapshot := context.head.find(path)))
    return [user for user in users if context.language_of(user).family in families]


def _first_new(old: list[Finding], new: list[Finding]) -> Finding | None:
    risen = Counter((f.path, f.symbol, f.rule) for f in new) - Counter(
        (f.path, f.symbol, f.rule) for f in old
    )
    return next((fault for fault in new if (fault.path, fault.symbol, fault.rule) in risen), None)


def _no_rise(
    check: str,
    finding: Finding,
    old: list[Finding],
    new: list[Finding],
    edits: Sequence[Edit],
    edited: list[Span] | None,
) -> Check:
    """`edited` is None where the finding can hide no other fault."""
    risen = Counter((f.symbol, f.rule) for f in new) - Counter((f.symbol, f.rule) for f in old)
    known = {(f.rule, stretch(f.span, edits)) for f in old}
    fresh = [f for f in new if (f.symbol, f.rule) in risen and (f.rule, f.span) not in known]
    for fault in fresh:
        if edited is None or not _was_masked(fault, finding, edits, edited, check == "types"):
            what = f"`{fault.message}` is not installed" if fault.rule == MISSING_PACKAGE else fault.message
            return Check("failed", f"it brings in {fault.rule} at line {fault.line} of the result: {what}")
    return Check("passed", f"it uncovers {fresh[0].rule} at line {fresh[0].line}") if fresh else PASSED


def _was_masked(
    fault: Finding, finding: Finding, edits: Sequence[Edit], edited: list[Span], is_type_error: bool
) -> bool:
    """Whether a fault is an old one that the repaired finding hid, and so no mark against the fix."""
    if fault.category == "security":
        return False
    if finding.rule == SYNTAX_ERROR:
        return not any(span.overlaps(fault.span) for span in written(edits))
    ours = list(edited)
    if is_type_error:
        # A type error in the flagged statement, or at another use of the name, says that the wrong thing was bound.
        flagged = finding.snapshot.syntax.statement_at(finding.span.start)
        ours.append(stretch(flagged.head if flagged else finding.span, edits))
        if fault.snapshot.slice(fault.span).startswith(finding.snapshot.slice(finding.span) + "."):
            return False
    return not any(span.overlaps(fault.span) for span in ours)


def _resolved(finding: Finding, old: list[Finding], new: list[Finding], edits: Sequence[Edit]) -> Check:
    """A second fault of the rule may share the statement, as two mutable defaults do, and stay."""
    had, has = ([fault for fault in some if fault.rule == finding.rule] for some in (old, new))
    places = [stretch(finding.span, edits), *written(edits)]
    others = {stretch(fault.span, edits) for fault in had if not fault.span.overlaps(finding.span)}
    still = next(
        (f for f in has if f.span not in others and any(f.span.overlaps(place) for place in places)), None
    )
    if still or len(has) >= len(had):
        return Check("failed", f"{finding.critic} still reports it: {(still or finding).message}")
    return PASSED
