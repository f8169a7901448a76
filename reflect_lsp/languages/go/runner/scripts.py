"""Reading a Go file's imports, and writing the Go that we add to a copy: a model's code as a test, and probes."""

import os
import re
from collections.abc import Mapping

from reflect_lsp.languages.running.stage import RAN, SCRIPT_STARTS
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span, apply_edits

TEST = "TestReflectWitness"

_COMMENT = re.compile(rb'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_DECLARATIONS = re.compile(rb"(?m)^(?:func|type|var|const)\b")
_IMPORT = re.compile(rb'(?:([\w.]+)[ \t]+)?["`]([^"`\n]+)["`]')
_PACKAGE = re.compile(rb"(?m)^\W*package\s+(\S+)")
_OPENING = re.compile(
    r"(?:\s+|//[^\n]*|package\s+\w+;?|import\s*\([^)]*\);?|import\s+[^\n\"]*\"[^\"\n]*\";?)*+"
)
_OWN_FUNCTION = re.compile(r"(?m)^func (?:Test\w*\((\w+) \*testing\.T\)|main\(\))")
_LITERAL = re.compile(r'"(?:\\.|[^"\\\n])*"|`[^`]*`|//[^\n]*')
_USUAL = (
    "bufio bytes cmp context encoding/json errors fmt io maps math net/http net/http/httptest net/url os "
    "path/filepath reflect regexp slices sort strconv strings sync sync/atomic testing time"
)


def _header_of(text: bytes) -> bytes:
    """Returns the package clause and the imports, without comments."""
    return _DECLARATIONS.split(_COMMENT.sub(rb"\1", text), 1)[0]


def imports_of(text: bytes) -> list[tuple[str, str]]:
    """Returns each path with the name that it is given, or an empty one."""
    found = _IMPORT.findall(re.sub(rb"\bimport\b", b";", _header_of(text)))
    return [(name.decode(), path.decode(errors="replace")) for name, path in found]


def test_file(module: bytes, source: str) -> bytes:
    """Go refuses an unused import as it does a missing one, so they are worked out from the names in the code."""
    opening = _OPENING.match(source)
    stated, body = (opening[0], source[opening.end() :]) if opening else ("", source)
    if own := _OWN_FUNCTION.search(body):
        code = body.replace(own[0], f"func reflectWitness({own[1] or 't'} *testing.T)", 1)
    else:
        code = f"func reflectWitness(t *testing.T) {{\n{body}\n}}"
    code += f'\nfunc {TEST}(t *testing.T) {{ println("{SCRIPT_STARTS}"); reflectWitness(t) }}'
    plain = _LITERAL.sub('""', code)
    qualifiers = set(re.findall(r"(?<![\w.])(\w+)\.[A-Z]", plain))
    known = [*(("", path) for path in _USUAL.split()), *imports_of(module), *imports_of(stated.encode())]
    paths = {name or _usual_name(path): path for name, path in known}
    # A variable of that name would leave the import unused.
    names = [n for n in qualifiers & paths.keys() if not re.search(rf"\b{n}(, \w+)* :=|\bvar {n}\b", plain)]
    package = _PACKAGE.search(_header_of(module))
    lines = [f"package {package[1].decode(errors='replace') if package else 'main'}"]
    lines += (f'import {name} "{paths[name]}"' for name in sorted(names))
    return "\n".join([*lines, code, ""]).encode(errors="replace")


def _usual_name(path: str) -> str:
    return re.sub(r"^go-|\.v\d+$", "", os.path.basename(re.sub(r"/v\d+$", "", path)))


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
