"""Whatever the code does, the runner has a result."""

import ast
import itertools
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from reflect_lsp.execution.results import RunError, RunRequest
from reflect_lsp.languages.python.runner import worker as worker_package
from reflect_lsp.languages.python.runner.launch import find_interpreter
from reflect_lsp.languages.python.runner.records import Example, RunOptions
from reflect_lsp.sandbox import Process
from tests.sandbox.back_ends import only_landlock

UNRULY = """
import collections, itertools, os, sys

def fine(): return 1
def spin():
    while True: pass
def spin_in_c(): collections.deque(itertools.count(), 0)
def swallow():
    while True:
        try:
            while True: pass
        except BaseException: pass
def hog(): return bytearray(2**30)
def leave(): sys.exit(3)
def vanish(): os._exit(0)
def ask(): return input()
def flood():
    while True: print("x" * 10_000)
def forge(): print('{"outcome": {"status": "failed"}}'); os.write(1, b'{"warm": true}\\n')
def segfault(): __import__("ctypes").string_at(0)
def recurse(): recurse()
def split(): os.fork()
"""


def witness(source):
    return Example("witness", "thing.py", text=source)


@pytest.mark.parametrize(
    ("call", "status", "error"),
    [
        ("spin", "hung", ""),
        ("spin_in_c", "hung", ""),
        ("swallow", "hung", ""),
        ("flood", "hung", ""),
        ("hog", "failed", "MemoryError"),
        ("leave", "failed", "SystemExit"),
        ("recurse", "failed", "RecursionError"),
        ("segfault", "failed", ""),
        ("vanish", "blocked", ""),
        ("ask", "blocked", ""),
        ("forge", "passed", ""),
        ("split", "passed", ""),
    ],
)
async def test_unruly_code_is_a_result_and_the_next_example_still_runs(shop, call, status, error):
    shop.write({"thing.py": UNRULY})
    limits = {"run_timeout": 0.3} if status == "hung" else {}
    async with shop.worker("thing.py", run_memory=256, **limits) as worker:
        first, second = await worker.run([witness(f"{call}()"), witness("assert fine() == 1")], RunOptions())
    assert (first.status, first.error, second.status) == (status, error, "passed")
    assert not first.failing or first.frames[-1][0] == "thing.py"


async def test_under_landlock_a_loop_is_stopped_and_nothing_else_is_interrupted(shop, monkeypatch):
    only_landlock(monkeypatch)
    busy = """
def churn():
    import asyncio, threading, time
    async def turn(until):
        while time.monotonic() < until: await asyncio.sleep(0)
    thread = threading.Thread(target=asyncio.run, args=[turn(time.monotonic() + 0.5)])
    thread.start()
    thread.join()
    for _ in range(500): os.close(os.open(os.devnull, os.O_RDONLY))
def wait():
    import threading
    threading.Event().wait()
"""
    shop.write({"thing.py": UNRULY + busy})
    async with shop.worker("thing.py", sandbox=True) as worker:
        outcomes = await worker.run([witness("churn()")], RunOptions(trace="calls"))
        outcomes += await worker.run([witness("spin()"), witness("wait()")], RunOptions(seconds=0.1))
    assert [outcome.status for outcome in outcomes] == ["passed", "hung", "hung"]


async def test_collecting_waits_for_a_slow_library_and_not_for_a_loop(shop):
    slow = {"site-packages/big.py": "import time\ntime.sleep(4)\n", "loop.py": "while True: pass\n"}
    importer = "import sys\nsys.path.append('site-packages')\nimport big\n"
    shop.write({**slow, "thing.py": importer, "tests.py": "import thing\n", "test_loop.py": "import loop\n"})
    found = {}
    for tests in ("tests.py", "test_loop.py"):
        async with shop.worker("thing.py", [tests], imports=False, run_timeout=3) as worker:
            found |= (await worker.load()).uncollected
    assert {path: outcome.status for path, outcome in found.items()} == {"test_loop.py": "hung"}


async def run_the_one_test(shop, source, **settings):
    shop.write({"test_it.py": source})
    async with shop.worker("thing.py", ["test_it.py"], **settings) as worker:
        example = Example("test", "test_it.py", "test_it.py::test_it", was_quick=True)
        return (await worker.run([example], RunOptions()))[0]


A_CLOCK = """
import sys, time

skipped = [0]
sys.modules["_reflect_worker.cases"]._CLOCKS = (time.process_time, lambda: time.monotonic() + sum(skipped))

def take(seconds):
    skipped.append(seconds)
    time.sleep(0.25)
"""
"""`take` moves the worker's clock on, and waits for its watchdog to look."""


