"""What a finding gets in a language that has no tools: an id, a fix, a dismissal and an ignore comment."""

import pytest

from reflect_lsp.critique.dismissals import ignore_edit, is_ignored
from reflect_lsp.text import Span
from tests.languages.test_outlines import snapshot_of
from tests.support.model import claim, revision

JAVA = """package shop;

import java.util.List;

class Cart {
    int total(List<Integer> prices) {
        int sum = 0;
        for (int i = 1; i < prices.size(); i++) {
            sum += prices.get(i);
        }
        return sum;
    }
}
"""
PAGE = "{% if a < b %}\n  <p>{{ user.bio|safe }}</p>\n{% endif %}\n"
FAULTS = {
    "Cart.java": (JAVA, "Cart.total", "int i = 1", "int i = 0", "passed"),
    "page.html": (PAGE, "<module>", "user.bio|safe", "user.bio", "not-run"),
    "Dockerfile": ("FROM debian\nUSER root\nCMD serve\n", "<module>", "USER root", "USER shop", "not-run"),
    "compose.yml": (
        "services:\n  db:\n    image: {{ image }}\n    privileged: true\n",
        "services.db",
        "privileged: true",
        "security_opt:\n      - no-new-privileges",
        "passed",
    ),
}


def flagged(snapshot):
    return Span(at := snapshot.data.index(b"BAD"), at + 3)


def flag(model, name, symbol, quote):
    def critique(request):
        return {"findings": [claim(symbol, quote, path=name)] if quote in request.user else []}

    model.on("critique", critique)


@pytest.mark.parametrize("name", FAULTS)
def test_a_claim_becomes_a_finding_with_a_checked_fix(project, model, name):
    text, symbol, wrong, right, syntax = FAULTS[name]
    project.write(name, text)
    flag(model, name, symbol, wrong)
    model.on("revision", revision((wrong, right)))
    (finding,) = project.review(name, "--suggest").json["findings"]
    checks = finding["fix"]["checks"]
    assert (finding["symbol"], finding["range"]["start"]["line"]) == (
        symbol,
        text[: text.index(wrong)].count("\n") + 1,
    )
    assert [checks[check] for check in ("syntax", "lint", "types")] == [syntax, "not-run", "not-run"]
    assert "Python" not in model.asked("revision")[0].system
    assert project.refine(name, "--write").code == 0
    assert project.read(name) == text.replace(wrong, right)


@pytest.mark.parametrize("name", FAULTS)
def test_an_id_and_a_dismissal_outlast_lines_that_are_added_above(project, model, name):
    text, symbol, wrong, _, _ = FAULTS[name]
    project.write(name, text)
    flag(model, name, symbol, wrong)
    (finding,) = project.review(name).json["findings"]
    mark = "//" if name.endswith("java") else "#"
    project.write(name, "".join(f"{mark} Remark number {n}\n\n" for n in range(60)) + text)
    assert [again["id"] for again in project.review(name).json["findings"]] == [finding["id"]]
    assert project.cli("dismiss", finding["id"]).code == 0
    project.write(name, text)
    assert project.review(name).json["hidden"] == {"dismissed": 1}


def test_a_fix_may_add_an_import_and_may_not_break_the_syntax_or_edit_other_lines(project, model):
    project.write("Cart.java", JAVA)
    flag(model, "Cart.java", "Cart.total", "prices.get(i);")
    right = ("prices.get(i);", "Objects.requireNonNull(prices.get(i));")
    model.on(
        "revision",
        revision(("prices.get(i);", "prices.get(i;")),
        revision(right, ("return sum;", "return 0;")),
        revision(right, imports=["import java.util.Objects;"]),
    )
    project.refine("Cart.java", "--write")
    assert project.read("Cart.java") == JAVA.replace(*right).replace(
        "List;\n", "List;\nimport java.util.Objects;\n"
    )
    last = model.asked("revision")[-1].user
    assert "does not parse" in last and "which was not flagged" in last


