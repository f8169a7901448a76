"""A test that passes at the base and fails now is a finding, whatever kind of edit broke it."""

import pytest

from tests.changes.samples import DIFF, HALF, RUN, STAGED, TEST_HALF, found, replace, write

OVERRIDE = "\n    def fee(self):\n        return 0\n"
MEMBERS = {
    "base.py": "class Customer:\n    def fee(self):\n        return 5\n",
    "member.py": f'from base import Customer\n\n\nclass Member(Customer):\n    kind = "member"\n{OVERRIDE}',
    "test_member.py": "from member import Member\n\n\ndef test_fee():\n    assert Member().fee() == 0\n",
}
HANDLERS = {
    "router.py": "HANDLERS = {}\n\n\ndef route(name):\n    return HANDLERS[name]()\n",
    "handlers.py": """
        from router import HANDLERS


        def refund():
            return "refunded"


        HANDLERS["refund"] = refund
        """,
    "test_router.py": """
        import handlers
        from router import route


        def test_it():
            assert route("refund") == "refunded"
        """,
}
DECORATED = HANDLERS | {
    "handlers.py": """
        from router import HANDLERS


        def handler(function):
            HANDLERS[function.__name__] = function
            return function


        @handler
        def refund():
            return "refunded"
        """
}
PLUGINS = {
    "plugins/__init__.py": "",
    "plugins/csv.py": 'SEPARATOR = ","\n',
    "loader.py": """
        import importlib


        def separator(name):
            return importlib.import_module(f"plugins.{name}").SEPARATOR
        """,
    "test_loader.py": 'from loader import separator\n\n\ndef test_it():\n    assert separator("csv") == ","\n',
}
RATES = {
    "rates.json": '{"tax": 20}\n',
    "tax.py": """
        import json
        from pathlib import Path


        def tax():
            return json.loads((Path(__file__).parent / "rates.json").read_text())["tax"]
        """,
    "test_tax.py": "from tax import tax\n\n\ndef test_tax():\n    assert tax() == 20\n",
}


def assert_new_failure(run, *places):
    assert run.code == 1, (run.json["failures"], run.json["notes"])
    ((path, rule),) = found(run)
    assert (path in places, rule) == (True, "failing-test"), path
    assert (run.json["findings"][0]["grounding"], run.json["findings"][0]["since"]) == (
        "reproduced",
        "change",
    )


@pytest.mark.parametrize(
    ("files", "name", "deleted", "places"),
    [
        pytest.param(MEMBERS, "member.py", OVERRIDE, ["member.py", "base.py"], id="an overriding method"),
        pytest.param(
            HANDLERS,
            "handlers.py",
            '\n\nHANDLERS["refund"] = refund\n',
            ["handlers.py", "router.py"],
            id="a registration",
        ),
        pytest.param(DECORATED, "handlers.py", "@handler\n", ["handlers.py", "router.py"], id="a decorator"),
        pytest.param(
            DECORATED,
            "handlers.py",
            '\n\n@handler\ndef refund():\n    return "refunded"\n',
            ["handlers.py", "router.py"],
            id="a registered function",
        ),
    ],
)
def test_a_branch_that_only_deletes_code(branch, files, name, deleted, places):
    project = branch(files)
    replace(project, name, deleted, "")
    project.commit()
    assert_new_failure(project.review(*DIFF, *RUN), *places)


@pytest.mark.parametrize("mode", [DIFF, STAGED, ()], ids=["diff", "staged", "plain"])
def test_a_deleted_module_that_is_loaded_by_name(branch, mode):
    project = branch(PLUGINS)
    project.git("rm", "--quiet", "plugins/csv.py")
    assert_new_failure(project.review(*mode, *RUN), "loader.py")


EIGHT = "\n\n@pytest.fixture\ndef eight():\n    return 8\n"
CONFTEST = (
    f"import pytest\n\nimport half\n\n\n@pytest.fixture(autouse=True)\ndef warm():\n    half.half(2)\n{EIGHT}"
)
WITH_FIXTURES = {
    "half.py": HALF,
    "conftest.py": CONFTEST,
    "test_half.py": "import half\n\n\ndef test_it(eight):\n    assert half.half(eight) == 4\n",
    "test_more.py": "def test_it(eight):\n    assert eight\n",
}


@pytest.mark.parametrize(
    ("conftest", "place"),
    [
        pytest.param(CONFTEST.replace("def eight", "def even"), "conftest.py", id="renamed"),
        pytest.param(CONFTEST.replace(EIGHT, ""), "conftest.py", id="deleted"),
        pytest.param(None, "test_half.py", id="deleted with its file"),
    ],
)
def test_a_fixture_that_the_change_takes_away(branch, conftest, place):
    project = branch(WITH_FIXTURES)
    write(project, {"conftest.py": conftest})
    assert_new_failure(project.review(*DIFF, *RUN), place)


