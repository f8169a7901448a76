"""Reading what our reporters print. events.cjs gives the three tools' events one shape."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal
from urllib.parse import unquote

from pydantic import BaseModel

from reflect_lsp.execution.results import Frame, TestReport, hung
from reflect_lsp.languages.running.stage import keep_worst

SAID = "::reflect-said "
"""What a model's script prints before each of its lines, which follows as a JSON string."""
SEPARATOR = " > "

_EVENT = "::reflect-event "
_FRAME = re.compile(r"(?m)^\s*(?:at (?:async )?(?:.*? \()?)?(file://)?(/[^\n]*?):(\d+)(?::\d+\)?)?$")
_THROWN = re.compile(r"(?m)^\s*(\w*Error)(?: \[\w+\])?: (.*)")
_NO_TESTS = re.compile(r"\s*(No test (suite )?found|Your test suite must contain)")
_ASSERTIONS = ("AssertionError", "JestAssertionError")
_KEPT_LINES = 200


class _Error(BaseModel):
    name: str = ""
    message: str = ""
    stack: str = ""


class _Event(BaseModel):
    """One with nothing in it only shows that the tool is alive."""

    file: str = ""
    """Alone, it says that the file has started."""
    names: list[str] = []
    status: Literal["passed", "failed", "skipped"] | None = None
    error: _Error | None = None
    stray: _Error | None = None
    """An error that arose outside any test."""
    died: str = ""
    output: str = ""
    """The last that a process printed before it died."""
    ended: bool = False
    done: bool = False


class Events:
    """Reads one run of a tool on some test files."""

    def __init__(self, suites: Sequence[str], name_of: Callable[[str], str]) -> None:
        self._suites, self._name_of = suites, name_of
        self._reports: dict[str, dict[str, TestReport]] = defaultdict(dict)
        self._started: set[str] = set()
        self._ended: set[str] = set()
        self._strays: list[_Error] = []
        self._is_done = False
        self._other = deque[str](maxlen=_KEPT_LINES)
        self.said: list[str] = []

    def on_line(self, line: str) -> bool:
        try:
            if _EVENT in line:
                self._take(_Event.model_validate_json(line.partition(_EVENT)[2]))
                return True
            if SAID in line and len(self.said) < _KEPT_LINES:
                self.said.append(str(json.loads(line.partition(SAID)[2])))
        except ValueError:
            return False
        if line.strip():
            self._other.append(line)
        return False

    def reports(self, code: int | None, patience: float) -> dict[str, list[TestReport]]:
        """`code` is None if the tool was stopped. A file that it never got to is left out, unless all are."""
        found = {suite: list(self._reports[suite].values()) for suite in self._suites}
        ending = f"exit code {code}"
        unfinished = [s for s in self._suites if s in self._started and s not in self._ended]
        if not self._is_done:
            found = {s: some for s, some in found.items() if s in self._started or not unfinished}
            unfinished = unfinished or [suite for suite in self._suites if suite not in self._ended]
        for suite in unfinished:
            is_stopped = code is None and not self._is_done
            found[suite].append(hung(suite, "", patience) if is_stopped else self._death(suite, ending))
        for stray in self._strays if not unfinished else ():
            frames = self._frames(stray.stack)
            blamed = [s for s in found if s in dict(frames)] or [s for s in found if found[s]] or list(found)
            found[blamed[0]].append(self._failure(blamed[0], "", stray))
        if code and not any(report.failing for some in found.values() for report in some):
            # It gave up with no word to its reporter, as when a global set-up fails.
            return {s: some or [self._death(s, ending)] for s, some in found.items()}
        return found

    def _take(self, event: _Event) -> None:
        self._is_done |= event.done
        suite = event.file and self._name_of(event.file)
        if suite not in self._suites:
            self._strays += [event.stray] if event.stray else []
            return
        self._started.add(suite)
        if event.ended:
            self._ended.add(suite)
        name, error = SEPARATOR.join(event.names), event.error or event.stray
        reports = self._reports[suite]
        if event.died:
            keep_worst(reports, self._death(suite, event.died, event.output.splitlines()))
        elif event.stray or event.status == "failed":
            failure = self._failure(suite, name, error or _Error())
            keep_worst(reports, replace(failure, status="failed") if event.stray else failure)
        elif event.status:
            keep_worst(reports, TestReport(suite, name, event.status))

    def _failure(self, suite: str, name: str, error: _Error) -> TestReport:
        if not name and _NO_TESTS.match(error.message):
            return TestReport(suite, name, "skipped")
        has_loaded = name or self._reports[suite].keys() - {""}
        kind = "" if error.name in _ASSERTIONS else error.name
        message = " ".join(re.sub(r" // [\w. ]+ equality", "", error.message).split())
        frames = self._frames(error.stack)
        return TestReport(suite, name, "failed" if has_loaded else "unloadable", message, kind, frames)

    def _death(self, suite: str, how: str, own: Sequence[str] | None = None) -> TestReport:
        """A process that ends early leaves its reason only in what it printed."""
        lines = list(self._other if own is None else own)
        text = "\n".join(lines)
        if thrown := _THROWN.search(text):
            return self._failure(suite, "", _Error(name=thrown[1], message=thrown[2], stack=text))
        fatal = [line for line in lines if "FATAL" in line or "out of memory" in line]
        said = [*fatal, *(stray.message for stray in self._strays)] or lines[-5:]
        failure = self._failure(suite, "", _Error(name=how, message=" ".join(said)))
        return replace(failure, status="failed") if suite in self._started else failure

    def _frames(self, stack: str) -> tuple[Frame, ...]:
        places = ((unquote(path) if url else path, int(line)) for url, path, line in _FRAME.findall(stack))
        return tuple(dict.fromkeys((name, line) for path, line in places if (name := self._name_of(path))))
