local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

---A running future, and a function that lets it return or raise `value`.
local function promise(pool)
  local orders = Executors.newBlockingQueue()
  local future = pools.start(pool or pools.single(), function(started)
    started:countDown()
    local order = orders:take()
    if order.raises then error(order.value, 0) end
    return order.value, "second result"
  end)
  return future, function(value, raises)
    orders:put { value = value, raises = raises }
    future:wait()
  end
end

local function named(name) return pools.single { threadFactory = { name = name } } end

describe("thenApply", function()
  for _, kind in ipairs(pools.kinds) do
    it("applies to all the results on a " .. kind[1] .. " pool", function()
      local pool = kind[2]()
      local future = pool:submit(tasks.identity, 1, nil, 3):thenApply(function(...)
        return Executors.currentPool(), select("#", ...), ...
      end)
      assert.same({ pool, 3, 1, nil, 3 }, { future:get() })
    end)
  end

  it("runs on the pool even when the future is already done", function()
    local future = named("w"):submit(tasks.nothing)
    future:wait()
    assert.equal("w-1", future:thenApply(Executors.currentThreadName):get())
  end)

  it("holds no thread while it waits, and may be attached many times", function()
    local pool = pools.fixed(2)
    local source, finish = promise(pool)
    local derived = {}
    for i = 1, 3 do derived[i] = source:thenApply(function(n) return n * i end) end
    assert.equal(2, pool:submit(tasks.double, 1):get())
    assert.equal("pending", derived[1]:getState())
    finish(10)
    assert.same({ 10, 20, 30 }, Executors.allOf(derived):get())
  end)

  it("passes failure and cancellation through without running", function()
    local count = Executors.newAtomic()
    local function step() count:add(1) end
    local failed = pools.single():submit(tasks.raise, "boom"):thenApply(step):thenApply(step)
    assert.equal("boom", expect.fails("failed", failed).cause)
    local source = promise()
    local cancelled = source:thenApply(step):thenApply(step)
    source:cancel(true)
    expect.fails("cancelled", cancelled)
    assert.same({ true, 0 }, { cancelled:isCancelled(), count:get() })
  end)

  it("fails when its function raises", function()
    local future = pools.single():submit(tasks.identity, "boom"):thenApply(tasks.raise)
    assert.equal("boom", expect.fails("failed", future).cause)
  end)

  it("can be cancelled without touching its source", function()
    local pool, count = pools.single(), Executors.newAtomic()
    local source, finish = promise(pool)
    assert.is_true(source:thenApply(function() count:add(1) end):cancel())
    finish(1)
    pool:close()
    assert.same({ "success", 0 }, { source:getState(), count:get() })
  end)

  it("passes by capacity and handler, and outlasts shutdown", function()
    local pool, gate, queued = pools.saturated("abort")
    local derived = {}
    for i = 1, 5 do derived[i] = queued:thenApply(string.upper):thenApply(string.len) end
    pool:shutdown()
    gate:countDown()
    pool:awaitTermination()
    assert.same({ 6, 6, 6, 6, 6 }, Executors.allOf(derived):get(0))
  end)

  it("settles after shutdownNow", function()
    local pool, _, queued = pools.saturated("abort")
    local derived = queued:thenApply(tasks.nothing)
    pool:shutdownNow()
    expect.fails("cancelled", derived)
  end)

  it("is rejected, and does not hang, on a terminated pool", function()
    local pool = pools.single()
    local source = pool:submit(tasks.nothing)
    pool:close()
    expect.raises("rejected", function() source:thenApply(tasks.nothing):get() end)
  end)
end)

describe("a chain of 100,000", function()
  local function increment(n) return n + 1 end

  local function chain()
    local source, finish = promise()
    local last = source
    for _ = 1, 100000 do last = last:thenApply(increment) end
    return last, finish, source
  end

  it("runs to its end", function()
    local last, finish = chain()
    finish(0)
    assert.equal(100000, last:get())
  end)

  it("passes a failure down without overflowing a stack", function()
    local last, finish = chain()
    finish("boom", true)
    assert.equal("boom", expect.fails("failed", last).cause)
  end)

  it("passes a cancellation down, and is freed, without overflowing a stack", function()
    local last, _, source = chain()
    collectgarbage()
    source:cancel(true)
    expect.fails("cancelled", last)
  end)
end)

describe("exceptionally", function()
  it("passes results through", function()
    local future = pools.single():submit(tasks.identity, 1, nil):exceptionally(tasks.raise)
    assert.same({ 1, n = 2 }, table.pack(future:get()))
  end)

  it("recovers from a failure anywhere before it", function()
    local future = pools.single():submit(tasks.raise, "boom"):thenApply(tasks.nothing)
      :exceptionally(function(err) return err.kind, err.cause end)
    assert.same({ "failed", "boom" }, { future:get() })
  end)

  it("recovers from a time limit", function()
    local future = pools.single():with { timeLimit = 0.005 }:submit(tasks.spin)
    assert.equal("timeLimit", future:exceptionally(function(err) return err.kind end):get())
  end)

  it("fails when its function raises", function()
    local future = pools.single():submit(tasks.raise, "first")
      :exceptionally(function() error("second", 0) end)
    assert.equal("second", expect.fails("failed", future).cause)
  end)
end)

