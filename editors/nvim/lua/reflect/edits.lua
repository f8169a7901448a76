-- The server's edits, made whole or not at all, and undone together.
-- Neovim's own handler checks the version of the first file only, and says yes to an edit that it refuses.

local messages = require("reflect.messages")

local M = {}

---@param buffer integer
---@return integer
local function position(buffer)
  return vim.fn.undotree(buffer).seq_cur
end

---@param buffer integer
---@param command string
local function run_in(buffer, command)
  vim.api.nvim_buf_call(buffer, function()
    vim.cmd(command)
  end)
end

---Else an undo would also take back what is being typed around the edit.
---@param buffer integer
local function end_undo_block(buffer)
  run_in(buffer, "let &l:undolevels = &l:undolevels")
end

---@param change lsp.TextDocumentEdit|lsp.CreateFile
---@return boolean
local function is_current(change)
  if change.kind == "create" then
    return vim.uv.fs_stat(vim.uri_to_fname(change.uri)) == nil
  end
  local buffer, version = vim.uri_to_bufnr(change.textDocument.uri), change.textDocument.version
  if type(version) == "number" then
    return vim.bo[buffer].modifiable and vim.lsp.util.buf_versions[buffer] <= version
  end
  -- The server took this file from the disk.
  return vim.bo[buffer].modifiable and not vim.bo[buffer].modified
end

---Neovim keeps an undo history for each buffer, so an undo or a redo in one is repeated in the others.
---@param buffers integer[]
local function undo_together(buffers)
  local applied, expected, is_applied = {}, {}, true
  for _, buffer in ipairs(buffers) do
    applied[buffer], expected[buffer] = position(buffer), position(buffer)
  end
  local function follow(event)
    local now = position(event.buf)
    if (is_applied and now >= applied[event.buf]) or (not is_applied and now ~= applied[event.buf]) then
      return
    end
    is_applied = not is_applied
    for _, other in ipairs(vim.tbl_filter(vim.api.nvim_buf_is_loaded, buffers)) do
      if other ~= event.buf and position(other) == expected[other] then
        run_in(other, is_applied and "silent undo " .. applied[other] or "silent undo")
      elseif other ~= event.buf then
        local name = vim.fs.basename(vim.api.nvim_buf_get_name(other))
        messages.say(name .. " was edited since, so its part of the revision is left to you", "WARN")
      end
      if other == event.buf or position(other) <= applied[other] then
        expected[other] = position(other)
      end
    end
  end
  for _, buffer in ipairs(buffers) do
    vim.api.nvim_create_autocmd("TextChanged", { buffer = buffer, callback = follow })
  end
end

---@param edit lsp.WorkspaceEdit
---@param encoding "utf-8"|"utf-16"|"utf-32"
---@return lsp.ApplyWorkspaceEditResult
function M.apply(edit, encoding)
  local changes, buffers = edit.documentChanges or {}, {}
  if not vim.iter(changes):all(is_current) then
    return { applied = false, failureReason = "a file changed meanwhile, or cannot be edited" }
  end
  for _, change in ipairs(changes) do
    if change.kind == "create" then
      vim.lsp.util.apply_workspace_edit({ documentChanges = { change } }, encoding)
    else
      local buffer = vim.uri_to_bufnr(change.textDocument.uri)
      vim.fn.bufload(buffer)
      vim.bo[buffer].buflisted = true
      end_undo_block(buffer)
      vim.lsp.util.apply_text_edits(change.edits, buffer, encoding)
      end_undo_block(buffer)
      table.insert(buffers, buffer)
    end
  end
  if #buffers > 1 then
    undo_together(buffers)
  end
  return { applied = true }
end

return M
