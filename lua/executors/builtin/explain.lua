-- Executors.explain: what a submit would send.

---@type Executors, executors.Internal, tablelib
local _, internal, table = ...

local MOST_NAMES_SHOWN = 20
local LONGEST_SHOWN = 60

---@param value any
---@return string
local function show(value)
  local kind = type(value)
  if kind == "function" then
    local where = internal.where(value)
    return where and "the function at " .. where or "a C function"
  elseif kind == "string" then
    return #value > LONGEST_SHOWN and "a string of " .. #value .. " bytes" or '"' .. value .. '"'
  end
  return (kind == "table" or kind == "userdata") and "a " .. kind or tostring(value)
end

local Explanation = {}

---@return string
function Explanation:__tostring()
  local lines = { self.bytes .. " bytes" }
  local function section(title, items, most, describe)
    if #items > 0 then lines[#lines + 1] = title end
    for i, item in ipairs(items) do
      if i > most then
        lines[#lines + 1] = "  and " .. #items - most .. " more"
        break
      end
      lines[#lines + 1] = "  " .. item.path .. ": " .. describe(item)
    end
  end
  section("largest parts:", self.parts, #self.parts,
    function(part) return part.bytes .. " bytes" end)
  section("by name:", self.named, MOST_NAMES_SHOWN, function(item) return item.name end)
  section("globals and settings:", self.settings, MOST_NAMES_SHOWN,
    function(item) return show(item.value) end)
  section("stays behind:", self.staying, #self.staying, function(item) return item.reason end)
  section("cannot cross:", self.refused, #self.refused, function(item) return item.reason end)
  return table.concat(lines, "\n")
end

---@param a { path: string }
---@param b { path: string }
---@return boolean
local function byPath(a, b) return a.path < b.path end

---@param fn executors.Callable
---@param ... any
---@return executors.Explanation
local function explain(fn, ...)
  if not internal.isCallable(fn) then
    internal.refuse("bad argument #1 to 'explain' (function or callable table expected, got " ..
      type(fn) .. ")")
  end
  local report = internal.explain(fn, ...)
  for _, part in ipairs(report.parts) do part.value = nil end
  for _, list in ipairs { report.named, report.settings, report.staying, report.refused } do
    table.sort(list, byPath)
  end
  return setmetatable(report, Explanation)
end

return { explain = explain }
