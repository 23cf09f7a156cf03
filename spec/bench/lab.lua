-- The simulator against the closed forms and against real threads, and its speed.

local closedForm = require "spec.support.closed_form"
local common = require "spec.bench.common"
local lab = require "executors.lab"

local MEAN = 0.02
local EXPONENTIAL = { distribution = "exponential", mean = MEAN }

local function compare(label, simulated, reference)
  print(("%-44s %10.4g %10.4g %+7.1f%%"):format(
    label, simulated, reference, 100 * (simulated / reference - 1)))
end

local function timeRun(hours)
  local began = os.clock()
  local result = lab.simulate {
    duration = 3600 * hours,
    load = { rate = 1000, service = EXPONENTIAL },
    pools = { { corePoolSize = 24, workQueue = { type = "array", capacity = 100 } } },
  }[1]
  print(("%d h, %d tasks: %.2f s, peak %.1f MB"):format(
    hours, result.submitted, os.clock() - began, common.bytes("VmHWM") / 1e6))
end

local function againstClosedForm(rate, workers, capacity)
  local result = lab.simulate {
    duration = 2e6 / rate,
    load = { rate = rate, service = EXPONENTIAL },
    pools = { { corePoolSize = workers, workQueue = { type = "linked", capacity = capacity } } },
  }[1]
  local rejection, wait = closedForm(rate, MEAN, workers, capacity or 1000)
  local name = ("M/M/%d%s at %d a second"):format(
    workers, capacity and "/" .. workers + capacity or "", rate)
  compare(name .. ", mean wait", result.wait.mean, wait)
  if capacity then compare(name .. ", rejected", result.rejected / result.submitted, rejection) end
end

local function againstThreads(name, poolName)
  local scenario = dofile("examples/scenarios/" .. name .. ".lua")
  for _, pool in ipairs(scenario.pools) do
    if pool.name == poolName then scenario.pools = { pool } end
  end
  local simulated, real = lab.simulate(scenario)[1], lab.run(scenario)[1]
  name = name .. ", " .. poolName
  if real.rejected > 0 then compare(name .. ", rejected", simulated.rejected, real.rejected) end
  compare(name .. ", mean wait", simulated.wait.mean, real.wait.mean)
  compare(name .. ", p99 latency", simulated.latency.p99, real.latency.p99)
end

local ARGUMENTS = { fetcher = "%d 240 %s", service = "%d %s" }

local function traceExample(example, size, path)
  local command = ("%s examples/%s.lua " .. ARGUMENTS[example]):format(arg[-1], example, size, path)
  assert(assert(io.popen(command)):read("a"):find("^%a+ %d+ "))
end

local function replay(run, path, size)
  return run({ load = { trace = path }, pools = { { corePoolSize = size } } })[1].latency.p99
end

local function p99InTrace(path)
  local plan = require("executors.lab.scenario").plan { load = { trace = path } }
  return require("executors.lab.observed").result(plan.traced, plan.duration).latency.p99
end

local function againstExample(example, traced, size)
  local path = os.tmpname()
  traceExample(example, traced, path)
  local name = ("%s of %d as %d, p99 latency"):format(example, traced, size)
  local simulated = replay(lab.simulate, path, size)
  compare(name .. ", --real", simulated, replay(lab.run, path, size))
  traceExample(example, size, path)
  compare(name .. ", rerun", simulated, p99InTrace(path))
  os.remove(path)
end

local function timeReading(label, format)
  local path = os.tmpname()
  local file <close> = assert(io.open(path, "w"))
  file:write("arrival,service_ms,path\n")
  for i = 1, 1000000 do
    file:write(format(i / 1000), (",%.3f,/cart\n"):format(40 * math.random()))
  end
  file:flush()
  local began = os.clock()
  lab.simulate { load = { csv = path }, pools = { { corePoolSize = 24 } } }
  print(("a million rows with %s: %.2f s"):format(label, os.clock() - began))
  os.remove(path)
end

timeRun(1)
timeRun(10)
timeReading("seconds", function(time) return ("%.6f"):format(time) end)
timeReading("dates", function(time)
  return os.date("!%Y-%m-%dT%H:%M:", time // 1) .. ("%06.3fZ"):format(time % 60)
end)
print(("%-44s %10s %10s %8s"):format("", "simulated", "reference", "error"))
againstClosedForm(35, 1)
againstClosedForm(150, 4)
againstClosedForm(200, 4, 10)
againstClosedForm(300, 4, 50)
againstThreads("steady", "four")
againstThreads("bursty", "bounded")
againstThreads("computing", "two")
againstExample("fetcher", 4, 1)
againstExample("fetcher", 4, 2)
againstExample("fetcher", 1, 4)
againstExample("service", 4, 6)
againstExample("service", 4, 9)
