-- The user's settings, and which of the server's tools they already run as language servers.

local M = {}

local TOOLS = { ruff = "ruff", ruff_lsp = "ruff", ty = "ty", gopls = "gopls", ts_ls = "tsc", tsgo = "tsc", vtsls = "tsc" }

---What each server was last told of the running tools.
---@type table<integer, string[]>
local told = {}

---@param client vim.lsp.Client
---@return string[] tools whose own server shares a buffer with this one
function M.running_tools(client)
  local found = {}
  for buffer in pairs(client.attached_buffers) do
    for _, other in ipairs(vim.lsp.get_clients({ bufnr = buffer })) do
      if TOOLS[other.name] and not other:is_stopped() then
        found[TOOLS[other.name]] = true
      end
    end
  end
  local tools = vim.tbl_keys(found)
  table.sort(tools)
  return tools
end

---@param client vim.lsp.Client
---@return table
function M.of(client)
  local chosen = vim.deepcopy(client.settings.reflect or vim.empty_dict()) --[[@as table]]
  local tools = M.running_tools(client)
  told[client.id] = tools
  local has_chosen = chosen.evidenceOnly or chosen.evidence_only or chosen["evidence-only"]
  if #tools > 0 and not has_chosen then
    chosen.evidenceOnly = tools
  end
  return chosen
end

function M.notice_tools()
  for _, client in ipairs(vim.lsp.get_clients({ name = "reflect" })) do
    if told[client.id] and not vim.deep_equal(told[client.id], M.running_tools(client)) then
      -- The server answers this by asking for the settings.
      client:notify("workspace/didChangeConfiguration", { settings = vim.empty_dict() })
    end
  end
end

return M
