"""Whatever the code does, the runner has a result."""

import ast
import itertools
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from reflect_lsp.execution.results import RunError
from reflect_lsp.languages.python.runner import worker as worker_package
from reflect_lsp.languages.python.runner.launch import find_interpreter
from reflect_lsp.languages.python.runner.records import Example, RunOptions
from reflect_lsp.sandbox import Process
from tests.sandbox.back_ends import only_landlock

UNRULY = """
import collections, ctypes, itertools, os, sys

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
def segfault(): ctypes.string_at(0)
def recurse(): recurse()
def split(): os.fork()
"""


def hasty_worker(shop):
    return shop.worker("thing.py", run_timeout=0.3, run_memory=256)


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
    async with hasty_worker(shop) as worker:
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


@pytest.mark.parametrize("kind", ["doctest", "test"])
async def test_the_worker_is_heard_from_before_each_case_of_a_long_example(shop, monkeypatch, kind):
    # Ten seconds pass whenever the worker's loop looks at its clock.
    source = """
        import itertools, sys
        sys.modules["_reflect_worker.serving"].wall_time = itertools.count(10**12, 10).__next__
        """
    test = "import pytest\n@pytest.mark.parametrize('n', range(3))\ndef test_it(n): assert n < 3\n"
    shop.write({"thing.py": source, "test_thing.py": test})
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
    async with hasty_worker(shop) as worker:
        swap = ("\n\n@functools.cache\ndef one():\n    return 2", 3)
        (patched,) = await worker.run(examples, RunOptions(swap=swap))
        (plain,) = await worker.run(examples, RunOptions())
    assert (patched.status, plain.status, plain.actual) == ("passed", "failed", "1")


async def test_it_runs_where_there_is_no_fork(shop):
    shop.write({"thing.py": "import os\ndel os.fork\nseen = []\n"})
    example = witness("seen.append(1); assert seen == [1]")
    async with hasty_worker(shop) as worker:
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
    (site / "library.pth").write_text(f"{library}\n{secrets}\n")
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
