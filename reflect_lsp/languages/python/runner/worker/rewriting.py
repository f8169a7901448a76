"""pytest's rewriting of asserts, fitted to unsaved text, to copies and to tracing."""

from __future__ import annotations

import ast
import sys
from types import CodeType
from typing import Any

from .project import ProjectView


def _named(code: CodeType, filename: str) -> CodeType:
    inner = (_named(each, filename) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_filename=filename, co_consts=tuple(inner))


def adapt_rewriting(project: ProjectView) -> None:
    """pytest reads test files itself, to rewrite their asserts, and offers no hook for their text."""
    from _pytest.assertion import rewrite

    execute, rewrite_asserts = rewrite.AssertionRewritingHook.exec_module, rewrite.rewrite_asserts
    read_pyc = rewrite._read_pyc

    def untraced(*arguments: Any, **named: Any) -> None:
        """Rewriting runs none of the project's code, and tracing makes it three times as slow."""
        hearing = sys.gettrace()
        sys.settrace(None)
        rewrite_asserts(*arguments, **named)
        sys.settrace(hearing)

    def read_cached(source: Any, *rest: Any) -> Any:
        """Bytecode that was copied along with the project names the file that it was made from."""
        code = read_pyc(source, *rest)
        return code if code is None or code.co_filename == str(source) else _named(code, str(source))

    def overlaid(hook: Any, module: Any) -> None:
        filename = module.__spec__.origin
        data = project.overlay(filename)
        if data is None:
            execute(hook, module)
            return
        tree = ast.parse(data, filename)
        rewrite.rewrite_asserts(tree, data.encode(), filename, hook.config)
        code = compile(tree, filename, "exec", dont_inherit=True)
        exec(code, vars(module))  # reflect: ignore[code-injection]

    setattr(rewrite, "_read_pyc", read_cached)  # noqa: B010
    setattr(rewrite, "rewrite_asserts", untraced)  # noqa: B010
    setattr(rewrite.AssertionRewritingHook, "exec_module", overlaid)  # noqa: B010
