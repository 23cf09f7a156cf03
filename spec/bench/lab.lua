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

timeRun(1)
timeRun(10)
print(("%-44s %10s %10s %8s"):format("", "simulated", "reference", "error"))
againstClosedForm(35, 1)
againstClosedForm(150, 4)
againstClosedForm(200, 4, 10)
againstClosedForm(300, 4, 50)
againstThreads("steady", "four")
againstThreads("bursty", "bounded")
againstThreads("computing", "two")
