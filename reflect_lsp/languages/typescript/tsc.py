"""Runs `tsc --lsp` for one project, and decides which of its claims hold, and which surely break something."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from reflect_lsp.findings import Candidate
from reflect_lsp.languages import PARSE_ERROR, Diagnostic, Pass
from reflect_lsp.languages.servers.client import ERROR, LanguageServer, ResponseError
from reflect_lsp.languages.typescript.grammar import is_javascript
from reflect_lsp.languages.typescript.packages import IS_MODULE, SUFFIXES, Members, Trust, trust_in
from reflect_lsp.repo import Checkout, Revision
from reflect_lsp.text import Edit, Patch, Snapshot, Span
from reflect_lsp.text.spans import whole_words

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


def _codes(numbers: str) -> frozenset[str]:
    return frozenset(f"TS{number}" for number in numbers.split())


_UNDEFINED = _codes("2304 2552 2662 2663 18004")
_NO_MODULE = _codes("2307 2792")
_NO_EXPORT = _codes("2305 2459 2460 2613 2614 2724")
_SYNTAX = _codes(
    "1002 1003 1005 1009 1010 1104 1105 1109 1110 1126 1127 1128 1129 1130 1131 1134 1135 1136 1137 1138 1160 "
    "1161 1185 1308 1434 1435 1472 8002 8004 8006 8008 8009 8010 8011 8013 8016 17002 17008 17014"
)
_ALWAYS = _codes("2448 2449 2450 2451 2588 2801 2839 2845")
"""These errors hold whatever the settings, the installed packages and the guessed types of JavaScript."""
_ONLY_IF_STRICT = _codes("2564 2578 2683 18046")
_ENVIRONMENT = _codes(
    "2318 2503 2550 2580 2581 2582 2583 2584 2585 2591 2592 2593 2664 2686 2688 2732 2867 2868 2875 2882 6142 "
    "7016 7026 17004"
)
"""These errors say that the platform's types are not installed, or that this compiler is not told to load them."""
_GLOBAL = re.compile(
    r"__(dir|file)name|URL|[$_]|global|define|exports|(set|clear)Immediate|(before|after)(Each|All)?|expect|jest|vi"
    r"|assert|context|[fx]?(it|describe)|fail|cy|Cypress|chrome|browser|Deno|Bun|importScripts|clients|jQuery"
    r"|(set|clear)(Timeout|Interval)|queueMicrotask|structuredClone|fetch|performance|crypto|atob|btoa|window|self"
    r"|navigator|Request|Response|Headers|FormData|Blob|File|Event(Target)?|URLSearchParams|Text(En|De)coder"
    r"|Abort(Controller|Signal)|(Readable|Writable|Transform)Stream|WebSocket|Worker"
)
_DEFINED_BY_A_BUILD = re.compile(r"__\w+|[A-Z][A-Z\d_]+")
_EXTENDED = re.compile(
    r"ErrorConstructor|SymbolConstructor|ImportMeta|typeof globalThis|ArrayBufferLike|Timeout|'(un)?ref'|Assertion<"
)
"""Matches what `@types/node` and its like add to the built-in types, and what newer compilers declare otherwise."""
_NOT_PLAIN = re.compile(rb"@flow\b|\{%|<%|\{\{ *[\w.]+ *[|}]")
_PACKAGE = re.compile(r"(@[\w.-]+/)?\w[\w.-]*(?=/|$)")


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

    def _document(self, snapshot: Snapshot, as_checked: bool) -> tuple[str, str]:
        """Unless it is asked to, tsc does not even look for undefined names in JavaScript."""
        flavour = "react" if snapshot.path is None or snapshot.path.suffix.lower().endswith("x") else ""
        if not is_javascript(snapshot):
            return f"typescript{flavour}", snapshot.text
        # A shebang has to be the first line.
        text = "// @ts-check\n" + re.sub(r"\A#!", "//", snapshot.text) if as_checked else snapshot.text
        return f"javascript{flavour}", text

    def _span(self, snapshot: Snapshot, range_: Any) -> Span:
        """The added line of JavaScript is left out of the count."""
        if is_javascript(snapshot):
            top = {"line": 0, "character": 0}
            range_ = {end: at | {"line": at["line"] - 1} if at["line"] else top for end, at in range_.items()}
        return super()._span(snapshot, range_)

    async def _start(self) -> None:
        self._manifests = {}
        await super()._start()

    def _before_opening(self, snapshots: Sequence[Snapshot]) -> None:
        """Has the members of a workspace typed from their sources, whether a check or a look-up comes first."""
        folders = {self.checkout.place(snapshot.path.parent) for snapshot in snapshots if snapshot.path}
        members = Members(folders, self.checkout.folder)
        self._built_members, self._components, self._trust_in = members.built, None, cache(trust_in)
        for path, text in members.manifests.items() - self._manifests.items():
            if path in self._manifests:
                self._notify("didClose", textDocument={"uri": path.as_uri()})
            self._open(path.as_uri(), "json", text)
            self._manifests[path] = text

    async def _diagnostics(self, snapshot: Snapshot, review: Pass) -> list[Diagnostic]:
        kept = []
        specifiers = re.findall(r"""["']((?:@[\w.-]+/)?[\w.-]+)["'/]""", snapshot.text)
        built = min(self._built_members.intersection(specifiers), default=None)
        for one in await self._credible(snapshot):
            is_open = one.code in _UNDEFINED and not one.is_confirmed
            if is_open and await _is_the_projects(one, snapshot, review):
                one = replace(one, certainty="sure", is_confirmed=True)
            is_there = one.code in _NO_MODULE and await _may_exist(one, snapshot, review.head)
            is_built = built and one.code in _NO_EXPORT and not _specifier_of(one).startswith(".")
            if await self._is_a_components(one, snapshot, review.head):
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
        if _is_another_language(found, snapshot):
            self.unchecked[snapshot.path] = "it is Flow or a template, and no plain JavaScript"
            return []
        # Where a name is no slip, it may lack an import.
        pairs = zip(found, items, strict=True)
        asked = {(d.code, d.span): item for d, item in pairs if d.code in _UNDEFINED and not d.related}
        trust = await self._trust_for(snapshot)
        # Only the project's own compiler may be able to follow these imports.
        absent = (one for one in found if one.code in _NO_MODULE and trust.has_base_url)
        if unfollowed := [one for one in absent if not re.search(r"^\.|:", _specifier_of(one))]:
            self.unchecked[snapshot.path] = "this tsc follows no import by `baseUrl`; write it into `paths`"
            trust = Trust(checks_javascript=trust.checks_javascript)
        kept = _holding([one for one in found if one not in unfollowed], snapshot, trust)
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
        if one.code not in _NO_EXPORT or _STAND_IN.search(one.message):
            return bool(_STAND_IN.search(one.message))
        if self._components is None:
            self._components = [
                revision.read(Path(os.path.normpath(path.parent / os.fsdecode(specifier)))) or b""
                for path in await revision.mentioning(revision.top, ["svelte", "vue", "astro"])
                for specifier in _EXPORTS_A_COMPONENT.findall(revision.read(path) or b"")
            ]
        return any(whole_words(text, [snapshot.slice(one.span).encode()]) for text in self._components)


