-- A task sees the script's globals. The scripts are strings, since busted gives the functions of a
-- spec an environment of their own.

local Executors = require "executors"
local expect = require "spec.support.expect"
local modules = require "spec.support.modules"
local pools = require "spec.support.pools"
local process = require "spec.support.process"

local function script(source) return assert(load(source, "=script", "t", _G)) end
local function set(name, value) return modules.override(_G, name, value) end
local function run(fn, ...) return pools.single():submit(fn, ...):get() end

local readMode = script "return MODE"

describe("a global of the script", function()
  for _, kind in ipairs(pools.kinds) do
    it("has the value of each submit's moment in a " .. kind[1] .. " pool", function()
      local pool, futures = kind[2](), {}
      local _ <close> = set("MODE", nil)
      local values = { "dry", false, nil, 3, { "deep" }, nil, "dry" }
      for i = 1, 7 do
        _G.MODE = values[i]
        futures[i] = pool:submit(readMode)
      end
      for i = 1, 7 do assert.same(values[i], (futures[i]:get())) end
    end)
  end

  it("may be a function that reads other globals, a module or a class", function()
    local _ <close> = set("json", require "dkjson")
    local _ <close> = set("PREFIX", "> ")
    local _ <close> = set("show", script "return PREFIX .. json.encode(...)")
    local _ <close> = set("Point", script "local P = {} P.__index = P return P" ())
    local text, point = run(script "return show { 1 }, setmetatable({}, Point)")
    assert.equal("> [1]", text)
    assert.equal(_G.Point, getmetatable(point))
  end)

  it("is the same table as an upvalue or argument that was the same", function()
    local _ <close> = set("CONFIG", { 1 })
    assert.is_true(run(script "return CONFIG == ...", _G.CONFIG))
  end)

  it("arrives however the task names it", function()
    local _ <close> = set("MODE", "dry")
    for _, source in ipairs {
      "return _G.MODE", "return _G[...]", "return _ENV[...]", "return rawget(_G, 'MODE')",
      "local G = _G return G.MODE", "return load('return ' .. ...)()",
      "return coroutine.wrap(function() return MODE end)()",
    } do
      assert.equal("dry", run(script(source), "MODE"), source)
    end
    assert.equal("dry", run(load(string.dump(readMode, true))))
  end)

  it("arrives for a module's function that reads it", function()
    local files <close> = modules.open()
    local inner = files:load("inner", "return { mode = function() return MODE end }")
    local outer = files:load("outer", "local inner = require 'inner' return { mode = " ..
      "function() return inner.mode() end }")
    local _ <close> = set("MODE", "dry")
    for _, fn in ipairs { inner.mode, outer.mode, script "return require('outer').mode()" } do
      assert.equal("dry", run(fn))
    end
  end)

  it("arrives for a module that reads it while loading", function()
    local files <close> = modules.open()
    local _ <close> = set("CONFIG", { level = 3 })
    for _, read in ipairs {
      "CONFIG", "rawget(_G, 'CONFIG')", "coroutine.wrap(function() return CONFIG end)()",
    } do
      local source = ("local n = %s.level return { f = function() return n end }"):format(read)
      assert.equal(3, run(files:load("early", source).f))
    end
  end)

  it("may come from a metatable of the globals", function()
    assert.equal("3\t1\n", (process.output [[
      local pool <close> = Executors.newSingleThreadExecutor()
      setmetatable(_G, { __index = { TIMEOUT = 3 } })
      local timeout = pool:submit(function() return TIMEOUT end):get()
      setmetatable(_G, nil)
      require "pl"
      require "pl.strict"
      print(timeout, pool:submit(function() return tablex.size { 1 } end):get())]]))
  end)

  it("includes arg", function()
    assert.equal("first\t2\n", (process.output([[
      local pool <close> = Executors.newSingleThreadExecutor()
      print(pool:submit(function() return arg[1], #arg end):get())]], { "first", "second" })))
  end)

  it("arrives if it was set before the library was loaded, or behind a strict guard", function()
    local file <close> = process.tempFile([[
      MODE = "dry"
      require "pl.strict"
      local pool <close> = require("executors").newSingleThreadExecutor()
      print(pool:submit(function() return MODE end):get())]])
    assert.equal("dry\n", (process.succeeded(process.runFile(file.path))))
  end)

  it("is not copied for a task that does not name it", function()
    local _ <close> = set("HUGE", ("x"):rep(100000))
    assert.is_true(Executors.explain(readMode).bytes < 1000)
  end)

  it("that cannot cross is an error only where a task reads it", function()
    local _ <close> = set("LOG", coroutine.create(print))
    local task = script "if ... then return LOG end return 'spared'"
    assert.equal("spared", run(task, false))
    local message = select(2, pcall(run, task, true)).message
    expect.contains(message, "'LOG'")
    expect.contains(message, "newThreadLocal")
  end)
end)

describe("a global follows", function()
  local function first(list) return list[1] end
  local ways = {
    execute = function(pool)
      local queue = Executors.newBlockingQueue()
      pool:execute(function() queue:put(readMode()) end)
      return queue:take()
    end,
    map = function(pool) return first(pool:map(readMode, { 1, 2 })) end,
    imap = function(pool)
      local modes = {}
      for i, mode in pool:imap(readMode, ipairs { 1 }) do modes[i] = mode end
      return first(modes)
    end,
    parallelFor = function(pool) return pool:parallelFor(1, 9, readMode, { reduce = readMode }) end,
    invokeAll = function(pool) return first(pool:invokeAll { readMode }):get() end,
    invokeAny = function(pool) return pool:invokeAny { readMode } end,
    ["a scope"] = function(pool)
      local scope <close> = pool:scope()
      return scope:submit(readMode):get()
    end,
    ["a fork"] = function()
      return pools.stealing(2):submit(function() return Executors.fork(readMode):get() end):get()
    end,
    forkJoin = function()
      return pools.stealing(2, { checks = true }):submit(Executors.forkJoin, readMode, 1, 2):get()
    end,
    ["a task's own pool"] = function(pool)
      return pool:submit(function()
        local inner <close> = Executors.newSingleThreadExecutor()
        return inner:submit(readMode):get()
      end):get()
    end,
    ["a continuation"] = function(pool) return pool:submit(os.time):thenApply(readMode):get() end,
    ["a timer"] = function() return pools.scheduled(1):schedule(readMode, 0):get() end,
    ["every run of a periodic task"] = function()
      local queue = Executors.newBlockingQueue(1)
      pools.scheduled(2):scheduleAtFixedRate(function() queue:offer(readMode()) end, 0, 0.001)
      return queue:take() and queue:take() and queue:take()
    end,
    ["a thread local"] = function(pool)
      local mode = Executors.newThreadLocal(readMode)
      return pool:submit(mode.get, mode):get()
    end,
    ["a function in a queue"] = function(pool)
      local queue = Executors.newBlockingQueue()
      local future = pool:submit(function() return queue:take()() end)
      queue:put(readMode)
      return future:get()
    end,
  }
  for _, hook in ipairs { "beforeExecute", "afterExecute", "onError", "terminated", "init" } do
    ways[hook] = function()
      local queue = Executors.newBlockingQueue()
      local options = { onError = function() end, threadFactory = {} }
      local holder = hook == "init" and options.threadFactory or options
      holder[hook] = function() queue:put(readMode()) end
      local pool = pools.single(options)
      pool:execute(error, "for onError")
      pool:shutdown()
      return queue:take()
    end
  end

  for name, way in pairs(ways) do
    it(name, function()
      local _ <close> = set("MODE", "dry")
      assert.equal("dry", (way(pools.fixed(2))))
    end)
  end

  it("each item of a queue, over the value of the task that takes the item", function()
    local pool, queue = pools.single(), Executors.newBlockingQueue()
    local _ <close> = set("MODE", "the task's")
    local consumer = pool:submit(function() return readMode(), queue:take()() end)
    _G.MODE = "the item's"
    queue:put(readMode)
    assert.same({ "the task's", "the item's" }, { consumer:get() })
  end)

  it("an item that a task puts in a queue, and ends with the task that takes the item", function()
    local pool, queue = pools.single(), Executors.newBlockingQueue()
    local _ <close> = set("MODE", "dry")
    pool:submit(function() queue:put(readMode) end):get()
    _G.MODE = nil
    assert.equal("dry", pool:submit(function() return queue:take()() end):get())
    assert.is_nil(pool:submit(readMode):get())
  end)

  it("later tasks, after a thread local has brought it to a loading module", function()
    local files <close> = modules.open()
    local _ <close> = set("MODE", "first")
    local mode, pool = Executors.newThreadLocal(readMode), pools.single()
    files:load("holder", "return {}").mode = mode
    files:write("user", "return require('holder').mode:get()")
    local function task() return require "holder" and require "user" end
    assert.equal("first", (pool:submit(task):get()))
    _G.MODE = "second"
    assert.equal("second", pool:submit(readMode):get())
  end)

  it("each of the tasks that take turns in one state", function()
    local pool, gate = pools.stealing(1), Executors.newPromise()
    local _ <close> = set("MODE", "first")
    local waiting = pools.start(pool, function(started, future)
      started:countDown()
      return readMode(), future:get(), readMode()
    end, gate:getFuture())
    _G.MODE = "second"
    gate:complete(pool:submit(readMode):get())
    assert.same({ "first", "second", "first" }, { waiting:get() })
  end)
end)

describe("a worker's own global", function()
  it("stays if init has set it", function()
    local _ <close> = set("MODE", "the script's")
    local pool = pools.single { threadFactory = { init = script "MODE = 'the worker\\'s'" } }
    assert.equal("the worker's", pool:submit(readMode):get())
  end)

  it("stays if an earlier task has set it", function()
    local _ <close> = set("MODE", "the script's")
    local pool = pools.single()
    pool:submit(script "MODE = 'the worker\\'s'"):get()
    assert.equal("the worker's", pool:submit(readMode):get())
  end)

  it("is what a task gets that assigns the global", function()
    local _ <close> = set("COUNT", 10)
    local pool, count = pools.single(), script "COUNT = (COUNT or 0) + 1 return COUNT"
    assert.same({ 1, 2, 10 }, { pool:submit(count):get(), pool:submit(count):get(), _G.COUNT })
  end)
end)

describe("a pool", function()
  it("that is confined gets no global and no addition to a library", function()
    local _ <close> = set("MODE", "secret")
    local _ <close> = modules.override(string, "secret", "secret")
    local pool = pools.single { threadFactory = { confined = true, libs = { "string" } } }
    assert.is_nil(pool:submit(script "return MODE or string.secret or _G[...]", "MODE"):get())
  end)

  it("that is confined passes on no stub", function()
    local queue = Executors.newBlockingQueue()
    local mods = pools.single { threadFactory = { confined = true, libs = { "string" } } }
    mods:submit(script "string.upper = string.lower; (...):put { string }", queue):get()
    local taker = script "(...):take() return ('a'):upper()"
    assert.equal("A", pools.single():submit(taker, queue):get())
  end)

  it("gets no library that its libs leave out", function()
    local _ <close> = modules.override(os, "extra", true)
    local pool = pools.single { threadFactory = { libs = { "string" } } }
    assert.is_nil(pool:submit(script "return os"):get())
  end)
end)

describe("the script's default file", function()
  for name, use in pairs { output = "io.write 'row'", input = "return io.read()" } do
    it("for " .. name .. " makes a task's use of that file an error, while it is set", function()
      local file <close> = process.tempFile()
      local out = process.output(([[
        local pool <close> = Executors.newSingleThreadExecutor()
        local standard = io.%s()
        io.%s(arg[1])
        print(select(2, pcall(pool.invokeAny, pool, { function() %s end })))
        pool:submit(function() io.stdout:write "named;" end):get()
        io.%s(standard)
        pool:submit(function() io.write "restored" end):get()]]):format(name, name, use, name),
        { file.path })
      expect.contains(out, "io." .. name)
      expect.contains(out, "named;restored")
      assert.is_nil(out:find("^row"))
    end)
  end

  it("may be stderr", function()
    assert.same({ "", "row" }, { process.output [[
      io.output(io.stderr)
      Executors.newSingleThreadExecutor():submit(function() io.write "row" end):get()]] })
  end)
end)
