"""Writes a report in a format. Each format is a function `render_NAME`, imported when it is asked for."""

from importlib import import_module

from reflect_lsp.report.summary import Summary

_MODULES = {
    "text": "text",
    "json": "contract",
    **dict.fromkeys(("sarif", "github", "gitlab", "rdjson"), "ci"),
    "markdown": "markdown",
}
NAMES = tuple(_MODULES)


def render(name: str, summary: Summary) -> str:
    rendered: str = getattr(import_module(f"{__name__}.{_MODULES[name]}"), f"render_{name}")(summary)
    return rendered
