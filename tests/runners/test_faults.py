"""A failure is the change's only when the project's own command has it now, and the base does not.

Each fault is tried under every adapter that can have it.
"""

import hashlib

import pytest

from reflect_lsp.execution.proof_files import ProofOutcome
from tests.changes.samples import DIFF, PYPROJECT, RUN, STAGED, found, notes, replace, write
from tests.execution.claims import tried
from tests.runners.kits import KITS, adapters
from tests.runners.reports import failures
from tests.sandbox.back_ends import without_bubblewrap
from tests.support.projects import dedented

ALIKE = ("unittest", "django", "vitest", "jest")
"""Where no test tool's own behaviour takes part, pytest and `node --test` stand for these in CI."""


def returning(py, js, go, imports=""):
    """Gives, in each language, a module whose `value` has this body."""
    named = "".join(f'import "{name}"\n' for name in imports.split())
    lines = "".join(f"    {line}\n" for line in dedented(py).splitlines())
    return {
        "py": f"def value():\n{lines}",
        "js": f"const builtin = process.getBuiltinModule;\n\nasync function value() {{\n  {js}\n}}",
        "go": f"package shop\n\n{named}\nfunc value() string {{\n\t{go}\n}}\n",
    }


def reading(folder, name):
    """No text names the whole path."""
    return returning(
        f"return open('{folder}/' + '{name}').read().split()[-1] + \"\"",
        f'return builtin("fs").readFileSync("{folder}/" + "{name}", "utf8").trim().split("\\n").pop() + "";',
        f'text, _ := os.ReadFile("{folder}/" + "{name}")\n\treturn string(text[len(text)-2]) + ""',
        imports="os",
    )


FOUR = returning('return "4" + ""', 'return "4" + "";', 'return "4" + ""')
BUG, HARMLESS = (' + ""', ' + "0"'), ('"4" + ""', '"" + "4"')


def on_a_branch(project, files):
    write(project, files)
    project.commit()
    project.git("switch", "--quiet", "--create", "work")


def assert_clean(run, tests=1):
    assert (run.code, found(run), run.json["ran"]["tests"]) == (0, [], tests)
    assert "Flaky" not in notes(run)


IN_THE_FRAMEWORK = {
    "py": "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): self.assertEqual(value(), '4')",
    "js": 'describe("value", () => {\n  it("is 4", async () => assert.equal(await value(), "4"));\n});',
    "go": 'func TestValue(t *testing.T) {\n\tif value() != "4" {\n\t\tt.Fatal("no")\n\t}\n}',
}
ALWAYS_TRUE = {"py": "assert True", "js": "assert.ok(true);", "go": "t.Log(true)"}


@adapters()
def test_a_witness_may_be_a_test_of_the_framework_and_refutes_only_what_it_ran(project, kit):
    on_a_branch(project, kit.with_module(FOUR))
    replace(project, kit.module, *BUG)
    settings = {"sandbox": False, "test_command": "".join(kit.arguments[1:]) or None}
    for witnesses, outcome in (IN_THE_FRAMEWORK, ProofOutcome.REPRODUCED), (ALWAYS_TRUE, ProofOutcome.PASSED):
        attempt = tried(project, kit.module, BUG[1], None, witnesses[kit.language], **settings)
        assert attempt.outcome == outcome, attempt.feedback


CASES = """
    import unittest
    from shop import value

    class Shared(unittest.TestCase):
        def test_it(self): self.assertEqual(value(), "4")
    """
IDLE = (
    "import unittest\nfrom shop import value\n\nclass Own(unittest.TestCase):\n    def test_it(self): ...\n"
)
UNUSUAL_TESTS = {
    "imported": f"{IDLE}\nfrom cases import Shared\n",
    "made by load_tests": f"""{IDLE}
def check(): assert value() == "4"
def load_tests(loader, tests, pattern): return unittest.TestSuite([tests, unittest.FunctionTestCase(check)])
""",
    "returned alone by load_tests": f"""{IDLE}
def check(): assert value() == "4"
def load_tests(*_): return unittest.FunctionTestCase(check)
""",
    "a class's teardown": f"{IDLE}    @classmethod\n    def tearDownClass(cls): assert value() == '4'\n",
    "a module's teardown": f"{IDLE}\ndef tearDownModule(): assert value() == '4'\n",
}


