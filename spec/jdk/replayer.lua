-- Replays scenarios recorded from the JDK's ThreadPoolExecutor (see FORMAT.md), step for step.

local Executors = require "executors"
local json = require "dkjson"

local replayer = {}

local PATIENCE = 30 -- seconds for the pool to settle
local SECOND_LOOK = 0.002 -- seconds in which a late, wrong change may show
local FIELDS = {
  "poolSize", "activeCount", "largestPoolSize", "completedTaskCount", "isShutdown", "isTerminated",
  "queue", "running", "futures",
}

local function body(id, isRunning, orders)
  if Executors.currentThreadName() == "main" then return id end
  local _ <close> = setmetatable({}, { __close = function() isRunning:set(0) end })
  isRunning:set(1)
  if orders:take() == "fail" then error("told to fail") end
  return id
end

local Scenario = {}
Scenario.__index = Scenario

local function newScenario(config)
  local pool = Executors.newThreadPoolExecutor {
    corePoolSize = config.core,
    maximumPoolSize = config.max,
    keepAliveTime = 3600,
    workQueue = { type = config.queue, capacity = config.capacity },
    handler = config.policy,
  }
  return setmetatable({ pool = pool, tasks = {}, ids = {} }, Scenario)
end

function Scenario:__close()
  self.pool:shutdownNow()
  assert(self.pool:awaitTermination(PATIENCE), "the pool did not terminate")
end

function Scenario:idsOf(futures)
  local ids = {}
  for i, future in ipairs(futures) do ids[i] = self.ids[future] or "unknown" end
  return ids
end

local function status(future)
  local state = future and future:getState() or "none"
  return state == "running" and "pending" or state
end

function Scenario:snapshot()
  local pool, running, futures = self.pool, {}, {}
  for id, task in ipairs(self.tasks) do
    if task.isRunning:get() == 1 then running[#running + 1] = id end
    futures[id] = status(task.future)
  end
  return {
    poolSize = pool:getPoolSize(),
    activeCount = pool:getActiveCount(),
    largestPoolSize = pool:getLargestPoolSize(),
    completedTaskCount = pool:getCompletedTaskCount(),
    isShutdown = pool:isShutdown(),
    isTerminated = pool:isTerminated(),
    queue = self:idsOf(pool:getQueue()),
    running = running,
    futures = futures,
  }
end

local operations = {}

function operations:submit(step)
  local task = { isRunning = Executors.newAtomic(), orders = Executors.newBlockingQueue() }
  self.tasks[step.id] = task
  local target = step.priority and self.pool:with { priority = step.priority } or self.pool
  local ok, result = pcall(target.submit, target, body, step.id, task.isRunning, task.orders)
  if not ok then return result.kind or result end
  task.future, self.ids[result] = result, step.id
  return "ok"
end

function operations:release(step)
  self.tasks[step.id].orders:put(step.op)
  return "ok"
end

operations.fail = operations.release

function operations:cancel(step) return self.tasks[step.id].future:cancel(step.interrupt) end

function operations:remove(step) return self.pool:remove(self.tasks[step.id].future) end

function operations:setCorePoolSize(step)
  return pcall(self.pool[step.op], self.pool, step.size) and "ok" or "illegalArgument"
end

operations.setMaximumPoolSize = operations.setCorePoolSize

function operations:prestartCoreThread() return self.pool:prestartCoreThread() end

function operations:prestartAllCoreThreads() return self.pool:prestartAllCoreThreads() end

-- A cancelled task leaves the queue at once, so there is never anything to purge.
function operations.purge() return "ok" end

function operations:shutdown()
  self.pool:shutdown()
  return "ok"
end

function operations:shutdownNow() return self:idsOf(self.pool:shutdownNow()) end

local function show(value)
  return type(value) == "table" and "[" .. table.concat(value, ",") .. "]" or tostring(value)
end

local function mismatch(name, expected, actual)
  expected, actual = show(expected), show(actual)
  if expected ~= actual then return ("%s is %s, the JDK has %s"):format(name, actual, expected) end
end

local function difference(expected, actual)
  for _, field in ipairs(FIELDS) do
    local problem = mismatch(field, expected[field], actual[field])
    if problem then return problem end
  end
end

function Scenario:settle(expected)
  local deadline = Executors.now() + PATIENCE
  local problem = difference(expected, self:snapshot())
  while problem and Executors.now() < deadline do
    Executors.sleep(0.0001)
    problem = difference(expected, self:snapshot())
  end
  return problem
end

function Scenario:perform(step, previous)
  local problem = mismatch("the result", step.result, operations[step.op](self, step))
    or self:settle(step.expect)
  if problem or not previous or difference(step.expect, previous.expect) then return problem end
  Executors.sleep(SECOND_LOOK)
  return difference(step.expect, self:snapshot())
end

---@return string? problem the first departure from the trace
function replayer.replay(trace)
  local scenario <close> = newScenario(trace.config)
  for i, step in ipairs(trace.steps) do
    local problem = scenario:perform(step, trace.steps[i - 1])
    if problem then return ("seed %d, step %d (%s): %s"):format(trace.seed, i, step.op, problem) end
  end
end

---@return table[] traces
function replayer.load(path)
  local traces = {}
  for line in io.lines(path) do
    local trace, _, problem = json.decode(line)
    traces[#traces + 1] = trace or error(("%s:%d: %s"):format(path, #traces + 1, problem), 0)
  end
  return traces
end

return replayer
