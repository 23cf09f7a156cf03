-- What a module owns arrives as the receiver's own if that is the same value, and else as a copy.

local Executors = require "executors"
local expect = require "spec.support.expect"
local modules = require "spec.support.modules"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local function run(fn, ...) return pools.single():submit(fn, ...):get() end

local SQUARES = [[
  local Square = {}
  Square.__index = Square
  function Square:area() return self.side * self.side end
  return {
    new = function(side) return setmetatable({ side = side }, Square) end,
    is = function(value) return getmetatable(value) == Square end,
  }]]

local COUNTER = [[
  local count = 0
  return { add = function() count = count + 1 end, get = function() return count end }]]

describe("a module arrives complete", function()
  it("when its table has several names", function()
    local files <close> = modules.open()
    files:write("core", "return {}")
    local whole = files:load("whole", "local M = require 'core'; M.added = 1; return M")
    assert.same({ 1, whole }, { run(function() return whole.added, whole end) })
  end)

  it("with what a plug-in has added, and the plug-in's private values", function()
    local files <close> = modules.open()
    local host = files:load("host", "return {}")
    files:load("plugin", "local host, mark = require 'host', {}; function host.f() return mark end")
    assert.is_true(run(function(mark) return host.f() == mark end, host.f()))
  end)

  it("when it loads only through its parent", function()
    local files <close> = modules.open()
    files:write("child", "return { name = assert(package.loaded.parent).name .. '.child' }")
    local _ <close> = modules.override(package.loaded, "parent.child", nil)
    local _ <close> = modules.override(package.preload, "parent.child",
      function() return dofile(package.searchpath("child", package.path)) end)
    local child = files:load("parent", [[
      local M = { name = "parent" }
      package.loaded.parent = M
      M.child = require "parent.child"
      return M]]).child
    assert.equal("parent.child", run(function() return child.name end))
  end)

  it("when the script has given it a name of its own", function()
    local files <close> = modules.open()
    local real = files:load("real", "return { n = 1 }")
    local _ <close> = modules.override(package.loaded, "alias", real)
    assert.equal(real, run(tasks.identity, real))
  end)

  it("or not at all, if one of its names fails to load", function()
    local files <close> = modules.open()
    files:write("core", "return {}")
    local whole = files:load("whole", [[
      assert(require("executors").currentThreadName() == "main", "needs the main thread")
      return require "core"]])
    local err = expect.fails("transfer", pools.single():submit(tasks.identity, whole))
    expect.contains(err.message, "module 'whole' failed to load")
    expect.contains(err.message, "needs the main thread")
  end)

  it("or without a plug-in that fails to load, which a task that needs it is told of", function()
    local files <close> = modules.open()
    local host, pool = files:load("host", "return { n = 1 }"), pools.single()
    files:loadOnlyHere("plugin", "require('host').f = function() end")
    assert.equal(1, pool:submit(function() return host.n end):get())
    expect.contains(expect.fails("failed", pool:submit(function() return host.f() end)).message,
      "module 'plugin' failed to load")
  end)

  it("without a module that merely sets one of its fields at run time", function()
    local files <close> = modules.open()
    local events = files:load("events", "return {}")
    local logic = files:load("logic",
      "return { listen = function(e) e.handler = function() end end }")
    logic.listen(events)
    assert.is_nil(run(function() return events and package.loaded.logic end))
  end)
end)

describe("a module that is still loading", function()
  it("is copied, and goes by name once it has loaded", function()
    local files <close> = modules.open()
    local eager = files:load("eager", [[
      local M = {}
      package.loaded[...] = M
      function M.isOwn() return package.loaded.eager == M end
      local pool <close> = require("executors").newFixedThreadPool(1)
      M.wasOwn = pool:submit(M.isOwn):get()
      return M]])
    assert.same({ false, true }, { eager.wasOwn, run(eager.isOwn) })
  end)
end)

