"""Defines Go as a language. Its tool is gopls, with cgo off, since that would start a C compiler."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from reflect_lsp.findings import Candidate
from reflect_lsp.languages import PARSE_ERROR, Codes, Diagnostic, Edits, Language, Pass, Setup, reachable
from reflect_lsp.languages.go.grammar import GRAMMAR
from reflect_lsp.languages.servers.client import ERROR, LanguageServer, ResponseError
from reflect_lsp.languages.servers.toolchain import Executable, NoServerError, ServerToolchain
from reflect_lsp.processes import Finished, ToolError, run
from reflect_lsp.repo import Checkout, Revision, Tree, WorkTree
from reflect_lsp.text import Edit, Patch, Snapshot, Span

_INSTALL = "install it with `go install golang.org/x/tools/gopls@latest`"
_ANALYSER = re.compile(r"[a-z]+|[A-Z]+\d+")
"""Matches a code such as `printf` or `SA4000`. The compiler's codes are like `UnusedVar`."""
_STYLE = (
    "composites deprecated fillreturns gofix infertypeargs modernize nonewvars noresultvalues simplifycompositelit "
    "simplifyrange simplifyslice unusedfunc unusedparams unusedvariable"
)
_WITH_FIXES = ("printf", "timeformat", "stringintconv", "sigchanyzer", "hostport")
"""gopls is asked for fixes of these only. Its others delete the flagged code, or invent a declaration."""
_MAY_NEED_CGO = re.compile(
    r"Undeclared(Imported)?Name|Missing(FieldOrMethod|LitField)|InvalidIfaceAssign|BrokenImport"
)
_CGO = re.compile(rb'(?m)^(?:import +|\t)"C"|^//go:build (?:.*[ (])?cgo\b')
_LEFT_OUT = "{{if not .Standard}}{{range .IgnoredGoFiles}}{{$.ImportPath}} {{$.Dir}}/{{.}}\n{{end}}{{end}}"
_NOT_LOADED = re.compile(r"no package metadata|no packages? |no views|no metadata", re.IGNORECASE)
_LONGEST_REASON = 200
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


