local Executors = require "executors"
local expect = require "spec.support.expect"
local json = require "dkjson"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local simulate, now, sleep = Executors.simulate, Executors.now, Executors.sleep
local MINUTE, HOUR, DAY = 60, 3600, 86400

local FACTORIES = {
  fixed = function(options) return Executors.newFixedThreadPool(2, options) end,
  cached = Executors.newCachedThreadPool,
  scheduled = function(options) return Executors.newScheduledThreadPool(2, options) end,
  stealing = function(options) return Executors.newWorkStealingPool(2, options) end,
  manual = function(options)
    options = options or {}
    options.manual = true
    return Executors.newFixedThreadPool(2, options)
  end,
}

---A spec whose body is a simulation.
local function simulated(name, body) it(name, function() simulate(body) end) end

local function wakeAt(duration)
  sleep(duration)
  return now()
end

describe("simulate", function()
  it("returns all that its function returns, and raises what it raises", function()
    assert.same({ 1, nil, 3, n = 3 }, table.pack(simulate(function() return 1, nil, 3 end)))
    local mine = {}
    assert.equal(mine, select(2, pcall(simulate, function() error(mine) end)))
  end)

  it("names a bad argument", function()
    expect.refuses("bad argument #1", simulate)
    expect.refuses("seed", simulate, tasks.nothing, { seed = 1.5 })
    expect.refuses("sead", simulate, tasks.nothing, { sead = 1 })
  end)

  it("is refused inside a simulation and in a task", function()
    expect.refuses("inside a simulation", simulate, function() simulate(tasks.nothing) end)
    local pool <close> = Executors.newSingleThreadExecutor()
    local err = expect.fails("failed", pool:submit(simulate, tasks.nothing))
    expect.contains(err.message, "in a task")
  end)

  it("gives the real clock back, after an error too", function()
    local before = now()
    pcall(simulate, function() error(wakeAt(1e9)) end)
    assert.is_true(before <= now() and now() < before + 1e8)
  end)

  it("closes the pools that were left open, as the end of a script does", function()
    local log = Executors.newBlockingQueue()
    simulate(function()
      local pool = Executors.newScheduledThreadPool(1, {
        terminated = function() log:put("terminated") end,
      })
      pool:schedule(function() log:put(now()) end, DAY)
      pool:scheduleAtFixedRate(tasks.put, 1, 1, log, "periodic")
      Executors.newCachedThreadPool():submit(sleep, math.huge)
    end)
    assert.same({ DAY, "terminated" }, { log:poll(), log:poll(), (log:poll()) })
  end)

  it("refuses a pool, a view or a future from across its edge", function()
    local outside <close> = Executors.newSingleThreadExecutor()
    local view, future = outside:with { name = "view" }, outside:submit(tasks.nothing)
    local inside, made = simulate(function()
      expect.refuses("simulation", outside.submit, outside, print)
      expect.refuses("simulation", view.submit, view, print)
      expect.refuses("simulation", future.get, future)
      expect.refuses("simulation", Executors.allOf, { future })
      local pool = Executors.newSingleThreadExecutor()
      return pool, pool:submit(tasks.nothing)
    end)
    expect.refuses("simulation", inside.submit, inside, print)
    expect.refuses("simulation", made.get, made)
    simulate(function() expect.refuses("simulation", made.get, made) end)
  end)

  it("lets an awaiting coroutine be closed on the other side of its edge", function()
    local function awaiting(pool)
      local thread = coroutine.create(Executors.await)
      coroutine.resume(thread, pool:submit(sleep, 0.001):thenApply(tasks.nothing), HOUR)
      return thread
    end
    local pool <close> = Executors.newSingleThreadExecutor()
    local outside = awaiting(pool)
    local inside = simulate(function()
      assert.is_true(coroutine.close(outside))
      return awaiting(Executors.newSingleThreadExecutor())
    end)
    assert.is_true(coroutine.close(inside))
    assert.is_true(Executors.run())
  end)

  it("keeps the callbacks of real futures for afterwards", function()
    local pool <close> = Executors.newSingleThreadExecutor()
    local future, calls = pool:submit(tasks.nothing), {}
    future:wait()
    future:onComplete(function() calls[#calls + 1] = "real" end)
    simulate(function()
      local inner = Executors.newSingleThreadExecutor():submit(sleep, HOUR)
      inner:onComplete(function() calls[#calls + 1] = now() end)
      assert.is_true(Executors.run())
    end)
    assert.is_true(Executors.run())
    assert.same({ HOUR, "real" }, calls)
  end)
end)

describe("the virtual clock", function()
  simulated("starts at 0, and stands still while anything computes", function()
    local pool = Executors.newFixedThreadPool(2)
    pool:submit(function() for _ = 1, 1e6 do now() end end):get()
    assert.equal(0, now())
  end)

  for kind, newPool in pairs(FACTORIES) do
    simulated("times sleeps, timeouts and time limits on a " .. kind .. " pool", function()
      local pool = newPool()
      local slow, quick = pool:submit(wakeAt, HOUR), pool:submit(wakeAt, MINUTE)
      expect.raises("timeout", slow.get, slow, 30)
      assert.same({ 30, MINUTE, HOUR }, { now(), quick:get(), slow:get() })
      local limited = pool:with { timeLimit = 5 }:submit(sleep, DAY)
      expect.raises("timeLimit", limited.get, limited)
      assert.equal(HOUR + 5, now())
    end)

    simulated("lets a task of a " .. kind .. " pool wait where Lua cannot yield", function()
      local pool, queue = newPool(), Executors.newBlockingQueue()
      local taker = pool:submit(function()
        return (("?"):gsub(".", function() return queue:take() end))
      end)
      pool:submit(function() queue:put(("%d"):format(wakeAt(7))) end)
      assert.equal("7", taker:get())
    end)
  end

  simulated("runs a day of one task a minute", function()
    local count = Executors.newAtomic()
    Executors.newScheduledThreadPool(2):scheduleAtFixedRate(tasks.increment, MINUTE, MINUTE, count)
    sleep(DAY + 1)
    assert.equal(1440, count:get())
  end)

  simulated("shows the rates and delays of periodic tasks exactly", function()
    local function starts(method, options)
      local pool <close> = Executors.newScheduledThreadPool(1)
      local log, view, first = Executors.newBlockingQueue(), pool:with(options), now()
      view[method](view, function()
        log:put(now() - first)
        if now() == first then sleep(25) end
      end, 0, 10)
      return { log:take(), log:take(), log:take(), (log:take()) }
    end
    assert.same({ 0, 25, 25, 30 }, starts("scheduleAtFixedRate", {}))
    assert.same({ 0, 30, 40, 50 }, starts("scheduleAtFixedRate", { missedRuns = "skip" }))
    assert.same({ 0, 35, 45, 55 }, starts("scheduleWithFixedDelay", {}))
  end)

  simulated("retires a surplus worker a full keep-alive after core is lowered", function()
    local pool = Executors.newThreadPoolExecutor { corePoolSize = 3, keepAliveTime = MINUTE }
    pool:prestartAllCoreThreads()
    sleep(HOUR)
    pool:setCorePoolSize(1)
    sleep(MINUTE - 1)
    assert.equal(3, pool:getPoolSize())
    sleep(2)
    assert.equal(1, pool:getPoolSize())
  end)

  simulated("is the clock of the pools that tasks make", function()
    local outer = Executors.newSingleThreadExecutor():submit(function()
      return Executors.newScheduledThreadPool(1):schedule(now, DAY):get()
    end)
    assert.equal(DAY, outer:get())
  end)

  simulated("times an await", function()
    local never, woke = Executors.newScheduledThreadPool(1):schedule(print, math.huge), nil
    coroutine.wrap(function()
      expect.raises("timeout", Executors.await, never, HOUR)
      woke = now()
    end)()
    assert.same({ true, HOUR }, { Executors.run(), woke })
  end)

  simulated("is the clock of statistics", function()
    local pool = Executors.newSingleThreadExecutor { metrics = true }
    for _ = 1, 3 do pool:execute(sleep, 10) end
    pool:close()
    local stats = pool:getStats()
    assert.same({ 10, 10, 10, 20 },
      { stats.run.mean, stats.run.max, stats.wait.mean, stats.wait.max })
  end)

  simulated("is the clock of traces", function()
    local file <close> = process.tempFile()
    Executors.startTrace()
    local pool = Executors.newSingleThreadExecutor()
    for _ = 1, 2 do pool:execute(sleep, HOUR) end
    pool:close()
    Executors.stopTrace(file.path)
    local slices = {}
    for _, event in ipairs(json.decode(file:read()).traceEvents) do
      if event.ph == "X" then slices[#slices + 1] = { event.ts / 1e6, event.dur / 1e6 } end
    end
    assert.same({ { 0, HOUR }, { HOUR, HOUR } }, slices)
  end)
end)

describe("a seed", function()
  local SCENARIO = [[
    local Executors = require "executors"
    local log = Executors.newBlockingQueue()
    local function note(id)
      log:put(("%s %d %d"):format(Executors.currentThreadName(), id, math.random(1000)))
      Executors.sleep(id % 3)
      if id < 100 then return Executors.fork(note, id + 100) end
    end
    Executors.simulate(function()
      for _, pool in ipairs {
        Executors.newFixedThreadPool(3), Executors.newCachedThreadPool(),
        Executors.newWorkStealingPool(3), Executors.newFixedThreadPool(2, { manual = true }),
      } do
        for id = 1, 10 do pool:submit(note, id) end
      end
    end, { seed = tonumber((...)) })
    local lines = {}
    while log:size() > 0 do lines[#lines + 1] = log:take() end
    return table.concat(lines, "\n")
  ]]

  it("gives the same events, names and random numbers in every process", function()
    local events = load(SCENARIO)(7)
    assert.equal(events, load(SCENARIO)(7))
    for _ = 1, 5 do
      assert.equal(events, (process.output("io.write(load(arg[1])(7))", { SCENARIO })))
    end
  end)

  it("differs from other seeds in the order of events", function()
    local function order(seed)
      return simulate(function()
        local log, pool = Executors.newBlockingQueue(), Executors.newFixedThreadPool(3)
        for id = 1, 3 do pool:execute(tasks.put, log, id) end
        return log:take() .. log:take() .. log:take()
      end, { seed = seed })
    end
    local seen = {}
    for seed = 1, 200 do seen[order(seed)] = true end
    assert.same({ ["123"] = true, ["132"] = true, ["213"] = true, ["231"] = true, ["312"] = true,
      ["321"] = true }, seen)
  end)

  it("can come between any two calls of the library #threads", function()
    local totals = {}
    for seed = 1, 30 do
      local total = Executors.newAtomic()
      simulate(function()
        local pool = Executors.newFixedThreadPool(2)
        for _ = 1, 2 do pool:execute(function() total:set(total:get() + 1) end) end
      end, { seed = seed })
      totals[total:get()] = true
    end
    assert.same({ true, true }, totals)
  end)
end)

describe("a simulation in which everything waits for ever", function()
  for kind, newPool in pairs(FACTORIES) do
    it("names each waiter on a " .. kind .. " pool, with its traceback", function()
      local function starve(queue) queue:take() end
      local err = expect.raises("deadlock", simulate, function()
        local pool = newPool { threadFactory = { name = "eater" } }
        pool:with { name = "hungry" }:submit(starve, Executors.newBlockingQueue()):get()
      end)
      local place = ("simulate_spec.lua:%d:"):format(debug.getinfo(starve, "S").linedefined)
      assert.equal(2, #err.waiters)
      assert.same({ "main", "hungry", "eater-1" },
        { err.waiters[1].name, err.waiters[2].name, err.waiters[2].thread })
      expect.contains(err.waiters[1].traceback, "'get'")
      expect.contains(err.waiters[2].traceback, place)
      expect.contains(tostring(err), "'hungry' is waiting")
      expect.contains(tostring(err), place)
    end)
  end

  it("raises even if its function has caught the error", function()
    expect.raises("deadlock", simulate, function() pcall(sleep, math.huge) end)
  end)

  it("lets the waiting tasks clean up", function()
    local log = Executors.newBlockingQueue()
    expect.raises("deadlock", simulate, function()
      Executors.newSingleThreadExecutor():submit(function()
        local _ <close> = tasks.guard(log)
        sleep(math.huge)
      end):get()
    end)
    assert.equal("interrupted", log:poll())
  end)
end)
