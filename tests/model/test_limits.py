"""Context, reply limits, time and cost."""

import asyncio
import contextlib
import time

import pytest

from reflect_lsp.model.conversation import Prompt, Turn
from reflect_lsp.model.errors import BudgetError, ModelError, TooLongError
from tests.model.asking import EMPTY, FOUND, PROMPT, TEXT, Session, failure_of
from tests.support.model import Events, chunk, claim, completion, error, streamed
from tests.support.projects import user_settings

pytestmark = pytest.mark.usefixtures("subtraction")


def functions(count):
    return "".join(f"def g{i}(total):\n" + f"    total += {i} * 1000\n" * 26 for i in range(count))


def keeps(window, characters=4):
    """A server that reads no more than `window` tokens, and says nothing."""

    def answer(request):
        tokens = min(window, int(request.tokens * 4 / characters))
        return streamed(EMPTY, usage={"prompt_tokens": tokens, "completion_tokens": 5})

    return answer


def test_a_prompt_that_the_server_cuts_is_split(project, model):
    project.write("a.py", functions(14))
    model.on("critique", keeps(2050))
    report = project.review().json
    assert model.requests[0].tokens > 3000
    whole = {symbol for request in model.requests if request.tokens < 2050 for symbol in request.symbols}
    assert (report["status"], len(whole)) == ("complete", 14)
    assert "cuts long prompts, so requests were split; give the model a larger context" in report["notes"][0]


def test_a_cut_that_splitting_cannot_mend_says_to_enlarge_the_context(project, model):
    model.on("critique", keeps(514))
    assert "cut the prompt to 514 tokens; give the model a larger context (Ollama" in failure_of(
        project.review()
    )


@pytest.mark.parametrize(
    ("sent", "window", "is_cut"),
    [(3300, 2050, True), (2100, 2050, True), (4200, 4095, True), (4500, 3002, True), (2050, 10**6, False)],
)
def test_a_doubtful_count_is_settled_by_a_padded_request(model, sent, window, is_cut):
    model.on("critique", keeps(window))
    prompt, session = Prompt('"findings"  ', "abc " * (sent - 3)), Session(model.url)
    if is_cut:
        with pytest.raises(TooLongError, match="cut the prompt"):
            session.run(lambda: session.converse(prompt))
    else:
        assert session.run(lambda: session.converse(prompt)).prompt_tokens == 2050
        assert [request.limit for request in model.requests] == [4096, 16]
    assert bool(session.client.problem) == is_cut


@pytest.mark.parametrize("drops", [True, False])
def test_code_dropped_from_a_conversation_is_told_from_a_cached_prefix(model, drops):
    def answer(request):
        system, code, *later = (len(message["content"]) // 4 for message in request.messages)
        left_out = 0 if not later else code if drops else system + 500
        return streamed(EMPTY, usage={"prompt_tokens": request.tokens - left_out})

    model.on("critique", answer)
    prompt, session = Prompt('"findings" ' * 100, "abc " * 500), Session(model.url)

    async def two_rounds():
        first = await session.converse(prompt)
        turn = Turn(first.message, "def " * 2500, first.prompt_tokens)
        try:
            return (await session.converse(Prompt(prompt.system, prompt.user, turns=(turn,)))).value.findings
        except TooLongError:
            return "cut"

    assert session.run(two_rounds) == ("cut" if drops else [])


def reasons(tokens, shown=False):
    def answer(request):
        thought = min(tokens, request.limit)
        before = [chunk(reasoning_content="hmm ")] * thought if shown else []
        if request.limit <= tokens:
            return streamed(
                "", "length", {"prompt_tokens": request.tokens, "completion_tokens": thought}, before
            )
        return streamed(
            TEXT, "stop", {"prompt_tokens": request.tokens, "completion_tokens": thought + 50}, before
        )

    return answer


@pytest.mark.parametrize("shown", [False, True])
def test_the_reply_limit_grows_for_reasoning_and_is_remembered(project, model, shown):
    model.on("critique", reasons(12_000, shown))
    assert project.review().rules == ["logic"]
    project.write("b.py", "def g(a, b): return a - b\n")
    project.review()
    assert [request.limit for request in model.requests] == [4096, 16384, 16384]


def test_the_limit_grows_for_a_long_answer(model):
    model.on("critique", {"findings": [claim("f", "a - b", suggestion="words " * 200)] * 25})
    assert len(Session(model.url).run().value.findings) == 25
    assert [request.limit for request in model.requests] == [4096, 16384]


@pytest.mark.parametrize(("origins", "rounds"), [({}, 9), ({"max_tokens": "`--max-tokens`"}, 3)])
def test_a_cached_prefix_counts_only_against_a_cap_that_the_user_set(model, origins, rounds):
    def answer(request):
        cached = {"cached_tokens": 60_000 * (len(model.requests) > 1)}
        return streamed(EMPTY, usage={"prompt_tokens": request.tokens, "prompt_tokens_details": cached})

    model.on("critique", answer)
    session = Session(model.url, max_tokens=250_000, origins=origins)

    async def nine_rounds():
        with contextlib.suppress(BudgetError):
            for _ in range(9):
                await session.converse(Prompt('"findings"', "abc " * 60_000))

    session.run(nine_rounds)
    assert len(model.requests) == rounds


def test_room_is_held_for_the_price_of_storing_the_prompt(model):
    session = Session(model.url, input_price=100.0, output_price=0.0, max_cost=1.1)
    with pytest.raises(BudgetError, match="cost budget"):
        session.run(lambda: session.converse(Prompt('"findings"', "ab " * 10_000)))
    assert model.requests == []


def test_the_limit_grows_to_what_the_server_allows(project, model):
    refusal = error(
        400, "max_tokens is too large: 16384. This model supports at most 13000 completion tokens"
    )
    model.on("critique", lambda request: refusal if request.limit > 13000 else reasons(12_000)(request))
    assert project.review().rules == ["logic"]
    assert [request.limit for request in model.requests] == [4096, 16384, 13000]


def test_the_limit_grows_only_within_the_caps(project, model):
    model.on("critique", reasons(12_000))
    run = project.review("--max-tokens", "12000")
    assert "the budget of 12,000 tokens ran out" in failure_of(run)
    assert run.json["usage"]["prompt_tokens"] + run.json["usage"]["completion_tokens"] <= 12_000


def test_a_reply_limit_that_the_user_set_is_hard_and_the_run_stops_early(project, model):
    project.write("a.py", functions(16))
    user_settings("reply-tokens = 4096\nconcurrency = 1")
    model.on("critique", reasons(12_000))
    messages = {failure["message"] for failure in project.review().json["failures"]}
    assert all("spent on reasoning; raise `reply-tokens` in your config.toml" in text for text in messages)
    assert [request.limit for request in model.requests] == [4096] * 4


def test_a_full_context_is_not_taken_for_the_reply_limit(project, model):
    model.on("critique", completion("<think>", "length", {"prompt_tokens": 1500, "completion_tokens": 548}))
    assert "larger context" in failure_of(project.review())
    assert len(model.requests) == 1


def test_a_server_that_ignores_the_limit_is_hung_up_on(project, model):
    user_settings("reply-tokens = 256")
    model.on("critique", streamed('{"findings": [' + " " * 100_000 + "]}"))
    run = project.review()
    assert "cut off at 256 tokens" in failure_of(run)
    assert run.json["usage"]["completion_tokens"] < 1000


def test_the_default_timeout_waits_while_tokens_arrive_and_shows_them(model, monkeypatch):
    monkeypatch.setattr("reflect_lsp.model.budget._SECONDS_BETWEEN_REPORTS", 0)
    model.on("critique", streamed(TEXT, before=[chunk(reasoning="abcd")] * 100, pause=0.003))
    session, seen = Session(model.url), []
    session.budget.on_tokens = seen.append

    async def at_ten_seconds_a_token():
        monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: time.monotonic() + 10 * len(seen))
        return await session.converse()

    assert session.run(at_ten_seconds_a_token).value.findings
    assert (len(model.requests), seen[:100]) == (1, list(range(1, 101)))


