local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

local HOUR = 3600

local function sizes(pool) return { pool:getCorePoolSize(), pool:getMaximumPoolSize() } end

local function idlePool(size, options)
  options.corePoolSize, options.maximumPoolSize = options.corePoolSize or size, size
  options.workQueue = "synchronous"
  local pool = pools.new(options)
  pools.occupy(pool, size):countDown()
  expect.eventually(0, pool.getActiveCount, pool)
  return pool
end

local function queueHeld(pool, count)
  local gate = Executors.newCountDownLatch(1)
  for _ = 1, count do pool:submit(tasks.after, gate) end
  return gate
end

describe("resizing", function()
  it("refuses illegal sizes and leaves the pool as it was", function()
    local pool = pools.new { corePoolSize = 2, maximumPoolSize = 3 }
    expect.refuses("corePoolSize", pool.setCorePoolSize, pool, -1)
    expect.refuses("corePoolSize", pool.setCorePoolSize, pool, 4)
    expect.refuses("maximumPoolSize", pool.setMaximumPoolSize, pool, 0)
    expect.refuses("maximumPoolSize", pool.setMaximumPoolSize, pool, 1)
    assert.same({ 2, 3 }, sizes(pool))
  end)

  it("starts no more workers than there are queued tasks when core is raised", function()
    local pool = pools.new { corePoolSize = 1, maximumPoolSize = 8 }
    queueHeld(pool, 3)
    pool:setCorePoolSize(8)
    expect.eventually(0, pool.getQueueSize, pool)
    assert.equal(3, pool:getPoolSize())
  end)

  it("starts no more workers than the increase", function()
    local pool = pools.new { corePoolSize = 1, maximumPoolSize = 8 }
    queueHeld(pool, 6)
    pool:setCorePoolSize(3)
    expect.eventually(3, pool.getQueueSize, pool)
    assert.equal(3, pool:getPoolSize())
  end)

  it("starts none when the queue is empty", function()
    local pool = pools.new { corePoolSize = 1, maximumPoolSize = 8 }
    pool:setCorePoolSize(8)
    assert.equal(0, pool:getPoolSize())
  end)

  it("starts workers for the queue even after shutdown", function()
    local pool = pools.new { corePoolSize = 1, maximumPoolSize = 2 }
    pools.occupy(pool)
    local queued = pool:submit(tasks.identity, "ran")
    pool:shutdown()
    pool:setCorePoolSize(2)
    assert.equal("ran", queued:get())
  end)

  it("retires nobody at once when core is lowered", function()
    local pool = idlePool(3, { keepAliveTime = HOUR })
    pool:setCorePoolSize(1)
    expect.steadily(3, pool.getPoolSize, pool)
  end)

  it("retires the surplus a full keep-alive after core is lowered #realtime", function()
    local pool = idlePool(3, { keepAliveTime = 0.02 })
    expect.steadily(3, pool.getPoolSize, pool)
    local lowered = Executors.now()
    pool:setCorePoolSize(1)
    expect.eventually(1, pool.getPoolSize, pool)
    assert.is_true(Executors.now() - lowered >= 0.02)
  end)

  it("retires idle surplus at once when max is lowered", function()
    local pool = idlePool(4, { corePoolSize = 1, keepAliveTime = HOUR })
    pool:setMaximumPoolSize(2)
    expect.eventually(2, pool.getPoolSize, pool)
    expect.steadily(2, pool.getPoolSize, pool)
  end)

  it("retires busy surplus after its task, even with tasks queued", function()
    local pool = pools.fixed(3)
    local gate = pools.occupy(pool, 3)
    queueHeld(pool, 3)
    pool:setCorePoolSize(1)
    pool:setMaximumPoolSize(1)
    assert.equal(3, pool:getPoolSize())
    gate:countDown()
    expect.eventually({ 1, 2 }, function() return { pool:getPoolSize(), pool:getQueueSize() } end)
  end)

  it("starts no worker when max is raised", function()
    local pool = pools.fixed(1)
    queueHeld(pool, 5)
    pool:setMaximumPoolSize(5)
    expect.steadily(1, pool.getPoolSize, pool)
  end)

  it("works on a fixed pool of one, and after termination", function()
    local pool = pools.fixed(1)
    pool:setMaximumPoolSize(2)
    pool:close()
    pool:setCorePoolSize(2)
    assert.same({ 2, 2 }, sizes(pool))
    assert.equal(0, pool:getPoolSize())
  end)

  for _, kind in ipairs { "single", "singleScheduled", "stealing" } do
    it("is refused by a " .. kind .. " pool", function()
      local pool = pools[kind]()
      local before = sizes(pool)
      expect.refuses("resize", pool.setMaximumPoolSize, pool, 1000)
      expect.refuses("resize", pool.setCorePoolSize, pool, 0)
      expect.refuses("resize", pool.configure, pool, { corePoolSize = 99, maximumPoolSize = 99 })
      assert.same(before, sizes(pool))
    end)
  end
end)

