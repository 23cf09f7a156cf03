-- Whole jobs, as every contestant does them. A job has data that all of its work reads, and a list
-- of strings as its input, which are called batches. Its `work` adds what it finds in one batch to
-- a table of numbers.

local jobs = { logs = {}, records = {}, paths = {}, words = {} }

jobs.NAMES = { "logs", "records", "paths", "words" }

local BATCHES = 8
local CLIENTS, SIDE, VOCABULARY = 100000, 200, 10000

---Each batch has `count` results of `item`.
local function batchesOf(count, item, batchCount)
  local batches = {}
  math.randomseed(1)
  for batch = 1, batchCount or BATCHES do
    local items = {}
    for i = 1, count do items[i] = item() end
    batches[batch] = table.concat(items)
  end
  return batches
end

local function address(number)
  return ("10.%d.%d.%d"):format(number >> 16, number >> 8 & 255, number & 255)
end

local function makeLogs(size, describe)
  local clients = {}
  for i = 1, CLIENTS do clients[address(i)] = describe("country " .. i % 150, i) end
  return clients, batchesOf(size * 8000, function()
    return ('%s - - [10/Oct/2025:13:55:36 +0000] "GET /item/%d HTTP/1.1" %d %d\n'):format(
      address(math.random(CLIENTS)), math.random(5000), math.random(9) > 1 and 200 or 404,
      math.random(20000))
  end)
end

---The bytes that each country has been sent, and the count of each status.
local function summarise(text, sums, countryOf)
  for from, status, bytes in text:gmatch('(%S+) %S+ %S+ %b[] "[^"]*" (%d+) (%d+)\n') do
    local country = countryOf(from)
    sums[country], sums[status] = (sums[country] or 0) + tonumber(bytes), (sums[status] or 0) + 1
  end
  return sums
end

function jobs.logs.make(size) return makeLogs(size, function(country) return country end) end

function jobs.logs.work(countries, text, sums)
  return summarise(text, sums, function(from) return countries[from] end)
end

---The same job, with a table for each client.
function jobs.records.make(size)
  return makeLogs(size, function(country, id) return { country = country, id = id } end)
end

function jobs.records.work(clients, text, sums)
  return summarise(text, sums, function(from) return clients[from].country end)
end

function jobs.paths.make(size)
  local costs = {}
  math.randomseed(2)
  for cell = 1, SIDE * SIDE do
    local x, y = (cell - 1) % SIDE, (cell - 1) // SIDE
    local isWall = x == 0 or y == 0 or x == SIDE - 1 or y == SIDE - 1 or x % 2 + y % 2 == 0
    costs[cell] = not isWall and math.random(5)
  end
  local function corridor()
    return (2 * math.random(SIDE // 2 - 1) - 1) * SIDE + math.random(2, 99)
  end
  return costs, batchesOf(1, function() return corridor() .. " " .. corridor() end, size * 16)
end

local function push(heap, size, entry)
  while size > 1 and heap[size // 2] > entry do heap[size], size = heap[size // 2], size // 2 end
  heap[size] = entry
end

local function pop(heap, size)
  local first, entry, at = heap[1], heap[size], 1
  while 2 * at < size do
    local child = 2 * at
    if child + 1 < size and heap[child + 1] < heap[child] then child = child + 1 end
    if heap[child] >= entry then break end
    heap[at], at = heap[child], child
  end
  heap[at] = entry
  return first
end

local STEPS, CELLS = { -1, 1, -SIDE, SIDE }, SIDE * SIDE + 1

---A*, with a binary heap whose entries are an estimate and a cell in one number.
local function cheapest(costs, start, goal)
  local heap, size, best, closed = { start }, 1, { [start] = 0 }, {}
  local goalX, goalY = goal % SIDE, goal // SIDE
  while true do
    local cell = pop(heap, size) % CELLS
    size = size - 1
    if cell == goal then return best[cell] end
    for i = 1, closed[cell] and 0 or 4 do
      local near = cell + STEPS[i]
      local cost = not closed[near] and costs[near]
      if cost and best[cell] + cost < (best[near] or math.huge) then
        best[near], size = best[cell] + cost, size + 1
        local rest = math.abs(near % SIDE - goalX) + math.abs(near // SIDE - goalY)
        push(heap, size, (best[near] + rest) * CELLS + near)
      end
    end
    closed[cell] = true
  end
end

function jobs.paths.work(costs, text, sums)
  for start, goal in text:gmatch("(%d+) (%d+)") do
    sums[start] = (sums[start] or 0) + cheapest(costs, tonumber(start), tonumber(goal))
  end
  return sums
end

---The words' frequencies follow Zipf's law.
function jobs.words.make(size)
  local words = {}
  for i = 1, VOCABULARY do
    words[i] = tostring(i * 7919):gsub(".", function(d) return string.char(d:byte() + 49) end)
      .. " "
  end
  return {}, batchesOf(size * 40000, function() return words[VOCABULARY ^ math.random() // 1] end)
end

function jobs.words.work(_, text, sums)
  for word in text:gmatch("%a+") do sums[word] = (sums[word] or 0) + 1 end
  return sums
end

local function serially(name, data, batches)
  local sums = {}
  for _, batch in ipairs(batches) do jobs[name].work(data, batch, sums) end
  return sums
end

---Adds a workload for each job, which gives its rate, its seconds, the peak of memory, and what
---the contestant returns. `contestant(name, data, batches, add)` calls `add` with sums until it has
---given those of all the batches. Nil means serial.
function jobs.offer(workloads, suffix, now, contestant)
  local common = require "spec.bench.common"
  for _, name in ipairs(jobs.NAMES) do
    workloads[name .. suffix] = function(size)
      local data, batches = jobs[name].make(size)
      collectgarbage()
      local total, began, remark = {}, now(), nil
      if contestant then
        remark = contestant(name, data, batches, function(sums)
          for key, number in pairs(sums) do total[key] = (total[key] or 0) + number end
        end)
      else
        serially(name, data, batches)
      end
      local seconds, peak = now() - began, common.bytes("VmHWM")
      for key, number in pairs(contestant and serially(name, data, batches) or {}) do
        common.check(total[key], number)
      end
      return 1 / seconds, seconds, peak, remark
    end
  end
end

return jobs
