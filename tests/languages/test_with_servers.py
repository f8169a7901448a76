"""TypeScript and Go with the real tsc and gopls."""

import json
import re

import pytest

from reflect_lsp.languages.servers.client import LanguageServer
from tests.languages.samples import DIFF, GO, SHOPS, TYPESCRIPT, by_language, flagged, program
from tests.support.model import claim, revision

pytestmark = pytest.mark.real
BOTH = ("--languages", "typescript,go")
SLIPS = {
    "typescript": ("name.trim()", "namee.trim()", "namee", "ts-undefined-name", "name.trim()"),
    "go": ("+ name }", "+ strings.TrimSpace(name) }", "strings", "go-undefined-name", 'import "strings"'),
}
# A method of the same name, which only the server can tell apart, and a call through an interface.
OTHERS = {
    "typescript": (
        "web/tax.ts",
        "class Tax {\n  total() { return 1; }\n}\nexport const decoy = () => new Tax().total();\n"
        "interface Summed {\n  total(): number;\n}\nexport const through = (s: Summed) => s.total();\n",
    ),
    "go": (
        "cart/tax.go",
        "package cart\n\ntype Tax struct{}\n\nfunc (Tax) Total() int { return 1 }\n\n"
        "func decoy() int { return Tax{}.Total() }\n\n"
        "type Summed interface {\n\tTotal() int\n}\n\nfunc through(s Summed) int { return s.Total() }\n",
    ),
}


def found(run):
    assert not run.json["failures"]
    return sorted((f["path"], f["rule"], f["severity"]) for f in run.json["findings"])


@pytest.mark.parametrize("shop", SHOPS, ids=by_language)
def test_a_change_gets_a_tools_finding_a_models_finding_verified_fixes_and_a_refine(
    project, model, shop, tsc, gopls
):
    old, slip, name, rule, mended = SLIPS[shop.language]
    project.write(*OTHERS[shop.language])
    shop.changed(project)
    shop.edit(project, old, slip)
    wrong = shop.wrong.removesuffix(";")
    lookup = {
        "findings": [],
        "lookups": [{"kind": "callers", "target": shop.symbol}, {"kind": "subclasses", "target": "Summed"}],
    }

    def critique(request):
        if not any(shop.wrong in line and line[:2] != "-|" for line in request.user.splitlines()):
            return {"findings": []}
        return lookup if len(request.messages) == 2 else {"findings": [claim(shop.symbol, wrong)]}

    model.on("critique", critique)
    model.on("revision", revision((shop.wrong, "i < count;")), revision((shop.wrong, shop.right)))
    run = project.review(*DIFF, *BOTH, "--suggest")
    opinion, tools = run.json["findings"]
    assert (tools["rule"], tools["grounding"], flagged(project, tools)) == (rule, "tool", name)
    assert (opinion["symbol"], flagged(project, opinion)) == (shop.symbol, wrong)
    for finding in (opinion, tools):
        assert {finding["fix"]["checks"][check] for check in ("scope", "syntax", "types", "resolved")} == {
            "passed"
        }
    assert rule in model.asked("revision")[1].user
    callers, _, implementations = model.asked("critique")[1].messages[-1]["content"].partition("subclasses")
    resolved, _, by_text = callers.partition("This is a text search")
    assert shop.caller in resolved and "decoy" not in resolved and "through" in by_text
    assert f"{shop.symbol} in {shop.cart}" in implementations

    refined = project.refine(shop.cart, "--write")
    text = project.read(shop.cart)
    assert refined.code == 0 and shop.right in text and mended in text


