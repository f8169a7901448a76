-- A branch's review as the quickfix list, which follows the server's list as findings are fixed.

local M = {}

local TYPES = { critical = "E", major = "W", minor = "I" }

---The quickfix list of each folder under review, by the folder's URI.
---@type table<string, integer>
local lists = {}

---@param file table
---@param place { cell?: integer, position: lsp.Position }
---@param text string
---@param encoding string
---@return vim.quickfix.entry
local function entry(file, place, text, encoding)
  local name, line = vim.uri_to_fname(file.uri), place.position.line + 1
  if type(place.cell) == "number" then
    return { filename = name, lnum = 1, text = ("Cell %d, line %d: %s"):format(place.cell, line, text) }
  end
  -- Only UTF-8 columns are bytes, and Neovim offers that encoding first.
  return { filename = name, lnum = line, col = encoding == "utf-8" and place.position.character + 1 or 1, text = text }
end

---Lines with no place are passed over by `:cnext`.
---@param review table
---@param encoding string
---@return vim.quickfix.entry[]
local function entries(review, encoding)
  local items, rest = {}, {}
  if type(review.summary) == "string" then
    table.insert(items, { text = review.summary })
  end
  for _, file in ipairs(review.files) do
    for _, finding in ipairs(file.findings) do
      local how = finding.grounding == "tool" and finding.rule or finding.grounding
      local item = entry(file, finding, ("%s (%s)"):format(finding.message, how), encoding)
      item.type, item.user_data = TYPES[finding.severity], { uri = file.uri, finding = finding }
      table.insert(items, item)
    end
    table.insert(rest, { text = ("%s: %s, %s"):format(file.path, file.state, file.detail) })
    for _, unit in ipairs(file.untested) do
      local name = type(unit.symbol) == "string" and unit.symbol or "this file"
      table.insert(rest, { text = ("%s:%d: no test reaches %s"):format(file.path, unit.position.line + 1, name) })
    end
  end
  if review.state == "done" and review.detail ~= "" then
    table.insert(rest, { text = "Incomplete: " .. review.detail })
  end
  return vim.list_extend(items, rest)
end

---@param review table
---@param encoding string
function M.update(review, encoding)
  local id = lists[review.uri]
  local list = id and vim.fn.getqflist({ id = id, idx = 0 }) or { id = 0 }
  if review.state == "ended" then
    lists[review.uri] = nil
    return list.id ~= 0 and vim.fn.setqflist({}, "r", { id = id, items = {} })
  end
  local step = review.state == "reviewing" and (" (%s…)"):format(review.detail) or ""
  local what = { title = ("reflect: changes since %s%s"):format(review.base, step), items = entries(review, encoding) }
  if list.id ~= 0 then
    vim.fn.setqflist({}, "r", vim.tbl_extend("error", what, { id = id, idx = math.max(list.idx, 1) }))
  elseif not id then
    vim.fn.setqflist({}, " ", what)
    lists[review.uri] = vim.fn.getqflist({ id = 0 }).id
  end
end

---Makes the next update of each folder a new list, on top of any that the user has made since.
function M.renew()
  local current = vim.fn.getqflist({ id = 0 }).id
  for uri, id in pairs(lists) do
    lists[uri] = id == current and id or nil
  end
end

---The finding under the cursor in the quickfix window, or else the list's current one.
---@return { uri: string, finding: table }?
function M.chosen()
  local items = vim.fn.getqflist()
  local index = vim.fn.getqflist({ idx = 0 }).idx
  if vim.fn.win_gettype() == "quickfix" then
    index = vim.fn.line(".")
  elseif index == 1 and items[1].valid == 0 then
    -- A new list starts on its summary, which `:cfirst` passes over too.
    index = 2
  end
  local data = items[index] and items[index].user_data
  return type(data) == "table" and data.finding and data or nil
end

return M
