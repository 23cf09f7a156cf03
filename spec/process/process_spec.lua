local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local proc = require "spec.support.proc"
local process = require "spec.support.process"

local function expectOutput(expected, source, arguments)
  local out, err = process.output(source, arguments)
  assert.equal("", err)
  assert.equal(expected, out)
end

describe("a script that ends", function()
  for _, factory in ipairs {
    "newFixedThreadPool(2)", "newCachedThreadPool()", "newScheduledThreadPool(2)",
    "newWorkStealingPool(2)",
  } do
    it("loses no task of " .. factory, function()
      expectOutput(("done\n"):rep(10), "local pool = Executors." .. factory .. [[
        for _ = 1, 10 do
          pool:execute(function()
            tasks.awaitShutdown()
            print("done")
          end)
        end
      ]])
    end)
  end

  it("with an error still runs its tasks", function()
    local outcome = process.run [[
      Executors.newScheduledThreadPool(1):schedule(print, 0.02, "done")
      error("boom")
    ]]
    assert.same({ 1, "done\n" }, { outcome.status, outcome.out })
  end)

  it("runs delayed tasks and drops periodic ones", function()
    expectOutput("delayed\n", [[
      local pool = Executors.newScheduledThreadPool(1)
      pool:scheduleAtFixedRate(tasks.nothing, 0, 0.001)
      pool:schedule(print, 0.02, "delayed")
    ]])
  end)

  it("runs continuations, and lets tasks submit to its other pools", function()
    expectOutput("84\n", [[
      local older = Executors.newFixedThreadPool(1)
      local pool = Executors.newFixedThreadPool(1)
      local newer = Executors.newFixedThreadPool(1)
      pool:submit(function()
        tasks.awaitShutdown()
        return newer:submit(tasks.double, older:submit(tasks.double, 21):get()):get()
      end):thenApply(print)
    ]])
  end)

  it("waits for a pool that a task made", function()
    expectOutput("inner\n", [[
      Executors.newFixedThreadPool(1):execute(function()
        tasks.awaitShutdown()
        Executors.newScheduledThreadPool(1):schedule(print, 0.02, "inner")
      end)
    ]])
  end)

  it("runs finalize and terminated", function()
    expectOutput("finalize\nterminated\n", [[
      Executors.newSingleThreadExecutor {
        threadFactory = { finalize = function() print("finalize") end },
        terminated = function() print("terminated") end,
      }:submit(tasks.nothing):get()
    ]])
  end)

  it("interrupts tasks in waits that nothing can end", function()
    expectOutput(("interrupted\n"):rep(4), [[
      local function guarded(wait, ...)
        local _ <close> = setmetatable({}, { __close = function(_, err) print(err.kind) end })
        wait(...)
      end
      local queue, latch = Executors.newBlockingQueue(), Executors.newCountDownLatch(1)
      local pool = Executors.newFixedThreadPool(2)
      pool:submit(guarded, function() queue:take() end)
      pool:submit(guarded, function() latch:await() end)
      Executors.newCachedThreadPool():submit(guarded, Executors.sleep, math.huge)
      Executors.newWorkStealingPool(1):submit(guarded, function() latch:await() end)
    ]])
  end)

  it("interrupts any number of such waits without looking again on a timer", function()
    expectOutput("0.0\n", [[
      local ended = Executors.newBlockingQueue()
      Executors.simulate(function()
        local queue = Executors.newBlockingQueue()
        local pool = Executors.newFixedThreadPool(2, {
          terminated = function() ended:put(Executors.now()) end,
        })
        for _ = 1, 3000 do pool:submit(queue.take, queue) end
      end)
      print((ended:take()))
    ]])
  end)

  it("leaves a waiting task alone while another may still wake it", function()
    expectOutput("slept\nscheduled\n", [[
      local queue = Executors.newBlockingQueue()
      Executors.newFixedThreadPool(1):execute(function()
        print(queue:take())
        print(queue:take())
      end)
      local timers = Executors.newScheduledThreadPool(1)
      timers:execute(function()
        tasks.awaitShutdown()
        Executors.sleep(0.03)
        queue:put("slept")
      end)
      timers:schedule(tasks.put, 0.1, queue, "scheduled")
    ]])
  end)

  it("stops a daemon pool instead of waiting", function()
    expectOutput("", [[
      local pool = Executors.newFixedThreadPool(1, { threadFactory = { daemon = true } })
      local started = Executors.newCountDownLatch(1)
      pool:submit(tasks.spin, started)
      pool:submit(print, "never")
      started:await()
    ]])
  end)

  -- The abandoned worker's memory is, rightly, never freed, which a sanitizer would report.
  it("is not held up by a daemon worker stuck in a C call #stock #posix #libraries", function()
    local fifo <close> = process.fifo()
    expectOutput("", [[
      local pool = Executors.newFixedThreadPool(1, { threadFactory = { daemon = true } })
      pool:submit(tasks.readFifo, arg[1])
      require("luv").fs_open(arg[1], "w", 0) -- a bare descriptor stays open until the exit
      Executors.sleep(0.02)
    ]], { fifo.path })
  end)

  it("lets late finalizers use their handles, but make no new pool #dynamic", function()
    local script <close> = process.tempFile [[
      local Executors, pool, future
      LAST = setmetatable({}, { __gc = function()
        pcall(pool.submit, pool, print, "never")
        pcall(future.get, future, 0)
        print((pcall(Executors.newFixedThreadPool, 1)))
      end })
      Executors = require "executors"
      pool = Executors.newFixedThreadPool(1)
      future = pool:submit(math.abs, -1)
    ]]
    assert.equal("false\n", (process.succeeded(process.runFile(script.path))))
  end)

  it("does not wait for a timer that shutdown would have ended, though it is set later", function()
    expectOutput("true\ttrue\n", [[
      local timers = Executors.newScheduledThreadPool(1)
      Executors.newSingleThreadExecutor():execute(function()
        while not timers:isShutdown() do Executors.sleep(0.001) end
        print(timers:scheduleAtFixedRate(print, 3600, 3600):isCancelled(),
          timers:schedule(print, math.huge):isCancelled())
      end)
    ]])
  end)

  it("does not wait for the timeout of a failed task's await", function()
    expectOutput("failed\n", [[
      local never = Executors.newScheduledThreadPool(1):schedule(print, math.huge)
      local future = Executors.newSingleThreadExecutor():submit(function()
        coroutine.wrap(Executors.await)(never, 3600)
        error("gives up")
      end)
      print(future:wait() and future:exceptionNow() and future:getState())
    ]])
  end)

  it("does not wait for an orTimeout that only limits a delay", function()
    expectOutput("", "Executors.delay(3600):orTimeout(3600)")
  end)

  it("lets a daemon's cleanup end another task's wait", function()
    expectOutput("nil\n", [[
      local queue, started = Executors.newBlockingQueue(), Executors.newCountDownLatch(1)
      Executors.newSingleThreadExecutor { threadFactory = { daemon = true } }:execute(function()
        local _ <close> = setmetatable({}, { __close = function()
          Executors.sleep(0.05)
          queue:close()
        end })
        tasks.spin(started)
      end)
      Executors.newSingleThreadExecutor():execute(function() print((queue:take())) end)
      started:await()
    ]])
  end)
end)

