-- Tasks that compute or allocate: on a pool, and in the stock interpreter.

local common = require "spec.bench.common"
local pools = require "spec.bench.pools"
local Executors = require "executors"

local now, check = Executors.now, common.check
local FIB_ARGUMENT, FIB_VALUE = 27, 196418
local QUEENS, SOLUTIONS, FORKED_ROWS = 12, 14200, 3
local ALL = (1 << QUEENS) - 1

local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end

local function grow(depth)
  if depth == 0 then return {} end
  return { grow(depth - 1), grow(depth - 1) }
end

local function count(tree) return tree[1] and 1 + count(tree[1]) + count(tree[2]) or 1 end

---The classic benchmark: one tree lives long, while many of each smaller size come and go.
local function binaryTrees(most)
  local lasting = grow(most)
  for depth = 4, most, 4 do
    for _ = 1, 1 << (most - depth + 4) do assert(count(grow(depth)) == (2 << depth) - 1) end
  end
  return count(lasting)
end

local function search(columns, left, right)
  if columns == ALL then return 1 end
  local solutions, free = 0, ALL & ~(columns | left | right)
  while free ~= 0 do
    local queen = free & -free
    free = free ~ queen
    solutions = solutions + search(columns | queen, (left | queen) << 1, (right | queen) >> 1)
  end
  return solutions
end

local function searchForked(row, columns, left, right)
  if row > FORKED_ROWS then return search(columns, left, right) end
  local children, solutions, free = {}, 0, ALL & ~(columns | left | right)
  while free ~= 0 do
    local queen = free & -free
    free = free ~ queen
    children[#children + 1] = Executors.fork(
      searchForked, row + 1, columns | queen, (left | queen) << 1, (right | queen) >> 1)
  end
  for _, child in ipairs(children) do solutions = solutions + child:get() end
  return solutions
end

local function rateOf(job, want)
  local began = now()
  check(job(), want)
  return 1 / (now() - began)
end

local run = {}

function run.fibSerial(n)
  return n * rateOf(function()
    local sum = 0
    for _ = 1, n do sum = sum + fib(FIB_ARGUMENT) end
    return sum
  end, n * FIB_VALUE)
end

---Each process times itself, so their start-up is left out. The slower one sets the rate.
function run.fibProcesses(n)
  local command = ("%s %s fibSerial %d"):format(arg[-1], arg[0], n // 2)
  local first <close>, second = assert(io.popen(command)), assert(io.popen(command))
  local _ <close> = second
  return 2 * math.min(first:read("n"), second:read("n"))
end

function run.fibPooled(n)
  local pool <close> = pools.fixed()
  return n * rateOf(function()
    local futures, sum = {}, 0
    for i = 1, n do futures[i] = pool:submit(fib, FIB_ARGUMENT) end
    for i = 1, n do sum = sum + futures[i]:get() end
    return sum
  end, n * FIB_VALUE)
end

function run.treesSerial(depth)
  return rateOf(function() return binaryTrees(depth) end, (2 << depth) - 1)
end

function run.treesPooled(depth)
  local pool <close> = pools.fixed()
  return rateOf(function() return pool:submit(binaryTrees, depth):get() end, (2 << depth) - 1)
end

function run.queensSerial() return rateOf(function() return search(0, 0, 0) end, SOLUTIONS) end

function run.queensPooled()
  local pool <close> = pools.warm(Executors.newWorkStealingPool(2), 2)
  return rateOf(function() return pool:submit(searchForked, 1, 0, 0, 0):get() end, SOLUTIONS)
end

common.main(run)
