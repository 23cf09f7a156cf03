local Executors = require "executors"
local expect = require "spec.support.expect"
local lab = require "executors.lab"

local function atOnce(count) return function(_, n) return n <= count and 0 or math.huge end end

local function simulate(load, pool)
  return lab.simulate({ duration = 10, load = load, pools = { pool or { corePoolSize = 1 } } })[1]
end

local function kinds(result)
  local found = {}
  for i, warning in ipairs(result.warnings) do found[i] = warning.kind end
  return found
end

local function twoClasses()
  return { classes = {
    { name = "slow", arrivals = atOnce(3), service = 1, priority = 2 },
    { name = "urgent", arrivals = atOnce(2), service = 0.25, priority = 1 },
  } }
end

describe("classes of task", function()
  it("have results of their own, and a priority queue heeds their priorities", function()
    local result = simulate(twoClasses(), { corePoolSize = 1, workQueue = "priority" })
    local slow, urgent = table.unpack(result.classes)
    assert.same({ 5, "slow", 3, 3.5, "urgent", 2, 1.5 }, { result.completed,
      slow.name, slow.completed, slow.latency.max,
      urgent.name, urgent.completed, urgent.latency.max })
    assert.same({}, kinds(result))
  end)

  it("get a warning if the queue ignores their priorities", function()
    local result = simulate(twoClasses())
    assert.same({ 3.5, "priorityIgnored" }, { result.classes[2].latency.max, kinds(result)[1] })
  end)

  it("each keep their tasks when another class changes", function()
    local function firstClass(otherRate)
      return simulate({ classes = {
        { name = "a", rate = 50, service = { distribution = "exponential", mean = 0.01 } },
        { name = "b", rate = otherRate, service = 0.01 },
      } }, { corePoolSize = 100 }).classes[1]
    end
    assert.same(firstClass(1), firstClass(30))
  end)

  it("give a sweep its target", function()
    local load = twoClasses()
    load.classes[2].target = { latency = { max = 0.6 } }
    local finding = lab.sweep { duration = 10, load = load,
      sweep = { corePoolSize = { from = 1, to = 9 }, pool = { workQueue = "priority" } } }
    assert.equal(4, finding.options.corePoolSize)
    expect.contains(finding.target, "urgent max latency at most 600 ms")
    expect.contains(finding.target, "slow rejected at most 0%")
  end)
end)

describe("a target", function()
  it("is not met by a class that has no completed task", function()
    local load = twoClasses()
    load.classes[2].arrivals, load.classes[2].target = atOnce(0), { latency = { p99 = 9 } }
    local result = simulate(load)
    assert.is_false(result.met)
    expect.contains(result.miss, "no completed task for the urgent p99 latency")
  end)

  it("is not met by a pool that holds its producer up more and more", function()
    for handler, workers in pairs { block = 5, callerRuns = 4 } do
      local finding = lab.sweep {
        duration = 20, load = { arrivals = "constant", rate = 45, service = 0.1 },
        sweep = { corePoolSize = { from = 1, to = 9 }, capacity = 20, pool = { handler = handler },
          target = { latency = { p99 = 600 }, rejected = 1 } },
      }
      assert.equal(workers, finding.options.corePoolSize)
    end
  end)
end)

describe("load.speed", function()
  it("multiplies the rate and the rate of bursts", function()
    assert.equal(3 * (80 + 100), simulate({ arrivals = "constant", rate = 10, service = 0,
      speed = 3, bursts = { every = 5, length = 1, rate = 50 } }).submitted)
  end)
end)

