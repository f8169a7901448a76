"""Starts a test tool in the sandbox, follows what it prints, and tells the failures that the sandbox causes."""

import asyncio
import json
import os
import re
import shutil
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from reflect_lsp.execution.permissions import Permissions, starting
from reflect_lsp.execution.results import RunError, SuiteResult, TestReport
from reflect_lsp.languages.running.folders import Copy
from reflect_lsp.languages.running.layout import Layout
from reflect_lsp.processes import ToolError, run
from reflect_lsp.sandbox import Guarantee, Process, Program, Sandbox
from reflect_lsp.settings import Settings
from reflect_lsp.store.cache import from_json

T = TypeVar("T")

RAN = "::reflect-ran "
"""A probe prints this before its number."""
SCRIPT_STARTS = "::reflect-script"
"""This is printed when a model's code is loaded. From then on it has `run-timeout`."""
COPY = "{copy}"
"""In an installation's variable, it stands for the copy of the project."""
WHOLE = 60
"""A tool may take this many times `run-timeout` in all."""
_STARTING_SECONDS = 30
_LONGEST_LINE = 2**16
_PROBE = re.compile(re.escape(RAN) + r"(\d{1,9})$")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")

_Variables = Mapping[str, str]
Listener = Callable[[str], bool | None]
"""It is given each line of output, and says whether that shows progress."""
_LIFT = "one with namespaces allows that, and so does `--no-sandbox`"
_TO_A_PORT = r"(?:E(?:CONNREFUSED|ACCES|PERM) |dial tcp )(?:127\.0\.0\.1|\[?::1\]?|localhost):(\d+)"
_GRANT_THE_PORT = (
    "it connects to port {0} of localhost; start its server, and grant it with `--run-ports {0}`"
)
_WITHOUT = {
    Guarantee.OWN_PORTS: {
        r"listen E(?:PERM|ACCES)|failed to listen|(?:bind|listen|socket): (?:operation not perm|permission denied)": (
            f"it listens on a port or socket, which this sandbox forbids; {_LIFT}"
        ),
        _TO_A_PORT: f"{_GRANT_THE_PORT}. To listen there itself, a test needs namespaces",
    },
    Guarantee.OWN_TMP: {
        r"(?:EACCES|EPERM)[^\n]*'/(?:tmp|dev/shm)/|/(?:tmp|dev/shm)/\S*: permission denied": (
            f"it uses /tmp, which this sandbox forbids; {_LIFT}"
        ),
    },
}
"""These signs count only in a sandbox that lacks the guarantee, and then they go first."""
_SIGNS = {
    _TO_A_PORT: _GRANT_THE_PORT,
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
class Installation:
    """Describes a language's program, such as `node`."""

    program: Path
    version: str
    readable: tuple[Path, ...]
    variables: _Variables = field(default_factory=dict)
    limits_itself: bool = False
    """It is told of `run-memory`, since the system would count what it only reserves."""


@dataclass(frozen=True)
class Ending:
    code: int | None
    """It is None when we stopped the tool."""
    seconds: float
    entered: tuple[int, ...]
    waited: float
    """It was last given this many seconds to make progress."""
    ran_out: bool = False
    """It was stopped while it still made progress."""


@dataclass(frozen=True)
class Stage:
    sandbox: Sandbox
    permissions: Permissions
    installation: Installation
    copy: Copy
    spare: Path
    """This empty folder lies beside the copy."""
    cache: Path
    patience: float
    _cores: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(min(os.cpu_count() or 1, 8)))
    """As many programs run at once as `go test` would start."""

    @property
    def folder(self) -> Path:
        return self.copy.folder

    @property
    def too_long(self) -> str:
        return (
            f"it was still running after {WHOLE * self.permissions.settings.run_timeout:g} s (`run-timeout`)"
        )

    def name_of(self, path: str, start: Path = Path()) -> str:
        """Returns an empty name for a file that is not the project's own. A relative path begins at `start`."""
        name = os.path.normpath(start / path).removeprefix(f"{self.folder}/")
        return "" if os.path.isabs(name) or "node_modules" in name.split("/") else name

    async def build(self, command: list[str], folder: str, variables: _Variables, hear: Listener) -> Ending:
        """Runs a compiler, before any of the project's code has run here. Nothing else can write to the cache."""
        program = self._program(command, folder, variables, megabytes=0)
        patience = WHOLE * max(self.permissions.settings.run_timeout, Settings.run_timeout)
        program = replace(program, writable=(*program.writable, self.cache))
        return await self._follow(program, hear, patience, patience)

    async def run(self, command: list[str], folder: str, variables: _Variables, hear: Listener) -> Ending:
        settings, grants = self.permissions.settings, self.permissions.grants
        megabytes = 0 if self.installation.limits_itself else settings.run_memory
        program = grants.given_to(self._program(command, folder, variables, megabytes))
        return await self._follow(program, hear, self.patience, WHOLE * settings.run_timeout)

    def _program(self, command: list[str], folder: str, variables: _Variables, megabytes: int) -> Program:
        # A runtime reserves far more addresses than it uses, so the limit is on data.
        limit = f"ulimit -d {megabytes * 1024} 2>/dev/null; " if megabytes and sys.platform == "linux" else ""
        stated = {**self.installation.variables, **variables}
        own = {name: value.replace(COPY, str(self.folder)) for name, value in stated.items()}
        usual = self.permissions.environment(own.pop("PATH", ""), self.installation.program.parent)
        return Program(
            ("/bin/sh", "-c", f'{limit}exec "$@" 2>&1 </dev/null', "sh", *command),
            self.folder / folder,
            usual | own,
            (*filter(os.path.exists, self.installation.readable), *sorted(self.copy.readable)),
            hidden=tuple(self.copy.hidden),
            writable=(self.folder.parent, self.spare),
        )

    async def _follow(self, program: Program, hear: Listener, patience: float, whole: float) -> Ending:
        now, entered, code, waited = asyncio.get_running_loop().time, dict[int, None](), None, patience
        async with self._cores:
            started, last = now(), now() + _STARTING_SECONDS + whole
            with starting():
                process = await self.sandbox.spawn(program)
            with suppress(TimeoutError):
                async with process, asyncio.timeout(_STARTING_SECONDS + patience) as timer:
                    async for raw in _lines_of(process):
                        line = _COLOUR.sub("", raw[:_LONGEST_LINE].decode(errors="replace")).rstrip("\r")
                        if probe := _PROBE.search(line):
                            entered[int(probe[1])] = None
                        elif (starts := line.endswith(SCRIPT_STARTS)) or hear(line):
                            waited = self.permissions.settings.run_timeout if starts else patience
                            timer.reschedule(min(last, now() + waited))
                    code = await process.wait()
        return Ending(code, now() - started, tuple(entered), waited, code is None and timer.when() == last)


