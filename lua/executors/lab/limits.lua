-- The limiters that stand for the `rate` and `maxConcurrent` of views.

local check = require "executors.lab.check"

local limits = {}

---Each has a rate or a maxConcurrent. A task that has passed it must pass `outer` too, unless 0.
---@alias executors.lab.Limiter { rate: number?, maxConcurrent: integer?, outer: integer }

---@param view any
---@param field string
---@return executors.lab.View
function limits.check(view, field)
  check.record(view, field, { "rate", "maxConcurrent" })
  if view.rate ~= nil and view.rate ~= math.huge then
    check.number(view.rate, field .. ".rate", 1e-6, 1e9)
  end
  if view.maxConcurrent ~= nil then
    check.integer(view.maxConcurrent, field .. ".maxConcurrent", 1, 1000000000)
  end
  return view
end

---Adds a view's limiters to the list, in the order of a real view's. Returns the innermost, or 0.
---@param list executors.lab.Limiter[]
---@param view? executors.lab.View
---@return integer
function limits.add(list, view)
  local innermost = 0
  for _, key in ipairs { "rate", "maxConcurrent" } do
    if view and view[key] and view[key] < math.huge then
      list[#list + 1] = { [key] = view[key], outer = innermost }
      innermost = #list
    end
  end
  return innermost
end

---The load's limiters inside those of the pool's own view, of which `base` is the innermost.
---@param plan executors.lab.Plan
---@param pool executors.lab.Pool
---@return { [integer]: executors.lab.Limiter, base: integer }
function limits.combine(plan, pool)
  local list = table.move(plan.limiters, 1, #plan.limiters, 1, {})
  list.base = limits.add(list, pool.view)
  for i, limiter in ipairs(plan.limiters) do
    if limiter.outer == 0 then
      list[i] = { rate = limiter.rate, maxConcurrent = limiter.maxConcurrent, outer = list.base }
    end
  end
  return list
end

return limits
