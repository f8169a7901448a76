-- Which buffers the server is told of: any file. What kind of file it is, the server decides by its name.

local M = {}

---What Neovim itself knows to be credentials, or git's own files.
local NEVER = { "env", "pem", "netrc", "authinfo", "git", "gitcommit", "gitrebase" }

---@param buffer integer
---@return boolean
function M.is_wanted(buffer)
  local name, options = vim.api.nvim_buf_get_name(buffer), vim.bo[buffer]
  local is_virtual = options.buftype ~= "" or name:find("^%a[%w+.-]+://") ~= nil
  return not (is_virtual or vim.fn.isdirectory(name) == 1 or vim.list_contains(NEVER, options.filetype))
end

---@param buffer integer
function M.attach_untyped(buffer)
  if not (vim.api.nvim_buf_is_loaded(buffer) and vim.bo[buffer].filetype == "") then
    return
  end
  -- Only Neovim's own starter hears this, and it starts only what is enabled for any filetype.
  pcall(vim.api.nvim_exec_autocmds, "FileType", { group = "nvim.lsp.enable", buffer = buffer, modeline = false })
end

return M
