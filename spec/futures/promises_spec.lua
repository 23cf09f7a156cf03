local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

describe("a delay", function()
  it("has no function for getTask", function()
    local delay = Executors.delay(3600)
    expect.refuses("only a task that is pending", delay.getTask, delay)
    delay:cancel()
  end)
end)

local completed, failed, simulate =
  Executors.completedFuture, Executors.failedFuture, Executors.simulate

describe("a promise", function()
  it("is settled by the first call, with copies of all its values", function()
    local promise, value = Executors.newPromise(), { 1 }
    assert.equal("pending", promise:getFuture():getState())
    assert.same({ true, false, false },
      { promise:complete(value, nil, 3), promise:complete(4), promise:fail("late") })
    value[1] = 2
    assert.same(table.pack({ 1 }, nil, 3), table.pack(promise:getFuture():get()))
  end)

  it("fails as a task that raised the value does", function()
    local promise = Executors.newPromise()
    assert.is_true(promise:fail { code = 7, message = "no" })
    local err = expect.fails("failed", promise:getFuture())
    assert.same({ "no", 7 }, { err.message, err.cause.code })
    assert.equal("text", expect.fails("failed", failed("text")).cause)
    expect.refuses("error value", promise.fail, promise)
  end)

  it("stays open when its value cannot cross", function()
    local promise = Executors.newPromise()
    expect.raises("transfer", promise.complete, promise, coroutine.create(print))
    assert.is_true(promise:complete())
  end)

  it("crosses states as itself", function()
    local promise = Executors.newPromise()
    local back = pools.single():submit(function() return promise:complete(5) and promise end)
    assert.same({ 5, true }, { promise:getFuture():get(), rawequal(promise, back:get()) })
  end)

  it("cancels its future when nobody holds it", function()
    local future = Executors.newPromise():getFuture()
    collectgarbage()
    expect.fails("cancelled", future)
  end)

  it("is let go by a task that has dropped it", function()
    for _, task in ipairs { tasks.nothing, function() error "before it completes" end } do
      local function handOver()
        local promise = Executors.newPromise()
        pools.single():submit(task, promise):wait()
        return promise:getFuture()
      end
      local future = handOver()
      expect.eventually(true, function() return collectgarbage() and future:isCancelled() end)
    end
  end)

  it("asks for a target for its continuations, as every future with no pool does", function()
    local pool, promise = pools.single(), Executors.newPromise()
    promise:complete()
    local futures = { promise:getFuture(), completed(), Executors.delay(0), Executors.allOf {} }
    for _, future in ipairs(futures) do
      expect.refuses("target", future.thenApply, future, print)
      assert.equal("ran", future:thenApply(function() return "ran" end, pool):get())
    end
    local both = Executors.allOf { completed(1), pool:submit(math.abs, 2) }
    assert.equal(2, both:thenApply(rawlen):get())
  end)

  it("does not keep a stopped pool from settling its continuation", function()
    local pool, promise = pools.single(), Executors.newPromise()
    local next = promise:getFuture():thenApply(print, pool)
    local last = next:thenApply(print)
    pool:shutdownNow()
    expect.fails("cancelled", last)
    assert.is_true(pool:awaitTermination(30) and promise:complete())
  end)
end)

describe("the end of a script", function()
  it("waits for a delay that something needs, and for no other, nor for a promise", function()
    assert.same({ "late\n", "" }, { process.output [[
      local pool = Executors.newFixedThreadPool(1)
      PROMISE, UNUSED = Executors.newPromise(), Executors.delay(3600)
      PROMISE:getFuture():thenApply(print, pool):thenApply(print)
      pool:submit(tasks.nothing):orTimeout(3600)
      pool:scope { timeout = 3600 }:submit(tasks.nothing)
      Executors.delay(0.02):thenApply(function() print "late" end, pool)
    ]] })
  end)
end)

