"""Confines the code under review. Nothing here names a language."""

from reflect_lsp.sandbox.backend import Guarantee, Process, Sandbox
from reflect_lsp.sandbox.choice import choose_sandbox
from reflect_lsp.sandbox.program import Program, SandboxError
