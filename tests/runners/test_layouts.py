"""Which tests reach a file, how they are started, and what a run's copy holds."""

import json
import os
import re
from pathlib import Path

import pytest

import reflect_lsp
from reflect_lsp.app.languages import Grammars
from reflect_lsp.execution.testbed import RunSetup
from reflect_lsp.languages.go.runner import GoTestbed
from reflect_lsp.languages.running.stage import Copy, builds_of, empty_folder
from reflect_lsp.languages.typescript.packages import parse_json
from reflect_lsp.languages.typescript.runner.adapter import NodeTestbed
from reflect_lsp.languages.typescript.runner.packages import Manifest, NodeCommand
from reflect_lsp.repo import Change, Checkout, Revision, WorkTree
from reflect_lsp.settings import Settings


async def layout_of(kind, project, files):
    for name, content in files.items():
        project.write(name, json.dumps(content) if isinstance(content, dict) else content)
    revision = Revision(WorkTree(project.root), Grammars())
    return await kind.adapter(RunSetup(project.root, Settings(), None)).open(Change(revision), [], False)


async def test_imports_lead_from_tests_to_files(project):
    def test(code):
        return f"{code}\nit('works', () => {{}});"

    layout = await layout_of(
        NodeTestbed,
        project,
        {
            "package.json": {"devDependencies": {"vitest": "*", "react": "*"}},
            "lib/package.json": {"name": "@shop/lib", "exports": {"./*": {"import": "./dist/*.js"}}},
            "lib/src/money.ts": "",
            "app/package.json": {"scripts": {"test": "jest"}, "jest": {"setupFiles": ["<rootDir>/setup.js"]}},
            "app/setup.js": "require('./src/clock')",
            "app/src/clock.js": "",
            "app/src/types.ts": "",
            "app/src/react.ts": "",
            "app/src/cart/index.ts": b"\xef\xbb\xbfexport * from './sum.js';\r\nimport type { T } from '../types';\r\n",
            "app/src/cart/sum.ts": "import {\n  round,\n} from '@shop/lib/money';\nimport React from 'react';",
            "app/src/relative.test.ts": test("import { sum } from './cart';"),
            "app/src/alias.spec.tsx": test("const { sum } = await import('@/cart/sum');"),
            "app/__tests__/helper.ts": "export const one = 1;",
            "app/e2e/shop.spec.ts": test("import { test } from '@playwright/test'; import '../src/cart';"),
            "cli/package.json": {},
            "cli/main.js": "",
            "cli/test/main.js": test(
                "import { it } from 'node:test'; import { spawn } from 'node:child_process';"
            ),
        },
    )
    of_app = ["app/src/alias.spec.tsx", "app/src/relative.test.ts"]
    assert layout.suites == [*of_app, "cli/test/main.js"]
    assert [layout.commands[suite].tool for suite in layout.suites] == ["jest", "jest", "node"]
    assert layout.reaching(["lib/src/money.ts"]) == layout.reaching(["app/src/clock.js"]) == of_app
    assert layout.reaching(["app/src/cart/index.ts"]) == ["app/src/relative.test.ts"]
    assert layout.reaching(["cli/main.js"]) == ["cli/test/main.js"]
    assert layout.reaching(["app/src/types.ts", "app/src/react.ts"]) == []


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("dto's/a.ts", 'import { a } from "./dto\'s/a";'),
        ("two words/a.ts", "import { a } from './two words/a';"),
        ("src/a.ts", "it('adds after import', () => require('./src/a'));"),
        ("src/a.ts", "await import(/* webpackChunkName: 'a' */ './src/a');"),
    ],
)
async def test_an_import_is_followed_however_it_is_written(project, name, code):
    files = {"package.json": {"devDependencies": {"vitest": "*"}}, name: "", "other.ts": ""}
    layout = await layout_of(NodeTestbed, project, files | {"a.test.ts": f"{code}\nit('works', () => {{}});"})
    assert (layout.reaching([name]), layout.reaching(["other.ts"])) == (["a.test.ts"], [])


@pytest.mark.parametrize(
    ("scripts", "script"),
    [
        ({"test": "eslint . && vitest run --coverage -c unit.ts"}, NodeCommand("vitest", ("-c", "unit.ts"))),
        (
            {"test": "npm run jest", "jest": "TZ=UTC jest --watch"},
            NodeCommand("jest", variables=(("TZ", "UTC"),)),
        ),
        (
            {"test": "node --experimental-vm-modules node_modules/jest/bin/jest.js"},
            NodeCommand("jest", node_options=("--experimental-vm-modules",)),
        ),
        ({"test": "c8 tsx --test 'test/*.ts'"}, NodeCommand("node", node_options=("--import", "tsx"))),
        ({"test:e2e": "jest -c e2e.js", "test:unit": "jest"}, NodeCommand("jest")),
    ],
)
def test_a_project_s_script_says_how_its_tests_start(scripts, script):
    assert (
        Manifest(parse_json(b"\xef\xbb\xbf" + json.dumps({"scripts": scripts}).encode())).commands[0]
        == script
    )


