"""`--fix` of many findings verifies them at once."""

import pytest

from reflect_lsp.languages.python.tools.ty import Ty

TWO_DEFAULTS = "def f{0}(a=[], b=[]):\n    a.append({0})\n    return a + b\n\n\n"
NO_IMPORT = "def g{0}():\n    return {1}.__name__\n\n\n"
NO_FIX = "def h():\n    return unknown\n"
# The module has no such member, which shows only once it is imported.
BAD_FIX = "def bad():\n    return json.lod('')\n\n\n"


@pytest.fixture
def checks(monkeypatch):
    asked, check = [], Ty.check

    async def counting(self, *arguments):
        asked.append(arguments)
        return await check(self, *arguments)

    monkeypatch.setattr(Ty, "check", counting)
    return asked


def test_many_fixes_take_few_checks_and_leave_working_code(project, checks):
    imports = "".join(NO_IMPORT.format(n, name) for n, name in enumerate(["os", "os", "re"]))
    for name in ("a.py", "b.py"):
        project.write(name, "".join(map(TWO_DEFAULTS.format, range(10))) + imports + NO_FIX)
    report = project.review("--fix").json
    assert len(report["fixed"]) == 2 * 23
    assert {fixed["fix"]["checks"]["types"] for fixed in report["fixed"]} == {"passed"}
    assert [(f["path"], f["symbol"]) for f in report["findings"]] == [("a.py", "h"), ("b.py", "h")]
    assert len(checks) == 4
    names = {}
    exec(text := project.read("a.py"), names)
    assert (names["f3"](), names["f3"](), names["g2"](), text.count("import os")) == ([3], [3], "re", 1)
    assert text.startswith("import os\nimport re\n\n")


def test_a_fix_that_fails_is_singled_out_and_the_others_are_written(project, checks):
    functions = list(map(TWO_DEFAULTS.format, range(20)))
    project.write("a.py", "".join([*functions[:7], BAD_FIX, *functions[7:]]))
    first, report = project.read("a.py").splitlines(), project.review("--fix").json
    assert [(f["symbol"], f["fix"]) for f in report["findings"]] == [("bad", None)]
    assert (len(report["fixed"]), "import json" in project.read("a.py")) == (40, False)
    assert len(checks) < 40
    # Those that were verified alone have their places in the first text too.
    assert all(
        first[f["range"]["start"]["line"] - 1].startswith(f"def {f['symbol']}(") for f in report["fixed"]
    )
