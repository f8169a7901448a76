"""Tree-sitter queries as a critic."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from string import Template
from typing import TYPE_CHECKING

from reflect_lsp.critique.critic import Job
from reflect_lsp.critique.rules import Rule
from reflect_lsp.critique.rules.reading import MATCH
from reflect_lsp.findings import Candidate, Evidence, Finding, Report
from reflect_lsp.syntax.query import capture_names, matches
from reflect_lsp.syntax.snapshot import Snapshot
from reflect_lsp.syntax.spans import Edit

if TYPE_CHECKING:
    from reflect_lsp.critique.project import Project


class QueryCritic:
    def __init__(self, project: "Project") -> None:
        self._project = project

    async def critique(self, job: Job) -> AsyncIterator[Report]:
        rules = [rule for rule in self._project.rulebook.rules if rule.query]
        findings: list[Finding] = []
        for target in job.targets if rules else ():
            # The tools are waiting to be fed meanwhile.
            await asyncio.sleep(0)
            name = self._project.name_of(target.snapshot)
            for rule in rules:
                if rule.applies_to(name):
                    findings += self._findings(rule, target.snapshot)
        yield Report(tuple(findings))

    def _findings(self, rule: Rule, snapshot: Snapshot) -> Iterator[Finding]:
        assert rule.query is not None
        critic = self._project.rulebook.critic_of(rule).name
        absent = dict.fromkeys(capture_names(rule.query), "")
        for captures in matches(rule.query, snapshot):
            if MATCH not in captures:
                continue
            texts = absent | {name: snapshot.slice(span) for name, span in captures.items()}
            proposal = None
            if rule.fix is not None:
                edit = Edit(
                    captures[MATCH], Template(rule.fix.replace("\n", snapshot.newline)).safe_substitute(texts)
                )
                proposal = Candidate((edit,), "", "template", rule.safe)
            yield Finding(
                snapshot,
                captures[MATCH],
                critic=critic,
                engine="query",
                rule=rule.id,
                category=rule.category,
                severity=rule.severity or "major",
                grounding="tool",
                message=" ".join(Template(rule.message or "").safe_substitute(texts).split()),
                evidence=(Evidence("query", f"matches the pattern `{rule.id}` of the critic `{critic}`"),),
                why=rule.why,
                lead=rule.lead,
                proposal=proposal,
            )
