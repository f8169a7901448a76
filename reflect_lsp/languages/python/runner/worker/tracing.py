"""Which functions and lines of the project run, and with what arguments.

Nearly all calls are a library's, so those must cost next to nothing. From Python 3.12 on, `sys.monitoring` stops
reporting a library's function after its first call.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from .project import ProjectView, is_function
from .values import literal

_EXAMPLES = ("<witness>", "<doctest>", "<script>")
_SAMPLES = 6
_MOST_EVENTS = 100_000
_MOST_CALLS = 1_000_000
_RESUMED = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_MOST_REPEATS = 2000
_TOOL = 4
"""Python reserves no use for this one of its ids."""

_running: Tracer | None = None
_libraries: set[object] = set()
"""Their modules' `__file__`. Asking a frame for its code instead would raise an audit event for each call."""


def _in_a_thread(frame: FrameType, event: str, argument: object) -> Any:
    """A thread can outlive the test that started it, as a test client's does, and then works for the next."""
    return _running.hear(frame, event, argument) if _running and not _running.is_monitored else None


class _Monitor:
    """Tells the running tracer of the project's calls, in every thread."""

    def __init__(self) -> None:
        self._api: Any = getattr(sys, "monitoring", None)
        self._is_on = False
        self._muted_for: Tracer | None = None
        self._has_muted = False

    def listen(self, tracer: Tracer, project: ProjectView) -> bool:
        """False where Python has no such means."""
        api = self._api
        if api and not self._is_on and api.get_tool(_TOOL) is None:
            self._project, self._is_on = project, True
            api.use_tool_id(_TOOL, "reflect-lsp")
            for event in (api.events.PY_START, api.events.PY_RESUME):
                api.register_callback(_TOOL, event, self._entered)
            api.set_events(_TOOL, api.events.PY_START | api.events.PY_RESUME)
        if self._has_muted and self._muted_for is not tracer:
            self._has_muted = False
            api.restart_events()
        return self._is_on

    def _entered(self, code: CodeType, _offset: int) -> object:
        if self._project.relative(code.co_filename) is None:
            return self._api.DISABLE
        tracer = _running if _running and _running.is_monitored else None
        if tracer and tracer.has_entered(code):
            return None
        self._muted_for = tracer if not self._has_muted or self._muted_for is tracer else None
        self._has_muted = True
        return self._api.DISABLE


_MONITOR = _Monitor()


