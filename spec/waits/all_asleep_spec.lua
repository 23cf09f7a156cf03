-- The script's wait for a future or a pool, when nothing is left that could end it.
local Executors = require "executors"
local expect = require "spec.support.expect"
local process = require "spec.support.process"

local function outcomeOf(source)
  return (process.output(([[
    local function run() %s end
    local ok, err = pcall(run)
    local names = {}
    for i, waiter in ipairs(not ok and err.waiters or {}) do names[i] = waiter.name end
    print(ok and "went on" or err.kind or err, table.concat(names, " "))
  ]]):format(source)))
end

local STARVING = [[
  local pool = Executors.%s(1, { manual = %s }):with { name = "hungry" }
  local queue = Executors.newBlockingQueue()
  local future = pool:submit(function() queue:take() end)
]]

describe("a script that can never go on", function()
  for _, factory in ipairs { "newFixedThreadPool", "newWorkStealingPool" } do
    for _, manual in ipairs { false, true } do
      it(("lists the waiters of %s, with manual = %s"):format(factory, manual), function()
        assert.equal("deadlock\tmain hungry\n",
          outcomeOf(STARVING:format(factory, manual) .. "future:get()"))
      end)
    end
  end

  for name, wait in pairs {
    allOf = "Executors.allOf { future }:wait()",
    map = "pool:map(tasks.double, { 1 })",
    run = "future:onComplete(print) Executors.run()",
    scope = "local scope = pool:scope() scope:submit(tasks.nothing) scope:join()",
  } do
    it("gets the error in " .. name, function()
      assert.equal("deadlock\tmain hungry\n",
        outcomeOf(STARVING:format("newFixedThreadPool", false) .. wait))
    end)
  end

  for _, method in ipairs { "close", "awaitTermination", "awaitQuiescence" } do
    it("gets the error in " .. method .. ", behind a promise that nobody settles", function()
      assert.equal("deadlock\tmain\n", outcomeOf([[
        local pool = Executors.newFixedThreadPool(1)
        Promise = Executors.newPromise()
        Promise:getFuture():thenApply(print, pool)
        pool:]] .. method .. "()"))
    end)
  end

  it("gets the error with no pool at all, and from a timer that never falls due", function()
    assert.equal("deadlock\tmain\n",
      outcomeOf "Promise = Executors.newPromise() Promise:getFuture():get()")
    assert.equal("deadlock\tmain\n", outcomeOf "Executors.delay(math.huge):get()")
  end)

  it("gets the error beside a manual pool that has nothing to do", function()
    local starving = STARVING:format("newFixedThreadPool", false)
    assert.equal("deadlock\tmain hungry\n", outcomeOf(starving .. [[
      Manual = Executors.newWorkStealingPool(1, { manual = true })
      Manual:submit(tasks.nothing):get() future:get()]]))
  end)

  it("lists a hook that waits, with its traceback #threads", function()
    local out = process.output [[
      local never = Executors.newCountDownLatch(1)
      local pool = Executors.newFixedThreadPool(1, { threadFactory = { name = "slow",
        init = function() never:await() end } })
      local future = pool:submit(tasks.nothing)
      print(select(2, pcall(future.get, future)))
    ]]
    expect.contains(out, "'slow-1' is waiting, with stack traceback")
    expect.contains(out, "'await'")
  end)

  it("can catch the error, end the wait itself, and go on", function()
    assert.equal("went on\t\n", outcomeOf(STARVING:format("newFixedThreadPool", false) ..
      "assert(not pcall(future.get, future)) queue:close() future:get()"))
  end)

  it("learns of a promise that it has dropped as a cancellation", function()
    assert.equal("cancelled\t\n", outcomeOf [[
      collectgarbage "stop"
      local future = Executors.newPromise():getFuture()
      collectgarbage "restart"
      future:get()
    ]])
  end)
end)

-- Each lasts several times as long as the script takes to notice that everything sleeps.
describe("a script whose tasks all wait is left alone", function()
  for name, source in pairs {
    ["a timer"] = "Executors.delay(0.5):thenApply(function() queue:close() end, other)",
    ["a scheduled task"] = "Executors.newScheduledThreadPool(1):schedule(queue.close, 0.5, queue)",
    ["a sleeping task"] = "other:execute(function() Executors.sleep(0.5) queue:close() end)",
    ["a finalize hook"] = [[Idle = Executors.newCachedThreadPool { keepAliveTime = 0.5,
      threadFactory = { finalize = function() queue:close() end } } Idle:execute(tasks.nothing)]],
    ["a manual pool"] = [[Manual = Executors.newFixedThreadPool(1, { manual = true })
      Manual:execute(queue.close, queue)]],
    ["a rate"] = [[local view = other:with { rate = 2 }
      view:execute(tasks.nothing) view:execute(queue.close, queue)]],
    ["a time limit"] = [[other:with { timeLimit = 0.5 }:submit(function()
      local _ <close> = setmetatable({}, { __close = function() queue:close() end })
      Executors.newCountDownLatch(1):await() end)]],
    ["a scope's timeout"] = [[Scope = other:scope { timeout = 0.5 } Scope:submit(function()
      local _ <close> = setmetatable({}, { __close = function() queue:close() end })
      Executors.newCountDownLatch(1):await() end)]],
  } do
    it("while " .. name .. " will end one of the waits", function()
      assert.equal("went on\t\n", outcomeOf(STARVING:format("newFixedThreadPool", false) ..
        "local other = Executors.newFixedThreadPool(1) " .. source .. " future:get()"))
    end)
  end
end)

describe("the end of a script", function()
  it("lets a full worker start the task that its suspended tasks need", function()
    assert.equal(("."):rep(4), process.output [[
      local pool = Executors.newWorkStealingPool(1, { threadFactory = { memoryLimit = 4 << 20 } })
      local promise = Executors.newPromise()
      local future = promise:getFuture()
      for _ = 1, 4 do
        pool:execute(function()
          local ballast = ("."):rep(500000)
          future:get()
          io.write(ballast:sub(1, 1))
        end)
      end
      pool:execute(promise.complete, promise)
    ]])
  end)
end)

describe("a simulation", function()
  it("sees awaitQuiescence as the wait that it is", function()
    expect.raises("deadlock", Executors.simulate, function()
      local pool, never = Executors.newFixedThreadPool(1), Executors.newCountDownLatch(1)
      pool:submit(never.await, never)
      pool:awaitQuiescence()
    end)
  end)
end)
