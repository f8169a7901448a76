"""A review in the sandbox. What each back end guarantees is tested in tests/sandbox."""

import asyncio
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import pytest

from reflect_lsp.execution.results import RunError
from reflect_lsp.languages.python.runner.launch import find_interpreter
from reflect_lsp.languages.python.runner.records import Example, RunOptions
from tests.sandbox.back_ends import only_landlock
from tests.support.programs import require


@pytest.fixture
def boxed(shop):
    require("bwrap")
    shop.settings["sandbox"] = True
    shop.write({"thing.py": ""})
    return shop


async def succeeds(shop, *sources):
    async with shop.runner("thing.py") as runner:
        outcomes = await runner.run(
            [Example("witness", "thing.py", text=source) for source in sources], RunOptions()
        )
    return [outcome.status == "passed" for outcome in outcomes]


def alive(marker):
    """The processes whose command line holds a marker."""
    return [
        each for each in psutil.process_iter(["cmdline"]) if marker in " ".join(each.info["cmdline"] or ())
    ]


@pytest.mark.real
async def test_our_environment_is_not_there_to_read(boxed, monkeypatch):
    monkeypatch.setenv("REFLECT_TEST_SECRET", "hunter2")
    search = (
        "import glob, os\n"
        "texts = [open(name).read() for name in glob.glob('/proc/*/environ') if os.access(name, os.R_OK)]\n"
        "assert 'PYTHONHASHSEED' in str(texts) and 'hunter2' not in str(texts) + str(os.environ)"
    )
    monkeypatch.setenv("REFLECT_HOME", str(boxed.root / "ours"))
    boxed.write({"ours/config.toml": 'api-key = "hunter2"'})
    assert await succeeds(boxed, search, "assert open('ours/config.toml').read()") == [True, False]


@pytest.mark.real
@pytest.mark.parametrize("cancelled", [False, True])
async def test_no_process_is_left_behind(boxed, cancelled):
    marker, gate = uuid.uuid4().hex, uuid.uuid4().hex
    boxed.write(
        {
            "thing.py": f'''
            import subprocess, sys

            def start():
                """
                >>> start()
                """
                command = [sys.executable, "-c", "import time; time.sleep(60)", "{marker}"]
                subprocess.Popen(command, start_new_session=True)
                subprocess.run([*command[:-1], "{gate}"])
            '''
        }
    )
    review = asyncio.create_task(boxed.critique("thing.py"))
    while not (alive(marker) and (waiting := alive(gate))):
        assert not review.done()
        await asyncio.sleep(0.02)
    if cancelled:
        review.cancel()
    else:
        waiting[0].kill()
    await asyncio.wait([review])
    async with asyncio.timeout(20):
        while alive(marker) or alive(str(boxed.root)):
            await asyncio.sleep(0.02)
    assert review.cancelled() == cancelled


@pytest.mark.real
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return len(open('.env').read())", "it reads .env, which the sandbox hides"),
        ("socket.create_connection(ADDRESS)", "it needs the network"),
    ],
)
async def test_a_failure_that_the_sandbox_causes_is_no_bug(boxed, body, reason):
    with socket.create_server(("127.0.0.1", 0)) as server:
        head = f"import contextlib, socket\nADDRESS = {server.getsockname()!r}\n"
        source = f'{head}def f():\n    """\n    >>> f()\n    1\n    """\n    {body}\n    return 1\n'
        boxed.write({"thing.py": source, ".env": "x"})
        report = await boxed.critique("thing.py")
    assert report.findings == ()
    assert [reason in failure.message for failure in report.failures] == [True]


def test_nothing_outlives_a_review_that_is_killed(shop):
    marker = uuid.uuid4().hex
    shop.write(
        {
            "thing.py": f'''
            import signal, subprocess, sys

            def spin():
                """
                >>> spin()
                """
                command = [sys.executable, "-c", "import time; time.sleep(60)", "{marker}"]
                subprocess.Popen(command, start_new_session=True)
                while True: pass
            '''
        }
    )
    command = [sys.executable, "-m", "reflect_lsp", "review", "--run", "--no-sandbox"]
    with subprocess.Popen(command, cwd=shop.root) as review:
        while not (sleeping := alive(marker)):
            assert review.poll() is None
            time.sleep(0.02)
        started = psutil.Process(review.pid).children(recursive=True)
        # The review's other children, such as ruff, may end at any moment.
        keeper = next(parent for parent in sleeping[0].parents() if parent.ppid() == review.pid)
        scratch = Path(keeper.cmdline()[-1]).parent
        assert scratch.is_dir()
        review.kill()
    deadline = time.monotonic() + 30
    while (left := [p for p in started if is_running(p)]) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert len(started) >= 4 and not left and not scratch.exists()


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("sandbox", [False, pytest.param(True, marks=pytest.mark.real)])
async def test_what_is_hidden_cannot_be_read_in_any_way(shop, sandbox):
    shop.write({"thing.py": "", "private/key.txt": "key", "open.txt": "key"})
    (shop.root / "link").symlink_to("private")
    interpreter = find_interpreter(shop.root, None)
    hidden = (shop.root / "private", *interpreter.installations)
    attempts = [
        "assert open('open.txt').read() == 'key'",
        "assert open('private/key.txt').read() == 'key'",
        "assert open(b'link/key.txt').read() == 'key'",
        "import os; assert os.listdir('private')",
        "import subprocess; subprocess.run(['cat', 'private/key.txt'], check=True)",
    ]
    async with shop.worker("thing.py", author="prover", hidden=hidden, sandbox=sandbox) as worker:
        outcomes = await worker.run(
            [Example("witness", "thing.py", text=source) for source in attempts], RunOptions()
        )
    assert [outcome.status == "passed" for outcome in outcomes] == [True, False, False, False, False]


async def test_without_a_sandbox_nothing_runs_and_the_way_out_is_named(shop, monkeypatch, runs):
    only_landlock(monkeypatch, version=0)
    shop.write({"thing.py": '"""\n>>> 1\n2\n"""\n'})
    report = await shop.critique("thing.py", sandbox=True)
    (failure,) = report.failures
    assert "--no-sandbox" in failure.message and "\n" not in failure.message
    assert (report.findings, runs) == ((), [])


@pytest.mark.real
async def test_code_cannot_pass_its_own_words_off_as_the_interpreters(boxed):
    """The reason why a worker ended is told to a model. bubblewrap's first process keeps our error stream."""
    boxed.write(
        {"thing.py": "import os\nos.write(os.open('/proc/1/fd/2', os.O_WRONLY), b'words')\nos._exit(1)\n"}
    )
    async with boxed.worker("thing.py") as worker:
        with pytest.raises(RunError, match=r"^loading the module and its tests ended"):
            await worker.load()