@pytest.mark.parametrize(
    "raw", [b"", b"[1]", b'{"scripts": {"test": "jest \'"}}', b'{"scripts": 1}', b"\xff"]
)
def test_a_broken_manifest_says_nothing(raw):
    assert Manifest(parse_json(raw)).commands == []


async def test_go_packages_are_reached_through_their_dependents_across_modules(project):
    layout = await layout_of(
        GoTestbed,
        project,
        {
            "lib/go.mod": "module example.com/lib\n",
            "lib/money.go": "package lib\n",
            "lib/money_test.go": "package lib\n",
            "lib/v2/go.mod": b"\xef\xbb\xbfmodule example.com/lib/v2\r\n",
            "lib/v2/money.go": "package lib\n",
            "app/go.mod": "module app\n",
            "app/cart/cart.go": 'package cart\n\nimport (\n\t// "example.com/lib/v2"\n\tm "example.com/lib"\n)\n',
            "app/web/web.go": 'package web\n\nfunc f() { _ = "example.com/lib" }\n',
            "app/web/web_test.go": 'package web_test\n\nimport "app/cart"\n',
            "app/vendor/x/x_test.go": 'package x\n\nimport "app/cart"\n',
        },
    )
    assert layout.reaching(["lib/money.go"]) == ["app/web/", "lib/"]
    assert layout.reaching(["lib/money_test.go"]) == ["lib/"]
    assert layout.reaching(["lib/v2/money.go"]) == []


def test_a_copy_has_no_secret_and_leads_nowhere_but_to_packages(project, tmp_path):
    root, folder, outside = project.root, tmp_path / "copy", tmp_path / "outside"
    for name in (
        "a.ts",
        ".env",
        ".env.test",
        ".git/config",
        "lib/b.ts",
        "node_modules/x/i.js",
        "node_modules/.vite/c",
    ):
        project.write(name, "saved")
    outside.mkdir()
    (outside / "kept.ts").write_text("kept")
    (root / "linked").symlink_to(outside)
    (root / "kept.ts").symlink_to(outside / "kept.ts")
    (root / "node_modules/lib").symlink_to("../lib")
    (root / "node_modules/home").symlink_to(outside)
    copy = Copy(Checkout(root, root), root, folder, [], shown=(root / ".env.test",))

    copy.write({"a.ts": b"unsaved", "linked/kept.ts": b"lost", "kept.ts": b"laid", ".env": b"read"})

    assert sorted(os.listdir(folder)) == [".env.test", "a.ts", "kept.ts", "lib", "linked", "node_modules"]
    assert [path.read_text() for path in (folder / "a.ts", root / "a.ts", outside / "kept.ts")] == [
        "unsaved",
        "saved",
        "kept",
    ]
    assert (folder / "node_modules/lib").resolve() == folder / "lib"
    assert (copy.readable, copy.hidden) == ({root / "node_modules"}, [root / "node_modules/.vite"])


def test_builds_are_each_project_s_own_and_never_inside_it(project, tmp_path, monkeypatch):
    builds = builds_of(project.root)
    assert builds != builds_of(tmp_path / "other")
    with empty_folder(builds) as first, empty_folder(builds) as meanwhile:
        (first / "left").touch()
    with empty_folder(builds) as second:
        assert (second, list(second.iterdir())) == (first, [])
    assert meanwhile != first
    assert not meanwhile.exists()
    monkeypatch.setenv("REFLECT_HOME", str(project.root / "home"))
    assert builds_of(project.root) is None


def test_a_copy_that_a_killed_review_left_is_removed_and_one_in_use_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (abandoned := tmp_path / "reflect-run-old").mkdir()
    with empty_folder(None) as in_use:
        for folder in (abandoned, in_use):
            os.utime(folder, (0, 0))
        with empty_folder(None):
            assert (abandoned.exists(), in_use.exists()) == (False, True)


def test_the_logic_of_runs_names_no_tool_and_no_adapter_gives_a_verdict():
    def holding(package, pattern):
        paths = Path(reflect_lsp.__file__).with_name(package).rglob("*.py")
        return [path.name for path in paths if re.search(pattern, path.read_text())]

    assert (
        holding(
            "execution", r"(?i)\b(python|pytest|unittest|django|node|jest|vitest|(type|java)script|go test)\b"
        )
        == []
    )
    assert holding("languages", r'"reproduced"|\bsince=|ProofOutcome|execution\.(reruns|critic|runner)') == []