def test_a_stream_that_falls_silent_is_tried_once_more(model, monkeypatch):
    monkeypatch.setattr("reflect_lsp.model.providers._WAIT_FOR_THE_FIRST_TOKEN", 200)
    monkeypatch.setattr("reflect_lsp.model.providers._WAIT_FOR_THE_WHOLE_REPLY", 300)
    stalled = Events([chunk(content="{"), *[": keep-alive\n\n"] * 500], pause=0.02)
    model.on("critique", stalled, FOUND, stalled)
    session = Session(model.url, timeout=0.4)

    async def twice():
        assert (await session.converse()).value.findings
        await session.converse(PROMPT)

    with pytest.raises(
        ModelError, match=r"timed out after 0\.4 s without a token; to wait longer, set `timeout`"
    ):
        session.run(twice)
    assert len(model.requests) == 4


def test_a_reply_that_trickles_for_ever_has_a_deadline(model, monkeypatch):
    monkeypatch.setattr("reflect_lsp.model.providers._WAIT_FOR_THE_WHOLE_REPLY", 0.1)
    model.on("critique", Events([chunk(content=" ")] * 1000, pause=0.05))
    with pytest.raises(ModelError, match=r"timed out after 1 s \(`timeout`"):
        Session(model.url, timeout=10).run()


@pytest.mark.parametrize(
    ("config", "message"),
    [("timeout = 0.5", "timed out after 0.5 s ("), ("max-seconds = 3", "time limit of 3 s")],
)
def test_a_time_limit_that_the_user_set_ends_a_live_stream(project, model, config, message):
    user_settings(config)
    model.on("critique", streamed(TEXT, before=[chunk(reasoning="a")] * 1000, pause=0.03))
    assert message in failure_of(project.review())


@pytest.mark.parametrize(
    ("usage", "price", "cost"),
    [
        ({"completion_tokens": 400, "total_tokens": 31_400}, "", 0.314),
        (
            {"completion_tokens": 400, "prompt_tokens_details": {"cached_tokens": 800}},
            "cached-input-price = 1",
            0.0068,
        ),
        ({"completion_tokens": 400, "prompt_cache_hit_tokens": 800}, "cached-input-price = 0", 0.006),
        ({"completion_tokens": 400, "prompt_tokens_details": {"cached_tokens": 800}}, "", 0.014),
        ({"completion_tokens": 400, "prompt_tokens_details": {"cache_write_tokens": 800}}, "", 0.016),
    ],
)
def test_the_cost_is_the_bill(project, model, usage, price, cost):
    user_settings(f"input-price = 10\noutput-price = 10\n{price}")
    model.on("critique", streamed(EMPTY, usage={"prompt_tokens": 1000, **usage}))
    assert project.review().json["usage"]["cost"] == pytest.approx(cost)


def test_thinking_that_only_the_total_shows_counts_against_the_caps(project, model):
    user_settings("daily-tokens = 30000")
    model.on(
        "critique",
        streamed(EMPTY, usage={"prompt_tokens": 1000, "completion_tokens": 5, "total_tokens": 31_000}),
    )
    assert project.review().code == 0
    project.write("a.py", "def f(a, b):\n    return a + b\n")
    assert "today's cap of 30,000 tokens is reached (`daily-tokens` in your config.toml)" in failure_of(
        project.review()
    )
