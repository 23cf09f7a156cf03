-- Checks a scenario, and turns it into the flat plan and the pools that a run needs.

require "executors"
local check = require "executors.lab.check"
local internal = require "executors.internal"
local limits = require "executors.lab.limits"
local load = require "executors.lab.load"
local text = require "executors.lab.text"

local scenario = {}

local MOST_POOLS = 32

---`duration`, `seed`, `streams`, `classes`, `namesClasses` and `cores` are read by src/lab.
---@class executors.lab.Plan
---@field duration number missing for a program with no load
---@field seed integer
---@field streams executors.lab.Stream[]
---@field classes { name: string?, field: string?, client: table, target: table? }[]
---@field namesClasses? boolean whether each class has results of its own
---@field limiters executors.lab.Limiter[]
---@field expectedTasks number without those of the streams whose arrivals a function gives
---@field warnings executors.lab.Warning[] about the load
---@field cores? integer
---@field task? function
---@field program? function
---@field traced? executors.lab.TracedPool
---@field [string] any

---@class executors.lab.Pool
---@field name string
---@field summary string
---@field field string where it stands in the scenario
---@field options table for newThreadPoolExecutor, or for the program
---@field settings table the options, checked and with their defaults; empty for a program
---@field view? executors.lab.View
---@field plan? executors.lab.Plan its own, if a sweep has varied the load for it

---@class executors.lab.Planning
---@field isOnlyReal? boolean nothing will be simulated
---@field onReading? fun(fraction: number)
---@field files? table what an earlier plan has read

---@param given executors.lab.Scenario
---@param planning? executors.lab.Planning
---@return executors.lab.Plan
function scenario.plan(given, planning)
  check.record(given, "", { "name", "duration", "seed", "load", "pools", "sweep", "program" })
  planning = planning or {}
  local plan = { seed = 1, streams = {}, classes = {}, limiters = {}, warnings = {},
    expectedTasks = 0,
    isOnlyReal = planning.isOnlyReal, files = planning.files or {},
    onReading = planning.onReading or function() end }
  if given.name ~= nil then check.string(given.name, "name", 200) end
  if given.seed ~= nil then plan.seed = check.integer(given.seed, "seed", 0, math.maxinteger) end
  if given.duration ~= nil then
    plan.duration = check.number(given.duration, "duration", 1e-3, load.LONGEST_RUN)
  end
  if given.program ~= nil then plan.program = check.callable(given.program, "program") end
  if given.load ~= nil or not plan.program then load.plan(plan, given.load) end
  return plan
end

---@param original table
---@return table
function scenario.copy(original)
  local copy = {}
  for key, value in pairs(original) do copy[key] = value end
  return copy
end

---Such as "core 2, max 8, queue 50, abort".
---@param settings table
---@param view? executors.lab.View
---@return string
function scenario.summary(settings, view)
  local capacity, handler = settings.queueCapacity, settings.handler
  local queue = capacity == 0 and "no queue" or capacity == math.huge and "unbounded queue"
    or ("queue %d"):format(capacity)
  view = view or {}
  return ("core %d, max %.0f, %s, %s"):format(settings.corePoolSize, settings.maximumPoolSize,
    queue, type(handler) == "string" and handler or "Lua handler")
    .. (settings.growFirst and ", grows first" or "")
    .. (view.maxConcurrent and (", %d at once"):format(view.maxConcurrent) or "")
    .. ((view.rate or math.huge) < math.huge and ", " .. text.number(view.rate) .. " a second"
      or "")
end

-- Such as "parsers 2, storers 4".
local function listOptions(options)
  local parts = {}
  for key, value in pairs(options) do
    if type(value) == "table" then value = value.capacity and "of " .. tostring(value.capacity) end
    if value ~= nil and type(value) ~= "function" then
      parts[#parts + 1] = ("%s %s"):format(key,
        type(value) == "number" and text.decimal("%.10g", value) or value)
    end
  end
  table.sort(parts)
  return #parts > 0 and text.valid(table.concat(parts, ", ")) or "no options"
end

---@param given table the options of newThreadPoolExecutor or of the program, and perhaps a `name`
---@param field string
---@param plan? executors.lab.Plan
---@return executors.lab.Pool
function scenario.pool(given, field, plan)
  if type(given) ~= "table" then check.refuse(field, "a table of pool options", given) end
  local pool = { field = field, options = scenario.copy(given), settings = {} }
  local name = given.name ~= nil and check.string(given.name, field .. ".name", 200)
  pool.options.name = nil
  if plan and plan.program then
    pool.summary = listOptions(pool.options)
  else
    pool.options.view = nil
    local ok, settings = pcall(internal.describe, pool.options)
    if not ok then
      local hint = given.capacity and "; a capacity goes in workQueue = { capacity = ... }" or ""
      check.fail(field, "%s%s", tostring(settings):gsub("^.-%.lua:%d+: ", ""), hint)
    end
    pool.view = given.view ~= nil and limits.check(given.view, field .. ".view") or nil
    pool.settings, pool.summary = settings, scenario.summary(settings, pool.view)
    name = name or given.threadFactory and given.threadFactory.name
  end
  pool.name = text.valid(name or pool.summary)
  return pool
end

---A program needs none.
---@param given executors.lab.Scenario
---@param plan executors.lab.Plan
---@return executors.lab.Pool[]
function scenario.pools(given, plan)
  local pools = {}
  local list = given.pools == nil and plan.program and { { name = "program" } } or given.pools
  if list == nil then
    check.fail("pools", "missing; list the pools to compare, or find a pool with a sweep")
  end
  for i, options in ipairs(check.list(list, "pools", MOST_POOLS)) do
    pools[i] = scenario.pool(options, ("pools[%d]"):format(i), plan)
  end
  return pools
end

---Seeds math.random for the scenario's functions. Closing the result gives the caller a sequence
---that follows from its own.
---@param plan executors.lab.Plan
---@return table
function scenario.seeded(plan)
  local resume = math.random(0)
  math.randomseed(plan.seed)
  return setmetatable({}, { __close = function() math.randomseed(resume) end })
end

return scenario
