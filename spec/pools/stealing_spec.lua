local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local function fib(n)
  if n < 2 then return n end
  local left, right = Executors.fork(fib, n - 1), Executors.fork(fib, n - 2)
  return left:get() + right:get()
end

describe("a work-stealing pool", function()
  it("starts workers only when there is work, up to its parallelism", function()
    local pool = pools.stealing(3)
    assert.equal(0, pool:getPoolSize())
    pools.occupy(pool, 3)
    local queued = pool:submit(tasks.nothing)
    assert.is_false(queued:wait(0.01))
    assert.equal(3, pool:getPoolSize())
  end)

  it("has as many workers as processors by default", function()
    assert.equal(Executors.availableProcessors(), pools.stealing():getMaximumPoolSize())
  end)

  for _, parallelism in ipairs { 1, 2, 5 } do
    it("joins a recursive job on " .. parallelism .. " workers", function()
      assert.equal(987, pools.stealing(parallelism):submit(fib, 16):get())
    end)
  end

  it("lets idle workers steal from a busy one", function()
    local names = pools.stealing(3):submit(function()
      local together = Executors.newCountDownLatch(3)
      local a, b = Executors.fork(tasks.meet, together), Executors.fork(tasks.meet, together)
      return { [tasks.meet(together)] = 1, [a:get()] = 1, [b:get()] = 1 }
    end):get()
    local workers = 0
    for _ in pairs(names) do workers = workers + 1 end
    assert.equal(3, workers)
  end)

  it("lets a fork be removed or stolen, never both #threads", function()
    local pool, runs = pools.stealing(3), Executors.newAtomic()
    local kept = pool:submit(function()
      local count = 0
      for _ = 1, 2000 do
        local forks = {}
        for i = 1, 8 do forks[i] = Executors.fork(runs.add, runs, 1) end
        for _, fork in ipairs(forks) do
          if not pool:remove(fork) then count = count + 1 end
        end
      end
      return count
    end):get()
    pool:close()
    assert.equal(kept, runs:get())
  end)

  it("starts outside submissions in order", function()
    local pool, log = pools.stealing(1), Executors.newBlockingQueue()
    local gate = pools.occupy(pool)
    for i = 1, 5 do pool:execute(tasks.put, log, i) end
    gate:countDown()
    expect.delivers({ 1, 2, 3, 4, 5 }, log)
  end)

  it("starts forks that nobody joins in order", function()
    local log, order = Executors.newBlockingQueue(), {}
    for i = 1, 1000 do order[i] = i end
    pools.stealing(1):execute(function()
      for i = 1, 1000 do Executors.fork(tasks.put, log, i) end
    end)
    expect.delivers(order, log)
  end)

  it("finishes a chain of 10,000 nested forks on one worker", function()
    local function chain(n) return n == 0 and 0 or 1 + Executors.fork(chain, n - 1):get() end
    assert.equal(10000, pools.stealing(1):submit(chain, 10000):get())
  end)

  it("keeps fib(30), forked at every node, under 50 MB #stock #slow", function()
    local result, peak = process.output [[
      local function fib(n)
        if n < 2 then return n end
        local left, right = Executors.fork(fib, n - 1), Executors.fork(fib, n - 2)
        return left:get() + right:get()
      end
      local pool <close> = Executors.newWorkStealingPool(2)
      print(pool:submit(fib, 30):get(), require("spec.support.proc").status("VmHWM"))
    ]]:match("(%d+)\t(%d+)")
    assert.equal("832040", result)
    assert.is_true(tonumber(peak) * 1024 < 50e6, peak .. " KiB")
  end)

  it("passes a child's failure up through its joins", function()
    local function chain(n)
      if n == 0 then error("leaf", 0) end
      return Executors.fork(chain, n - 1):get()
    end
    assert.equal("leaf", expect.fails("failed", pools.stealing(2):submit(chain, 20)).cause)
  end)

  it("lets running tasks fork after shutdown", function()
    local pool, gate = pools.stealing(2), Executors.newCountDownLatch(1)
    local future = pools.start(pool, function(started)
      tasks.hold(started, gate)
      return fib(10)
    end)
    pool:shutdown()
    gate:countDown()
    assert.equal(55, future:get())
    assert.is_true(pool:awaitTermination())
  end)

  it("drains forks and outside submissions on shutdownNow", function()
    local pool, forks = pools.stealing(1), Executors.newBlockingQueue()
    pool:submit(function()
      forks:put(Executors.fork(tasks.nothing))
      tasks.spin()
    end)
    local forked, submitted = forks:take(), pool:submit(tasks.nothing)
    assert.equal(2, pool:getQueueSize())
    assert.equal(2, #pool:shutdownNow())
    assert.same({ true, true }, { forked:isCancelled(), submitted:isCancelled() })
  end)

  it("never runs a fork that was cancelled", function()
    local pool, count = pools.stealing(1), Executors.newAtomic()
    local cancelled = pool:submit(function()
      return Executors.fork(tasks.increment, count):cancel()
    end)
    pool:close()
    assert.same({ true, 0 }, { cancelled:get(), count:get() })
  end)

  it("loses no wake-up when its workers keep falling asleep", function()
    local pool = pools.stealing(3, { spin = false })
    for _ = 1, 500 do assert.equal(2, pool:submit(fib, 3):get()) end
  end)

  it("survives cancelAll while a task forks through that view #slow", function()
    local pool = pools.stealing(1)
    local view = pool:with { name = "forks" }
    local forker = pool:submit(function()
      for _ = 1, 100000 do view:submit(tasks.nothing):wait() end
    end)
    while not forker:isDone() do view:cancelAll() end
    forker:get()
    assert.equal(0, pool:getQueueSize())
  end)
end)

describe("a task in a work-stealing pool that waits", function()
  local function parked(pool, fn)
    local gate, awaited = pools.occupy(pools.single())
    local waiter = pools.start(pool, function(started)
      started:countDown()
      return fn(awaited)
    end)
    assert.equal(2, pool:submit(tasks.double, 1):get())
    return waiter, gate, awaited
  end

  it("for a future releases its worker, inside pcall too", function()
    local waiter, gate = parked(pools.stealing(1), function(f) return pcall(f.get, f) end)
    assert.equal("running", waiter:getState())
    gate:countDown()
    assert.same({ true, 1 }, { waiter:get() })
  end)

  it("is still the current task afterwards, on the same worker", function()
    local waiter, gate = parked(pools.stealing(2), function(future)
      local worker, task = Executors.currentThreadName(), Executors.currentTask()
      future:wait()
      return worker == Executors.currentThreadName(), task == Executors.currentTask()
    end)
    gate:countDown()
    assert.same({ true, true }, { waiter:get() })
  end)

  it("may find the globals changed by other tasks", function()
    local seen = pools.stealing(1):submit(function()
      Executors.fork(function() rawset(_G, "changed", true) end):get()
      return rawget(_G, "changed")
    end)
    assert.is_true(seen:get())
  end)

  it("can time out", function()
    local waiter = parked(pools.stealing(1), function(future) return future:get(0.02) end)
    assert.equal("timeout", expect.fails("failed", waiter).cause.kind)
  end)

  it("can be cancelled, and its cleanup runs", function()
    local log = Executors.newBlockingQueue()
    local waiter, _, awaited = parked(pools.stealing(1), function(future)
      local _ <close> = tasks.guard(log)
      future:get()
    end)
    assert.is_true(waiter:cancel(true))
    expect.delivers({ "interrupted" }, log)
    assert.is_false(awaited:isDone())
  end)

  it("is cancelled without harm to the task that has its worker", function()
    local pool = pools.stealing(1)
    local waiter = parked(pool, function(future) future:get() end)
    local gate, bystander = pools.occupy(pool)
    waiter:cancel(true)
    assert.is_false(bystander:wait(0.02))
    gate:countDown()
    assert.equal(1, bystander:get())
  end)

  it("holds off termination, until shutdownNow interrupts it", function()
    local pool = pools.stealing(1)
    local waiter = parked(pool, function(future) future:get() end)
    pool:shutdown()
    assert.is_false(pool:awaitTermination(0.02))
    pool:shutdownNow()
    expect.fails("interrupted", waiter)
  end)

  it("is subject to its time limit", function()
    local _, awaited = pools.occupy(pools.single())
    local view = pools.stealing(1):with { timeLimit = 0.02 }
    expect.fails("timeLimit", view:submit(function() awaited:get() end))
  end)

  for place, join in pairs {
    ["a sort comparator"] = function()
      local list = { 3, 1, 2 }
      table.sort(list, function(a, b) return Executors.fork(tasks.identity, a < b):get() end)
      return table.concat(list)
    end,
    ["a gsub callback"] = function()
      return (("123"):gsub(".", function(c) return Executors.fork(tasks.identity, c):get() end))
    end,
    ["its own coroutine"] = function()
      return coroutine.wrap(function() return Executors.fork(tasks.identity, "123"):get() end)()
    end,
  } do
    it("in " .. place .. " runs the unstarted task in place", function()
      assert.equal("123", pools.stealing(1):submit(join):get())
    end)
  end

  for place, wait in pairs {
    ["a latch"] = function(latch) latch:await() end,
    ["a queue"] = function() Executors.newBlockingQueue():take() end,
    ["sleep"] = function() Executors.sleep(math.huge) end,
    ["a started task where it cannot yield"] = function(_, future)
      coroutine.wrap(function() future:get() end)()
    end,
  } do
    it("for " .. place .. " holds its worker", function()
      local pool = pools.stealing(1)
      local gate, awaited = pools.occupy(pools.single())
      local waiter = pools.start(pool, function(started)
        started:countDown()
        wait(gate, awaited)
      end)
      local unrelated = pool:submit(tasks.double, 1)
      assert.is_false(unrelated:wait(0.02))
      waiter:cancel(true)
      assert.equal(2, unrelated:get())
    end)
  end

  it("in invokeAll, invokeAny, map, allOf or asCompleted needs no second worker", function()
    local future = pools.stealing(1):submit(function()
      local pool = Executors.currentPool()
      local function one() return 1 end
      return {
        pool:invokeAll { one, one }[2]:get(),
        pool:invokeAny { one, one },
        pool:map(one, { 1, 2, 3 })[3],
        Executors.allOf { Executors.fork(one) }:get()[1],
        Executors.asCompleted { Executors.fork(one) }():get(),
      }
    end)
    assert.same({ 1, 1, 1, 1, 1 }, future:get())
  end)

  it("in invokeAny goes on although the loser has taken its worker", function()
    local pool = pools.stealing(2)
    local gate = pools.occupy(pool)
    local future = pool:submit(function()
      local function loser()
        gate:countDown()
        tasks.spin()
      end
      return pool:invokeAny { loser, function() return "winner" end }
    end)
    assert.equal("winner", future:get(30))
  end)

  it("in invokeAll, invokeAny or map times out although a task has taken its worker", function()
    local future = pools.stealing(1):submit(function()
      local pool = Executors.currentPool()
      local function endless() tasks.spin() end
      return {
        pool:invokeAll({ endless, endless }, 0.02)[1]:getState(),
        select(2, pcall(pool.invokeAny, pool, { endless, endless }, 0.02)).kind,
        select(2, pcall(pool.map, pool, endless, { 1, 2 }, { timeout = 0.02 })).kind,
      }
    end)
    assert.same({ "cancelled", "timeout", "timeout" }, future:get(30))
  end)

  it("in map hears of a failure although an endless item has taken its worker", function()
    local pool = pools.stealing(2)
    local gate = pools.occupy(pool)
    local future = pool:submit(function()
      local function work(item) return item == 1 and tasks.spin(gate) or error "bad" end
      return pool:map(work, { 1, 2 })
    end)
    expect.contains(expect.fails("failed", future).message, "bad")
  end)

  it("in invokeAll takes its tasks with it when it is stopped", function()
    local pool = pools.stealing(1)
    local parent = pools.start(pool, function(started)
      pool:invokeAll { function() tasks.spin(started) end, function() tasks.spin() end }
    end)
    parent:cancel(true)
    assert.equal(2, pool:submit(tasks.double, 1):get(30))
  end)

  it("in a coroutine of its own runs the tasks of map or invokeAny in place", function()
    local pool = pools.stealing(1)
    local function one() return 1 end
    local function results() return pool:map(one, { 1, 2 })[2], pool:invokeAny { one } end
    assert.same({ 1, 1 }, { pool:submit(function() return coroutine.wrap(results)() end):get() })
  end)

  it("in a coroutine of its own runs no unrelated fork, but names the deadlock", function()
    local future = pools.stealing(1):submit(function()
      local all = Executors.allOf { Executors.fork(tasks.nothing) }
      Executors.fork(tasks.after, Executors.newCountDownLatch(1))
      coroutine.wrap(all.get)(all)
    end)
    expect.contains(expect.fails("failed", future).message, "cannot be released")
  end)

  it("at the top of a long chain of invokeAll can be stopped, with the whole chain", function()
    local pool = pools.stealing(1, { threadFactory = { stackSize = 1 << 20 } })
    local function descend(started, depth)
      if depth == 0 then tasks.spin(started) end
      pool:invokeAll { function() descend(started, depth - 1) end }
    end
    pools.start(pool, descend, 5000):cancel(true)
    assert.equal(2, pool:submit(tasks.double, 1):get(30))
  end)

  it("in invokeAll meets its time limit even after cancel(false)", function()
    local pool = pools.stealing(1)
    pool:with { timeLimit = 0.1 }:submit(function()
      local whole = Executors.currentTask()
      pool:invokeAll { function()
        whole:cancel(false)
        tasks.spin()
      end }
    end):wait()
    assert.equal(2, pool:submit(tasks.double, 1):get(30))
  end)

  it("in the cleanup after its time limit may use map", function()
    local pool, log = pools.stealing(2), Executors.newBlockingQueue()
    -- With an unknown Lua, a global would make a second worker load busted within the time limit.
    local setmetatable = setmetatable
    local function cleanUp()
      local whole = Executors.currentTask()
      log:put(pool:map(function() return whole:wait() end, { 1 }))
    end
    local function task()
      local _ <close> = setmetatable({}, { __close = cleanUp })
      tasks.spin()
    end
    pools.timeLimited(pool, task):submit(task)
    expect.delivers({ { true } }, log)
  end)
end)

describe("a work-stealing worker with a memoryLimit", function()
  local LIMITED = { threadFactory = { memoryLimit = 2 << 20 } }

  it("starts no more waiting tasks than it can hold", function()
    local inner, outer, futures = pools.single(), pools.stealing(1, LIMITED), {}
    local gate = pools.occupy(inner)
    for i = 1, 4000 do
      futures[i] = outer:submit(function() return inner:submit(tasks.double, i):get() end)
    end
    expect.eventually(true, function() return inner:getQueueSize() > 100 end)
    expect.steadily(true, function() return outer:getQueueSize() > 1000 end)
    gate:countDown()
    for i, future in ipairs(futures) do assert.equal(2 * i, future:get()) end
  end)

  it("still starts the task that those it holds are waiting for", function()
    local pool, futures = pools.stealing(1, LIMITED), {}
    local gate, mailbox = pools.occupy(pool), Executors.newBlockingQueue()
    for i = 1, 4000 do
      futures[i] = pool:submit(function()
        local last = mailbox:take()
        mailbox:put(last)
        return last:get()
      end)
    end
    mailbox:put(pool:submit(tasks.identity, "last"))
    gate:countDown()
    for _, future in ipairs(futures) do assert.equal("last", future:get()) end
  end)
end)

describe("a full work-stealing worker at the end of the script", function()
  it("starts the held task that its tasks wait for, when its turn comes #realtime", function()
    assert.equal("started", (process.output [[
      local pool = Executors.newWorkStealingPool(1, { threadFactory = { memoryLimit = 1 << 20 } })
      local view = pool:with { rate = 3 }
      view:submit(math.abs, 1):get()
      local held = view:submit(tostring, "started")
      for i = 1, 2000 do
        pool:submit(function()
          local ok, result = pcall(held.get, held)
          if i == 1 then io.write(ok and result or result.kind) end
        end)
      end
    ]]))
  end)
end)

describe("a wait that holds a work-stealing worker", function()
  -- Each gives a function that waits, and a function that ends the wait.
  local HOLDS = {
    latch = function()
      local latch = Executors.newCountDownLatch(1)
      return function() latch:await() end, function() latch:countDown() end
    end,
    queue = function()
      local queue = Executors.newBlockingQueue()
      return function() queue:take() end, function() queue:put(true) end
    end,
    ["permit, in a coroutine"] = function()
      local permits = Executors.newSemaphore(0)
      return function() coroutine.wrap(function() permits:acquire() end)() end,
        function() permits:release() end
    end,
  }

  local function suspendOne(pool)
    local promise = Executors.newPromise()
    return promise, pools.start(pool, function(started, future)
      started:countDown()
      return Executors.fork(tasks.double, future:get()):get()
    end, promise:getFuture())
  end

  for name, newHold in pairs(HOLDS) do
    it("for a " .. name .. " lets a suspended task go on, and starts no other", function()
      local pool, hold, release = pools.stealing(1), newHold()
      local promise, suspended = suspendOne(pool)
      local holder = pools.start(pool, function(started)
        started:countDown()
        hold()
      end)
      local unrelated = pool:submit(tasks.nothing)
      promise:complete(21)
      assert.equal(42, suspended:get())
      expect.steadily(false, unrelated.isDone, unrelated)
      release()
      Executors.allOf { holder, unrelated }:get()
    end)
  end

  it("for sleep does so too, and an interrupt ends it", function()
    local pool = pools.stealing(1)
    local promise, suspended = suspendOne(pool)
    local sleeper = pools.start(pool, function(started)
      started:countDown()
      Executors.sleep(3600)
    end)
    promise:complete(21)
    assert.equal(42, suspended:get())
    assert.equal("waiting", pools.entryOf(sleeper).state)
    sleeper:cancel(true)
    assert.is_true(pool:awaitQuiescence(30))
  end)

  it("does not keep a permit's suspended holder from giving it back", function()
    local pool, permits, futures = pools.stealing(4), Executors.newSemaphore(2), {}
    for i = 1, 20 do
      futures[i] = pool:submit(function()
        local _ <close> = permits:acquire()
        Executors.delay(0.001):get()
      end)
    end
    Executors.allOf(futures):get()
    assert.equal(2, permits:availablePermits())
  end)
end)
