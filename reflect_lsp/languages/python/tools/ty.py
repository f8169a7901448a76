"""Runs `ty server` for one project. ty's command line cannot read unsaved text."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import platformdirs

from reflect_lsp.languages import ANY_OTHER, PARSE_ERROR, Diagnostic, Diagnostics, Pass, Setup
from reflect_lsp.languages.python import environment
from reflect_lsp.languages.python.kinds import is_test
from reflect_lsp.languages.python.tools import handlers
from reflect_lsp.languages.python.tools.handlers.calls import returned_coroutines
from reflect_lsp.languages.python.tools.imports import IMPORT_CODES, NOT_FOUND, with_missing_package
from reflect_lsp.languages.python.tools.ruff import TYPE_IGNORE, suppression_after
from reflect_lsp.languages.python.tools.semantics import Semantics
from reflect_lsp.languages.servers.client import LanguageServer, ResponseError
from reflect_lsp.processes import together
from reflect_lsp.repo import Checkout
from reflect_lsp.settings.tables import lookup
from reflect_lsp.text import Snapshot

_ALWAYS = (*IMPORT_CODES, "invalid-assignment")
"""These rules bear on what other claims are worth, so they are on even where no rule of ours takes them."""
_PARSES = re.compile("outside of an asynchronous function|^__future__ imports must")
"""Matches syntax errors that leave the code understood. A notebook allows them."""
_STAR = re.compile(rb"\s+import\s+\*")
_STUBS = {"django": "django-stubs", "rest_framework": "djangorestframework-stubs", "peewee": "types-peewee"}


def ty_program() -> str:
    return environment.bundled_program("ty")


def ty_inputs(root: Path) -> Iterator[Path]:
    """Yields the files in which ty looks for a project's settings, and the folders of modules that those name."""
    for folder in (root, *root.parents, platformdirs.user_config_path("ty", False)):
        for file, keys in ((folder / "ty.toml", ()), (folder / "pyproject.toml", ("tool", "ty"))):
            yield file
            table = lookup(environment.table_of_file(file), *keys, "environment")
            for value in (lookup(table, key) or [] for key in ("extra-paths", "root", "typeshed")):
                yield from (folder / str(name) for name in (value if isinstance(value, list) else [value]))
            if python := lookup(table, "python"):
                yield from environment.package_folders(environment.environment_or_ours(folder, str(python)))


@dataclass(frozen=True)
class TyOptions:
    """Says how a file differs from the rest of its project. One ty can read in one way only."""

    first_folders: tuple[Path, ...] = ()
    """Its imports are looked for there first."""
    minor: int | None = None
    """This is its version of Python 3."""


class Ty(LanguageServer):
    name = "ty"

    def __init__(self, setup: Setup, checkout: Checkout, prefix: Path | None, options: TyOptions) -> None:
        """On a scratch folder, ty gets no way back into the work tree. Raises OSError."""
        first = list(options.first_folders)
        if not checkout.is_work_tree:
            prefix = prefix and _redirected(prefix, checkout)
            # ty looks in PYTHONPATH before the project, and in `extra-paths` before that.
            inside = (folder for folder in environment.python_path() if folder.is_relative_to(checkout.top))
            first += (folder for folder in inside if checkout.place(folder).is_dir())
        chosen = {
            # What only another system has is no mistake.
            "python-platform": "all",
            "python": prefix and str(prefix),
            "extra-paths": [str(checkout.place(folder)) for folder in first],
            "python-version": options.minor and f"3.{options.minor}",
        }
        configuration = {
            # ty answers [] for an excluded file, which would look like a pass.
            "src": {"include": ["**"], "exclude": ["!**/*"], "respect-ignore-files": False},
            "rules": _rules(setup.codes.get("ty", ())),
            "environment": {key: value for key, value in chosen.items() if value},
        }
        settings = {"untrustedWorkspace": True, "configuration": configuration}
        super().__init__(setup.root, checkout, [ty_program(), "server"], settings)
        self._cwd, self._project_root, self._first = self.root, setup.root, options.first_folders
        self._sema = Semantics(self, {})
        self._pulled: dict[Snapshot, list[Diagnostic] | ResponseError] = {}

    def _on_message(self, method: str, params: Any) -> None:
        if method == "window/showMessage" and "Failed to load" in params["message"]:
            note = "ty could not load this project's ty settings or environment, and uses its defaults"
            self.notes[f"{note}; `ty check` says why"] = None

    async def _check(self, snapshots: Sequence[Snapshot], review: Pass) -> Diagnostics:
        opened = {self.uri_of(one): one.data for one in (*review.head.buffers.values(), *snapshots)}
        self._sema = Semantics(self, opened)
        try:
            return await super()._check(snapshots, review)
        finally:
            for name in sorted(self._sema.unstubbed.intersection(_STUBS)):
                note = f"{name} makes attributes at run time, so their uses are not type-checked"
                self.notes[f"{note}; install {_STUBS[name]} for that"] = None
            self._sema, self._pulled = Semantics(self, {}), {}

    async def _prepare(self, batch: Sequence[Snapshot]) -> None:
        """A question about an expression edits its file, so all diagnostics are fetched before the first."""
        self._sema.drop_trees()
        # With the longest first, ty's threads end together.
        longest = sorted(batch, key=lambda snapshot: -len(snapshot.data))
        self._pulled = dict(zip(longest, await together(*map(self._pull, longest)), strict=True))

    async def _pull(self, snapshot: Snapshot) -> list[Diagnostic] | ResponseError:
        try:
            items = await self._items(snapshot)
        except ResponseError as error:
            return error
        found = [_with_operands(self._diagnostic(snapshot, i, i["code"])) for i in items if i.get("code")]
        in_test = is_test(snapshot, self._project_root)
        if any(handlers.needs_tree(one, in_test) and _is_heard(snapshot, one) for one in found):
            # The file is parsed while ty is busy with the others.
            _ = self._sema.file(self.uri_of(snapshot)).tree
        return _credible(found, snapshot)

    async def _diagnostics(self, snapshot: Snapshot, review: Pass) -> list[Diagnostic]:
        found, root = self._pulled[snapshot], self._project_root
        if isinstance(found, ResponseError):
            raise found
        is_async = b"async def" in snapshot.data
        if not (found or is_async):
            return []
        file = self._sema.file(self.uri_of(snapshot))
        heard = [one for one in found if _is_heard(snapshot, one)]
        weighed = await handlers.weigh_by_types(self._sema, file, heard, found, is_test(snapshot, root))
        weighed += await returned_coroutines(self._sema, file, found) if is_async else []
        return [await with_missing_package(one, snapshot.path, root, self._first, review) for one in weighed]