async def _lines_of(process: Process) -> AsyncIterator[bytes]:
    rest = b""
    while chunk := await process.stdout.read(_LONGEST_LINE):
        *lines, rest = (rest[:_LONGEST_LINE] + chunk).split(b"\n")
        for line in lines:
            yield line
        # A flood never makes a read wait, and the timers need their turn.
        await asyncio.sleep(0)
    # The command's own errors come with its output, so these are the sandbox's.
    for line in filter(None, (rest, *(await process.stderr.read(_LONGEST_LINE)).splitlines())):
        yield line


async def ask_program(words: Sequence[str], root: Path, variables: _Variables, kind: type[T]) -> T:
    """Returns what the program on the user's PATH says of itself in JSON. That may be a version manager's shim.

    This is outside the sandbox, so it is not one of the project's, and does not start there. Raises RunError.
    """
    name, *arguments = words
    folders = (folder for folder in os.get_exec_path() if os.path.isabs(folder))
    found = filter(None, (shutil.which(name, path=folder) for folder in folders))
    program = next((path for path in found if not Path(os.path.realpath(path)).is_relative_to(root)), None)
    if program is None:
        raise RunError(f"no test was run: `{name}` is not on the PATH; install it")
    try:
        finished = await run([program, *arguments], cwd=Path(root.anchor), env={**os.environ, **variables})
        if finished.code:
            raise RunError(f"no test was run: `{name}` does not work: {finished.complaint}")
        return from_json(json.loads(finished.output), kind)
    except ToolError as error:
        raise RunError(f"no test was run: {error}") from None
    except ValueError:
        raise RunError(f"no test was run: `{name}` gives no answer that we can read") from None


def blocked(suites: Sequence[str], reason: str, title: str = "") -> dict[str, SuiteResult]:
    return {suite: SuiteResult((TestReport(suite, "", "blocked", reason, title=title),)) for suite in suites}


def keep_worst(reports: dict[str, TestReport], report: TestReport) -> None:
    """Of tests with one name, the worst stands for all."""
    known = reports.get(report.name)
    if not known or known.status == "skipped" or (report.failing and not known.failing):
        reports[report.name] = report


def with_obstacles(layout: Layout, stage: Stage, failures: list[TestReport]) -> Iterator[TestReport]:
    """Blocks each of a suite's failures that points to our surroundings, and puts one in doubt that only may."""
    texts = {name: layout.sources.read(name) for name in layout.files_of(failures[0].suite)}
    asked = dict.fromkeys(name.decode() for text in texts.values() for name in layout.variables.findall(text))
    cures = {
        name: stage.permissions.how_to_grant(name) for name in filter(stage.permissions.withholds, asked)
    }
    tables = (table for guarantee, table in _WITHOUT.items() if guarantee not in stage.sandbox.guarantees)
    signs = [sign for table in (*tables, _SIGNS) for sign in table.items()]

    def is_made_up(sign: str) -> bool:
        """A test of how errors are handled holds their words itself."""
        return any(sign.encode() in text for name, text in texts.items() if layout.is_test(name))

    for failure in failures:
        said = f"{failure.error} {failure.message}"
        matches = ((re.search(sign, said), reason) for sign, reason in signs)
        reasons = [why.format(*filter(None, m.groups())) for m, why in matches if m and not is_made_up(m[0])]
        reasons += (f"it needs {cure}" for name, cure in cures.items() if name in said)
        doubts = [why.format(*found.groups()) for sign, why in _MAYBE if (found := re.search(sign, said))]
        doubts += (f"it may need {cure}" for cure in cures.values())
        if reasons:
            yield replace(failure, status="blocked", message=reasons[0], account="")
        else:
            yield replace(failure, doubt=doubts[0]) if doubts else failure
