"""A project on disk, and the product run on it."""

import json
import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from click.testing import CliRunner

import reflect_lsp
from reflect_lsp.cli import main

COMMAND = [sys.executable, "-m", "reflect_lsp"]
_MARK = re.compile(r"\s*# *(\^+) (\S+)$")


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rules(self):
        return [finding["rule"] for finding in self.json["findings"]]


def dedented(text):
    return textwrap.dedent(text).removeprefix("\n")


class Folder:
    def __init__(self, root):
        self.root = Path(root).resolve()
        self.root.mkdir(parents=True, exist_ok=True)

    def write(self, name, content):
        """Text is dedented. Bytes are written as they are."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedented(content).encode())
        return path

    def read(self, name):
        return (self.root / name).read_bytes().decode()

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.run(
            ["git", *identity, *arguments], cwd=self.root, check=True, capture_output=True, text=True
        ).stdout

    def commit(self, message="Commit"):
        if not (self.root / ".git").exists():
            self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)

    def cli(self, *arguments, stdin=None):
        """In this process, from the working directory. A fault fails the test."""
        result = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert "a fault in reflect-lsp" not in result.stderr, result.stderr
        return Run(result.exit_code, result.stdout, result.stderr)

    def review(self, *arguments):
        return self.cli("review", "--format", "json", *arguments)

    def refine(self, *arguments):
        return self.cli("refine", "--format", "json", *arguments)

    def spawn(self, *arguments, **options):
        """As a process of its own."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*COMMAND, *map(str, arguments)], cwd=self.root, **pipes, **options)

    def check(self, marked, name="code.py", **options):
        """Fails on missing and on extra findings alike. A line like `# ^^^ rule` marks the text above it.

        With no space before the carets, the span starts at the `#`.
        """
        lines, expected = [], []
        for line in dedented(marked).split("\n"):
            if mark := _MARK.match(line):
                start = mark.start(1) if line[mark.start(1) - 1] == " " else line.index("#")
                expected.append((len(lines), mark[2], lines[-1][start : mark.end(1)]))
            else:
                lines.append(line)
        report = reflect_lsp.review(self.write(name, "\n".join(lines).encode()), **options)
        assert not report.failures
        assert [(f.line, f.rule, f.snapshot.slice(f.span)) for f in report.findings] == expected
        return report


def user_settings(text):
    path = Path(os.environ["REFLECT_HOME"], "config.toml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedented(text))
    return path
