-- Keys, held tasks and graphs, with two workers.

local common = require "spec.bench.common"
local pools = require "spec.bench.pools"
local Executors = require "executors"

local now, check = Executors.now, common.check

local function add(a, b) return a + b end

local function rateOver(targets, n, whenSubmitted)
  local futures, sum, began = {}, 0, now()
  for i = 1, n do futures[i] = targets[i % #targets + 1]:submit(add, i, i) end
  if whenSubmitted then whenSubmitted() end
  for i = 1, n do sum = sum + futures[i]:get() end
  check(sum, n * (n + 1))
  futures = nil -- luacheck: no unused
  common.collect()
  return n / (now() - began)
end

local run = {}

function run.keyed(n, keys)
  local pool <close>, views = pools.fixed(), {}
  for key = 1, keys do views[key] = pool:with { key = key } end
  return rateOver(views, n)
end

---All wait behind the first task of their key, until the last has been submitted.
function run.held(n)
  local pool <close>, gate = pools.fixed(), Executors.newCountDownLatch(1)
  local view = pool:with { key = 1, maxConcurrent = 1 }
  view:execute(gate.await, gate)
  return rateOver({ view }, n, function() gate:countDown() end)
end

---Each node needs two earlier nodes, and the graph is whole before any runs.
function run.graph(n)
  local pool <close>, root = pools.fixed(), Executors.newPromise()
  local nodes, began = { [0] = root:getFuture() }, now()
  for i = 1, n do nodes[i] = nodes[i - 1]:thenCombine(nodes[i // 2], math.max, pool) end
  root:complete(7)
  check(nodes[n]:get(), 7)
  return n / (now() - began)
end

---The bytes that stay for each key, once as many others have warmed the process up.
function run.keyBytes(n)
  local pool <close> = pools.fixed()
  local function useKeys(first)
    for key = first, first + n - 1 do
      local future = pool:with { key = key }:submit(add, 1, 1)
      if key % 1000 == 0 then future:get() end
    end
    pool:awaitQuiescence()
    collectgarbage()
    return common.bytes("VmRSS")
  end
  local before = useKeys(1)
  return math.max(useKeys(n + 1) - before, 0) / n
end

common.main(run)
