"""Go, as the rest of the product sees it."""

from reflect_lsp.languages import ToolLanguage
from reflect_lsp.languages.go import kinds, reach
from reflect_lsp.languages.go.grammar import GRAMMAR
from reflect_lsp.languages.go.toolchain import GoToolchain
from reflect_lsp.languages.servers.language import ServedLanguage


class Go(ServedLanguage):
    title = "Go"
    grammar = GRAMMAR
    server = "gopls"
    toolchain = GoToolchain
    is_test = staticmethod(kinds.is_test)
    reached = staticmethod(reach.reached)


LANGUAGE: ToolLanguage = Go()
