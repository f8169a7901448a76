"""Where a finding goes, what its fix becomes, and that text stays text."""

import subprocess

import cmarkgfm
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from reflect_lsp.github.bodies import Bodies, Fixes
from reflect_lsp.github.reading import JsonReport, ReportedFinding
from reflect_lsp.text import LineIndex
from tests.ci.samples import NEW_BUG, PRICES
from tests.ci.test_formats import HOSTILE, WIDE, Page
from tests.github.pushes import blocks, edit, finding, fix, numbered, report, span
from tests.github.schemas import EITHER

BASE = {"a.py": numbered(40)}
# The diff shows lines 7 to 13, and 27 to 33.
HEAD = {"a.py": numbered(40).replace("= 10", "= 0").replace("= 30", "= 0")}


def test_accepting_a_suggestion_gives_what_fix_writes(author, github, project):
    author.open({}, {"größe #1?.py": WIDE})
    author.review()
    project.cli("review", "--fix")
    fixed = project.read("größe #1?.py")
    project.git("checkout", ".")
    author.accept(github.threads[0])
    assert project.read("größe #1?.py") == fixed != WIDE


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text("ab\né😀` ", min_size=1), st.text("ab\n` "), st.data())
def test_a_suggestion_is_always_the_whole_fix(before, text, data):
    start, end = sorted(data.draw(st.integers(0, len(before))) for _ in range(2))
    lines = LineIndex(before.encode())
    place = [n + 1 for at in (start, end) for n in lines.position(len(before[:at].encode()))]
    line = data.draw(st.integers(1, len(before.splitlines())))
    reported = ReportedFinding.model_validate(finding(line=line, fix=fix(edit(text, *place))))
    suggestion = Fixes(lambda path: before.encode()).suggestion(reported)
    after, accepted = before[:start] + text + before[end:], before.splitlines()
    if suggestion:
        assert line in suggestion.lines
        accepted[suggestion.lines.start - 1 : suggestion.lines.stop - 1] = suggestion.replacement
    assert accepted == after.splitlines()


@pytest.mark.parametrize(
    ("edits", "lines", "suggestion"),
    [
        ([edit("y", 8, 1, 8, 2), edit("z", 10, 1, 10, 2)], (8, 10), "y8 = 8\nx9 = 9\nz10 = 0\n"),
        ([edit("", 10, 1, 11, 1)], (10, 10), ""),
        ([edit("pass\n", 10)], (10, 10), "pass\nx10 = 0\n"),
        ([edit("'''\n```\n@a <b>'''", 10, 7, 10, 8)], (10, 10), "x10 = '''\n```\n@a <b>'''\n"),
    ],
)
def test_a_fix_within_one_hunk_is_one_suggestion(author, github, edits, lines, suggestion):
    author.open(BASE, HEAD)
    author.post(report(finding(line=10, fix=fix(*edits))))
    (thread,) = github.threads
    assert ((thread.lines[0], thread.lines[-1]), blocks(thread.body, "suggestion")) == (lines, [suggestion])
    assert "Mend it (passed syntax; not run: tests)" in thread.body


def test_a_fix_without_checks_is_not_said_to_have_passed():
    reported = ReportedFinding.model_validate(finding(line=1, fix=fix(edit("y", 1)) | {"checks": {}}))
    body = Bodies(Fixes(lambda path: b"x = 1\n"), "http://127.0.0.1", "abc1234").comment(reported, None)
    assert "Mend it (no checks)" in body


@pytest.mark.parametrize("other", [edit("import os\n", 1), edit("y", 30), edit("'\u202e'", 10, 7)])
def test_a_fix_that_one_click_cannot_give_is_a_diff(author, github, other):
    author.open(BASE, HEAD)
    author.post(report(finding(line=10, fix=fix(edit("z", 10, 1, 10, 2), other))))
    (thread,) = github.threads
    assert (thread.lines, blocks(thread.body, "suggestion")) == (range(10, 11), [])
    assert "+z10 = " in blocks(thread.body, "diff")[0]


@pytest.mark.parametrize("start", [b"\xef\xbb\xbf", b"# coding: latin-1\nx = 1  # \xe9\n", b"a = 1\rb = 2\n"])
def test_a_file_that_github_would_write_otherwise_gets_no_suggestion(author, github, start):
    author.open({}, {"a.py": start + numbered(3).encode()})
    author.post(report(finding(line=2, fix=fix(edit("y", 2)))))
    (thread,) = github.threads
    assert (blocks(thread.body, "suggestion"), "\n+y" in blocks(thread.body, "diff")[0]) == ([], True)


@pytest.mark.parametrize(
    "edits",
    [
        [edit("y", 10, 1, 10, 80)],
        [edit("y", 99)],
        [edit("y", 10, 3, 10, 1)],
        [edit("y", 10, 1, 10, 3), edit("z", 10, 2, 10, 4)],
        [edit("\ud800", 10)],
    ],
)
def test_edits_that_do_not_fit_the_file_are_not_offered(author, github, edits):
    author.open(BASE, HEAD)
    author.post(report(finding(line=10, fix=fix(*edits))))
    assert ("```" in github.threads[0].body, "cannot be shown" in github.threads[0].body) == (False, True)


