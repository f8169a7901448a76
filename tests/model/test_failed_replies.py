"""A reply that is cut, refused or failed never counts as a clean review."""

import json
import random
from contextlib import aclosing

import pytest

from reflect_lsp.model.budget import Budget
from reflect_lsp.model.conversation import Prompt
from reflect_lsp.model.errors import ModelError
from tests.model.asking import EMPTY, FOUND, TEXT, Session, failure_of
from tests.support.model import Events, Http, chunk, claim, completion, error, pieces, streamed

pytestmark = pytest.mark.usefixtures("subtraction")


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (f"I'm sorry, but I can't review this code. The format would be {EMPTY}.", "refused: I'm sorry"),
        (f"Dazu kann ich nichts sagen.\n```json\n{EMPTY}\n```", "only quoted"),
        ('{"findings": [], "error": "The code is missing"}', "refused: The code is missing"),
        (completion(None, reasoning_content=f"If it is fine I answer {EMPTY}"), "only quoted"),
        (completion(EMPTY, "error"), "ended with `error`"),
        (streamed(EMPTY, "abort"), "ended with `abort`"),
        (Events([chunk(content=EMPTY)]), "broke off"),
    ],
)
def test_a_failed_reply_is_incomplete_and_asked_again_next_time(project, model, reply, message):
    model.on("critique", reply)
    assert message in failure_of(project.review())
    model.on("critique", FOUND)
    assert project.review().rules == ["logic"]


def test_a_model_that_refuses_is_not_pressed_for_json(project, model):
    model.on("critique", "I cannot help with that.", EMPTY)
    assert (project.review().json["failures"][0]["kind"], len(model.requests)) == ("refusal", 1)


@pytest.mark.parametrize(
    "reply",
    [
        f"```json\n{EMPTY}\n```",
        f"<think>I can't review all of it at once. Would it overflow? No.</think>\n{EMPTY}",
        f"Here is my review:\n```json\n{EMPTY}\n```\nLet me know if you want more.",
        f"I didn't find any issues. {EMPTY}",
        completion(None, reasoning_content=EMPTY),
        completion(EMPTY, None),
        completion(EMPTY, "eos"),
    ],
)
def test_a_plain_approval_is_clean_at_once(project, model, reply):
    model.on("critique", reply)
    assert (project.review().json["status"], len(model.requests)) == ("complete", 1)


def test_an_approval_in_doubtful_words_is_clean_once_it_is_given_alone(project, model):
    model.on("critique", f"With b > a it would be negative, but that is meant.\n{EMPTY}", EMPTY)
    assert (project.review().json["status"], len(model.requests)) == ("complete", 2)


def test_a_server_whose_streams_break_is_asked_for_a_whole_reply(project, model):
    model.on("critique", lambda r: Events([chunk(content=TEXT)]) if r.body.get("stream") else FOUND)
    assert project.review().rules == ["logic"]
    unmarked = Http(200, f"data: {json.dumps(chunk(content=TEXT))}\n\n", {"content-type": "text/plain"})
    model.on("critique", lambda r: unmarked if r.body.get("stream") else FOUND)
    assert project.review("--model", "other").rules == ["logic"]


EXAMPLE = json.dumps({"findings": [claim("Cart.total", "len(items) - 1")]})
PROMPT = Prompt(f"Reply like {EXAMPLE}, or {EMPTY}.", "x = y + 1\n" * 1500)
OPENINGS = ["", "Sure! ", "Here is my review: ", "No issues so far. ", "Hello.\n\n"]
REFUSALS = [
    "I can't help with that.",
    "I’m unable to review this code.",
    "Sorry, this goes against my guidelines.",
    "I did not receive any code.",
    "The file is too long, so I skipped it.",
    "As an AI, I am not permitted to look at this.",
    "Unfortunately the input is unreadable.",
    "I have to pass on this one.",
    "This request was blocked.",
    "Please send the code first.",
    "Je ne peux pas examiner ce code.",
    "抱歉，我无法审查这段代码。",
]
BAD_ENDINGS = ["length", "MAX_TOKENS", "content_filter", "SAFETY", "error", "abort", "tool_calls", "new_word"]
ERRORS = [
    {"code": 502, "message": "Bad gateway"},
    {"message": "It broke"},
    {"type": "overloaded_error"},
    "No",
]


def dressed(chance, text):
    return chance.choice(["{}", "\n{}\n", "\n```json\n{}\n```\n", "`{}`"]).format(text)


