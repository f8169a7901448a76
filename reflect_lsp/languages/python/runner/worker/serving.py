"""The worker's loop: load once, then fork for each request. Requests and replies are lines of JSON."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import json
import os
import re
import select
import signal
import sys
import tempfile
import threading
import warnings
from importlib import import_module
from typing import Any

from .auditor import Auditor
from .calls import run_call, run_witness
from .doctests import run_doctest
from .limits import LastResort, Watchdog, limit_resources, wall_time
from .project import ProjectView
from .scripts import run_script
from .trial import Trial, own_frames, summary

_RUNNERS = {
    "doctest": run_doctest,
    "witness": run_witness,
    "call": run_call,
    "script": run_script,
}
_SUITES = {
    "pytest": (".pytests", "PytestSuite"),
    "django": (".djangos", "DjangoSuite"),
    "unittest": (".unittests", "UnittestSuite"),
}
_DUMPED_FRAME = re.compile(r'File "(.*)", line (\d+)')
_FINISHED = 77
_ATOMIC = 4096
"""Bytes that a pipe takes at once, if it takes any."""
# What runs on import bears on every result, so it is traced for as long as can be afforded.
_LOADING = {"trace": "calls", "traced_seconds": 60}
_USUALLY, _WHILE_LOADING = gc.get_threshold()[0], 100_003
"""Objects between two collections of garbage. Nearly all that importing makes stays alive."""


class Worker:
    def __init__(self) -> None:
        self._requests = os.fdopen(os.dup(0), "rb")
        self._replies = os.fdopen(os.dup(1), "wb")
        # Whatever the code prints or reads meets the null device, never the protocol.
        null = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(null, stream)
        self._opening = json.loads(self._requests.readline())
        self._project = ProjectView(self._opening)
        self._auditor = Auditor(self._project)
        self._dump = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._last_resort = LastResort(self._dump)
        self._speaker = os.getpid()
        self._spoke = wall_time()
        self._suite: Any = None
        self._uncollected: dict[str, dict[str, Any]] = {}
        self._module: dict[str, Any] = {}
        self._collecting = self._trial(_LOADING)

    def start(self) -> None:
        limit_resources(self._opening["megabytes"])
        self._project.lay(self._opening["laid"])
        self._project.install()
        if self._project.tests:
            error = self._collecting.attempt(self._collect, self._opening["patience"])
            cause = self._collecting.describe(error)
            self._uncollected = dict.fromkeys(self._project.tests, cause)
            if self._suite is not None and error is None:
                self._uncollected = self._suite.uncollected
            self._suite = None
        self._serve()

    def _collect(self) -> None:
        # Tracing pytest's own start would double it, and reach none of the project.
        self._collecting.tracer.stop()
        module, name = _SUITES[self._project.suite["runner"]]
        self._suite = getattr(import_module(module, __package__), name)(self._project, self._collecting)
        self._suite.collect(self._serve)

    def _serve(self) -> None:
        self._collecting.tracer.stop()
        files, unset = set(self._auditor.inputs.files), set(self._auditor.inputs.unset)
        importing = self._trial(_LOADING)
        error = importing.attempt(self._import_target, self._opening["patience"] if self._is_django else 1)
        self._last_resort.disarm()
        if error is None:
            importing.passed()
        else:
            importing.failed(error)
        self._module = importing.outcome()
        reach = self._collecting.tracer.reach()
        for path, lines in self._module["reach"].items():
            reach[path] = reach.get(path, []) + lines
        uncollected = self._suite.uncollected if self._suite else self._uncollected
        tests: dict[str, list[str]] = {path: [] for path in self._project.tests if path not in uncollected}
        for name in self._suite.items if self._suite else ():
            tests.get(name.partition("::")[0], []).append(name)
        files.update(self._module["files"], self._project.loaded_files())
        partial = self._collecting.tracer.partial or importing.tracer.partial
        loaded = {"tests": tests, "uncollected": uncollected, "reach": reach, "files": sorted(files)}
        unset |= self._auditor.inputs.unset
        self._send({"loaded": {**loaded, "module": self._module, "partial": partial, "unset": sorted(unset)}})
        # A collection in a fork would copy every page that it looks at.
        gc.freeze()
        if gc.get_threshold()[0] == _WHILE_LOADING:
            gc.set_threshold(_USUALLY)
        for line in self._requests:
            self._answer(json.loads(line))
        os._exit(0)

    @property
    def _is_django(self) -> bool:
        return bool(self._project.suite["django_settings"] or "DJANGO_SETTINGS_MODULE" in os.environ)

    def _import_target(self) -> None:
        if not self._opening["imports"]:
            return
        try:
            if self._is_django:
                import_module(".djangos", __package__).set_up(self._project)
        except Exception as error:
            # A module that needs no Django can do without it.
            try:
                self._project.import_target()
            except Exception:
                raise error from None
        self._project.import_target()

    def _answer(self, request: dict[str, Any]) -> None:
        if request["patch"]:
            self._project.index_functions()
        # A fork loses the threads that importing started. Trials of edits are too many to load anew for each.
        can_fork = self._opening["forks"] and hasattr(os, "fork")
        if not can_fork or (threading.active_count() > 1 and not request["patch"]):
            self._run(request)
            self._send({"warm": False})
            os._exit(0)
        self._dump.seek(0)
        self._dump.truncate()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            child = os.fork()
        if child == 0:
            self._speaker = os.getpid()
            try:
                self._run(request)
            except Exception as error:
                self._send(
                    {"outcome": {"status": "blocked", "message": f"the runner failed: {summary(error)}"}}
                )
            finally:
                os._exit(_FINISHED)
        status = os.waitpid(child, 0)[1]
        if not os.WIFEXITED(status) or os.WEXITSTATUS(status) != _FINISHED:
            self._send({"outcome": self._post_mortem(status)})
        self._send({"warm": True})

    def _run(self, request: dict[str, Any]) -> None:
        self._run_examples(request)
        # All else that tests leave behind goes with the sandbox.
        if self._suite and (self._project.ports or self._project.sockets or not self._project.sandboxed):
            self._trial({"trace": "off"}).attempt(self._suite.finish)

    def _run_examples(self, request: dict[str, Any]) -> None:
        faulthandler.enable(self._dump, all_threads=False)
        if request["patch"]:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    self._project.swap(request["patch"])
            except (SyntaxError, ValueError) as error:
                self._send({"outcome": {"status": "broken", "message": summary(error)}})
                return
        examples, statuses = request["examples"], request["so_far"]
        for index, example in enumerate(examples):
            trial = self._trial(request)
            trial.stop_early = request["failures"] == 1
            if example["kind"] == "test" and self._suite and example["name"] in self._suite.items:
                following = examples[index + 1]["name"] if index + 1 < len(examples) else None
                patience = 1 if example["was_quick"] or request["seconds"] else self._opening["patience"]
                self._suite.run(trial, example["name"], following, patience)
            elif example["kind"] != "test" and self._project.module:
                _RUNNERS[example["kind"]](trial, example["name"], example["text"])
            else:
                trial.broken("it could not be loaded")
            outcome = trial.outcome()
            self._send({"outcome": outcome})
            statuses.append(outcome["status"])
            failures = (
                sum(status not in ("passed", "skipped") for status in statuses) if request["failures"] else 0
            )
            # What was interrupted or ran out of memory leaves this process unfit for the rest.
            if trial.over or outcome.get("error") == "MemoryError" or failures >= (request["failures"] or 1):
                return

    def _trial(self, request: dict[str, Any]) -> Trial:
        watchdog = Watchdog(self._project, self._last_resort, self._opening["limit"], request.get("seconds"))
        watchdog.stuck = request.get("stuck", [])
        watchdog.traced_seconds = request.get("traced_seconds", watchdog.traced_seconds)
        trial = Trial(self._project, self._auditor, watchdog, request["trace"])
        trial.beat = self._beat
        return trial

    def _post_mortem(self, status: int) -> dict[str, Any]:
        """The outcome of an example that ended its process, from the stack that was left behind."""
        self._dump.seek(0)
        dump = (self._dump.read(200_000) or b"").decode(errors="replace")
        main_thread = dump.strip().rpartition("\n\n")[2] if dump.startswith("Timeout") else dump
        places = [(name, int(line)) for name, line in reversed(_DUMPED_FRAME.findall(main_thread))]
        outcome = {"frames": own_frames(self._project, places), "partial": True, "failures": 1}
        if dump.startswith("Timeout"):
            is_stuck = any(self._project.is_product(name) for name, _ in places)
            return {**outcome, "status": "hung" if is_stuck else "slow"}
        how = f"exit code {os.WEXITSTATUS(status)}"
        if os.WIFSIGNALED(status):
            how = signal.strsignal(os.WTERMSIG(status)) or "a signal"
        message = f"it ended the interpreter ({how})"
        return {**outcome, "status": "failed" if outcome["frames"] else "blocked", "message": message}

    def _beat(self) -> None:
        """A test with thousands of parameters is silent for long, and must not be taken for dead."""
        if wall_time() - self._spoke > 5:
            self._send(None)

    def _send(self, reply: dict[str, Any] | None) -> None:
        if os.getpid() != self._speaker:
            # The code under review forked, and its child has returned into ours.
            os._exit(0)
        self._spoke = wall_time()
        line = b"\n" + _encode(reply).encode() + b"\n"
        # To wait for a busy reader is not to hang.
        if len(line) > _ATOMIC or sys.platform != "linux" or not _select([], [self._replies], [], 0)[1]:
            self._last_resort.disarm()
        self._replies.write(line)
        self._replies.flush()


# Bound now, since a test may mock `json.dumps`.
_encode, _select = json.JSONEncoder().encode, select.select


def main() -> None:
    gc.set_threshold(_WHILE_LOADING)
    sys.argv[:] = ["reflect-lsp"]
    os.environ["COVERAGE_FILE"] = os.path.join(tempfile.gettempdir(), "coverage")
    os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = os.path.join(tempfile.gettempdir(), "hypothesis")
    with contextlib.suppress(BrokenPipeError):
        Worker().start()
