"""Watches one example within limits of time and memory, and describes how it ends.

An example has cases: the parameters of a test, or the examples of a docstring. The limits turn an endless
loop into a result that says where it was.
"""

from __future__ import annotations

import _thread
import contextlib
import dis
import faulthandler
import inspect
import os
import re
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from itertools import takewhile
from types import FrameType
from typing import Any

from .auditor import Auditor
from .project import ProjectView
from .tracing import ALL_CALLS, Footprint, Tracer

# A test may mock these. freezegun also replaces a module's own names for them, but does not look into a tuple.
_CLOCKS = (time.process_time, time.monotonic)
_UNMOCKED = (time.sleep, os.getpid)
_HAS_ALARM = hasattr(signal, "setitimer")
ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_OURS = os.path.dirname(__file__)
_RAISE = dis.opmap["RAISE_VARARGS"]
_MOST_SPECTRA = 24
_GRAVITY = {"skipped": 0, "passed": 1, "broken": 2, "blocked": 3, "failed": 4, "hung": 4, "slow": 4}


class OutOfTime(KeyboardInterrupt):
    """pytest, unittest and `except Exception` all let a KeyboardInterrupt through."""


def limit_memory(megabytes: int) -> None:
    if sys.platform == "win32":
        return
    import resource

    # Unlike the address space, the data limit leaves out what threads and libraries only reserve.
    memory = resource.RLIMIT_DATA if sys.platform == "linux" else resource.RLIMIT_AS
    for kind, most in ((memory, megabytes * 2**20), (resource.RLIMIT_CORE, 0)):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(kind, (most, most))


class _Allowance:
    """The time that one case is given. It may take `patience` times that while no single call outlasts it."""

    def __init__(self, seconds: float, limit: float, patience: int) -> None:
        self.seconds, self.patience = seconds, patience
        # A short allowance counts processor time, so that a busy machine does not change the result.
        self.wall = min(limit, 5 * seconds + 1)
        self.started = _clocks_less((0, 0))
        self.first_seen: dict[FrameType, float] = {}


def _clocks_less(seconds: tuple[float, float]) -> tuple[float, float]:
    return _CLOCKS[0]() - seconds[0], _CLOCKS[1]() - seconds[1]


