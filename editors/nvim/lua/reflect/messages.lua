-- Telling the user things without stopping their typing, and the log that keeps the whole text.

local M = {}

local MOST_KEPT = 200
local MORE = "… (:Reflect log)"

---@type { time: string, text: string }[]
local log = {}

---@param text string
function M.record(text)
  -- The server both logs and shows a failure.
  if #log > 0 and log[#log].text == text then
    table.remove(log)
  end
  table.insert(log, { time = os.date("%H:%M:%S"), text = text })
  if #log > MOST_KEPT then
    table.remove(log, 1)
  end
end

---@param except string an entry that the caller shows itself
---@return string[]
function M.entries(except)
  local entries = {}
  for _, entry in ipairs(log) do
    if entry.text ~= except then
      table.insert(entries, entry.time .. " " .. entry.text)
    end
  end
  return entries
end

---@param text string
---@param width integer in screen cells
---@param ending string
---@return string
function M.fitted(text, width, ending)
  text = text:gsub("%s+", " ")
  if vim.fn.strdisplaywidth(text) <= width then
    return text
  end
  local room = math.max(width - vim.fn.strdisplaywidth(ending), 0)
  text = vim.fn.strcharpart(text, 0, room)
  while vim.fn.strdisplaywidth(text) > room do
    text = vim.fn.strcharpart(text, 0, vim.fn.strchars(text) - 1)
  end
  return text .. ending
end

---@param text string
---@param level? "INFO"|"WARN"|"ERROR"
function M.say(text, level)
  M.record(text)
  text = "reflect: " .. text
  -- Neovim's own `notify` stops at "Press ENTER" for a long line, or for a second one before a redraw.
  local is_builtin = debug.getinfo(vim.notify, "S").source:find("vim/[_%w/]*editor") ~= nil
  vim.schedule(function()
    if is_builtin and #vim.api.nvim_list_uis() > 0 then
      text = M.fitted(text, vim.v.echospace, MORE)
      vim.cmd.redraw()
    end
    vim.notify(text, vim.log.levels[level or "INFO"])
  end)
end

return M
