"""Time and memory limits. They turn an endless loop into a result that says where it was."""

from __future__ import annotations

import _thread
import contextlib
import dis
import faulthandler
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import takewhile
from traceback import walk_stack
from types import FrameType

from .project import ProjectView

# A test may mock these. freezegun also replaces a module's own names for them, but does not look into a tuple.
_CLOCKS = (time.process_time, time.monotonic)
_UNMOCKED = (time.sleep, os.getpid)
_HAS_ALARM = hasattr(signal, "setitimer")
_MOMENT = 0.15


class OutOfTime(KeyboardInterrupt):
    """pytest, unittest and `except Exception` all let a KeyboardInterrupt through."""


def wall_time() -> float:
    return _CLOCKS[1]()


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
        self.started = _CLOCKS[0](), wall_time()
        self.first_seen: dict[FrameType, float] = {}

    def elapsed(self) -> tuple[float, float]:
        return _CLOCKS[0]() - self.started[0], wall_time() - self.started[1]


class Watchdog:
    """Looks at the stack a few times a second, to tell one call that is stuck from a long run of calls."""

    def __init__(self, project: ProjectView) -> None:
        self.status: str | None = None
        """It is `hung` or `slow` once time is up, and `frames` then say where."""
        self.frames: list[tuple[str, int]] = []
        self.stuck: list[tuple[str, int]] = []
        """Earlier examples hung at these lines, so the next is not given the whole limit in their functions."""
        self.dump = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._project = project
        # Under a supervisor, a signal makes even `close` and `fork` fail now and then, so a thread does the looking.
        self._uses_thread: bool = project.opening["intercepts_calls"]
        self._allowance: _Allowance | None = None
        self._armed = (0.0, 0.0)
        self._process = 0
        self._looking = _thread.allocate_lock()

    @contextlib.contextmanager
    def watching(self, patience: int, seconds: float | None = None) -> Iterator[None]:
        """Raises OutOfTime in its block. The time of a nested block does not count against the outer one."""
        limit, outer = self._project.opening["limit"], self._allowance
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
            else:
                processor, wall = allowance.elapsed()
                outer.started = outer.started[0] + processor, outer.started[1] + wall
                self._allowance = outer

    def stop(self) -> None:
        self._allowance = None
        if _HAS_ALARM and not self._uses_thread:
            signal.setitimer(signal.ITIMER_REAL, 0)
        elif self._process == _UNMOCKED[1]():
            # A look that is under way ends first.
            with self._looking:
                pass

    def disarm(self) -> None:
        """Switches the last resort off, before the worker forks or waits."""
        self._armed = (0.0, 0.0)
        faulthandler.cancel_dump_traceback_later()

    def _arm(self, seconds: float) -> None:
        """A loop in C handles no signal. As a last resort, faulthandler then writes the stack and ends the process.

        Starting its thread takes longer than a quick test, so one serves the cases that follow within a moment.
        """
        now, (then, span) = wall_time(), self._armed
        if span != seconds or not 0 <= now - then < _MOMENT:
            self._armed = (now, seconds)
            faulthandler.dump_traceback_later(seconds + 0.5 + _MOMENT, file=self.dump, exit=True)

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
        processor, wall = allowance.elapsed()
        used = max(processor / allowance.seconds, wall / allowance.wall)
        stack = [each for each, _ in walk_stack(frame)] if frame else []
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