class Gopls(LanguageServer):
    name = "gopls"
    loose_project = (("untitled.go", "package untitled\n"), ("go.mod", "module untitled\n\ngo 1.22\n"))

    def __init__(
        self, setup: Setup, checkout: Checkout, program: Path, variables: Mapping[str, str], built_with: int
    ) -> None:
        """`built_with` is the minor version of the Go that built gopls, or 0. It cannot read what came later."""
        self._codes, self._built_with, self._complaint = setup.codes.get("gopls", ()), built_with, ""
        analysers = (*_STYLE.split(), *filter(_ANALYSER.fullmatch, self._codes))
        options = {
            "pullDiagnostics": True,
            # It would check everything a second time, unasked.
            "diagnosticsDelay": "24h",
            "diagnosticsTrigger": "Save",
            "staticcheck": False,
            "analyses": {code: code in self._codes for code in analysers},
        }
        super().__init__(setup.root, checkout, [str(program)], options, variables)
        self._go = shutil.which("go", path=variables["PATH"]) or "go"

    async def go(self, folder: Path, *arguments: str) -> Finished:
        return await run([self._go, *arguments], cwd=folder, env=self._variables)

    def _on_message(self, method: str, params: Any) -> None:
        is_error = method in ("window/showMessage", "window/logMessage") and params["type"] == ERROR
        if is_error and (said := re.search(r"(?:stderr: |\bgo: )(?:go: )?(.+(?:\n.+)?)", params["message"])):
            text = said[1].replace(str(self.checkout.folder), ".")
            self._complaint = " ".join(text.split())[:_LONGEST_REASON]

    async def _diagnostics(self, snapshot: Snapshot, review: Pass) -> list[Diagnostic]:
        try:
            items = await self._items(snapshot)
        except ResponseError as error:
            if not _NOT_LOADED.search(str(error)):
                raise
            self.unchecked[snapshot.path] = self._why_not_loaded(snapshot)
            return []
        read = [(one, item) for item in items if (one := self._read(snapshot, item))]
        module = _module_file(snapshot.path, review.head.tree) if read else None
        wanted = re.match(r"1\.(\d+)", directive(module, "go"))
        if wanted and self._built_with and int(wanted[1]) > self._built_with:
            reason = f"gopls was built with Go 1.{self._built_with}, and the module asks for {wanted[0]}"
            self.unchecked[snapshot.path] = f"{reason}; {_INSTALL}"
            return []
        # Past a syntax error, the rest is a guess.
        if errors := [one for one, _ in read if one.code == PARSE_ERROR]:
            return errors
        fixable = [one for one, _ in read if one.code in _WITH_FIXES or _names_a_package(one, snapshot)]
        asked = [(one, item if one in fixable else None) for one, item in read]
        found = [_unformatted(one, snapshot) for one in await self._with_fixes(snapshot, asked)]
        if snapshot.path is None:
            return found
        found = await self._without_cgo(found, snapshot)
        found = [await _weigh_import(one, snapshot, module or "", review.head) for one in found]
        if any(one.missing_package for one in found):
            # A package may be named otherwise than its path says.
            found = [one for one in found if one.fix or not _names_a_package(one, snapshot)]
        # Loose files are run one by one, and may well share names.
        return [one for one in found if module is not None or one.code != "DuplicateDecl"]

    def _why_not_loaded(self, snapshot: Snapshot) -> str:
        if _CGO.search(snapshot.data):
            return "cgo would run a C compiler on the project's orders"
        # The last complaint may be about another module.
        if b"//go:build " in snapshot.data:
            return "its `//go:build` line keeps it out of this system's build"
        if "GOPROXY=off" in self._complaint:
            return "modules that it requires are not downloaded; run `go mod download` there"
        if self._complaint:
            return f"Go cannot load the module: {self._complaint}"
        return "no package of this system's build takes it in; see its name and its `package` line"

    def _read(self, snapshot: Snapshot, item: Any) -> Diagnostic | None:
        """Converts one of gopls's items. An analyser's code is its name, and those that no rule names are left out."""
        source, message = item.get("source"), item["message"]
        code = {"syntax": PARSE_ERROR, "compiler": str(item.get("code"))}.get(source, source)
        # Such a package is there, for cgo or for another system.
        code = "BrokenImport" if "build constraints exclude all" in message else code
        found = self._diagnostic(snapshot, item, code)
        # The other end of an error with two places comes as an error of its own.
        is_other_end = message.startswith("\t") or (message.endswith("(see details)") and not found.related)
        if is_other_end or source not in ("syntax", "compiler", *self._codes):
            return None
        span, lines, fix = found.span, snapshot.lines, None
        if span.start == span.end and source != "syntax":
            # It points at a closing bracket, where something is missing.
            span = Span(span.start, min(span.end + 1, len(snapshot.data)))
            around = snapshot.syntax.node_at(span)[0]
            span = around if len(lines.covered(around)) == 1 else span
        if code == "UnusedImport":
            rows = lines.covered(span)
            edit = Edit(Span(lines.start(rows[0]), lines.start(rows[-1] + 1)), "")
            fix = Candidate(Patch.of(snapshot, [edit]), "Remove the import", self.name, safe=True)
        return replace(found, message=" ".join(message.split()), span=span, fix=fix)

    async def _without_cgo(self, found: list[Diagnostic], snapshot: Snapshot) -> list[Diagnostic]:
        """Drops the claims about names that files with cgo declare, in a package or in all that it imports."""
        suspects = [one for one in found if _MAY_NEED_CGO.fullmatch(one.code)]
        folder = snapshot.path and self.checkout.place(snapshot.path.parent)
        if not (suspects and folder and folder.is_dir()):
            return found
        unseen: list[Diagnostic] = []
        listed = await self.go(folder, "list", "-e", "-deps", "-test", "-f", _LEFT_OUT, ".")
        for line in listed.output.decode(errors="replace").splitlines():
            package, _, file = re.sub(r" \[\S+\]", "", line).partition(" ")
            with suppress(OSError):
                if _CGO.search(data := Path(file).read_bytes()):
                    unseen += (one for one in suspects if _is_declared(one, snapshot, package, data))
        if unseen:
            self.partly_checked[snapshot.path] = "it uses names from files that need cgo"
        return [one for one in found if one not in unseen]


def _module_file(path: Path | None, tree: Tree) -> str | None:
    """Returns the text of the go.mod that a file is under."""
    with suppress(OSError):
        files = (tree.read(parent / "go.mod") for parent in (path.parents if path else ()))
        return next((raw.decode(errors="replace") for raw in files if raw is not None), None)
    return None


def directive(text: str | None, name: str) -> str:
    """Returns the value of a line of go.mod such as `go 1.22`."""
    found = re.search(rf'(?m)^\ufeff?{name} +"?([^\s"]+)', text or "")
    return found[1] if found else ""


def _import_path(one: Diagnostic, snapshot: Snapshot) -> str:
    return snapshot.slice(one.span).split()[-1].strip('"`')


def _names_a_package(one: Diagnostic, snapshot: Snapshot) -> bool:
    return one.code == "UndeclaredName" and snapshot.data.startswith(b".", one.span.end)


def _is_declared(one: Diagnostic, snapshot: Snapshot, package: str, source: bytes) -> bool:
    if one.code == "BrokenImport":
        return _import_path(one, snapshot) == package
    method = re.search(r"missing method (\w+)", one.message)
    name = re.escape((method[1] if method else snapshot.slice(one.span).rpartition(".")[2]).encode())
    declares = rb"(?m)^(?:func (?:\([^)]*\) )?|(?:type |var |const |\t)(?:\w+, )*)%b\b"
    return bool(re.search(declares % name, source))


