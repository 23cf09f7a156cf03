-- Puts pools through a plan, in virtual time or for real, and completes their results.

local findTraps = require "executors.lab.traps"
local scenario = require "executors.lab.scenario"

local trial = {}

---@alias executors.lab.Engine fun(plan: table, pool: table, progress: function): table, table

local function ignore() end

---@param engine executors.lab.Engine
---@param plan executors.lab.Plan
---@param pool executors.lab.Pool
---@param progress? fun(fraction: number)
---@return executors.lab.Result
function trial.one(engine, plan, pool, progress)
  local result, mishaps = engine(plan, pool, progress or ignore)
  result.name, result.pool = pool.name, scenario.summary(pool.settings)
  result.lost = result.submitted - result.completed
  result.warnings = findTraps(result, pool.settings, plan, mishaps)
  return result
end

---@param engine executors.lab.Engine
---@param plan executors.lab.Plan
---@param pools executors.lab.Pool[]
---@param progress? fun(fraction: number)
---@return executors.lab.Result[]
function trial.all(engine, plan, pools, progress)
  local results = {}
  for i, pool in ipairs(pools) do
    results[i] = trial.one(engine, plan, pool, progress and function(fraction)
      progress((i - 1 + fraction) / #pools)
    end)
  end
  return results
end

return trial
