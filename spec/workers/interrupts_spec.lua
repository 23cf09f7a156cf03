local Executors = require "executors"
local expect = require "spec.support.expect"
local native = require "spec_native"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local spin = tasks.spin

local function closing(fn) return setmetatable({}, { __close = fn }) end

-- Each counts `started` down once it is where it means to stay.
local STUBBORN = {
  ["a busy loop"] = spin,
  ["an empty loop #stock #realtime #threads"] = function(started)
    started:countDown()
    while true do end -- luacheck: ignore 542
  end,
  ["a loop of tail calls #realtime #threads"] = function(started)
    local function again() return again({}) end
    started:countDown()
    again()
  end,
  ["a loop around pcall"] = function(started)
    while true do pcall(spin, started) end
  end,
  ["nested loops around pcall"] = function(started)
    while true do
      pcall(function()
        while true do pcall(spin, started) end
      end)
    end
  end,
  ["a loop around xpcall with a looping handler"] = function(started)
    while true do xpcall(spin, function() spin() end, started) end
  end,
  ["a looping handler of an ordinary error #threads"] = function(started)
    xpcall(error, function() spin(started) end)
  end,
  ["a loop around coroutine.resume"] = function(started)
    while true do coroutine.resume(coroutine.create(spin), started) end
  end,
  ["nested coroutines"] = function(started)
    local function nest(depth)
      if depth == 0 then spin(started) end
      while true do pcall(coroutine.wrap(nest), depth - 1) end
    end
    nest(5)
  end,
  ["a generator that keeps yielding #realtime #threads"] = function(started)
    started:countDown()
    local generate = coroutine.wrap(function() while true do coroutine.yield({}) end end)
    while true do generate() end
  end,
  ["a sort comparator #threads"] = function(started)
    while true do pcall(table.sort, { 1, 2, 3 }, function() spin(started) end) end
  end,
  ["a gsub callback #threads"] = function(started)
    string.gsub("a", ".", function() while true do pcall(spin, started) end end)
  end,
  ["a loop around load with a looping reader #threads"] = function(started)
    while true do load(function() spin(started) end) end
  end,
  ["a loop around pcall of a wait"] = function(started)
    started:countDown()
    while true do pcall(Executors.sleep, math.huge) end
  end,
}

local WAITS = {
  ["sleep"] = function() Executors.sleep(math.huge) end,
  ["latch:await"] = function() Executors.newCountDownLatch(1):await() end,
  ["queue:take"] = function() Executors.newBlockingQueue():take() end,
  ["queue:poll"] = function() Executors.newBlockingQueue():poll(3600) end,
  ["queue:put"] = function()
    local queue = Executors.newBlockingQueue(1)
    queue:put(1)
    queue:put(2)
  end,
  ["future:get"] = function(_, future) future:get() end,
  ["future:wait"] = function(_, future) future:wait(3600) end,
  ["awaitTermination"] = function(pool) pool:awaitTermination() end,
  ["a blocked submit"] = function(pool) pool:submit(tasks.nothing) end,
  ["asCompleted"] = function(_, future) Executors.asCompleted { future }() end,
  ["Executors.run"] = function(_, future)
    future:onComplete(tasks.nothing)
    Executors.run()
  end,
}

