"""A checker's claim counts only where its view is whole. Beside each false claim stands a true one."""

import json

import pytest

from tests.languages.samples import DIFF, program


def found(run):
    assert not run.json["failures"]
    return sorted((f["path"], f["range"]["start"]["line"], f["severity"]) for f in run.json["findings"])


def said(run, words):
    return any(words in note for note in run.json["notes"])


def write(project, files):
    for name, text in files.items():
        project.write(name, text if isinstance(text, str) else json.dumps(text))


JUPYTEXT = """# %%
import asyncio
await asyncio.sleep(1)
display(1)
def f(): return 1
# %%
def f(): return 2
f() == 2
# %%
print(nothing)
"""
MARIMO = """import marimo
app = marimo.App()
@app.cell
def _():
    rate = 2
    rate > 1
    return
@app.cell
def _():
    print(rate)
    print(nothing)
    return
"""
DATABRICKS = "# Databricks notebook source\nrows = spark.sql('a')\n# COMMAND ----------\ndisplay(nothing)\n"


@pytest.mark.parametrize("text", [JUPYTEXT, MARIMO, DATABRICKS], ids=["jupytext", "marimo", "databricks"])
def test_a_notebook_that_is_saved_as_python(project, text):
    project.write("a.py", text)
    assert found(project.review("--all")) == [
        ("a.py", text[: text.index("nothing")].count("\n") + 1, "critical")
    ]


def test_a_bare_magic_in_a_script_of_cells_is_no_syntax_error_and_in_a_module_it_is(project):
    write(project, {"a.py": "# %%\n!pip install a\n%matplotlib inline\n", "b.py": "!pip install a\n"})
    run = project.review()
    assert {path for path, _, _ in found(run)} == {"b.py"} and said(run, "a.py is checked only in part")


def test_a_cell_that_names_its_language_with_one_percent_sign(project):
    sources = [
        "%sql\nSELECT *\nFROM a",
        "%md # A title\nSome words.",
        "%sh\nls",
        "%sql SELECT 1\nprint(nothing)",
    ]
    cells = [{"cell_type": "code", "source": source} for source in sources]
    write(project, {"a.ipynb": {"cells": cells, "metadata": {}, "nbformat": 4}})
    assert [(f["cell"], f["rule"]) for f in project.review().json["findings"]] == [(4, "undefined-name")]


def test_a_function_that_tests_a_type_narrows_it(project):
    project.check("""
    def is_wrapped(key):
        return hasattr(key, "unwrap")

    def is_long(key):
        return len(key) > 9

    def plain(k: str):
        if is_wrapped(k):
            return k.unwrap()

    def wrong(k: str):
        if is_long(k):
            return k.unwrap()
            #      ^^^^^^^^ unknown-attribute

    def guarded(k: str):
        if not is_wrapped(k):
            return k
        return k.unwrap()
    """)


@pytest.mark.real
def test_what_a_component_exports_is_not_known_to_tsc(project, tsc):
    files = {
        "tsconfig.json": "{}",
        "shim.d.ts": 'declare module "*.svelte" {\n  const component: object;\n  export default component;\n}\n',
        "Button.svelte": "<script module>\n  export const sizes = [1];\n</script>\n",
        "index.ts": 'export * from "./Button.svelte";\nexport const one = 1;\n',
        "a.ts": 'import { sizes } from "./Button.svelte";\nimport { two } from "./index";\n',
        "b.ts": 'import { sizes } from "./index";\nimport * as all from "./Button.svelte";\nall.sizes;\n',
    }
    write(project, files)
    run = project.review()
    assert found(run) == [("a.ts", 2, "major")] and said(run, "what a component exports")


@pytest.mark.real
@pytest.mark.parametrize("mode", [DIFF, ("--staged",)], ids=["diff", "staged"])
def test_a_member_of_a_workspace_is_typed_from_its_sources_and_not_its_build(project, tsc, mode):
    source = "export interface Price { cents: number }\n"
    files = {
        ".gitignore": "node_modules\ndist\n",
        "package.json": {"workspaces": ["money", "app"]},
        "money/package.json": {"name": "@shop/money", "exports": {".": {"types": "./dist/esm/index.d.ts"}}},
        "money/src/index.ts": source,
        "money/dist/esm/index.d.ts": source,
        "app/package.json": {"name": "app", "dependencies": {"@shop/money": "*"}},
        "app/tsconfig.json": {"compilerOptions": {"strict": True}},
        "app/a.ts": 'import type { Price } from "@shop/money";\nexport const f = (p: Price) => p.cents;\n',
    }
    write(project, files)
    project.commit()
    (project.root / "node_modules/@shop").mkdir(parents=True)
    (project.root / "node_modules/@shop/money").symlink_to("../../money")

    def review():
        project.git("add", "--all")
        return found(project.review(*mode))

    project.write("money/src/index.ts", source.replace("cents", "amount"))
    assert review() == [("app/a.ts", 2, "major")]
    project.write("money/dist/esm/index.d.ts", source.replace("cents", "amount"))
    assert review() == [("app/a.ts", 2, "major")]
    project.write("money/src/index.ts", source + "export const ZERO = 0;\n")
    project.write("app/b.ts", 'export { ZERO } from "@shop/money";\n')
    assert review() == []
    write(project, {"money/tsconfig.json": {"compilerOptions": {"paths": {"@/*": ["./src/*"]}}}})
    project.write("money/dist/esm/index.d.ts", source)
    assert review() == [] and said(project.review(*mode), "`@shop/money` is typed from its last build")


@pytest.mark.real
def test_a_name_from_a_file_that_uses_cgo(project, gopls):
    files = {
        "go.mod": "module shop\n\ngo 1.22\n",
        "native/c.go": 'package native\n\nimport "C"\n\nfunc Size() int { return 1 }\n\nfunc (Box) Open() {}\n',
        "native/a.go": "package native\n\ntype Box struct{}\n\nvar A = Size()\n\nvar B = Sise()\n",
        "only/c.go": 'package only\n\nimport "C"\n\nfunc F() {}\n',
        "app/a.go": 'package app\n\nimport (\n\t"shop/native"\n\t"shop/only"\n)\n\n'
        "func F() {\n\tnative.Size()\n\tnative.Box{}.Open()\n\tonly.F()\n\tnative.Gone()\n}\n",
    }
    write(project, files)
    run = project.review()
    assert found(run) == [("app/a.go", 12, "critical"), ("native/a.go", 7, "critical")] and said(
        run, "need cgo"
    )


@pytest.mark.real
def test_a_gopls_that_is_older_than_the_module(project, gopls, tmp_path, monkeypatch):
    script = f'[ "$1" = version ] && echo \'{{"GoVersion": "go1.21.0"}}\' || exec {gopls} "$@"'
    monkeypatch.setenv("PATH", str(program(tmp_path, "bin/gopls", script).parent), prepend=":")
    for name, version in {"new": "1.22", "old": "1.21"}.items():
        write(project, {f"{name}/go.mod": f"module {name}\n\ngo {version}\n"})
        project.write(f"{name}/a.go", "package a\n\nvar A = nothing\n")
    run = project.review()
    assert found(run) == [("old/a.go", 3, "critical")] and said(run, "built with Go 1.21")
