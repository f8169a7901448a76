"""Real llama.cpp with a model that talks nonsense: the protocol works, and the product stays harmless."""

from collections import Counter

import pytest

import reflect_lsp
from tests.support.llama import BRIEFLY, running_llama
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
def _llama(llama_server, project, model, monkeypatch):
    """It comes after `model`, so that requests go to the real server unless a test says otherwise."""
    monkeypatch.setenv("REFLECT_MODEL", llama_server.model)
    monkeypatch.setenv("REFLECT_BASE_URL", llama_server.base_url)
    user_settings("concurrency = 1\nreply-tokens = 1200\nbatch-tokens = 500")
    project.write("a.py", SOURCE)


def test_doctor_sees_the_prompt_arrive_and_the_schema_hold(project, model, llama_server):
    model.on("critique", lambda request: llama_server.relay(request, findings=0, lookups=0))
    out = project.cli("doctor", "--base-url", model.url).out
    assert "on     prompt    arrived whole" in out
    assert "on     schema    held\n" in out


def test_a_review_with_a_look_up_round(project, model, llama_server):
    model.on(
        "critique", lambda r: llama_server.relay(r, BRIEFLY, findings=0, lookups=int(len(r.messages) == 2))
    )
    report = project.review("a.py", "--base-url", model.url).json
    assert (report["status"], report["usage"]["requests"]) == ("complete", 2)
    assert model.requests[-1].messages[-1]["content"].startswith("Look-up: ")


def test_a_context_smaller_than_the_prompt_is_never_a_clean_review(project, monkeypatch):
    with running_llama(context=512) as small:
        monkeypatch.setenv("REFLECT_BASE_URL", small.base_url)
        report, doctor = project.review("a.py").json, project.cli("doctor")
    assert (report["status"], report["usage"]["units_reviewed"]) == ("incomplete", 0)
    assert all("context size (512 tokens)" in failure["message"] for failure in report["failures"])
    assert (doctor.code, "the prompt is too long" in doctor.out) == (3, True)


@pytest.mark.slow
def test_a_request_that_the_context_cannot_hold_is_split(project, model):
    """Each digit is a token, so one function fits and two do not. The instructions would only take time."""
    user_settings("concurrency = 1")
    digits = "1234567890" * 56
    project.write("b.py", f"def one():\n    return 0.{digits}\n\n\ndef two():\n    return 1.{digits}\n")
    with running_llama(context=1024) as small:
        model.on("critique", lambda request: small.relay(request, BRIEFLY, findings=0, lookups=0))
        report = project.review("b.py", "--base-url", model.url).json
    assert (report["status"], report["usage"]["units_reviewed"]) == ("complete", 2), report["failures"]
    assert (model.requests[0].symbols, model.requests[-1].symbols) == (["one", "two"], ["two"])


@pytest.fixture
def brief(model, llama_server, monkeypatch):
    """Left to itself, this model fills every list that the schema allows, for minutes."""
    monkeypatch.setenv("REFLECT_BASE_URL", model.url)
    user_settings("concurrency = 1\nreply-tokens = 256")
    model.on("critique", lambda request: llama_server.relay(request, findings=0, lookups=0))
    model.on("revision", lambda request: llama_server.relay(request, BRIEFLY, edits=1, imports=0))


def test_the_schema_is_accepted_and_the_answer_is_cached(project, brief):
    first = project.review("a.py", "--lines", "1-3").json
    assert (first["status"], first["usage"]["units_reviewed"]) == ("complete", 1), first["failures"]
    assert first["usage"]["prompt_tokens"] > 500
    assert "undefined-name" in [finding["rule"] for finding in first["findings"]]
    again = project.review("a.py", "--lines", "1-3").json
    assert (again["usage"]["requests"], again["findings"]) == (0, first["findings"])


@pytest.mark.slow
def test_refine_ends_cleanly_and_offers_nothing_that_fails_a_check(project, brief, model, llama_server):
    model.on("critique", lambda request: llama_server.relay(request, BRIEFLY, findings=0, lookups=0))
    result = reflect_lsp.refine("a.py", lines=(1, 3), settings={"max_rounds": 1})
    assert result.rounds
    assert result.usage.requests >= 2
    assert result.best.score >= result.original.score
    assert result.text.endswith(SOURCE[SOURCE.index("\n\n\ndef untouched") :])

    def faults(text):
        report = reflect_lsp.review("a.py", text=text, settings={"max_tokens": 0})
        return Counter(finding.rule for finding in report.findings if finding.grounding == "tool")

    assert faults(result.text) <= faults(SOURCE)
