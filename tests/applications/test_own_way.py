"""Where the project's own test command passes, we run those tests and blame nothing."""

import pytest

from tests.applications.apps import PRICES, plant, problems, reproduced, write_all

TEST = "from shop.prices import total\n\n\ndef test_total():\n    assert total([300], 10) == 270\n"
UNITTEST = """
    import unittest

    from shop.prices import total


    class Totals(unittest.TestCase):
        @classmethod
        def setUpClass(cls):
            cls.prices = [300]

        def test_total(self):
            for percent, expected in [(0, 300), (10, 270)]:
                with self.subTest(percent):
                    self.assertEqual(total(self.prices, percent), expected)

        @unittest.expectedFailure
        def test_known_fault(self):
            self.assertEqual(total([1], 50), 0.5)
    """
QUICK = "[pytest]\naddopts = --disable-plugin-autoload"


def check(project, *flags, path="shop/prices.py"):
    project.commit()
    clean = project.review(path, "--run", *flags)
    assert (clean.code, clean.json["findings"], problems(clean)) == (0, [], "")
    assert clean.json["ran"]["tests"] > 0
    plant(project, path)
    run = project.review(path, "--run", *flags)
    assert (run.code, reproduced(run), problems(run)) == (1, [("failing-test", "total")], "")
    assert project.git("status", "--short").split() == ["M", path]


def test_tests_may_write_beside_the_code_and_have_a_user(project):
    habits = """
        import os, pathlib, pwd, sqlite3

        import pytest


        @pytest.fixture(autouse=True)
        def habits(tmp_path):
            assert pwd.getpwuid(os.getuid()).pw_name
            assert "scratch" in tmp_path.parts
            pathlib.Path(__file__).with_name("report.txt").write_text("ran")
            sqlite3.connect("test.db").execute("create table if not exists t (x)")
            sqlite3.connect("file:memorydb_default?mode=memory&cache=shared", uri=True)
        """
    options = f"{QUICK} --basetemp=scratch\nlog_file = logs/pytest.log\n"
    write_all(
        project, {"shop/prices.py": PRICES, "test_it.py": TEST, "conftest.py": habits, "pytest.ini": options}
    )
    check(project)


def test_a_pytest_ini_in_a_subfolder_is_followed_from_there(project):
    test = f"{TEST}    assert open('shop/prices.py')\n"
    options = f"{QUICK}\npython_files = check_*.py\n"
    write_all(project, {"api/shop/prices.py": PRICES, "api/t/check_it.py": test, "api/pytest.ini": options})
    check(project, path="api/shop/prices.py")


@pytest.mark.parametrize(
    ("options", "flags"),
    [("testpaths = ./checks.py", ()), ("", ("--test-command", "pytest checks.py::test_total"))],
)
def test_a_file_that_pytest_is_pointed_at_holds_tests_whatever_its_name(project, options, flags):
    write_all(project, {"shop/prices.py": PRICES, "checks.py": TEST, "pytest.ini": f"{QUICK}\n{options}"})
    check(project, *flags)
    assert reproduced(project.review("--run", *flags)) == [("failing-test", "total")]


def test_a_tests_py_runs_as_unittest_would_run_it(project):
    write_all(project, {"shop/prices.py": PRICES, "tests.py": UNITTEST})
    check(project)


@pytest.mark.parametrize("where", ["{junit}", "reports/unit.xml"])
def test_a_test_command_that_writes_junit_xml(quick, where):
    script = 'export PREPARED=yes\nexec python -m pytest --junitxml="$1"\n'
    test = f"import os\n{TEST}    assert os.environ['PREPARED']\n"
    settings = f'[tool.reflect]\ntest-command = "sh check.sh {where}"\n'
    write_all(
        quick, {"shop/prices.py": PRICES, "test_it.py": test, "check.sh": script, "pyproject.toml": settings}
    )
    check(quick)


def test_a_test_command_that_reports_nothing_is_no_clean_review(quick):
    write_all(quick, {"shop/prices.py": PRICES, "test_it.py": TEST})
    run = quick.review("shop/prices.py", "--run", "--test-command", "echo no such target; exit 2")
    assert run.code == 3 and "exit code 2: no such target" in problems(run)


def test_a_plain_pytest_command_lends_its_arguments(quick):
    write_all(
        quick,
        {
            "shop/prices.py": PRICES,
            "test_it.py": f"{TEST}\n\ndef test_slow():\n    assert total([1], 0) == 2\n",
        },
    )
    run = quick.review("--run", "--test-command", "uv run pytest -k 'not slow'")
    assert (run.code, run.json["ran"]["tests"]) == (0, 1)


