-- Ten tasks meet a pool with room for eight: two core workers, three queue slots, and three more
-- workers once the queue is full. discardOldest makes room for the last two.

local Executors = require "executors"

local pool <close> = Executors.newThreadPoolExecutor {
  corePoolSize = 2,
  maximumPoolSize = 5,
  workQueue = { type = "array", capacity = 3 },
  handler = "discardOldest",
}
local gate = Executors.newCountDownLatch(1)

---@return string worker
local function job()
  gate:await()
  return Executors.currentThreadName()
end

local futures = {}
for id = 1, 10 do
  futures[id] = pool:submit(job)
  print(("submit %2d: %d workers, %d queued"):format(id, pool:getPoolSize(), pool:getQueueSize()))
end
gate:countDown()

local cancelled = {}
for id, future in ipairs(futures) do
  if future:isCancelled() then
    cancelled[#cancelled + 1] = id
    print(("task %2d cancelled"):format(id))
  else
    print(("task %2d ran on %s"):format(id, future:get()))
  end
end
assert(table.concat(cancelled, " ") == "3 4", "the two oldest queued tasks should be cancelled")