@pytest.mark.parametrize(
    "at_base", ["test_it()", "test_it(mocker)", "test_other(mocker): ...\ndef test_it()"]
)
def test_a_plugins_fixture_that_is_missing_is_no_finding(branch, at_base):
    project = branch({"test_it.py": f"def {at_base}:\n    assert 1\n"})
    project.write("test_it.py", "def test_it(mocker):\n    assert mocker\n")
    run = project.review(*DIFF, *RUN)
    assert (run.code, run.json["findings"]) == (3, [])
    assert "a plugin may be missing" in run.json["failures"][0]["message"]


IMPORTS_HALF = "import pytest\n\nfrom half import half\n"
NEVER_RUN = {
    "test_marked.py": f"{IMPORTS_HALF}\n\n@pytest.mark.skip\ndef test_it():\n    half(2)\n",
    "test_whole.py": f'{IMPORTS_HALF}\npytest.skip("no server", allow_module_level=True)\n',
    "test_blocked.py": f"{IMPORTS_HALF}\n\ndef test_it(mocker):\n    half(2)\n",
}


@pytest.mark.parametrize("added", [{}, {"test_new.py": TEST_HALF}], ids=["old files", "and a new one"])
def test_files_that_no_longer_load_are_one_finding_even_if_their_tests_never_ran(branch, added):
    project = branch({"half.py": HALF, **NEVER_RUN})
    write(project, {"half.py": HALF.replace("half", "halved"), **added})
    run = project.review(*DIFF, *RUN)
    assert (run.code, [path for path, rule in found(run) if rule == "import-crash"]) == (1, ["half.py"])
    (crash,) = (finding for finding in run.json["findings"] if finding["rule"] == "import-crash")
    assert all(name in str(crash["evidence"]) for name in NEVER_RUN)


def test_a_deletion_is_found_after_a_review_that_passed(branch):
    project = branch(MEMBERS)
    assert found(project.review(*RUN)) == []
    replace(project, "member.py", OVERRIDE, "")
    project.git("add", "--all")
    assert_new_failure(project.review(*STAGED, *RUN), "member.py", "base.py")


def test_deleting_what_no_test_needs_is_quiet(branch):
    project = branch(MEMBERS | PLUGINS | {"plugins/tsv.py": 'SEPARATOR = "\\t"\n'})
    replace(project, "member.py", '    kind = "member"\n\n', "")
    write(project, {"plugins/tsv.py": None})
    run = project.review(*DIFF, *RUN)
    assert (run.code, found(run)) == (0, [])


def test_deleting_a_module_with_its_test_is_quiet(branch):
    project = branch(MEMBERS)
    write(project, {"member.py": None, "test_member.py": None})
    run = project.review(*DIFF, *RUN)
    assert (run.code, found(run)) == (0, [])


@pytest.mark.parametrize("rates", ['{"tax": 2}\n', None], ids=["edited", "deleted"])
def test_a_branch_that_only_changes_a_data_file(branch, rates):
    project = branch(RATES)
    write(project, {"rates.json": rates})
    project.commit()
    assert_new_failure(project.review(*DIFF, *RUN), "tax.py", "rates.json")


def test_a_harmless_change_to_a_data_file_is_quiet(branch):
    project = branch(RATES)
    project.write("rates.json", '{"tax": 20, "duty": 3}\n')
    run = project.review(*DIFF, *RUN)
    assert (run.code, found(run)) == (0, [])


def test_a_failure_that_is_blamed_on_unchanged_code(branch):
    report = """
        def mean(values):
            return sum(values) / (len(values) - 1)


        def summary(values):
            return sum(values) / 2
        """
    test = "from report import summary\n\n\ndef test_it():\n    assert (summary([2, 4]), summary([1, 9])) == (3, 5)\n"
    project = branch({"report.py": report, "test_report.py": test})
    replace(
        project, "report.py", "return sum(values) / 2", "average = mean(values)\n    return round(average, 2)"
    )
    project.commit()
    assert_new_failure(project.review(*DIFF, *RUN), "report.py")


def test_a_new_test_that_shows_an_old_fault(branch):
    project = branch({"half.py": HALF.replace("//", "*")})
    project.write("test_half.py", TEST_HALF)
    run = project.review(*DIFF, *RUN)
    assert (run.code, [rule for _, rule in found(run)]) == (1, ["failing-test"])
    assert run.json["findings"][0]["since"] != "before"


def test_staged_runs_the_index_and_not_the_work_tree(branch):
    project = branch(RATES | {"half.py": HALF, "test_half.py": TEST_HALF})
    project.write("rates.json", '{"tax": 2}\n')
    replace(project, "half.py", "result", "halved")
    project.git("add", "--all")
    write(project, {"rates.json": RATES["rates.json"], "test_half.py": TEST_HALF.replace("4", "5")})
    assert_new_failure(project.review(*STAGED, *RUN), "tax.py", "rates.json")
