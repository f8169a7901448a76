"""Refused requests, overload and filters."""

import asyncio
import time

import pytest

from tests.model.asking import EMPTY, FOUND, Session, failure_of
from tests.support.model import Events, Http, chunk, error
from tests.support.projects import user_settings

pytestmark = pytest.mark.usefixtures("subtraction")


def formats(model):
    return [request.body.get("response_format", {}).get("type") for request in model.requests]


@pytest.mark.parametrize(("message", "times"), [("Bad request", 1), ("The stream was reset", 3)])
def test_an_unrelated_400_is_not_remembered(project, model, message, times):
    model.on("critique", *[error(400, message)] * times, FOUND)
    assert project.review().rules == ["logic"]
    project.write("b.py", "def g(a, b): return a - b\n")
    project.review()
    assert (formats(model)[-1], model.requests[-1].body["stream"]) == ("json_schema", True)


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("stream", "Your organization must be verified to stream this model."),
        ("stream_options", "Unrecognized request argument supplied: stream_options"),
        ("reasoning_effort", "Unsupported parameter: 'reasoning_effort' is not supported with this model."),
    ],
)
def test_a_field_that_is_refused_by_name_is_the_only_one_dropped(project, model, field, message):
    user_settings('reasoning-effort = "Low"')
    model.on("critique", lambda request: error(400, message) if field in request.body else FOUND)
    assert project.review().rules == ["logic"]
    project.write("b.py", "def g(a, b): return a - b\n")
    project.review()
    assert (formats(model), model.requests[0].body["reasoning_effort"]) == (["json_schema"] * 3, "low")


def test_a_schema_that_gemini_refuses_without_a_reason_is_sent_once(project, model):
    refusal = Http(400, [{"error": {"code": 400, "message": "Request contains an invalid argument."}}])
    model.on(
        "critique", lambda request: refusal if "maxItems" in str(request.body["response_format"]) else EMPTY
    )
    project.review()
    project.write("b.py", "def g(a, b): return a - b\n")
    assert (project.review().code, formats(model)) == (0, ["json_schema"] * 3)


def test_a_reply_limit_that_the_credit_cannot_pay_for_is_lowered_for_that_request(project, model):
    words = (
        "This request requires more credits, or fewer max_tokens. You requested 4096, but can only afford {}."
    )
    model.on("critique", error(402, words.format(3000)), EMPTY, error(402, words.format(20)))
    assert project.review().code == 0
    project.write("a.py", "def g(): return 1\n")
    assert "no quota left" in failure_of(project.review())
    assert [request.limit for request in model.requests] == [4096, 3000, 4096]


def test_an_effort_that_the_model_lacks_is_the_users_to_correct(project, model):
    user_settings('reasoning-effort = "minimal"')
    model.on("critique", error(400, "Unsupported value: 'reasoning_effort' does not support 'minimal'"))
    assert "check `reasoning-effort` in your config.toml" in failure_of(project.review())
    assert len(model.requests) == 1


def test_a_server_that_refuses_its_own_fields_gets_bare_messages(project, model):
    def answer(request):
        if len(request.messages) == 2:
            return Events([chunk(reasoning="Hm."), chunk("stop", content="Not JSON")])
        return (
            error(400, "property 'reasoning' is unsupported") if "reasoning" in request.messages[2] else FOUND
        )

    model.on("critique", answer)
    assert (project.review().rules, formats(model)) == (["logic"], ["json_schema"] * 3)


def test_five_seconds_of_429_are_waited_out(project, model, monkeypatch):
    monkeypatch.setattr("reflect_lsp.model.client._BACKOFF", 0.25)
    times = []

    def answer(request):
        times.append(time.monotonic())
        return error(429, "Slow down") if times[-1] - times[0] < 5 else FOUND

    model.on("critique", answer)
    assert project.review().rules == ["logic"]
    assert len(times) <= 7


def test_overload_lowers_the_requests_at_once_until_it_has_passed(model):
    session, everyone = Session(model.url), model.hold("critique")
    model.on("critique", *[error(429, "Slow down")] * 4, FOUND)

    async def four_at_once():
        asking = asyncio.gather(*(session.converse() for _ in range(4)))
        await asyncio.to_thread(model.wait_for, "critique", len(model.requests) + 4)
        return asking

    async def work():
        asking = await four_at_once()
        later = model.hold("critique")
        everyone.set()
        await asyncio.to_thread(model.wait_for, "critique", 5)
        await asyncio.sleep(0.3)
        retried = len(model.requests) - 4
        later.set()
        await asking
        for _ in range(6):
            await session.converse()
        last = model.hold("critique")
        asking = await four_at_once()
        last.set()
        await asking
        return retried

    assert session.run(work) == 1


@pytest.mark.parametrize(
    "trouble",
    [
        Http(200, {"error": {"code": 502, "message": "Provider returned error"}}),
        Events([chunk(content="{"), {"error": {"code": 502, "message": "Gone"}, **chunk("error")}]),
        Events([{"error": {"type": "overloaded_error", "message": "Overloaded"}}]),
        Events([chunk("insufficient_system_resource", content=EMPTY)]),
        error(529, "Overloaded", headers={"retry-after-ms": "10"}),
    ],
)
def test_passing_trouble_in_any_shape_is_retried(project, model, trouble):
    model.on("critique", *[trouble] * 5, FOUND)
    assert project.review().rules == ["logic"]


@pytest.mark.parametrize(
    "refusal",
    [
        error(403, "The model requires moderation, and your input was flagged"),
        Http(403, "<html>Blocked by the firewall</html>", {"content-type": "text/html"}),
        error(400, "The response was filtered", "content_filter"),
    ],
)
def test_a_prompt_that_a_filter_stops_fails_only_its_unit(project, model, refusal):
    user_settings("concurrency = 1")
    for name in "abcde":
        project.write(f"{name}.py", f"def {name}_ok(): return 1\ndef {name}_bad(): return 'DROP TABLE'\n")
    model.on("critique", lambda request: refusal if "DROP TABLE" in request.user else EMPTY)
    report = project.review().json
    failed = sorted((failure["kind"], *failure["symbols"]) for failure in report["failures"])
    assert failed == [("refusal", f"{name}_bad") for name in "abcde"]
    assert report["usage"]["units_reviewed"] == 5


def test_a_403_for_every_prompt_stops_the_run(project, model):
    user_settings("concurrency = 1")
    for index in range(20):
        project.write(f"m{index}.py", f"def f(): return {index}\n")
    model.on("critique", error(403, "Your country is not supported"))
    assert "answers 403 to any prompt" in project.review().json["failures"][-1]["message"]
    assert len(model.requests) == 5


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Http(400, [{"error": {"code": 400, "message": "Please pass a valid API key"}}]), "needs an API key"),
        (error(400, "Your credit balance is too low"), "no quota left"),
        (error(429, "Quota exceeded for metric: free_tier_requests, limit: 0, model: x"), "no quota left"),
        (error(429, "Request too large for the model on tokens per min"), "too long"),
        (
            error(400, "The decoder prompt (length 5951) is longer than the maximum model length of 4096"),
            "too long",
        ),
        (
            Http(404, {"error": "model 'x' not found"}),
            "answered 404: model 'x' not found; check REFLECT_MODEL",
        ),
    ],
)
def test_what_no_retry_can_mend_is_asked_once(project, model, reply, message):
    model.on("critique", reply)
    assert message in failure_of(project.review())
    assert len(model.requests) == 1
