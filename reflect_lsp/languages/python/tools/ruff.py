"""Runs ruff on text that need not be on disk, with our rules and the parts of a project's settings that we honour.

`--select` on ruff's command line discards a project's `ignore`, so its files are read here.
"""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from reflect_lsp.findings import Candidate
from reflect_lsp.languages import PARSE_ERROR, Codes, Diagnostic, Diagnostics, grouped
from reflect_lsp.languages.python.environment import bundled_program
from reflect_lsp.languages.python.tools.kinds import own_requirement
from reflect_lsp.processes import ToolError, death, isolating, run
from reflect_lsp.settings.files import Files, TableError, lookup, parse_toml
from reflect_lsp.text import Edit, Patch, Snapshot, Span

FILE_NAMES = (".ruff.toml", "ruff.toml", "pyproject.toml")
TYPE_IGNORE = re.compile(r"#\s*type\s*:\s*ignore\b")
_NOQA = re.compile(r"#\s*noqa\b(?:\s*:([\sA-Z0-9,]+))?", re.IGNORECASE)
# `--isolated` also spares us a project's `fix`, `exclude` and `required-version`.
_FLAGS = ("check", "--isolated", "--no-cache", "--no-fix", "--preview", "--exit-zero", "--output-format=json")
# Lists of names that tell ruff what the project's code means.
_PASSED_ON = (
    "builtins",
    "lint.typing-modules",
    "lint.logger-objects",
    "lint.flake8-bugbear.extend-immutable-calls",
)
_OLDEST, _NEWEST = 7, 15
_BATCH = 500


async def run_ruff(snapshots: list[Snapshot], codes: Sequence[str], options: Sequence[str]) -> Diagnostics:
    # ruff wants at least one rule, even where only its syntax errors are of use.
    codes = [code for code in codes if code != PARSE_ERROR] or ["F701"]

    async def check(batch: Sequence[Snapshot]) -> list[list[Diagnostic]]:
        command = [bundled_program("ruff"), *_FLAGS, f"--select={','.join(codes)}", *options]
        names = [_copy_name(index, snapshot) for index, snapshot in enumerate(batch)]
        if len(batch) == 1:
            items = await _output([*command, f"--stdin-filename={names[0]}", "-"], None, batch[0].data)
        else:
            items = await _check_copies(command, dict(zip(names, batch, strict=True)))
        by_index = grouped(items, lambda item: int(re.findall(r"source(\d+)", item["filename"])[-1]))
        return [[_diagnostic(item, one) for item in by_index.get(i, ())] for i, one in enumerate(batch)]

    return await isolating(check, snapshots, _BATCH)


def _copy_name(index: int, snapshot: Snapshot) -> str:
    """Names a copy so that rules still know a stub and `__init__.py`. A folder for each would take longer than ruff."""
    name = snapshot.path.name if snapshot.path else ""
    ending = "/__init__.py" if name == "__init__.py" else ".pyi" if name.endswith(".pyi") else ".py"
    return f"source{index}{ending}"


async def _check_copies(command: list[str], copies: Mapping[str, Snapshot]) -> Any:
    """Copies give ruff exactly the text under review, as UTF-8, in one run."""
    try:
        with tempfile.TemporaryDirectory(prefix="reflect-ruff-") as folder:
            for name, snapshot in copies.items():
                Path(folder, name).parent.mkdir(exist_ok=True)
                Path(folder, name).write_bytes(snapshot.data)
            return await _output([*command, *copies], Path(folder))
    except OSError as error:
        raise ToolError(f"ruff's scratch folder cannot be written: {error.strerror}") from None


async def _output(command: list[str], cwd: Path | None, stdin: bytes = b"") -> Any:
    env = {name: value for name, value in os.environ.items() if not name.startswith("RUFF_")}
    finished = await run(command, cwd=cwd, stdin=stdin, env=env)
    if finished.code == 2 and b"panic" not in finished.errors:
        raise ToolError(finished.complaint)
    if finished.code:
        raise death("ruff", finished.code)
    try:
        return json.loads(finished.output)
    except ValueError:
        raise ToolError(f"ruff's answer is not JSON: {finished.complaint}") from None