def _rules(enable: Sequence[str]) -> dict[str, str]:
    """Switches off ty's other rules, which cost time. They stay on for `*`, and for a rule on unused suppressions."""
    needs_others = any(code == ANY_OTHER or "ignore" in code for code in enable)
    own = dict.fromkeys((code for code in (*_ALWAYS, *enable) if code != ANY_OTHER), "error")
    return own if needs_others else {"all": "ignore", **own}


def _with_operands(found: Diagnostic) -> Diagnostic:
    """For an operator, ty gives the types only in the related places."""
    types = [r.message.removeprefix("Has type ") for r in found.related if r.message.startswith("Has type ")]
    return replace(found, message=f"{found.message} on {' and '.join(types)}", related=()) if types else found


def _is_heard(snapshot: Snapshot, found: Diagnostic) -> bool:
    """ty itself passes over a `type: ignore` that names mypy's codes. A missing package gets its note regardless."""
    return found.code in IMPORT_CODES or not TYPE_IGNORE.search(suppression_after(snapshot, found.span.start))


def _credible(found: list[Diagnostic], snapshot: Snapshot) -> list[Diagnostic]:
    """Drops what ty says about code that does not parse, or about names from a missing `import *`."""
    errors = (one for one in found if one.code == PARSE_ERROR and not _PARSES.search(one.message))
    broken = {snapshot.unit_at(error.span.start) for error in errors}
    is_starred = any(one.code == NOT_FOUND and _STAR.match(snapshot.data, one.span.end) for one in found)
    dropped = (PARSE_ERROR, "unresolved-reference") if is_starred else (PARSE_ERROR,)
    kept = (one for one in found if one.code not in dropped)
    return [one for one in kept if not (broken and snapshot.unit_at(one.span.start) in broken)]


def _redirected(prefix: Path, checkout: Checkout) -> Path:
    """Returns the environment, or a stand-in whose editable installs of this repository point into the checkout."""
    listed, real = environment.linked_folders(prefix), Path(os.path.realpath(prefix))
    ours = [f for f in listed if f.is_relative_to(checkout.top) and not f.is_relative_to(real)]
    if not ours:
        return prefix
    site = min(environment.package_folders(prefix))
    stand_in = Path(tempfile.mkdtemp(prefix="environment-", dir=checkout.folder.parents[1]))
    if (prefix / "pyvenv.cfg").is_file():
        shutil.copy(prefix / "pyvenv.cfg", stand_in)
    folders = [site, *(checkout.place(folder) if folder in ours else folder for folder in listed)]
    index = stand_in / site.relative_to(prefix) / "paths.pth"
    index.parent.mkdir(parents=True)
    index.write_bytes(b"".join(os.fsencode(folder) + b"\n" for folder in folders))
    return stand_in
