"""Says why a verified fix is left to a person, as when it makes a test pass by taking back the user's change.

A failing test says that code and test disagree, not which is right.
"""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from difflib import SequenceMatcher

from reflect_lsp.critique.context import Context
from reflect_lsp.execution.rules import FAILING_DOCTEST, FAILING_TEST
from reflect_lsp.findings import Finding, Fix
from reflect_lsp.fix.scope import changed_parameters
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.history import BranchEdits, branch_edits
from reflect_lsp.text import Snapshot, Tokens, UnreadableError

_TAKES_BACK = "it takes back your change. If the change is meant, the test is out of date: update it"
_EDITS_NEW_FILE = "it edits a new file to suit a test. If the code is right, the test is wrong: update it"
_TARGET = re.compile(r"(?:[\w.]+ )*?(\w+) (?:: [^=]+ )?:?= ")
_SAME_STATEMENT = 0.5
"""Statements that share less of their tokens are not two versions of one."""


def why_only_suggested(finding: Finding, fix: Fix) -> str | None:
    """Says why `--fix` does not write a fix, or returns None."""
    if finding.rests_on_model:
        return "only the model says what the right result is"
    changes = (change for file in fix.patch.files[1:] for change in changed_parameters(file))
    if any(new[: len(old)] != old for _, old, new in changes):
        return "it renames or drops a parameter, and a caller that no tool can follow may pass that"
    guess = "a search over small edits found it, and an edit can pass the tests without being right"
    return fix.objection or (guess if fix.source == "search" else None)


async def objection(context: Context, finding: Finding, fix: Fix) -> str | None:
    """Says in a clause why a person has to decide on a fix, or returns None."""
    if added := fix.patch.added:
        return f"it adds {', '.join(context.name_of(file.before) or '' for file in added)}"
    if finding.method != "run":
        return None
    change = await context.change()
    # A crash is a fault whatever was meant, and so is what a tool has a fix for.
    rests_on_a_test = finding.rule in (FAILING_TEST, FAILING_DOCTEST) and fix.source in ("model", "search")
    for file in fix.patch.files:
        path, base = file.before.path, change.before(file.before.path)
        if path is None or change.base is None:
            continue
        try:
            branch = await branch_edits(path) if rests_on_a_test else BranchEdits()
        except ToolError as error:
            return f"it may take back your change: {error}"
        earlier = [base] if base else []
        for raw in branch.earlier:
            with contextlib.suppress(UnreadableError):
                earlier.append(context.head.given(path, raw))
        if any(_moves_back(version, file.before, file.after) for version in earlier):
            return _TAKES_BACK
        if rests_on_a_test and (base is None or branch.added):
            return _EDITS_NEW_FILE
    return None


def _assigned(statements: Iterable[Tokens]) -> set[str]:
    """Returns the names that some statements give a value."""
    targets = (_TARGET.match(" ".join(statement)) for statement in statements)
    return {target[1] for target in targets if target}


def _moves_back(base: Snapshot, now: Snapshot, fixed: Snapshot) -> bool:
    """Returns True when a fix deletes a new statement, moves a changed one back, or makes up for a new value."""
    old, own, new = (
        Counter(statement.tokens for statement in version.syntax.statements_in(version.span))
        for version in (base, now, fixed)
    )
    taken, given, lost = own - new, new - own, old - own
    if given & lost or (new.total() < own.total() and taken & (own - old)):
        return True
    # After `RATE = 21`, an edit to an old statement that uses `RATE` can only make up for the new value.
    changed = _assigned(own - old) & _assigned(lost)
    if any(not changed.isdisjoint(statement) for statement in taken & old):
        return True

    def likeness(statements: Iterable[Tokens]) -> float:
        pairs = itertools.product(statements, lost)
        return max((SequenceMatcher(None, one, other).ratio() for one, other in pairs), default=0.0)

    return _SAME_STATEMENT <= likeness(taken & (own - old)) < likeness(given)
