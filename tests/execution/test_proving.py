"""A model's test file, judged on both versions."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from reflect_lsp.execution.proof_files import ProofOutcome
from reflect_lsp.fix.fixer import Fixer, bounds_of
from reflect_lsp.fix.proofs import proof_of
from reflect_lsp.jobs import Task
from reflect_lsp.store.writing import write_sources
from tests.applications import apps
from tests.changes.samples import PYPROJECT, replace, write
from tests.execution.claims import guided, on_a_claim, said, tried
from tests.support.model import revision

PRICES = """
    from pathlib import Path


    def price_of(prices, name):
        if name not in prices:
            return 0
        return prices[name]


    def receipt(total):
        return Path("receipt.txt").read_text().format(total=total)
    """
FILES = {
    "pyproject.toml": PYPROJECT,
    "prices.py": PRICES,
    "receipt.txt": "Total: {total}\n",
    "tests/conftest.py": "import pytest\n\n\n@pytest.fixture\ndef menu():\n    return {'tea': 2}\n",
    "tests/test_prices.py": "from prices import *\n\n\ndef test_tea(menu):\n    assert price_of(menu, 'tea')\n",
}
PATH = "tests/test_proof.py"
PROOF = """
    from prices import price_of


    def test_an_unknown_name_is_free(menu):
        password = "made-up-Pa55word-for-a-test"
        assert price_of(menu, "tea") == 2
        assert price_of(menu, password) == 0
    """


@pytest.fixture
def shop(project):
    write(project, FILES)
    project.commit()
    replace(project, "prices.py", "return 0", "return None")
    return project


def body(*lines):
    return "import prices\n\n\ndef test_it(menu, monkeypatch):\n" + "".join(f"    {line}\n" for line in lines)


def test_it_is_the_proof_and_runs_again_as_the_finding_says(shop, runs):
    assert tried(shop, "prices.py", "return None", PATH, PROOF, spend=False).outcome == ProofOutcome.NOT_TRIED
    assert runs == []
    attempt = tried(shop, "prices.py", "return None", PATH, PROOF)
    finding = attempt.finding
    assert (attempt.outcome, finding.grounding, finding.since) == (
        ProofOutcome.REPRODUCED,
        "reproduced",
        "change",
    )
    assert (finding.proof.path, finding.rests_on_model) == (
        PATH,
        False,
    ) and "made-up-Pa55" in finding.proof.source
    assert (
        "returned None, expected 0" in said(attempt)["witness"]
        and "passes at the base" in said(attempt)["before"]
    )
    assert not (shop.root / PATH).exists()
    runs.clear()
    assert (said(tried(shop, "prices.py", "return None", PATH, PROOF, spend=False)), runs) == (
        said(attempt),
        [],
    )

    write_sources(on_a_claim(shop, "prices.py", "", lambda context, _: proof_of(context, finding), {}).patch)
    assert shop.read(PATH) == finding.proof.source
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(said(attempt)["proof"], shell=True, capture_output=True, env={"PATH": path})
    assert b"1 failed" in done.stdout


@pytest.mark.parametrize(
    ("source", "outcome", "reason"),
    [
        (body("assert prices.price_of(menu, 'x') is None"), "REFUTED", "runs the flagged lines"),
        (body("assert prices.price_of(menu, 'tea')"), "PASSED", "not seen to run the flagged lines"),
        (body("assert prices.rebate(1)"), "PROVES_NOTHING", "in its own lines: AttributeError"),
        ("import no_such_package\n", "PROVES_NOTHING", "no_such_package"),
        ("def check():\n    assert False\n", "PROVES_NOTHING", "collected no test"),
        (body("prices.price_of(menu, 'x')", "assert False"), "PROVES_NOTHING", "whatever the code does"),
        (body("assert 'return 0' in open('prices.py').read()"), "PROVES_NOTHING", "reads the text"),
        (
            body("monkeypatch.setattr(prices, 'price_of', max)", "assert prices.price_of(1, 2) == 0"),
            "PROVES_NOTHING",
            "mocks `price_of`",
        ),
        (body("assert prices.price_of(menu, 'x') == 5"), "PROVES_NOTHING", "fails there for another reason"),
        (body("assert prices.price_of(menu, '<masked-1>') == 0"), "PROVES_NOTHING", "holds a mask"),
        (body("import os", "os.environ['DATABASE_URL']"), "CANNOT_RUN", "`proof-grants`"),
    ],
)
def test_what_is_no_proof_is_told_to_its_author(shop, source, outcome, reason):
    attempt = tried(shop, "prices.py", "return None", PATH, source, sandbox=False)
    assert (attempt.outcome.name, attempt.finding.grounding, attempt.finding.proof) == (
        outcome,
        "unverified",
        None,
    )
    assert reason in attempt.feedback and not (shop.root / PATH).exists()


def test_a_fault_of_a_new_option_in_an_old_function_is_shown_though_the_base_stops_earlier(shop):
    option = 'if name == "--all":\n        return len(prices) - 1\n    if name not in prices:'
    replace(shop, "prices.py", "if name not in prices:", option)
    source = body("assert prices.price_of({}, '--all')", "assert prices.price_of(menu, '--all') == 1")
    finding = tried(shop, "prices.py", "len(prices) - 1", PATH, source).finding
    assert (finding.grounding, finding.since, finding.rests_on_model) == ("reproduced", None, True)


@pytest.mark.parametrize(
    ("quote", "message", "verdict"),
    [
        ("def price_of(prices, name)", "Passing a default raises TypeError", ("reproduced", True)),
        ("def price_of(prices, name)", "It has a misleading name", ("unverified", False)),
        ("return None", "Adding up raises TypeError", ("unverified", False)),
    ],
)
def test_a_refused_call_shows_only_a_claim_that_foretells_it_of_the_signature(shop, quote, message, verdict):
    witness = "price_of({}, 'x', default=1)"
    finding = tried(shop, "prices.py", quote, None, witness, message=message, sandbox=False).finding
    assert (finding.grounding, finding.rests_on_model) == verdict


def test_a_path_that_is_no_new_test_file_runs_nothing(shop, runs, tmp_path):
    shop.write(".gitignore", "build\n")
    (shop.root / "linked").symlink_to(tmp_path)
    paths = [
        "conftest.py",
        "tests/test_prices.py",
        "../test_a.py",
        str(tmp_path / "test_a.py"),
        "a/../test_a.py",
    ]
    paths += [".git/test_a.py", ".reflect/test_a.py", ".github/test_a.py", "ci/test_a.py", "-x/test_a.py"]
    paths += ["linked/test_a.py", "build/test_a.py", "prices.py/test_a.py", "test_a.pth", "test_\n.py"]
    paths += ["spec/spec_helper.rb", "src/setupTests.js", "vitest.config.ts"]
    for path in paths:
        attempt = tried(shop, "prices.py", "return None", path, PROOF)
        assert (attempt.outcome, runs) == (ProofOutcome.PROVES_NOTHING, []), path


def test_a_claim_in_a_template_is_tested_as_the_code_around_it(shop):
    shop.git("checkout", "prices.py")
    shop.write("receipt.txt", "Total: total\n")
    guide = guided(shop, "receipt.txt")
    assert (guide.path, guide.command) == ("tests/test_receipt_proof.py", f"python -m pytest {guide.path}")
    assert [guide.neighbour, *guide.fixtures] == [
        shop.root / "tests" / n for n in ("test_prices.py", "conftest.py")
    ]
    attempt = tried(shop, "receipt.txt", "total\n", guide.path, body("assert '3' in prices.receipt(3)"))
    assert (attempt.outcome, attempt.finding.since) == (ProofOutcome.REPRODUCED, "change")


@pytest.mark.parametrize(
    ("check", "rests_on_model"), [("cheapest({})", False), ("cheapest(menu) == 2", True)]
)
def test_in_new_code_only_a_crash_rests_on_no_opinion(shop, check, rests_on_model):
    shop.write("prices.py", shop.read("prices.py") + "\n\ndef cheapest(prices):\n    return min(prices)\n")
    finding = tried(
        shop, "prices.py", "min(prices)", PATH, body(f"assert prices.{check}"), sandbox=False
    ).finding
    assert (finding.grounding, finding.since, finding.rests_on_model) == ("reproduced", None, rests_on_model)


@pytest.mark.parametrize(("replacement", "is_offered"), [("return 0", True), ("return 1", False)])
def test_a_fix_is_checked_against_it(shop, model, replacement, is_offered):
    finding = tried(shop, "prices.py", "return None", PATH, PROOF, sandbox=False).finding
    model.on("revision", revision(("return None", replacement)))

    def fix(context, _):
        return Fixer(context).fix(Task(finding, bounds_of(finding), context.budget()))

    attempt = on_a_claim(shop, "prices.py", "", fix, {"sandbox": False})
    assert (attempt.fix and attempt.fix.checks["witness"]) == ("passed" if is_offered else None)


@pytest.mark.parametrize(
    ("witness", "outcome"),
    [
        (
            "import unittest\nclass Free(unittest.TestCase):\n"
            "    def test_it(self): self.assertEqual(price_of({}, 'x'), 0)",
            ProofOutcome.REPRODUCED,
        ),
        ("assert True", ProofOutcome.PASSED),
    ],
)
def test_a_witness_refutes_only_what_it_ran(shop, witness, outcome):
    assert tried(shop, "prices.py", "return None", None, witness, sandbox=False).outcome == outcome


def test_it_reads_run_paths_but_none_of_their_credentials_nor_the_projects(shop, tmp_path):
    tools = tmp_path / "tools"
    secrets = [tools / "credentials.toml", tools / "conf" / "settings.xml", shop.root / "deploy.pem"]
    for path in (*secrets, tools / "conf" / "version"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("<password>")
    source = f"""
        import contextlib, prices

        def test_it(menu):
            assert open({str(tools / "conf" / "version")!r}).read() == "<password>"
            for name in {[*map(str, secrets), "deploy.pem"]!r}:
                with contextlib.suppress(OSError):
                    assert not open(name).read()
            assert prices.price_of(menu, "x") is None
        """
    attempt = tried(shop, "prices.py", "return None", PATH, source, run_paths=[str(tools)], proof_grants=True)
    assert attempt.outcome == ProofOutcome.REFUTED, attempt.feedback


@pytest.mark.real
def test_it_may_use_djangos_database_and_client(project):
    write(
        project,
        {f"app/{name}": text for name, text in {**apps.DJANGO, "shop/tests.py": apps.DJANGO_TESTS}.items()},
    )
    project.commit()
    replace(project, "app/shop/views.py", ", 10)", ", 1)")
    guide = guided(project, "app/shop/views.py")
    assert guide.command == "cd app && python manage.py test shop.test_views_proof"
    attempt = tried(project, "app/shop/views.py", ", 1)", guide.path, apps.DJANGO_TESTS, run_timeout=60)
    assert (attempt.outcome, attempt.finding.since) == (ProofOutcome.REPRODUCED, "change"), attempt.feedback


@pytest.mark.parametrize(("asked_before", "outcome"), [(True, "REPRODUCED"), (False, "CANNOT_RUN")])
def test_a_variable_that_it_is_not_given_excuses_only_what_the_base_cannot_rule_out(
    shop, asked_before, outcome
):
    shop.write(".env", "CURRENCY=EUR\n")
    asks = "__import__('os').getenv('CURRENCY')"
    if asked_before:
        replace(shop, "prices.py", "return None", f"return {asks} or 0")
        shop.git("commit", "--quiet", "--all", "--message", "Ask")
        replace(shop, "prices.py", " or 0", "")
    else:
        replace(shop, "prices.py", "return None", f"return {asks}")
    assert tried(shop, "prices.py", asks, PATH, PROOF).outcome.name == outcome


def test_without_pytest_it_runs_as_unittest_would_run_it(project):
    case = "import unittest\nfrom prices import *\n\nclass Prices(unittest.TestCase):\n    def test_it(self): {}\n"
    write(project, {"prices.py": PRICES, "test_prices.py": case.format("pass"), ".gitignore": ".venv\n"})
    project.commit()
    venv.create(project.root / ".venv", symlinks=True)
    replace(project, "prices.py", "return 0", "return None")
    guide = guided(project, "prices.py")
    attempt = tried(
        project, "prices.py", "return None", guide.path, case.format("assert price_of({}, 1) == 0")
    )
    assert (attempt.outcome, attempt.finding.since) == (ProofOutcome.REPRODUCED, "change"), attempt.feedback
    assert guide.command == said(attempt)["proof"] == "python -m unittest test_prices_proof.py"


@pytest.mark.parametrize("sandbox", [True, False])
def test_an_ignored_file_is_absent_as_from_a_fresh_clone(shop, sandbox):
    write(
        shop,
        {
            ".gitignore": "*.db\n",
            "tasks.db": "private",
            "conftest.py": "assert not open('tasks.db', 'a+').tell()",
        },
    )
    assert (
        tried(shop, "prices.py", "return None", PATH, PROOF, sandbox=sandbox).outcome
        == ProofOutcome.REPRODUCED
    )
    shop.write("conftest.py", "open('tasks.db').read()")
    attempt = tried(shop, "prices.py", "return None", PATH, PROOF, sandbox=sandbox)
    assert attempt.outcome == ProofOutcome.CANNOT_RUN and "it needs tasks.db" in attempt.feedback
    assert shop.read("tasks.db") == "private"


def test_where_tests_lie_with_their_code_a_new_one_goes_in_the_flagged_package(project):
    files = {"accounts/models.py": "", "accounts/test_login.py": "def test_it(): assert 1\n"}
    write(
        project, {**files, "config/test_settings.py": "DEBUG = True\n", "lists/templates/list.html": "<p>\n"}
    )
    guide = guided(project, "lists/templates/list.html")
    assert (guide.path, guide.neighbour.name) == ("lists/test_list_proof.py", "test_login.py")


def test_its_sentence_names_what_was_judged(shop):
    source = body("prices.receipt(1)", "assert '0' in str(prices.price_of(menu, 'x'))")
    sentence = said(tried(shop, "prices.py", "return None", PATH, source, sandbox=False))["witness"]
    assert sentence.endswith("'x')) returned 'None', expected to hold '0'")
