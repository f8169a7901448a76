"""Tree-sitter queries as a critic."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

from reflect_lsp.findings import Evidence, Finding, Report
from reflect_lsp.languages.python.syntax.query import capture_names, matches
from reflect_lsp.review.critic import Job
from reflect_lsp.review.ignore_comments import silences
from reflect_lsp.review.rules import Rule
from reflect_lsp.review.rules.reading import MATCH
from reflect_lsp.review.rules.templates import message_of, proposal_of
from reflect_lsp.text.snapshot import Snapshot

if TYPE_CHECKING:
    from reflect_lsp.app.project import Project


class QueryCritic:
    def __init__(self, project: "Project") -> None:
        self._project = project

    async def critique(self, job: Job) -> AsyncIterator[Report]:
        rules = [rule for rule in self._project.rulebook.rules if rule.query]
        findings: list[Finding] = []
        for target in job.targets if rules else ():
            # The tools are waiting to be fed meanwhile.
            await asyncio.sleep(0)
            name, text = self._project.name_of(target.snapshot), target.snapshot.text
            for rule in rules:
                if rule.applies_to(name) and (not rule.needs or re.search(rule.needs, text)):
                    findings += self._findings(rule, target.snapshot)
        yield Report(tuple(findings))

    def _findings(self, rule: Rule, snapshot: Snapshot) -> Iterator[Finding]:
        assert rule.query is not None
        critic = self._project.rulebook.critic_of(rule).name
        absent = dict.fromkeys(capture_names(rule.query), "")
        for captures in matches(rule.query, snapshot):
            if MATCH not in captures or silences(
                self._project.ruff_config(snapshot), snapshot, captures[MATCH], rule
            ):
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
