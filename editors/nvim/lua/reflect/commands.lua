-- `:Reflect` and its subcommands.

local messages = require("reflect.messages")

local M = {}

---@alias reflect.Options vim.api.keyset.create_user_command.command_args

---@param client vim.lsp.Client
---@param command string
---@param argument table
---@param on_result? fun(result: table)
local function execute(client, command, argument, on_result)
  local params = { command = command, arguments = { argument } }
  client:request("workspace/executeCommand", params, function(err, result)
    if err then
      messages.say(err.message, "ERROR")
    elseif on_result then
      on_result(result)
    end
  end, 0)
end

---@return vim.lsp.Client?
local function attached()
  local client = vim.lsp.get_clients({ bufnr = 0, name = "reflect" })[1]
  if not client then
    messages.say("no server is attached to this buffer; see :checkhealth reflect", "WARN")
  end
  return client
end

---The command's lines, or without any an empty range at the cursor.
---@param options reflect.Options
---@param client vim.lsp.Client
---@return { uri: string, range: lsp.Range }
local function place(options, client)
  local start = vim.lsp.util.make_position_params(0, client.offset_encoding).position
  local finish = start
  if options.range > 0 then
    local width = vim.str_utfindex(vim.fn.getline(options.line2), client.offset_encoding)
    start, finish =
      { line = options.line1 - 1, character = 0 }, { line = options.line2 - 1, character = width }
  end
  return { uri = vim.uri_from_bufnr(0), range = { start = start, ["end"] = finish } }
end

---@param accepted boolean
local function decide(accepted)
  if not require("reflect.preview").decide(accepted) then
    messages.say("no revision is waiting", "WARN")
  end
end

---@param last_run string
local function show_log(last_run)
  local lines = vim.list_extend({ vim.trim(last_run), "", "Messages:" }, messages.entries(last_run))
  require("reflect.pane").open(lines, "%#Title#The last run, and messages%*   q closes", true)
end

---@type table<string, fun(options: reflect.Options, rest: string)>
local subcommands = {}

function subcommands.review(options)
  local client = attached()
  if client then
    local command = options.range > 0 and "reflect.reviewSelection" or "reflect.reviewFile"
    execute(client, command, place(options, client))
  end
end

function subcommands.refine(options, goal)
  local client = attached()
  if client then
    execute(client, "reflect.refine", vim.tbl_extend("error", place(options, client), { goal = goal }))
  end
end

function subcommands.changes(_, base)
  local client = attached()
  if client then
    require("reflect.review").renew()
    execute(client, "reflect.reviewChanges", { uri = vim.uri_from_bufnr(0), base = base })
  end
end

function subcommands.done()
  for _, client in ipairs(vim.lsp.get_clients({ name = "reflect" })) do
    execute(client, "reflect.endReview", vim.empty_dict())
  end
end

function subcommands.proof()
  local chosen = require("reflect.review").chosen()
  local proof = chosen and chosen.finding.proof
  if type(proof) ~= "table" then
    return messages.say("the quickfix list's current finding has no test", "WARN")
  elseif proof.uri then
    return vim.cmd.split(vim.fn.fnameescape(vim.uri_to_fname(proof.uri)))
  end
  local heading = ("%%#Title#%s%%*   q closes"):format((proof.path:gsub("%%", "%%%%")))
  local buffer = require("reflect.pane").open({ (proof.source:gsub("\r?\n$", "")) }, heading, true)
  vim.bo[buffer].filetype = vim.filetype.match({ filename = proof.path }) or ""
end

---@param dismissal { path: string, symbol: string, rule: string, message: string, reason: string }
---@return string
local function described(dismissal)
  local words = dismissal.message ~= "" and dismissal.message or dismissal.reason
  return vim.trim(("%s in %s, %s  %s"):format(dismissal.rule, dismissal.path, dismissal.symbol, words))
end

function subcommands.restore()
  local client, uri = attached(), vim.uri_from_bufnr(0)
  if not client then
    return
  end
  execute(client, "reflect.dismissals", { uri = uri }, function(result)
    if result.dismissals and #result.dismissals == 0 then
      messages.say("no finding of this project is dismissed")
    elseif result.dismissals then
      local options = { prompt = "Restore a dismissed finding", format_item = described }
      vim.ui.select(result.dismissals, options, function(chosen)
        if chosen then
          execute(client, "reflect.restore", { uri = uri, id = chosen.id })
        end
      end)
    end
  end)
end

function subcommands.install()
  require("reflect.install").run()
end

function subcommands.cancel()
  local clients = vim.lsp.get_clients({ name = "reflect" })
  local waiting, cancelled = #clients, 0
  for _, client in ipairs(clients) do
    execute(client, "reflect.cancel", vim.empty_dict(), function(result)
      waiting, cancelled = waiting - 1, cancelled + result.cancelled
      if waiting == 0 then
        messages.say(cancelled > 0 and "cancelled" or "nothing is running")
      end
    end)
  end
  if #clients == 0 then
    messages.say("nothing is running")
  end
end

function subcommands.log()
  local client = vim.lsp.get_clients({ bufnr = 0, name = "reflect" })[1]
    or vim.lsp.get_clients({ name = "reflect" })[1]
  if not client then
    return show_log("The server is not running.")
  end
  execute(client, "reflect.lastRun", vim.empty_dict(), function(result)
    show_log(result.text)
  end)
end

function subcommands.accept()
  decide(true)
end

function subcommands.discard()
  decide(false)
end

local NAMES = vim.tbl_keys(subcommands)
table.sort(NAMES)

---@param options reflect.Options
function M.run(options)
  local name, rest = options.args:match("^%s*(%S*)%s*(.-)%s*$")
  if not subcommands[name] then
    messages.say("use :Reflect " .. table.concat(NAMES, "|"), "WARN")
  elseif rest ~= "" and name ~= "refine" and name ~= "changes" then
    messages.say(name .. " takes no argument", "WARN")
  else
    subcommands[name](options, rest)
  end
end

---@param lead string
---@param line string up to the cursor
---@return string[]
function M.complete(lead, line)
  local is_first_word = line:match("^.-Ref%a*%s+(.*)$") == lead
  return vim.tbl_filter(function(name)
    return is_first_word and vim.startswith(name, lead)
  end, NAMES)
end

return M
