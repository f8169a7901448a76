"""A pull request as its author and its job see it."""

import contextlib
import html
import json
import re

import cmarkgfm

from tests.github.schemas import Outline, published
from tests.github.server import NUMBER, FakeGitHub


@contextlib.contextmanager
def serving(project, monkeypatch, schemas="outline"):
    """GitHub on a loopback port of its own, named in the environment. A bad request fails the test."""
    github = FakeGitHub(project, published() if schemas == "published" else Outline())
    monkeypatch.delenv("GH_TOKEN", raising=False)
    for name, value in github.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(project.root.parent / "event.json"))
    with contextlib.closing(github):
        yield github
    assert github.violations == []


def trigger(github, event=None):
    """Writes the event that a push of the head gives its job."""
    event = event or {"pull_request": {"number": NUMBER, "head": {"sha": github.head}}}
    (github.project.root.parent / "event.json").write_text(json.dumps(event))


def span(line, column=1, end_line=None, end_column=None):
    end = {"line": end_line or line, "column": end_column or column}
    return {"start": {"line": line, "column": column}, "end": end}


def finding(path="a.py", line=1, **fields):
    usual = {"id": f"id{line}", "rule": "off-by-one", "severity": "major", "grounding": "tool"}
    return {**usual, "path": path, "range": span(line), "message": "It is wrong", "fix": None, **fields}


def edit(text, *place):
    return {"range": span(*place), "text": text}


def fix(*edits):
    return {"edits": list(edits), "title": "Mend it", "checks": {"syntax": "passed", "tests": "not-run"}}


def report(*findings, **fields):
    return {"version": 1, "status": "complete", "findings": list(findings), "files": 1, **fields}


def numbered(count):
    return "".join(f"x{number} = {number}\n" for number in range(1, count + 1))


class Author:
    def __init__(self, github):
        self.github, self.project = github, github.project
        self.report = self.project.root.parent / "report.json"

    def open(self, base, head):
        self._commit(base)
        self.project.git("switch", "--quiet", "--create", "work")
        self.push(head)

    def push(self, files):
        self._commit(files)
        trigger(self.github)

    def _commit(self, files):
        for name, content in files.items():
            self.project.write(name, content)
        self.project.commit()

    def review(self, *arguments):
        """The real review, and then its report is posted."""
        self.project.cli("review", "--diff=main", "--suggest", f"--output=json={self.report}", *arguments)
        return self.comment()

    def post(self, document, *arguments, code=0):
        self.report.write_text(json.dumps(document))
        return self.comment(*arguments, code=code)

    def comment(self, *arguments, code=0):
        self.github.requests.clear()
        run = self.project.cli("comment", self.report, *arguments)
        assert run.code == code, run.err
        return run

    def accept(self, thread):
        """What "Commit suggestion" does, with the suggestion as GitHub's parser reads it."""
        (suggestion,) = blocks(thread.body, "suggestion")
        lines, now = (
            self.project.read(thread.path).splitlines(keepends=True),
            self.github.history.lines_now(thread),
        )
        lines[now.start - 1 : now.stop - 1] = [suggestion]
        self.push({thread.path: "".join(lines).encode()})
        thread.is_resolved = True


def blocks(body, language):
    page = cmarkgfm.github_flavored_markdown_to_html(body)
    return [
        html.unescape(text) for text in re.findall(f'(?s)<pre lang="{language}"><code>(.*?)</code>', page)
    ]
