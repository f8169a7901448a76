"""Evidence by execution: examples, tests, witnesses and generated inputs, run in the sandbox."""

from reflect_lsp.critique.execution.critic import Execution

__all__ = ["Execution"]
