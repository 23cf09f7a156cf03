local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

-- Each waits for the future in a way that cannot end before the future does.
local WAITS = {
  get = function(future) future:get() end,
  allOf = function(future) Executors.allOf { future }:get() end,
  anyOf = function(future) Executors.anyOf { future, future }:get() end,
  thenApply = function(future) future:thenApply(tasks.nothing):get() end,
  asCompleted = function(future) Executors.asCompleted { future }():get() end,
}

---Makes each of the targets run a task that waits for the next target's task.
local function circle(targets, wait)
  local inboxes, futures = {}, {}
  for i, target in ipairs(targets) do
    local inbox = Executors.newBlockingQueue()
    inboxes[i], futures[i] = inbox, target:submit(function() wait(inbox:take()) end)
  end
  for i, inbox in ipairs(inboxes) do inbox:put(futures[i % #futures + 1]) end
  return futures
end

local function expectReported(futures)
  for _, future in ipairs(futures) do
    expect.contains(expect.fails("failed", future).message, "deadlock")
  end
end

describe("tasks that wait for each other in a circle", function()
  for name, wait in pairs(WAITS) do
    it("through " .. name .. " get an error, under any seed", function()
      for seed = 1, 10 do
        Executors.simulate(function()
          local stealing, fixed = Executors.newWorkStealingPool(5), Executors.newFixedThreadPool(5)
          expectReported(circle({ stealing, stealing }, wait))
          expectReported(circle({ stealing, stealing, stealing, stealing }, wait))
          expectReported(circle({ fixed, fixed, fixed }, wait))
          expectReported(circle({ stealing, fixed }, wait))
        end, { seed = seed })
      end
    end)
  end

  it("get an error on one worker, where only one of the waits is for a continuation", function()
    Executors.simulate(function()
      local pool, inbox = Executors.newWorkStealingPool(1), Executors.newBlockingQueue()
      local first = pool:submit(function() inbox:take():get() end)
      local second = pool:submit(function() first:get() end)
      inbox:put(second:thenApply(tasks.nothing))
      expectReported { first, second }
    end)
  end)

  it("get an error on real threads", function()
    local pool = pools.stealing(2)
    expectReported(circle({ pool, pool }, WAITS.get))
  end)

  it("are left alone if a timeout or another future can end a wait", function()
    Executors.simulate(function()
      local pool, timers = Executors.newWorkStealingPool(2), Executors.newScheduledThreadPool(1)
      local timed = circle({ pool, pool }, function(future) future:wait(3600) end)
      Executors.allOf(timed):get()
      local timer = timers:schedule(tasks.nothing, 3600)
      local open = circle({ pool, pool }, function(future)
        Executors.anyOf { future, timer }:get()
      end)
      Executors.allOf(open):get()
      assert.equal(7200, Executors.now())
    end)
  end)
end)

describe("a plain pool whose workers all wait for its own tasks", function()
  it("diagnoses the deadlock on one worker", function()
    local pool = pools.fixed(1)
    local parent = pool:submit(function() return Executors.fork(tasks.nothing):get() end)
    expect.contains(expect.fails("failed", parent).cause, "deadlock")
    assert.equal(2, pool:submit(tasks.double, 1):get())
  end)

  it("fails only the last to block", function()
    local pool, together = pools.fixed(2), Executors.newCountDownLatch(2)
    local forked = Executors.newCountDownLatch(2)
    local function parent()
      tasks.meet(together)
      local child = Executors.fork(tasks.identity, "child")
      tasks.meet(forked)
      local ok, result = pcall(child.get, child)
      return ok and result or result:match("deadlock")
    end
    local outcomes = Executors.allOf { pool:submit(parent), pool:submit(parent) }:get()
    table.sort(outcomes)
    assert.same({ "child", "deadlock" }, outcomes)
  end)

  it("lets a timed wait time out", function()
    local parent = pools.fixed(1):submit(function()
      return Executors.fork(tasks.nothing):wait(0.01)
    end)
    assert.is_false(parent:get())
  end)

  it("sees no deadlock while a worker is free", function()
    local pool = pools.fixed(2)
    local function parent(n) return Executors.fork(tasks.double, n):get() end
    for i = 1, 200 do assert.equal(2 * i, pool:submit(parent, i):get()) end
  end)

  it("diagnoses the deadlock when a resize takes the other worker away", function()
    local pool = pools.fixed(2)
    local gate = pools.occupy(pool)
    local parent = pool:submit(function() return Executors.fork(tasks.nothing):get() end)
    expect.eventually(1, pool.getQueueSize, pool)
    expect.steadily(false, parent.isDone, parent)
    pool:configure { corePoolSize = 1, maximumPoolSize = 1 }
    gate:countDown()
    expect.contains(expect.fails("failed", parent).cause, "deadlock")
  end)

  it("keeps the one free worker from timing out before the awaited timer is due", function()
    local pool = pools.scheduled(2, { allowCoreThreadTimeOut = true, keepAliveTime = 0.2 })
    local parent = pool:submit(function() return pool:schedule(tasks.double, 0.4, 1):get() end)
    assert.equal(2, parent:get(30))
  end)
end)

-- Each is given a target with room for one task at a time, and waits for a second task there.
local SECOND_TASKS = {
  ["a key"] = function(pool) return pool:with { key = "k" } end,
  ["maxConcurrent"] = function(pool) return pool:with { maxConcurrent = 1 } end,
  ["an outer view's maxConcurrent"] = function(pool)
    return pool:with { maxConcurrent = 1 }:with { maxConcurrent = 5, rate = 100 }
  end,
}

local function forEachSeed(scenario)
  for seed = 1, 10 do Executors.simulate(scenario, { seed = seed }) end
end

local function attempt(fn, ...)
  local ok, result = pcall(fn, ...)
  return ok and "went on" or tostring(result):match("deadlock") or result
end

local function sorted(futures)
  local outcomes = Executors.allOf(futures):get()
  table.sort(outcomes)
  return outcomes
end

describe("a circle of waits", function()
  for name, limit in pairs(SECOND_TASKS) do
    it("through " .. name .. " is reported", function()
      forEachSeed(function()
        local kinds = { Executors.newFixedThreadPool(4), Executors.newWorkStealingPool(4) }
        for _, pool in ipairs(kinds) do
          local view = limit(pool)
          expectReported { view:submit(function() view:submit(tasks.nothing):get() end) }
        end
      end)
    end)
  end

  it("through all the places of a view fails just one of their holders", function()
    forEachSeed(function()
      local view = Executors.newFixedThreadPool(5):with { maxConcurrent = 3 }
      local together, submitted = Executors.newCountDownLatch(3), Executors.newCountDownLatch(3)
      local function parent()
        tasks.meet(together)
        local child = view:submit(tasks.nothing)
        tasks.meet(submitted)
        return attempt(child.get, child)
      end
      assert.same({ "deadlock", "went on", "went on" },
        sorted { view:submit(parent), view:submit(parent), view:submit(parent) })
    end)
  end)

  it("through the workers of two pools fails just one waiter", function()
    forEachSeed(function()
      local left, right = Executors.newFixedThreadPool(1), Executors.newFixedThreadPool(1)
      local together = Executors.newCountDownLatch(2)
      local function ask(other)
        tasks.meet(together)
        local answer = other:submit(tasks.nothing)
        return attempt(answer.get, answer)
      end
      assert.same({ "deadlock", "went on" },
        sorted { left:submit(ask, right), right:submit(ask, left) })
    end)
  end)

  it("through room in a queue that held tasks fill is reported", function()
    forEachSeed(function()
      local view = Executors.newFixedThreadPool(3,
        { workQueue = { type = "array", capacity = 1 }, handler = "block" }):with { key = "k" }
      expectReported { view:submit(function()
        for _ = 1, 2 do view:submit(tasks.nothing) end
      end) }
    end)
  end)

  for _, method in ipairs { "awaitQuiescence", "close" } do
    it("through another pool's " .. method .. " is reported", function()
      forEachSeed(function()
        local pool, other = Executors.newFixedThreadPool(2), Executors.newFixedThreadPool(2)
        local waiter = pool:submit(function()
          local own = Executors.currentTask()
          other:submit(own.wait, own)
          Executors.sleep(1)
          other[method](other)
        end)
        expectReported { waiter }
      end)
    end)
  end

  it("that closes only after the wait has begun is reported then", function()
    forEachSeed(function()
      local pool, other = Executors.newFixedThreadPool(1), Executors.newFixedThreadPool(1)
      expectReported { pool:submit(function()
        Executors.delay(10):thenApply(tasks.nothing, pool):get()
      end) }
      expectReported { pool:submit(function()
        local own = Executors.currentTask()
        Executors.delay(10):thenCompose(function() return own end, other):get()
      end) }
      assert.near(20, Executors.now(), 1)
    end)
  end)

  it("of a thousand suspended tasks is reported", function()
    Executors.simulate(function()
      local pool, promise = Executors.newWorkStealingPool(2), Executors.newPromise()
      local gate = promise:getFuture()
      local last = pool:submit(function() gate:get():get() end)
      for _ = 1, 1000 do last = pool:submit(last.get, last) end
      promise:complete(last)
      assert.is_true(last:wait(60))
    end)
  end)

  it("fails none of the tasks that only wait behind it", function()
    forEachSeed(function()
      local pool = Executors.newFixedThreadPool(4)
      local first = circle({ pool, pool }, WAITS.get)[1]
      assert.is_true(pool:submit(first.wait, first):get())
    end)
  end)
end)

describe("a script whose wait needs a task for the host", function()
  local function callHost() return Executors.submitToHost(tasks.nothing):get() end
  local NEEDS = {
    ["a retried task behind it"] = function(pool)
      local view = pool:with { retry = { attempts = 2 } }
      view:submit(callHost)
      view:submit(callHost):get()
    end,
    ["a task behind an allOf of it"] = function(pool)
      pool:submit(function() Executors.allOf { Executors.submitToHost(tasks.nothing) }:get() end)
      pool:submit(tasks.nothing):get()
    end,
    ["a task behind another pool's call of it"] = function(pool)
      local other = Executors.newWorkStealingPool(1)
      pool:submit(function() other:submit(callHost):get() end)
      pool:submit(tasks.nothing):get()
    end,
    ["quiescence"] = function(pool)
      pool:submit(callHost)
      pool:awaitQuiescence()
    end,
    ["a scope"] = function(pool)
      local scope = pool:scope()
      scope:submit(callHost)
      scope:join()
    end,
    ["room in a queue"] = function(pool)
      pool:configure { queueCapacity = 1, handler = "block" }
      for _ = 1, 3 do pool:submit(callHost) end
    end,
  }
  for name, wait in pairs(NEEDS) do
    it("is told so, when it waits for " .. name, function()
      forEachSeed(function()
        expect.refuses("submitted to the host", wait, Executors.newFixedThreadPool(1))
      end)
    end)
  end
end)

describe("a circle that will open by itself is no deadlock:", function()
  local function inOnlyWorker(kind, body)
    forEachSeed(function()
      local pool = Executors.newFixedThreadPool(1)
      assert.equal(kind, pool:submit(function() return select(2, pcall(body, pool)).kind end):get())
    end)
  end

  it("a scope's timeout cancels the queued task", function()
    inOnlyWorker("timeout", function(pool)
      local scope = pool:scope { timeout = 5 }
      scope:submit(tasks.nothing)
      scope:join()
    end)
  end)

  it("orTimeout cancels the queued task", function()
    inOnlyWorker("cancelled", function(pool)
      local queued = pool:submit(tasks.nothing)
      queued:orTimeout(5)
      queued:get()
    end)
  end)

  it("another input of allOf fails", function()
    inOnlyWorker("failed", function(pool)
      local failing = Executors.delay(5):thenApply(error, Executors.newFixedThreadPool(1))
      Executors.allOf { pool:submit(tasks.nothing), failing }:get()
    end)
  end)

  it("but it is reported once the other input of allOf has succeeded", function()
    forEachSeed(function()
      local pool, promise = Executors.newFixedThreadPool(1), Executors.newPromise()
      local other = promise:getFuture()
      local waiter = pool:submit(function()
        Executors.allOf { pool:submit(tasks.nothing), other }:get()
      end)
      assert.is_false(waiter:wait(5))
      promise:complete()
      expectReported { waiter }
    end)
  end)
end)

describe("in a work-stealing pool", function()
  local function onOneWorker(body)
    for seed = 1, 10 do
      assert.equal("went on", Executors.simulate(function()
        return Executors.newWorkStealingPool(1):submit(body):get()
      end, { seed = seed }))
    end
  end

  it("a task that cannot yield lets the sleeper that it needs go on #threads", function()
    onOneWorker(function()
      local sleeper = Executors.fork(Executors.sleep, 2)
      Executors.delay(1):get()
      return coroutine.wrap(attempt)(sleeper.get, sleeper)
    end)
    onOneWorker(function()
      local permits = Executors.newSemaphore(1)
      Executors.fork(function()
        local _ <close> = permits:acquire()
        Executors.sleep(2)
      end)
      Executors.delay(1):get()
      return coroutine.wrap(attempt)(permits.acquire, permits)
    end)
  end)

  it("a parent goes on when its fork, which waits for a latch, is cancelled", function()
    onOneWorker(function()
      local latch = Executors.newCountDownLatch(1)
      local fork = Executors.fork(latch.await, latch)
      Executors.delay(1):thenApply(function() fork:cancel() end, Executors.newFixedThreadPool(1))
      fork:wait()
      return attempt(latch.countDown, latch)
    end)
  end)

  it("many separate circles are all reported at the first review", function()
    Executors.simulate(function()
      local pool, futures = Executors.newWorkStealingPool(1), {}
      for i = 1, 100 do
        futures[i] = pool:submit(function()
          local own = Executors.currentTask()
          Executors.fork(own.get, own):get()
        end)
      end
      expectReported(futures)
      assert.is_true(Executors.now() < 1)
    end)
  end)
end)
