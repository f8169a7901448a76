"""This critic runs the rules' tree-sitter queries."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator

from reflect_lsp.critique.context import Context, Critic
from reflect_lsp.critique.rules import MATCH, Rule, message_of, proposal_of
from reflect_lsp.findings import Evidence, Finding, Report, Reviewed
from reflect_lsp.jobs import Job
from reflect_lsp.text import Snapshot


async def _critique(context: Context, job: Job) -> AsyncGenerator[Report, None]:
    rules = [rule for rule in context.rulebook.rules if rule.query]
    findings: list[Finding] = []
    reviewed: list[Reviewed] = []
    for snapshot in job.snapshots if rules else ():
        # The tools are waiting to be fed meanwhile.
        await asyncio.sleep(0)
        name, text, is_test = context.name_of(snapshot), snapshot.text, context.is_test(snapshot)
        family = context.language_of(snapshot).family
        own = [rule for rule in rules if rule.is_for(family) and rule.applies_to(name, is_test)]
        for rule in (rule for rule in own if not rule.needs or re.search(rule.needs, text)):
            findings += _findings(context, rule, snapshot)
        # The few built-in queries are no review by themselves.
        if snapshot.path and any(context.rulebook.is_the_teams(rule.id) for rule in own):
            reviewed.append(Reviewed(snapshot.path, ("queries",)))
    yield Report(tuple(findings), reviewed=tuple(reviewed))


def _findings(context: Context, rule: Rule, snapshot: Snapshot) -> Iterator[Finding]:
    assert rule.query is not None
    critic, toolchain = context.rulebook.critic_of(rule).name, context.toolchain_of(snapshot)
    absent = dict.fromkeys(snapshot.grammar.capture_names(rule.query), "")
    for captures in snapshot.syntax.matches(rule.query):
        if MATCH not in captures or toolchain.silences(snapshot, captures[MATCH], rule.codes, None):
            continue
        texts = absent | {name: snapshot.slice(span) for name, span in captures.items()}
        yield Finding(
            snapshot,
            captures[MATCH],
            critic=critic,
            engine="query",
            rule=rule.id,
            category=rule.category,
            severity=rule.severity or "major",
            grounding="tool",
            message=message_of(rule, texts),
            evidence=(Evidence("query", f"matches the pattern `{rule.id}` of the critic `{critic}`"),),
            why=rule.why,
            lead=rule.lead,
            proposal=proposal_of(rule, snapshot, captures[MATCH], texts),
        )


QUERIES = Critic("query", "analysis", _critique)
