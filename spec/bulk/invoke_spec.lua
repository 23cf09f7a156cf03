local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

local function returning(...)
  local values = table.pack(...)
  return function() return table.unpack(values, 1, values.n) end
end

local function raising(cause) return function() error(cause, 0) end end

local function states(futures)
  local list = {}
  for i, future in ipairs(futures) do list[i] = future:getState() end
  return list
end

local function endless() tasks.spin() end

for _, kind in ipairs(pools.kinds) do
  local newPool = kind[2]

  describe("on a " .. kind[1] .. " pool", function()
    it("invokeAll returns finished futures in order, failures among them", function()
      local second = Executors.newCountDownLatch(1)
      local futures = newPool():invokeAll {
        function() return tasks.after(second, "first") end,
        function() second:countDown() end,
        raising("boom"),
        returning("last"),
      }
      assert.same({ "success", "success", "failed", "success" }, states(futures))
      assert.same({ "first", "last" }, { futures[1]:get(0), futures[4]:get(0) })
    end)

    it("invokeAll stops the unfinished at its deadline and does not raise", function()
      local pool = newPool()
      local futures = pool:invokeAll({ endless, endless, endless }, 0.02)
      assert.same({ "cancelled", "cancelled", "cancelled" }, states(futures))
      expect.eventually(0, pool.getActiveCount, pool)
    end)

    it("invokeAny returns the first success's values, not the first finisher's", function()
      local failed = Executors.newCountDownLatch(1)
      local values = table.pack(newPool():invokeAny {
        function()
          local _ <close> = setmetatable({}, { __close = function() failed:countDown() end })
          error("early")
        end,
        function() return tasks.after(failed, "won", nil) end,
      })
      assert.same({ "won", n = 2 }, values)
    end)

    it("invokeAny really stops the losers", function()
      local pool, started = newPool(), Executors.newCountDownLatch(1)
      local log = Executors.newBlockingQueue()
      assert.equal("won", pool:invokeAny {
        function()
          local _ <close> = tasks.guard(log)
          tasks.spin(started)
        end,
        function() return tasks.after(started, "won") end,
      })
      expect.delivers({ "interrupted" }, log)
    end)

    it("invokeAny times out and stops every task", function()
      local pool = newPool()
      expect.raises("timeout", pool.invokeAny, pool, { endless, endless }, 20,
        Executors.TimeUnit.MILLISECONDS)
      expect.eventually(0, pool.getActiveCount, pool)
    end)
  end)
end

describe("invokeAll", function()
  it("returns an empty list for an empty one, even after shutdown", function()
    local pool = pools.fixed(1)
    pool:shutdown()
    assert.same({}, pool:invokeAll {})
  end)

  it("submits nothing with a zero timeout", function()
    local pool = pools.fixed(1)
    assert.same({ "cancelled", "cancelled" }, states(pool:invokeAll({ endless, endless }, 0)))
    assert.equal(0, pool:getLargestPoolSize())
  end)

  it("checks its deadline between submissions under callerRuns", function()
    local pool, count = pools.saturated("callerRuns"), Executors.newAtomic()
    local function slow()
      count:add(1)
      Executors.sleep(0.03)
    end
    local futures = pool:invokeAll({ slow, slow, slow }, 0.02)
    assert.is_true(count:get() <= 1)
    assert.same({ "cancelled", "cancelled" }, { table.unpack(states(futures), 2) })
  end)

  it("does not hang on dropped tasks", function()
    local futures = pools.saturated("discard"):invokeAll { tasks.nothing, tasks.nothing }
    assert.same({ "cancelled", "cancelled" }, states(futures))
  end)

  it("passes a view's options on", function()
    local futures = pools.fixed(1):with { timeLimit = 0.01, name = "batch" }:invokeAll { endless }
    expect.fails("timeLimit", futures[1])
    assert.equal("batch", futures[1]:getName())
  end)
end)

describe("invokeAny", function()
  it("raises the last failure without waiting for its timeout", function()
    local pool = pools.single()
    local err = expect.raises("failed", pool.invokeAny, pool, { raising(1), raising(2) }, 3600)
    assert.equal(2, err.cause)
  end)

  it("still submits with a zero timeout", function()
    local pool = pools.fixed(1)
    expect.raises("timeout", pool.invokeAny, pool, { endless }, 0)
    assert.equal(1, pool:getLargestPoolSize())
  end)

  it("does not hang on dropped tasks", function()
    local pool = pools.saturated("discard")
    expect.raises("cancelled", pool.invokeAny, pool, { tasks.nothing, tasks.nothing })
  end)

  it("refuses an empty list", function()
    local pool = pools.single()
    expect.refuses("empty", pool.invokeAny, pool, {})
  end)
end)

for _, method in ipairs { "invokeAll", "invokeAny" } do
  describe(method .. " cancels what it submitted", function()
    local function awaitQuiet(pool)
      expect.eventually(0, function() return pool:getActiveCount() + pool:getQueueSize() end)
    end

    it("when a task is rejected", function()
      local pool = pools.new { corePoolSize = 1, workQueue = { type = "array", capacity = 1 } }
      expect.raises("rejected", pool[method], pool, { endless, endless, endless })
      awaitQuiet(pool)
    end)

    it("when a task cannot cross", function()
      local pool, thread = pools.single(), coroutine.create(print)
      expect.raises("transfer", pool[method], pool, { endless, function() return thread end })
      awaitQuiet(pool)
    end)

    it("when the caller is interrupted", function()
      local pool = pools.single()
      local caller = pools.single():submit(function() pool[method](pool, { endless, endless }) end)
      expect.eventually(1, pool.getQueueSize, pool)
      caller:cancel(true)
      awaitQuiet(pool)
    end)
  end)
end
