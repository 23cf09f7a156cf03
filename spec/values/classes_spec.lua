-- A script's own classes, which are copied and come home; and weak tables.

local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

local function run(fn, ...) return pools.single():submit(fn, ...):get() end

local function newClass()
  local Class = {}
  Class.__index = Class
  function Class.new(n) return setmetatable({ n = n }, Class) end
  return Class
end

local function count(entries)
  local total = 0
  for _ in pairs(entries) do total = total + 1 end
  return total
end

describe("a script's class", function()
  for _, kind in ipairs(pools.kinds) do
    it("comes home from a " .. kind[1] .. " pool as the original", function()
      local Class, pool = newClass(), kind[2]()
      assert.equal(Class, getmetatable(pool:submit(Class.new, 1):get()))
      for _, instance in ipairs(pool:map(Class.new, { 1, 2, 3 })) do
        assert.equal(Class, getmetatable(instance))
      end
    end)
  end

  it("comes home through queues, continuations and errors", function()
    local Class, pool, queue = newClass(), pools.fixed(2), Executors.newBlockingQueue()
    pool:execute(tasks.put, queue, Class.new(1))
    assert.equal(Class, getmetatable(queue:take()))
    local chain = pool:submit(Class.new, 1)
    for _ = 1, 20 do chain = chain:thenApply(tasks.identity) end
    assert.equal(Class, getmetatable(chain:get()))
    local err = expect.fails("failed", pool:submit(error, Class.new(1)))
    assert.equal(Class, getmetatable(err.cause))
  end)

  it("is one class to a task that arrives with it and gets instances from other tasks", function()
    local Class, pool = newClass(), pools.fixed(2)
    local function is(instance) return getmetatable(instance) == Class end
    for _ = 1, 20 do
      local made = pool:submit(Class.new, 1)
      assert.is_true(made:thenApply(is):get())
      assert.is_true(pool:submit(function() return is(made:get()) end):get())
    end
  end)

  it("comes home to each task on the way up from deep forks", function()
    local Class = newClass()
    local function descend(depth)
      if depth == 0 then return Class.new(0) end
      local instance = Executors.fork(descend, depth - 1):get()
      assert(getmetatable(instance) == Class, "a stranger at depth " .. depth)
      return instance
    end
    assert.equal(Class, getmetatable(pools.stealing(2):submit(descend, 30):get()))
  end)

  it("is a copy in a fork, even on the worker that has its ancestor", function()
    local Class = newClass()
    local function change()
      Class.changed = true
      return true
    end
    local function child() Executors.fork(change):get() end
    assert.is_nil(pools.stealing(1):submit(function()
      Executors.fork(child):get()
      return Class.changed
    end):get())
  end)

  it("brings home the sentinels, members and functions that it reaches", function()
    local Tree, LEAF, NONE = newClass(), { colour = "black" }, {}
    local function idle() end
    Tree.EMPTY = Tree.new(0)
    function Tree:isBlank() return self.left == LEAF and self.key == NONE and self.state == idle end
    local function make() return setmetatable({ left = LEAF, key = NONE, state = idle }, Tree) end
    local tree, empty = run(function() return make(), Tree.EMPTY end)
    assert.is_true(tree:isBlank())
    assert.equal(Tree.EMPTY, empty)
  end)

  it("shares its variables with a closure that the task has made", function()
    local Class, clicks = newClass(), 0
    function Class.clicks() return clicks end
    local button = run(function()
      local instance = Class.new(0)
      function instance.click() clicks = clicks + 1 end
      return instance
    end)
    button.click()
    assert.equal(1, button.clicks())
  end)

  it("comes home although the sender has changed it meanwhile", function()
    local Class, pool = newClass(), pools.single()
    local gate = pools.occupy(pool)
    local future = pool:submit(Class.new, 1)
    Class.count = 1
    gate:countDown()
    assert.equal(Class, getmetatable(future:get()))
  end)

  it("is a copy with the changes if the task has changed anything that it reaches", function()
    local data, total = { name = "a" }, 0
    local proxy = setmetatable({}, { __index = data, __newindex = data })
    local adder = setmetatable({}, { __call = function(_, n) total = total + n return total end })
    local changed, added = run(function()
      for _, name in ipairs { "b", "c", "d" } do
        proxy.name = name .. name
        collectgarbage()
      end
      adder(5)
      return proxy, adder
    end)
    assert.same({ "dd", 5, "a", 0 }, { changed.name, added(0), proxy.name, adder(0) })
  end)

  it("keeps its unchanged parent when it has changed", function()
    local Base = newClass()
    local Derived = setmetatable(newClass(), Base)
    local class = getmetatable(run(function()
      Derived.changed = true
      return Derived.new(1)
    end))
    assert.same({ true, true }, { class.changed, getmetatable(class) == Base })
  end)

  it("is one class at home even if the original has been collected", function()
    local pool = pools.single()
    local first, second = (function(Class)
      return pool:submit(Class.new, 1), pool:submit(Class.new, 2)
    end)(newClass())
    collectgarbage()
    collectgarbage()
    first, second = first:get(), second:get()
    assert.equal(getmetatable(first), getmetatable(second))
  end)

  it("that a worker has made goes home to that worker, unless it has changed there", function()
    local pool = pools.single()
    local instance = pool:submit(function()
      _G.Made = newClass()
      return _G.Made.new(1)
    end):get()
    local function inspect(x) return getmetatable(x) == _G.Made, x.changed end
    assert.same({ true }, { pool:submit(inspect, instance):get() })
    pool:execute(function() _G.Made.changed = true end)
    assert.same({ false }, { pool:submit(inspect, instance):get() })
  end)

  it("may keep its instances' fields in a weak table", function()
    local Class, private = newClass(), setmetatable({}, { __mode = "k" })
    function Class.withSecret(secret)
      local instance = Class.new(0)
      private[instance] = { secret }
      return instance
    end
    function Class:secret() return private[self][1] end
    local bystander = Class.withSecret(coroutine.create(print))
    local back = run(function(x) return Class.withSecret(x:secret() + 1) end, Class.withSecret(1))
    assert.same({ 2, true }, { back:secret(), getmetatable(back) == getmetatable(bystander) })
    local chain = pools.single():submit(Class.withSecret, 3):thenApply(tasks.identity)
    assert.equal(3, chain:get():secret())
  end)
end)

