-- The result of a pool as a trace shows it, and that pool's options.

local simulator = require "executors.lab.simulator"

local UNLIMITED_WORKERS = (1 << 29) - 1

local observed = {}

---The tasks, but for timers that were never due.
---@param pool executors.lab.TracedPool
---@return executors.lab.TracedTask[]
---@return number last when the last of them was due or ended
function observed.tasks(pool)
  local tasks, last = {}, 0
  for _, task in ipairs(pool.tasks) do
    if task.start or not task.isDelayed then
      tasks[#tasks + 1], last = task, math.max(last, task.finish or task.due)
    end
  end
  return tasks, last
end

---The options of the nearest newThreadPoolExecutor. A Lua handler becomes "abort".
---@param pool executors.lab.TracedPool
---@return table
function observed.options(pool)
  local given, threads = pool.settings, 0
  for _ in pairs(pool.threads) do threads = threads + 1 end
  if not given then return { corePoolSize = math.max(threads, 1) } end
  if given.order == "scheduled" or given.order == "stealing" then
    return { corePoolSize = math.max(math.tointeger(given.core) or 1, 1) }
  end
  local queue = { type = given.order == "priority" and "priority" or "linked" }
  queue.capacity = math.tointeger(given.capacity)
  return {
    corePoolSize = math.tointeger(given.core),
    maximumPoolSize = given.max < UNLIMITED_WORKERS and math.tointeger(given.max) or math.huge,
    keepAliveTime = given.keepAlive / 1e6,
    allowCoreThreadTimeOut = given.coreTimesOut or nil,
    growFirst = given.growFirst or nil,
    workQueue = queue.capacity == 0 and "synchronous" or queue,
    handler = given.handler ~= "function" and given.handler or nil,
  }
end

local function addChanges(result, tally, pool)
  local workers, queued = 0, 0
  for _, change in ipairs(pool.changes) do
    tally:load(change.time, workers, queued)
    tally:rejections(change.time, change.rejected or 0)
    workers, queued = change.workers or workers, change.queued or queued
    result.rejected = result.rejected + (change.rejected or 0)
    result.largestPoolSize = math.max(result.largestPoolSize, workers)
    result.largestQueueSize = math.max(result.largestQueueSize, queued)
  end
  tally:load(result.elapsed, workers, queued)
end

---@param pool executors.lab.TracedPool
---@param duration number of the timeline
---@return executors.lab.Result
function observed.result(pool, duration)
  local tally, tasks, last = simulator.tally(duration), observed.tasks(pool)
  local result = {
    name = pool.name, submitted = #tasks, attempts = #tasks, completed = 0, rejected = 0,
    callerRan = 0, timedOut = 0, failed = 0, wasted = 0, largestPoolSize = 0, largestQueueSize = 0,
    elapsed = math.max(duration, last), warnings = {},
  }
  local everRejected, work = 0, 0
  for _, task in ipairs(tasks) do
    tally:submission(task.due)
    everRejected = everRejected + (task.isRejected and 1 or 0)
    if task.start then
      tally:completion(task.start - task.due, task.finish - task.due)
      result.completed, work = result.completed + 1, work + task.service
    end
  end
  tally:busy(work)
  addChanges(result, tally, pool)
  result.refused = math.min(everRejected, #tasks - result.completed)
  result.offeredLoad = work / duration
  if pool.settings and pool.settings.handler == "callerRuns" then
    result.callerRan, result.completed = result.refused, result.completed + result.refused
  end
  result.lost = result.submitted - result.completed
  for key, value in pairs(tally:result()) do result[key] = value end
  return result
end

return observed
