"""What a series of pushes leaves on a pull request."""

import os

import pytest

from tests.ci.samples import CALLER, NEW_BUG, PRICES, PRICES_WITH_TAX
from tests.github.pushes import blocks, edit, finding, fix, numbered, report
from tests.github.schemas import EITHER, published
from tests.github.server import Comment, Thread

FILE = {"a.py": numbered(9)}


@EITHER
def test_three_pushes_give_one_comment_no_duplicate_and_a_resolved_thread(author, github):
    author.open({"a.py": PRICES}, {"a.py": f"{PRICES}\n\n{NEW_BUG}"})
    assert author.review().out == (
        "1 finding (1 major) in 1 file. 1 new comment, 0 threads resolved; summary posted.\n"
    )
    (thread,) = github.threads
    assert (thread.path, thread.lines[0], "mutable-default" in thread.body) == ("a.py", 5, True)
    (suggestion,) = blocks(thread.body, "suggestion")

    author.review()
    assert github.writes == []
    author.push({"a.py": f'"""Prices."""\n\n\n{PRICES}\n\n{NEW_BUG}'})
    author.review()
    assert (len(github.writes), github.head in github.summary, thread.is_resolved) == (1, True, False)

    author.push({"a.py": f'"""Prices."""\n\n\n{PRICES}\n\n{suggestion}    seen[1] = 2\n    return seen\n'})
    assert "1 thread resolved" in author.review().out
    assert (len(github.reviews), github.threads, thread.is_resolved) == (1, [thread], True)
    assert f"No longer reported** as of {github.head}" in thread.body
    assert blocks(thread.body, "suggestion") == []
    assert "**No findings in 1 file.**" in github.summary
    author.review()
    assert github.writes == []


@pytest.mark.real
@pytest.mark.xdist_group("schemas")
def test_the_published_schemas_refuse_wrong_requests():
    path, check = "/repos/a/b/pulls/7/reviews", published().check
    comment = {"path": "a.py", "body": "b", "line": 1}
    assert check("POST", path, {}, {"event": "COMMENT", "comments": [comment]}) == []
    for body in ({"event": "SHOUT"}, {"comments": [{"line": 1}]}, {"comments": [comment | {"startLine": 1}]}):
        assert check("POST", path, {}, body)
    assert check("GET", path, {"size": "1"}, {})
    assert check("DELETE", path, {}, {})


def test_a_broken_caller_outside_the_diff_is_in_the_summary(author, github):
    author.open({"prices.py": PRICES, "cart.py": CALLER}, {"prices.py": PRICES_WITH_TAX})
    author.review()
    assert github.reviews == []
    assert f"[`cart.py:5`]({github.url}/acme/shop/blob/{github.head}/cart.py#L5)" in github.summary
    assert github.summary.partition("### Other findings")[2].count("`tax`") == 1


@EITHER
def test_a_finding_that_returns_reopens_its_thread(author, github):
    author.open({}, FILE)
    author.post(report(finding()))
    (thread,) = github.threads
    first = thread.body
    author.post(report())
    assert "1 reopened" in author.post(report(finding())).out
    assert (github.threads, thread.is_resolved, thread.body) == ([thread], False, first)


def test_a_persons_choice_to_resolve_or_reopen_stands(author, github):
    author.open({}, FILE)
    author.post(report(finding()))
    (thread,) = github.threads
    thread.is_resolved = True
    author.post(report(finding()))
    assert github.writes == []
    author.post(report())
    thread.is_resolved = False
    author.post(report())
    assert github.writes == []


@pytest.mark.parametrize(
    ("later", "says"),
    [
        (report(status="incomplete", failures=[{"critic": "ty", "message": "it crashed"}]), "ty: it crashed"),
        (report(status="incomplete"), "Incomplete review. No findings in 1 file so far."),
        (report(skipped=[{"path": "a.py", "reason": "is excluded"}]), "- `a.py`: is excluded"),
        (report(finding(line=5, rule="syntax-error")), "syntax-error"),
    ],
)
def test_a_finding_that_was_not_looked_for_is_not_called_fixed(author, github, later, says):
    author.open({}, FILE)
    author.post(report(finding()))
    author.post(later)
    assert (github.threads[0].is_resolved, "No longer" in github.threads[0].body) == (False, False)
    assert says in github.summary


def test_a_token_that_cannot_resolve_still_marks_the_comment(author, github):
    author.open({}, FILE)
    author.post(report(finding()))
    (thread,) = github.threads
    github.may_write = {"pull-requests"}
    assert "needs `contents: write`" in author.post(report()).err
    assert (thread.is_resolved, "No findings" in github.summary) == (False, True)
    github.may_write.add("contents")
    author.post(report())
    assert (thread.is_resolved, thread.body.count("No longer reported")) == (True, 1)
    github.may_write = {"pull-requests"}
    author.post(report(finding()))
    assert "It is wrong" in github.summary


