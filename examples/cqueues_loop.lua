-- A pool under cqueues: each coroutine waits for its future while the others carry on.

local Executors = require "executors"
local cqueues = require "cqueues"

---@param n integer
---@return integer
local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end

local pool <close> = Executors.newFixedThreadPool(2)
local loop = cqueues.new()
require("executors.cqueues").attach(loop)

for n = 24, 28 do
  loop:wrap(function()
    print(("fib(%d) = %d"):format(n, Executors.await(pool:submit(fib, n))))
  end)
end
assert(loop:loop())
