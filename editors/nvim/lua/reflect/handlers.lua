-- What the server sends, and who deals with it. docs/protocol.md describes the `reflect/` messages.

local edits = require("reflect.edits")
local messages = require("reflect.messages")
local preview = require("reflect.preview")
local progress = require("reflect.progress")
local settings = require("reflect.settings")
local status = require("reflect.status")

local LEVELS = { "ERROR", "WARN", "INFO" }

local group = vim.api.nvim_create_augroup("reflect", {})

vim.api.nvim_create_autocmd({ "LspAttach", "LspDetach" }, {
  group = group,
  callback = function(event)
    local client = vim.lsp.get_client_by_id(event.data.client_id)
    if client and client.name == "reflect" and event.event == "LspDetach" then
      if preview.withdraw(vim.uri_from_bufnr(event.buf)) then
        messages.say("the server left this file, so its revision was not applied", "WARN")
      end
      status.forget(event.buf)
    end
    -- A client that detaches is still listed during the event.
    vim.schedule(function()
      settings.notice_tools()
      progress.draw()
    end)
  end,
})

vim.api.nvim_create_autocmd({ "VimResized", "TabEnter" }, { group = group, callback = progress.draw })

---@type table<string, lsp.Handler>
return {
  ["reflect/status"] = function(_, params)
    status.update(params)
  end,
  ["reflect/review"] = function(_, params, context)
    require("reflect.review").update(params, assert(vim.lsp.get_client_by_id(context.client_id)).offset_encoding)
  end,
  ["reflect/preview"] = function(_, params)
    return { accepted = preview.offer(params) }
  end,
  ["reflect/withdraw"] = function(_, params)
    preview.withdraw(params.uri)
  end,
  ["workspace/applyEdit"] = function(_, params, context)
    return edits.apply(params.edit, assert(vim.lsp.get_client_by_id(context.client_id)).offset_encoding)
  end,
  ["$/progress"] = function(err, params, context)
    progress.update(context.client_id, params)
    return vim.lsp.handlers["$/progress"](err, params, context)
  end,
  ["window/showMessage"] = function(_, params)
    messages.say((params.message:gsub("^reflect: ", "")), LEVELS[params.type] or "INFO")
  end,
  ["window/logMessage"] = function(_, params)
    messages.record(params.message)
  end,
  ["workspace/configuration"] = function(_, params, context)
    local chosen = settings.of(assert(vim.lsp.get_client_by_id(context.client_id)))
    return vim.tbl_map(function()
      return chosen
    end, params.items)
  end,
}
