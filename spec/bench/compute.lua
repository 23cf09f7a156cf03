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

local forkJoin = Executors.forkJoin

local function fibSplit(n)
  if n < 2 then return n end
  local a, b = forkJoin(fibSplit, n - 1, n - 2)
  return a + b
end

local function sumAll(first, second, ...)
  if not second then return first or 0 end
  return sumAll(first + second, ...)
end

---Each free square's board, as one number with QUEENS bits for each of its three masks.
local function boardsAfter(free, columns, left, right)
  if free == 0 then return end
  local queen = free & -free
  return columns | queen | ((left | queen) << 1 & ALL) << QUEENS
    | (right | queen) >> 1 << 2 * QUEENS,
    boardsAfter(free ~ queen, columns, left, right)
end

local function searchSplit(board)
  local columns, left, right = board & ALL, board >> QUEENS & ALL, board >> 2 * QUEENS
  if columns == ALL then return 1 end
  local free = ALL & ~(columns | left | right)
  if free == 0 then return 0 end
  return sumAll(forkJoin(searchSplit, boardsAfter(free, columns, left, right)))
end

---The textbook search, in which a board is a list of queens: { column, row, the earlier queens }.
local function isSafe(board, column, row)
  while board do
    local distance = board[1] - column
    if distance == 0 or distance == row - board[2] or distance == board[2] - row then
      return false
    end
    board = board[3]
  end
  return true
end

local function searchList(board)
  local row, solutions = board and board[2] + 1 or 1, 0
  if row > QUEENS then return 1 end
  for column = 1, QUEENS do
    if isSafe(board, column, row) then solutions = solutions + searchList { column, row, board } end
  end
  return solutions
end

local function listsAfter(board, first, row)
  for column = first, QUEENS do
    if isSafe(board, column, row) then
      return { column, row, board }, listsAfter(board, column + 1, row)
    end
  end
end

local function searchListSplit(board)
  local row = board and board[2] + 1 or 1
  if row > QUEENS then return 1 end
  return sumAll(forkJoin(searchListSplit, listsAfter(board, 1, row)))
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

function run.fibProcesses(n) return 2 * common.slowerOfTwo("fibSerial " .. n // 2) end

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

function run.listQueensSerial() return rateOf(searchList, SOLUTIONS) end
function run.fib30Serial() return 1 / rateOf(function() return fib(30) end, 832040) end

local function stealingRate(workers, want, fn, ...)
  local pool <close> = pools.warm(Executors.newWorkStealingPool(workers), workers)
  local arguments = { ... }
  return rateOf(function() return pool:submit(fn, table.unpack(arguments)):get() end, want)
end

function run.queensPooled() return stealingRate(2, SOLUTIONS, searchForked, 1, 0, 0, 0) end
function run.queensSplit(workers) return stealingRate(workers, SOLUTIONS, searchSplit, 0) end
function run.listQueensSplit() return stealingRate(2, SOLUTIONS, searchListSplit) end
function run.fib30Split() return 1 / stealingRate(2, 832040, fibSplit, 30) end

common.main(run)
