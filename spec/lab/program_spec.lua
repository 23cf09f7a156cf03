local Executors = require "executors"
local expect = require "spec.support.expect"
local lab = require "executors.lab"

local EVERY_SECOND = { arrivals = "constant", rate = 1, service = 1.5 }

local function named(name) return { threadFactory = { name = name } } end

local function twoStages(options)
  local first = Executors.newFixedThreadPool(options.first, named "first")
  local second = Executors.newFixedThreadPool(options.second, named "second")
  return function(service)
    return first:submit(Executors.sleep, service)
      :thenApply(function() Executors.sleep(3) end, second)
  end
end

local function simulate(program, load, options)
  return lab.simulate({ duration = 10, load = load, program = program,
    pools = { options or {} } })[1]
end

local function completedByPool(result)
  local counts = {}
  for _, pool in ipairs(result.pools) do counts[pool.name] = pool.completed end
  return counts
end

describe("a scenario's program #libraries", function()
  it("has a result from end to end, and one for each of its pools", function()
    local result = simulate(twoStages, EVERY_SECOND, { first = 2, second = 3 })
    local first, second = table.unpack(result.pools)
    assert.same({ 10, 4.5, 5 }, { result.completed, result.latency.max, result.largestPoolSize })
    assert.same({ first = 10, second = 10 }, completedByPool(result))
    assert.near(1.5, first.latency.max, 1e-6)
    assert.near(3, second.latency.max, 1e-6)
  end)

  it("may have no load, and scheduled and work-stealing pools", function()
    local result = lab.simulate({ program = function()
      local timer = Executors.newScheduledThreadPool(1, named "timer")
      local forks = Executors.newWorkStealingPool(2, named "forks")
      timer:scheduleAtFixedRate(function()
        forks:submit(function() Executors.fork(Executors.sleep, 1):get() end)
      end, 0, 60)
      Executors.sleep(3590)
    end })[1]
    assert.same({ timer = 60, forks = 120 }, completedByPool(result))
    assert.equal("work-stealing, parallelism 2", result.pools[2].pool)
  end)

  it("is swept for the fewest workers in all", function()
    local finding = lab.sweep { duration = 10, load = EVERY_SECOND, program = twoStages, sweep = {
      vary = { ["pool.first"] = { 4, 2, 1 }, ["pool.second"] = { from = 1, to = 4 } },
      target = { latency = { max = 4.5 } },
    } }
    assert.same({ first = 2, second = 3 }, finding.options)
  end)

  it("counts rejections and errors, and never passes with errors", function()
    local function program()
      local pool = Executors.newThreadPoolExecutor { corePoolSize = 1, workQueue = "synchronous" }
      return function(service, number)
        return pool:submit(function()
          Executors.sleep(service)
          assert(number ~= 1, "the first one")
        end)
      end
    end
    local result = simulate(program, EVERY_SECOND)
    assert.same({ 4, 5, 1 }, { result.completed, result.refused, result.failed })
    expect.contains(result.warnings[1].message, "the first one")
    assert.is_false(lab.sweep({ duration = 10, load = EVERY_SECOND, program = program,
      sweep = { vary = {}, target = { rejected = 1 } } }).met)
  end)

  it("does not pass with a pool that is too small, or that drops tasks on the side", function()
    local function cheapest(program)
      return lab.sweep({ duration = 10, load = { arrivals = "constant", rate = 2, service = 1.1 },
        program = program, sweep = { vary = { ["pool.size"] = { from = 1, to = 5 } }, target = {} },
      }).options.size
    end
    assert.equal(3, cheapest(function(options)
      local pool = Executors.newFixedThreadPool(options.size)
      return function(service) return pool:submit(Executors.sleep, service) end
    end))
    assert.equal(3, cheapest(function(options)
      local main, side = Executors.newFixedThreadPool(1), Executors.newThreadPoolExecutor {
        corePoolSize = options.size, workQueue = "synchronous", handler = "discard" }
      return function(service)
        side:execute(Executors.sleep, service)
        return main:submit(math.abs, 1)
      end
    end))
  end)

  it("gets a warning if its tasks only compute", function()
    local result = simulate(function()
      local pool = Executors.newFixedThreadPool(1)
      return function() return pool:submit(math.abs, 1) end
    end, EVERY_SECOND)
    assert.equal("noServiceTime", result.warnings[1].kind)
  end)

  it("runs on real threads too #threads", function()
    local results = lab.run { duration = 0.01, load = { arrivals = "constant", rate = 300 },
      pools = { {}, {}, {} },
      program = function()
        local pool = Executors.newFixedThreadPool(1, named "only")
        return function() return pool:submit(math.abs, 1) end
      end }
    for i = 1, 3 do
      assert.same({ 3, { only = 3 } }, { results[i].completed, completedByPool(results[i]) })
    end
  end)

  it("is told what it has done wrong, and leaves no trace running", function()
    for part, program in pairs {
      ["to return a function that submits"] = function() end,
      ["to return a future"] = function() return tostring end,
      ["program: oops"] = function() error("oops", 0) end,
      ["were not done after"] = function()
        local kept = Executors.newPromise()
        return function() return kept:getFuture() end
      end,
    } do
      expect.refuses(part, simulate, program, EVERY_SECOND)
    end
    expect.refuses("no trace", Executors.stopTrace, "unused.json")
  end)
end)