describe("clients", function()
  local function counts(client, pool)
    local result = simulate({ arrivals = atOnce(4), service = 1, client = client }, pool)
    return { result.submitted, result.completed, result.refused, result.timedOut, result.attempts,
      result.wasted }, result
  end
  local NO_QUEUE = { corePoolSize = 1, workQueue = "synchronous" }

  it("that time out leave their tasks to run for nobody, unless they cancel them", function()
    assert.same({ 4, 2, 0, 2, 4, 2 }, (counts { timeout = 2.5 }))
    assert.same({ 4, 2, 0, 2, 4, 1 }, (counts { timeout = 2.5, cancel = true }))
  end)

  it("lose no task whose retry succeeds, and wait from the first attempt", function()
    local found, result = counts({ attempts = 4, delay = 1.5, factor = 1 }, NO_QUEUE)
    assert.same({ 4, 4, 0, 0, 10, 0 }, found)
    assert.same({ 0, 6, 5.5 }, { result.lost, result.rejected, result.latency.max })
  end)

  it("back off by the factor, and give up after the last attempt", function()
    local found, result = counts({ attempts = 3, delay = 0.4 }, NO_QUEUE)
    assert.same({ 4, 2, 2, 0, 10, 0 }, found)
    assert.near(0.4 + 0.8 + 1, result.latency.max, 1e-9)
  end)

  it("make a storm that outlasts its burst, unless the queue is short", function()
    local function lastAttempts(capacity)
      local pool = { corePoolSize = 2, workQueue = { type = "linked", capacity = capacity } }
      local result = lab.simulate({ duration = 37, pools = { pool }, load = {
        arrivals = "constant", rate = 10, bursts = { every = 20, length = 2, rate = 60 },
        service = 0.1, client = { timeout = 1, attempts = 3 },
      } })[1]
      local sum = 0
      for _, bin in ipairs(result.timeline) do sum = sum + (bin.time > 33 and bin.attempts or 0) end
      return sum, kinds(result)
    end
    local storm, warnings = lastAttempts(nil)
    assert.near(3 * 40, storm, 6)
    assert.same({ "queueGrows", "retryStorm" }, warnings)
    assert.near(40, (lastAttempts(10)), 2)
  end)
end)

describe("a handler in a simulation", function()
  it("may retry any number of times, and the task counts once", function()
    local result = simulate({ arrivals = atOnce(2), service = 50 }, {
      corePoolSize = 1, workQueue = "synchronous",
      handler = function(task, pool)
        Executors.sleep(0.01)
        pool:execute(task)
      end,
    })
    assert.same({ 2, 2, 0, 5000 },
      { result.submitted, result.completed, result.refused, result.rejected })
  end)
end)

describe("the lab's pools", function()
  local FOUR = { corePoolSize = 4 }
  local function longest(load, pool)
    load.arrivals, load.service = atOnce(4), 1
    return simulate(load, pool).latency.max
  end

  it("grow first if they are asked to", function()
    assert.equal(1, longest({}, { corePoolSize = 1, maximumPoolSize = 4, growFirst = true }))
  end)

  it("run the tasks of a key one at a time", function()
    assert.equal(4, longest({ keys = 1 }, FOUR))
    assert.equal(2, longest({ keys = function(_, number) return "host " .. number % 2 end }, FOUR))
  end)

  it("keep to the rate and the concurrency of a view, on the load or on the pool", function()
    assert.equal(2.5, longest({ view = { rate = 2 } }, FOUR))
    assert.equal(2, longest({}, { corePoolSize = 4, view = { maxConcurrent = 2 } }))
  end)
end)

describe("a sweep's vary", function()
  local function sweep(vary, given)
    given.vary, given.target = vary, { latency = { max = 2 } }
    return lab.sweep { duration = 10, load = { arrivals = atOnce(4), service = 1 }, sweep = given }
  end

  it("tries options of the pool, and prefers the earlier values", function()
    local finding = sweep(
      { ["pool.growFirst"] = { false, true }, ["pool.view.rate"] = { 1, 5, 9 } },
      { corePoolSize = 1, maximumPoolSize = { from = 1, to = 4 } })
    assert.same({ ["pool.growFirst"] = true, ["pool.view.rate"] = 5 }, finding.varied)
    assert.same({ 3, 24 }, { finding.options.maximumPoolSize, finding.candidates })
    expect.contains(finding.lua, "local view = pool:with { rate = 5 }")
  end)

  it("tries fields of the load", function()
    local finding = sweep({ ["load.service"] = { 1, 0.5, 0.25 } }, { corePoolSize = 1 })
    assert.same({ ["load.service"] = 0.5 }, finding.varied)
  end)

  it("names a path that leads nowhere", function()
    expect.refuses('expected a path that starts with "pool." or "load."', sweep,
      { growFirst = { true } }, { corePoolSize = 1 })
    expect.refuses("load.servce: unknown field", sweep, { ["load.servce"] = { 1 } },
      { corePoolSize = 1 })
  end)
end)
