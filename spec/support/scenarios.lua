-- Random lab scenarios of one pool, and the ways to run them that must agree.

local Executors = require "executors"
local lab = require "executors.lab"

local scenarios = {}

local function pick(...) return (select(math.random(select("#", ...)), ...)) end
local function sometimes(value) return math.random(3) == 1 and value or nil end

local function randomView()
  local rate, most = 20 + 70 * math.random(), math.random(3)
  return pick({ rate = rate }, { maxConcurrent = most }, { rate = rate, maxConcurrent = most })
end

local function randomClient()
  local timeout = pick(nil, 0.05 + math.random() / 5)
  return { timeout = timeout, cancel = timeout and pick(true, false), attempts = math.random(3),
    delay = pick(0, math.random() / 10), jitter = pick(0, 0.5) }
end

local function randomTasks(mayBeHeld)
  return {
    rate = math.random(10, 80),
    bursts = sometimes { every = 0.7, length = 0.2, rate = 200 },
    service = pick({ distribution = "exponential", mean = 0.04 },
      { distribution = "lognormal", mean = 0.03, stddev = 0.02 }),
    keys = mayBeHeld and sometimes(math.random(6)) or nil,
    view = mayBeHeld and sometimes(randomView()) or nil,
    client = sometimes(randomClient()),
  }
end

local function backOff(task, pool)
  Executors.sleep(0.0137)
  pool:execute(task)
end

local function randomPool(mayBeHeld)
  local core = math.random(0, 3)
  return {
    corePoolSize = core,
    maximumPoolSize = math.max(core, 1) + math.random(0, 3),
    keepAliveTime = pick(0.031, 0.5, 60),
    allowCoreThreadTimeOut = sometimes(true),
    growFirst = sometimes(true),
    workQueue = pick("linked", "synchronous", { type = "array", capacity = math.random(6) },
      { type = "priority", capacity = math.random(6) }),
    handler = pick("abort", "discard", "discardOldest", "block", backOff, "callerRuns"),
    view = mayBeHeld and sometimes(randomView()) or nil,
  }
end

function scenarios.random(seed)
  math.randomseed(seed)
  local mayBeHeld, load = pick(true, false), { classes = {} }
  for i = 1, math.random(0, 3) do
    load.classes[i] = randomTasks(mayBeHeld)
    load.classes[i].name, load.classes[i].priority = "class " .. i, pick(nil, math.random(3))
  end
  return { duration = 2, seed = seed, load = #load.classes > 0 and load or randomTasks(mayBeHeld),
    pools = { randomPool(mayBeHeld) } }
end

---Round numbers, so that tasks arrive, end and time out at the same instants.
function scenarios.withTies(seed)
  math.randomseed(seed)
  local timeout, pool = pick(nil, 0.1, 0.2), randomPool(false)
  pool.keepAliveTime, pool.view = pick(0.05, 0.1, 60), sometimes { rate = pick(10, 20, 50) }
  return { duration = 2, seed = seed, pools = { pool }, load = {
    arrivals = "constant", rate = pick(10, 20, 50, 100), service = pick(0.05, 0.1, 0.2, 0.3),
    bursts = sometimes { every = 1, length = 0.2, rate = 200 }, keys = sometimes(3),
    client = sometimes { timeout = timeout, cancel = timeout and pick(true, false), attempts = 2,
      delay = pick(0, 0.1) },
  } }
end

local COUNTS = { "submitted", "completed", "lost", "rejected", "refused", "timedOut", "failed",
  "attempts", "wasted", "callerRan", "largestPoolSize", "largestQueueSize" }

function scenarios.counts(result)
  local counts = { meanLatency = ("%.6f"):format(result.latency.mean) }
  for _, key in ipairs(COUNTS) do counts[key] = result[key] end
  for i, class in ipairs(result.classes or {}) do counts[i] = scenarios.counts(class) end
  return counts
end

---The result from a real pool on a virtual clock.
function scenarios.onRealPool(scenario)
  return Executors.simulate(function() return lab.run(scenario)[1] end, { seed = scenario.seed })
end

return scenarios
