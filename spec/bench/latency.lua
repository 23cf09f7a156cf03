-- This library's delays and idle costs.

local common = require "spec.bench.common"
local pools = require "spec.bench.pools"
local Executors = require "executors"

local now, check, percentile = Executors.now, common.check, common.percentile

local function add(a, b) return a + b end

---Microseconds by which each tick at a 1 ms fixed rate follows its own due time.
local function lateTicks(ticks)
  local pool = Executors.newScheduledThreadPool(2)
  local late, done = Executors.newBuffer("f64", ticks), Executors.newCountDownLatch(1)
  local tick = 0
  pool:prestartAllCoreThreads()
  pool:scheduleAtFixedRate(function()
    local microseconds = -Executors.currentTask():getDelay() * 1e6
    tick = tick + 1
    if tick <= ticks then late[tick] = microseconds else done:countDown() end
  end, 0.02, 0.001)
  done:await()
  pool:close()
  return table.move(late, 1, ticks, 1, {})
end

local run = {}

function run.lateness(ticks)
  local late = lateTicks(ticks)
  return percentile(late, 0.5), percentile(late, 0.99)
end

---Microseconds from cancel(true) until the loop's to-be-closed variable is closed.
function run.interrupt(n)
  local pool <close> = pools.fixed(1)
  local events, delays = Executors.newBlockingQueue(), {}
  local function loop()
    local _ <close> = setmetatable({}, { __close = function() events:put(now()) end })
    events:put("started")
    while true do end
  end
  for i = 1, n do
    local future = pool:submit(loop)
    events:take()
    Executors.sleep(0.001)
    local began = now()
    future:cancel(true)
    delays[i] = (events:take() - began) * 1e6
  end
  return percentile(delays, 0.5), percentile(delays, 0.99)
end

---The percentage of a core that the whole process uses.
local function cpuShare(job)
  local cpu, began = os.clock(), now()
  job()
  return 100 * (os.clock() - cpu) / (now() - began)
end

---What a task in each frame adds to a loop that only sleeps, and the total.
function run.frames(n)
  local pool <close> = pools.fixed()
  local function loop(work)
    return cpuShare(function()
      for frame = 1, n do
        work(frame)
        Executors.sleep(1 / 60)
      end
    end)
  end
  local total = loop(function(frame) check(pool:submit(add, frame, frame):get(), 2 * frame) end)
  return total - loop(function() end), total
end

---A child process does the sleeping, since Executors.sleep wakes now and then for Ctrl-C.
function run.idle(seconds)
  local _ <close> = pools.fixed()
  local sleeper <close> = assert(io.popen("sleep " .. seconds))
  return cpuShare(function() sleeper:read("a") end)
end

---The most callbacks that any poll(0.001) began after its budget had run out, and its worst time.
function run.pollBudget(n, microseconds)
  local pool <close> = pools.fixed()
  local futures, deadline, late, mostLate, lengths = {}, 0, 0, 0, {}
  local function callback()
    local began = now()
    if began > deadline then late = late + 1 end
    while now() < began + microseconds * 1e-6 do end
  end
  for i = 1, n do futures[i] = pool:submit(add, i, i):onComplete(callback) end
  Executors.allOf(futures):get()
  while n > 0 do
    local began = now()
    deadline, late = began + 0.001, 0
    n = n - Executors.poll(0.001)
    lengths[#lengths + 1] = (now() - began) * 1e6
    mostLate = math.max(mostLate, late)
  end
  return mostLate, percentile(lengths, 0.5)
end

---For strace to watch: polls with a callback outstanding, between two writes.
function run.pollOften(n)
  local pool <close> = pools.fixed()
  local gate = pools.hold(pool)
  pool:submit(add, 1, 1):onComplete(function() end)
  Executors.pollfd()
  Executors.poll()
  io.stderr:write("begin")
  for _ = 1, n do check(Executors.poll(0.001), 0) end
  io.stderr:write("end")
  gate:countDown()
end

function run.pollCalls(n)
  local command = ("strace %s %s pollOften %d 2>&1"):format(arg[-1], arg[0], n)
  local strace <close> = assert(io.popen(command))
  local between = assert(strace:read("a"):match('write%(2, "begin"[^\n]*\n(.-)write%(2, "end"'))
  return (select(2, between:gsub("\n", "")))
end

common.main(run)
