local Executors = require "executors"
local expect = require "spec.support.expect"
local native = require "spec_native"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

local TimeUnit = Executors.TimeUnit
local HOUR, TICK = 3600, 0.001
local PERIODIC = { "scheduleAtFixedRate", "scheduleWithFixedDelay" }

local function awaitRuns(count, least)
  expect.eventually(true, function() return count:get() >= least end)
end

describe("schedule", function()
  it("runs a task with its arguments, never early", function()
    local began = Executors.now()
    local future = pools.scheduled(1):schedule(function(...)
      return Executors.now(), ...
    end, 0.02, "a", 2)
    local ran, a, two = future:get()
    assert.is_true(ran - began >= 0.02)
    assert.same({ "a", 2 }, { a, two })
  end)

  it("takes a unit after the delay, and does not pass it to the task", function()
    local pool = pools.singleScheduled()
    assert.same({ 7 }, { pool:schedule(tasks.identity, 1, TimeUnit.MILLISECONDS, 7):get() })
    assert.near(2 * HOUR, pool:schedule(tasks.nothing, 2, TimeUnit.HOURS):getDelay(), 60)
  end)

  it("orders by due time", function()
    local pool, futures = pools.scheduled(1), {}
    for _, hours in ipairs { 3, 1, 5, 2, 4 } do
      futures[hours] = pool:schedule(tasks.nothing, hours * HOUR)
    end
    expect.identical(futures, pool:getQueue())
  end)

  it("keeps submission order among zero and negative delays, submit and execute", function()
    local pool, log = pools.singleScheduled(), Executors.newBlockingQueue()
    local gate = pools.occupy(pool)
    pool:schedule(tasks.put, 0, log, 1)
    pool:execute(tasks.put, log, 2)
    pool:schedule(tasks.put, -HOUR, log, 3)
    pool:submit(tasks.put, log, 4)
    gate:countDown()
    expect.delivers({ 1, 2, 3, 4 }, log)
  end)

  it("wakes a worker that waits for a later task", function()
    local pool = pools.scheduled(1)
    local later = pool:schedule(tasks.nothing, HOUR)
    assert.is_false(later:wait(0.01))
    assert.equal(2, pool:schedule(tasks.double, TICK, 1):get())
  end)

  it("does not wrap huge delays around", function()
    local pool = pools.scheduled(1)
    for _, delay in ipairs { math.huge, math.maxinteger, 1e300 } do
      local never = pool:schedule(tasks.nothing, delay, TimeUnit.DAYS)
      assert.equal(2, pool:schedule(tasks.double, 0, 1):get())
      assert.equal("pending", never:getState())
      assert.is_true(never:getDelay() > 100 * 365 * 24 * HOUR)
    end
  end)

  it("reports a negative delay once overdue", function()
    local pool = pools.scheduled(1)
    pools.occupy(pool)
    local overdue = pool:schedule(tasks.nothing, TICK)
    expect.eventually(true, function() return overdue:getDelay() < 0 end)
  end)

  it("takes cancelled tasks out of the queue at once", function()
    local pool, futures = pools.scheduled(1), {}
    for i = 1, 5000 do futures[i] = pool:schedule(tasks.nothing, HOUR + i * 7919 % 1000) end
    for i = 2, 5000 do futures[i]:cancel() end
    expect.identical({ futures[1] }, pool:getQueue())
  end)

  it("runs due tasks on all the core workers, and never grows past them", function()
    local pool, together, futures = pools.scheduled(3), Executors.newCountDownLatch(3), {}
    for i = 1, 9 do futures[i] = pool:schedule(tasks.meet, TICK, together) end
    Executors.allOf(futures):get()
    assert.equal(3, pool:getLargestPoolSize())
  end)

  it("gets one worker at core size 0, which outlasts its keep-alive for the task", function()
    local pool = pools.scheduled(0)
    assert.equal(0.01, pool:getKeepAliveTime())
    assert.equal(2, pool:schedule(tasks.double, 0.04, 1):get())
    assert.equal(1, pool:getLargestPoolSize())
    expect.eventually(0, pool.getPoolSize, pool)
  end)

  it("works through a view", function()
    local view = pools.scheduled(1):with { name = "timer" }
    local future = view:schedule(tasks.nothing, HOUR)
    assert.equal("timer", future:getName())
    view:cancelAll()
    assert.is_true(future:isCancelled())
  end)
end)

