-- Finds the cheapest pool that meets a target. Candidates are tried from the cheapest up and none
-- is skipped, because a larger queue or core size can make a pool worse as well as better.

local check = require "executors.lab.check"
local program = require "executors.lab.program"
local scenario = require "executors.lab.scenario"
local snippets = require "executors.lab.snippets"
local target = require "executors.lab.target"
local trial = require "executors.lab.trial"
local variations = require "executors.lab.variations"

local MOST_CANDIDATES = 20000
local MOST_TASKS = 1e10 -- over all candidates
local MOST_PROGRAM_TASKS = 1e8
local LARGEST = 100000000

local sweeping = {}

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
  for _, key in ipairs { "cost", "max", "core", "capacity", "order" } do
    if a[key] ~= b[key] then return a[key] < b[key] end
  end
  return false
end

-- Each path of `vary` with its values, in the order of the alphabet.
local function variedPaths(sweep)
  local paths = {}
  if sweep.vary ~= nil and type(sweep.vary) ~= "table" then
    check.refuse("sweep.vary", "a table from paths to values", sweep.vary)
  end
  for path, given in pairs(sweep.vary or {}) do
    local field = ("sweep.vary[%q]"):format(tostring(path))
    local isRange = type(given) == "table" and given.from ~= nil
    paths[#paths + 1] = { path = check.string(path, field, 500), field = field,
      values = isRange and steppedRange(given, field, 0)
        or check.list(given, field, MOST_CANDIDATES) }
  end
  table.sort(paths, function(a, b) return a.path < b.path end)
  return paths
end