@pytest.mark.parametrize(
    ("name", "text", "ignored"),
    [
        (
            "A.java",
            "class A {\n  int n = f(1,\n    BAD);\n}\n",
            "class A {\n  // @\n  int n = f(1,\n    BAD);\n}\n",
        ),
        ("a.html", "<p\n  a=BAD>\n", "<!-- @ -->\n<p\n  a=BAD>\n"),
        ("a.j2", "a\n  {{ BAD }}\n", "a\n  {# @ #}\n  {{ BAD }}\n"),
        ("a.svelte", "<script>\n  BAD\n</script>\n", "<script>\n  // @\n  BAD\n</script>\n"),
        ("a.sql", "SELECT BAD;\r\n", "-- @\r\nSELECT BAD;\r\n"),
        ("a.css", "a {\n  top: BAD;\n}\n", "a {\n  /* @ */\n  top: BAD;\n}\n"),
        ("a.php", "<?php f(); ?>\n<p>BAD</p>\n", "<?php f(); ?>\n<!-- @ -->\n<p>BAD</p>\n"),
        ("a.yml", "a:\n  run: |\n    b\n    BAD\n", "a:\n  # @\n  run: |\n    b\n    BAD\n"),
        ("a.sh", "cat <<A\nb\nBAD\nA\n", "# @\ncat <<A\nb\nBAD\nA\n"),
        ("Dockerfile.dev", "RUN a \\\n  BAD\n", "# @\nRUN a \\\n  BAD\n"),
        ("a.json", '{"a": "BAD"}\n', None),
        ("a.unheard-of", "BAD\n", None),
    ],
)
def test_an_ignore_comment_is_written_where_it_changes_no_meaning(name, text, ignored):
    before = snapshot_of(name, text)
    edit = ignore_edit(before, flagged(before), "costly")
    assert (edit and before.edited([edit]).text) == (
        ignored and ignored.replace("@", "reflect: ignore[costly]")
    )
    if edit:
        after = before.edited([edit])
        assert is_ignored(after, flagged(after), {"costly"}) and not is_ignored(
            after, flagged(after), {"other"}
        )
        both = after.edited([ignore_edit(after, flagged(after), "other")])
        assert "ignore[costly, other]" in both.text


@pytest.mark.parametrize("comment", ["{# reflect: ignore #}", "<!-- reflect: ignore[logic] -->"])
def test_a_comment_on_the_line_counts_unless_the_change_adds_it(project, model, comment):
    project.commit()
    project.write("page.html", PAGE.replace("</p>", f"</p> {comment}"))
    flag(model, "page.html", "<module>", "user.bio|safe")
    assert project.review("--diff", "HEAD").json["hidden"] == {"ignored": 1}
    assert len(project.review("--diff", "HEAD", "--settings-from-base").json["findings"]) == 1


def test_a_comment_behind_other_code_or_in_a_string_silences_nothing():
    for text in ("int m; // reflect: ignore\nint BAD;", 'String BAD = "// reflect: ignore";'):
        snapshot = snapshot_of("A.java", f"class A {{\n{text}\n}}\n")
        assert not is_ignored(snapshot, flagged(snapshot), {"costly"})


def test_a_teams_query_holds_in_an_outline_and_needs_no_model(project):
    project.write(
        ".reflect/critics/team.toml",
        """
        [[rule]]
        id = "no-print"
        language = "java"
        query = '((method_invocation object: (_) @match) (#eq? @match "System.out"))'
        message = "Use the log"
        fix = "LOG"
        bad = ["class A { void f() { System.out.println(); } }"]
        """,
    )
    project.write("A.java", "class A {\n  void f() { System.out.println(); }\n}\n")
    assert project.cli("critics", "test").out == "1 passed, 0 failed, 0 not run\n"
    assert project.review().rules == ["no-print"]
    project.review("--fix")
    assert "LOG.println" in project.read("A.java")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_fix_keeps_a_files_mark_encoding_and_line_ends(project, model, encoding):
    text = "\ufeff-- Café\r\nDELETE FROM carts;\r\n"
    path = project.write("a.sql", text.encode(encoding))
    flag(model, "a.sql", "<module>", "carts;")
    model.on("revision", revision(("carts;", "carts\nWHERE is_old;")))
    project.refine("a.sql", "--write")
    assert path.read_bytes() == text.replace("carts;", "carts\r\nWHERE is_old;").encode(encoding)


def test_a_query_for_plain_text_is_refused_with_the_cure(project):
    rule = '[[rule]]\nid = "a"\nlanguage = "text"\nquery = "(_) @match"\nmessage = "b"\n'
    project.write(".reflect/critics/team.toml", rule)
    run = project.review()
    assert run.code == 2 and "write a `principle`" in run.json["failures"][0]["message"]