for _, method in ipairs(PERIODIC) do
  local function every(target, fn, ...) return target[method](target, fn, 0, TICK, ...) end

  describe(method, function()
    it("repeats until cancelled, and each run counts as completed", function()
      local pool, count = pools.scheduled(1), Executors.newAtomic()
      local gate = Executors.newCountDownLatch(1)
      local future = every(pool, function()
        if count:add(1) == 5 then gate:await() end
      end)
      awaitRuns(count, 5)
      assert.is_false(future:isDone())
      assert.is_true(future:cancel())
      gate:countDown()
      expect.fails("cancelled", future)
      expect.eventually(0, pool.getActiveCount, pool)
      expect.steadily(count:get(), count.get, count)
      assert.equal(count:get(), pool:getCompletedTaskCount())
    end)

    it("counts a run that a worker took, though a cancel kept it from starting #threads", function()
      local states, count = Executors.newAtomic(), Executors.newAtomic()
      local gate = Executors.newCountDownLatch(1)
      local pool = pools.scheduled(1, { threadFactory = { maxTasks = 1, init = function()
        if states:add(1) == 2 then gate:await() end
      end } })
      local future = every(pool, tasks.increment, count)
      expect.eventually(2, states.get, states)
      assert.is_true(future:cancel())
      gate:countDown()
      expect.eventually(0, pool.getActiveCount, pool)
      assert.same({ 1, 2 }, { count:get(), pool:getCompletedTaskCount() })
    end)

    it("applies one unit to both durations", function()
      local pool, count = pools.scheduled(1), Executors.newAtomic()
      local waiting = pool[method](pool, tasks.nothing, 2, 1, TimeUnit.HOURS)
      assert.near(2 * HOUR, waiting:getDelay(), 60)
      local started = pool[method](pool, tasks.increment, 0, 3, TimeUnit.HOURS, count)
      expect.eventually(2, function() return count:get() == 1 and pool:getQueueSize() end)
      assert.near(3 * HOUR, started:getDelay(), 60)
    end)

    it("never overlaps its runs", function()
      local inside, overlaps = Executors.newAtomic(), Executors.newAtomic()
      local count = Executors.newAtomic()
      every(pools.scheduled(4), function()
        if inside:add(1) > 1 then overlaps:add(1) end
        Executors.sleep(3 * TICK)
        inside:add(-1)
        count:add(1)
      end)
      awaitRuns(count, 10)
      assert.equal(0, overlaps:get())
    end)

    for _, case in ipairs { { "any worker" }, { "a fresh state each time", { maxTasks = 1 } } } do
      it("carries upvalues and arguments over to " .. case[1], function()
        local log, runs = Executors.newBlockingQueue(), 0
        every(pools.scheduled(3, { threadFactory = case[2] }), function(state)
          runs, state.total = runs + 1, state.total + 10
          log:put(runs + state.total)
        end, { total = 0 })
        expect.delivers({ 11, 22, 33, 44, 55, 66, 77, 88 }, log)
      end)
    end

    it("ends with a transfer error when its state has to cross and cannot", function()
      local heard = Executors.newBlockingQueue()
      local pool = pools.scheduled(1, {
        threadFactory = { maxTasks = 1 }, onError = function(err) heard:put(err.kind) end,
      })
      local future = every(pool, function(state) state.co = coroutine.create(print) end, {})
      expect.contains(expect.fails("transfer", future).path, ".co")
      expect.delivers({ "transfer" }, heard)
    end)

    local function failsOnSecondRun(count)
      if count:add(1) == 2 then error("second", 0) end
    end

    it("ends on an error, which fails the future and reaches onError", function()
      local heard, count = Executors.newBlockingQueue(), Executors.newAtomic()
      local pool = pools.scheduled(1, { onError = function(err) heard:put(err.cause) end })
      assert.equal("second", expect.fails("failed", every(pool, failsOnSecondRun, count)).cause)
      expect.delivers({ "second" }, heard)
      expect.steadily(2, count.get, count)
    end)

    it("goes on after an error with continueOnError, and onError still hears", function()
      local heard, count = Executors.newBlockingQueue(), Executors.newAtomic()
      local pool = pools.scheduled(1, { onError = function(err) heard:put(err.cause) end })
      local future = every(pool:with { continueOnError = true }, failsOnSecondRun, count)
      awaitRuns(count, 4)
      assert.same({ "second", false }, { heard:poll(), future:isDone() })
    end)

    it("may cancel itself", function()
      local pool, count = pools.scheduled(1), Executors.newAtomic()
      expect.fails("cancelled", every(pool, function()
        if count:add(1) == 3 then Executors.currentTask():cancel() end
      end))
      expect.steadily(3, count.get, count)
    end)

    it("applies a time limit to each run, not to their sum #realtime", function()
      Executors.simulate(function()
        local pool = Executors.newScheduledThreadPool(1, { onError = tasks.nothing })
        local view, count = pool:with { timeLimit = 0.3 }, Executors.newAtomic()
        local future = view[method](view, function()
          if count:add(1) == 2 then Executors.sleep(HOUR) end
        end, 0, 0.35)
        expect.fails("timeLimit", future)
        assert.equal(2, count:get())
      end)
    end)

    it("does not wrap a huge period around", function()
      local pool, count = pools.scheduled(1), Executors.newAtomic()
      pool[method](pool, tasks.increment, 0, math.maxinteger, TimeUnit.DAYS, count)
      assert.equal(2, pool:schedule(tasks.double, 5 * TICK, 1):get())
      expect.steadily(1, count.get, count)
    end)

    it("refuses a period that is not positive", function()
      local pool = pools.scheduled(1)
      expect.refuses("above zero", pool[method], pool, tasks.nothing, 0, 0)
      expect.refuses("above zero", pool[method], pool, tasks.nothing, 0, -1)
    end)
  end)
