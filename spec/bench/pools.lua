-- The pools of this library's workloads.

local Executors = require "executors"

local pools = {}

---Starts the threads and their states outside the timed part.
function pools.warm(pool, workers)
  local together, futures = Executors.newCountDownLatch(workers), {}
  for i = 1, workers do
    futures[i] = pool:submit(function()
      together:countDown()
      together:await()
    end)
  end
  Executors.allOf(futures):get()
  Executors.sleep(0.02)
  return pool
end

function pools.fixed(workers, options)
  return pools.warm(Executors.newFixedThreadPool(workers or 2, options), workers or 2)
end

---Occupies two workers until the latch that it returns is opened.
function pools.hold(pool)
  local started, gate = Executors.newCountDownLatch(2), Executors.newCountDownLatch(1)
  for _ = 1, 2 do
    pool:execute(function()
      started:countDown()
      gate:await()
    end)
  end
  started:await()
  return gate
end

return pools
