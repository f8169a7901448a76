"""Measures on commits: each is reviewed as `review --diff` would, and scored by whether its known bug is named.

The review gets a throw-away repository of two commits, which tells it nothing of what came later.
"""

import contextlib
import importlib.metadata
import json
import os
import re
import shutil
import sys
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from reflect_lsp.app.batch import Batch
from reflect_lsp.app.request import Request
from reflect_lsp.critique.context import name_in
from reflect_lsp.critique.model.items import CRITIC
from reflect_lsp.critique.model.judge import KIND as SECOND_OPINION
from reflect_lsp.evaluation.campaign import Campaign, Commit, Score, aligned, read_text
from reflect_lsp.execution.results import RunError
from reflect_lsp.findings import Failure, Finding, Report, UsageError
from reflect_lsp.languages.python.environment import environment_or_ours, package_folders
from reflect_lsp.languages.python.runner.launch import find_interpreter
from reflect_lsp.model.budget import Budget, estimate_tokens
from reflect_lsp.model.client import ModelClient
from reflect_lsp.model.conversation import Answer, Prompt, Role, read_reply
from reflect_lsp.model.errors import ModelError, RefusedError
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.git import LINK, Repository
from reflect_lsp.report.contract import evidence_json
from reflect_lsp.settings import Settings
from reflect_lsp.settings.places import cache_folder
from reflect_lsp.store.database import Cache, digest
from reflect_lsp.store.writing import exclusively

T = TypeVar("T")

_VARYING = re.compile(r"\b0x[0-9a-f]{8,}|\breflect-tree-\w+")
"""A script's output holds addresses and scratch folders, which differ in every run."""
_ARM = "review"
_COSTS = {
    "first_requests": "First requests",
    "first_characters": "Characters",
    "requests": "Requests",
    "tokens": "Tokens",
}
_LISTED = ("line", "symbol", "rule", "severity", "grounding", "since", "message")
"""A reader needs these fields to judge a finding, beside its path and evidence."""
BASE = "HEAD~1"
_LONG_AGO = 946684800
_NOBODY = f"Nobody <nobody@example.invalid> {_LONG_AGO} +0000"
_AS_STORED = "* -text -filter -ident -working-tree-encoding\n"
_NO_HOOKS = (f"core.hooksPath={os.devnull}",)


@dataclass
class LoggedRequest:
    role: str
    round: int
    """So many turns came before it."""
    characters: int
    file: str | None = None
    reply: str | None = None
    """It is a digest of the reply in its file."""
    estimated_tokens: int = 0
    is_waiting: bool = False
    problem: str | None = None
    """It says why the reply in its file cannot be used."""


class LoggingClient(ModelClient):
    """Logs each request. With a folder it spends nothing: it writes each to a file, and reads the reply beside it."""

    def __init__(self, folder: Path | None, log: list[LoggedRequest], settings: Settings, cache: Cache):
        super().__init__(settings, cache)
        self._folder, self._log = folder, log

    async def converse(
        self, role: Role[T], prompt: Prompt, budget: Budget, model: str | None = None
    ) -> Answer[T]:
        self._log.append(logged := LoggedRequest(role.name, len(prompt.turns), len(prompt.text())))
        if self._folder is None:
            return await super().converse(role, prompt, budget, model)
        parts = [(message["role"], message["content"]) for message in prompt.messages()]
        parts.append((f"reply: one JSON object, by the schema `{role.name}`", json.dumps(role.schema)))
        content = "\n".join(f"======== {title} ========\n{text}\n" for title, text in parts)
        file = self._folder / f"{digest(_VARYING.sub('', content))}.request.txt"
        logged.file, logged.reply, reply_file = str(file), _reply_digest(file), _reply_beside(file)
        logged.estimated_tokens = estimate_tokens(prompt.text())
        try:
            text = f"Write your reply to {reply_file.name}, beside this file.\n\n{content}"
            file.write_bytes(text.encode(errors="replace"))
            if logged.reply is None:
                logged.is_waiting = True
                raise ModelError("its request has no reply yet")
            reply = read_text(reply_file).strip()
            logged.estimated_tokens += estimate_tokens(reply)
            return Answer(read_reply(role, reply, prompt.system), {"role": "assistant", "content": reply})
        except OSError as error:
            logged.problem = f"{file} cannot be written: {error.strerror}"
        except UsageError as error:
            logged.problem = str(error)
        except RefusedError as error:
            logged.problem = f"{reply_file} is a refusal: {str(error)[:300]}"
            raise RefusedError(logged.problem) from None
        except ValueError as error:
            logged.problem = f"{reply_file} is no valid {role.name}: {error}; correct it"
        raise ModelError(logged.problem)


