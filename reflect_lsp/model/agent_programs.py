"""Finds the coding agents that are installed. Each review without a model asks, so this imports little."""

import os
import shutil

PROGRAMS = {"claude-code": ("Claude Code", "claude"), "codex": ("Codex", "codex")}
"""Maps a provider's name to its agent's title and program."""


def find_program(name: str) -> str | None:
    """A relative path would lead into the project, which could bring a program of that name."""
    path = shutil.which(name)
    return path if path and os.path.isabs(path) else None


def offer() -> str | None:
    """Says how to use a coding agent that is on PATH, if there is one. No program is started."""
    found = {name: title for name, (title, program) in PROGRAMS.items() if find_program(program)}
    if not found:
        return None
    are = "is" if len(found) == 1 else "are"
    titles = " and ".join(found.values())
    advice = f"set REFLECT_PROVIDER to {' or '.join(found)}"
    return f"{titles} {are} on PATH and can be the model, on your plan and with no key: {advice}"
