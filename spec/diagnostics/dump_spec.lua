local Executors = require "executors"
local expect = require "spec.support.expect"
local native = require "spec_native"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local function stuckHere(started, wait, ...)
  local function innerStep(...)
    started:countDown()
    wait(...)
  end
  innerStep(...)
end

local function showsInnerStep(future)
  return (future:getStackTrace() or ""):find("'innerStep'", 1, true) ~= nil
end

local entryOf = pools.entryOf

local function stateOf(future) return (entryOf(future) or {}).state end

for _, kind in ipairs(pools.kinds) do
  describe("in a " .. kind[1] .. " pool", function()
    for name, wait in pairs {
      computes = function() tasks.spin() end,
      sleeps = function() Executors.sleep(3600) end,
      ["waits for a future"] = function() Executors.delay(3600):get() end,
    } do
      it("a task that " .. name .. " shows where it is, and where it was cancelled", function()
        local future = pools.start(kind[2](), stuckHere, wait)
        expect.eventually(true, showsInnerStep, future)
        future:cancel(true)
        expect.eventually(nil, future.getStackTrace, future)
        expect.contains(expect.fails("cancelled", future).traceback, "'innerStep'")
      end)
    end

    it("a cancelled task's error has its traceback at once", function()
      local future = pools.start(kind[2](), stuckHere, Executors.sleep, 3600)
      future:cancel(true)
      expect.contains(expect.fails("cancelled", future).traceback, "'innerStep'")
    end)

    it("a task that is inspected again and again gives its answer", function()
      local stop = Executors.newAtomic()
      local future = pools.start(kind[2](), stuckHere, function()
        while stop:get() == 0 do Executors.sleep(0.0001) end
      end)
      for _ = 1, 50 do Executors.dump() end
      stop:set(1)
      assert.same({}, { future:get() })
    end)
  end)
end

describe("a dump", function()
  it("names each task, its age and what it waits for #realtime", function()
    Executors.simulate(function()
      local pool = Executors.newWorkStealingPool(1, { threadFactory = { name = "ws" } })
      local view = Executors.newFixedThreadPool(1):with { name = "slow" }
      local slow = view:submit(Executors.sleep, 60)
      local waiter = pool:with { name = "waiter" }:submit(slow.get, slow)
      Executors.sleep(2.5)
      local entry = entryOf(waiter)
      assert.same({ "waiter", "ws-1", "suspended", 2.5, true, "waiting" },
        { entry.name, entry.thread, entry.state, entry.age, entry.waitsFor == slow, stateOf(slow) })
      expect.contains(tostring(Executors.dump()),
        "'waiter' on ws-1, 2.5 s old: suspended for 'slow'\nstack traceback:")
      waiter:get()
      assert.equal("no task is running", tostring(Executors.dump()))
    end)
  end)

  it("lists a task in a C call without waiting for it #realtime #threads", function()
    local sleep = native.sleep
    local future = pools.start(pools.single(), stuckHere, function()
      while true do
        sleep(0.5)
        Executors.sleep(0) -- where an interrupt without a signal can end the loop
      end
    end)
    expect.eventually("in a C call", stateOf, future)
  end)

  it("shows a task that waits for a command #posix #realtime #threads", function()
    expect.eventually(true, showsInnerStep,
      pools.start(pools.single(), stuckHere, os.execute, "sleep 3600"))
  end)

  it("can be made by a task, which finds itself", function()
    assert.equal("running", pools.single():submit(function()
      return stateOf(Executors.currentTask())
    end):get())
  end)

  it("waits 250 ms for a starved worker #realtime #threads #posix #signal", function()
    local started = Executors.newCountDownLatch(1)
    local future = pools.single():submit(function()
      started:countDown()
      while true do native.starve(0.15) end
    end)
    started:await()
    for _ = 1, 3 do
      local began = Executors.now()
      assert.is_true(future:getStackTrace() ~= nil or Executors.now() - began >= 0.25)
    end
    future:cancel(true)
  end)

  -- AddressSanitizer shows whether the dump touches a worker that has been freed.
  it("may meet a worker whose thread cannot start #realtime #threads #linux #hardware", function()
    local hugeStack = string.packsize "T" == 8 and 1 << 50 or 0xfff00000
    local pool = pools.single { threadFactory = { stackSize = hugeStack } }
    local watcher = pools.start(pools.single(), function(started)
      started:countDown()
      for _ = 1, 20000 do Executors.dump() end
    end)
    repeat expect.raises("rejected", pool.invokeAny, pool, { os.time }) until watcher:isDone()
    watcher:get()
  end)

  it("has no task that is pending", function()
    local pool = pools.single()
    pools.occupy(pool)
    local queued = pool:submit(print)
    assert.same({}, { entryOf(queued), queued:getStackTrace() })
    queued:cancel(true)
    assert.is_nil(expect.fails("cancelled", queued).traceback)
  end)
end)

describe("an error that nobody will get", function()
  it("is shown with the task's name", function()
    local _, err = process.output [[
      Executors.newFixedThreadPool(1):with { name = 'job' }:execute(error, 'no')]]
    expect.contains(err, "error in pool-1-thread-1, task 'job': no")
  end)
end)
