-- Runs a scenario's `program`, which makes pools of its own, and reads what each did from a trace.

local Executors = require "executors"
local check = require "executors.lab.check"
local drive = require "executors.lab.drive"
local internal = require "executors.internal"
local observed = require "executors.lab.observed"
local readTrace = require "executors.lab.trace"
local scenario = require "executors.lab.scenario"

local CLOCK_POOL = "executors-lab clock"
local MOST_POOLS = 32
local LEAST_PATIENCE = 600 -- seconds
local LEAST_GRACE, GRACE_STEPS = 1, 1000 -- for the tasks that nothing waits for

local program = {}

local function closing(close) return setmetatable({}, { __close = close }) end

-- Calls the program. Closing the second result stops the pools that have been made since.
local function start(plan, pool)
  local isOlder = {}
  for _, older in ipairs(internal.pools()) do isOlder[older] = true end
  local function ownPools()
    local own = {}
    for _, made in ipairs(internal.pools()) do own[#own + 1] = not isOlder[made] and made or nil end
    return own
  end
  return ownPools, closing(function()
    local own = ownPools()
    for _, made in ipairs(own) do made:shutdownNow() end
    for _, made in ipairs(own) do made:awaitTermination(LEAST_GRACE) end -- before the next trace
  end), function()
    local ok, submit = pcall(plan.program, scenario.copy(pool.options))
    if not ok then check.fail("program", "%s", submit) end
    if #plan.streams > 0 and not internal.isCallable(submit) then
      check.refuse("program", "it to return a function that submits one task of the load", submit)
    end
    return submit
  end
end

-- On a pool of the lab's, so that it is on time even while the producer is held up.
local function stamp(ok, err)
  if ok then return Executors.now() end
  local kind = type(err.cause) == "table" and err.cause.kind or err.kind
  return nil, kind ~= "rejected" and kind ~= "cancelled" and tostring(err)
end

local function newSubject(plan, submit, errors)
  local clock = Executors.newSingleThreadExecutor { threadFactory = { name = CLOCK_POOL } }
  return {
    patience = math.max(10 * plan.duration, LEAST_PATIENCE),
    submit = function(service, number, class)
      local ok, future = pcall(submit, service, number, plan.classes[class].name)
      if not ok and type(future) == "table" and future.kind == "rejected" then return nil end
      if not ok then check.fail("program", "%s", future) end
      if not internal.isFuture(future) then
        check.refuse("program", "the function that it returns to return a future", future)
      end
      return future:handle(stamp, clock), future
    end,
    withdraw = function(future) future:cancel() end,
    outcome = function(future)
      local ok, finish, err = pcall(future.get, future)
      if ok and finish then return finish, finish, false end
      err = err or not ok and tostring(finish)
      if err then errors.count, errors.first = errors.count + 1, errors.first or err end
      return nil, err and true
    end,
  }
end

local function letTasksEnd(ownPools, grace)
  for _ = 1, GRACE_STEPS do
    local active = 0
    internal.letOthersRun()
    for _, made in ipairs(ownPools()) do active = active + made:getActiveCount() end
    if active == 0 then return end
    Executors.sleep(grace / GRACE_STEPS)
  end
end

-- The result for the load, if there is one.
local function runTraced(plan, pool, path, errors, progress)
  local ownPools, _ <close>, call = start(plan, pool)
  Executors.startTrace()
  local _ <close> = closing(function() Executors.stopTrace(path) end)
  local result
  if #plan.streams > 0 then
    result = drive(plan, function() return newSubject(plan, call(), errors) end, progress)
  else
    local _ <close> = scenario.seeded(plan)
    call()
  end
  letTasksEnd(ownPools, math.max(plan.duration or 0, LEAST_GRACE))
  return result
end

local KINDS = { scheduled = "scheduled, core %d", stealing = "work-stealing, parallelism %d" }

-- A default name has a number that rises with every run, so it is replaced by the pool's place.
local function describePools(traced, duration)
  local parts = {}
  for _, pool in ipairs(traced) do
    if pool.name ~= CLOCK_POOL then
      local part, options = observed.result(pool, duration), observed.options(pool)
      local kind = KINDS[pool.settings.order]
      if pool.settings.handler == "function" then options.handler = print end
      part.pool = kind and kind:format(options.corePoolSize)
        or scenario.pool(options, "program").summary
      parts[#parts + 1] = part
      if part.name:find("^pool%-%d+%-thread$") then part.name = "pool " .. #parts end
    end
  end
  if #parts == 0 or #parts > MOST_POOLS then
    check.fail("program", "expected it to give tasks to 1 to %d pools, got %d", MOST_POOLS, #parts)
  end
  return parts
end

local function sum(parts, key)
  local total = 0
  for _, part in ipairs(parts) do total = total + part[key] end
  return total
end

local function worstTimes(parts, measure)
  local worst = {}
  for _, part in ipairs(parts) do
    for key, value in pairs(part[measure]) do worst[key] = math.max(worst[key] or 0, value) end
  end
  return worst
end

-- Without a load, the program's tasks are those of all its pools.
local function combine(parts)
  local result, slowest = {}, parts[1]
  for key in ("submitted completed refused timedOut failed attempts wasted"):gmatch("%a+") do
    result[key] = sum(parts, key)
  end
  for _, part in ipairs(parts) do
    if part.latency.p99 > slowest.latency.p99 then slowest = part end
  end
  result.latency, result.percentiles = worstTimes(parts, "latency"), slowest.percentiles
  result.producerDelay, result.elapsed, result.timeline = slowest.producerDelay, slowest.elapsed, {}
  for i, bin in ipairs(slowest.timeline) do
    result.timeline[i] = { time = bin.time, attempts = 0 }
  end
  return result
end

local function addPools(result, parts)
  local busy = 0
  for key in ("rejected callerRan largestPoolSize largestQueueSize offeredLoad"):gmatch("%a+") do
    result[key] = sum(parts, key)
  end
  for _, part in ipairs(parts) do busy = busy + part.utilization * part.largestPoolSize end
  result.utilization, result.pools = busy / math.max(result.largestPoolSize, 1), parts
  result.wait = worstTimes(parts, "wait")
  for _, class in ipairs(result.classes or {}) do class.wait = nil end
  for i, bin in ipairs(result.timeline) do
    local bins = {}
    for n, part in ipairs(parts) do bins[n] = part.timeline[i] end
    for _, key in ipairs { "workers", "queued", "rejected" } do bin[key] = sum(bins, key) end
  end
end

---@param plan executors.lab.Plan
---@param pool executors.lab.Pool
---@param progress fun(fraction: number)
---@param isReal? boolean
---@return table result
---@return executors.lab.Mishaps
function program.run(plan, pool, progress, isReal)
  local path, errors = os.tmpname(), { count = 0 }
  local _ <close> = closing(function() os.remove(path) end)
  local function run() return runTraced(plan, pool, path, errors, progress) end
  local result
  if isReal then result = run() else result = Executors.simulate(run, { seed = plan.seed }) end
  local traced, dropped = readTrace { field = "program", path = path, progress = function() end }
  if dropped > 0 then
    check.fail("program", "its pools ran more tasks than a trace holds; shorten the duration")
  end
  local duration = plan.duration or 1e-3
  for _, one in ipairs(plan.duration and {} or traced) do
    duration = math.max(duration, (select(2, observed.tasks(one))))
  end
  local parts = describePools(traced, duration)
  result = result or combine(parts)
  addPools(result, parts)
  return result, { real = isReal, handler = { count = 0 }, task = errors }
end

---The most workers that the pools may have which the program makes before its load begins.
---@param plan executors.lab.Plan
---@param pool executors.lab.Pool
---@return number
function program.cost(plan, pool)
  return Executors.simulate(function()
    local ownPools, _ <close>, call = start(plan, pool)
    local workers = 0
    call()
    for _, made in ipairs(ownPools()) do workers = workers + made:getMaximumPoolSize() end
    return workers
  end, { seed = plan.seed })
end

return program
