-- Finds the cheapest pool that meets a target. Candidates are tried from the cheapest up and none
-- is skipped, because a larger queue or core size can make a pool worse as well as better.

local check = require "executors.lab.check"
local scenario = require "executors.lab.scenario"
local snippets = require "executors.lab.snippets"
local target = require "executors.lab.target"
local trial = require "executors.lab.trial"
local virtual = require "executors.lab.virtual"

local MOST_CANDIDATES = 20000
local MOST_TASKS = 1e10 -- over all candidates
local LARGEST = 100000000

local function steppedRange(given, field, least)
  check.record(given, field, { "from", "to", "step" })
  local from = check.integer(given.from, field .. ".from", least, LARGEST)
  local to = check.integer(given.to, field .. ".to", from, LARGEST)
  local step = given.step == nil and 1 or check.integer(given.step, field .. ".step", 1, LARGEST)
  if (to - from) // step >= MOST_CANDIDATES then
    check.fail(field, "more than the limit of %d values; use a larger step", MOST_CANDIDATES)
  end
  local values = {}
  for value = from, to, step do values[#values + 1] = value end
  return values
end

local function range(sweep, key, least)
  local given, field = sweep[key], "sweep." .. key
  if type(given) == "table" and given[1] == nil then return steppedRange(given, field, least) end
  if type(given) ~= "table" and type(given) ~= "number" then
    check.refuse(field, "a number, a list or { from, to, step }", given)
  end
  local values = {}
  for i, value in ipairs(check.list(type(given) == "table" and given or { given }, field,
    MOST_CANDIDATES)) do
    local unbounded = key == "capacity" and value == math.huge
    values[i] = unbounded and value or check.integer(value, field, least, LARGEST)
  end
  return values
end

local function isCheaper(a, b)
  if a.max ~= b.max then return a.max < b.max end
  if a.core ~= b.core then return a.core < b.core end
  return a.capacity < b.capacity
end

local function listCandidates(sweep, base)
  local cores = range(sweep, "corePoolSize", 0)
  local maxima = sweep.maximumPoolSize ~= nil and range(sweep, "maximumPoolSize", 1)
  local capacities = sweep.capacity ~= nil and range(sweep, "capacity", 0)
    or { base.settings.queueCapacity }
  local combinations = #cores * (maxima and #maxima or 1) * #capacities
  if combinations > MOST_CANDIDATES then
    check.fail("sweep", "%d combinations, and the limit is %d; use larger steps", combinations,
      MOST_CANDIDATES)
  end
  local candidates = {}
  for _, core in ipairs(cores) do
    for _, max in ipairs(maxima or { math.max(core, 1) }) do
      for _, capacity in ipairs(core <= max and capacities or {}) do
        candidates[#candidates + 1] = { core = core, max = max, capacity = capacity }
      end
    end
  end
  if #candidates == 0 then check.fail("sweep.maximumPoolSize", "is always below corePoolSize") end
  table.sort(candidates, isCheaper)
  return candidates
end

local function basePool(sweep)
  if sweep.pool ~= nil and type(sweep.pool) ~= "table" then
    check.refuse("sweep.pool", "a table of pool options", sweep.pool)
  end
  local options = scenario.copy(sweep.pool or {})
  for _, key in ipairs { "corePoolSize", "maximumPoolSize" } do
    if options[key] ~= nil then check.fail("sweep.pool." .. key, "give it as sweep.%s", key) end
  end
  options.corePoolSize = 1
  local queue = options.workQueue == "array" and { type = "array" } or options.workQueue
  if sweep.capacity ~= nil and type(queue) == "table" and queue.type ~= "synchronous" then
    options.workQueue = scenario.copy(queue)
    options.workQueue.capacity = 1
  end
  return scenario.pool(options, "sweep.pool")
end

local function queueOf(base, capacity)
  if capacity == 0 then return "synchronous" end
  local kind, bound = base.settings.queueType, capacity < math.huge and capacity or nil
  if kind == "synchronous" or kind == "array" and not bound then kind = "linked" end
  return { type = kind, capacity = bound, priority = base.settings.priority }
end

local function poolOf(base, candidate)
  local options = scenario.copy(base.options)
  options.corePoolSize, options.maximumPoolSize = candidate.core, candidate.max
  options.workQueue = queueOf(base, candidate.capacity)
  return scenario.pool(options, "sweep.pool")
end

-- Of many candidates near the target, one will meet it by luck on a single seed.
local function judge(plan, pool, limits, seeds, progress)
  local reseeded, first = scenario.copy(plan), nil
  for offset = 0, seeds - 1 do
    reseeded.seed = plan.seed + offset
    local result = trial.one(virtual, reseeded, pool, progress)
    local distance, reason = target.miss(limits, result)
    first = first or result
    if distance > 0 then
      if offset > 0 then reason = ("%s with seed %d"):format(reason, reseeded.seed) end
      return { pool = pool, result = first, distance = distance, reason = reason }
    end
  end
  return { pool = pool, result = first, distance = 0 }
end

local function refuseIfEndless(tasks, candidates)
  if tasks * #candidates > MOST_TASKS then
    check.fail("sweep", "%d candidates of %.0f tasks each pass the limit of %.0f tasks in all; "
      .. "use larger steps or a shorter duration", #candidates, tasks, MOST_TASKS)
  end
end

---@param plan executors.lab.Plan
---@param sweep executors.lab.Sweep
---@param progress? fun(fraction: number)
---@return executors.lab.Finding
return function(plan, sweep, progress)
  check.record(sweep, "sweep",
    { "corePoolSize", "maximumPoolSize", "capacity", "pool", "target", "seeds" })
  local limits, base = target.limits(sweep.target), basePool(sweep)
  local seeds = sweep.seeds == nil and 3 or check.integer(sweep.seeds, "sweep.seeds", 1, 100)
  local candidates = listCandidates(sweep, base)
  refuseIfEndless(plan.expectedTasks or 0, candidates)
  local best, tried
  for i, candidate in ipairs(candidates) do
    local report = progress and function() progress((i - 1) / #candidates) end
    local verdict = judge(plan, poolOf(base, candidate), limits, seeds, report)
    if not best or verdict.distance < best.distance then best = verdict end
    tried = i
    if verdict.distance == 0 then break end
    refuseIfEndless(verdict.result.submitted, candidates)
    if report then report() end
  end
  local met = best.distance == 0
  return {
    met = met, target = target.describe(limits), miss = best.reason,
    candidates = #candidates, tried = tried, options = best.pool.options, result = best.result,
    lua = met and snippets.lua(best.pool) or nil, java = met and snippets.java(best.pool) or nil,
  }
end
