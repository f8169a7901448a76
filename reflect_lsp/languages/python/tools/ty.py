"""Runs `ty server` for one project, and knows what an import means where ty takes it otherwise.

ty's command line cannot read unsaved text.
"""

import asyncio
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

from reflect_lsp.languages import ANY_OTHER, PARSE_ERROR, Diagnostic, Diagnostics, Pass, Setup
from reflect_lsp.languages.python import environment
from reflect_lsp.languages.python.environment import bundled_program
from reflect_lsp.languages.python.nodes import SOURCES
from reflect_lsp.languages.python.tools import handlers
from reflect_lsp.languages.python.tools.handlers.values import returned_coroutines
from reflect_lsp.languages.python.tools.kinds import has_script_header, is_script, is_test
from reflect_lsp.languages.python.tools.ruff import TYPE_IGNORE, suppression_after
from reflect_lsp.languages.python.tools.semantics import Semantics
from reflect_lsp.languages.servers.client import LanguageServer
from reflect_lsp.repo import Change, Checkout, Revision
from reflect_lsp.settings.files import lookup
from reflect_lsp.text import Snapshot

_NOT_FOUND = "import-not-found"
_IMPORT_CODES = (_NOT_FOUND, "missing-module-member")
_ALWAYS = (*_IMPORT_CODES, "invalid-assignment")
"""These rules bear on what other claims are worth, so they are on even where no rule of ours takes them."""
_PARSES = re.compile("outside of an asynchronous function|^__future__ imports must")
"""Matches syntax errors that leave the code understood. A notebook allows them."""
_STAR = re.compile(rb"\s+import\s+\*")
_STUBS = {"django": "django-stubs", "rest_framework": "djangorestframework-stubs", "peewee": "types-peewee"}
_COMPILED = (".pyx", ".c", ".cpp", ".rs", ".so", ".pyd", ".proto", ".in")
_DECLARATIONS = ("pyproject.toml", "setup.cfg", "setup.py", "Pipfile")
_IMPORT = re.compile(rb"\n[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import|import[ \t]+([\w., \t]+))")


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
        super().__init__(setup.root, checkout, [bundled_program("ty"), "server"], settings)
        self._cwd, self._project_root, self._first = self.root, setup.root, options.first_folders
        self._sema = Semantics(self, {})
        self._pulled: dict[Snapshot, list[Diagnostic] | BaseException] = {}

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
        answers = await asyncio.gather(*map(self._pull, longest), return_exceptions=True)
        self._pulled = dict(zip(longest, answers, strict=True))

    async def _pull(self, snapshot: Snapshot) -> list[Diagnostic]:
        items = await self._items(snapshot)
        found = [_with_operands(self._diagnostic(snapshot, i, i["code"])) for i in items if i.get("code")]
        return _credible(found, snapshot)

    async def _diagnostics(self, snapshot: Snapshot, review: Pass) -> list[Diagnostic]:
        found, root = self._pulled[snapshot], self._project_root
        if isinstance(found, BaseException):
            raise found
        file = self._sema.file(self.uri_of(snapshot))
        heard = [one for one in found if _is_heard(snapshot, one)]
        weighed = await handlers.weigh_by_types(self._sema, file, heard, found, is_test(snapshot, root))
        if b"async def" in snapshot.data:
            weighed += await returned_coroutines(self._sema, file, found)
        return [await self._weigh_import(one, snapshot.path, review) for one in weighed]

    async def _weigh_import(self, found: Diagnostic, importer: Path | None, review: Pass) -> Diagnostic:
        """Marks a failed import that names neither the project's modules nor Python's own."""
        if found.code not in _IMPORT_CODES or found.certainty == "false":
            return found
        change = await review.change()
        root = self._project_root
        head, module = change.head, "".join(found.message.split("`")[1:2])
        package, dot, _ = module.partition(".")
        # A plain folder named after a dependency, such as `alembic`, is found only where that is not installed.
        folder = root / package
        is_plain = package and head.tree.is_folder(folder) and not head.exists(folder / "__init__.py")
        if is_plain and _is_declared(package, root, head):
            return replace(found, missing_package=package)
        if found.code == _NOT_FOUND and importer and _is_built_later(module, importer, root, head):
            return replace(found, certainty="false")
        if found.code != _NOT_FOUND or not package:
            return found
        if await _is_lost(package, importer, root, change):
            return replace(found, is_confirmed=True)
        is_pythons = dot and package in sys.stdlib_module_names
        is_ours = any(head.tree.is_folder(top / package) for top in (*self._first, root, root / "src"))
        return found if is_pythons or is_ours else replace(found, missing_package=package)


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
    is_ignored = TYPE_IGNORE.search(suppression_after(snapshot, found.span.start))
    return found.code in _IMPORT_CODES or not is_ignored


def _credible(found: list[Diagnostic], snapshot: Snapshot) -> list[Diagnostic]:
    """Drops what ty says about code that does not parse, or about names from a missing `import *`."""
    errors = (one for one in found if one.code == PARSE_ERROR and not _PARSES.search(one.message))
    broken = {snapshot.unit_at(error.span.start) for error in errors}
    is_starred = any(one.code == _NOT_FOUND and _STAR.match(snapshot.data, one.span.end) for one in found)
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