describe("a delay", function()
  it("succeeds on time, in any unit, and is a coroutine's sleep #realtime", function()
    assert.same({ 90, 150 }, { simulate(function()
      local woke
      Executors.delay(1.5, Executors.TimeUnit.MINUTES):get()
      local first = Executors.now()
      coroutine.wrap(function()
        Executors.await(Executors.delay(60))
        woke = Executors.now()
      end)()
      Executors.run()
      return first, woke
    end) })
  end)

  it("takes no worker, and can be cancelled", function()
    local pool, never = pools.single(), Executors.delay(3600)
    assert.is_true(pool:submit(function() return Executors.delay(0.001):wait() end):get())
    assert.is_true(never:cancel())
  end)
end)

for _, kind in ipairs(pools.kinds) do
  describe("on a " .. kind[1] .. " pool", function()
    it("thenCompose takes the outcome of the future that its function returns", function()
      local pool = kind[2]()
      local function double(n) return pool:submit(tasks.double, n) end
      assert.equal(12, double(3):thenCompose(double):get())
      assert.equal("inner", expect.fails("failed", double(1):thenCompose(function()
        return Executors.failedFuture("inner")
      end)).cause)
      assert.equal("outer", expect.fails("failed", failed("outer"):thenCompose(double, pool)).cause)
      expect.contains(expect.fails("failed", double(1):thenCompose(math.abs)).message,
        "must return a future")
    end)

    it("thenCombine gets the first result of each", function()
      local pool = kind[2]()
      local combined = pool:submit(tasks.identity, nil, 2):thenCombine(completed(3, 4), table.pack)
      assert.same({ nil, 3, n = 2 }, combined:get())
      expect.fails("failed", combined:thenCombine(failed("no"), print))
    end)

    it("handle gets what pcall would return", function()
      local pool = kind[2]()
      assert.same({ true, 1, 2 }, { completed(1, 2):handle(tasks.identity, pool):get() })
      local ok, err = failed("no"):handle(tasks.identity, pool):get()
      assert.same({ false, "no" }, { ok, err.cause })
    end)

    it("whenComplete passes the outcome through, unless only its function fails", function()
      local pool, log = kind[2](), Executors.newBlockingQueue()
      local function note(ok) return log:put(ok), coroutine.create(print) end
      local function raise() error("second", 0) end
      assert.same({ 1, 2 }, { completed(1, 2):whenComplete(note, pool):get() })
      assert.equal("first", expect.fails("failed", failed("first"):whenComplete(note, pool)).cause)
      expect.delivers({ true, false }, log)
      assert.equal("second", expect.fails("failed", completed():whenComplete(raise, pool)).cause)
      assert.equal("first", expect.fails("failed", failed("first"):whenComplete(raise, pool)).cause)
    end)

    it("orTimeout stops a task that is late, and leaves another alone", function()
      local pool, log = kind[2](), Executors.newBlockingQueue()
      assert.equal(4, pool:submit(tasks.double, 2):orTimeout(3600):get())
      local late = pools.start(pool, function(started)
        local _ <close> = tasks.guard(log)
        tasks.spin(started)
      end)
      expect.fails("timeLimit", late:orTimeout(0.005))
      expect.fails("cancelled", late)
      expect.delivers({ "interrupted" }, log)
    end)
  end)
end

describe("a continuation's target", function()
  it("gives it a pool, a name and a time limit", function()
    local view = pools.single { threadFactory = { name = "other" } }:with { name = "step" }
    local first = pools.single():submit(tasks.nothing)
    assert.equal("other-1", first:thenApply(Executors.currentThreadName, view):get())
    local endless = first:thenApply(tasks.spin, view:with { timeLimit = 0.01 })
    assert.equal("step", endless:getName())
    expect.fails("timeLimit", endless)
  end)

  it("cancels it with cancelAll, each kind counted once", function()
    local view, promise, futures = pools.single():with {}, Executors.newPromise(), {}
    for i, call in ipairs { "thenApply", "thenCompose", "handle", "whenComplete" } do
      futures[i] = promise:getFuture()[call](promise:getFuture(), print, view)
    end
    assert.equal(4, view:cancelAll())
    for _, future in ipairs(futures) do expect.fails("cancelled", future) end
  end)

  it("must be a pool or a view that is not shut down", function()
    local pool, future = pools.single(), completed()
    expect.refuses("#3", future.thenApply, future, print, 5)
    pool:shutdown()
    expect.raises("rejected", future.thenCompose, future, print, pool)
  end)
end)

