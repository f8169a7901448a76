"""Runs `test-command`, for any language. JUnit XML gives each test's result; without it, the exit status decides."""

import contextlib
import os
import re
import shlex
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

from reflect_lsp.execution.proof_files import is_test_name
from reflect_lsp.execution.results import Frame, SuiteResult, TestReport, clipped
from reflect_lsp.execution.testbed import is_prose_or_metadata
from reflect_lsp.languages.python.runner.launch import find_interpreter
from reflect_lsp.languages.running.layout import TEST_FOLDER, folders_above
from reflect_lsp.languages.running.stage import COPY, WHOLE, Installation, Stage, blocked, keep_worst
from reflect_lsp.languages.running.testbed import ToolRun, ToolTestbed
from reflect_lsp.store.database import digest

_ALL = "./"
"""All tests are this one suite. A model's test file is a suite of its own."""
_FILES, _JUNIT = "{files}", "{junit}"
_SUPPORT = re.compile(r"(?i)conftest|helper|bootstrap|testcase|fixture|factor(y|ies)|support|common")
_INSTALLED = ("vendor", ".venv", "venv")
_COMPLAINT = re.compile(r"(?i)error|fail|panic|expected|exception|assert")
_KEPT_LINES = 200
_LARGEST = 50 * 2**20
_MOST_FRAMES = 30
_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)|([\w./@+-]+\.\w+):(\d+)')
_THROWN = re.compile(r"(?m)^(?:E\s+)?(?:\w+[.:\\]+)*(\w*(?:Error|Exception|Exit))\b:? *(.*)")
_STRAY = re.compile(r"(?i)(unraisable|thread) ?exception ?warning")
_ASSERTION = re.compile(r"(?i)assert|expectation|comparisonfailure|^fail(ed|ure)$")


class CommandTestbed(ToolTestbed):
    """Nothing is known of what the command runs, so every file but prose may matter to it."""

    tools = "`test-command`"
    test_name = "{}_test"
    suites = (_ALL,)
    patience = WHOLE
    variables = re.compile(rb"(?i:environ|getenv|\benv(?:::var)?)\W+(?:(?:get|fetch)\W+)?([A-Z][A-Z\d_]+)")
    throws = re.compile(rb"\b(raise|throw|panic)\b")

    def is_source(self, name: str) -> bool:
        return not is_prose_or_metadata(name)

    def is_test(self, name: str) -> bool:
        return is_test_name(name) or TEST_FOLDER.search(name) is not None

    @cached_property
    def test_files(self) -> list[str]:
        tests = list(filter(self.is_test, self.source_files))
        return list(filter(is_test_name, tests)) or tests

    def support_of(self, test_file: str) -> list[str]:
        alike = (name for name in self.source_files if name.endswith(os.path.splitext(test_file)[1]))
        names = [name for name in alike if name != test_file and self.is_test(name) and _SUPPORT.search(name)]
        return sorted(names, key=lambda name: (-len(os.path.commonpath([name, test_file])), len(name)))

    def needs(self, node: str) -> Iterable[str]:
        return self.source_files if node == _ALL or node in self.sources.laid else ()

    def reaching(self, names: Iterable[str]) -> list[str]:
        return [_ALL] if any(map(self.is_source, names)) else []

    def equipment(self, name: str) -> Iterator[str]:
        return (os.path.join(folder, each) for folder in folders_above(name) for each in _INSTALLED)

    def stamp(self, suite: str, module: str = "") -> str:
        names = sorted({*self.sources.listed, *_INSTALLED, "node_modules"})
        saved = (f"{name} {self.revision.tree.stamp(self.root / name)}" for name in names)
        return digest(*saved, *map(self.sources.digest, self.sources.unsaved))

    def command_for(self, test_file: str) -> str:
        return self._filled([test_file], "junit.xml")

    async def installation(self) -> Installation:
        """In the shell, `python` is the project's, and imports the version under test."""
        root, python = self.root, find_interpreter(self.root, self.settings.python)
        mapped = {place for _, place in python.packages}
        inside = [path for path in python.editables if path.is_relative_to(root)]
        own = (root / "src", root, *(path.parent if path in mapped else path for path in inside))
        folders = dict.fromkeys(os.path.normpath(f"{COPY}/{path.relative_to(root)}") for path in own)
        variables = {"PATH": str(python.program.parent), "PYTHONPATH": os.pathsep.join(folders)}
        outside = (path for path in python.editables if path not in inside)
        return Installation(Path("/bin/sh"), python.stamp, (*python.installations, *outside), variables)

    async def start(self, stage: Stage, run: ToolRun) -> Mapping[str, SuiteResult]:
        (suite,) = run.suites
        if suite == _ALL:
            files = sorted({name.partition("::")[0] for name in run.only.get(suite, ())})
            are_files = all(self.is_test(name) and name in self.sources.listed for name in files)
            return {suite: replace(await self._command(stage, suite, files if are_files else []), printed="")}
        result = await self._command(stage, suite, [suite])
        if _FILES in (self.settings.test_command or ""):
            return {suite: result}
        # All tests have run, and only those that are gone with the file are its own.
        (stage.folder / suite).unlink(missing_ok=True)
        others = await self._command(stage, suite, [])
        if others.of("") and not others.passes(""):
            reason = f"`test-command` fails without it too; give it {_FILES}, or have it write {_JUNIT}"
            return blocked([suite], reason)
        not_own = {r.name for r in others.reports if r.name and not r.name.startswith(f"{suite}::")}
        return {suite: replace(result, reports=tuple(r for r in result.reports if r.name not in not_own))}

    def _filled(self, files: list[str], junit: str) -> str:
        """Fills the placeholders in one pass, since a file's name may hold one."""
        values, command = {_FILES: shlex.join(files), _JUNIT: shlex.quote(junit)}, self.settings.test_command
        return re.sub(r"""(["']?)(\{files\}|\{junit\})\1""", lambda found: values[found[2]], command or "")

    async def _command(self, stage: Stage, suite: str, files: list[str]) -> SuiteResult:
        places, lines = [stage.folder, stage.spare], deque[str](maxlen=_KEPT_LINES)
        before = _xml_files(places)
        links = "".join(_in_home(stage.permissions.grants.paths))
        script = links + self._filled(files, str(stage.spare / "junit.xml"))
        ending = await stage.run(["/bin/sh", "-c", script], "", {}, lines.append)
        if ending.code is None:
            return blocked([suite], stage.too_long, self.tools)[suite]
        junit, printed = JUnit(suite, self.sources.listed), "\n".join(filter(str.strip, lines))
        reports = junit.reports(sorted(path for path, _ in _xml_files(places).items() - before.items()))
        whole = TestReport(suite, "", "passed", title=self.tools)
        if ending.code and not any(report.failing for report in reports):
            said = [line.strip() for line in printed.split("\n")]
            message = " ".join(list(filter(_COMPLAINT.search, said))[:4] or said[-2:]) or "it printed nothing"
            account = f"the command ends with exit code {ending.code}: {clipped(message, 300)}"
            failure = replace(whole, status="unloadable", message=message, account=account)
            reports.append(replace(failure, frames=junit.frames(printed)))
        is_told = all(report.name for report in reports)
        return SuiteResult(tuple(reports or [whole]), ending.seconds, printed="" if is_told else printed)


