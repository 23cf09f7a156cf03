-- For a trace or a recording alone: the pools to compare, and a sweep for the smallest good one.

local observed = require "executors.lab.observed"
local scenario = require "executors.lab.scenario"
local text = require "executors.lab.text"
local trial = require "executors.lab.trial"

local MOST_WORKERS = 4096
local NEAR_THE_BEST, NEAR_THE_TRACE = 1.1, 1.25
local WAKING = 0.0005 -- seconds; the simulator charges nothing for waking a thread

local function simulate(plan, options)
  return trial.one(false, plan, scenario.pool(options, "pools[1]"))
end

-- Every number up to 20, and then steps of a tenth.
local function sizesUpTo(most)
  local sizes = { 1 }
  while sizes[#sizes] < most do
    sizes[#sizes + 1] = math.min(sizes[#sizes] + math.max(sizes[#sizes] // 10, 1), most)
  end
  return sizes
end

-- To three significant digits, as the report shows it.
local function roundUp(seconds)
  local unit = 10 ^ (math.floor(math.log(math.max(seconds, 1e-6), 10)) - 2)
  return math.ceil(seconds / unit) * unit
end

-- A replay that gets the recorded pool wrong says little about other pools.
local function compareWithTrace(given, plan, traced)
  local asRecorded = scenario.plan({ load = { trace = given.load.trace, pool = given.load.pool } },
    { files = plan.files })
  local replayed = simulate(asRecorded, observed.options(plan.traced)).latency.p99
  local low, high = math.min(replayed, traced), math.max(replayed, traced)
  if high <= NEAR_THE_TRACE * low + WAKING then return end
  plan.warnings[#plan.warnings + 1] = { kind = "replayDiffers", message = ("Replaying the recorded "
    .. "pool gives a p99 latency of %s, but the trace shows %s. Something that a replay lacks "
    .. "mattered, such as a busy machine or tasks that wait for each other: try the answer in the "
    .. "program itself."):format(text.duration(replayed), text.duration(traced)) }
end

local function describeTraced(plan, result)
  local pool = plan.traced
  local notes = { ("In the trace itself, %s ran %d tasks with a p99 latency of %s."):format(
    text.excerpt(pool.name), result.completed, text.duration(result.latency.p99)) }
  notes[2] = plan.cores
    and ("They mostly computed, so here they share %d cores."):format(plan.cores)
    or "Here each takes as long as it did there, however many run at once: if they share a lock or "
    .. "a database, trace the program again at the new size."
  if not pool.settings then
    notes[3] = 'The pool\'s options are not in the trace; "recorded" has its number of threads.'
  elseif pool.settings.handler == "function" then
    notes[3] = "The pool's Lua handler is not in the trace; here a rejected task is lost."
  end
  return table.concat(notes, " ")
end

---Gives the scenario its `pools` and its `sweep`.
---@param given executors.lab.Scenario
---@param plan executors.lab.Plan
---@param progress fun(fraction: number)
---@return string? note
return function(given, plan, progress)
  local recorded = plan.traced and observed.options(plan.traced)
  local traced = recorded and observed.result(plan.traced, plan.duration)
  if traced then compareWithTrace(given, plan, traced.latency.p99) end
  local hasPriorities = recorded and type(recorded.workQueue) == "table"
    and recorded.workQueue.type == "priority"
  local queue = hasPriorities and "priority" or "linked"
  local widest = simulate(plan,
    { corePoolSize = 1, maximumPoolSize = MOST_WORKERS, growFirst = true })
  local sizes, tried, latencies, best = sizesUpTo(widest.largestPoolSize), {}, {}, math.huge
  for i, size in ipairs(sizes) do
    local isHopeless = size < widest.offeredLoad / 2 and i < #sizes
    latencies[i] = isHopeless and math.huge
      or simulate(plan, { corePoolSize = size, workQueue = queue }).latency.p99
    best, tried[#tried + 1] = math.min(best, latencies[i]), not isHopeless and size or nil
    progress(i / #sizes)
  end
  local limit, first = roundUp(math.max(NEAR_THE_BEST * best, best + WAKING)), 1
  while latencies[first] > limit do first = first + 1 end
  local enough, average = sizes[first], math.max(math.ceil(widest.offeredLoad), 1)
  local pools = {}
  if recorded then pools[1], recorded.name = recorded, "recorded" end
  if average < enough then
    local isRecorded = recorded and recorded.maximumPoolSize == average
    pools[#pools + 1] = not isRecorded
      and { name = "for the average", corePoolSize = average, workQueue = queue } or nil
    pools[#pools + 1] = { name = "elastic", corePoolSize = average, maximumPoolSize = enough,
      growFirst = true, workQueue = queue }
  end
  pools[#pools + 1] =
    { name = "with headroom", corePoolSize = enough + (enough + 1) // 2, workQueue = queue }
  given.pools, given.sweep = pools, {
    corePoolSize = tried, pool = { workQueue = queue }, seeds = 1,
    target = { latency = { p99 = limit } },
  }
  return (traced and describeTraced(plan, traced) .. " " or "")
    .. ("The target is within %s of the best p99 latency that any number of workers gives."):format(
      NEAR_THE_BEST * best < best + WAKING and "half a millisecond"
      or text.percent(NEAR_THE_BEST - 1))
end