describe("a weak table", function()
  local function weak(mode, entries) return setmetatable(entries, { __mode = mode }) end

  it("crosses with the entries that the rest keeps alive", function()
    local kept, other, future = {}, { coroutine.create(print) }, pools.single():submit(type, 1)
    local byKey = weak("k", { [kept] = 1, [other] = 2, [future] = 3, name = { 4 }, [print] = 5 })
    local byValue = weak("v", { kept, other, "text", [{}] = kept })
    local byBoth = weak("kv", { [kept] = other, [other] = kept, [true] = kept })
    assert.same({ 1, 3, { 4 }, 5, 4, true, "text", 3, true, 1 }, { run(function()
      return byKey[kept], byKey[future], byKey.name, byKey[print], count(byKey),
        byValue[1] == kept, byValue[3], count(byValue), byBoth[true] == kept, count(byBoth)
    end) })
  end)

  it("stays weak", function()
    assert.equal(0, run(function(entries)
      entries[{}] = true
      collectgarbage()
      return count(entries)
    end, weak("k", {})))
  end)

  it("keeps alive what its entries hold, however long the chain", function()
    local following, keys = weak("k", {}), {}
    for i = 1, 20000 do keys[i] = {} end
    for i = 2, #keys do following[keys[i - 1]] = keys[i] end
    assert.equal(#keys - 100, run(function(key)
      local length = 0
      while following[key] do key, length = following[key], length + 1 end
      return count(following) == length and length
    end, keys[100]))
  end)

  it("keeps an entry under what a module owns, if that module crosses", function()
    local json = require "dkjson"
    local names = weak("k", { [json.null] = "null" })
    assert.equal("null", run(function() return names[json.null] end))
  end)

  it("names the path to a living entry that cannot cross", function()
    local key, pool = {}, pools.single()
    local entries = weak("k", { [key] = { thread = coroutine.create(print) } })
    assert.equal("argument #1[<table>].thread",
      expect.raises("transfer", pool.submit, pool, tasks.nothing, entries, key).path)
  end)
end)
