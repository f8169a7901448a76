"""Runs `go test` in two steps: the compiler alone has the build cache, and then the tests run without it.

A suite is a package's folder, with a slash at its end.
"""

import json
import os
import re
import shlex
import shutil
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

from reflect_lsp.execution.results import RunError, RunRequest, SuiteResult, TestReport
from reflect_lsp.languages.go.grammar import bound_by
from reflect_lsp.languages.go.runner.output import GoOutput, build_failure
from reflect_lsp.languages.running.layout import ALL_UNDER, folders_above
from reflect_lsp.languages.running.stage import RAN, SCRIPT_STARTS, Installation, Stage, ask_program, blocked
from reflect_lsp.languages.running.testbed import ToolRun, ToolTestbed
from reflect_lsp.processes import together
from reflect_lsp.text import Edit, Snapshot, Span, apply_edits

_OFFLINE = {"GOTOOLCHAIN": "local", "GOPROXY": "off", "GOSUMDB": "off", "GOENV": "off"}
_ASKED = ("GOROOT", "GOVERSION", "GOMODCACHE", "CGO_ENABLED", "GOFLAGS", "GOEXPERIMENT")
_MODULE_FILES = {"go.mod", "go.sum", "go.work", "go.work.sum", "vendor"}
_PACKAGE = "package "
"""Before a folder's name, it stands for its files without their tests."""
_TEST = re.compile(r"(?m)^func (Test\w*)\(\w+ \*\w+\.T\)")
_MODULE = re.compile(rb'(?m)^\W*module\s+"?([^\s"]+)')
_STARTS_GO = re.compile(rb'Command(?:Context)?\((?:\w+, )?"go"')
_HELPER = re.compile(rb"(?ms)^func TestMain\(|\A(?!.*^func Test)")
_PASSED_OVER = re.compile(r"(^|/)(vendor|testdata|[._][^/]*)/")
_MOST_CRASHES = 25
_MOST_HANGS = 2
_MOST_AT_ONCE = 8
_Work = Callable[[str], Awaitable[SuiteResult]]
_WITNESS = "TestReflectWitness"