def _reply_beside(request: Path) -> Path:
    return request.with_name(request.name.replace(".request.txt", ".reply.json"))


def _reply_digest(request: Path) -> str | None:
    try:
        return digest(_reply_beside(request).read_bytes())
    except OSError as error:
        return None if isinstance(error, FileNotFoundError) else ""


class CommitCampaign(Campaign[Commit]):
    def __init__(self, commits: list[Commit], clones: Path, requests: Path | None, flags: Mapping[str, Any]):
        """Raises UsageError for a clone, an interpreter, a package or a folder that is missing."""
        super().__init__(commits, flags)
        self._clones = {commit: clone_of(commit, clones) for commit in commits}
        self._requests = requests
        self._python = self._settings.python or sys.executable
        try:
            packages = find_interpreter(Path.cwd(), self._python).stamp
        except RunError as error:
            raise UsageError(str(error)) from None
        self._scores[_ARM], self._inputs[_ARM] = [], (asdict(self._settings), packages, str(requests))
        for commit in commits:
            if self._settings.run and (missing := ", ".join(missing_packages(commit, self._python))):
                raise UsageError(f"{commit.id} requires {missing}; give --python an environment with that")
        if requests:
            try:
                requests.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise UsageError(f"--requests needs a folder; {requests}: {error.strerror}") from None

    def _is_final(self, score: Score) -> bool:
        """A score holds while the replies that it read stay the same."""
        replies = ((Path(asked["file"]), asked["reply"]) for asked in score["asked"] if asked["file"])
        return score["status"] == "complete" and all(_reply_digest(file) == read for file, read in replies)

    async def _score(self, case: Commit, arm: str) -> Score:
        log: list[LoggedRequest] = []
        try:
            async with checked_out(case, self._clones[case]) as top:
                flags = {**self._flags, "python": environment_for(case, top, self._python)}
                if self._requests:
                    # The files are this model's memory. Under a new name no cached answer stands in for one.
                    flags |= dict.fromkeys(("model", "second_opinion_model"), f"files-{uuid.uuid4().hex}")
                client = partial(LoggingClient, self._requests, log)
                report = await Batch(Request([top], diff=BASE, settings=flags, client=client)).run()
                return _scored(case, top, report, log)
        except (ToolError, UsageError, RunError, OSError) as error:
            return _scored(case, Path(), Report(failures=(Failure(None, "eval", str(error)),)), log)

    def json(self) -> dict[str, Any]:
        scores = self._scores[_ARM]
        asked = [request for score in scores for request in score["asked"]]
        return super().json() | {
            "model": "files" if self._requests else self._settings.model,
            "run": self._settings.run,
            "tokens_estimated": self._requests is not None,
            "totals": _totals(scores),
            # By name, which says nothing of a request's case.
            "waiting": sorted({request["file"] for request in asked if request["is_waiting"]}),
            "scores": scores,
        }

    def lines(self) -> list[str]:
        scores, totals = self._scores[_ARM], _totals(self._scores[_ARM])
        headings = ["Case", "Kind", "Status", "Named", "Reproduced", "Since", "Major", *_COSTS.values()]
        sums = [
            ("Known bugs named", f"{totals['named']}/{totals['bugs']}"),
            ("  and reproduced", f"{totals['reproduced']}/{totals['bugs']}"),
            ("Regressions dated to the change", f"{totals['since_change']}/{totals['regressions']}"),
            ("Controls with a major finding", f"{totals['controls_flagged']}/{totals['controls']}"),
            *((label, f"{totals[key]:,}") for key, label in _COSTS.items()),
            ("  a commit", f"{totals['tokens'] // max(totals['cases'], 1):,}"),
        ]
        notes = list(self._notes())
        if self._requests:
            notes.append("Tokens are estimated, at three bytes each.")
        if cached := totals["units_cached"]:
            notes.append(f"Units answered from the cache, whose requests are not counted: {cached}.")
        if waiting := self.json()["waiting"]:
            notes.append("These requests wait for a reply. Write each to the file that it names, and rerun:")
            notes += (f"  {file}" for file in waiting)
        findings = [line for score in scores for line in _finding_lines(score)]
        blocks = [findings, aligned([headings, *map(_row, scores)]), aligned(sums), notes]
        return [line for block in blocks if block for line in ("", *block)][1:]


