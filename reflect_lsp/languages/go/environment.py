"""Go's own settings for a project."""

import os
import re
from pathlib import Path

from reflect_lsp.repo.revision import Tree


def go_variables() -> dict[str, str]:
    """Under these, loading a project downloads nothing, and runs neither a toolchain nor cgo that it names."""
    return {
        **os.environ,
        "GOTOOLCHAIN": "local",
        "GOPROXY": "off",
        # A module that GOPRIVATE lists would be fetched past the proxy.
        "GONOPROXY": "none",
        "GOVCS": "*:off",
        "CGO_ENABLED": "0",
    }


def module_file(folder: Path, tree: Tree) -> str | None:
    """The text of the go.mod that a folder is under."""
    try:
        files = (tree.read(parent / "go.mod") for parent in (folder, *folder.parents))
        return next((raw.decode(errors="replace") for raw in files if raw is not None), None)
    except OSError:
        return None


def directive(text: str, name: str) -> str:
    """The value of a line of go.mod such as `go 1.22`."""
    found = re.search(rf'(?m)^\ufeff?{name} +"?([^\s"]+)', text)
    return found[1] if found else ""
