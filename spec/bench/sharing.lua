-- Frozen tables.

local common = require "spec.bench.common"
local pools = require "spec.bench.pools"
local Executors = require "executors"

local now, check = Executors.now, common.check

local function dictionary(count)
  local entries, keys = {}, {}
  for i = 1, count do
    keys[i] = "key " .. i
    entries[keys[i]] = i
  end
  return entries, keys
end

local function secondsOfTasks(n, task)
  local pool <close> = pools.fixed()
  local futures, sum, began = {}, 0, now()
  for i = 1, n do futures[i] = pool:submit(task) end
  for i = 1, n do sum = sum + futures[i]:get() end
  check(sum, 7 * n)
  return now() - began
end

local function secondsOfLookUps(n, entries, keys)
  local wanted, sum, want = {}, 0, 0
  math.randomseed(1)
  for i = 1, n do
    local number = math.random(#keys)
    wanted[i], want = keys[number], want + number
  end
  local began = now()
  for i = 1, n do sum = sum + entries[wanted[i]] end
  check(sum, want)
  return now() - began
end

local run = {}

function run.emptyTasks(n) return secondsOfTasks(n, function() return 7 end) end

function run.frozenTasks(n)
  local frozen = Executors.freeze((dictionary(100000)))
  collectgarbage()
  return secondsOfTasks(n, function() return frozen["key 7"] end)
end

function run.plainLookUps(n) return secondsOfLookUps(n, dictionary(100000)) end

function run.frozenLookUps(n)
  local entries, keys = dictionary(100000)
  return secondsOfLookUps(n, Executors.freeze(entries), keys)
end

---Every worker reads all of the records at the same time. A record takes 250 bytes in Lua.
function run.peak(workers, count)
  local records = common.records(count)
  local began = now()
  local frozen = Executors.freeze(records)
  local seconds = now() - began
  local pool <close> = pools.fixed(workers)
  local together, futures = Executors.newCountDownLatch(workers), {}
  for i = 1, workers do
    futures[i] = pool:submit(function()
      local sum = common.sumRecords(frozen)
      together:countDown()
      together:await()
      return sum
    end)
  end
  for _, future in ipairs(futures) do check(future:get(), common.sumRecords(records)) end
  return common.bytes("VmHWM"), seconds
end

common.main(run)
