-- Hooks from debug.sethook on a worker. spec/c/guest_spec.c has hooks in C, and the other way to
-- interrupt.

local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

local KINDS = {
  fixed = function(options) return pools.fixed(1, options) end,
  scheduled = function(options) return pools.scheduled(1, options) end,
  ["work-stealing"] = function(options) return pools.stealing(1, options) end,
  general = function(options)
    return pools.new { corePoolSize = 1, threadFactory = options and options.threadFactory }
  end,
}

local SOURCE = [[
  local n = ...
  if n > 0 then
    return "positive"
  end
  local child = require("executors").currentPool():submit(math.abs, n)
  child:wait(0.001)
  return "other"
]]

---As a coverage tool does.
local function recordLines()
  rawset(_G, "covered", {})
  debug.sethook(function(_, line)
    if debug.getinfo(2, "S").source == "=subject" then rawget(_G, "covered")[line] = true end
  end, "l")
end

local function takeLines()
  local lines = {}
  for line in pairs(rawget(_G, "covered")) do lines[#lines + 1] = line end
  rawset(_G, "covered", {})
  table.sort(lines)
  return lines
end

local function hookMask() return (select(2, debug.gethook())) end

local function stop(pool, fn, ...)
  pools.start(pool, fn, ...):cancel(true)
  assert.equal(2, pool:submit(tasks.double, 1):get())
end

for kind, newPool in pairs(KINDS) do
  describe("on a " .. kind .. " pool, a debug hook", function()
    local subject = load(SOURCE, "=subject")
    local function covering() return newPool { threadFactory = { init = recordLines } } end

    local function expectCoverage(pool)
      pool:submit(subject, 1):get()
      assert.same({ 1, 2, 3 }, pool:submit(takeLines):get())
      pool:submit(subject, 0):get()
      assert.same({ 1, 2, 5, 6, 7 }, pool:submit(takeLines):get())
    end

    it("from init gives the line coverage of each task", function() expectCoverage(covering()) end)

    it("from init survives an interrupt, and sees the cleanup", function()
      local pool = covering()
      stop(pool, function(started)
        local _ <close> = setmetatable({}, { __close = function() subject(1) end })
        tasks.spin(started)
      end)
      assert.same({ 1, 2, 3 }, pool:submit(takeLines):get())
      expectCoverage(pool)
    end)

    it("from init is back after a task that removed or replaced it", function()
      local pool = covering()
      pool:submit(debug.sethook):get()
      expectCoverage(pool)
      pool:submit(debug.sethook, tasks.nothing, "c", 7):get()
      expectCoverage(pool)
    end)

    it("that a task leaves behind does not reach the next", function()
      local pool, calls = newPool(), Executors.newAtomic()
      local function leave() debug.sethook(function() calls:add(1) end, "crl", 1) end
      pool:submit(leave):get()
      pool:submit(function() error(leave()) end):wait()
      stop(pool, function(started) tasks.spin(started, leave()) end)
      local before = calls:get()
      assert.is_nil(pool:submit(hookMask):get())
      assert.equal(before, calls:get())
    end)

    for name, task in pairs {
      ["that does nothing"] = function(started)
        debug.sethook(tasks.nothing, "crl")
        tasks.spin(started)
      end,
      ["with a huge count"] = function(started)
        debug.sethook(tasks.nothing, "", 1 << 30)
        tasks.spin(started)
      end,
      ["that is removed over and over"] = function(started)
        started:countDown()
        while true do debug.sethook() end
      end,
      ["that sets itself again"] = function(started)
        local function again() debug.sethook(again, "l") end
        again()
        tasks.spin(started)
      end,
      ["that never returns"] = function(started)
        debug.sethook(function() tasks.spin(started) end, "l")
        tasks.nothing()
      end,
      ["that never returns, in a coroutine whose cleanup loops #slow"] = function(started)
        coroutine.wrap(function()
          local _ <close> = setmetatable({}, { __close = function() tasks.spin() end })
          debug.sethook(function()
            debug.sethook()
            tasks.spin(started)
          end, "l")
          tasks.nothing()
        end)()
      end,
      ["that catches errors"] = function(started)
        debug.sethook(function() pcall(tasks.spin, started) end, "c")
        tasks.spin()
      end,
      ["on a coroutine"] = function(started)
        local co = coroutine.create(tasks.spin)
        debug.sethook(co, tasks.nothing, "l")
        coroutine.resume(co, started)
      end,
    } do
      if kind == "fixed" or not name:find("#slow") then
        it(name .. " does not make a task unstoppable #realtime #threads", function()
          stop(newPool(), task)
        end)
      end
    end
  end)
end

describe("a debug hook on a worker", function()
  -- A hook would see busted's own code look a global up.
  local debug, coroutine, error = debug, coroutine, error

  it("gets the events and levels that it gets in the main state", function()
    local function trace()
      local events = {}
      local function leaf(n) return n + 1 end
      local function tail(n) return leaf(n) end
      debug.sethook(function(event, line)
        local where = debug.getinfo(2, "S")
        events[#events + 1] = { event, line, where.linedefined }
      end, "crl")
      local _, mask, count = debug.gethook()
      coroutine.wrap(tail)(tail(1))
      debug.sethook()
      return events, mask, count, debug.gethook()
    end
    assert.same({ trace() }, { pools.single():submit(trace):get() })
  end)

  it("can give code a budget of instructions", function()
    local function budget(count)
      local co, rounds = coroutine.create(function(step)
        while true do coroutine.yield(step()) end
      end), 0
      debug.sethook(co, function() error("over budget", 0) end, "", count)
      while coroutine.resume(co, tasks.nothing) do rounds = rounds + 1 end
      return rounds
    end
    for _, count in ipairs { 10, 999, 1000, 12345 } do
      assert.equal(budget(count), pools.single():submit(budget, count):get())
    end
  end)

  it("sees no line of the code that rebuilds a task's closure", function()
    local lines = Executors.newBlockingQueue()
    local pool = pools.single { threadFactory = { init = function()
      debug.sethook(function(_, line) lines:put(line) end, "l")
    end } }
    pool:prestartAllCoreThreads()
    expect.eventually(true, function() return lines:poll() ~= nil end)
    assert.equal(5, pool:submit(load("local n = 5 return function()\n\nreturn n end")()):get())
    assert.same({ 3 }, { lines:poll(), (lines:poll()) })
  end)

  it("fails the task with its own error", function()
    local future = pools.single():submit(function()
      debug.sethook(function() error("from the hook", 0) end, "", 100)
      tasks.spin()
    end)
    assert.equal("from the hook", expect.fails("failed", future).cause)
  end)

  it("harms no later task, at whichever return it raises", function()
    local pool = pools.stealing(1)
    for fatal = 1, 6 do
      pool:submit(function()
        local returns = 0
        debug.sethook(function()
          returns = returns + 1
          if returns == fatal then error("from the hook") end
        end, "r")
      end):wait()
      assert.equal(42, pool:submit(tasks.identity, 42):get())
    end
  end)

  it("of a task stays while another task runs in its place", function()
    assert.same({ "l", "c" }, { pools.stealing(1):submit(function()
      debug.sethook(tasks.nothing, "l")
      local inner = Executors.fork(function()
        return hookMask(debug.sethook(tasks.nothing, "c"))
      end)
      table.sort({ 1, 2 }, function() return not inner:wait() end)
      return hookMask(), inner:get()
    end):get() })
  end)
end)
