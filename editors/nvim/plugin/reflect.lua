if vim.g.loaded_reflect then
  return
end
vim.g.loaded_reflect = true

if vim.fn.has("nvim-0.11") == 0 then
  vim.notify("reflect: the plugin needs Neovim 0.11 or later", vim.log.levels.ERROR)
  return
end

vim.api.nvim_create_user_command("Reflect", function(options)
  require("reflect.commands").run(options)
end, {
  desc = "Review or refine code",
  nargs = "*",
  range = true,
  complete = function(lead, line, column)
    return require("reflect.commands").complete(lead, line:sub(1, column))
  end,
})

if vim.g.reflect_enable == false then
  return
end

vim.lsp.enable("reflect")

local group = vim.api.nvim_create_augroup("reflect.attaching", {})

-- Neovim starts servers when a buffer gets its filetype, which a template of an unknown kind never does.
vim.api.nvim_create_autocmd({ "BufReadPost", "BufWritePost" }, {
  group = group,
  callback = vim.schedule_wrap(function(event)
    require("reflect.attaching").attach_untyped(event.buf)
  end),
})

-- Neovim passes over a server that is not installed without a word.
vim.api.nvim_create_autocmd("FileType", {
  group = group,
  callback = function(event)
    if not require("reflect.attaching").is_wanted(event.buf) then
      return false
    elseif require("reflect.install").is_missing() then
      require("reflect.messages").say("the server is not installed; :Reflect install does it", "WARN")
    end
    return true
  end,
})