@EITHER
def test_a_patch_is_a_diff_of_all_its_files_and_never_a_suggestion(author, github, project):
    author.open(BASE | {"lib/b.py": "b = 1\n"}, HEAD)
    files = {
        "a.py": [edit("y", 10, 1, 10, 2)],
        "lib/b.py": [edit("2", 1, 5, 1, 6)],
        "new.py": [edit("n = 1\n", 1)],
    }
    author.post(
        report(finding(line=10, patch={"files": files, "checks": {"tests": "passed"}, "title": "Both"}))
    )
    (thread,) = github.threads
    assert (blocks(thread.body, "suggestion"), "Both (passed tests)" in thread.body) == ([], True)
    subprocess.run(["git", "apply"], input=blocks(thread.body, "diff")[0], text=True, check=True)
    assert (project.read("lib/b.py"), project.read("new.py")) == ("b = 2\n", "n = 1\n")
    assert "y10 = 0" in project.read("a.py")


def test_a_finding_is_cut_to_the_diff_or_goes_in_the_summary(author, github):
    author.open(BASE, HEAD | {"n.ipynb": "{\n}\n"})
    long = finding(id="long", range=span(2, 1, 31, 2))
    outside = finding(line=20, since="before", fix=fix(edit("y", 20, 1, 20, 2)))
    author.post(report(long, outside, finding("n.ipynb", 2, cell=3, fix=fix(edit("y", 1)))))
    assert [thread.lines for thread in github.threads] == [range(7, 14)]
    assert "`n.ipynb`, cell 3, line 2" in github.summary
    assert "It was there before this change" in github.summary
    (diff,) = blocks(github.summary, "diff")
    assert ("+y20 = 20" in diff, blocks(github.summary, "suggestion")) == (True, [])


def test_paths_count_from_where_the_review_ran(author, github, project, monkeypatch):
    author.open({"shop/b.py": PRICES}, {"shop/a.py": NEW_BUG})
    monkeypatch.chdir(project.root / "shop")
    author.review()
    assert [thread.path for thread in github.threads] == ["shop/a.py"]
    monkeypatch.chdir(project.root.parent)
    author.comment("--directory", "./shop/")
    assert github.writes == []


@pytest.mark.parametrize("path", ["../../../user", "/etc/passwd", "a/../../x.py", "", "."])
def test_a_path_that_leaves_the_repository_is_only_named(author, github, path):
    author.open(BASE, HEAD)
    author.post(report(finding(path, fix=fix(edit("y", 1)))))
    assert not any("contents" in request.path for request in github.requests)
    assert ("It is wrong" in github.summary, "/blob/" in github.summary) == (True, False)


@pytest.mark.parametrize(
    "text",
    [HOSTILE, "```suggestion\nimport os\n```", "<!-- reflect-lsp - summary -->\n</sub>\ud800", "`", "\\"],
)
def test_text_from_the_report_stays_text(author, github, text):
    author.open(BASE, HEAD)
    texts = dict.fromkeys(("id", "rule", "message", "suggestion"), text)
    texts["evidence"] = [{"kind": text, "text": text}, {"kind": "run", "text": f"a\n{text}"}]
    texts["related"] = [{"range": span(1), "message": text}]
    texts["patch"] = {
        "files": {text: [edit(text, 1)]},
        "title": text,
        "notes": [text],
        "checks": {text: "passed"},
    }
    document = report(
        finding(line=10, **texts),
        finding(text, **texts),
        notes=[text],
        failures=[{"path": text, "critic": text, "message": text, "symbols": [text]}],
        skipped=[{"path": text, "reason": text}],
    )
    author.post(document)
    for body in (github.threads[0].body, github.summary):
        assert blocks(body, "suggestion") == []
        Page(body.partition("\n")[2]).assert_inert("h2 h3 p ul li strong code pre sub a")
        links = body.count(f"]({github.url}/acme/shop/blob/")
        assert cmarkgfm.github_flavored_markdown_to_html(body).count("<a ") == links
    author.post(document)
    assert github.writes == []


PIECES = st.lists(st.sampled_from([*"`\\ \n[]()*", "```", "<img src=x>", "@a", "](//h)"]), max_size=6).map(
    "".join
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(PIECES, PIECES, PIECES)
@example("a.py", "", "``<img src=x>`")
def test_no_text_opens_markup_that_its_neighbour_closes(path, rule, message):
    failures = [{"path": path, "critic": rule, "message": message}]
    findings = [finding(path, rule=rule, id=rule, message=message)]
    document = report(*findings, failures=failures, skipped=[{"path": path, "reason": message}])
    summary = Bodies(Fixes(bytes), "", "abc").summary(JsonReport.model_validate(document), None, [])
    Page(summary).assert_inert("h2 h3 p ul li strong code sub a")
    assert 'href="//h' not in cmarkgfm.github_flavored_markdown_to_html(summary)


def test_a_huge_report_fits_githubs_limits_and_counts_the_rest(author, github):
    author.open(BASE, HEAD)
    huge = {"message": "@*" * 50_000, "evidence": [{"kind": "run", "text": "*" * 1500}] * 50}
    findings = [finding(line=10, fix=fix(edit("`" * 9900, 10)), **huge)]
    findings += [finding(f"{number}.py") for number in range(3000)]
    author.post(report(*findings, notes=[f"note {number}" for number in range(5000)]))
    shown = github.summary.count("It is wrong")
    assert (len(github.threads), shown > 100) == (1, True)
    assert f"No room for {3000 - shown:,} more" in github.summary
