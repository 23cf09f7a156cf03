-- This library's rates, with two workers and default options unless a workload says otherwise.

local common = require "spec.bench.common"
local pools = require "spec.bench.pools"
local Executors = require "executors"

local now, check = Executors.now, common.check

local function add(a, b) return a + b end
local function echo(value) return value end

local function sumOf(futures)
  local sum = 0
  for i = 1, #futures do sum = sum + futures[i]:get() end
  return sum
end

local function submitAll(pool, n, submit)
  local futures = {}
  for i = 1, n do futures[i] = submit and submit(i) or pool:submit(add, i, i) end
  return futures
end

local function tinyRate(n, workers, options)
  local pool <close> = pools.fixed(workers, options)
  local began = now()
  check(sumOf(submitAll(pool, n)), n * (n + 1))
  common.collect()
  return n / (now() - began)
end

local run = {}

function run.tiny(n, workers) return tinyRate(n, workers) end
function run.metrics(n) return tinyRate(n, 2, { metrics = true }) end

function run.floor(n)
  local pool, began = { submit = require "handle_floor" }, now()
  check(sumOf(submitAll(pool, n)), n)
  common.collect()
  return n / (now() - began)
end

---The seconds for tasks of that many lines, of which only the last runs. Each closure is sent
---just once if `areNew`. With `madeAhead` 0 the time includes making them, and collecting them.
local function closureSeconds(n, lines, madeAhead, areNew)
  local pool <close> = pools.fixed()
  local make = load("local a, b = ... return function() if a < 0 then\n" ..
    ("a = a * 3 + b\n"):rep(lines - 1) .. "end return a + b end")
  local closures = {}
  for i = 1, madeAhead do closures[i] = make(1, 2) end
  local known, began = make(1, 2), now()
  check(sumOf(submitAll(pool, n, function(i)
    return pool:submit(areNew and (closures[i] or make(1, 2)) or known)
  end)), 3 * n)
  return now() - began
end

function run.newClosures(n, lines, madeAhead) return closureSeconds(n, lines, madeAhead, true) end
function run.knownClosure(n, lines, madeAhead) return closureSeconds(n, lines, madeAhead) end

local function roundtripRate(n, options)
  local pool <close> = pools.fixed(2, options)
  local sum, began = 0, now()
  for i = 1, n do sum = sum + pool:submit(add, i, i):get() end
  check(sum, n * (n + 1))
  return n / (now() - began)
end

function run.roundtrip(n) return roundtripRate(n) end
function run.sleepingRoundtrip(n) return roundtripRate(n, { spin = false }) end

local function echoRate(n, window, payload, checksum)
  local pool <close> = pools.fixed()
  local futures, sum, sent, began = {}, 0, 0, now()
  for done = 1, n do
    while sent < n and sent - done + 1 < window do
      sent = sent + 1
      futures[sent] = pool:submit(echo, payload())
    end
    sum = sum + checksum(futures[done]:get())
    futures[done] = nil
  end
  local seconds = now() - began
  check(sum, n * checksum(payload()))
  return n / seconds, common.bytes("VmHWM")
end

function run.table(n, window, records)
  return echoRate(n, window, common.always(common.records(records)), common.sumRecords)
end

function run.blob(n, window)
  return echoRate(n, window, common.always(common.blob()), common.sumBlob)
end

function run.newBlobs(n, window) return echoRate(n, window, common.newBlobs(), common.sumBlob) end

function run.list(nodes)
  local list
  for i = 1, nodes do list = { value = i, next = list } end
  local function length(node)
    local count = 0
    while node do count, node = count + 1, node.next end
    return count
  end
  return echoRate(1, 1, common.always(list), length)
end

function run.startup(n)
  local sum, began = 0, now()
  for i = 1, n do
    local pool <close> = Executors.newFixedThreadPool(2)
    pool:prestartAllCoreThreads() -- Lanes starts both of its workers too
    sum = sum + pool:submit(add, i, i):get()
  end
  check(sum, n * (n + 1))
  return n / (now() - began)
end

---Also the bytes of each task: its future, its handle, and its place in the list of futures.
local function queueDeep(pool, n)
  local gate = pools.hold(pool)
  local futures, before, began = {}, common.bytes("VmRSS"), now()
  for i = 1, n do futures[i] = pool:submit(add, i, i) end
  local bytes = common.bytes("VmRSS") - before
  gate:countDown()
  check(sumOf(futures), n * (n + 1))
  return n / (now() - began), bytes / n
end

function run.queued(n)
  local pool <close> = pools.fixed()
  return queueDeep(pool, n)
end

function run.map(n)
  local pool <close> = pools.fixed()
  local numbers, sum = {}, 0
  for i = 1, n do numbers[i] = i end
  local began = now()
  local doubled = pool:map(function(x) return 2 * x end, numbers)
  local seconds = now() - began
  for i = 1, n do sum = sum + doubled[i] end
  check(sum, n * (n + 1))
  return n / seconds
end

---Forks one branch and computes the other, as JdkBench does.
function run.forks(depth)
  local pool <close> = pools.warm(Executors.newWorkStealingPool(2), 2)
  local fork = Executors.fork
  local function fib(n)
    if n < 2 then return n end
    local left = fork(fib, n - 1)
    return fib(n - 2) + left:get()
  end
  local value, following = 0, 1
  for _ = 1, depth do value, following = following, value + following end
  local began = now()
  check(pool:submit(fib, depth):get(), value)
  return (following - 1) / (now() - began), common.bytes("VmHWM")
end

function run.timers(n)
  local pool <close> = Executors.newScheduledThreadPool(2)
  math.randomseed(1)
  local timers, began = {}, now()
  for i = 1, n do timers[i] = pool:schedule(add, 3600 + 3600 * math.random(), i, i) end
  for i = 1, n do assert(timers[i]:cancel()) end
  local seconds = now() - began
  check(pool:getQueueSize(), 0)
  return n / seconds
end

---Registers classes, and sends an instance of each as it goes.
function run.classes(n)
  local pool <close> = pools.fixed()
  local began = now()
  for i = 1, n do
    local class = Executors.register("class " .. i, { __index = { number = i } })
    check(pool:submit(echo, setmetatable({}, class)):get().number, i)
  end
  return n / (now() - began)
end

common.main(run)
