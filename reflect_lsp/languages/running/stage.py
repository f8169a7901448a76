"""Copies a revision for one run of a test tool, starts the tool in the sandbox, and follows what it prints.

Test tools read files from disk and write beside them, so unsaved text has to be there, and nothing of the user's may.
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from reflect_lsp.execution.permissions import Permissions, starting
from reflect_lsp.execution.results import RunError, SuiteResult, TestReport
from reflect_lsp.processes import ToolError, run
from reflect_lsp.repo import Checkout
from reflect_lsp.sandbox import Process, Program, Sandbox
from reflect_lsp.sandbox.keeper import remove_folder
from reflect_lsp.sandbox.program import LARGEST_FILE, check_size, is_environment, secrets_among
from reflect_lsp.settings import Settings
from reflect_lsp.settings.places import cache_folder, comes_with, find_repository
from reflect_lsp.store.database import digest, from_json

_PACKAGES = "node_modules"
_VENDOR = "vendor"
"""Its loaders find the project from where they really lie, so it is never read in place."""
_MOST_IGNORED_FILES = 5000
_MOST_IGNORED_BYTES = 100 * 2**20
_CACHES = {".cache", ".next", ".turbo", ".vite", ".vite-temp", ".vitest", ".terraform", "__pycache__"}
_PREFIX = "reflect-run-"
_BUILDS = "builds"
_KEPT_SECONDS = 14 * 24 * 3600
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


def remove_builds() -> None:
    remove_folder(str(cache_folder() / _BUILDS))


def builds_of(root: Path) -> Path | None:
    """Returns a project's own build folder. None lies in a checkout, which could bring a cache of its own making."""
    builds = Path(os.path.realpath(cache_folder() / _BUILDS))
    if builds.is_relative_to(find_repository(root) or root):
        return None
    own = builds / digest(str(root))
    with contextlib.suppress(OSError):
        (own / "cache").mkdir(parents=True, exist_ok=True)
        os.utime(own)
        _remove_idle(builds.iterdir(), _KEPT_SECONDS)
        return own
    return None


@contextlib.contextmanager
def empty_folder(builds: Path | None) -> Iterator[Path]:
    """Among the builds it has the same path each time, which a compiler's cache needs. Raises OSError."""
    with contextlib.ExitStack() as stack:
        folder = None
        if builds:
            with contextlib.suppress(OSError):
                _lock(stack, builds)
                remove_folder(str(builds / "run"))
                (builds / "run").mkdir(mode=0o700)
                folder = builds / "run"
        if folder is None:
            # A review that is killed leaves its copy behind. A new one may not have its lock yet.
            _remove_idle(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"), 60)
            folder = Path(os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX)))
            _lock(stack, folder)
        stack.callback(remove_folder, str(folder))
        yield folder


def _lock(stack: contextlib.ExitStack, folder: Path) -> None:
    """Locks a folder until the stack or our process ends. Raises OSError if another process has it."""
    import fcntl

    stack.callback(os.close, opened := os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW))
    fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_idle(folders: Iterable[Path], seconds: int) -> None:
    for folder in folders:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            status = folder.lstat()
            if status.st_uid == os.getuid() and status.st_mtime < time.time() - seconds:
                _lock(stack, folder)
                remove_folder(str(folder))


