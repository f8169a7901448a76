"""vitest, jest and `node --test`, each started as the project starts it, with a reporter of ours."""

import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from reflect_lsp.execution.results import RunError, RunRequest, SuiteResult, TestReport
from reflect_lsp.execution.sentences import some_of
from reflect_lsp.languages.running.layout import folders_above
from reflect_lsp.languages.running.programs import asked
from reflect_lsp.languages.running.stage import Installation, Stage
from reflect_lsp.languages.running.tool import TestTool, ToolRun
from reflect_lsp.languages.typescript.runner import scripts
from reflect_lsp.languages.typescript.runner.events import SEPARATOR, Events
from reflect_lsp.languages.typescript.runner.manifests import JEST, MANIFEST, NODE, VITEST, Script
from reflect_lsp.languages.typescript.runner.modules import Modules, NodeLaunch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_REPORTERS = {VITEST: "vitest.mjs", JEST: "jest.cjs", NODE: "node.mjs"}
_PROGRAMS = {VITEST: "vitest/vitest.mjs", JEST: "jest/bin/jest.js"}
_MISSING = re.compile(
    r"""(?:Cannot find (?:module|package|dependency)|Failed to (?:resolve import|load url)) ["']?([^\s"']+)["']?"""
    r"""(?: \(resolved id: \S+\))?(?: (?:imported from|from|in) ["']?([^\s"']+?)["']?\.?(?: |$))?"""
)
_BUILT = re.compile(r"(^|/)(dist|lib|build|out)/")
_INSTALL = "install the project's packages, as with `npm install`"
_MOST_HANGS = 2


class NodeTests(TestTool[Modules]):
    title = "TypeScript"
    tools = "vitest, jest or `node --test`"
    layout = Modules
    test_name = "{}.test.mjs"
    manifests = (MANIFEST,)
    blocks = "(statement_block) @block (arrow_function body: (_) @block)"
    variables = re.compile(rb"""(?:process|import\.meta)\.env(?:\.|\[["'])(\w+)""")
    throws = re.compile(r"\bthrow\b")

    async def installation(self, layout: Modules) -> Installation:
        question = ["-p", "JSON.stringify([process.execPath, process.versions.node])"]
        try:
            path, version = json.loads(
                await asked("node", question, layout.sources.root, {"NODE_OPTIONS": ""})
            )
        except ValueError:
            raise RunError("no test was run: `node` gives no answer that we can read") from None
        program = Path(path)
        # Its prefix may be the user's home, or ~/.local.
        parts = (program.parents[1] / name for name in ("lib", "ssl/openssl.cnf", "ssl/cert.pem"))
        return Installation(program, version, (program.parent, *parts), limits_itself=True)

    def probed(self, snapshot: Snapshot, blocks: Mapping[int, Span]) -> bytes:
        return scripts.probed(snapshot, blocks)

    def script(self, layout: Modules, name: str, text: bytes, source: str) -> ToolRun:
        nearest, launch = _place_for_script(layout, name)
        laid = {
            name: scripts.with_script(text, source),
            nearest: scripts.driver(launch.script.tool, nearest, name),
        }
        return ToolRun((nearest,), {nearest: (scripts.TEST,)}, laid=laid)

    def request_for(self, layout: Modules, test_file: str) -> RunRequest:
        return RunRequest((test_file,) if test_file in layout.suites else ())

    def command_for(self, layout: Modules, test_file: str) -> str:
        launch = layout.launch_for(test_file) or NodeLaunch("", Script(NODE))
        script, name = launch.script, os.path.relpath(test_file, launch.folder or ".")
        start = {VITEST: ["npx", VITEST, "run"], JEST: ["npx", JEST, "--runTestsByPath"]}
        words = start.get(script.tool, ["node", *script.node_options, "--test"])
        variables = (f"{variable}={shlex.quote(value)} " for variable, value in script.variables)
        place = f"cd {shlex.quote(launch.folder)} && " if launch.folder else ""
        return place + "".join(variables) + shlex.join([*words, *script.options, name])

    def caveats(self, layout: Modules, names: Sequence[str]) -> Sequence[str]:
        others, built = defaultdict(list), dict[str, None]()
        package_of = layout.imports.package_of
        packages = set(map(package_of, names))
        for test, launch in layout.test_files.items():
            used = layout.files_of(test)
            if set(names).isdisjoint(used):
                continue
            if launch.script.tool not in _REPORTERS:
                others[launch.script.tool].append(test)
            ignored = (name for name in used if name not in layout.sources.listed and _BUILT.search(name))
            built |= dict.fromkeys(name for name in ignored if package_of(name) in packages)
        notes = [
            f"Not run, since {tool} is none of {self.tools}: {some_of(tests)}"
            for tool, tests in others.items()
        ]
        if built:
            notes.append(
                f"Nothing is built for a run, so tests may use these as they last were: {some_of([*built])}"
            )
        return notes

    async def run(self, layout: Modules, stage: Stage, trial: ToolRun) -> Mapping[str, SuiteResult]:
        for name in ("events.cjs", *_REPORTERS.values()):
            (stage.spare / name).write_bytes(files(__package__).joinpath(name).read_bytes())
        launches = (
            dict([_place_for_script(layout, trial.module)])
            if trial.module
            else {suite: layout.test_files[suite] for suite in trial.suites}
        )
        found: dict[str, SuiteResult] = {}
        for launch in dict.fromkeys(launches.values()):
            # A tool that is stopped is started again for the files that it did not get to.
            while left := [suite for suite in launches if launches[suite] == launch and suite not in found]:
                hangs = sum(o.status == "hung" for result in found.values() for o in result.reports)
                if hangs >= _MOST_HANGS:
                    found |= _blocked(left, "it was left, since other tests hang")
                else:
                    found |= await _run(layout, stage, trial, launch, left)
        return found


