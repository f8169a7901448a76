"""What servers and models do wrong."""

import os
import socket
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflect_lsp.critique.model.replies import CRITIQUE, VERDICT
from reflect_lsp.fix.model_reviser import REVISION
from reflect_lsp.model.conversation import read_reply
from reflect_lsp.model.errors import RefusedError
from tests.model.asking import FOUND, TEXT, failure_of
from tests.support.model import Http, Wire, completion, error
from tests.support.projects import user_settings

KEY = "key-that-must-not-leak"

pytestmark = pytest.mark.usefixtures("subtraction")


@pytest.mark.parametrize(
    "reply",
    [
        f"```json\n{TEXT}\n```",
        f'Here {{is}} my review: {TEXT} Had it been fine I would say {{"findings": []}}.',
        f"<thought>Hm.</thought>```json\n{TEXT}\n```",
        f'<think>maybe {{"findings": [1]}}</think>{TEXT}',
        f'Maybe {{"findings": [1]}}, no.</think>\n{TEXT}',
        completion(None, reasoning_content=f"Thinking. {TEXT}"),
        completion([{"type": "text", "text": TEXT}]),
        TEXT.replace('"minor"', '"Minor"').replace('"line": 1', '"line": "2-3", "extra": true'),
    ],
)
def test_wrapped_json_is_read(project, model, reply):
    model.on("critique", reply)
    assert (project.review().rules, len(model.requests)) == (["logic"], 1)


def test_a_malformed_reply_is_retried_twice_with_the_validation_error(project, model):
    model.on("critique", "Looks good to me!", TEXT.replace("minor", "awful"), FOUND)
    assert project.review().rules == ["logic"]
    complaints = [request.body["messages"][-1]["content"] for request in model.requests[1:]]
    assert "no complete JSON object" in complaints[0]
    assert "`findings.0.severity` should be 'critical', 'major' or 'minor'" in complaints[1]


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ("{}", "it has no `findings`"),
        ("[]", "it should be a JSON object"),
        ('{"findings": null}', "`findings` should be a valid list"),
        (TEXT.replace('"quote"', '"code"'), "`findings.0.quote` is missing"),
        ("", "no complete JSON object with the key `findings`"),
        ("<think>it never ends", "the reasoning never ended"),
        pytest.param("[" * 15000, "no complete JSON object with the key `findings`", id="deep"),
    ],
)
def test_a_reply_that_stays_malformed_is_a_failure(project, model, reply, problem):
    model.on("critique", reply)
    assert failure_of(project.review()) == f"the reply was malformed 3 times: {problem}"
    assert len(model.requests) == 3


@pytest.mark.parametrize(
    ("path", "hint"), [("", ", which usually ends in /v1"), ("/v1", ""), ("/v1beta/a", "")]
)
def test_a_404_hints_at_the_version_that_an_address_lacks(project, model, monkeypatch, path, hint):
    monkeypatch.setenv("REFLECT_BASE_URL", model.url.removesuffix("/v1") + path)
    model.on("critique", error(404, "Not Found"))
    assert failure_of(project.review()).endswith(f"check REFLECT_MODEL and REFLECT_BASE_URL{hint}")


