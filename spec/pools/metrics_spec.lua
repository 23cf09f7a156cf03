local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

local NOTHING = { count = 0, mean = 0, p50 = 0, p90 = 0, p99 = 0, max = 0 }

describe("getStats", function()
  it("counts workers, tasks and rejections", function()
    local pool, gate = pools.saturated("discard")
    pool:execute(tasks.nothing)
    assert.same({
      poolSize = 1, activeCount = 1, largestPoolSize = 1, queueSize = 1, taskCount = 2,
      completedTaskCount = 0, rejectedCount = 1, stuckCount = 0, wait = NOTHING, run = NOTHING,
    }, pool:getStats())
    gate:countDown()
    pool:close()
    local stats = pool:getStats()
    assert.same({ 0, 0, 2 }, { stats.poolSize, stats.queueSize, stats.completedTaskCount })
  end)

  it("times nothing without the option", function()
    local pool = pools.fixed(1)
    pool:submit(Executors.sleep, 0.001):get()
    assert.same({ NOTHING, NOTHING }, { pool:getStats().wait, pool:getStats().run })
  end)
end)

describe("metrics", function()
  for _, kind in ipairs(pools.kinds) do
    it("time every task of a " .. kind[1] .. " pool, and outlive its workers #realtime", function()
      local pool = kind[2] { metrics = true }
      assert.same(NOTHING, pool:getStats().run)
      for i = 1, 20 do pool:submit(i % 2 == 0 and tasks.nothing or tasks.raise) end
      pool:close()
      for _, times in ipairs { pool:getStats().wait, pool:getStats().run } do
        assert.equal(20, times.count)
        assert.is_true(times.p50 <= times.p90 and times.p90 <= times.p99 and times.p99 <= times.max)
        assert.is_true(0 < times.mean and times.mean <= times.max)
      end
    end)
  end

  it("tell waiting from running, in seconds", function()
    local before = Executors.now()
    local pool = pools.single { metrics = true }
    local gate = pools.occupy(pool)
    local queued = pool:submit(tasks.nothing)
    Executors.sleep(0.02)
    local stats = pool:getStats()
    assert.same({ 1, 0 }, { stats.wait.count, stats.run.count })
    gate:countDown()
    queued:get()
    stats = pool:getStats()
    for _, times in ipairs { stats.wait, stats.run } do
      assert.equal(2, times.count)
      assert.is_true(0.02 <= times.max and times.max <= Executors.now() - before)
      assert.near(times.max, times.p99, times.max / 100)
    end
  end)

  it("leave out tasks that no worker ran", function()
    local pool, gate, queued = pools.saturated("callerRuns", { metrics = true })
    pool:submit(tasks.nothing):get()
    queued:cancel()
    gate:countDown()
    pool:close()
    assert.same({ 1, 1 }, { pool:getStats().wait.count, pool:getStats().run.count })
  end)

  it("can be read while workers record", function()
    local pool, seen = pools.fixed(2, { metrics = true }), 0
    for _ = 1, 100 do
      for _ = 1, 20 do pool:execute(tasks.nothing) end
      local count = pool:getStats().run.count
      assert.is_true(count >= seen)
      seen = count
    end
    pool:close()
    assert.equal(2000, pool:getStats().run.count)
  end)

  it("are switched by a boolean", function()
    expect.refuses("metrics", Executors.newFixedThreadPool, 1, { metrics = "yes" })
  end)
end)
