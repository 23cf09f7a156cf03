local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local function counting(calls)
  return Executors.newThreadLocal(function()
    calls:add(1)
    return { thread = coroutine.create(print), name = Executors.currentThreadName() }
  end)
end

describe("a thread local", function()
  for _, kind in ipairs(pools.kinds) do
    it("has one value in each state of a " .. kind[1] .. " pool", function()
      local calls, pool = Executors.newAtomic(), kind[2]()
      local own = counting(calls)
      local function meet(latch)
        collectgarbage()
        return assert(tasks.meet(latch) == own:get().name) and own:get().name
      end
      local workers, count = {}, 0
      for _ = 1, 3 do
        local latch = Executors.newCountDownLatch(2)
        for _, future in ipairs { pool:submit(meet, latch), pool:submit(meet, latch) } do
          local name = future:get()
          count, workers[name] = count + (workers[name] and 0 or 1), true
        end
      end
      assert.equal(count, calls:get())
      assert.equal("main", own:get().name)
    end)
  end

  it("keeps its value while the worker has no handle to it", function()
    local calls, pool = Executors.newAtomic(), pools.single()
    local own = counting(calls)
    for _ = 1, 5 do
      pool:submit(function() return own:get().name end):get()
      pool:submit(collectgarbage):get()
    end
    assert.equal(1, calls:get())
    pool:reload()
    pool:submit(function() return own:get().name end):get()
    assert.equal(2, calls:get())
  end)

  it("crosses as itself", function()
    local own = Executors.newThreadLocal(tasks.nothing)
    assert.equal(own, pools.single():submit(tasks.identity, own):get())
  end)

  it("calls the supplier itself in the state that made it, once even for nil", function()
    local calls = 0
    local own = Executors.newThreadLocal(function() calls = calls + 1 end)
    assert.same({ n = 1 }, table.pack(own:get()))
    own:get()
    assert.equal(1, calls)
  end)

  it("raises the supplier's error, and tries again", function()
    local calls = Executors.newAtomic()
    local own = Executors.newThreadLocal(function() return calls:add(1) > 1 or error("down", 0) end)
    local pool = pools.single()
    assert.equal("down", expect.fails("failed", pool:submit(own.get, own)).cause)
    assert.is_true(pool:submit(own.get, own):get())
  end)

  it("may have a supplier that waits, or uses another thread local", function()
    local inner =
      Executors.newThreadLocal(function() return Executors.fork(tasks.double, 2):get() end)
    local outer = Executors.newThreadLocal(function() return inner:get() + 1 end)
    assert.equal(5, pools.stealing(1):submit(outer.get, outer):get())
  end)

  it("lets go of a worker's value once no state holds it", function()
    local pool, closed = pools.single(), Executors.newAtomic()
    local function supply() return setmetatable({}, { __gc = function() closed:add(1) end }) end
    for _ = 1, 100 do
      local function use(own) own:get() end
      pool:submit(use, Executors.newThreadLocal(supply)):get()
      collectgarbage()
      pool:submit(collectgarbage):get()
    end
    assert.is_true(closed:get() > 90)
  end)

  it("is freed although its supplier can reach it #realtime", function()
    local settings, inner = { n = 1 }, Executors.newFixedThreadPool(1)
    local closed = Executors.newCountDownLatch(1)
    settings.pool =
      Executors.newFixedThreadPool(1, { terminated = function() closed:countDown() end })
    settings.own = Executors.newThreadLocal(function() return settings end)
    assert.is_true(inner:submit(function(own) return own:get().own == own end, settings.own):get())
    inner:close()
    settings.own, settings.pool = nil, nil
    expect.eventually(0, function() return collectgarbage() and closed:getCount() end)
  end)

  it("says so if it has come inside another, and its own supplier was refused", function()
    local thread, pool = coroutine.create(print), pools.single()
    local refused, holder
    refused = Executors.newThreadLocal(function() return holder, { thread } end)
    holder = Executors.newThreadLocal(function() return refused end)
    expect.raises("transfer", pool.submit, pool, tasks.nothing, refused)
    local err = expect.fails("failed", pool:submit(function() return holder:get():get() end))
    assert.equal("transfer", err.cause.kind)
  end)

  it("can be used by a finalizer while the script ends", function()
    assert.equal("2\n", (process.output [[
      local late = Executors.newThreadLocal(function() return 2 end)
      Guard = setmetatable({}, { __gc = function() print(late:get()) end })
      Executors.newThreadLocal(os.time):get()
    ]]))
  end)

  it("is refused if its supplier cannot cross, and needs a supplier", function()
    local thread, pool = coroutine.create(print), pools.single()
    local own = Executors.newThreadLocal(function() return thread end)
    local err = expect.raises("transfer", pool.submit, pool, tasks.nothing, { own })
    assert.equal("argument #1[1]", err.path)
    expect.contains(err.message, "its supplier upvalue 'thread'")
    assert.equal(thread, own:get())
    expect.refuses("function or callable table", Executors.newThreadLocal, 1)
  end)
end)
