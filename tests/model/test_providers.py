"""Each provider completes a review with a look-up round, on default settings."""

import json

import pytest

from tests.model.asking import EMPTY, TEXT
from tests.model.providers import KEY, PROVIDERS, earlier

LOOKUP = {"findings": [], "lookups": [{"kind": "callers", "target": "f"}]}
each_provider = pytest.mark.parametrize(
    ("provider", "name", "path"), PROVIDERS, ids=[provider.__name__ for provider, _, _ in PROVIDERS]
)


@each_provider
@pytest.mark.parametrize(("text", "rules"), [(TEXT, ["logic"]), (EMPTY, [])], ids=["faulty", "clean"])
def test_a_review(project, subtraction, model, monkeypatch, provider, name, path, text, rules):
    monkeypatch.setenv("REFLECT_API_KEY", KEY)
    model.on("critique", lambda request: provider(request, text if earlier(request) else json.dumps(LOOKUP)))
    run = project.review("--model", name, "--base-url", model.url.removesuffix("/v1") + path)
    assert "Look-up: callers f" in model.asked("critique")[-1].messages[-1]["content"]
    assert (run.json["failures"], run.rules, run.json["usage"]["units_reviewed"]) == ([], rules, 1)