describe("os.exit", function()
  it("waits for nothing by default #stock", function()
    assert.same({ status = 3, out = "", err = "" }, process.run [[
      local started = Executors.newCountDownLatch(1)
      local pool = Executors.newFixedThreadPool(1)
      pool:execute(tasks.spin, started)
      pool:execute(print, "never")
      started:await()
      os.exit(3)
    ]])
  end)

  it("finishes the tasks when told to close the state", function()
    assert.same({ status = 3, out = "done\n", err = "" }, process.run [[
      Executors.newScheduledThreadPool(1):schedule(print, 0.02, "done")
      os.exit(3, true)
    ]])
  end)
end)

describe("Ctrl-C #stock #signal", function()
  local SETUP = [[
    local pool <close> = Executors.newThreadPoolExecutor {
      corePoolSize = 1, workQueue = { type = "array", capacity = 1 }, handler = "block",
    }
    local started = Executors.newCountDownLatch(1)
    local future = pool:submit(function()
      started:countDown()
      Executors.sleep(3600)
    end)
    started:await()
    io.stdout:write(require("spec.support.proc").pid(), "\n"):flush()
  ]]

  local function pressCtrlC(stdout)
    local pid = stdout:read("n")
    expect.eventually(true, proc.isAsleep, pid)
    assert(os.execute("kill -INT " .. pid))
  end

  for _, wait in ipairs {
    "future:get()",
    "future:wait(3600)",
    "pool:awaitTermination()",
    "pool:close()",
    "pool:submit(print) pool:submit(print)",
    "pool:invokeAll { print }",
    "pool:invokeAny { print }",
    "pool:map(print, { 1 })",
    "for _ in pool:imap(print, ipairs { 1 }) do end",
    "for _ in Executors.asCompleted { future } do end",
    "Executors.sleep(3600)",
    "Executors.newCountDownLatch(1):await()",
    "Executors.newBlockingQueue():take()",
    "local queue = Executors.newBlockingQueue(1) queue:put(1) queue:put(2)",
    "future:onComplete(print) Executors.run()",
    "coroutine.wrap(function() future:get() end)()",
  } do
    it("ends " .. wait .. " with the interpreter's own error #linux #hardware", function()
      local outcome = process.run(SETUP .. wait, {}, pressCtrlC)
      assert.equal(1, outcome.status)
      expect.contains(outcome.err, "interrupted!")
    end)
  end

  -- The script sends the signal itself, at the very place in question.
  local PRESS = [[
    local function press()
      require("spec_native").ctrlC()
      while true do end
    end
    local other = Executors.newFixedThreadPool(1)
    other:submit(Executors.sleep, 3600)
    local full = Executors.newThreadPoolExecutor {
      corePoolSize = 1, workQueue = "synchronous", handler = "callerRuns",
    }
    full:submit(Executors.sleep, 3600)
  ]]

  for name, source in pairs {
    ["while the script computes"] = "press()",
    ["in a task that the caller runs"] = "full:submit(press)",
    ["in such a task that catches it"] = "full:submit(pcall, press)",
    ["in such a task that raises its own error"] = [[
      full:submit(function() pcall(press) error {} end)]],
    ["in such a task's os.execute #posix"] =
      "full:submit(os.execute, 'kill -INT $PPID; sleep 3600')",
    ["in a task that a handler runs"] = [[
      full:setRejectedExecutionHandler(function(task) task:run() end)
      full:submit(press)]],
    ["in invokeAll's task that the caller runs"] = "full:invokeAll { press, print }",
    ["in map's progress function"] = [[
      Executors.newFixedThreadPool(1):map(math.abs, { 1 }, { progress = press })]],
    ["in a codec"] = [[
      local meta = Executors.register("file", getmetatable(io.stdout),
        { encode = function() return 1 end, decode = press })
      local queue = Executors.newBlockingQueue()
      queue:put(io.tmpfile())
      queue:take()]],
    ["with a pool to close"] = "local _ <close> = full press()",
    ["with cleanup that submits and waits"] = [[
      local _ <close> = setmetatable({}, { __close = function()
        Executors.newFixedThreadPool(1):submit(Executors.sleep, 0.001):get()
      end })
      press()]],
    ["when the script catches it, closes a pool and raises it again"] = [[
      error(select(2, pcall(function() local _ <close> = full press() end)))]],
  } do
    it("ends the script and stops every pool " .. name, function()
      local outcome = process.run(PRESS .. source .. " print 'went on'")
      assert.same({ 1, "" }, { outcome.status, outcome.out })
      expect.contains(outcome.err, "interrupted!")
    end)
  end

  it("loses no task of a script that catches it and goes on", function()
    expectOutput("before\nafter\n", [[
      local pool = Executors.newScheduledThreadPool(1)
      pool:schedule(print, 0.05, "before")
      assert(not pcall(function()
        require("spec_native").ctrlC()
        while true do end
      end))
      pool:schedule(print, 0.05, "after")
    ]])
  end)

  it("costs the script nothing of its own os.execute after a task that it ran #wine", function()
    local pool, execute = pools.saturated("callerRuns"), os.execute
    local function run() return os.execute, os.execute(), os.execute("exit 3") end
    assert.same({ run() }, { pool:submit(run):get() })
    assert.equal(execute, os.execute)
  end)

  it("is not what a task means by those words", function()
    local pool = pools.saturated("callerRuns")
    expect.fails("failed", pool:submit(error, "interrupted!"))
  end)

  it("reaches the script while a task is in os.execute #posix", function()
    local outcome = process.run [[
      Executors.newSingleThreadExecutor():submit(os.execute, "kill -INT $PPID; sleep 3600")
      Executors.sleep(3600)
    ]]
    assert.equal(1, outcome.status)
    expect.contains(outcome.err, "interrupted!")
  end)

  it("at a terminal stops a task's command, even once the script has ended #linux", function()
    local pid
    process.runAtTerminal([[
      local pool = Executors.newSingleThreadExecutor()
      pool:execute(function()
        while not pool:isShutdown() do Executors.sleep(0.001) end
        os.execute("echo $$; exec sleep 3600")
      end)
    ]], function(screen, keyboard)
      repeat pid = tonumber(screen:read("l")) until pid
      keyboard:write("\3")
    end)
    expect.eventually(false, proc.isAlive, pid)
  end)
end)

