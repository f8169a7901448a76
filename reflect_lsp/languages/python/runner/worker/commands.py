"""`test-command`: the project's own command runs once, and its JUnit XML gives each test's result."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any
from xml.etree import ElementTree

from .obstacles import ObstacleError
from .project import ProjectView
from .suite import Suite
from .trial import Trial
from .values import clipped

_LIMITS = 60
"""The whole command gets this many times the limit of one test."""
_FRAME = re.compile(r'^\s*File "(.+\.py)", line (\d+)|^(\S.*\.py):(\d+):', re.MULTILINE)
_ERROR = re.compile(r"^(?:E\s+)?(?:\w+\.)*(\w*(?:Error|Exception|Exit))\b:? *(.*)", re.MULTILINE)


class CommandSuite(Suite):
    def __init__(self, project: ProjectView, loading: Trial) -> None:
        super().__init__(project, loading)
        self._command: str = project.suite["arguments"][0]
        own = (project.relative(path) for path in _files([project.root], ".py"))
        self._files = sorted(filter(None, own), key=lambda path: (path not in project.tests, len(path)))

    def collect(self, serve: Callable[[], None]) -> None:
        self._save_overlays()
        self.items = self._results()
        failing = [name for name, cases in self.items.items() if _first_failure(cases)]
        again = self._results() if failing else {}
        for name in failing:
            if not _first_failure(again.get(name, [])):
                self.items[name] = [{"status": "flaky"}]
        serve()

    def run(self, trial: Trial, name: str, following: str | None, patience: int) -> None:
        cases = self.items[name]
        passed = next((case for case in cases if case["status"] != "skipped"), cases[0])
        trial.report({**(_first_failure(cases) or passed), "spawns": True, "untraced": True})

    def finish(self) -> None:
        """The command has cleaned up after itself."""

    def _save_overlays(self) -> None:
        for path, text in self._project.overlays.items():
            filename = os.path.join(self._project.root, path)
            with contextlib.suppress(OSError), open(filename, encoding="utf-8", newline="") as file:
                if file.read() == text:
                    continue
            if not self._project.may_write:
                raise ObstacleError("without a sandbox, `test-command` sees only saved files")
            with open(filename, "w", encoding="utf-8", newline="") as file:
                file.write(text)

    def _results(self) -> dict[str, list[dict[str, Any]]]:
        folder = tempfile.mkdtemp()
        command = self._command.replace("{junit}", os.path.join(folder, "junit.xml"))
        places = [self._project.root, folder, *re.findall(r"(?<![\w.])/[^\s'\"]+\.xml", command)]
        before = _xml_files(places)
        code, output = self._ran(command)
        written = _xml_files(places)
        cases: list[ElementTree.Element] = []
        for name in sorted(name for name, when in written.items() if before.get(name) != when):
            with contextlib.suppress(ElementTree.ParseError):
                cases += ElementTree.parse(name).iter("testcase")
        if not cases:
            last = clipped((output.strip().splitlines() or ["it printed nothing"])[-1], 200)
            advice = "have it write JUnit XML to {junit}"
            raise ObstacleError(f"`test-command` reported no test (exit code {code}: {last}); {advice}")
        found: dict[str, list[dict[str, Any]]] = {}
        for case in cases:
            name, outcome = self._name(case), self._outcome(case)
            if name.endswith("::"):
                self.uncollected[name[:-2]] = outcome
            else:
                found.setdefault(name, []).append(outcome)
        return found

    def _ran(self, command: str) -> tuple[int, str]:
        seconds = _LIMITS * self._loading.watchdog.limit
        with tempfile.TemporaryFile() as output, self._loading.watchdog.paused():
            process = subprocess.Popen(command, shell=True, stdout=output, stderr=output)  # reflect: ignore
            deadline = time.monotonic() + seconds
            while process.poll() is None:
                if time.monotonic() > deadline:
                    raise ObstacleError(
                        f"`test-command` was still running after {seconds:g} s (`run-timeout`)"
                    )
                self._loading.beat()
                time.sleep(0.02)
            output.seek(max(output.tell() - 4000, 0))
            return process.returncode, output.read().decode(errors="replace")

    def _name(self, case: ElementTree.Element) -> str:
        """Runners give the file as a dotted name. One that could not be collected has no test after `::`."""
        name = case.get("name", "").partition("[")[0].partition(" (")[0]
        owner = case.get("classname", "")
        is_module = not owner or owner.endswith("_FailedTest")
        words = (name if is_module else f"{owner}.{name}").split(".")
        for length in range(len(words), 0, -1):
            ending = "/" + "/".join(words[:length]) + ".py"
            for path in self._files:
                if f"/{path}".endswith(ending):
                    return f"{path}::{'::'.join(words[length:])}"
        return f"{min(self._project.tests)}::{'::'.join(words)}"

    def _outcome(self, case: ElementTree.Element) -> dict[str, Any]:
        failure = next((each for each in case if each.tag in ("failure", "error")), None)
        if failure is None:
            return {"status": "passed" if case.find("skipped") is None else "skipped"}
        text, headline = failure.text or "", failure.get("message", "").strip().partition("\n")[0]
        places = [(a or c, int(b or d)) for a, b, c, d in _FRAME.findall(text)]
        frames = [(self._project.relative(name), line) for name, line in places if os.path.isfile(name)]
        errors = _ERROR.findall(headline) or _ERROR.findall(text)
        error, message = errors[-1] if errors else (failure.get("type", "AssertionError"), headline)
        obstacle = self._loading.auditor.explain_text(error, message or headline, text)
        return obstacle or {
            "status": "failed",
            "failures": 1,
            "case": clipped(case.get("name", ""), 200),
            "error": error,
            "message": clipped(message or headline, 300),
            "frames": [(path, line) for path, line in frames if path][-30:],
        }


def _first_failure(cases: list[dict[str, Any]]) -> dict[str, Any] | None:
    return next((case for case in cases if case["status"] in ("failed", "blocked")), None)


def _xml_files(places: list[str]) -> dict[str, int]:
    """With the time at which each was written."""
    return {path: os.stat(path).st_mtime_ns for path in _files(places, ".xml")}


def _files(places: list[str], suffix: str) -> Iterator[str]:
    paths = list(places)
    for place in places:
        for parent, folders, names in os.walk(place):
            folders[:] = [name for name in folders if name not in ("site-packages", "node_modules", ".git")]
            paths += [os.path.join(parent, name) for name in names if name.endswith(suffix)]
    return filter(os.path.isfile, paths)
