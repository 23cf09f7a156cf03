local process = require "spec.support.process"

local describe, it, assert = describe, it, assert

local MIB = 1024 -- in the KiB of collectgarbage and of /proc

describe("memory over a long run #slow", function()
  for _, mode in ipairs { "incremental", "generational" } do
    it("stays flat under the " .. mode .. " collector while futures come and go", function()
      local peak = process.output([[
        collectgarbage(arg[1])
        local pool, kept, peak = Executors.newSingleThreadExecutor(), {}, 0
        for i = 1, 4096 do kept[i] = ("x"):rep(1000) .. i end
        for i = 1, 1500000 do
          local future = pool:submit(math.abs, i)
          if i % 100 == 0 then peak = math.max(peak, future:get() and collectgarbage "count") end
        end
        print(peak)
      ]], { mode })
      assert(tonumber(peak) < 16 * MIB, peak)
    end)
  end

  for _, way in ipairs { "beforeExecute", "afterExecute", "currentTask" } do
    it("does not pile up the results of futures seen through " .. way .. " #linux", function()
      local peak = process.output([[
        local options = { threadFactory = { init = function() Page = ("x"):rep(1 << 20) end } }
        local asks = arg[1] == "currentTask"
        if not asks then options[ arg[1] ] = tasks.nothing end
        local pool = Executors.newSingleThreadExecutor(options)
        local function page() return Page, asks and Executors.currentTask():isDone() end
        for _ = 1, 600 do assert(#pool:submit(page):get() == 1 << 20) end
        print(require "spec.support.proc".status "VmHWM")
      ]], { way })
      assert(tonumber(peak) < 100 * MIB, peak)
    end)
  end

  it("does not pile up the threads of pools that were dropped #linux", function()
    local peak = process.output [[
      local proc, kept, peak = require "spec.support.proc", {}, 0
      for i = 1, 100000 do kept[i] = {} end
      for i = 1, 1000 do
        Executors.newSingleThreadExecutor():submit(tasks.nothing):get()
        if i % 100 == 0 then peak = math.max(peak, proc.status "Threads") end
      end
      print(peak)
    ]]
    assert(tonumber(peak) < 500, peak)
  end)

  it("does not pile up the threads of pools that a worker has dropped #linux", function()
    local peak = process.output [[
      local proc, peak = require "spec.support.proc", 0
      local pool = Executors.newSingleThreadExecutor { threadFactory = { init = function()
        Kept = {}
        for i = 1, 50000 do Kept[i] = {} end
      end } }
      for _ = 1, 1000 do
        local inner = Executors.newSingleThreadExecutor()
        pool:submit(function() return inner:submit(tasks.nothing):get() end):get()
        peak = math.max(peak, proc.status "Threads")
      end
      print(peak)
    ]]
    assert(tonumber(peak) < 200, peak)
  end)

  -- Each round leaves a MiB behind a dropped handle, in states that hardly allocate.
  for name, round in pairs {
    ["a queue that a worker filled"] = [[
      local queue = Executors.newBlockingQueue()
      pool:submit(function() queue:put(Page) end):get()]],
    ["a queue that a worker only held"] = [[
      local queue = Executors.newBlockingQueue()
      pool:submit(queue.size, queue):get()
      queue:put(Page)]],
    ["a queue of small values"] = [[
      local queue, piece = Executors.newBlockingQueue(), Page:sub(1, 2048)
      for _ = 1, 512 do queue:put(piece) end]],
    ["a future that a second state held"] = [[
      local future = other:submit(function() return Page end)
      pool:submit(future.wait, future):get()]],
    ["a buffer that a worker held"] = [[
      local buffer = Executors.newBuffer("u8", #Page)
      pool:submit(buffer.fill, buffer, 1):get()]],
    ["the state of a pool's worker"] = [[
      Executors.newSingleThreadExecutor():submit(function()
        Kept = ("0123456789abcdef"):rep(1 << 16)
      end):get()]],
  } do
    for _, mode in ipairs { "incremental", "generational" } do
      it(("does not pile up %s, under the %s collector #linux"):format(name, mode), function()
        local peak = process.output([[
          local mode = arg[1]
          local function init()
            collectgarbage(mode)
            Page, Kept = ("0123456789abcdef"):rep(1 << 16), {}
            for i = 1, 20000 do Kept[i] = {} end
          end
          init()
          local pool = Executors.newSingleThreadExecutor { threadFactory = { init = init } }
          local other = Executors.newSingleThreadExecutor { threadFactory = { init = init } }
          for _ = 1, 300 do ]] .. round .. [[ end
          print(require "spec.support.proc".status "VmHWM")
        ]], { mode })
        assert(tonumber(peak) < 100 * MIB, peak)
      end)
    end
  end

  for name, round in pairs {
    ["closed"] = "local co = waiter() coroutine.close(co)",
    ["resumed by something else"] = "coroutine.resume(waiter())",
    ["closed before its timeout"] = "coroutine.close(waiter(3600))",
  } do
    it("frees the wait of a coroutine that was " .. name .. " #linux", function()
      local growth = process.output([[
        local never = Executors.newScheduledThreadPool(1):schedule(print, math.huge)
        local function waiter(timeout)
          local co = coroutine.create(Executors.await)
          coroutine.resume(co, never, timeout)
          return co
        end
        local function residentAfter(rounds)
          for _ = 1, rounds do ]] .. round .. [[ end
          collectgarbage()
          return require "spec.support.proc".status "VmRSS"
        end
        local warm = residentAfter(10000)
        print(residentAfter(70000) - warm)
      ]])
      assert(tonumber(growth) < 2 * MIB, growth)
    end)
  end
end)

describe("futures that follow from one that stays pending #slow #linux", function()
  for name, round in pairs {
    ["a cancelled thenCombine"] = "later:thenCombine(done, print, pool):cancel()",
    ["a dropped allOf"] = "Executors.allOf { later, done }",
    ["a dropped anyOf of an anyOf"] = "Executors.anyOf { Executors.anyOf { later } }",
    ["a cancelled orTimeout"] = "later:orTimeout(3600):cancel()",
    ["a dropped delay"] = "Executors.delay(3600)",
  } do
    it("do not pile up: " .. name, function()
      local growth = process.output([[
        local proc, pool = require "spec.support.proc", Executors.newFixedThreadPool(1)
        local promise = Executors.newPromise()
        local later, done, before = promise:getFuture(), Executors.completedFuture(1), nil
        for i = 1, 200000 do
          ]] .. round .. [[

          before = i == 20000 and proc.status "VmRSS" or before
        end
        print(proc.status "VmRSS" - before, promise:complete())
      ]]):match("^%S+")
      assert(tonumber(growth) < 10 * MIB, growth)
    end)
  end
end)

describe("a value that holds its own holder is freed #slow #linux", function()
  for name, round in pairs {
    ["a promise"] = "local p = Executors.newPromise() p:complete { p, p:getFuture(), big }",
    ["a failed promise"] = "local p = Executors.newPromise() p:fail { p, big } " ..
      "assert(p:getFuture():exceptionNow().cause[1] == p)",
    ["a dropped promise"] = "local f = (function(p) p:complete(p, big) return p:getFuture() end)" ..
      "(Executors.newPromise()) collectgarbage() assert(f:get():getFuture() == f)",
    ["a queue"] = "local q = Executors.newBlockingQueue() q:put { q } q:put { q, big } " ..
      "assert(q:take()[1] == q)",
    ["a task"] = "local f = pool:submit(function() return Executors.currentTask(), big end) " ..
      "assert(f:get() == f)",
    ["a thread local"] = "local o = { big } " ..
      "o.own = Executors.newThreadLocal(function() return { o } end) o.own:get()",
    ["a thread local that a worker has used"] = "local o = { big } " ..
      "o.own = Executors.newThreadLocal(function() return { o } end) " ..
      "pool:submit(function() return #o.own:get() end):get()",
  } do
    it("in " .. name, function()
      local peak = process.output([[
        local pool = Executors.newSingleThreadExecutor()
        for i = 1, 400 do local big = ("x"):rep(1 << 20) .. i ]] .. round .. [[ end
        print(require "spec.support.proc".status "VmHWM")]])
      assert(tonumber(peak) < 150 * MIB, peak)
    end)
  end
end)

describe("a confined task that calls a function in a loop #slow #glibc #stock #threads", function()
  it("stays near its memoryLimit, whichever the function is and whatever it is given", function()
    local out = process.succeeded(process.runFile("spec/process/hoarder.lua", { "1" }))
    assert.matches("^%d%d%d+ functions stayed within the limit\n$", out)
  end)
end)