def test_a_comment_follows_its_finding_and_keeps_no_stale_suggestion(author, github):
    author.open({}, FILE)
    author.post(report(finding(grounding="unverified", fix=fix(edit("y", 1, 1, 1, 2)))))
    (thread,) = github.threads
    assert ("**Major, unverified**" in thread.body, blocks(thread.body, "suggestion")) == (True, ["y1 = 1\n"])
    author.post(report(finding(grounding="reproduced", since="change", fix=fix(edit("y", 2, 1, 2, 2)))))
    assert ("unverified" in thread.body, "This change brought it in" in thread.body) == (False, True)
    assert (blocks(thread.body, "suggestion"), "+y2 = 2" in blocks(thread.body, "diff")[0]) == ([], True)
    assert github.threads == [thread]


def test_a_copied_marker_neither_hides_a_finding_nor_takes_the_summary(author, github):
    author.open({}, FILE)
    author.post(report(finding()))
    github.threads[0].is_ours = github.comments[0].is_ours = False
    author.post(report(finding()))
    assert (len(github.threads), len(github.comments)) == (2, 2)
    author.post(report())
    assert [thread.is_resolved for thread in github.threads] == [False, True]


def test_named_reviews_leave_each_other_alone(author, github):
    author.open({}, FILE)
    author.post(report(finding()), "--name", "services/shop")
    author.post(report(), "--name", "services")
    author.post(report())
    assert (github.threads[0].is_resolved, len(github.comments)) == (False, 3)


@pytest.mark.parametrize(
    ("variables", "flags"),
    [
        ({"GITHUB_WORKFLOW_REF": "acme/shop/.github/workflows/other.yml@refs/pull/7/merge"}, []),
        ({"GITHUB_JOB": "frontend"}, []),
        ({}, ["--directory", "web"]),
        ({}, ["--part", "web --> app\ndocs"]),
    ],
)
def test_so_do_reviews_without_a_name(author, github, monkeypatch, variables, flags):
    monkeypatch.setenv("GITHUB_WORKFLOW_REF", "acme/shop/.github/workflows/review.yml@refs/pull/7/merge")
    monkeypatch.setenv("GITHUB_JOB", "backend")
    author.open({}, FILE)
    author.post(report(finding()))
    with monkeypatch.context() as other:
        for name, value in variables.items():
            other.setenv(name, value)
        for _ in range(2):
            author.post(report(), *flags)
    assert (github.threads[0].is_resolved, len(github.comments)) == (False, 2)
    author.post(report())
    assert (github.threads[0].is_resolved, len(github.comments)) == (True, 2)


def test_a_report_of_uncommitted_edits_is_not_posted(author, github):
    author.open({}, FILE | {"other.py": ""})
    author.project.write("other.py", "x = 1\n")
    (name,) = FILE
    os.utime(author.project.root / name, (1, 1))
    author.post(report(finding()))
    author.project.write(name, f"import os\n{FILE[name]}")
    assert f"{name} has uncommitted edits" in author.post(report(finding()), code=2).err
    assert github.requests == []


def test_writes_are_a_second_apart(author, github, pauses):
    author.open({}, FILE)
    author.post(report(finding()))
    assert pauses == [1]
    author.post(report())
    assert pauses == [1, 1, 1]


def test_shards_make_one_review_and_a_missing_one_resolves_nothing(author, github):
    author.open({}, FILE | {"b.py": "b = 1\n"})
    author.post(report(finding("b.py"), ran={"tests": 2, "cached": 1000}))
    other = author.report.rename(author.report.with_name("other.json"))
    author.post(report(finding(), ran={"tests": 10, "cached": 340}), other, "--shards=2")
    assert "2 findings (2 major) in 2 files" in github.summary
    assert "Ran 12 tests; 1,340 more had a cached result." in github.summary
    author.post(report(finding()), "--shards=2")
    assert "1 of 2 reports did not arrive" in github.summary
    assert [thread.is_resolved for thread in github.threads] == [False, False]


@EITHER
def test_every_page_of_files_threads_and_comments_is_read(author, github):
    names = [f"{letter}.py" for letter in "abcde"]
    author.open({}, dict.fromkeys(names, "x = 1\n"))
    github.page_size = 2
    github.comments += [Comment("Nice", False) for _ in range(5)]
    github.threads += [Thread("Why?", False, "a.py", github.head) for _ in range(3)]
    document = report(*map(finding, names))
    author.post(document)
    assert [thread.path for thread in github.threads[3:]] == names
    author.post(document)
    assert github.writes == []


def test_only_the_worst_fifty_get_threads_however_often_it_runs(author, github):
    author.open({}, {"a.py": numbered(52)})
    findings = [finding(severity="minor"), *(finding(line=line, lead=line == 2) for line in range(2, 53))]
    author.post(report(*findings))
    assert [thread.lines[0] for thread in github.threads] == list(range(3, 53))
    assert github.summary.partition("### Other findings")[2].count("It is wrong") == 2
    author.post(report(*findings))
    assert github.writes == []
