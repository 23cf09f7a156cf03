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
