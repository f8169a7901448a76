"""Real llama.cpp with a model that talks nonsense: the protocol works, and the product stays harmless."""

from collections import Counter

import pytest

import reflect_lsp
from tests.support.projects import user_settings

pytestmark = pytest.mark.real

SOURCE = '''\
def total(items: list[int]) -> int:
    """The sum of all items."""
    return sum(itmes[i] for i in range(len(items) - 1))


def untouched():
    return 1
'''


@pytest.fixture(autouse=True)
def _llama(llama_server, project, monkeypatch):
    monkeypatch.setenv("REFLECT_MODEL", llama_server.model)
    monkeypatch.setenv("REFLECT_BASE_URL", llama_server.base_url)
    user_settings("timeout = 300\nconcurrency = 1\nreply-tokens = 1200")
    project.write("a.py", SOURCE)


def test_the_schema_is_accepted_and_the_answer_is_cached(project):
    assert "on   model" in project.cli("doctor").out
    first = project.review("a.py", "--lines", "1-3").json
    assert (first["status"], first["usage"]["units_reviewed"]) == ("complete", 1), first["failures"]
    assert first["usage"]["prompt_tokens"] > 500
    assert "undefined-name" in [finding["rule"] for finding in first["findings"]]
    again = project.review("a.py", "--lines", "1-3").json
    assert (again["usage"]["requests"], again["findings"]) == (0, first["findings"])


def test_refine_ends_cleanly_and_offers_nothing_that_fails_a_check(project):
    result = reflect_lsp.refine("a.py", lines=(1, 3), settings={"max_rounds": 1})
    assert result.rounds
    assert result.usage.requests >= 2
    assert result.best.score >= result.original.score
    assert result.text.endswith(SOURCE[SOURCE.index("\n\n\ndef untouched") :])

    def faults(text):
        report = reflect_lsp.review("a.py", text=text, settings={"max_tokens": 0})
        return Counter(finding.rule for finding in report.findings if finding.grounding == "tool")

    assert faults(result.text) <= faults(SOURCE)
