"""One example under watch. It has cases: the parameters of a test, or the examples of a docstring."""

from __future__ import annotations

import contextlib
import dis
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any

from .auditor import Auditor
from .limits import Watchdog, processor_time, wall_time
from .project import ProjectView
from .tracing import Tracer
from .values import clipped

_OURS = os.path.dirname(__file__)
_RAISE = dis.opmap["RAISE_VARARGS"]
_MOST_SPECTRA = 24
_SET_UP_PATIENCE = 6


class SharedSetUp:
    """What ran to make something that several tests use."""

    def __init__(self) -> None:
        self.codes: dict[int, CodeType] = {}
        self.files: set[str] = set()
        self.partial = False


class Trial:
    def __init__(self, project: ProjectView, auditor: Auditor, watchdog: Watchdog, trace: str) -> None:
        self.project = project
        self.auditor = auditor
        self.tracer = Tracer(project, trace)
        self.stop_early = False
        self.beat: Callable[[], None] = lambda: None
        self.watchdog = watchdog
        self._trace = trace
        self.is_close = trace == "lines"
        self._outcome: dict[str, Any] = {"status": "skipped", "seconds": 0.0, "failures": 0, "spectra": []}
        self.files: set[str] = set()
        self._shared_seconds = 0.0
        self._began = processor_time()
        self._modules = len(sys.modules)
        watchdog.on_long_run = self.tracer.give_up

    @property
    def over(self) -> bool:
        """True when further cases are not worth running."""
        return bool(self.watchdog.verdict) or (self.stop_early and self._outcome["failures"] > 0)

    def attempt(self, action: Callable[[], object], patience: int = 1) -> BaseException | None:
        """Runs one case, and gives what it raised."""
        self.auditor.reset()
        self.beat()
        started, self._shared_seconds = wall_time(), 0.0
        # Thousands of quick cases are a long run too.
        is_long = self._trace == "calls" and processor_time() - self._began > self.watchdog.traced_seconds
        try:
            with self.watchdog.watching(patience):
                self.tracer.start()
                if is_long:
                    self.tracer.give_up()
                try:
                    action()
                finally:
                    self.tracer.stop()
        except BaseException as error:
            return error
        finally:
            self.auditor.forbid_effects = False
            self._note_inputs()
            seconds = wall_time() - started - self._shared_seconds
            self._outcome["seconds"] = max(self._outcome["seconds"], seconds)
        return None

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[SharedSetUp]:
        """Within a case, work that later tests share. Its time does not count as this one's."""
        shared, started, before = SharedSetUp(), wall_time(), self._shared_seconds
        try:
            with self.watchdog.apart(_SET_UP_PATIENCE), self.tracer.patiently():
                yield shared
        finally:
            shared.codes, shared.files = self.tracer.codes(), set(self.auditor.inputs.files)
            shared.partial, self._shared_seconds = self.tracer.partial, before + wall_time() - started

    def rests_on(self, shared: SharedSetUp) -> None:
        self.tracer.include(shared.codes)
        self.files |= shared.files
        self.tracer.partial |= shared.partial

    def passed(self, **details: Any) -> None:
        if self.watchdog.verdict:
            self.failed(None)
            return
        self._note_lines(True)
        if self._outcome["status"] == "skipped":
            self._outcome.update(details, status="passed")

    def failed(self, error: BaseException | None, **details: Any) -> None:
        # pytest cancels it after a failure.
        self.watchdog.last_resort.disarm()
        self._note_lines(False)
        self._outcome["failures"] += 1
        if self._outcome["status"] in ("skipped", "passed", "broken", "blocked"):
            described = {"call": self.tracer.last_call, **details, **self.describe(error)}
            if described["status"] != "blocked" or self._outcome["status"] != "blocked":
                self._outcome.update(described)

    def broken(self, message: str) -> None:
        if self._outcome["status"] in ("skipped", "passed"):
            self._outcome.update(status="broken", message=clipped(message, 300))

    def describe(self, error: BaseException | None) -> dict[str, Any]:
        verdict = self.watchdog.verdict
        if verdict:
            frames = own_frames(self.project, self.watchdog.frames)
            return {"status": verdict, "frames": frames, "message": "", "error": ""}
        obstacle, unset = self.auditor.explain(error), sorted(self.auditor.inputs.unset)
        if obstacle:
            return {**obstacle, "frames": self._raised(error)["frames"] if error else []}
        if error is None:
            return {"status": "failed", "message": "", "unset": unset}
        return {"status": "failed", "unset": unset, **self._raised(error)}

    def outcome(self) -> dict[str, Any]:
        imported = self.project.loaded_files() if len(sys.modules) != self._modules else set()
        traced = {
            "reach": self.tracer.reach(),
            "samples": self.tracer.samples[:60],
            "partial": self.tracer.partial,
        }
        return {**self._outcome, **traced, "files": sorted(self.files | imported)}

    def _note_inputs(self) -> None:
        inputs = self.auditor.inputs
        self.files |= inputs.files
        self._outcome["unset"] = sorted({*self._outcome.get("unset", ()), *inputs.unset})
        # What a fork runs is traced in its own memory.
        self.tracer.partial |= inputs.has_forked and self._trace != "off"
        if inputs.has_spawned:
            self._outcome["spawns"] = True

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
        spectrum, spectra = [passed, sorted(self.tracer.lines)], self._outcome["spectra"]
        room = sum(other[0] == passed for other in spectra) < _MOST_SPECTRA
        if self._trace == "lines" and self.tracer.lines and room:
            spectra.append(spectrum)


def summary(error: BaseException) -> str:
    """The class and the first line of the message."""
    lines = [line for line in traceback.format_exception_only(type(error), error) if line[:1] != " "]
    return clipped(lines[0].strip().partition("\n")[0] if lines else type(error).__name__, 300)


def own_frames(project: ProjectView, frames: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
    """The project's frames. Of a deep recursion, both ends."""
    own = [(path, line) for name, line in frames for path in [project.relative(name)] if path]
    return own if len(own) <= 30 else own[:10] + own[-20:]
