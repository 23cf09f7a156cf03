-- Counts the ways to place N queens, forking a task for each choice in the first rows.
-- Usage: lua5.4 examples/nqueens.lua [N]

local Executors = require "executors"

local size = assert(math.tointeger(tonumber(arg[1] or 11)), "N must be an integer")
local ALL = (1 << size) - 1
local FORKED_ROWS = 3 -- below these, a task would cost more than the search that it holds

---Each argument has a bit for every square of this row that is attacked along that line.
---@param columns integer
---@param left integer
---@param right integer
---@return integer solutions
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

---@param row integer
---@return integer solutions
local function searchForked(row, columns, left, right)
  if row > FORKED_ROWS or columns == ALL then return search(columns, left, right) end
  local children, free = {}, ALL & ~(columns | left | right)
  while free ~= 0 do
    local queen = free & -free
    free = free ~ queen
    children[#children + 1] = Executors.fork(
      searchForked, row + 1, columns | queen, (left | queen) << 1, (right | queen) >> 1)
  end
  local solutions = 0
  for _, child in ipairs(children) do
    solutions = solutions + child:get() -- frees this worker for other tasks meanwhile
  end
  return solutions
end

local pool <close> = Executors.newWorkStealingPool()

local began = Executors.now()
local serial = search(0, 0, 0)
local halfway = Executors.now()
local pooled = pool:submit(searchForked, 1, 0, 0, 0):get()
local ended = Executors.now()

assert(pooled == serial, "the pool's count differs from the serial one")
print(("%d queens: %d solutions"):format(size, pooled))
print(("serial %.3f s, pooled %.3f s"):format(halfway - began, ended - halfway))
