"""gopls, for one project."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from reflect_lsp.languages import ChangeOf, Codes
from reflect_lsp.languages.diagnostic import PARSE_ERROR, Diagnostic
from reflect_lsp.languages.go.environment import (
    MAY_BE_UNSEEN,
    directive,
    go_variables,
    is_unseen,
    module_file,
    unseen_sources,
)
from reflect_lsp.languages.go.gopls import Gopls, is_an_analyser
from reflect_lsp.languages.servers.checker import Checker
from reflect_lsp.languages.servers.toolchain import (
    Executable,
    NoServerError,
    ServerToolchain,
    chosen,
    on_path,
    search_path,
)
from reflect_lsp.processes import ToolError, run
from reflect_lsp.repo.places import Checkout
from reflect_lsp.repo.revision import Revision
from reflect_lsp.repo.work_tree import WorkTree
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span

_OLDEST = (0, 17)
"""The first that answers when it is asked for diagnostics."""
_INSTALL = "install it with `go install golang.org/x/tools/gopls@latest`"
_NOLINT = re.compile(r"//\s*nolint\b(?::([\w, -]+))?|//\s*lint:ignore +(\S+)")


class GoToolchain(ServerToolchain):
    install_advice = "Run `go mod download`"
    _newest_known: int | None = None
    """The minor version of the Go that gopls was built with. It cannot read what came later."""

    @staticmethod
    def reads(path: Path) -> bool:
        return path.suffix in (".go", ".s") or path.name in (
            "go.mod",
            "go.sum",
            "go.work",
            "go.work.sum",
            "modules.txt",
        )

    async def find(self) -> Executable:
        setup = self._setup
        # `go install` puts it there, and few add that to their PATH.
        installed = shutil.which("gopls", path=os.path.expanduser(os.path.join("~", "go", "bin")))
        found = [chosen(setup.settings.gopls, setup)] if setup.settings.gopls else on_path("gopls", setup)
        path = next(iter(found), None) or (Path(installed) if installed else None)
        if path is None:
            raise NoServerError(f"gopls is not on PATH; {_INSTALL}")
        if not shutil.which("go", path=self._variables(path)["PATH"]):
            raise NoServerError("gopls needs the `go` command, which is not on PATH; install Go")
        finished = await run(
            [str(path), "version", "-json"], cwd=Path(path.anchor), env=self._variables(path), timeout=30
        )
        if finished.code:
            raise ToolError(f"{path} does not start ({finished.complaint})")
        said = finished.output.decode(errors="replace")
        built_with = re.search(r'"GoVersion": "go1\.(\d+)', said)
        self._newest_known = int(built_with[1]) if built_with else None
        # One that was built from source has no number.
        version = re.search(r'(?<="Version": ")v(\d+)\.(\d+)\.\d+(?=")', said.partition('"Deps"')[0])
        if version and (int(version[1]), int(version[2])) < _OLDEST:
            raise NoServerError(f"{path} is gopls {version[0]}, which is too old; {_INSTALL}")
        return Executable(path, version[0] if version else "of no stated version")

    def libraries(self, snapshot: Snapshot) -> list[Path]:
        first = os.environ.get("GOPATH", "").partition(os.pathsep)[0] or os.path.expanduser("~/go")
        return [Path(os.environ.get("GOMODCACHE") or Path(first, "pkg", "mod")).resolve()]

    def version(self, snapshot: Snapshot) -> str:
        """It decides whether each turn of a loop has its own variable."""
        text = module_file(snapshot.path.parent, WorkTree(self._setup.root)) if snapshot.path else None
        number = re.match(r"\d+\.\d+", directive(text or "", "go"))
        return f"Go {number[0]}" if number else "Go"

    def silences(
        self, snapshot: Snapshot, span: Span, codes: Codes, diagnostic: Diagnostic | None, tool: str
    ) -> bool:
        """As golangci-lint reads them: on the line, or alone above it or above its function."""
        if diagnostic is None or not is_an_analyser(diagnostic.code) or b"lint" not in snapshot.data:
            return False
        lines, syntax = snapshot.lines, snapshot.syntax
        row = lines.line_of(span.start)
        places = [lines.span(row), syntax.documentation(snapshot.unit_at(span.start))]
        places.append(lines.span(row - 1) if row and lines.text(row - 1).lstrip().startswith("//") else None)
        comments = (
            snapshot.slice(comment) for place in places if place for comment in syntax.comments_in(place)
        )
        meant = {"all", "govet", "vet", "staticcheck", diagnostic.code}
        return any(
            not meant.isdisjoint(re.split(r"[, ]+", found[1] or found[2] or "all"))
            for comment in comments
            for found in _NOLINT.finditer(comment)
        )

    def _variables(self, gopls: Path) -> dict[str, str]:
        return go_variables() | {
            "PATH": os.pathsep.join(filter(None, [search_path(self._setup), str(gopls.parent)]))
        }

    async def _server(self, program: Executable, checkout: Checkout) -> Checker:
        variables = self._variables(program.path)
        for folder, _, names in () if checkout.is_work_tree else os.walk(checkout.folder):
            if "go.mod" in names:
                await _lend_requirements(checkout.origin(Path(folder)), Path(folder), variables)
        return Gopls(program.path, variables, self._setup.root, checkout, self._setup.codes.get("gopls", ()))

    async def _filter_diagnostics(
        self, found: list[Diagnostic], snapshot: Snapshot, revision: Revision, change: ChangeOf
    ) -> list[Diagnostic]:
        if snapshot.path is None:
            return found
        module = module_file(snapshot.path.parent, revision.tree)
        wanted = re.match(r"1\.(\d+)", directive(module or "", "go"))
        if wanted and self._newest_known and int(wanted[1]) > self._newest_known:
            self._servers[revision.tree].unchecked[snapshot.path] = (
                f"gopls was built with Go 1.{self._newest_known}, and the module asks for {wanted[0]}; {_INSTALL}"
            )
            return []
        if found[0].code == PARSE_ERROR:
            return found
        if isinstance(self._program, Executable) and any(one.code in MAY_BE_UNSEEN for one in found):
            folder = (await revision.materialized(self.reads)).place(snapshot.path.parent)
            sources = (
                await unseen_sources(folder, self._variables(self._program.path)) if folder.is_dir() else {}
            )
            if unseen := [one for one in found if is_unseen(one, snapshot, sources)]:
                self._unseen[snapshot.path] = "it uses names from files that need cgo"
                found = [one for one in found if one not in unseen]
        found = [await _with_package(one, snapshot, module, revision) for one in found]
        if any(one.missing_package for one in found):
            # A package may be named otherwise than its path says.
            found = [one for one in found if not _is_a_package(one, snapshot)]
        if module is None:
            # Loose files are run one by one, and may well share names.
            return [one for one in found if one.code != "DuplicateDecl"]
        return found


def _is_a_package(one: Diagnostic, snapshot: Snapshot) -> bool:
    return (
        one.code == "UndeclaredName"
        and snapshot.data[one.span.end : one.span.end + 1] == b"."
        and not one.fix
    )


async def _with_package(
    one: Diagnostic, snapshot: Snapshot, module: str | None, revision: Revision
) -> Diagnostic:
    """Only the standard library's packages and the module's own are sure to be at hand."""
    if one.code != "BrokenImport" or snapshot.path is None:
        return one
    path, own = snapshot.slice(one.span).split()[-1].strip('"`'), directive(module or "", "module")
    if (
        own
        and f"{path}/".startswith(f"{own}/")
        and not re.search(rf"(?m){re.escape(own)}/\S+ v\d", module or "")
    ):
        top = next(folder for folder in snapshot.path.parents if revision.exists(folder / "go.mod"))
        folder = top / path.removeprefix(own).lstrip("/")
        is_there = any(child.suffix == ".go" for child in revision.tree.children(folder))
        is_generated = bool(await revision.withheld([folder / "made.go"]))
        return replace(one, standing="unsure") if is_there or is_generated else one
    is_standard = "." not in path.partition("/")[0]
    # It may be in a newer Go than the one that is installed.
    return replace(one, standing="unsure") if is_standard and module else replace(one, missing_package=path)


async def _lend_requirements(own: Path, scratch: Path, variables: dict[str, str]) -> None:
    """A commit keeps its own go.mod while all that it requires is at hand, so that a bad upgrade shows."""
    texts = [
        (f / "go.mod").read_text("utf-8", "replace") if (f / "go.mod").is_file() else ""
        for f in (own, scratch)
    ]
    is_same_module = directive(texts[0], "module") == directive(texts[1], "module")
    if texts[0] == texts[1] or not is_same_module or (scratch / "vendor").is_dir():
        return
    go = shutil.which("go", path=variables["PATH"]) or "go"
    if (await run([go, "mod", "download"], cwd=scratch, env=variables)).code:
        for name in (name for name in ("go.mod", "go.sum") if (own / name).is_file()):
            # A commit may hold a link of that name.
            (scratch / name).unlink(missing_ok=True)
            shutil.copyfile(own / name, scratch / name)
