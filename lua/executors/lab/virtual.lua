-- Runs one pool in the fast simulator, which is a model of a pool in virtual time.

require "executors"
local check = require "executors.lab.check"
local limits = require "executors.lab.limits"
local load = require "executors.lab.load"
local newHandling = require "executors.lab.standin"
local scenario = require "executors.lab.scenario"
local simulator = require "executors.lab.simulator"

local STRIDE = 100000 -- tasks between reports of progress

local function submitAll(simulation, plan, pool, progress)
  local handling, errors = newHandling(simulation, pool), { count = 0 }
  while true do
    local ran, event, seconds, number, isLimited = pcall(simulation.run, simulation, STRIDE)
    if not ran then check.fail(pool.field, "%s", event) end
    if event == "done" then return errors end
    if event == "rejected" then
      local ok, err = handling:handle(seconds, number, isLimited)
      if not ok then
        errors.count, errors.first = errors.count + 1, errors.first or tostring(err)
      end
      progress(math.min(select(2, simulation:stats()) / plan.duration, 1))
    else
      if number > load.MOST_TASKS + STRIDE then
        check.fail("load.arrivals", "gave more than the limit of %d tasks", load.MOST_TASKS)
      end
      progress(math.min(seconds / plan.duration, 1))
    end
  end
end

---@param plan executors.lab.Plan
---@param pool executors.lab.Pool
---@param progress fun(fraction: number)
---@return table result
---@return executors.lab.Mishaps
return function(plan, pool, progress)
  local _ <close> = scenario.seeded(plan)
  local simulation <close> = simulator.new(plan, pool.settings, limits.combine(plan, pool))
  local handlerErrors = submitAll(simulation, plan, pool, progress)
  local finished, result = pcall(simulation.finish, simulation)
  if not finished then check.fail(pool.field, "%s", result) end
  return result, { handler = handlerErrors }
end
