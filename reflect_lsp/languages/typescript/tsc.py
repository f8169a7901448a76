"""Runs `tsc --lsp` for one project, and keeps those of its claims that the rest of the project bears out."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from reflect_lsp.languages import ChangeOf, Diagnostics
from reflect_lsp.languages.diagnostic import Diagnostic
from reflect_lsp.languages.servers.client import ERROR, LanguageServer
from reflect_lsp.languages.servers.jsonrpc import ResponseError
from reflect_lsp.languages.typescript import credibility
from reflect_lsp.languages.typescript.credibility import NO_EXPORT, NO_MODULE, UNDEFINED, specifier_of
from reflect_lsp.languages.typescript.grammar import is_javascript
from reflect_lsp.languages.typescript.packages import Members, Trust, trust_in
from reflect_lsp.repo.revision import Revision
from reflect_lsp.repo.work_tree import Checkout
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Span
from reflect_lsp.text.words import whole_words

SUFFIXES = (".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs")
_OPTIONS = {
    "disablePushDiagnostics": True,
    "enableTelemetry": False,
    # A tsconfig.json can name plugins.
    "runExternalCode": False,
    # It would run npm, to download types.
    "userPreferences": {"disableAutomaticTypeAcquisition": True},
}
_STRICT = '{"compilerOptions": {"strict": true, "moduleDetection": "force"}}'
_ASSET = re.compile(
    r".*(?:[?!:]|\.(?:s?css|less|svg|png|jpe?g|gif|webp|vue|svelte|astro|mdx?|html|wasm|node|txt)$)"
)
_STAND_IN = re.compile(r'"\*\.\w+"')
"""Matches a pattern as in `declare module "*.svelte"`, which says the same of every component."""
_EXPORTS_A_COMPONENT = re.compile(rb"""export (?:type )?\* from ["']([^"']+\.(?:svelte|vue|astro))["']""")
_BUILT = re.compile(r"\b(?:dist|build|generated|gen)\b|[$+]types|_generated")


class Tsc(LanguageServer):
    name = "tsc"
    loose_project = (("untitled.tsx", ""), ("tsconfig.json", _STRICT))

    def __init__(self, root: Path, checkout: Checkout, program: Path) -> None:
        variables = {**os.environ, "npm_config_offline": "true"}
        super().__init__(root, checkout, [str(program), "--lsp", "--stdio"], _OPTIONS, variables)
        self._manifests: dict[Path, str] = {}
        """These stand in for the members' own. They stay open, since each change reloads the project."""
        self._built_members: set[str] = set()
        self._trust_in = cache(trust_in)
        self._components: list[bytes] | None = None

    def _language_id(self, snapshot: Snapshot) -> str:
        has_tags = snapshot.path is None or snapshot.path.suffix.lower().endswith("x")
        return ("javascript" if is_javascript(snapshot) else "typescript") + "react" * has_tags

    def _text_to_send(self, snapshot: Snapshot) -> str:
        """Unless it is asked to, tsc does not even look for undefined names in JavaScript."""
        # A shebang has to be the first line.
        checked = "// @ts-check\n" + re.sub(r"\A#!", "//", snapshot.text)
        return checked if is_javascript(snapshot) else snapshot.text

    def _span(self, snapshot: Snapshot, range_: Any) -> Span:
        if is_javascript(snapshot):
            ends = range_.items()
            range_ = {
                k: at | ({"line": at["line"] - 1} if at["line"] else {"character": 0}) for k, at in ends
            }
        return super()._span(snapshot, range_)

    async def _start(self) -> None:
        await super()._start()
        self._manifests = {}

    async def _check(
        self, snapshots: Sequence[Snapshot], revision: Revision, change: ChangeOf
    ) -> Diagnostics:
        """Checks some files, with the members of a workspace typed from their sources."""
        members = Members(
            {self.checkout.place(s.path.parent) for s in snapshots if s.path}, self.checkout.folder
        )
        self._built_members, self._components, self._trust_in = members.built, None, cache(trust_in)
        async with self._opened([], revision):
            for path, text in members.manifests.items() - self._manifests.items():
                if path in self._manifests:
                    self._notify("didClose", textDocument={"uri": path.as_uri()})
                self._open(path.as_uri(), "json", text)
                self._manifests[path] = text
        return await super()._check(snapshots, revision, change)

    async def _diagnostics(
        self, snapshot: Snapshot, revision: Revision, change: ChangeOf
    ) -> list[Diagnostic]:
        kept = []
        specifiers = re.findall(r"""["']((?:@[\w.-]+/)?[\w.-]+)["'/]""", snapshot.text)
        built = min(self._built_members.intersection(specifiers), default=None)
        for one in await self._credible(snapshot):
            is_open = one.code in UNDEFINED and not one.is_confirmed
            if is_open and await _is_the_projects(one, snapshot, change):
                one = replace(one, certainty="sure", is_confirmed=True)
            is_there = one.code in NO_MODULE and await _may_exist(one, snapshot, revision)
            is_built = built and one.code in NO_EXPORT and not specifier_of(one).startswith(".")
            if await self._is_a_components(one, snapshot, revision):
                self.partly_checked[snapshot.path] = "tsc cannot see what a component exports"
            elif not (is_built or is_there):
                kept.append(one)
        # An old build also hides faults, so it is worth a note even where tsc says nothing.
        if built:
            self.partly_checked[snapshot.path] = f"`{built}` is typed from its last build"
        return kept

    async def _credible(self, snapshot: Snapshot) -> list[Diagnostic]:
        items = [item for item in await self._items(snapshot) if item.get("severity") == ERROR]
        found = [self._diagnostic(snapshot, item, f"TS{item['code']}") for item in items]
        if not found:
            return []
        if credibility.is_another_language(found, snapshot):
            self.unchecked[snapshot.path] = "it is Flow or a template, and no plain JavaScript"
            return []
        trust = await self._trust_for(snapshot)
        if credibility.by_base_url(found, trust):
            self.unchecked[snapshot.path] = "this tsc follows no import by `baseUrl`; write it into `paths`"
        # Where a name is no slip, it may lack an import.
        pairs = zip(found, items, strict=True)
        asked = {(d.code, d.span): item for d, item in pairs if d.code in UNDEFINED and not d.related}
        kept = credibility.credible(found, snapshot, trust)
        return await self._with_fixes(snapshot, [(one, asked.get((one.code, one.span))) for one in kept])

    async def _trust_for(self, snapshot: Snapshot) -> Trust:
        if snapshot.path is None:
            return Trust(types=True)
        with suppress(ResponseError):
            if config := (await self.ask("custom/projectInfo", self.uri_of(snapshot)))["configFilePath"]:
                return self._trust_in(Path(config))
        return Trust()

    async def _is_a_components(self, one: Diagnostic, snapshot: Snapshot, revision: Revision) -> bool:
        """Tells whether a component may export a name, perhaps through a module that passes on all its exports."""
        if one.code not in NO_EXPORT or _STAND_IN.search(one.message):
            return bool(_STAND_IN.search(one.message))
        if self._components is None:
            self._components = [
                revision.read(Path(os.path.normpath(path.parent / os.fsdecode(specifier)))) or b""
                for path in await revision.checked_files(revision.top)
                if path.suffix in SUFFIXES
                for specifier in _EXPORTS_A_COMPONENT.findall(revision.read(path) or b"")
            ]
        return any(whole_words(text, [snapshot.slice(one.span).encode()]) for text in self._components)


