local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"

local MEBIBYTE = 1 << 20

local function modPool(kind)
  return pools[kind or "fixed"](1, { threadFactory = {
    confined = true, memoryLimit = 8 * MEBIBYTE, libs = { "package", "string", "coroutine" } } })
end

---As a mod's file would be: it has no upvalue from here.
local function mod(source)
  return assert(load("local E = require 'executors' " .. source, "=mod"))
end

describe("a confined pool's task", function()
  it("reaches no pool, host or file through the module", function()
    local pool = modPool()
    for _, source in ipairs {
      "E.newFixedThreadPool(1)", "E.newSingleThreadExecutor()", "E.newCachedThreadPool()",
      "E.newScheduledThreadPool(1)", "E.newSingleThreadScheduledExecutor()",
      "E.newWorkStealingPool()", "E.newThreadPoolExecutor { corePoolSize = 1 }",
      "E.submitToHost(print)", "E.startTrace()", "E.stopTrace('x')", "E.dump()",
      "E.currentPool():setMaximumPoolSize(99)", "E.currentPool():shutdown()",
      "E.currentPool():shutdownNow()", "E.currentPool():reload()",
      "E.currentPool():setRejectedExecutionHandler(print)",
    } do
      expect.contains(expect.fails("failed", pool:submit(mod(source))).message, "confined pool")
    end
  end)

  it("finds no library beyond its pool's", function()
    package.preload["confined.probe"] = function() return io end
    finally(function() package.preload["confined.probe"] = nil end)
    assert.equal("", modPool():submit(mod [[
      local found = (io or os or debug or dofile or loadfile or package.loadlib) and "global" or ""
      if load(string.dump(load "")) or not load "" then found = "bytecode" end
      for _, name in ipairs { "io", "os", "debug", "confined.probe" } do
        if pcall(require, name) then found = found .. name end
      end
      return found]]):get())
    expect.fails("transfer", modPool():submit(os.getenv, "HOME"))
  end)

  it("loads no C module #dynamic", function()
    assert.is_false((modPool():submit(mod "return (pcall(require, 'lfs'))"):get()))
  end)

  it("still loads Lua modules, forks, and awaits with a timeout", function()
    assert.same({ "table", 3, "timeout" }, { modPool("stealing"):submit(mod [[
      local promise, kind = E.newPromise(), nil
      coroutine.wrap(function()
        kind = select(2, pcall(E.await, promise:getFuture(), 0.001)).kind
      end)()
      E.run()
      return type(require "spec.support.vector"), E.fork(string.len, "abc"):get(), kind]]):get() })
  end)

  for name, source in pairs {
    ["one buffer"] = "E.newBuffer('u8', 9 << 20)",
    ["many buffers"] = "local all = {} for i = 1, 20 do all[i] = E.newBuffer('u8', 1 << 20) end",
    ["a buffer and a string"] = "local b = E.newBuffer('u8', 6 << 20) b[1] = #('x'):rep(3 << 20)",
    ["strings in a queue"] = "local q, s = E.newBlockingQueue(), ('x'):rep(1 << 20) " ..
      "for _ = 1, 20 do q:put(s) end",
    ["frozen tables"] = "local t, all = { ('x'):rep(1 << 20) }, {} " ..
      "for i = 1, 20 do all[i] = E.freeze(t) end",
    ["a frozen table that outgrows its original"] = "local t = {} " ..
      "for i = 1, 1e5 do t[i] = t[i - 9000] or ('x'):rep(99) .. i end " ..
      "E.freeze(t)",
    ["numbers in a queue"] = "local q = E.newBlockingQueue() for i = 1, 1e6 do q:put(i) end",
    ["buffers in a queue"] = "local q = E.newBlockingQueue() " ..
      "for _ = 1, 20 do q:put(E.newBuffer('u8', 1 << 20)) end",
    ["queued tasks"] = "local s = ('x'):rep(1 << 20) for _ = 1, 20 do E.fork(type, s) end",
    ["its forks' results"] = "local all = {} " ..
      "for i = 1, 20 do all[i] = E.fork(string.rep, 'x', 1 << 20) all[i]:wait() end " ..
      "for i = 1, 20 do all[i]:get() end",
    ["views"] = "local view = E.currentPool() while true do view = view:with { rate = 9 } end",
    ["the names of views"] = "local all, s = {}, ('x'):rep(1 << 20) " ..
      "for i = 1, 20 do all[i] = E.currentPool():with { name = s } end",
    ["code in a queue"] = "local q = E.newBlockingQueue() " ..
      "for i = 1, 20 do local f, err = load(('return %q'):format(('x'):rep(1 << 20) .. i)) " ..
      "q:put(f or error(err, 0)) end",
    ["promised values"] = "local all, s = {}, ('x'):rep(1 << 20) " ..
      "for i = 1, 20 do all[i] = E.completedFuture(s) end",
  } do
    it("has its memory limit count " .. name, function()
      local pool = modPool("stealing")
      local _, err = pcall(function() return pool:submit(mod(source)):get() end)
      expect.contains(tostring(err), "memoryLimit")
      assert.is_true(pool:awaitQuiescence())
      assert.equal("number", pool:submit(type, 1):get())
    end)
  end

  it("keeps no more of failures than its limit allows", function()
    local pool = modPool("stealing")
    for _, make in ipairs { "E.failedFuture(s)", "E.fork(error, s)" } do
      local ok, kept = pcall(function() return pool:submit(mod([[
        local all, s, kept = {}, ("x"):rep(1 << 20), 0
        for i = 1, 40 do all[i] = ]] .. make .. [[ all[i]:wait() end
        for i = 1, 40 do kept = kept + #all[i]:exceptionNow().message end
        return kept]])):get() end)
      -- A fork that meets the limit has its worker open a second state, with a limit of its own.
      assert.is_true(ok and kept < 16 * MEBIBYTE or not ok and kept.kind == "memoryLimit")
    end
  end)

  it("gets no more room from a new state, and leaves other tasks theirs", function()
    local pool, queue = modPool(), Executors.newBlockingQueue()
    local fill = mod "local q, s = ..., ('x'):rep(1 << 20) while true do q:put(s) end"
    for _ = 1, 10 do expect.fails("memoryLimit", pool:submit(fill, queue)) end
    assert.is_true(queue:size() > 4 and queue:size() <= 16)
    assert.equal(MEBIBYTE, pool:submit(mod "return #('x'):rep(1 << 20)"):get())
    queue:drainTo {}
    collectgarbage() -- on Lua 5.5 the drained strings still lie in the memory that the task took
    assert.is_true(pool:submit(mod "return (...):offer(('x'):rep(1 << 20))", queue):get())
  end)

  it("is never run by its submitter", function()
    local pool = modPool()
    expect.refuses("callerRuns", pool.setRejectedExecutionHandler, pool, "callerRuns")
    expect.refuses("callerRuns", pools.fixed, 1,
      { handler = "callerRuns", threadFactory = { confined = true } })
  end)

  it("is not charged for what it has dropped, or has returned to the host", function()
    local pool, kept = modPool(), {}
    for i = 1, 20 do
      kept[i] = pool:submit(mod [[
        local queue = E.newBlockingQueue()
        for _ = 1, 10 do queue:put(E.newBuffer("u8", 1 << 20)) queue:take() end
        return E.newBuffer("u8", 1 << 20), ("x"):rep(1 << 20)]])
    end
    for i = 1, 20 do assert.equal(MEBIBYTE, #kept[i]:get()) end
  end)

  it("has no such bounds without the option", function()
    local pool = pools.fixed(1, { threadFactory = { memoryLimit = MEBIBYTE } })
    assert.equal(9 * MEBIBYTE, pool:submit(mod "return #E.newBuffer('u8', 9 << 20)"):get())
  end)
end)

describe("a confined task's memory", function()
  local HOARD = [[
    local function hoard()
      Hoard = E.newBlockingQueue()
      for i = 1, 2000 do Hoard:put(("x"):rep(100000) .. i) end
      return "hoarded"
    end ]]

  it("is counted while its error is being described", function()
    local future = modPool():submit(mod(HOARD .. "error(setmetatable({}, { __tostring = hoard }))"))
    assert.not_equal("hoarded", expect.fails("failed", future).message)
  end)

  it("does not include the growth of a queue that the host has made", function()
    local queue = Executors.newBlockingQueue()
    for i = 1, 1 << 16 do queue:put(i) end
    local pool = pools.fixed(1, { threadFactory = { confined = true, memoryLimit = MEBIBYTE } })
    pool:submit(queue.put, queue, 0):get()
    assert.equal(1000, pool:submit(mod "return #('x'):rep(1000)"):get())
  end)
end)
