"""A tool's fields are its arguments. It converts them, asks the application, and converts the answer.

An agent reads a tool's docstring and the descriptions of its arguments, and nothing else, before it calls one.
"""

import contextlib
import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from reflect_lsp.app import checks
from reflect_lsp.app.batch import Batch, BriefingBatch
from reflect_lsp.app.request import Request
from reflect_lsp.critique.model.replies import Claim
from reflect_lsp.findings import Category, ProofFile, Report, Severity, UsageError
from reflect_lsp.jobs import Listeners
from reflect_lsp.mcp import texts
from reflect_lsp.mcp.texts import MOST_CHARACTERS, MOST_FIXES, ROOM_FOR_A_PAGE, fitted, pieces, size
from reflect_lsp.model.conversation import Prompt
from reflect_lsp.report import Summary, counted
from reflect_lsp.report.contract import finding_json, report_json
from reflect_lsp.report.text import diff_of
from reflect_lsp.settings import Settings
from reflect_lsp.settings.loading import load_settings
from reflect_lsp.settings.places import find_repository, find_root

_HOW_TO_ANSWER = (
    "You are the critic. Judge the code by the rubric, with two differences: read other files yourself in place "
    "of look-ups, and in place of replying pass your findings to check_claims as `claims`, with the same `diff`. "
    "Give each a test or a witness. If you find nothing, there is nothing to call."
)

_WHO_DECIDES = (
    "Permission to run code, the model and the limits are set by the user, where the server is started"
)


def _decoded(value: Any) -> Any:
    """Clients send a list or an object as a string of JSON too."""
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        if isinstance(decoded := json.loads(value), list | dict | None):
            return decoded
    return value


def _listed(value: Any) -> Any:
    value = _decoded(value)
    return [value] if value and isinstance(value, str | dict) else value or []


_Path = Annotated[str, Field(max_length=1000)]
_Paths = Annotated[
    list[_Path],
    BeforeValidator(_listed),
    Field(max_length=1000, description="Files or folders, from the project's folder. By default all of it."),
]
_REF = (
    "A git ref, not a patch: HEAD for uncommitted work, or a branch such as origin/main. "
    "The change is all that was done since the merge base with it."
)
_Ref = Annotated[str | None, Field(max_length=250, description=_REF)]
_Goal = Annotated[str | None, Field(max_length=4000, description="What the change is meant to do.")]


@dataclass
class Call:
    """A call holds its progress and what its tool may use, which only the user's flags and settings decide."""

    root: Path
    settings: Mapping[str, Any]
    stage: str = "Starting"

    @property
    def in_force(self) -> Settings:
        return load_settings(find_root(self.root), self.settings).settings

    def show(self, stage: str) -> None:
        self.stage = stage

    async def request(self, names: list[str], diff: str | None, goal: str | None) -> Request:
        # Models fill an argument that they do not need with an empty string.
        if not (ref := (diff or "").strip()).isprintable():
            raise UsageError("`diff` is a git ref, such as HEAD; a patch goes to check_patch")
        paths = await checks.readable(self.root, names or ["."])
        return Request(paths, diff=ref or None, goal=goal, settings=self.settings)


class ToolResult(NamedTuple):
    text: str
    data: dict[str, Any]
    report: Report


