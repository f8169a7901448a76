-- Whether the server is installed, and installing it.

local messages = require("reflect.messages")

local M = {}

local IS_WINDOWS = vim.fn.has("win32") == 1
local ENVIRONMENT = vim.fs.joinpath(vim.fn.stdpath("data") --[[@as string]], "reflect-lsp")
local PYTHONS = { "python3", "python", "python3.14", "python3.13", "python3.12", "python3.11" }

---@param name string
---@return string
local function installed(name)
  return vim.fs.joinpath(ENVIRONMENT, IS_WINDOWS and "Scripts" or "bin", name)
end

---The plugin manager's clone holds the server too.
---@return string?
local function clone()
  local folder = vim.fn.fnamemodify(debug.getinfo(1, "S").source:sub(2), ":p:h:h:h:h:h")
  return vim.uv.fs_stat(vim.fs.joinpath(folder, "reflect_lsp")) and folder or nil
end

---Windows would look in the working directory first, where a repository can put a program of that name.
---@param name string
---@return string?
local function on_path(name)
  for folder in vim.gsplit(vim.env.PATH or "", IS_WINDOWS and ";" or ":") do
    local program = vim.fs.joinpath(folder, name)
    if vim.fn.isabsolutepath(folder) == 1 and vim.fn.executable(program) == 1 then
      return vim.fn.exepath(program)
    end
  end
end

---@param python string
---@return boolean
local function is_recent(python)
  local check = "import sys; sys.exit(sys.version_info < (3, 11))"
  return vim.system({ python, "-I", "-c", check }):wait().code == 0
end

---@param commands string[][]
---@param on_success fun()
local function run_each(commands, on_success)
  if #commands == 0 then
    return on_success()
  end
  local on_exit = vim.schedule_wrap(function(result)
    if result.code == 0 then
      return run_each(vim.list_slice(commands, 2), on_success)
    end
    local output = vim.trim(result.stdout .. result.stderr)
    messages.record(output)
    messages.say(output:match("[^\n]*$") .. ". The server was not installed", "ERROR")
  end)
  vim.system(commands[1], { text = true }, on_exit)
end

---The one on PATH, or else the one that `:Reflect install` made.
---@return string
function M.usual_program()
  local is_ours = IS_WINDOWS or vim.fn.executable(installed("reflect-lsp")) == 1
  return on_path("reflect-lsp") or is_ours and installed("reflect-lsp") or "reflect-lsp"
end

---@return string? program nil when the user starts the server with a function
function M.program()
  local command = vim.lsp.config.reflect.cmd
  return type(command) == "table" and command[1] or nil
end

---@return boolean
function M.is_missing()
  local program = M.program()
  return program ~= nil and vim.fn.executable(program) == 0
end

---@return string
function M.command()
  return "pipx install " .. (clone() and vim.fn.shellescape(clone()) or "/path/to/clone")
end

---Installs the clone's server into an environment of its own, and starts it.
function M.run()
  local python = vim.iter(PYTHONS):map(on_path):find(is_recent)
  if not clone() then
    return messages.say("this copy of the plugin holds no server; run: " .. M.command(), "ERROR")
  elseif not python then
    return messages.say("the server needs Python 3.11 or later, and none is on PATH", "ERROR")
  end
  messages.say("installing the server into " .. ENVIRONMENT)
  run_each({
    { python, "-I", "-m", "venv", ENVIRONMENT },
    { installed("python"), "-I", "-m", "pip", "install", "--quiet", clone() },
  }, function()
    if M.is_missing() then
      vim.lsp.config("reflect", { cmd = { installed("reflect-lsp"), "serve" } })
    end
    vim.lsp.enable("reflect")
    messages.say("the server is installed")
  end)
end

return M
