-- A read-only window at the bottom, for a diff and the words about it.

local M = {}

---@param lines string[]
---@param heading string in the syntax of 'statusline'
---@param takes_focus boolean
---@return integer buffer which is wiped when its window closes
function M.open(lines, heading, takes_focus)
  local buffer = vim.api.nvim_create_buf(false, true)
  vim.api.nvim_buf_set_lines(buffer, 0, -1, false, vim.split(table.concat(lines, "\n"), "\r?\n"))
  vim.bo[buffer].bufhidden = "wipe"
  vim.bo[buffer].modifiable = false
  local window = vim.api.nvim_open_win(buffer, takes_focus, { split = "below", win = -1, style = "minimal" })
  vim.bo[buffer].filetype = "diff"
  local options = vim.wo[window][0]
  options.winbar, options.statusline = heading, " reflect"
  options.wrap, options.linebreak, options.breakindent, options.foldenable = true, true, true, false
  local needed = vim.api.nvim_win_text_height(window, {}).all + 1
  vim.api.nvim_win_set_height(window, math.min(needed, math.floor(vim.o.lines * 0.6)))
  vim.keymap.set("n", "q", "<Cmd>bwipeout<CR>", { buffer = buffer, nowait = true, desc = "Close" })
  return buffer
end

return M
