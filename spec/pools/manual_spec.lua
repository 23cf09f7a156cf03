local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local function manual(size, options)
  options = options or {}
  options.manual = true
  return pools.fixed(size, options)
end

local function states(futures)
  local list = {}
  for i, future in ipairs(futures) do list[i] = future:getState() end
  return list
end

describe("a manual pool", function()
  for _, kind in ipairs(pools.kinds) do
    it("of the " .. kind[1] .. " kind runs nothing until it is asked to", function()
      local pool, count = kind[2] { manual = true }, Executors.newAtomic()
      local futures = {}
      for i = 1, 3 do futures[i] = pool:submit(tasks.increment, count) end
      assert.same({ "pending", "pending", "pending" }, states(futures))
      assert.equal(0, count:get())
      assert.equal(3, pool:runPending())
      assert.same({ "success", "success", "success" }, states(futures))
      assert.equal(0, pool:runPending())
    end)
  end

  it("starts no thread, even for a time limit or a hook #linux #stock #hardware", function()
    assert.equal("1\n", (process.output [[
      local function threads()
        return io.open("/proc/self/status"):read("a"):match("Threads:%s*(%d+)")
      end
      local pool = Executors.newCachedThreadPool { manual = true, terminated = function()
        print(threads())
      end }
      pool:with { timeLimit = 0.001 }:submit(function() while true do end end):wait()
      assert(pool:submit(threads):get() == "1")
    ]]))
  end)

  it("runs a task in a state of its own, under its limits", function()
    local pool = manual(1, { threadFactory = { name = "own", libs = {}, memoryLimit = 1 << 20 } })
    assert.same({ "own-1", true },
      { pool:submit(function() return Executors.currentThreadName(), io == nil end):get() })
    expect.fails("memoryLimit", pool:submit(function()
      local list = {}
      while true do list = { list } end
    end))
    expect.fails("timeLimit", pool:with { timeLimit = 0.01 }:submit(tasks.spin))
  end)

  it("runs its tasks in poll, before their callbacks", function()
    local got
    manual(1):submit(tasks.double, 4):onComplete(function(future) got = future:get() end)
    assert.same({ 1, 8 }, { Executors.poll(), got })
  end)

  it("runs its tasks in every wait for them", function()
    local pool, queue = manual(2), Executors.newBlockingQueue()
    assert.equal(2, pool:submit(tasks.double, 1):thenApply(tasks.identity):get())
    assert.same({ 2, 4, 6 }, pool:map(tasks.double, { 1, 2, 3 }))
    assert.equal(5, pool:invokeAny { function() return 5 end })
    pool:execute(tasks.put, queue, "put")
    assert.equal("put", queue:take())
    pool:execute(tasks.put, queue, "closed")
    pool:close()
    assert.equal("closed", queue:poll())
  end)

  it("runs its tasks on a worker that waits for them", function()
    local future = manual(1):submit(tasks.double, 4)
    assert.equal(8, pools.single():submit(function() return future:get() end):get())
  end)

  it("runs its tasks for whoever waits for an allOf, in either order #threads", function()
    local pool, threaded = manual(1), pools.fixed(2)
    for first = 1, 2 do
      local inputs = {
        [first] = pool:submit(tasks.nothing), [3 - first] = threaded:submit(tasks.nothing),
      }
      assert.is_true(threaded:submit(function() return Executors.allOf(inputs):wait(10) end):get())
    end
  end)

  it("runs its tasks in a run that follows one which waited for threads #threads", function()
    assert.equal("true\n", (process.output [[
      local gate = Executors.newCountDownLatch(1)
      Executors.newSingleThreadExecutor():submit(tasks.after, gate):onComplete(tasks.nothing)
      Executors.run(0.001)
      Executors.newSingleThreadExecutor { manual = true }:submit(function()
        Executors.sleep(0.001)
        gate:countDown()
      end):onComplete(tasks.nothing)
      print(Executors.run(30))
    ]]))
  end)

  it("closes its states once it is dropped, in a wait for another manual pool #realtime", function()
    local closed = Executors.newAtomic()
    for _ = 1, 20 do
      Executors.newSingleThreadExecutor { manual = true, threadFactory = {
        finalize = function() closed:add(1) end,
      } }:submit(tasks.nothing):get()
    end
    collectgarbage()
    manual(1):submit(tasks.nothing):get()
    assert.equal(20, closed:get())
  end)

  it("runs its tasks when the script ends", function()
    assert.equal("ran\n", (process.output [[
      Executors.newScheduledThreadPool(1, { manual = true }):schedule(print, 0.001, "ran")
    ]]))
  end)

  it("keeps the JDK's rules for admission", function()
    local pool = pools.new { corePoolSize = 1, maximumPoolSize = 2, manual = true,
      workQueue = { type = "array", capacity = 1 } }
    for _ = 1, 3 do pool:submit(tasks.nothing) end
    expect.raises("rejected", pool.submit, pool, tasks.nothing)
    assert.same({ 2, 1, 3 }, { pool:getPoolSize(), pool:getQueueSize(), pool:runPending() })
  end)
end)

