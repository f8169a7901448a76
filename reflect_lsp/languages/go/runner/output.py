"""Reads what Go's compiler prints, and what a test program does under `-test.v=test2json`.

`go test -json` reads the same marks, but it would run the tests with the right to write the build cache.
"""

import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from reflect_lsp.execution.results import Frame, TestReport, hung

_MARK = re.compile(r"\x16(?:=== (RUN|PAUSE|CONT|NAME) +(\S*)|--- (PASS|FAIL|SKIP): (\S+) .*|(?:PASS|FAIL)$)")
_CONTROL = re.compile(r"[\x0e\x0f\x16\x1b]")
_CRASH = re.compile(r"(panic|fatal error): (.*?)(?: \[recovered.*\])?$")
_STACK_FRAME = re.compile(r"\t(/.+\.go):(\d+)(?: .*)?$")
_LOGGED = re.compile(r"\s+([^\s:/]+\.go):(\d+): ?(.*)")
_TESTIFY_CONTEXT = re.compile(r"\s*(Error Trace:|Test:|/\S+\.go:\d+$)")
_COMPILER = re.compile(r"(\S[^:]*\.go):(\d+)(?::\d+)?: (.*)")
_KEPT_LINES = 400
_NOT_HERE = {
    r"GOPROXY=off|/cache/download|module cache|missing go\.sum entry|updates to go\.(?:mod|sum) needed": (
        "a module that it needs is not on this machine; run `go mod download`, or `go mod tidy`"
    ),
    r"inconsistent vendoring|-mod=vendor": "its vendor folder is out of date; run `go mod vendor`",
    r"no required module provides": "no module provides one of its imports; run `go mod tidy`",
    r"requires go >=|GOTOOLCHAIN": "it needs a later Go than the one on the PATH",
    r"go\.mod file not found|not contain (main module|modules listed)": "it is in no module of this project",
    r"replacement directory|cannot load module": "it uses an outside module, which the sandbox does not show",
    r"C compiler|cgo:|pkg-config|fatal error: \S+\.h": "it needs a C compiler and C libraries under /usr",
    r"no space left|permission denied|signal: killed|read-only file|build cache": "Go could not build it here",
}


