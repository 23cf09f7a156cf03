local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"

local function nothing() end

---Polls until the future is done, and returns its results.
local function serve(future)
  future:onComplete(nothing)
  assert.is_true(Executors.run())
  return future:get()
end

describe("submitToHost", function()
  after_each(function()
    pools.stopAll()
    Executors.poll() -- so that no later spec finds a task for the host
    _G.HostScore = nil
  end)

  it("runs a copy of the function in the host's state, from any kind of pool", function()
    local function addToScore(points)
      _G.HostScore = _G.HostScore + points
      return _G.HostScore, Executors.currentPool()
    end
    _G.HostScore = 0
    local kinds = { pools.fixed(2), pools.cached(), pools.scheduled(1), pools.stealing(2) }
    for i, pool in ipairs(kinds) do
      assert.same({ 5 * i },
        { serve(pool:submit(function() return Executors.submitToHost(addToScore, 5):get() end)) })
    end
  end)

  it("runs tasks only in poll, in order, within the budget", function()
    _G.HostScore = ""
    pools.single():submit(function()
      for letter in ("abc"):gmatch(".") do
        Executors.submitToHost(function() _G.HostScore = _G.HostScore .. letter end)
      end
      Executors.submitToHost(error):cancel()
    end):get()
    assert.equal("", _G.HostScore)
    assert.same({ 1, "a" }, { Executors.poll(0), _G.HostScore })
    assert.same({ 2, "abc" }, { Executors.poll(), _G.HostScore })
    assert.equal(0, Executors.poll())
  end)

  it("gives an error to the task that waits, with the host's traceback", function()
    local function failInHost() error { code = 7 } end
    local err = expect.raises("failed", serve, pools.single():submit(function()
      return Executors.submitToHost(failInHost):get()
    end))
    assert.equal(7, err.cause.code)
    expect.contains(err.traceback, "host_tasks_spec.lua")
  end)

  it("reaches the host from a pool that a task has made", function()
    assert.equal("main", serve(pools.single():submit(function()
      local inner <close> = Executors.newSingleThreadExecutor()
      return inner:submit(function()
        return Executors.submitToHost(Executors.currentThreadName):get()
      end):get()
    end)))
  end)

  it("runs at once in the host's own state", function()
    assert.same({ 3, 4 }, { Executors.submitToHost(table.unpack, { 3, 4 }):resultNow() })
    assert.equal("no", Executors.submitToHost(error, "no"):exceptionNow().cause)
    expect.refuses("function", Executors.submitToHost, 1)
  end)

  it("is cancelled with its task's scope", function()
    local pool, sent = pools.single(), Executors.newBlockingQueue()
    pcall(function()
      local scope <close> = pool:scope()
      scope:submit(function() sent:put(Executors.submitToHost(nothing)) end):get()
      error("enough")
    end)
    assert.is_true(sent:take():isCancelled())
  end)

  it("tells a host that waits without polling #realtime", function()
    local pool = pools.fixed(2)
    local function ask() return Executors.submitToHost(math.abs, -1):get() end
    local asking = pool:submit(ask)
    expect.refuses("submitted to the host", asking.get, asking)
    assert.equal(1, serve(asking))
    expect.refuses("submitted to the host", pool.map, pool, ask, { 1, 2, 3, 4 })
    pool:execute(function() pcall(ask) end)
    expect.refuses("submitted to the host", pool.close, pool)
  end)
end)
