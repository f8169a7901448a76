"""Each provider completes a review with a look-up round, on default settings."""

import json
from dataclasses import replace

import pytest

from reflect_lsp.model.client import Turn
from reflect_lsp.review.model.roles import CRITIQUE
from tests.model.asking import EMPTY, PROMPT, TEXT, Session
from tests.model.providers import KEY, PROVIDERS, earlier

LOOKUP = {"findings": [], "lookups": [{"kind": "callers", "target": "f"}]}
each_provider = pytest.mark.parametrize(
    ("provider", "name", "path"), PROVIDERS, ids=[provider.__name__ for provider, _, _ in PROVIDERS]
)


@each_provider
def test_a_look_up_round(model, provider, name, path):
    model.on("critique", lambda request: provider(request, TEXT if earlier(request) else json.dumps(LOOKUP)))
    session = Session(model.url.removesuffix("/v1") + path, model=name, api_key=KEY)
    role = replace(CRITIQUE, read=lambda found: found)

    async def two_rounds():
        first = await session.converse(PROMPT, role)
        asked = len(model.requests)
        turn = Turn(json.loads(json.dumps(first.message)), "Nobody calls it.")
        second = await session.converse(replace(PROMPT, turns=(turn,)), role)
        return first.value, second.value, len(model.requests) - asked

    first, second, requests = session.run(two_rounds)
    assert (first, second) == (LOOKUP, json.loads(TEXT))
    assert requests == 1 + (name == "Qwen/Qwen3-32B")
    assert model.requests[-1].messages[-1] == {"role": "user", "content": "Nobody calls it."}


@each_provider
@pytest.mark.parametrize(("text", "rules"), [(TEXT, ["logic"]), (EMPTY, [])], ids=["faulty", "clean"])
def test_a_review(project, subtraction, model, monkeypatch, provider, name, path, text, rules):
    monkeypatch.setenv("REFLECT_API_KEY", KEY)
    model.on("critique", lambda request: provider(request, text))
    run = project.review("--model", name, "--base-url", model.url.removesuffix("/v1") + path)
    assert (run.json["failures"], run.rules, run.json["usage"]["units_reviewed"]) == ([], rules, 1)