async def test_a_shared_fixture_that_another_one_asks_for_takes_none_of_the_tests_time(shop):
    shop.write({"thing.py": A_CLOCK})
    test = """
        import pytest, thing

        @pytest.fixture(scope="session")
        def database(): thing.skipped.append(30)

        @pytest.fixture(scope="module")
        def rows(request): request.getfixturevalue("database")

        def test_it(rows): thing.take(2)
        """
    outcome = await run_the_one_test(shop, test)
    assert outcome.status == "passed" and 2 <= outcome.seconds < 30


async def test_tearing_a_shared_fixture_down_takes_none_of_the_last_tests_time(shop):
    shop.write({"thing.py": A_CLOCK})
    test = """
        import pytest, thing

        @pytest.fixture(scope="session")
        def database():
            yield
            thing.skipped.append(30)

        def test_it(database): thing.take(2)
        """
    outcome = await run_the_one_test(shop, test)
    assert outcome.status == "passed" and 2 <= outcome.seconds < 30


async def test_a_hang_in_a_shared_fixture_is_given_the_time_that_it_took(shop):
    shop.write({"thing.py": f"{A_CLOCK}\ndef connect():\n    while True: take(10)\n"})
    test = """
        import pytest, thing

        @pytest.fixture(scope="session")
        def database(): thing.connect()

        def test_it(database): ...
        """
    outcome = await run_the_one_test(shop, test)
    assert outcome.status == "hung" and outcome.seconds >= 10


@pytest.mark.parametrize("kind", ["doctest", "test"])
async def test_the_worker_is_heard_from_before_each_case_of_a_long_example(shop, monkeypatch, kind):
    test = "import pytest\n@pytest.mark.parametrize('n', range(3))\ndef test_it(n): assert n < 3\n"
    shop.write({"thing.py": "", "test_thing.py": test})
    examples = {
        "doctest": Example("doctest", "thing.py", "f", ">>> 1\n1\n" * 3),
        "test": Example("test", "test_thing.py", "test_thing.py::test_it"),
    }
    heard = []
    async with shop.worker("thing.py", ["test_thing.py"]) as worker:
        await worker.load()
        monkeypatch.setattr(Process, "restored", lambda _, line: heard.append(line) or line)
        (outcome,) = await worker.run([examples[kind]], RunOptions())
    beats = list(itertools.takewhile(lambda line: b"outcome" not in line, heard)).count(b"null\n")
    assert (outcome.status, beats) == ("passed", 3)


async def test_a_patch_lasts_for_one_run_and_reaches_a_function_under_a_decorator(shop):
    shop.write({"thing.py": "import functools\n\n@functools.cache\ndef one():\n    return 1\n"})
    examples = [witness("assert one() == 2")]
    async with shop.worker("thing.py") as worker:
        swap = ("\n\n@functools.cache\ndef one():\n    return 2", 3)
        (patched,) = await worker.run(examples, RunOptions(swap=swap))
        (plain,) = await worker.run(examples, RunOptions())
    assert (patched.status, plain.status, plain.actual) == ("passed", "failed", "1")


async def test_it_runs_where_there_is_no_fork(shop):
    shop.write({"thing.py": "import os\ndel os.fork\nseen = []\n"})
    example = witness("seen.append(1); assert seen == [1]")
    async with shop.worker("thing.py") as worker:
        outcomes = [*await worker.run([example], RunOptions()), *await worker.run([example], RunOptions())]
    assert [outcome.status for outcome in outcomes] == ["passed", "passed"]


async def test_unsaved_text_is_what_tests_import_and_the_file_stays_as_it_is(shop):
    files = {
        "src/pack/__init__.py": "",
        "src/pack/base.py": "ONE = 1\n",
        "src/pack/calc.py": "from .base import ONE\n\ndef two():\n    return ONE + 1\n",
        "tests/test_calc.py": "from pack.calc import two\n\ndef test_two():\n    assert two() == 2\n",
    }
    shop.write(files)
    finding = await shop.finding(
        shop.snapshot("src/pack/calc.py", files["src/pack/calc.py"].replace("+", "-"))
    )
    assert finding.message == "two() returned 0, expected 2"
    assert {path.name for path in shop.root.rglob("*.*")} == {"pyproject.toml", *map(os.path.basename, files)}
    assert (await shop.critique("src/pack/calc.py")).findings == ()


