"""What gopls cannot see. It runs without cgo, which would start a C compiler on the project's orders."""

import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.processes import run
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
