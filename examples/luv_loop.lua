-- A pool under luv's event loop: timers keep ticking while the workers compute.

local Executors = require "executors"
local uv = require "luv"

---@param n integer
---@return integer
local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end

local pool <close> = Executors.newFixedThreadPool(2)
local results, outstanding, ticks = {}, 0, 0

local ticker = uv.new_timer()
ticker:start(0, 5, function() ticks = ticks + 1 end)

-- The descriptor is readable while callbacks are ready; the budget keeps the loop responsive.
local completions = uv.new_poll(Executors.pollfd())
completions:start("r", function() Executors.poll(0.002) end)

for n = 24, 28 do
  outstanding = outstanding + 1
  pool:submit(fib, n):onComplete(function(future)
    results[n], outstanding = future:get(), outstanding - 1
    print(("fib(%d) = %d at tick %d"):format(n, results[n], ticks))
    if outstanding == 0 then
      ticker:close()
      completions:close()
    end
  end)
end
uv.run()

for n = 24, 28 do assert(results[n] == fib(n), "the pool's result differs from the serial one") end