def _unformatted(one: Diagnostic, snapshot: Snapshot) -> Diagnostic:
    """Rewrites an added import. gopls also formats the lines around it, which a fix has to leave alone."""
    spec = one.fix.title.partition("Add import: ")[2] if one.fix else ""
    edits = snapshot.syntax.with_imports([], [spec]) if spec else ()
    return replace(one, fix=replace(one.fix, patch=Patch.of(snapshot, edits))) if one.fix and edits else one


async def _weigh_import(one: Diagnostic, snapshot: Snapshot, module: str, revision: Revision) -> Diagnostic:
    """Only the standard library's packages and the module's own are sure to be at hand."""
    if one.code != "BrokenImport" or snapshot.path is None:
        return one
    path, own = _import_path(one, snapshot), directive(module, "module")
    has_nested_modules = re.search(rf"{re.escape(own)}/\S+ v\d", module)
    if own and f"{path}/".startswith(f"{own}/") and not has_nested_modules:
        top = next(folder for folder in snapshot.path.parents if revision.exists(folder / "go.mod"))
        folder = top / path.removeprefix(own).lstrip("/")
        is_there = any(child.suffix == ".go" for child in revision.tree.children(folder))
        is_generated = await revision.withheld([folder / "made.go"])
        return replace(one, certainty="unsure") if is_there or is_generated else one
    # A standard package may be in a newer Go than the one that is installed.
    is_standard = module and "." not in path.partition("/")[0]
    return replace(one, certainty="unsure") if is_standard else replace(one, missing_package=path)


class GoToolchain(ServerToolchain):
    install_advice = "Run `go mod download`"
    _built_with = 0

    @staticmethod
    def reads(path: Path) -> bool:
        return path.suffix in (".go", ".s") or path.name in _MODULE_FILES

    async def find(self) -> Executable:
        named = self._setup.settings.gopls
        found = [self._chosen(named)] if named else self._on_path("gopls")
        # `go install` puts it there, and few add that to their PATH.
        installed = shutil.which("gopls", path=os.path.expanduser(os.path.join("~", "go", "bin")))
        if not (found or installed):
            raise NoServerError(f"gopls is not on PATH; {_INSTALL}")
        path = found[0] if found else Path(str(installed))
        variables = self._variables(path)
        if not shutil.which("go", path=variables["PATH"]):
            raise NoServerError("gopls needs the `go` command, which is not on PATH; install Go")
        command = [str(path), "version", "-json"]
        finished = await run(command, cwd=Path(path.anchor), env=variables, timeout=30)
        if finished.code:
            raise ToolError(f"{path} does not start ({finished.complaint})")
        said = finished.output.decode(errors="replace")
        built_with = re.search(r'"GoVersion": "go1\.(\d+)', said)
        self._built_with = int(built_with[1]) if built_with else 0
        # One that was built from source has no number.
        version = re.search(r'(?<="Version": ")v(\d+)\.(\d+)\.\d+(?=")', said.partition('"Deps"')[0])
        if version and (int(version[1]), int(version[2])) < _OLDEST:
            raise NoServerError(f"{path} is gopls {version[0]}, which is too old; {_INSTALL}")
        return Executable(path, version[0] if version else "of no stated version")

    def libraries(self, snapshot: Snapshot) -> list[Path]:
        first = os.environ.get("GOPATH", "").partition(os.pathsep)[0] or os.path.expanduser("~/go")
        return [Path(os.environ.get("GOMODCACHE") or Path(first, "pkg", "mod")).resolve()]

    def version(self, snapshot: Snapshot) -> str:
        """Names the module's version of Go, which decides whether each turn of a loop has its own variable."""
        module = _module_file(snapshot.path, WorkTree(self._setup.root))
        number = re.match(r"\d+\.\d+", directive(module, "go"))
        return f"Go {number[0]}" if number else "Go"

    def silences(self, snapshot: Snapshot, span: Span, codes: Codes, found: Diagnostic | None) -> bool:
        """Reads comments as golangci-lint does: on the line, or alone above it or above its function."""
        if found is None or not _ANALYSER.fullmatch(found.code) or b"lint" not in snapshot.data:
            return False
        lines, syntax = snapshot.lines, snapshot.syntax
        row = lines.line_of(span.start)
        places = [lines.span(row), syntax.documentation(snapshot.unit_at(span.start))]
        places.append(lines.span(row - 1) if row and lines.text(row - 1).lstrip().startswith("//") else None)
        comments = (snapshot.slice(one) for place in places if place for one in syntax.comments_in(place))
        named = (one[1] or one[2] or "all" for text in comments for one in _NOLINT.finditer(text))
        meant = {"all", "govet", "vet", "staticcheck", found.code}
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
    ours, theirs = (_module_file(folder / "go.mod", WorkTree(folder)) for folder in (own, scratch))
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
        paths = await head.files(head.top, lambda grammar: grammar is GRAMMAR)
        importers: dict[str, set[Path]] = defaultdict(set)
        for path in paths:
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
        return {path for path in paths if path.parent in folders}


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
