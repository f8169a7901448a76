"""A cached review equals a fresh one, whatever edits lie between."""

import random
import re

import pytest

from reflect_lsp.languages.servers.client import LanguageServer
from tests.support.model import claim

BODIES = [
    "return n - 1",
    "return fee(n) - 1",
    "return LIMIT - 1",
    "print('é😀'); return n - 1",
    "return nope - 1",
]


def judge(request):
    """A claim depends on the unit, on the definitions that it uses, and on what the tools said of its lines."""
    uses = request.user.partition("Unit ")[0]
    findings = []
    for symbol, shown in re.findall(r"^Unit (\S+)[^`]*```(.*?)```", request.user, re.DOTALL | re.MULTILINE):
        used = [re.search(rf".*{name}.*", uses)[0] for name in ("LIMIT", "fee") if f"return {name}" in shown]
        flagged = any(f"\n{row}: undefined-name" in request.user for row in re.findall(r"(\d+)\|", shown))
        if "- 1" in shown:
            findings.append(claim(symbol, "- 1", message=f"It saw {used}, {flagged}", severity="minor"))
    return {"findings": findings}


@pytest.mark.parametrize("seed", range(4))
def test_a_cached_review_equals_a_fresh_one_after_random_edits(project, model, monkeypatch, tmp_path, seed):
    chance = random.Random(seed)
    model.on("critique", judge)
    parts = {f"f{number}": f"def f{number}(n):\n    {body}\n" for number, body in enumerate(BODIES)}
    parts |= {"fee": "def fee(n):\n    return n\n", "LIMIT": "LIMIT = 1\n"}
    cached = 0
    for step in range(5):
        name = chance.choice(list(parts))
        parts[name] = {
            "fee": f"def fee(n, floor={step}):\n    return n\n",
            "LIMIT": f"LIMIT = {step}\n",
        }.get(name, f"def {name}(n):\n    {chance.choice(BODIES)}\n")
        text = ("\n" * chance.randint(1, 3)).join(chance.sample(list(parts.values()), len(parts)))
        project.write("a.py", text.replace("\n", chance.choice(["\n", "\r\n"])).encode())
        warm = project.review().json
        with monkeypatch.context() as fresh:
            fresh.setenv("REFLECT_HOME", str(tmp_path / f"home-{step}"))
            assert project.review().json["findings"] == warm["findings"] != []
        cached += warm["usage"]["units_cached"]
    assert cached > 10


def test_the_index_reads_a_file_once_for_all_its_units(project, model, monkeypatch):
    asked, definitions = [], LanguageServer.definitions

    async def counted(self, sites, beside):
        asked.append(sites)
        return await definitions(self, sites, beside)

    monkeypatch.setattr(LanguageServer, "definitions", counted)
    project.write("fees.py", "def fee():\n    return 12345\n")
    users = "".join(f"\n\ndef f{number}(n):\n    return fee() + n\n" for number in range(8))
    project.write("a.py", f"from fees import fee\n{users}")
    project.commit()
    assert project.review("a.py").json["usage"]["units_reviewed"] == 8
    assert (len(asked), "12345" in model.requests[0].user) == (1, True)
