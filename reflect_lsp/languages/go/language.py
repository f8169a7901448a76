"""Defines Go as a language, and its toolchain."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType

from reflect_lsp.languages import Codes, Edits, Language, reachable
from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.languages.go.gopls import ANALYSER, INSTALL, Gopls, directive, module_file
from reflect_lsp.languages.go.grammar import GRAMMAR
from reflect_lsp.languages.servers.toolchain import Executable, NoServerError, ServerToolchain
from reflect_lsp.processes import ToolError, run
from reflect_lsp.repo import Checkout, Revision, WorkTree
from reflect_lsp.text import Snapshot, Span

_OLDEST = (0, 17)
"""This is the first gopls that answers when it is asked for diagnostics."""
_OFFLINE = {
    "GOTOOLCHAIN": "local",
    "GOPROXY": "off",
    # A module that GOPRIVATE lists would be fetched past the proxy.
    "GONOPROXY": "none",
    "GOVCS": "*:off",
    "CGO_ENABLED": "0",
}
"""Under these, loading a project downloads nothing, and runs neither a toolchain nor cgo that it names."""
_MODULE_FILES = ("go.mod", "go.sum", "go.work", "go.work.sum", "modules.txt")
_NOLINT = re.compile(r"//\s*nolint\b(?::([\w, -]+))?|//\s*lint:ignore +(\S+)")
_FIRST_DECLARATION = re.compile(rb"(?m)^(?:func|type|var|const)\b.*[({]\r?$")
_CONSTRAINT = re.compile(rb"(?m)^//go:build .*")
_LAST_WORD = re.compile(rb"""([\w.~+-]+)["`]""")


class GoToolchain(ServerToolchain):
    install_advice = "Run `go mod download`"
    _built_with: int | None = None

    @staticmethod
    def reads(path: Path) -> bool:
        return path.suffix in (".go", ".s") or path.name in _MODULE_FILES

    async def find(self) -> Executable:
        named = self._setup.settings.gopls
        # `go install` puts it there, and few add that to their PATH.
        installed = shutil.which("gopls", path=os.path.expanduser(os.path.join("~", "go", "bin")))
        found = [self._chosen(named)] if named else self._on_path("gopls")
        if not (found or installed):
            raise NoServerError(f"gopls is not on PATH; {INSTALL}")
        path = found[0] if found else Path(str(installed))
        variables = self._variables(path)
        if not shutil.which("go", path=variables["PATH"]):
            raise NoServerError("gopls needs the `go` command, which is not on PATH; install Go")
        finished = await run(
            [str(path), "version", "-json"], cwd=Path(path.anchor), env=variables, timeout=30
        )
        if finished.code:
            raise ToolError(f"{path} does not start ({finished.complaint})")
        said = finished.output.decode(errors="replace")
        built_with = re.search(r'"GoVersion": "go1\.(\d+)', said)
        self._built_with = int(built_with[1]) if built_with else None
        # One that was built from source has no number.
        version = re.search(r'(?<="Version": ")v(\d+)\.(\d+)\.\d+(?=")', said.partition('"Deps"')[0])
        if version and (int(version[1]), int(version[2])) < _OLDEST:
            raise NoServerError(f"{path} is gopls {version[0]}, which is too old; {INSTALL}")
        return Executable(path, version[0] if version else "of no stated version")

    def libraries(self, snapshot: Snapshot) -> list[Path]:
        first = os.environ.get("GOPATH", "").partition(os.pathsep)[0] or os.path.expanduser("~/go")
        return [Path(os.environ.get("GOMODCACHE") or Path(first, "pkg", "mod")).resolve()]

    def version(self, snapshot: Snapshot) -> str:
        """Names the module's version of Go, which decides whether each turn of a loop has its own variable."""
        module = module_file(snapshot.path, WorkTree(self._setup.root))
        number = re.match(r"\d+\.\d+", directive(module, "go"))
        return f"Go {number[0]}" if number else "Go"

    def silences(
        self, snapshot: Snapshot, span: Span, codes: Codes, diagnostic: Diagnostic | None, tool: str
    ) -> bool:
        """Reads comments as golangci-lint does: on the line, or alone above it or above its function."""
        if diagnostic is None or not ANALYSER.fullmatch(diagnostic.code) or b"lint" not in snapshot.data:
            return False
        lines, syntax = snapshot.lines, snapshot.syntax
        row = lines.line_of(span.start)
        places = [lines.span(row), syntax.documentation(snapshot.unit_at(span.start))]
        places.append(lines.span(row - 1) if row and lines.text(row - 1).lstrip().startswith("//") else None)
        comments = (snapshot.slice(one) for place in places if place for one in syntax.comments_in(place))
        named = (found[1] or found[2] or "all" for text in comments for found in _NOLINT.finditer(text))
        meant = {"all", "govet", "vet", "staticcheck", diagnostic.code}
        return any(meant.intersection(re.split(r"[, ]+", names)) for names in named)

    async def outside_inputs(self, snapshots: Sequence[Snapshot]) -> None:
        """Downloads, `replace`, go.work and `go env -w` all bear on the answer. gopls has a cache of its own."""

    def _variables(self, gopls: Path) -> dict[str, str]:
        return {**os.environ, **_OFFLINE, "PATH": os.pathsep.join([*self._search_path(), str(gopls.parent)])}

    async def _new_server(self, checkout: Checkout, variant: None) -> Gopls:
        assert self._program is not None
        path = self._program.path
        server = Gopls(self._setup, checkout, path, self._variables(path), self._built_with)
        for folder, _, names in () if checkout.is_work_tree else os.walk(checkout.folder):
            if "go.mod" in names:
                await _lend_requirements(server, checkout.origin(Path(folder)), Path(folder))
        return server