async def _is_the_projects(one: Diagnostic, snapshot: Snapshot, change: ChangeOf) -> bool:
    """Tells whether a name is no global: a file of the project exports it, or this one had it before the change."""
    if one.fix and ' from ".' in one.fix.title:
        return True
    before = (await change()).before(snapshot.path)
    if before is None or before.data == snapshot.data:
        return False
    name, symbol = snapshot.slice(one.span), snapshot.unit_at(one.span.start).symbol
    units = [unit for unit in before.units if unit.symbol == symbol and unit.kind == "function"]
    local = {n for unit in units for s in before.syntax.statements_in(unit.span) for n in s.binds}
    local.update(n for unit in units for f in before.syntax.functions_in(unit.span) for n in f.parameters)
    return name in local or name in before.syntax.module_names()


async def _may_exist(found: Diagnostic, snapshot: Snapshot, revision: Revision) -> bool:
    """Tells whether a bundler loads a module, a build writes it, or only this compiler cannot follow the import."""
    specifier = specifier_of(found)
    if found.missing_package:
        return False
    if _ASSET.match(specifier) or _BUILT.search(specifier) or snapshot.path is None:
        return True
    if not specifier.startswith("."):
        return False
    target = Path(os.path.normpath(snapshot.path.parent / specifier))
    stem = target.stem if target.suffix in SUFFIXES else target.name
    siblings = revision.tree.children(target.parent) if target.is_relative_to(revision.top) else []
    if any(f"{other.name}.".startswith(f"{stem}.") and _may_load(other, revision) for other in siblings):
        return True
    return bool(await revision.withheld([target, target.with_name(f"{stem}.ts"), target / "index.ts"]))


def _may_load(path: Path, revision: Revision) -> bool:
    if revision.tree.is_folder(path):
        return any(child.stem in ("index", "package") for child in revision.tree.children(path))
    return not re.search(r"\.(test|spec|stories|s?css|md|snap)\b", path.name)
