"""Writes the code that we add to a copy of the project, and reads what it and our reporters print.

events.cjs gives the three tools' events one shape.
"""

import json
import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal
from urllib.parse import unquote

import msgspec

from reflect_lsp.execution.results import Frame, TestReport, hung
from reflect_lsp.languages.running.stage import RAN, SCRIPT_STARTS, keep_worst
from reflect_lsp.languages.typescript.runner.packages import JEST, NODE, VITEST
from reflect_lsp.text import Edit, Snapshot, Span, apply_edits

SAID = "::reflect-said "
"""A model's script prints this before each of its lines, which follows as a JSON string."""
SEPARATOR = " > "

_EVENT = "::reflect-event "
_FRAME = re.compile(r"(?m)^\s*(?:at (?:async )?(?:.*? \()?)?(file://)?(/[^\n]*?):(\d+)(?::\d+\)?)?$")
_THROWN = re.compile(r"(?m)^\s*(\w*Error)(?: \[\w+\])?: (.*)")
_NO_TESTS = re.compile(r"\s*(No test (suite )?found|Your test suite must contain)")
_ASSERTIONS = ("AssertionError", "JestAssertionError")
_KEPT_LINES = 200
TEST = "reflect witness"

_UNCHECKED = "\n// @ts-ignore\n"
"""ts-jest checks types, and ours need none."""
_IMPORT = re.compile(r"""(?m)^[ \t]*import\s+(?:(type\s+)?([\w$\s,{}*]+?)\s*from\s*)?(["'][^"'\n]+["']);?""")
_GIVEN = re.compile(r"""["'](vitest|@jest/globals|node:test|(node:)?assert(/strict)?)["']""")
_OPENINGS = {
    VITEST: 'import { test, expect } from "vitest"; const load = () => import(TARGET);',
    JEST: 'const load = () => (typeof require === "function" ? require(TARGET) : import(TARGET));',
    NODE: 'import { test } from "node:test"; const load = () => import(TARGET);',
}
_DRIVER = """// @ts-nocheck
OPENING
test(NAME, async () => {
  const [assert, util] = ["assert/strict", "util"].map((name) =>
    typeof require === "function" ? require(name) : process.getBuiltinModule(name));
  const say = (...values) => process._rawDebug(SAID + JSON.stringify(util.format(...values).slice(0, 2000)));
  await load();
  const printer = { ...console, log: say, info: say, warn: say, error: say, debug: say, dir: say };
  process._rawDebug(STARTS);
  const bodies = [];
  const declare = (...parts) => bodies.push(parts.find((part) => typeof part === "function"));
  Object.assign(globalThis, { test: declare, it: declare, describe: declare });
  await globalThis.reflectWitness(assert, typeof expect === "function" ? expect : undefined, printer);
  for (const body of bodies) await body();
}TIMEOUT);
"""


class _Error(msgspec.Struct):
    name: str = ""
    message: str = ""
    stack: str = ""


class _Event(msgspec.Struct):
    """One with nothing in it only shows that the tool is alive."""

    file: str = ""
    """Alone, it says that the file has started."""
    names: list[str] = []
    status: Literal["passed", "failed", "skipped"] | None = None
    error: _Error | None = None
    stray: _Error | None = None
    """This error arose outside any test."""
    died: str = ""
    output: str = ""
    """A process printed this last before it died."""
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
        with suppress(ValueError):
            if _EVENT in line:
                self._take(msgspec.json.decode(line.partition(_EVENT)[2], type=_Event))
                return True
            if SAID in line and len(self.said) < _KEPT_LINES:
                self.said.append(str(json.loads(line.partition(SAID)[2])))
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


def driver(tool: str, test_file: str, module: str) -> bytes:
    """Returns the test that loads a module and calls the function that `with_script` has added to it.

    The tests that a script declares run after it, as parts of that one test. It declares them through globals,
    so that a name of the module's own goes first.
    """
    target = os.path.relpath(module, os.path.dirname(test_file) or ".")
    text = _DRIVER.replace("OPENING", _OPENINGS[tool]).replace("TIMEOUT", "" if tool == NODE else ", 2 ** 30")
    strings = {"SAID": SAID, "NAME": TEST, "STARTS": SCRIPT_STARTS, "TARGET": f"./{target}"}
    return re.sub("|".join(strings), lambda found: json.dumps(strings[found[0]]), text).encode()


def with_script(module: bytes, source: str) -> bytes:
    """At the module's end, the script has all of its names, exported or not."""
    is_esm = re.search(rb"(?m)^\s*(import|export)\b", module) or not re.search(rb"exports|require\(", module)
    load = "await import({})" if is_esm else "require({})"
    body = _IMPORT.sub(lambda found: _dynamic(found, load, module), source)
    opening = "globalThis.reflectWitness = async (assert, expect, console) => {{"
    lines = ["", opening, *body.split("\n"), "}};"]
    has_long_literal = any(line.count("`") % 2 or line.endswith("\\") for line in lines)
    added = "\n".join(lines) if has_long_literal else _UNCHECKED.join(lines)
    return module + f"\n;{added}\n".encode(errors="replace")


def _dynamic(statement: re.Match[str], load: str, module: bytes) -> str:
    """Rewrites an import so that it can stand in a function. It drops one of names that the script has anyway."""
    is_type, clause, target = statement.groups()
    names = set(re.findall(r"[\w$]+", clause or "")) - {"as", "type"}
    has_all = names and names <= set(re.findall(r"(?<![\w$.])[\w$]+", module.decode(errors="replace")))
    is_given = _GIVEN.fullmatch(target) and names <= {"assert", "expect", "test", "it", "describe"}
    if is_type or is_given or (has_all and not re.match(r"""["']node:""", target)):
        return ""
    loaded, parts = f"({load.format(target)})", []
    for part in re.findall(r"\{[^}]*\}|\*\s*as\s+[\w$]+|[\w$]+", clause or ""):
        if part.startswith("{"):
            fields = re.sub(r"\s+as\s+", ": ", re.sub(r"\btype\s+[^,}]+,?", "", " ".join(part.split())))
            parts.append(f"const {fields} = {loaded};")
        else:
            default = "" if part.startswith("*") else f".default ?? {loaded}"
            parts.append(f"const {part.split()[-1]} = {loaded}{default};")
    return " ".join(parts) or f"{loaded};"


def with_probes(snapshot: Snapshot, blocks: Mapping[int, Span]) -> bytes:
    """A function's declaration is hoisted, so that it can stand at the end and move no line."""
    probe, insertions = f"reflectProbe{min(blocks)}", defaultdict[int, str](str)
    for number, span in blocks.items():
        if snapshot.data[span.start : span.start + 1] == b"{":
            insertions[span.start + 1] += f"{probe}({number});"
        else:
            insertions[span.start] += f"({probe}({number}), "
            insertions[span.end] += ")"
    edits = [Edit(Span(offset, offset), text) for offset, text in insertions.items()]
    body = f'if (!{probe}[n]) {{ {probe}[n] = true; globalThis.process?._rawDebug?.("{RAN}" + n); }}'
    return apply_edits(snapshot.data, edits) + f"\n;{_UNCHECKED}function {probe}(n) {{ {body} }}\n".encode()
