"""Which functions and lines of the project run, and with what arguments.

Nearly all calls are a library's, so those must cost next to nothing. From Python 3.12 on, `sys.monitoring` stops
reporting a library's function after its first call.
"""

from __future__ import annotations

import inspect
import itertools
import math
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from .project import ProjectView, is_function

SNIPPET = "<example>"
"""The file name of a doctest, a witness or a script."""
ALL_CALLS = 200_000_000
"""Tracing this many takes about a minute."""
_USUAL_CALLS = 1_000_000
_MOST_SAMPLES = 6
_MOST_LINES = 100_000
_MOST_MONITORED = 20_000
_RESUMED = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SCALARS = (type(None), bool, int, float, str, bytes)
_TOOL = 4
"""Python reserves no use for this monitoring id."""

_running: Tracer | None = None
_libraries: set[object] = set()
"""Holds their modules' `__file__`. Asking a frame for its code instead would raise an audit event for each call."""


class Footprint:
    """What a run has used. The host's `Outcome` describes these fields."""

    def __init__(self) -> None:
        # They are held by id, since hashing a code object reads all of it.
        self.codes: dict[int, CodeType] = {}
        self.files: set[str] = set()
        self.unset: set[str] = set()
        self.partial = False
        self.spawns = False

    def add(self, other: Footprint) -> None:
        self.codes.update(other.codes)
        self.files |= other.files
        self.unset |= other.unset
        self.partial |= other.partial
        self.spawns |= other.spawns


class _Monitor:
    """Tells the running tracer of the project's calls, in every thread."""

    def __init__(self) -> None:
        self._api: Any = getattr(sys, "monitoring", None)
        self._is_on = False
        self._calls = 0

    def start(self, project: ProjectView) -> bool:
        """Returns False where Python has no monitoring."""
        api = self._api
        if api and not self._is_on and api.get_tool(_TOOL) is None:
            self._project, self._is_on = project, True
            api.use_tool_id(_TOOL, "reflect-lsp")
            for event in (api.events.PY_START, api.events.PY_RESUME):
                api.register_callback(_TOOL, event, self._on_call)
            api.set_events(_TOOL, api.events.PY_START | api.events.PY_RESUME)
        if self._calls > _MOST_MONITORED:
            api.restart_events()
        self._calls = 0
        return self._is_on

    def _on_call(self, code: CodeType, _offset: int) -> object:
        if self._project.relative(code.co_filename) is None:
            return self._api.DISABLE
        if _running:
            _running.footprint.codes[id(code)] = code
        # A case with very many calls hears of each function once more, and the next case has to restart them all.
        self._calls += 1
        return self._api.DISABLE if self._calls > _MOST_MONITORED else None


_MONITOR = _Monitor()


class Tracer:
    def __init__(self, project: ProjectView, mode: str, is_thorough: bool) -> None:
        self.footprint = Footprint()
        self.follows_lines = mode == "lines"
        self.lines: set[int] = set()
        self.samples: dict[int, list[str]] = {}
        self.last_call = ""
        """It is the latest call from a test into the product, until the case fails."""
        self.has_failed: Callable[[], bool] = lambda: False
        self.calls_left = ALL_CALLS if is_thorough else _USUAL_CALLS
        """Tracing makes each call several times as slow, so a very long run goes on without it."""
        self.is_monitored = False
        self._project = project
        self._mode = mode

    def start(self) -> None:
        global _running
        self.lines, self._lines_left = set(), _MOST_LINES
        if self._mode != "off":
            _running = self
            self.is_monitored = not self.follows_lines and _MONITOR.start(self._project)
            if not self.is_monitored:
                threading.settrace(_on_call_in_a_thread)
                sys.settrace(self.on_call)

    def stop(self) -> None:
        global _running
        if _running is self and not self.is_monitored:
            # The code may have set a tracer of its own, or overflowed the stack in ours, which Python then drops.
            self.footprint.partial |= self.calls_left <= 0 or sys.gettrace() != self.on_call
            sys.settrace(None)
        _running = None

    def on_call(self, frame: FrameType, _event: str, _argument: object) -> Any:
        self.calls_left -= 1
        if self.calls_left < 0:
            sys.settrace(None)
        module = frame.f_globals.get("__file__")
        if module in _libraries:
            return None
        code, codes = frame.f_code, self.footprint.codes
        is_new, relative = id(code) not in codes, self._project.relative
        if is_new and isinstance(module, str) and not (relative(module) or relative(code.co_filename)):
            _libraries.add(module)
            return None
        codes[id(code)] = code
        if not self.follows_lines or self._lines_left < 0:
            return None
        is_watched = relative(code.co_filename) == self._project.target
        is_resumed = not is_new and code.co_flags & _RESUMED
        if self._project.is_product(code.co_filename) and is_function(code) and not is_resumed:
            self._note_arguments(frame, code, is_watched)
        return self._on_line if is_watched else None

    def _note_arguments(self, frame: FrameType, code: CodeType, is_watched: bool) -> None:
        project, caller = self._project, frame.f_back.f_code.co_filename if frame.f_back else ""
        # A framework calls the product too, and that says little of what the test did.
        is_from_a_test = caller == SNIPPET or (project.relative(caller) and not project.is_product(caller))
        is_sampled = is_watched and len(self.samples.get(code.co_firstlineno, ())) < _MOST_SAMPLES
        if not (is_from_a_test or is_sampled):
            return
        names, values = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], frame.f_locals
        texts = {n: _literal(values[n]) for n in names if n in values and n not in ("self", "cls")}
        if is_from_a_test and not self.has_failed():
            self.last_call = f"{code.co_name}({', '.join(text or name for name, text in texts.items())})"
        if is_sampled:
            sample = ", ".join(f"{name}={text}" for name, text in texts.items() if text)
            self.samples.setdefault(code.co_firstlineno, []).append(sample)

    def _on_line(self, frame: FrameType, event: str, _argument: object) -> Any:
        if event == "line":
            self.lines.add(frame.f_lineno)
        self._lines_left -= 1
        if self._lines_left < 0:
            frame.f_trace_lines = False
        return self._on_line


def _on_call_in_a_thread(frame: FrameType, event: str, argument: object) -> Any:
    """A thread can outlive the test that started it, as a test client's does, and then works for the next."""
    tracer = _running
    if tracer and not tracer.is_monitored and tracer.calls_left > 0:
        return tracer.on_call(frame, event, argument)
    return None


def _literal(value: object) -> str | None:
    """Returns source for a small value of built-in types alone. It runs none of the project's code."""
    parts: list[Any] = [value]
    room = 80
    while parts:
        part = parts.pop()
        kind = type(part)
        is_long = (kind is int and part.bit_length() > 200) or (kind in (str, bytes) and len(part) > 200)
        if kind in (list, tuple, set, dict):
            room -= len(part)
            if room < 0:
                return None
            parts.extend(itertools.chain(part, part.values()) if kind is dict else part)
        elif kind not in _SCALARS or is_long or (kind is float and not math.isfinite(part)):
            return None
    return repr(value)
