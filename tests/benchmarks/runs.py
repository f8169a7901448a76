"""What `--run` costs, as ratios to the project's own test command, from one run. Run it on an idle machine.

python -m tests.benchmarks.runs [--cpu] [--rounds N] [quick] [instant] [django] [proof]

`quick` and `instant` use one module of 200 functions, and 2,000 pytest tests in 40 files that all import it. Ten tests,
in two files, reach each function. A quick test takes 2 ms of processor time on top of what pytest spends on it, and an
instant one none. `django` and `proof` use the application of `django_app.py`. The project's bytecode is cached, and
pytest has no plugins. Our time is that of the whole command, ruff and ty included.
"""

import argparse
import contextlib
import functools
import itertools
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
import timeit
from pathlib import Path
from unittest import mock

from tests.benchmarks.django_app import TEST_COUNT, application, case_file
from tests.benchmarks.speed import REFLECT, report
from tests.support.model import ScriptedModel, claim
from tests.support.projects import Folder

FUNCTIONS, FILES, TESTS_EACH = 200, 40, 10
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


def library(root, milliseconds):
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


def processor_time():
    """Returns that of all the processes that have ended. A worker is counted with the review that started it."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Bench:
    def __init__(self, folder, clock, rounds):
        self.folder, self.clock, self.rounds = folder, clock, rounds
        self._edits = itertools.count(1)

    def timed(self, *command, code=0):
        start = self.clock()
        done = subprocess.run(command, cwd=self.folder.root, capture_output=True, text=True, check=False)
        assert done.returncode == code, (command, done.stdout, done.stderr)
        return self.clock() - start, done.stdout

    def own(self, *words, code=0):
        return self.timed(sys.executable, *words, code=code)[0]

    def review(self, *options, tests=None, reproduced=0):
        command = (REFLECT, "review", "--diff", "HEAD", "--format", "json", *options)
        seconds, said = self.timed(*command, code=int(reproduced > 0))
        found = json.loads(said)
        assert tests is None or found["ran"]["tests"] == tests, found["ran"]
        assert [f["grounding"] for f in found["findings"]] == ["reproduced"] * reproduced, found["findings"]
        return seconds

    def first_review(self, tests):
        os.environ["REFLECT_HOME"] = tempfile.mkdtemp(dir=self.folder.root.parent)
        return self.review("--run", tests=tests)

    def edit(self, name, *pairs):
        """Makes these the only edits of the project. `@` becomes a number, so that each is new to the cache."""
        self.folder.git("checkout", ".")
        text, number = self.folder.read(name), str(next(self._edits))
        for old, new in pairs:
            assert old in text
            text = text.replace(old, new.replace("@", number))
        self.folder.write(name, text)

    def medians(self, *works):
        """The works take turns, so that a busy moment falls on each alike."""
        rounds = [[work() for work in works] for _ in range(self.rounds)]
        return [statistics.median(column) for column in zip(*rounds, strict=True)]


def edit_a_price(bench):
    """Adds a line, which moves every function below it."""
    old = "    total = amount * rate + 100\n"
    bench.edit("shop/prices.py", (old, f"{old}    total += 0 * @\n"))


def review_an_edit(bench, *options, tests=None):
    edit_a_price(bench)
    return bench.review(*options, tests=tests)


def quick(bench):
    bench.own("-m", "compileall", "-q", "shop")
    bench.own("-m", "pytest", "-q", "--collect-only")
    edit_a_price(bench)
    theirs, cold, after_edit, unchanged, without = bench.medians(
        lambda: bench.own("-m", "pytest", "-q"),
        lambda: bench.first_review(FUNCTIONS * TESTS_EACH),
        lambda: review_an_edit(bench, "--run", tests=TESTS_EACH),
        lambda: bench.review("--run", tests=0),
        lambda: review_an_edit(bench),
    )
    report("The first --diff --run / pytest", cold, theirs, "<= 1.5")
    report("--run after an edit that 10 of 2,000 tests reach / pytest", after_edit, theirs, "<= 0.5")
    report("--run with nothing changed / pytest", unchanged, theirs, "<= 0.2")
    report("The same edit without --run / pytest", without, theirs, "")


def instant(bench):
    bench.own("-m", "pytest", "-q", "--collect-only")
    edit_a_price(bench)
    bench.first_review(FUNCTIONS * TESTS_EACH)
    theirs, ours, without = bench.medians(
        lambda: bench.own("-m", "pytest", "-q"),
        lambda: review_an_edit(bench, "--run", tests=TESTS_EACH),
        lambda: review_an_edit(bench),
    )
    report("--run after one edit, tests that take no time / pytest", ours, theirs, "<= 0.8")
    report("The same edit without --run / pytest", without, theirs, "")


def django(bench):
    def at_first():
        bench.edit("shop3/models.py", ("return gross", "return 0 * @ + gross"))
        return bench.first_review(TEST_COUNT)

    def after_a_typo():
        bench.edit("shop3/templates/shop3/orders.html", ("order.total", "order.totl@"))
        return bench.review("--run", reproduced=1)

    def own():
        bench.folder.git("checkout", ".")
        return bench.own("manage.py", "test")

    bench.own("-m", "compileall", "-q", ".")
    theirs, cold, typo = bench.medians(own, at_first, after_a_typo)
    report("Django: the first --diff --run / manage.py test", cold, theirs, "<= 1.3")
    report("Django: after a template's typo / manage.py test", typo, theirs, "<= 1.3")


def proof(bench):
    """Two functions get a bug that the tests miss. A scripted model proves one of them, or both."""
    bugs = {"postage": (">= 5000", "> 5000 + 0 * @"), "points": (", 500)", ", 5 * 10 + 0 * @)")}
    checks = {"postage": (4000, 0), "points": (9000, 100)}

    def test_of(name):
        body = "Line.objects.create(order=self.orders[0], price={0}); "
        body += f"self.assertEqual(self.orders[0].{name}(), {{1}})"
        source = textwrap.dedent(case_file("shop3", {name: body.format(*checks[name])}))
        return {"path": f"shop3/tests/test_{name}_proof.py", "source": source}

    def review(*names):
        bench.edit("shop3/models.py", *bugs.values())
        quotes = {name: bugs[name][1].removesuffix(")").removesuffix(" * @") for name in names}
        model.flags(*(claim(f"Order.{name}", quotes[name], test=test_of(name)) for name in names))
        return bench.review("--run", reproduced=len(names))

    def own():
        test = test_of("points")
        path = bench.folder.write(test["path"], test["source"])
        try:
            return bench.own("manage.py", "test", "shop3.tests.test_points_proof", code=1)
        finally:
            path.unlink()

    bench.own("-m", "compileall", "-q", ".")
    bench.clock = processor_time
    with contextlib.closing(ScriptedModel()) as model, mock.patch.dict(os.environ, model.environment):
        # The first review also checks the base out and runs every test, which no later one does.
        review("postage")
        # A difference of two large times is noisy, so it gets more rounds.
        bench.rounds *= 3
        more, theirs = bench.medians(lambda: review(*bugs) - review("postage"), own)
    report("Django: one more proof / manage.py test of its file, CPU", more, theirs, "<= 3.5")


ROWS = {
    "quick": (quick, lambda root: library(root, 2)),
    "instant": (instant, lambda root: library(root, 0)),
    "django": (django, application),
    "proof": (proof, application),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(ROWS)}")
    parser.add_argument("--cpu", action="store_true", help="count processor time, as on a busy machine")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{'':<58}{'ours':>9}{'theirs':>9}    {'ratio':>7}  target")
    os.environ.update(REFLECT_MODEL="", REFLECT_PROVIDER="openai")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    clock = processor_time if options.cpu else time.perf_counter
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["REFLECT_HOME"] = os.path.join(scratch, "home")
        make = functools.cache(lambda build: build(Path(tempfile.mkdtemp(dir=scratch))))
        for measure, build in (ROWS[name] for name in options.names or ROWS):
            measure(Bench(make(build), clock, options.rounds))


if __name__ == "__main__":
    main()
