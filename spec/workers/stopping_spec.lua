-- Stopping loses no item, permit or error, wherever the interrupt comes.
local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

describe("an interrupted wait", function()
  for name, case in pairs {
    ["takes no item"] = { Executors.newBlockingQueue, "take", "put", "size" },
    ["takes no permit"] = { function() return Executors.newSemaphore(0) end, "acquire", "release",
      "availablePermits" },
  } do
    it(name .. " that comes after the interrupt", function()
      local pool = pools.single()
      for _ = 1, 100 do
        local shared = case[1]()
        pools.start(pool, function(started)
          started:countDown()
          shared[case[2]](shared)
        end):cancel(true)
        shared[case[3]](shared, 1)
        pool:awaitQuiescence()
        assert.equal(1, shared[case[4]](shared))
      end
    end)
  end

  it("puts no item into room that comes after the interrupt", function()
    local pool = pools.single()
    for _ = 1, 100 do
      local queue = Executors.newBlockingQueue(1)
      queue:put("first")
      pools.start(pool, function(started)
        started:countDown()
        queue:put("second")
      end):cancel(true)
      queue:take()
      pool:awaitQuiescence()
      assert.equal(0, queue:size())
    end
  end)
end)

describe("a bulk call that has ended", function()
  local CALLS = {
    map = function(pool, call) pcall(pool.map, pool, call, { 1, 2 }, { chunkSize = 1 }) end,
    parallelFor = function(pool, call) pcall(pool.parallelFor, pool, 1, 2, call) end,
    imap = function(pool, call)
      pcall(function() for _ in pool:with { window = 2 }:imap(call, ipairs { 1, 2 }) do end end) -- luacheck: ignore
    end,
    invokeAny = function(pool, call)
      pool:invokeAny { function() pcall(call, 1) end, function() call(2) end }
    end,
    invokeAll = function(pool, call, armed)
      pool:submit(tasks.nothing):get()
      repeat pool:invokeAll({ function() call(2) end }, 0.05) until armed:getCount() == 0
    end,
  }

  for name, run in pairs(CALLS) do
    for _, kind in ipairs(pools.kinds) do
      it("has no call of " .. name .. " running in a " .. kind[1] .. " pool", function()
        local running, armed = Executors.newAtomic(), Executors.newCountDownLatch(1)
        local function call(i)
          if i == 1 then error(tasks.after(armed, "first")) end
          local _ <close> = setmetatable({}, { __close = function()
            Executors.sleep(0.01)
            running:set(0)
          end })
          running:set(1)
          tasks.hold(armed, Executors.newCountDownLatch(1))
        end
        run(kind[2](), call, armed)
        assert.equal(0, running:get())
      end)
    end
  end
end)

-- Each program's world has a queue of three items, `out`, a semaphore of two permits, and `raise`,
-- which notes an error and raises it. A program moves items to `out` while it holds permits.
local PROGRAMS = {
  ["a consumer"] = function(world)
    for _ = 1, 3 do
      local _ <close> = world.semaphore:acquire()
      local held <close> = world.holder()
      held.item = world.queue:take()
    end
  end,

  ["nested permits"] = function(world)
    local _ <close> = world.semaphore:acquire(1)
    pcall(function() local _ <close> = world.semaphore:tryAcquire(1) end)
    coroutine.wrap(function() local _ <close> = world.semaphore:acquire() end)()
  end,

  ["failing cleanup"] = function(world)
    local _ <close> = world.semaphore:acquire(2)
    local _ <close> = world.failsToClose("outer")
    local _ <close> = world.failsToClose("inner")
    world.raise("body")
  end,

  ["a scope"] = function(world)
    local scope <close> = world.others:scope()
    scope:submit(function()
      local _ <close> = world.failsToClose("sibling")
      local _ <close> = world.semaphore:acquire()
      local held <close> = world.holder()
      held.item = world.queue:take()
    end)
    scope:submit(world.raise, "member")
  end,

  ["a retry"] = function(world)
    local view = world.others:with { retry = { attempts = 2 } }
    local _ <close> = world.semaphore:acquire()
    view:submit(function()
      if world.attempts:add(1) == 1 then error("first attempt", 0) end
      world.raise("last attempt")
    end):get()
  end,

  ["a map"] = function(world)
    world.others:map(function(i)
      local _ <close> = world.semaphore:acquire()
      world.raise("item " .. i)
    end, { 1, 2 })
  end,
}

