-- `await` under other schedulers: the hook, and the adapters that are built on it.
local Executors = require "executors"
local expect = require "spec.support.expect"
local process = require "spec.support.process"

describe("setAwaiter #realtime", function()
  after_each(function() Executors.setAwaiter(nil) end)

  local function awaitInCoroutine(...) return coroutine.wrap(Executors.await)(...) end

  it("has its function wait in place of a yield", function()
    local promise, heard = Executors.newPromise(), nil
    Executors.setAwaiter(function(future, seconds)
      heard = { future, seconds }
      promise:complete(1, 2)
    end)
    assert.same({ 1, 2 }, { awaitInCoroutine(promise:getFuture()) })
    expect.identical({ promise:getFuture(), math.huge }, heard)
    assert.equal(0, Executors.poll())
  end)

  it("gives the timeout in seconds, and raises when the time has passed", function()
    local promise, heard = Executors.newPromise(), nil
    Executors.setAwaiter(function(_, seconds) heard = seconds end)
    expect.raises("timeout", awaitInCoroutine, promise:getFuture(), 2, Executors.TimeUnit.MINUTES)
    assert.near(120, heard, 10)
  end)

  it("is not called for a finished future, or outside a coroutine", function()
    local promise = Executors.newPromise()
    Executors.setAwaiter(error)
    assert.equal(1, awaitInCoroutine(Executors.completedFuture(1)))
    expect.raises("timeout", Executors.await, promise:getFuture(), 0.001)
  end)

  it("returns the function before it, and nil restores the default", function()
    assert.is_nil(Executors.setAwaiter(print))
    assert.equal(print, Executors.setAwaiter(nil))
    local promise, got = Executors.newPromise(), nil
    coroutine.wrap(function() got = Executors.await(promise:getFuture()) end)()
    promise:complete(5)
    Executors.run()
    assert.equal(5, got)
  end)

  it("refuses other values, and a function that returns too early", function()
    local promise = Executors.newPromise()
    expect.refuses("function or nil expected", Executors.setAwaiter, true)
    Executors.setAwaiter(function() end)
    expect.refuses("returned before the future was done", awaitInCoroutine, promise:getFuture())
  end)
end)

-- Each defines `spawn(fn)` and `loop()`. Debian's copas is too old, so a small scheduler with the
-- same calls stands in for it.
local LOOPS = {
  cqueues = [[
    local queue = require("cqueues").new()
    local function attach() require("executors.cqueues").attach(queue) end
    local function spawn(fn) queue:wrap(fn) end
    local function loop() assert(queue:loop()) end]],
  luv = [[
    local attach, loop = require("executors.luv").attach, require("luv").run
    local function spawn(fn) coroutine.wrap(fn)() end]],
  copas = [[
    package.loaded.copas = require "spec.support.copas"
    local attach = require("executors.copas").attach
    local spawn, loop = package.loaded.copas.addthread, package.loaded.copas.loop]],
}

for name, setUp in pairs(LOOPS) do
  local function run(source)
    local out, err = process.output(setUp .. [[

      attach()
      local pool, await = Executors.newFixedThreadPool(2), Executors.await
    ]] .. source)
    assert.equal("", err)
    return out
  end

  describe("the adapter for " .. name .. " #libraries #threads", function()
    it("lets coroutines await side by side", function()
      assert.equal("1 2 ", run [[
        local gate = Executors.newCountDownLatch(1)
        spawn(function() io.write(await(pool:submit(tasks.after, gate, 2)), " ") end)
        spawn(function()
          for _ = 1, 100 do await(pool:submit(tasks.identity)) end
          io.write(await(pool:submit(tasks.identity, 1)), " ")
          gate:countDown()
        end)
        loop()]])
    end)

    it("runs callbacks, also those of a later run of the loop", function()
      assert.equal("12", run [[
        for n = 1, 2 do
          pool:submit(tasks.identity, n):onComplete(function(future) io.write(future:get()) end)
          attach()
          loop()
        end]])
    end)

    it("lets the loop end when nothing is outstanding", function()
      assert.equal("timeout failed", run [[
        local never = Executors.newPromise()
        loop()
        spawn(function()
          io.write(select(2, pcall(await, never:getFuture(), 0.01)).kind, " ")
          io.write(select(2, pcall(await, pool:submit(tasks.raise, "bad"))).kind)
        end)
        loop()
        pool:submit(tasks.identity):onComplete(function() end)
        Executors.run()
        loop()]])
    end)

    it("serves tasks for the host, and manual pools", function()
      assert.equal("3 4", run [[
        spawn(function()
          io.write(await(pool:submit(function()
            return Executors.submitToHost(tasks.identity, 3):get()
          end)), " ")
          local manual = Executors.newFixedThreadPool(1, { manual = true })
          io.write(await(manual:submit(tasks.identity, 4)))
        end)
        loop()]])
    end)

    if name == "cqueues" then
      it("lets nested coroutines await, with and without cqueues.auxlib", function()
        assert.equal("123", run [[
          spawn(function()
            for n in require("cqueues.auxlib").wrap(function()
              for n = 1, 2 do coroutine.yield(await(pool:submit(Executors.sleep, 0.01)) or n) end
            end) do io.write(n) end
            coroutine.wrap(function() io.write(await(Executors.delay(0.01)) or 3) end)()
          end)
          loop()]])
      end)
    end

    if name ~= "luv" then
      it("goes on while a callback awaits", function()
        assert.equal("5", run [[
          pool:submit(tasks.identity):onComplete(function()
            io.write(await(Executors.delay(0.01):thenApply(function() return 5 end, pool)))
          end)
          loop()]])
      end)
    end
  end)
end
