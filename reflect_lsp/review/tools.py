"""ruff and ty as critics."""

import asyncio
import re
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import TYPE_CHECKING

from reflect_lsp.findings import SYNTAX_ERROR, Engine, Evidence, Failure, Finding, Report
from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.languages.python.syntax.nodes import ancestors, header, node_at, tokens
from reflect_lsp.languages.python.tools.ruff import run_ruff
from reflect_lsp.processes import ToolError
from reflect_lsp.review.critic import Job
from reflect_lsp.review.ignore_comments import silences
from reflect_lsp.review.rules import Rule
from reflect_lsp.review.rules.reading import MATCH
from reflect_lsp.review.rules.templates import message_of, proposal_of
from reflect_lsp.text.snapshot import Snapshot

if TYPE_CHECKING:
    from reflect_lsp.app.project import Project

MISSING_PACKAGE = "missing-package"
"""Never shown: the gate turns all of them into one note, and the verifier counts them."""

_PARSE_ERROR = "invalid-syntax"
_NOT_FOUND = "import-not-found"
_UNRESOLVED = "unresolved-reference"

Results = Sequence[list[Diagnostic] | ToolError]


class ToolCritic:
    def __init__(self, project: "Project", strict: bool = False) -> None:
        self._project = project
        self._strict = strict

    async def critique(self, job: Job) -> AsyncIterator[Report]:
        snapshots = [target.snapshot for target in job.targets]
        # ty takes longest, so it starts first.
        by_ty, by_ruff = await asyncio.gather(self._ask("ty", snapshots), self._ask("ruff", snapshots))
        notes = (*self._project.ruff_configs.notes, *self._project.ty.notes)
        yield Report.merged([by_ruff, by_ty, Report(notes=notes)])

    async def _ask(self, tool: Engine, snapshots: Sequence[Snapshot]) -> Report:
        results = await (self._project.ty.check(snapshots) if tool == "ty" else self._ruff(snapshots))
        findings: list[Finding] = []
        failures: list[Failure] = []
        for snapshot, result in zip(snapshots, results, strict=True):
            if isinstance(result, ToolError):
                failures.append(Failure(snapshot.path, tool, str(result)))
            else:
                findings += self._findings(
                    tool, snapshot, _credible(result, snapshot) if tool == "ty" else result
                )
        return Report(tuple(findings), tuple(failures))

    async def _ruff(self, snapshots: Sequence[Snapshot]) -> Results:
        # ruff wants at least one rule, even where only its syntax errors are of use.
        codes = [code for code in self._project.rulebook.codes("ruff") if code != _PARSE_ERROR] or ["F701"]
        groups: dict[tuple[str, ...], list[Snapshot]] = defaultdict(list)
        for snapshot in snapshots:
            groups[self._project.ruff_config(snapshot).options].append(snapshot)
        results: dict[Snapshot, list[Diagnostic] | ToolError] = {}
        for options, group in groups.items():
            results.update(zip(group, await run_ruff(group, codes, options), strict=True))
        return [results[snapshot] for snapshot in snapshots]

    def _findings(self, tool: Engine, snapshot: Snapshot, diagnostics: list[Diagnostic]) -> Iterator[Finding]:
        name = self._project.name_of(snapshot)
        for diagnostic in diagnostics:
            if diagnostic.code in (_NOT_FOUND, "missing-module-member") and _is_guarded(snapshot, diagnostic):
                continue
            if diagnostic.code == _UNRESOLVED and _is_probed(snapshot, diagnostic):
                continue
            if diagnostic.code == _NOT_FOUND and (package := self._foreign_package(snapshot, diagnostic)):
                yield Finding(
                    snapshot, diagnostic.span, tool, tool, MISSING_PACKAGE, "logic", "minor", "tool", package
                )
                continue
            rule = self._project.rulebook.for_diagnostic(tool, diagnostic.code, diagnostic.message)
            if not (rule and rule.applies_to(name)):
                continue
            audible = diagnostic.code == _PARSE_ERROR or (self._strict and rule.severity == "critical")
            config = self._project.ruff_config(snapshot)
            if audible or not silences(
                config, snapshot, diagnostic.span, rule, diagnostic if tool == "ruff" else None
            ):
                yield _finding(tool, rule, snapshot, diagnostic)

    def _foreign_package(self, snapshot: Snapshot, diagnostic: Diagnostic) -> str | None:
        """The package that an unresolved import names, unless it is the project's or Python's own."""
        module = re.search(r"`([^`]*)`", diagnostic.message)
        package = module[1].partition(".")[0] if module else ""
        root = self._project.root
        ours = package in self._project.own_modules or any(
            (folder / package).is_dir() for folder in (root, root / "src")
        )
        return (
            None if ours or (module and "." in module[1] and package in sys.stdlib_module_names) else package
        )


def _credible(diagnostics: list[Diagnostic], snapshot: Snapshot) -> list[Diagnostic]:
    """Without what ty says about code that does not parse, or about names from a missing `import *`."""
    broken = {snapshot.unit_at(d.span.start) for d in diagnostics if d.code == _PARSE_ERROR}
    starred = any(
        d.code == _NOT_FOUND and re.match(rb"\s+import\s+\*", snapshot.data[d.span.end : d.span.end + 40])
        for d in diagnostics
    )
    return [
        diagnostic
        for diagnostic in diagnostics
        if diagnostic.code != _PARSE_ERROR
        and not (broken and snapshot.unit_at(diagnostic.span.start) in broken)
        and not (starred and diagnostic.code == _UNRESOLVED)
    ]


def _is_guarded(snapshot: Snapshot, diagnostic: Diagnostic) -> bool:
    """An import under `try` is allowed to fail. One at column zero is under none, which spares a parse."""
    if snapshot.lines.text(snapshot.lines.line_of(diagnostic.span.start)).startswith(("import", "from")):
        return False
    return any(node.type == "try_statement" for node in ancestors(node_at(snapshot.root, diagnostic.span)))


def _is_probed(snapshot: Snapshot, diagnostic: Diagnostic) -> bool:
    """`try: __IPYTHON__` with `except NameError` asks whether a name exists. ruff knows that, and ty does not."""
    if b"NameError" not in snapshot.data:
        return False
    return any(
        clause.type == "except_clause" and "NameError" in tokens(clause, header(clause))
        for body in ancestors(node_at(snapshot.root, diagnostic.span))
        if body.type == "block" and body.parent and body.parent.type == "try_statement"
        for clause in body.parent.named_children
    )


def _finding(tool: Engine, rule: Rule, snapshot: Snapshot, diagnostic: Diagnostic) -> Finding:
    captured = {MATCH: snapshot.slice(diagnostic.span)}
    proposal = diagnostic.fix or proposal_of(rule, snapshot, diagnostic.span, captured)
    message = message_of(rule, captured) or diagnostic.message
    return Finding(
        snapshot,
        diagnostic.span,
        critic=tool,
        engine=tool,
        rule=rule.id,
        category=rule.category,
        severity=rule.severity or "major",
        grounding="tool",
        message=f"Syntax error: {message}" if rule.id == SYNTAX_ERROR else message,
        evidence=(Evidence(tool, f"{diagnostic.code}: {diagnostic.message}"),),
        why=rule.why,
        related=diagnostic.related,
        lead=rule.lead,
        proposal=proposal,
    )
