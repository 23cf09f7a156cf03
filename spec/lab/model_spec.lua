local closedForm = require "spec.support.closed_form"
local Executors = require "executors"
local expect = require "spec.support.expect"
local lab = require "executors.lab"
local process = require "spec.support.process"

local function within(fraction, expected, actual)
  assert.near(expected, actual, fraction * expected)
end

local function simulate(duration, load, pool, seed)
  return lab.simulate { duration = duration, seed = seed, load = load, pools = { pool } }[1]
end

-- `count` tasks of `service` seconds, all at time 0.
local function atOnce(count, service)
  return { service = service, arrivals = function(_, n) return n <= count and 0 or math.huge end }
end

local function bounded(core, max, capacity, handler)
  local queue = capacity > 0 and { type = "array", capacity = capacity } or "synchronous"
  return { corePoolSize = core, maximumPoolSize = max, workQueue = queue, handler = handler }
end

local function exponential(mean) return { distribution = "exponential", mean = mean } end

local function warningKinds(result)
  local kinds = {}
  for i, warning in ipairs(result.warnings) do kinds[i] = warning.kind end
  return kinds
end

describe("the simulator agrees with the closed form #slow", function()
  for _, case in ipairs { { 35, 1 }, { 150, 4 }, { 200, 4, 10 }, { 300, 4, 50 }, { 200, 4, 0 } } do
    local rate, workers, capacity = table.unpack(case)
    it(("for %d a second, %d workers, capacity %s"):format(rate, workers, capacity), function()
      local pool = capacity and bounded(workers, workers, capacity) or { corePoolSize = workers }
      local result = simulate(2e6 / rate, { rate = rate, service = exponential(0.02) }, pool)
      local rejection, wait = closedForm(rate, 0.02, workers, capacity or 1000)
      within(0.03, capacity and rejection or 0, result.rejected / result.submitted)
      within(0.03, wait, result.wait.mean)
      within(0.01, rate * (1 - rejection) * 0.02 / workers, result.utilization)
    end)
  end

  it("for log-normal service (Pollaczek-Khinchine)", function()
    local service = { distribution = "lognormal", mean = 0.01, stddev = 0.015 }
    local result = simulate(30000, { rate = 50, service = service }, { corePoolSize = 1 })
    within(0.03, 50 * (0.01 ^ 2 + 0.015 ^ 2) / (2 * 0.5), result.wait.mean)
  end)

  it("for a shared processor", function()
    local result = simulate(10000, { rate = 60, service = 0.01, cores = 1 }, bounded(0, 999, 0))
    within(0.03, 0.01 / (1 - 0.6), result.latency.mean)
  end)
end)

