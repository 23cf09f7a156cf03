local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

local forkJoin = Executors.forkJoin

local function fib(n)
  if n < 2 then return n end
  local a, b = forkJoin(fib, n - 1, n - 2)
  return a + b
end

---Wraps `fn` so that no call goes on until `count` calls are running, each on its own worker.
local function together(count, fn)
  local latch = Executors.newCountDownLatch(count)
  return function(value)
    latch:countDown()
    assert(latch:await(30), "the calls did not run side by side")
    return fn(value)
  end
end

local PLACES = { { "the host", function(fn, ...) return fn(...) end } }
for _, kind in ipairs(pools.kinds) do
  PLACES[#PLACES + 1] = { "a " .. kind[1] .. " pool", function(...)
    return kind[2]():submit(...):get()
  end }
end

for _, place in ipairs(PLACES) do
  local run = place[2]

  describe("forkJoin in " .. place[1], function()
    it("returns each call's first result in order, nil included", function()
      local function twice(x) return x and 2 * x, "more" end
      for count = 0, 9 do
        local arguments = { 1, 2, nil, 4, false, 6, 7, 8, nil }
        local results = table.pack(run(forkJoin, twice, table.unpack(arguments, 1, count)))
        assert.equal(count, results.n)
        for i = 1, count do assert.equal((twice(arguments[i])), results[i]) end
      end
      assert.equal(2, select("#", run(forkJoin, function() end, 1, 2)))
    end)

    it("gives what plain calls give, however the tree is shaped", function()
      local function walk(seed, join)
        local children = {}
        for i = 1, seed.depth < 6 and seed.state % 6 or 0 do
          children[i] = { depth = seed.depth + 1, state = (seed.state * 31 + i * 7919) % 10007 }
        end
        local texts = { join(function(child) return walk(child, join) end, table.unpack(children)) }
        return "(" .. seed.state .. table.concat(texts) .. ")"
      end
      local function inTurn(fn, first, ...)
        if first then return fn(first), inTurn(fn, ...) end
      end
      for state = 5, 35, 6 do
        local root = { depth = 0, state = state }
        assert.equal(walk(root, inTurn), run(walk, root, forkJoin))
      end
      assert.equal(17711, run(fib, 22))
    end)

    it("raises the first error in order, as the call raised it", function()
      local function fail(n) return n < 3 and n or error { code = n } end
      assert.same({ false, { code = 3 } }, { run(pcall, forkJoin, fail, 1, 2, 3, 4, 5, 6) })
    end)

    it("recurses far deeper than C calls can", function()
      local function descend(n)
        if n == 0 then return 0 end
        return 1 + forkJoin(descend, n - 1)
      end
      assert.equal(20000, run(descend, 20000))
    end)

    it("works in a coroutine, where calls may yield, and in a callback", function()
      assert.same({ 1, 2, 6765, 6765 }, run(function()
        local step, inCallback = coroutine.wrap(function()
          forkJoin(coroutine.yield, 1, 2)
          return fib(20)
        end), nil
        table.sort({ 2, 1 }, function() inCallback = fib(20) end)
        return { step(), step(), step(), inCallback }
      end))
    end)
  end)
end

describe("forkJoin", function()
  it("refuses what cannot be called", function()
    expect.refuses("bad argument #1 to 'forkJoin'", forkJoin, nil, 1)
    assert.equal(2, forkJoin(setmetatable({}, { __call = function(_, x) return 2 * x end }), 1))
  end)

  it("crosses as itself although a module holds it", function()
    package.loaded["spec.splitter"] = load("local forkJoin = ... " ..
      "return { both = function(...) return forkJoin(...) end }")(forkJoin)
    finally(function() package.loaded["spec.splitter"] = nil end)
    local pool = pools.stealing(2)
    assert.equal(1, pool:submit(forkJoin, tasks.identity, 1):get())
    assert.is_true(pool:submit(function()
      return forkJoin == require("executors").forkJoin
    end):get())
  end)

  it("copies nothing and makes no task while no worker is idle", function()
    local pool = pools.stealing(2)
    local gate = pools.occupy(pool)
    assert.is_true(pool:submit(function()
      local argument = {}
      return fib(15) == 610 and select(2, forkJoin(tasks.identity, 1, argument)) == argument
    end):get())
    assert.equal(2, pool:getTaskCount())
    gate:countDown()
  end)

  it("with `checks`, copies every call and reports one that relies on mutation", function()
    local reports = Executors.newBlockingQueue()
    local pool = pools.stealing(1, { checks = true,
      onError = function(err) reports:put(err.message) end })
    assert.same({ 0, 55, 3 }, { pool:submit(function()
      local total = 0
      forkJoin(function(n) total = total + n end, 1)
      return total, fib(10),
        select(2, forkJoin(function(x) return x.n or 0 end, io.stdout, { n = 3 }))
    end):get() })
    expect.contains(reports:poll(30), "upvalue 'total'")
  end)
end)

