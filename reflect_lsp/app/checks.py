"""Serves a caller that is a model: limits the paths that it may name, and checks its patches and its claims.

No refusal tells whether a file outside the project exists. What a patch mends is what undoing it would
break. A claim is not cached as a critique, and does not count in the record of the user's model.
"""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from reflect_lsp.app.batch import Batch
from reflect_lsp.app.guarding import added_comments, blanked
from reflect_lsp.app.project import Project, Projects, exclusion, withholding
from reflect_lsp.app.request import Request
from reflect_lsp.app.running import open_runner
from reflect_lsp.critique.context import Context, name_in
from reflect_lsp.critique.dismissals import identified, recall
from reflect_lsp.critique.gate import Gate
from reflect_lsp.critique.model.claims import distance, placed_claim
from reflect_lsp.critique.model.judge import KIND, Judge
from reflect_lsp.critique.model.replies import Claim
from reflect_lsp.critique.model.scope import ModelScope
from reflect_lsp.findings import SYNTAX_ERROR, Finding, Report, UsageError
from reflect_lsp.fix.proofs import keep_proofs
from reflect_lsp.jobs import Job, Target
from reflect_lsp.languages import grouped
from reflect_lsp.model.budget import Budget
from reflect_lsp.processes import run, together
from reflect_lsp.repo import Change, StoredTree
from reflect_lsp.repo.work_tree import ignored_files
from reflect_lsp.settings.loading import load_settings
from reflect_lsp.settings.places import absolute, find_repository, find_root
from reflect_lsp.text import FileUnit, UnreadableError
from reflect_lsp.text.anchoring import anchor, find_quote, unfenced
from reflect_lsp.text.snapshot import MAX_BYTES, to_utf8

_MOST_FILES = 500
_AS_A_MODELS = "Under a patch, tests see no withheld file, and get your grants only with `proof-grants`"
_NOT_MENDED = "Not shown to be mended, since the patch removes the example or it fails in another way"
_FORM = "give a unified diff as `git diff` prints it, with `---`, `+++` and `@@ -1,2 +1,2 @@` lines"
_PLAIN_HEADER = re.compile(r"^(?=--- .*\n\+\+\+ .*\n@@ )", re.MULTILINE)
_GIT_HEADER = re.compile(
    r"^diff --git (.*)(?:\n(?:similarity|old mode|new mode).*)*(?:\n(?:rename|copy) from (.*))?", re.M
)
_SIDES = re.compile(r'^--- "?([^\t\n]*).*\n\+\+\+ "?([^\t\n]*)', re.MULTILINE)
_GIT_PREFIX = re.compile(r"[abciow12]/")
_RENAME = re.compile(r"^rename from (.+)\nrename to (.+)$", re.MULTILINE)
_ABOUT_THE_BASE = ("before", "change")
"""The words of these kinds of evidence are the wrong way round when the patched tree is the base."""
_NOT_ALLOWED = "its witness was not run, because the user has not allowed running code"
_SILENCED = "the user has dismissed this, ignored it by a comment, or switched its rule off"
_JUDGE_INTENT = (
    "A run shows what the code does, not what was meant, and no second model is set up to judge that: "
    "decide yourself whether each reproduced difference is intended"
)


async def inside(root: Path, names: Sequence[str]) -> list[Path]:
    """Raises UsageError unless names lie in the project, are no part of git's own folder, and are not ignored."""
    paths = [_path(root, name) for name in names]
    forms = [(path, Path(os.path.realpath(path))) for path in paths]
    ignored = await ignored_files(list({p for pair in forms for p in pair} - {root}), root)
    for name, pair in zip(names, forms, strict=True):
        if not ignored.isdisjoint(pair):
            raise UsageError(f"{name} is ignored by git, so it is withheld from models")
    return paths


