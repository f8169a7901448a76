"""`test-command`, with a shell script for a test tool."""

import pytest

from reflect_lsp.execution.proof_files import ProofOutcome
from reflect_lsp.languages.running.command import JUnit
from tests.changes.samples import found, replace, write
from tests.execution.claims import guided, said, tried

FILES = {
    "lib/price.sh": 'discount() {\n  [ "$1" -ge 100 ] && echo 10 || echo 0\n}\n',
    "test/test_helper.sh": ". lib/price.sh\n",
    "test/price_test.sh": '. test/test_helper.sh\n[ "$(discount 5)" = 0 ] || { echo "expected 0"; exit 1; }\n',
    "check": '[ $# = 0 ] && set -- test/*_test.sh\nfor file; do sh "$file" || exit 1; done\n',
}
PROOF = '. test/test_helper.sh\n[ "$(discount 100)" = 10 ] || { echo "expected 10"; exit 1; }\n'


@pytest.fixture
def shop(project):
    write(project, FILES)
    project.commit()
    return project


def test_with_no_junit_xml_the_exit_status_decides(shop):
    review = ("--diff", "HEAD", "--run", "--test-command", "sh check {files}")
    replace(shop, "lib/price.sh", "-ge 100", "-ge 5")
    run = shop.review(*review)
    assert (run.code, found(run)) == (1, [("lib/price.sh", "failing-test")])
    assert "exit code 1: expected 0" in run.json["findings"][0]["message"]
    shop.commit()
    replace(shop, "lib/price.sh", "-ge 5", "-ge 4")
    run = shop.review(*review)
    assert (run.code, run.json["findings"]) == (3, [])


@pytest.mark.parametrize("command", ["sh check {files}", 'sh check "{files}"', "sh check"])
def test_a_models_test_runs_under_a_name_that_a_shell_would_act_on(shop, command):
    replace(shop, "lib/price.sh", "-ge", "-gt")
    attempt = tried(
        shop, "lib/price.sh", "-gt", "test/it's $(exit 9) {junit}_test.sh", PROOF, test_command=command
    )
    assert (attempt.outcome, attempt.finding.since) == (ProofOutcome.REPRODUCED, "change"), attempt.feedback
    assert said(attempt)["proof"].startswith("sh check")


@pytest.mark.parametrize(
    ("source", "outcome"),
    [("exit 1", "PROVES_NOTHING"), ("grep -q -- -ge 'lib/price.sh'", "PROVES_NOTHING"), ("true", "PASSED")],
)
def test_what_it_cannot_see_refutes_nothing_and_the_base_decides(shop, source, outcome):
    replace(shop, "lib/price.sh", "-ge", "-gt")
    attempt = tried(shop, "lib/price.sh", "-gt", "test/a_test.sh", source, test_command="sh check {files}")
    assert (attempt.outcome.name, attempt.finding.grounding) == (outcome, "unverified")


def test_the_author_is_told_how_tests_are_written_or_what_to_set(shop):
    assert "`test-command`" in guided(shop, "lib/price.sh").reason
    guide = guided(shop, "lib/price.sh", test_command="sh check {files}")
    assert (guide.command, guide.neighbour) == (
        "sh check test/price_proof_test.sh",
        shop.root / "test/price_test.sh",
    )
    assert guide.fixtures == (shop.root / "test/test_helper.sh",)


def test_a_toolchain_in_the_home_folder_is_found_under_run_paths(shop, tmp_path, monkeypatch):
    program = tmp_path / "me/.tools/bin/checker"
    program.parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\n[ -d "$HOME/.tools/bin" ] && exec sh check\n')
    program.chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    review = ("lib/price.sh", "--run", "--test-command", "checker")
    assert "`--run-paths`" in shop.review(*review).json["failures"][0]["message"]
    assert found(shop.review(*review, "--run-paths", "~/.tools")) == []
    assert (
        "all of your home folder" in shop.review(*review, "--run-paths", "~").json["failures"][0]["message"]
    )


def test_junit_xml_names_each_test_and_its_frames(tmp_path):
    (tmp_path / "report.xml").write_text(
        '<testsuite><testcase classname="shop.PriceTest" name="last">'
        '<error type="java.lang.IllegalStateException" message="empty">'
        "at shop.Price.last(Price.java:7)\nat java.util.List.get(List.java:3)\nat shop.PriceTest.last(PriceTest.java:9)"
        '</error></testcase><testcase classname="shop.PriceTest" name="first">'
        '<failure type="org.opentest4j.AssertionFailedError" message="expected: 1"/></testcase></testsuite>'
    )
    (tmp_path / "broken.xml").write_text("<testsuite><testcase")
    main, test = "src/main/java/shop/Price.java", "src/test/java/shop/PriceTest.java"
    reports = JUnit("./", [main, test]).reports(map(str, tmp_path.iterdir()))
    assert [(r.name, r.error, r.message, r.frames) for r in reports] == [
        (f"{test}::last", "IllegalStateException", "empty", ((main, 7), (test, 9))),
        (f"{test}::first", "", "expected: 1", ()),
    ]
