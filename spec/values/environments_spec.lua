-- Functions with an _ENV of their own, as every function in a busted spec has.

local Executors = require "executors"
local expect = require "spec.support.expect"
local modules = require "spec.support.modules"
local pools = require "spec.support.pools"

local function withLimit()
  return pools.single { threadFactory = { init = load "LIMIT = 5" } }
end

local function run(fn, ...) return withLimit():submit(fn, ...):get() end

local function compile(source, environment)
  return assert(load(source, "=own", "t", environment))
end

local UNRELATED = coroutine.create(print)

describe("a function's own environment", function()
  it("costs only the names that the function and its nested functions use", function()
    local environment = { a = 1, b = 2, unrelated = UNRELATED, large = ("x"):rep(1000) }
    local fn = compile("return a + (function() return b end)()", environment)
    assert.equal(3, run(fn))
    assert.is_true(Executors.explain(fn).bytes < 100)
  end)

  it("does so with long names, and with more constants than an instruction can name", function()
    local long, constants = ("n"):rep(60), {}
    for i = 1, 300 do constants[i] = ("'c%d'"):format(i) end
    local source = ("local t = { %s }; written = #t + late; return written, %s")
      :format(table.concat(constants, ", "), long)
    assert.same({ 301, 2 },
      { run(compile(source, { late = 1, [long] = 2, unrelated = UNRELATED })) })
  end)

  it("is shared by the functions that have it", function()
    local environment = { unrelated = UNRELATED }
    compile("count = 1; function bump() count = count + 1 end", environment)()
    assert.equal(2, run(compile("bump(); return count", environment)))
  end)

  it("crosses in part although a global that stays behind holds all of it", function()
    local environment = setmetatable({ a = 1, unrelated = UNRELATED }, { __index = _G })
    local _ <close> = modules.override(_G, "HOLDER", { environment })
    assert.equal(1, run(compile("return a or HOLDER", environment)))
  end)

  it("crosses whole if a local holds it, though the code looks like one access", function()
    for _, use in ipairs { 'env["on" .. name] = true', "local _ = env[name]", "env.x = 1" } do
      local source = "local name = ... local env = _ENV; " .. use .. "; return env.limit"
      assert.equal(42, run(compile(source, { limit = 42 }), "Click"))
    end
  end)

  it("crosses whole if it is used as a value, or sent as well", function()
    assert.equal(2, run(compile("return _ENV[...]", { a = 1, b = 2 }), "b"))
    local environment = { a = 1, b = 2 }
    assert.same({ 7, 2 },
      { run(compile("a = 7; return (...).a, (...).b", environment), environment) })
  end)

  it("falls back on the worker's globals, through any chain of tables", function()
    local _ <close> = modules.override(_G, "LIMIT", UNRELATED)
    local base = setmetatable({ a = 1, unrelated = UNRELATED }, { __index = _G })
    local fn = compile("own = 2; return a + own + LIMIT, _G.own",
      setmetatable({}, { __index = base }))
    assert.same({ 8 }, { run(fn) })
  end)

  it("falls back on them through a function too, but not for what that function has", function()
    local _ <close> = modules.override(_G, "LIMIT", 1)
    local _ <close> = modules.override(_G, "hidden", 3)
    local own = { hidden = 3, type = tostring, unrelated = UNRELATED }
    local environment = setmetatable({}, { __index = function(_, k) return own[k] or _G[k] end })
    assert.same({ 5, 3, "1" },
      { run(compile("return LIMIT, hidden, type(1), missing", environment)) })
    assert.same({ 1, 3 }, { _G.LIMIT, _G.hidden })
  end)

  it("stays closed", function()
    local allowed = { tostring = true }
    for _, environment in ipairs {
      { tostring = tostring },
      setmetatable({}, { __index = { tostring = tostring } }),
      setmetatable({}, { __index = function(_, k) return allowed[k] and _G[k] or nil end }),
    } do
      assert.same({ "1" }, { run(compile("return tostring(1), io, LIMIT, _G", environment)) })
    end
  end)

  it("stays closed to the names that it keeps out", function()
    local function allButOs(_, k) return k ~= "os" and _G[k] or nil end
    assert.same({ 5 },
      { run(compile("return LIMIT, os", setmetatable({}, { __index = allButOs }))) })
  end)

  it("leaves no trace in an __index that keeps its answers", function()
    local answers = {}
    local environment = setmetatable({}, { __index = function(_, k)
      answers[k] = answers[k] or _G[k]
      return answers[k]
    end })
    assert.is_nil(run(compile("return missing", environment)))
    assert.is_nil(environment.missing)
  end)

  it("keeps the writes of an environment with a store of its own out of the globals", function()
    local store, pool = { unrelated = UNRELATED }, withLimit()
    local environment = setmetatable({}, { __index = function(_, k) return store[k] or _G[k] end,
      __newindex = function(_, k, v) store[k] = v end })
    local set, get = compile("n = (n or 0) + LIMIT", environment), compile("return n", environment)
    for _ = 1, 2 do assert.equal(5, pool:submit(function() set() return get() end):get()) end
    assert.same({ unrelated = UNRELATED }, store)
  end)

  it("is whole for a __newindex function that may use all of it", function()
    local environment = setmetatable({ order = {} }, { __newindex = function(t, k, v)
      table.insert(t.order, k)
      rawset(t, k, v)
    end })
    assert.equal(1, run(compile("x = 1; return x", environment)))
  end)

  it("raises for the names that it raised for", function()
    local strict = setmetatable({ a = 1 }, { __index = function(_, k) error("no " .. k, 0) end })
    local fn = compile("return ... and missing or a", strict)
    assert.equal(1, run(fn, false))
    assert.equal("no missing", expect.fails("failed", withLimit():submit(fn, true)).cause)
  end)

  it("treats writes as it did at home", function()
    local store = { unrelated = UNRELATED }
    local function guard(_, k) error("read-only " .. k, 0) end
    local function global(_, k) return _G[k] end
    assert.equal(1, run(compile("x = 1; return x",
      setmetatable({}, { __index = store, __newindex = store }))))
    assert.equal(1, run(compile("x = 1; return _G.x",
      setmetatable({}, { __index = _G, __newindex = _G }))))
    assert.equal(1, run(compile("x = 1; return _G.x",
      setmetatable({}, { __index = global, __newindex = function(_, k, v) _G[k] = v end }))))
    for _, index in ipairs { _G, global } do
      local fn = compile("x = 1", setmetatable({}, { __index = index, __newindex = guard }))
      assert.equal("read-only x", expect.fails("failed", withLimit():submit(fn)).cause)
    end
  end)

  it("keeps a metatable that the task fills", function()
    local metatable = {}
    local rule = compile("return price", setmetatable({}, metatable))
    assert.equal(50, run(function()
      metatable.__index = { price = 50 }
      return rule()
    end))
  end)

  it("names a used value that cannot cross", function()
    local pool, fn = pools.single(), compile("return thread", { thread = UNRELATED })
    assert.equal("upvalue '_ENV'.thread", expect.raises("transfer", pool.submit, pool, fn).path)
  end)
end)