local function newWorld(others)
  local raised, out = Executors.newBlockingQueue(), Executors.newBlockingQueue()
  local world = { others = others, raised = raised, out = out, attempts = Executors.newAtomic(),
    queue = Executors.newBlockingQueue(), semaphore = Executors.newSemaphore(2) }
  for item = 1, 3 do world.queue:put(item) end
  function world.raise(name) error("<" .. name .. ">", raised:put("<" .. name .. ">") or 0) end
  local raise = world.raise
  function world.failsToClose(name)
    return setmetatable({}, { __close = function() raise(name) end })
  end
  function world.holder()
    return setmetatable({}, { __close = function(held)
      if held.item then out:put(held.item) end
    end })
  end
  return world
end

---Runs the program as a task that cancels itself before its `step`th instruction.
local function stopAt(step, program, world)
  local task = Executors.currentTask()
  debug.sethook(function()
    debug.sethook()
    world.stopped:set(1)
    task:cancel(true)
  end, "", step)
  program(world)
end

---The sorted names of the errors that the texts show.
local function namesIn(texts)
  local names = {}
  for name in table.concat(texts, " "):gmatch("<[%w ]+>") do names[#names + 1] = name end
  table.sort(names)
  return names
end

local function drained(queue)
  local list = {}
  queue:drainTo(list)
  return list
end

---Checks one run in a simulation, whose end reports all that is unread. True if it was stopped.
local function checkRun(program, step, seed)
  local shown, world = Executors.newBlockingQueue(), nil
  Executors.simulate(function()
    local options = { onError = function(err) shown:put(tostring(err)) end }
    local make = seed % 2 == 0 and Executors.newFixedThreadPool or Executors.newWorkStealingPool
    local pool = make(1, options)
    world = newWorld(make(2, options))
    world.stopped = Executors.newAtomic()
    local future = pool:submit(stopAt, step, program, world)
    local ok, err = pcall(future.get, future)
    if not ok then shown:put(tostring(err)) end
  end, { seed = seed })
  local items = drained(world.out)
  world.queue:drainTo(items)
  table.sort(items)
  assert.same({ step, { 1, 2, 3 }, 2, namesIn(drained(world.raised)) },
    { step, items, world.semaphore:availablePermits(), namesIn(drained(shown)) })
  return world.stopped:get() == 1
end

describe("an interrupt at any instruction #realtime #threads", function()
  for name, program in pairs(PROGRAMS) do
    it("of " .. name .. " loses no item or permit, and has each error shown once", function()
      local step = 1
      while checkRun(program, step, step) do step = step + 1 end
      assert.is_true(step > 10)
    end)
  end
end)

describe("a task's memory fault", function()
  for name, fill in pairs {
    fails = function() while true do _G.Cache = { _G.Cache } end end,
    ["catches the error and waits"] = function(gate)
      pcall(function() while true do _G.Cache = { _G.Cache } end end)
      gate:get()
    end,
  } do
    it("fails no suspended task of its state, if the task " .. name, function()
      local pool = pools.stealing(1, { threadFactory = { memoryLimit = 1 << 20 } })
      local first, second = Executors.newPromise(), Executors.newPromise()
      local innocent = pools.start(pool, function(started, gate)
        started:countDown()
        gate:get()
        local rows = {}
        for i = 1, 2000 do rows[i] = { i } end
        return #rows
      end, first:getFuture())
      local faulty = pool:submit(fill, second:getFuture())
      pool:submit(tasks.nothing):get()
      first:complete()
      assert.equal(2000, innocent:get())
      second:complete()
      if name == "fails" then expect.fails("memoryLimit", faulty) end
    end)
  end
end)

describe("a wait inside a __close handler", function()
  it("takes no item that comes after the interrupt", function()
    local pool = pools.single()
    for _ = 1, 20 do
      local queue = Executors.newBlockingQueue()
      local future = pools.start(pool, function(started)
        local _ <close> = setmetatable({}, { __close = function()
          started:countDown()
          queue:take()
        end })
      end)
      expect.eventually(true, function()
        local task = pools.entryOf(future)
        return task.state ~= "running" and task.traceback:find("take") ~= nil
      end)
      future:cancel(true)
      queue:put(1)
      pool:awaitQuiescence()
      assert.equal(1, queue:size())
    end
  end)
end)