describe("configure", function()
  it("moves both sizes past each other, in either direction", function()
    local pool = pools.fixed(2)
    pool:configure { corePoolSize = 6, maximumPoolSize = 8 }
    assert.same({ 6, 8 }, sizes(pool))
    pool:configure { corePoolSize = 1, maximumPoolSize = 1, keepAliveTime = 5 }
    assert.same({ 1, 1 }, sizes(pool))
    assert.equal(5, pool:getKeepAliveTime())
  end)

  it("changes nothing if any part is illegal", function()
    local pool = pools.saturated("abort", { keepAliveTime = 7 })
    expect.refuses("corePoolSize", pool.configure, pool, {
      corePoolSize = 5, maximumPoolSize = 4, keepAliveTime = 1, queueCapacity = 9,
      handler = "discard",
    })
    expect.refuses("handler", pool.configure, pool, { maximumPoolSize = 4, handler = "ignore" })
    assert.same({ 1, 1 }, sizes(pool))
    assert.equal(7, pool:getKeepAliveTime())
    expect.raises("rejected", pool.submit, pool, tasks.nothing)
  end)

  it("changes the queue's capacity and the handler", function()
    local pool = pools.saturated("abort")
    pool:configure { queueCapacity = 2, handler = "discard" }
    assert.equal("pending", pool:submit(tasks.nothing):getState())
    assert.equal("cancelled", pool:submit(tasks.nothing):getState())
  end)

  it("keeps the queued tasks when the capacity falls below their number", function()
    local pool = pools.new { corePoolSize = 1, workQueue = { type = "linked", capacity = 3 } }
    local gate, count = pools.occupy(pool), Executors.newAtomic()
    for _ = 1, 3 do pool:execute(tasks.increment, count) end
    pool:configure { queueCapacity = 1 }
    expect.raises("rejected", pool.submit, pool, tasks.nothing)
    gate:countDown()
    pool:close()
    assert.equal(3, count:get())
  end)

  it("lets a blocked submitter in when the capacity grows", function()
    local pool = pools.saturated("block")
    local submitter = pools.single():submit(function() pool:execute(tasks.nothing) end)
    assert.is_false(submitter:wait(0.02))
    pool:configure { queueCapacity = 2 }
    submitter:get()
    assert.equal(2, pool:getQueueSize())
  end)
end)

describe("keep-alive", function()
  it("shrinks an idle pool to its core size and no further", function()
    local pool = idlePool(4, { corePoolSize = 2, keepAliveTime = 0.005 })
    expect.eventually(2, pool.getPoolSize, pool)
    expect.steadily(2, pool.getPoolSize, pool)
  end)

  it("of zero retires a surplus worker as soon as it is idle", function()
    local pool = idlePool(3, { corePoolSize = 1, keepAliveTime = 0 })
    expect.eventually(1, pool.getPoolSize, pool)
  end)

  it("spares no worker for having been started as a core one", function()
    local pool = pools.new {
      corePoolSize = 1, maximumPoolSize = 2, keepAliveTime = 0.005, workQueue = "synchronous",
      threadFactory = { name = "w" },
    }
    local first, second = pools.occupy(pool), pools.occupy(pool)
    first:countDown()
    expect.eventually(1, pool.getPoolSize, pool)
    second:countDown()
    expect.eventually(0, pool.getActiveCount, pool)
    assert.equal("w-2", pool:submit(Executors.currentThreadName):get())
  end)

  it("empties the pool with allowCoreThreadTimeOut, and the pool starts again", function()
    local pool = idlePool(2, { keepAliveTime = 0.005, allowCoreThreadTimeOut = true })
    expect.eventually(0, pool.getPoolSize, pool)
    assert.equal(4, pool:submit(tasks.double, 2):get())
  end)

  it("reaches workers that are already idle when core time-out is turned on", function()
    local pool = idlePool(2, { keepAliveTime = 0.005 })
    pool:allowCoreThreadTimeOut(true)
    expect.eventually(0, pool.getPoolSize, pool)
  end)

  it("strands no task that arrives as the last worker times out", function()
    local pool = pools.new { corePoolSize = 0, maximumPoolSize = 1, keepAliveTime = 1e-5 }
    for i = 1, 300 do assert.equal(i, pool:submit(tasks.identity, i):get()) end
  end)

  it("cannot be zero together with core time-out, whichever comes second", function()
    local zero = pools.fixed(1)
    expect.refuses("keepAliveTime", zero.allowCoreThreadTimeOut, zero, true)
    local timed = pools.new { corePoolSize = 1, keepAliveTime = 1, allowCoreThreadTimeOut = true }
    expect.refuses("keepAliveTime", timed.setKeepAliveTime, timed, 0)
    expect.refuses("keepAliveTime", pools.new, {
      corePoolSize = 1, keepAliveTime = 0, allowCoreThreadTimeOut = true,
    })
  end)

  it("restarts idle waits when it is shortened", function()
    local pool = idlePool(3, { corePoolSize = 1, keepAliveTime = HOUR })
    local shortened = Executors.now()
    pool:setKeepAliveTime(20, Executors.TimeUnit.MILLISECONDS)
    expect.eventually(1, pool.getPoolSize, pool)
    assert.is_true(Executors.now() - shortened >= 0.02)
  end)

  it("does not extend waits in progress when it is lengthened", function()
    local pool = idlePool(2, { corePoolSize = 1, keepAliveTime = 0.1 })
    pool:setKeepAliveTime(HOUR)
    expect.eventually(1, pool.getPoolSize, pool)
  end)

  it("is given in the option's unit and reported in seconds", function()
    local pool = pools.new {
      corePoolSize = 1, keepAliveTime = 2, unit = Executors.TimeUnit.MINUTES,
    }
    assert.equal(120, pool:getKeepAliveTime())
  end)
end)
