local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

local function heldPool(workQueue)
  local pool = pools.new { corePoolSize = 1, workQueue = workQueue }
  return pool, Executors.newBlockingQueue(), (pools.occupy(pool))
end

describe("a work queue", function()
  for _, kind in ipairs { "linked", "array", "priority" } do
    describe("of type " .. kind, function()
      it("holds up to its capacity and runs in order", function()
        local pool, log, gate = heldPool { type = kind, capacity = 3 }
        local futures = {}
        for i = 1, 3 do futures[i] = pool:submit(tasks.put, log, i) end
        expect.raises("rejected", pool.submit, pool, tasks.nothing)
        expect.identical(futures, pool:getQueue())
        gate:countDown()
        expect.delivers({ 1, 2, 3 }, log)
      end)

      it("frees the slot of a cancelled or removed task at once", function()
        local pool, log, gate = heldPool { type = kind, capacity = 3 }
        local futures = {}
        for i = 1, 3 do futures[i] = pool:submit(tasks.put, log, i) end
        assert.is_true(futures[2]:cancel())
        assert.is_true(pool:remove(futures[1]))
        assert.equal(1, pool:getQueueSize())
        expect.fails("cancelled", futures[1])
        for i = 4, 5 do pool:execute(tasks.put, log, i) end
        gate:countDown()
        expect.delivers({ 3, 4, 5 }, log)
      end)
    end)
  end

  it("lists executed tasks as futures too", function()
    local pool, _, gate = heldPool "linked"
    pool:execute(tasks.double, 4)
    local queued = pool:getQueue()[1]
    assert.equal("pending", queued:getState())
    gate:countDown()
    assert.is_true(queued:wait())
  end)

  it("removes only what is queued in this pool", function()
    local pool, other = pools.fixed(1), pools.fixed(1)
    local gate, running = pools.occupy(pool)
    local queued = pool:submit(tasks.identity, "ran")
    assert.is_false(pool:remove(running))
    assert.is_false(other:remove(queued))
    gate:countDown()
    assert.equal("ran", queued:get())
    assert.is_false(pool:remove(queued))
  end)
end)

describe("a synchronous queue", function()
  it("holds nothing", function()
    local pool = heldPool "synchronous"
    expect.raises("rejected", pool.submit, pool, tasks.nothing)
    assert.same({}, pool:getQueue())
  end)

  it("always hands off to a worker that is not counted active", function()
    local pool = pools.new { corePoolSize = 1, workQueue = "synchronous" }
    for i = 1, 300 do
      assert.equal(i, pool:submit(tasks.identity, i):get())
      while pool:getActiveCount() > 0 do Executors.sleep(1e-6) end
    end
  end)
end)

describe("a priority queue", function()
  it("runs the lowest number first, and equals in order of submission", function()
    local pool, log, gate = heldPool "priority"
    for i, priority in ipairs { 5, 1, 5, -2, 1, 0.5 } do
      pool:with { priority = priority }:execute(tasks.put, log, i)
    end
    gate:countDown()
    expect.delivers({ 4, 6, 2, 5, 1, 3 }, log)
  end)

  it("keeps its order through many insertions and cancellations", function()
    local pool = heldPool "priority"
    local kept, futures = {}, {}
    for i = 1, 500 do
      futures[i] = pool:with { priority = i * 7919 % 13 }:submit(tasks.nothing)
    end
    for i = 1, 500, 3 do futures[i]:cancel() end
    for priority = 0, 12 do
      for i, future in ipairs(futures) do
        if i * 7919 % 13 == priority and i % 3 ~= 1 then kept[#kept + 1] = future end
      end
    end
    expect.identical(kept, pool:getQueue())
    expect.identical(kept, pool:shutdownNow())
  end)

  it("computes priorities from the arguments, with the submitter's own closure", function()
    local calls = 0
    local pool, log, gate = heldPool {
      type = "priority",
      priority = function(_, word)
        calls = calls + 1
        return type(word) == "string" and #word or 0
      end,
    }
    calls = 0
    for _, word in ipairs { "three", "a", "four", "to" } do pool:execute(tasks.put, log, word) end
    gate:countDown()
    expect.delivers({ "a", "to", "four", "three" }, log)
    assert.equal(4, calls)
  end)

  it("computes them with a copy when another state submits", function()
    local pool, log, gate = heldPool {
      type = "priority",
      priority = function(_, n) return math.type(n) and -n or 0 end,
    }
    pools.single():submit(function()
      for n = 1, 3 do pool:execute(tasks.put, log, n) end
    end):get()
    gate:countDown()
    expect.delivers({ 3, 2, 1 }, log)
  end)

  it("passes the priority function's error to the submitter", function()
    local pool = pools.new {
      corePoolSize = 1,
      workQueue = { type = "priority", priority = function(n) return n or error("no rank") end },
    }
    expect.refuses("no rank", pool.submit, pool, tasks.nothing)
    expect.refuses("priority", pool.submit, pool, tasks.nothing, "high")
    expect.refuses("priority", pool.submit, pool, tasks.nothing, 0 / 0)
    assert.equal(2, pool:submit(tasks.double, 1):get())
  end)
end)
