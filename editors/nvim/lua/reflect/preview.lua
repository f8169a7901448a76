-- A revision as a diff with its checks, to accept or discard. The server makes the edit, not this.

local pane = require("reflect.pane")

local M = {}

local HEADING = "%%#Title#Revision of %s%%*   %%#Added#:Reflect accept%%*  or  %%#Removed#:Reflect discard"

---@alias reflect.Preview { uri: string, title: string, details: string[], diff: string, files?: { uri: string }[] }

---@class reflect.Offer
---@field uri string
---@field buffer? integer
---@field thread thread the request's handler, which waits for the answer

---@type reflect.Offer[]
local offers = {}

---Only an offer's first answer counts.
---@param offer reflect.Offer
---@param accepted boolean
local function answer(offer, accepted)
  if not vim.list_contains(offers, offer) then
    return
  end
  offers = vim.tbl_filter(function(other)
    return other ~= offer
  end, offers)
  vim.schedule(function()
    if offer.buffer then
      pcall(vim.api.nvim_buf_delete, offer.buffer, { force = true })
    end
    coroutine.resume(offer.thread, accepted)
  end)
end

---@param offer reflect.Offer
---@param preview reflect.Preview
local function show(offer, preview)
  if not vim.list_contains(offers, offer) then
    return
  end
  if vim.fn.getcmdwintype() ~= "" then
    local again = vim.schedule_wrap(function()
      show(offer, preview)
    end)
    vim.api.nvim_create_autocmd("CmdwinLeave", { once = true, callback = again })
    return
  end
  local lines = vim.list_extend({ preview.title }, preview.details)
  local names = vim.tbl_map(function(file)
    return vim.fs.basename(vim.uri_to_fname(file.uri))
  end, preview.files or { preview })
  -- The heading names the file, so only a diff of several needs its own headers.
  local diff = #names > 1 and preview.diff or preview.diff:gsub("^%-%-%- .-\n%+%+%+ .-\n", "")
  vim.list_extend(lines, { "", (diff:gsub("\r?\n$", "")) })
  local name = table.concat(names, ", "):gsub("%%", "%%%%")
  -- The cursor stays where it is: a key that was meant for the code must not answer.
  offer.buffer = pane.open(lines, HEADING:format(name), false)
  vim.keymap.set("n", "<CR>", function()
    answer(offer, true)
  end, { buffer = offer.buffer, desc = "Accept the revision" })
  vim.api.nvim_create_autocmd("BufWipeout", {
    buffer = offer.buffer,
    callback = function()
      answer(offer, false)
    end,
  })
end

---Waits for the user. Neovim runs the handler of a server's request as a coroutine.
---@param preview reflect.Preview
---@return boolean accepted
function M.offer(preview)
  local offer = { uri = preview.uri, thread = coroutine.running() }
  table.insert(offers, offer)
  show(offer, preview)
  return coroutine.yield()
end

---Answers the offer that the cursor is in or about, or else the newest.
---@param accepted boolean
---@return boolean found
function M.decide(accepted)
  local buffer = vim.api.nvim_get_current_buf()
  local offer = vim.iter(offers):find(function(offer)
    return offer.buffer == buffer or offer.uri == vim.uri_from_bufnr(buffer)
  end) or offers[#offers]
  if offer then
    answer(offer, accepted)
  end
  return offer ~= nil
end

---@param uri string
---@return boolean found
function M.withdraw(uri)
  local withdrawn = vim.tbl_filter(function(offer)
    return offer.uri == uri
  end, offers)
  for _, offer in ipairs(withdrawn) do
    answer(offer, false)
  end
  return #withdrawn > 0
end

return M
