"""Running a test tool on one revision. Each result is kept under all that decides it."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from reflect_lsp.execution.permissions import grants_of
from reflect_lsp.execution.results import NotCachedError, RunError, SuiteResult, TestReport
from reflect_lsp.execution.testbed import RunSetup
from reflect_lsp.languages.running.copying import Copy
from reflect_lsp.languages.running.folders import builds_of, empty_folder
from reflect_lsp.languages.running.layout import Layout
from reflect_lsp.languages.running.obstacles import ToolObstacles
from reflect_lsp.languages.running.stage import Installation, Stage, passed_on
from reflect_lsp.languages.running.tool import TestTool, ToolRun
from reflect_lsp.processes import ToolError
from reflect_lsp.sandbox import SandboxError, choose_sandbox, holds_home
from reflect_lsp.store.cache import cache_key, digest
from reflect_lsp.store.memo import Codec, typed
from reflect_lsp.text.masking import Masker

_FORMAT = 2
_CODEC: Codec[SuiteResult] = typed(SuiteResult)
_LONGEST_MESSAGE = 1000


@dataclass
class Shared:
    """What all the runs of one tool in one project have in common."""

    setup: RunSetup
    tool: TestTool[Any]
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """A test tool uses every core by itself, so they run one at a time."""
    installation: Installation | None = None


@dataclass(frozen=True)
class ToolRuns:
    """Its methods raise RunError, and NotCachedError when it may not run."""

    shared: Shared
    layout: Layout
    may_run: bool
    results: dict[str, SuiteResult] = field(default_factory=dict)
    """Also those that the cache must not hold, so that nothing runs twice for one job. Its versions share them."""

    async def known(self, trial: ToolRun) -> dict[str, SuiteResult]:
        return self._known(await self._keys(trial))

    async def run(self, trial: ToolRun) -> dict[str, SuiteResult]:
        keys, shared = await self._keys(trial), self.shared
        if len(known := self._known(keys)) == len(keys):
            return known
        if not self.may_run:
            raise NotCachedError
        async with shared.turn:
            known = self._known(keys)
            if due := tuple(suite for suite in keys if suite not in known):
                async with self._stage(trial) as stage:
                    results = await shared.tool.run(self.layout, stage, replace(trial, suites=due))
                for suite in due:
                    result = self._presentable(results[suite], trial.module or suite, stage)
                    self.results[keys[suite]] = result
                    if not result.is_blocked and (trial.author != "project" or not _is_unsure(result)):
                        shared.setup.memo.keep(keys[suite], _CODEC, result)
        return self._known(keys)

    def keep_unsure(self) -> None:
        for key, result in self.results.items():
            if _is_unsure(result) and not result.is_blocked:
                self.shared.setup.memo.keep(key, _CODEC, result)

    def _known(self, keys: Mapping[str, str]) -> dict[str, SuiteResult]:
        memo = self.shared.setup.memo
        found = {suite: self.results.get(key) or memo.recall(key, _CODEC) for suite, key in keys.items()}
        return {suite: result for suite, result in found.items() if result}

    async def _keys(self, trial: ToolRun) -> dict[str, str]:
        if not trial.suites:
            return {}
        root, settings = self.layout.sources.root, self.shared.setup.settings
        laid = {**self.layout.sources.laid, **trial.laid}
        common = (
            (_FORMAT, str(root), repr(await self._installation()), repr(passed_on())),
            (settings.sandbox, settings.run_timeout, settings.run_memory, settings.test_command),
            sorted((name, data is not None and digest(data)) for name, data in laid.items()),
            (trial.without, trial.attempt, trial.module, grants_of(settings, root, trial.author).stamp),
            settings.exclude if trial.author != "project" else None,
        )
        return {
            s: cache_key("suite", s, trial.only.get(s), self.layout.stamp(s, trial.module), common)
            for s in trial.suites
        }

    async def _installation(self) -> Installation:
        shared = self.shared
        if sys.platform == "win32":
            raise RunError(f"{shared.tool.tools} is not run on Windows")
        shared.installation = shared.installation or await shared.tool.installation(self.layout)
        return shared.installation

    @contextlib.asynccontextmanager
    async def _stage(self, trial: ToolRun) -> AsyncIterator[Stage]:
        sources, settings, tool = self.layout.sources, self.shared.setup.settings, self.shared.tool
        root, grants = sources.root, grants_of(settings, sources.root, trial.author)
        if holds_home(root):
            raise RunError(f"a run would copy all of {root}; keep the code in a folder of its own")
        with contextlib.ExitStack() as stack:
            try:
                sandbox = await choose_sandbox(settings.sandbox)
                checkout = await sources.revision.materialized()
                builds = builds_of(root) if tool.keeps_builds else None
                folder = stack.enter_context(empty_folder(builds))
                for name in ("spare", "cache"):
                    (folder / name).mkdir()
            except (SandboxError, ToolError, OSError) as error:
                raise RunError(f"no code was run: {error}") from None
            visible = await self._visible(trial) if trial.author != "project" else None
            shown = (grants.env_file,) if grants.env_file else ()
            # Tools and tests take hints from the folder's name.
            listed = {root / name for name in sources.listed}
            copy = Copy(checkout, root, folder / "copy" / root.name, listed, shown, visible)
            texts = {n: data for n, data in sources.texts().items() if visible is None or root / n in visible}
            laid = {**texts, **{n: None for n, data in sources.laid.items() if data is None}, **trial.laid}
            writing = asyncio.ensure_future(asyncio.to_thread(copy.write, laid))
            try:
                await asyncio.shield(writing)
            finally:
                # The folder is removed next, and a thread cannot be cancelled.
                await asyncio.wait([writing])
            patience = trial.patience or tool.patience * settings.run_timeout
            cache = (builds or folder) / "cache"
            yield Stage(
                sandbox, settings, await self._installation(), grants, copy, folder / "spare", cache, patience
            )

    async def _visible(self, trial: ToolRun) -> set[Path]:
        """For a model's code: nothing that is withheld, apart from the modules that the project's own import."""
        layout, sources = self.layout, self.layout.sources
        # No model may see a notebook's outputs.
        listed = [sources.root / name for name in sources.listed if not name.endswith(".ipynb")]
        withheld = await sources.revision.withheld(listed)
        start = trial.module or trial.suites[0]
        # What a model's test file imports is its own choice, and opens nothing.
        own = [
            name
            for name in layout.files_of(start)
            if name not in sources.laid and sources.root / name not in withheld
        ]
        equipment = list(layout.equipment(start))
        needed = (*equipment, *layout.imported_by([*([trial.module] if trial.module else own), *equipment]))
        return {path for path in listed if path not in withheld} | {sources.root / name for name in needed}

    def _presentable(self, result: SuiteResult, start: str, stage: Stage) -> SuiteResult:
        """With the paths that the user knows, no credential, and no blame for what is our doing."""
        if not result.printed and not any(report.message for report in result.reports):
            return result
        sources, tool = self.layout.sources, self.shared.tool
        own = sources.revision.masker(sources.root / n for n in self.layout.files_of(start))
        obstacles = ToolObstacles(self.layout, stage.sandbox, stage.grants, tool.variables)

        def hide(text: str) -> str:
            text = text.replace(f"file://{stage.folder}/", "").replace(f"{stage.folder}/", "")
            text = own.hide(stage.grants.hide(text.replace(str(stage.folder), ".")))
            return Masker(text).hide(text)

        def shown(report: TestReport) -> TestReport:
            frames = tuple(frame for frame in report.frames if sources.is_file(frame[0]))
            thrown = (
                sources.read(n).decode(errors="replace").split("\n")[line - 1 : line] for n, line in frames
            )
            masked = replace(
                report,
                frames=frames,
                message=hide(report.message)[:_LONGEST_MESSAGE],
                error=hide(report.error),
                account=hide(report.account),
                is_deliberate=bool(tool.throws.search("".join(next(thrown, ())))),
            )
            return obstacles.excused(masked)

        reports = tuple(report if report.status == "passed" else shown(report) for report in result.reports)
        return replace(result, reports=reports, printed=hide(result.printed))


def _is_unsure(result: SuiteResult) -> bool:
    """It may rest on what no key holds, such as the load on the machine."""
    return any(report.doubt or report.status in ("hung", "unloadable") for report in result.reports)
