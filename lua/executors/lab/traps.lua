-- Warnings about a result: the known traps of pool sizing, and reasons to doubt a measurement.

local Executors = require "executors"
local target = require "executors.lab.target"
local text = require "executors.lab.text"

local NOTICEABLE_DELAY = 0.01
local LONG_QUEUE = 20
local STORM = 1.5 -- attempts for each task

---@class executors.lab.Mishaps
---@field real? boolean
---@field handler { count: integer, first: string? } errors that the handler raised
---@field task? { count: integer, first: string? } errors that load.task raised

local traps = {}

function traps.unreachableMax(result, settings, plan)
  if plan.program or settings.growFirst then return end
  local reached = math.max(settings.corePoolSize, 1)
  if settings.queueCapacity < math.huge or settings.maximumPoolSize <= reached then return end
  return ("maximumPoolSize %.0f is never reached: a pool grows past corePoolSize only when its "
    .. "queue is full, and this one is unbounded. It had %d at most. Bound the queue, or raise "
    .. "corePoolSize."):format(settings.maximumPoolSize, result.largestPoolSize)
end

-- For a queue that something other than the number of workers may make grow.
local function keepsGrowing(result)
  local timeline = result.timeline
  local quarter, half, last = timeline[#timeline // 4].queued, timeline[#timeline // 2].queued,
    timeline[#timeline].queued
  return last >= LONG_QUEUE and last > 1.5 * half and half > 1.5 * quarter
end

local function findGrowingQueue(result, settings)
  for _, part in ipairs(result.pools or { result }) do
    local left = part.timeline[#part.timeline].queued
    local isTooSmall = result.pools and left > 0 and part.refused == 0
      and part.offeredLoad > part.largestPoolSize
    local hasFilled = part.largestQueueSize >= (settings.queueCapacity or math.huge)
    if isTooSmall or keepsGrowing(part) and not hasFilled then
      return ("The queue%s keeps growing: %d tasks were waiting at the end, and a longer run would "
        .. "show longer waits."):format(result.pools and " of " .. text.excerpt(part.name) or "",
        left)
    end
  end
end

function traps.queueGrows(result, settings, plan, _, pool)
  local hasOtherCauses = plan.program or plan.hasKeys or plan.retries
    or #plan.limiters > 0 or pool.view
  local growing = hasOtherCauses and findGrowingQueue(result, settings)
  if growing or plan.program then return growing end
  local servers = math.min(result.largestPoolSize, plan.cores or math.huge)
  local left = result.timeline[#result.timeline].queued
  local filled = result.largestQueueSize >= settings.queueCapacity
    and (result.rejected > 0 or result.producerDelay.max > 0)
  if filled or left == 0 or result.offeredLoad <= servers then return end
  return ("The queue grows %s: the load needs %s %s on average and has %d. %d tasks were queued "
    .. "at the end, and a longer run would show longer waits."):format(
    settings.queueCapacity == math.huge and "without end" or "until it is full",
    text.number(result.offeredLoad), servers == plan.cores and "cores" or "workers", servers, left)
end

function traps.sideLoss(result)
  local share, name = target.sideLoss(result)
  return share > 0 and ("%s dropped %s of its tasks, which the load's futures do not show.")
    :format(text.excerpt(name or ""), text.percent(share)) or nil
end

function traps.noServiceTime(result, _, plan)
  if not (plan.traced or plan.program) then return end
  if result.completed == 0 or result.offeredLoad > 0 then return end
  return "No task took any time, so any pool would do. Under Executors.simulate only waiting takes "
    .. "time: let a sleep stand for what a task computes."
end

function traps.callerRuns(result)
  if result.callerRan == 0 then return end
  return ("Running tasks in the caller hides overload by slowing the producer: it ran %s of them "
    .. "itself and fell up to %s behind. The waits here include that; the pool's own metrics "
    .. "would not."):format(text.percent(result.callerRan, result.submitted),
    text.duration(result.producerDelay.max))
end

function traps.retryStorm(result)
  if result.attempts < STORM * math.max(result.submitted, 1) then return end
  return ("Retries multiply the load: clients sent %s tasks for each that they needed, and %s of "
    .. "the tasks that ran did so for nobody. Bound the queue, so that what it accepts is "
    .. "served in time, or back off for longer."):format(
    text.number(result.attempts / result.submitted),
    text.percent(result.wasted, math.max(result.wasted + result.completed, 1)))
end

function traps.priorityIgnored(_, settings, plan)
  if not plan.hasPriorities or settings.queueType == "priority" then return end
  return 'The tasks have priorities, which only a workQueue of the type "priority" heeds.'
end

function traps.taskIgnored(_, _, plan, mishaps)
  if not plan.task or mishaps.real then return end
  return "A simulation does not run load.task: these figures come from the service times alone. "
    .. "Confirm them with --real."
end

function traps.producerLate(result, settings, _, mishaps)
  local delay = result.producerDelay
  local held = settings.handler == "block" or type(settings.handler) ~= "string"
  local late = not mishaps.real and delay.max > 0 or delay.p99 > NOTICEABLE_DELAY
  if result.callerRan > 0 or not late then return end
  return ("The producer fell up to %s behind, %s. The waits here include that."):format(
    text.duration(delay.max), held and "held up by the handler while the pool was full"
    or "because this machine could not submit on time")
end

local function raised(who, errors)
  if not errors or errors.count == 0 then return end
  return ("%s raised %d times, first: %s"):format(who, errors.count, errors.first:sub(1, 300))
end

function traps.handlerRaised(_, _, _, mishaps) return raised("The handler", mishaps.handler) end

function traps.taskRaised(_, _, plan, mishaps)
  return raised(plan.program and "The program's tasks" or "load.task", mishaps.task)
end

function traps.coresDiffer(_, _, plan, mishaps)
  if not (mishaps.real and plan.cores) or plan.cores == Executors.availableProcessors() then
    return
  end
  return ("load.cores is %d, but this run had %d. Use taskset to give it fewer."):format(
    plan.cores, Executors.availableProcessors())
end

-- A full queue does not grow, but the tasks that a held-up producer has yet to submit do.
local function noteBacklog(warning, result, settings, plan)
  local canHoldUp = settings.handler == "block" or type(settings.handler) == "function"
  if not (warning.kind == "callerRuns" or warning.kind == "producerLate" and canHoldUp) then
    return
  end
  local servers = result.largestPoolSize + math.min(result.callerRan, 1)
  local served = result.offeredLoad * result.completed / math.max(result.submitted, 1)
  if plan.program or served <= math.min(servers, plan.cores or math.huge) then return end
  warning.keepsGrowing = true
  warning.message = ("%s The load needs %s workers on average, so in a longer run the producer "
    .. "would fall further behind."):format(warning.message, text.number(result.offeredLoad))
end

local KINDS = {
  "taskIgnored", "unreachableMax", "priorityIgnored", "queueGrows", "retryStorm", "callerRuns",
  "producerLate", "sideLoss", "noServiceTime", "handlerRaised", "taskRaised",
  "coresDiffer",
}

---@param result executors.lab.Result
---@param pool executors.lab.Pool
---@param plan executors.lab.Plan
---@param mishaps executors.lab.Mishaps
---@return executors.lab.Warning[]
return function(result, pool, plan, mishaps)
  local warnings = table.move(plan.warnings, 1, #plan.warnings, 1, {})
  for _, kind in ipairs(KINDS) do
    local message = traps[kind](result, pool.settings, plan, mishaps, pool)
    if message then
      warnings[#warnings + 1] = { kind = kind, message = text.valid(message) }
      noteBacklog(warnings[#warnings], result, pool.settings, plan)
    end
  end
  return warnings
end
