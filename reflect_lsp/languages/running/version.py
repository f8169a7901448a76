"""One revision's tests. Every run goes through here, and is kept under all that decides its result."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from reflect_lsp.findings import Ran
from reflect_lsp.languages import Setup
from reflect_lsp.languages.running.adapter import Adapter
from reflect_lsp.languages.running.confirming import confirmed, confirmed_alone
from reflect_lsp.languages.running.copying import Copy
from reflect_lsp.languages.running.folders import builds_of, empty_folder
from reflect_lsp.languages.running.layout import Layout
from reflect_lsp.languages.running.obstacles import Obstacles
from reflect_lsp.languages.running.results import NotCachedError, Outcome, Result, RunError, Trial
from reflect_lsp.languages.running.sources import Sources
from reflect_lsp.languages.running.stage import PATIENCE, Installation, Stage, passed_on
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.revision import Revision
from reflect_lsp.sandbox import Grants, SandboxError, choose_sandbox, holds_home
from reflect_lsp.store.cache import cache_key, digest
from reflect_lsp.store.memo import Codec, typed
from reflect_lsp.text.masking import Masker
from reflect_lsp.text.snapshot import Snapshot

_FORMAT = 1
_CODEC: Codec[Result] = typed(Result)
_LONGEST_MESSAGE = 1000
_MOST_NAMED = 200


@dataclass
class Tools:
    """What all the runs of one language in one project share."""

    setup: Setup
    adapter: Adapter[Any]
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """A test tool uses every core by itself, so they run one at a time."""
    installation: Installation | None = None


@dataclass(frozen=True)
class Tested:
    results: Mapping[str, Result]
    ran: Ran

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for result in self.results.values() for outcome in result.outcomes]


class Version:
    """Its methods raise RunError, and NotCachedError when it may not run."""

    def __init__(self, tools: Tools, sources: Sources, may_run: bool, results: dict[str, Result]) -> None:
        self.tools, self.sources, self.may_run = tools, sources, may_run
        self.adapter, self.settings = tools.adapter, tools.setup.settings
        self.layout: Layout = tools.adapter.layout(sources)
        self._results = results
        """Also those that the cache must not hold, so that nothing runs twice for one job. Its versions share them."""

    @classmethod
    async def open(cls, tools: Tools, revision: Revision, may_run: bool, results: dict[str, Result]) -> Self:
        wanted = (*tools.adapter.layout.suffixes, *tools.adapter.manifests)
        try:
            sources = await Sources.open(revision, tools.setup.root, lambda name: name.endswith(wanted))
        except ToolError as error:
            raise RunError(str(error)) from None
        return cls(tools, sources, may_run, results)

    async def at(self, revision: Revision) -> "Version":
        return await Version.open(self.tools, revision, self.may_run, self._results)

    def edited(self, snapshots: list[Snapshot]) -> "Version":
        return Version(self.tools, self.sources.with_buffers(snapshots), self.may_run, self._results)

    async def test(self, suites: Sequence[str]) -> Tested:
        """A failure counts when a second run has it too. If nothing may run, only what is cached."""
        trial = Trial(tuple(suites))
        cached = self._known(await self._keys(trial))
        results = await self._run_or_recall(trial)
        # A hang is too slow to wait for twice. It is tried again once the base has shown how long is enough.
        due = {s: r for s, r in results.items() if any(o.failing and o.status != "hung" for o in r.outcomes)}
        results = {suite: result for suite, result in results.items() if suite not in due}
        failures = {suite: [o for o in result.outcomes if o.failing] for suite, result in due.items()}
        only = _names({s: some for s, some in failures.items() if all(o.status == "failed" for o in some)})
        for suite, second in (await self._run_or_recall(Trial(tuple(only), only, attempt=2))).items():
            if alone := confirmed_alone(due[suite], second):
                results[suite] = alone
        rest = Trial(tuple(suite for suite in due if suite not in results), attempt=2)
        for suite, second in (await self._run_or_recall(rest)).items():
            results[suite] = confirmed(due[suite], second)
        old = sum(result.count for suite, result in results.items() if suite in cached)
        ran = Ran(sum(result.count for result in results.values()) - old, old)
        return Tested({suite: results[suite] for suite in suites if suite in results}, ran)

    async def retry(
        self, failures: Mapping[str, Sequence[Outcome]], patience: float | None = None
    ) -> dict[str, Result]:
        """Runs the tests that failed in another version, each given under its suite's name here."""
        only = _names({suite: some for suite, some in failures.items() if all(o.is_alone for o in some)})
        whole = tuple(suite for suite in failures if suite not in only)
        return await self.run(Trial(tuple(only), only)) | await self.run(Trial(whole, patience=patience))

    async def _run_or_recall(self, trial: Trial) -> dict[str, Result]:
        return await self.run(trial) if self.may_run else self._known(await self._keys(trial))

    async def run(self, trial: Trial) -> dict[str, Result]:
        keys = await self._keys(trial)
        if len(known := self._known(keys)) == len(keys):
            return known
        if not self.may_run:
            raise NotCachedError
        async with self.tools.turn:
            known = self._known(keys)
            if due := tuple(suite for suite in keys if suite not in known):
                async with self._stage(trial) as stage:
                    results = await self.adapter.run(self.layout, stage, replace(trial, suites=due))
                for suite in due:
                    result = self._results[keys[suite]] = self._presentable(
                        results[suite], suite, trial, stage
                    )
                    if not _is_blocked(result) and (trial.module or not _is_unsure(result)):
                        self.tools.setup.memo.keep(keys[suite], _CODEC, result)
        return self._known(keys)

    def _known(self, keys: Mapping[str, str]) -> dict[str, Result]:
        memo = self.tools.setup.memo
        found = {suite: self._results.get(key) or memo.recall(key, _CODEC) for suite, key in keys.items()}
        return {suite: result for suite, result in found.items() if result}

    def keep_unsure(self) -> None:
        """Caches the hangs and the failures to load, once they are known to be the code's."""
        for key, result in self._results.items():
            if _is_unsure(result) and not _is_blocked(result):
                self.tools.setup.memo.keep(key, _CODEC, result)

    async def _keys(self, trial: Trial) -> dict[str, str]:
        if not trial.suites:
            return {}
        installation, settings, grants = await self._installation(), self.settings, self._grants
        given = repr((sorted({**passed_on(), **grants.variables}.items()), grants.ports, grants.sockets))
        laid = sorted((name, data is not None and digest(data)) for name, data in trial.laid.items())
        common = (
            (_FORMAT, str(self.sources.root), repr(installation)),
            (settings.sandbox, settings.run_timeout, settings.run_memory),
            (trial.without, laid, trial.attempt, trial.module),
            settings.exclude if trial.module else given,
        )
        return {
            s: cache_key("suite", s, trial.only.get(s), self.layout.stamp(s, trial.module), common)
            for s in trial.suites
        }

    async def _installation(self) -> Installation:
        if sys.platform == "win32":
            raise RunError(f"{self.adapter.title} is not run on Windows")
        self.tools.installation = self.tools.installation or await self.adapter.installation(self.layout)
        return self.tools.installation

    @cached_property
    def _grants(self) -> Grants:
        try:
            return Grants.of(self.settings, self.sources.root)
        except SandboxError as error:
            raise RunError(f"no code was run: {error}") from None

    @contextlib.asynccontextmanager
    async def _stage(self, trial: Trial) -> AsyncIterator[Stage]:
        root, settings = self.sources.root, self.settings
        grants = Grants() if trial.module else self._grants
        if holds_home(root):
            raise RunError(f"a run would copy all of {root}; keep the code in a folder of its own")
        with contextlib.ExitStack() as stack:
            try:
                sandbox = await choose_sandbox(settings.sandbox)
                checkout = await self.sources.revision.materialized()
                builds = builds_of(root) if self.adapter.keeps_builds else None
                folder = stack.enter_context(empty_folder(builds))
                for name in ("spare", "cache"):
                    (folder / name).mkdir()
            except (SandboxError, ToolError, OSError) as error:
                raise RunError(f"no code was run: {error}") from None
            visible = await self._visible(trial) if trial.module else None
            shown = (grants.env_file,) if grants.env_file else ()
            # Tools and tests take hints from the folder's name.
            listed = {root / name for name in self.sources.listed}
            copy = Copy(checkout, root, folder / "copy" / root.name, listed, shown, visible)
            texts = {
                n: data for n, data in self.sources.texts().items() if visible is None or root / n in visible
            }
            writing = asyncio.ensure_future(asyncio.to_thread(copy.write, {**texts, **trial.laid}))
            try:
                await asyncio.shield(writing)
            finally:
                # The folder is removed next, and a thread cannot be cancelled.
                await asyncio.wait([writing])
            patience = trial.patience or PATIENCE * settings.run_timeout
            cache = (builds or folder) / "cache"
            yield Stage(
                sandbox, settings, await self._installation(), grants, copy, folder / "spare", cache, patience
            )

    async def _visible(self, trial: Trial) -> set[Path]:
        """For a model's code: nothing that is withheld, apart from the modules that its file imports."""
        root, layout = self.sources.root, self.layout
        # No model may see a notebook's outputs.
        listed = [root / name for name in self.sources.listed if not name.endswith(".ipynb")]
        withheld = await self.sources.revision.withheld(listed)
        equipment = list(layout.equipment(trial.module))
        needed = (*equipment, *layout.imported_by([trial.module, *equipment]))
        return {path for path in listed if path not in withheld} | {root / name for name in needed}

    def _presentable(self, result: Result, suite: str, trial: Trial, stage: Stage) -> Result:
        """With the paths that the user knows, no credential, and no blame for what is our doing."""
        if not result.printed and not any(outcome.message for outcome in result.outcomes):
            return result
        sources = self.sources
        own = sources.revision.masker(sources.root / n for n in self.layout.files_of(trial.module or suite))
        obstacles = Obstacles(self.layout, stage.sandbox, stage.grants, self.adapter.variables)

        def hide(text: str) -> str:
            text = text.replace(f"file://{stage.folder}/", "").replace(f"{stage.folder}/", "")
            text = own.hide(stage.grants.hide(text.replace(str(stage.folder), ".")))
            return Masker(text).hide(text)

        def shown(outcome: Outcome) -> Outcome:
            frames = tuple(frame for frame in outcome.frames if sources.is_file(frame[0]))
            message = hide(outcome.message)[:_LONGEST_MESSAGE]
            return obstacles.excused(
                replace(outcome, frames=frames, message=message, error=hide(outcome.error))
            )

        outcomes = tuple(
            outcome if outcome.status == "passed" else shown(outcome) for outcome in result.outcomes
        )
        return replace(result, outcomes=outcomes, printed=hide(result.printed))


def _is_blocked(result: Result) -> bool:
    return any(outcome.status == "blocked" for outcome in result.outcomes)


def _is_unsure(result: Result) -> bool:
    """It may rest on what no key holds, such as the load on the machine."""
    return any(outcome.doubt or outcome.status in ("hung", "unloadable") for outcome in result.outcomes)


def _names(failures: Mapping[str, Sequence[Outcome]]) -> dict[str, tuple[str, ...]]:
    """For the suites whose failing tests can be asked for by name, as long as those fit on a command line."""
    named = {s: tuple(o.name for o in some) for s, some in failures.items() if all(o.name for o in some)}
    return named if sum(map(len, named.values())) <= _MOST_NAMED else {}