def _diagnostic(item: Any, snapshot: Snapshot) -> Diagnostic:
    def span(of: Any) -> Span:
        ends = (of["location"], of["end_location"])
        return Span(*(snapshot.lines.offset(end["row"] - 1, end["column"] - 1) for end in ends))

    fix, candidate = item["fix"], None
    if fix and fix["applicability"] in ("safe", "unsafe"):
        patch = Patch.of(snapshot, sorted(Edit(span(edit), edit["content"]) for edit in fix["edits"]))
        title = fix["message"] or "Apply ruff's fix"
        candidate = Candidate(patch, title, "ruff", safe=fix["applicability"] == "safe")
    return Diagnostic(item["code"] or item["name"], item["message"], span(item), candidate, name=item["name"])


class RuffConfig:
    """Holds ruff's settings. `files` maps the nearest file to its table, and then each that it extends."""

    def __init__(self, files: Mapping[Path, Mapping[str, Any]], requires_python: object) -> None:
        self.files = files
        self.minor = _minor([*self._values("target-version"), requires_python])
        """This is the oldest Python 3 that the project supports, if it says."""
        names = {key: _strings(self._values(key.removeprefix("lint."))) for key in _PASSED_ON}
        self._builtins = names["builtins"]
        self._passed_on = [f"--config={key}={json.dumps(some)}" for key, some in names.items() if some]
        self._select = _strings(self._values("select", "extend-select"))
        self._ignore = _strings(self._values("ignore", "extend-ignore"))
        self._ignores_by_glob = self._by_glob("per-file-ignores", "extend-per-file-ignores")
        self._versions_by_glob = self._by_glob("per-file-target-version")

    def minor_for(self, snapshot: Snapshot) -> int | None:
        listed = (version for glob, version in self._versions_by_glob if self._matches(glob, snapshot.path))
        return _minor([own_requirement(snapshot), *listed]) or self.minor

    def options_for(self, snapshot: Snapshot) -> tuple[str, ...]:
        """A project that names no version may use any syntax."""
        return (f"--target-version=py3{self.minor_for(snapshot) or _NEWEST}", *self._passed_on)

    def silences(self, snapshot: Snapshot, span: Span, codes: Codes, found: Diagnostic | None) -> bool:
        """Silencing a fault for one tool silences the others' word for it, and mypy's codes count for ty.

        A rule's first ruff code stands for what ty or its query finds.
        """
        ruff, ty = codes.get("ruff", ()), codes.get("ty", ())
        comment = suppression_after(snapshot, span.start)
        is_named = any(re.search(rf"ty:\s*ignore\[.*{re.escape(code)}", comment) for code in ty)
        if is_named or (ty and TYPE_IGNORE.search(comment)):
            return True
        if found and found.name:
            return self._ignores(found.code, found.name, snapshot.path)
        if "F821" in ruff and snapshot.slice(span) in self._builtins:
            return True
        noqa = _NOQA.search(comment)
        if noqa and any(noqa[1] is None or code in noqa[1].upper() for code in ruff):
            return True
        return any(self._ignores(code, "", snapshot.path) for code in ruff[:1])

    def _ignores(self, code: str, name: str, path: Path | None) -> bool:
        def strength(selectors: list[str]) -> int:
            return max((_specificity(selector, code, name) for selector in selectors), default=0)

        by_glob = (glob for glob, selectors in self._ignores_by_glob if strength(_strings([selectors])))
        is_ignored = strength(self._ignore) >= max(1, strength(self._select))
        return is_ignored or any(self._matches(glob, path) for glob in by_glob)

    def _values(self, *keys: str) -> list[Any]:
        """Looks under `lint` in each table and, as older files have it, at the top."""
        places = [place for table in self.files.values() for place in (table.get("lint"), table)]
        return [value for place in places for key in keys if (value := lookup(place, *key.split(".")))]

    def _by_glob(self, *keys: str) -> list[tuple[str, Any]]:
        return [item for table in self._values(*keys) if isinstance(table, Mapping) for item in table.items()]

    def _matches(self, glob: str, path: Path | None) -> bool:
        if path is None:
            return False
        folder = next(iter(self.files)).parent
        relative = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else path.name
        patterns = _expanded(glob.removeprefix("!").removeprefix("./"))
        fits = any(fnmatchcase(text, pattern) for pattern in patterns for text in (relative, path.name))
        return fits != glob.startswith("!")


