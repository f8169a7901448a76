"""`go test`, in two steps: the compiler alone has the build cache, and then the tests run without it."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from reflect_lsp.execution.results import RunError, RunRequest, SuiteResult, TestReport
from reflect_lsp.languages.go.runner import scripts
from reflect_lsp.languages.go.runner.output import GoOutput, build_failure
from reflect_lsp.languages.go.runner.packages import Packages, folder_of, suite_of
from reflect_lsp.languages.running.programs import asked
from reflect_lsp.languages.running.stage import Installation, Stage, side_by_side
from reflect_lsp.languages.running.tool import TestTool, ToolRun
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_OFFLINE = {"GOTOOLCHAIN": "local", "GOPROXY": "off", "GOSUMDB": "off", "GOENV": "off"}
_ASKED = ("GOROOT", "GOVERSION", "GOMODCACHE", "CGO_ENABLED", "GOFLAGS", "GOEXPERIMENT")
_TEST = re.compile(r"(?m)^func (Test\w*)\(\w+ \*\w+\.T\)")
_MOST_CRASHES = 25
_MOST_HANGS = 2


class GoTest(TestTool[Packages]):
    title = "Go"
    tools = "`go test`"
    layout = Packages
    test_name = "{}_test.go"
    manifests = ("go.mod", "go.work")
    keeps_builds = True
    blocks = "(block) @block"
    variables = re.compile(rb'(?:Getenv|LookupEnv)\("(\w+)"')
    throws = re.compile(r"\bpanic\(")

    async def installation(self, layout: Packages) -> Installation:
        answer = await asked("go", ["env", "-json", *_ASKED], layout.sources.root, {"GOTOOLCHAIN": "local"})
        try:
            go = json.loads(answer)
            root, modules = Path(go["GOROOT"]), Path(go["GOMODCACHE"])
        except (ValueError, KeyError, TypeError):
            raise RunError("no Go test was run: `go env` gives no answer that we can read") from None
        if (version := re.search(r"go1\.(\d+)", go["GOVERSION"])) and int(version[1]) < 20:
            raise RunError(f"no Go test was run: that takes Go 1.20 or later, and this is {go['GOVERSION']}")
        has_cgo = go["CGO_ENABLED"] == "1" and shutil.which("cc", path="/usr/bin") is not None
        variables = {
            **_OFFLINE,
            "GOROOT": str(root),
            "GOMODCACHE": str(modules),
            "GOEXPERIMENT": go["GOEXPERIMENT"],
            "GOFLAGS": " ".join(flag for flag in go["GOFLAGS"].split() if flag.startswith("-tags=")),
            **({"CGO_ENABLED": "1", "CC": "cc", "CXX": "c++"} if has_cgo else {"CGO_ENABLED": "0"}),
        }
        return Installation(root / "bin" / "go", go["GOVERSION"], (root, modules), variables)

    def probed(self, snapshot: Snapshot, blocks: Mapping[int, Span]) -> bytes:
        return scripts.probed(snapshot, blocks)

    def script(self, layout: Packages, name: str, text: bytes, source: str) -> ToolRun:
        """The package's own tests are left out, since their set-up may need what only they are granted."""
        folder = os.path.dirname(name)
        tests = [] if layout.is_test(name) else filter(layout.is_test, layout.files_in(folder))
        ours = {os.path.join(folder, "reflect_witness_test.go"): scripts.test_file(text, source)}
        suite = suite_of(name)
        return ToolRun((suite,), {suite: (scripts.TEST,)}, laid={**dict.fromkeys(tests), **ours})

    def request_for(self, layout: Packages, test_file: str) -> RunRequest:
        suite, names = (
            suite_of(test_file),
            _TEST.findall(layout.sources.read(test_file).decode(errors="replace")),
        )
        return RunRequest((suite,) if names else (), {suite: tuple(names)})

    def command_for(self, layout: Packages, test_file: str) -> str:
        suite, module = suite_of(test_file), layout.nearest(test_file, "go.mod") or "."
        names = self.request_for(layout, test_file).only[suite]
        package = os.path.relpath(suite, module)
        words = [
            "go",
            "test",
            *(["-C", module] if module != "." else []),
            "." if package == "." else f"./{package}",
        ]
        return shlex.join([*words, *(["-run", _pattern(names)] if names else [])])

    async def run(self, layout: Packages, stage: Stage, trial: ToolRun) -> Mapping[str, SuiteResult]:
        programs = {suite: stage.spare / f"{index}.test" for index, suite in enumerate(trial.suites)}
        # All are built before any runs, so that no test can steer what the compiler writes.
        unbuilt = await side_by_side(
            trial.suites, lambda suite: _build(layout, stage, suite, programs[suite])
        )
        built = [suite for suite, program in programs.items() if program.exists()]
        return unbuilt | await side_by_side(
            built, lambda suite: _test(layout, stage, trial, suite, programs[suite])
        )


