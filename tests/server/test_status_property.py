"""Whatever happens, "clean" is never shown for text that every enabled critic has not passed."""

import asyncio
import random
from collections import Counter
from dataclasses import dataclass, replace

import pytest

from tests.support.model import claim, error
from tests.support.session import editing

VALUES = {"none": "1", "tool": "nope", "model": "int(1.0)", "run": "2"}
RATES = {True: "def rate(base):\n    return base\n", False: "def rate(base, tax):\n    return base\n"}


@dataclass(frozen=True)
class Version:
    fault: str = "none"
    first: int = 0
    second: int = 0

    @property
    def lines(self):
        """One for each unit, which no other version of that unit has."""
        return f"return {VALUES[self.fault]} + 0 * {self.first}00", f"return rate({self.second}00)"

    @property
    def text(self):
        one, two = self.lines
        doctest = '    """\n    >>> one()\n    1\n    """\n'
        return f"from rates import rate\n\n\ndef one():\n{doctest}    {one}\n\n\ndef two():\n    {two}\n"


class User:
    """Acts at random, and knows by itself what has passed each version."""

    def __init__(self, editor, model, seed, runs):
        self.editor, self.random, self.runs = editor, random.Random(seed), runs
        self.history, self.done = [Version()], []
        self.model_is_up = self.rates_fit = True
        self.answered, self.run_on = [], set()
        self.states = Counter()
        model.on("critique", self._critique)

    def _critique(self, request):
        if not self.model_is_up:
            return error(401, "It is down")
        self.answered.append(request.user)
        is_faulty = "one" in request.symbols and VALUES["model"] in request.user
        return {"findings": [claim("one", VALUES["model"], severity="minor")] if is_faulty else []}

    def has_passed(self):
        version = self.history[-1]
        is_sound = self.rates_fit and (version.fault == "none" or (version.fault == "run" and not self.runs))
        was_seen = all(any(line in prompt for prompt in self.answered) for line in version.lines)
        return is_sound and was_seen and (version in self.run_on or not self.runs)

    def check(self):
        for status in self.editor.statuses[self.buffer.uri][-1:]:
            self.states[status.state] += 1
            assert status.state != "clean" or self.has_passed(), (self.done, self.history[-1])

    async def act(self):
        acts = [self.type, self.type, self.mend, self.save, self.save, self.review, self.undo, self.check_out]
        acts += [self.change_rates, self.switch_model, self.cancel, self.reopen]
        act = self.random.choice(acts)
        self.done.append(act.__name__)
        act()
        # Lets a command that it started go out.
        await asyncio.sleep(0)
        await self.editor.sync()
        self.check()
        # Half of the time, the next thing happens in the middle of a review.
        if self.random.random() < 0.5:
            await self.rest()

    async def rest(self):
        statuses = self.editor.statuses[self.buffer.uri]
        await self.editor.until(lambda: self.check() or (statuses and statuses[-1].state != "reviewing"))
        await asyncio.sleep(self.random.choice([0, 0, 0.35]))
        self.check()

    def _show(self):
        self.buffer.replace(self.buffer.text, self.history[-1].text)

    def type(self):
        count, fault = len(self.done), self.random.choice(list(VALUES))
        changes = self.random.choice([{"second": count}, {"first": count, "fault": fault}])
        self.history.append(replace(self.history[-1], **changes))
        self._show()

    def undo(self):
        self.history = self.history[:-1] or self.history
        self._show()

    def mend(self):
        self.history.append(replace(self.history[-1], fault="none"))
        self._show()
        self.model_is_up = True
        if not self.rates_fit:
            self.change_rates()
        self.save()

    def save(self):
        self.run_on.add(self.history[-1])
        self.buffer.start_save()

    def review(self):
        self.run_on.add(self.history[-1])
        self.buffer.command("reviewFile")

    def check_out(self):
        self.type()
        self.editor.write("shop.py", self.buffer.text)

    def change_rates(self):
        self.rates_fit = not self.rates_fit
        self.editor.write("rates.py", RATES[self.rates_fit])

    def switch_model(self):
        self.model_is_up = not self.model_is_up

    def cancel(self):
        self.editor.execute("reflect.cancel")

    def reopen(self):
        self.buffer.close()
        self.buffer = self.editor.open_now("shop.py", self.history[-1].text)


@pytest.mark.parametrize(("seed", "runs", "steps"), [(1, False, 70), (2, False, 70), (3, True, 30)])
async def test_clean_is_shown_only_for_text_that_every_critic_has_passed(project, model, seed, runs, steps):
    project.write("rates.py", RATES[True])
    async with editing(project, "visual-studio-code", options={"run": runs, "sandbox": False}) as editor:
        user = User(editor, model, seed, runs)
        user.buffer = await editor.open("shop.py", Version().text)
        for _ in range(steps):
            await user.act()
        user.type()
        user.mend()
        await editor.sync()
        await user.buffer.comes_to("clean")
        user.check()
    assert {"clean", "stale", "partial"} <= set(user.states)
