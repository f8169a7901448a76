"""Finding a language's own program."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from reflect_lsp.execution.results import RunError
from reflect_lsp.processes import ToolError, run


async def asked(name: str, arguments: Sequence[str], root: Path, variables: Mapping[str, str]) -> str:
    """What the program on the user's PATH says of itself. That may be a version manager's shim.

    This is outside the sandbox, so it is not one of the project's, and does not start there. Raises RunError.
    """
    folders = (folder for folder in os.get_exec_path() if os.path.isabs(folder))
    found = filter(None, (shutil.which(name, path=folder) for folder in folders))
    program = next((path for path in found if not Path(os.path.realpath(path)).is_relative_to(root)), None)
    if program is None:
        raise RunError(f"no test was run: `{name}` is not on the PATH; install it")
    try:
        finished = await run([program, *arguments], cwd=Path(root.anchor), env={**os.environ, **variables})
    except ToolError as error:
        raise RunError(f"no test was run: {error}") from None
    if finished.code:
        raise RunError(f"no test was run: `{name}` does not work: {finished.complaint}")
    return finished.output.decode(errors="replace")
