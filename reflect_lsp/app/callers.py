"""Finds what an edit breaks in the other files that use what it redefines."""

from collections.abc import Sequence
from dataclasses import replace

from reflect_lsp.critique.context import Context
from reflect_lsp.critique.driver import Review, analyse
from reflect_lsp.critique.matching import brought_in
from reflect_lsp.findings import Failure, Finding, Report
from reflect_lsp.fix.verifier import direct_users
from reflect_lsp.jobs import Job, Target
from reflect_lsp.text import Snapshot

MOST_USERS = 300


async def broken_users(
    context: Context, opened: Snapshot, snapshot: Snapshot, known: Sequence[Finding]
) -> Report:
    """Returns the tools' findings that those files lack with the committed text, or else with the `opened` one.

    One that is `known` from an earlier look stays while the tools make it, although its cause was committed since.
    """
    known = [finding for finding in known if finding.method == "analysis"]
    context = replace(context, model=None, settings=replace(context.settings, run=False))
    before = replace((await context.change()).before(snapshot.path) or opened, path=snapshot.path)
    is_edit = before.data != snapshot.data and before.is_readable and snapshot.is_readable
    pairs = [(before, snapshot)] if is_edit and not snapshot.syntax.has_error() else []
    paths = await direct_users(context, pairs)
    paths = [path for path in paths if not (context.head.excludes(path) or context.head.leaves(path))]
    wanted = dict.fromkeys([*paths[:MOST_USERS], *(finding.path for finding in known if finding.path)])
    users = [user for path in wanted if (user := context.head.find(path))]
    if not users:
        return Report()
    symbols, ids = frozenset(finding.symbol for finding in known), {finding.id for finding in known}
    job = Job(tuple(Target(user, asked_about=symbols) for user in users))
    now = await Review(context.with_buffers([snapshot]), job).run()
    flagged = list({finding.snapshot: None for finding in now.findings})
    then = await analyse(context.with_buffers([before]), flagged) if flagged else Report()
    ids |= {finding.id for finding in brought_in(now.findings, then.findings, {})}
    failures = [failure for failure in (*now.failures, *then.failures) if failure.kind != "usage"]
    if len(paths) > MOST_USERS:
        message = f"only {MOST_USERS} of the {len(paths):,} files that may use what changed were checked"
        failures.append(Failure(snapshot.path, "callers", message, "budget"))
    return Report(tuple(finding for finding in now.findings if finding.id in ids), tuple(failures))
