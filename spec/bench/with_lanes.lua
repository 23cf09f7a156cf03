-- The workloads on two persistent lanes of Lua Lanes 3.17 or 4.

local common = require "spec.bench.common"
local lanes = require "lanes"

-- Jobs and results each get their own keeper state, hence their own lock.
local V4 = package.loaded.lanes_core ~= nil
lanes = lanes.configure(V4 and { nb_user_keepers = 2 } or { nb_keepers = 3, with_timers = false })
local now, check = lanes.now_secs, common.check

-- In Lanes 4 received data barely triggers a collection. Stepping by hand is its best case.
local GC_KIB = V4 and ({ table = 256, blob = 1024 })[arg[1]] or 0

local function receive(linda, least, most)
  if V4 then return linda:receive_batched("q", least, most) end
  return linda:receive(linda.batched, "q", least, most)
end

---A job is three values (id, a, b) and a result two (id, value): no table for each message.
local function worker(jobs, results, task)
  local fn = task == "add" and function(a, b) return a + b end or function(a) return a end
  while true do
    local _, id, a, b = receive(jobs, 3, 3)
    if not id then return true end
    results:send("q", id, fn(a, b))
    if GC_KIB > 0 then collectgarbage("step", GC_KIB) end
  end
end

local spawn = lanes.gen("*", worker) -- all standard libraries, as the others' workers have

local function newLinda(group)
  return V4 and lanes.linda { group = group } or lanes.linda("q", group)
end

local function start(task, isCold)
  local jobs, results = newLinda(1), newLinda(2)
  local pool = { spawn(jobs, results, task), spawn(jobs, results, task) }
  if not isCold then lanes.sleep(0.02) end
  return pool, jobs, results
end

local function stop(pool, jobs)
  for _ = 1, #pool do jobs:send("q", false, 0, 0) end
  for _, lane in ipairs(pool) do assert(lane:join()) end
end

local run = {}

function run.tiny(n)
  local pool, jobs, results = start("add")
  local sum, left, began = 0, n, now()
  for i = 1, n do jobs:send("q", i, i, i) end
  while left > 0 do
    local got = { receive(results, 2, 200) }
    for k = 2, #got, 2 do sum = sum + got[k + 1] - got[k] end
    left = left - #got // 2
  end
  common.collect()
  local seconds = now() - began
  stop(pool, jobs)
  check(sum, n * (n + 1) // 2)
  return n / seconds
end

local function addOnce(jobs, results, i)
  jobs:send("q", i, i, i)
  local _, id, v = receive(results, 2, 2)
  return v - id
end

function run.roundtrip(n)
  local pool, jobs, results = start("add")
  local sum, began = 0, now()
  for i = 1, n do sum = sum + addOnce(jobs, results, i) end
  local seconds = now() - began
  stop(pool, jobs)
  check(sum, n * (n + 1) // 2)
  return n / seconds
end

local function echoRate(n, window, payload, checksum)
  local pool, jobs, results = start("echo")
  local sum, sent, began = 0, 0, now()
  for done = 0, n - 1 do
    while sent < n and sent - done < window do
      sent = sent + 1
      jobs:send("q", sent, payload, 0)
    end
    sum = sum + checksum(select(3, receive(results, 2, 2)))
    if GC_KIB > 0 then collectgarbage("step", GC_KIB) end
  end
  local seconds = now() - began
  stop(pool, jobs)
  check(sum, n * checksum(payload))
  return n / seconds
end

function run.table(n, window) return echoRate(n, window, common.records(), common.sumRecords) end
function run.blob(n, window) return echoRate(n, window, common.blob(), common.sumBlob) end

function run.startup(n)
  local sum, began = 0, now()
  for i = 1, n do
    local pool, jobs, results = start("add", true)
    sum = sum + addOnce(jobs, results, i)
    stop(pool, jobs)
  end
  local seconds = now() - began
  check(sum, n * (n + 1) // 2)
  return n / seconds
end

---Each of two lanes gets a copy of the data, and half of the batches.
require("spec.bench.jobs").offer(run, "", now, function(name, data, batches, addSums)
  local begin, half = lanes.gen("*", function(job, copy, ...)
    local sums = {}
    for _, batch in ipairs { ... } do require("spec.bench.jobs")[job].work(copy, batch, sums) end
    return sums
  end), #batches // 2
  local first = begin(name, data, table.unpack(batches, 1, half))
  local second = begin(name, data, table.unpack(batches, half + 1))
  addSums(first[1])
  addSums(second[1])
end)

common.main(run)