describe("runPending", function()
  it("is refused by a pool that has threads #threads", function()
    local pool = pools.single()
    expect.refuses("manual = true", pool.runPending, pool)
  end)

  it("runs one task at least, and starts none after the budget", function()
    local pool = manual(1)
    for _ = 1, 5 do pool:execute(tasks.nothing) end
    assert.same({ 1, 1, 3 }, { pool:runPending(0), pool:runPending(0), pool:runPending(3600) })
  end)

  it("keeps to its budget although no task ends #realtime", function()
    local pool, queues = manual(2), { Executors.newBlockingQueue(), Executors.newBlockingQueue() }
    local function relay(from, to) while true do to:put(from:take()) end end
    local futures = {
      pool:submit(relay, queues[1], queues[2]), pool:submit(relay, queues[2], queues[1]),
    }
    queues[1]:put("ball")
    assert.equal(0, pool:runPending(0))
    assert.same({ "running", "pending" }, states(futures))
    assert.same({ 0, 0 }, { pool:runPending(0.001), Executors.poll(0.001) })
  end)

  it("leaves a timer that is not due, and other pools", function()
    local pool, other = pools.scheduled(1, { manual = true }), manual(1)
    local futures = {
      pool:schedule(print, 3600), other:submit(print), pool:schedule(math.abs, 0, 1),
    }
    assert.equal(1, pool:runPending())
    assert.same({ "pending", "pending", "success" }, states(futures))
  end)

  it("returns although a task always submits another, or is always due", function()
    local pool = pools.scheduled(1, { manual = true, onError = tasks.nothing })
    local function again() Executors.currentPool():execute(again) end
    pool:execute(again)
    pool:scheduleAtFixedRate(tasks.nothing, 0, 1e-9)
    assert.is_true(pool:runPending() > 0)
  end)

  it("runs every task that it finds, however many", function()
    local pool = manual(1)
    for _ = 1, 30000 do pool:execute(tasks.nothing) end
    assert.equal(30000, pool:runPending())
  end)
end)