describe("a task in a busted spec", function()
  -- luacheck: globals LIMIT SHARED REMEMBERED BYSTANDER
  BYSTANDER = UNRELATED

  it("reads and writes its worker's globals", function()
    local pool = pools.single { threadFactory = { init = function() LIMIT = 5 end } }
    pool:execute(function() REMEMBERED = math.abs(-LIMIT) end)
    assert.equal(5, pool:submit(function() return _G.REMEMBERED end):get())
  end)

  it("sees the spec's own globals, also in its forks", function()
    SHARED = { n = 2 }
    local pool = pools.stealing(1, { threadFactory = { init = function() LIMIT = 5 end } })
    local function product() return SHARED.n * LIMIT end
    assert.equal(10, pool:submit(function() return Executors.fork(product):get() end):get())
  end)

  it("can use luassert", function()
    assert.is_true(run(function()
      local spied = spy.new(function() end)
      spied(1)
      assert.spy(spied).was_called_with(match.is_number())
      return assert(assert.same({ 1 }, { 1 }) and true)
    end))
    local err = expect.fails("failed", pools.single():submit(function() assert.equal(1, 2) end))
    expect.contains(err.message, "Expected objects to be equal")
  end)

  it("gets a class that comes home, whose methods use the spec's globals", function()
    local Class = { check = function(self) return assert.is_table(self) and math.pi end }
    Class.__index = Class
    local pi, back = run(function(x) return x:check(), x end, setmetatable({}, Class))
    assert.same({ math.pi, true }, { pi, getmetatable(back) == Class })
  end)
end)