async def test_an_unsaved_test_file_runs_as_it_is_in_the_editor(shop):
    shop.write({"test_it.py": "def test_it():\n    assert 1 + 1 == 2\n"})
    finding = await shop.finding(shop.snapshot("test_it.py", "def test_it():\n    assert 1 + 2 == 2\n"))
    assert finding.message == "1 + 2 was 3, expected 2"


async def test_the_projects_own_environment_is_used_with_its_editable_installs(shop, tmp_path):
    venv.create(shop.root / ".venv", symlinks=True)
    (site,) = shop.root.glob(".venv/lib/python*/site-packages")
    library, secrets = tmp_path / "library", tmp_path / "secrets"
    for folder in (library, secrets):
        folder.mkdir()
    (library / "pyproject.toml").touch()
    (library / "theirs.py").write_text("VALUE = 7\n")
    (tmp_path / "link").symlink_to(library)
    (site / "library.pth").write_text(f"{tmp_path / 'link'}\n{secrets}\n")
    shop.write(
        {
            "thing.py": 'import theirs\n\ndef f():\n    """\n    >>> f()\n    8\n    """\n    return theirs.VALUE\n'
        }
    )
    assert (await shop.finding("thing.py")).message == "f() returned 7, expected 8"
    assert find_interpreter(shop.root, None).editables == (library,)

    shop.write({"test_thing.py": "import thing\n\ndef test_it(): ...\n"})
    (failure,) = (await shop.critique("thing.py")).failures
    assert "the package `pytest` is not installed" in failure.message


def test_an_environments_stamp_follows_its_packages_and_not_their_bytecode(shop):
    site = ".venv/lib/python3/site-packages"
    record = shop.root / site / "one-1.dist-info/RECORD"
    shop.write({".venv/pyvenv.cfg": "", ".venv/bin/python": "", f"{site}/one/__init__.py": "", record: ""})
    for path in (record, shop.root / site):
        os.utime(path, (0, 0))
    stamps = [find_interpreter(shop.root, None).stamp]
    for name in (f"{site}/__pycache__/a.pyc", f"{site}/one/__pycache__/a.pyc", record, f"{site}/two.py"):
        shop.write({name: ""})
        stamps.append(find_interpreter(shop.root, None).stamp)
    assert [new != old for old, new in itertools.pairwise(stamps)] == [False, False, True, True]


async def test_a_package_that_is_installed_while_a_project_is_open_runs_its_test_command_again(shop):
    site = ".venv/lib/python3/site-packages"
    shop.write({".venv/pyvenv.cfg": "", ".venv/bin/python": "", f"{site}/one.py": "", "thing.py": ""})
    async with shop.project(test_command=f"test ! -e {shop.root / site}/two.py") as project:

        async def passes():
            context = await project.context()
            head = await context.runner.open("test-command", await context.change(), [])
            return (await head.run(RunRequest(("./",))))["./"].passes("")

        assert await passes()
        shop.write({f"{site}/two.py": ""})
        assert not await passes()


def test_a_wrong_python_setting_is_named(shop):
    with pytest.raises(RunError, match=r"the `python` setting \(no/such/python\)"):
        find_interpreter(shop.root, "no/such/python")


def test_the_worker_needs_only_the_standard_library_of_python_3_8():
    for path in Path(worker_package.__file__).parent.glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        assert {name.partition(".")[0] for name in names} <= {*sys.stdlib_module_names, "pytest", "_pytest"}


def test_without_the_flag_nothing_from_the_workspace_runs_whatever_it_says(shop, tmp_path):
    mark = tmp_path / "ran"
    trap = f"open({str(mark)!r}, 'w').close()\n"
    shop.write(
        {
            "pyproject.toml": f"[tool.reflect]\nrun = true\nsandbox = false\nrun-folders = [{str(shop.root)!r}]\n",
            "thing.py": f'{trap}\ndef f(x: int) -> int:\n    """\n    >>> f(1)\n    1\n    """\n    return x\n',
            "conftest.py": trap,
            "sitecustomize.py": trap,
            "test_thing.py": f"import thing\n{trap}",
            ".venv/pyvenv.cfg": "home = /usr/bin\n",
            ".venv/bin/python": f"#!/bin/sh\ntouch {mark}\n",
        }
    )
    (shop.root / ".venv/bin/python").chmod(0o755)
    command = [sys.executable, "-I", "-m", "reflect_lsp"]
    for words in (["review", "--suggest"], ["refine", "thing.py"], ["doctor"]):
        done = subprocess.run([*command, *words], cwd=shop.root, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
    assert not mark.exists()
    subprocess.run([*command, "review", "--run", "--no-sandbox"], cwd=shop.root, capture_output=True)
    assert mark.exists()