end

describe("after a long run", function()
  local PERIOD, STALL = 0.005, 0.05

  -- Compares due times, not start times, so that a loaded machine cannot change the answer.
  ---@return number due when the second run was due, counted from the end of the first
  local function secondRunDue(method, options)
    local view, log = pools.scheduled(1):with(options), Executors.newBlockingQueue()
    local ended
    view[method](view, function()
      if ended then return log:put(Executors.currentTask():getDelay() + Executors.now() - ended) end
      Executors.sleep(STALL)
      ended = Executors.now()
    end, 0, PERIOD)
    return log:take()
  end

  it("a fixed rate catches up on the missed runs", function()
    assert.is_true(secondRunDue("scheduleAtFixedRate", {}) < 0)
  end)

  it("a fixed rate skips them when asked", function()
    assert.is_true(secondRunDue("scheduleAtFixedRate", { missedRuns = "skip" }) >= 0)
  end)

  it("a fixed delay counts from the end #realtime", function()
    assert.is_true(secondRunDue("scheduleWithFixedDelay", {}) >= PERIOD)
  end)

  it("a negative initial delay leaves nothing to catch up on", function()
    local count = Executors.newAtomic()
    pools.scheduled(1):scheduleAtFixedRate(tasks.increment, -10 * HOUR, HOUR, count)
    awaitRuns(count, 1)
    expect.steadily(1, count.get, count)
  end)
end)

