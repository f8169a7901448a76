"""Runs one revision's tests under a test tool. Each result is cached under all that decides it."""

import asyncio
import contextlib
import os
import re
import sys
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from reflect_lsp.execution.blame import on_the_stack, words_near
from reflect_lsp.execution.permissions import Permissions, allowed_above, starting
from reflect_lsp.execution.results import NotCachedError, RunError, RunRequest, SuiteResult, TestReport
from reflect_lsp.execution.testbed import Overlay, RunScope, RunSetup, Suspect, Testbed, Tested
from reflect_lsp.findings import Ran
from reflect_lsp.languages.running.layout import Block, Layout, Probes, ToolSources, by_coverage
from reflect_lsp.languages.running.stage import Copy, Installation, Stage, builds_of, empty_folder
from reflect_lsp.repo import Change, Revision, WorkTree
from reflect_lsp.sandbox import Guarantee, choose_sandbox
from reflect_lsp.settings.places import holds_home
from reflect_lsp.store.database import cache_key, digest
from reflect_lsp.text import Snapshot

_FORMAT = 2
_LONGEST_MESSAGE = 1000
_MOST_NAMED = 200
"""The names of this many tests fit on a command line."""
_MOST_PROBED = 60
_MOST_SUITES = 8

_WITHOUT = {
    Guarantee.OWN_PORTS: (
        r"listen E(?:PERM|ACCES)|failed to listen|(?:bind|listen|socket): (?:operation not perm|permission denied)"
    ),
    Guarantee.OWN_TMP: r"(?:EACCES|EPERM)[^\n]*'/(?:tmp|dev/shm)/|/(?:tmp|dev/shm)/\S*: permission denied",
}
"""These signs count only in a sandbox that lacks the guarantee, and then they go first."""
_LACKS = "in this sandbox it {}; one with namespaces lifts that, and so does `--no-sandbox`"
_SIGNS = {
    r"(?:E(?:CONNREFUSED|ACCES|PERM) |dial tcp )(?:127\.0\.0\.1|\[?::1\]?|localhost):(\d+)": (
        "it connects to port {0} of localhost; start its server, and grant it with `--run-ports {0}`. "
        "Under Landlock, a test cannot start one itself"
    ),
    r"(?:connect E[A-Z]+ |dial unix )(/[^\s:]+)": "it connects to the socket {0}; grant it with `--run-sockets {0}`",
    r"ENOTFOUND|EAI_AGAIN|ENETUNREACH|connect E[A-Z]+|dial (?:tcp|udp)|no such host|fetch failed": (
        "it needs the network, which the sandbox does not have"
    ),
    r'spawn\w* (\S+) ENOENT|exec: "(.+?)": executable file not found|sh: (?:\d+: )?(\S+): (?:command )?not found': (
        "it starts `{0}`, which the sandbox does not have; install it, or grant its folder with `--run-paths`"
    ),
    r"not a git repository": "it needs .git, which the sandbox hides",
    r"(?:ENOENT[^\n]*|open )(?<!\w)(\.env[\w.]*)|/(\.env[\w.]*): no such file": (
        "it reads {0}, which the sandbox hides; grant it with `--run-env-file {0}`"
    ),
    r"EROFS|read-only file system|E(?:ACCES|PERM): |(?:open|mkdir) /\S+: (?:permission denied|operation not perm)": (
        "it uses a file outside the project, which the sandbox forbids"
    ),
    r"ENOSPC|no space left on device": "the disk is full",
}
_MAYBE = [
    (r"No module named '([\w.]+)'", "{0} may not be installed; if it is your own, `pip install -e` it"),
    (r"cannot load such file -- (\S+)", "{0} may not be installed"),
    (r"Connection refused|[Cc]ould not connect", "it may need a server; grant one with `--run-ports`"),
    (r"[Tt]imed out (?:in|after) \d|Exceeded timeout", "it may only be too slow in the sandbox"),
    (r"(?:ENOENT[^\n]*'|open )(/[^\s':]+)", "it may need {0}, which the sandbox does not show"),
    (r"out of memory|[Cc]annot allocate memory|allocation failed", "it may need more than `run-memory`"),
]


@dataclass(frozen=True)
class ToolRun(RunRequest):
    without: tuple[str, ...] = ()
    """These tests are left out."""
    laid: Overlay = field(default_factory=dict)
    """These are our own changes to the copy, such as probes."""
    module: str = ""
    """A script runs among this file's names."""


