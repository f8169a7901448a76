"""Ways to look at the main thread's stack a few times a second."""

from __future__ import annotations

import _thread
import os
import signal
import sys
import time
from collections.abc import Callable
from types import FrameType

# Out of the reach of a test that mocks them.
_SLEEP = (time.sleep,)
_PID = (os.getpid,)


class OutOfTime(KeyboardInterrupt):
    """pytest, unittest and `except Exception` all let a KeyboardInterrupt through."""


class SignalTicker:
    """It raises OutOfTime in the main thread whenever `look` gives True."""

    def start(self, look: Callable[[FrameType | None], bool], interval: float) -> None:
        def tick(_signal: int, frame: FrameType | None) -> None:
            if look(frame):
                raise OutOfTime

        signal.signal(signal.SIGALRM, tick)
        signal.setitimer(signal.ITIMER_REAL, interval, interval)

    def stop(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)


class ThreadTicker:
    """Sends no signal until time is up. Under a supervisor, one makes even `close` and `fork` fail now and then."""

    def __init__(self) -> None:
        self._look: Callable[[FrameType | None], bool] | None = None
        self._interval = 0.2
        self._process = 0
        self._lock = _thread.allocate_lock()

    def start(self, look: Callable[[FrameType | None], bool], interval: float) -> None:
        signal.signal(signal.SIGALRM, self._interrupt)
        self._look, self._interval = look, interval
        if self._process != _PID[0]():
            self._process, self._lock = _PID[0](), _thread.allocate_lock()
            _thread.start_new_thread(self._tick, (_thread.get_ident(),))

    def stop(self) -> None:
        self._look = None
        # A look that is under way ends first. A fork has no thread that could end one.
        if self._process == _PID[0]():
            with self._lock:
                pass

    def _tick(self, main: int) -> None:
        while True:
            _SLEEP[0](self._interval)
            with self._lock:
                look = self._look
                if look and look(sys._current_frames().get(main)):
                    signal.pthread_kill(main, signal.SIGALRM)

    def _interrupt(self, _signal: int, _frame: FrameType | None) -> None:
        if self._look:
            raise OutOfTime