def _is_built_later(module: str, importer: Path, root: Path, head: Revision) -> bool:
    """Some modules of a package are in no checkout: git is told to ignore them, or their source is not Python."""
    package, dot, name = module.rpartition(".")
    if not dot or not name:
        return False
    folders = [folder for folder in importer.parents if folder.is_relative_to(head.top)]
    listed = re.compile(rf"(?m)(^|/){re.escape(name)}\.py\s*$".encode())
    if any(listed.search(head.read(folder / ".gitignore") or b"") for folder in folders):
        return True
    homes = (folder / package.lstrip(".").replace(".", "/") for folder in (*folders, root / "src"))
    sources = (child for home in homes for child in head.tree.children(home) if child.suffix in _COMPILED)
    return re.sub("_pb2(_grpc)?$", "", name) in {source.name.partition(".")[0] for source in sources}


async def _is_lost(package: str, importer: Path | None, root: Path, change: Change) -> bool:
    """Returns True for a top-level module that the project had, and has no longer."""
    places = _former_homes(package, [*change.gone, *change.unadded], change.head)
    # Of an older deletion less is known, so it counts only where Python would surely have looked.
    earlier = _former_homes(package, await change.deleted_earlier(), change.head)
    places |= earlier & {root, root / "src", importer.parent if importer else root}
    return bool(places) and not _is_declared(package, root, change.head)


def _former_homes(package: str, deleted: Iterable[Path], head: Revision) -> set[Path]:
    """Returns the folders from which a module of that name could be imported, before some files were deleted."""
    paths, folders = {path for path in deleted if path.suffix in SOURCES}, set()
    for part in {part for path in paths for part in (path, *path.parents) if part.stem == package}:
        # Any folder may be on the import path, unless it is a package.
        is_inner = part.parent / "__init__.py" in paths or head.exists(part.parent / "__init__.py")
        # A package's folder stays behind when it holds compiled files.
        left = filter(head.exists, [part]) if part in paths else head.tree.children(part)
        if head.top in part.parents and not is_inner and all(file.name == "__pycache__" for file in left):
            folders.add(part.parent)
    return folders


def _is_declared(package: str, root: Path, head: Revision) -> bool:
    """Returns True for a dependency. A copy of a package may have made way for one."""
    files = [f for f in head.tree.children(root) if f.name in _DECLARATIONS or f.match("requirements*.txt")]
    name = re.escape(package).replace("_", "[-_]")
    requirement = re.compile(rf"""(?im)(?:^\s*|["']){name}\s*(?:\[|[<>=~!]=|[<>])|^{name}\s*$""")
    return any(requirement.search((head.read(file) or b"").decode(errors="replace")) for file in files)


class ImportPaths:
    """Knows the folders in which Python looks for a file's imports first, and ty last or never."""

    def __init__(self, revision: Revision, root: Path, packages: Sequence[Path]) -> None:
        self._revision, self._tops, self._packages = revision, [root, root / "src"], packages
        self._names_in, self._site_of = cache(self._list), cache(self._find_site)

    def first_folders(self, snapshot: Snapshot) -> tuple[Path, ...]:
        folder = snapshot.path and snapshot.path.parent
        found = (self._own_folder(snapshot), self._site_of(folder)) if folder else ()
        return tuple(dict.fromkeys(filter(None, found)))

    def _find_site(self, folder: Path) -> Path | None:
        """Finds the Django project around a folder. It imports from beside its `manage.py`, even in a package."""
        if folder in self._tops or not folder.is_relative_to(self._tops[0]):
            return None
        is_one = b"django" in (self._revision.read(folder / "manage.py") or b"")
        return folder if is_one else self._site_of(folder.parent)

    def _own_folder(self, snapshot: Snapshot) -> Path | None:
        """Returns a file's folder when one of its imports means a module there, and ty would take it for another."""
        assert snapshot.path is not None
        folder, statements = snapshot.path.parent, _IMPORT.finditer(b"\n" + snapshot.data)
        listed = (name for found in statements for name in (found[1] or found[2]).decode().split(","))
        imported = {re.split(r"[.\s]", name.strip())[0] for name in listed}
        beside = (imported & self._names_in(folder)) - {snapshot.path.stem}
        # ty keeps a script with a header apart from its project.
        if beside and has_script_header(snapshot):
            return folder
        if not beside or folder in self._tops:
            return None
        is_package = "__init__" in self._names_in(folder)
        if any(beside & self._names_in(top) for top in self._tops):
            return folder if is_script(snapshot) or not (is_package or self._is_imported(folder)) else None
        installed = set(sys.stdlib_module_names).union(*map(self._names_in, self._packages))
        return folder if beside & installed and not is_package and is_script(snapshot) else None

    def _list(self, folder: Path) -> set[str]:
        """Names the modules and packages in a folder."""
        try:
            children = self._revision.tree.children(folder)
        except OSError:
            return set()
        plain = {child.stem for child in children if child.suffix == ".py"}
        return plain | {c.name for c in children if not c.suffix and self._revision.exists(c / "__init__.py")}

    def _is_imported(self, folder: Path) -> bool:
        """A package needs no `__init__.py`. Its modules then name it, or import relatively."""
        names = [folder.relative_to(top).parts[0] for top in self._tops if top in folder.parents]
        own = "|".join(map(re.escape, names or [folder.name])).encode()
        pattern = re.compile(rb"(?m)^[ \t]*(?:from[ \t]+\.|(?:from|import)[ \t]+(?:%b)\b)" % own)
        files = (child for child in self._revision.tree.children(folder) if child.suffix == ".py")
        return any(pattern.search(self._revision.read(file) or b"") for file in files)