class ToolAdapter:
    """Holds what all the runs of one tool in one project share."""

    def __init__(self, setup: RunSetup, tool: type["ToolTestbed"]) -> None:
        self.tool, self.settings, self.memo, self.author = tool, setup.settings, setup.memo, setup.author
        self.runs_tests = not (setup.has_command and tool.suffixes)
        above = allowed_above(setup.root, setup.settings)
        tops = [folder for folder in above if any(os.path.exists(folder / name) for name in tool.manifests)]
        self.root = tops[-1] if tops else setup.root
        self.installation: Installation | None = None
        # A test tool uses every core by itself, so they run one at a time.
        self.turn = asyncio.Lock()

    async def open(self, change: Change, snapshots: Sequence[Snapshot], may_run: bool) -> Testbed:
        return self.tool(self, await ToolSources.open(change.head, self.root), change, may_run, {})


@dataclass(eq=False, repr=False)
class ToolTestbed(Layout):
    """Each kind of test tool is a subclass."""

    _adapter: ToolAdapter
    sources: ToolSources
    change: Change
    may_run: bool
    _ran: dict[str, SuiteResult]
    """It has the job's results for all versions, also those that the cache must not hold."""
    keeps_builds = False
    """Its compiler has a cache, which only `Stage.build` can write."""
    patience = 6
    """It may go this many times `run-timeout` without a sign of progress."""

    def __post_init__(self) -> None:
        super().__init__(self.sources, self._adapter.runs_tests)
        self.settings, self.traces = self._adapter.settings, "on-request" if self.blocks else "never"

    @classmethod
    def adapter(cls, setup: RunSetup) -> ToolAdapter:
        return ToolAdapter(setup, cls)

    @abstractmethod
    async def installation(self) -> Installation:
        """Raises RunError when the tool's program is missing."""

    @abstractmethod
    async def start(self, stage: Stage, run: ToolRun) -> Mapping[str, SuiteResult]:
        """Runs the tool, and returns a result for each suite. Raises RunError."""

    def script_run(self, name: str, text: bytes, source: str) -> ToolRun:
        """Makes a suite of one test, which runs a model's code among the names of a file that has this text."""
        raise NotImplementedError

    async def at(self, revision: Revision) -> "ToolTestbed":
        return replace(self, sources=await ToolSources.open(revision, self.root))

    def edited(self, files: Overlay) -> Testbed:
        return replace(self, sources=self.sources.with_files(files))

    async def run(self, request: RunRequest) -> dict[str, SuiteResult]:
        # A tool takes one pattern for all the suites of a run.
        is_named = request.only.keys() >= set(request.suites)
        if not is_named or sum(map(len, request.only.values())) > _MOST_NAMED:
            request = replace(request, only={})
        probes = Probes(self, request.watch)
        results = await self._results(ToolRun(**vars(request), laid=probes.laid))
        return {suite: probes.traced(result) for suite, result in results.items()}

    async def select(self, scope: RunScope) -> Tested:
        # In a large project the imports take a second to follow, and an editor is waiting.
        reaching = await asyncio.to_thread(self.reaching, scope.targets)
        run = ToolRun(tuple(dict.fromkeys([*reaching, *scope.suites])))
        results = cached = self._known(await self._keys(run))
        if self.may_run and run.suites:
            scope.job.listeners.on_step(f"running the tests that reach the code, with {self.tools}", 0, 0)
            results = await self._results(run)
        old = sum(result.count for result in cached.values())
        ran = Ran(sum(result.count for result in results.values()) - old, old)
        tested = Tested(results, ran, is_due=len(results) < len(run.suites))
        return self.with_untested(tested, scope) if self.runs_tests and scope.targets else tested

    async def script(self, name: str, source: str, request: RunRequest) -> SuiteResult:
        """Its one report has no frames in the script itself."""
        if not name:
            return SuiteResult()
        probes, own = Probes(self, request.watch), self.sources.read(name)
        run = self.script_run(name, probes.laid.get(name, own), source)
        laid = {**probes.laid, **run.laid}
        run = replace(run, laid=laid, module=name, attempt=request.attempt, author=request.author)
        (result,) = (await self._results(run)).values()
        report = result.worst or TestReport("", "", "blocked", "the project's test tool did not run it")
        end = own.count(b"\n") + 1
        frames = [(n, row) for n, row in report.frames if n not in run.suites and (n != name or row <= end)]
        return probes.traced(replace(result, reports=(replace(report, name="", frames=tuple(frames)),)))

    async def locate(self, failure: TestReport, tested: Tested, scope: RunScope) -> list[Suspect]:
        """Goes by the traceback, or else by the blocks that the test enters and no passing test does."""
        if suspects := on_the_stack(self, failure):
            return suspects
        product = [name for name in self.files_of(failure.suite) if not self.is_test(name)]
        probes = Probes(self, product[:_MOST_PROBED])

        async def entered(run: ToolRun) -> list[Block]:
            return probes.entered(*(await self._results(replace(run, laid=probes.laid))).values())

        own = ToolRun((failure.suite,), {failure.suite: (failure.name,)} if failure.is_alone else {})
        if probes.laid and failure.status == "failed" and (ran := await entered(own)):
            loaded = (suite for suite, result in tested.results.items() if result.passes(""))
            nearest = tuple(sorted(loaded, key=lambda suite: suite != failure.suite)[:_MOST_SUITES])
            others = (report for suite in nearest for report in tested.results[suite].reports)
            without = tuple(report.name for report in others if report.status not in ("passed", "skipped"))
            passing = await entered(ToolRun(nearest, without=without)) if len(without) <= _MOST_NAMED else []
            suspects = by_coverage(ran, set(passing), words_near(self, failure))
        return [*suspects, *on_the_stack(self, failure, in_tests=True)]

    def keep_unsure(self) -> None:
        for key, result in self._ran.items():
            if _is_unsure(result) and not result.is_blocked:
                self._adapter.memo.keep(key, result)

    async def _results(self, run: ToolRun) -> dict[str, SuiteResult]:
        """Runs the suites that have no result yet. Raises RunError and NotCachedError."""
        keys = await self._keys(run)
        if len(known := self._known(keys)) == len(keys):
            return known
        if not self.may_run:
            raise NotCachedError
        async with self._adapter.turn:
            known = self._known(keys)
            if due := tuple(suite for suite in keys if suite not in known):
                async with self._stage(run) as stage:
                    results = await self.start(stage, replace(run, suites=due))
                for suite in due:
                    result = self._ran[keys[suite]] = self._masked(results[suite], run.module or suite, stage)
                    if not result.is_blocked and (run.author != "project" or not _is_unsure(result)):
                        self._adapter.memo.keep(keys[suite], result)
        return self._known(keys)

    def _permissions(self, run: ToolRun) -> Permissions:
        """In a version that a model wrote, the project's own tests run as that model's do."""
        author = self._adapter.author if run.author == "project" else run.author
        return Permissions(self.root, self.settings, author)

    def _known(self, keys: Mapping[str, str]) -> dict[str, SuiteResult]:
        memo = self._adapter.memo
        found = {suite: self._ran.get(key) or memo.recall(key, SuiteResult) for suite, key in keys.items()}
        return {suite: result for suite, result in found.items() if result}

    async def _keys(self, run: ToolRun) -> dict[str, str]:
        if not run.suites:
            return {}
        laid = {**self.sources.laid, **run.laid}
        common = (
            (_FORMAT, str(self.root), repr(await self._installed()), self._permissions(run).stamp),
            sorted((name, data is not None and digest(data)) for name, data in laid.items()),
            (run.without, run.attempt, run.module),
        )
        stamps = {suite: self.stamp(suite, run.module) for suite in run.suites}
        return {s: cache_key("suite", s, run.only.get(s), stamp, common) for s, stamp in stamps.items()}

    async def _installed(self) -> Installation:
        if sys.platform == "win32":
            raise RunError(f"{self.tools} is not run on Windows")
        # A tool's program is asked once. A command's Python is only looked at, and its packages may have changed.
        if not (self._adapter.installation and self.suffixes):
            self._adapter.installation = await self.installation()
        return self._adapter.installation

    @contextlib.asynccontextmanager
    async def _stage(self, run: ToolRun) -> AsyncIterator[Stage]:
        permissions, root = self._permissions(run), self.root
        if holds_home(root):
            raise RunError(f"a run would copy all of {root}; keep the code in a folder of its own")
        with contextlib.ExitStack() as stack:
            with starting():
                sandbox = await choose_sandbox(self.settings.sandbox)
                builds = builds_of(root) if self.keeps_builds else None
                folder = stack.enter_context(empty_folder(builds))
                for name in ("spare", "cache"):
                    (folder / name).mkdir()
                # Tools and tests take hints from the folder's name.
                copy = await self._copy(run, folder / "copy" / root.name, permissions)
            patience = run.patience or self.patience * self.settings.run_timeout
            spare, cache = folder / "spare", (builds or folder) / "cache"
            yield Stage(sandbox, permissions, await self._installed(), copy, spare, cache, patience)

    async def _copy(self, run: ToolRun, folder: Path, permissions: Permissions) -> Copy:
        sources, root, env_file = self.sources, self.root, permissions.grants.env_file
        visible = await self._visible_to_a_model(run) if permissions.author != "project" else None
        listed, shown = {root / name for name in sources.listed}, (env_file,) if env_file else ()
        copy = Copy(await self.revision.tree.materialized(), root, folder, listed, shown, visible)
        texts = {n: data for n, data in sources.texts().items() if visible is None or root / n in visible}
        removed = {name: None for name, data in sources.laid.items() if data is None}
        writing = asyncio.ensure_future(asyncio.to_thread(copy.write, {**texts, **removed, **run.laid}))
        try:
            await asyncio.shield(writing)
        finally:
            # The folder is removed next, and a thread cannot be cancelled.
            await asyncio.wait([writing])
        return copy

    async def _visible_to_a_model(self, run: ToolRun) -> set[Path]:
        """A model's code sees nothing that is withheld, apart from the modules that the project's own import."""
        # No model may see a notebook's outputs.
        listed = [self.root / name for name in self.sources.listed if not name.lower().endswith(".ipynb")]
        shown = set(listed).difference(await self.revision.withheld(listed))
        starts = [run.module] if run.module else run.suites
        # What a model's test, fix or patch imports is its own choice, and opens nothing.
        used = (*self.test_files, *(name for start in starts for name in self.files_of(start)))
        own = [name for name in used if self.root / name in shown and name not in self.sources.laid]
        saved = await self.at(Revision(WorkTree(self.revision.top), self.revision.grammars))
        equipment = [name for start in starts for name in saved.equipment(start)]
        needed = (*equipment, *saved.imported_by([*([run.module] if run.module else own), *equipment]))
        return shown | {self.root / name for name in needed}

    def _masked(self, result: SuiteResult, start: str, stage: Stage) -> SuiteResult:
        """Gives a result the paths that the user knows, no credential, and no blame for what is our doing."""
        if not result.printed and not any(report.message for report in result.reports):
            return result
        own = self.revision.masker(self.root / name for name in self.files_of(start))

        def hide(text: str) -> str:
            text = text.replace(f"file://{stage.folder}/", "").replace(f"{stage.folder}/", "")
            return stage.permissions.hide(text.replace(str(stage.folder), "."), own)

        def shown(report: TestReport) -> TestReport:
            frames = tuple(frame for frame in report.frames if self.sources.is_file(frame[0]))
            thrown = (self.sources.read(name).split(b"\n")[line - 1 : line] for name, line in frames)
            return replace(
                report,
                frames=frames,
                message=hide(report.message)[:_LONGEST_MESSAGE],
                error=hide(report.error),
                account=hide(report.account),
                is_deliberate=bool(self.throws.search(b"".join(next(thrown, ())))),
            )

        reports = [report if report.status == "passed" else shown(report) for report in result.reports]
        failures = [report for report in reports if report.status in ("failed", "unloadable")]
        excused = dict(zip(failures, self._with_obstacles(stage, failures), strict=False))
        reports = [excused.get(report, report) for report in reports]
        return replace(result, reports=tuple(reports), printed=hide(result.printed))

    def _with_obstacles(self, stage: Stage, failures: list[TestReport]) -> Iterator[TestReport]:
        """Blocks each of a suite's failures that points to our surroundings, and puts one in doubt that only may."""
        texts = {name: self.sources.read(name) for name in self.files_of(failures[0].suite)}
        asked = (name.decode() for text in texts.values() for name in self.variables.findall(text))
        lacking = filter(stage.permissions.withholds, asked)
        cures = {name: stage.permissions.how_to_grant(name) for name in lacking}
        lacks = (guarantee for guarantee in _WITHOUT if guarantee not in stage.sandbox.guarantees)
        signs = {_WITHOUT[guarantee]: _LACKS.format(guarantee.value) for guarantee in lacks} | _SIGNS

        def is_real(found: re.Match[str]) -> bool:
            """A test of how errors are handled holds their words itself."""
            return not any(found[0].encode() in text for name, text in texts.items() if self.is_test(name))

        for failure in failures:
            said = f"{failure.error} {failure.message}"
            matches = ((re.search(sign, said), reason) for sign, reason in signs.items())
            reasons = [why.format(*filter(None, m.groups())) for m, why in matches if m and is_real(m)]
            reasons += (f"it needs {cure}" for name, cure in cures.items() if name in said)
            doubts = [why.format(*found.groups()) for sign, why in _MAYBE if (found := re.search(sign, said))]
            doubts += (f"it may need {cure}" for cure in cures.values())
            if reasons:
                yield replace(failure, status="blocked", message=reasons[0], account="")
            else:
                yield replace(failure, doubt=doubts[0]) if doubts else failure


def _is_unsure(result: SuiteResult) -> bool:
    """Such a result may rest on what no key holds, such as the load on the machine."""
    return any(report.doubt or report.status in ("hung", "unloadable") for report in result.reports)
