-- No error is dropped: each is raised, shown beside another, or reported, and only once.
local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

---A pool whose onError keeps the messages, and a function that returns those so far, sorted.
local function listening(make, size)
  local heard = Executors.newBlockingQueue()
  local function onError(err) heard:put(err.message) end
  local pool = (make or pools.fixed)(size or 2, { onError = onError })
  return pool, function()
    for _ = 1, 2 do -- a worker's state may still have handles
      collectgarbage()
      pool:awaitQuiescence()
    end
    local messages = {}
    heard:drainTo(messages)
    table.sort(messages)
    return messages
  end, heard
end

local function suppressedBy(err)
  local messages = {}
  for i, other in ipairs(err.suppressed or {}) do messages[i] = other.message end
  table.sort(messages)
  return messages
end

local function failsToClose(message)
  return setmetatable({}, { __close = function() error(message, 0) end })
end

local function waitsThenFailsToClose(started)
  local _ <close> = failsToClose("rollback")
  tasks.hold(started, Executors.newCountDownLatch(1))
end

describe("a failure that nobody reads", function()
  it("goes to onError once, with a future that has its name #realtime", function()
    local heard = Executors.newBlockingQueue()
    local pool = pools.single { onError = function(err, future)
      heard:put { err.cause.code, future:getName(), future:getState() }
    end }
    pool:with { name = "import" }:submit(error, { code = 7 }):wait()
    expect.eventually(1, function() return collectgarbage() and heard:size() end)
    assert.same({ 7, "import", "failed" }, heard:take())
    assert.is_true(pool:awaitQuiescence() and heard:size() == 0)
  end)

  it("has no second error if it is nil", function()
    assert.is_nil(expect.fails("failed", pools.single():submit(error)).suppressed)
  end)

  it("goes to onError after its pool has ended #realtime #threads", function()
    local pool, _, heard = listening()
    local futures = { pool:submit(tasks.raise, "a") } -- luacheck: ignore 241
    futures[2] = pool:submit(tasks.raise, "a")
    pool:close()
    futures[1], futures[2] = nil, nil
    expect.eventually(2, function()
      return collectgarbage() and Executors.poll() and heard:size()
    end)
  end)

  for name, source in pairs {
    ["when the script ends"] = "Kept = pool:submit(tasks.raise, 'lost')",
    ["at os.exit"] = "Kept = pool:submit(tasks.raise, 'lost') Kept:wait() os.exit(0)",
    ["at the end of a chain"] =
      "pool:submit(tasks.raise, 'lost'):thenApply(print):thenApply(print)",
    ["of two continuations"] = "local f = pool:submit(tasks.raise, 'lost') " ..
      "f:thenApply(print) f:thenApply(print)",
    ["that whenComplete has seen"] = "pool:submit(tasks.raise, 'lost'):whenComplete(type)",
    ["of a fork"] = "pool:submit(function() Executors.fork(tasks.raise, 'lost') end)",
    ["of a promise"] = "Executors.newPromise():fail('lost')",
    ["behind allOf's first"] = "local first = Executors.failedFuture('read') " ..
      "pcall(first.get, Executors.allOf { first, pool:submit(tasks.raise, 'lost') })",
    ["of a task that was cancelled meanwhile"] = [[
      local started, gate = Executors.newCountDownLatch(1), Executors.newCountDownLatch(1)
      local f = pool:submit(function() tasks.raise(tasks.hold(started, gate, "lost")) end)
      started:await() f:cancel() gate:countDown()]],
    ["that a cycle keeps"] = "local a, b = Executors.newBlockingQueue(), " ..
      "Executors.newBlockingQueue() a:put(b) b:put(a) a:put(pool:submit(tasks.raise, 'lost'))",
    ["of a simulation"] = "Executors.simulate(function() Executors.newFixedThreadPool(1, " ..
      "{ onError = function(err) io.stderr:write('error in hook: ', err.message, '\\n') end })" ..
      ":submit(tasks.raise, 'lost') end)",
  } do
    local tags = name:find("cycle") and " #stock" or name:find("meanwhile") and " #threads" or ""
    it("is printed once " .. name .. " #realtime" .. tags, function()
      local _, err = process.output("local pool = Executors.newFixedThreadPool(2) " .. source)
      assert.matches("^error in [^\n]*: lost\n", err)
      assert.equal(1, select(2, err:gsub("error in ", "")))
    end)
  end

  it("is not reported if it was read or taken over, lost a race, or is a cancellation", function()
    local pool, reported = listening()
    do
      local function failed() return pool:submit(tasks.raise, "no") end
      local function done() local future = failed() return future:wait() and future end
      pcall(Executors.completedFuture().get, done())
      local read = done()
      pcall(read.getNow, read)
      done():exceptionNow()
      failed():exceptionally(type):get()
      failed():handle(type):get()
      read = failed():thenApply(print)
      pcall(read.get, read)
      Executors.anyOf { Executors.completedFuture(), failed(), failed():thenApply(print) }:get()
      pool:invokeAny { function() error("no") end, tasks.nothing }
      pcall(pool.map, pool, error, { "no" })
      pools.start(pool, tasks.spin):cancel(true)
      pool:submit(tasks.nothing):get()
    end
    assert.same({}, reported())
  end)
end)

