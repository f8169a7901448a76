"""Which tests a changed file may affect when it is no source of theirs, or is gone."""

import re
from collections.abc import Collection, Iterable

from reflect_lsp.execution.dating import Dating

_PROSE = re.compile(
    r"(?i).*\.(md|rst|adoc)|(.*/)?(licen[cs]e|copying|notice|authors|change(s|log)|news|readme)[^/]*"
    r"|\.(github|gitlab|circleci|reflect|vscode|idea)[/-].*|(.*/)?\.(git\w+|editorconfig|pre-commit-[\w.]+)"
)


def is_prose(name: str) -> bool:
    """Or else the settings of a tool that runs no test."""
    return _PROSE.fullmatch(name) is not None


async def affected_by(dating: Dating, names: Iterable[str], foreign: Collection[str]) -> list[str]:
    """Where we cannot tell which tests a file reaches, all those around it do.

    Prose, and the `foreign` files that another adapter runs, reach only the tests of code that names them.
    """
    head, found = dating.head, list[str]()
    for name in names:
        if not head.is_source(name):
            is_remote = name in foreign or is_prose(name)
            found += [*head.reaching([name, *head.users(name)]), *([] if is_remote else head.around(name))]
        elif not dating.change.head.exists(head.root / name) and (base := await dating.base()):
            found += list(filter(head.has_suite, base.reaching([name]))) or head.around(name)
        elif head.snapshot(name) is None:
            found += head.reaching([name])
    return list(dict.fromkeys(found))