describe("the end of a script that has waited a second", function()
  local WAITING = [[
    local options = { threadFactory = { name = "two\nlines" } }
    local pool = Executors.newFixedThreadPool(1, options)
    Executors.newFixedThreadPool(1):submit(tasks.nothing):get()
    pool:execute(function() return io.read() end)
    pool:execute(tasks.nothing)
    pool:execute(tasks.nothing)
  ]]

  it("says in one line what it is waiting for, at a terminal #linux", function()
    local notice
    local outcome = process.runAtTerminal(WAITING, function(screen, keyboard)
      notice = screen:read("l")
      keyboard:write("\n")
    end)
    assert.equal("executors: the script has ended, and is waiting for 1 running and 2 queued " ..
      "tasks of 'two?lines'\r", notice)
    assert.same({ 0, "\n" }, { outcome.status, outcome.out })
  end)

  it("says nothing elsewhere #slow", function()
    expectOutput("", "Executors.newFixedThreadPool(1):execute(Executors.sleep, 1.2)")
  end)

  it("says nothing before that #linux", function()
    local outcome = process.runAtTerminal "Executors.newFixedThreadPool(1):execute(print, 'done')"
    assert.same({ 0, "done\n" }, { outcome.status, outcome.out })
  end)
end)

describe("a program that a task starts #posix", function()
  it("takes SIGTERM", function()
    local pool, command = pools.single(), "kill -TERM $$; exit 0"
    local function viaPopen() return io.popen(command):close() end
    assert.same({ nil, "signal", 15 }, { pool:submit(os.execute, command):get() })
    assert.same({ nil, "signal", 15 }, { pool:submit(viaPopen):get() })
  end)
end)