class Tool(BaseModel):
    # An argument that is dropped in silence would let a caller believe that it was granted.
    model_config = ConfigDict(
        extra="forbid", model_title_generator=lambda tool: tool.__name__.replace("Tool", "Arguments")
    )

    @classmethod
    def read(cls, given: dict[str, Any]) -> Self:
        """Validates a call's arguments. Raises UsageError."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problems = []
            for problem in error.errors()[:5]:
                name = ".".join(map(str, problem["loc"]))
                unknown = f"there is no argument `{name}`, only {', '.join(cls.model_fields)}. {_WHO_DECIDES}"
                is_unknown = problem["type"] == "extra_forbidden"
                problems.append(unknown if is_unknown else f"`{name}`: {problem['msg']}")
            raise UsageError("; ".join(problems)) from None

    @abstractmethod
    async def answer(self, call: Call) -> ToolResult:
        """Raises UsageError or ToolError."""


class ReviewTool(Tool):
    """Review saved code. Each finding has its evidence and, where one was found, a fix that was checked.
    After editing, call it with diff="HEAD" to get only what your change brought in, broken callers in
    other files included. Without `diff`, whole files are reviewed. It writes nothing.
    """

    paths: _Paths = []
    diff: _Ref = None
    goal: _Goal = None

    async def answer(self, call: Call) -> ToolResult:
        request = await call.request(self.paths, self.diff, self.goal)
        request = replace(request, suggest=True, most_fixes=MOST_FIXES)
        call.show("Reviewing")
        listeners = Listeners(lambda done, n: call.show(f"The model has reviewed {done} of {n} units"))
        report = await Batch(request, listeners).run()
        lines = [Summary(report, is_change=request.is_change).headline, *texts.findings(report)]
        return _answer(call, report, lines, report_json(report) | {"findings": _findings(report)})


class PatchTool(Tool):
    """Say what a patch would break and what it would mend, before you apply it: by lint and types across the
    project and, if the user allows running code, by the tests on both versions. It writes nothing.
    """

    patch: str = Field(
        description="A unified diff against the files as they are now, as `git diff` prints it. "
        "It may add, delete and rename files."
    )

    async def answer(self, call: Call) -> ToolResult:
        patch = await checks.patched_files(self.patch, call.root)
        report, mends = await checks.check_patch(call.root, patch, call.settings, call.show)
        breaks = report.findings
        headline = f"The patch would bring in {counted(len(breaks), 'finding')} and mend {len(mends)}"
        headline = f"Incomplete check. {headline}, so far." if report.failures else f"{headline}."
        lines = [f"{headline} Nothing was written."]
        if breaks:
            lines += ["Breaks, with lines as the patch leaves them:", *texts.findings(report)]
        if mends:
            lines += ["Mends:", *texts.headings(mends)]
        data = {"breaks": _findings(report), "mends": _findings(Report(tuple(mends)))}
        return _answer(call, report, lines, _about(report) | data)


class ChangeTool(ReviewTool):
    """Get a change to review yourself: old and new lines, the callers, subclasses and callees around them,
    and the project's rubric. By default, the uncommitted work; with `paths` and no `diff`, whole files.
    Then give the faults that you suspect to check_claims.
    """

    page: int = Field(1, ge=1, description="A large change comes in pages.")

    async def answer(self, call: Call) -> ToolResult:
        request = await call.request(self.paths, self.diff, self.goal)
        if not (request.diff or self.paths) and find_repository(call.root):
            request = replace(request, diff="HEAD")
        call.show("Reading the change and its neighbours")
        batch = BriefingBatch(request)
        report = await batch.run()
        pages = [page for prompt in batch.prompts for page in _pages(prompt)]
        if self.page > max(len(pages), 1):
            raise UsageError(f"there is no page {self.page}: the change has {counted(len(pages), 'page')}")
        if pages:
            page, ending = pages[self.page - 1], f"This is page {self.page} of {len(pages)}."
        else:
            page = {"instructions": "", "rubric": "", "change": ""}
            ending = "No code could be given." if report.failures else "There is no changed code to judge."
        text = "\n\n".join(filter(None, [*page.values(), "\n".join([ending, *texts.remarks(report)])]))
        data = _about(report) | page | {"page": self.page, "pages": len(pages)}
        return ToolResult(text, fitted(ending, data), report)


def _pages(prompt: Prompt) -> Iterator[dict[str, str]]:
    """Divides what one request would hold. The end of a rubric that would fill a page goes before the change."""
    rubric = next(pieces(prompt.system, ROOM_FOR_A_PAGE // 2))
    for change in pieces(prompt.system.removeprefix(rubric) + prompt.user, ROOM_FOR_A_PAGE - size(rubric)):
        yield {"instructions": _HOW_TO_ANSWER, "rubric": rubric, "change": change}


class AgentClaim(Claim):
    """A claim describes one fault that you suspect."""

    path: _Path = Field(description="The file, from the project's folder.")
    symbol: str = Field("", max_length=200, description="The function, or Class.method.")
    quote: str = Field(
        min_length=1, max_length=2000, description="The shortest wrong code as it is now, copied exactly."
    )
    message: str = Field(min_length=1, max_length=500, description="The consequence, in one line.")
    witness: str | None = Field(
        None,
        max_length=4000,
        description="A short script that fails now and passes once the fault is fixed, such as "
        "`assert total([5]) == 5`. It runs among the names of that file, may import, and has no network.",
    )
    test: Annotated[ProofFile | None, BeforeValidator(_decoded)] = Field(
        None,
        description="In place of a witness, a new test file in the project's own framework that fails now and passes "
        "once the fault is fixed: its `path` beside the project's tests, and its whole `source`. It is not saved.",
    )
    trigger: str | None = Field(None, max_length=500, description="The input or state that shows the fault.")
    suggestion: str | None = Field(None, max_length=500)
    category: Category = "logic"
    severity: Severity = "major"


class ClaimsTool(Tool):
    """Find out which suspected faults are real. If the user allows running code, each test or witness is run
    on the saved code and at the base (HEAD, unless `diff` is given). A claim comes back reproduced, refuted
    or unverified, and `since` says whether the change caused it.
    """

    claims: Annotated[list[AgentClaim], Field(min_length=1, max_length=20), BeforeValidator(_listed)]
    diff: _Ref = None
    goal: _Goal = None

    async def answer(self, call: Call) -> ToolResult:
        request = await call.request([claim.path for claim in self.claims], self.diff, self.goal)
        number = counted(len(self.claims), "claim")
        call.show(f"Checking {number}")
        claims = list(zip(map(Path, request.paths), self.claims, strict=True))
        check = await checks.check_claims(request, claims)
        counts = Counter(ruling.verdict for ruling in check.rulings)
        verdicts = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        lines, rulings = [f"{'Incomplete check. ' if check.report.failures else ''}{number}: {verdicts}."], []
        for index, ruling in enumerate(check.rulings, 1):
            place = f" at {texts.place(ruling.finding)}" if ruling.finding else ""
            lines.append(f"{index}. {ruling.verdict}{place}: {texts.indented(ruling.reason)}")
            since = ruling.finding.since if ruling.finding else None
            rulings.append({"verdict": ruling.verdict, "reason": ruling.reason, "since": since})
        data = report_json(check.report) | {"findings": _findings(check.report)}
        return _answer(call, check.report, lines, {"claims": rulings} | data)


def _answer(call: Call, report: Report, lines: list[str], data: dict[str, Any]) -> ToolResult:
    """The first line is the headline. Claude Code and Codex show their model only the data, so that has it too."""
    running = "No code was run: only the user can allow that, by starting the server with --run."
    if may_run := call.in_force.run:
        tests = report.ran.tests + report.ran.cached if report.ran else None
        ending = {None: "", 0: ", but no test ran"}.get(tests, ", and tests ran")
        running = f"Running code is allowed{ending}."
    outcome = f"{lines[0]} {running}"
    text = texts.within([outcome, *texts.remarks(report), *lines[1:]], MOST_CHARACTERS)
    return ToolResult(text, fitted(outcome, {"may_run": may_run} | data), report)


def _findings(report: Report) -> list[dict[str, Any]]:
    return [
        finding_json(finding) | {"diff": "".join(f"{line}\n" for line in diff_of(finding)) or None}
        for finding in Summary(report).worst_first
    ]


def _about(report: Report) -> dict[str, Any]:
    whole = report_json(report)
    return {key: whole[key] for key in ("version", "status", "failures", "notes", "skipped")}


TOOLS: dict[str, type[Tool]] = {
    "review": ReviewTool,
    "check_patch": PatchTool,
    "get_change": ChangeTool,
    "check_claims": ClaimsTool,
}
