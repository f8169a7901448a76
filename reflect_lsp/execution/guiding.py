"""What the author of a test needs to know unasked."""

import itertools
import os
import re
from pathlib import Path

from reflect_lsp.execution.attempts import Guide, NoTests
from reflect_lsp.execution.frameworks import NO_RUNNER, Frameworks
from reflect_lsp.execution.proof_files import name_like
from reflect_lsp.execution.results import RunError
from reflect_lsp.execution.testbed import Testbed
from reflect_lsp.repo.change import Change
from reflect_lsp.text.snapshot import Snapshot

_MOST_FIXTURES = 6
_CHECKS = re.compile(rb"(?i)assert|expect|should|\bt\.(Error|Fatal)")
"""A file that is only named like a test, such as the settings for tests, has none."""


async def guide(frameworks: Frameworks, change: Change, snapshot: Snapshot) -> Guide | NoTests:
    """For a claim in a file. One in a language with no tests of its own is tested as the nearest code is."""
    root, path = frameworks.root, snapshot.path
    own = frameworks.command or frameworks.native(snapshot)
    if path is None or not path.is_relative_to(root):
        return NoTests("cannot-run", "the file is not saved in the project")
    try:
        some = [own] if own else await frameworks.present(change)
        heads = [(await each.open(change, [snapshot], may_run=False)).head for each in some]
    except RunError as error:
        return NoTests("cannot-run", str(error))
    tests = [(head, head.root / name) for head in heads for name in head.test_files]
    tests = [(head, test) for head, test in tests if test.is_relative_to(root)]
    if not tests and not own:
        return NoTests("no-runner", NO_RUNNER)

    def nearness(pair: tuple[Testbed, Path]) -> tuple[bool, int, bool, int]:
        shared, test = Path(os.path.commonpath([pair[1], path])), pair[1]
        return (
            test.parent == path.parent,
            len(shared.parts),
            path.stem.lower() in test.stem.lower(),
            -len(test.parts),
        )

    nearest = sorted(tests, key=nearness, reverse=True)
    telling = (pair for pair in nearest if _CHECKS.search(change.head.read(pair[1]) or b""))
    head, neighbour = next(telling, nearest[0]) if tests else (heads[0], None)
    folder, stem = _folder_for(head, path, neighbour), re.sub(r"\W+", "_", path.stem).strip("_")
    subjects = (f"{stem}_proof{number if number > 1 else ''}" for number in itertools.count(1))
    pattern = head.test_name if "." in head.test_name else head.test_name + path.suffix
    names = (name_like(neighbour.name, s) if neighbour else pattern.format(s) for s in subjects)
    new = next(folder / name for name in names if not change.head.exists(folder / name))
    fixtures = tuple(head.root / name for name in head.support_of(head.name_of(neighbour or new)))
    command = head.edited({head.name_of(new): b""}).command_for(head.name_of(new))
    return Guide(new.relative_to(root).as_posix(), command, neighbour, fixtures[:_MOST_FIXTURES])


def _folder_for(head: Testbed, path: Path, neighbour: Path | None) -> Path:
    """Beside the neighbour. Where tests lie with the code that they test, in the flagged file's own package."""
    if neighbour is None:
        return path.parent
    home = neighbour.parent.parent if neighbour.parent.name in ("test", "tests") else neighbour.parent
    own = next((folder for folder in path.parents if folder.parent == home.parent and folder != home), None)
    names = map(head.name_of, head.revision.tree.children(home) if own else ())
    has_code = any(head.is_source(name) and not head.is_test(name) for name in names)
    return own if own and has_code and own.is_relative_to(head.root) else neighbour.parent