describe("a future", function()
  it("composes to any depth", function()
    local pool = pools.single()
    local function countDown(n)
      return n == 0 and Executors.completedFuture("end")
        or pool:submit(tasks.identity, n - 1):thenCompose(countDown)
    end
    assert.equal("end", countDown(20000):get())
  end)

  it("that is composed stops its inner task at a timeout", function()
    local pool = pools.single()
    local inner = pools.start(pools.single(), tasks.spin)
    local composed = completed(inner):thenCompose(tasks.identity, pool)
    pool:submit(tasks.nothing):get()
    expect.fails("timeLimit", composed:orTimeout(0))
    expect.fails("cancelled", inner)
  end)

  it("gives its outcome without waiting", function()
    local promise = Executors.newPromise()
    local pending, broken = promise:getFuture(), failed("no")
    assert.same({ "default", 1, 2 }, { pending:getNow("default"), completed(1, 2):getNow() })
    assert.same({ 1, "no" }, { completed(1):resultNow(), broken:exceptionNow().cause })
    expect.raises("failed", broken.getNow, broken)
    expect.refuses('"pending"', pending.resultNow, pending)
    expect.refuses('"failed"', broken.resultNow, broken)
    expect.refuses('"success"', broken.exceptionNow, completed())
    assert.is_true(promise:complete())
  end)

  it("moves in a priority queue while it waits", function()
    local pool, log = pools.fixed(1, { workQueue = "priority" }), Executors.newBlockingQueue()
    local gate, running = pools.occupy(pool)
    local futures = {}
    for i = 1, 4 do futures[i] = pool:submit(tasks.put, log, i) end
    assert.same({ true, true, false },
      { futures[3]:setPriority(-1), futures[1]:setPriority(9), running:setPriority(1) })
    gate:countDown()
    expect.delivers({ 3, 2, 4, 1 }, log)
  end)
end)

describe("a promise", function()
  it("that was dropped does not keep a pool from closing", function()
    local pool = pools.single()
    local continued = Executors.newPromise():getFuture():thenApply(print, pool)
    pool:close()
    assert.is_true(continued:isCancelled())
  end)

  it("is named where its future was meant", function()
    expect.refuses("getFuture", Executors.allOf, { Executors.newPromise() })
    local composed = completed(1):thenCompose(Executors.newPromise, pools.single())
    assert.matches("getFuture", expect.fails("failed", composed).message)
  end)
end)

describe("a delay that nothing needs any more", function()
  for name, use in pairs {
    ["a cancelled thenCombine"] = function(delay, pool)
      delay:thenCombine(Executors.completedFuture(1), tasks.nothing, pool):cancel()
    end,
    ["a cancelled allOf"] = function(delay) Executors.allOf { delay }:cancel() end,
  } do
    it("after " .. name .. " does not hold off the end #realtime", function()
      local ended = Executors.newBlockingQueue()
      Executors.simulate(function()
        local pool = Executors.newFixedThreadPool(1,
          { terminated = function() ended:put(Executors.now()) end })
        use(Executors.delay(100), pool)
      end)
      assert.is_true(ended:take() < 1)
    end)
  end

  it("because it never falls due does not keep a pool from closing", function()
    local pool, never = pools.single(), Executors.delay(math.huge)
    local direct = never:thenApply(tasks.nothing, pool)
    local chained = Executors.allOf { direct, never }:thenApply(tasks.nothing, pool)
    local possible = Executors.anyOf { never, Executors.delay(0.01) }:thenApply(tasks.nothing, pool)
    pool:close()
    assert.same({ "cancelled", "cancelled", "success" },
      { direct:getState(), chained:getState(), possible:getState() })
  end)
end)

describe("closing a pool", function()
  it("collects no garbage unless a promise may be keeping the pool #realtime", function()
    local promise, pool = Executors.newPromise(), pools.single()
    pool:submit(promise.complete, promise):get()
    collectgarbage()
    local witness = setmetatable({ {} }, { __mode = "v" })
    pool:close()
    assert.is_not_nil(witness[1])
  end)
end)
