-- A producer, three workers and a consumer joined by bounded queues. A stage that runs ahead waits
-- for the next one, and closing a queue tells its readers that there is no more.

local Executors = require "executors"

local LIMIT, BATCH, TESTERS = 100000, 1000, 3

---@param first integer
---@param last integer
---@return integer[]
local function primesBetween(first, last)
  local primes = {}
  for n = math.max(first, 2), last do
    local divisor = 2
    while divisor * divisor <= n and n % divisor ~= 0 do divisor = divisor + 1 end
    if divisor * divisor > n then primes[#primes + 1] = n end
  end
  return primes
end

local ranges, found = Executors.newBlockingQueue(4), Executors.newBlockingQueue(4)

local function produce()
  for first = 1, LIMIT, BATCH do ranges:put { first = first, last = first + BATCH - 1 } end
  ranges:close()
end

local function test()
  for range in ranges.take, ranges do found:put(primesBetween(range.first, range.last)) end
end

---@return integer count
local function consume()
  local count = 0
  for primes in found.take, found do count = count + #primes end
  return count
end

-- Every stage holds its worker while it waits, so each needs a thread of its own.
local pool <close> = Executors.newCachedThreadPool()
local consumer = pool:submit(consume)
local upstream = { pool:submit(produce) }
for _ = 1, TESTERS do upstream[#upstream + 1] = pool:submit(test) end

Executors.allOf(upstream):get() -- if a stage fails, this raises and <close> stops the others
found:close()

assert(consumer:get() == #primesBetween(1, LIMIT), "the count differs from the serial one")
print(("%d primes up to %d"):format(consumer:get(), LIMIT))