@adapters("unittest", "django", slow=["django"])
@pytest.mark.parametrize("way", UNUSUAL_TESTS)
def test_all_that_fails_under_unittest_fails_here(project, kit, way):
    on_a_branch(project, {**kit.with_module(FOUR), "cases.py": CASES, "tests.py": UNUSUAL_TESTS[way]})
    replace(project, kit.module, *BUG)
    assert found(project.review(*DIFF, *RUN)) == [(kit.module, "failing-test")]


@adapters("unittest")
def test_each_instance_of_a_case_runs_and_one_that_another_test_file_imports_runs_once(project, kit):
    tests = """
        import unittest
        from shop import value

        class Prefix(unittest.TestCase):
            def runTest(self): self.assertEqual(value()[: self.length], "4")

        def load_tests(*_):
            short, long = Prefix(), Prefix()
            short.length, long.length = 1, 2
            return unittest.TestSuite([short, long])
        """
    others = {
        "testing.py": CASES.replace("value()", "value()[0]"),
        "testmore.py": f"{IDLE}from testing import *",
    }
    on_a_branch(project, {**kit.with_module(FOUR), "tests.py": tests, **others})
    replace(project, kit.module, *BUG)
    run = project.review(*DIFF, *RUN)
    assert (found(run), run.json["ran"]["tests"]) == ([(kit.module, "failing-test")], 3)


@adapters("node")
def test_a_witness_sees_a_name_that_its_module_imports_even_if_tests_use_it(project, kit):
    module = 'import { describe } from "./words.js";\n' + FOUR["js"]
    words = "export const describe = (text) => `<${text}>`;\n"
    on_a_branch(project, {**kit.with_module({"js": module}), "words.js": words})
    replace(project, kit.module, *HARMLESS)
    witness = 'assert.equal(describe(await value()), "<4>");'
    attempt = tried(project, kit.module, HARMLESS[1], None, witness, sandbox=False)
    assert attempt.outcome == ProofOutcome.REFUTED, attempt.feedback


@adapters(slow=ALIKE)
def test_a_template_that_breaks_a_test_is_the_one_finding(project, kit):
    on_a_branch(project, {**kit.with_module(reading("views", "page.html")), "views/page.html": "<hr>\n4\n"})
    replace(project, "views/page.html", "4", "5")
    run = project.review(*DIFF, *RUN, *kit.arguments)
    assert found(run) == [("views/page.html", "failing-test")]
    assert run.json["findings"][0]["range"]["start"]["line"] == 2
    assert run.json["reviewed"] == [{"path": "views/page.html", "by": ["tests"]}]


@adapters(slow=ALIKE)
def test_a_deleted_module_that_only_a_listing_found(project, kit):
    finder = returning(
        "import pkgutil\nreturn str(2 * len(list(pkgutil.iter_modules(['ext' + 'ras']))))",
        'return String(2 * builtin("fs").readdirSync("ext" + "ras").length);',
        'files, _ := os.ReadDir("ext" + "ras")\n\treturn strconv.Itoa(2 * len(files))',
        imports="os strconv",
    )
    one, two = (f"extras/{name}.{kit.language}" for name in ("one", "two"))
    text = "package extras\n" if kit.language == "go" else "\n"
    on_a_branch(project, {**kit.with_module(finder), one: text, two: text})
    write(project, {two: None})
    run = project.review(*DIFF, *RUN, *kit.arguments)
    assert (run.code, [rule for _, rule in found(run)]) == (1, ["failing-test"])
    assert f"the change deletes {two}" in run.out


