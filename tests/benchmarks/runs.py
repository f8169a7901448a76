"""What `--run` costs, as ratios to plain pytest, from one run. Run it on an idle machine.

python -m tests.benchmarks.runs [MILLISECONDS]

The project has one module of 200 functions, and 2,000 tests in 40 files that all import it. Ten tests, in two files,
reach each function. A quick test takes 2 ms of processor time, or MILLISECONDS, on top of what pytest spends on it.
pytest has no plugins and its bytecode is cached. Our time is that of the whole command, ruff and ty included.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

from tests.benchmarks.speed import REFLECT, medians, report
from tests.support.projects import Folder

FUNCTIONS, FILES, TESTS_EACH = 200, 40, 10
ROUNDS = 3
FUNCTION = '''
def price_{n}(amount: int, rate: int) -> int:
    """The price of article {n}."""
    total = amount * rate + {n}
    return total
'''
TEST = """
def test_price_{n}_{case}():
    assert sum(range({work})) >= 0
    assert prices.price_{n}({case}, 3) == {case} * 3 + {n}
"""


def project(root, milliseconds):
    work = int(milliseconds / 1000 / min(timeit.repeat("sum(range(100_000))", number=1, repeat=20)) * 100_000)
    folder, files = Folder(root), [["from shop import prices\n"] for _ in range(FILES)]
    for n, case in itertools.product(range(FUNCTIONS), range(TESTS_EACH)):
        files[(n + case % 2) % FILES].append(TEST.format(n=n, case=case, work=work))
    folder.write("pyproject.toml", '[tool.pytest.ini_options]\naddopts = "--disable-plugin-autoload"\n')
    folder.write(".gitignore", "__pycache__\n")
    folder.write("shop/__init__.py", "")
    folder.write("shop/prices.py", "\n".join(FUNCTION.format(n=n) for n in range(FUNCTIONS)))
    for number, tests in enumerate(files):
        folder.write(f"tests/test_prices_{number}.py", "\n".join(tests))
    folder.commit()
    return folder


def timed(folder, *command):
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder.root, capture_output=True, text=True, check=False)
    assert done.returncode == 0, (command, done.stdout, done.stderr)
    return time.perf_counter() - start, done.stdout


def measure(folder, homes):
    numbers = itertools.count(1)

    def plain():
        return timed(folder, sys.executable, "-m", "pytest", "-q")[0]

    def review(*options, tests=None):
        seconds, said = timed(folder, REFLECT, "review", "--diff", "HEAD", "--format", "json", *options)
        assert tests is None or json.loads(said)["ran"]["tests"] == tests, json.loads(said)["ran"]
        return seconds

    def edit():
        """Each is new to the cache, and adds a line, which moves every function below it."""
        old = "    total = amount * rate + 100\n"
        text = folder.read("shop/prices.py").replace(old, f"{old}    total += 0 * {next(numbers)}\n")
        folder.write("shop/prices.py", text)

    def first():
        os.environ["REFLECT_HOME"] = tempfile.mkdtemp(dir=homes)
        return review("--run", tests=FUNCTIONS * TESTS_EACH)

    def edited():
        edit()
        return review("--run", tests=TESTS_EACH)

    def tools():
        edit()
        return review()

    plain()
    edit()
    works = (plain, first, edited, lambda: review("--run", tests=0), tools)
    theirs, cold, after_edit, unchanged, without = medians(ROUNDS, *works)
    report("The first --diff --run / pytest", cold, theirs, "<= 1.5")
    report("--run after an edit that 10 of 2,000 tests reach / pytest", after_edit, theirs, "<= 0.5")
    report("--run with nothing changed / pytest", unchanged, theirs, "<= 0.2")
    report("The same edit without --run / pytest", without, theirs, "")


def main():
    print(f"{'':<58}{'ours':>9}{'theirs':>9}    {'ratio':>7}  target")
    os.environ["REFLECT_MODEL"] = ""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as homes:
        measure(project(Path(scratch).resolve(), float(sys.argv[1]) if sys.argv[1:] else 2), homes)


if __name__ == "__main__":
    main()
