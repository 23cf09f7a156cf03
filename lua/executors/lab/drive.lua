-- The producer of a run on real pools, on the real clock or within Executors.simulate. The loop is
-- open: each task is submitted when it is due, whatever became of the others.

local Executors = require "executors"
local check = require "executors.lab.check"
local internal = require "executors.internal"
local scenario = require "executors.lab.scenario"
local simulator = require "executors.lab.simulator"

local MOST_TASKS = 2000000
local SAMPLES = 480 -- over the duration, besides one after each step
local LONGEST_PAUSE = 0.1 -- between two samples, on the real clock

---What the producer feeds. Its times are by Executors.now.
---@class executors.lab.Subject
---Gives a future that tells of the task, or nil if the task was dropped; and what `withdraw` takes.
---After the number come the task's class, limiter or 0, key or false, and priority or false.
---@field submit fun(service: number, number: integer, ...: any): executors.Future?, any
---@field withdraw fun(handle: any)
---Gives the task's start, its end, and whether the producer ran it; or nil, and whether it failed.
---@field outcome fun(future: executors.Future): number?, number|boolean|nil, boolean?
---@field sample? fun(tally: any, time: number)
---@field patience? number for how long no task may end, once all have been sent

local Run = {}
Run.__index = Run

function Run:now() return Executors.now() - self.origin end

function Run:collect()
  internal.letOthersRun()
  for tag in internal.take, self.completions do
    local flight = self.flights[tag]
    self.flights[tag], self.byTask[flight.task], self.inFlight = nil, nil, self.inFlight - 1
    local start, finish, isInCaller = self.subject.outcome(flight.future)
    self.lastEnd = start and math.max(self.lastEnd, finish - self.origin) or self.lastEnd
    self.lastNews = self:now()
    if start then
      self.clients:ran(flight.task, start - self.origin, finish - self.origin, isInCaller)
      self.tally:busy(isInCaller and 0 or finish - start)
      self.work, self.runs = self.work + finish - start, self.runs + 1
    else
      self.clients:dropped(flight.task, self.lastNews, finish)
    end
  end
end

function Run:step(task, service, ...)
  if not task then return end
  if not service then return self.subject.withdraw(self.byTask[task].handle) end
  local future, handle = self.subject.submit(service, ...)
  self.lastNews = self:now()
  if not future then return self.clients:dropped(task, self.lastNews, false) end
  self.lastTag, self.inFlight = self.lastTag + 1, self.inFlight + 1
  self.flights[self.lastTag] = { task = task, future = future, handle = handle }
  self.byTask[task] = self.flights[self.lastTag]
  internal.watch(self.completions, future, self.lastTag)
end

-- The end of a task wakes the producer only if the producer may have to act on it.
function Run:wait(now, due)
  local pause = math.max(self.pause, (now - self.plan.duration) / SAMPLES)
  local ends = due or now < self.plan.duration and self.plan.duration or math.huge
  local seconds = math.min(ends - now, pause)
  local isOverdue = now - self.lastNews > (self.subject.patience or math.huge)
  if not due and self.inFlight > 0 and isOverdue then
    check.fail("program", "%d of its futures were not done after %.0f s in which none ended",
      self.inFlight, now - self.lastNews)
  end
  if self.plan.retries or ends == math.huge then
    internal.gate(self.completions):wait(seconds)
  else
    Executors.sleep(seconds)
  end
end

function Run:produce(progress)
  while true do
    self:collect()
    local now, due = self:now(), self.clients:due()
    if self.subject.sample then self.subject.sample(self.tally, now) end
    if not due and self.inFlight == 0 and now >= self.plan.duration then return end
    if due and due <= now then self:step(self.clients:step(now)) else self:wait(now, due) end
    progress(math.min(now / self.plan.duration, 1))
  end
end

---@param plan executors.lab.Plan
---@param tally userdata
---@return any clients
local function newClients(plan, tally)
  return plan.expectedTasks <= MOST_TASKS and simulator.clients(plan, tally, MOST_TASKS)
    or check.fail("load", "a real run takes at most %d tasks; shorten the duration", MOST_TASKS)
end

---@param plan executors.lab.Plan
---@param newSubject fun(): executors.lab.Subject called once the tasks have been drawn
---@param progress fun(fraction: number)
---@return table result without what only the pool knows
return function(plan, newSubject, progress)
  local _ <close> = scenario.seeded(plan)
  local tally = simulator.tally(plan.duration)
  local clients <close> = newClients(plan, tally)
  local completions <close>, _, isSimulated = internal.newTaskSet(), internal.generation()
  local run = setmetatable({
    plan = plan, clients = clients, tally = tally, completions = completions,
    subject = newSubject(),
    pause = math.min(plan.duration / SAMPLES, isSimulated and math.huge or LONGEST_PAUSE),
    flights = {}, byTask = {}, inFlight = 0, lastTag = 0, lastEnd = 0, lastNews = 0,
    work = 0, runs = 0,
  }, Run)
  run.origin = Executors.now()
  run:produce(progress)
  local result = clients:result()
  result.elapsed = math.max(run.lastEnd, plan.duration)
  -- Nobody knows how long a real body would have taken on the tasks that never ran.
  if plan.task and run.runs > 0 then
    result.offeredLoad = run.work / run.runs * result.submitted / plan.duration
  end
  return result
end
