"""Where an old failure is put, when no edit shows its cause."""

import pytest

NAMES = "TITLE = ...\n\n\ndef title():\n    return TITLE\n"
FAILING = "from bills import *\n\n\ndef test_bill():\n    assert bill().endswith('nothing due')\n"
PASSING = "\n\ndef test_title():\n    assert title()\n"


def write_bills(shop, use, tests):
    bills = f"from names import *\n\n\ndef bill():\n    return str({use})\n"
    shop.write({"names.py": NAMES, "bills.py": bills, "test_it.py": tests})
    shop.commit()


@pytest.mark.parametrize("use", ["TITLE", "title()"])
async def test_not_on_code_that_it_passed_by_and_that_other_tests_bear_out(shop, use):
    write_bills(shop, use, FAILING + PASSING)
    report = await shop.critique("names.py")
    assert report.findings == ()
    assert any("test_bill fails, most likely because of `bill` in bills.py" in note for note in report.notes)
    assert (await shop.finding("names.py", "bills.py")).symbol == "bill"


async def test_on_a_constant_that_no_passing_test_uses(shop):
    write_bills(shop, "TITLE", FAILING)
    assert (await shop.finding("names.py")).symbol == "<module>"
