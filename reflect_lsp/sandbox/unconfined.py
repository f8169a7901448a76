"""No sandbox: the code has the user's rights, with none of their variables and a home of its own."""

import sys
from pathlib import Path

from reflect_lsp.sandbox.backend import Guarantee, Sandbox, with_home
from reflect_lsp.sandbox.copies import mirrored
from reflect_lsp.sandbox.process import Invocation
from reflect_lsp.sandbox.program import Program


class Unconfined(Sandbox):
    name = "no sandbox"

    @property
    def guarantees(self) -> frozenset[Guarantee]:
        unhindered = frozenset({Guarantee.OWN_PORTS, Guarantee.OWN_TMP})
        return unhindered | {Guarantee.NOTHING_LEFT} if sys.platform == "linux" else unhindered

    async def probe(self) -> None:
        return None

    def invocation(self, program: Program, scratch: Path) -> Invocation:
        home = scratch / "home"
        home.mkdir()
        mirror = str(scratch / "files") if program.is_altered else ""
        program = mirrored(program, Path(mirror)) if mirror else program
        return Invocation(program.command, program.folder, with_home(program, home), mirror=mirror)
