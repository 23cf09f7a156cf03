-- Turns one pool of a trace into a recording: its tasks' times, names, priorities, keys and limits.

local input = require "executors.lab.input"
local observed = require "executors.lab.observed"
local simulator = require "executors.lab.simulator"
local text = require "executors.lab.text"

local MOST_CLASSES = 12
-- Tasks count as computing if they used this much of the processor time that they could have.
local COMPUTING_SHARE = 0.8

local function choosePool(source, pools, wanted, warn)
  local busiest, names = nil, {}
  for _, pool in ipairs(pools) do
    if pool.name == wanted or wanted and pool.name == wanted .. "-thread" then return pool end
    names[#names + 1] = text.excerpt(pool.name)
    if #pool.tasks > (busiest and #busiest.tasks or 0) then busiest = pool end
  end
  local list = table.concat(names, ", ", 1, math.min(#names, 20)) .. (#names > 20 and ", ..." or "")
  if not busiest then input.fail(source, nil, "the trace has no task") end
  ---@cast busiest -nil
  if wanted then
    input.fail(source, nil, "no pool is named %s; it has %s", text.excerpt(wanted), list)
  end
  if #names > 1 then
    warn("otherPools", "The trace has the pools %s. This replays %s, which has the most tasks; "
      .. "choose with load.pool or --pool.", list, text.excerpt(busiest.name))
  end
  return busiest
end

local function countNames(tasks, rename)
  local counts, names = {}, {}
  for _, task in ipairs(tasks) do
    local name = rename(task.name or "unnamed")
    if not counts[name] then names[#names + 1] = name end
    counts[name] = (counts[name] or 0) + 1
  end
  table.sort(names, function(a, b)
    return counts[a] > counts[b] or counts[a] == counts[b] and a < b
  end)
  return names
end

-- The commonest names are classes. If there are many, those that differ in numbers count as one.
local function classify(tasks)
  local function rename(name) return name end
  local names, indices, ofTask = countNames(tasks, rename), {}, {}
  if #names > MOST_CLASSES then
    rename = function(name) return (name:gsub("%d+", "#")) end
    names = countNames(tasks, rename)
  end
  for i, name in ipairs(names) do indices[name] = math.min(i, MOST_CLASSES) end
  if #names > MOST_CLASSES then
    names = table.move(names, 1, MOST_CLASSES - 1, 1, { [MOST_CLASSES] = "all other names" })
  end
  for i, task in ipairs(tasks) do ofTask[i] = indices[rename(task.name or "unnamed")] end
  return names, ofTask
end

-- The processor time that the tasks used, and what so many processors could have given them.
local function processorUse(tasks, processors)
  local times, used, possible, running, before = {}, 0, 0, 0, 0
  for _, task in ipairs(tasks) do
    if task.cpu then
      times[#times + 1], used = task.start, used + task.cpu
      times[#times + 1] = task.start + task.service
    end
  end
  for _, i in ipairs(simulator.sortedOrder(times)) do
    possible = possible + math.min(running, processors) * (times[i] - before)
    running, before = running + (i % 2 == 1 and 1 or -1), times[i]
  end
  return used, possible
end

-- A task that never ran takes its time from one of its class that did, each in turn.
local function serviceTimes(source, tasks, classes, usesCpu, warn)
  local services, known, all, borrowed = {}, {}, {}, 0
  for i, task in ipairs(tasks) do
    services[i] = usesCpu and task.cpu or task.service or false
    if services[i] then
      known[classes[i]] = known[classes[i]] or {}
      table.insert(known[classes[i]], services[i])
      all[#all + 1] = services[i]
    end
  end
  if #all == 0 then input.fail(source, nil, "no task of that pool ended while it was traced") end
  for i = 1, #tasks do
    if not services[i] then
      local lenders = known[classes[i]] or all
      services[i], borrowed = lenders[borrowed % #lenders + 1], borrowed + 1
    end
  end
  if borrowed > 0 then
    warn("guessedService", "%d of the trace's %d tasks never ended on a worker, so they take their "
      .. "service times from others of the same name.", borrowed, #tasks)
  end
  return services
end

-- As Marks in src/lab/task.h.
local function packMarks(tasks, classes, order)
  local packed, limiters, limiterNumbers, keyNumbers, keyCount = {}, {}, {}, {}, 0
  local function limiterOf(limits, at)
    local limit = limits and limits[at]
    if limit and not limiterNumbers[limit.id] then
      local outer = limiterOf(limits, at + 1)
      limiters[#limiters + 1] = { outer = outer, rate = limit.interval and 1e6 / limit.interval,
        maxConcurrent = math.tointeger(limit.maxConcurrent) }
      limiterNumbers[limit.id] = #limiters
    end
    return limit and limiterNumbers[limit.id] or 0
  end
  for position, i in ipairs(order) do
    local task = tasks[i]
    if task.key and not keyNumbers[task.key] then
      keyCount = keyCount + 1
      keyNumbers[task.key] = keyCount
    end
    packed[position] = string.pack("I8dI4I4", keyNumbers[task.key or false] or 0,
      task.priority or (0 / 0), limiterOf(task.limits, 1), classes[i] - 1)
  end
  return table.concat(packed), limiters, keyCount > 0
end

-- A wait for room leaves no mark of its own, so a pool that was ever full may have caused one.
local function mayHaveHeldUp(settings, result)
  if settings.handler == "function" then return result.rejected > 0 end
  return (settings.handler == "block" or settings.handler == "callerRuns") and settings.capacity
    and result.largestQueueSize >= settings.capacity
    and (settings.capacity > 0 or result.largestPoolSize >= settings.max)
end

local function warnOfGaps(pool, tasks, dropped, result, warn)
  local unsubmitted, delayed, settings = 0, 0, pool.settings or {}
  for _, task in ipairs(tasks) do
    unsubmitted = unsubmitted + (task.isSubmitted and 0 or 1)
    delayed = delayed + (task.isDelayed and 1 or 0)
  end
  if mayHaveHeldUp(settings, result) then
    warn("trafficWasHeldUp", "The traced pool was full, and its handler can hold up submitters. So "
      .. "the trace may show only the traffic that the pool let through, and any size found from "
      .. "it may be far too small: trace the program with an unbounded queue.")
  end
  if delayed > 0 and settings.order ~= "scheduled" then
    warn("retriesAreTasks", "%d of the trace's %d tasks are retries. Each is replayed and counted "
      .. "as a task of its own, due when it was due in the trace.", delayed, #tasks)
  end
  if unsubmitted > 0 then
    warn("noSubmissionTimes", "The trace lacks submission times for %s, so those arrive when they "
      .. "started. That hides bursts and backlogs: %s.",
      unsubmitted == #tasks and "its tasks" or unsubmitted .. " tasks", pool.settings
      and "start the trace before they are submitted" or "trace the program with this release")
  end
  if dropped > 0 then
    warn("traceIsFull", "The trace had no room for its last %.0f events, and ends there.", dropped)
  end
  if settings.order == "stealing" or settings.order == "scheduled" then
    warn("notAPlainPool", "The traced pool is a %s pool. Its tasks are replayed as if none waited "
      .. "for another; a scenario's program has the real rules.",
      settings.order == "stealing" and "work-stealing" or "scheduled")
  end
end

---@param source executors.lab.Source
---@param pools executors.lab.TracedPool[]
---@param dropped number
---@param wanted? string the pool's name
---@return executors.lab.Recording
return function(source, pools, dropped, wanted)
  local warnings = {}
  local function warn(kind, message, ...)
    warnings[#warnings + 1] = { kind = kind, message = message:format(...) }
  end
  local pool = choosePool(source, pools, wanted, warn)
  local tasks, last = observed.tasks(pool)
  local names, classes = classify(tasks)
  local processors = pool.settings and math.tointeger(pool.settings.processors) or 1
  local used, possible = processorUse(tasks, processors)
  local computes, arrivals = used > COMPUTING_SHARE * possible, {}
  local result = observed.result(pool, last + 1)
  warnOfGaps(pool, tasks, dropped, result, warn)
  for i, task in ipairs(tasks) do arrivals[i] = task.due end
  -- With more workers than processors, a task's length includes its waits for a processor.
  local usesCpu = computes and result.largestPoolSize > processors
  local services = serviceTimes(source, tasks, classes, usesCpu, warn)
  local recording, order = input.record(arrivals, services)
  recording.length = math.max(recording.length, last - arrivals[order[1]])
  recording.marks, recording.limiters, recording.hasKeys = packMarks(tasks, classes, order)
  recording.classNames, recording.warnings, recording.pool = names, warnings, pool
  recording.processors, recording.computes, recording.cpuTime = processors, computes, used
  return recording
end