describe("print", function()
  it("writes whole lines from many workers", function()
    local out = process.output [[
      local pool <close> = Executors.newFixedThreadPool(4)
      for id = 1, 4 do
        pool:execute(function()
          for _ = 1, 1000 do print(id, id, id, id) end
        end)
      end
    ]]
    local rest, lines = out:gsub("(%d)\t%1\t%1\t%1\n", "")
    assert.same({ "", 4000 }, { rest, lines })
  end)

  it("formats on a worker as it does anywhere", function()
    expectOutput("nil\t1.0\ta\0b\tobject\n\n", [[
      Executors.newSingleThreadExecutor():execute(function()
        print(nil, 1.0, "a\0b", setmetatable({}, { __tostring = function() return "object" end }))
        print()
      end)
    ]])
  end)
end)

describe("the process #stock #linux #hardware", function()
  it("keeps its memory flat over 1,000 pools", function()
    local growth = process.output [[
      local function cycle(times)
        for _ = 1, times do
          local pool <close> = Executors.newFixedThreadPool(2)
          pool:submit(string.rep, "x", 10000)
          pool:submit(tasks.identity, { 1, 2, 3 }):get()
        end
        collectgarbage()
        return require("spec.support.proc").status("VmRSS")
      end
      local warm = cycle(200)
      print(cycle(1000) - warm)
    ]]
    assert.is_true(tonumber(growth) < 4096, growth .. " KiB")
  end)

  it("collects large results that only dropped futures hold", function()
    local peak = process.output [[
      local pool <close> = Executors.newFixedThreadPool(1)
      for _ = 1, 500 do pool:submit(string.rep, ("x"):rep(1024), 1024):wait() end
      print(require("spec.support.proc").status("VmHWM"))
    ]]
    assert.is_true(tonumber(peak) < 100 * 1024, peak .. " KiB")
  end)
end)
