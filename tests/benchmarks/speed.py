"""Speed and memory, as ratios to the tools beneath, from one run. Run it on an idle machine.

python -m tests.benchmarks.speed [NAME...]

The slow ones (`pylint`, `growth`, `many_edits`, `endurance`) run only when they are named.
"""

import ast
import contextlib
import itertools
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from reflect_lsp.languages.python.environment import bundled_program
from tests.benchmarks.corpus import VERSIONS, add_a_line, committed, sdist
from tests.support.model import ScriptedModel
from tests.support.projects import Folder
from tests.support.wire import Wire

REFLECT = str(Path(sys.executable).with_name("reflect-lsp"))
BARE = [sys.executable, "-c", "from pygls.lsp.server import LanguageServer as S; S('bare', '1').start_io()"]
TY = bundled_program("ty")
RUFF = [
    bundled_program("ruff"),
    "check",
    "--isolated",
    "--no-cache",
    "--select=F,B,PLE,S,ASYNC",
    "--output-format=json",
]
STATUS = {"savePause": 0, "client": {"status": True}}


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(count, *works):
    """The works take turns, so that a busy moment falls on each alike."""
    rounds = [[work() for work in works] for _ in range(count)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def report(name, ours, theirs, target, unit="ms", scale=1000):
    print(
        f"{name:<58}{ours * scale:>9.1f}{theirs * scale:>9.1f} {unit:<3}{ours / theirs:>7.2f}  {target}",
        flush=True,
    )


class Cost(NamedTuple):
    seconds: float
    peak: float
    """The memory of the largest process, in MB."""
    cpu: float


def run(folder, *command, codes=(0, 1)):
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder.root, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in codes, (command, process.returncode)
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)


def packages(root):
    folder = Folder(root)
    for name in VERSIONS:
        top = sdist(name) / "src" if (sdist(name) / "src").exists() else sdist(name)
        for package in top.glob("*/py.typed"):
            shutil.copytree(package.parent, folder.root / package.parent.name)
    folder.commit()
    return folder


