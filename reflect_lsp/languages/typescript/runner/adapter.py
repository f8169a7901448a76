"""Starts vitest, jest and `node --test` as the project does, with a reporter of ours.

A suite is a test file.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.resources import files
from pathlib import Path

from reflect_lsp.execution.results import RunRequest, SuiteResult, TestReport
from reflect_lsp.languages import grouped
from reflect_lsp.languages.running.layout import ALL_UNDER, TEST_FOLDER, folders_above
from reflect_lsp.languages.running.stage import Installation, Stage, ask_program, blocked
from reflect_lsp.languages.running.testbed import ToolRun, ToolTestbed
from reflect_lsp.languages.typescript.packages import MANIFEST, SUFFIXES
from reflect_lsp.languages.typescript.runner import events
from reflect_lsp.languages.typescript.runner.packages import JEST, NODE, VITEST, NodeCommand, NodePackages
from reflect_lsp.text import listed

_REPORTERS = {VITEST: "vitest.mjs", JEST: "jest.cjs", NODE: "node.mjs"}
_PROGRAMS = {VITEST: "vitest/vitest.mjs", JEST: "jest/bin/jest.js"}
_BY_IMPORT = {"vitest": VITEST, "@jest/globals": JEST, "node:test": NODE, "bun:test": "bun", "ava": "ava"}
_TEST_NAME = re.compile(r"(.*[._-])?(tests?|spec)\.\w+|test-.*")
_SUPPORT = re.compile(r"(^|/)(_*(mocks|fixtures)_*/|(vite|vitest|jest)\.[^/]*$|setupTests\.\w+$)")
_DECLARES_TESTS = re.compile(rb"(?<![\w.$])(?:test|it|describe|suite)\s*[(.`]")
_STARTS_PROGRAMS = re.compile(r"(node:)?(child_process|worker_threads)|execa|tinyexec|cross-spawn")
_MISSING = re.compile(
    r"""(?:Cannot find (?:module|package|dependency)|Failed to (?:resolve import|load url)) ["']?([^\s"']+)["']?"""
    r"""(?: \(resolved id: \S+\))?(?: (?:imported from|from|in) ["']?([^\s"']+?)["']?\.?(?: |$))?"""
)
_BUILT = re.compile(r"(^|/)(dist|lib|build|out)/")
_INSTALL = "install the project's packages, as with `npm install`"
_MOST_HANGS = 2


class NodeTestbed(ToolTestbed):
    tools = "vitest, jest or `node --test`"
    test_name = "{}.test.mjs"
    suffixes = SUFFIXES
    manifests = (MANIFEST,)
    blocks = "(statement_block) @block (arrow_function body: (_) @block)"
    reads_source = re.compile(rb"(?:readFile|readdir|glob)(?:Sync)?\(|\?raw\b")
    variables = re.compile(rb"""(?:process|import\.meta)\.env(?:\.|\[["'])(\w+)""")
    throws = re.compile(rb"\bthrow\b")
    with_probes = staticmethod(events.with_probes)

    @cached_property
    def packages(self) -> NodePackages:
        return NodePackages(self.sources)

    @cached_property
    def commands(self) -> dict[str, NodeCommand]:
        """Maps all that may be test files to their tools. vitest and jest pass over those that they leave out."""
        found = {name: self._command_of(name) for name in self.source_files if self._holds_tests(name)}
        return {name: command for name, command in found.items() if command}

    @cached_property
    def test_files(self) -> list[str]:
        return [name for name, command in self.commands.items() if command.tool in _REPORTERS]

    def is_test(self, name: str) -> bool:
        return _is_named_test(name) or _SUPPORT.search(name) is not None

    def _holds_tests(self, name: str) -> bool:
        if name.endswith((".d.ts", ".test-d.ts")):
            return False
        text = self.sources.read(name)
        if not _is_named_test(name):
            return b"import.meta.vitest" in text and _DECLARES_TESTS.search(text) is not None
        declares = re.search(r"\.(test|spec)\.\w+$", name) or _DECLARES_TESTS.search(text)
        return bool(declares) and "@playwright/test" not in self.packages.imports(name)

    def _command_of(self, name: str) -> NodeCommand | None:
        """Takes it from the nearest folder that sets a tool up, or else the nearest that depends on one."""
        stated = next(filter(None, map(_BY_IMPORT.get, self.packages.imports(name))), None)
        folders = folders_above(name)
        for command in (command for folder in folders for command in self.packages.commands_in(folder)):
            if stated in (None, command.tool) or (stated == JEST and command.tool == "react-scripts"):
                return command
        needed = (self.packages.manifest(folder).dependencies for folder in folders)
        tool = stated or next((tool for names in needed for tool in (VITEST, JEST) if tool in names), None)
        return NodeCommand(tool, folder=self.packages.package_of(name)) if tool else None

    def needs(self, node: str) -> Iterator[str]:
        for target in self.packages.imports(node):
            starts_programs = _STARTS_PROGRAMS.fullmatch(target) and self.is_test(node)
            yield from self.packages.resolved(ALL_UNDER if starts_programs else target, node)
        folder, last = os.path.split(node)
        if "__mocks__" in self.sources.children(folder):
            yield from self.packages.files_at(os.path.join(folder, "__mocks__", last))
        if node in self.commands:
            yield from self._set_up_by(self.commands[node])

    def installed(self, suite: str) -> str:
        return " ".join(map(self.packages.installed_in, folders_above(suite)))

    def equipment(self, name: str) -> Iterator[str]:
        for folder in folders_above(name):
            for file in sorted(self.sources.children(folder)):
                if re.fullmatch(r"(package|tsconfig.*)\.json", file):
                    yield os.path.join(folder, file)
        if command := self._command_of(name):
            yield from self._set_up_by(command)

    def _set_up_by(self, command: NodeCommand) -> list[str]:
        """A folder among a tool's settings is no import of its index."""
        names = self.packages.set_up_by(command)
        return [name for name in names if self.is_test(name) or "/index." not in f"/{name}"]

    async def installation(self) -> Installation:
        question = ["node", "-p", "JSON.stringify([process.execPath, process.versions.node])"]
        path, version = await ask_program(question, self.root, {"NODE_OPTIONS": ""}, tuple[str, str])
        program = Path(path)
        # Its prefix may be the user's home, or ~/.local.
        parts = (program.parents[1] / name for name in ("lib", "ssl/openssl.cnf", "ssl/cert.pem"))
        return Installation(program, version, (program.parent, *parts), limits_itself=True)

    def script_run(self, name: str, text: bytes, source: str) -> ToolRun:
        test, command = self._place_for_script(name)
        laid = {name: events.with_script(text, source), test: events.driver(command.tool, test, name)}
        return ToolRun((test,), {test: (events.TEST,)}, laid=laid)

    def _place_for_script(self, name: str) -> tuple[str, NodeCommand]:
        """It replaces the nearest test file, so that the project's settings hold. With no tool, Node alone runs it."""
        package, own = self.packages.package_of(name), self.dependents([name])
        tests = [test for test in self.suites if test != name and self.packages.package_of(test) == package]
        nearest = max(tests, key=lambda t: (t in own, len(os.path.commonpath([t, name]))), default="")
        command = self.commands.get(nearest) or self._command_of(name)
        if command is None or command.tool not in _REPORTERS:
            command = NodeCommand(NODE, folder=package)
        if command.tool == NODE or not nearest:
            suffix = ".mjs" if command.tool == NODE else os.path.splitext(name)[1]
            nearest = os.path.join(os.path.dirname(name), f"reflect-witness.test{suffix}")
        return nearest, command

    def request_for(self, test_file: str) -> RunRequest:
        return RunRequest((test_file,) if test_file in self.suites else ())

    def command_for(self, test_file: str) -> str:
        command = self._command_of(test_file) or NodeCommand(NODE)
        start = {VITEST: ["npx", VITEST, "run"], JEST: ["npx", JEST, "--runTestsByPath"]}
        words = [*start.get(command.tool, ["node", *command.node_options, "--test"]), *command.options]
        variables = "".join(f"{variable}={shlex.quote(value)} " for variable, value in command.variables)
        place = f"cd {shlex.quote(command.folder)} && " if command.folder else ""
        return place + variables + shlex.join([*words, os.path.relpath(test_file, command.folder or ".")])

    def caveats(self, names: Sequence[str]) -> Iterator[str]:
        reaching = [test for test in self.commands if not set(names).isdisjoint(self.files_of(test))]
        for tool, tests in grouped(reaching, lambda test: self.commands[test].tool).items():
            if tool not in _REPORTERS:
                yield f"Not run, since {tool} is none of {self.tools}: {listed(tests, 3)}"
        packages = set(map(self.packages.package_of, names))
        used = dict.fromkeys(name for test in reaching for name in self.files_of(test))
        ignored = (name for name in used if name not in self.sources.listed and _BUILT.search(name))
        if built := [name for name in ignored if self.packages.package_of(name) in packages]:
            yield f"Nothing is built for a run, so tests may use these as they last were: {listed(built, 3)}"

    async def start(self, stage: Stage, run: ToolRun) -> Mapping[str, SuiteResult]:
        for name in ("events.cjs", *_REPORTERS.values()):
            (stage.spare / name).write_bytes(files(__package__).joinpath(name).read_bytes())
        commands = dict([self._place_for_script(run.module)]) if run.module else self.commands
        found: dict[str, SuiteResult] = {}
        # A tool that is stopped is started again for the files that it did not get to.
        while left := [suite for suite in run.suites if suite not in found]:
            if sum(r.status == "hung" for result in found.values() for r in result.reports) >= _MOST_HANGS:
                return found | blocked(left, "it was left, since other tests hang")
            command = commands[left[0]]
            alike = tuple(suite for suite in left if commands[suite] == command)
            found |= await self._run_tool(stage, replace(run, suites=alike), command)
        return found

    async def _run_tool(self, stage: Stage, run: ToolRun, command: NodeCommand) -> dict[str, SuiteResult]:
        tool, words = command.tool, [str(stage.installation.program), *command.node_options]
        folders = folders_above(f"{command.folder}/x".lstrip("/"))
        packages = [stage.folder / folder / "node_modules" for folder in folders]
        if tool != NODE:
            program = next(filter(os.path.exists, (folder / _PROGRAMS[tool] for folder in packages)), None)
            if program is None:
                return blocked(run.suites, f"{tool} is not in node_modules; {_INSTALL}")
            words.append(str(program))
        words += _arguments(command, run, str(stage.spare / _REPORTERS[tool]))
        words += (str(stage.folder / suite) for suite in run.suites)
        variables = dict(command.variables, PATH=os.pathsep.join(str(folder / ".bin") for folder in packages))
        heap = f"--max-old-space-size={self.settings.run_memory}"
        variables["NODE_OPTIONS"] = f"{variables.get('NODE_OPTIONS', '')} {heap}"
        output = events.Events(run.suites, stage.name_of)
        ending = await stage.run(words, command.folder, variables, output.on_line)
        if ending.ran_out:
            return blocked(run.suites, stage.too_long)
        common = SuiteResult((), ending.seconds, ending.entered, "\n".join(output.said))
        return {
            suite: replace(common, reports=tuple(self._with_missing_import(stage, r) for r in reports))
            for suite, reports in output.reports(ending.code, ending.waited).items()
        }

    def _with_missing_import(self, stage: Stage, report: TestReport) -> TestReport:
        """An import that fails is the code's fault only where it names one of the project's own files."""
        missing = _MISSING.search(report.message) if report.failing else None
        if missing is None:
            return report
        target, importer = missing[1], stage.name_of(missing[2]) if missing[2] else ""
        if not importer or not self.sources.is_file(importer):
            importer = next((name for name, _ in report.frames), "")
        if not target.startswith((".", "/")) and not self.packages.is_alias(target, importer or report.suite):
            return replace(report, status="blocked", message=f"`{target}` is not installed; {_INSTALL}")
        if re.search(r"(^|/)(dist|build|out|node_modules)/", target.removeprefix(str(stage.folder))):
            doubt = f"it imports {target}, which may have to be built or installed first"
            report = replace(report, doubt=doubt)
        stem = re.escape(os.path.splitext(os.path.basename(target))[0].encode())
        text = self.sources.read(importer) if importer else b""
        written = re.search(rb"""["'][^"'\n]*\b%b(\.\w+)?["']""" % stem, text)
        frames = ((importer, text.count(b"\n", 0, written.start()) + 1),) if written else ()
        return replace(report, frames=(*frames, *report.frames))


def _is_named_test(name: str) -> bool:
    return bool(_TEST_NAME.fullmatch(os.path.basename(name)) or TEST_FOLDER.search(name))


def _arguments(command: NodeCommand, run: ToolRun, reporter: str) -> list[str]:
    only, without = _pattern(name for names in run.only.values() for name in names), _pattern(run.without)
    if command.tool == NODE:
        return ["--enable-source-maps", reporter, only, without]
    chosen = [f"--testNamePattern={only or f'^(?!{without})'}"] if only or without else []
    common = [*command.options, *chosen, "--passWithNoTests", "--bail=0"]
    if command.tool == VITEST:
        return ["run", *common, f"--reporter={reporter}", "--coverage.enabled=false", "--allowOnly"]
    quiet = ["--coverage=false", "--watchman=false", "--forceExit"]
    return [*common, f"--reporters={reporter}", *quiet, "--runTestsByPath"]


def _pattern(names: Iterable[str]) -> str:
    """Tools differ in what they put between a test's name and those around it."""
    quoted = (re.sub(r"[\\.+*?()|\[\]{}^$/]", r"\\\g<0>", name).replace("\0", ".") for name in names)
    return "|".join(rf"^\s*{name.replace(events.SEPARATOR, '( > | )')}$" for name in quoted)