def _variables(layout: Packages, stage: Stage, suite: str) -> dict[str, str]:
    work = layout.nearest(suite, "go.work")
    return {"GOWORK": "off" if work is None else str(stage.folder / work / "go.work")}


async def _build(layout: Packages, stage: Stage, suite: str, program: Path) -> SuiteResult:
    """What there is to say if no program comes of it."""
    folder, lines = folder_of(suite), list[str]()
    command = [
        str(stage.installation.program),
        "test",
        "-c",
        "-vet=off",
        "-ldflags=-s -w",
        "-o",
        str(program),
        ".",
    ]
    variables = {
        **_variables(layout, stage, suite),
        "GOCACHE": str(stage.cache),
        "GOTMPDIR": str(stage.spare),
    }

    def hear(line: str) -> bool:
        lines.extend([line] if len(lines) < 100 else [])
        return True

    ending = await stage.build(command, folder, variables, hear)
    if ending.code is None:
        return SuiteResult(
            (TestReport(suite, "", "blocked", f"it was still being built after {ending.seconds:.0f} s"),)
        )

    def name_of(path: str) -> str:
        return stage.name_of(os.path.join(stage.folder, folder, path))

    failure = build_failure(suite, lines, name_of, layout.modules) if ending.code else None
    return SuiteResult((failure,) if failure else ())


async def _test(layout: Packages, stage: Stage, trial: ToolRun, suite: str, program: Path) -> SuiteResult:
    """A crash ends the program, so it is started again for the tests that were left."""
    outcomes: list[TestReport] = []
    seconds, entered = 0.0, list[int]()
    for _ in range(_MOST_CRASHES):
        done = dict.fromkeys(outcome.name.partition("/")[0] for outcome in outcomes)
        command = [str(program), "-test.v=test2json", "-test.paniconexit0"]
        command += [f"-test.run={_pattern(trial.only[suite])}"] if trial.only else []
        command += [f"-test.skip={_pattern([*trial.without, *done])}"] if trial.without or done else []
        output = GoOutput(suite, folder_of(suite), stage.name_of)
        ending = await stage.run(command, folder_of(suite), _variables(layout, stage, suite), output.hear)
        if ending.ran_out:
            return SuiteResult((*outcomes, TestReport(suite, "", "blocked", stage.too_long)))
        outcomes += (new := output.outcomes(ending.code, ending.waited))
        seconds, entered = seconds + ending.seconds, [*entered, *ending.entered]
        is_stuck = not new or not new[-1].name or sum(o.status == "hung" for o in outcomes) >= _MOST_HANGS
        if output.is_complete or trial.module or is_stuck:
            break
    else:
        outcomes.append(
            TestReport(suite, "", "blocked", f"after {_MOST_CRASHES} crashes its other tests were left")
        )
    return SuiteResult(
        tuple(outcomes), seconds, tuple(entered), output.printed(scripts.TEST) if trial.module else ""
    )


def _pattern(names: Iterable[str]) -> str:
    """Go matches each level of a name by itself."""

    def quoted(part: str) -> str:
        return "^" + re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", part) + "$"

    return "|".join("/".join(map(quoted, name.split("/"))) for name in names)
