"""`test-command`, for any language. JUnit XML gives each test's result; without it, the exit status decides."""

import os
import re
import shlex
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from reflect_lsp.execution.proof_files import is_test_name
from reflect_lsp.execution.reach import is_prose
from reflect_lsp.execution.results import SuiteResult, TestReport
from reflect_lsp.execution.sentences import clipped
from reflect_lsp.languages.running.junit import JUnit, xml_files
from reflect_lsp.languages.running.layout import Layout, folders_above
from reflect_lsp.languages.running.stage import WHOLE, Installation, Stage
from reflect_lsp.languages.running.tool import TestTool, ToolRun
from reflect_lsp.store.cache import digest

ALL = "./"
"""The one suite. A model's test file is a suite of its own."""
_FILES, _JUNIT = "{files}", "{junit}"
_TEST_FOLDER = re.compile(r"(^|/)_*(tests?|specs?)_*/")
_SUPPORT = re.compile(r"(?i)conftest|helper|bootstrap|testcase|fixture|factor(y|ies)|support|common")
_INSTALLED = ("vendor", ".venv", "venv")
_COMPLAINT = re.compile(r"(?i)error|fail|panic|expected|exception|assert")
_KEPT_LINES = 200


class Everything(Layout):
    """Nothing is known of what a command runs."""

    suffixes = ()
    suites = (ALL,)

    def is_source(self, name: str) -> bool:
        return not is_prose(name)

    def is_test(self, name: str) -> bool:
        return is_test_name(name) or _TEST_FOLDER.search(name) is not None

    @cached_property
    def test_sources(self) -> list[str]:
        tests = list(filter(self.is_test, self.source_files))
        return list(filter(is_test_name, tests)) or tests

    def support_of(self, test_file: str) -> list[str]:
        alike = (name for name in self.source_files if name.endswith(os.path.splitext(test_file)[1]))
        names = [name for name in alike if name != test_file and self.is_test(name) and _SUPPORT.search(name)]
        return sorted(names, key=lambda name: (-len(os.path.commonpath([name, test_file])), len(name)))

    def needs(self, node: str) -> Iterable[str]:
        return self.source_files if node == ALL or node in self.sources.laid else ()

    def reaching(self, names: Iterable[str]) -> list[str]:
        return [ALL] if any(map(self.is_source, names)) else []

    def installed(self, suite: str) -> str:
        tree, root = self.sources.revision.tree, self.sources.root
        return " ".join(tree.stamp(root / name) for name in (*_INSTALLED, "node_modules"))

    def equipment(self, name: str) -> Iterator[str]:
        return (os.path.join(folder, each) for folder in folders_above(name) for each in _INSTALLED)

    def stamp(self, suite: str, module: str = "") -> str:
        revision, root = self.sources.revision, self.sources.root
        saved = (f"{name} {revision.tree.stamp(root / name)}" for name in sorted(self.sources.listed))
        unsaved = (
            self.sources.digest(name) for name in sorted(map(self.sources.name_of, revision.buffers)) if name
        )
        return digest(self.installed(suite), *saved, *unsaved)


class TestCommand(TestTool[Everything]):
    __test__ = False

    title = "project's"
    tools = "`test-command`"
    layout = Everything
    test_name = "{}_test"
    patience = WHOLE
    variables = re.compile(rb"(?i:environ|getenv|\benv(?:::var)?)\W+(?:(?:get|fetch)\W+)?([A-Z][A-Z\d_]+)")
    throws = re.compile(r"\b(raise|throw|panic)\b")

    def __init__(self, command: str, equipped: Callable[[], Installation]) -> None:
        """`equipped` gives the environments that the project has, such as a Python's. It raises RunError."""
        self._command, self._equipped = command, equipped

    async def installation(self, layout: Everything) -> Installation:
        return self._equipped()

    def command_for(self, layout: Everything, test_file: str) -> str:
        return self._filled([test_file], "junit.xml")

    async def run(self, layout: Everything, stage: Stage, trial: ToolRun) -> Mapping[str, SuiteResult]:
        (suite,) = trial.suites
        if suite == ALL:
            files = {name.partition("::")[0] for name in trial.only.get(suite, ())}
            named = (
                sorted(files) if all(map(layout.is_test, files)) and files <= layout.sources.listed else []
            )
            return {suite: replace(await self._run(layout, stage, suite, named), printed="")}
        result = await self._run(layout, stage, suite, [suite])
        if _FILES in self._command:
            return {suite: result}
        # All tests have run, and only those that are gone with the file are its own.
        (stage.folder / suite).unlink(missing_ok=True)
        others = await self._run(layout, stage, suite, [])
        if others.of("") and not others.passes(""):
            reason = f"`test-command` fails without it too; give it {_FILES}, or have it write {_JUNIT}"
            return {suite: SuiteResult((TestReport(suite, "", "blocked", reason),))}
        own = (
            r
            for r in result.reports
            if not r.name or not others.of(r.name) or r.name.startswith(f"{suite}::")
        )
        return {suite: replace(result, reports=tuple(own))}

    def _filled(self, files: list[str], junit: str) -> str:
        """In one pass, since a file's name may hold a placeholder."""
        values = {_FILES: shlex.join(files), _JUNIT: shlex.quote(junit)}
        return re.sub(r"""(["']?)(\{files\}|\{junit\})\1""", lambda found: values[found[2]], self._command)

    async def _run(self, layout: Everything, stage: Stage, suite: str, files: list[str]) -> SuiteResult:
        places, lines = [stage.folder, stage.spare], deque[str](maxlen=_KEPT_LINES)
        before = xml_files(places)
        script = "".join(_in_home(stage.grants.paths)) + self._filled(files, str(stage.spare / "junit.xml"))

        def hear(line: str) -> bool:
            lines.append(line)
            return True

        ending = await stage.run(["/bin/sh", "-c", script], "", {}, hear)
        if ending.code is None:
            return SuiteResult((TestReport(suite, "", "blocked", stage.too_long, title=self.tools),))
        junit, printed = JUnit(suite, layout.sources.listed), "\n".join(filter(str.strip, lines))
        reports = junit.reports(
            sorted(path for path, when in xml_files(places).items() if before.get(path) != when)
        )
        if ending.code and not any(report.failing for report in reports):
            said = [line.strip() for line in printed.split("\n")]
            message = " ".join(list(filter(_COMPLAINT.search, said))[:4] or said[-2:]) or "it printed nothing"
            account = f"the command ends with exit code {ending.code}: {clipped(message, 300)}"
            frames = junit.frames(printed)
            reports.append(
                TestReport(suite, "", "unloadable", message, "", frames, title=self.tools, account=account)
            )
        is_told = all(report.name for report in reports)
        whole = TestReport(suite, "", "passed", title=self.tools)
        return SuiteResult(tuple(reports or [whole]), ending.seconds, printed="" if is_told else printed)


def _in_home(folders: Iterable[Path]) -> Iterator[str]:
    """A toolchain looks for itself in the home folder, and a run has an empty one."""
    for folder in folders:
        if folder.is_relative_to(Path.home()):
            link = folder.relative_to(Path.home())
            place, parent = (f'"$HOME"/{shlex.quote(str(path))}' for path in (link, link.parent))
            yield f"mkdir -p {parent} && ln -s {shlex.quote(str(folder))} {place}\n"
