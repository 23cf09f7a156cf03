local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

local NAN = 0 / 0

---Checks that the call raises an ordinary error with all these words in it.
local function refusesWith(words, fn, ...)
  local message = expect.refuses(words[1], fn, ...)
  for _, word in ipairs(words) do expect.contains(message, word) end
end

describe("a pool's options", function()
  for _, case in ipairs {
    { { corePoolSize = -1 }, "corePoolSize" },
    { { corePoolSize = 1.5 }, "corePoolSize", "integer" },
    { { corePoolSize = "many" }, "corePoolSize" },
    { { corePoolSize = 0, maximumPoolSize = 0 }, "maximumPoolSize" },
    { { corePoolSize = 3, maximumPoolSize = 2 }, "corePoolSize", "maximumPoolSize" },
    { { corePoolsize = 1 }, "corePoolsize", "corePoolSize" },
    { { keepAliveTime = NAN }, "keepAliveTime" },
    { { keepAliveTime = "long" }, "keepAliveTime" },
    { { keepAliveTime = 1, unit = "seconds" }, "unit", "TimeUnit" },
    { { allowCoreThreadTimeOut = "yes" }, "allowCoreThreadTimeOut", "boolean" },
    { { workQueue = "linkd" }, "linkd", "linked", "array", "synchronous", "priority" },
    { { workQueue = "array" }, "capacity" },
    { { workQueue = { type = "array", capacity = 0 } }, "capacity" },
    { { workQueue = { type = "synchronous", capacity = 3 } }, "capacity" },
    { { workQueue = { type = "linked", size = 3 } }, "size", "capacity" },
    { { workQueue = { type = "linked", priority = print } }, "priority" },
    { { handler = "callerruns" }, "callerruns", "callerRuns", "discardOldest", "block" },
    { { handler = 3 }, "handler" },
    { { threadFactory = print }, "threadFactory", "table" },
    { { threadFactory = { nmae = "w" } }, "nmae", "name" },
    { { threadFactory = { name = {} } }, "name", "string" },
    { { threadFactory = { init = "setup" } }, "init", "function" },
    { { threadFactory = { stackSize = -1 } }, "stackSize" },
    { { threadFactory = { memoryLimit = 1000 } }, "memoryLimit" },
    { { threadFactory = { maxTasks = 0 } }, "maxTasks" },
    { { threadFactory = { libs = { "strings" } } }, "strings", "math" },
    { { threadFactory = { libs = "string" } }, "libs" },
    { { beforeExecute = true }, "beforeExecute", "function" },
    { { afterExecute = 1 }, "afterExecute", "function" },
    { { onError = "print" }, "onError", "function" },
    { { terminated = {} }, "terminated", "function" },
  } do
    local options, words = case[1], { table.unpack(case, 2) }
    it("are checked, with an error that says " .. table.concat(words, ", "), function()
      options.corePoolSize = options.corePoolSize or 1
      refusesWith(words, pools.new, options)
    end)
  end

  it("are required by newThreadPoolExecutor", function()
    expect.refuses("table", pools.new)
    expect.refuses("corePoolSize", pools.new, {})
  end)

  it("are checked by every factory", function()
    for _, kind in ipairs(pools.kinds) do
      expect.refuses("hadnler", kind[2], { hadnler = "abort" })
    end
    expect.refuses("hadnler", pools.single, { hadnler = "abort" })
    expect.refuses("hadnler", pools.singleScheduled, { hadnler = "abort" })
  end)

  it("are left as the caller wrote them", function()
    local options = { threadFactory = { name = "w" } }
    for _, kind in ipairs(pools.kinds) do kind[2](options) end
    assert.same({ threadFactory = { name = "w" } }, options)
  end)

  it("include a size that makes sense for the factory", function()
    for _, case in ipairs {
      { "fixed", 0 }, { "fixed", -1 }, { "fixed", 2.5 }, { "fixed", "two" }, { "scheduled", -1 },
      { "scheduled" }, { "stealing", 0 }, { "stealing", 32768 },
    } do
      local ok, message = pcall(pools[case[1]], case[2])
      assert.is_false(ok, case[1] .. " " .. tostring(case[2]))
      assert.is_string(message)
    end
  end)
end)

