"""`since`, and what becomes of a test that already fails at the base."""

import pytest

from tests.changes.samples import CART, DIFF, HALF, RUN, STAGED, TEST_HALF, found, move, notes, replace
from tests.support.session import editing

WRONG_HALF = HALF.replace("//", "*")
FAILING = {"half.py": WRONG_HALF, "test_half.py": TEST_HALF}


def since(report):
    assert report["failures"] == []
    return [(finding["rule"], finding["since"]) for finding in report["findings"]]


@pytest.mark.parametrize("mode", [DIFF, STAGED], ids=["diff", "staged"])
def test_renaming_a_local_leaves_the_old_failure_a_note(branch, mode):
    project = branch(FAILING)
    replace(project, "half.py", "result", "halved")
    project.git("add", "--all")
    for _ in ("fresh", "cached"):
        run = project.review(*mode, *RUN)
        assert (run.code, found(run)) == (0, [])
        assert "test_half" in notes(run)


def test_an_old_failure_stays_a_note_when_its_lines_and_its_test_file_move(branch):
    project = branch(FAILING)
    project.write("half.py", '"""Halves."""\n\n\n' + WRONG_HALF.replace("result", "halved"))
    move(project, "test_half.py", "test_halving.py")
    project.commit()
    run = project.review(*DIFF, *RUN)
    assert (run.code, found(run)) == (0, [])
    assert "test_half" in notes(run)


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(
            WRONG_HALF.replace(":\n", ':\n    """\n    >>> half(8)\n    4\n    """\n', 1), id="doctest"
        ),
        pytest.param(WRONG_HALF + "\n\nQUARTER = half(2) / (half(0) + half(0))\n", id="import"),
    ],
)
def test_other_kinds_of_old_failure_are_notes_too(branch, source):
    project = branch(
        {"half.py": source, "test_half.py": "import half\n\n\ndef test_it():\n    assert half.half(0) == 0\n"}
    )
    replace(project, "half.py", "result", "halved")
    run = project.review(*DIFF, *RUN)
    assert (run.code, found(run)) == (0, [])
    assert "half" in notes(run)


def test_a_new_failure_beside_an_old_one_is_the_only_finding(branch):
    project = branch(
        {
            "half.py": WRONG_HALF + "\n\ndef double(n):\n    return n * 2\n",
            "test_half.py": TEST_HALF,
            "test_double.py": "from half import double\n\n\ndef test_double():\n    assert double(8) == 16\n",
        }
    )
    replace(project, "half.py", "result", "halved")
    replace(project, "half.py", "return n * 2", "return n + 2")
    run = project.review(*DIFF, *RUN)
    assert (run.code, [finding["symbol"] for finding in run.json["findings"]]) == (1, ["double"])
    assert since(run.json) == [("failing-test", "change")]


def test_a_new_failure_in_the_same_function_as_an_old_one(branch):
    project = branch(
        FAILING | {"test_half.py": TEST_HALF + "\n\ndef test_zero():\n    assert half(0) == 0\n"}
    )
    replace(project, "half.py", "return result", "return result or None")
    run = project.review(*DIFF, *RUN)
    assert (run.code, since(run.json)) == (1, [("failing-test", "change")])


def test_a_new_failing_case_of_a_test_that_has_an_old_one(branch):
    cases = """
        import pytest
        from half import half


        @pytest.mark.parametrize(("n", "expected"), [(8, 4), (0, 0)])
        def test_half(n, expected):
            assert half(n) == expected
        """
    project = branch(FAILING | {"test_half.py": cases})
    replace(project, "half.py", "return result", "return result or None")
    run = project.review(*DIFF, *RUN)
    assert (run.code, [rule for _, rule in found(run)]) == (1, ["failing-test"])


def test_a_test_that_now_fails_in_another_way_is_a_note(branch):
    project = branch(FAILING)
    replace(project, "half.py", "n * 2", "n // (n - 8)")
    run = project.review(*DIFF, *RUN)
    assert (run.code, found(run)) == (0, [])
    assert "Failing in another way before this change: test_half.py::test_half" in notes(run)


def test_the_base_of_a_diff_is_the_merge_base_and_that_of_a_plain_review_is_head(branch):
    project = branch({"half.py": HALF, "test_half.py": TEST_HALF})
    project.write("half.py", WRONG_HALF)
    assert since(project.review(*RUN).json) == [("failing-test", "change")]
    project.commit()
    assert since(project.review(*DIFF, *RUN).json) == [("failing-test", "change")]
    assert since(project.review(*RUN).json) == [("failing-test", "before")]


def test_in_a_plain_review_an_old_failure_stays_a_finding(branch):
    project = branch(FAILING)
    replace(project, "half.py", "result", "halved")
    run = project.review(*RUN)
    assert (run.code, since(run.json)) == (1, [("failing-test", "before")])


@pytest.mark.parametrize(
    ("committed", "expected"), [(WRONG_HALF, "before"), (HALF, "change")], ids=["old", "new"]
)
async def test_in_the_editor_a_failure_is_a_finding_and_the_buffer_is_the_change(branch, committed, expected):
    project = branch({"half.py": committed, "test_half.py": TEST_HALF})
    async with editing(project, options={"run": True, "sandbox": False}) as editor:
        buffer = await editor.open("half.py")
        buffer.replace(committed, WRONG_HALF.replace("result", "halved"))
        report = await buffer.command("reviewFile")
        assert [diagnostic.code for diagnostic in buffer.diagnostics] == ["failing-test"]
    assert since(report) == [("failing-test", expected)]


def test_since_is_null_with_no_base(project):
    project.write("half.py", WRONG_HALF)
    project.write("test_half.py", TEST_HALF)
    run = project.review(*RUN)
    assert (run.code, since(run.json)) == (1, [("failing-test", None)])


def test_since_is_null_for_a_finding_with_no_example(branch):
    project = branch({})
    project.write("cart.py", CART)
    assert since(project.review(*DIFF).json) == [("mutable-default", None)]
