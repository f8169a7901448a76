"""The worker's loop: it loads once, then forks for each request. Requests and replies are lines of JSON."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import json
import os
import re
import signal
import sys
import tempfile
import threading
import types
import unittest.case
import warnings
from importlib import import_module
from typing import Any

from .auditor import Auditor
from .cases import ExampleRun, Watchdog, limit_memory, summary
from .project import ProjectView
from .unittests import DjangoCollector, UnittestCollector, set_up_django

_DUMPED_FRAME = re.compile(r'File "(.*)", line (\d+)')
_FINISHED = 77
_USUAL_THRESHOLD, _LOADING_THRESHOLD = gc.get_threshold()[0], 100_003
"""They count the objects between two collections of garbage. Nearly all that importing makes stays alive."""
# It is bound now, since a test may mock `json.dumps`.
_encode = json.JSONEncoder().encode


class WorkerLoop:
    def __init__(self) -> None:
        self._requests = os.fdopen(os.dup(0), "rb")
        self._replies = os.fdopen(os.dup(1), "wb")
        # Whatever the code prints or reads meets the null device, never the protocol.
        null = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(null, stream)
        self._opening = json.loads(self._requests.readline())
        self._project = ProjectView(self._opening)
        self._auditor, self._watchdog = Auditor(self._project), Watchdog(self._project)
        self._replying_process = os.getpid()
        self._collector: Any = None
        self._uncollected: dict[str, dict[str, Any]] = {}

    def start(self) -> None:
        limit_memory(self._opening["megabytes"])
        self._project.install()
        self._collecting = self._new_run(self._opening["loading"])
        if self._project.tests:
            error = self._collecting.attempt(self._collect, self._opening["patience"])
            if error is not None:
                self._uncollected = dict.fromkeys(self._project.tests, self._collecting.describe(error))
            self._collector = None
        self._serve()

    def _new_run(self, options: dict[str, Any]) -> ExampleRun:
        return ExampleRun(self._auditor, self._watchdog, options, self._send)

    def _collect(self) -> None:
        # Tracing pytest's own start would double it, and reach none of the project.
        self._collecting.tracer.stop()
        # unittest's diff of two long lists can take minutes, and only their values are reported.
        vars(unittest.case).update(difflib=types.SimpleNamespace(ndiff=lambda *_: ()))
        runner = self._project.suite["runner"]
        kind = DjangoCollector if runner == "django" else UnittestCollector
        # A project may not have pytest.
        kind = import_module(".pytests", __package__).PytestCollector if runner == "pytest" else kind
        self._collector = kind(self._collecting, self._uncollected)
        self._collector.collect(self._serve)

    def _serve(self) -> None:
        """It never returns, and a collector calls it in the middle of its work."""
        self._collecting.tracer.stop()
        self._watchdog.stop()
        loading = self._new_run(self._opening["loading"])
        settings = self._project.suite["django_settings"] or os.environ.get("DJANGO_SETTINGS_MODULE", "")
        patience = self._opening["patience"] if settings else 1
        loading.ended(loading.attempt(lambda: self._import_target(loading, settings), patience))
        loading.footprint.add(self._collecting.footprint)
        loading.footprint.files.update(self._project.loaded_modules())
        tests: dict[str, list[str]] = {path: [] for path in self._project.tests.difference(self._uncollected)}
        for name in self._collector.items if self._collector else ():
            tests.get(name.partition("::")[0], []).append(name)
        loaded = {"module": loading.outcome(), "tests": tests, "uncollected": self._uncollected}
        self._send({"loaded": loaded})
        # A collection in a fork would copy every page that it looks at.
        gc.freeze()
        if gc.get_threshold()[0] == _LOADING_THRESHOLD:
            gc.set_threshold(_USUAL_THRESHOLD)
        for line in self._requests:
            self._answer(json.loads(line))
        os._exit(0)

    def _import_target(self, loading: ExampleRun, django_settings: str) -> None:
        if not self._opening["imports"]:
            return
        # Importing doctest is slow, and only a worker with a module needs it.
        with loading.setting_up():
            self._snippets = import_module(".snippets", __package__)
        try:
            if django_settings:
                set_up_django(self._project, django_settings)
        except Exception as error:
            # A module that needs no Django can do without it.
            try:
                self._project.import_target()
            except Exception:
                raise error from None
        self._project.import_target()

    def _answer(self, request: dict[str, Any]) -> None:
        if request["swap"]:
            # They are searched for once, and not in each fork.
            _ = self._project.live_functions
        # A fork loses the threads that importing started. Edits are too many to load anew for each.
        can_fork = self._opening["forks"] and hasattr(os, "fork")
        if not can_fork or (threading.active_count() > 1 and not request["swap"]):
            self._run(request)
            self._send({"warm": False})
            os._exit(0)
        self._watchdog.dump.seek(0)
        self._watchdog.dump.truncate()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            child = os.fork()
        if child == 0:
            self._replying_process = os.getpid()
            try:
                self._run(request)
            except Exception as error:
                message = f"the runner failed: {summary(error)}"
                self._send({"outcome": {"status": "blocked", "message": message}})
            finally:
                os._exit(_FINISHED)
        status = os.waitpid(child, 0)[1]
        if not os.WIFEXITED(status) or os.WEXITSTATUS(status) != _FINISHED:
            self._send({"outcome": self._post_mortem(status)})
        self._send({"warm": True})

    def _run(self, request: dict[str, Any]) -> None:
        faulthandler.enable(self._watchdog.dump, all_threads=False)
        self._watchdog.stuck, examples = request["stuck"], request["examples"]
        try:
            if request["swap"]:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    self._project.swap_body(*request["swap"])
        except (SyntaxError, ValueError) as error:
            self._send({"outcome": {"status": "broken", "message": summary(error)}})
            return
        for example, following in zip(examples, [*examples[1:], {"name": ""}]):  # noqa: B905
            run = self._new_run(request)
            self._run_example(run, example, following["name"], is_timed=bool(request["seconds"]))
            outcome = run.outcome()
            self._send({"outcome": outcome})
            is_enough = request["stops_early"] and outcome["status"] not in ("passed", "skipped")
            # What was interrupted or ran out of memory leaves this process unfit for the rest.
            if is_enough or run.is_over or outcome.get("error") == "MemoryError":
                break
        # All else that tests leave behind goes with the sandbox.
        if self._collector and self._opening["shares_servers"]:
            self._new_run(self._opening["loading"]).attempt(self._collector.finish)

    def _run_example(self, run: ExampleRun, example: dict[str, Any], following: str, is_timed: bool) -> None:
        items = self._collector.items if self._collector else {}
        if example["kind"] != "test" and self._project.module:
            getattr(self._snippets, f"run_{example['kind']}")(run, example["name"], example["text"])
        elif cases := items.get(example["name"]):
            patience = 1 if example["was_quick"] or is_timed else self._opening["patience"]
            for case, successor in zip(cases, [*cases[1:], items.get(following, [None])[0]]):  # noqa: B905
                self._collector.run_case(run, case, successor, patience)
                if run.is_over:
                    return
        else:
            run.broken("it could not be loaded")

    def _post_mortem(self, status: int) -> dict[str, Any]:
        """Returns the outcome of an example that ended its process, from the stack that was left behind."""
        self._watchdog.dump.seek(0)
        dump = (self._watchdog.dump.read(200_000) or b"").decode(errors="replace")
        main_thread = dump.strip().rpartition("\n\n")[2] if dump.startswith("Timeout") else dump
        places = [(name, int(line)) for name, line in reversed(_DUMPED_FRAME.findall(main_thread))]
        outcome = {"frames": self._project.own_frames(places), "partial": True, "failures": 1}
        if dump.startswith("Timeout"):
            is_stuck = any(self._project.is_product(name) for name, _ in places)
            return {**outcome, "status": "hung" if is_stuck else "slow"}
        how = f"exit code {os.WEXITSTATUS(status)}"
        if os.WIFSIGNALED(status):
            how = signal.strsignal(os.WTERMSIG(status)) or "a signal"
        message = f"it ended the interpreter ({how})"
        return {**outcome, "status": "failed" if outcome["frames"] else "blocked", "message": message}

    def _send(self, reply: dict[str, Any] | None) -> None:
        if os.getpid() != self._replying_process:
            # The code under review forked, and its child has returned into ours.
            os._exit(0)
        # To wait for a busy reader or for a request is not to hang, so the last resort is switched off.
        faulthandler.cancel_dump_traceback_later()
        self._replies.write(b"\n" + _encode(reply).encode() + b"\n")
        self._replies.flush()


def main() -> None:
    gc.set_threshold(_LOADING_THRESHOLD)
    sys.argv[:] = ["reflect-lsp"]
    os.environ["COVERAGE_FILE"] = os.path.join(tempfile.gettempdir(), "coverage")
    os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = os.path.join(tempfile.gettempdir(), "hypothesis")
    with contextlib.suppress(BrokenPipeError):
        WorkerLoop().start()