@dataclass
class Copy:
    """Paths are the work tree's, but for `folder` and what is called a place."""

    checkout: Checkout
    root: Path
    folder: Path
    listed: Collection[Path]
    """git does not ignore these files."""
    shown: tuple[Path, ...] = ()
    """The user has granted these secret files."""
    visible: Collection[Path] | None = None
    """Where it is set, only these files are copied, and these folders whole."""
    readable: set[Path] = field(default_factory=set)
    """The copy only links to these."""
    hidden: list[Path] = field(default_factory=list)
    """These caches within them hold the project's code in another form."""
    _size: int = 0
    _files: int = 0

    def write(self, laid: Mapping[str, bytes | None]) -> None:
        """Raises OSError and SandboxError."""
        checkout, place = self.checkout, self.checkout.place(self.root)
        borrowed = [folder for folder in checkout.borrowed if folder.name != _PACKAGES]
        secrets = set(secrets_among([place, *borrowed], [*self.shown, *map(checkout.place, self.shown)]))
        holding = {parent for path in self.visible or () for parent in path.parents}
        own = {parent for path in self.listed for parent in path.parents}
        pending = [(place, self.root, self.visible is None)]
        while pending:
            place, folder, is_whole = pending.pop()
            self._copy_of(folder).mkdir(parents=True, exist_ok=True)
            self._link_packages(folder / _PACKAGES)
            for entry in sorted(place.iterdir()) if os.access(place, os.R_OK) else ():
                path = folder / entry.name
                is_all = is_whole or path in (self.visible or ())
                if entry in secrets or entry.name == _PACKAGES or not (is_all or path in holding):
                    continue
                entry = path if path in checkout.borrowed else entry
                if entry.is_symlink() or not entry.is_dir():
                    self._copy_file(entry, path)
                elif path not in own and (entry.name in _CACHES or is_environment(entry)):
                    if (entry / "pyvenv.cfg").is_file():
                        self._link(entry, path)
                elif path in own or folder not in own or entry.name == _VENDOR or not _is_large(entry):
                    pending.append((entry, path, is_all))
                elif is_all and not any(secret.is_relative_to(entry) for secret in secrets):
                    self._link(entry, path)
        for name, data in laid.items():
            if not any(map(checkout.place(self.root / name).is_relative_to, secrets)):
                self._lay(self.folder / name, data)

    def _copy_of(self, path: Path) -> Path:
        return self.folder / path.relative_to(self.root)

    def _copy_file(self, place: Path, path: Path) -> None:
        copy = self._copy_of(path)
        if place.is_symlink():
            target = Path(os.readlink(place))
            copy.symlink_to(self._copy_of(target) if target.is_relative_to(self.root) else target)
        elif not os.access(place, os.R_OK):
            return
        elif (size := place.stat().st_size) > LARGEST_FILE:
            self._link(place, path)
        else:
            self._size, self._files = self._size + size, self._files + 1
            check_size(self.root, self._files, self._size)
            shutil.copy(place, copy)

    def _link(self, place: Path, path: Path) -> None:
        self._copy_of(path).symlink_to(place)
        self.readable.add(place)

    def _link_packages(self, packages: Path) -> None:
        """Links one by one, since a member of a workspace has to lead to the copy, and tools write caches here."""
        real = Path(os.path.realpath(packages)) if os.path.isdir(packages) else None
        if real is None or not self._may_read(real):
            return
        self.hidden += (real / name for name in _CACHES if (real / name).is_dir())
        root, entries = self.root, (*real.glob("[!@]*"), *real.glob("@*/*"))
        for package in (entry for entry in entries if entry.name not in _CACHES):
            target = Path(os.path.realpath(package))
            link = self._copy_of(packages) / package.relative_to(real)
            link.parent.mkdir(parents=True, exist_ok=True)
            is_member = target.is_relative_to(root) and _PACKAGES not in target.relative_to(root).parts
            link.symlink_to(self._copy_of(target) if is_member else target)
            if not is_member and not target.is_relative_to(real):
                self._may_read(target)

    def _may_read(self, target: Path) -> bool:
        """A repository can commit a link to anywhere, so only installed packages are let in."""
        if _PACKAGES in target.parts:
            self.readable.add(Path(*target.parts[: target.parts.index(_PACKAGES) + 1]))
        return _PACKAGES in target.parts

    def _lay(self, copy: Path, data: bytes | None) -> None:
        copy = Path(os.path.realpath(copy.parent), copy.name)
        target = Path(os.path.realpath(copy))
        if not copy.is_relative_to(self.folder):
            return
        if data is None or not target.is_relative_to(self.folder):
            copy.unlink(missing_ok=True)
            target = copy
        if data is not None and not (target.is_file() and target.read_bytes() == data):
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.exists():
                target.chmod(target.stat().st_mode | 0o200)
            target.write_bytes(data)


def _is_large(folder: Path) -> bool:
    """A large folder that git ignores, such as a data set or another language's builds, is read in place."""
    files = size = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != _PACKAGES]
        files += len(names)
        size += sum(os.lstat(os.path.join(parent, name)).st_size for name in names)
        if files > _MOST_IGNORED_FILES or size > _MOST_IGNORED_BYTES:
            return True
    return False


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
        seconds = WHOLE * self.permissions.settings.run_timeout
        return f"it was still running after {seconds:g} s (`run-timeout`)"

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
            with contextlib.suppress(TimeoutError):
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

    This is outside the sandbox, so it is not one of the repository's, and does not start there. Raises RunError.
    """
    name, *arguments = words
    folders = (folder for folder in os.get_exec_path() if os.path.isabs(folder))
    found = filter(None, (shutil.which(name, path=folder) for folder in folders))
    program = next((path for path in found if not comes_with(root, Path(path))), None)
    if program is None:
        raise RunError(f"no test was run: `{name}` is not on the PATH; install it outside the repository")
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
