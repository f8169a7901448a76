"""A resident `ty server` for one project. Its command line cannot read unsaved text."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reflect_lsp.languages.diagnostic import ANY_OTHER, Diagnostic
from reflect_lsp.languages.python.environment import package_folders
from reflect_lsp.languages.python.kinds import is_test
from reflect_lsp.languages.python.tools.credibility import IMPORT_CODES, credible
from reflect_lsp.languages.python.tools.inspector import Inspector
from reflect_lsp.languages.python.tools.silencing import is_type_ignored
from reflect_lsp.languages.servers.client import TIMEOUT, LanguageServer, ServerCommand
from reflect_lsp.languages.servers.jsonrpc import Connection, ResponseError
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.places import Checkout
from reflect_lsp.text.snapshot import Snapshot

if TYPE_CHECKING:
    from reflect_lsp.languages.python.tools.doubts.classes import Classes

_ALWAYS = (*IMPORT_CODES, "invalid-assignment")
"""They bear on what other claims are worth, even where no rule takes them."""


@cache
def ty_program() -> str:
    from ty import find_ty_bin  # type: ignore[import-untyped, unused-ignore]

    try:
        return str(find_ty_bin())
    except FileNotFoundError:
        raise ToolError("ty is missing; install reflect-lsp again") from None


@dataclass(frozen=True)
class TyOptions:
    """How a file differs from the rest of its project. One ty can read in one way only."""

    first_folder: Path | None = None
    """Where its imports are looked for first."""
    minor: int | None = None
    """Its version of Python 3."""


class Ty(LanguageServer):
    name = "ty"

    def __init__(
        self, root: Path, environment: Path | None, enable: Sequence[str], options: TyOptions
    ) -> None:
        super().__init__(root)
        self.unstubbed: set[str] = set()
        """The libraries whose classes it could not follow, and has no stubs for."""
        self._project_root = root
        """In the work tree, as the paths of snapshots are."""
        self._configuration: dict[str, object] = {
            # ty answers [] for an excluded file, which would look like a pass.
            "src": {"include": ["**"], "exclude": ["!**/*"], "respect-ignore-files": False},
            "rules": _rules(enable),
        }
        # What only another system has is no mistake.
        self._environment: dict[str, object] = {"python-platform": "all"}
        if environment:
            self._environment["python"] = str(environment)
        if options.first_folder:
            self._environment["extra-paths"] = [str(options.first_folder)]
        if options.minor:
            self._environment["python-version"] = f"3.{options.minor}"
        self._configuration["environment"] = self._environment

    def _launch(self) -> ServerCommand:
        options = {"untrustedWorkspace": True, "configuration": self._configuration}
        return ServerCommand([ty_program(), "server"], self._root, options)

    def _language_id(self, snapshot: Snapshot) -> str:
        return "python"

    async def _check(
        self, snapshots: Sequence[Snapshot], beside: Sequence[Snapshot]
    ) -> list[list[Diagnostic] | ToolError]:
        opened = {self.uri_of(snapshot): snapshot for snapshot in (*beside, *snapshots)}
        async with self._opened(list(opened.values())) as (connection, timer):
            inspector = Inspector(connection, opened)

            async def pull(snapshot: Snapshot) -> list[Diagnostic] | ToolError:
                found = await self._pull(connection, snapshot)
                if not isinstance(found, ToolError) and _heard(snapshot, found):
                    # It is parsed while ty is busy with the others.
                    inspector.parse_ahead(self.uri_of(snapshot))
                return found

            # With the longest first, ty's threads end together.
            longest = sorted(snapshots, key=lambda snapshot: -len(snapshot.data))
            results = dict(zip(longest, await asyncio.gather(*map(pull, longest)), strict=True))
            if due := [snapshot for snapshot in snapshots if results[snapshot] or _is_async(snapshot)]:
                from reflect_lsp.languages.python.tools.doubts.classes import Classes

                classes = Classes(self._root, inspector, self.unstubbed)
                for snapshot in due:
                    if not isinstance(found := results[snapshot], ToolError):
                        timer.reschedule(asyncio.get_running_loop().time() + TIMEOUT)
                        results[snapshot] = await self._filter_diagnostics(classes, snapshot, found)
            return [results[snapshot] for snapshot in snapshots]

    async def _filter_diagnostics(
        self, classes: "Classes", snapshot: Snapshot, found: list[Diagnostic]
    ) -> list[Diagnostic]:
        from reflect_lsp.languages.python.tools.awaits import returned_coroutines
        from reflect_lsp.languages.python.tools.doubts.handlers import filter_by_types

        found = credible(found, snapshot)
        heard, is_async = _heard(snapshot, found), _is_async(snapshot)
        module = classes.inspector.module(self.uri_of(snapshot)) if heard or is_async else None
        if module is None:
            return heard
        kept = await filter_by_types(classes, module, heard, found, is_test(snapshot, self._project_root))
        return [*kept, *await returned_coroutines(classes.inspector, module, found)] if is_async else kept

    def _on_message(self, method: str, params: Any) -> None:
        if method == "window/showMessage" and "Failed to load" in params["message"]:
            note = "ty could not load this project's ty settings or environment, and uses its defaults"
            self.notes = [f"{note}; `ty check` says why"]

    async def _pull(self, connection: Connection, snapshot: Snapshot) -> list[Diagnostic] | ToolError:
        try:
            items = await self._items(connection, snapshot)
        except ResponseError as error:
            return error
        found = []
        for item in (item for item in items if item.get("code")):
            related = self._related(snapshot, item)
            # For an operator, the types are only in the related places.
            types = [
                r.message.removeprefix("Has type ") for r in related if r.message.startswith("Has type ")
            ]
            message = item["message"].partition("\n")[0] + (f" on {' and '.join(types)}" if types else "")
            span = self._span(snapshot, item["range"])
            found.append(Diagnostic(item["code"], message, span, None, () if types else related))
        return found


def _rules(enable: Sequence[str]) -> dict[str, str]:
    """The others cost time. They stay on for `*`, and for a rule on comments that silence nothing."""
    needs_others = any(code == ANY_OTHER or "ignore" in code for code in enable)
    own = dict.fromkeys((code for code in (*_ALWAYS, *enable) if code != ANY_OTHER), "error")
    return own if needs_others else {"all": "ignore", **own}


def _is_async(snapshot: Snapshot) -> bool:
    return b"async def" in snapshot.data


def _heard(snapshot: Snapshot, found: list[Diagnostic]) -> list[Diagnostic]:
    """Those that are worth weighing. A package that is not installed gets its note, whatever the comment."""
    return [one for one in found if one.code in IMPORT_CODES or not is_type_ignored(snapshot, one.span)]


class CheckoutTy(Ty):
    """ty on a scratch folder, with no way back into the work tree.

    It takes the work tree's paths. Raises ToolError when the scratch folder cannot be written.
    """

    def __init__(
        self,
        checkout: Checkout,
        root: Path,
        environment: Path | None,
        enable: Sequence[str],
        options: TyOptions,
    ) -> None:
        try:
            checkout.place(root).mkdir(parents=True, exist_ok=True)
            environment = environment and _redirected(environment, checkout)
        except OSError as error:
            raise ToolError(f"ty's scratch folder cannot be written: {error.strerror}") from None
        first = [checkout.place(options.first_folder)] if options.first_folder else []
        super().__init__(checkout.place(root), environment, enable, options)
        self._checkout, self._project_root = checkout, root
        # ty looks in PYTHONPATH before the project, and in `extra-paths` before that.
        named = [name for name in os.environ.get("PYTHONPATH", "").split(os.pathsep) if os.path.isabs(name)]
        if folders := [*first, *_copies(map(Path, named), checkout)]:
            self._environment["extra-paths"] = list(map(str, folders))


def _copies(folders: Iterable[Path], checkout: Checkout) -> list[Path]:
    real = (Path(os.path.realpath(folder)) for folder in folders)
    inside = (checkout.place(folder) for folder in real if folder.is_relative_to(checkout.top))
    return [folder for folder in inside if folder.is_dir()]


def _redirected(environment: Path, checkout: Checkout) -> Path:
    """The environment, or a stand-in whose editable installs of this repository point into the checkout."""
    site = min(package_folders(environment), default=None)
    if site is None:
        return environment
    listed = [
        Path(os.path.realpath(site / line.strip()))
        for file in sorted(site.glob("*.pth"))
        if file.is_file()
        for line in os.fsdecode(file.read_bytes()).splitlines()
        if line.strip() and not line.startswith(("#", "import ", "import\t"))
    ]
    prefix = Path(os.path.realpath(environment))
    ours = [f for f in listed if f.is_relative_to(checkout.top) and not f.is_relative_to(prefix)]
    if not ours:
        return environment
    stand_in = Path(tempfile.mkdtemp(prefix="environment-", dir=checkout.folder.parents[1]))
    if (environment / "pyvenv.cfg").is_file():
        shutil.copy(environment / "pyvenv.cfg", stand_in)
    folders = [site, *(checkout.place(folder) if folder in ours else folder for folder in listed)]
    index = stand_in / site.relative_to(environment) / "paths.pth"
    index.parent.mkdir(parents=True)
    index.write_bytes(b"".join(os.fsencode(folder) + b"\n" for folder in folders))
    return stand_in
