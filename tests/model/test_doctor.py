"""What `doctor` says of a model."""

import pytest

from tests.model.asking import EMPTY
from tests.support.model import claim, completion, error, streamed
from tests.support.projects import user_settings

PLANTED = {"findings": [claim("total", "range(len(prices) - 1)")]}


def test_doctor_sends_a_request_of_real_size_and_none_of_the_users_code(project, model):
    user_settings("batch-tokens = 6000")
    project.write("a.py", "def private(): return 1\n")
    model.on("critique", PLANTED)
    run = project.cli("doctor")
    (request,) = model.requests
    assert run.code == 0
    assert request.tokens > 5000 and "private" not in str(request)
    for line in (
        "on   model       scripted answers at 127.0.0.1",
        f"on     prompt    arrived whole, {request.tokens:,} tokens\n",
        "on     schema    held\n",
        "on     bug       the planted bug was found\n",
    ):
        assert line in run.out


@pytest.mark.parametrize(
    ("replies", "code", "line"),
    [
        ([EMPTY], 0, "off    bug       the planted bug was missed;"),
        ([{"findings": [claim("total", "result = 0")]}], 0, "missed, with 1 other claim"),
        (["Nice code", PLANTED], 0, "off    schema    did not hold: the reply took 1 repair"),
        ([completion(EMPTY)], 0, "off    prompt    the server counts no tokens"),
        ([streamed(EMPTY, usage={"prompt_tokens": 100})], 0, "the server counts too few tokens"),
        ([completion("", "length"), PLANTED], 0, "it needs a reply limit of 16,384 tokens"),
        (
            [streamed(EMPTY, usage={"prompt_tokens": 2050})],
            3,
            "cut the prompt to 2,050 tokens; give the model",
        ),
        ([error(401, "No")], 3, "FAIL model"),
    ],
)
def test_doctor_says_what_falls_short(project, model, replies, code, line):
    model.on("critique", *replies)
    run = project.cli("doctor")
    assert (run.code, line in run.out) == (code, True), run.out


def test_doctor_tries_each_model_and_names_the_setting_of_a_wrong_one(project, model):
    user_settings('reviser-model = "typo"')
    model.on("critique", lambda r: error(404, "No such model") if r.body["model"] == "typo" else PLANTED)
    out = project.cli("doctor").out
    assert "scripted answers" in out
    assert "No such model; check `reviser-model` in your config.toml and REFLECT_BASE_URL" in out