def test_typescript_is_red_for_what_breaks_and_the_base_has_the_same_packages(project, tsc):
    TYPESCRIPT.write(project)
    project.write("package.json", json.dumps({"devDependencies": {"money": "1", "typescript": "7"}}))
    project.write("web/old.ts", 'import { round } from "money";\nexport const a = round("1");\n')
    project.commit()
    # git neither has these nor ignores them.
    project.write("node_modules/money/index.d.ts", "export function round(n: number): number;\n")
    project.write("node_modules/money/package.json", '{"name": "money"}')
    TYPESCRIPT.edit(project, "(name: string)", "(name: string, mark: string)")
    files = {
        "web/quiet.ts": '// @ts-ignore\nnope();\nimport "./a.css";\nimport logo from "./a.svg";\nprocess.exit(logo);',
        "web/absent.ts": 'import pad from "left-pad";\nexport const a: number = pad("") as string;',
        "web/node.ts": "export const a = global.a + LIMIT;",
        "web/gone.ts": 'export { a } from "./nowhere.js";',
        "web/cart.test.ts": 'import { label } from "./cart.js";\nit("a", () => expect(label(1, 2)));',
        "page.js": "$(() => { track(window.cart.total); [].nope(); });",
        "flow.js": "// @flow\nconst a = (b: ?string) => (b: any);",
        "typed.js": "export const a = (b: string) => b;",
        "tool.cjs": "#!/usr/bin/env node\nconst fs = require('fs');\nmodule.exports = (path) => fs.stat(pathh);",
    }
    for name, text in files.items():
        project.write(name, text)
    expected = [
        ("tool.cjs", "ts-undefined-name", "critical"),
        ("typed.js", "syntax-error", "critical"),
        ("web/absent.ts", "ts-type-error", "minor"),
        ("web/gone.ts", "ts-unknown-import", "major"),
        ("web/node.ts", "ts-undefined-name", "critical"),
        ("web/node.ts", "ts-undefined-name", "minor"),
        ("web/page.ts", "ts-wrong-call", "major"),
    ]
    run = project.review(*DIFF, *BOTH)
    assert found(run) == expected and any("left-pad" in note for note in run.json["notes"])
    assert flagged(project, next(f for f in run.json["findings"] if f["path"] == "tool.cjs")) == "pathh"
    project.git("add", "web", *files)
    assert found(project.review("--staged", *BOTH)) == expected


def test_an_older_projects_types_are_only_minor_and_nothing_is_downloaded(
    project, tsc, no_servers, monkeypatch
):
    program(no_servers, "npm", f"echo ran > {project.root}/ran")
    project.write(
        "package.json", json.dumps({"dependencies": {"lodash": "4"}, "devDependencies": {"typescript": "^5"}})
    )
    project.write("node_modules/lodash/package.json", '{"name": "lodash"}')
    project.write("tsconfig.json", "{}")
    project.write("a.ts", "export const size = (name?: string, other?) => name.length;\n")
    project.write("c.ts", "export const f = (sheet: string) => new Sheet(sheet);\n")
    project.write("b.js", "const _ = require('lodash');\n")
    monkeypatch.setenv("PATH", f"{no_servers}:{tsc.rpartition('/')[0]}")
    assert found(project.review(*BOTH)) == [
        ("a.ts", "ts-possibly-undefined", "minor"),
        ("c.ts", "ts-undefined-name", "minor"),
    ]
    (project.root / "c.ts").unlink()
    assert not (project.root / "ran").exists()
    project.write("tsconfig.json", '{"compilerOptions": {"strict": true, "baseUrl": "src", "types": []}}')
    project.write("src/lib.ts", "export const one = 1;\n")
    project.write(
        "src/pad.d.cts", "declare function pad(): string;\ndeclare namespace pad {}\nexport = pad;\n"
    )
    project.write("src/old.ts", 'import * as pad from "./pad.cjs";\npad();\n')
    project.write("src/app.ts", 'import { one } from "lib";\nError.captureStackTrace([one].map((n) => n));\n')
    run = project.review(*BOTH)
    assert found(run) == [
        ("a.ts", "ts-possibly-undefined", "major"),
        ("a.ts", "ts-type-error", "minor"),
        ("src/old.ts", "ts-wrong-call", "minor"),
    ]
    assert ["src/app.ts" in note and "baseUrl" in note for note in run.json["notes"]] == [True]