describe("a simulation", function()
  local load = { rate = 200, service = exponential(0.02) }

  it("gives one answer for one seed", function()
    assert.same(simulate(5, load, bounded(4, 4, 5), 7), simulate(5, load, bounded(4, 4, 5), 7))
    assert.not_same(simulate(5, load, bounded(4, 4, 5), 7), simulate(5, load, bounded(4, 4, 5), 8))
  end)

  it("seeds math.random for the scenario's functions", function()
    local random = { arrivals = function() return math.random() / 50 end, service = 0.01 }
    local results = lab.simulate {
      duration = 5, load = random, pools = { bounded(1, 1, 2), bounded(1, 1, 2) },
    }
    assert.same(results[1], results[2])
    assert.not_same(results[1], simulate(5, random, bounded(1, 1, 2), 2))
  end)

  it("keeps its memory flat over an hour at 1,000 tasks a second #slow", function()
    local out = process.output [[
      local function peakAfter(duration)
        local load = { rate = 1000, service = { distribution = "exponential", mean = 0.007 } }
        local result = require "executors.lab".simulate {
          duration = duration, load = load, pools = { { corePoolSize = 8 } } }[1]
        return io.open("/proc/self/status"):read("a"):match("VmHWM:%s*(%d+)"), result.completed
      end
      local minute = peakAfter(60)
      local hour, completed = peakAfter(3600)
      print(hour - minute, completed)]]
    local kilobytes, completed = out:match("(%S+)\t(%S+)")
    assert.is_true(tonumber(kilobytes) < 2048)
    within(0.002, 3600000, tonumber(completed))
  end)

  it("starts core workers, then queues, then grows, then rejects", function()
    local result = simulate(1, atOnce(10, 1), bounded(2, 5, 3))
    assert.same({ 10, 8, 2, 2, 5, 3 }, { result.submitted, result.completed, result.rejected,
      result.lost, result.largestPoolSize, result.largestQueueSize })
    assert.near(3 / 8, result.wait.mean, 1e-9)
    assert.same({ 1, 2, 2 }, { result.wait.max, result.latency.max, result.elapsed })
  end)

  it("retires workers above the core size after the keep-alive", function()
    local pool = bounded(1, 4, 0)
    pool.keepAliveTime, pool.unit = 2000, Executors.TimeUnit.MILLISECONDS
    local timeline = simulate(240, atOnce(4, 1), pool).timeline
    assert.same({ 4, 1, 1 }, { timeline[3].workers, timeline[4].workers, timeline[240].workers })
    pool.allowCoreThreadTimeOut = true
    assert.equal(0, simulate(240, atOnce(4, 1), pool).timeline[4].workers)
  end)

  it("reuses the worker that fell idle last, so that a trickle lets the others go", function()
    local pool = bounded(0, 4, 0)
    pool.keepAliveTime = 10
    local trickle = { service = 0.5, arrivals = function(_, n) return n <= 4 and 0 or 1 end }
    assert.equal(1, simulate(60, trickle, pool).timeline[240].workers)
  end)

  it("shares the cores among computing tasks", function()
    local computing = atOnce(4, function(_, n) return n == 1 and 1 or 2 end)
    computing.cores = 2
    local latency = simulate(1, computing, { corePoolSize = 4 }).latency
    assert.near(3.5, latency.max, 1e-6)
    assert.near((2 + 3 * 3.5) / 4, latency.mean, 1e-6)
  end)

  it("orders a priority queue by its function", function()
    local queue = { type = "priority", priority = function(service) return service end }
    local shrinking = atOnce(4, function(_, n) return 5 - n end)
    local result = simulate(1, shrinking, { corePoolSize = 1, workQueue = queue })
    assert.near((0 + 4 + 5 + 7) / 4, result.wait.mean, 1e-9)
  end)

  it("ends each period with its burst", function()
    local bursts = { every = 10, length = 2, rate = 64 }
    local bursty = { rate = 1, arrivals = "constant", bursts = bursts, service = 0 }
    assert.equal(8, simulate(8, bursty, { corePoolSize = 1 }).submitted)
    assert.equal(2 * (8 + 128), simulate(20, bursty, { corePoolSize = 1 }).submitted)
    bursty.rate, bursty.arrivals = 0, nil
    within(0.03, 12800, simulate(1000, bursty, { corePoolSize = 1 }).submitted)
  end)

  it("reports zeros when no task arrives", function()
    local result = simulate(1, atOnce(0, 1), { corePoolSize = 1 })
    assert.same({ 0, 0, 0 }, { result.submitted, result.utilization, result.wait.p99 })
  end)

  it("reports its progress", function()
    local seen = {}
    lab.simulate({ duration = 1200, load = load, pools = { bounded(4, 4, 5) } },
      { progress = function(fraction) seen[#seen + 1] = fraction end })
    assert.is_true(0 < seen[1] and seen[1] < seen[2] and seen[#seen] <= 1)
  end)
end)

describe("a simulated handler", function()
  local function outcome(handler)
    local result = simulate(1, atOnce(4, function(_, n) return n end), bounded(1, 1, 1, handler))
    return { result.completed, result.rejected, result.callerRan, result.elapsed }, result
  end

  it("follows each built-in policy", function()
    assert.same({ 2, 2, 0, 3 }, (outcome "abort"))
    assert.same({ 2, 2, 0, 3 }, (outcome "discard"))
    assert.same({ 2, 2, 0, 5 }, (outcome "discardOldest"))
    assert.same({ 4, 1, 1, 7 }, (outcome "callerRuns"))
    assert.same({ 4, 0, 0, 10 }, (outcome "block"))
  end)

  it("drops the new task when discardOldest finds nothing queued", function()
    assert.equal(1, simulate(1, atOnce(3, 1), bounded(1, 1, 0, "discardOldest")).completed)
  end)

  it("written in Lua can do what the built-in ones do", function()
    assert.same(outcome "discard", (outcome(function() end)))
    assert.same(outcome "callerRuns", (outcome(function(task) task:run() end)))
    assert.same(outcome "discardOldest", (outcome(function(task, pool)
      pool:getQueue()[1]:cancel()
      pool:execute(task)
    end)))
  end)

  it("can grow the pool", function()
    local _, result = outcome(function(task, pool)
      pool:setMaximumPoolSize(pool:getMaximumPoolSize() + 1)
      pool:execute(task)
    end)
    assert.same({ 4, 3 }, { result.completed, result.largestPoolSize })
  end)

  it("sleeps in virtual time", function()
    local sleep = Executors.sleep
    local _, result = outcome(function(task, pool)
      Executors.sleep(1000)
      pool:execute(task)
    end)
    assert.same({ 4, 1000 }, { result.completed, result.producerDelay.max })
    assert.equal(sleep, Executors.sleep)
  end)

  it("loses the task by raising, and is reported", function()
    local counts, result = outcome(function(task) error("no " .. select(3, task:getTask()), 0) end)
    assert.same(outcome "abort", counts)
    expect.contains(result.warnings[1].message, "raised 2 times, first: no 3")
  end)

  it("that resubmits for ever overflows instead of hanging", function()
    local _, result = outcome(function(task, pool) pool:execute(task) end)
    expect.contains(result.warnings[1].message, "stack overflow")
  end)

  it("is refused what cannot be simulated", function()
    expect.refuses("pools[1].handler: pool:shutdown cannot be simulated", outcome,
      function(_, pool) pool:shutdown() end)
  end)
end)

describe("the lab warns", function()
  local function kinds(rate, pool)
    return warningKinds(simulate(30, { rate = rate, service = exponential(0.02) }, pool))
  end

  it("of a maximum that an unbounded queue never reaches", function()
    assert.same({ "unreachableMax" }, kinds(100, { corePoolSize = 4, maximumPoolSize = 8 }))
  end)

  it("of a queue that keeps growing", function()
    assert.same({ "queueGrows" }, kinds(230, { corePoolSize = 4 }))
    assert.same({ "queueGrows" }, kinds(230, bounded(4, 8, 100000)))
  end)

  it("of handlers that hold up the producer", function()
    assert.same({ "callerRuns" }, kinds(300, bounded(4, 4, 10, "callerRuns")))
    assert.same({ "producerLate" }, kinds(300, bounded(4, 4, 10, "block")))
  end)

  it("of nothing in a pool that copes, or that sheds its overload", function()
    assert.same({}, kinds(180, { corePoolSize = 4 }))
    assert.same({}, kinds(50, bounded(4, 4, 50, "callerRuns")))
    assert.same({}, kinds(300, bounded(4, 4, 10)))
  end)
end)

describe("a real run", function()
  local function run(load, pool)
    return lab.run { duration = 0.01, load = load, pools = { pool } }[1]
  end

  it("admits as the simulation does", function()
    local gate, load = Executors.newCountDownLatch(2), atOnce(10, 1)
    load.task = function() gate:await() end
    local pool = bounded(2, 5, 3, function() gate:countDown() end)
    local real, virtual = run(load, pool), simulate(0.01, load, pool)
    for _, key in ipairs { "submitted", "completed", "rejected", "lost", "largestPoolSize" } do
      assert.equal(virtual[key], real[key], key)
    end
    assert.equal(3, real.largestQueueSize)
  end)

  it("counts the tasks that the caller ran", function()
    local gate, load = Executors.newCountDownLatch(1), atOnce(2, 0)
    load.task = function(_, number)
      if number == 1 then gate:await() else gate:countDown() end
    end
    local result = run(load, bounded(1, 1, 0, "callerRuns"))
    assert.same({ 2, 1, 1 }, { result.completed, result.rejected, result.callerRan })
  end)

  it("spends at least the service time, waiting or computing", function()
    local load = atOnce(3, 0.004)
    assert.is_true(run(load, { corePoolSize = 1 }).latency.max >= 0.012)
    load.cores = Executors.availableProcessors() + 1
    local result = run(load, { corePoolSize = 1 })
    assert.is_true(result.latency.max >= 0.012)
    assert.equal("coresDiffer", result.warnings[#result.warnings].kind)
  end)

  it("reports a body that raises", function()
    local load = atOnce(3)
    load.task = function() error("broken", 0) end
    local warnings = run(load, { corePoolSize = 1 }).warnings
    assert.equal("load.task raised 3 times, first: broken", warnings[#warnings].message)
  end)

  it("names a body that cannot cross states", function()
    local load, thread = atOnce(1), coroutine.create(print)
    load.task = function() return thread end
    expect.refuses("load.task: ", run, load, { corePoolSize = 1 })
  end)
end)
