-- Neovim's plugin managers load a repository from its root, and the plugin is in editors/nvim.
local root = vim.fs.dirname(vim.fs.dirname(debug.getinfo(1, "S").source:sub(2)))
local plugin = vim.fs.joinpath(root, "editors", "nvim")
vim.opt.runtimepath:append(plugin)
dofile(vim.fs.joinpath(plugin, "plugin", "reflect.lua"))