describe("allOf", function()
  it("lists the first results in input order, once all are done", function()
    local a, finishA = promise()
    local b, finishB = promise()
    local c, finishC = promise()
    local all = Executors.allOf { a, b, c, a }
    finishC("c")
    finishB(nil)
    assert.is_false(all:isDone())
    finishA("a")
    assert.same({ "a", nil, "c", "a" }, all:get())
  end)

  it("gives the first failure without waiting for the rest", function()
    local slow, failing, fail = promise(), promise()
    local all = Executors.allOf { slow, failing }
    fail("boom", true)
    assert.equal("boom", expect.fails("failed", all).cause)
    assert.is_false(slow:isDone())
  end)

  it("settles when an input is cancelled", function()
    local input = promise()
    local all = Executors.allOf { input }
    input:cancel(true)
    expect.fails("cancelled", all)
  end)

  it("of nothing is an empty list", function()
    assert.same({}, Executors.allOf {}:get(0))
  end)

  it("takes 20,000 futures", function()
    local pool, futures, expected = pools.fixed(2), {}, {}
    for i = 1, 20000 do futures[i], expected[i] = pool:submit(tasks.identity, i), i end
    assert.same(expected, Executors.allOf(futures):get())
  end)
end)

describe("anyOf", function()
  it("gives all the results of the first to finish, and leaves the rest alone", function()
    local slow, fast, finish = promise(), promise()
    local any = Executors.anyOf { slow, fast }
    assert.is_false(any:isDone())
    finish("fast")
    assert.same({ "fast", "second result" }, { any:get() })
    assert.is_false(slow:isDone())
  end)

  it("gives a failure if that comes first", function()
    local slow, failing, fail = promise(), promise()
    local any = Executors.anyOf { slow, failing }
    fail("boom", true)
    assert.equal("boom", expect.fails("failed", any).cause)
  end)
end)

for _, combine in ipairs { "allOf", "anyOf" } do
  describe("a continuation of " .. combine, function()
    it("runs on the first input's pool", function()
      local inputs = { named("first"):submit(tasks.nothing), named("second"):submit(tasks.nothing) }
      assert.equal("first-1", Executors[combine](inputs):thenApply(function()
        return Executors.currentThreadName()
      end):get())
    end)
  end)
end

describe("a continuation that waits for another pool", function()
  it("still runs after its own pool is shut down", function()
    local pool = pools.single()
    local other, finish = promise()
    local derived = Executors.allOf { pool:submit(tasks.double, 1), other }:thenApply(table.concat)
    pool:shutdown()
    finish(3)
    assert.equal("23", derived:get())
    assert.is_true(pool:awaitTermination())
  end)
end)

describe("asCompleted", function()
  it("yields the same futures and their indices as they finish, however they do", function()
    local a, finishA = promise()
    local b, c, failC = promise(), promise()
    local steps = { function() b:cancel(true) end, finishA, tasks.nothing }
    local futures, order = { a, b, c }, {}
    failC("boom", true)
    for future, index in Executors.asCompleted(futures) do
      assert.equal(futures[index], future)
      order[#order + 1] = index
      steps[#order]()
    end
    assert.same({ 3, 2, 1 }, order)
  end)

  it("delivers a task that is cancelled while queued", function()
    local _, _, queued = pools.saturated("abort")
    local nextDone = Executors.asCompleted { queued }
    queued:cancel()
    assert.equal(queued, (nextDone()))
  end)

  it("times out after those that are done, and leaves the rest alone", function()
    local slow, fast, finish = promise(), promise()
    finish()
    local seen = {}
    expect.raises("timeout", function()
      for _, index in Executors.asCompleted({ slow, fast }, 0.01) do seen[#seen + 1] = index end
    end)
    assert.same({ { 2 }, false }, { seen, slow:isDone() })
  end)

  it("yields each of many futures once, and nothing for none", function()
    local pool, futures, sum = pools.fixed(3), {}, 0
    for i = 1, 10000 do futures[i] = pool:submit(tasks.nothing) end
    for _, index in Executors.asCompleted(futures) do sum = sum + index end
    for _ in Executors.asCompleted {} do sum = -1 end
    assert.equal(10000 * 10001 // 2, sum)
  end)
end)

describe("the results of allOf", function()
  it("nest to any depth, and share what is in them twice", function()
    local pool = pools.single()
    local all = pool:submit(tasks.identity, "innermost")
    for i = 1, 20000 do all = Executors.allOf { all, pool:submit(tasks.identity, i), all } end
    local function depthOf(results)
      local depth = 0
      while type(results) == "table" and results[1] == results[3] and results[2] == 20000 - depth do
        results, depth = results[1], depth + 1
      end
      return results, depth
    end
    assert.same({ "innermost", 20000 }, { depthOf(all:get()) })
    assert.same({ "innermost", 20000 }, { all:thenApply(depthOf):get() })
  end)
end)
