"""Code that we add to a copy of the project: a model's code with the test that runs it, and probes."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Mapping

from reflect_lsp.languages.running.stage import RAN, SCRIPT_STARTS
from reflect_lsp.languages.typescript.runner.events import SAID
from reflect_lsp.languages.typescript.runner.manifests import JEST, NODE, VITEST
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span, apply_edits

TEST = "reflect witness"

_UNCHECKED = "\n// @ts-ignore\n"
"""ts-jest checks types, and ours need none."""
_IMPORT = re.compile(r"""(?m)^[ \t]*import\s+(?:(type\s+)?([\w$\s,{}*]+?)\s*from\s*)?(["'][^"'\n]+["']);?""")
_GIVEN = re.compile(r"""["'](vitest|@jest/globals|node:test|(node:)?assert(/strict)?)["']""")
_OPENINGS = {
    VITEST: 'import { test, expect } from "vitest"; const load = () => import(TARGET);',
    JEST: 'const load = () => (typeof require === "function" ? require(TARGET) : import(TARGET));',
    NODE: 'import { test } from "node:test"; const load = () => import(TARGET);',
}
_WITNESS_OPENS = "globalThis.reflectWitness = async (assert, expect, console, DECLARERS) => {{"
_DRIVER = """// @ts-nocheck
OPENING
test(NAME, async () => {
  const [assert, util] = ["assert/strict", "util"].map((name) => BUILTIN);
  const say = (...values) => process._rawDebug(SAID + JSON.stringify(util.format(...values).slice(0, 2000)));
  await load();
  const printer = { ...console, log: say, info: say, warn: say, error: say, debug: say, dir: say };
  process._rawDebug(STARTS);
  const bodies = [];
  const declare = (...parts) => bodies.push(parts.find((part) => typeof part === "function"));
  const given = [assert, typeof expect === "function" ? expect : undefined, printer, declare, declare, declare];
  await globalThis.reflectWitness(...given);
  for (const body of bodies) await body();
}TIMEOUT);
"""


def driver(tool: str, test_file: str, module: str) -> bytes:
    """Returns the test that loads a module and calls the function that `with_script` has added to it.

    The tests that a script declares run after it, as parts of that one test.
    """
    target = os.path.relpath(module, os.path.dirname(test_file) or ".")
    text = _DRIVER.replace("OPENING", _OPENINGS[tool]).replace("SAID", json.dumps(SAID))
    text = text.replace("NAME", json.dumps(TEST)).replace("TIMEOUT", "" if tool == NODE else ", 2 ** 30")
    text = text.replace("STARTS", json.dumps(SCRIPT_STARTS))
    builtin = '(typeof require === "function" ? require(name) : process.getBuiltinModule(name))'
    return text.replace("BUILTIN", builtin).replace("TARGET", json.dumps(f"./{target}")).encode()


def with_script(module: bytes, source: str) -> bytes:
    """At the module's end, the script has all of its names, exported or not."""
    is_esm = re.search(rb"(?m)^\s*(import|export)\b", module) or not re.search(rb"exports|require\(", module)
    load = "await import({})" if is_esm else "require({})"
    body = _IMPORT.sub(lambda found: _dynamic(found, load, module), source)
    # A function of the module that has such a name keeps it.
    free = (
        n for n in ("test", "it", "describe") if not re.search(rb"(function|const) %b\b" % n.encode(), module)
    )
    lines = ["", _WITNESS_OPENS.replace("DECLARERS", ", ".join(free)), *body.split("\n"), "}};"]
    has_long_literal = any(line.count("`") % 2 or line.endswith("\\") for line in lines)
    added = "\n".join(lines) if has_long_literal else _UNCHECKED.join(lines)
    return module + f"\n;{added}\n".encode(errors="replace")


def _dynamic(statement: re.Match[str], load: str, module: bytes) -> str:
    """Rewrites an import so that it can stand in a function. It drops one of names that the script has anyway."""
    is_type, clause, target = statement.groups()
    names = set(re.findall(r"[\w$]+", clause or "")) - {"as", "type"}
    has_all = names and names <= set(re.findall(r"(?<![\w$.])[\w$]+", module.decode(errors="replace")))
    if is_type or (_GIVEN.fullmatch(target) and names <= {"assert", "expect", "test", "it", "describe"}):
        return ""
    if has_all and not re.match(r"""["']node:""", target):
        return ""
    loaded, parts = f"({load.format(target)})", []
    for part in re.findall(r"\{[^}]*\}|\*\s*as\s+[\w$]+|[\w$]+", clause or ""):
        if part.startswith("{"):
            fields = re.sub(r"\s+as\s+", ": ", re.sub(r"\btype\s+[^,}]+,?", "", " ".join(part.split())))
            parts.append(f"const {fields} = {loaded};")
        else:
            default = "" if part.startswith("*") else f".default ?? {loaded}"
            parts.append(f"const {part.split()[-1]} = {loaded}{default};")
    return " ".join(parts) or f"{loaded};"


def with_probes(snapshot: Snapshot, blocks: Mapping[int, Span]) -> bytes:
    """A function's declaration is hoisted, so that it can stand at the end and move no line."""
    probe, insertions = f"reflectProbe{min(blocks)}", defaultdict[int, str](str)
    for number, span in blocks.items():
        if snapshot.data[span.start : span.start + 1] == b"{":
            insertions[span.start + 1] += f"{probe}({number});"
        else:
            insertions[span.start] += f"({probe}({number}), "
            insertions[span.end] += ")"
    edits = [Edit(Span(offset, offset), text) for offset, text in insertions.items()]
    body = f'if (!{probe}[n]) {{ {probe}[n] = true; globalThis.process?._rawDebug?.("{RAN}" + n); }}'
    return apply_edits(snapshot.data, edits) + f"\n;{_UNCHECKED}function {probe}(n) {{ {body} }}\n".encode()
