"""reflect-lsp is a code reviewer that says how it knows, and checks its fixes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reflect_lsp.version import VERSION

if TYPE_CHECKING:
    from reflect_lsp.api import Finding, Fix, refine, refine_async, report_json, review, review_async
    from reflect_lsp.findings import Evidence, Failure, Report, Usage, UsageError
    from reflect_lsp.fix.refine import Refinement
    from reflect_lsp.report.contract import refinement_json

__version__ = VERSION
__all__ = [
    "Evidence",
    "Failure",
    "Finding",
    "Fix",
    "Refinement",
    "Report",
    "Usage",
    "UsageError",
    "refine",
    "refine_async",
    "refinement_json",
    "report_json",
    "review",
    "review_async",
]


def __getattr__(name: str) -> Any:
    """Every command imports this package, so the library is loaded when it is first used."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "findings" if name in ("Evidence", "Failure", "Report", "Usage", "UsageError") else "api"
    return getattr(import_module(f"{__name__}.{module}"), name)
