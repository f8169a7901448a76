"""Fixes that make a test pass by undoing what the user changed.

A failing test says that code and test disagree, not which is right, and git has no copy of new code.
"""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from difflib import SequenceMatcher

from reflect_lsp.findings import Finding, Fix
from reflect_lsp.review.context import Context
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.syntax import Tokens

TAKES_BACK = "it takes back your change. If the change is meant, the test is out of date: update it"
_SAME_STATEMENT = 0.5
"""Statements that share less of their tokens are not two versions of one."""


async def with_warning(context: Context, finding: Finding, fix: Fix) -> Fix:
    """With `TAKES_BACK` among its notes, where that holds."""
    if finding.method != "run":
        return fix
    change = await context.change()
    files = ((change.before(file.before.path), file) for file in fix.patch.files)
    takes_back = any(base and _moves_back(base, file.before, file.after) for base, file in files)
    return replace(fix, notes=(*fix.notes, TAKES_BACK)) if takes_back else fix


def _moves_back(base: Snapshot, now: Snapshot, fixed: Snapshot) -> bool:
    """True when a fix deletes a new statement, or brings a changed one nearer to what it was."""
    old, own, new = (
        Counter(statement.tokens for statement in version.syntax.statements_in(version.span))
        for version in (base, now, fixed)
    )
    taken, given, lost = own - new, new - own, old - own
    if given & lost or (new.total() < own.total() and taken & (own - old)):
        return True

    def likeness(statements: Iterable[Tokens]) -> float:
        pairs = itertools.product(statements, lost)
        return max((SequenceMatcher(None, one, other).ratio() for one, other in pairs), default=0.0)

    return _SAME_STATEMENT <= likeness(taken & (own - old)) < likeness(given)