@adapters(slow=ALIKE)
def test_a_module_that_the_tests_never_import_is_not_imported_for_them(project, kit):
    registry = returning(
        "return str(4 + len(Error.__subclasses__()))\n",
        'return globalThis.special ?? "4";',
        'return "4" + os.Getenv("SPECIAL")',
        imports="os",
    )
    registry["py"] += "\n\nclass Error(Exception): ...\n\n\ndef later():\n    import extras.special\n"
    special = {
        "py": "from shop import Error\n\n\nclass Special(Error): ...\n",
        "js": 'globalThis.special = "5";\n',
        "go": 'package extras\n\nimport "os"\n\nfunc init() { os.Setenv("SPECIAL", "5") }\n',
    }
    on_a_branch(project, kit.with_module(registry))
    project.write(f"extras/special.{kit.language}", special[kit.language])
    replace(project, kit.module, *{"py": ("4 +", "2 + 2 +")}.get(kit.language, ('"4"', '"" + "4"')))
    assert_clean(project.review(*DIFF, *RUN, *kit.arguments))


@adapters("pytest", "test-command")
def test_a_warning_from_the_collector_that_falls_on_some_test_at_both_versions_is_a_note(project, kit):
    tidy = "import gc\n\ndef one():\n    gc.collect()\n\ndef two():\n    pass\n"
    test = """
        import gc, tidy

        def leak():
            gc.disable()
            cycle = [open(__file__)]
            cycle.append(cycle)

        def test_one(): leak(); tidy.one()
        def test_two(): leak(); tidy.two()
        """
    settings = PYPROJECT + 'filterwarnings = ["error"]\n'
    on_a_branch(project, {"pyproject.toml": settings, "tidy.py": tidy, "test_tidy.py": test})
    project.write("tidy.py", "import gc\n\ndef one():\n    pass\n\ndef two():\n    gc.collect()\n")
    run = project.review(*DIFF, *RUN, *kit.arguments)
    assert (run.code, found(run)) == (0, []) and "test_tidy.py::test_two" in notes(run)


@adapters(slow=ALIKE)
def test_a_changed_script_is_not_started(project, kit):
    scripts = {
        "py": "import concurrent.futures.thread\n\nif __name__ == '__main__':\n    print(1)\n",
        "js": 'throw new Error("it takes 1 argument");\n',
        "go": 'package main\n\nfunc main() { panic("it takes 1 argument") }\n',
    }
    name = f"pack/tool.{kit.language}"
    shadowing = (
        {"pack/__init__.py": "", "pack/logging.py": "import logging\n"} if kit.language == "py" else {}
    )
    on_a_branch(project, {**kit.with_module(FOUR), **shadowing, name: scripts[kit.language]})
    replace(project, name, "1", "2")
    run = project.review(*DIFF, *RUN, *kit.arguments)
    assert (run.code, found(run)) == (0, [])


def in_a_subfolder(project, kit):
    """The module in `backend` needs one that lies beside that folder."""
    sources = {
        "py": f"import common.rates\n\n\n{FOUR['py']}",
        "js": f'{"require" if "exports" in kit.ending else "await import"}("../common/rates.cjs");\n{FOUR["js"]}',
        "go": FOUR["go"].replace("\n\n", '\n\nimport _ "example.com/common"\n', 1),
    }
    files = {f"backend/{name}": text for name, text in kit.with_module(sources).items()}
    common = {
        "py": {"common/__init__.py": "", "common/rates.py": ""},
        "js": {"common/rates.cjs": "", ".gitignore": "node_modules"},
        "go": {"common/go.mod": "module example.com/common\n", "common/rates.go": "package common\n"},
    }
    if kit.language == "go":
        files["backend/go.mod"] += (
            "require example.com/common v0.0.0\nreplace example.com/common => ../common\n"
        )
    on_a_branch(project, files | common[kit.language])
    replace(project, f"backend/{kit.module}", *HARMLESS)


@adapters("vitest", "jest", "node", "go", slow=ALIKE)
def test_tests_in_a_subfolder_import_from_beside_it(project, kit):
    in_a_subfolder(project, kit)
    assert_clean(project.review(*DIFF, *RUN))


@adapters("pytest", "unittest", "django", "test-command")
def test_pythons_tests_in_a_subfolder_are_told_what_puts_the_root_on_their_path(project, kit):
    in_a_subfolder(project, kit)
    run = project.review(*DIFF, *RUN, *kit.arguments)
    assert (run.code, run.json["findings"]) == (3, [])
    assert "common" in failures(run)[0] and "`pip install -e` it" in failures(run)[0]


