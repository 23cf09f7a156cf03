-- Executors.dump: the running and suspended tasks, and their report.

---@type Executors, executors.Internal, tablelib
local _, internal, table = ...

---@param name string?
---@return string
local function titleOf(name) return name and "'" .. name .. "'" or "a task" end

---It joins its text without the string library, which a worker may lack.
---@param task executors.DumpedTask
---@return string
local function describe(task)
  local age = (task.age * 1000 + 0.5) // 1 / 1000
  local line = titleOf(task.name) .. " on " .. task.thread .. ", " .. age .. " s old: " ..
    task.state
  if task.waitsFor then
    local name = task.waitsFor:getName()
    line = line .. " for " .. (name and titleOf(name) or tostring(task.waitsFor))
  end
  return task.traceback and line .. "\n" .. task.traceback or line
end

local Dump = {}

---@param tasks executors.DumpedTask[]
---@return string
function Dump.__tostring(tasks)
  local parts = {}
  for i, task in ipairs(tasks) do parts[i] = describe(task) end
  return #parts > 0 and table.concat(parts, "\n\n") or "no task is running"
end

---@return executors.DumpedTask[]
local function dump() return setmetatable(internal.runningTasks(), Dump) end

return { dump = dump }
