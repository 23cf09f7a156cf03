-- Runs one real pool: on real threads, or in virtual time if the caller is in a simulation.

local Executors = require "executors"
local check = require "executors.lab.check"
local drive = require "executors.lab.drive"
local internal = require "executors.internal"
local limits = require "executors.lab.limits"
local scenario = require "executors.lab.scenario"

local function wait(seconds) Executors.sleep(seconds) end

local function compute(seconds)
  local clock = internal.threadClock
  local stop = clock() + seconds
  while clock() < stop do
    for _ = 1, 1000 do end
  end
end

local function newTask(body, className)
  local producer = Executors.currentThreadName()
  return function(service, number)
    local start = Executors.now()
    local ok, err = pcall(body, service, number, className)
    local finish, isInCaller = Executors.now(), Executors.currentThreadName() == producer
    return start, finish, isInCaller, not ok and tostring(err)
  end
end

local function note(errors, err)
  errors.count, errors.first = errors.count + 1, errors.first or tostring(err)
end

-- For each limiter's number, a view that has it and those outside it. For 0, the pool.
local function newViews(executor, limiters)
  return setmetatable({ [0] = executor }, { __index = function(views, number)
    local limiter = limiters[number]
    views[number] = views[limiter.outer]:with {
      rate = limiter.rate, maxConcurrent = limiter.maxConcurrent }
    return views[number]
  end })
end

-- A handler that raises after it has dealt with its task leaves only this way to that task.
local function notingTask(handler, rejected)
  return function(task, pool)
    rejected.task = task
    return handler(task, pool)
  end
end

local function newSubmit(plan, pool, executor, rejected, mishaps)
  local limiters, tasks = limits.combine(plan, pool), {}
  local views = newViews(executor, limiters)
  for i, class in ipairs(plan.classes) do
    tasks[i] = newTask(plan.task or plan.cores and compute or wait, class.name)
  end
  return function(service, number, class, limiter, key, priority)
    local view = views[limiter == 0 and limiters.base or limiter]
    if key or priority then view = view:with { key = key or nil, priority = priority or nil } end
    rejected.task = nil
    local ok, outcome = pcall(view.submit, view, tasks[class], service, number)
    if ok then return outcome, outcome end
    local kind = type(outcome) == "table" and outcome.kind
    if kind == "transfer" then check.fail("load.task", "%s", outcome) end
    if type(pool.settings.handler) ~= "string" then
      note(mishaps.handler, outcome)
    elseif kind ~= "rejected" then
      error(outcome, 0)
    end
    return rejected.task, rejected.task
  end
end

local function newOutcome(mishaps)
  return function(future)
    if future:isCancelled() then return nil, false end
    local ok, start, finish, isInCaller, err = pcall(future.get, future)
    if not ok or err then note(mishaps.task, err or start) end
    if not ok then return nil, true end
    return start, finish, isInCaller
  end
end

---@param plan executors.lab.Plan
---@param pool executors.lab.Pool
---@param progress fun(fraction: number)
---@return table result
---@return executors.lab.Mishaps
return function(plan, pool, progress)
  local options, rejected = scenario.copy(pool.options), {}
  local mishaps = { real = true, handler = { count = 0 }, task = { count = 0 } }
  options.metrics = nil -- it would only slow down each sample
  if type(pool.settings.handler) ~= "string" then
    options.handler = notingTask(pool.settings.handler, rejected)
  end
  local executor <close> = Executors.newThreadPoolExecutor(options)
  local stats, largestQueue = executor:getStats(), 0
  local result = drive(plan, function()
    return {
      submit = newSubmit(plan, pool, executor, rejected, mishaps),
      withdraw = function(future) executor:remove(future) end,
      outcome = newOutcome(mishaps),
      sample = function(tally, now) -- the sizes seen last are taken to have held until now
        local last = stats
        stats = executor:getStats()
        tally:load(now, last.poolSize, last.queueSize)
        tally:rejections(now, stats.rejectedCount - last.rejectedCount)
        largestQueue = math.max(largestQueue, stats.queueSize)
      end,
    }
  end, progress)
  result.rejected, result.largestPoolSize = stats.rejectedCount, stats.largestPoolSize
  result.largestQueueSize = largestQueue
  return result, mishaps
end
