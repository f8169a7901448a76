"""A real Neovim, headless, driven with keys over its RPC channel."""

import contextlib

import pynvim

from tests.editors.scene import until
from tests.support.programs import require

# A menu is answered as a person would: with the first item that starts with the chosen words.
_CHOOSER = """
vim.ui.select = function(items, options, on_choice)
  local chosen = vim.iter(items):find(function(item)
    return vim.startswith(options.format_item(item), vim.g.wanted)
  end)
  vim.g.chosen = chosen ~= nil
  on_choice(chosen)
end
"""


class Neovim:
    def __init__(self, project, folder, init):
        self._project = project
        (folder / "init.lua").write_text(init)
        command = [require("nvim"), "--embed", "--headless", "-n", "-i", "NONE", "-u", folder / "init.lua"]
        self.api = pynvim.attach("child", argv=list(map(str, command)))
        # Requests are answered while init.lua waits for something, such as git.
        until(lambda: self.api.vvars["vim_did_enter"])
        self.lua(_CHOOSER)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        try:
            messages = self.messages
        finally:
            with contextlib.suppress(EOFError, OSError):
                self.api.command("qall!")
            self.api.close()
        assert kind or "stack traceback" not in messages, messages

    def lua(self, code, *arguments):
        return self.api.exec_lua(code, *arguments)

    def open(self, name, text):
        self.api.command(f"edit {self._project.write(name, text.encode())}")
        self._buffer = self.api.current.buffer
        until(lambda: self.lua("return #vim.lsp.get_clients({ bufnr = 0, name = 'reflect' })"))

    def type(self, keys):
        """Returns once Neovim has handled them, since it reads pending input before the next request."""
        self.api.input(keys)
        self.api.eval("1")

    def act(self, title, keys="gra"):
        """Takes a code action, through Neovim's own mapping."""

        def choose():
            self.lua("vim.g.wanted, vim.g.chosen = ..., nil", title)
            self.type(keys)
            until(lambda: self.lua("return vim.g.chosen ~= nil"))
            return self.lua("return vim.g.chosen")

        until(choose)

    def sync(self):
        """Neovim holds changes back for a moment, but sends them before any request."""
        self.lua(
            "vim.lsp.buf_request_sync(0, 'textDocument/hover', vim.lsp.util.make_position_params(0, 'utf-8'), 60000)"
        )

    def says(self, words):
        until(lambda: self.messages, lambda messages: words in messages)

    @property
    def messages(self):
        return self.api.command_output("messages")

    @property
    def text(self):
        return "\n".join(self._buffer[:]) + "\n"

    @property
    def shown(self):
        """Each of the server's diagnostics as its rule and the text under it."""
        return [
            (d["code"], "\n".join(self._buffer.api.get_text(*span, {})))
            for d in self.lua("return vim.diagnostic.get(...)", self._buffer.number)
            if d["source"] == "reflect"
            for span in [(d["lnum"], d["col"], d["end_lnum"], d["end_col"])]
        ]

    @property
    def others(self):
        """The text of every window but the file's: a diff, the progress, a hover."""
        return self.lua(
            """
            local file, texts = ..., {}
            for _, window in ipairs(vim.api.nvim_tabpage_list_wins(0)) do
              local buffer = vim.api.nvim_win_get_buf(window)
              if buffer ~= file then
                vim.list_extend(texts, vim.api.nvim_buf_get_lines(buffer, 0, -1, false))
              end
            end
            return table.concat(texts, "\\n")
            """,
            self._buffer.number,
        )

    def shows(self, words):
        return until(lambda: self.others, lambda text: words in text)
