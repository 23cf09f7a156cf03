local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

local TimeUnit = Executors.TimeUnit

local function flags(future) return { future:getState(), future:isDone(), future:isCancelled() } end

describe("a future", function()
  it("gives all the return values, trailing nils included, every time", function()
    local future = pools.single():submit(tasks.identity, 1, nil, "three", nil)
    for _ = 1, 2 do assert.same({ 1, nil, "three", n = 4 }, table.pack(future:get())) end
    assert.equal(0, select("#", pools.single():submit(tasks.nothing):get()))
  end)

  it("goes from pending through running to success", function()
    local pool = pools.single()
    local gate, running = pools.occupy(pool)
    local queued = pool:submit(tasks.nothing)
    assert.same({ "running", false, false }, flags(running))
    assert.same({ "pending", false, false }, flags(queued))
    gate:countDown()
    assert.is_true(queued:wait())
    assert.same({ "success", true, false }, flags(queued))
  end)

  it("times out and leaves the task alone", function()
    local gate, future = pools.occupy(pools.single())
    local began = Executors.now()
    expect.raises("timeout", future.get, future, 0.01)
    assert.is_false(future:wait(10, TimeUnit.MILLISECONDS))
    assert.is_true(Executors.now() - began >= 0.02)
    gate:countDown()
    assert.equal(1, future:get())
  end)

  it("takes any negative timeout for zero", function()
    local _, future = pools.occupy(pools.single())
    for _, timeout in ipairs { 0, -1, math.mininteger, -math.huge } do
      expect.raises("timeout", future.get, future, timeout)
      expect.raises("timeout", future.get, future, timeout, TimeUnit.DAYS)
    end
  end)

  it("takes a huge timeout for no limit", function()
    local pool = pools.single()
    for _, timeout in ipairs { math.huge, math.maxinteger, 1e300 } do
      assert.is_true(pool:submit(Executors.sleep, 0.002):wait(timeout))
      assert.is_true(pool:submit(Executors.sleep, 0.002):wait(timeout, TimeUnit.DAYS))
    end
  end)

  it("wakes waiters in many states", function()
    local gate, future = pools.occupy(pools.single())
    local waiters, futures = pools.fixed(4), {}
    for i = 1, 4 do
      futures[i] = pools.start(waiters, function(started)
        started:countDown()
        return future:get()
      end)
    end
    gate:countDown()
    assert.same({ 1, 1, 1, 1 }, Executors.allOf(futures):get())
  end)

  it("has one handle in each state", function()
    local pool = pools.single()
    local future = pool:submit(tasks.nothing)
    local known = { [future] = true }
    assert.is_true(known[pool:submit(tasks.identity, future):get()])
    assert.is_true(pool:submit(rawequal, future, future):get())
  end)

  it("outlives its pool", function()
    local future
    do
      local pool <close> = Executors.newSingleThreadExecutor()
      future = pool:submit(tasks.identity, { "kept" })
    end
    collectgarbage()
    assert.same({ "kept" }, future:get(0))
  end)

  it("runs a callable table", function()
    local adder = setmetatable({ base = 40 }, { __call = function(t, n) return t.base + n end })
    assert.equal(42, pools.single():submit(adder, 2):get())
  end)
end)

describe("cancel", function()
  it("keeps a queued task from running", function()
    local pool, count = pools.single(), Executors.newAtomic()
    local gate = pools.occupy(pool)
    local future = pool:submit(tasks.increment, count)
    assert.is_true(future:cancel())
    assert.same({ "cancelled", true, true }, flags(future))
    assert.is_true(future:wait(0))
    expect.contains(expect.fails("cancelled", future).message, "cancel")
    gate:countDown()
    pool:close()
    assert.equal(0, count:get())
  end)

  it("returns false on any finished future", function()
    local pool = pools.single()
    local succeeded, failed = pool:submit(tasks.double, 1), pool:submit(tasks.raise, "boom")
    local _, cancelled = pools.occupy(pool)
    cancelled:cancel(true)
    for _, future in ipairs { succeeded, failed, cancelled } do
      local state = future:getState()
      assert.is_false(future:cancel(true))
      assert.equal(state, future:getState())
    end
  end)

  it("without an interrupt settles at once and lets the task finish unheard", function()
    local pool, gate = pools.single(), Executors.newCountDownLatch(1)
    local log = Executors.newBlockingQueue()
    local future = pools.start(pool, function(started)
      tasks.hold(started, gate)
      log:put("finished")
      return "unheard"
    end)
    local waiter = pools.single():submit(function() return future:wait() end)
    assert.is_true(future:cancel(false))
    assert.is_true(waiter:get())
    assert.is_false(future:cancel(true), "and this must send no interrupt")
    expect.steadily(1, pool.getActiveCount, pool)
    gate:countDown()
    expect.delivers({ "finished" }, log)
    pool:close()
    expect.fails("cancelled", future)
  end)

  it("succeeds for exactly one of several threads", function()
    local pool, rivals, wins = pools.single(), pools.fixed(3), Executors.newAtomic()
    pools.occupy(pool)
    local futures = {}
    for i = 1, 300 do futures[i] = pool:submit(tasks.nothing) end
    for _ = 1, 3 do
      rivals:execute(function()
        for _, future in ipairs(futures) do wins:add(future:cancel() and 1 or 0) end
      end)
    end
    rivals:close()
    assert.equal(300, wins:get())
  end)

  it("frees a queued task's values at once #realtime", function()
    local pool, ended = pools.single(), Executors.newCountDownLatch(1)
    pools.occupy(pool)
    -- The argument is a pool, because a pool shows when its last reference goes.
    local future = pool:submit(tasks.nothing, Executors.newSingleThreadExecutor {
      terminated = function() ended:countDown() end,
    })
    local function released()
      collectgarbage()
      return ended:getCount() == 0
    end
    expect.steadily(false, released)
    future:cancel()
    expect.eventually(true, released)
    assert.is_true(future:isCancelled())
  end)
end)