describe("a scheduled pool that is shut down", function()
  it("runs delayed tasks and cancels periodic ones by default", function()
    local pool = pools.scheduled(1)
    local delayed = pool:schedule(tasks.double, 0.02, 1)
    local periodic = pool:scheduleAtFixedRate(tasks.nothing, HOUR, HOUR)
    pool:shutdown()
    assert.is_true(periodic:isCancelled())
    expect.raises("rejected", pool.schedule, pool, tasks.nothing, 0)
    assert.equal(2, delayed:get())
    assert.is_true(pool:awaitTermination())
  end)

  it("cancels a running periodic task when its run ends", function()
    local pool = pools.scheduled(1)
    local started, gate = Executors.newCountDownLatch(1), Executors.newCountDownLatch(1)
    local periodic = pool:scheduleAtFixedRate(tasks.hold, 0, TICK, started, gate)
    started:await()
    pool:shutdown()
    assert.is_false(periodic:isDone())
    gate:countDown()
    expect.fails("cancelled", periodic)
    assert.is_true(pool:awaitTermination())
  end)

  it("can cancel the delayed tasks, but still runs those that are due", function()
    local pool = pools.scheduled(1, { executeExistingDelayedTasksAfterShutdown = false })
    local gate = pools.occupy(pool)
    local due, undue = pool:schedule(tasks.double, 0, 1), pool:schedule(tasks.nothing, HOUR)
    pool:shutdown()
    assert.is_true(undue:isCancelled())
    gate:countDown()
    assert.equal(2, due:get())
  end)

  it("can continue periodic tasks until they are cancelled", function()
    local pool = pools.scheduled(1, { continueExistingPeriodicTasksAfterShutdown = true })
    local count = Executors.newAtomic()
    local periodic = pool:scheduleWithFixedDelay(tasks.increment, 0, TICK, count)
    pool:shutdown()
    awaitRuns(count, count:get() + 3)
    periodic:cancel()
    assert.is_true(pool:awaitTermination())
  end)

  it("terminates as soon as its last delayed task is cancelled", function()
    local pool = pools.scheduled(2)
    local delayed = pool:schedule(tasks.nothing, HOUR)
    pool:shutdown()
    assert.is_false(pool:awaitTermination(0.01))
    delayed:cancel()
    assert.is_true(pool:awaitTermination())
  end)

  it("drains due, undue and periodic tasks on shutdownNow", function()
    local pool = pools.scheduled(1)
    pools.occupy(pool)
    local periodic = pool:scheduleAtFixedRate(tasks.nothing, 2 * HOUR, HOUR)
    local undue, due = pool:schedule(tasks.nothing, HOUR), pool:submit(tasks.nothing)
    expect.identical({ due, undue, periodic }, pool:shutdownNow())
    assert.is_true(periodic:isCancelled())
  end)
end)

describe("a periodic task with continueOnError survives an overrun", function()
  local function cleanUp(duration)
    return function()
      local _ <close> = setmetatable({}, { __close = function() Executors.sleep(duration) end })
      Executors.sleep(HOUR)
    end
  end

  for name, overrun in pairs {
    ["whose cleanup is slow"] = cleanUp(0.05),
    ["whose cleanup never ends"] = cleanUp(math.huge),
    ["in a C call"] = function() native.sleep(0.05) end,
  } do
    it(name .. " #realtime", function()
      local runs, log = Executors.newAtomic(), Executors.newBlockingQueue()
      local pool = pools.scheduled(1, { onError = function(err) log:put(err.kind) end })
      local future = pool:with { timeLimit = 0.005, continueOnError = true }
        :scheduleWithFixedDelay(function()
          if runs:add(1) == 1 then overrun() end
          tasks.spin()
        end, 0, TICK)
      expect.delivers({ "timeLimit", "timeLimit", "timeLimit" }, log)
      assert.is_false(future:isDone())
    end)
  end
end)