describe("a bad argument is named", function()
  it("where a function belongs", function()
    local pool = pools.scheduled(1)
    local future = pool:submit(tasks.nothing)
    for _, notCallable in ipairs { 42, "print", {} } do
      expect.refuses("function", pool.submit, pool, notCallable)
      expect.refuses("function", pool.execute, pool, notCallable)
      expect.refuses("function", pool.schedule, pool, notCallable, 1)
      expect.refuses("function", pool.map, pool, notCallable, { 1 })
      expect.refuses("function", pool.imap, pool, notCallable, ipairs { 1 })
      expect.refuses("function", pool.invokeAll, pool, { notCallable })
      expect.refuses("function", pool.invokeAny, pool, { notCallable })
      expect.refuses("function", future.thenApply, future, notCallable)
      expect.refuses("function", future.exceptionally, future, notCallable)
      expect.refuses("function", future.onComplete, future, notCallable)
    end
    expect.refuses("function", pool.submit, pool)
  end)

  it("where a duration belongs", function()
    local pool = pools.scheduled(1)
    local future, queue = pool:submit(tasks.nothing), Executors.newBlockingQueue()
    local latch = Executors.newCountDownLatch(0)
    for _, call in ipairs {
      function(...) future:get(...) end,
      function(...) future:wait(...) end,
      function(...) pool:awaitTermination(...) end,
      function(...) pool:setKeepAliveTime(...) end,
      function(...) pool:invokeAll({ tasks.nothing }, ...) end,
      function(...) pool:invokeAny({ tasks.nothing }, ...) end,
      function(...) latch:await(...) end,
      function(...) queue:poll(...) end,
      function(...) queue:offer(1, ...) end,
      function(...) Executors.asCompleted({ future }, ...) end,
      function(...) Executors.await(future, ...) end,
      Executors.sleep, Executors.poll, Executors.run,
    } do
      expect.refuses("NaN", call, NAN)
      expect.refuses("number", call, {})
      expect.refuses("TimeUnit", call, 1, "ms")
    end
    expect.refuses("NaN", pool.schedule, pool, tasks.nothing, NAN)
    expect.refuses("number", pool.schedule, pool, tasks.nothing)
    expect.refuses("NaN", pool.scheduleAtFixedRate, pool, tasks.nothing, 0, NAN)
  end)

  it("where a future belongs", function()
    local pool = pools.single()
    expect.refuses("Future", pool.remove, pool, {})
    expect.refuses("future", Executors.await, 1)
    for _, name in ipairs { "allOf", "anyOf", "asCompleted" } do
      expect.refuses("future", Executors[name], { pool:submit(tasks.nothing), pool })
    end
    expect.refuses("empty", Executors.anyOf, {})
  end)

  it("when a method is called with a dot or on another kind of object", function()
    local pool = pools.single()
    local future, atomic = pool:submit(tasks.nothing), Executors.newAtomic()
    expect.refuses("Pool", pool.submit, tasks.nothing)
    expect.refuses("Pool", pool.shutdown, future)
    expect.refuses("Future", future.get)
    expect.refuses("Future", future.get, atomic)
    expect.refuses("Atomic", atomic.get, io.stdout)
  end)

  it("in the options of a view, of map and of configure", function()
    local pool = pools.scheduled(1)
    refusesWith({ "timelimit", "timeLimit" }, pool.with, pool, { timelimit = 1 })
    refusesWith({ "drop", "catchUp", "skip" }, pool.with, pool, { missedRuns = "drop" })
    for name, value in pairs { timeLimit = NAN, priority = "high", window = 0, name = {} } do
      expect.refuses(name, pool.with, pool, { [name] = value })
    end
    refusesWith({ "chunksize", "chunkSize" }, pool.map, pool, print, {}, { chunksize = 1 })
    for name, value in pairs { chunkSize = 0, progress = "bar", timeout = NAN } do
      expect.refuses(name, pool.map, pool, tasks.nothing, { 1 }, { [name] = value })
    end
    expect.refuses("list", pool.map, pool, tasks.nothing, 7)
    refusesWith({ "capacity", "queueCapacity" }, pool.configure, pool, { capacity = 1 })
    refusesWith({ "ignore", "abort" }, pool.setRejectedExecutionHandler, pool, "ignore")
  end)

  it("in making and using shared objects", function()
    local atomic = Executors.newAtomic()
    expect.refuses("integer", Executors.newAtomic, 1.5)
    expect.refuses("integer", atomic.add, atomic, 0.5)
    expect.refuses("#1", Executors.newCountDownLatch, -1)
    expect.refuses("capacity", Executors.newBlockingQueue, 0)
    refusesWith({ "u16", "u8", "f64" }, Executors.newBuffer, "u16", 1)
    expect.refuses("length", Executors.newBuffer, "u8", -1)
    expect.refuses("length", Executors.newBuffer, "f64", math.maxinteger)
  end)

  it("in register", function()
    expect.refuses("string", Executors.register, {}, {})
    expect.refuses("table", Executors.register, "spec.Bad", 1)
    expect.refuses("decode", Executors.register, "spec.Bad", {}, { encode = print })
  end)
end)

describe("a call in the wrong place", function()
  it("is refused: fork outside a task", function()
    expect.refuses("task", Executors.fork, tasks.nothing)
  end)

  it("is refused: schedule on a pool that has no timers", function()
    expect.refuses("schedule", function() pools.single():schedule(tasks.nothing, 1) end)
  end)
end)

describe("a table with keys and no list part", function()
  local function callsWith(pool, list)
    return {
      allOf = function() return Executors.allOf(list):get() end,
      asCompleted = function() return Executors.asCompleted(list) end,
      map = function() return pool:map(print, list) end,
      invokeAll = function() return pool:with({}):invokeAll(list) end,
    }
  end

  it("is no list", function()
    local pool = pools.single()
    local future = pool:submit(type, 1)
    for _, keyed in ipairs { { a = future }, { [future] = 1 }, { [2] = future }, { n = 1 } } do
      local calls = callsWith(pool, keyed)
      function calls.anyOf() return Executors.anyOf(keyed) end
      function calls.invokeAny() return pool:invokeAny(keyed) end
      for _, call in pairs(calls) do expect.refuses("a table with keys and no list part", call) end
    end
  end)

  it("is an empty list if it says so by __len, or comes from table.pack", function()
    local sized = setmetatable({ items = {} }, { __len = function(self) return #self.items end })
    for _, empty in ipairs { {}, sized, table.pack() } do
      for name, call in pairs(callsWith(pools.single(), empty)) do assert(call(), name) end
    end
  end)
end)