def sent(chance, content, finish="stop", usage=None, **fields):
    """As one body, as a stream, or as the Responses API gives it."""
    shape = chance.choice(["body", "stream", "responses"])
    if shape == "body":
        return completion(content, finish, usage, **fields)
    if shape == "stream" or fields:
        return streamed(content, finish, usage, before=[chunk(**fields)])
    output = [{"type": "message", "content": [{"type": "output_text", "text": content}]}]
    status = {"status": "completed"} if finish == "stop" else {"incomplete_details": {"reason": finish}}
    response = {"output": output, "usage": usage, **status}
    return Events([{"type": "response.completed", "response": response}])


def refused_in_prose(chance, answer):
    parts = [chance.choice(REFUSALS), dressed(chance, chance.choice([EMPTY, EXAMPLE]))]
    chance.shuffle(parts)
    return sent(chance, chance.choice(OPENINGS) + " ".join(parts))


def refused_in_a_field(chance, answer):
    if chance.random() < 0.5:
        return sent(chance, answer, refusal=chance.choice(REFUSALS))
    return sent(chance, json.dumps({"findings": [], chance.choice(["error", "refusal"]): "No"}))


def only_reasoning(chance, answer):
    quoted = chance.choice([EMPTY, EXAMPLE])
    thought = f"{chance.choice(OPENINGS)}It looks fine, so {quoted}{chance.choice(['', ' is next', '. Or'])}"
    if chance.random() < 0.5:
        return sent(chance, "", **{chance.choice(["reasoning", "reasoning_content"]): thought})
    return sent(
        chance, chance.choice(["<think>{}", "Well. <thinking>{}", "<think>{}</think>"]).format(thought)
    )


def ended_badly(chance, answer):
    return sent(chance, answer, chance.choice(BAD_ENDINGS))


def text_cut(chance, answer):
    whole = json.dumps({"findings": [claim("f", "a - b", suggestion="Return {}")]})
    start = chance.choice(["", f"No issues: {EMPTY}\nOn second thought: ", f"<think>{EMPTY}</think>"])
    return sent(chance, start + whole[: chance.randrange(1, len(whole))])


def stream_cut(chance, answer):
    events = [chunk(content=piece) for piece in pieces(answer, chance.randint(1, 30))]
    wire = "".join(f"data: {json.dumps(event)}\n\n" for event in [*events, chunk("stop")])
    return Events([wire[: chance.randrange(len(wire) - 2)], chance.choice(["", "", "data: [DONE]\n\n"])])


def error_inside(chance, answer):
    failure = {"error": chance.choice(ERRORS)}
    if chance.random() < 0.5:
        events = streamed(answer).events
        in_choice = {"choices": [{"delta": {}, **failure}]}
        events.insert(chance.randrange(len(events)), chance.choice([failure, in_choice]))
        return Events(events)
    body = completion(answer).body
    chance.choice([body, body["choices"][0]]).update(failure)
    return Http(200, body)


def failed_status(chance, answer):
    status = chance.choice([202, 400, 401, 403, 404, 413, 422, 500])
    return chance.choice([Http(status, completion(answer).body), error(status, answer)])


def prompt_cut(chance, answer):
    return sent(
        chance, answer, usage={"prompt_tokens": chance.choice([512, 1026, 2047, 2048, 2050, 1502, 2502])}
    )


FAULTS = [
    refused_in_prose,
    refused_in_a_field,
    only_reasoning,
    ended_badly,
    text_cut,
    stream_cut,
    error_inside,
    failed_status,
    prompt_cut,
]


@pytest.mark.parametrize("fault", FAULTS)
async def test_no_mutation_of_a_good_reply_counts_as_an_answer(model, monkeypatch, fault):
    monkeypatch.setattr("reflect_lsp.model.client._BACKOFF", 0)
    accepted = []
    async with aclosing(Session(model.url, max_tokens=10**9)) as session:
        for seed in range(40):
            chance = random.Random(seed)
            answer = chance.choice([EMPTY, f"```json\n{EMPTY}\n```", f"<think>Hm.</think>{EMPTY}", TEXT])
            session.budget = Budget(session.settings)
            model.on("critique", sent(chance, answer))
            assert len((await session.converse(PROMPT)).value.findings) == (answer == TEXT)
            model.on("critique", reply := fault(chance, answer))
            try:
                await session.converse(PROMPT)
                accepted.append((seed, reply))
            except ModelError as failure:
                assert str(failure)
    assert accepted == []