class Watchdog:
    """Looks at the stack a few times a second, to tell one call that is stuck from a long run of calls."""

    def __init__(self, project: ProjectView) -> None:
        self.status: str | None = None
        """It is `hung` or `slow` once time is up, and `frames` then say where."""
        self.frames: list[tuple[str, int]] = []
        self.seconds = 0.0
        """The latest case took this long."""
        self.stuck: list[tuple[str, int]] = []
        """Earlier examples hung at these lines, so the next is not given the whole limit in their functions."""
        self.dump = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._project = project
        # Under a supervisor, a signal makes even `close` and `fork` fail now and then, so a thread does the looking.
        self._uses_thread: bool = project.opening["intercepts_calls"]
        self._allowance: _Allowance | None = None
        self._process = 0
        self._looking = _thread.allocate_lock()

    @contextlib.contextmanager
    def watching(self, patience: int, seconds: float | None = None) -> Iterator[None]:
        """Raises OutOfTime in its block. The time of a nested block does not count against the outer one."""
        limit, outer = self._project.opening["limit"], self._allowance
        spent = _clocks_less(outer.started) if outer else (0, 0)
        allowance = self._allowance = _Allowance(min(seconds or limit, limit), limit, patience)
        self._arm(allowance.wall * (1 if _HAS_ALARM else patience))
        if outer is None:
            self.status = None
            self._start_looking(min(0.2, allowance.seconds / 4))
        try:
            yield
        finally:
            if outer is None:
                self.stop()
                self.seconds = _clocks_less(allowance.started)[1]
            elif not self.status:
                outer.started = _clocks_less(spent)
                self._allowance = outer

    def stop(self) -> None:
        self._allowance = None
        if _HAS_ALARM and not self._uses_thread:
            signal.setitimer(signal.ITIMER_REAL, 0)
        elif self._process == _UNMOCKED[1]():
            # A look that is under way ends first.
            with self._looking:
                pass

    def _arm(self, seconds: float) -> None:
        """A loop in C handles no signal. As a last resort, faulthandler then writes the stack and ends the process."""
        faulthandler.dump_traceback_later(seconds + 0.5, file=self.dump, exit=True)

    def _start_looking(self, interval: float) -> None:
        if not _HAS_ALARM:
            return
        signal.signal(signal.SIGALRM, self._on_alarm)
        if not self._uses_thread:
            signal.setitimer(signal.ITIMER_REAL, interval, interval)
        elif self._process != _UNMOCKED[1]():
            self._process, self._looking = _UNMOCKED[1](), _thread.allocate_lock()
            _thread.start_new_thread(self._keep_looking, (_thread.get_ident(), interval))

    def _keep_looking(self, main: int, interval: float) -> None:
        while True:
            _UNMOCKED[0](interval)
            with self._looking:
                if self._is_time_up(sys._current_frames().get(main)):
                    signal.pthread_kill(main, signal.SIGALRM)

    def _on_alarm(self, _signal: int, frame: FrameType | None) -> None:
        if self._is_time_up(frame):
            raise OutOfTime

    def _is_time_up(self, frame: FrameType | None) -> bool:
        allowance = self._allowance
        if allowance is None or self.status:
            return allowance is not None
        self._arm(allowance.wall)
        processor, wall = _clocks_less(allowance.started)
        used = max(processor / allowance.seconds, wall / allowance.wall)
        stack = [each for each, _ in traceback.walk_stack(frame)] if frame else []
        # Code that waits for a large library to be imported is not stuck.
        own = takewhile(lambda each: not each.f_code.co_filename.startswith("<frozen importlib"), stack)
        watched = own if allowance.patience > 1 else stack
        product = [frame for frame in watched if self._project.is_product(frame.f_code.co_filename)]
        first_seen = allowance.first_seen = {f: allowance.first_seen.get(f, used) for f in product}
        age = used - min(first_seen.values(), default=used)
        lasted = used if allowance.patience == 1 else age
        hangs_again = lasted * allowance.seconds >= 0.5 and any(map(self._has_hung_before, product))
        is_hung = hangs_again or (used >= 1 and lasted >= 0.7)
        if not is_hung and used < allowance.patience:
            return False
        # The innermost call that has lasted holds the loop. Deeper ones come and go.
        while is_hung and used - first_seen.get(stack[0], used) < age / 2:
            del stack[0]
        self.frames = [(frame.f_code.co_filename, frame.f_lineno or 0) for frame in reversed(stack)]
        self.status = "hung" if is_hung else "slow"
        return True

    def _has_hung_before(self, frame: FrameType) -> bool:
        path = self._project.relative(frame.f_code.co_filename)
        lines = [line for file, line in self.stuck if file == path]
        return bool(lines) and any(line in lines for _, line in dis.findlinestarts(frame.f_code))


