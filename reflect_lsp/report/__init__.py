"""The formats that a report is written in. Each module has `render(summary)`, and is imported when asked for."""

from importlib import import_module

from reflect_lsp.report.summary import Summary

_MODULES = {
    "text": "text",
    "json": "contract",
    "sarif": "sarif",
    "github": "github",
    "gitlab": "gitlab",
    "rdjson": "rdjson",
    "markdown": "markdown",
}
NAMES = tuple(_MODULES)


def render(name: str, summary: Summary) -> str:
    rendered: str = import_module(f"{__name__}.{_MODULES[name]}").render(summary)
    return rendered
