"""The tools. Each converts its arguments, asks the application, and converts the answer."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from reflect_lsp.app import claim_check, patch_check
from reflect_lsp.app.batch import BriefingBatch
from reflect_lsp.app.boundary import Boundary
from reflect_lsp.app.patch_check import patched_files
from reflect_lsp.app.request import Request, UsageError
from reflect_lsp.findings import Finding, Report
from reflect_lsp.mcp import texts
from reflect_lsp.mcp.arguments import (
    Arguments,
    ChangeArguments,
    ClaimsArguments,
    PatchArguments,
    ReviewArguments,
)
from reflect_lsp.mcp.fitting import MOST_CHARACTERS, ROOM_FOR_A_PAGE, WorstFixedBatch, fitted, pieces, size
from reflect_lsp.model.client import Prompt
from reflect_lsp.report.contract import finding_json, report_json
from reflect_lsp.report.sentences import counted
from reflect_lsp.report.summary import Summary
from reflect_lsp.settings import Settings
from reflect_lsp.settings.loading import load_settings
from reflect_lsp.settings.places import find_repository, find_root

_HOW_TO_ANSWER = (
    "You are the critic. Judge the code by the rubric, with two differences: read other files yourself in place "
    "of look-ups, and in place of replying pass your findings to check_claims as `claims`, with the same `diff`. "
    "Give each a test or a witness. If you find nothing, there is nothing to call."
)


@dataclass(frozen=True)
class Call:
    """What a tool may use. All of it comes from how the user started the server."""

    boundary: Boundary
    settings: Mapping[str, Any]
    on_stage: Callable[[str], None] = lambda stage: None

    @property
    def may_run(self) -> bool:
        return self._in_force.run

    @property
    def is_read_only(self) -> bool:
        """Outside the sandbox, the code that a tool runs can do anything."""
        return self._in_force.sandbox or not self.may_run

    @cached_property
    def _in_force(self) -> Settings:
        return load_settings(find_root(self.boundary.root), self.settings).settings

    async def paths(self, names: list[str]) -> list[Path]:
        return await self.boundary.readable(names or ["."])


@dataclass(frozen=True)
class ToolResult:
    text: str
    data: dict[str, Any]
    report: Report


@dataclass(frozen=True)
class Tool:
    description: str
    arguments: type[Arguments]
    answer: Callable[[Call, Any], Awaitable[ToolResult]]
    """Takes its own kind of arguments. Raises UsageError and ToolError."""


async def _review(call: Call, given: ReviewArguments) -> ToolResult:
    paths = await call.paths(given.paths)
    request = Request(paths, diff=_ref(given.diff), goal=given.goal, suggest=True, settings=call.settings)
    call.on_stage("Reviewing")
    batch = WorstFixedBatch(
        request, lambda done, total: call.on_stage(f"The model has reviewed {done} of {total} units")
    )
    report = await batch.run()
    lines = [Summary(report, is_change=request.is_change).headline, *texts.findings(report.findings)]
    return _answer(call, report, lines, report_json(report) | {"findings": _findings(report.findings)})


async def _check_patch(call: Call, given: PatchArguments) -> ToolResult:
    patch = await patched_files(given.patch, call.boundary)
    check = await patch_check.check_patch(call.boundary.root, patch, call.settings, call.on_stage)
    data = {"breaks": _findings(check.report.findings), "mends": _findings(check.mends)}
    return _answer(call, check.report, texts.of_patch(check), _about(check.report) | data)


async def _get_change(call: Call, given: ChangeArguments) -> ToolResult:
    diff = _ref(given.diff)
    if diff is None and not given.paths and find_repository(call.boundary.root):
        diff = "HEAD"
    call.on_stage("Reading the change and its neighbours")
    batch = BriefingBatch(
        Request(await call.paths(given.paths), diff=diff, goal=given.goal, settings=call.settings)
    )
    report = await batch.run()
    parted = [page for prompt in batch.prompts for page in _pages(prompt)]
    pages = len(parted)
    if given.page > max(pages, 1):
        raise UsageError(f"there is no page {given.page}: the change has {counted(pages, 'page')}")
    if pages:
        parts = parted[given.page - 1]
        ending = f"This is page {given.page} of {pages}."
    else:
        parts = {"instructions": "", "rubric": "", "change": ""}
        ending = "No code could be given." if report.failures else "There is no changed code to judge."
    text = "\n\n".join(filter(None, [*parts.values(), "\n".join([ending, *texts.remarks(report)])]))
    return ToolResult(
        text, fitted(ending, _about(report) | parts | {"page": given.page, "pages": pages}), report
    )


def _pages(prompt: Prompt) -> Iterator[dict[str, str]]:
    """What one request would hold. The end of a rubric that would fill a page goes before the change."""
    rubric = next(pieces(prompt.system, ROOM_FOR_A_PAGE // 2))
    for change in pieces(prompt.system.removeprefix(rubric) + prompt.user, ROOM_FOR_A_PAGE - size(rubric)):
        yield {"instructions": _HOW_TO_ANSWER, "rubric": rubric, "change": change}


async def _check_claims(call: Call, given: ClaimsArguments) -> ToolResult:
    paths = await call.paths([claim.path for claim in given.claims])
    request = Request(paths, diff=_ref(given.diff), goal=given.goal, settings=call.settings)
    call.on_stage(f"Checking {counted(len(paths), 'claim')}")
    check = await claim_check.check_claims(request, list(zip(paths, given.claims, strict=True)))
    rulings = [
        {"verdict": r.verdict, "reason": r.reason, "since": r.finding.since if r.finding else None}
        for r in check.rulings
    ]
    data = report_json(check.report) | {"findings": _findings(check.report.findings)}
    return _answer(call, check.report, texts.of_claims(check), {"claims": rulings} | data)


def _answer(call: Call, report: Report, lines: list[str], data: dict[str, Any]) -> ToolResult:
    """Claude Code and Codex show their model only the data, so it says all that the text does."""
    outcome = f"{lines[0]} {texts.of_running(report, call.may_run)}"
    text = texts.within([outcome, *texts.remarks(report), *lines[1:]], MOST_CHARACTERS)
    return ToolResult(text, fitted(outcome, {"may_run": call.may_run} | data), report)


def _findings(findings: Sequence[Finding]) -> list[dict[str, Any]]:
    return [
        finding_json(finding) | {"diff": "".join(f"{line}\n" for line in texts.diff_of(finding)) or None}
        for finding in texts.worst_first(findings)
    ]


def _ref(diff: str | None) -> str | None:
    """Models fill an argument that they do not need with an empty string."""
    ref = (diff or "").strip()
    if not ref.isprintable():
        raise UsageError("`diff` is a git ref, such as HEAD; a patch goes to check_patch")
    return ref or None


def _about(report: Report) -> dict[str, Any]:
    whole = report_json(report)
    return {key: whole[key] for key in ("version", "status", "failures", "notes", "skipped")}


TOOLS = {
    "review": Tool(
        "Review saved code. Each finding has its evidence and, where one was found, a fix that was checked. "
        'After editing, call it with diff="HEAD" to get only what your change brought in, broken callers in '
        "other files included. Without `diff`, whole files are reviewed. It writes nothing.",
        ReviewArguments,
        _review,
    ),
    "check_patch": Tool(
        "Say what a patch would break and what it would mend, before you apply it: by lint and types across the "
        "project and, if the user allows running code, by the tests on both versions. It writes nothing.",
        PatchArguments,
        _check_patch,
    ),
    "get_change": Tool(
        "Get a change to review yourself: old and new lines, the callers, subclasses and callees around them, "
        "and the project's rubric. By default, the uncommitted work; with `paths` and no `diff`, whole files. "
        "Then give the faults that you suspect to check_claims.",
        ChangeArguments,
        _get_change,
    ),
    "check_claims": Tool(
        "Find out which suspected faults are real. If the user allows running code, each test or witness is run "
        "on the saved code and at the base (HEAD, unless `diff` is given). A claim comes back reproduced, refuted "
        "or unverified, and `since` says whether the change caused it.",
        ClaimsArguments,
        _check_claims,
    ),
}