class Tracer:
    def __init__(self, project: ProjectView, mode: str) -> None:
        self.lines: set[int] = set()
        self.samples: list[dict[str, Any]] = []
        self.last_call = ""
        """The latest call from a test into the product."""
        self.partial = False
        self.is_monitored = False
        self._project = project
        self._mode = mode
        self.hear = self._call_with_lines if mode == "lines" else self._call
        self._is_patient = False
        self._is_long = False
        self._events = 0
        self._heard = 0
        # By id, since hashing a code object reads all of it. Holding it keeps the id its own.
        self._codes: dict[int, CodeType] = {}
        self._included: dict[int, CodeType] = {}
        self._calls: dict[int, int] = {}
        self._done: set[int] = set()

    def start(self) -> None:
        global _running
        self.lines, self._events, self._is_long = set(), 0, False
        if self._mode != "off":
            _running = self
            self.is_monitored = self._mode == "calls" and _MONITOR.listen(self, self._project)
            if not self.is_monitored:
                threading.settrace(_in_a_thread)
                sys.settrace(self.hear)

    def stop(self) -> None:
        global _running
        if self._mode != "off" and not self.is_monitored:
            # The code set a tracer of its own, or overflowed the stack in ours, which Python then drops.
            self.partial |= _running is self and sys.gettrace() is not self.hear
            sys.settrace(None)
        if self._mode != "off":
            _running = None

    def give_up(self) -> None:
        """Tracing makes each call several times as slow, so a long run of many calls goes on without it."""
        self._is_long = True

    @contextlib.contextmanager
    def patiently(self) -> Iterator[None]:
        """What is set up for many tests is traced to its end, or each of them would be traced in part."""
        before = self._is_patient, self._is_long, self._heard
        self._is_patient = True
        try:
            yield
        finally:
            self._is_patient, self._is_long, self._heard = before

    def codes(self) -> dict[int, CodeType]:
        return dict(self._codes)

    def include(self, codes: dict[int, CodeType]) -> None:
        """Counts code that ran earlier, on this run's behalf."""
        self._included.update(codes)

    def reach(self) -> dict[str, list[int]]:
        found: dict[str, set[int]] = {}
        for code in [*self._codes.values(), *self._included.values()]:
            path = self._project.relative(code.co_filename)
            # Module and class bodies are not functions.
            if path and code.co_flags & inspect.CO_OPTIMIZED:
                found.setdefault(path, set()).add(code.co_firstlineno)
        return {path: sorted(lines) for path, lines in found.items()}

    def has_entered(self, code: CodeType) -> bool:
        """For the monitor. False once more calls of that code are not worth hearing of."""
        if id(code) not in self._done:
            self._note(code, sys._getframe(2))
            return True
        self._heard += 1
        return self._heard < _MOST_REPEATS

    def _call(self, frame: FrameType, _event: str, _argument: object) -> None:
        self._heard += 1
        if self._is_long and not self._is_patient and self._heard > _MOST_CALLS:
            self.partial = True
            self.stop()
        module = frame.f_globals.get("__file__")
        if module in _libraries:
            return
        code = frame.f_code
        if id(code) in self._done:
            return
        if isinstance(module, str) and not any(map(self._project.relative, (module, code.co_filename))):
            _libraries.add(module)
        else:
            self._note(code, frame)

    def _note(self, code: CodeType, frame: FrameType) -> None:
        self._codes[id(code)] = code
        calls = self._calls[id(code)] = self._calls.get(id(code), 0) + 1
        # Inputs are generated only for what needs no instance.
        is_bound = code.co_varnames[:1] == ("self",)
        wanted = is_function(code) and not is_bound and self._project.is_product(code.co_filename)
        if wanted:
            arguments = {name: text for name, text in _arguments(frame).items() if text is not None}
            path = self._project.relative(code.co_filename)
            sample = {"path": path, "line": code.co_firstlineno, "arguments": arguments}
            if arguments and sample not in self.samples:
                self.samples.append(sample)
        if not wanted or calls >= _SAMPLES or code.co_flags & _RESUMED:
            self._done.add(id(code))

    def _call_with_lines(self, frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_globals.get("__file__") in _libraries:
            return self._call(frame, event, argument)
        code, caller = frame.f_code, frame.f_back
        is_new = id(code) not in self._codes
        self._call(frame, event, argument)
        is_product = self._project.is_product
        if self._heard > _MOST_CALLS or self._events > _MOST_EVENTS:
            return None
        # A framework calls the product too, and that says little of what the test did.
        source = caller.f_code.co_filename if caller else ""
        is_from_a_test = source in _EXAMPLES or (self._project.relative(source) and not is_product(source))
        if (
            is_from_a_test
            and is_product(code.co_filename)
            and is_function(code)
            and (is_new or not code.co_flags & _RESUMED)
        ):
            listed = [text or name for name, text in _arguments(frame).items() if name not in ("self", "cls")]
            self.last_call = f"{code.co_name}({', '.join(listed)})"
        return self._line if self._project.relative(code.co_filename) == self._project.target else None

    def _line(self, frame: FrameType, event: str, _argument: object) -> Any:
        self._events += 1
        if event == "line":
            self.lines.add(frame.f_lineno)
        if self._events > _MOST_EVENTS:
            frame.f_trace_lines = False
        return self._line


def _arguments(frame: FrameType) -> dict[str, str | None]:
    code, values = frame.f_code, frame.f_locals
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return {name: literal(values[name]) for name in names if name in values}
