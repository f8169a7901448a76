"""The order of work: which worker runs what, what waits, and what is said before the end."""

import asyncio
import socket
from dataclasses import dataclass, field

import pytest

from reflect_lsp.api import review_async
from reflect_lsp.critique.driver import Review
from reflect_lsp.jobs import Job, Listeners, Target
from reflect_lsp.languages.python.runner.connection import Worker
from tests.execution.workshop import flagged
from tests.support.model import claim

SOURCE = "def double(n):\n    twice = n * 2\n    return twice\n"
FILES = ("test_a.py", "test_b.py", "test_c.py")


def write_tests(shop, each, extra=""):
    tests = "".join(f"def test_{n}(): assert calc.double({n}) == {2 * n}\n" for n in range(each))
    shop.write({"calc.py": SOURCE, **dict.fromkeys(FILES, f"import calc\n{tests}")})
    shop.write({FILES[0]: f"import calc\n{tests}{extra}"})
    shop.commit()


@dataclass
class Batches:
    """Each request to a worker. `before` may hold one back."""

    before: object = None
    sent: list = field(default_factory=list)
    """The worker, the examples, and how many other requests were under way."""
    running: int = 0

    def of(self, kind):
        return [each for each in self.sent if each[1][0].kind == kind]


@pytest.fixture
def batches(monkeypatch):
    seen, run = Batches(), Worker.run

    async def watched(self, examples, *rest):
        seen.sent.append((self, examples, seen.running))
        seen.running += 1
        try:
            if seen.before:
                await seen.before(examples)
            return await run(self, examples, *rest)
        finally:
            seen.running -= 1

    monkeypatch.setattr(Worker, "run", watched)
    monkeypatch.setattr("reflect_lsp.languages.python.runner.context._cores", lambda: 2)
    return seen


async def test_files_are_shared_among_the_cores_and_a_failure_runs_again_alone(shop, batches):
    # It fails after the test before it, and passes in a fork of its own.
    crowded = "SEEN = []\ndef test_first(): SEEN.append(1)\ndef test_crowded(): assert calc.double(1) and not SEEN\n"
    write_tests(shop, 20, crowded)
    both = asyncio.Event()

    async def until_both_work(_):
        if batches.running == 2:
            both.set()
        await both.wait()

    batches.before = until_both_work
    report = await shop.critique("calc.py", sandbox=True)
    assert any(others for _, _, others in batches.of("test"))
    again = [(examples[0].name, others) for _, examples, others in batches.of("test") if len(examples) == 1]
    assert again[0] == ("test_a.py::test_crowded", 0)
    # The project's own command fails on it, and did before.
    assert (report.failures, report.ran.tests) == ((), 62)
    assert "test_crowded" in str([report.notes, [finding.evidence for finding in report.findings]])


@pytest.mark.parametrize("shared", ["port", "everything"])
async def test_tests_that_may_share_a_server_run_on_one_worker(shop, batches, shared):
    write_tests(shop, 20)
    with socket.create_server(("127.0.0.1", 0)) as server:
        granted = {"sandbox": True, "run_ports": [server.getsockname()[1]]} if shared == "port" else {}
        async with shop.runner("calc.py", **granted) as runner:
            assert runner.context.launch.shares_servers
            assert len(await runner.results(["double"])) == 60
    assert len({worker for worker, _, _ in batches.sent}) == 1


async def test_a_failure_is_shown_before_the_other_files_run_and_is_then_placed(shop, batches):
    write_tests(shop, 2)
    shop.replace("calc.py", "n * 2", "n * 3")
    shown, steps = [], []

    def on_update(report):
        files = {examples[0].name.partition("::")[0] for _, examples, _ in batches.of("test")}
        shown.extend((flagged(f), f.message, f.since, len(files)) for f in report.findings)

    async with shop.project() as project:
        listeners = Listeners(on_step=lambda *s: steps.append(s))
        job = Job((Target(shop.snapshot("calc.py")),), project.budget(), listeners=listeners)
        report = await Review(await project.context(), job, on_update).run()
    message = "calc.double(1) returned 3, expected 2"
    assert shown[0] == ("twice = n * 3", message, "change", 1)
    (final,) = report.findings
    assert final.message == message and {e.kind for e in final.evidence} >= {"why here", "also failing"}
    assert steps[0] == ("loading the tests in test_a.py and 2 more", 0, 0) and ("6 of 6 tests", 6, 6) in steps
    assert ("finding why test_a.py::test_1 fails", 0, 0) in steps


