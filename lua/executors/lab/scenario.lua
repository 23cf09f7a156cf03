-- Checks a scenario, and turns it into the flat plan and the pools that a run needs.

require "executors"
local check = require "executors.lab.check"
local internal = require "executors.internal"
local readRecording = require "executors.lab.recording"
local text = require "executors.lab.text"

local scenario = {}

local LONGEST_RUN = 30 * 86400
local LONGEST_SERVICE = 1e6
local HIGHEST_RATE = 1e9
local MOST_POOLS = 32
scenario.MOST_TASKS = 1000000000

---The fields are read by src/lab/workload.c.
---@class executors.lab.Plan
---@field duration number
---@field seed integer
---@field arrivals "poisson"|"constant"|"function"|"recorded"
---@field service "constant"|"exponential"|"lognormal"|"function"|"recorded"
---@field expectedTasks? number unknown when a function gives the arrivals
---@field cores? integer
---@field task? function
---@field [string] any

---@class executors.lab.Pool
---@field name string
---@field field string where it stands in the scenario
---@field options table for newThreadPoolExecutor
---@field settings table the options, checked and with their defaults

local function refuseBeside(load, reason, ...)
  for _, key in ipairs { ... } do
    if load[key] ~= nil then check.fail("load." .. key, "has no effect when %s", reason) end
  end
end

local function planBursts(plan, bursts)
  check.record(bursts, "load.bursts", { "every", "length", "rate" })
  plan.period = check.number(bursts.every, "load.bursts.every", 1e-6, LONGEST_RUN)
  plan.burstLength = check.number(bursts.length, "load.bursts.length", 1e-6, plan.period)
  plan.burstRate = check.number(bursts.rate, "load.bursts.rate", 1e-6, HIGHEST_RATE)
  local calm = plan.period - plan.burstLength
  local inBursts = plan.duration // plan.period * plan.burstLength
    + math.max(plan.duration % plan.period - calm, 0)
  plan.expectedTasks = plan.rate * (plan.duration - inBursts) + plan.burstRate * inBursts
end

local function planRate(plan, load)
  plan.arrivals = check.choice(load.arrivals == nil and "poisson" or load.arrivals,
    "load.arrivals", { "poisson", "constant" }, "a function")
  plan.rate = check.number(load.rate, "load.rate", load.bursts and 0 or 1e-6, HIGHEST_RATE)
  plan.expectedTasks = (plan.rate + 0.0) * plan.duration
  if load.bursts ~= nil then planBursts(plan, load.bursts) end
  if plan.expectedTasks > scenario.MOST_TASKS then
    check.fail("load.rate", "makes %.3g tasks in this duration; the limit is %d",
      plan.expectedTasks, scenario.MOST_TASKS)
  end
end

local function planRecording(plan, load)
  refuseBeside(load, "load.csv gives the arrivals", "rate", "arrivals", "bursts")
  local recording = readRecording(load.csv, load.service == nil)
  plan.arrivals, plan.arrivalTimes = "recorded", recording.arrivalTimes
  plan.service, plan.serviceTimes = "recorded", recording.serviceTimes
  if plan.duration then return end
  plan.expectedTasks = recording.count
  plan.duration = recording.span + math.max(recording.span / recording.count, 1e-3)
  if plan.duration > LONGEST_RUN then
    check.fail("load.csv", "the arrivals span %.0f days, and the limit is 30; if they are not in "
      .. "seconds, set load.csv.unit", plan.duration / 86400)
  end
end

local function planArrivals(plan, load)
  if load.csv ~= nil then return planRecording(plan, load) end
  if type(load.arrivals) ~= "function" then return planRate(plan, load) end
  refuseBeside(load, "load.arrivals is a function", "rate", "bursts")
  plan.arrivals, plan.nextGap = "function", load.arrivals
end

local function planDistribution(plan, service)
  check.record(service, "load.service", { "distribution", "mean", "stddev" })
  plan.service = check.choice(service.distribution, "load.service.distribution",
    { "constant", "exponential", "lognormal" })
  plan.mean = check.number(service.mean, "load.service.mean", 1e-9, LONGEST_SERVICE)
  if plan.service == "lognormal" then
    local stddev = check.number(service.stddev, "load.service.stddev", 0, LONGEST_SERVICE)
    plan.sigma = math.sqrt(math.log(1 + (stddev / plan.mean) ^ 2))
  elseif service.stddev ~= nil then
    check.fail("load.service.stddev", 'applies to the "lognormal" distribution only')
  end
end

local function planService(plan, service)
  if type(service) == "table" then
    planDistribution(plan, service)
  elseif type(service) == "function" then
    plan.service, plan.nextService = "function", service
  elseif type(service) == "number" then
    plan.service, plan.mean = "constant", check.number(service, "load.service", 0, LONGEST_SERVICE)
  else
    check.refuse("load.service", "seconds, { distribution, mean } or a function", service)
  end
end

local function planLoad(plan, load, real)
  check.record(load, "load", { "rate", "arrivals", "bursts", "csv", "service", "cores", "task" })
  if load.task ~= nil and type(load.task) ~= "function" then
    check.refuse("load.task", "a function", load.task)
  end
  plan.task = load.task
  if load.cores ~= nil then plan.cores = check.integer(load.cores, "load.cores", 1, 1000000) end
  planArrivals(plan, load)
  if load.service ~= nil or not (load.csv or load.task) then
    planService(plan, load.service)
  elseif not load.csv then
    if not real then check.fail("load.service", "needed to simulate, as load.task is not run") end
    planService(plan, 0)
  end
end

---@param given executors.lab.Scenario
---@param real? boolean
---@return executors.lab.Plan
function scenario.plan(given, real)
  check.record(given, "", { "name", "duration", "seed", "load", "pools", "sweep" })
  if given.name ~= nil then check.string(given.name, "name", 200) end
  local plan = { seed = 1 }
  if given.seed ~= nil then plan.seed = check.integer(given.seed, "seed", 0, math.maxinteger) end
  if given.duration ~= nil or not (type(given.load) == "table" and given.load.csv) then
    plan.duration = check.number(given.duration, "duration", 1e-3, LONGEST_RUN)
  end
  planLoad(plan, given.load, real)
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
---@return string
function scenario.summary(settings)
  local capacity, handler = settings.queueCapacity, settings.handler
  local queue = capacity == 0 and "no queue" or capacity == math.huge and "unbounded queue"
    or ("queue %d"):format(capacity)
  return ("core %d, max %.0f, %s, %s"):format(settings.corePoolSize, settings.maximumPoolSize,
    queue, type(handler) == "string" and handler or "Lua handler")
end

---@param given table newThreadPoolExecutor's options, and perhaps a `name`
---@param field string
---@return executors.lab.Pool
function scenario.pool(given, field)
  if type(given) ~= "table" then check.refuse(field, "a table of pool options", given) end
  local options = scenario.copy(given)
  options.name = nil
  local ok, settings = pcall(internal.describe, options)
  if not ok then check.fail(field, "%s", settings) end
  if given.name ~= nil then check.string(given.name, field .. ".name", 200) end
  local name = given.name or options.threadFactory and options.threadFactory.name
  name = text.valid(name or scenario.summary(settings))
  return { name = name, field = field, options = options, settings = settings }
end

---@param given executors.lab.Scenario
---@return executors.lab.Pool[]
function scenario.pools(given)
  local pools = {}
  for i, options in ipairs(check.list(given.pools, "pools", MOST_POOLS)) do
    pools[i] = scenario.pool(options, ("pools[%d]"):format(i))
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