class RuffConfigs:
    """Finds the settings nearest to each folder, as ruff does."""

    def __init__(self, files: Files, notes: dict[str, None]) -> None:
        self._files, self._notes = files, notes
        self._document = cache(self._read)
        self.for_folder = cache(self._load)

    def _read(self, path: Path) -> dict[str, Any] | None:
        try:
            raw = self._files.read(path)
            return None if raw is None else parse_toml(raw)
        except (TableError, OSError) as error:
            self._notes[f"ruff's settings in {path.name} are not used: the file {error}"] = None
            return None

    def _table(self, path: Path) -> Mapping[str, Any] | None:
        document = self._document(path)
        table = lookup(document, "tool", "ruff") if path.name == "pyproject.toml" else document
        return table if isinstance(table, Mapping) else None

    def _load(self, folder: Path) -> RuffConfig:
        if folder != folder.parent and all(self._document(folder / name) is None for name in FILE_NAMES):
            return self.for_folder(folder.parent)
        folders = (folder, *folder.parents)
        paths = (parent / name for parent in folders for name in FILE_NAMES)
        path = next((path for path in paths if self._table(path) is not None), None)
        chain: dict[Path, Mapping[str, Any]] = {}
        while path and path not in chain and (table := self._table(path)) is not None:
            chain[path] = table
            extend = table.get("extend")
            path = (path.parent / Path(extend).expanduser()).resolve() if isinstance(extend, str) else None
        projects = (self._document(parent / "pyproject.toml") for parent in folders)
        return RuffConfig(chain, [lookup(project, "project", "requires-python") for project in projects])


def suppression_after(snapshot: Snapshot, offset: int) -> str:
    """Returns a line's comment if it may silence a tool. Few lines need a parse to tell it from a string."""
    line = snapshot.lines.line_of(offset)
    if not snapshot.grammar.suppression.search(snapshot.lines.text(line)):
        return ""
    code, mark, rest = snapshot.slice(Span(offset, max(offset, snapshot.lines.span(line).end))).partition("#")
    if mark and not re.search(r"""["'}]""", code):
        return mark + rest
    return "".join(map(snapshot.slice, snapshot.syntax.comments_in(snapshot.lines.span(line))))


def _specificity(selector: str, code: str, name: str) -> int:
    """Returns 0 when a selector does not name a rule. `S` names S608 but not SIM105, and `PL` names PLE0101."""
    if selector in (code, name):
        return 100
    rest = code.removeprefix(selector)
    is_prefix = rest != code and (rest.isdigit() or selector == "PL")
    return 1 + len(selector) if is_prefix else int(selector == "ALL")


def _expanded(glob: str) -> Iterator[str]:
    """Yields plain patterns for a glob. fnmatch knows neither `{a,b}` nor that `**/` may stand for nothing."""
    if found := re.search(r"\{([^{}]*)\}|\*\*/", glob):
        for choice in ("", "*/") if found[1] is None else found[1].split(","):
            yield from _expanded(glob[: found.start()] + choice + glob[found.end() :])
    else:
        yield glob


def _strings(lists: list[Any]) -> list[str]:
    return [item for items in lists if isinstance(items, list) for item in items if isinstance(item, str)]


def _minor(statements: list[Any]) -> int | None:
    """Returns the version of Python 3 in the first statement that has one."""
    found = re.search(r"(?:py3|(?:>=?|~=|==)\s*3\.)(\d+)", str(statements))
    return max(_OLDEST, min(int(found[1]), _NEWEST)) if found else None
