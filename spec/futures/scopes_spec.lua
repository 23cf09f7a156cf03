local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

---Never ends by itself, and has cleanup that takes a while.
local function lingering(started, ended)
  local _ <close> = setmetatable({}, { __close = function()
    Executors.sleep(0.005)
    ended:add(1)
  end })
  started:countDown()
  Executors.sleep(3600)
end

for _, kind in ipairs(pools.kinds) do
  describe("a scope on a " .. kind[1] .. " pool", function()
    it("waits for its tasks, their forks and their continuations", function()
      local count = Executors.newAtomic()
      local function late() return Executors.sleep(0.002), count:add(1) end
      do
        local scope <close> = kind[2]():scope()
        scope:execute(function() Executors.fork(function() Executors.fork(late) end) end)
        local first = scope:submit(late)
        Executors.allOf { first }:thenApply(late):thenCompose(function()
          return Executors.delay(0.002):thenApply(late, Executors.currentPool())
        end)
      end
      assert.equal(4, count:get())
    end)

    it("stops the rest at the first failure, and raises that once they have ended", function()
      local scope, ended = kind[2]():scope(), Executors.newAtomic()
      local running = pools.start(scope, lingering, ended)
      local next = running:thenApply(tasks.nothing)
      scope:submit(tasks.raise, "first")
      assert.equal("first", expect.raises("failed", scope.join, scope).cause)
      assert.equal(1, ended:get())
      for _, future in ipairs { running, next, scope:submit(print) } do
        expect.fails("cancelled", future)
      end
    end)

    it("stops its tasks before an error of its block goes on", function()
      local pool, ended = kind[2](), Executors.newAtomic()
      local _, err = pcall(function()
        local scope <close> = pool:scope()
        pools.start(scope, lingering, ended)
        error("own", 0)
      end)
      assert.same({ "own", 1 }, { err, ended:get() })
    end)

    it("times out as a whole", function()
      local scope = kind[2]():scope { timeout = 0.01 }
      local future = scope:submit(tasks.spin)
      expect.raises("timeout", scope.join, scope)
      expect.fails("cancelled", future)
    end)

    it("is stopped with the task that is waiting for it", function()
      local pool, ended, log = kind[2](), Executors.newAtomic(), Executors.newBlockingQueue()
      pools.start(pools.single(), function(started)
        local _ <close> = tasks.guard(log)
        local scope <close> = pool:scope()
        scope:submit(lingering, started, ended)
      end):cancel(true)
      expect.delivers({ "interrupted" }, log)
      assert.equal(1, ended:get())
    end)
  end)
end

