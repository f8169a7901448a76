"""`--diff` finds a TypeScript caller in another package, by whichever route it imports the change."""

import json

import pytest

from reflect_lsp.languages.servers.client import LanguageServer
from reflect_lsp.processes import ToolCrashError

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("tsc")]
PRICE = "export function price(): number {\n  return 1;\n}\n"
GLOBAL = PRICE.removeprefix("export ")


def settings(**paths):
    return json.dumps({"compilerOptions": {"paths": {f"{alias}/*": to for alias, to in paths.items()}}})


def manifest(**entries):
    return {"kit/package.json": json.dumps({"name": "@shop/kit", **entries})}


# Each has the changed file, what the caller imports, and the other files.
ROUTES = {
    "a test helper": ("kit/test-utils/index.ts", "@shop/kit/test-utils", {}),
    "an entry named like a test": ("kit/spec.ts", "@shop/kit", manifest(types="spec.ts")),
    "a nameless inner manifest": ("kit/esm/price.ts", "@shop/kit/esm/price", {"kit/esm/package.json": "{}"}),
    "the package's folder": ("kit/src/main.ts", "../kit", manifest(types="src/main.ts")),
    "an alias of that folder": (
        "kit/src/main.ts",
        "top/kit",
        manifest(types="src/main.ts") | {"app/tsconfig.json": settings(top=["../*"])},
    ),
    "an alias's second target": (
        "kit/price.ts",
        "lib/price",
        {"app/tsconfig.json": settings(lib=["./lib/*", "../kit/*"])},
    ),
    "an inherited alias": (
        "kit/price.ts",
        "lib/price",
        {
            "app/tsconfig.json": '{"extends": "../config/web"}',
            "config/web.json": '{"extends": "./base.json"}',
            "config/base.json": settings(lib=["../kit/*"]),
        },
    ),
    "an alias from a package's settings": (
        "kit/price.ts",
        "lib/price",
        {"app/tsconfig.json": '{"extends": "@shop/kit/base.json"}', "kit/base.json": settings(lib=["./*"])},
    ),
    "a folder with a dot": ("app/price.v2/index.ts", "./price.v2", {}),
    "an included script": ("kit/price.ts", None, {"app/tsconfig.json": '{"include": [".", "../kit/*.ts"]}'}),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_broken_caller_is_found(project, route):
    changed, specifier, others = ROUTES[route]
    text, imports = (PRICE, f'import {{ price }} from "{specifier}";\n') if specifier else (GLOBAL, "")
    files = {".gitignore": "node_modules\n", "package.json": "{}", "app/package.json": '{"name": "app"}'}
    files |= {"app/tsconfig.json": "{}", "app/page.ts": f"{imports}export const total = price();\n"}
    for name, content in (files | manifest() | others | {changed: text}).items():
        project.write(name, content)
    (project.root / "node_modules/@shop").mkdir(parents=True)
    (project.root / "node_modules/@shop/kit").symlink_to(project.root / "kit")
    project.commit()
    project.write(changed, text.replace("()", "(tax: number)"))
    findings = project.review("--diff", "HEAD").json["findings"]
    assert [finding["path"] for finding in findings] == ["app/page.ts"]


def test_an_edit_of_settings_reaches_those_that_inherit_them_at_any_remove(project):
    project.write("config/base.json", '{"compilerOptions": {"strict": false}}')
    project.write("config/web.json", '{"extends": "./base.json"}')
    project.write("app/tsconfig.json", '{"extends": "../config/web.json"}')
    project.write("app/page.ts", "export const size = (name?: string) => name.length;\n")
    project.commit()
    project.write("config/base.json", '{"compilerOptions": {"strict": true}}')
    assert project.review("--diff", "HEAD").rules == ["ts-possibly-undefined"]


def test_a_caller_in_javascript_is_resolved_at_its_own_line(project, model, monkeypatch):
    answers, definitions = [], LanguageServer.definitions

    async def noted(self, *arguments):
        answers.extend(found := await definitions(self, *arguments))
        return found

    monkeypatch.setattr(LanguageServer, "definitions", noted)
    cart = "export class Cart {\n  total() {\n    return 1;\n  }\n}\n"
    project.write(
        "page.js",
        'import { Cart } from "./cart.js";\n\nexport function show() {\n  return new Cart().total();\n}\n',
    )
    project.write("cart.js", cart)
    project.commit()
    path = project.write("cart.js", cart.replace("1", "2"))
    project.review("--diff", "HEAD")
    assert [(path, 1)] in answers and "Neighbour show in page.js" in model.requests[0].user


@pytest.mark.parametrize("mode", [("--diff", "HEAD"), ("page.ts",)], ids=["before the check", "after it"])
def test_a_callee_in_a_member_is_a_neighbour(project, model, mode):
    page = 'import { price } from "kit";\n\nexport function total() {\n  return price() + 1;\n}\n'
    project.write(".gitignore", "node_modules\ndist\n")
    project.write("kit/package.json", '{"name": "kit", "types": "dist/index.d.ts"}')
    project.write("kit/dist/index.d.ts", "export declare function price(): number;\n")
    project.write("kit/src/index.ts", PRICE)
    project.write("page.ts", page)
    project.commit()
    (project.root / "node_modules").mkdir()
    (project.root / "node_modules/kit").symlink_to(project.root / "kit")
    project.write("page.ts", page.replace("+ 1", "+ 2"))
    project.review(*mode)
    assert "Neighbour price in kit/src/index.ts" in model.requests[0].user


def test_a_member_is_still_typed_from_its_sources_after_tsc_dies(project, monkeypatch):
    async def dying_on_several(self, batch):
        if len(batch) > 1:
            await self.close()
            raise ToolCrashError("tsc died")

    monkeypatch.setattr(LanguageServer, "_prepare", dying_on_several)
    project.write("kit/package.json", '{"name": "kit", "types": "dist/index.d.ts"}')
    project.write("kit/dist/index.d.ts", "export declare function price(): number;\n")
    project.write("kit/src/index.ts", PRICE.replace("()", "(tax: number)"))
    project.write("page.ts", 'import { price } from "kit";\nexport const total = price();\n')
    project.write("other.ts", "export {};\n")
    (project.root / "node_modules").mkdir()
    (project.root / "node_modules/kit").symlink_to(project.root / "kit")
    run = project.review("page.ts", "other.ts")
    assert ([finding["path"] for finding in run.json["findings"]], run.json["failures"]) == (["page.ts"], [])