@adapters("django")
def test_djangos_tests_in_a_subfolder_of_the_project_import_from_its_root_too(project, kit):
    in_a_subfolder(project, kit)
    project.git("mv", "backend/pyproject.toml", "pyproject.toml")
    assert_clean(project.review(*DIFF, *RUN))


@adapters(slow=ALIKE)
def test_what_tests_take_for_granted_needs_no_bubblewrap(project, monkeypatch, kit):
    without_bubblewrap(monkeypatch)
    needy = returning(
        """
        import multiprocessing, os, socket, tempfile
        assert os.environ["TERM"] != "dumb"
        tempfile.TemporaryFile(dir="/var/tmp").close()
        with socket.create_server(("localhost", 0)) as server:
            socket.create_connection(server.getsockname()).close()
        with multiprocessing.Pool(1) as pool:
            return pool.apply(str, ["4" + ""])
        """,
        """builtin("fs").writeFileSync("/var/tmp/term", process.env.TERM);
        const server = builtin("net").createServer((socket) => socket.end());
        await new Promise((done) => server.listen(0, "127.0.0.1", done));
        await new Promise((done) => builtin("net").connect(server.address().port, "127.0.0.1").on("close", done));
        server.close();
        return String(builtin("child_process").execFileSync("printf", ["4" + ""]));""",
        """server, _ := net.Listen("tcp", "127.0.0.1:0")
        _, refused := net.Dial("tcp", server.Addr().String())
        if refused != nil || os.Getenv("TERM") == "" || os.WriteFile("/var/tmp/term", nil, 0o600) != nil {
            return "denied"
        }
        text, _ := exec.Command("printf", "4" + "").Output()
        return string(text)""",
        imports="net os os/exec",
    )
    on_a_branch(project, kit.with_module(needy))
    replace(project, kit.module, *HARMLESS)
    assert_clean(project.review(*DIFF, "--run", *kit.arguments))


def review_with_lfs(project, kit, kept_in):
    """The index has a regression, and the commit has only a pointer to the file that the test reads."""
    content = b"4\n"
    name = hashlib.sha256(content).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{name}\nsize {len(content)}\n"
    on_a_branch(project, {**kit.with_module(reading("data", "four.bin")), "data/four.bin": pointer})
    replace(project, kit.module, *BUG)
    project.git("add", kit.module)
    places = {"store": f".git/lfs/objects/{name[:2]}/{name[2:4]}/{name}", "work tree": "data/four.bin"}
    write(project, {places[kept_in]: content} if kept_in else {})
    return project.review(*STAGED, *RUN, *kit.arguments)


@adapters(slow=ALIKE)
def test_a_file_in_git_lfs_is_read_as_its_content(project, kit):
    run = review_with_lfs(project, kit, "work tree" if kit.arguments else "store")
    assert (run.code, found(run)) == (1, [(kit.module, "failing-test")])


@adapters(slow=ALIKE)
def test_a_file_that_git_lfs_has_not_fetched_leaves_the_review_incomplete(project, kit):
    run = review_with_lfs(project, kit, None)
    assert (run.code, run.json["findings"]) == (3, [])
    assert "run `git lfs fetch --all`" in failures(run)[0]


def test_tests_of_python_do_not_count_as_a_review_of_java(project):
    on_a_branch(project, KITS["pytest"].with_module(FOUR))
    write(project, {"Cart.java": "class Cart { int first; }\n"})
    run = project.review(*DIFF, *RUN)
    assert (run.json["reviewed"], [file["path"] for file in run.json["skipped"]]) == ([], ["Cart.java"])


def test_prose_runs_no_test(project):
    on_a_branch(project, {**KITS["pytest"].with_module(FOUR), "README.md": "Four.\n"})
    project.write("README.md", "It gives four.\n")
    assert project.review(*DIFF, *RUN).json["ran"] == {"tests": 0, "cached": 0}