def test_doctest_optionflags_are_followed(quick):
    quick.write("circle.py", 'def pi():\n    """\n    >>> pi()\n    3.14\n    """\n    return 3.14159\n')
    assert quick.review("--run").rules == ["failing-doctest"]
    quick.write("pytest.ini", "[pytest]\ndoctest_optionflags = NUMBER\n")
    assert quick.review("--run").rules == []


LABEL = '''
    NAMES = {"lt": "less than"}


    def label(code):
        """
        >>> label("lt")
        'less than'

        With `NAMES = {}`:

        >>> label("lt")
        'lt'
        """
        return NAMES.get(code, code)
    '''


def test_an_old_example_that_the_project_never_runs_is_only_a_lead(quick):
    write_all(quick, {"labels.py": LABEL, "shop/prices.py": PRICES, "test_it.py": TEST})
    quick.commit()
    run = quick.review("labels.py", "--run")
    assert (run.code, run.rules, run.json["hidden"]["leads"]) == (0, [], 1)
    (finding,) = quick.review("labels.py", "--run", "--all").json["findings"]
    assert (finding["rule"], finding["severity"]) == ("failing-doctest", "minor")

    quick.write("pytest.ini", f"{QUICK} --doctest-modules")
    run = quick.review("labels.py", "--run")
    assert (run.code, run.rules) == (1, ["failing-doctest"])

    write_all(quick, {"pytest.ini": QUICK, "test_docs.py": "import doctest\n"})
    assert quick.review("labels.py", "--run").rules == ["failing-doctest"]


def test_an_example_that_a_change_breaks_is_major_although_the_project_never_runs_it(quick):
    working = LABEL.replace("'lt'", "'less than'")
    write_all(quick, {"labels.py": working, "shop/prices.py": PRICES, "test_it.py": TEST})
    quick.commit()
    quick.write("labels.py", working.replace("NAMES.get(code, code)", "code"))
    run = quick.review("labels.py", "--run")
    assert (run.code, run.rules) == (1, ["failing-doctest"])


def test_a_bug_is_reproduced_and_fixed_where_the_worker_cannot_fork(quick, monkeypatch):
    monkeypatch.setattr("reflect_lsp.languages.python.runner.launch.MAY_FORK", False)
    forbid = "import os\n\nos.register_at_fork(after_in_child=lambda: os._exit(9))\n"
    write_all(quick, {"shop/prices.py": PRICES, "test_it.py": TEST, "conftest.py": forbid})
    check(quick)
    (finding,) = quick.review("shop/prices.py", "--run", "--suggest").json["findings"]
    assert "tests" in str(finding["fix"]["checks"])


SERVES = """
    import socket


    def echo():
        '''
        >>> echo()
        1
        '''
        with socket.create_server(("localhost", 0)) as server, socket.create_connection(server.getsockname()):
            return 1
    """


@pytest.mark.real
def test_a_test_may_use_a_port_that_it_binds(project, bubblewrap):
    project.write("server.py", SERVES)
    run = project.review("--run")
    assert (run.code, run.json["ran"]["tests"]) == (0, 1)


def test_where_it_may_not_the_review_is_incomplete_and_says_so(project, landlock):
    project.write("server.py", SERVES)
    run = project.review("--run")
    assert (run.code, run.json["findings"]) == (3, []) and "listens on a port" in problems(run)


@pytest.mark.real
def test_code_that_asks_a_name_server_itself_finds_the_machine_offline(quick, bubblewrap):
    """As dnspython does, and so email-validator. The server's address is the sandbox's own loopback."""
    source = """
        import socket
        from pathlib import Path


        def ask():
            server = Path("/etc/resolv.conf").read_text().split()[1]
            assert server == "127.0.0.1"
            with socket.socket(type=socket.SOCK_DGRAM) as channel:
                channel.sendto(b"question", (server, 53))
                return channel.recv(512)
        """
    tests = """
        import pytest
        from names import ask

        def test_offline():
            with pytest.raises(OSError, match="unreachable"):
                ask()

        def test_online():
            assert ask()
        """
    write_all(quick, {"names.py": source, "test_names.py": tests})
    run = quick.review("--run", "names.py")
    assert (run.code, reproduced(run), run.json["ran"]["tests"]) == (3, [], 1)
    assert "test_names.py::test_online could not be checked: it needs the network" in problems(run)