def _in_home(folders: Iterable[Path]) -> Iterator[str]:
    """A toolchain looks for itself in the home folder, and a run has an empty one."""
    for folder in folders:
        if folder.is_relative_to(Path.home()):
            link = folder.relative_to(Path.home())
            place, parent = (f'"$HOME"/{shlex.quote(str(path))}' for path in (link, link.parent))
            yield f"mkdir -p {parent} && ln -s {shlex.quote(str(folder))} {place}\n"


def _xml_files(folders: Iterable[Path]) -> dict[str, int]:
    """Maps each file to the time at which it was written. The code under review wrote them, so no link is followed."""
    walked = (entry for folder in folders for entry in os.walk(folder))
    paths = (os.path.join(top, name) for top, _, names in walked for name in names if name.endswith(".xml"))
    files = (path for path in paths if os.path.isfile(path) and not os.path.islink(path))
    return {path: os.stat(path).st_mtime_ns for path in files if os.path.getsize(path) <= _LARGEST}


class JUnit:
    def __init__(self, suite: str, names: Iterable[str]) -> None:
        """`names` are the project's files."""
        self._suite = suite
        self._by_last: dict[str, list[str]] = defaultdict(list)
        for name in sorted(names, key=len):
            for last in {os.path.basename(name), Path(name).stem}:
                self._by_last[last].append(name)

    def reports(self, paths: Iterable[str]) -> list[TestReport]:
        found: dict[str, TestReport] = {}
        for path in paths:
            with contextlib.suppress(ElementTree.ParseError, OSError, ValueError, LookupError):
                for case in ElementTree.parse(path).iter("testcase"):
                    keep_worst(found, self._report(case))
        return list(found.values())

    def frames(self, text: str) -> tuple[Frame, ...]:
        places = [(a or c, int(b or d)) for a, b, c, d in _FRAME.findall(text)]
        frames = [(name, line) for path, line in places if (name := self._named(path)) and line]
        is_innermost_last = any(name.endswith(".py") for name, _ in frames)
        return tuple(dict.fromkeys(frames[::-1] if is_innermost_last else frames))[:_MOST_FRAMES]

    def _report(self, case: ElementTree.Element) -> TestReport:
        owner, own = case.get("classname", ""), case.get("name", "")
        file = self._named(case.get("file", "")) or self._holding(owner)
        inner = "" if file and owner.endswith(Path(file).stem) else re.split(r"[.\\]", owner)[-1]
        name = "::".join(filter(None, (file, inner, own))) or "a test"
        failure = next((each for each in case if each.tag in ("failure", "error")), None)
        if failure is None:
            return TestReport(self._suite, name, "passed" if case.find("skipped") is None else "skipped")
        # pytest names the error of a test file that does not load only in the text.
        text, said = failure.text or "", failure.get("message", "").strip().removeprefix("collection failure")
        thrown = _THROWN.findall(said.partition("\n")[0]) or _THROWN.findall(text)
        error = re.split(r"[.:\\]", failure.get("type", ""))[-1] or (thrown[-1][0] if thrown else "")
        message = " ".join((said or (thrown[-1][1] if thrown else "") or text).split())
        error = "" if _ASSERTION.search(error) else error
        message = message.removeprefix(f"{error}: ")
        is_stray = _STRAY.search(said) is not None
        return TestReport(self._suite, name, "failed", message, error, self.frames(text), is_stray=is_stray)

    def _named(self, path: str) -> str:
        """A traceback may give a file's whole path, or only its last part."""
        path = "/" + os.path.normpath(path).lstrip("/")
        names = self._by_last.get(os.path.basename(path), [])
        whole = [name for name in names if path.endswith(f"/{name}")]
        return whole[-1] if whole else next((name for name in names if f"/{name}".endswith(path)), "")

    def _holding(self, owner: str) -> str:
        """Returns the file that a dotted name starts with."""
        words = re.split(r"[.\\$]", owner)
        for length in range(len(words), 0, -1):
            for name in self._by_last.get(words[length - 1], []):
                if f"/{os.path.splitext(name)[0]}".endswith("/" + "/".join(words[:length])):
                    return name
        return ""
