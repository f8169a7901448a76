"""A resident gopls for one project."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from reflect_lsp.findings import Candidate
from reflect_lsp.languages.diagnostic import PARSE_ERROR, Diagnostic
from reflect_lsp.languages.go.environment import uses_cgo
from reflect_lsp.languages.servers.checker import Checker
from reflect_lsp.languages.servers.client import ServerCommand
from reflect_lsp.languages.servers.jsonrpc import Connection, ResponseError
from reflect_lsp.repo.places import Checkout
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span

_ERROR = 1
_STYLE = (
    "composites deprecated fillreturns gofix infertypeargs modernize nonewvars noresultvalues simplifycompositelit "
    "simplifyrange simplifyslice unusedfunc unusedparams unusedvariable"
)
_NOT_LOADED = re.compile(r"no package metadata|no packages? |no views|no metadata", re.IGNORECASE)
_LONGEST_REASON = 200


def is_an_analyser(code: str) -> bool:
    """Such as `printf` or `SA4000`. The compiler's codes are like `UnusedVar`."""
    return bool(re.fullmatch(r"[a-z]+|[A-Z]+\d+", code))


class Gopls(Checker):
    name = "gopls"
    loose_project = MappingProxyType(
        {"untitled.go": "package untitled\n", "go.mod": "module untitled\n\ngo 1.22\n"}
    )

    def __init__(
        self,
        program: Path,
        variables: Mapping[str, str],
        root: Path,
        checkout: Checkout,
        codes: Sequence[str],
    ) -> None:
        super().__init__(root, checkout)
        self._program, self._variables, self._codes = program, variables, codes
        self._complaint = ""

    def _launch(self) -> ServerCommand:
        analyses = {
            code: code in self._codes for code in (*_STYLE.split(), *filter(is_an_analyser, self._codes))
        }
        options = {
            "pullDiagnostics": True,
            # It would check everything a second time, unasked.
            "diagnosticsDelay": "24h",
            "diagnosticsTrigger": "Save",
            "staticcheck": False,
            "analyses": analyses,
        }
        return ServerCommand([str(self._program)], Path(self._root.anchor), options, self._variables)

    def _language_id(self, snapshot: Snapshot) -> str:
        return "go"

    def _on_message(self, method: str, params: Any) -> None:
        is_error = method in ("window/showMessage", "window/logMessage") and params["type"] == _ERROR
        if is_error and (said := re.search(r"(?:stderr: |\bgo: )(?:go: )?(.+(?:\n.+)?)", params["message"])):
            text = said[1].replace(str(self._checkout.folder), ".")
            self._complaint = " ".join(text.split())[:_LONGEST_REASON]

    async def _diagnostics(self, connection: Connection, snapshot: Snapshot) -> list[Diagnostic]:
        try:
            items = await self._items(connection, snapshot)
        except ResponseError as error:
            if not _NOT_LOADED.search(str(error)):
                raise
            self.unchecked[snapshot.path] = self._why_not_loaded(snapshot)
            return []
        found = [(one, item) for item in items if (one := self._diagnostic(snapshot, item))]
        asked = [(one, item if _may_have_a_fix(one, snapshot) else None) for one, item in found]
        return [_unformatted(one, snapshot) for one in await self._with_fixes(connection, snapshot, asked)]

    def _why_not_loaded(self, snapshot: Snapshot) -> str:
        if uses_cgo(snapshot.data):
            return "cgo would run a C compiler on the project's orders"
        # The last complaint may be about another module.
        if b"//go:build " in snapshot.data:
            return "its `//go:build` line keeps it out of this system's build"
        if "GOPROXY=off" in self._complaint:
            return "modules that it requires are not downloaded; run `go mod download` there"
        if self._complaint:
            return f"Go cannot load the module: {self._complaint}"
        return "no package of this system's build takes it in; see its name and its `package` line"

    def _diagnostic(self, snapshot: Snapshot, item: Any) -> Diagnostic | None:
        """An analyser's code is its name. Those that no rule names are left out."""
        source, span = item.get("source"), self._span(snapshot, item["range"])
        code = (
            PARSE_ERROR if source == "syntax" else str(item.get("code")) if source == "compiler" else source
        )
        if source not in ("syntax", "compiler", *self._codes) or item["message"].startswith("\t"):
            return None
        # The other end of an error with two places comes as an error of its own.
        if item["message"].endswith("(see details)") and not self._related(snapshot, item):
            return None
        if span.start == span.end and source != "syntax":
            # It points at a closing bracket, where something is missing.
            span = Span(span.start, min(span.end + 1, len(snapshot.data)))
            around = snapshot.syntax.node_at(span)[0]
            span = around if len(snapshot.lines.covered(around)) == 1 else span
        if "build constraints exclude all" in item["message"]:
            # The package is there, for cgo or for another system.
            code = "BrokenImport"
        fix = None
        if code == "UnusedImport":
            rows, lines = snapshot.lines.covered(span), snapshot.lines
            edit = Edit(Span(lines.start(rows[0]), lines.start(rows[-1] + 1)), "")
            fix = Candidate(Patch.of(snapshot, [edit]), "Remove the import", self.name, safe=True)
        message = " ".join(item["message"].split())
        return Diagnostic(code, message, span, fix, self._related(snapshot, item))


def _unformatted(one: Diagnostic, snapshot: Snapshot) -> Diagnostic:
    """When gopls adds an import it formats the lines around it, which a fix has to leave alone."""
    spec = one.fix.title.partition("Add import: ")[2] if one.fix else ""
    edits = snapshot.syntax.with_imports([], [spec]) if spec else ()
    return replace(one, fix=replace(one.fix, patch=Patch.of(snapshot, edits))) if one.fix and edits else one


def _may_have_a_fix(one: Diagnostic, snapshot: Snapshot) -> bool:
    """Its other fixes delete the flagged code, or invent a declaration."""
    is_a_package = one.code == "UndeclaredName" and snapshot.data[one.span.end : one.span.end + 1] == b"."
    return is_a_package or one.code in ("printf", "timeformat", "stringintconv", "sigchanyzer", "hostport")
