"""vitest, jest and `node --test` in the sandbox, through the command line."""

import json
import os
from pathlib import Path

import pytest

from tests.execution.claims import guided, said, tried
from tests.runners.reports import evidence, failures, findings, look_up, replace_in
from tests.support.model import claim, revision
from tests.support.projects import user_settings

pytestmark = pytest.mark.real

REVIEW = ("--diff", "HEAD", "--run", "--languages", "typescript")
PRICE = """
export function discount(sum: number): number {
  if (sum >= 100) {
    return sum / 10;
  }
  return 0;
}

const first = (names: string[]): string => names[0]?.trim() ?? "";

export const initial = (names: string[]): string => first(names).slice(0, 1);
"""
CART_TEST = """
import { writeFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { total } from "./cart";

describe("total", () => {
  it("adds", () => {
    writeFileSync("left-behind", "");
    expect(total([2, 3])).toBe(5);
  });
  it("gives a discount (from 100)", () => {
    expect(total([50, 50])).toBe(90);
  });
});
"""
SNAPSHOT = '// Jest Snapshot v1, https://jestjs.io/docs/snapshot-testing\n\nexports[`name 1`] = `"shop"`;\n'
FOR_EVER = "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)"
PEEK = """
import { existsSync } from "node:fs";
console.log("sees notes:", existsSync("notes.txt"), "discount:", discount(100));
"""


def install(folder, packages, members=()):
    """As a package manager lays them out."""
    (folder / "node_modules" / "@shop").mkdir(parents=True)
    for name in ("vitest", "jest"):
        (folder / "node_modules" / name).symlink_to(packages / name)
    for name in members:
        (folder / "node_modules" / "@shop" / name).symlink_to(f"../../packages/{name}")


def test_vitest_in_a_workspace(node, project, model):
    user_settings("second-opinion = false")
    vitest = {"type": "module", "scripts": {"test": "vitest run --coverage"}}
    project.write(".gitignore", "node_modules\nnotes.txt")
    project.write("web/package.json", json.dumps({"workspaces": ["packages/*"]}))
    project.write(
        "web/packages/price/package.json", json.dumps({"name": "@shop/price", "main": "price.ts", **vitest})
    )
    project.write("web/packages/price/price.ts", PRICE)
    project.write("web/packages/price/notes.txt", "private")
    project.write("web/packages/cart/package.json", json.dumps({"name": "@shop/cart", **vitest}))
    project.write(
        "web/packages/cart/cart.ts",
        """
        import { discount } from "@shop/price";

        export function total(prices: number[]): number {
          const sum = prices.reduce((a, b) => a + b, 0);
          return sum - discount(sum);
        }
        """,
    )
    project.write("web/packages/cart/cart.test.ts", CART_TEST)
    install(project.root / "web", node[0], ["price"])
    project.commit()
    price = "web/packages/price/price.ts"
    replace_in(project, price, ">= 100", "> 100")
    replace_in(project, price, '?.trim() ?? ""', ".trim()")
    crash = claim("first", "names[0].trim()", witness='assert.equal(first([]), "");')
    model.on("critique", look_up(PEEK, crash))

    run = project.review(*REVIEW)

    assert (run.code, failures(run)) == (1, [])
    assert findings(run) == [
        (price, "discount", "failing-test", "reproduced", "change"),
        (price, "first", "logic", "reproduced", "change"),
    ]
    planted, witnessed = map(evidence, run.json["findings"])
    assert planted["test"] == (
        "web/packages/cart/cart.test.ts::total > gives a discount (from 100) fails: expected 100 to be 90 "
        "(at web/packages/cart/cart.test.ts:11)"
    )
    assert "TypeError: Cannot read properties of undefined" in witnessed["witness"]
    assert witnessed["before"] == "it passes at the base"
    answer = model.asked("critique")[1].messages[-1]["content"]
    assert "sees notes: false discount: 10\n\nAfter the change:\nsees notes: false discount: 0" in answer
    assert run.json["ran"] == {"tests": 2, "cached": 0}
    assert not list(project.root.rglob("left-behind"))


def test_jest_runs_the_index_and_checks_a_fix(node, project, model):
    Path(os.environ["PATH"], "bwrap").symlink_to(node[1])
    project.write(".gitignore", "node_modules")
    project.write("package.json", json.dumps({"scripts": {"test": "cross-env SHOP_LIMIT=3 jest --coverage"}}))
    good = "function last(items) {\n  return items[items.length - 1].name;\n}\n\nmodule.exports = { last };\n"
    project.write("lib/last.js", good)
    project.write(
        "lib/__tests__/last.js",
        """
        const { last } = require("../last");

        test("names the last", () => expect(last([{ name: "a" }])).toBe("a"));
        test("has the script's variable", () => expect(process.env.SHOP_LIMIT).toBe("3"));
        """,
    )
    install(project.root, node[0])
    project.commit()
    replace_in(project, "lib/last.js", "length - 1", "length")
    project.git("add", "lib/last.js")
    project.write("lib/last.js", good)
    model.on("revision", revision(("items.length]", "items.length - 1]")))

    run = project.review("--staged", "--run", "--suggest", "--languages", "typescript")

    assert (run.code, failures(run)) == (1, [])
    assert findings(run) == [("lib/last.js", "last", "failing-test", "reproduced", "change")]
    (finding,) = run.json["findings"]
    assert "passes through it" in evidence(finding)["why here"]
    assert [finding["fix"]["checks"][name] for name in ("witness", "tests", "resolved")] == ["passed"] * 3