describe("a value that a module owns", function()
  it("keeps its identity there and back, wherever the module keeps it", function()
    local files <close> = modules.open()
    local M = files:load("owner", [[
      local Enum, Tag, Prototype = {}, { name = "tag" }, { greet = function() end }
      Enum.__index = Enum
      local hidden = { inner = { {} } }
      local function deep() return hidden.inner[1] end
      local M = { null = {}, RED = setmetatable({ rgb = { 255, 0, 0 } }, Enum), out = io.stdout,
        digit = require("lpeg").R "09" }
      function M.all()
        return M.null, M.RED, deep(), deep, Enum, M.digit, M.out, getmetatable(M.tagged()),
          getmetatable(M.derived()).__index
      end
      function M.tagged() return setmetatable({ 1 }, Tag) end
      function M.derived() return setmetatable({ 1 }, { __index = Prototype }) end
      return M]])
    local function compare(values, tagged, derived)
      for i, value in ipairs { M.all() } do assert(rawequal(value, values[i]), "value " .. i) end
      return values, tagged, derived
    end
    expect.identical({ M.all() }, (run(compare, { M.all() }, M.tagged(), M.derived())))
  end)

  it("may be a key, or lie under a key of any scalar type", function()
    local files <close> = modules.open()
    local M = files:load("keys", [[
      local names, flags = { [{}] = "red", [{}] = "green" }, { [true] = {}, [0.5] = {} }
      return { flag = function(key) return flags[key] end, find = function(wanted)
        for key, name in pairs(names) do if name == wanted then return key end end
      end }]])
    local function all() return { M.find "red", M.find "green", M.flag(true), M.flag(0.5) } end
    expect.identical(all(), run(all))
  end)

  it("is a copy if it is plain data", function()
    local files <close> = modules.open()
    local M = files:load("settings", "return { defaults = { level = 1 } }")
    assert.is_false(run(function(defaults) return defaults == M.defaults end, M.defaults))
  end)

  it("may be a class in a global", function()
    local files <close> = modules.open()
    local _ <close> = modules.override(_G, "Player", nil)
    files:load("player", [[
      Player = {}
      Player.__index = Player
      function Player:is() return getmetatable(self) == Player end]])
    local player = setmetatable({}, _G.Player)
    assert.is_true(run(player.is, player))
  end)

  it("may be a metatable that a C module keeps in the registry", function()
    for _, first in ipairs { "executors", "lpeg" } do
      local script <close> = process.tempFile([[
        require(arg[1])
        local lpeg, pool = require "lpeg", require("executors").newSingleThreadExecutor()
        local function isOwn(metatable) return metatable == getmetatable(require("lpeg").P(1)) end
        print(pool:submit(isOwn, getmetatable(lpeg.P(1))):get())]])
      assert.equal("true\n", (process.succeeded(process.runFile(script.path, { first }))))
    end
  end)

  it("stays the same class when either side adds, stubs or counts", function()
    local files <close> = modules.open()
    local squares = files:load("squares", SQUARES)
    local Square = getmetatable(squares.new(1))
    Square.added, Square.area, Square.count = tasks.nothing, function() return 0 end, 7
    collectgarbage()
    assert.same({ true, 0 },
      { run(function(s) return squares.is(s), s:area() end, squares.new(3)) })
    assert.is_true(squares.is(run(squares.new, 2)))
  end)

  it("stays the same class when its methods hold what differs from load to load", function()
    local files <close> = modules.open()
    local M = files:load("stamped", [[
      local stamp, Class = tostring({}), {}
      Class.__index = Class
      function Class.stamp() return stamp end
      return { Class = Class }]])
    assert.is_true(run(function(class) return class == M.Class end, M.Class))
  end)

  it("is a copy while it is an object whose contents differ, in either direction", function()
    local files <close> = modules.open()
    local M = files:load("logger", "return { default = setmetatable({ lines = {} }, {}) }")
    local pool = pools.single()
    local function inspect(logger) return logger == M.default, #logger.lines end
    for lines = 0, 2 do
      assert.same({ lines == 0, lines }, { pool:submit(inspect, M.default):get() })
      table.insert(M.default.lines, "line")
    end
    M.default.lines = {}
    assert.same({ true, 0 }, { pool:submit(inspect, M.default):get() })
    local function fill()
      table.insert(M.default.lines, "from the worker")
      return M.default
    end
    assert.same({ "from the worker" }, pool:submit(fill):get().lines)
    assert.same({ true, 0 }, { pool:submit(inspect, M.default):get() })
  end)

  it("may be a standard function that the program has replaced", function()
    local time = os.time
    local _ <close> = modules.override(os, "time", function() return 0 end)
    assert.is_true(run(function() return time() > 0 and os.time() == 0 end))
  end)
end)

