-- A pool under cqueues: each coroutine waits for its future while the others carry on.

local Executors = require "executors"
local condition = require "cqueues.condition"
local cqueues = require "cqueues"

---@param n integer
---@return integer
local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end

---cqueues resumes its coroutines itself, so they wait on a condition, not in Executors.await.
---@return any ... the future's results
local function await(future)
  local done = condition.new()
  future:onComplete(function() done:signal() end)
  done:wait()
  return future:get()
end

local pool <close> = Executors.newFixedThreadPool(2)
local loop = cqueues.new()
local results, ticks = {}, 0

for n = 24, 28 do
  loop:wrap(function()
    results[n] = await(pool:submit(fib, n))
    print(("fib(%d) = %d at tick %d"):format(n, results[n], ticks))
  end)
end

loop:wrap(function()
  local completions = { pollfd = Executors.pollfd(), events = "r" }
  while loop:count() > 1 do
    cqueues.poll(completions, 0.005)
    Executors.poll(0.002)
    ticks = ticks + 1
  end
end)
assert(loop:loop())

for n = 24, 28 do assert(results[n] == fib(n), "the pool's result differs from the serial one") end
