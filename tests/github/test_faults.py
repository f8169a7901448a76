"""Wrong input, a head that moves, tokens that cannot write, and a GitHub that fails."""

import json
import sys
import time

import pytest

from tests.github.pushes import finding, numbered, report, trigger
from tests.github.schemas import EITHER
from tests.support.model import Http

BUG = report(finding())
REVIEW = "POST .*/reviews"


@pytest.fixture(autouse=True)
def _opened(author):
    author.open({}, {"a.py": numbered(3)})


@pytest.mark.parametrize(
    ("pattern", "answer", "seconds"),
    [
        (REVIEW, Http(403, {"message": "Slow down"}, {"Retry-After": 7}), 7),
        (REVIEW, Http(403, {"message": "You have exceeded a secondary rate limit"}), 60),
        ("files", Http(429, b"", {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 1}), 1),
        ("reviewThreads", Http(200, {"errors": [{"type": "RATE_LIMITED", "message": "No"}]}), 60),
    ],
)
def test_a_rate_limit_is_waited_for(author, github, pauses, pattern, answer, seconds):
    github.once(pattern, answer)
    assert f"waiting {seconds} s" in author.post(BUG).err
    assert (sorted(pauses, reverse=True), len(github.threads), len(github.comments)) == ([seconds, 1], 1, 1)


def test_a_long_rate_limit_fails_at_once(author, github, pauses):
    headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 3000}
    github.once(REVIEW, Http(403, {"message": "API rate limit exceeded"}, headers))
    assert "rate limit lasts another" in author.post(BUG, code=3).err
    assert pauses == []


@pytest.mark.parametrize("pattern", [REVIEW, "POST .*/comments"])
def test_a_write_whose_answer_is_lost_is_not_repeated(author, github, pattern):
    github.once(pattern, lambda answer: Http(502, b"<html>"))
    author.post(BUG)
    assert (len(github.threads), len(github.comments)) == (1, 1)


def test_an_outage_fails_the_step(author, github):
    for _ in range(3):
        github.once("", Http(503, b""))
    assert "not fully posted: GitHub answered 503" in author.post(BUG, code=3).err


@pytest.mark.parametrize("pattern", ["GET", "reviewThreads"])
@pytest.mark.parametrize("body", [b"<html>Sign in</html>", {}, {"data": {"repository": None}}])
def test_an_answer_from_something_else_is_named(author, github, pattern, body):
    github.once(pattern, Http(200, body))
    assert "check GITHUB_API_URL" in author.post(BUG, code=3).err


def test_a_refused_review_loses_no_finding(author, github):
    github.once(REVIEW, Http(422, {"message": "Unprocessable Entity", "errors": ["Diff is too large"]}))
    assert "Diff is too large" in author.post(BUG).err
    assert (github.threads, "It is wrong" in github.summary) == ([], True)


def test_a_report_of_an_earlier_push_writes_nothing(author, github, project):
    reviewed = github.head
    project.commit()
    assert f"the report is of {reviewed[:7]}, and the pull request is at" in author.post(BUG).out
    trigger(github)
    assert "the pull request is at" in author.post(BUG, "--commit", reviewed, code=3).err
    assert (github.reviews, github.comments) == ([], [])


def test_a_push_during_the_run_writes_nothing(author, github, project):
    github.once("files", lambda answer: project.commit() or answer)
    assert author.post(BUG).out.startswith("Nothing is posted")
    assert github.writes == []


def test_a_checkout_of_the_merge_commit_is_refused(author, github, project, monkeypatch):
    project.commit()
    monkeypatch.setenv("GITHUB_REF", "refs/pull/7/merge")
    monkeypatch.setenv("GITHUB_SHA", github.head)
    assert "GitHub's merge commit" in author.post(BUG, code=2).err


def test_a_read_only_token_is_expected_in_a_fork_and_a_mistake_elsewhere(author, github):
    github.may_write = set()
    assert "needs `pull-requests: write`" in author.post(BUG, code=2).err
    github.source = "ada/shop"
    run = author.post(BUG)
    assert (run.out, "read-only token" in run.err) == (
        "Nothing is posted. 1 finding (1 major) in 1 file.\n",
        True,
    )