describe("a field that the sender has replaced", function()
  local HOOKS = [[
    local function scaler(factor) return function(x) return factor * x end end
    local function lookUp(values) return function(key) return values[key] end end
    local RED, GREEN = {}, {}
    return { scaler = scaler, lookUp = lookUp, scale = scaler(1), find = lookUp { a = 1 },
      RED = RED, GREEN = GREEN, default = RED, pattern = require("lpeg").P "a" }]]

  it("names neither the new value nor hides the old, whatever was sent before", function()
    local files <close> = modules.open()
    local hooks, pool = files:load("hooks", HOOKS), pools.single()
    local old = hooks.scale
    assert.equal(21, pool:submit(old, 21):get())
    for _, new in ipairs { function(x) return 2 * x end, hooks.scaler(2) } do
      hooks.scale = new
      assert.equal(42, pool:submit(new, 21):get())
    end
    assert.same({ 42, 21 }, { pool:submit(function() return hooks.scale(21), old(21) end):get() })
  end)

  it("does not confuse sentinels", function()
    local files <close> = modules.open()
    local hooks = files:load("hooks", HOOKS)
    hooks.default = hooks.GREEN
    assert.is_true(run(function(colour) return colour == hooks.GREEN end, hooks.default))
    hooks.default = {}
    assert.is_false(run(function(colour) return colour == hooks.RED end, hooks.default))
  end)

  it("is refused if the new value cannot be copied", function()
    local files <close> = modules.open()
    local hooks, pool = files:load("hooks", HOOKS), pools.single()
    hooks.pattern, hooks.scale = require("lpeg").P "b", ("text"):gmatch(".")
    expect.raises("transfer", pool.submit, pool, tasks.identity, hooks.pattern)
    expect.raises("transfer", pool.submit, pool, hooks.scale)
  end)

  it("is found out by the receiver if that was before this library was loaded", function()
    local files <close> = modules.open()
    files:write("hooks", HOOKS)
    local script <close> = process.tempFile([[
      package.path = arg[1]
      local hooks, calls = require "hooks", 0
      hooks.scale, hooks.find = hooks.scaler(2), hooks.lookUp { a = 2 }
      function hooks.lookUp() calls = calls + 1 end
      local pool, count = require("executors").newSingleThreadExecutor(), hooks.lookUp
      for i = 1, 20 do
        calls = i
        assert(pool:submit(function() count() return calls end):get() == i + 1)
      end
      print(pool:submit(hooks.scale, 21):get(), pool:submit(hooks.find, "a"):get())]])
    assert.equal("42\t2\n", (process.succeeded(process.runFile(script.path, { package.path }))))
  end)

  it("may be the module itself, whose mock is then copied", function()
    local files <close> = modules.open()
    files:load("clock", "return { now = function() return 1 end }")
    local mock = { now = function() return 2 end }
    package.loaded.clock = mock
    assert.equal(2, run(function() return mock.now() end))
  end)

  it("leaves no trace once the module is back", function()
    local files <close> = modules.open()
    local real, pool = files:load("clock", "return { now = function() end }"), pools.single()
    local function isOwn(now) return now == require("clock").now end
    package.loaded.clock = {}
    for _ = 1, 3 do pool:submit(isOwn, real.now):get() end
    package.loaded.clock = real
    assert.is_true(pool:submit(isOwn, real.now):get())
  end)
end)

