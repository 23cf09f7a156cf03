local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local proc = require "spec.support.proc"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local function reporting(log, options)
  options.onError = function(err) log:put(err.cause) end
  return options
end

describe("the thread factory", function()
  it("numbers the workers after its name", function()
    local pool = pools.fixed(3, { threadFactory = { name = "io" } })
    local together, futures = Executors.newCountDownLatch(3), {}
    for i = 1, 3 do futures[i] = pool:submit(tasks.meet, together) end
    assert.same({ "io-1", "io-2", "io-3" }, Executors.allOf(futures):get())
  end)

  it("names each pool's workers differently by default", function()
    local first = pools.single():submit(Executors.currentThreadName):get()
    local second = pools.single():submit(Executors.currentThreadName):get()
    assert.matches("^pool%-%d+%-thread%-1$", first)
    assert.not_equal(first, second)
  end)

  it("shows the name to the operating system #linux #threads", function()
    local pool = pools.single { threadFactory = { name = "render" } }
    assert.equal("render-1", pool:submit(proc.threadName):get())
  end)

  it("keeps a name that is too long for the operating system #linux #threads", function()
    local name = ("long"):rep(10)
    local pool = pools.single { threadFactory = { name = name } }
    assert.equal(name .. "-1", pool:submit(Executors.currentThreadName):get())
    expect.contains(pool:submit(proc.threadName):get(), "long")
  end)

  it("runs init once in each worker, where it may set globals", function()
    local inits = Executors.newAtomic()
    local pool = pools.fixed(2, { threadFactory = {
      init = function(name)
        inits:add(1)
        rawset(_G, "myName", name)
      end,
    } })
    local function knowsItsName() return rawget(_G, "myName") == Executors.currentThreadName() end
    for _ = 1, 10 do assert.is_true(pool:submit(knowsItsName):get()) end
    assert.equal(2, inits:get())
    assert.is_nil(rawget(_G, "myName"))
  end)

  it("runs finalize in the worker's state before the pool terminates", function()
    local log = Executors.newBlockingQueue()
    local pool = pools.single { threadFactory = {
      name = "w",
      finalize = function(name) log:put(name .. " " .. rawget(_G, "left")) end,
    } }
    pool:execute(function() rawset(_G, "left", "behind") end)
    pool:close()
    assert.equal("w-1 behind", log:poll())
  end)

  it("runs finalize for a worker that times out, and after shutdownNow", function()
    local log = Executors.newBlockingQueue()
    local threadFactory = { name = "w", finalize = function(name) log:put(name) end }
    local pool = pools.new {
      corePoolSize = 0, maximumPoolSize = 1, keepAliveTime = 0.001, threadFactory = threadFactory,
    }
    pool:execute(tasks.nothing)
    expect.delivers({ "w-1" }, log)
    pools.start(pool, tasks.spin)
    pool:shutdownNow()
    expect.delivers({ "w-2" }, log)
  end)

  it("reports an error in finalize and still terminates", function()
    local log = Executors.newBlockingQueue()
    local pool = pools.single(reporting(log, {
      threadFactory = { finalize = function() error("in finalize", 0) end },
    }))
    pool:execute(tasks.nothing)
    pool:close()
    assert.equal("in finalize", log:poll())
  end)
end)

describe("a worker that is running init #realtime #threads", function()
  it("is not given a task that another worker is free for sooner", function()
    Executors.simulate(function()
      local inits = Executors.newAtomic()
      local pool = Executors.newFixedThreadPool(2, { workQueue = "priority", threadFactory = {
        init = function() Executors.sleep(inits:add(1) == 2 and 60 or 0) end,
      } })
      pool:execute(Executors.sleep, 5)
      Executors.sleep(1)
      pool:prestartCoreThread()
      assert.equal(5, pool:submit(Executors.now):get())
    end)
  end)
end)

describe("beforeExecute and afterExecute", function()
  it("surround each task on its worker", function()
    local log = Executors.newBlockingQueue()
    local function note(future, err)
      log:put { Executors.currentThreadName(), future:getName(), future:getState(), err }
    end
    local pool = pools.single {
      threadFactory = { name = "w" }, beforeExecute = note, afterExecute = note,
    }
    pool:with { name = "job" }:submit(tasks.put, log, "task")
    expect.delivers({ { "w-1", "job", "running" }, "task", { "w-1", "job", "success" } }, log)
  end)

  it("see the error of a submitted and of an executed task", function()
    local log = Executors.newBlockingQueue()
    local pool = pools.single {
      afterExecute = function(future, err) log:put { future:getState(), err.kind, err.cause } end,
      onError = tasks.nothing,
    }
    pool:submit(tasks.raise, "one")
    pool:execute(tasks.raise, "two")
    expect.delivers({ { "failed", "failed", "one" }, { "failed", "failed", "two" } }, log)
  end)

  it("do not delay the future: it settles before afterExecute #threads", function()
    local gate = Executors.newCountDownLatch(1)
    local pool = pools.single { afterExecute = function() gate:await() end }
    assert.equal(2, pool:submit(tasks.double, 1):get())
    gate:countDown()
  end)

  it("skip the task and fail its future when beforeExecute raises", function()
    local log, ran = Executors.newBlockingQueue(), Executors.newAtomic()
    local pool = pools.single(reporting(log, {
      beforeExecute = function(future)
        if future:getName() == "vetoed" then error("veto", 0) end
      end,
    }))
    local vetoed = pool:with { name = "vetoed" }:submit(tasks.increment, ran)
    assert.equal("veto", expect.fails("failed", vetoed).cause)
    expect.delivers({ "veto" }, log)
    assert.equal(1, pool:submit(tasks.increment, ran):get())
    pool:close()
    assert.equal(2, pool:getCompletedTaskCount())
  end)

  it("report an error in afterExecute once, and keep the result", function()
    local log = Executors.newBlockingQueue()
    local pool = pools.single(reporting(log, { afterExecute = function() error("after", 0) end }))
    local future = pool:submit(tasks.double, 1)
    pool:close()
    assert.same({ 2, "after", 0 }, { future:get(), log:poll(), log:size() })
  end)
end)