describe("a manual pool's task that waits", function()
  local WAITS = {
    ["for a latch"] = function(gate) gate:await() end,
    ["in a pcall"] = function(gate) assert(pcall(gate.await, gate)) end,
    ["in a coroutine"] = function(gate) coroutine.wrap(gate.await)(gate) end,
    ["for another manual pool"] = function(gate)
      Executors.newFixedThreadPool(1, { manual = true }):submit(gate.await, gate):get()
    end,
    ["for room in a queue"] = function(gate)
      local pool = Executors.newThreadPoolExecutor {
        corePoolSize = 1, workQueue = "synchronous", handler = "block", manual = true,
      }
      pool:submit(gate.await, gate)
      pool:execute(tasks.nothing)
    end,
  }

  for name, wait in pairs(WAITS) do
    it(name .. " gives the thread back, and goes on later", function()
      local pool, gate = manual(2), Executors.newCountDownLatch(1)
      local futures = { pool:submit(wait, gate), pool:submit(tasks.nothing) }
      Executors.poll()
      assert.same({ "running", "success" }, states(futures))
      gate:countDown()
      Executors.poll()
      assert.same({ "success", "success" }, states(futures))
    end)

    it(name .. " can be interrupted", function()
      local pool, log = manual(1), Executors.newBlockingQueue()
      local future = pool:submit(function()
        local _ <close> = tasks.guard(log)
        wait(Executors.newCountDownLatch(1))
      end)
      pool:runPending()
      future:cancel(true)
      pool:runPending()
      assert.equal("interrupted", log:poll())
    end)
  end

  it("may be periodic", function()
    local pool, queue = pools.scheduled(1, { manual = true }), Executors.newBlockingQueue()
    local total = Executors.newAtomic()
    pool:scheduleWithFixedDelay(function() total:add(queue:take()) end, 0, 3600)
    assert.equal(0, pool:runPending())
    queue:put(5)
    assert.same({ 1, 5 }, { pool:runPending(), total:get() })
  end)

  it("keeps its worker, so a single-thread executor keeps its order", function()
    local pool, gate = manual(1), Executors.newCountDownLatch(1)
    local futures = { pool:submit(tasks.after, gate), pool:submit(tasks.nothing) }
    pool:runPending()
    assert.same({ "running", "pending" }, states(futures))
  end)

  it("is woken by a task of a pool that has threads #threads", function()
    local gate = Executors.newCountDownLatch(1)
    local pool = manual(1)
    local future = pool:submit(tasks.after, gate, "woken")
    pool:runPending()
    pools.single():execute(gate.countDown, gate)
    assert.equal("woken", future:get())
  end)

  it("does not keep a value from a thread that waits behind it #threads #realtime", function()
    Executors.simulate(function()
      local inner = Executors.newSingleThreadExecutor { manual = true }
      local values = Executors.newBlockingQueue()
      inner:submit(values.take, values)
      inner:runPending()
      local taker = Executors.newSingleThreadExecutor():submit(values.take, values)
      Executors.sleep(1)
      values:put("value")
      assert.equal("value", taker:get())
    end)
  end)

  it("where Lua cannot yield runs the others meanwhile", function()
    local pool, queue = manual(2), Executors.newBlockingQueue()
    local taker = pool:submit(function()
      return (("?"):gsub(".", function() return queue:take() end))
    end)
    pool:execute(tasks.put, queue, "taken")
    assert.equal("taken", taker:get())
  end)

  it("where Lua cannot yield raises if nothing can end the wait", function()
    assert.equal("deadlock\n", (process.output [[
      local idle <close> = Executors.newSingleThreadExecutor()
      idle:prestartCoreThread()
      local future = Executors.newFixedThreadPool(1, { manual = true }):submit(function()
        table.sort({ 1, 2 }, function() Executors.newCountDownLatch(1):await() end)
      end)
      print(select(2, pcall(future.get, future)).message:match("deadlock"))
    ]]))
  end)
end)

describe("a task whose thread is running a manual pool's task #realtime #threads", function()
  local function stop(body)
    local pool, outer = manual(1), pools.single()
    local started = Executors.newCountDownLatch(1)
    local inner = pool:submit(body, started)
    local waiting = outer:submit(function() inner:get() end)
    expect.eventually(0, started.getCount, started) -- await would run the task here
    waiting:cancel(true)
    assert.equal(2, outer:submit(tasks.double, 1):get())
    return inner
  end

  it("can be stopped, and the other task goes on later", function()
    local flag = Executors.newAtomic()
    local inner = stop(function(started)
      started:countDown()
      return coroutine.wrap(function()
        while flag:get() == 0 do local _ = {} end
        return "finished"
      end)()
    end)
    assert.equal("running", inner:getState())
    flag:set(1)
    assert.equal("finished", inner:get())
  end)

  it("can be stopped along with the other task, if that cannot yield", function()
    expect.fails("interrupted", stop(function(started)
      table.sort({ 1, 2 }, function() tasks.hold(started, Executors.newCountDownLatch(1)) end)
    end))
  end)
end)
