"""Time and memory limits. They turn an endless loop into a result that says where it was."""

from __future__ import annotations

import contextlib
import dis
import faulthandler
import signal
import sys
import time
from collections.abc import Callable, Iterator
from itertools import takewhile
from types import FrameType
from typing import IO

from .project import ProjectView
from .tickers import SignalTicker, ThreadTicker

# Out of the reach of a test that mocks the clock. freezegun also replaces a module's own names for it.
_CLOCKS = (time.process_time, time.monotonic)
_BY_SIGNAL, _BY_THREAD = SignalTicker(), ThreadTicker()
_MOMENT = 0.15


def processor_time() -> float:
    return _CLOCKS[0]()


def wall_time() -> float:
    return _CLOCKS[1]()


def _is_not_importing(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith("<frozen importlib")


def limit_resources(megabytes: int) -> None:
    if sys.platform == "win32":
        return
    import resource

    # Unlike the address space, the data limit leaves out what threads and libraries only reserve.
    memory = resource.RLIMIT_DATA if sys.platform == "linux" else resource.RLIMIT_AS
    for kind, most in ((memory, megabytes * 2**20), (resource.RLIMIT_CORE, 0)):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(kind, (most, most))


class LastResort:
    """A loop in C handles no signal. A thread of faulthandler's then writes the stack and ends the process.

    Starting that thread takes longer than a quick test, so one serves the cases that follow within a moment.
    """

    def __init__(self, dump: IO[bytes]) -> None:
        self._dump = dump
        self._armed = (0.0, 0.0)

    def arm(self, seconds: float) -> None:
        now, (then, span) = wall_time(), self._armed
        if span != seconds or not 0 <= now - then < _MOMENT:
            self._armed = (now, seconds)
            faulthandler.dump_traceback_later(seconds + _MOMENT, file=self._dump, exit=True)

    def disarm(self) -> None:
        """Before the worker forks or waits."""
        self._armed = (0.0, 0.0)
        faulthandler.cancel_dump_traceback_later()


class Watchdog:
    """Looks at the stack a few times a second, to tell one call that is stuck from a long run of calls."""

    def __init__(
        self, project: ProjectView, last_resort: LastResort, limit: float, seconds: float | None
    ) -> None:
        self.stuck: list[tuple[str, int]] = []
        """Where earlier examples hung. The next is not given the whole limit in those functions."""
        self.on_long_run: Callable[[], None] = lambda: None
        self.traced_seconds = 0.4
        self.verdict: str | None = None
        self.frames: list[tuple[str, int]] = []
        self.seconds = min(seconds or limit, limit)
        self.limit = limit
        self.last_resort = last_resort
        self._project = project
        ticker = _BY_THREAD if project.intercepts_calls else _BY_SIGNAL
        self._ticker = ticker if hasattr(signal, "setitimer") else None
        # A short limit counts processor time, so that a busy machine does not change the result.
        self._wall = min(limit, 5 * self.seconds + 1)
        self._interval = min(0.2, self.seconds / 4)
        self._since: dict[FrameType, float] = {}
        self._started = (0.0, 0.0)
        self._patience = 1

    @contextlib.contextmanager
    def watching(self, patience: int) -> Iterator[None]:
        self.verdict, self._patience = None, patience
        self._started = processor_time(), wall_time()
        self._arm(1 if self._ticker else patience)
        if self._ticker:
            self._ticker.start(self._look, self._interval)
        try:
            yield
        finally:
            if self._ticker:
                self._ticker.stop()
            self._since = {}

    @contextlib.contextmanager
    def apart(self, patience: int) -> Iterator[None]:
        """Work that is done for many tests, such as making a database, has a limit of its own."""
        before = self.seconds, self._wall, self._patience, self._since, self._started
        began = processor_time(), wall_time()
        self.seconds, self._wall, self._patience, self._since = self.limit, self.limit, patience, {}
        self._started = began
        self._arm(1 if self._ticker else patience)
        try:
            yield
        finally:
            started = before[-1]
            self._started = started[0] + processor_time() - began[0], started[1] + wall_time() - began[1]
            self.seconds, self._wall, self._patience, self._since = before[:-1]

    def _arm(self, patience: int = 1) -> None:
        self.last_resort.arm(self._wall * patience + 0.5)

    def _has_hung_before(self, frame: FrameType) -> bool:
        path = self._project.relative(frame.f_code.co_filename)
        lines = [line for file, line in self.stuck if file == path]
        return bool(lines) and any(line in lines for _, line in dis.findlinestarts(frame.f_code))

    def _look(self, frame: FrameType | None) -> bool:
        """True when time is up."""
        if self.verdict:
            return True
        self._arm()
        processor, wall = processor_time() - self._started[0], wall_time() - self._started[1]
        used = max(processor / self.seconds, wall / self._wall)
        stack = []
        while frame is not None:
            stack.append(frame)
            frame = frame.f_back
        # Code that waits for a large library to be imported is not stuck.
        own = takewhile(_is_not_importing, stack) if self._patience > 1 else stack
        product = [frame for frame in own if self._project.is_product(frame.f_code.co_filename)]
        self._since = {frame: self._since.get(frame, used) for frame in product}
        age = used - min(self._since.values(), default=used)
        seen = any(map(self._has_hung_before, product))
        if processor >= min(self.traced_seconds, self.seconds / 2):
            self.on_long_run()
        lasted = used if self._patience == 1 else age
        if (used >= 1 and lasted >= 0.7) or (seen and lasted * self.seconds >= 0.5):
            self.verdict = "hung"
            # The innermost call that has lasted holds the loop. Deeper ones come and go.
            ages = [used - self._since.get(frame, used) for frame in stack]
            stack = stack[next(index for index, each in enumerate(ages) if each >= age / 2) :]
        elif used >= self._patience:
            self.verdict = "slow"
        else:
            return False
        self.frames = [(frame.f_code.co_filename, frame.f_lineno or 0) for frame in reversed(stack)]
        return True
