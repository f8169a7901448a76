-- Work under way, in a corner of the screen. Neovim itself shows no `$/progress`.

local messages = require("reflect.messages")

local M = {}

---@type { client: integer, token: string|integer, title: string, message?: string }[]
local running = {}
---@type integer?
local window

---@return string[]
local function lines()
  running = vim.tbl_filter(function(work)
    local client = vim.lsp.get_client_by_id(work.client)
    return client ~= nil and not client:is_stopped()
  end, running)
  return vim.tbl_map(function(work)
    local text = (" reflect: %s%s"):format(work.title, work.message and ": " .. work.message or "")
    return messages.fitted(text, math.min(vim.o.columns - 2, 70), "…") .. " "
  end, vim.g.reflect_progress == false and {} or running)
end

function M.draw()
  -- No window can open or close while the command-line window is open.
  if vim.fn.getcmdwintype() ~= "" then
    vim.api.nvim_create_autocmd("CmdwinLeave", { once = true, callback = vim.schedule_wrap(M.draw) })
    return
  end
  if window and vim.api.nvim_win_is_valid(window) then
    vim.api.nvim_win_close(window, true)
  end
  window = nil
  local shown = lines()
  if #shown == 0 then
    return
  end
  local buffer = vim.api.nvim_create_buf(false, true)
  vim.bo[buffer].bufhidden = "wipe"
  vim.api.nvim_buf_set_lines(buffer, 0, -1, false, shown)
  window = vim.api.nvim_open_win(buffer, false, {
    relative = "editor",
    anchor = "SE",
    row = vim.o.lines - vim.o.cmdheight - 1,
    col = vim.o.columns,
    width = math.max(unpack(vim.tbl_map(vim.fn.strdisplaywidth, shown))),
    height = #shown,
    style = "minimal",
    border = "none",
    focusable = false,
    noautocmd = true,
  })
end

---@param client integer
---@param params lsp.ProgressParams
function M.update(client, params)
  local value = params.value --[[@as table]]
  if value.kind == "begin" then
    table.insert(running, { client = client, token = params.token, title = value.title })
  end
  for index, work in ipairs(running) do
    if work.token == params.token then
      work.message = value.message or work.message
      if value.kind == "end" then
        table.remove(running, index)
      end
      break
    end
  end
  M.draw()
end

return M
