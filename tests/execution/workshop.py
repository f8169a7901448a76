"""Small projects on disk, and the critic and the fixer run on them."""

import subprocess
import textwrap
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from reflect_lsp.app.project import Project
from reflect_lsp.critique.tools import RUNS
from reflect_lsp.fix.fixer import Fixer, bounds_of
from reflect_lsp.jobs import Job, Target, Task
from reflect_lsp.languages.python.grammar import GRAMMAR
from reflect_lsp.languages.python.runner.connection import Worker
from reflect_lsp.text import Snapshot

# Loading the plugins of our own environment would take most of each test's time.
PYPROJECT = '[tool.pytest.ini_options]\naddopts = "--disable-plugin-autoload"\n'


@dataclass
class Workshop:
    root: Path
    settings: dict

    def write(self, files):
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text).lstrip("\n"), newline="")

    def replace(self, name, old, new):
        text = (self.root / name).read_text()
        assert text.count(old) == 1
        (self.root / name).write_text(text.replace(old, new))

    def commit(self):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        for words in (
            ["init", "-q"],
            ["add", "."],
            [*identity, "commit", "-q", "--no-gpg-sign", "-m", "Start"],
        ):
            subprocess.run(["git", *words], cwd=self.root, check=True)

    def project(self, **settings):
        return Project(self.root, {**self.settings, **settings})

    def snapshot(self, name, text=None):
        path = self.root / name
        return (
            Snapshot.from_bytes(path.read_bytes(), GRAMMAR, path)
            if text is None
            else Snapshot.from_text(text, GRAMMAR, path)
        )

    async def critique(self, *targets, spend=True, **settings):
        """Targets are names, snapshots or Targets."""
        snapshots = [self.snapshot(target) if isinstance(target, str) else target for target in targets]
        chosen = tuple(target if isinstance(target, Target) else Target(target) for target in snapshots)
        async with self.project(**settings) as project:
            return await RUNS.report(
                await project.context(), Job(chosen, project.budget() if spend else None)
            )

    @asynccontextmanager
    async def runner(self, name, **settings):
        async with self.project(**settings) as project:
            context, snapshot = await project.context(), self.snapshot(name)
            head = await context.runner.open_for(await context.change(), snapshot)
            async with head.module(snapshot.path) as runner:
                yield runner

    @asynccontextmanager
    async def worker(self, name, tests=(), imports=True, author="project", hidden=(), **settings):
        async with self.runner(name, **settings) as runner:
            launch = replace(runner.context.launch, author=author, hidden=hidden)
            async with Worker(replace(runner.context, launch=launch), tests, name, imports) as worker:
                yield worker

    async def finding(self, *targets, **settings):
        """The one finding, from a review that is complete."""
        report = await self.critique(*targets, **settings)
        assert report.failures == ()
        (finding,) = report.findings
        return finding

    async def fix(self, finding):
        async with self.project() as project:
            return await Fixer(await project.context()).fix(
                Task(finding, bounds_of(finding), project.budget())
            )


def flagged(finding):
    return finding.snapshot.slice(finding.span)


def fixed_text(finding, attempt):
    assert attempt.fix, attempt.reason
    return finding.snapshot.edited(attempt.fix.patch.files[0].edits).text
