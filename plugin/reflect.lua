-- Neovim's plugin managers load a repository from its root, and the plugin is in editors/nvim.
local root = vim.fn.fnamemodify(debug.getinfo(1, "S").source:sub(2), ":p:h:h")
local plugin = root .. "/editors/nvim"

-- Second: behind the user's own folder, and ahead of the `after` folders that may override it.
local folders = vim.opt.runtimepath:get()
table.insert(folders, 2, plugin)
vim.opt.runtimepath = folders

dofile(plugin .. "/plugin/reflect.lua")
