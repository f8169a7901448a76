"""The checks that the tools decide: `syntax`, `lint`, `types`, and `resolved` for their own findings."""

import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from reflect_lsp.app.project import Project
from reflect_lsp.findings import SYNTAX_ERROR, Finding
from reflect_lsp.fix.reviser import Check
from reflect_lsp.languages.python.syntax.nodes import header, statement_at
from reflect_lsp.processes import ToolError
from reflect_lsp.review.driver import run_tools
from reflect_lsp.review.tools import MISSING_PACKAGE
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span, cover, stretch, written

PASSED = Check("passed")
# Past these the tools know nothing, so repairing one can bring an old fault to light.
_MASKING = frozenset({SYNTAX_ERROR, "undefined-name", "unknown-import", "unknown-attribute", "missing-await"})


def edited_statements(after: Snapshot, edits: Sequence[Edit]) -> list[Span]:
    """What was written, grown to the heads of the statements that it is part of."""
    spans = []
    for span in map(after.stripped, written(edits)):
        ends = (statement_at(after.root, offset) for offset in (span.start, max(span.start, span.end - 1)))
        spans.append(cover([span, *(header(s) for s in ends if s and header(s).touches(span))]))
    return spans


class StaticChecks:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._seen: WeakKeyDictionary[Snapshot, list[Finding]] = WeakKeyDictionary()

    async def faults(self, snapshot: Snapshot) -> list[Finding]:
        """All that the tools see, even behind a `# noqa`. Raises ToolError when one could not look."""
        if snapshot not in self._seen:
            report = await run_tools(self._project, [snapshot], strict=True)
            if report.failures:
                raise ToolError(report.failures[0].message)
            configured = self._project.rulebook.configured
            self._seen[snapshot] = [f for f in report.findings if f.severity == "critical" or configured(f)]
        return self._seen[snapshot]

    async def check(self, finding: Finding, edits: Sequence[Edit], after: Snapshot) -> dict[str, Check]:
        old, new = await self.faults(finding.snapshot), await self.faults(after)
        checks = {"syntax": self._syntax(finding, old, new, after)}
        if checks["syntax"].status == "passed":
            edited = edited_statements(after, edits)
            for name, engines in (("lint", ("ruff", "query")), ("types", ("ty",))):
                had, has = (
                    [f for f in some if f.engine in engines and f.rule != SYNTAX_ERROR] for some in (old, new)
                )
                checks[name] = _no_rise(finding, had, has, edits, edited)
            if finding.engine in ("ruff", "ty", "query"):
                checks["resolved"] = _resolved(finding, old, new, edits)
        return checks

    def _syntax(self, finding: Finding, old: list[Finding], new: list[Finding], after: Snapshot) -> Check:
        had, has = ([fault for fault in some if fault.rule == SYNTAX_ERROR] for some in (old, new))
        if had and finding.rule != SYNTAX_ERROR and finding.snapshot.root.has_error:
            return Check(
                "failed", f"nothing can be checked until the syntax error at line {had[0].line} is fixed"
            )
        if has and len(has) >= len(had) + (finding.rule != SYNTAX_ERROR):
            return Check("failed", f"line {has[0].line} of the result: {has[0].message}")
        # Python's compiler knows a few rules that ruff does not, but no syntax newer than itself.
        can_judge = not has and (self._project.ruff_config(after).minor or 0) <= sys.version_info.minor
        if can_judge and (error := _compiler_error(after)) and not _compiler_error(finding.snapshot):
            return Check("failed", error)
        return PASSED


def _compiler_error(snapshot: Snapshot) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(snapshot.text, "<candidate>", "exec", dont_inherit=True)
    except SyntaxError as error:
        return f"line {error.lineno} of the result: {error.msg}"
    except (ValueError, RecursionError, MemoryError):
        return "Python cannot compile the result"
    return None


def _no_rise(
    finding: Finding, old: list[Finding], new: list[Finding], edits: Sequence[Edit], edited: list[Span]
) -> Check:
    risen = Counter((f.symbol, f.rule) for f in new) - Counter((f.symbol, f.rule) for f in old)
    known = {(f.rule, stretch(f.span, edits)) for f in old}
    fresh = [f for f in new if (f.symbol, f.rule) in risen and (f.rule, f.span) not in known]
    for fault in fresh:
        if not _was_masked(fault, finding, edits, edited):
            what = f"`{fault.message}` is not installed" if fault.rule == MISSING_PACKAGE else fault.message
            return Check("failed", f"it brings in {fault.rule} at line {fault.line} of the result: {what}")
    return Check("passed", f"it uncovers {fresh[0].rule} at line {fresh[0].line}") if fresh else PASSED


def _was_masked(fault: Finding, finding: Finding, edits: Sequence[Edit], edited: list[Span]) -> bool:
    """Whether a fault is an old one that the repaired finding hid, and so no mark against the fix."""
    if finding.rule not in _MASKING or fault.category == "security":
        return False
    if finding.rule == SYNTAX_ERROR:
        return not any(span.overlaps(fault.span) for span in written(edits))
    ours = list(edited)
    if fault.engine == "ty":
        # A type error in the flagged statement, or at another use of the name, says that the wrong thing was bound.
        flagged = statement_at(finding.snapshot.root, finding.span.start)
        ours.append(stretch(header(flagged) if flagged else finding.span, edits))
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