local function sorted(cases)
  local names = {}
  for name in pairs(cases) do names[#names + 1] = name end
  table.sort(names)
  local i = 0
  return function()
    i = i + 1
    return names[i], cases[names[i]]
  end
end

local function expectUsable(pool)
  assert.equal(2, pool:submit(tasks.double, 1):get())
end

describe("an interrupt", function()
  for name, task in sorted(STUBBORN) do
    it("stops " .. name, function()
      local pool = pools.single()
      for _ = 1, 2 do -- the worker must be as easy to interrupt the second time
        local future = pools.start(pool, task)
        assert.is_true(future:cancel(true))
        expect.fails("cancelled", future)
        expectUsable(pool)
      end
      local future = pools.start(pool, task)
      pool:shutdownNow()
      expect.fails("interrupted", future)
    end)
  end

  for name, wait in sorted(WAITS) do
    it("wakes " .. name, function()
      local pool, log = pools.single(), Executors.newBlockingQueue()
      local full, _, queued = pools.saturated("block")
      local future = pools.start(pool, function(started)
        local _ <close> = tasks.guard(log)
        started:countDown()
        wait(full, queued)
      end)
      assert.is_false(future:wait(0.005))
      future:cancel(true)
      expect.delivers({ "interrupted" }, log)
      assert.equal("pending", queued:getState())
      expectUsable(pool)
    end)
  end

  for _, kind in ipairs(pools.kinds) do
    it("reaches a task on a " .. kind[1] .. " pool", function()
      local pool = kind[2]()
      pools.start(pool, spin):cancel(true)
      expect.eventually(0, pool.getActiveCount, pool)
    end)
  end

  it("is not held back by pcall, xpcall or resume for even one statement", function()
    local pool, escaped = pools.single(), Executors.newAtomic()
    for _, protect in ipairs {
      function(...) pcall(...) end,
      function(fn, ...) xpcall(fn, tasks.identity, ...) end,
      function(fn, ...) coroutine.resume(coroutine.create(fn), ...) end,
    } do
      pools.start(pool, function(started)
        protect(spin, started)
        escaped:add(1)
      end):cancel(true)
    end
    pool:close()
    assert.equal(0, escaped:get())
  end)

  it("never hits the next task", function()
    local pool = pools.single()
    local function count(n)
      local list = {}
      for i = 1, n do list[i] = {} end
      return #list
    end
    for i = 1, 1000 do
      local started = Executors.newCountDownLatch(1)
      local target = pool:submit(function() return started:countDown(), count(i % 200) end)
      local bystander = pool:submit(count, 100)
      started:await()
      target:cancel(true)
      assert.equal(100, bystander:get())
    end
  end)

  it("may come from the task itself", function()
    local pool = pools.single()
    expect.fails("cancelled", pool:submit(function()
      Executors.currentTask():cancel(true)
      spin()
    end))
    expectUsable(pool)
  end)

  it("leaves no hook on a task that nobody interrupts #signal #realtime #threads", function()
    local pool = pools.single()
    pools.start(pool, spin):cancel(true)
    assert.is_nil((pool:with { timeLimit = 3600 }:submit(debug.gethook):get()))
  end)

  it("leaves pcall, xpcall and coroutines as they are for ordinary errors", function()
    local function exercise()
      local co = coroutine.create(function(a)
        local _, b = pcall(coroutine.yield, a + 1)
        error({ b })
      end)
      return {
        { pcall(tasks.raise, "plain") },
        table.pack(pcall(tasks.identity, 1, nil)),
        { xpcall(tasks.raise, string.upper, "handled") },
        { coroutine.resume(co, 1) }, { coroutine.resume(co, "back") }, { coroutine.resume(co) },
        { coroutine.close(co) },
        { pcall(coroutine.wrap(tasks.raise), { "wrapped" }) },
        { (pcall(pcall)), (pcall(xpcall, print)), (pcall(coroutine.resume, 1)) },
      }
    end
    assert.same(exercise(), pools.single():submit(exercise):get())
  end)

  it("does not reach a later task through a pcall that cleanup left suspended", function()
    local pool = pools.single()
    pools.start(pool, function(started)
      local _ <close> = closing(function()
        _G.resume = coroutine.wrap(pcall)
        _G.resume(function() error(coroutine.yield()) end)
      end)
      spin(started)
    end):cancel(true)
    assert.same({ false, 7 }, { pool:submit(function() return _G.resume(7) end):get() })
  end)

  it("costs an xpcall handler none of its stack levels", function()
    local function levels()
      local function line() return debug.getinfo(2, "l").currentline end
      return select(2, xpcall(function() return #nil end, line))
    end
    assert.equal(levels(), pools.single():submit(levels):get())
  end)

  it("in the wait of close stops that pool's tasks too", function()
    local inner = pools.single()
    local looping = pools.start(inner, spin)
    local closer = pools.single():submit(inner.close, inner)
    expect.eventually(true, inner.isShutdown, inner)
    closer:cancel(true)
    expect.fails("interrupted", looping)
  end)
end)

describe("cleanup after an interrupt", function()
  it("closes every variable with the interrupted error", function()
    local log = Executors.newBlockingQueue()
    pools.start(pools.single(), function(started)
      local _ <close> = tasks.guard(log)
      pcall(function()
        local _ <close> = tasks.guard(log)
        coroutine.wrap(function()
          local _ <close> = tasks.guard(log)
          spin(started)
        end)()
      end)
    end):cancel(true)
    expect.delivers({ "interrupted", "interrupted", "interrupted" }, log)
  end)

  it("has time to compute, wait and catch its own errors", function()
    local log = Executors.newBlockingQueue()
    pools.start(pools.single(), function(started)
      local _ <close> = closing(function()
        for _ = 1, 10000 do local _ = {} end
        Executors.sleep(0.02)
        log:put(select(2, pcall(tasks.raise, "tidied")))
      end)
      spin(started)
    end):cancel(true)
    expect.delivers({ "tidied" }, log)
  end)

  it("is stopped in its turn when it never ends, and the rest never see nil", function()
    local pool, log = pools.fixed(3), Executors.newBlockingQueue()
    for _, forever in ipairs {
      function() spin() end,
      function() while true do pcall(spin) end end,
      function() Executors.sleep(math.huge) end,
    } do
      pools.start(pool, function(started)
        local _ <close> = tasks.guard(log)
        local _ <close> = closing(forever)
        spin(started)
      end):cancel(true)
    end
    pool:close()
    for kind in function() return log:poll() end do assert.equal("interrupted", kind) end
    assert.equal(3, pool:getCompletedTaskCount())
  end)

  it("cannot turn the interrupt into another outcome by raising", function()
    local pool = pools.single()
    local future = pools.start(pool, function(started)
      while true do
        pcall(function()
          local _ <close> = closing(function() error("disguise") end)
          spin(started)
        end)
      end
    end)
    pool:shutdownNow()
    expect.fails("interrupted", future)
  end)
end)

describe("timeLimit", function()
  for _, kind in ipairs(pools.kinds) do
    it("stops a loop and a wait on a " .. kind[1] .. " pool", function()
      local pool, began = kind[2](), Executors.now()
      local view = pool:with { timeLimit = 0.02 }
      local looping = view:submit(function() while true do pcall(spin) end end)
      local waiting = view:submit(Executors.sleep, math.huge)
      expect.fails("timeLimit", looping)
      assert.is_true(Executors.now() - began >= 0.02)
      expect.fails("timeLimit", waiting)
      assert.equal("failed", looping:getState())
      expect.eventually(0, pool.getActiveCount, pool)
    end)
  end

  it("gives the traceback of the place where the task was", function()
    local function task() spin() end
    local future = pools.timeLimited(pools.single(), task):submit(task)
    expect.contains(expect.fails("timeLimit", future).traceback, "interrupts_spec.lua")
  end)

  it("gives that traceback when the limit is enforced late #realtime", function()
    local pool = pools.single { manual = true }
    local function task() Executors.sleep(math.huge) end
    local future = pools.timeLimited(pool, task):submit(task)
    repeat pool:runPending(0) until future:getState() ~= "pending"
    native.sleep(1.05)
    expect.contains(expect.fails("timeLimit", future).traceback, "interrupts_spec.lua")
  end)

  it("waits 250 ms for the traceback of a starved worker #realtime #threads #posix #signal",
    function()
      local function task() native.starve(1.1) spin() end
      local view = pools.timeLimited(pools.single(), task)
      local began = Executors.now()
      local err = expect.fails("timeLimit", view:submit(task))
      assert.is_true(err.traceback ~= nil or Executors.now() - began >= 1.25)
    end)

  it("counts neither time in the queue nor time after the task #realtime", function()
    Executors.simulate(function()
      local pool = Executors.newSingleThreadExecutor()
      local gate = pools.occupy(pool)
      local limited = pool:with { timeLimit = 0.3 }:submit(tasks.double, 1)
      local successor = pool:submit(Executors.sleep, 0.35)
      assert.is_false(limited:wait(0.35))
      gate:countDown()
      assert.equal(2, limited:get())
      successor:get()
    end)
  end)

  it("closes variables with the interrupted error", function()
    local log = Executors.newBlockingQueue()
    local function task()
      local _ <close> = tasks.guard(log)
      spin()
    end
    pools.timeLimited(pools.single(), task):submit(task)
    expect.delivers({ "interrupted" }, log)
  end)
end)

describe("a task stuck in a C call #realtime #threads", function()
  local function stick(target, fifo)
    local future = target:submit(tasks.readFifo, fifo.path)
    local writer = io.open(fifo.path, "w")
    writer:write(("x"):rep(1 << 18)) -- more than a pipe holds, so the task is inside its read
    return future, writer
  end

  local function stuckCount(pool) return pool:getStats().stuckCount end

  for kind, stop in sorted {
    cancelled = function(_, future) future:cancel(true) end,
    interrupted = function(pool) pool:shutdownNow() end,
    timeLimit = tasks.nothing,
  } do
    it("settles all the same as " .. kind .. ", and counts as stuck #posix", function()
      local pool = pools.single()
      local fifo <close> = process.fifo()
      local view = kind == "timeLimit" and pools.timeLimited(pool, tasks.readFifo) or pool:with {}
      local future, opened = stick(view, fifo)
      local writer <close> = opened
      stop(pool, future)
      expect.fails(kind, future)
      expect.eventually(1, stuckCount, pool)
      assert.equal(1, pool:getActiveCount())
      writer:close()
      expect.eventually(0, pool.getActiveCount, pool)
      assert.equal(0, stuckCount(pool))
    end)
  end
end)
