-- A pool under luv's event loop: a timer keeps ticking while the workers compute.

local Executors = require "executors"
local uv = require "luv"

---@param n integer
---@return integer
local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end

local pool <close> = Executors.newFixedThreadPool(2)
require("executors.luv").attach()

local ticker, ticks = uv.new_timer(), 0
ticker:start(0, 5, function() ticks = ticks + 1 end)
ticker:unref()

for n = 24, 28 do
  pool:submit(fib, n):onComplete(function(future)
    print(("fib(%d) = %d at tick %d"):format(n, future:get(), ticks))
  end)
end
uv.run()
ticker:close()
uv.run()
