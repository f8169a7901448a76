"""Decides which of tsc's diagnostics hold, and which of those surely break something."""

import os
import re
from dataclasses import replace

from reflect_lsp.findings import Candidate
from reflect_lsp.languages.diagnostic import PARSE_ERROR, Diagnostic
from reflect_lsp.languages.typescript.grammar import is_javascript
from reflect_lsp.languages.typescript.packages import Trust
from reflect_lsp.text.patch import Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.spans import Edit, Span


def _codes(numbers: str) -> frozenset[str]:
    return frozenset(f"TS{number}" for number in numbers.split())


UNDEFINED = _codes("2304 2552 2662 2663 18004")
NO_MODULE = _codes("2307 2792")
NO_EXPORT = _codes("2305 2459 2460 2613 2614 2724")
_SYNTAX = _codes(
    "1002 1003 1005 1009 1010 1104 1105 1109 1110 1126 1127 1128 1129 1130 1131 1134 1135 1136 1137 1138 1160 "
    "1161 1185 1308 1434 1435 1472 8002 8004 8006 8008 8009 8010 8011 8013 8016 17002 17008 17014"
)
_ALWAYS = _codes("2448 2449 2450 2451 2588 2801 2839 2845")
"""These errors hold whatever the settings, the installed packages and the guessed types of JavaScript."""
_ONLY_IF_STRICT = _codes("2564 2578 2683 18046")
_MISSPELT = _codes("2551 2552 2724")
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
_IS_MODULE = re.compile(rb"(?m)^(?:import|export)\b|\brequire\(|\bmodule\.exports\b")
_NOT_PLAIN = re.compile(rb"@flow\b|\{%|<%|\{\{ *[\w.]+ *[|}]")
_PACKAGE = re.compile(r"(@[\w.-]+/)?\w[\w.-]*(?=/|$)")


def specifier_of(diagnostic: Diagnostic) -> str:
    """Returns the module that a message names, as the file wrote it."""
    found = re.search(r"""'"?([^'"]*)""", diagnostic.message)
    return found[1] if found else ""


def is_another_language(found: list[Diagnostic], snapshot: Snapshot) -> bool:
    """Flow and templates are saved as .js too."""
    if not (
        snapshot.path and is_javascript(snapshot) and any(_is_a_syntax_error(d, snapshot) for d in found)
    ):
        return False
    is_flow = any(os.path.exists(folder / ".flowconfig") for folder in snapshot.path.parents)
    return is_flow or bool(_NOT_PLAIN.search(snapshot.data))


def by_base_url(found: list[Diagnostic], trust: Trust) -> list[Diagnostic]:
    """Returns the imports that only the project's own compiler may be able to follow."""
    absent = (one for one in found if one.code in NO_MODULE and trust.has_base_url)
    return [one for one in absent if not re.search(r"^\.|:", specifier_of(one))]


def credible(found: list[Diagnostic], snapshot: Snapshot, trust: Trust) -> list[Diagnostic]:
    is_plain = is_javascript(snapshot) and not trust.checks_javascript and b"@ts-check" not in snapshot.data
    if broken := [one for one in found if _is_a_syntax_error(one, snapshot)]:
        return [replace(one, code=PARSE_ERROR) for one in broken]
    if unfollowed := by_base_url(found, trust):
        found, trust = [one for one in found if one not in unfollowed], Trust()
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
    return one.code in _SYNTAX or (
        bool(re.fullmatch(r"TS1\d{3}", one.code)) and _grammar_objects(one, snapshot)
    )


def _grammar_objects(one: Diagnostic, snapshot: Snapshot) -> bool:
    return snapshot.syntax.has_error() and snapshot.syntax.has_error(snapshot.lines.whole(one.span))


def _missing_package(one: Diagnostic) -> str:
    found = _PACKAGE.match(specifier_of(one)) if one.code in NO_MODULE else None
    return found[0] if found else ""


def _if_credible(one: Diagnostic, snapshot: Snapshot, trust: Trust, is_plain: bool) -> Diagnostic | None:
    certain, unsure = replace(one, is_confirmed=True), replace(one, certainty="unsure")
    is_module = bool(_IS_MODULE.search(snapshot.data))
    if one.code in UNDEFINED:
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
    if one.code in NO_MODULE or one.code in NO_EXPORT:
        is_own = specifier_of(one).startswith(".")
        is_required = (
            is_plain and one.code in NO_EXPORT and "require(" in snapshot.slice(snapshot.head_at(one.span))
        )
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
    return bool(
        re.search(rf"(?:typeof +|(?:window|globalThis|global)\.|/\* *globals? [^*]*){name}\b", snapshot.text)
    )


def _lacks_arguments(one: Diagnostic) -> bool:
    counts = re.match(r"Expected (?:at least )?(\d+)\S* arguments, but got (\d+)", one.message)
    return counts is not None and int(counts[2]) < int(counts[1])


def _with_spelling(one: Diagnostic, snapshot: Snapshot) -> Diagnostic:
    """Adds the fix that a message holds, since the server offers none for it."""
    written = snapshot.slice(one.span)
    meant = re.search(r"Did you mean (?:the \w+ member )?'([\w$.#]+)'\?", one.message)
    if meant and (one.code in _MISSPELT or one.code in UNDEFINED) and one.code != "TS2724":
        edit, title = Edit(one.span, meant[1]), f"Change `{written}` to `{meant[1]}`"
    elif one.code == "TS2801":
        edit, title = Edit(Span(one.span.start, one.span.start), "await "), "Add `await`"
    else:
        return one
    return replace(one, fix=Candidate(Patch.of(snapshot, [edit]), title, "tsc"))
