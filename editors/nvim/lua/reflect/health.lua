-- `:checkhealth reflect`.

local install = require("reflect.install")

local M = {}

local function check_program()
  vim.health.start("Server")
  local program = install.program()
  if not program then
    return vim.health.info("`cmd` is a function, so the program is not checked")
  end
  if install.is_missing() then
    return vim.health.error(program .. " is not installed, or not on PATH", {
      "Run :Reflect install, or: " .. install.command(),
      "Or name it: vim.lsp.config('reflect', { cmd = { '/path/to/reflect-lsp', 'serve' } })",
    })
  end
  local command = vim.tbl_filter(function(word)
    return word ~= "serve" and word ~= "--stdio"
  end, vim.lsp.config.reflect.cmd --[[@as string[] ]])
  local result = vim.system(vim.list_extend(command, { "--version" }), { text = true }):wait(20000)
  if result.code == 0 then
    vim.health.ok(("%s (%s)"):format(vim.trim(result.stdout), vim.fn.exepath(program)))
  else
    vim.health.error(("%s does not run: %s"):format(program, result.stderr), "Run: " .. install.command())
  end
end

---@param client vim.lsp.Client
local function check_client(client)
  vim.health.start("Project " .. (client.root_dir and vim.fn.fnamemodify(client.root_dir, ":~") or "(none)"))
  local latest
  for buffer in pairs(client.attached_buffers) do
    local status = vim.b[buffer].reflect_status
    if status then
      local name = vim.fn.fnamemodify(vim.api.nvim_buf_get_name(buffer), ":~:.")
      local report = status.state == "failed" and vim.health.error or vim.health.ok
      report(vim.trim(("%s: %s %s"):format(name, status.state, status.detail)))
      latest = status
    end
  end
  if latest then
    local has_model = type(latest.model) == "string"
    vim.health.info(has_model and "Model: " .. latest.model or "No model is in use, so only the tools review")
    vim.health.info(latest.run and "Code may be run" or "No code is run; `runFolders` allows it")
  end
  for _, tool in ipairs(require("reflect.settings").running_tools(client)) do
    vim.health.info(tool .. " runs as a server of its own; see :help reflect-duplicates")
  end
end

function M.check()
  if vim.fn.has("nvim-0.11") == 0 then
    return vim.health.error("The plugin needs Neovim 0.11 or later")
  end
  check_program()
  local clients = vim.lsp.get_clients({ name = "reflect" })
  if #clients == 0 then
    vim.health.info("The server is not running. It starts with the first file that it reviews, if it is enabled")
  end
  vim.iter(clients):each(check_client)
  vim.health.info("`reflect-lsp doctor`, in a project, checks the endpoint, the tools and the sandbox")
end

return M
