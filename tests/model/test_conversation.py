"""A conversation of several rounds, as look-ups use it."""

import asyncio
import json

from reflect_lsp.model.budget import Budget
from reflect_lsp.model.client import ModelClient, Prompt, Turn
from reflect_lsp.model.replies import Role
from reflect_lsp.settings import Settings

ROLE = Role("critique", {"properties": {"findings": {}, "lookups": {}}}, lambda found: found)
LOOKUP = {"findings": [], "lookups": [{"kind": "callers", "target": "f"}]}


class Remembered(dict):
    set = dict.__setitem__


def test_an_earlier_reply_goes_back_with_our_answer(model):
    model.on("critique", LOOKUP, {"findings": []})
    settings = Settings(model="scripted", base_url=model.url)

    async def talk():
        client, budget = ModelClient(settings, Remembered()), Budget(settings)
        first = await client.converse(ROLE, Prompt('"findings"', "code"), budget)
        turn = Turn(json.loads(json.dumps(first.message)), "nobody calls it")
        second = await client.ask(ROLE, Prompt('"findings"', "code", turns=(turn,)), budget)
        await client.close()
        return first.value, second

    assert asyncio.run(talk()) == (LOOKUP, {"findings": []})
    assert model.requests[1].body["messages"][2:] == [
        {"role": "assistant", "content": json.dumps(LOOKUP)},
        {"role": "user", "content": "nobody calls it"},
    ]
