local Executors = require "executors"
local expect = require "spec.support.expect"
local lab = require "executors.lab"

-- Twelve tasks of one second at once: n workers make the last wait ceil(12 / n) - 1 seconds.
local function sweep(given)
  local load = { service = 1, arrivals = function(_, n) return n <= 12 and 0 or math.huge end }
  return lab.sweep { duration = 20, load = load, sweep = given }
end

describe("a sweep", function()
  it("names the pool with the fewest workers, then core workers, then queue slots", function()
    local finding = sweep {
      corePoolSize = { from = 1, to = 8 }, maximumPoolSize = { from = 1, to = 8 },
      capacity = { 100, 8, 4, 0 }, target = { wait = { max = 2 } },
    }
    assert.is_true(finding.met)
    assert.same({
      corePoolSize = 1, maximumPoolSize = 4, workQueue = { type = "linked", capacity = 8 },
    }, finding.options)
    assert.equal(36 * 4, finding.candidates)
    assert.same({ 0, 2 }, { finding.result.rejected, finding.result.wait.max })
  end)

  it("allows rejections only as far as the target does", function()
    local given = { corePoolSize = { from = 1, to = 20 }, capacity = 0, target = {} }
    assert.equal(12, sweep(given).options.corePoolSize)
    given.target.rejected = 0.25
    assert.equal(9, sweep(given).options.corePoolSize)
  end)

  it("passes over a pool whose queue grows without end", function()
    local finding = lab.sweep {
      duration = 20, load = { rate = 100, service = 0.035 },
      sweep = { corePoolSize = { from = 1, to = 8 }, target = { rejected = 0 } },
    }
    assert.equal(4, finding.options.corePoolSize)
  end)

  it("holds its answer to further seeds", function()
    local function capacity(seed, seeds)
      return lab.sweep {
        duration = 5, seed = seed, load = { rate = 90, service = 0.01 },
        sweep = { corePoolSize = 1, capacity = { from = 1, to = 99 }, seeds = seeds, target = {} },
      }.options.workQueue.capacity
    end
    local alone = { capacity(1, 1), capacity(2, 1), capacity(3, 1) }
    assert.is_true(math.min(table.unpack(alone)) < math.max(table.unpack(alone)))
    assert.equal(math.max(table.unpack(alone)), capacity(1))
  end)

  it("names the closest pool when none meets the target", function()
    local finding = sweep { corePoolSize = { 1, 2, 3 }, target = { latency = { max = 1 } } }
    assert.same({ false, 3, "max latency 4 s" },
      { finding.met, finding.options.corePoolSize, finding.miss })
    assert.is_nil(finding.lua)
  end)

  it("prints the pool in Lua that runs, and in Java", function()
    local name = 'a"\\\n<b>'
    local finding = sweep {
      corePoolSize = 2, maximumPoolSize = 4, capacity = 8, target = {},
      pool = {
        workQueue = "array", handler = "discard", threadFactory = { name = name },
        keepAliveTime = 1500, unit = Executors.TimeUnit.MILLISECONDS, allowCoreThreadTimeOut = true,
      },
    }
    local pool <close> = load("local Executors = ... " .. finding.lua .. " return pool")(Executors)
    assert.same({ 2, 4, 1.5, name .. "-1" }, { pool:getCorePoolSize(), pool:getMaximumPoolSize(),
      pool:getKeepAliveTime(), pool:submit(Executors.currentThreadName):get() })
    assert.equal([[
ThreadPoolExecutor pool = new ThreadPoolExecutor(
    2, 4, 1500L, TimeUnit.MILLISECONDS,
    new ArrayBlockingQueue<>(8),
    new ThreadPoolExecutor.DiscardPolicy());
pool.allowCoreThreadTimeOut(true);]], finding.java)
  end)

  it("names the field that is wrong", function()
    local function refuses(part, given)
      given.target = given.target or {}
      expect.refuses(part, sweep, given)
    end
    local wide = { from = 1, to = 1000 }
    expect.refuses("sweep: expected a table", sweep, nil)
    refuses("sweep.corePoolSize: ", {})
    refuses("sweep.corePoolSize.to: ", { corePoolSize = { from = 4, to = 2 } })
    refuses("sweep.maximumPoolSize: is always below", { corePoolSize = 4, maximumPoolSize = 2 })
    refuses("sweep.target.wait.p95: ", { corePoolSize = 1, target = { wait = { p95 = 1 } } })
    refuses("sweep.pool: ", { corePoolSize = 1, pool = { handler = "drop" } })
    refuses("sweep: 1000000 combinations", { corePoolSize = wide, capacity = wide })
  end)
end)