describe("onError", function()
  for _, kind in ipairs(pools.kinds) do
    it("hears of executed tasks only, on a " .. kind[1] .. " pool", function()
      local log = Executors.newBlockingQueue()
      local pool = kind[2](reporting(log, {}))
      pool:submit(tasks.raise, "submitted")
      pool:execute(tasks.raise, "executed")
      pool:close()
      assert.same({ "executed", 0 }, { log:poll(), log:size() })
    end)
  end

  it("runs on the worker, which lives on with its globals", function()
    local pool = pools.single { onError = function(err) rawset(_G, "heard", err.traceback) end }
    pool:execute(function() error("boom") end)
    expect.contains(pool:submit(function() return rawget(_G, "heard") end):get(), "hooks_spec.lua")
  end)

  it("prints the error and its traceback to stderr by default", function()
    local out, err = process.output [[
      local function culprit() error("boom") end
      Executors.newSingleThreadExecutor():execute(function() culprit() end)
    ]]
    assert.equal("", out)
    expect.contains(err, "boom")
    expect.contains(err, "culprit")
  end)

  it("may itself raise without harming the worker", function()
    local out, err = process.output [[
      local pool = Executors.newSingleThreadExecutor { onError = function() error("worse") end }
      pool:execute(tasks.raise, "bad")
      print(pool:submit(tasks.double, 1):get())
    ]]
    assert.equal("2\n", out)
    expect.contains(err, "worse")
  end)
end)

describe("terminated", function()
  it("runs once, in TIDYING, before the pool counts as terminated #threads", function()
    local calls, gate = Executors.newAtomic(), Executors.newCountDownLatch(1)
    local pool = pools.fixed(2, {
      terminated = function()
        calls:add(1)
        gate:await()
      end,
    })
    local release = pools.occupy(pool, 2)
    pool:shutdown()
    release:countDown()
    expect.eventually(1, calls.get, calls)
    local state, terminated = pool:getState(), pool:isTerminated()
    gate:countDown()
    pool:close()
    pool:shutdownNow()
    assert.same({ "TIDYING", false, 1 }, { state, terminated, calls:get() })
  end)

  it("runs as a copy, inside shutdown, when there are no workers", function()
    local calls, log = 0, Executors.newBlockingQueue()
    local pool = pools.single {
      terminated = function()
        calls = calls + 1
        log:put(tostring(_G))
      end,
    }
    pool:shutdown()
    assert.same({ true, 0, 1 }, { pool:isTerminated(), calls, log:size() })
    assert.not_equal(tostring(_G), log:poll())
  end)

  local endless = { sleeps = function() Executors.sleep(math.huge) end, loops = tasks.spin }
  for name, hook in pairs(endless) do
    it("is interrupted a second after shutdownNow if it " .. name .. " #threads", function()
      local started = Executors.newCountDownLatch(1)
      local pool = pools.single { onError = tasks.nothing, terminated = function()
        started:countDown()
        hook()
      end }
      pool:submit(tasks.nothing):get()
      pool:shutdown()
      started:await()
      pool:shutdownNow()
      assert.is_true(pool:awaitTermination(30))
    end)
  end

  it("runs on a worker of its own pool, whichever thread ends the pool #threads", function()
    local log, gate = Executors.newBlockingQueue(), Executors.newCountDownLatch(1)
    local other = pools.single()
    local pool = pools.new { corePoolSize = 0, maximumPoolSize = 1, keepAliveTime = 0.001,
      threadFactory = { name = "own" },
      terminated = function()
        log:put(Executors.currentThreadName())
        gate:await()
      end }
    local first, release = pool:submit(tasks.nothing), Executors.newCountDownLatch(1)
    local failing = other:submit(function() tasks.raise(release:await()) end)
    Executors.allOf { first, failing }:thenApply(print)
    expect.eventually(0, pool.getPoolSize, pool)
    pool:shutdown()
    release:countDown()
    assert.matches("^own%-%d$", log:take())
    assert.equal(2, other:submit(tasks.double, 1):get())
    gate:countDown()
  end)

  it("does not prevent termination by raising", function()
    local log = Executors.newBlockingQueue()
    local pool = pools.single(reporting(log, { terminated = function() error("late", 0) end }))
    pool:execute(tasks.nothing)
    pool:close()
    assert.same({ "TERMINATED", "late" }, { pool:getState(), log:poll() })
  end)
end)