describe("another version of a module", function()
  for name, template in pairs {
    ["its code"] = "return { think = function() return %d end }",
    ["a helper"] = "local function f() return %d end return { think = function() return f() end }",
    ["a constant"] = "local n = %d return { think = function() return n end }",
    ["a table of constants"] = "local t = { n = %d } return { think = function() return t.n end }",
  } do
    it("that differs in " .. name .. " never runs in place of the sender's", function()
      local files <close> = modules.open()
      local old, pool = files:load("brain", template:format(1)).think, pools.single()
      local fresh = pools.single { threadFactory = { maxTasks = 1 } }
      for _ = 1, 3 do
        assert.same({ 1, 1 }, { pool:submit(old):get(), fresh:submit(old):get() })
      end
      files:write("brain", template:format(2))
      assert.equal(1, fresh:submit(old):get(), "the worker has the newer")
      local new = files:load("brain", template:format(2)).think
      assert.equal(2, pool:submit(new):get(), "the worker has the older")
      pool:reload()
      assert.same({ 1, 2 }, { pool:submit(old):get(), pool:submit(new):get() })
    end)
  end

  it("does not lend its class to an instance", function()
    local files <close> = modules.open()
    local pool, old = pools.single(), files:load("squares", SQUARES).new(3)
    local function area(square) return square:area() end
    assert.equal(9, pool:submit(area, old):get())
    local new = files:load("squares", (SQUARES:gsub("%*", "+"))).new(3)
    assert.same({ 6, 9 }, { pool:submit(area, new):get(), pool:submit(area, old):get() })
  end)
end)

describe("a module that the receiver cannot load", function()
  it("has its functions copied as they are now, with what they share", function()
    local files <close> = modules.open()
    local counter, pool = files:loadOnlyHere("counter", COUNTER), pools.single()
    local add, get = counter.add, counter.get
    for i = 1, 20 do
      add()
      assert.equal(i + 1, pool:submit(function() add() return get() end):get())
    end
  end)

  it("has them copied as they are at each submit, while the worker is still busy", function()
    local files <close> = modules.open()
    local counter, pool = files:loadOnlyHere("counter", "local padding = { " .. ("1,"):rep(1000) ..
      "}" .. COUNTER:gsub("return count", "return padding and count")), pools.single()
    local gate, futures = pools.occupy(pool), {}
    for i = 1, 30 do
      counter.add()
      futures[i] = pool:submit(counter.get)
    end
    gate:countDown()
    for i, future in ipairs(futures) do assert.equal(i, future:get()) end
  end)

  it("has its classes copied, which come home", function()
    local files <close> = modules.open()
    local squares = files:loadOnlyHere("squares", SQUARES)
    local is, new = squares.is, squares.new
    local isSquare, area, made = run(function(s) return is(s), s:area(), new(2) end, new(3))
    assert.same({ true, 9, true }, { isSquare, area, is(made) })
  end)

  it("leaves the values of other modules the receiver's own", function()
    local files <close> = modules.open()
    local json = require "dkjson"
    local M = files:loadOnlyHere("nulls", [[
      local null = require("dkjson").null
      return { get = function() return null end }]])
    assert.is_true(run(function(get) return get() == json.null end, M.get))
  end)

  it("says why, when a copy is impossible", function()
    local files <close> = modules.open()
    local M = files:loadOnlyHere("threads", [[
      local thread = coroutine.create(print)
      return { get = function() return thread end, digit = require("lpeg").R "09" }]])
    local err = expect.fails("transfer", pools.single():submit(tasks.identity, M.get))
    assert.equal("argument #1 upvalue 'thread'", err.path)
    expect.contains(err.message, "module 'threads' failed to load")
    err = expect.fails("transfer", pools.single():submit(tasks.identity, M.digit))
    assert.equal("threads.digit", err.path)
    expect.contains(err.message, "newThreadLocal")
  end)

  it("does not cost a task the text of its error", function()
    local future = pools.single():submit(function()
      package.loaded.onlyThere = {}
      error(setmetatable({ module = package.loaded.onlyThere },
        { __tostring = function() return "disk full" end }))
    end)
    local err = expect.fails("failed", future)
    assert.same({ "disk full", "disk full" }, { err.message, err.cause })
    expect.contains(err.traceback, "ownership_spec")
  end)
end)

