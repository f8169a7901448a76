"""What the model client's tests share."""

import asyncio
import json
from contextlib import aclosing

from reflect_lsp.critique.model.replies import CRITIQUE
from reflect_lsp.model.budget import Budget
from reflect_lsp.model.client import ModelClient
from reflect_lsp.model.conversation import Prompt
from reflect_lsp.settings import Settings
from tests.support.model import claim

FOUND = {"findings": [claim("f", "a - b", severity="minor")]}
TEXT = json.dumps(FOUND)
EMPTY = '{"findings": []}'
PROMPT = Prompt(f"Review it. {EMPTY} is a good answer.", "def f(a, b):\n    return a - b\n")


def failure_of(run):
    assert (run.code, run.json["status"]) == (3, "incomplete")
    (line,) = run.err.splitlines()
    assert "a.py" in line
    return run.json["failures"][0]["message"]


class MemoryCache(dict):
    set = dict.__setitem__


class Session:
    """A client and a budget of their own, for what the command line cannot set or show."""

    def __init__(self, url, model="scripted", **settings):
        self.settings = Settings(model=model, base_url=url, **settings)
        self.client = ModelClient(self.settings, MemoryCache())
        self.budget = Budget(self.settings)

    async def converse(self, prompt=PROMPT, role=CRITIQUE):
        return await self.client.converse(role, prompt, self.budget)

    async def aclose(self):
        await self.client.close()

    def run(self, work=None):
        async def main():
            async with aclosing(self):
                return await (work or self.converse)()

        return asyncio.run(main())
