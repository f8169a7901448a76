-- How each buffer's review stands, kept in `b:reflect_status` as the server sent it.

local M = {}

---@param buffer integer
---@param status table?
local function set(buffer, status)
  vim.b[buffer].reflect_status = status
  vim.api.nvim_exec_autocmds("User", { pattern = "ReflectStatus", data = { buffer = buffer } })
  vim.cmd.redrawstatus({ bang = true })
end

---@param status table
function M.update(status)
  -- `vim.uri_to_bufnr` would make a new buffer for one that was wiped meanwhile.
  for _, buffer in ipairs(vim.api.nvim_list_bufs()) do
    if vim.api.nvim_buf_is_loaded(buffer) and vim.uri_from_bufnr(buffer) == status.uri then
      set(buffer, status)
    end
  end
end

---@param buffer integer
function M.forget(buffer)
  set(buffer, nil)
end

---@param status table
---@return string
local function summary(status)
  local words = {}
  if status.state ~= "findings" then
    table.insert(words, status.state == "stale" and "edited" or status.state)
  end
  if status.findings > 0 and status.state ~= "reviewing" then
    table.insert(words, ("%d finding%s"):format(status.findings, status.findings == 1 and "" or "s"))
  end
  if (status.elsewhere or 0) > 0 and status.state ~= "reviewing" then
    table.insert(words, ("%d in other files"):format(status.elsewhere))
  end
  return table.concat(words, ", ")
end

---@param buffer integer
---@return string
function M.text(buffer)
  local status = vim.b[buffer].reflect_status
  if not status then
    return ""
  end
  local parts = { "reflect: " .. summary(status) }
  if status.ran and status.ran ~= "" then
    table.insert(parts, status.ran)
  end
  if type(status.model) == "string" and status.state ~= "skipped" then
    local today = status.today
    local tokens = today.tokens < 1000 and today.tokens or ("%.0fK"):format(today.tokens / 1000)
    local cost = today.cost > 0 and (", cost %.2f"):format(today.cost) or ""
    vim.list_extend(parts, { status.model, ("%s tokens%s today"):format(tokens, cost) })
  end
  return table.concat(parts, " · ")
end

return M
