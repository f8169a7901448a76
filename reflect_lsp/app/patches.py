"""Reads an agent's patch, and finds what it breaks and what it mends, which is what undoing it would break."""

import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reflect_lsp.app.agent_paths import inside
from reflect_lsp.app.batch import Batch
from reflect_lsp.app.guarding import added_comments, blanked
from reflect_lsp.app.project import Project, Projects
from reflect_lsp.app.request import Request
from reflect_lsp.app.running import open_runner
from reflect_lsp.critique.context import Context, name_in
from reflect_lsp.findings import SYNTAX_ERROR, Finding, Report, UsageError
from reflect_lsp.processes import run
from reflect_lsp.repo import Change, StoredTree
from reflect_lsp.settings.places import find_repository
from reflect_lsp.text.anchoring import unfenced
from reflect_lsp.text.snapshot import MAX_BYTES, to_utf8

_MOST_FILES = 500
_AS_A_MODELS = "Under a patch, tests see no withheld file, and get your grants only with `proof-grants`"
_NOT_MENDED = "Not shown to be mended, since the patch removes the example or it fails in another way"
_FORM = "give a unified diff as `git diff` prints it, with `---`, `+++` and `@@ -1,2 +1,2 @@` lines"
_PLAIN_HEADER = re.compile(r"^(?=--- .*\n\+\+\+ .*\n@@ )", re.MULTILINE)
_GIT_HEADER = re.compile(
    r"^diff --git (.*)(?:\n(?:similarity|old mode|new mode).*)*(?:\n(?:rename|copy) from (.*))?", re.M
)
_SIDES = re.compile(r'^--- "?([^\t\n]*).*\n\+\+\+ "?([^\t\n]*)', re.MULTILINE)
_GIT_PREFIX = re.compile(r"[abciow12]/")
_RENAME = re.compile(r"^rename from (.+)\nrename to (.+)$", re.MULTILINE)
_ABOUT_THE_BASE = ("before", "change")
"""The words of these kinds of evidence are the wrong way round when the patched tree is the base."""


@dataclass(frozen=True)
class PatchedFiles:
    contents: Mapping[Path, bytes | None]
    """It holds the new contents of each file that changes, or None for one that is deleted."""
    renames: Mapping[Path, Path]
    """It maps each new path to the old one."""


async def check_patch(
    root: Path, patch: PatchedFiles, settings: Mapping[str, Any], on_stage: Callable[[str], None]
) -> tuple[Report, list[Finding]]:
    """Returns what a patch breaks, on the patched text, and what it mends, on the text as it is now.

    The tools judge it, and with permission the tests. No model is asked.
    """
    # The patch is reviewed by today's settings, and a comment that it adds silences nothing.
    request = Request([root], settings=settings, diff="HEAD", settings_from_base=True)
    on_stage("Looking for what the patch breaks")
    first = Batch(request, projects=_Versions(request, patch, is_undone=False))
    done = await first.run()
    notes = [_AS_A_MODELS] if any(failure.critic == "run" for failure in done.failures) else []
    if any(finding.rule == SYNTAX_ERROR for finding in done.findings):
        notes.append("What it mends is not looked for, because the tools cannot see past a syntax error")
        return Report.merged([done, Report(notes=tuple(notes))]), []
    on_stage("Looking for what the patch mends")
    request = replace(request, settings_from_base=False)
    undone = await Batch(request, projects=_Versions(request, patch, is_undone=True), after=first).run()
    mends = []
    for finding in undone.findings:
        if finding.method == "run" and finding.since != "change":
            assert finding.path is not None
            place = finding.position.in_file(name_in(root, finding.path))
            notes.append(f"{_NOT_MENDED}: {place}: {finding.message}")
        else:
            evidence = tuple(item for item in finding.evidence if item.kind not in _ABOUT_THE_BASE)
            mends.append(replace(finding, evidence=evidence, since=None))
    stage = "in looking for what the patch mends"
    further = (failure for failure in undone.failures if failure not in done.failures)
    failures = tuple(replace(failure, message=f"{stage}: {failure.message}") for failure in further)
    return Report.merged([done, Report(failures=failures, notes=tuple(notes))]), mends


class _Versions(Projects):
    """Its change leads from the work tree to the patched one, or back. git's history plays no part."""

    def __init__(self, request: Request, patch: PatchedFiles, is_undone: bool) -> None:
        super().__init__(request)
        self._patch, self._is_undone = patch, is_undone

    async def open_change(self, paths: Sequence[Path]) -> Report:
        history = self._history(find_repository(paths[0]) or paths[0])
        saved = history.revision_of(await StoredTree.patched(history.top, {}))
        patched = history.revision_of(await StoredTree.patched(history.top, self._patch.contents))
        renames, contents = self._patch.renames, self._patch.contents
        moves = {path: renames.get(path, path) for path in contents if path not in renames.values()}
        self.change = change = Change(patched, saved, moves, self._was_reviewed)
        if self._is_undone:
            comments = added_comments(change.edits())
            patched = patched.with_buffers(blanked(snapshot, spans) for snapshot, spans in comments.items())
            self.change = Change(saved, patched, {old: new for new, old in moves.items()}, self._was_reviewed)
        return Report()

    async def context(self, project: Project) -> Context:
        """A model wrote the patch, which may add any test, so all tests run as a model's do."""
        context = await super().context(project)
        runner = context.runner and open_runner(project.root, context.settings, context.memo, "prover")
        return replace(context, model=None, runner=runner)


