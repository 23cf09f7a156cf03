local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local function shape(pool)
  return { pool:getCorePoolSize(), pool:getMaximumPoolSize(), pool:getKeepAliveTime() }
end

describe("a factory", function()
  it("runs the recursive function that a newcomer types first", function()
    local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end
    local pool <close> = Executors.newFixedThreadPool(4)
    assert.equal(6765, pool:submit(fib, 20):get())
  end)

  it("makes a fixed pool of n, with an unbounded queue", function()
    local pool = pools.fixed(3)
    assert.same({ 3, 3, 0 }, shape(pool))
    pools.occupy(pool, 3)
    for _ = 1, 1000 do pool:execute(tasks.nothing) end
    assert.same({ 3, 1000 }, { pool:getPoolSize(), pool:getQueueSize() })
  end)

  it("sizes a fixed pool by the processors by default", function()
    assert.equal(Executors.availableProcessors(), pools.fixed():getCorePoolSize())
    assert.is_true(Executors.availableProcessors() >= 1)
  end)

  it("counts only the processors that the affinity mask allows #linux", function()
    assert.equal("1\n", (process.output [[
      local proc = require "spec.support.proc"
      local cpu = proc.status("Cpus_allowed_list")
      assert(os.execute(("taskset -cp %d %d >/dev/null"):format(cpu, proc.pid())))
      print(Executors.availableProcessors())
    ]]))
  end)

  it("makes a single-thread executor that runs tasks in order", function()
    local pool, log, order = pools.single(), Executors.newBlockingQueue(), {}
    for i = 1, 200 do
      order[i] = i
      pool:execute(tasks.put, log, i)
    end
    expect.delivers(order, log)
    assert.equal(1, pool:getLargestPoolSize())
  end)

  it("makes a cached pool that starts a worker for each concurrent task", function()
    local pool = pools.cached()
    assert.same({ 0, 60 }, { pool:getCorePoolSize(), pool:getKeepAliveTime() })
    pools.occupy(pool, 12)
    assert.same({ 12, 0 }, { pool:getPoolSize(), pool:getQueueSize() })
  end)

  it("makes a cached pool that reuses an idle worker", function()
    local pool = pools.cached()
    for i = 1, 50 do
      assert.equal(i, pool:submit(tasks.identity, i):get())
      expect.eventually(0, pool.getActiveCount, pool)
    end
    assert.equal(1, pool:getLargestPoolSize())
  end)

  it("takes the maximum size from the core size by default", function()
    assert.equal(3, pools.new { corePoolSize = 3 }:getMaximumPoolSize())
  end)

  it("takes a huge maximum size for no limit", function()
    local pool = pools.new { corePoolSize = 0, maximumPoolSize = math.maxinteger }
    assert.equal(pools.cached():getMaximumPoolSize(), pool:getMaximumPoolSize())
  end)

  it("accepts spin = false", function()
    local pool = pools.fixed(2, { spin = false })
    for i = 1, 100 do assert.equal(i, pool:submit(tasks.identity, i):get()) end
  end)
end)