describe("a scope", function()
  it("starts none of its held tasks after a failure", function()
    local scope, runs = pools.fixed(2):scope { maxConcurrent = 1 }, Executors.newAtomic()
    scope:submit(tasks.raise, "no")
    for _ = 1, 20 do scope:submit(tasks.increment, runs) end
    expect.raises("failed", scope.join, scope)
    assert.equal(0, runs:get())
  end)

  it("raises a failure when it is closed, unless join has", function()
    local pool = pools.single()
    local function run(joins)
      local scope <close> = pool:scope()
      scope:submit(tasks.raise, "no")
      return joins and pcall(scope.join, scope)
    end
    expect.raises("failed", run, false)
    assert.is_false(run(true))
  end)

  it("does not fail for a cancelled task, but does for a task that the pool dropped", function()
    local pool = pools.single()
    local scope = pool:scope()
    pools.occupy(pool)
    scope:submit(print):cancel()
    scope:join()
    scope:submit(print)
    pool:shutdownNow()
    expect.contains(expect.raises("cancelled", scope.join, scope).message, "shutdownNow")
  end)

  it("waits for an inner scope, whose failure is its own", function()
    local outer, count = pools.fixed(2):scope(), Executors.newAtomic()
    local inner = outer:scope()
    inner:submit(function() Executors.sleep(0.002) error(count:add(1)) end)
    outer:join()
    assert.equal(1, count:get())
    expect.raises("failed", inner.join, inner)
  end)

  it("does not time out once its tasks have ended in time #realtime", function()
    Executors.simulate(function()
      local scope = Executors.newFixedThreadPool(1):scope { timeout = 10 }
      scope:submit(Executors.sleep, 5)
      Executors.sleep(20)
      scope:join()
      scope:submit(print)
      expect.raises("timeout", scope.join, scope)
    end)
  end)

  it("takes no task once it is closed, but its futures can be continued", function()
    local scope = pools.single():scope()
    local future = scope:submit(tasks.double, 1)
    do local _ <close> = scope end
    expect.refuses("closed", scope.submit, scope, print)
    assert.equal(4, future:thenApply(tasks.double):get())
  end)

  it("runs its tasks in place in a work-stealing task, and reports a deadlock elsewhere", function()
    local function nested()
      local scope <close> = Executors.currentPool():scope()
      return scope:submit(tasks.double, 2)
    end
    assert.equal(4, pools.stealing(1):submit(nested):get():get())
    expect.contains(expect.fails("failed", pools.single():submit(nested)).message, "deadlock")
  end)

  it("tells why it has cancelled a task that its block or its map was waiting for", function()
    local pool = pools.fixed(2)
    assert.equal("why", expect.raises("failed", function()
      local scope <close> = pool:scope()
      local endless = scope:submit(Executors.sleep, 3600)
      scope:submit(tasks.raise, "why")
      endless:get()
    end).cause)
    local scope = pool:scope()
    assert.equal(2, expect.raises("failed", scope.map, scope, Executors.sleep, { 3600, "x" }).index)
  end)

  it("stops a task that runs on after its cancellation, and tells an inner scope", function()
    local outer = pools.single():scope()
    local inner = outer:scope()
    pools.start(inner, tasks.spin):cancel()
    Executors.failedFuture("why"):thenApply(print, outer)
    assert.equal("why", expect.raises("failed", inner.join, inner).cause)
  end)

  it("goes on after a rejection that was raised", function()
    local pool, gate = pools.saturated("abort")
    local scope <close> = pool:scope()
    expect.raises("rejected", scope.submit, scope, print)
    gate:countDown()
  end)

  for _, isManual in ipairs { false, true } do
    it("goes on after a rejection that ends a wait for room, manual = " .. tostring(isManual),
      function()
      local full, gate = pools.saturated("block")
      local started = Executors.newCountDownLatch(1)
      local future = pools.single { manual = isManual }:submit(function()
        local scope = full:scope()
        started:countDown()
        local _, err = pcall(scope.submit, scope, print)
        scope:join()
        return err.kind
      end)
      pools.single():execute(function()
        started:await()
        full:shutdown()
      end)
      assert.equal("rejected", future:get())
      gate:countDown()
    end)
  end

  it("is the only view that can be joined", function()
    local view = pools.single():scope():with {}
    expect.refuses("no scope", view.join, view)
  end)
end)

describe("a scope's error that no task raised", function()
  it("has the location of the call", function()
    local scope = pools.single():scope { timeLimit = 0.001 }
    scope:submit(Executors.sleep, 3600)
    assert.matches("%.lua:%d+", expect.raises("timeLimit", scope.join, scope).location)
  end)
end)

describe("a scope whose closing fails at its first call", function()
  it("still stops its tasks and waits for them", function()
    local ended, started = Executors.newAtomic(), Executors.newCountDownLatch(1)
    local scope = pools.single():scope()
    scope:submit(lingering, started, ended)
    started:await()
    local function interrupt()
      if debug.getinfo(3, "S").what ~= "C" then return end
      debug.sethook()
      error("interrupted", 0)
    end
    assert.same({ false, "interrupted" }, { pcall(function()
      local _ <close> = scope
      debug.sethook(interrupt, "c")
    end) })
    assert.equal(1, ended:get())
  end)
end)
