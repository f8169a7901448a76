"""Go's settings for a project, and what gopls cannot see under them: cgo would start a C compiler, so it is off."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.processes import run
from reflect_lsp.repo.revision import Tree
from reflect_lsp.text.snapshot import Snapshot

MAY_BE_UNSEEN = (
    "UndeclaredName",
    "UndeclaredImportedName",
    "MissingFieldOrMethod",
    "MissingLitField",
    "InvalidIfaceAssign",
    "BrokenImport",
)
_CGO = re.compile(rb'(?m)^(?:import +|\t)"C"|^//go:build (?:.*[ (])?cgo\b')
_LEFT_OUT = "{{if not .Standard}}{{range .IgnoredGoFiles}}{{$.ImportPath}} {{$.Dir}}/{{.}}\n{{end}}{{end}}"


def go_variables() -> dict[str, str]:
    """Under these, loading a project downloads nothing, and runs neither a toolchain nor cgo that it names."""
    return {
        **os.environ,
        "GOTOOLCHAIN": "local",
        "GOPROXY": "off",
        # A module that GOPRIVATE lists would be fetched past the proxy.
        "GONOPROXY": "none",
        "GOVCS": "*:off",
        "CGO_ENABLED": "0",
    }


def module_file(folder: Path, tree: Tree) -> str | None:
    """The text of the go.mod that a folder is under."""
    try:
        files = (tree.read(parent / "go.mod") for parent in (folder, *folder.parents))
        return next((raw.decode(errors="replace") for raw in files if raw is not None), None)
    except OSError:
        return None


def directive(text: str, name: str) -> str:
    """The value of a line of go.mod such as `go 1.22`."""
    found = re.search(rf'(?m)^\ufeff?{name} +"?([^\s"]+)', text)
    return found[1] if found else ""


def uses_cgo(data: bytes) -> bool:
    return bool(_CGO.search(data))


async def unseen_sources(folder: Path, variables: Mapping[str, str]) -> dict[str, bytes]:
    """The text of the files that need cgo, by import path, in a package and all that it imports. Raises ToolError."""
    go = shutil.which("go", path=variables["PATH"]) or "go"
    listed = await run([go, "list", "-e", "-deps", "-test", "-f", _LEFT_OUT, "."], cwd=folder, env=variables)
    sources: dict[str, bytes] = {}
    for line in listed.output.decode(errors="replace").splitlines():
        package, _, file = re.sub(r" \[\S+\]", "", line).partition(" ")
        with suppress(OSError):
            if uses_cgo(data := Path(file).read_bytes()):
                sources[package] = sources.get(package, b"") + b"\n" + data
    return sources


def is_unseen(one: Diagnostic, snapshot: Snapshot, sources: Mapping[str, bytes]) -> bool:
    """True when such a file declares what gopls misses."""
    flagged = snapshot.slice(one.span)
    if one.code == "BrokenImport":
        return flagged.split()[-1].strip('"`') in sources
    method = re.search(r"missing method (\w+)", one.message)
    name = re.escape((method[1] if method else flagged.rpartition(".")[2]).encode())
    declares = re.compile(rb"(?m)^(?:func (?:\([^)]*\) )?|(?:type |var |const |\t)(?:\w+, )*)%b\b" % name)
    return one.code in MAY_BE_UNSEEN and any(map(declares.search, sources.values()))
