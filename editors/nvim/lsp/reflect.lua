---@type vim.lsp.Config
return {
  cmd = { "reflect-lsp", "serve" },
  filetypes = { "python" },
  root_markers = { "pyproject.toml", ".reflect", ".git" },
  init_options = { client = { status = true, preview = true } },
  -- Hooks such as `on_attach` stay free, because a user's own would replace them.
  handlers = require("reflect.handlers"),
}