class ExampleRun:
    """Builds the fields of the host's `Outcome`. `options` are those of its `RunOptions`."""

    def __init__(
        self, auditor: Auditor, watchdog: Watchdog, options: dict[str, Any], send: Callable[[None], None]
    ) -> None:
        self.project, self.auditor = auditor.project, auditor
        self.tracer = Tracer(self.project, options["trace"], options["is_thorough"])
        self.footprint = auditor.footprint = self.tracer.footprint
        self._watchdog, self._options, self._send = watchdog, options, send
        self._outcome: dict[str, Any] = {"seconds": 0.0, "failures": 0, "spectra": []}
        self._verdict: dict[str, Any] = {"status": "skipped"}
        self._modules = len(sys.modules)

    @property
    def is_over(self) -> bool:
        """It is true when further cases are not worth running."""
        return bool(self._watchdog.status or (self._options["stops_early"] and self._outcome["failures"]))

    def attempt(self, action: Callable[[], object], patience: int = 1) -> BaseException | None:
        """Runs one case, and returns what it raised."""
        self.auditor.obstacle = None
        # An example with thousands of cases has no outcome for long, and must not be taken for dead.
        self._send(None)
        try:
            with self._watchdog.watching(patience, self._options["seconds"]):
                self.tracer.start()
                try:
                    action()
                finally:
                    self.tracer.stop()
        except BaseException as error:
            return error
        finally:
            self.auditor.forbids_effects = False
            self._outcome["seconds"] = max(self._outcome["seconds"], self._watchdog.seconds)
        return None

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[Footprint]:
        """Marks work that later tests share. It is traced to its end, and its time does not count as this case's."""
        shared, calls_left = Footprint(), self.tracer.calls_left
        self.tracer.calls_left = ALL_CALLS
        try:
            with self._watchdog.watching(self.project.opening["patience"]):
                yield shared
        finally:
            shared.add(self.footprint)
            self.tracer.calls_left = calls_left

    def failed(self, error: BaseException | None, **details: Any) -> None:
        self._note_lines(passed=False)
        self._outcome["failures"] += 1
        self._conclude({"call": self.tracer.last_call, **details, **self.describe(error)})

    def ended(self, error: BaseException | None = None, **details: Any) -> None:
        """A case that raised nothing has passed, unless it swallowed the end of its time."""
        if error is not None:
            self.failed(error, **details)
        elif self._watchdog.status:
            self.failed(None)
        else:
            self._note_lines(passed=True)
            self._conclude({**details, "status": "passed"})

    def broken(self, message: str) -> None:
        self._conclude({"status": "broken", "message": clipped(message, 300)})

    def _conclude(self, verdict: dict[str, Any]) -> None:
        """The outcome describes the first of the gravest cases."""
        self._verdict = max(self._verdict, verdict, key=lambda each: _GRAVITY[each["status"]])

    def describe(self, error: BaseException | None) -> dict[str, Any]:
        if self._watchdog.status:
            return {"status": self._watchdog.status, "frames": self.project.own_frames(self._watchdog.frames)}
        raised = self._raised(error) if error is not None else {"message": "", "frames": []}
        if obstacle := self.auditor.obstacles.behind(error, self.auditor.obstacle):
            return {**obstacle, "status": "blocked", "frames": raised["frames"]}
        return {**raised, "status": "failed", "unset": sorted(self.footprint.unset)}

    def outcome(self) -> dict[str, Any]:
        footprint = self.footprint
        executed: dict[str, list[int]] = {}
        for code in list(footprint.codes.values()):
            path = self.project.relative(code.co_filename)
            # Module and class bodies are not functions.
            if path and code.co_flags & inspect.CO_OPTIMIZED:
                executed.setdefault(path, []).append(code.co_firstlineno)
        imported = self.project.loaded_modules() if len(sys.modules) != self._modules else ()
        return {
            **self._verdict,
            **self._outcome,
            "executed": executed,
            "samples": self.tracer.samples,
            "files": sorted(footprint.files.union(imported, self.auditor.read_by_libraries)),
            "unset": sorted(footprint.unset),
            "partial": footprint.partial,
            "spawns": footprint.spawns,
        }

    def _raised(self, error: BaseException) -> dict[str, Any]:
        frames, deliberate, entry = [], False, error.__traceback__
        while entry is not None:
            code = entry.tb_frame.f_code
            if not code.co_filename.startswith(_OURS):
                frames.append((code.co_filename, entry.tb_lineno or 0))
                is_own = self.project.relative(code.co_filename) is not None
                deliberate = is_own and code.co_code[entry.tb_lasti] == _RAISE
            entry = entry.tb_next
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            frames.append((error.filename, error.lineno))
        return {
            "error": type(error).__name__,
            "message": summary(error).partition(": ")[2],
            "deliberate": deliberate,
            "in_library": bool(frames) and self.project.relative(frames[-1][0]) is None,
            "frames": self.project.own_frames(frames),
        }

    def _note_lines(self, passed: bool) -> None:
        spectra = self._outcome["spectra"]
        if self.tracer.lines and sum(other == passed for other, _ in spectra) < _MOST_SPECTRA:
            spectra.append((passed, sorted(self.tracer.lines)))


def shown(value: object, width: int = 200) -> str:
    try:
        if isinstance(value, (list, tuple, str, bytes)) and len(value) > width:
            value = value[:width]
        text = ADDRESS.sub("", repr(value))
    except Exception:
        text = f"<{type(value).__name__}>"
    return clipped(text, width)


def clipped(text: str, width: int) -> str:
    text = text[: width + 1].encode(errors="backslashreplace").decode()
    return text if len(text) <= width else text[: width - 3] + "..."


def summary(error: BaseException) -> str:
    """Returns the class and the first line of the message."""
    lines = [line for line in traceback.format_exception_only(type(error), error) if line[:1] != " "]
    return clipped(lines[0].strip().partition("\n")[0] if lines else type(error).__name__, 300)


def compared_by_unittest(error: BaseException | None) -> dict[str, str]:
    """Returns the two values of an `assertEqual` that failed."""
    for frame, _ in traceback.walk_tb(error.__traceback__ if isinstance(error, AssertionError) else None):
        names = frame.f_code.co_varnames[1:3]
        is_equality = frame.f_code.co_name.endswith("Equal") and "Not" not in frame.f_code.co_name
        if "__unittest" in frame.f_globals and is_equality and names[0] != "a":
            actual, expected = (shown(frame.f_locals.get(name)) for name in names)
            return {"operator": "==", "actual": actual, "expected": expected}
    return {}
