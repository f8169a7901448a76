"""What `scope` asks of a fix that also edits or adds other files, beyond what it asks of every edit."""

from collections.abc import Iterator

from reflect_lsp.critique.context import Context
from reflect_lsp.findings import UNMET_GOAL, Finding
from reflect_lsp.repo.model_paths import why_not_added, why_off_limits
from reflect_lsp.text.patch import FileEdits, Patch
from reflect_lsp.text.snapshot import Snapshot
from reflect_lsp.text.units import Unit


async def reach_problem(context: Context, finding: Finding, patch: Patch) -> str | None:
    """What is wrong, in words for the reviser, or None."""
    own, *others = patch.files
    if others != patch.added and finding.rule != UNMET_GOAL and not own.edits:
        return "it edits another file, and leaves the flagged code as it is"
    for file in others:
        name, path = context.name_of(file.before) or "", file.before.path
        if context.is_test(file.before):
            return f"it {'edits' if file.before.data else 'adds'} {name}, which holds tests"
        if not (path and path.is_relative_to(context.root)) or await context.withheld([file.before]):
            return f"it touches {name}, which is excluded, ignored or outside the project"
        if file in patch.added:
            if reason := await why_not_added(name, file.after.text, context.root, context.head):
                return f"it adds {name}, whose path {reason}"
        elif reason := why_off_limits(name):
            return f"it edits {name}, whose path {reason}"
        # Where the result does not parse, its tree is a guess, and `syntax` will speak.
        elif not file.after.syntax.has_error() and (problem := _structure_problem(file)):
            return f"in {name}, {problem}"
    return None


def reach_notes(context: Context, patch: Patch) -> list[str]:
    return [
        f"It changes the parameters of `{symbol}` in {context.name_of(file.before)}; callers that the type "
        "checker cannot follow, or outside the project, are not checked"
        for file in patch.files[1:]
        for symbol, _, _ in _changed_parameters(file)
    ]


def breaks_unseen_callers(patch: Patch) -> bool:
    """True when it renames or drops a parameter, which no tool can check for a caller that it cannot follow."""
    return any(
        new[: len(old)] != old for file in patch.files[1:] for _, old, new in _changed_parameters(file)
    )


def _definitions(snapshot: Snapshot) -> list[Unit]:
    return [unit for unit in snapshot.units if unit.kind not in ("module", "block")]


def _structure_problem(file: FileEdits) -> str | None:
    before, after = file.before, file.after
    old_units, new_units = _definitions(before), _definitions(after)
    if [unit.symbol for unit in old_units] != [unit.symbol for unit in new_units]:
        return "it adds, removes or renames a definition"
    # Text can land in another unit by its indentation.
    edited = {before.unit_at(max(edit.span.start - back, 0)) for edit in file.edits for back in (0, 1)}
    for old, new in zip(old_units, new_units, strict=True):
        if old.identity != new.identity and old not in edited:
            return f"it changes `{old.symbol}` from outside it"
    statements = before.syntax.module_statements(), after.syntax.module_statements()
    if len(statements[0]) != len(statements[1]):
        return "it adds or removes a statement of the module"
    had, has = map(_imported, (before, after))
    if lost := had - has:
        return f"it removes the import of `{min(lost)[0]}`, which other code may rely on"
    if clash := (before.syntax.module_names() | {"*"}) & {name for name, _ in has - had}:
        return f"its import rebinds `{min(clash)}`, which other code relies on"
    for symbol, old_names, new_names in _changed_parameters(file):
        # No tool notices a caller that still passes as many arguments.
        kept = [name for name in old_names if name in new_names]
        if list(new_names[: len(kept)]) != kept and not _only_renames(old_names, new_names):
            return f"it moves a parameter of `{symbol}`, which callers pass by position; add new ones last"
    return None


def _only_renames(old: tuple[str, ...], new: tuple[str, ...]) -> bool:
    return len(old) == len(new) and all(
        a == b or (a not in new and b not in old) for a, b in zip(old, new, strict=True)
    )


def _imported(snapshot: Snapshot) -> set[tuple[str, str]]:
    return {pair for statement in snapshot.syntax.imports() for pair in statement.names.items()}


def _changed_parameters(file: FileEdits) -> Iterator[tuple[str, tuple[str, ...], tuple[str, ...]]]:
    for old, new in zip(_definitions(file.before), _definitions(file.after), strict=False):
        if old.kind == "function" and old.identity != new.identity:
            had, has = (
                next((f.parameters for f in text.syntax.functions_in(unit.span) if f.name == unit.name), ())
                for text, unit in ((file.before, old), (file.after, new))
            )
            if had != has:
                yield old.symbol, had, has