async def _is_the_projects(one: Diagnostic, snapshot: Snapshot, review: Pass) -> bool:
    """Tells whether a name is no global: a file of the project exports it, or this one had it before the change."""
    if one.fix and ' from ".' in one.fix.title:
        return True
    before = (await review.change()).before(snapshot.path)
    if before is None or before.data == snapshot.data:
        return False
    name, symbol = snapshot.slice(one.span), snapshot.unit_at(one.span.start).symbol
    units = [unit for unit in before.units if unit.symbol == symbol and unit.kind == "function"]
    local = {n for unit in units for s in before.syntax.statements_in(unit.span) for n in s.binds}
    local.update(n for unit in units for f in before.syntax.functions_in(unit.span) for n in f.parameters)
    return name in local or name in before.syntax.module_names()


async def _may_exist(found: Diagnostic, snapshot: Snapshot, revision: Revision) -> bool:
    """Tells whether a bundler loads a module, a build writes it, or only this compiler cannot follow the import."""
    specifier = _specifier_of(found)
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


def _specifier_of(diagnostic: Diagnostic) -> str:
    """Returns the module that a message names, as the file wrote it."""
    found = re.search(r"""'"?([^'"]*)""", diagnostic.message)
    return found[1] if found else ""


def _is_another_language(found: list[Diagnostic], snapshot: Snapshot) -> bool:
    """Flow and templates are saved as .js too."""
    is_broken = is_javascript(snapshot) and any(_is_a_syntax_error(one, snapshot) for one in found)
    if not (snapshot.path and is_broken):
        return False
    is_flow = any(os.path.exists(folder / ".flowconfig") for folder in snapshot.path.parents)
    return is_flow or bool(_NOT_PLAIN.search(snapshot.data))


def _holding(found: list[Diagnostic], snapshot: Snapshot, trust: Trust) -> list[Diagnostic]:
    is_plain = is_javascript(snapshot) and not trust.checks_javascript and b"@ts-check" not in snapshot.data
    if broken := [one for one in found if _is_a_syntax_error(one, snapshot)]:
        return [replace(one, code=PARSE_ERROR) for one in broken]
    missing = [replace(one, missing_package=name) for one in found if (name := _missing_package(one))]
    if is_javascript(snapshot) and (missing or any(one.code in _ENVIRONMENT for one in found)):
        # There a class may inherit the property from a module whose types are not there.
        found = [one for one in found if one.code != "TS2339"]
    if missing or is_plain:
        trust = Trust()
    elif any(one.code in _ENVIRONMENT for one in found):
        trust = Trust(types=trust.globals)
    others = (one for one in found if one.code not in _ENVIRONMENT and not _missing_package(one))
    kept = (_if_credible(_with_spelling(one, snapshot), snapshot, trust, is_plain) for one in others)
    # Nothing is promised about the types in plain JavaScript, so what is missing there is worth no note.
    return [*filter(None, kept), *(() if is_plain else missing)]


