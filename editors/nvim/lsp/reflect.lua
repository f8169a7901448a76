---@type vim.lsp.Config
return {
  cmd = { require("reflect.install").usual_program(), "serve" },
  root_dir = function(buffer, start)
    if require("reflect.attaching").is_wanted(buffer) then
      -- With no folder given, Neovim goes by `root_markers`.
      start(nil)
    end
  end,
  root_markers = { "pyproject.toml", ".reflect", ".git", "go.mod", "package.json" },
  init_options = { client = { status = true, preview = true, previewFiles = true, review = true } },
  -- Hooks such as `on_attach` stay free, because a user's own would replace them.
  handlers = require("reflect.handlers"),
}
