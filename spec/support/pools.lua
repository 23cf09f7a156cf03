-- Pools that are stopped when the spec ends, however it ends, and ways to bring them to a state.

local Executors = require "executors"
local tasks = require "spec.support.tasks"

local pools = {}
local owned = {}

local function owning(factory)
  return function(...)
    local pool = factory(...)
    owned[#owned + 1] = pool
    return pool
  end
end

pools.new = owning(Executors.newThreadPoolExecutor)
pools.fixed = owning(Executors.newFixedThreadPool)
pools.single = owning(Executors.newSingleThreadExecutor)
pools.cached = owning(Executors.newCachedThreadPool)
pools.scheduled = owning(Executors.newScheduledThreadPool)
pools.singleScheduled = owning(Executors.newSingleThreadScheduledExecutor)
pools.stealing = owning(Executors.newWorkStealingPool)

---One of each kind of pool that can run two tasks at once, as pairs of name and constructor.
pools.kinds = {
  { "fixed", function(options) return pools.fixed(2, options) end },
  { "cached", function(options) return pools.cached(options) end },
  { "scheduled", function(options) return pools.scheduled(2, options) end },
  { "work-stealing", function(options) return pools.stealing(2, options) end },
}

function pools.stopAll()
  local stopping = owned
  owned = {}
  for _, pool in ipairs(stopping) do pool:shutdownNow() end
  for _, pool in ipairs(stopping) do pool:awaitTermination() end
end

---Keeps `count` workers (default 1) busy until the returned latch is counted down.
---@return table gate
---@return table ... the futures of the held tasks, which return their position
function pools.occupy(pool, count)
  count = count or 1
  local started, gate = Executors.newCountDownLatch(count), Executors.newCountDownLatch(1)
  local futures = {}
  for i = 1, count do futures[i] = pool:submit(tasks.hold, started, gate, i) end
  started:await()
  return gate, table.unpack(futures)
end

---Submits `fn(started, ...)` and returns its future once it has counted `started` down.
function pools.start(pool, fn, ...)
  local started = Executors.newCountDownLatch(1)
  local future = pool:submit(fn, started, ...)
  started:await()
  return future
end

---What `dump` says of that future's task, or nil.
function pools.entryOf(future)
  for _, task in ipairs(Executors.dump()) do
    if task.future == future then return task end
  end
end

---A view for a spec in which `fn` must get some way before a real time limit ends it. The worker
---first loads all that `fn` needs, which on a busy machine can take longer than a short limit.
function pools.timeLimited(pool, fn)
  pool:submit(tasks.nothing, fn):get()
  return pool:with { timeLimit = 1 }
end

---A pool whose one worker is held and whose one queue slot is taken.
---@return table pool
---@return table gate releases the worker
---@return table queued the future in the queue, which returns "queued"
function pools.saturated(handler, options)
  options = options or {}
  options.corePoolSize, options.handler = 1, handler
  options.workQueue = { type = "array", capacity = 1 }
  local pool = pools.new(options)
  local gate = pools.occupy(pool)
  return pool, gate, pool:submit(tasks.identity, "queued")
end

return pools
