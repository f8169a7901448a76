"""One deadline for a whole run, and no process left when the command is killed."""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from tests.changes.samples import CART, HALF, MUTABLE, PYPROJECT, RUN, TEST_HALF, found, write

PROJECTS = ("one", "two", "three")
SECONDS = 2


@pytest.mark.parametrize("flags", [(), ("--suggest",)], ids=["review", "suggest"])
def test_several_projects_share_one_deadline(project, tmp_path, flags):
    starts = tmp_path / "starts.txt"
    starts.touch()
    slow = f"""
        import time

        from cart import add


        def test_add():
            with open({str(starts)!r}, "a") as file:
                print(time.time(), file=file)
            add(1)
            time.sleep(4)
        """
    for name in PROJECTS:
        write(
            project,
            {f"{name}/pyproject.toml": PYPROJECT, f"{name}/cart.py": CART, f"{name}/test_cart.py": slow},
        )
    run = project.review(*RUN, "--max-seconds", SECONDS, *flags)
    times = [float(line) for line in starts.read_text().split()]
    assert [start for start in times if start > times[0] + SECONDS] == []
    left = {
        failure["path"].split("/")[0] for failure in run.json["failures"] if failure["kind"] == "deadline"
    }
    assert (run.code, left) == (3, set(PROJECTS))
    assert run.rules == [MUTABLE] * len(PROJECTS)


def test_with_time_enough_every_project_is_run(project):
    for name in PROJECTS[:2]:
        files = {"pyproject.toml": PYPROJECT, "half.py": HALF.replace("//", "*"), "test_half.py": TEST_HALF}
        write(project, {f"{name}/{file}": text for file, text in files.items()})
    run = project.review(*RUN, "--max-seconds", 120)
    assert found(run) == [("one/half.py", "failing-test"), ("two/half.py", "failing-test")]


def living():
    """The parent of each process that has not ended."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent, *_ = path.read_text().rpartition(")")[2].split()
            if state != "Z":
                parents[int(path.parent.name)] = int(parent)
    return parents


def descendants(pid, parents):
    children = {child for child, parent in parents.items() if parent == pid}
    return children.union(*(descendants(child, parents) for child in children))


def comes_true(condition, seconds):
    end = time.monotonic() + seconds
    while not condition() and time.monotonic() < end:
        time.sleep(0.02)
    return condition()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(
    "body",
    [
        pytest.param("def test_it():\n    begin()\n    time.sleep(60)\n", id="in a test"),
        pytest.param("def test_it():\n    begin()\n    sum(range(10**11))\n", id="in a long call into C"),
        pytest.param("begin()\ntime.sleep(60)\n", id="while importing"),
        pytest.param(
            "def test_it():\n    child = subprocess.Popen(['/bin/sleep', '60'])\n    begin()\n    child.wait()\n",
            id="in a program that a test starts",
        ),
    ],
)
def test_killing_the_command_leaves_no_process(project, tmp_path, body):
    begun = tmp_path / "begun"
    project.write("half.py", HALF)
    opening = (
        f"import subprocess, time\nimport half\n\ndef begin():\n    open({str(begun)!r}, 'w').close()\n\n"
    )
    project.write("test_half.py", opening + body)
    with project.spawn("review", "half.py", *RUN) as command:
        try:
            assert comes_true(begun.exists, 60)
            started = descendants(command.pid, living())
        finally:
            command.kill()
    assert started
    comes_true(lambda: not started & living().keys(), 4)
    orphans = started & living().keys()
    for pid in orphans:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    assert orphans == set()
