local M = {}

---For a status line: "reflect: 2 findings · gpt-6.2-sol · 48K tokens today", or "" where no server is attached.
---@param buffer? integer the current one by default
---@return string
function M.status(buffer)
  return require("reflect.status").text(buffer or 0)
end

return M
