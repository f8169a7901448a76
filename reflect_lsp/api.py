"""The library offers `review` and `refine`, and their forms for code that already runs an event loop."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from reflect_lsp import findings as inner
from reflect_lsp.app.batch import Batch
from reflect_lsp.app.project import Project
from reflect_lsp.app.request import Request, Shard, selected
from reflect_lsp.findings import Report, UsageError
from reflect_lsp.fix.refine import Refine, Refinement, ScoredVersion
from reflect_lsp.processes import unless
from reflect_lsp.report import contract
from reflect_lsp.report.contract import refinement_json as refinement_json
from reflect_lsp.settings.places import absolute, find_root, linked_out
from reflect_lsp.store.writing import WriteError, finish_killed_writes, write_sources
from reflect_lsp.text import Edit, UnreadableError

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class FixView(inner.Fix):
    """Shows a fix to the library's users."""

    edits: tuple[Edit, ...] = ()
    """These are the edits of `patch` in the finding's own file."""


@dataclass(frozen=True)
class FindingView(inner.Finding):
    """Shows a finding to the library's users."""

    fix: FixView | None = None
    patch: FixView | None = None
    """A fix that touches another file or cell is here, and `fix` is None, so nobody applies half of it."""


Finding = FindingView
Fix = FixView


def _fix_view(fix: inner.Fix) -> FixView:
    return FixView(**vars(fix), edits=fix.patch.files[0].edits)


def _view(finding: inner.Finding) -> FindingView:
    slot, fix = "patch" if finding.has_wide_fix else "fix", finding.fix and _fix_view(finding.fix)
    return FindingView(**{**vars(finding), "fix": None, slot: fix})


def _version_view(version: ScoredVersion) -> ScoredVersion:
    fixes = tuple((_view(finding), _fix_view(fix)) for finding, fix in version.fixes)
    return replace(version, findings=tuple(map(_view, version.findings)), fixes=fixes)


def _mapped(convert: Callable[[Any], inner.Finding], report: Report) -> Report:
    findings, fixed = (tuple(map(convert, some)) for some in (report.findings, report.fixed))
    return replace(report, findings=findings, fixed=fixed)


def report_json(report: Report) -> dict[str, Any]:
    """Returns what `review --format json` prints."""
    return contract.report_json(_mapped(lambda view: view.with_fix(view.fix or view.patch), report))


async def review_async(
    paths: str | Path | Sequence[str | Path] = ".",
    *,
    text: str | None = None,
    lines: tuple[int, int] | None = None,
    goal: str | None = None,
    show_all: bool = False,
    suggest: bool = False,
    fix: bool = False,
    settings: Mapping[str, Any] | None = None,
    diff: str | None = None,
    staged: bool = False,
    settings_from_base: bool = False,
    allow_new_ignores: bool = False,
    force_exclude: bool = False,
    shard: tuple[int, int] | None = None,
    dry_run: bool = False,
    keep_proof: bool = False,
) -> Report:
    """Reviews files and folders.

    `text` stands in for the one file's contents. `lines` count from 1 and include both ends.
    `settings` are the user's own, such as `{"model": "…", "run": True}`. What could not be reviewed
    is in `Report.failures`. Arguments that contradict each other raise UsageError, and so does a `diff`
    that git cannot find.

    The arguments from `diff` on are the command's flags of those names. `shard` is the part and the
    total, counted from 1. With `dry_run` the report has an `estimate` and no findings.
    """
    paths, settings = [paths] if isinstance(paths, str | Path) else paths, settings or {}
    shard = Shard(*shard) if shard else None
    # Each argument is the request's field of the same name.
    return _mapped(_view, await Batch(Request(**locals())).run())


async def refine_async(
    path: str | Path,
    *,
    text: str | None = None,
    lines: tuple[int, int] | None = None,
    goal: str | None = None,
    write: bool = False,
    settings: Mapping[str, Any] | None = None,
    interrupt: asyncio.Event | None = None,
) -> Refinement:
    """Critiques and revises a file, or some of its lines, and returns the best version.

    A fix may edit other files too: see `patch`. Nothing is written without `write`.
    Setting `interrupt` ends the run as `cancelled`, with the best version so far and no write.
    Raises UsageError for a file or a goal that cannot be worked on.
    """
    file = absolute(path)
    earlier = finish_killed_writes([file])
    async with Project(find_root(file.parent, absolute(".")), settings, linked=linked_out([path])) as project:
        context = await project.context()
        try:
            snapshot = context.head.snapshot(file) if text is None else context.head.given(file, text)
        except UnreadableError as error:
            raise UsageError(f"{path} {error}") from None
        run = Refine(context, snapshot, selected(snapshot, lines), goal, is_written_unseen=write)
        result = await unless(interrupt, run.run()) or run.result("cancelled")
        failures, notes = (*earlier.failures, *result.failures), (*earlier.notes, *result.notes)
        original, best = _version_view(result.original), _version_view(result.best)
        result = replace(result, original=original, best=best, failures=failures, notes=notes)
        # A signal reaches its event only while the loop runs.
        await asyncio.sleep(0)
        if write and interrupt and interrupt.is_set():
            return replace(result, stop_reason="cancelled")
        if not (write and result.changed) or result.stop_reason == "cancelled":
            return result
        try:
            write_sources(result.patch)
        except WriteError as error:
            return replace(result, failures=(*failures, error.failure))
        for finding, _ in result.best.fixes:
            project.learning.record(finding, "fixed")
        return replace(result, written=True)


def _blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            # A notebook has a loop running already, and `asyncio.run` needs a thread without one.
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(run, *args, **kwargs).result()
        return asyncio.run(function(*args, **kwargs))

    run.__name__ = run.__qualname__ = function.__name__.removesuffix("_async")
    return run


review = _blocking(review_async)
refine = _blocking(refine_async)