describe("forkJoin with idle workers #threads", function()
  it("spreads the calls over all of them at once", function()
    local call = together(7, function(n) return n .. Executors.currentThreadName() end)
    local names = {}
    local future = pools.stealing(7):submit(forkJoin, call, 1, 2, 3, 4, 5, 6, 7)
    for i, result in ipairs { future:get() } do
      assert.equal(tostring(i), result:sub(1, 1))
      assert.is_nil(names[result:sub(2)])
      names[result:sub(2)] = true
    end
  end)

  it("hands over the oldest pending call", function()
    local pool = pools.stealing(2)
    local gate = pools.occupy(pool)
    local started = Executors.newBlockingQueue()
    local function visit(name)
      if name == "outer" then return forkJoin(visit, "deep", "newer") end
      if name ~= "deep" then return started:put(name) end
      gate:countDown()
      while started:size() == 0 do
        forkJoin(tasks.identity, 1, 2)
        Executors.sleep(0.001)
      end
    end
    pool:submit(forkJoin, visit, "outer", "oldest"):get()
    expect.delivers({ "oldest" }, started)
  end)

  it("raises another worker's error as it was raised", function()
    for _, raised in ipairs { "text", { code = 7 }, false } do
      local call = together(2, function(n) return n == 2 and error(raised, 0) end)
      assert.same({ false, raised },
        { pools.stealing(2):submit(pcall, forkJoin, call, 1, 2):get() })
    end
  end)

  for name, body in pairs {
    ["a pcall catches"] = function(call, ended)
      return not pcall(forkJoin, call, 1, 2) and ended:await(30)
    end,
    ["ends the task"] = function(call) forkJoin(call, 1, 2) end,
  } do
    it("stops the other calls at an error that " .. name, function()
      local ended = Executors.newCountDownLatch(1)
      local meet = together(2, tasks.identity)
      local future = pools.stealing(2):submit(body, function(n)
        local _ <close> = n == 2
          and setmetatable({}, { __close = function() ended:countDown() end })
        if meet(n) == 1 then error "first" end
        Executors.newCountDownLatch(1):await()
      end, ended)
      assert.is_true(ended:await(30) and future:wait(30))
    end)
  end

  it("goes on with its own hand-overs after a call has caught an error", function()
    local call = together(2, function(n)
      return n == 1 and select(2, pcall(forkJoin, function(e) error(e, 0) end, "caught", "later"))
        or n
    end)
    assert.same({ "caught", 2 }, { pools.stealing(3):submit(forkJoin, call, 1, 2):get() })
  end)

  it("stops the calls that it has handed over when its task is cancelled", function()
    local pool, started = pools.stealing(2), Executors.newCountDownLatch(2)
    local future = pool:submit(forkJoin, function()
      started:countDown()
      Executors.newCountDownLatch(1):await()
    end, 1, 2)
    started:await()
    future:cancel(true)
    expect.eventually(0, pool.getActiveCount, pool)
  end)

  it("stops them too when the task is stopped while it waits for them", function()
    local pool, meet = pools.stealing(2), together(2, tasks.identity)
    local future = pool:submit(forkJoin, function(n)
      if meet(n) == 2 then Executors.newCountDownLatch(1):await() end
    end, 1, 2)
    expect.eventually(true, function()
      for _, task in ipairs(Executors.dump()) do
        if task.future == future and task.state == "suspended" then return true end
      end
    end)
    future:cancel(true)
    expect.eventually(0, pool.getActiveCount, pool)
  end)

  it("fails for a call's memory as it would in place", function()
    local pool = pools.stealing(2, { threadFactory = { memoryLimit = 4 << 20 } })
    expect.fails("memoryLimit", pool:submit(forkJoin, together(2, function(n)
      return n == 2 and ("x"):rep(8 << 20)
    end), 1, 2))
  end)

  it("runs in place the calls whose arguments or upvalues cannot cross", function()
    local scope <close> = pools.stealing(2):scope()
    local function run(fn) return scope:submit(fn):get() end
    assert.equal("suspended", run(function()
      return (select(2, forkJoin(coroutine.status,
        coroutine.create(print), coroutine.create(print))))
    end))
    assert.equal("suspended", run(function()
      local held = coroutine.create(print)
      return (select(2, forkJoin(function() return coroutine.status(held) end, 1, 2)))
    end))
  end)

  it("makes no call twice, even if its result or its error cannot cross", function()
    local function outcome(finish)
      local calls = Executors.newAtomic()
      local call = together(2, function(n)
        calls:add(1)
        return n == 2 and finish(coroutine.create(print))
      end)
      local _, err = pools.stealing(2):scope():submit(pcall, forkJoin, call, 1, 2):get()
      assert.equal(2, calls:get())
      return err
    end
    assert.equal("transfer", outcome(tasks.identity).kind)
    assert.equal("the task raised a thread value", outcome(error))
  end)

  for place, run in pairs {
    ["a pcall"] = function(call, left)
      return select(2, pcall(forkJoin, call, 1, 2)), left:get()
    end,
    ["the task"] = function(call) forkJoin(call, 1, 2) end,
  } do
    it("has no call running when its error has left " .. place, function()
      local left, armed = Executors.newAtomic(1), Executors.newCountDownLatch(1)
      local future = pools.stealing(2):submit(run, together(2, function(n)
        if n == 1 then error(armed:await() and "first", 0) end
        local _ <close> = setmetatable({}, { __close = function()
          Executors.sleep(0.02)
          left:add(-1)
        end })
        tasks.spin(armed)
      end), left)
      future:wait()
      assert.equal(0, left:get())
      if place == "a pcall" then assert.same({ "first", 0 }, { future:get() }) end
    end)
  end
end)