def editing_project(root):
    """A real file of about 1,000 lines, in its package, and a line of code in it to edit."""
    folder = packages(root)
    path = min(folder.root.glob("click/*.py"), key=lambda path: abs(path.read_text().count("\n") - 1000))
    lines = path.read_text().split("\n")
    returns = (
        node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Return) and node.value
    )
    row = min(node.lineno - 1 for node in returns if len(lines) // 2 < node.lineno == node.end_lineno)
    return folder, path, row, lines


def settled(wire):
    """The status that ends the next review. An edit sends one too, so the review's start is awaited first."""

    def state(message):
        return message["params"]["state"] if message.get("method") == "reflect/status" else None

    wire.wait(lambda message: state(message) == "reviewing")
    return wire.wait(lambda message: state(message) not in (None, "reviewing"))["params"]


def start(scratch):
    def to_initialize(command):
        began = time.perf_counter()
        with Wire(command, scratch) as wire:
            wire.initialize()
            return time.perf_counter() - began

    ours, bare = medians(9, lambda: to_initialize([REFLECT, "serve"]), lambda: to_initialize(BARE))
    report("Start to initialize / a bare pygls server", ours, bare, "<= 1.3")


def save(scratch):
    folder, path, row, lines = editing_project(scratch)
    document, numbers = {"uri": path.as_uri()}, itertools.count()
    with Wire([REFLECT, "serve"], folder.root) as server, Wire([TY, "server"], folder.root) as ty:
        server.initialize(STATUS)
        ty.initialize()
        server.open(path)
        ty.open(path)
        settled(server)

        def edit(wire):
            time.sleep(0.05)
            text = f"{lines[row]} or undefined_{next(numbers)}"
            wire.replace_line(path, row, text)
            path.write_text("\n".join([*lines[:row], text, *lines[row + 1 :]]))

        def ours():
            edit(server)
            taken = seconds(
                lambda: (
                    server.notify("textDocument/didSave", textDocument=document),
                    found.append(settled(server)),
                )
            )
            assert found.pop()["findings"]
            return taken

        def theirs():
            edit(ty)
            ruff = seconds(
                lambda: subprocess.run(
                    [*RUFF, "--stdin-filename=a.py"], input=path.read_bytes(), capture_output=True
                )
            )
            return ruff + seconds(lambda: ty.request("textDocument/diagnostic", textDocument=document))

        found = []
        report(
            f"Save to diagnostics, {len(lines):,} lines / ruff + resident ty",
            *medians(41, ours, theirs),
            "<= 1.7",
        )


def cpu(process):
    """Of a process and of all that it started, ended or not."""
    family = [process, *process.children(recursive=True)]
    return sum(sum(member.cpu_times()[:4]) for member in family)


def open_files(scratch):
    """Each of the others calls the function that is edited. The time is CPU time, until the server is idle."""
    saves, results = 30, []
    for count in (100, 10):
        folder = Folder(scratch / str(count))
        path = folder.write("core.py", module(0, 50).replace("totl", "total"))
        user = "from core import f0_0\n\n\ndef use() -> int:\n    return f0_0([1])\n\n\n"
        others = [
            folder.write(f"m{n}.py", user + module(n, 10).replace("totl", "total")) for n in range(1, count)
        ]
        folder.commit()
        with Wire([REFLECT, "serve"], folder.root) as server:
            server.initialize(STATUS)
            for one in (*others, path):
                server.open(one)
                settled(server)
            time.sleep(3)
            lines, before = path.read_text().split("\n"), cpu(psutil.Process(server.process.pid))
            for number in range(saves):
                lines[6] = f"    print(total, {number})"
                server.replace_line(path, 6, lines[6])
                path.write_text("\n".join(lines))
                server.notify("textDocument/didSave", textDocument={"uri": path.as_uri()})
                server.wait_for_silence(0.5)
            results.append((cpu(psutil.Process(server.process.pid)) - before) / saves)
    report("A save with 100 files open / with 10, CPU", *results, "<= 1.3")


def actions(scratch):
    folder, path, row, lines = editing_project(scratch)
    document, model = {"uri": path.as_uri()}, ScriptedModel()
    model.on("critique", lambda _: time.sleep(0.1) or {"findings": []})
    options = STATUS | {
        "model": "m",
        "baseUrl": model.url,
        "batchTokens": 100,
        "concurrency": 1,
        "saveTokens": 10**6,
    }
    with contextlib.closing(model), Wire([REFLECT, "serve"], folder.root) as server:
        server.initialize(options)
        server.open(path)
        settled(server)
        server.replace_line(path, row, f"{lines[row]} or zlib.crc32")
        server.notify("textDocument/didSave", textDocument=document)
        model.wait_for("critique")
        listings, empties, asked = [], [], []
        for number in range(300):
            at = {"line": row if number % 2 else number, "character": 4}
            context = {"diagnostics": [], "triggerKind": 2}
            listing = {"textDocument": document, "range": {"start": at, "end": at}, "context": context}
            listings.append(
                seconds(lambda listing=listing: server.request("textDocument/codeAction", **listing))
            )
            empties.append(
                seconds(
                    lambda at=at: server.request(
                        "textDocument/hover", textDocument={"uri": "untitled:0"}, position=at
                    )
                )
            )
            asked.append(len(model.requests))
            time.sleep(0.002)
        # On a busy machine the review ends first. Only what came before its last request counts.
        time.sleep(1)
        during = sum(count < len(model.requests) for count in asked)
        assert during >= 100, during
        at_95 = (statistics.quantiles(times[:during], n=20)[-1] for times in (listings, empties))
        report("Code actions during a review / an empty request, p95", *at_95, "<= 5")


def batch(scratch):
    folder = packages(scratch)
    rounds = [
        (run(folder, REFLECT, "review"), run(folder, *RUFF, "."), run(folder, TY, "check", "."))
        for _ in range(9)
    ]
    for name, part in (("Batch of 40,000 lines, no model / ruff + ty", "seconds"), ("The same, CPU", "cpu")):
        ours, ruff, ty = (
            statistics.median(getattr(cost, part) for cost in one) for one in zip(*rounds, strict=True)
        )
        report(name, ours, ruff + ty, "<= 1.7")


def pylint(scratch):
    folder = packages(scratch)
    names = sorted(path.name for path in folder.root.iterdir() if not path.name.startswith("."))
    theirs = run(folder, sys.executable, "-m", "pylint", "--persistent=n", *names, codes=range(32)).seconds
    report("pylint / that batch", theirs, run(folder, REFLECT, "review").seconds, ">= 10")


def fixing(scratch):
    function = "def f{0}(item: int, seen=[]) -> int:\n    seen.append(item)\n    return len(seen) + {0}\n\n\n"
    for name, each in (("in one file", 200), ("ten to a file", 10), ("one to a file", 1)):

        def fix(count, each=each):
            folder = Folder(tempfile.mkdtemp(dir=scratch))
            for first in range(0, count, each):
                numbers = range(first, min(first + each, count))
                folder.write(f"m{first}.py", "".join(map(function.format, numbers)))
            folder.commit()
            return run(folder, REFLECT, "review", "--fix", codes=(0,)).seconds

        report(
            f"--fix of 200 findings / of 20, {name}", *medians(3, lambda: fix(200), lambda: fix(20)), "<= 6"
        )


def django(scratch):
    folder, _ = committed("django", scratch)
    whole = run(folder, REFLECT, "review")
    path = folder.root / "django/utils/http.py"
    text = path.read_text()
    for name, old, new, code in (
        ("a body", "return int(s, 36)", "return int(s.lower(), 36)", 0),
        ("a signature, with broken callers", "def base36_to_int(s)", "def base36_to_int(s, strict)", 1),
    ):
        assert old in text
        path.write_text(text.replace(old, new))
        with tempfile.TemporaryDirectory() as home:
            diff = run(
                folder, "env", f"REFLECT_HOME={home}", REFLECT, "review", "--diff", "HEAD", codes=(code,)
            )
        report(f"One line in Django, {name} / all, CPU", diff.cpu, whole.cpu, "<= 0.2", "s", 1)
        report("The same, peak memory", diff.peak, whole.peak, "<= 400 MB", "MB", 1)
    path.write_text(text)
    for count in (20, 200):
        folder.git("checkout", "--quiet", ".")
        add_a_line(folder, count)
        with tempfile.TemporaryDirectory() as home:
            review = ("env", f"REFLECT_HOME={home}", REFLECT, "review", "--diff", "HEAD")
            first, again = (run(folder, *review, codes=(0,)) for _ in range(2))
        report(
            f"{count} edits in Django, all cached / the first run, CPU",
            again.cpu,
            first.cpu,
            "<= 0.2",
            "s",
            1,
        )
    report("One line in each of 200 Django files / all, CPU", first.cpu, whole.cpu, "<= 0.5", "s", 1)
    report("The same, peak memory", first.peak, whole.peak, "<= 500 MB", "MB", 1)


def with_model(scratch):
    folder, model = Folder(scratch), ScriptedModel()
    files, concurrency = 160, 8
    for number in range(files):
        folder.write(f"m{number}.py", module(number, 5))
    model.on("critique", lambda _: time.sleep(1) or {"findings": []})
    folder.write("home/config.toml", f"concurrency = {concurrency}")
    with contextlib.closing(model):
        taken, *_ = run(
            folder,
            "env",
            f"REFLECT_HOME={folder.root}/home",
            REFLECT,
            "review",
            "--model=m",
            f"--base-url={model.url}",
        )
    name = f"{len(model.requests)} requests of 1 s, {concurrency} at once / the ideal"
    report(name, taken, math.ceil(len(model.requests) / concurrency), "<= 1.2", "s", 1)


def module(seed, functions):
    """Ten lines a function, and a finding in every tenth."""
    return "".join(
        f"def f{seed}_{n}(items: list[int], limit: int = {n}) -> int:\n    total = 0\n    for item in items:\n"
        f"        if item > limit:\n            break\n        total += item\n    print(total)\n"
        f"    return {'totl' if n % 10 == 0 else 'total'}\n\n\n"
        for n in range(functions)
    )


def growth(scratch):
    for name, sizes in (
        ("lines in a file", [(1, 500), (1, 5000)]),
        ("files in a batch", [(200, 20), (2000, 20)]),
    ):
        results = []
        for files, functions in sizes:
            folder = Folder(scratch / f"{files}-{functions}")
            for number in range(files):
                folder.write(f"m{number}.py", module(number, functions))
            folder.commit()
            results.append(sorted(run(folder, REFLECT, "review") for _ in range(3))[1])
        (small_time, small_peak, _), (large_time, large_peak, _) = results
        report(f"Ten times the {name}: time", large_time, small_time, "<= 12")
        report(f"Ten times the {name}: peak memory", large_peak, small_peak, "<= 10", "MB", 1)


def many_edits(scratch):
    """Ten edits to a save, in a real file, whose neighbours the model is shown."""
    folder, path, row, lines = editing_project(scratch)
    sizes, model = [], ScriptedModel()
    with contextlib.closing(model), Wire([REFLECT, "serve"], folder.root) as server:
        server.initialize(STATUS | {"model": "m", "baseUrl": model.url})
        server.open(path)
        settled(server)
        for number in range(1, 10_001):
            server.replace_line(path, row, f"{lines[row]} or undefined_{number}")
            if number % 10 == 0:
                server.notify("textDocument/didSave", textDocument={"uri": path.as_uri()})
                assert (status := settled(server))["findings"] and status["state"] != "failed", status
            if number in (1000, 10_000):
                sizes.append(psutil.Process(server.process.pid).memory_info().rss / 2**20)
    report("The server after 10,000 edits / after 1,000", *sizes[::-1], "<= 1.1, <= 150 MB", "MB", 1)


def endurance(scratch):
    """Each save edits a method that a test reaches, so the tools, the model and a run all have work."""
    folder, sizes, model = Folder(scratch), [], ScriptedModel()
    methods = re.sub(r"def (\w+)\(", r"def \1(self, ", module(0, 20).replace("totl", "total"))
    path = folder.write("core.py", f"class Core:\n{textwrap.indent(methods, '    ')}")
    folder.write(
        "test_core.py", "from core import Core\n\n\ndef test_sum():\n    assert not Core().f0_0([0])\n"
    )
    folder.write("pytest.ini", "[pytest]\naddopts = --disable-plugin-autoload\n")
    folder.commit()
    lines, options = path.read_text().split("\n"), STATUS | {"model": "m", "baseUrl": model.url, "run": True}
    with contextlib.closing(model), Wire([REFLECT, "serve"], folder.root) as server:
        server.initialize(options)
        server.open(path)
        settled(server)
        for number in range(1, 1001):
            lines[7] = f"        print(total, {number})"
            server.replace_line(path, 7, lines[7])
            path.write_text("\n".join(lines))
            server.notify("textDocument/didSave", textDocument={"uri": path.as_uri()})
            status = settled(server)
            assert status["state"] != "failed" and len(model.requests) >= number, status
            if number in (100, 1000):
                assert status["ran"].startswith("1 test ran"), status
                process = psutil.Process(server.process.pid)
                tools = [child for child in process.children() if child.name() == "ty"]
                sizes.append([sum(p.memory_info().rss for p in some) / 2**20 for some in ([process], tools)])
    for name, early, late in zip(("The server", "Its ty"), *sizes, strict=True):
        report(f"{name} after 1,000 saves / after 100", late, early, "<= 1.1", "MB", 1)


def main():
    usual = (start, save, open_files, actions, batch, fixing, django, with_model)
    by_name = {one.__name__: one for one in (*usual, pylint, growth, many_edits, endurance)}
    chosen = [by_name[name] for name in sys.argv[1:]] or usual
    print(f"{'':<58}{'ours':>9}{'theirs':>9}    {'ratio':>7}  target")
    for benchmark in chosen:
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as home:
            os.environ.update(REFLECT_HOME=home, REFLECT_MODEL="", REFLECT_PROVIDER="openai")
            benchmark(Path(scratch).resolve())


if __name__ == "__main__":
    main()