_COMMENT = re.compile(rb'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_DECLARATIONS = re.compile(rb"(?m)^(?:func|type|var|const)\b")
_IMPORT = re.compile(rb'(?:([\w.]+)[ \t]+)?["`]([^"`\n]+)["`]')
_PACKAGE_CLAUSE = re.compile(rb"(?m)^\W*package\s+(\S+)")
_OPENING = re.compile(
    r"(?:\s+|//[^\n]*|package\s+\w+;?|import\s*\([^)]*\);?|import\s+[^\n\"]*\"[^\"\n]*\";?)*+"
)
_OWN_FUNCTION = re.compile(r"(?m)^func (?:Test\w*\((\w+) \*testing\.T\)|main\(\))")
_LITERAL = re.compile(r'"(?:\\.|[^"\\\n])*"|`[^`]*`|//[^\n]*')
_USUAL = (
    "bufio bytes cmp context encoding/json errors fmt io maps math net/http net/http/httptest net/url os "
    "path/filepath reflect regexp slices sort strconv strings sync sync/atomic testing time"
)


class GoTestbed(ToolTestbed):
    title = "Go"
    tools = "`go test`"
    test_name = "{}_test.go"
    suffixes = (".go",)
    manifests = ("go.mod", "go.work")
    keeps_builds = True
    blocks = "(block) @block"
    reads_source = re.compile(rb'"go/(?:parser|build)"|/go/packages"|\.go"')
    variables = re.compile(rb'(?:Getenv|LookupEnv)\("(\w+)"')
    throws = re.compile(rb"\bpanic\(")

    @cached_property
    def suites(self) -> list[str]:
        return list(dict.fromkeys(map(_suite_of, self.test_files)))

    @cached_property
    def test_files(self) -> list[str]:
        return [name for name in self.source_files if self.is_test(name) and not _PASSED_OVER.search(name)]

    def is_test(self, name: str) -> bool:
        return name.endswith("_test.go")

    def support_of(self, test_file: str) -> list[str]:
        """Returns the files of its package that set tests up, or that hold only helpers."""
        others = (name for name in self._files_in(os.path.dirname(test_file)) if name != test_file)
        return [name for name in filter(self.is_test, others) if _HELPER.search(self.sources.read(name))]

    def needs(self, node: str) -> Iterable[str]:
        if node.endswith("/"):
            return self._files_in(_folder_of(node))
        if not self.is_source(node) or not self.sources.is_file(node):
            return [name for name in self._files_in(node.removeprefix(_PACKAGE)) if not self.is_test(name)]
        text, used = self.sources.read(node), [_PACKAGE + os.path.dirname(node)]
        for _, path in _imports_of(text):
            if module := next((name for name in self._modules if f"{path}/".startswith(f"{name}/")), None):
                used.append(_PACKAGE + f"{self._modules[module]}{path.removeprefix(module)}".lstrip("/"))
        if self.is_test(node) and _STARTS_GO.search(text):
            used.append(ALL_UNDER + (self.sources.nearest(node, "go.mod") or ""))
        return used

    def installed(self, suite: str) -> str:
        """go.sum decides what the module cache gives, and is among the project's files unless git ignores it."""
        return " ".join(map(self.sources.digest, sorted(filter(self.sources.is_file, self.equipment(suite)))))

    def equipment(self, name: str) -> Iterator[str]:
        for folder in {*folders_above(name.removeprefix("./")), *self._modules.values()}:
            for file in self.sources.children(folder) & _MODULE_FILES:
                yield os.path.join(folder, file)

    def _files_in(self, folder: str) -> list[str]:
        """Generated files that git ignores count too."""
        names = filter(self.is_source, self.sources.children(folder))
        return sorted(os.path.join(folder, name) for name in names if not name.startswith(("_", ".")))

    @cached_property
    def _modules(self) -> dict[str, str]:
        """Maps each module to its folder, the longest name first."""
        found = {}
        for name in sorted((n for n in self.sources.listed if f"/{n}".endswith("/go.mod")), reverse=True):
            if not _PASSED_OVER.search(name) and (module := _MODULE.search(self.sources.read(name))):
                found[module[1].decode(errors="replace")] = os.path.dirname(name)
        return dict(sorted(found.items(), key=lambda pair: -len(pair[0])))

    async def installation(self) -> Installation:
        answer = await ask_program("go", ["env", "-json", *_ASKED], self.root, {"GOTOOLCHAIN": "local"})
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
            **{name: go[name] for name in ("GOROOT", "GOMODCACHE", "GOEXPERIMENT")},
            "GOFLAGS": " ".join(flag for flag in go["GOFLAGS"].split() if flag.startswith("-tags=")),
            **({"CGO_ENABLED": "1", "CC": "cc", "CXX": "c++"} if has_cgo else {"CGO_ENABLED": "0"}),
        }
        return Installation(root / "bin" / "go", go["GOVERSION"], (root, modules), variables)

    @staticmethod
    def with_probes(snapshot: Snapshot, blocks: Mapping[int, Span]) -> bytes:
        """The built-in `print` needs no import, so no line moves."""
        first = min(blocks)
        probe, seen = f"_reflectProbe{first}", f"_reflectSeen{first}"
        edits = [
            Edit(Span(span.start + 1, span.start + 1), f'{probe}({number - first}, "{RAN}{number}\\n");')
            for number, span in blocks.items()
        ]
        body = f"if !{seen}[n] {{ {seen}[n] = true; print(line) }}"
        added = f"\nvar {seen} [{len(blocks)}]bool\nfunc {probe}(n int, line string) {{ {body} }}\n"
        return apply_edits(snapshot.data, edits) + added.encode()

    def script_run(self, name: str, text: bytes, source: str) -> ToolRun:
        """The package's own tests are left out, since their set-up may need what only they are granted."""
        folder, suite = os.path.dirname(name), _suite_of(name)
        tests = [] if self.is_test(name) else filter(self.is_test, self._files_in(folder))
        ours = {os.path.join(folder, "reflect_witness_test.go"): witness_file(text, source)}
        return ToolRun((suite,), {suite: (_WITNESS,)}, laid={**dict.fromkeys(tests), **ours})

    def request_for(self, test_file: str) -> RunRequest:
        names = _TEST.findall(self.sources.read(test_file).decode(errors="replace"))
        return RunRequest((_suite_of(test_file),) if names else (), {_suite_of(test_file): tuple(names)})

    def command_for(self, test_file: str) -> str:
        suite, module = _suite_of(test_file), self.sources.nearest(test_file, "go.mod")
        names, package = self.request_for(test_file).only[suite], os.path.relpath(suite, module or ".")
        words = ["go", "test", *(["-C", module] if module else []), "." if package == "." else f"./{package}"]
        return shlex.join([*words, *(["-run", _pattern(names)] if names else [])])

    async def start(self, stage: Stage, run: ToolRun) -> Mapping[str, SuiteResult]:
        programs = {suite: stage.spare / f"{index}.test" for index, suite in enumerate(run.suites)}
        # All are built before any runs, so that no test can steer what the compiler writes.
        unbuilt = await _side_by_side(run.suites, lambda suite: self._build(stage, suite, programs[suite]))
        built = [suite for suite, program in programs.items() if program.exists()]
        ran = await _side_by_side(built, lambda suite: self._test(stage, run, suite, programs[suite]))
        return unbuilt | ran

    def _workspace(self, stage: Stage, suite: str) -> dict[str, str]:
        work = self.sources.nearest(suite, "go.work")
        return {"GOWORK": "off" if work is None else str(stage.folder / work / "go.work")}

    async def _build(self, stage: Stage, suite: str, program: Path) -> SuiteResult:
        """Returns what there is to say if no program comes of it."""
        folder, lines, go = _folder_of(suite), deque[str](maxlen=200), str(stage.installation.program)
        command = [go, "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", str(program), "."]
        variables = {"GOCACHE": str(stage.cache), "GOTMPDIR": str(stage.spare)}
        ending = await stage.build(command, folder, variables | self._workspace(stage, suite), lines.append)
        if ending.code is None:
            return blocked([suite], f"it was still being built after {ending.seconds:.0f} s")[suite]
        name_of = partial(stage.name_of, start=stage.folder / folder)
        failure = build_failure(suite, lines, name_of, self._modules) if ending.code else None
        return SuiteResult((failure,) if failure else ())

    async def _test(self, stage: Stage, run: ToolRun, suite: str, program: Path) -> SuiteResult:
        """A crash ends the program, so it is started again for the tests that were left."""
        folder, reports, seconds, entered = _folder_of(suite), list[TestReport](), 0.0, list[int]()
        reason = f"after {_MOST_CRASHES} crashes its other tests were left"
        for _ in range(_MOST_CRASHES):
            skipped = [*run.without, *dict.fromkeys(report.name.partition("/")[0] for report in reports)]
            command = [str(program), "-test.v=test2json", "-test.paniconexit0"]
            command += [f"-test.run={_pattern(run.only[suite])}"] if run.only else []
            command += [f"-test.skip={_pattern(skipped)}"] if skipped else []
            output = GoOutput(suite, folder, stage.name_of)
            ending = await stage.run(command, folder, self._workspace(stage, suite), output.on_line)
            if ending.ran_out:
                reason = stage.too_long
                break
            reports += (new := output.reports(ending.code, ending.waited))
            seconds, entered = seconds + ending.seconds, [*entered, *ending.entered]
            is_stuck = not new or not new[-1].name or sum(r.status == "hung" for r in reports) >= _MOST_HANGS
            if output.is_complete or run.module or is_stuck:
                printed = "\n".join(output.printed[_WITNESS]) if run.module else ""
                return SuiteResult(tuple(reports), seconds, tuple(entered), printed)
        return SuiteResult((*reports, TestReport(suite, "", "blocked", reason)), seconds, tuple(entered))


