-- Usage: soak.lua SECONDS SEED
-- Mixes commands, cancellation and time limits, and fails unless memory, threads and descriptors
-- stay flat and no process is left. It needs Linux's /proc.

local Executors = require "executors"
local proc = require "spec.support.proc"

local SECONDS, SEED = tonumber(arg[1]), math.tointeger(tonumber(arg[2]))
local BATCH, WARM_UP, MOST_GROWTH_KIB = 40, 0.25, 2048
-- Its length marks this run's sleepers.
local SLEEP = ("sleep 9%07d"):format(proc.pid())

local function output(command)
  local pipe <close> = assert(io.popen(command))
  return pipe:read("a")
end

local function feed(command, size)
  local pipe <close> = assert(io.popen(command, "w"))
  return pipe:write(("x"):rep(size)) ~= nil
end

---Each is a task, and what it gives if it is left to finish; or nil if it never would.
local WORK = {
  { function() return select(3, os.execute("exit 3")) end, 3 },
  { function() return output("echo word") end, "word\n" },
  { function() return #output("head -c 300000 /dev/zero") end, 300000 },
  { function() return io.popen("echo unclosed"):read("l") end, "unclosed" },
  { function() return feed("cat >/dev/null", 200000) end, true },
  { function() return feed("exit", 200000) end, false },
  { function() os.execute(SLEEP) end },
  { function() output(SLEEP .. " | " .. SLEEP) end },
  { function() output(SLEEP .. " &") end },
  { function() output("while :; do " .. SLEEP .. " & sleep 0.01; done") end },
  { function() feed(SLEEP, 200000) end },
  { function()
    local _ = io.popen(SLEEP)
    while true do local _ = {} end
  end },
}
local STUBBORN = { function() os.execute("trap '' TERM; " .. SLEEP .. "; " .. SLEEP) end }

local tally = setmetatable({}, { __index = function() return 0 end })

local function start(pool)
  local work = math.random(300) == 1 and STUBBORN or WORK[math.random(#WORK)]
  local ending = math.random(work[2] == nil and 2 or 4)
  local target = ending == 1 and pool:with { timeLimit = math.random() * 0.02 + 0.0001 } or pool
  return { future = target:submit(work[1]), expected = work[2], isCancelled = ending == 2 }
end

local function runBatch(pools)
  local jobs = {}
  for i = 1, BATCH do jobs[i] = start(pools[math.random(#pools)]) end
  for _, job in ipairs(jobs) do
    if job.isCancelled then
      Executors.sleep(math.random() * 0.004)
      job.future:cancel(true)
    end
  end
  for _, job in ipairs(jobs) do
    local ok, result = pcall(job.future.get, job.future, 30)
    local kind = ok and "finished" or result.kind
    assert(ok and result == job.expected or kind == "cancelled" or kind == "timeLimit", result)
    tally[kind] = tally[kind] + 1
  end
end

---The KiB that the pool's states hold after a collection, which closes every dropped pipe.
local function collectInWorkers(pool)
  local together, futures, total = Executors.newCountDownLatch(pool:getCorePoolSize()), {}, 0
  for i = 1, pool:getCorePoolSize() do
    futures[i] = pool:submit(function()
      together:countDown()
      together:await()
      collectgarbage()
      return math.floor(collectgarbage("count"))
    end)
  end
  for _, future in ipairs(futures) do total = total + future:get(30) end
  return total
end

---With every worker idle. A worker's state keeps a varying number of freed pages, so Lua counts the
---state's memory, and the rest of the process is measured with fresh states.
local function measure(pools)
  local inStates = 0
  for _, pool in ipairs(pools) do
    inStates = inStates + collectInWorkers(pool)
    pool:reload()
    collectInWorkers(pool)
  end
  collectgarbage()
  local sleepers = tonumber(output(("pgrep -cf '[s]%s'"):format(SLEEP:sub(2))))
  local figures = { KiB = proc.status "VmRSS" + inStates, threads = proc.status "Threads",
    descriptors = proc.descriptorCount(), left = #proc.children() + sleepers }
  print(("%d KiB, %d threads, %d descriptors, %d processes left"):format(figures.KiB,
    figures.threads, figures.descriptors, figures.left))
  return figures
end

local function runFor(seconds, pools)
  local deadline = Executors.now() + seconds
  repeat runBatch(pools) until Executors.now() > deadline
  return measure(pools)
end

print(("seed %d"):format(SEED))
math.randomseed(SEED)
local pools = {
  Executors.newFixedThreadPool(4), Executors.newWorkStealingPool(2),
  Executors.newFixedThreadPool(2, { threadFactory = { maxTasks = 20 } }),
}
local warm = runFor(WARM_UP * SECONDS, pools)
local last = runFor((1 - WARM_UP) * SECONDS, pools)
print(("%d finished, %d cancelled, %d past their limit"):format(tally.finished, tally.cancelled,
  tally.timeLimit))
assert(last.left == 0, "a process is left")
assert(last.threads == warm.threads and last.descriptors == warm.descriptors, "a leak")
assert(last.KiB - warm.KiB < MOST_GROWTH_KIB, "memory has grown")
