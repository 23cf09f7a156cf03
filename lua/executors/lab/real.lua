-- Runs one pool on real threads. The loop is open: each task is submitted when it is due, whatever
-- became of the others, and its wait is counted from then.

local Executors = require "executors"
local check = require "executors.lab.check"
local scenario = require "executors.lab.scenario"
local simulator = require "executors.lab.simulator"

local MOST_TASKS = 2000000
local SAMPLES = 480 -- of the pool's sizes over the duration, besides one after each submission
local LONGEST_PAUSE = 0.1

-- Drawn beforehand, so that the scenario's functions take no time from the producer.
local function drawTasks(plan)
  local _ <close> = scenario.seeded(plan)
  local arrivals, services = {}, {}
  for arrival, service, number in simulator.tasks(plan) do
    if math.max(number, plan.expectedTasks or 0) > MOST_TASKS then
      check.fail("load", "a real run takes at most %d tasks; shorten the duration", MOST_TASKS)
    end
    arrivals[number], services[number] = arrival, service
  end
  return arrivals, services
end

local function wait(seconds) Executors.sleep(seconds) end

local function compute(seconds)
  local clock = require("executors.lab.simulator").threadClock
  local stop = clock() + seconds
  while clock() < stop do
    for _ = 1, 1000 do end
  end
end

-- What the tasks write, each at its own number. An end of 0 marks one that never ran.
local function newLog(count)
  local length = math.max(count, 1)
  return {
    starts = Executors.newBuffer("f64", length),
    ends = Executors.newBuffer("f64", length),
    inCaller = Executors.newBuffer("u8", length),
    failures = Executors.newAtomic(),
    firstFailure = Executors.newBlockingQueue(1),
  }
end

local function newTask(plan, log)
  local body = plan.task or plan.cores and compute or wait
  local producer = Executors.currentThreadName()
  return function(service, number)
    log.starts[number] = Executors.now()
    local ok, err = pcall(body, service, number)
    log.ends[number] = Executors.now()
    if Executors.currentThreadName() == producer then log.inCaller[number] = 1 end
    if not ok and log.failures:add(1) == 1 then log.firstFailure:put(tostring(err)) end
  end
end

local Run = {}
Run.__index = Run

function Run:now() return Executors.now() - self.origin end

-- The sizes seen last are taken to have held until now.
function Run:sample()
  local now, stats = self:now(), self.pool:getStats()
  local last = self.stats
  self.tally:load(now, last.poolSize, last.queueSize)
  self.tally:rejections(now, stats.rejectedCount - last.rejectedCount)
  self.largestQueue = math.max(self.largestQueue, stats.queueSize)
  self.stats, self.sampled = stats, now
  self.progress(math.min(now / self.duration, 1))
end

function Run:sleepUntil(time)
  while time - self:now() > self.pause do
    Executors.sleep(self.pause)
    self:sample()
  end
  local left = time - self:now()
  if left > 0 then Executors.sleep(left) end
end

function Run:submit(task, service, number)
  local ok, err = pcall(self.pool.execute, self.pool, task, service, number)
  if ok then return end
  local kind = type(err) == "table" and err.kind
  if kind == "transfer" then check.fail("load.task", "%s", err) end
  if kind == "rejected" and not self.hasHandler then return end
  if not self.hasHandler then error(err, 0) end
  local errors = self.handlerErrors
  errors.count, errors.first = errors.count + 1, errors.first or tostring(err)
end

function Run:produce(task, arrivals, services)
  for number, arrival in ipairs(arrivals) do
    self:sleepUntil(arrival)
    self.tally:submission(self:now() - arrival)
    self:submit(task, services[number], number)
    self:sample()
  end
  self:sleepUntil(self.duration)
  while self.stats.activeCount + self.stats.queueSize > 0 do
    Executors.sleep(self.pause)
    self:sample()
  end
  self:sample()
end

function Run:result(plan, log, arrivals, services)
  local completed, callerRan, work = 0, 0, 0
  for number, arrival in ipairs(arrivals) do
    local due, start, finish = self.origin + arrival, log.starts[number], log.ends[number]
    if finish > 0 then
      local inCaller = log.inCaller[number]
      self.tally:completion(start - due, finish - due, (finish - start) * (1 - inCaller))
      completed, callerRan = completed + 1, callerRan + inCaller
    end
    work = work + (plan.task and finish - start or services[number])
  end
  -- Nobody knows how long a real body would have taken on the tasks that never ran.
  if plan.task and completed > 0 then work = work * #arrivals / completed end
  local result = self.tally:result()
  result.submitted, result.completed, result.callerRan = #arrivals, completed, callerRan
  result.rejected, result.largestPoolSize = self.stats.rejectedCount, self.stats.largestPoolSize
  result.largestQueueSize, result.elapsed = self.largestQueue, self.sampled
  result.offeredLoad = work / plan.duration
  return result
end

---@param plan executors.lab.Plan
---@param pool executors.lab.Pool
---@param progress fun(fraction: number)
---@return table result
---@return executors.lab.Mishaps
return function(plan, pool, progress)
  local arrivals, services = drawTasks(plan)
  local log = newLog(#arrivals)
  local options = scenario.copy(pool.options)
  options.metrics = nil -- it would only slow down each sample
  local executor <close> = Executors.newThreadPoolExecutor(options)
  local run = setmetatable({
    pool = executor, stats = executor:getStats(), tally = simulator.tally(plan.duration),
    duration = plan.duration, pause = math.min(plan.duration / SAMPLES, LONGEST_PAUSE),
    hasHandler = type(pool.settings.handler) ~= "string", handlerErrors = { count = 0 },
    progress = progress, largestQueue = 0, sampled = 0, origin = Executors.now(),
  }, Run)
  run:produce(newTask(plan, log), arrivals, services)
  executor:close()
  return run:result(plan, log, arrivals, services), {
    real = true,
    handler = run.handlerErrors,
    task = { count = log.failures:get(), first = log.firstFailure:poll() },
  }
end
