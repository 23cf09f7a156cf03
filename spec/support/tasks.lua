-- Task bodies that many specs share. They travel by name, so workers load this module too:
-- it must stay free of busted.

local Executors = require "executors"

local tasks = {}

function tasks.nothing() end

function tasks.identity(...) return ... end

function tasks.double(n) return 2 * n end

function tasks.range(count, step)
  local list = {}
  for i = 1, count do list[i] = i * (step or 1) end
  return list
end

function tasks.raise(value) error(value, 0) end

function tasks.put(queue, value) queue:put(value) end

function tasks.increment(counter) return counter:add(1) end

---Counts `started` down, waits for `gate` and returns the other arguments.
function tasks.hold(started, gate, ...)
  started:countDown()
  gate:await()
  return ...
end

---Waits for `gate` and returns the other arguments.
function tasks.after(gate, ...)
  gate:await()
  return ...
end

---Returns the worker's name once as many tasks as the latch counts are running together.
function tasks.meet(latch)
  latch:countDown()
  latch:await()
  return Executors.currentThreadName()
end

---Returns once the task's pool has been shut down, as it is when the script has ended.
function tasks.awaitShutdown()
  while not Executors.currentPool():isShutdown() do Executors.sleep(0.001) end
end

-- In a simulation or a manual pool, nothing else runs while a task computes.
local TAKES_TURNS = os and (os.getenv("SPEC_SEED") or os.getenv("LAUNCHER_MANUAL"))

---Computes for ever. It allocates because TSan delivers signals only inside calls it intercepts.
function tasks.spin(started)
  if started then started:countDown() end
  while TAKES_TURNS do Executors.sleep(0.001) end
  while true do local _ = {} end
end

---Blocks in a C call that no interrupt can end, until a writer opens and closes the FIFO.
function tasks.readFifo(path)
  local fifo <close> = assert(io.open(path))
  return fifo:read("a")
end

---A to-be-closed value that puts the kind of the error it was closed with into `log`.
function tasks.guard(log)
  return setmetatable({}, {
    __close = function(_, err) log:put(type(err) == "table" and err.kind or tostring(err)) end,
  })
end

return tasks
