"""One small project for each adapter. Its module has a function `value`, and its one test expects "4" of it."""

import json
from dataclasses import dataclass

import pytest

from tests.changes.samples import PYPROJECT

_FUNCTION = "from shop import value\n\n\ndef test_it():\n    assert value() == '4'\n"
_CASE = """
    import unittest
    from shop import value

    class Shop(unittest.TestCase):
        def test_it(self):
            self.assertEqual(value(), "4")
    """
_MANAGE = """
    import os, sys
    from django.core.management import execute_from_command_line

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config")
    execute_from_command_line(sys.argv)
    """
_JS_TEST = '\ntest("it", async () => { if ((await value()) !== "4") throw new Error("wrong"); });\n'
_JS_IMPORT = 'import { value } from "./shop.js";'
_GO_TEST = """
    package shop

    import "testing"

    func TestIt(t *testing.T) {
        if got := value(); got != "4" {
            t.Fatal(got)
        }
    }
    """


@dataclass(frozen=True)
class Kit:
    language: str
    """It is the suffix of the module."""
    files: dict
    arguments: tuple = ()
    ending: str = ""
    """What a module needs after its functions, for a test to use them."""

    @property
    def module(self):
        return f"shop.{self.language}"

    def with_module(self, sources):
        """Takes the source in this kit's language, from a mapping of all."""
        return {**self.files, self.module: sources[self.language] + self.ending}


def _node(script, opening):
    kind, ending = (
        ("commonjs", "exports.value = value;") if script == "jest" else ("module", "export { value };")
    )
    manifest = json.dumps({"type": kind, "scripts": {"test": script}})
    files = {".gitignore": "node_modules", "package.json": manifest, "shop.test.js": opening + _JS_TEST}
    return Kit("js", files, ending=f"\n{ending}\n")


_PYTEST = {"pyproject.toml": PYPROJECT, "test_shop.py": _FUNCTION}
KITS = {
    "pytest": Kit("py", _PYTEST),
    "unittest": Kit("py", {"pyproject.toml": "", "tests.py": _CASE}),
    "django": Kit("py", {"pyproject.toml": "", "tests.py": _CASE, "manage.py": _MANAGE, "config.py": ""}),
    "vitest": _node("vitest", f'import {{ test }} from "vitest"; {_JS_IMPORT}'),
    "jest": _node("jest", 'const { value } = require("./shop.js");'),
    "node": _node("node --test", f'import {{ test }} from "node:test"; {_JS_IMPORT}'),
    "go": Kit("go", {"go.mod": "module example.com/shop\n\ngo 1.21\n", "shop_test.go": _GO_TEST}),
    "test-command": Kit("py", _PYTEST, ("--test-command", "python -m pytest --junitxml={junit} {files}")),
}
_NEED_NO_PROGRAM = ("pytest", "unittest", "test-command")


def adapters(*names, slow=()):
    """Runs a test with the `kit` of some adapters, or of all. CI leaves out the `slow` ones."""

    def marks(name):
        return [pytest.mark.real] * (name not in _NEED_NO_PROGRAM) + [pytest.mark.slow] * (name in slow)

    cases = [pytest.param(name, marks=marks(name)) for name in names or KITS]
    return pytest.mark.parametrize("kit", cases, indirect=True)