def _scored(commit: Commit, top: Path, report: Report, log: Sequence[LoggedRequest]) -> Score:
    findings = [_listed(finding, commit, top) for finding in report.findings]
    naming = [finding for finding in findings if finding["names_bug"]]
    dates = {finding["since"] for finding in naming}
    left, failures = list(report.failures), []
    if is_waiting := any(request.is_waiting for request in log):
        # A request with no reply fails its review, and that is no news.
        left = [failure for failure in left if failure.critic not in (CRITIC, SECOND_OPINION)]
        failures = [request.problem for request in log if request.problem]
    failures += (f"{name_in(top, f.path)}: {f.message}" if f.path else f.message for f in left)
    first = [request for request in log if request.role == "critique" and request.round == 0]
    return {
        "case": commit.id,
        "kind": commit.kind or ("bug" if commit.path else "control"),
        "status": "waiting" if is_waiting else report.status,
        "named": bool(naming),
        "reproduced": any(finding["grounding"] == "reproduced" for finding in naming),
        "since": next((since for since in ("change", "before") if since in dates), None),
        "major_findings": sum(finding.at_least("major") for finding in report.findings),
        "first_requests": len(first),
        "first_characters": sum(request.characters for request in first),
        "requests": max(len(log), report.usage.requests),
        "tokens": report.usage.tokens + sum(request.estimated_tokens for request in log),
        "units_cached": report.usage.units_cached,
        "findings": findings,
        "asked": list(map(asdict, log)),
        "failures": list(dict.fromkeys(failures)),
        "notes": report.notes,
    }


def _listed(finding: Finding, commit: Commit, top: Path) -> dict[str, Any]:
    path = finding.path and name_in(top, finding.path)
    in_function = commit.symbol is not None and f"{finding.symbol}.".startswith(f"{commit.symbol}.")
    in_lines = commit.lines is not None and commit.lines[0] <= finding.line <= commit.lines[1]
    return {
        "path": path,
        **{name: getattr(finding, name) for name in _LISTED},
        "evidence": evidence_json(finding),
        "names_bug": finding.at_least("major") and path == commit.path and (in_function or in_lines),
    }


def _totals(scores: Sequence[Score]) -> dict[str, int]:
    on_controls = [score["major_findings"] for score in scores if score["kind"] == "control"]
    dates = [score["since"] for score in scores if score["kind"] == "regression"]
    return {
        "cases": len(scores),
        "bugs": len(scores) - len(on_controls),
        "regressions": len(dates),
        "since_change": dates.count("change"),
        "controls": len(on_controls),
        "controls_flagged": sum(map(bool, on_controls)),
        "major_findings_on_controls": sum(on_controls),
        **{key: sum(s[key] for s in scores) for key in ("named", "reproduced", *_COSTS, "units_cached")},
        **{status: sum(s["status"] == status for s in scores) for status in ("waiting", "incomplete")},
    }


def _finding_lines(score: Score) -> Iterator[str]:
    if score["findings"]:
        yield score["case"]
    for finding in score["findings"]:
        since, is_known = finding["since"] and f"since {finding['since']}", finding["names_bug"]
        facts = [finding["severity"], finding["grounding"], since, is_known and "at the known bug"]
        yield "  {path}:{line} {symbol} ({0}): {message}".format(", ".join(filter(None, facts)), **finding)


def _row(score: Score) -> list[str]:
    found = ["yes" if score[key] else "no" for key in ("named", "reproduced")]
    found = ["-", "-"] if score["kind"] == "control" else found
    counts = (f"{score[key]:,}" for key in ("major_findings", *_COSTS))
    return [score["case"], score["kind"], score["status"], *found, score["since"] or "-", *counts]


def clone_of(commit: Commit, clones: Path) -> Repository:
    """Raises UsageError."""
    for name in (commit.clone_name, f"{commit.clone_name}.git"):
        if (clones / name).is_dir():
            return Repository(clones / name)
    raise UsageError(f"{commit.id} needs a clone of {commit.repo} at {clones / commit.clone_name}")


@contextlib.asynccontextmanager
async def checked_out(commit: Commit, clone: Repository) -> AsyncIterator[Path]:
    """Yields the same path each time, so that cached runs are found. Raises UsageError, ToolError and OSError."""
    ids = []
    for name in (commit.base, commit.head):
        if (found := await clone.commit(name)) is None:
            raise UsageError(f"{clone.top} lacks the commit {name}; it may need `git fetch --unshallow`")
        ids.append(found)
    folder = (cache_folder() / "eval" / digest(*ids)).resolve()
    with exclusively(folder, seconds=0) as is_ours:
        if not is_ours:
            raise UsageError("another `eval` is reviewing this commit; run this one again later")
        shutil.rmtree(folder, ignore_errors=True)
        try:
            await _copy(clone, ids[0], ids[1], Repository(folder / "project"))
            if not (folder / "project" / commit.source_root).is_dir():
                raise UsageError(f"`source_root` names {commit.source_root}, which the head lacks")
            if commit.path and not (folder / "project" / commit.path).is_file():
                raise UsageError(f"`path` names {commit.path}, which the head lacks")
            yield folder / "project"
        finally:
            shutil.rmtree(folder, ignore_errors=True)


