local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"
local native = require "spec_native"
local process = require "spec.support.process"

local function finished(...)
  local future = pools.single():submit(...)
  future:wait()
  return future
end

---Whether the descriptor is readable, or becomes so within the timeout.
local isReadable = native.isReady
local pollfd = process.WINDOWS and Executors.pollHandle or Executors.pollfd

describe("onComplete", function()
  it("runs the original closure with the future, only inside poll, once", function()
    local future, seen = finished(tasks.nothing), {}
    future:onComplete(function(done) seen[#seen + 1] = done end)
    assert.same({}, seen)
    assert.equal(1, Executors.poll())
    assert.equal(0, Executors.poll())
    expect.identical({ future }, seen)
  end)

  it("reports success, failure and cancellation", function()
    local pool, states = pools.single(), {}
    local gate = pools.occupy(pool)
    local futures = { pool:submit(tasks.nothing), pool:submit(error), pool:submit(tasks.nothing) }
    for i, future in ipairs(futures) do
      future:onComplete(function() states[i] = future:getState() end)
    end
    futures[3]:cancel()
    gate:countDown()
    assert.is_true(Executors.run())
    assert.same({ "success", "failed", "cancelled" }, states)
  end)

  it("runs a future's callbacks in order, and keeps them from the collector", function()
    local pool, order = pools.single(), {}
    local gate = pools.occupy(pool)
    do
      local future = pool:submit(tasks.nothing)
      for i = 1, 3 do future:onComplete(function() order[#order + 1] = i end) end
    end
    collectgarbage()
    gate:countDown()
    Executors.run()
    assert.same({ 1, 2, 3 }, order)
  end)

  it("belongs to the state that called it", function()
    local source, pool = finished(tasks.double, 21), pools.single()
    pool:submit(function()
      source:onComplete(function(done) rawset(_G, "heard", done:get()) end)
    end):get()
    assert.equal(0, Executors.poll())
    assert.same({ 1, 42 }, { pool:submit(function()
      return Executors.poll(), rawget(_G, "heard")
    end):get() })
  end)

  it("may submit, wait and attach more callbacks", function()
    local pool, total = pools.single(), 0
    local function step(future)
      total = total + future:get() + pool:submit(tasks.identity, 0):get()
      if total < 10 then pool:submit(tasks.identity, 1):onComplete(step) end
    end
    pool:submit(tasks.identity, 1):onComplete(step)
    assert.is_true(Executors.run())
    assert.equal(10, total)
  end)

  it("does not wedge the queue when a callback yields", function()
    local future, calls = finished(tasks.nothing), 0
    future:onComplete(function() coroutine.yield() end)
    future:onComplete(function() calls = calls + 1 end)
    coroutine.resume(coroutine.create(Executors.poll))
    assert.is_true(Executors.run(10))
    assert.equal(1, calls)
  end)
end)

describe("poll and run", function()
  it("return at once when nothing is outstanding", function()
    assert.equal(0, Executors.poll())
    assert.is_true(Executors.run())
  end)

  it("never block in poll, and time out in run", function()
    local gate, future = pools.occupy(pools.single())
    future:onComplete(tasks.nothing)
    assert.equal(0, Executors.poll(3600))
    assert.is_false(Executors.run(10, Executors.TimeUnit.MILLISECONDS))
    gate:countDown()
    assert.is_true(Executors.run())
  end)

  it("start one callback at least, and none after the budget", function()
    local future = finished(tasks.nothing)
    for _ = 1, 5 do future:onComplete(function() Executors.sleep(0.003) end) end
    assert.same({ 1, 1, 3 }, { Executors.poll(0), Executors.poll(0.002), Executors.poll() })
  end)

  it("pass a callback's error on and keep the rest queued", function()
    local future, mine, calls = finished(tasks.nothing), {}, 0
    future:onComplete(function() error(mine) end)
    future:onComplete(function() calls = calls + 1 end)
    assert.equal(mine, select(2, pcall(Executors.poll)))
    assert.equal(0, calls)
    assert.same({ 1, 1 }, { Executors.poll(), calls })
  end)

  it("deliver 10,000 completions from several workers", function()
    local pool, sum = pools.fixed(3), 0
    local function add(future) sum = sum + future:get() end
    for i = 1, 10000 do pool:submit(tasks.identity, i):onComplete(add) end
    assert.is_true(Executors.run())
    assert.equal(10000 * 10001 // 2, sum)
  end)

  it("know nothing of what a task that failed or was stopped had asked for", function()
    local pool = pools.single()
    local _, held = pools.occupy(pools.single())
    local function ask(started, ending)
      Executors.allOf {}:onComplete(error)
      coroutine.wrap(Executors.await)(held, 3600)
      started:countDown()
      ending()
    end
    pools.start(pool, ask, error)
    pools.start(pool, ask, tasks.spin):cancel(true)
    assert.is_true(pool:submit(Executors.run, 30):get())
  end)

  it("run what an earlier task that succeeded had asked for", function()
    local pool = pools.single()
    pool:execute(function() Executors.allOf {}:onComplete(tasks.nothing) end)
    assert.equal(1, pool:submit(Executors.poll):get())
  end)

  it("leave one task's coroutine alone when another that has resumed it fails", function()
    local pool = pools.single()
    local gates, held = {}, {}
    for i = 1, 2 do gates[i], held[i] = pools.occupy(pools.single()) end
    pool:submit(function()
      local await = Executors.await
      coroutine.wrap(function() _G.total = await(held[1]) + await(held[2]) end)()
    end):get()
    gates[1]:countDown()
    pool:submit(function()
      while Executors.poll() == 0 do held[1]:wait() end
      error("unrelated")
    end):wait()
    gates[2]:countDown()
    assert.equal(2, pool:submit(function() return Executors.run() and _G.total end):get())
  end)
end)

describe("await", function()
  local function spawn(fn)
    local co = coroutine.create(fn)
    assert(coroutine.resume(co))
    return co
  end

  it("yields until poll resumes it with all the results", function()
    local gate, results = Executors.newCountDownLatch(1), nil
    local future = pools.single():submit(tasks.after, gate, 1, nil)
    local co = spawn(function() results = table.pack(Executors.await(future)) end)
    gate:countDown()
    future:wait()
    assert.equal("suspended", coroutine.status(co))
    assert.is_true(Executors.run())
    assert.same({ 1, n = 2 }, results)
  end)

  it("raises the task's error in the coroutine", function()
    local gate, held = pools.occupy(pools.single())
    local future, err = held:thenApply(function() error("boom", 0) end), nil
    spawn(function() err = select(2, pcall(Executors.await, future)) end)
    gate:countDown()
    Executors.run()
    assert.same({ "failed", "boom" }, { err.kind, err.cause })
  end)

  it("times out, leaves the task alone and is no longer outstanding", function()
    local gate, future = pools.occupy(pools.single())
    local began, err = Executors.now(), nil
    spawn(function() err = select(2, pcall(Executors.await, future, 0.01)) end)
    assert.is_true(Executors.run())
    assert.is_true(Executors.now() - began >= 0.01)
    assert.equal("timeout", err.kind)
    gate:countDown()
    assert.equal(1, future:get())
    assert.equal(0, Executors.poll())
  end)

  it("leaves no timeout outstanding when the future comes first", function()
    local gate, future = pools.occupy(pools.single())
    local result
    spawn(function() result = Executors.await(future, 3600) end)
    gate:countDown()
    assert.is_true(Executors.run())
    assert.equal(1, result)
  end)

  it("raises in a coroutine that is resumed by other means, and forgets it", function()
    local _, future = pools.occupy(pools.single())
    local ok, message = coroutine.resume(spawn(function() Executors.await(future) end))
    assert.is_false(ok)
    expect.contains(tostring(message), "resumed")
    assert.is_true(Executors.run(0))
  end)

  it("forgets a coroutine that is closed", function()
    local gate, future = pools.occupy(pools.single())
    assert.is_true(coroutine.close(spawn(function() Executors.await(future) end)))
    gate:countDown()
    assert.is_true(Executors.run())
  end)

  it("passes the coroutine's own error to poll", function()
    local gate, future = pools.occupy(pools.single())
    spawn(function() error("after " .. Executors.await(future)) end)
    gate:countDown()
    expect.refuses("after 1", Executors.run)
  end)

  it("is get outside a user's coroutine, on the main thread and in a task", function()
    local pool = pools.single()
    local function viaAwait() return Executors.await(pool:submit(tasks.identity, 7)) end
    assert.equal(7, viaAwait())
    assert.equal(7, pools.single():submit(viaAwait):get())
    assert.equal(7, pools.stealing(1):submit(viaAwait):get())
    expect.raises("timeout", Executors.await, select(2, pools.occupy(pool)), 0)
  end)

  it("interleaves many coroutines", function()
    local pool, sum = pools.fixed(2), 0
    for _ = 1, 50 do
      spawn(function()
        for n = 1, 10 do
          local doubled = Executors.await(pool:submit(tasks.double, n))
          sum = sum + doubled
        end
      end)
    end
    assert.is_true(Executors.run())
    assert.equal(50 * 110, sum)
  end)
end)

describe("pollfd #realtime #threads #descriptors", function()
  -- The future of a withdrawn await still wakes the descriptor once, with nothing to run.
  before_each(function() assert.equal(0, Executors.poll()) end)

  it("is readable while poll has work, and not before or after", function()
    local fd = pollfd()
    local gate, future = pools.occupy(pools.single())
    future:onComplete(tasks.nothing)
    future:onComplete(tasks.nothing)
    assert.is_false(isReadable(fd, 0.005))
    gate:countDown()
    assert.is_true(isReadable(fd, 60))
    assert.equal(1, Executors.poll(0))
    assert.is_true(isReadable(fd, 60))
    assert.equal(1, Executors.poll())
    assert.is_false(isReadable(fd, 0.005))
    assert.equal(fd, pollfd())
  end)

  it("is readable for work that was ready before it was asked for", function()
    local future = finished(tasks.nothing)
    local fd = pools.single():submit(function()
      future:onComplete(tasks.nothing)
      return pollfd()
    end):get()
    assert.is_true(isReadable(fd, 60))
  end)

  it("becomes readable when an await times out", function()
    local _, future = pools.occupy(pools.single())
    local fd = pollfd()
    coroutine.wrap(function() pcall(Executors.await, future, 0.05) end)()
    assert.is_true(isReadable(fd, 10))
    assert.equal(1, Executors.poll())
  end)

  it("has a twin for the other kind of system, which names the right call", function()
    local wrong = process.WINDOWS and "pollfd" or "pollHandle"
    expect.refuses(process.WINDOWS and "use pollHandle" or "use pollfd", Executors[wrong])
  end)

  local function submitMany()
    local pool, progress = pools.fixed(2), { left = 500 }
    local function countDown() progress.left = progress.left - 1 end
    for _ = 1, progress.left do pool:submit(Executors.sleep, 1e-5):onComplete(countDown) end
    return progress
  end

  it("drives callbacks under luv #libraries", function()
    local uv = require "luv"
    local progress, watcher = submitMany(), uv.new_poll(pollfd())
    watcher:start("r", function()
      Executors.poll(0)
      if progress.left == 0 then watcher:close() end
    end)
    uv.run()
    assert.equal(0, progress.left)
  end)

  it("drives callbacks under cqueues #libraries", function()
    local cqueues, progress = require "cqueues", submitMany()
    local source = { pollfd = pollfd(), events = "r" }
    assert(cqueues.new():wrap(function()
      while progress.left > 0 do
        assert.equal(source, (cqueues.poll(source, 60)))
        Executors.poll()
      end
    end):loop())
  end)
end)