async def patched_files(diff: str, root: Path) -> PatchedFiles:
    """Raises UsageError and ToolError."""
    if len(to_utf8(diff)) > MAX_BYTES:
        raise UsageError(f"the patch is larger than the limit of {MAX_BYTES // 1_000_000} MB")
    diff = _tidied(diff)
    strip = "-p1" if _is_prefixed(diff, root) else "-p0"
    with tempfile.TemporaryDirectory(prefix="reflect-patch-") as temporary:
        folder = Path(os.path.realpath(temporary))
        names = await _names(diff, folder, strip)
        # `git diff` counts paths from the top of the repository, which may lie above the project.
        top = find_repository(root) or root
        start = top if all((top / name).is_relative_to(root) for name in names) else root
        named = [name if start == root else str(start / name) for name in names]
        paths = dict(zip(names, await inside(root, named), strict=True))
        before = {name: _saved(name, start, path) for name, path in paths.items()}
        for name, raw in before.items():
            if raw is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(raw.replace(b"\r\n", b"\n"))
        await _git_apply(diff, folder, "the patch does not apply to the files as they are now", strip)
        after = {name: _result(name, folder, raw) for name, raw in before.items()}
    contents = {paths[name]: raw for name, raw in after.items() if raw != before[name]}
    if not contents:
        raise UsageError("the patch changes the contents of no file")
    kept = {name for name, raw in after.items() if raw is not None}
    gone = after.keys() - kept
    renames = {paths[new]: paths[old] for old, new in _RENAME.findall(diff) if old in gone and new in kept}
    return PatchedFiles(contents, renames)


def _tidied(diff: str) -> str:
    """Models miscount a hunk's lines, so git counts them again. For that it must see where each file ends."""
    diff = unfenced(diff).replace("\r\n", "\n")
    if not re.search(r"^diff --git ", diff, re.MULTILINE):
        diff = _PLAIN_HEADER.sub("diff -u\n", diff)
    return re.sub(r"(?<!\n)\n+(?=diff |\Z)", "\n", diff + "\n")


def _is_prefixed(diff: str, root: Path) -> bool:
    """git starts the two sides with a/ and b/, with other letters, with what the user chose, or with nothing."""
    if header := _GIT_HEADER.search(diff):
        names, source = header.groups()
        middle = len(names) // 2
        return not names.startswith(f"{source} ") if source else names[:middle] != names[middle + 1 :]
    old, new = sides.groups() if (sides := _SIDES.search(diff)) else ("", "")
    if old == new and os.path.lexists(root / old):
        return False
    is_same_file = old != new and "" != old.partition("/")[2] == new.partition("/")[2]
    return is_same_file or bool(_GIT_PREFIX.match(old) or _GIT_PREFIX.match(new))


async def _git_apply(diff: str, folder: Path, refusal: str, *options: str) -> bytes:
    # With no repository and no configuration, git has no filter to run.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | {
        "GIT_CEILING_DIRECTORIES": str(folder.parent),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "LC_ALL": "C",
    }
    command = ["git", "apply", "--recount", "--unidiff-zero", "--whitespace=nowarn", *options]
    finished = await run(command, cwd=folder, stdin=to_utf8(diff), env=environment)
    if finished.code:
        raise UsageError(f"{refusal}: {finished.complaint.replace('error: ', '')}")
    return finished.output


async def _names(diff: str, folder: Path, strip: str) -> list[str]:
    """git lists a renamed file by its new name, and in reverse by its old one."""
    refusal, options = f"the patch cannot be read; {_FORM}", (strip, "--numstat", "-z")
    listed = await _git_apply(diff, folder, refusal, *options)
    listed += await _git_apply(diff, folder, refusal, *options, "--reverse")
    names = sorted({os.fsdecode(line.split(b"\t", 2)[2]) for line in listed.split(b"\0") if line})
    if len(names) > _MOST_FILES:
        raise UsageError(f"the patch touches more than the limit of {_MOST_FILES} files")
    return names


def _saved(name: str, start: Path, path: Path) -> bytes | None:
    if os.path.isabs(name) or ".." in Path(name).parts:
        raise UsageError(f"the patch names {name}; count its paths from the project's folder, without `..`")
    if path != start / name or path.is_symlink():
        raise UsageError(f"the patch names {name}, which is a link or lies behind one; patch the file itself")
    if find_repository(path.parent) != find_repository(start):
        raise UsageError(f"the patch names {name}, which is in another repository or a submodule")
    try:
        if not path.exists():
            return None
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{name} is not a regular file of at most {MAX_BYTES // 1_000_000} MB")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"{name} cannot be read: {error.strerror}") from None


def _result(name: str, folder: Path, before: bytes | None) -> bytes | None:
    """Reads a patched copy, and gives it the line ends that the file had."""
    place = folder / name
    if place.is_symlink() or place.is_dir():
        raise UsageError(f"the patch makes {name} a link or a submodule, which is not checked")
    if not place.exists():
        return None
    raw = place.read_bytes()
    return raw.replace(b"\n", b"\r\n") if before and b"\r\n" in before else raw
