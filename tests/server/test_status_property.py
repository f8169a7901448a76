"""Whatever happens, "clean" is shown only for text that every critic has passed, and a branch's list is true."""

import asyncio
import contextlib
import random
from collections import Counter
from dataclasses import dataclass, replace

import pytest

import reflect_lsp
from tests.support.model import claim, error
from tests.support.projects import Folder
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


@pytest.mark.parametrize(
    ("seed", "runs", "steps"),
    [(1, False, 70), pytest.param(2, False, 70, marks=pytest.mark.slow), (3, True, 30)],
)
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


BRANCH = {
    "rates.py": [RATES[True], RATES[False]],
    "shop.py": [Version(fault).text for fault in ("none", "tool")],
    "pair.py": [
        f"def a():\n    return {a}\n\n\ndef b():\n    return {b}\n"
        for a in ("1", "'FAULT'")
        for b in ("2", "'FAULT' * 2")
    ],
    "Cart.java": [
        f"class Cart {{\n  String name() {{\n    return {value};\n  }}\n}}\n" for value in ('"a"', '"FAULT"')
    ],
}


def added_faults(request):
    lines = (line for line in request.user.splitlines() if line.startswith("+") and "FAULT" in line)
    return {"findings": [claim("", line.partition("|")[2].strip(), severity="minor") for line in lines]}


class Reviewer:
    """Works at random on the branches of two folders."""

    def __init__(self, editor, folders, seed):
        self.editor, self.folders, self.random = editor, folders, random.Random(seed)
        self.buffers, self.done = {}, []
        self.went_behind_the_editor = False

    async def act(self):
        folder, file = self.random.choice(self.folders), self.random.choice(list(BRANCH))
        name, text = f"{folder.root.name}/{file}", self.random.choice(BRANCH[file])
        text += self.random.choice(["", "// A remark.\n" if file.endswith("java") else "# A remark.\n"])
        act = self.random.choice(
            ["save"] * 3 + ["save and close"] * 3 + ["discard", "commit", "check out", "review"]
        )
        self.done.append((act, name, text))
        if act == "commit":
            folder.commit()
        elif act == "review":
            await self.review()
        elif act == "check out" and name not in self.buffers:
            self.editor.write(name, text)
            self.went_behind_the_editor = True
        else:
            if name not in self.buffers:
                self.buffers[name] = self.editor.open_now(name, language="")
            self.buffers[name].replace(self.buffers[name].text, text)
            if act != "discard":
                self.buffers[name].start_save()
            if act in ("save and close", "discard"):
                self.buffers.pop(name).close()
        await self.editor.sync()
        await asyncio.sleep(self.random.choice([0, 0, 0.4]))

    async def review(self):
        await self.editor.execute("reflect.reviewChanges")
        self.went_behind_the_editor = False

    async def listed(self, folder):
        listed = await self.editor.listed(folder.root)
        return sorted((name, *found) for name in listed for found in listed[name])

    async def check(self):
        # A commit is noticed by polling.
        await asyncio.sleep(2)
        for folder in self.folders:
            await self.editor.listed(folder.root)
            # What changed behind the editor's back is sent only when the user asks.
            if any(file.state == "waiting" for file in self.editor.reviews[folder.root.as_uri()].files):
                assert self.went_behind_the_editor, self.done
                await self.review()
            fresh = await reflect_lsp.review_async(folder.root, diff="main")
            expected = sorted((finding.path.name, finding.rule, finding.line) for finding in fresh.findings)
            # A busy server may have yet to look.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(60):
                    while (listed := await self.listed(folder)) != expected:
                        await asyncio.sleep(0.05)
            assert listed == expected, self.done
            yield len(fresh.findings)


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
async def test_once_all_is_quiet_the_list_is_what_a_fresh_review_of_the_branch_gives(project, model, seed):
    model.on("critique", added_faults)
    folders = [Folder(project.root / name) for name in ("one", "two")]
    for folder in folders:
        for name, versions in BRANCH.items():
            folder.write(name, versions[0])
        folder.commit()
    # The other stays on the base, where a commit empties the change.
    folders[0].git("switch", "--quiet", "--create", "work")
    async with editing(project, "visual-studio-code", folders=[folder.root for folder in folders]) as editor:
        reviewer, found = Reviewer(editor, folders, seed), 0
        await reviewer.review()
        for _ in range(3):
            for _ in range(7):
                await reviewer.act()
            found += sum([count async for count in reviewer.check()])
    assert found > 2
