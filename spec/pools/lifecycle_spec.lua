local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local function flags(pool)
  return { pool:getState(), pool:isShutdown(), pool:isTerminating(), pool:isTerminated() }
end

for _, kind in ipairs(pools.kinds) do
  local newPool = kind[2]

  describe("a " .. kind[1] .. " pool", function()
    it("goes from RUNNING through SHUTDOWN to TERMINATED, interrupting nothing", function()
      local pool = newPool()
      local gate, held = pools.occupy(pool)
      assert.same({ "RUNNING", false, false, false }, flags(pool))
      pool:shutdown()
      pool:shutdown()
      assert.same({ "SHUTDOWN", true, true, false }, flags(pool))
      expect.raises("rejected", pool.submit, pool, tasks.nothing)
      gate:countDown()
      assert.is_true(pool:awaitTermination())
      assert.same({ "TERMINATED", true, false, true }, flags(pool))
      assert.equal(1, held:get(0))
    end)

    it("terminates at once when it never had a worker", function()
      local pool = newPool()
      pool:shutdown()
      assert.is_true(pool:isTerminated())
    end)

    it("interrupts on shutdownNow after shutdown, without cancelling", function()
      local pool = newPool()
      local _, held = pools.occupy(pool)
      pool:shutdown()
      assert.same({}, pool:shutdownNow())
      assert.is_string(expect.fails("interrupted", held).traceback)
      assert.equal("failed", held:getState())
      assert.is_true(pool:awaitTermination())
      assert.same({}, pool:shutdownNow())
    end)

    it("finishes every task before close returns", function()
      local pool, count = newPool(), Executors.newAtomic()
      for _ = 1, 50 do pool:execute(tasks.increment, count) end
      pool:close()
      assert.same({ 50, true }, { count:get(), pool:isTerminated() })
    end)

    it("either starts or drains each task that races shutdownNow", function()
      for _ = 1, 10 do
        local pool = newPool()
        local submitter = pools.start(pools.single(), function(started)
          local accepted = {}
          for i = 1, 100 do
            if i == 10 then started:countDown() end
            local ok, future = pcall(pool.submit, pool, tasks.nothing)
            if ok then accepted[#accepted + 1] = future end
          end
          return accepted
        end)
        local drained = {}
        for _, future in ipairs(pool:shutdownNow()) do drained[future] = true end
        local accepted = submitter:get()
        pool:awaitTermination()
        for _, future in ipairs(accepted) do
          assert.is_true(future:isDone())
          assert.equal(drained[future] or false, future:isCancelled())
        end
      end
    end)

    it("gives an error to a task that waits for its own future or pool", function()
      local pool = newPool()
      for _, wait in ipairs {
        function() Executors.currentTask():get() end,
        function() Executors.currentTask():wait() end,
        function() Executors.currentPool():awaitTermination() end,
        function() Executors.currentPool():close() end,
      } do
        expect.contains(expect.fails("failed", pool:submit(wait)).cause, "own")
      end
    end)
  end)
end

describe("shutdown", function()
  it("lets the queue run to its end", function()
    local pool, gate, queued = pools.saturated("abort")
    pool:shutdown()
    gate:countDown()
    assert.equal("queued", queued:get())
  end)

  it("may be called by one of the pool's tasks", function()
    local pool = pools.fixed(1)
    pool:execute(function() Executors.currentPool():shutdown() end)
    assert.is_true(pool:awaitTermination())
  end)
end)

describe("shutdownNow", function()
  it("returns the queued futures in order, cancelled but fit to resubmit", function()
    local pool, other = pools.fixed(1), pools.fixed(1)
    pools.occupy(pool)
    local offset, futures = 100, {}
    for i = 1, 3 do futures[i] = pool:submit(function(n) return offset + n end, i) end
    local drained = pool:shutdownNow()
    expect.identical(futures, drained)
    for i, future in ipairs(drained) do
      expect.contains(expect.fails("cancelled", future).message, "shutdownNow")
      assert.equal(100 + i, other:submit(future:getTask()):get())
    end
  end)

  it("stays in STOP while a task is in a C call #realtime #threads #posix", function()
    local pool = pools.fixed(1)
    local fifo <close> = process.fifo()
    pool:submit(tasks.readFifo, fifo.path)
    local writer <close> = io.open(fifo.path, "w")
    writer:write(("x"):rep(1 << 18)) -- more than a pipe holds, so the task is inside its read
    pool:shutdownNow()
    expect.steadily({ "STOP", true, true, false }, flags, pool)
    writer:close()
    assert.is_true(pool:awaitTermination())
  end)
end)

describe("awaitTermination", function()
  it("times out without shutting the pool down", function()
    local pool, began = pools.fixed(1), Executors.now()
    assert.is_false(pool:awaitTermination(10, Executors.TimeUnit.MILLISECONDS))
    assert.is_true(Executors.now() - began >= 0.01)
    assert.is_false(pool:isShutdown())
  end)

  it("only checks when the timeout is zero or negative", function()
    local pool = pools.fixed(1)
    assert.is_false(pool:awaitTermination(0))
    assert.is_false(pool:awaitTermination(-math.huge))
    pool:shutdown()
    assert.is_true(pool:awaitTermination(-1))
  end)

  it("wakes every waiter", function()
    local pool, waiters, futures = pools.fixed(1), pools.fixed(3), {}
    for i = 1, 3 do
      futures[i] = pools.start(waiters, function(started)
        started:countDown()
        return pool:awaitTermination()
      end)
    end
    pool:shutdown()
    assert.same({ true, true, true }, Executors.allOf(futures):get())
  end)
end)

describe("a pool in a <close> variable", function()
  it("finishes its tasks when the block ends", function()
    local count = Executors.newAtomic()
    do
      local pool <close> = Executors.newFixedThreadPool(2)
      for _ = 1, 100 do pool:execute(tasks.increment, count) end
    end
    assert.equal(100, count:get())
  end)

  it("stops its tasks when an error unwinds the block", function()
    local kept, running, queued
    expect.refuses("boom", function()
      local pool <close> = Executors.newFixedThreadPool(1)
      kept, running = pool, pools.start(pool, tasks.spin)
      queued = pool:submit(tasks.nothing)
      error("boom")
    end)
    assert.is_true(kept:isTerminated())
    expect.fails("interrupted", running)
    expect.fails("cancelled", queued)
  end)
end)

describe("a pool with no handle left #realtime", function()
  local function abandon(ended, ...)
    local pool = Executors.newFixedThreadPool(1, { terminated = function() ended:countDown() end })
    for _, task in ipairs { ... } do pool:execute(task) end
  end

  local function collected(ended)
    collectgarbage()
    return ended:getCount() == 0
  end

  it("shuts itself down", function()
    local ended = Executors.newCountDownLatch(1)
    abandon(ended, tasks.nothing)
    expect.eventually(true, collected, ended)
  end)

  it("finishes its tasks first, and the collector does not wait for them", function()
    local ended, gate = Executors.newCountDownLatch(1), Executors.newCountDownLatch(1)
    local log = Executors.newBlockingQueue()
    abandon(ended, function() gate:await() end, function()
      Executors.fork(tasks.put, log, "forked")
    end)
    expect.steadily(false, collected, ended)
    gate:countDown()
    expect.delivers({ "forked" }, log)
    expect.eventually(true, collected, ended)
  end)

  it("outlives the worker that made it while another state has a handle", function()
    local maker = pools.single()
    local made <close> = maker:submit(Executors.newFixedThreadPool, 1):get()
    maker:close()
    assert.equal(4, made:submit(tasks.double, 2):get())
  end)
end)

describe("a pool", function()
  it("tells its handler, and whether its core workers time out", function()
    local pool = pools.fixed(1, { keepAliveTime = 1 })
    assert.same({ "abort", false },
      { pool:getRejectedExecutionHandler(), pool:allowsCoreThreadTimeOut() })
    pool:configure { handler = tasks.nothing, allowCoreThreadTimeOut = true }
    assert.equal(tasks.nothing, pool:getRejectedExecutionHandler())
    assert.is_true(pool:allowsCoreThreadTimeOut())
  end)

  it("counts the forks that another worker took", function()
    local pool = pools.stealing(2)
    assert.same({ 2, 0 }, { pool:getParallelism(), pool:getStealCount() })
    pool:submit(function(latch)
      Executors.fork(latch.countDown, latch)
      latch:await()
    end, Executors.newCountDownLatch(1)):get()
    assert.equal(1, pool:getStealCount())
  end)

  it("can be awaited until it is quiet, and stays open", function()
    local pool, count = pools.stealing(2), Executors.newAtomic()
    local gate, held = pools.occupy(pool)
    held:thenApply(function() Executors.fork(tasks.increment, count) end)
    assert.is_false(pool:awaitQuiescence(0.002))
    gate:countDown()
    assert.same({ true, 1, false }, { pool:awaitQuiescence(), count:get(), pool:isShutdown() })
  end)
end)