async def _lend_requirements(server: Gopls, own: Path, scratch: Path) -> None:
    """A commit keeps its own go.mod while all that it requires is at hand, so that a bad upgrade shows."""
    ours, theirs = (module_file(folder / "go.mod", WorkTree(folder)) for folder in (own, scratch))
    is_same_module = directive(ours, "module") == directive(theirs, "module")
    if ours == theirs or not is_same_module or (scratch / "vendor").is_dir():
        return
    if (await server.go(scratch, "mod", "download")).code:
        for name in (name for name in ("go.mod", "go.sum") if (own / name).is_file()):
            # A commit may hold a link of that name.
            (scratch / name).unlink(missing_ok=True)
            shutil.copyfile(own / name, scratch / name)


class Go(Language):
    toolchain = GoToolchain
    analysers = MappingProxyType({"gopls": "types"})
    test_files, test_folders = r".*_test\.go", "testdata"

    async def reverse_dependencies(self, head: Revision, edits: Edits) -> set[Path]:
        """An edit can break its own package and, when it changes a declaration, every package that builds on it.

        An import is matched by the last word of its path alone, which errs on the side of more.
        """
        files: dict[Path, list[Path]] = defaultdict(list)
        importers: dict[str, set[Path]] = defaultdict(set)
        for path in await head.files(head.top, lambda grammar: grammar.name == "go"):
            files[path.parent].append(path)
            data = head.read(path) or b""
            end = _FIRST_DECLARATION.search(data, data.rfind(b"\nimport") + 1)
            for word in _LAST_WORD.findall(data, 0, end.start() if end else len(data)):
                importers[word.decode()].add(path.parent)
        changed = {
            path.parent
            for path, (before, after) in edits.items()
            if not path.name.endswith("_test.go")
            and not (before and after and before.path == path and _declared(before) == _declared(after))
        }

        def importers_of(folder: Path) -> set[Path]:
            module = directive((head.read(folder / "go.mod") or b"").decode(errors="replace"), "module")
            return importers[module.rpartition("/")[2] or folder.name]

        folders = {*reachable(changed, importers_of), *(path.parent for path in edits)}
        return {path for folder in folders for path in files[folder]}


def _declared(snapshot: Snapshot) -> set[object]:
    """Returns all that another package can see of a file. Go infers nothing from a function's body."""
    found: set[object] = {snapshot.syntax.has_error(), *_CONSTRAINT.findall(snapshot.data)}
    found.update(pair for statement in snapshot.syntax.imports() for pair in statement.names.items())
    found.add(tuple(snapshot.syntax.module_statements()))
    for unit in snapshot.units[1:]:
        span = snapshot.head_at(snapshot.stripped(unit.span)) if unit.kind == "function" else unit.span
        found.add(snapshot.syntax.tokens(span))
    return found


LANGUAGE = Go(GRAMMAR)
