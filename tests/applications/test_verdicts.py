"""What a review says of a run: what ran, what did not, and what `--fix` leaves to the user."""

from pathlib import Path

import pytest

from tests.applications.apps import PRICES, problems, reproduced, write_all
from tests.support.session import editing

TAX = "RATE = 20\n\n\ndef tax(net):\n    return net * RATE // 100\n"
TEST = "from tax import tax\n\n\ndef test_tax():\n    assert tax(100) == 20\n"


@pytest.mark.parametrize("change", [("20", "21"), ("net * RATE", "(net + 5) * RATE")])
def test_a_fix_that_takes_back_an_uncommitted_change_is_suggested_and_not_written(quick, change):
    write_all(quick, {"tax.py": TAX, "test_tax.py": TEST})
    quick.commit()
    quick.write("tax.py", TAX.replace(*change))
    run = quick.review("--run", "--fix")
    (finding,) = run.json["findings"]
    assert (run.code, quick.read("tax.py")) == (1, TAX.replace(*change))
    assert finding["fix"] and "update test_tax.py::test_tax" in str(finding["evidence"])
    assert "takes back your change. If the change is meant, the test is out of date" in str(run.json["notes"])


@pytest.mark.parametrize("command", [("refine", "tax.py"), ("review", "--suggest")])
def test_a_fix_says_that_it_takes_back_a_change_wherever_it_is_offered(quick, command):
    write_all(quick, {"tax.py": TAX, "test_tax.py": TEST})
    quick.commit()
    quick.write("tax.py", TAX.replace("net * RATE", "net + RATE"))
    assert "note: it takes back your change" in quick.cli(*command, "--run").out


@pytest.mark.parametrize("title", ["Find a verified fix", "Refine selection"])
async def test_an_editor_with_no_preview_says_that_a_fix_took_back_a_change(quick, title):
    write_all(quick, {"tax.py": TAX, "test_tax.py": TEST})
    quick.commit()
    async with editing(quick, options={"run": True}) as editor:
        buffer = await editor.open("tax.py", TAX.replace("net * RATE", "net + RATE"))
        await buffer.command("reviewFile")
        await buffer.take(await buffer.action("net + RATE", title))
        assert buffer.text == TAX and "Note: it takes back your change" in editor.messages[-1]


def test_a_bug_in_new_code_still_gets_its_fix_suggested(project):
    project.commit()
    project.write("paging.py", (Path(__file__).parents[1] / "examples/logic/paging.py").read_bytes())
    run = project.cli("review", "--run", "--fix")
    assert (run.code, "if number > page_count(" in run.out) == (1, True)


def test_it_says_what_ran_and_which_changed_functions_no_test_reaches(quick):
    write_all(quick, {"tax.py": TAX, "test_tax.py": f"{TEST}\n\ndef test_rate():\n    assert tax\n"})
    quick.commit()
    assert "2 tests ran, 0 cached" in quick.cli("review", "tax.py", "--run").out
    assert quick.review("tax.py", "--run").json["ran"] == {"tests": 0, "cached": 2}
    assert "ran" not in quick.review("tax.py").json
    quick.write("tax.py", TAX.replace("net * RATE", "RATE * net") + "\n\ndef refund(net):\n    return -net\n")
    run = quick.review("--diff", "main", "--run")
    assert (run.code, run.json["notes"]) == (
        0,
        ["No test reaches these changed functions of tax.py: `refund`"],
    )


def test_a_test_file_that_cannot_load_is_a_note_unless_the_change_reaches_it(quick):
    gpu = "import no_such_package\nfrom shop.prices import {0}\n\n\ndef test_it():\n    assert {0}([], 0) == 0\n"
    source = f"{PRICES}\n\n    def other(prices, percent):\n        return 0\n    "
    write_all(quick, {"shop/prices.py": source, "test_gpu.py": gpu.format("other")})
    quick.commit()
    quick.write("shop/prices.py", source.replace("sum(prices)", "sum(list(prices))"))
    run = quick.review("--diff", "main", "--run")
    assert run.code == 0 and "test_gpu.py could not be run" in str(run.json["notes"])
    quick.write("shop/prices.py", source.replace("return 0", "return len(prices)"))
    run = quick.review("--diff", "main", "--run")
    assert run.code == 3 and "no_such_package" in problems(run)


def test_a_function_that_only_the_passing_cases_of_a_test_run_is_not_blamed(quick):
    test = """
        import pytest
        from tax import tax

        @pytest.mark.parametrize("net", [100, None])
        def test_tax(net):
            assert net is not None
            assert tax(net) == 20
    """
    write_all(quick, {"tax.py": TAX, "test_tax.py": test})
    quick.commit()
    run = quick.review("--run", "tax.py")
    assert (reproduced(run), "test_tax" in str(run.json["notes"]) + problems(run)) == ([], True)


def test_a_function_that_a_test_fails_to_call_is_not_called_unreached(quick):
    write_all(quick, {"tax.py": TAX, "test_tax.py": TEST})
    quick.commit()
    quick.write("tax.py", TAX.replace("tax(net)", "tax(net, region)"))
    run = quick.review("--run", "--diff", "HEAD")
    assert (run.code, run.json["notes"]) == (1, [])