class GoOutput:
    """Reads one run of one package's tests."""

    def __init__(self, suite: str, folder: str, name_of: Callable[[str], str]) -> None:
        """`name_of` gives a path's name in the project, or an empty one."""
        self._suite, self._folder, self._name_of = suite, folder, name_of
        self._states: dict[str, str] = {}
        self.printed: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=_KEPT_LINES))
        self._current = ""
        self._crash: list[str] = []
        self.is_complete = False

    def on_line(self, line: str) -> bool:
        mark = _MARK.search(line)
        text = _CONTROL.sub("", line[: mark.start()] if mark else line)
        if mark:
            # The runtime prints no mark after a crash, so that was a test's own output.
            self.printed[self._current].extend(filter(None, [*self._crash, text]))
            self._crash = []
            self._current = mark[2] or mark[4] or ""
            self.is_complete = mark[0] in ("\x16PASS", "\x16FAIL")
            if self._current and mark[1] != "NAME":
                self._states[self._current] = mark[1] or mark[3]
        elif self._crash or _CRASH.match(text):
            self._crash += [text] if len(self._crash) < _KEPT_LINES else []
        else:
            self.printed[self._current].append(text)
        return mark is not None

    def reports(self, code: int | None, patience: float) -> list[TestReport]:
        """Reports each test that has no subtests, or that fails by itself. `code` is None if it was stopped."""
        states = self._states
        victim = None if self.is_complete or not states else self._victim()
        parents = {name[: slash.start()] for name in states for slash in re.finditer("/", name)}
        failed = [name for name, state in states.items() if state == "FAIL" or name == victim]
        found = []
        for name, state in states.items():
            if name == victim or state not in ("PASS", "FAIL", "SKIP"):
                continue
            if name in parents and (state != "FAIL" or any(other.startswith(f"{name}/") for other in failed)):
                continue
            plain = TestReport(self._suite, name, "passed" if state == "PASS" else "skipped")
            found.append(self._failure(name) if state == "FAIL" else plain)
        if code is None and not self.is_complete:
            return [*found, hung(self._suite, victim or "", patience)]
        if victim is not None or (code and not failed):
            found.append(self._ended(victim or "", code))
        return found

    def _victim(self) -> str:
        """Returns the test that the program's end cut off. A panic fails its test first, and then the parents."""
        names = list(self._states)
        top = self._current.partition("/")[0]
        if self._states.get(self._current) == "FAIL" and "testing.tRunner.func" in "".join(self._crash):
            return [n for n in names if self._states[n] == "FAIL" and n.partition("/")[0] == top][-1]
        running = [name for name in names if self._states[name] in ("RUN", "CONT")]
        named = [name for name in running if f".{name.partition('/')[0]}" in "".join(self._crash[:40])]
        return (named or running or [""])[-1]

    def _failure(self, name: str) -> TestReport:
        lines, frames = [], list[Frame]()
        printed = list(self.printed[name])
        # What it logged as it went comes first, and cannot be told from its errors.
        first = next((index for index, line in enumerate(printed) if _LOGGED.match(line)), 0)
        for line in printed[first:]:
            if logged := _LOGGED.match(line):
                lines += [";"] if frames else []
                frames.append((os.path.join(self._folder, logged[1]), int(logged[2])))
            if not _TESTIFY_CONTEXT.match(line):
                lines.append((logged[3] if logged else line).strip().removeprefix("Error:"))
        message = " ".join(" ".join(lines).split()).replace(" ; ", "; ")
        return TestReport(self._suite, name, "failed", message, frames=tuple(frames[:1]))

    def _ended(self, name: str, code: int | None) -> TestReport:
        status: Literal["failed", "unloadable"] = "failed" if self._states else "unloadable"
        crash = _CRASH.match(self._crash[0]) if self._crash else None
        if crash is None:
            last = " ".join(line.strip() for line in list(self.printed[name])[-3:])
            return TestReport(self._suite, name, status, last, f"exit code {code}")
        stack = "\n".join(self._crash).partition("\ngoroutine ")[2].partition("\n\n")[0]
        places = filter(None, map(_STACK_FRAME.match, stack.split("\n")))
        frames = _frames(((place[1], place[2]) for place in places), self._name_of)
        return TestReport(self._suite, name, status, crash[2], crash[1], frames)


def build_failure(
    suite: str, lines: Sequence[str], name_of: Callable[[str], str], modules: Iterable[str]
) -> TestReport | None:
    """Returns None for a package that is not built on this system."""
    text = " ".join(line.strip() for line in lines if not line.startswith(("#", "FAIL", "go: downloading")))
    if re.search(r"^(go: )?package \S+: build constraints exclude all", text):
        return None
    errors = list(filter(None, map(_COMPILER.match, lines)))
    wanted = re.search(r"(?:provides package|providing package|package) (\S+?)[;:]?(?: |$)", text)
    is_own = bool(errors and wanted and any(f"{wanted[1]}/".startswith(f"{name}/") for name in modules))
    for pattern, reason in _NOT_HERE.items() if not is_own else ():
        if re.search(pattern, text):
            return TestReport(suite, "", "blocked", f"{reason} ({text[:200]})")
    frames = _frames(((error[1], error[2]) for error in errors), name_of)
    return TestReport(suite, "", "unloadable", errors[0][3] if errors else text, frames=frames)


def _frames(places: Iterable[tuple[str, str]], name_of: Callable[[str], str]) -> tuple[Frame, ...]:
    return tuple((name, int(line)) for path, line in places if (name := name_of(path)))[:20]
