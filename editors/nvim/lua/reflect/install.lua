-- Whether the server is installed, and how to install it.

local M = {}

---@return string? program nil when the user starts the server with a function
function M.program()
  local command = vim.lsp.config.reflect.cmd
  return type(command) == "table" and command[1] or nil
end

---@return boolean
function M.is_missing()
  local program = M.program()
  return program ~= nil and vim.fn.executable(program) == 0
end

---The plugin manager's clone holds the server too.
---@return string
function M.command()
  local clone = vim.fn.fnamemodify(debug.getinfo(1, "S").source:sub(2), ":p:h:h:h:h:h")
  local has_server = vim.uv.fs_stat(vim.fs.joinpath(clone, "reflect_lsp")) ~= nil
  return "pipx install " .. (has_server and vim.fn.shellescape(clone) or "/path/to/clone")
end

return M
