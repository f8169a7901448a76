"""The shared runner over a test tool that is a function here, so that its logic is tested with no Node."""

import re

from reflect_lsp.execution.results import SuiteResult, TestReport
from reflect_lsp.languages.running.stage import Installation
from reflect_lsp.languages.typescript.runner.adapter import NodeTestbed

_CHECK = re.compile(r'test\("(.+)"\); // (\S+) has (.+)')


class ScriptedTool:
    """`test("name"); // FILE has TEXT` passes when the copy's file holds that text, and enters all its blocks."""

    def __init__(self):
        self.trials = []
        self.overrule = lambda outcome, trial: outcome

    def stand_in_for_node(self, monkeypatch):
        async def installation(testbed):
            return Installation(testbed.root / "node", "24", ())

        monkeypatch.setattr(NodeTestbed, "installation", installation)
        monkeypatch.setattr(NodeTestbed, "start", self._start)

    async def _start(self, stage, trial):
        self.trials.append(trial)
        if trial.module:
            return {trial.suites[0]: self._witness((stage.folder / trial.module).read_text(), trial)}
        return {suite: self._result(stage.folder, suite, trial) for suite in trial.suites}

    def _result(self, folder, suite, trial):
        outcomes, entered = [], []
        for line, text in enumerate((folder / suite).read_text().split("\n"), 1):
            check = _CHECK.match(text)
            if check and check[1] in trial.only.get(suite, [check[1]]) and check[1] not in trial.without:
                code = (folder / check[2]).read_text() if (folder / check[2]).exists() else ""
                entered += map(int, re.findall(r"reflectProbe\d+\((\d+)\)", code))
                failure = TestReport(suite, check[1], "failed", f"no {check[3]}", frames=((suite, line),))
                outcome = TestReport(suite, check[1], "passed") if check[3] in code else failure
                outcomes.append(self.overrule(outcome, trial))
        return SuiteResult(tuple(outcomes), entered=tuple(entered))

    def _witness(self, text, trial):
        """`// enters FUNCTION, wants TEXT` fails unless the module holds that text."""
        code, _, script = text.partition("globalThis.reflectWitness")
        name, wanted = re.search(r"// enters (\w+), wants (.+)", script).groups()
        entered = re.findall(rf"function {name}\(.*reflectProbe\d+\((\d+)\)", code)
        outcome = TestReport(trial.suites[0], "witness", "passed" if wanted in code else "failed")
        return SuiteResult((self.overrule(outcome, trial),), entered=tuple(map(int, entered)))
