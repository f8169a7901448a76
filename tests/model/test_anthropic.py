"""Anthropic's Messages API."""

import json
import subprocess
import sys

import pytest

from tests.model.asking import FOUND, TEXT, failure_of
from tests.support.model import Events
from tests.support.projects import user_settings
from tests.support.wires import message, refusal

pytestmark = pytest.mark.usefixtures("subtraction")
LOOKUP = {"findings": [], "lookups": [{"kind": "callers", "target": "f"}]}
MARK = {"type": "ephemeral"}


@pytest.fixture(autouse=True)
def _chosen(native, monkeypatch):
    monkeypatch.setenv("REFLECT_PROVIDER", "anthropic")
    monkeypatch.setenv("REFLECT_MODEL", "scripted")
    monkeypatch.setenv("REFLECT_BASE_URL", native.url)
    monkeypatch.setattr("reflect_lsp.model.client._BACKOFF", 0.001)


def test_a_look_up_round_extends_a_prefix_that_is_marked_for_the_cache(project, native):
    user_settings('reasoning-effort = "low"')
    thought = {
        "type": "content_block_delta",
        "index": 0,
        "delta": {"type": "thinking_delta", "thinking": "Hm {"},
    }
    native.on("critique", LOOKUP, message(TEXT, before=[thought, {"type": "ping"}]))
    assert project.review().rules == ["logic"]
    assert {request.path for request in native.requests} == {"/v1/messages"}
    first, second = (request.body["sent"] for request in native.asked("critique"))
    for sent in (first, second):
        assert (
            sent["messages"][-1]["content"][0].pop("cache_control")
            == sent["system"][0]["cache_control"]
            == MARK
        )
    assert second == first | {"messages": first["messages"] + second["messages"][1:]}
    config = first["output_config"]
    assert (config["effort"], config["format"]["type"]) == ("low", "json_schema")
    assert "maxItems" not in json.dumps(config)


@pytest.mark.parametrize(("price", "cost"), [("", 0.0305), ("cache-write-price = 20", 0.0455)])
def test_what_the_cache_reads_and_stores_is_billed(project, native, price, cost):
    user_settings(f"input-price = 10\noutput-price = 20\ncached-input-price = 1\n{price}")
    counts = {"input_tokens": 50, "cache_read_input_tokens": 4000, "cache_creation_input_tokens": 2000}
    native.on("critique", message({"findings": []}, **counts))
    usage = project.review().json["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (6050, 50)
    assert usage["cost"] == pytest.approx(cost)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (refusal(401, "authentication_error", "invalid x-api-key"), "needs an API key (401)"),
        (refusal(400, "invalid_request_error", "Your credit balance is too low"), "no quota left"),
        (refusal(400, "invalid_request_error", "prompt is too long: 9 tokens > 8 maximum"), "too long"),
        (refusal(404, "not_found_error", "model: scripted"), "check REFLECT_MODEL"),
        (message('{"findings": []}', stop="refusal"), "refused"),
        (message('{"findings": []}', stop="schema_enforcement_failed"), "did not finish"),
        (Events(message('{"findings": []}').events[:-2]), "broke off"),
        (Events(["event: error\ndata: Your credit balance is too low\n\n"]), "no quota left"),
        (Events([*message(TEXT).events[:-1], 'event: error\ndata: {"message": "Lost"}\n\n']), "Lost"),
    ],
)
def test_a_failure_is_one_line(project, native, reply, words):
    native.on("critique", reply)
    assert words in failure_of(project.review())


def test_overload_inside_a_stream_is_retried(project, native):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    native.on("critique", message("", before=[overloaded]), FOUND)
    assert project.review().rules == ["logic"]


def test_a_gateways_pings_and_what_follows_the_last_event_are_passed_over(project, native):
    events = ["event: ping\ndata: ping\n\n", "data:  \n\n", *message(TEXT).events, "data: bye\n\n"]
    native.on("critique", Events(events))
    assert (project.review().rules, len(native.requests)) == (["logic"], 1)


def test_each_makers_key_goes_only_to_its_own_address(project, native, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, f"theirs-{name}")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: theirs")
    project.review()
    assert "theirs" not in str(native.requests[0].headers)
    monkeypatch.delenv("REFLECT_BASE_URL")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", native.address)
    project.review()
    assert native.requests[1].headers["anthropic-version"] == "2026-10-21"
    assert native.requests[1].headers["x-api-key"] == "theirs-ANTHROPIC_API_KEY"
    assert native.requests[1].headers["authorization"] == "Bearer theirs-ANTHROPIC_API_KEY"
    assert "theirs-OPENAI" not in str(native.requests[1].headers)


def test_it_needs_a_model(project, monkeypatch):
    monkeypatch.delenv("REFLECT_MODEL")
    run = project.review()
    assert run.code == 2 and "`anthropic` needs a model: set REFLECT_MODEL" in run.err


def test_the_http_client_is_not_loaded_for_a_review_that_is_cached(project):
    code = "import sys, reflect_lsp; reflect_lsp.review('a.py'); print(*{'httpx2'} & set(sys.modules))"
    runs = [subprocess.run([sys.executable, "-c", code], capture_output=True, text=True) for _ in range(2)]
    assert [run.stdout for run in runs] == ["httpx2\n", "\n"]