def test_node_finds_an_old_bug_and_a_new_hang(node, project, model):
    user_settings("run-timeout = 1")
    project.write("package.json", json.dumps({"type": "module", "scripts": {"test": "node --test"}}))
    project.write(
        "price.ts",
        """
        function discount(sum: number): number {
          if (sum >= 100) {
            return sum / 5;
          }
          return 0;
        }

        export const toPay = (sum: number): number => sum - discount(sum);
        """,
    )
    project.write(
        "test/price.test.ts",
        """
        import assert from "node:assert/strict";
        import { describe, it } from "node:test";
        import { toPay } from "../price.ts";

        describe("toPay", () => {
          it("is the sum", () => assert.equal(toPay(5), 5));
          it("is less from 100", () => assert.equal(toPay(100), 90));
        });
        """,
    )
    project.commit()

    run = project.review("--run", "price.ts")

    assert findings(run) == [("price.ts", "discount", "failing-test", "reproduced", "before")]
    assert run.json["findings"][0]["message"] == '"is less from 100" fails: got 80, expected 90'

    replace_in(project, "price.ts", "  return 0;", f"  {FOR_EVER};\n  return 0;")
    hang = project.review(*REVIEW)
    assert findings(hang) == [("price.ts", "discount", "failing-test", "reproduced", "change")]
    assert "did not finish" in hang.json["findings"][0]["message"]


def test_a_failure_whose_message_is_cut_inside_a_character_is_not_lost(node, project):
    project.write("package.json", json.dumps({"scripts": {"test": "node --test"}}))
    project.write(
        "long.test.mjs",
        """
        import { test } from "node:test";
        test("passes", () => {});
        test("fails", () => { throw new Error("x" + String.fromCodePoint(0x1f600).repeat(1000)); });
        """,
    )
    project.commit()
    run = project.review("--run", "long.test.mjs")
    assert [each[2:4] for each in findings(run)] == [("failing-test", "reproduced")]


def test_a_changed_snapshot_fails_its_test(node, project):
    project.write(".gitignore", "node_modules")
    project.write("package.json", json.dumps({"scripts": {"test": "jest"}}))
    project.write("name.test.js", 'test("name", () => expect("shop").toMatchSnapshot());\n')
    project.write("__snapshots__/name.test.js.snap", SNAPSHOT)
    install(project.root, node[0])
    project.commit()
    replace_in(project, "__snapshots__/name.test.js.snap", "shop", "store")
    run = project.review("--diff", "HEAD", "--run")
    assert (run.code, [(each[0], each[-1]) for each in findings(run)]) == (
        1,
        [("__snapshots__/name.test.js.snap", "change")],
    )


def test_vitests_tests_inside_a_source_file_run(node, project):
    project.write(".gitignore", "node_modules")
    project.write("package.json", json.dumps({"type": "module", "scripts": {"test": "vitest"}}))
    project.write("vitest.config.js", 'export default { test: { includeSource: ["*.ts"] } };\n')
    inside = (
        'const { it, expect } = import.meta.vitest;\n  it("is ten", () => expect(discount(100)).toBe(10));'
    )
    project.write("price.ts", f"{PRICE}\nif (import.meta.vitest) {{\n  {inside}\n}}\n")
    install(project.root, node[0])
    project.commit()
    replace_in(project, "price.ts", ">= 100", "> 100")
    assert findings(project.review(*REVIEW)) == [
        ("price.ts", "discount", "failing-test", "reproduced", "change")
    ]


@pytest.mark.parametrize(
    ("script", "opening", "command"),
    [
        ("vitest", 'import { test } from "vitest"; import { half } from "./half.js";', "npx vitest run"),
        ("jest", 'const { half } = require("./half.js");', "npx jest --runTestsByPath"),
        ("node --test", 'import { test } from "node:test"; import { half } from "./half.js";', "node --test"),
    ],
    ids=["vitest", "jest", "node"],
)
def test_a_models_test_file_runs_under_the_projects_tool(node, project, script, opening, command):
    kind, export = (
        ("commonjs", "exports.half = half;") if script == "jest" else ("module", "export { half };")
    )
    project.write(".gitignore", "node_modules")
    project.write("package.json", json.dumps({"type": kind, "scripts": {"test": script}}))
    project.write("half.js", f"function half(n) {{\n  return n / 2;\n}}\n{export}\n")
    project.write("half.test.js", f'{opening}\ntest("runs", () => {{}});\n')
    install(project.root, node[0])
    project.commit()
    replace_in(project, "half.js", "/ 2", "/ 4")
    guide = guided(project, "half.js")
    source = f'{opening}\ntest("halves", () => {{ if (half(8) !== 4) throw new Error("no half"); }});\n'
    attempt = tried(project, "half.js", "n / 4", guide.path, source)
    assert (attempt.finding.grounding, attempt.finding.since) == ("reproduced", "change"), attempt.feedback
    assert guide.command == said(attempt)["proof"] == f"{command} half_proof.test.js"
    for check, outcome in [("half(8)", "REFUTED"), ("true", "PASSED")]:
        source = f'{opening}\ntest("passes", () => {{ {check}; }});\n'
        assert tried(project, "half.js", "n / 4", guide.path, source).outcome.name == outcome