async def _copy(clone: Repository, base: str, head: str, copy: Repository) -> None:
    """Only the two trees are copied, so no later object can be reached."""
    trees = (await clone.git("rev-parse", f"{base}^{{tree}}", f"{head}^{{tree}}")).output
    options = ("--revs", "--stdout", "--quiet", "--window=0", "--missing=allow-any")
    pack = (await clone.git("pack-objects", *options, stdin=trees)).output
    only_message = ("--no-show-signature", "--encoding=UTF-8", "--format=%B")
    message = (await clone.git("log", "-1", *only_message, head)).output
    (copy.top / ".git" / "info").mkdir(parents=True)
    await copy.git("init", "--template=", f"--object-format={'sha256' if len(head) == 64 else 'sha1'}")
    (copy.top / ".git" / "info" / "attributes").write_text(_AS_STORED)
    await copy.git("index-pack", "--stdin", stdin=pack)
    versions, stream = trees.decode().split(), b""
    deletions = "".join(f"D {_quoted(name)}\n" for name in await _missing_files(copy, versions))
    for tree, text in zip(versions, (b"The base\n", message), strict=True):
        stream += f"commit HEAD\ncommitter {_NOBODY}\ndata {len(text)}\n".encode() + text
        stream += f'\nM 040000 {tree} ""\n{deletions}'.encode()
    await copy.git("fast-import", stdin=stream, config=_NO_HOOKS)
    await copy.git("reset", "--hard", "--no-recurse-submodules", config=_NO_HOOKS)
    # A cached run knows a data file by its time.
    for entry in await copy.entries("HEAD"):
        if entry.mode != LINK:
            os.utime(entry.name, (_LONG_AGO, _LONG_AGO))
    await copy.git("update-index", "-q", "--refresh", config=_NO_HOOKS)


async def _missing_files(copy: Repository, trees: list[str]) -> list[str]:
    """A clone made with `--filter=blob:limit` lacks its large files. Raises UsageError when one is changed."""
    listed = await copy.git("rev-list", "--objects", "--missing=print", *trees)
    missing = set(re.findall(r"(?m)^\?(\w+)$", listed.output.decode(errors="replace")))
    base, head = [{entry for entry in await copy.entries(tree) if entry.id in missing} for tree in trees]
    if changed := sorted(copy.name(Path(entry.name)) for entry in base ^ head):
        raise UsageError(f"the clone lacks {changed[0]}, which the commit changes; clone without `--filter`")
    return [copy.name(Path(entry.name)) for entry in head]


def _quoted(name: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(name)) + '"'


def environment_for(commit: Commit, checkout: Path, python: str) -> str:
    """Returns an interpreter that imports from `source_root` first. Raises RunError and OSError."""
    if commit.source_root in (".", "src"):
        # The runner and ty look there first in any project.
        return python
    program = find_interpreter(checkout, python).program
    environment = environment_or_ours(checkout, python)
    site = min(package_folders(environment), default=None)
    if site is None:
        raise UsageError(f"{environment} has no site-packages, so `source_root` cannot be put before them")
    # A virtual environment in which the checkout is installed as editable, ahead of the real one's packages.
    stand_in = checkout.parent / "environment"
    index = stand_in / site.relative_to(environment) / "paths.pth"
    index.parent.mkdir(parents=True)
    lines = [str(checkout / commit.source_root), str(site), f"import site; site.addsitedir({str(site)!r})"]
    index.write_text("\n".join(lines) + "\n")
    shutil.copystat(site, index.parent)
    (stand_in / "pyvenv.cfg").write_text(f"home = {program.resolve().parent}\n")
    (stand_in / "bin").mkdir()
    (stand_in / "bin" / "python").symlink_to(program)
    return str(stand_in)


def missing_packages(commit: Commit, python: str) -> list[str]:
    sites = [str(site) for site in package_folders(environment_or_ours(Path.cwd(), python))]
    names = [re.split(r"[^\w.-]", requirement)[0] for requirement in commit.requires]
    return [name for name in names if not any(importlib.metadata.distributions(name=name, path=sites))]
