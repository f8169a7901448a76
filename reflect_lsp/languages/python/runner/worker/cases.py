"""Watches one example, and describes how it ends.

An example has cases: the parameters of a test, or the examples of a docstring.
"""

from __future__ import annotations

import contextlib
import dis
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .auditor import Auditor
from .limits import Watchdog, wall_time
from .project import ProjectView
from .tracing import ALL_CALLS, Footprint, Tracer

ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_OURS = os.path.dirname(__file__)
_RAISE = dis.opmap["RAISE_VARARGS"]
_MOST_SPECTRA = 24
_GRAVITY = {"skipped": 0, "passed": 1, "broken": 2, "blocked": 3, "failed": 4, "hung": 4, "slow": 4}


class ExampleRun:
    """Builds the fields of the host's `Outcome`. `options` are those of its `RunOptions`."""

    def __init__(self, auditor: Auditor, watchdog: Watchdog, options: dict[str, Any]) -> None:
        self.project, self.auditor = auditor.project, auditor
        self.tracer = Tracer(self.project, options["trace"], options["is_thorough"])
        self.footprint = auditor.footprint = self.tracer.footprint
        self._watchdog, self._options = watchdog, options
        self._outcome: dict[str, Any] = {"seconds": 0.0, "failures": 0, "spectra": []}
        self._verdict: dict[str, Any] = {"status": "skipped"}
        self._case_started = 0.0
        self._modules = len(sys.modules)

    @property
    def is_over(self) -> bool:
        """It is true when further cases are not worth running."""
        return bool(self._watchdog.status or (self._options["stops_early"] and self._outcome["failures"]))

    def attempt(self, action: Callable[[], object], patience: int = 1) -> BaseException | None:
        """Runs one case, and returns what it raised."""
        self.auditor.obstacle = None
        self._case_started = wall_time()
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
            self._outcome["seconds"] = max(self._outcome["seconds"], wall_time() - self._case_started)
        return None

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[Footprint]:
        """Marks work that later tests share. It is traced to its end, and its time does not count as this case's."""
        shared, started, calls_left = Footprint(), wall_time(), self.tracer.calls_left
        self.tracer.calls_left = ALL_CALLS
        try:
            with self._watchdog.watching(self.project.opening["patience"]):
                yield shared
        finally:
            shared.add(self.footprint)
            self.tracer.calls_left = calls_left
            self._case_started += wall_time() - started

    def passed(self, **details: Any) -> None:
        if self._watchdog.status:
            self.failed(None)
            return
        self._note_lines(passed=True)
        self._conclude({**details, "status": "passed"})

    def failed(self, error: BaseException | None, **details: Any) -> None:
        # pytest cancels the last resort after a failure, so the next case has to arm it anew.
        self._watchdog.disarm()
        self._note_lines(passed=False)
        self._outcome["failures"] += 1
        self._conclude({"call": self.tracer.last_call, **details, **self.describe(error)})

    def ended(self, error: BaseException | None, **details: Any) -> None:
        if error is None:
            self.passed(**details)
        else:
            self.failed(error, **details)

    def broken(self, message: str) -> None:
        self._conclude({"status": "broken", "message": clipped(message, 300)})

    def _conclude(self, verdict: dict[str, Any]) -> None:
        """The outcome describes the first of the gravest cases."""
        self._verdict = max(self._verdict, verdict, key=lambda each: _GRAVITY[each["status"]])

    def describe(self, error: BaseException | None) -> dict[str, Any]:
        if self._watchdog.status:
            frames = own_frames(self.project, self._watchdog.frames)
            return {"status": self._watchdog.status, "frames": frames}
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
            "frames": own_frames(self.project, frames),
        }

    def _note_lines(self, passed: bool) -> None:
        spectra = self._outcome["spectra"]
        if self.tracer.lines and sum(other == passed for other, _ in spectra) < _MOST_SPECTRA:
            spectra.append((passed, sorted(self.tracer.lines)))


def own_frames(project: ProjectView, frames: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
    """Returns the project's frames. Of a deep recursion, it keeps both ends."""
    own = [(path, line) for name, line in frames if (path := project.relative(name))]
    return own if len(own) <= 30 else own[:10] + own[-20:]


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