def test_rejected_fields_are_stepped_down_and_remembered(project, model):
    def picky(request):
        for field, message in [
            ("max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
            ("temperature", "Unsupported value: 'temperature' does not support 0"),
            ("response_format", "Bad request"),
        ]:
            if field in request.body:
                return error(400, message)
        return FOUND

    model.on("critique", picky)
    assert project.review().rules == ["logic"]
    assert [r.body.get("response_format", {}).get("type") for r in model.requests[2:]] == [
        "json_schema",
        "json_object",
        None,
    ]
    assert "max_completion_tokens" in model.requests[-1].body
    project.write("b.py", "def g(a, b): return a - b\n")
    assert project.review().json["usage"]["requests"] == 1


def test_a_reply_limit_that_is_too_large_is_lowered(project, model):
    complaint = "'max_tokens' is too large: this model's maximum context length is 4096 tokens"
    model.on(
        "critique", lambda request: error(400, complaint) if request.body["max_tokens"] > 1500 else FOUND
    )
    assert project.review().rules == ["logic"]


def test_retry_after_is_honoured(project, model):
    times = []
    limited = error(429, "Slow down", headers={"retry-after": "1"})
    model.on("critique", lambda _: times.append(time.monotonic()) or (limited if len(times) == 1 else FOUND))
    assert project.review().rules == ["logic"]
    assert times[1] - times[0] >= 1


def test_passing_trouble_is_retried(project, model):
    model.on(
        "critique",
        error(503, "Busy"),
        Wire(lambda handler: handler.connection.shutdown(socket.SHUT_RDWR)),
        FOUND,
    )
    assert project.review().rules == ["logic"]


@pytest.mark.parametrize(
    ("reply", "message", "requests"),
    [
        (error(429, "You exceeded your current quota", "insufficient_quota"), "no quota left", 1),
        (error(429, "Tomorrow", headers={"retry-after": "86400"}), "429", 1),
        (
            error(401, f"Incorrect API key provided: {KEY}"),
            "rejected the API key (401); set REFLECT_API_KEY",
            1,
        ),
        (error(404, "No such model"), "check REFLECT_MODEL", 1),
        (error(500, f"Broke on {KEY}"), "answered 500: Broke on ***", 4),
        (Http(200, "<html>Sign in</html>", {"content-type": "text/html"}), "not with a chat completion", 1),
        (Http(200, "{}"), "not with a chat completion", 1),
        (Http(200, '{"choices": [{'), "not with a chat completion", 1),
        (Http(307, "", {"location": "/elsewhere"}), "answered 307", 1),
        (completion("", "content_filter"), "refused", 1),
        (completion(TEXT, "length"), "cut off", 1),
    ],
)
def test_a_failure_is_one_clear_line_without_the_key(project, model, monkeypatch, reply, message, requests):
    monkeypatch.setenv("REFLECT_API_KEY", KEY)
    model.on("critique", reply)
    run = project.review()
    assert message in failure_of(run)
    assert len(model.requests) == requests
    stored = b"".join(
        path.read_bytes() for path in Path(os.environ["REFLECT_HOME"]).rglob("*") if path.is_file()
    )
    assert KEY not in run.out + run.err + stored.decode(errors="replace")


def test_a_wrong_key_is_tried_no_more_than_once_for_each_slot(project, model):
    for index in range(20):
        project.write(f"m{index}.py", f"def f(): return {index}, nope\n")
    model.on("critique", error(401, "No"))
    run = project.review()
    assert (run.code, len(run.rules), len(run.err.splitlines())) == (3, 20, 1)
    assert len(model.requests) <= 4


def test_a_dead_endpoint_is_named(project, model, monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        monkeypatch.setenv("REFLECT_BASE_URL", f"http://user:secret@{address}/v1")
        assert failure_of(project.review()).startswith(f"cannot reach {address}: ")


def streaming(status, chunk, count, pause):
    def handle(handler):
        handler.send_response(status)
        handler.end_headers()
        for _ in range(count):
            handler.wfile.write(chunk)
            time.sleep(pause)

    return Wire(handle)


def test_a_model_that_hangs_or_drips_times_out(project, model):
    user_settings("timeout = 0.4")
    model.on("critique", streaming(200, b" ", 600, 0.05))
    assert failure_of(project.review()) == "timed out after 0.4 s (`timeout` in your config.toml)"
    model.hold("critique")
    assert failure_of(project.review()) == "timed out after 0.4 s (`timeout` in your config.toml)"


@pytest.mark.parametrize("status", [200, 500])
def test_a_reply_of_100_mb_is_refused(project, model, status):
    model.on("critique", streaming(status, b" " * 1_000_000, 100, 0))
    assert "larger than the limit of 2 MB" in failure_of(project.review())


OPENAI = {
    "OPENAI_API_KEY": "theirs",
    "OPENAI_ORG_ID": "theirs",
    "OPENAI_PROJECT_ID": "theirs",
    "OPENAI_CUSTOM_HEADERS": "X-Team: theirs",
}


@pytest.mark.parametrize("key", [None, "ours"])
def test_openais_variables_reach_no_other_endpoint(project, model, monkeypatch, key):
    for name, value in (OPENAI | {"REFLECT_API_KEY": key or ""}).items():
        monkeypatch.setenv(name, value)
    project.review()
    headers = model.requests[0].headers
    assert "theirs" not in str(headers)
    assert headers.get("authorization") == (key and f"Bearer {key}")


def test_openais_account_and_headers_go_to_the_address_of_its_own_variable(project, model, monkeypatch):
    monkeypatch.delenv("REFLECT_BASE_URL")
    for name, value in (OPENAI | {"OPENAI_BASE_URL": model.url}).items():
        monkeypatch.setenv(name, value)
    project.review()
    headers = {name.lower(): value for name, value in model.requests[0].headers.items()}
    assert [headers[name] for name in ("openai-organization", "openai-project", "x-team")] == ["theirs"] * 3


def test_openais_variables_serve_when_ours_are_unset_and_a_key_alone_sends_nothing(
    project, model, monkeypatch
):
    monkeypatch.delenv("REFLECT_BASE_URL")
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", "theirs")
    project.review()
    assert [request.headers["authorization"] for request in model.requests] == ["Bearer theirs"]
    monkeypatch.delenv("REFLECT_MODEL")
    project.write("b.py", "def g(a, b): return a - b\n")
    assert (project.review().code, len(model.requests)) == (0, 1)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("daily-tokens = 3000", "today's cap of 3,000 tokens"),
        ("input-price = 1000\noutput-price = 1000\ndaily-cost = 3", "today's cost cap of 3"),
    ],
)
def test_a_daily_cap_holds_across_runs(project, model, config, message):
    user_settings(config)
    assert project.review().code == 0
    project.write("a.py", "def f(a, b):\n    return a + b\n")
    assert message in failure_of(project.review())
    assert len(model.requests) == 1


PIECES = [
    "{",
    "}",
    "[",
    "]",
    '"findings"',
    '"edits"',
    '"upheld"',
    ":",
    ",",
    "null",
    "true",
    "1e999",
    '"\\ud800"',
    "</think>",
    "```",
    TEXT,
    TEXT[14:-2],
]


@settings(
    derandomize=True, deadline=None, max_examples=300, suppress_health_check=["function_scoped_fixture"]
)
@given(
    st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=14).map("".join),
    st.sampled_from([CRITIQUE, REVISION, VERDICT]),
)
def test_any_reply_is_read_or_refused_with_a_reason(text, role):
    try:
        reply = read_reply(role, text)
    except (ValueError, RefusedError) as refusal:
        assert str(refusal)
    else:
        assert role.read(reply.model_dump()) == reply