describe("a task's error", function()
  it("has the message, the cause and the worker's traceback", function()
    local function culprit() error("boom") end
    local future = pools.single():submit(function() culprit() end)
    assert.is_true(future:wait())
    assert.same({ "failed", true, false }, flags(future))
    local err = expect.fails("failed", future)
    assert.matches("futures_spec.lua:%d+: boom$", err.cause)
    expect.contains(err.message, "boom")
    expect.contains(err.traceback, "culprit")
    assert.equal(err.cause, expect.fails("failed", future).cause)
  end)

  it("works with tostring and ..", function()
    local err = expect.fails("failed", pools.single():submit(tasks.raise, "boom"))
    expect.contains(tostring(err), "boom")
    assert.equal("<" .. tostring(err), "<" .. err)
    assert.equal(tostring(err) .. ">", err .. ">")
  end)

  it("copies a cause of any type", function()
    local pool = pools.single()
    for _, cause in ipairs { { code = 404, tags = { "a" } }, 42, false, "a\0b" } do
      assert.same(cause, expect.fails("failed", pool:submit(tasks.raise, cause)).cause)
    end
    local _, causeOfNil = pcall(tasks.raise, nil) -- Lua 5.5 puts a text in its place
    assert.equal(causeOfNil, expect.fails("failed", pool:submit(tasks.raise, nil)).cause)
  end)

  it("takes its message from the cause's __tostring, and survives a broken one", function()
    local pool = pools.single()
    local polite = setmetatable({}, { __tostring = function() return "disk full" end })
    local broken = setmetatable({ id = 7 }, { __tostring = function() error("again") end })
    expect.contains(expect.fails("failed", pool:submit(tasks.raise, polite)).message, "disk full")
    assert.equal(7, expect.fails("failed", pool:submit(tasks.raise, broken)).cause.id)
  end)

  it("still settles the future when the cause cannot cross", function()
    local future = pools.single():submit(function() error { coroutine.create(print) } end)
    assert.is_true(future:wait())
    assert.equal("failed", future:getState())
  end)

  it("wraps an inner timeout or cancellation, so it is not taken for the outer one", function()
    local _, held = pools.occupy(pools.single())
    local pool = pools.single()
    local function waitForHeld() return held:get(0) end
    assert.equal("timeout", expect.fails("failed", pool:submit(waitForHeld)).cause.kind)
    held:cancel(true)
    assert.equal("cancelled", expect.fails("failed", pool:submit(waitForHeld)).cause.kind)
  end)

  it("does not wrap a failure twice", function()
    local inner = pools.single():submit(tasks.raise, "root")
    local outer = pools.single():submit(function() return inner:get() end)
    assert.equal("root", expect.fails("failed", outer).cause)
  end)

  it("crosses states as an error", function()
    local pool = pools.single()
    local err = expect.fails("failed", pool:submit(tasks.raise, "boom"))
    local back, text = pool:submit(function(e) return e, "" .. e end, err):get()
    assert.equal(getmetatable(err), getmetatable(back))
    assert.same({ "failed", "boom", tostring(err) }, { back.kind, back.cause, text })
  end)

  it("is the only kind that does not begin with the caller's line", function()
    local pool = pools.single()
    local _, held = pools.occupy(pool)
    for kind, call in pairs {
      timeout = function() held:get(0) end,
      transfer = function() pool:map(print, { coroutine.create(print) }) end,
      cancelled = function() pool:invokeAll({ print }, 0)[1]:get() end,
    } do
      local err, source = expect.raises(kind, call), debug.getinfo(call, "S")
      assert.equal(source.short_src .. ":" .. source.linedefined, err.location)
      assert.equal(err.location .. ": " .. err.message, tostring(err))
    end
    assert.is_nil(expect.fails("failed", pools.single():submit(error)).location)
  end)

  it("keeps the message of a raised table that cannot cross", function()
    local function raise() error { message = "full", file = io.tmpfile() } end
    assert.equal("full", expect.fails("failed", pools.single():submit(raise)).message)
  end)
end)

