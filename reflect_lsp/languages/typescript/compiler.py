"""Finding a TypeScript compiler that has a language server."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from reflect_lsp.languages import Setup
from reflect_lsp.languages.servers.programs import Program, UnavailableError, chosen, may_run, on_path
from reflect_lsp.processes import ToolError, run
from reflect_lsp.settings.places import up_to_repository

_OLDEST = 7
_INSTALL = f"`npm install --global typescript@{_OLDEST}`"
_NATIVE = ("@typescript/typescript-*/lib/tsc", "@typescript/native-preview-*/lib/tsgo")


async def find_compiler(setup: Setup) -> Program:
    """The user's choice, else the project's own if that may run, else one on PATH.

    Raises UnavailableError, and ToolError where all that there is dies as it starts.
    """
    own = [p for folder in up_to_repository(setup.root) for p in _native_in(folder / "node_modules")]
    allowed = [path for path in own if may_run(path, setup)]
    named = setup.settings.tsc
    found = [chosen(named, setup)] if named else [*allowed, *on_path("tsc", setup), *on_path("tsgo", setup)]
    too_old, deaths = list[str](), list[str]()
    for path in map(_native, found):
        try:
            # A version manager's shim would take its orders from the project's folder.
            finished = await run([str(path), "--version"], cwd=Path(path.anchor), timeout=30)
        except ToolError as error:
            deaths.append(str(error))
            continue
        version = re.search(r"Version ((\d+)\.\S+)", finished.output.decode(errors="replace"))
        if version and int(version[2]) >= _OLDEST:
            return Program(path, version[1])
        if version:
            too_old.append(f"{path} is TypeScript {version[1]}, which is too old for `--lsp`")
        else:
            deaths.append(f"{path} does not start ({finished.complaint})")
    if deaths:
        raise ToolError(deaths[0])
    other = "; the project's own needs permission to run code (--run)" if own != allowed else ""
    raise UnavailableError(f"{next(iter(too_old), 'tsc is not on PATH')}; install it with {_INSTALL}{other}")


def _native(script: Path) -> Path:
    """npm's `tsc` is a script that starts the compiler, which would then outlive it."""
    real = Path(os.path.realpath(script))
    package = real.parent.parent if real.parent.name == "bin" else real.parent / "node_modules" / "typescript"
    if not (package / "lib" / "getExePath.js").exists():
        return script
    folders = (package / "node_modules", *(p for p in package.parents if p.name == "node_modules"))
    return next((path for folder in folders for path in _native_in(folder)), script)


def _native_in(modules: Path) -> Iterator[Path]:
    suffix = ".exe" if os.name == "nt" else ""
    # pnpm keeps a package's dependencies beside the folder that its link leads to.
    for folder in (modules, Path(os.path.realpath(modules / "typescript")).parent):
        for pattern in _NATIVE:
            yield from sorted(folder.glob(pattern + suffix))