async def readable(root: Path, names: Sequence[str]) -> list[Path]:
    """Checks the same as `inside`, and that the settings do not exclude them."""
    paths = await inside(root, names)
    withholds = withholding(root, exclusion(load_settings(root)))
    for name, path in zip(names, paths, strict=True):
        for form in {path, Path(os.path.realpath(path))} - {root}:
            if withholds(form / "_" if os.path.isdir(form) else form):
                raise UsageError(f"{name} is excluded by the settings, so it is withheld from models")
    return paths


def _path(root: Path, name: str) -> Path:
    if not name.strip() or "\0" in name:
        raise UsageError(f"{name!r} is no path")
    path = absolute(root / name)
    for form in (path, Path(os.path.realpath(path))):
        if not form.is_relative_to(root):
            raise UsageError(f"{name} is outside the project, {root}")
        if ".git" in (part.lower() for part in form.relative_to(root).parts):
            raise UsageError(f"{name} belongs to git, and not to the project")
    return path


@dataclass(frozen=True)
class PatchedFiles:
    contents: Mapping[Path, bytes | None]
    """It holds the new contents of each file that changes, or None for one that is deleted."""
    renames: Mapping[Path, Path]
    """It maps each new path to the old one."""


async def check_patch(
    root: Path, patch: PatchedFiles, settings: Mapping[str, Any], on_stage: Callable[[str], None]
) -> tuple[Report, list[Finding]]:
    """Returns what a patch breaks, on the patched text, and what it mends, on the text as it is now.

    The tools judge it, and with permission the tests. No model is asked.
    """
    # The patch is reviewed by today's settings, and a comment that it adds silences nothing.
    request = Request([root], settings=settings, diff="HEAD", settings_from_base=True)
    on_stage("Looking for what the patch breaks")
    first = Batch(request, projects=_Versions(request, patch, is_undone=False))
    done = await first.run()
    notes = [_AS_A_MODELS] if any(failure.critic == "run" for failure in done.failures) else []
    if any(finding.rule == SYNTAX_ERROR for finding in done.findings):
        notes.append("What it mends is not looked for, because the tools cannot see past a syntax error")
        return Report.merged([done, Report(notes=tuple(notes))]), []
    on_stage("Looking for what the patch mends")
    request = replace(request, settings_from_base=False)
    undone = await Batch(request, projects=_Versions(request, patch, is_undone=True), after=first).run()
    mends = []
    for finding in undone.findings:
        if finding.method == "run" and finding.since != "change":
            assert finding.path is not None
            place = finding.position.in_file(name_in(root, finding.path))
            notes.append(f"{_NOT_MENDED}: {place}: {finding.message}")
        else:
            evidence = tuple(item for item in finding.evidence if item.kind not in _ABOUT_THE_BASE)
            mends.append(replace(finding, evidence=evidence, since=None))
    stage = "in looking for what the patch mends"
    further = (failure for failure in undone.failures if failure not in done.failures)
    failures = tuple(replace(failure, message=f"{stage}: {failure.message}") for failure in further)
    return Report.merged([done, Report(failures=failures, notes=tuple(notes))]), mends


class _Versions(Projects):
    """Its change leads from the work tree to the patched one, or back. git's history plays no part."""

    def __init__(self, request: Request, patch: PatchedFiles, is_undone: bool) -> None:
        super().__init__(request)
        self._patch, self._is_undone = patch, is_undone

    async def open_change(self, paths: Sequence[Path]) -> Report:
        history = self._history(find_repository(paths[0]) or paths[0])
        saved = history.revision_of(await StoredTree.patched(history.top, {}))
        patched = history.revision_of(await StoredTree.patched(history.top, self._patch.contents))
        renames, contents = self._patch.renames, self._patch.contents
        moves = {path: renames.get(path, path) for path in contents if path not in renames.values()}
        self.change = change = Change(patched, saved, moves, self._was_reviewed)
        if self._is_undone:
            comments = added_comments(change.edits())
            patched = patched.with_buffers(blanked(snapshot, spans) for snapshot, spans in comments.items())
            self.change = Change(saved, patched, {old: new for new, old in moves.items()}, self._was_reviewed)
        return Report()

    async def context(self, project: Project) -> Context:
        """A model wrote the patch, which may add any test, so all tests run as a model's do."""
        context = await super().context(project)
        runner = context.runner and open_runner(project.root, context.settings, context.memo, "prover")
        return replace(context, model=None, runner=runner)