-- A program may leave the sizes out. `false` then stands for each.
local function listCandidates(given, plan, base)
  local sweep = given.sweep
  local hasSizes = not plan.program or sweep.corePoolSize ~= nil or sweep.vary == nil
  if not hasSizes then
    check.absent(sweep, "sweep", "there is no sweep.corePoolSize", { "maximumPoolSize" })
  end
  local cores = hasSizes and range(sweep, "corePoolSize", 0) or { false }
  local maxima = sweep.maximumPoolSize ~= nil and range(sweep, "maximumPoolSize", 1)
  local capacities = sweep.capacity ~= nil and range(sweep, "capacity", 0)
    or { not plan.program and base.settings.queueCapacity }
  local paths = variedPaths(sweep)
  local combinations = (#cores + 0.0) * (maxima and #maxima or 1) * #capacities
  for _, path in ipairs(paths) do combinations = combinations * #path.values end
  if combinations > MOST_CANDIDATES then
    check.fail("sweep", "%.0f combinations, and the limit is %d; use larger steps", combinations,
      MOST_CANDIDATES)
  end
  local candidates = {}
  for order, variation in ipairs(variations(given, plan, paths)) do
    for _, core in ipairs(cores) do
      for _, max in ipairs(maxima or { core and math.max(core, 1) }) do
        for _, capacity in ipairs((not core or core <= max) and capacities or {}) do
          candidates[#candidates + 1] =
            { core = core, max = max, capacity = capacity, order = order, variation = variation }
        end
      end
    end
  end
  if #candidates == 0 then check.fail("sweep.maximumPoolSize", "is always below corePoolSize") end
  return candidates
end

-- The options that the candidates share, with sizes that make them valid.
local function basePool(sweep, shared, plan)
  if shared ~= nil and type(shared) ~= "table" then
    check.refuse("sweep.pool", "a table of pool options", shared)
  end
  local options = scenario.copy(shared or {})
  for _, key in ipairs(sweep.corePoolSize and { "corePoolSize", "maximumPoolSize" } or {}) do
    if options[key] ~= nil then check.fail("sweep.pool." .. key, "give it as sweep.%s", key) end
  end
  if plan.program then options = { workQueue = options.workQueue } end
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

local function poolOf(sweep, candidate)
  local variation = candidate.variation
  local options, plan = scenario.copy(variation.pool or {}), variation.plan
  if candidate.core then
    options.corePoolSize, options.maximumPoolSize = candidate.core, candidate.max
  end
  if candidate.capacity then
    variation.base = variation.base or basePool(sweep, variation.pool, plan)
    local capacity = sweep.capacity ~= nil and candidate.capacity
      or variation.base.settings.queueCapacity
    options.workQueue = queueOf(variation.base, capacity)
  end
  local pool = scenario.pool(options, "sweep.pool", plan)
  pool.plan, pool.summary = plan, pool.summary .. variation.summary
  return pool
end

-- Of many candidates near the target, one will meet it by luck on a single seed.
local function judge(sweep, pool, seeds, progress)
  local reseeded, limits = scenario.copy(pool.plan), target.limits(pool.plan, sweep.target)
  local verdict = { pool = pool, limits = limits }
  for offset = 0, seeds - 1 do
    reseeded.seed = pool.plan.seed + offset
    local result = trial.one(false, reseeded, pool, progress)
    local distance, reason = target.miss(limits, result)
    verdict.result, verdict.distance = verdict.result or result, distance
    if distance > 0 then
      verdict.reason = offset > 0 and ("%s with seed %d"):format(reason, reseeded.seed) or reason
      break
    end
  end
  return verdict
end

local function refuseIfEndless(plan, tasks, candidates)
  local most = plan.program and MOST_PROGRAM_TASKS or MOST_TASKS
  if tasks * #candidates > most then
    check.fail("sweep", "%d candidates of %.0f tasks each pass the limit of %.0f tasks in all; "
      .. "use larger steps or a shorter duration", #candidates, tasks, most)
  end
end

local function setMet(finding, pool, isMet)
  finding.met = isMet
  finding.lua = isMet and snippets.lua(pool) or nil
  finding.java = isMet and not pool.plan.program and snippets.java(pool) or nil
end

---@param given executors.lab.Scenario
---@param plan executors.lab.Plan
---@param progress? fun(fraction: number)
---@return executors.lab.Finding
---@return executors.lab.Pool answer
function sweeping.run(given, plan, progress)
  local sweep = check.record(given.sweep, "sweep",
    { "corePoolSize", "maximumPoolSize", "capacity", "vary", "pool", "target", "seeds" })
  target.limits(plan, sweep.target)
  local seeds = sweep.seeds == nil and 3 or check.integer(sweep.seeds, "sweep.seeds", 1, 100)
  local candidates = listCandidates(given, plan, basePool(sweep, sweep.pool, plan))
  refuseIfEndless(plan, plan.expectedTasks, candidates)
  for _, candidate in ipairs(plan.program and candidates or {}) do
    candidate.cost = program.cost(candidate.variation.plan, poolOf(sweep, candidate))
  end
  table.sort(candidates, isCheaper)
  local best, tried
  for i, candidate in ipairs(candidates) do
    local report = progress and function() progress((i - 1) / #candidates) end
    local verdict = judge(sweep, poolOf(sweep, candidate), seeds, report)
    verdict.varied, tried = candidate.variation.values, i
    if not best or verdict.distance < best.distance then best = verdict end
    if verdict.distance == 0 then break end
    refuseIfEndless(plan, verdict.result.submitted, candidates)
    if report then report() end
  end
  local finding = {
    target = target.describe(best.limits), miss = best.reason, candidates = #candidates,
    tried = tried, options = best.pool.options, varied = best.varied, result = best.result,
  }
  setMet(finding, best.pool, best.distance == 0)
  return finding, best.pool
end

---Makes the finding say what a run of its answer on real threads has shown.
---@param given executors.lab.Scenario
---@param finding executors.lab.Finding
---@param answer executors.lab.Pool
---@param result executors.lab.Result
function sweeping.confirm(given, finding, answer, result)
  local distance, _, excess = target.miss(target.limits(answer.plan, given.sweep.target), result)
  finding.metInSimulation, finding.result = finding.met, result
  finding.miss = distance > 0 and excess or nil
  setMet(finding, answer, distance == 0)
end

return sweeping