def _is_a_syntax_error(one: Diagnostic, snapshot: Snapshot) -> bool:
    """Many codes of the parser's range are about settings, so for those the grammar has to agree."""
    may_be_one = bool(re.fullmatch(r"TS1\d{3}", one.code)) and snapshot.syntax.has_error()
    return one.code in _SYNTAX or (may_be_one and snapshot.syntax.has_error(snapshot.lines.whole(one.span)))


def _missing_package(one: Diagnostic) -> str:
    found = _PACKAGE.match(_specifier_of(one)) if one.code in _NO_MODULE else None
    return found[0] if found else ""


def _if_credible(one: Diagnostic, snapshot: Snapshot, trust: Trust, is_plain: bool) -> Diagnostic | None:
    certain, unsure = replace(one, is_confirmed=True), replace(one, certainty="unsure")
    # A file that calls `require` is no script of a page, even where tsc takes its names for global.
    is_module = bool(IS_MODULE.search(snapshot.data) or re.search(rb"\brequire\(", snapshot.data))
    if one.code in _UNDEFINED:
        name = snapshot.slice(one.span)
        if trust.globals:
            # The platform has these, whether or not their types are loaded.
            return unsure if _GLOBAL.fullmatch(name) else certain
        if _GLOBAL.fullmatch(name) or _DEFINED_BY_A_BUILD.fullmatch(name) or _is_probed(one, snapshot):
            return None
        # A script shares its names with the others of its page. A near namesake in the file shows a slip.
        is_a_slip = bool(one.related) or one.code in ("TS2662", "TS2663")
        # But a variable is often named after a global class.
        is_a_slip &= f"'{name[:1].lower()}{name[1:]}'?" not in one.message
        return certain if is_a_slip and is_module else unsure if is_module or not is_plain else None
    if one.code in _ALWAYS:
        # Scripts that are never loaded together may declare the same name.
        return certain if is_module or one.code != "TS2451" or one.related else None
    if one.code in _NO_MODULE or one.code in _NO_EXPORT:
        is_own = _specifier_of(one).startswith(".")
        statement = snapshot.slice(snapshot.head_at(one.span)) if is_plain else ""
        is_required = one.code in _NO_EXPORT and "require(" in statement
        return one if (is_own and not is_required) or trust.types else None if is_plain else unsure
    if is_plain:
        return unsure if one.code == "TS2551" else None
    if not trust.globals and _EXTENDED.search(one.message):
        return None
    # Before TypeScript 6 it depended on a setting whether `import * as` can be called.
    if any("namespace-style import" in other.message for other in one.related):
        return unsure if trust.globals else None
    if trust.types or one.code == "TS2551" or _lacks_arguments(one):
        return one
    # The codes from 7000 are about `any`, and those below 2000 about the system of modules.
    return unsure if re.fullmatch(r"TS(2|18)\d{3}", one.code) and one.code not in _ONLY_IF_STRICT else None


def _is_probed(one: Diagnostic, snapshot: Snapshot) -> bool:
    """Tells whether the file says that the name may come from elsewhere."""
    name = re.escape(snapshot.slice(one.span))
    leads = r"typeof +|(?:window|globalThis|global)\.|/\* *globals? [^*]*"
    return bool(re.search(rf"(?:{leads}){name}\b", snapshot.text))


def _lacks_arguments(one: Diagnostic) -> bool:
    counts = re.match(r"Expected (?:at least )?(\d+)\S* arguments, but got (\d+)", one.message)
    return counts is not None and int(counts[2]) < int(counts[1])


def _with_spelling(one: Diagnostic, snapshot: Snapshot) -> Diagnostic:
    """Adds the fix that a message holds, since the server offers none for it."""
    written = snapshot.slice(one.span)
    meant = re.search(r"Did you mean (?:the \w+ member )?'([\w$.#]+)'\?", one.message)
    if meant and one.code in (*_UNDEFINED, "TS2551"):
        edit, title = Edit(one.span, meant[1]), f"Change `{written}` to `{meant[1]}`"
    elif one.code == "TS2801":
        edit, title = Edit(Span(one.span.start, one.span.start), "await "), "Add `await`"
    else:
        return one
    return replace(one, fix=Candidate(Patch.of(snapshot, [edit]), title, "tsc"))