describe("an error's `suppressed`", function()
  it("has the error that a __close handler has replaced, and tostring shows it", function()
    local err = expect.fails("failed", pools.single():submit(function()
      local _ <close> = failsToClose("outer")
      local _ <close> = failsToClose("inner")
      error("root", 0)
    end))
    assert.same({ "outer", { "inner", "root" } }, { err.message, suppressedBy(err) })
    expect.contains(tostring(err), "\nsuppressed: root\n\tworker stack traceback:")
  end)

  it("survives a task that passes the error on", function()
    local pool = pools.stealing(1)
    local err = expect.fails("failed", pool:submit(function()
      Executors.fork(function()
        local _ <close> = failsToClose("second")
        error("first", 0)
      end):get()
    end))
    assert.same({ "second", { "first" } }, { err.message, suppressedBy(err) })
  end)

  for place, run in pairs {
    directly = waitsThenFailsToClose,
    ["in a pcall"] = function(started) pcall(waitsThenFailsToClose, started) end,
    ["in a coroutine"] = function(started) coroutine.wrap(waitsThenFailsToClose)(started) end,
  } do
    it("has the error of cleanup " .. place .. " after shutdownNow", function()
      local pool = pools.single()
      local future = pools.start(pool, run)
      pool:shutdownNow()
      assert.same({ "rollback" }, suppressedBy(expect.fails("interrupted", future)))
    end)

    it("leaves to onError the error of cleanup " .. place .. " after cancel", function()
      local pool, reported = listening()
      pools.start(pool, run):cancel(true)
      assert.same({ "rollback" }, reported())
    end)
  end

  it("has the errors of the tasks that a scope has stopped", function()
    local pool, reported = listening()
    local err = expect.raises("failed", function()
      local scope <close> = pool:scope()
      pools.start(scope, waitsThenFailsToClose)
      scope:submit(tasks.raise, "root")
    end)
    assert.same({ "root", { "rollback" }, {} }, { err.message, suppressedBy(err), reported() })
  end)

  it("has a scope's root cause beside the block's error, unless that is the user's own", function()
    local pool, reported = listening()
    local function failTwice(raise)
      local scope <close> = pool:scope()
      scope:submit(tasks.raise, "root"):wait()
      raise()
    end
    local err = expect.raises("timeout", failTwice, function()
      Executors.newPromise():getFuture():get(0)
    end)
    assert.same({ { "root" }, {} }, { suppressedBy(err), reported() })
    expect.refuses("own", failTwice, function() error("own") end)
    assert.same({ "root" }, reported())
  end)

  it("has the errors of a bulk call's other calls", function()
    local pool, reported = listening()
    local started = Executors.newCountDownLatch(1)
    local err = expect.raises("failed", pool.map, pool, function(i)
      if i == 2 then waitsThenFailsToClose(started) end
      tasks.raise(tasks.after(started, "root"))
    end, { 1, 2 }, { chunkSize = 1 })
    assert.same({ "root", { "rollback" } }, { err.message, suppressedBy(err) })

    err = expect.raises("failed", pool.invokeAny, pool,
      { function() error("same", 0) end, function() error("same", 0) end })
    assert.same({ { "same" }, {} }, { suppressedBy(err), reported() })
  end)

  it("has the last error of a task that is stopped between two attempts", function()
    local pool, reported = listening()
    local view = pool:with { retry = { attempts = 3, delay = 3600 } }
    local task = view:submit(tasks.raise, "wrong password")
    expect.eventually(1, pool.getCompletedTaskCount, pool)
    assert.same({ "wrong password" }, suppressedBy(expect.fails("timeLimit", task:orTimeout(0))))
    assert.same({ "wrong password" }, suppressedBy(expect.fails("cancelled", task)))

    local runs = Executors.newAtomic()
    pool:with { retry = { attempts = 2 } }:submit(function() assert(runs:add(1) == 2) end):get()
    assert.same({}, reported())
  end)

  it("is shown only in part if it is long", function()
    local pool, failing = pools.single(), {}
    for i = 1, 15 do failing[i] = function() error("no", 0) end end
    local err = expect.raises("failed", pool.invokeAny, pool, failing)
    assert.equal(14, #err.suppressed)
    assert.equal(10, select(2, tostring(err):gsub("\nsuppressed: ", "")))
    expect.contains(tostring(err), "and 4 more")
  end)
end)

describe("a cancellation", function()
  local function waiting(target)
    return target:submit(tasks.after, Executors.newCountDownLatch(1))
  end

  local function inScope(options, act)
    return function(pool)
      local future
      pcall(function()
        local scope <close> = pool:scope(options)
        future = waiting(scope)
        act(scope)
      end)
      return future
    end
  end

  for cause, cancel in pairs {
    ["a call to cancelAll"] = function(pool)
      local view = pool:with {}
      return waiting(view):thenApply(print), view:cancelAll(true)
    end,
    ["its orTimeout ran out"] = function(pool)
      local future = waiting(pool)
      return future, future:orTimeout(0):wait()
    end,
    ["its promise was dropped"] = function()
      return (function() return Executors.newPromise():getFuture() end)(), collectgarbage()
    end,
    ["another task of its scope failed"] = inScope({}, function(scope) scope:submit(error) end),
    ["its scope timed out"] = inScope({ timeout = 0.01 }, tasks.nothing),
    ["an error left the block"] = inScope({}, error),
    ["its bulk call ended or timed out"] = function(pool)
      return pool:invokeAll({ function() Executors.sleep(3600) end }, 0.01)[1]
    end,
  } do
    it("says that " .. cause, function()
      expect.contains(expect.fails("cancelled", (cancel(pools.fixed(2)))).message, cause)
    end)
  end
end)

describe("a report", function()
  it("takes no room in the queue, and is not counted #realtime #threads", function()
    local heard = Executors.newBlockingQueue()
    local pool = pools.new { corePoolSize = 1, workQueue = { capacity = 2 },
      onError = function(err) heard:put(err.message) end }
    local failed = {}
    for i = 1, 3 do
      failed[i] = pool:submit(tasks.raise, "unread")
      failed[i]:wait()
    end
    local gate = pools.occupy(pool)
    for i = 1, 3 do failed[i] = nil end
    collectgarbage()
    pool:execute(tasks.nothing)
    pool:execute(tasks.nothing)
    assert.equal(2, pool:getQueueSize())
    gate:countDown()
    expect.delivers({ "unread", "unread", "unread" }, heard)
    pool:awaitQuiescence()
    assert.equal(6, pool:getCompletedTaskCount())
  end)

  it("is printed at os.exit if it still waits for a worker #threads", function()
    local _, stderr = process.output [[
      local pool = Executors.newFixedThreadPool(1, { onError = print })
      Kept = pool:submit(tasks.raise, "unread")
      local started = Executors.newCountDownLatch(1)
      pool:execute(tasks.hold, started, Executors.newCountDownLatch(1))
      started:await()
      Kept = nil
      collectgarbage()
      os.exit(0)]]
    expect.contains(stderr, "unread")
  end)

  it("does not run `init` again for a pool that has ended #realtime #threads", function()
    local log = Executors.newBlockingQueue()
    local pool = pools.fixed(1, { onError = function(err) log:put(err.message) end,
      threadFactory = { init = function() log:put("init") end } })
    local kept = { pool:submit(tasks.raise, "unread") } -- luacheck: ignore 241
    pool:close()
    kept[1] = nil
    collectgarbage()
    expect.delivers({ "init", "unread" }, log)
  end)

  it("is printed if onError needs the host, and the script has ended", function()
    local _, stderr = process.output [[
      Kept = Executors.newFixedThreadPool(1, {
        onError = function(err) Executors.submitToHost(print, err.message) end,
      }):submit(tasks.raise, "unread")]]
    expect.contains(stderr, "unread")
  end)

  local RELAYING = [[
    local pool = Executors.newFixedThreadPool(1, { onError = function(err)
      Executors.submitToHost(print, err.message)
      Executors.submitToHost(print, "again")
    end })
    pool:execute(tasks.raise, "unread")
    pool:submit(tasks.nothing):get()
  ]]

  for _, ending in ipairs { "return", "os.exit(0)" } do
    it("is printed once if onError has left it to a host that does " .. ending, function()
      local stdout, stderr = process.output(RELAYING .. ending)
      assert.same({ "", 1 }, { stdout, select(2, stderr:gsub("unread", "")) })
    end)
  end

  it("is not printed if onError has left it to a host that polls", function()
    assert.same({ "unread\nagain\n", "" }, { process.output(RELAYING .. "Executors.poll()") })
  end)
end)

describe("anyOf", function()
  it("keeps quiet about a loser that is cancelled between its attempts", function()
    local pool, messages = listening(pools.fixed, 1)
    do
      local loser = pool:with { retry = { attempts = 2, delay = 3600 } }:submit(tasks.raise, "lost")
      Executors.anyOf { loser, pool:submit(tasks.nothing) }:get()
      loser:cancel(true)
    end
    assert.same({}, messages())
  end)

  it("does not excuse its own failure because a loser has the same #realtime", function()
    local pool, messages = listening()
    do
      local failing = pool:submit(tasks.raise, "shared")
      Executors.anyOf { failing:thenApply(print), failing:thenApply(print) }:wait()
    end
    assert.same({ "shared" }, messages())
  end)
end)
