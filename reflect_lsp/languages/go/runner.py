"""Runs `go test` in two steps: the compiler alone has the build cache, and then the tests run without it.

`go test -json` would run them with the right to write it, so we read the marks of `-test.v=test2json` ourselves.
A suite is a package's folder, with a slash at its end.
"""

import os
import re
import shlex
import shutil
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

from reflect_lsp.execution.results import Frame, RunError, RunRequest, SuiteResult, TestReport, hung
from reflect_lsp.languages.go.grammar import bound_by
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
_WITNESS = "TestReflectWitness"

_COMMENT = re.compile(rb'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_DECLARATIONS = re.compile(rb"(?m)^(?:func|type|var|const)\b")
_IMPORT = re.compile(rb'(?:([\w.]+)[ \t]+)?["`]([^"`\n]+)["`]')
_PACKAGE_CLAUSE = re.compile(rb"(?m)^\W*package\s+(\S+)")
_OPENING = re.compile(r'(?:\s+|//[^\n]*|package\s+\w+;?|import\s*\([^)]*\);?|import\s+[^\n"]*"[^"\n]*";?)*+')
_OWN_FUNCTION = re.compile(r"(?m)^func (?:Test\w*\((\w+) \*testing\.T\)|main\(\))")
_LITERAL = re.compile(r'"(?:\\.|[^"\\\n])*"|`[^`]*`|//[^\n]*')
_USUAL = (
    "bufio bytes cmp context encoding/json errors fmt io maps math net/http net/http/httptest net/url os "
    "path/filepath reflect regexp slices sort strconv strings sync sync/atomic testing time"
)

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


class GoTestbed(ToolTestbed):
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

    def equipment(self, name: str) -> Iterator[str]:
        folders = {*folders_above(name.removeprefix("./")), *self._modules.values()}
        return (os.path.join(f, file) for f in folders for file in self.sources.children(f) & _MODULE_FILES)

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
        question = ["go", "env", "-json", *_ASKED]
        go = await ask_program(question, self.root, {"GOTOOLCHAIN": "local"}, dict[str, str])
        if not go.keys() >= set(_ASKED):
            raise RunError("no Go test was run: `go env` gives no answer that we can read")
        root, modules = Path(go["GOROOT"]), Path(go["GOMODCACHE"])
        if (version := re.search(r"go1\.(\d+)", go["GOVERSION"])) and int(version[1]) < 20:
            raise RunError(f"no Go test was run: that takes Go 1.20 or later, and this is {go['GOVERSION']}")
        has_cgo = go["CGO_ENABLED"] == "1" and shutil.which("cc", path="/usr/bin") is not None
        variables = _OFFLINE | {name: go[name] for name in ("GOROOT", "GOMODCACHE", "GOEXPERIMENT")}
        variables["GOFLAGS"] = " ".join(flag for flag in go["GOFLAGS"].split() if flag.startswith("-tags="))
        variables |= {"CGO_ENABLED": "1", "CC": "cc", "CXX": "c++"} if has_cgo else {"CGO_ENABLED": "0"}
        return Installation(root / "bin" / "go", go["GOVERSION"], (root, modules), variables)

    @staticmethod
    def with_probes(snapshot: Snapshot, blocks: Mapping[int, Span]) -> bytes:
        """The built-in `print` needs no import, so no line moves."""
        first = min(blocks)
        probe, seen = f"_reflectProbe{first}", f"_reflectSeen{first}"
        calls = {number: f'{probe}({number - first}, "{RAN}{number}\\n");' for number in blocks}
        edits = [Edit(Span(span.start + 1, span.start + 1), calls[number]) for number, span in blocks.items()]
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
        unbuilt = await together(*(self._build(stage, suite, programs[suite]) for suite in programs))
        built = [suite for suite, program in programs.items() if program.exists()]
        ran = await together(*(self._test(stage, run, suite, programs[suite]) for suite in built))
        return dict(zip([*programs, *built], [*unbuilt, *ran], strict=True))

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