@EITHER
def test_a_later_workflow_finds_a_forks_pull_request_by_its_branch(author, github, project):
    github.source = "ada/shop"
    run = {"head_sha": github.head, "head_branch": "work", "head_repository": {"owner": {"login": "ada"}}}
    trigger(github, {"workflow_run": run | {"pull_requests": []}})
    author.post(BUG)
    assert len(github.threads) == 1
    github.may_write = set()
    author.post(report(), code=2)
    project.commit()
    assert "no open pull request is at" in author.post(report()).out


def test_outside_actions_flags_and_the_checkout_name_the_target(author, github, monkeypatch):
    for name in ("GITHUB_EVENT_PATH", "GITHUB_REPOSITORY", "GITHUB_TOKEN"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("GH_TOKEN", f"{github.environment['GITHUB_TOKEN']}\n")
    assert "--pull-request" in author.post(BUG, "--repository=acme/shop", code=2).err
    assert (
        "Check the repository" in author.post(BUG, "--repository=acme/shop", "--pull-request=8", code=2).err
    )
    author.post(BUG, "--repository=acme/shop", "--pull-request=7")
    assert len(github.threads) == 1


def test_the_graphql_address_follows_from_an_enterprise_servers(author, github, monkeypatch):
    monkeypatch.delenv("GITHUB_GRAPHQL_URL")
    author.post(BUG, code=3)
    assert github.requests[-1].path == "/api/graphql"


@pytest.mark.parametrize(
    ("name", "value", "says"),
    [
        ("GITHUB_TOKEN", "", "set GITHUB_TOKEN"),
        ("GITHUB_TOKEN", "secret\nsecret", "a line break"),
        ("GITHUB_TOKEN", "secret", "does not accept the token"),
        ("GITHUB_REPOSITORY", "acme/..", "OWNER/NAME"),
        ("GITHUB_API_URL", "127.0.0.1", "starts with https://"),
        ("GITHUB_EVENT_PATH", "nowhere.json", "cannot be read"),
    ],
)
def test_a_wrong_variable_is_named(author, monkeypatch, name, value, says):
    monkeypatch.setenv(name, value)
    error = author.post(BUG, code=2).err
    assert (says in error, "secret" in error) == (True, False)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "is not JSON"),
        ("[" * 100_000, "is not JSON"),
        ("[]", "not an object"),
        ({"version": "2.1.0", "runs": []}, "version"),
        (report(finding(line=0)), "findings.0.range.start.line"),
        (report(hidden={"\n::error::{0.real}": 1}), "hidden"),
        (report(reviewed=[{"path": "a.py", "by": ["`" * 100]}]), "reviewed.0.by"),
        (report(ran={"tests": -1}), "ran.tests"),
        (report(status="dry-run", estimate={}), "--dry-run"),
        (report(fixed=[finding()]), "--fix"),
    ],
    ids=range(10),
)
def test_what_is_no_report_is_refused_before_any_request(author, github, content, says):
    author.report.write_text(content if isinstance(content, str) else json.dumps(content))
    error = author.comment(code=2).err
    assert (says in error, error.count("\n"), github.requests) == (True, 1, [])


def test_a_report_past_the_limit_is_refused(author):
    with author.report.open("wb") as file:
        file.truncate(50_000_001)
    assert "limit of 50 MB" in author.comment(code=2).err


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_a_report_as_powershell_saves_it_is_read(author, github, encoding):
    text = json.dumps(report(finding(message="Größe")), indent=2, ensure_ascii=False)
    author.report.write_text(text, encoding, newline="\r\n")
    author.comment()
    assert "Größe" in github.threads[0].body


def test_without_the_extra_it_says_how_to_get_it(author, monkeypatch):
    monkeypatch.setitem(sys.modules, "githubkit", None)
    assert "pip install '.[github]'" in author.post(BUG, code=2).err