describe("admission", function()
  it("starts no worker before the first task", function()
    assert.equal(0, pools.fixed(2):getPoolSize())
  end)

  it("starts a worker below core size even while others are idle", function()
    local pool = pools.fixed(3)
    for size = 1, 3 do
      pool:submit(tasks.nothing):get()
      expect.eventually(0, pool.getActiveCount, pool)
      assert.equal(size, pool:getPoolSize())
    end
  end)

  it("queues at core size, then grows, then rejects", function()
    local pool = pools.new {
      corePoolSize = 2, maximumPoolSize = 4, workQueue = { type = "array", capacity = 2 },
    }
    local gate, sizes = Executors.newCountDownLatch(1), {}
    for i = 1, 6 do
      pool:execute(tasks.after, gate)
      sizes[i] = { pool:getPoolSize(), pool:getQueueSize() }
    end
    assert.same({ { 1, 0 }, { 2, 0 }, { 2, 1 }, { 2, 2 }, { 3, 2 }, { 4, 2 } }, sizes)
    expect.raises("rejected", pool.execute, pool, tasks.nothing)
    gate:countDown()
    pool:close()
  end)

  it("never grows over an unbounded queue", function()
    local pool = pools.new { corePoolSize = 1, maximumPoolSize = 4 }
    pools.occupy(pool)
    for _ = 1, 100 do pool:execute(tasks.nothing) end
    assert.equal(1, pool:getLargestPoolSize())
  end)

  it("gives a worker started for a full queue the new task first", function()
    local pool = pools.saturated("abort", { maximumPoolSize = 2 })
    local queueSize = pool:submit(function() return Executors.currentPool():getQueueSize() end)
    assert.equal(1, queueSize:get())
  end)

  it("starts exactly one worker when the core size is 0", function()
    local pool = pools.new { corePoolSize = 0, maximumPoolSize = 4 }
    pools.occupy(pool)
    for _ = 1, 5 do pool:execute(tasks.nothing) end
    assert.same({ 1, 5 }, { pool:getPoolSize(), pool:getQueueSize() })
  end)

  it("gives a task to the sleeping worker that became idle last", function()
    local pool = pools.fixed(2, { spin = false }) -- a worker that still spins would come first
    local first, second = pools.occupy(pool), Executors.newCountDownLatch(1)
    local last = pools.start(pool, function(started)
      tasks.hold(started, second)
      return Executors.currentThreadName()
    end)
    first:countDown()
    expect.eventually(1, pool.getActiveCount, pool)
    second:countDown()
    expect.eventually(0, pool.getActiveCount, pool)
    assert.equal(last:get(), pool:submit(Executors.currentThreadName):get())
  end)

  it("prestarts core workers, one or all", function()
    local pool = pools.fixed(3)
    assert.is_true(pool:prestartCoreThread())
    assert.equal(1, pool:getPoolSize())
    assert.equal(2, pool:prestartAllCoreThreads())
    assert.is_false(pool:prestartCoreThread())
    assert.equal(0, pool:prestartAllCoreThreads())
    assert.equal(3, pool:getPoolSize())
  end)

  it("runs each task once when many threads submit", function()
    local pool, submitters, count = pools.fixed(3), pools.fixed(4), Executors.newAtomic()
    for _ = 1, 4 do
      submitters:execute(function()
        for _ = 1, 1000 do pool:execute(tasks.increment, count) end
      end)
    end
    submitters:close()
    pool:close()
    assert.same({ 4000, 4000 }, { count:get(), pool:getCompletedTaskCount() })
  end)
end)

describe("the counts", function()
  it("describe a busy pool, in the getters and in getStats", function()
    local pool = pools.saturated("discard")
    pool:execute(tasks.nothing)
    local expected = {
      poolSize = 1, activeCount = 1, largestPoolSize = 1, queueSize = 1, taskCount = 2,
      completedTaskCount = 0,
    }
    local stats = pool:getStats()
    for name, count in pairs(expected) do
      assert.equal(count, stats[name], name)
      assert.equal(count, pool["get" .. name:gsub("^.", string.upper)](pool), name)
    end
    assert.same({ 1, 0 }, { stats.rejectedCount, stats.stuckCount })
  end)

  it("take failed tasks and those cancelled while running as completed", function()
    local pool = pools.fixed(1)
    pool:submit(tasks.raise, "boom")
    pools.start(pool, tasks.spin):cancel(true)
    pool:close()
    assert.equal(2, pool:getCompletedTaskCount())
  end)

  it("leave caller-run tasks out of the completed count", function()
    local pool, gate = pools.saturated("callerRuns")
    pool:execute(tasks.nothing)
    gate:countDown()
    pool:close()
    assert.equal(2, pool:getCompletedTaskCount())
  end)

  it("keep the largest size after the workers have gone", function()
    local pool = pools.cached()
    pools.occupy(pool, 3):countDown()
    pool:close()
    assert.same({ 0, 3 }, { pool:getPoolSize(), pool:getLargestPoolSize() })
  end)
end)

describe("a pool with growFirst", function()
  it("starts workers up to its max before it queues, and uses an idle one first", function()
    local pool = pools.new { corePoolSize = 1, maximumPoolSize = 3, growFirst = true }
    for _ = 1, 5 do pool:submit(tasks.nothing):get() end
    assert.equal(1, pool:getPoolSize())
    pools.occupy(pool, 3)
    pool:submit(tasks.nothing)
    assert.same({ 3, 1 }, { pool:getPoolSize(), pool:getQueueSize() })
  end)
end)
