-- Counts the words in the Lua sources under some directories, first serially and then on a pool.
-- Usage: lua5.4 examples/wordcount.lua [DIRECTORY...] (default: the current directory)

local Executors = require "executors"

---@alias Counts table<string, integer>

---@param directories string[]
---@return string[] paths
local function findSources(directories)
  local paths = {}
  for _, directory in ipairs(directories) do
    local quoted = "'" .. directory:gsub("'", [['\'']]) .. "'"
    local find <close> = assert(io.popen("find " .. quoted .. " -name '*.lua' -type f -readable"))
    for path in find:lines() do paths[#paths + 1] = path end
  end
  return paths
end

---@param path string
---@return Counts
local function countWordsIn(path)
  local file <close> = assert(io.open(path, "rb"))
  local counts = {}
  for word in file:read("a"):gmatch("[%a_][%w_]*") do counts[word] = (counts[word] or 0) + 1 end
  return counts
end

---@param counts Counts
---@param more Counts
---@return Counts counts
local function merge(counts, more)
  for word, count in pairs(more) do counts[word] = (counts[word] or 0) + count end
  return counts
end

---@param paths string[]
---@return Counts
local function countWords(paths)
  local counts = {}
  for _, path in ipairs(paths) do merge(counts, countWordsIn(path)) end
  return counts
end

---@param paths string[]
---@param workers integer
---@return Counts
local function countWordsPooled(paths, workers)
  local pool <close> = Executors.newFixedThreadPool(workers)
  return pool:map(countWordsIn, paths, { reduce = merge })
end

---@return Counts counts
---@return number seconds the best of five runs, since the first also fills the file cache
local function timed(count, ...)
  local counts, best = nil, math.huge
  for _ = 1, 5 do
    local began = Executors.now()
    counts = count(...)
    best = math.min(best, Executors.now() - began)
  end
  return counts, best
end

local paths = findSources(arg[1] and arg or { "." })
assert(#paths > 0, "no Lua sources found")
local workers = Executors.availableProcessors()
local serial, serialTime = timed(countWords, paths)
local pooled, pooledTime = timed(countWordsPooled, paths, workers)

local words, total = {}, 0
for word, count in pairs(pooled) do words[#words + 1], total = word, total + count end
for word, count in pairs(serial) do assert(pooled[word] == count, "wrong count for " .. word) end
table.sort(words, function(a, b) return pooled[a] > pooled[b] end)

print(("%d words, %d distinct, in %d files"):format(total, #words, #paths))
for i = 1, math.min(5, #words) do print(("%8d  %s"):format(pooled[words[i]], words[i])) end
print(("serial  %6.1f ms"):format(1000 * serialTime))
print(("pooled  %6.1f ms on %d workers, %.2fx"):format(
  1000 * pooledTime, workers, serialTime / pooledTime))
