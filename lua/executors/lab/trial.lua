-- Puts pools through a plan, in virtual time or for real, and completes their results.

local findTraps = require "executors.lab.traps"
local live = require "executors.lab.live"
local program = require "executors.lab.program"
local target = require "executors.lab.target"
local virtual = require "executors.lab.virtual"

local trial = {}

local function ignore() end

---@param isReal boolean
---@param plan executors.lab.Plan
---@param pool executors.lab.Pool
---@param progress? fun(fraction: number)
---@return executors.lab.Result
function trial.one(isReal, plan, pool, progress)
  local engine = plan.program and program.run or isReal and live or virtual
  local result, mishaps = engine(plan, pool, progress or ignore, isReal)
  result.name, result.pool = pool.name, pool.summary
  result.lost = result.submitted - result.completed
  for i, class in ipairs(result.classes or {}) do
    class.name, class.lost = plan.classes[i].name, class.submitted - class.completed
  end
  result.warnings = findTraps(result, pool, plan, mishaps)
  return result
end

---If the classes have targets, each result says whether it meets them.
---@param isReal boolean
---@param plan executors.lab.Plan
---@param pools executors.lab.Pool[]
---@param progress? fun(fraction: number)
---@return executors.lab.Result[]
function trial.all(isReal, plan, pools, progress)
  local results = {}
  for i, pool in ipairs(pools) do
    local limits = target.ofClasses(pool.plan or plan)
    results[i] = trial.one(isReal, pool.plan or plan, pool, progress and function(fraction)
      progress((i - 1 + fraction) / #pools)
    end)
    if #limits > 0 then
      local distance, _, excess = target.miss(limits, results[i])
      results[i].met, results[i].miss = distance == 0, distance > 0 and excess or nil
    end
  end
  return results
end

return trial