async def _side_by_side(suites: Sequence[str], work: _Work) -> dict[str, SuiteResult]:
    """Works on as many at once as there are cores, as `go test` does. When one raises, all end."""
    found, left = {}, iter(suites)

    async def take_turns() -> None:
        for suite in left:
            found[suite] = await work(suite)

    await together(*(take_turns() for _ in range(min(os.cpu_count() or 1, _MOST_AT_ONCE))))
    return found


def _suite_of(name: str) -> str:
    return f"{os.path.dirname(name) or '.'}/"


def _folder_of(suite: str) -> str:
    return "" if suite == "./" else suite.removesuffix("/")


def _pattern(names: Iterable[str]) -> str:
    """Go matches each level of a name by itself."""
    quoted = (re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", name) for name in names)
    return "|".join(f"^{name.replace('/', '$/^')}$" for name in quoted)


def _header_of(text: bytes) -> bytes:
    """Returns the package clause and the imports, without comments."""
    return _DECLARATIONS.split(_COMMENT.sub(rb"\1", text), 1)[0]


def _imports_of(text: bytes) -> list[tuple[str, str]]:
    """Returns each path with the name that it is given, or an empty one."""
    found = _IMPORT.findall(re.sub(rb"\bimport\b", b";", _header_of(text)))
    return [(name.decode(), path.decode(errors="replace")) for name, path in found]


def witness_file(module: bytes, source: str) -> bytes:
    """Go refuses an unused import as it does a missing one, so they are worked out from the names in the code."""
    opening = _OPENING.match(source)
    stated, body = (opening[0], source[opening.end() :]) if opening else ("", source)
    if own := _OWN_FUNCTION.search(body):
        code = body.replace(own[0], f"func reflectWitness({own[1] or 't'} *testing.T)", 1)
    else:
        code = f"func reflectWitness(t *testing.T) {{\n{body}\n}}"
    code += f'\nfunc {_WITNESS}(t *testing.T) {{ println("{SCRIPT_STARTS}"); reflectWitness(t) }}'
    plain = _LITERAL.sub('""', code)
    qualifiers = set(re.findall(r"(?<![\w.])(\w+)\.[A-Z]", plain))
    known = [*(("", path) for path in _USUAL.split()), *_imports_of(module), *_imports_of(stated.encode())]
    paths = {name or bound_by(f'"{path}"'): path for name, path in known}
    # A variable of that name would leave the import unused.
    names = [n for n in qualifiers & paths.keys() if not re.search(rf"\b{n}(, \w+)* :=|\bvar {n}\b", plain)]
    package = _PACKAGE_CLAUSE.search(_header_of(module))
    lines = [f"package {package[1].decode(errors='replace') if package else 'main'}"]
    lines += (f'import {name} "{paths[name]}"' for name in sorted(names))
    return "\n".join([*lines, code, ""]).encode(errors="replace")