async def patched_files(diff: str, root: Path) -> PatchedFiles:
    """Raises UsageError and ToolError."""
    if len(to_utf8(diff)) > MAX_BYTES:
        raise UsageError(f"the patch is larger than the limit of {MAX_BYTES // 1_000_000} MB")
    diff = _tidied(diff)
    strip = "-p1" if _is_prefixed(diff, root) else "-p0"
    with tempfile.TemporaryDirectory(prefix="reflect-patch-") as temporary:
        folder = Path(os.path.realpath(temporary))
        names = await _names(diff, folder, strip)
        # `git diff` counts paths from the top of the repository, which may lie above the project.
        top = find_repository(root) or root
        start = top if all((top / name).is_relative_to(root) for name in names) else root
        named = [name if start == root else str(start / name) for name in names]
        paths = dict(zip(names, await inside(root, named), strict=True))
        before = {name: _saved(name, start, path) for name, path in paths.items()}
        for name, raw in before.items():
            if raw is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(raw.replace(b"\r\n", b"\n"))
        await _git_apply(diff, folder, "the patch does not apply to the files as they are now", strip)
        after = {name: _result(name, folder, raw) for name, raw in before.items()}
    contents = {paths[name]: raw for name, raw in after.items() if raw != before[name]}
    if not contents:
        raise UsageError("the patch changes the contents of no file")
    kept = {name for name, raw in after.items() if raw is not None}
    gone = after.keys() - kept
    renames = {paths[new]: paths[old] for old, new in _RENAME.findall(diff) if old in gone and new in kept}
    return PatchedFiles(contents, renames)


def _tidied(diff: str) -> str:
    """Models miscount a hunk's lines, so git counts them again. For that it must see where each file ends."""
    diff = unfenced(diff).replace("\r\n", "\n")
    if not re.search(r"^diff --git ", diff, re.MULTILINE):
        diff = _PLAIN_HEADER.sub("diff -u\n", diff)
    return re.sub(r"(?<!\n)\n+(?=diff |\Z)", "\n", diff + "\n")


def _is_prefixed(diff: str, root: Path) -> bool:
    """git starts the two sides with a/ and b/, with other letters, with what the user chose, or with nothing."""
    if header := _GIT_HEADER.search(diff):
        names, source = header.groups()
        middle = len(names) // 2
        return not names.startswith(f"{source} ") if source else names[:middle] != names[middle + 1 :]
    old, new = sides.groups() if (sides := _SIDES.search(diff)) else ("", "")
    if old == new and os.path.lexists(root / old):
        return False
    is_same_file = old != new and "" != old.partition("/")[2] == new.partition("/")[2]
    return is_same_file or bool(_GIT_PREFIX.match(old) or _GIT_PREFIX.match(new))


async def _git_apply(diff: str, folder: Path, refusal: str, *options: str) -> bytes:
    # With no repository and no configuration, git has no filter to run.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | {
        "GIT_CEILING_DIRECTORIES": str(folder.parent),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "LC_ALL": "C",
    }
    command = ["git", "apply", "--recount", "--unidiff-zero", "--whitespace=nowarn", *options]
    finished = await run(command, cwd=folder, stdin=to_utf8(diff), env=environment)
    if finished.code:
        raise UsageError(f"{refusal}: {finished.complaint.replace('error: ', '')}")
    return finished.output