describe("a module's private state", function()
  it("need not be able to cross, nor be small", function()
    local files <close> = modules.open()
    local M = files:load("private", [[
      local thread, big = coroutine.create(print), {}
      for i = 1, 30000 do big[i] = { i } end
      return { get = function(i) return thread and big[i][1] end }]])
    local pool = pools.single()
    for i = 1, 20 do assert.equal(i, pool:submit(M.get, i):get()) end
    assert.is_true(Executors.explain(M.get, 1).bytes < 100)
  end)

  it("has the entries that its weak tables hold for an instance, there and back", function()
    local files <close> = modules.open()
    local M = files:load("accounts", [[
      local private = setmetatable({}, { __mode = "k" })
      local function open(balance, log)
        local account = {}
        private[account] = { balance = balance, log = log }
        return account
      end
      return { open = open, balance = function(account) return private[account].balance end }]])
    local bystander = M.open(0, coroutine.create(print))
    assert.equal(5, run(M.balance, M.open(5)))
    assert.equal(7, M.balance(run(M.open, 7)))
    assert.equal("table", run(type, bystander), "the task has nothing of that module")
    local pool = pools.single()
    expect.contains(expect.raises("transfer", pool.submit, pool, M.balance, bystander).path, ".log")
  end)
end)

describe("a module's hidden function", function()
  local APP = [[
    local config, jobs = nil, require("executors").newBlockingQueue()
    local function helper() return config.n + jobs:size() end
    local function task() return helper(), package.loaded.app ~= nil end
    return { task = function() return task end, setUp = function(n)
      config = { n = n }
      jobs:put(true)
    end, run = function(pool) return pool:submit(function() return task() end) end }]]

  it("runs on the sender's variables, and the worker need not load the module", function()
    local files <close> = modules.open()
    local app, pool = files:load("app", APP), pools.single()
    for i = 1, 3 do
      app.setUp(10 * i)
      assert.same({ 11 * i, false }, { pool:submit(app.task()):get() })
      assert.same({ 11 * i, false }, { app.run(pool):get() })
      assert.same({ 11 * i }, pool:map(app.task(), { 1 }))
    end
    assert.is_false(pool:submit(function() return package.loaded.app ~= nil end):get())
  end)

  it("is the worker's own as an argument only while its variables are the same", function()
    local files <close> = modules.open()
    local M = files:load("hidden", [[
      local n = 0
      local function get() return n end
      return { getter = function() return get end, set = function(to) n = to end }]])
    local pool = pools.single()
    local function call(get) return get(), get == M.getter() end
    for _, n in ipairs { 0, 0, 1, 2, 0 } do
      M.set(n)
      assert.same({ n, n == 0 }, { pool:submit(call, M.getter()):get() })
    end
  end)
end)

describe("package.loaded", function()
  it("may have a metatable of the program's own", function()
    assert.equal("true\ttrue\n", (process.output [[
      setmetatable(package.loaded, {})
      local pool = Executors.newSingleThreadExecutor()
      local function isOwn(null) return null == require("dkjson").null end
      pool:submit(isOwn, {}):get()
      local first = pool:submit(isOwn, require("dkjson").null):get()
      package.loaded.dkjson = nil
      print(first, pool:submit(isOwn, require("dkjson").null):get())
    ]]))
  end)

  it("can be sent", function()
    assert.equal("true\n", (process.output [[
      local function hasOwnModules(loaded) return loaded.string == string end
      print(Executors.newSingleThreadExecutor():submit(hasOwnModules, package.loaded):get())
    ]]))
  end)
end)