def test_go_is_red_for_what_breaks(project, gopls):
    GO.write(project)
    project.write("old/old.go", "package old\n\nfunc Keep(n int) int {\n\tn = n\n\treturn n\n}\n")
    project.commit()
    GO.edit(project, "(name string)", "(name, mark string)")
    # Neither is a toolchain fetched, nor a module.
    project.write("go.mod", "module example.com/shop\n\ngo 1.22\n\ntoolchain go1.99.0\n")
    files = {
        "absent/a.go": 'package absent\n\nimport "example.invalid/yaml.v3"\n\nvar A = yaml.Load()\n',
        "quiet/a.go": "package quiet\n\nfunc Keep(n int) int {\n\tn = n //nolint:govet // wanted\n\treturn n\n}\n",
        "native/c.go": 'package native\n\nimport "C"\n\nfunc size() int { return 1 }\n',
        "native/a.go": "package native\n\nvar A = size()\n",
        "nils/a.go": 'package nils\n\nfunc Count() {\n\tvar seen map[string]int\n\tseen["a"] = 1\n}\n',
    }
    for name, text in files.items():
        project.write(name, text)
    run = project.review(*DIFF, *BOTH)
    assert found(run) == [
        ("nils/a.go", "go-nil-dereference", "major"),
        ("page/page.go", "go-compile-error", "critical"),
    ]
    assert flagged(project, run.json["findings"][-1]) == '("Total")'
    assert all(any(word in note for note in run.json["notes"]) for word in ("yaml.v3", "c.go, because cgo"))
    project.write("go.mod", "module example.com/shop\n\ngo 1.99\n")
    (note,) = project.review(GO.cart).json["notes"]
    assert "Not type-checked: cart/cart.go" in note and "1.99" in note


def test_the_built_in_rules_pass_their_examples_and_the_doctor_tries_the_servers(project, tsc, gopls):
    run = project.cli("critics", "test", "typescript", "go")
    assert run.code == 0 and "not installed" not in run.out, run.out
    lines = [line.split()[:2] for line in project.cli("doctor").out.splitlines()]
    assert ["on", "tsc"] in lines and ["on", "gopls"] in lines


def test_a_member_of_a_workspace_is_the_bases_own_at_the_base(project, tsc):
    project.write(".gitignore", "node_modules\n")
    project.write("package.json", '{"workspaces": ["money"]}')
    project.write("money/package.json", '{"name": "@shop/money", "main": "index.ts"}')
    project.write("money/index.ts", "export const round = (n: number) => n;\n")
    project.write("app.ts", 'import { round } from "@shop/money";\nexport const a = round(1);\n')
    project.commit()
    (project.root / "node_modules/@shop").mkdir(parents=True)
    (project.root / "node_modules/@shop/money").symlink_to("../../money")
    project.write("money/index.ts", "export const round = (n: number, digits: number) => n + digits;\n")
    assert found(project.review(*DIFF, *BOTH)) == [("app.ts", "ts-wrong-call", "major")]
    # With a new file, the base is written to a folder of its own.
    project.write("new.ts", "export {};\n")
    assert found(project.review(*DIFF, *BOTH)) == [("app.ts", "ts-wrong-call", "major")]


def test_every_package_that_a_change_breaks_is_found(project, tsc):
    kit = "export const round = (n: number) => n;\nexport const one = 1;\n"
    project.write("kit/package.json", '{"name": "kit"}')
    project.write("kit/index.ts", kit)
    for number in range(12):
        project.write(f"p{number}/package.json", "{}")
        project.write(f"p{number}/a.ts", 'import * as kit from "../kit/index.js";\nkit.round(1);\n')
    project.commit()
    project.write("kit/index.ts", kit.replace("n: number", "n: number, digits: number"))
    broken = [(f"p{number}/a.ts", "ts-wrong-call", "major") for number in range(12)]
    assert sorted(found(project.review(*DIFF))) == sorted(broken)


def test_callers_in_a_monorepo_are_found_without_loading_every_package(project, model, tsc, monkeypatch):
    loaded, definitions = set(), LanguageServer.definitions

    async def noted(self, sites, revision):
        loaded.update(file.path.parent.name for file, _ in sites)
        return await definitions(self, sites, revision)

    monkeypatch.setattr(LanguageServer, "definitions", noted)
    total = "export function total(items: number[]): number {\n  return items.length;\n}\n"
    uses = 'import {{ total }} from "{}";\n\nexport function use() {{\n  return total([1]);\n}}\n'
    sources = {"cart": total, "shop": uses.format("@shop/cart"), "admin": uses.format("../cart/index")}
    sources |= {f"other{number}": uses.format("arithmetic") for number in range(6)}
    for name, source in sources.items():
        project.write(f"{name}/package.json", json.dumps({"name": f"@shop/{name}"}))
        project.write(f"{name}/index.ts", source)
    project.write("package.json", json.dumps({"workspaces": ["*"]}))
    project.commit()
    project.write("cart/index.ts", total.replace("length", "length - 1"))
    project.review("--diff", "HEAD")
    callers = re.findall(r"Neighbour use in (\w+)", model.requests[0].user)
    assert (callers, loaded) == (["admin", "shop"], {"cart", "admin", "other0"})
