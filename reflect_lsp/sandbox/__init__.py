"""Where code under review runs. Nothing here names a language.

sandbox = await choose_sandbox(settings.sandbox)
async with await sandbox.spawn(Program(command, folder, environment, sources=(root,))) as process:
    output = await process.stdout.read()
"""

from reflect_lsp.sandbox.backend import Guarantee, Sandbox
from reflect_lsp.sandbox.choice import choose_sandbox
from reflect_lsp.sandbox.grants import Grants
from reflect_lsp.sandbox.process import Process
from reflect_lsp.sandbox.program import Program, SandboxError, holds_home

__all__ = [
    "Grants",
    "Guarantee",
    "Process",
    "Program",
    "Sandbox",
    "SandboxError",
    "choose_sandbox",
    "holds_home",
]
