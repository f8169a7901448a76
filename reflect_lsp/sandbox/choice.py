"""The one place that picks a back end."""

import shutil
import sys
from collections.abc import Iterator

from reflect_lsp.sandbox.backend import Sandbox
from reflect_lsp.sandbox.bubblewrap import Bubblewrap, Namespaces
from reflect_lsp.sandbox.landlock import Landlock, landlock_version
from reflect_lsp.sandbox.program import SandboxError
from reflect_lsp.sandbox.seatbelt import Seatbelt
from reflect_lsp.sandbox.unconfined import Unconfined

_LIFT = "`--no-sandbox` (or `sandbox = false` in your own config) runs code with your own rights"
_chosen: dict[tuple[Sandbox, ...], Sandbox] = {}


async def choose_sandbox(wanted: bool = True) -> Sandbox:
    """The best back end that passes its probe on this machine. Raises SandboxError when none does."""
    if not wanted:
        return Unconfined()
    candidates = tuple(_candidates())
    if candidates not in _chosen:
        _chosen[candidates] = await _first_that_works(candidates)
    return _chosen[candidates]


def _candidates() -> Iterator[Sandbox]:
    if sys.platform == "darwin":
        yield Seatbelt()
    if sys.platform == "linux":
        if bwrap := shutil.which("bwrap"):
            yield Bubblewrap(bwrap, has_overlays=True)
            yield Bubblewrap(bwrap, has_overlays=False)
        else:
            yield Namespaces(sys.executable, has_overlays=True)
            yield Namespaces(sys.executable, has_overlays=False)
        yield Landlock(landlock_version())


async def _first_that_works(candidates: tuple[Sandbox, ...]) -> Sandbox:
    problems = {}
    for sandbox in candidates:
        problem = await sandbox.probe()
        if problem is None:
            return sandbox
        problems[sandbox.name] = problem
    reasons = "; ".join(f"{name}: {problem}" for name, problem in problems.items())
    raise SandboxError(f"no sandbox works here ({reasons or 'this system has none'}). {_LIFT}")