def _place_for_script(layout: Modules, name: str) -> tuple[str, NodeLaunch]:
    """In place of the nearest test file, so that the project's settings hold. With no tool, Node alone runs it."""
    package, own = layout.imports.package_of(name), set(layout.reaching([name]))
    tests = [test for test in layout.suites if test != name and layout.imports.package_of(test) == package]
    nearest = max(tests, key=lambda test: (test in own, len(os.path.commonpath([test, name]))), default="")
    launch = layout.test_files.get(nearest) or layout.launch_for(name)
    if launch is None or launch.script.tool not in _REPORTERS:
        launch = NodeLaunch(package, Script(NODE))
    if launch.script.tool == NODE or not nearest:
        suffix = ".mjs" if launch.script.tool == NODE else os.path.splitext(name)[1]
        nearest = os.path.join(os.path.dirname(name), f"reflect-witness.test{suffix}")
    return nearest, launch


def _blocked(suites: Sequence[str], reason: str) -> dict[str, SuiteResult]:
    return {suite: SuiteResult((TestReport(suite, "", "blocked", reason),)) for suite in suites}


async def _run(
    layout: Modules, stage: Stage, trial: ToolRun, launch: NodeLaunch, suites: list[str]
) -> dict[str, SuiteResult]:
    script, tool = launch.script, launch.script.tool
    packages = [
        stage.folder / folder / "node_modules" for folder in folders_above(f"{launch.folder}/x".lstrip("/"))
    ]
    program = next(filter(os.path.exists, (folder / _PROGRAMS.get(tool, "") for folder in packages)), None)
    if tool != NODE and program is None:
        return _blocked(suites, f"{tool} is not in node_modules; {_INSTALL}")
    start = [str(stage.installation.program), *script.node_options, *([] if tool == NODE else [str(program)])]
    paths = [str(stage.folder / suite) for suite in suites]
    command = [*start, *_arguments(script, trial, str(stage.spare / _REPORTERS[tool])), *paths]
    stated = dict(script.variables)
    variables = {
        **stated,
        "NODE_OPTIONS": f"{stated.get('NODE_OPTIONS', '')} --max-old-space-size={stage.settings.run_memory}",
        "PATH": os.pathsep.join(str(folder / ".bin") for folder in packages),
    }
    events = Events(suites, stage.name_of)
    ending = await stage.run(command, launch.folder, variables, events.hear)
    if ending.ran_out:
        return _blocked(suites, stage.too_long)
    return {
        suite: SuiteResult(
            tuple(_explained(layout, stage, outcome) for outcome in outcomes),
            ending.seconds,
            ending.entered,
            "\n".join(events.said),
        )
        for suite, outcomes in events.outcomes(ending.code, ending.waited).items()
    }


def _arguments(script: Script, trial: ToolRun, reporter: str) -> list[str]:
    only = _pattern([name for names in trial.only.values() for name in names])
    without = _pattern(trial.without)
    if script.tool == NODE:
        return ["--enable-source-maps", reporter, only, without]
    chosen = [f"--testNamePattern={only or f'^(?!{without})'}"] if only or without else []
    common = [*script.options, *chosen, "--passWithNoTests", "--bail=0"]
    if script.tool == VITEST:
        return ["run", *common, f"--reporter={reporter}", "--coverage.enabled=false", "--allowOnly"]
    return [
        *common,
        f"--reporters={reporter}",
        "--coverage=false",
        "--watchman=false",
        "--forceExit",
        "--runTestsByPath",
    ]


def _pattern(names: Sequence[str]) -> str:
    """Tools differ in what they put between a test's name and those around it."""
    quoted = (re.sub(r"[\\.+*?()|\[\]{}^$/]", r"\\\g<0>", name).replace("\0", ".") for name in names)
    return "|".join(rf"^\s*{name.replace(SEPARATOR, '( > | )')}$" for name in quoted)


def _explained(layout: Modules, stage: Stage, outcome: TestReport) -> TestReport:
    """An import that fails is the code's fault only where it names one of the project's own files."""
    missing = _MISSING.search(outcome.message) if outcome.failing else None
    if missing is None:
        return outcome
    target, importer = missing[1], stage.name_of(missing[2] or "") if missing[2] else ""
    if not importer or not layout.sources.is_file(importer):
        importer = next((name for name, _ in outcome.frames), "")
    is_path = target.startswith((".", "/"))
    if not is_path and not layout.imports.is_alias(target, importer or outcome.suite):
        return replace(outcome, status="blocked", message=f"`{target}` is not installed; {_INSTALL}")
    if re.search(r"(^|/)(dist|build|out|node_modules)/", target.removeprefix(str(stage.folder))):
        outcome = replace(
            outcome, doubt=f"it imports {target}, which may have to be built or installed first"
        )
    stem = re.escape(os.path.splitext(os.path.basename(target))[0].encode())
    text = layout.sources.read(importer) if importer else b""
    written = re.search(rb"""["'][^"'\n]*\b%b(\.\w+)?["']""" % stem, text)
    frames = ((importer, text.count(b"\n", 0, written.start()) + 1),) if written else ()
    return replace(outcome, frames=(*frames, *outcome.frames))