async def test_a_review_that_is_stopped_keeps_the_failure_that_it_has(shop, batches):
    write_tests(shop, 2)
    shop.replace("calc.py", "n * 2", "n * 3")

    async def stop_at_the_next_file(examples):
        if examples[0].name.startswith(FILES[1]):
            task.cancel()

    batches.before = stop_at_the_next_file
    async with shop.project() as project:
        review = Review(await project.context(), Job((Target(shop.snapshot("calc.py")),), project.budget()))
        task = asyncio.create_task(review.run())
        await asyncio.wait([task])
    assert task.cancelled() and [(f.rule, f.line) for f in review.report.findings] == [("failing-test", 2)]


async def test_witnesses_do_not_wait_for_the_tests_and_none_runs_twice(shop, model, batches):
    write_tests(shop, 2)
    claims = [
        claim("double", "n * 2", witness="assert double(50) == 101"),
        claim("double", "return twice", witness="assert double(60) == 121"),
    ]
    model.flags(*claims)
    witnessing = asyncio.Event()

    async def until_a_witness_runs(examples):
        if examples[0].kind == "witness":
            witnessing.set()
        await witnessing.wait()

    batches.before = until_a_witness_runs
    report = await review_async(shop.root / "calc.py", settings=shop.settings)
    assert [f.grounding for f in report.findings] == ["reproduced"] * 2
    order = [(e[0].kind, e[0].name) for _, e, _ in batches.sent if e[0].kind != "call"]
    witnesses = [index for index, (kind, _) in enumerate(order) if kind == "witness"]
    # Each runs twice and at the base.
    assert len(witnesses) == 6
    # Each file runs once. Then the quick tests run once for each witness, with the result that it expects.
    assert sorted(len(examples) for _, examples, _ in batches.of("test")) == [2, 2, 2, 6, 6]


async def test_tests_that_outlast_the_deadline_do_not_cost_a_witness_its_proof(
    shop, model, batches, monkeypatch
):
    monkeypatch.setattr("reflect_lsp.execution.proving._SHARE_OF_TESTS", 0)
    write_tests(shop, 2)
    model.flags(claim("double", "n * 2", witness="assert double(50) == 101"))

    async def never(examples):
        if examples[0].kind == "test":
            await asyncio.Event().wait()

    batches.before = never
    async with shop.project(max_seconds=600) as project:
        job = Job((Target(shop.snapshot("calc.py")),), project.budget())
        review = Review(
            await project.context(),
            job,
            lambda report: "reproduced" in str(report.findings) and task.cancel(),
        )
        task = asyncio.create_task(review.run())
        await asyncio.wait([task])
    assert [(f.grounding, f.rests_on_model) for f in review.report.findings] == [("reproduced", True)]


@pytest.mark.parametrize(
    ("second", "loaded"), [("import calc", [2, 1]), ("import calc, hidden", [2, 1, 2])], ids=["alone", "both"]
)
async def test_a_worker_that_cannot_fork_loads_again_only_the_file_that_it_runs(
    shop, monkeypatch, second, loaded
):
    starts, start = [], Worker._start

    async def counted(self, tests):
        starts.append(len(tests))
        return await start(self, tests)

    monkeypatch.setattr(Worker, "_start", counted)
    monkeypatch.setattr("reflect_lsp.languages.python.runner.launch.MAY_FORK", False)
    test = "\ndef test_it(): assert calc.double(1) == 2\n"
    first = "import calc, sys\nsys.path.append('lib')"
    shop.write({"calc.py": SOURCE, "lib/hidden.py": "", FILES[0]: first + test, FILES[1]: second + test})
    async with shop.runner("calc.py") as runner:
        assert [result.outcome.status for result in await runner.results(["double"])] == ["passed"] * 2
    assert starts == loaded


async def test_a_test_that_the_change_makes_need_the_one_before_it_has_not_failed(shop):
    source = "ITEMS = []\n\ndef add():\n    ITEMS.append(1)\n\ndef size():\n    return len(ITEMS) or 1\n"
    test = "import calc\n\ndef test_add(): calc.add()\ndef test_size(): assert calc.size() == 1\n"
    shop.write({"calc.py": source, FILES[0]: test})
    shop.commit()
    await shop.critique("calc.py")
    shop.replace("calc.py", " or 1", "")
    report = await shop.critique("calc.py")
    assert (report.findings, report.failures, report.ran.tests) == ((), (), 1)


async def test_a_flaky_test_that_fails_twice_and_passes_at_the_base_is_no_finding(shop, tmp_path):
    test = f"""
    import calc

    def test_it():
        with open({str(tmp_path / "runs")!r}, "a") as runs:
            runs.write(".")
            is_late = runs.tell() > 2
        assert calc.double(1) == 2 and is_late
    """
    shop.write({"calc.py": SOURCE, FILES[0]: test})
    shop.commit()
    shop.replace("calc.py", "n * 2", "2 * n")
    report = await shop.critique("calc.py")
    assert (report.findings, report.failures) == ((), ())
