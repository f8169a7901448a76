"""A model's fix in a file that no tool checks keeps that file's layout."""

import pytest

import reflect_lsp
from tests.support.model import claim, revision

JAVA = """\
package shop;

import java.util.Map;

class Stock {
    int take(Map<String, Integer> left, String code) {
        int count = left.get(code);
        audit.record(code);
        return count - 1;
    }
}
"""
TEMPLATE = """\
{% extends "page.html" %}
{% block content %}
    <p class="price"
       title="now">
        {{ price }}
    </p>
{% endblock %}
"""
YAML = """\
nav:
  - Setup:
      - install.md
      - ssl.md
"""
DOCKERFILE = """\
FROM alpine:3
# It runs as root.
USER root
"""
TRANSACTIONAL = "import jakarta.transaction.Transactional;"
GOOD = {
    "Stock.java": (
        JAVA,
        "left.get(code)",
        [("    int take(", "    @Transactional\n    int take("), ("get(code)", "getOrDefault(code, 1)")],
        ("import java.util.Map;", TRANSACTIONAL),
    ),
    "price.html": (
        TEMPLATE,
        "{{ price }}",
        [('title="now">\n        {{ price }}', 'title="now">\n        {{ price|intcomma }}')],
        ('{% extends "page.html" %}', "{% load humanize %}"),
    ),
    "mkdocs.yml": (
        YAML,
        "install.md",
        [("  - Setup:\n      - install.md", "  - Setup:\n      - index.md\n      - installing.md")],
        None,
    ),
    "Dockerfile": (DOCKERFILE, "USER root", [("as root.\nUSER root", "as nobody.\nUSER nobody")], None),
}


def refined(project, model, name, source, quote, reply):
    model.on("critique", lambda r: {"findings": [claim(r.symbols[-1], quote)] if quote in r.user else []})
    model.on("revision", reply, {"edits": [], "declined": "no"})
    return reflect_lsp.refine(project.write(name, source.encode())).text


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("name", GOOD)
def test_a_good_revision_is_taken_as_it_is_meant(project, model, name, newline):
    source, quote, edits, imported = GOOD[name]
    expected = source.replace(imported[0], "\n".join(imported)) if imported else source
    for edit in edits:
        expected = expected.replace(*edit)
    reply = revision(*edits, imports=imported and imported[1:])
    text = refined(project, model, name, source.replace("\n", newline), quote, reply)
    assert text == expected.replace("\n", newline)


MENDED = ("get(code)", "getOrDefault(code, 1)")
BAD = {
    "near `import java.util.List`": revision(MENDED, imports=["import java.util.List"]),
    "drops line 8": revision(MENDED, ("audit.record(code);", "")),
    "catches every error": revision(
        (
            "int count = left.get(code);",
            "int count = 0;\ntry { count = left.at(code); } catch (Exception e) {}",
        )
    ),
}


@pytest.mark.parametrize("reason", BAD)
def test_a_bad_revision_goes_back_with_the_reason(project, model, reason):
    assert refined(project, model, "Stock.java", JAVA, "left.get(code)", BAD[reason]) == JAVA
    assert reason in model.asked("revision")[1].user