describe("inside a task", function()
  it("the current pool and task are known; outside they are not", function()
    local pool, log = pools.single(), Executors.newBlockingQueue()
    local future = pool:submit(function()
      log:put { Executors.currentPool(), Executors.currentTask() }
    end)
    expect.identical({ pool, future }, log:take())
    assert.is_nil(Executors.currentPool())
    assert.is_nil(Executors.currentTask())
    assert.equal("main", Executors.currentThreadName())
  end)

  it("fork submits to the current pool, past capacity, handler and shutdown", function()
    local pool = pools.new { corePoolSize = 1, workQueue = { type = "array", capacity = 1 } }
    local gate = Executors.newCountDownLatch(1)
    local parent = pools.start(pool, function(started)
      tasks.hold(started, gate)
      local children = {}
      for i = 1, 5 do children[i] = Executors.fork(tasks.double, i) end
      return children
    end)
    pool:shutdown()
    gate:countDown()
    assert.same({ 2, 4, 6, 8, 10 }, Executors.allOf(parent:get()):get())
  end)

  it("a top-level yield fails the task, but its own coroutines work", function()
    for _, pool in ipairs { pools.single(), pools.stealing(1) } do
      local yielding = pool:submit(function() coroutine.yield() end)
      expect.contains(expect.fails("failed", yielding).message, "yield")
      local generating = pool:submit(function()
        local sum = 0
        for n in coroutine.wrap(function() for i = 1, 4 do coroutine.yield(i) end end) do
          sum = sum + n
        end
        return sum
      end)
      assert.equal(10, generating:get())
    end
  end)

  it("each worker has its own random seed", function()
    local seen = {}
    for _ = 1, 8 do
      local pool <close> = Executors.newSingleThreadExecutor()
      local number = pool:submit(math.random, 0):get()
      assert.is_nil(seen[number])
      seen[number] = true
    end
  end)
end)

describe("a view", function()
  it("names its tasks, and leaves the pool's own unnamed", function()
    local pool = pools.single()
    assert.equal("load", pool:with { name = "load" }:submit(tasks.nothing):getName())
    assert.not_equal("load", pool:submit(tasks.nothing):getName())
  end)

  it("cancels its own unfinished tasks and no others", function()
    local pool = pools.single()
    local level = pool:with { name = "level" }
    local finished = level:submit(tasks.nothing)
    local running, queued = pools.start(level, tasks.spin), level:submit(tasks.nothing)
    local bystander = pool:with { name = "level" }:submit(tasks.double, 1)
    level:cancelAll(true)
    assert.equal(2, bystander:get())
    assert.same({ "success", "cancelled", "cancelled" },
      { finished:getState(), running:getState(), queued:getState() })
    assert.equal(4, level:submit(tasks.double, 2):get())
  end)

  it("interrupts on cancelAll only when asked", function()
    local pool = pools.single()
    local view = pool:with {}
    local _, running = pools.occupy(view)
    view:cancelAll()
    assert.is_true(running:isCancelled())
    expect.steadily(1, pool.getActiveCount, pool)
  end)
end)

describe("a duration", function()
  it("is slept in full, on the main thread and on a worker", function()
    local function nap()
      local began = Executors.now()
      Executors.sleep(0.005)
      Executors.sleep(5000, TimeUnit.MICROSECONDS)
      Executors.sleep(-1)
      return Executors.now() - began
    end
    assert.is_true(nap() >= 0.01)
    assert.is_true(pools.single():submit(nap):get() >= 0.01)
  end)

  it("may be in any unit", function()
    local pool = pools.fixed(1)
    for name, seconds in pairs {
      NANOSECONDS = 1e-9, MICROSECONDS = 1e-6, MILLISECONDS = 1e-3, SECONDS = 1, MINUTES = 60,
      HOURS = 3600, DAYS = 86400,
    } do
      pool:setKeepAliveTime(1000, TimeUnit[name])
      assert.near(1000 * seconds, pool:getKeepAliveTime(), seconds * 1e-6)
    end
  end)

  it("keeps its unit's identity across states", function()
    assert.equal(TimeUnit.HOURS, pools.single():submit(tasks.identity, TimeUnit.HOURS):get())
  end)
end)