async def _names(diff: str, folder: Path, strip: str) -> list[str]:
    """git lists a renamed file by its new name, and in reverse by its old one."""
    refusal, options = f"the patch cannot be read; {_FORM}", (strip, "--numstat", "-z")
    listed = await _git_apply(diff, folder, refusal, *options)
    listed += await _git_apply(diff, folder, refusal, *options, "--reverse")
    names = sorted({os.fsdecode(line.split(b"\t", 2)[2]) for line in listed.split(b"\0") if line})
    if len(names) > _MOST_FILES:
        raise UsageError(f"the patch touches more than the limit of {_MOST_FILES} files")
    return names


def _saved(name: str, start: Path, path: Path) -> bytes | None:
    if os.path.isabs(name) or ".." in Path(name).parts:
        raise UsageError(f"the patch names {name}; count its paths from the project's folder, without `..`")
    if path != start / name or path.is_symlink():
        raise UsageError(f"the patch names {name}, which is a link or lies behind one; patch the file itself")
    if find_repository(path.parent) != find_repository(start):
        raise UsageError(f"the patch names {name}, which is in another repository or a submodule")
    try:
        if not path.exists():
            return None
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{name} is not a regular file of at most {MAX_BYTES // 1_000_000} MB")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"{name} cannot be read: {error.strerror}") from None


def _result(name: str, folder: Path, before: bytes | None) -> bytes | None:
    """Reads a patched copy, and gives it the line ends that the file had."""
    place = folder / name
    if place.is_symlink() or place.is_dir():
        raise UsageError(f"the patch makes {name} a link or a submodule, which is not checked")
    if not place.exists():
        return None
    raw = place.read_bytes()
    return raw.replace(b"\n", b"\r\n") if before and b"\r\n" in before else raw


@dataclass(frozen=True)
class Ruling:
    verdict: Literal["reproduced", "refuted", "unverified", "unanchored", "silenced"]
    reason: str
    finding: Finding | None = None


@dataclass(frozen=True)
class ClaimCheck:
    report: Report
    """Its findings are the claims that stand."""
    rulings: tuple[Ruling, ...]
    """They are in the order of the claims."""


async def check_claims(
    request: Request, claims: Sequence[tuple[Path, Claim]], must_prove: bool = False
) -> ClaimCheck:
    """Judges claims against the request's base, or else HEAD. With `must_prove`, even minor ones go to the prover.

    Raises UsageError and ToolError.
    """
    budget = None
    reports: list[Report] = []
    rulings: dict[int, Ruling] = {}
    async with Projects(request) as projects:
        if request.is_change:
            reports.append(await projects.open_change([path for path, _ in claims]))
        by_project = grouped(range(len(claims)), lambda number: projects.project_of(claims[number][0].parent))
        for project, numbers in by_project.items():
            budget = Budget(project.settings, project.ledger, after=budget)
            context = await projects.context(project)
            if must_prove and not (context.runner and context.model):
                raise UsageError("a proof needs a model, to write a test, and --run, to run it")
            placed = [await _placed(context, *claims[number]) for number in numbers]
            files = dict.fromkeys(claim.snapshot for claim in placed if isinstance(claim, Finding))
            # The caller asked about each claim, so none is hidden for its confidence or its rule's record.
            job = Job(tuple(map(Target, files)), budget, request.goal, show_all=True)
            check = await _checked(await ModelScope.of(context, job), placed, budget, must_prove)
            rulings.update(zip(numbers, check.rulings, strict=True))
            reports.append(check.report)
            if request.keep_proof:
                found = check.report.findings
                reports.append(await keep_proofs(context, job, found, lambda _, kept: reports.append(kept)))
    return ClaimCheck(Report.merged(reports), tuple(rulings[number] for number in sorted(rulings)))


async def _checked(
    scope: ModelScope, claims: Iterable[Finding | Ruling], budget: Budget, must_prove: bool
) -> ClaimCheck:
    context, gate, spent_before = scope.context, Gate(scope.context, scope.job, scope.change), budget.usage
    reports: list[Report] = []

    async def rule_on(claim: Finding | Ruling) -> Ruling:
        if isinstance(claim, Ruling):
            return claim
        if not gate.may_show(claim):
            return Ruling("silenced", _SILENCED)
        judgement = await Judge(scope, claim, must_prove).settle()
        if judgement.is_refuted:
            reports.append(Report(failures=judgement.failures, hidden={"refuted": 1}))
            hide = context.head.masker([claim.snapshot]).for_report
            return Ruling("refuted", _reason(judgement.finding.masked(hide)))
        reports.append(Report((judgement.finding,), judgement.failures))
        # A dismissal of another claim about this statement gives way only to a proof.
        if (shown := next(iter(gate.apply(reports[-1]).findings), None)) is None:
            return Ruling("silenced", _SILENCED)
        reason = "; ".join(filter(None, [_why_not_run(shown, context), _reason(shown)]))
        return Ruling("reproduced" if shown.grounding == "reproduced" else "unverified", reason, shown)

    rulings = await together(*map(rule_on, claims))
    is_judged = context.model and context.settings.second_opinion
    if not is_judged and any(ruling.verdict == "reproduced" for ruling in rulings):
        reports.append(Report(notes=(_JUDGE_INTENT,)))
    report = replace(Report.merged(reports), usage=budget.usage - spent_before, files=len(scope.job.targets))
    return ClaimCheck(Report.merged([gate.apply(report), context.problems()]), tuple(rulings))


async def _placed(context: Context, path: Path, claim: Claim) -> Finding | Ruling:
    """Places a claim by its quote. The symbol and then the line choose among the quote's places."""
    name = name_in(context.root, path)
    try:
        file = context.head.snapshot(path)
    except UnreadableError as error:
        return Ruling("unanchored", f"{name} {error}")
    if withheld := await context.withheld([file]):
        return Ruling("unanchored", withheld[file])
    quote = context.head.masker([file]).reveal(claim.quote)
    found = {unit: find_quote(file, unit.pieces, quote) for unit in file.units}
    places = {unit: anchor(file, unit, spans, claim.line) for unit, spans in found.items() if spans}
    units = [unit for unit in places if f".{claim.symbol}." in f".{unit.symbol}."] or list(places)
    if not units:
        advice = "copy a short piece of one function as it is now"
        return Ruling("unanchored", f"the quote is not in {name}; {advice}")
    if len(units) > 1 and not claim.line:
        symbols = ", ".join(unit.symbol for unit in units)
        return Ruling("unanchored", f"the quote is in each of {symbols}; give `symbol` or `line`")
    one = FileUnit(file, min(units, key=lambda unit: distance(claim, file, places[unit].span)))
    return identified([placed_claim(claim, one, places[one.unit], context).finding(one, context)], name)[0]


def _why_not_run(finding: Finding, context: Context) -> str:
    if any(item.kind not in ("model", KIND) for item in finding.evidence):
        return ""
    if not (finding.witness or finding.test):
        return "it has no witness or test to run"
    return "its witness could not be run" if context.settings.run else _NOT_ALLOWED


def _reason(finding: Finding) -> str:
    said = (item for item in finding.evidence if item.kind != "model")
    return "; ".join(f"second opinion: {item.text}" if item.kind == KIND else item.text for item in said)


async def prove(request: Request, finding_id: str) -> ClaimCheck:
    """The base is that of the review that showed it, unless the request names one. Raises UsageError and ToolError."""
    async with Project(find_root(absolute(".")), request.settings) as project:
        shown = recall(await project.context(), finding_id)
        if shown is None or shown.claim is None:
            raise UsageError(f"no recent review showed a claim of the model with the id {finding_id}")
    path = Path(shown.root, shown.entry.path)
    request = replace(request, paths=[path], diff=request.diff or shown.base)
    return await check_claims(request, [(path, Claim.model_validate(shown.claim))], must_prove=True)
