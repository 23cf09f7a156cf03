local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

describe("the handler", function()
  describe("abort", function()
    it("is the default, and gives the pool's sizes", function()
      local pool = pools.new { corePoolSize = 3, workQueue = { type = "array", capacity = 7 } }
      pools.occupy(pool, 3)
      for _ = 1, 7 do pool:execute(tasks.nothing) end
      local err = expect.raises("rejected", pool.submit, pool, tasks.nothing)
      assert.matches("%f[%d]3%f[%D]", err.message)
      assert.matches("%f[%d]7%f[%D]", err.message)
    end)

    it("rejects after shutdown", function()
      local pool = pools.fixed(1)
      pool:shutdown()
      expect.raises("rejected", pool.submit, pool, tasks.nothing)
      expect.raises("rejected", pool.execute, pool, tasks.nothing)
    end)
  end)

  describe("discard", function()
    it("cancels the new task and says so", function()
      local pool, _, queued = pools.saturated("discard")
      expect.contains(expect.fails("cancelled", pool:submit(tasks.nothing)).message, "discard")
      expect.identical({ queued }, pool:getQueue())
    end)
  end)

  describe("discardOldest", function()
    it("cancels the head of the queue to make room", function()
      local pool, gate, queued = pools.saturated("discardOldest")
      local newest = pool:submit(tasks.identity, "newest")
      expect.contains(expect.fails("cancelled", queued).message, "discard")
      gate:countDown()
      assert.equal("newest", newest:get())
    end)

    it("drops the new task when nothing is queued", function()
      local pool = pools.new {
        corePoolSize = 1, workQueue = "synchronous", handler = "discardOldest",
      }
      pools.occupy(pool)
      expect.fails("cancelled", pool:submit(tasks.nothing))
    end)

    for _, type in ipairs { "array", "priority" } do
      it("spares forks and continuations in a queue of type " .. type, function()
        local workQueue = { type = type, capacity = 4 }
        local pool = pools.fixed(1, { workQueue = workQueue, handler = "discardOldest" })
        local done = pool:submit(tasks.identity, 1)
        done:wait()
        local gate, forks = Executors.newCountDownLatch(1), Executors.newBlockingQueue()
        pool:execute(function()
          forks:put(Executors.fork(tasks.identity, "fork"))
          gate:await()
        end)
        local fork, continuation = forks:take(), done:thenApply(tasks.double)
        local oldest, second = pool:submit(tasks.nothing), pool:submit(tasks.nothing)
        local beyond = done:thenApply(tasks.double)
        local newest = pool:submit(tasks.nothing)
        assert.is_true(oldest:isCancelled())
        expect.identical({ fork, continuation, second, beyond, newest }, pool:getQueue())
      end)
    end
  end)

  for _, handler in ipairs { "callerRuns", "discard", "discardOldest" } do
    it(handler .. " drops the new task after shutdown and spares the queue", function()
      local pool, gate, queued = pools.saturated(handler)
      pool:shutdown()
      expect.fails("cancelled", pool:submit(tasks.nothing))
      gate:countDown()
      assert.equal("queued", queued:get())
    end)
  end

  describe("callerRuns", function()
    it("runs the task before submit returns, with the caller's globals", function()
      local future = pools.saturated("callerRuns"):submit(function()
        return Executors.currentThreadName(), tostring(_G)
      end)
      assert.same({ "main", tostring(_G) }, { future:get(0) })
    end)

    it("runs a copy", function()
      local upvalue, argument = { n = 1 }, { n = 1 }
      local future = pools.saturated("callerRuns"):submit(function(copy)
        upvalue.n, copy.n = 2, 2
        return upvalue.n + copy.n
      end, argument)
      assert.same({ 4, 1, 1 }, { future:get(0), upvalue.n, argument.n })
    end)

    it("keeps a submitted task's error in its future", function()
      local future = pools.saturated("callerRuns"):submit(tasks.raise, "boom")
      assert.equal("boom", expect.fails("failed", future).cause)
    end)

    it("raises an executed task's error in the submitter", function()
      local pool = pools.saturated("callerRuns")
      local ok, err = pcall(pool.execute, pool, tasks.raise, "boom")
      assert.is_false(ok)
      expect.contains(tostring(err), "boom")
    end)

    it("skips the hooks", function()
      local calls = Executors.newAtomic()
      local function count() calls:add(1) end
      local pool = pools.saturated("callerRuns", { beforeExecute = count, afterExecute = count })
      pool:submit(tasks.nothing):get(0)
      assert.equal(1, calls:get(), "only the held task has been through a hook")
    end)

    it("applies no time limit", function()
      local view = pools.saturated("callerRuns"):with { timeLimit = 0.001 }
      local future = view:submit(function()
        Executors.sleep(0.02)
        return "finished"
      end)
      assert.equal("finished", future:get(0))
    end)

    it("runs on a worker of another pool that submits", function()
      local pool = pools.saturated("callerRuns")
      local outer = pools.single { threadFactory = { name = "outer" } }:submit(function()
        return pool:submit(Executors.currentThreadName):get(0)
      end)
      assert.equal("outer-1", outer:get())
    end)
  end)

  describe("block", function()
    local function blockedSubmitter(pool)
      local submitter = pools.start(pools.single(), function(started)
        started:countDown()
        return pool:submit(tasks.identity, "let in"):get()
      end)
      assert.is_false(submitter:wait(0.02))
      return submitter
    end

    it("waits for room", function()
      local pool, gate = pools.saturated("block")
      local submitter = blockedSubmitter(pool)
      gate:countDown()
      assert.equal("let in", submitter:get())
    end)

    it("takes the slot of a cancelled task", function()
      local pool, _, queued = pools.saturated("block")
      blockedSubmitter(pool)
      queued:cancel()
      expect.eventually(1, pool.getQueueSize, pool)
    end)

    for _, method in ipairs { "shutdown", "shutdownNow" } do
      it("raises rejected on " .. method, function()
        local pool = pools.saturated("block")
        local submitter = blockedSubmitter(pool)
        pool[method](pool)
        assert.equal("rejected", expect.fails("failed", submitter).cause.kind)
        expect.raises("rejected", pool.submit, pool, tasks.nothing)
      end)
    end

    for _, workQueue in ipairs { { type = "synchronous" }, { type = "array", capacity = 2 } } do
      it("loses nothing from several submitters to a queue of type " .. workQueue.type, function()
        local pool = pools.new { corePoolSize = 2, workQueue = workQueue, handler = "block" }
        local submitters, count = pools.fixed(3), Executors.newAtomic()
        for _ = 1, 3 do
          submitters:execute(function()
            for _ = 1, 300 do pool:execute(tasks.increment, count) end
          end)
        end
        submitters:close()
        pool:close()
        assert.equal(900, count:get())
      end)
    end
  end)

  describe("written in Lua", function()
    it("is the original closure, and gets the future and the pool", function()
      local seen
      local pool = pools.saturated(function(...) seen = { ... } end)
      local future = pool:submit(tasks.nothing)
      expect.identical({ future, pool }, seen)
    end)

    it("is a copy in another state", function()
      local calls, log = 0, Executors.newBlockingQueue()
      local pool = pools.saturated(function()
        calls = calls + 1
        log:put(Executors.currentThreadName())
      end)
      pools.single { threadFactory = { name = "other" } }:submit(function()
        pool:execute(tasks.nothing)
      end):get()
      expect.delivers({ "other-1" }, log)
      assert.equal(0, calls)
    end)

    it("cancels a task that it leaves alone", function()
      expect.fails("cancelled", pools.saturated(function() end):submit(tasks.nothing))
    end)

    it("may run the task, which runs at most once", function()
      local count = Executors.newAtomic()
      local pool = pools.saturated(function(task)
        task:run()
        pcall(task.run, task)
      end)
      assert.equal(1, pool:submit(tasks.increment, count):get(0))
      assert.equal(1, count:get())
    end)

    it("may pass the task to another pool", function()
      local overflow = pools.single { threadFactory = { name = "overflow" } }
      local pool = pools.saturated(function(task) overflow:execute(task) end)
      assert.equal("overflow-1", pool:submit(Executors.currentThreadName):get())
    end)

    it("may make room and pass the task back, since no lock is held", function()
      local pool, gate, queued = pools.saturated(function(task, full)
        full:remove(full:getQueue()[1])
        full:execute(task)
      end)
      local future = pool:submit(tasks.identity, "second try")
      gate:countDown()
      assert.equal("second try", future:get())
      assert.is_true(queued:isCancelled())
    end)

    it("may read the function and its arguments", function()
      local seen
      local pool = pools.saturated(function(task) seen = table.pack(task:getTask()) end)
      pool:execute(function(a, b) return a + b end, 1, 2, nil)
      assert.equal(4, seen.n)
      assert.equal(3, seen[1](seen[2], seen[3]))
    end)

    it("raises to the submitter as it is, and the task is cancelled", function()
      local mine, dropped = {}, nil
      local pool = pools.saturated(function(task)
        dropped = task
        error(mine)
      end)
      local _, err = pcall(pool.submit, pool, tasks.nothing)
      assert.equal(mine, err)
      assert.is_true(dropped:isCancelled())
    end)

    it("is called after shutdown too", function()
      local state
      local pool = pools.fixed(1, { handler = function(_, full) state = full:getState() end })
      pool:close()
      pool:execute(tasks.nothing)
      assert.equal("TERMINATED", state)
    end)

    it("is the only place for run and execute(task)", function()
      local _, _, queued = pools.saturated("abort")
      local other = pools.single()
      expect.refuses("handler", queued.run, queued)
      expect.refuses("handler", other.execute, other, queued)
      assert.equal("pending", queued:getState())
    end)
  end)

  it("can be replaced while the pool runs", function()
    local pool = pools.saturated("abort")
    pool:setRejectedExecutionHandler(function(task) task:run() end)
    assert.equal(2, pool:submit(tasks.double, 1):get(0))
    pool:setRejectedExecutionHandler("discard")
    assert.is_true(pool:submit(tasks.nothing):isCancelled())
  end)
end)

