"""Decides where a model may write: its tests, and the files that its fixes add or also edit."""

import os
import re
from pathlib import Path

from reflect_lsp.repo.file_kinds import why_never_read
from reflect_lsp.repo.revision import Revision

_LONGEST = 240
_OF_CI = re.compile(
    r"""(?ix) (_?ci|buildkite|teamcity)/.* | (.*/)?jenkinsfile.*
    | (.*/)?((azure|bitbucket)-pipelines|appveyor|buildspec|cloudbuild|codemagic|action)\.(ya?ml|json)"""
)
_OF_A_RUNNER = re.compile(
    r"""(?ix) (setup|noxfile|manage|runtests)\.py | (.*/)?(
    (conftest|sitecustomize|usercustomize)\.py | (_?pytest|unittest)(/__\w+__)?\.py | .*\.pth
    | (pytest|tox|setup|pyproject|ruff|ty|mypy|reflect|bunfig|cargo)\.(ini|cfg|toml)
    | (package|composer|deno|[jt]sconfig.*)\.jsonc?
    | (jest|vitest|vite|playwright|cypress|karma|babel|mocha|ava)\.(.*\.)?(conf|config|setup|workspace|opts)(\..*)?
    | (test|spec|rails)[_-](helper|setup|bootstrap|runner)\.\w+ | (setup|global)[\w.-]*tests?\.\w+ | __mocks__/.*
    | (pom|testng|phpunit)\.xml(\.dist)? | junit-platform\.properties | .*\.(gradle(\.kts)?|runsettings|csproj|mk)
    | go\.(mod|work) | (gnu)?makefile | (rake|gem|just)file
    )"""
)


def why_off_limits(name: str) -> str | None:
    """Judges a path from the project's root by its text alone. The answer is a clause about the path."""
    is_plain = name.isprintable() and len(name) <= _LONGEST and not re.search(r"[\\:]", name)
    if not is_plain or any(part[:1] in ("", ".", "-", "~") for part in name.split("/")):
        return "must lead from the project's root, through no `..` and no hidden folder or file"
    if _OF_CI.fullmatch(name):
        return "must not belong to CI"
    if _OF_A_RUNNER.fullmatch(name):
        return "must not configure a test runner, a build or a checker"
    reason = why_never_read(Path(name))
    return reason and f"must be that of source code, and {reason}"


async def why_not_added(name: str, text: str, root: Path, head: Revision) -> str | None:
    """Judges the path of a new file. It must replace none, although its very text may be there already."""
    if reason := why_off_limits(name):
        return reason
    path = root / name
    if Path(os.path.realpath(path)) != path:
        return "must not lie behind a link"
    is_taken = head.exists(path) and head.read(path) != text.encode()
    if is_taken or any(head.exists(up) and not head.tree.is_folder(up) for up in path.parents):
        return "exists already, and must be new"
    return (await head.withheld([path])).get(path)
