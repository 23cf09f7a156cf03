-- A view's key, maxConcurrent, rate and retry. In virtual time, so that each instant is exact.

local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local KINDS = {
  fixed = function() return Executors.newFixedThreadPool(4) end,
  cached = function() return Executors.newCachedThreadPool() end,
  scheduled = function() return Executors.newScheduledThreadPool(4) end,
  stealing = function() return Executors.newWorkStealingPool(4) end,
  priority = function() return Executors.newFixedThreadPool(4, { workQueue = "priority" }) end,
  manual = function() return Executors.newFixedThreadPool(4, { manual = true }) end,
}

---Returns when it started.
local function work(seconds)
  local began = Executors.now()
  Executors.sleep(seconds)
  return began
end

local function startsOf(view, count, seconds)
  local futures = {}
  for i = 1, count do futures[i] = view:submit(work, seconds) end
  return futures
end

local function results(futures) return Executors.allOf(futures):get() end

---Fails until its `succeeds`th run, and logs the time of each.
local function flaky(log, succeeds)
  log:put(Executors.now())
  return log:size() >= succeeds or error("run " .. log:size(), 0)
end

local function drained(queue)
  local list = {}
  queue:drainTo(list)
  return list
end

for kind, newPool in pairs(KINDS) do
  local function check(name, body)
    it(name, function()
      for seed = 1, 5 do Executors.simulate(function() body(newPool()) end, { seed = seed }) end
    end)
  end

  describe("in a " .. kind .. " pool #realtime", function()
    check("tasks with equal keys run in turn, and others beside them", function(pool)
      local futures = {}
      for i, key in ipairs { 1, "1", 1.0, 1.5, 1, "1", 1.5 } do
        futures[i] = pool:with { key = key }:submit(work, 10)
      end
      assert.same({ 0, 0, 10, 0, 20, 10, 10 }, results(futures))
    end)

    check("a held task counts as queued, takes no worker, and can be cancelled", function(pool)
      local futures = startsOf(pool:with { key = "k" }, 9, 10)
      assert.equal(0, pool:submit(work, 1):get())
      assert.same({ 8, 8 }, { pool:getQueueSize(), #pool:getQueue() })
      assert.is_true(futures[2]:cancel() and pool:remove(futures[3]) and futures[1]:cancel(true))
      assert.same({ 1, 11 }, results { futures[4], futures[5] })
    end)

    check("maxConcurrent holds for a view, and for the views made from it", function(pool)
      local outer = pool:with { maxConcurrent = 2 }
      local inner = startsOf(outer:with { maxConcurrent = 1 }, 3, 10)
      local others = startsOf(outer, 2, 15)
      assert.same({ { 0, 15, 25 }, { 0, 10 } }, { results(inner), results(others) })
    end)

    check("a rate spaces the starts, and saves nothing up", function(pool)
      local view = pool:with { rate = 0.5 }
      assert.same({ 0, 2, 4, 6 }, results(startsOf(view, 4, 1)))
      Executors.sleep(93)
      assert.same({ 100, 102 }, results(startsOf(view, 2, 5)))
    end)

    check("a retry backs off, and keeps its place among its key's tasks", function(pool)
      local log = Executors.newBlockingQueue()
      local view = pool:with { key = "k", retry = { attempts = 4, delay = 1, factor = 3 } }
      local first, second = view:submit(flaky, log, 4), view:submit(work, 0)
      assert.same({ { true, 13 }, { 0, 1, 4, 13 } }, { results { first, second }, drained(log) })
    end)

    check("a run that times out is tried again on fresh copies", function(pool)
      local runs = Executors.newAtomic()
      local future = pool:with { timeLimit = 5, retry = { attempts = 3 } }:submit(function(list)
        list[#list + 1] = "changed"
        if runs:add(1) < 3 then Executors.sleep(3600) end
        return #list, Executors.now()
      end, {})
      assert.same({ 1, 10 }, { future:get() })
    end)

    check("shutdown lets held tasks run", function(pool)
      local futures = startsOf(pool:with { key = 1, rate = 0.1 }, 3, 1)
      local retried = pool:with { retry = { attempts = 2, delay = 50 } }
        :submit(flaky, Executors.newBlockingQueue(), 2)
      pool:close()
      assert.same({ { 0, 10, 20 }, true, 50 }, { results(futures), retried:get(), Executors.now() })
    end)

    check("shutdownNow returns held tasks", function(pool)
      local keyed = startsOf(pool:with { key = 1 }, 3, 9)
      local spaced = startsOf(pool:with { rate = 0.1 }, 2, 0)
      local retried = pool:with { retry = { attempts = 2, delay = 50 } }:submit(error)
      Executors.delay(1):thenApply(tasks.nothing, pool):get()
      assert.equal(4, #pool:shutdownNow())
      for _, future in ipairs { keyed[2], keyed[3], spaced[2], retried } do
        expect.fails("cancelled", future)
      end
      assert.is_true(pool:awaitTermination(1))
    end)

    check("a continuation and a task's own submission obey their view", function(pool)
      local view = pool:with { maxConcurrent = 1 }
      local first = view:submit(work, 10)
      local second = Executors.completedFuture(10):thenApply(work, view)
      local third = pool:submit(function() return view:submit(work, 10):get() end)
      assert.same({ 0, 10, 20 }, results { first, second, third })
    end)

    check("a task that waits for a later task of its key gets an error", function(pool)
      local view = pool:with { key = "k" }
      local err = expect.fails("failed", view:submit(function() view:submit(work, 0):get() end))
      expect.contains(err.message, "deadlock")
    end)
  end)
end

describe("in virtual time #realtime", function()
  it("a rate holds even when tasks have waited for a worker", function()
    assert.same({ 10, 11, 12 }, Executors.simulate(function()
      local pool = Executors.newFixedThreadPool(1)
      pool:submit(work, 10)
      return results(startsOf(pool:with { rate = 1 }, 3, 0))
    end))
  end)

  it("a timer takes its key when it is due, and a periodic task for each run", function()
    Executors.simulate(function()
      local view = Executors.newScheduledThreadPool(3):with { key = 1 }
      local log = Executors.newBlockingQueue()
      local late, soon = view:schedule(work, 5, 1), view:submit(work, 7)
      assert.same({ 7, 0 }, results { late, soon })
      view:scheduleWithFixedDelay(function() log:put(work(1)) end, 0, 10)
      assert.equal(9, view:submit(work, 20):get())
      expect.delivers({ 8, 29 }, log)
    end)
  end)

  it("jitter spreads the pauses within its fraction", function()
    local pauses = Executors.simulate(function()
      local log = Executors.newBlockingQueue()
      local retry = { attempts = 50, delay = 10, factor = 1, jitter = 0.5 }
      Executors.newFixedThreadPool(1):with { retry = retry }:submit(flaky, log, 50):get()
      local times = drained(log)
      for i = 1, 49 do times[i] = times[i + 1] - times[i] end
      times[50] = nil
      return times
    end)
    table.sort(pauses)
    assert.is_true(pauses[1] >= 5 and pauses[1] < 7 and pauses[49] > 13 and pauses[49] <= 15)
  end)
end)

describe("a retry", function()
  it("ends with the last error, which onError hears once", function()
    local log, errors = Executors.newBlockingQueue(), Executors.newBlockingQueue()
    local pool = pools.single { onError = function(err, future)
      errors:put(future:getName() .. ": " .. err.cause)
    end }
    pool:with { name = "job", retry = { attempts = 3 } }:execute(flaky, log, 9)
    pool:close()
    assert.same({ "job: run 3" }, drained(errors))
  end)

  it("asks `when`", function()
    local retry = { attempts = 9, when = function(err) return err.cause ~= "run 2" end }
    local view = pools.single():with { retry = retry }
    local future = view:submit(flaky, Executors.newBlockingQueue(), 9)
    assert.equal("run 2", expect.fails("failed", future).cause)
  end)

  it("is for each item of a map", function()
    local runs = Executors.newAtomic()
    local view = pools.fixed(2):with { maxConcurrent = 1, key = 1, retry = { attempts = 101 } }
    local list = {}
    for i = 1, 100 do list[i] = i end
    assert.same(list, view:map(function(n) return runs:add(1) % 2 == 0 and n or error() end, list))
    assert.equal(200, runs:get())
  end)
end)

describe("held tasks", function()
  it("fill a bounded queue", function()
    local pool = pools.fixed(2, { workQueue = { type = "array", capacity = 2 } })
    local view = pool:with { key = 1 }
    local gate = pools.occupy(view)
    local futures = { view:submit(tasks.double, 1), view:submit(tasks.double, 2) }
    expect.raises("rejected", view.submit, view, print)
    gate:countDown()
    assert.same({ 2, 4 }, results(futures))
  end)

  for _, handler in ipairs { "block", "callerRuns" } do
    it("keep their order with the handler " .. handler, function()
      local pool = pools.fixed(3,
        { handler = handler, workQueue = { type = "array", capacity = 2 } })
      local views, logs = {}, {}
      for key = 1, 3 do
        views[key], logs[key] = pool:with { key = key }, Executors.newBlockingQueue()
      end
      local expected = {}
      for i = 1, 300 do
        expected[i] = i
        for key = 1, 3 do views[key]:execute(tasks.put, logs[key], i) end
      end
      for key = 1, 3 do expect.delivers(expected, logs[key]) end
    end)
  end

  it("do not keep a waiting submitter from a worker that falls idle #realtime", function()
    assert.equal(1, Executors.simulate(function()
      local pool = Executors.newFixedThreadPool(2,
        { handler = "block", workQueue = { type = "array", capacity = 1 } })
      pool:submit(work, 1)
      startsOf(pool:with { key = 1 }, 2, 100)
      return pool:submit(work, 0):get()
    end))
  end)

  it("are drained in their key's order while the first waits for a retry #realtime", function()
    Executors.simulate(function()
      local pool = Executors.newFixedThreadPool(1)
      local view = pool:with { key = 1, retry = { attempts = 2, delay = 9 } }
      local futures = { view:submit(error), view:submit(print) }
      Executors.sleep(1)
      expect.identical(futures, pool:shutdownNow())
    end)
  end)

  it("cannot be run by a handler", function()
    local view = pools.saturated(function(task) task:run() end):with { key = 1 }
    expect.refuses("would break", view.submit, view, print)
  end)

  it("run before the script ends", function()
    assert.equal("1\n2\n3\n", (process.output [[
      local view = Executors.newCachedThreadPool():with { key = 1, rate = 100 }
      for i = 1, 3 do view:execute(print, i) end
    ]]))
  end)
end)

describe("a bad option is named:", function()
  for name, options in pairs {
    ["'key'"] = { key = true }, ["NaN"] = { key = 0 / 0 },
    ["'maxConcurrent'"] = { maxConcurrent = 0 },
    ["'rate'"] = { rate = 0 }, ["'retry'"] = { retry = 3 }, ["'retry.attempts'"] = { retry = {} },
    ["'retry.delay'"] = { retry = { attempts = 2, delay = -1 } },
    ["'retry.factor'"] = { retry = { attempts = 2, factor = 0.5 } },
    ["'retry.jitter'"] = { retry = { attempts = 2, jitter = 2 } },
    ["'retry.when'"] = { retry = { attempts = 2, when = 1 } },
    ["'retry.tries'"] = { retry = { tries = 2 } }, ["'progress'"] = { progress = 1 },
    ["'timeout'"] = { timeout = 1 },
  } do
    it(name, function()
      local pool = pools.single()
      expect.refuses(name, pool.with, pool, options)
    end)
  end

  it("a second key, and a retry of a periodic task", function()
    local view = pools.scheduled(1):with { key = 1, retry = { attempts = 2 } }
    expect.refuses("'key'", view.with, view, { key = 2 })
    expect.refuses("'retry'", view.scheduleAtFixedRate, view, print, 1, 1)
  end)
end)

describe("in virtual time #realtime", function()
  it("held tasks go on by priority, but those of a key keep their order", function()
    local function startOrder(options)
      return Executors.simulate(function()
        local view = Executors.newFixedThreadPool(2, { workQueue = "priority" }):with(options)
        local started, order = Executors.newBlockingQueue(), {}
        for _, priority in ipairs { 5, 9, 7, 1 } do
          view:with { priority = priority }:submit(function()
            started:put(priority)
            Executors.sleep(0.5)
          end)
        end
        for i = 1, 4 do order[i] = started:take() end
        return order
      end)
    end
    assert.same({ 5, 1, 7, 9 }, startOrder { rate = 1 })
    assert.same({ 5, 1, 7, 9 }, startOrder { maxConcurrent = 1 })
    assert.same({ 5, 9, 7, 1 }, startOrder { key = 1 })
  end)

  it("a high rate has no burst after a pause", function()
    Executors.simulate(function()
      local view = Executors.newFixedThreadPool(2):with { rate = 10000 }
      view:submit(Executors.now):get()
      Executors.sleep(1)
      local starts = {}
      for i = 1, 100 do starts[i] = view:submit(Executors.now) end
      assert.near(0.0099, starts[100]:get() - starts[1]:get(), 1e-6)
    end)
  end)

  local function pausesOf(retry)
    return Executors.simulate(function()
      local starts, pauses = Executors.newBlockingQueue(), {}
      local future = Executors.newSingleThreadExecutor():with { retry = retry }:submit(function()
        error { after = starts:put(Executors.now()) or 7 }
      end)
      expect.raises("failed", future.get, future)
      local last = starts:take()
      for start in function() return starts:poll() end do
        pauses[#pauses + 1], last = start - last, start
      end
      return pauses
    end)
  end

  it("a retry's pause is at most maxDelay", function()
    assert.same({ 1, 2, 3, 3 }, pausesOf { attempts = 5, delay = 1, maxDelay = 3 })
  end)

  it("a retry's pause is what its delay function returns", function()
    assert.same({ 7, 14, 20 }, pausesOf { attempts = 4, maxDelay = 20,
      delay = function(err, attempt) return err.cause.after * attempt end })
  end)
end)