describe("a handler that retries", function()
  it("can do so any number of times", function()
    local tries = 0
    local pool, gate
    pool, gate = pools.saturated(function(task, full)
      tries = tries + 1
      if tries == 5000 then gate:countDown() end
      if tries >= 5000 then Executors.sleep(0.001) end
      full:execute(task)
    end)
    assert.equal("late", pool:submit(tasks.identity, "late"):get())
    assert.is_true(tries >= 5000 and pool:getStats().rejectedCount == tries)
  end)

  it("can give up after many, by leaving the task or by raising", function()
    for _, giveUp in ipairs { tasks.nothing, error } do
      local tries = 0
      local pool = pools.saturated(function(task, full)
        tries = tries + 1
        if tries < 1000 then return full:execute(task) end
        giveUp("enough")
      end)
      local ok, future = pcall(pool.submit, pool, tasks.nothing)
      assert.is_true(tries == 1000 and (ok and future:isCancelled() or future:find "enough" ~= nil))
    end
  end)
end)

describe("discardOldest, among continuations that it must not discard", function()
  local function holdNothing(pool) return pool end
  local function holdByKey(pool) return pool:with { key = "k" } end
  for _, case in ipairs {
    { "a list", "array", holdNothing },
    { "a heap", "priority", holdNothing },
    { "the held tasks", "array", holdByKey },
  } do
    it("finds the oldest other task in " .. case[1] .. ", however the queue changes", function()
      local pool = pools.fixed(1,
        { workQueue = { type = case[2], capacity = 3 }, handler = "discardOldest" })
      local target, done, log = case[3](pool), Executors.completedFuture(), {}
      local gate = pools.occupy(target)
      local function continue(name) log[name] = done:thenApply(tasks.nothing, target) end
      local function submit(name) log[name] = target:submit(tasks.nothing) end
      continue "first"
      submit "a"
      continue "second"
      submit "b" -- in place of a
      submit "c" -- in place of b
      log.second:cancel()
      submit "d"
      submit "e" -- in place of c
      expect.identical({ log.first, log.d, log.e }, pool:getQueue())
      gate:countDown()
      for name in ("abc"):gmatch(".") do assert.is_true(log[name]:isCancelled()) end
    end)
  end
end)
