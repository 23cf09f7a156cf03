-- What a sweep or a class asks of a pool: limits on waits, on latencies and on lost tasks.

local check = require "executors.lab.check"
local text = require "executors.lab.text"

local target = {}

local STATISTICS = { "mean", "p50", "p90", "p99", "max" }

---@class executors.lab.Limit
---@field label string
---@field most number
---@field show fun(value: number): string
---@field read fun(result: executors.lab.Result): number? nil if no task has given a figure

-- Whose figures a target is about: all tasks, or one class's.
local function subjectOf(plan, index)
  local class = plan.classes[index]
  return {
    field = class and class.field .. ".target" or "sweep.target",
    prefix = class and class.name .. " " or "",
    timesOut = class and (class.client.timeout or 0) > 0 or not class and plan.timesOut,
    pick = function(result) return class and result.classes[index] or result end,
  }
end

local function addTimeLimits(limits, subject, given, measure)
  local field = subject.field .. "." .. measure
  if given[measure] == nil then return end
  check.record(given[measure], field, STATISTICS)
  for _, statistic in ipairs(STATISTICS) do
    if given[measure][statistic] ~= nil then
      limits[#limits + 1] = {
        label = subject.prefix .. statistic .. " " .. measure,
        most = check.number(given[measure][statistic], field .. "." .. statistic, 0, 1e9),
        show = text.duration,
        read = function(result)
          local own = subject.pick(result)
          return own.completed > 0 and own[measure][statistic] or nil
        end,
      }
    end
  end
end

-- For each of a target's shares: the count that it limits, and its label.
local SHARES = { { "rejected", "refused", "rejected" }, { "timedOut", "timedOut", "timed out" } }

local function addShareLimit(limits, subject, share, most)
  local key, count, label = table.unpack(share)
  if key == "timedOut" and not subject.timesOut and most == nil then return end
  limits[#limits + 1] = {
    label = subject.prefix .. label,
    most = check.number(most == nil and 0 or most, subject.field .. "." .. key, 0, 1),
    show = text.percent,
    read = function(result)
      return subject.pick(result)[count] / math.max(subject.pick(result).submitted, 1)
    end,
  }
end

---If a program's pools dropped more tasks than the load's futures tell of: the largest share that
---any pool dropped, and that pool's name. Else 0.
---@param result executors.lab.Result
---@return number
---@return string?
function target.sideLoss(result)
  local untold, worst, name = result.completed + result.wasted - result.attempts, 0, nil
  for _, pool in ipairs(result.pools or {}) do
    local dropped = pool.refused - pool.callerRan
    untold = untold + dropped
    if dropped > worst * pool.submitted then worst, name = dropped / pool.submitted, pool.name end
  end
  return untold > 0 and worst or 0, name
end

local function checkTarget(given, subject)
  return check.record(given, subject.field, { "wait", "latency", "rejected", "timedOut" })
end

---The limits of the classes that have a target. A share that a class's target leaves out is that
---of `overall`, or else 0.
---@param plan executors.lab.Plan
---@param overall? executors.lab.Target
---@return executors.lab.Limit[]
function target.ofClasses(plan, overall)
  local limits = {}
  for i, class in ipairs(plan.classes) do
    if class.target ~= nil then
      local subject = subjectOf(plan, i)
      local given = checkTarget(class.target, subject)
      if plan.program then
        check.absent(given, subject.field, "a program runs the tasks", { "wait" })
      end
      addTimeLimits(limits, subject, given, "wait")
      addTimeLimits(limits, subject, given, "latency")
      for _, share in ipairs(SHARES) do
        local most = given[share[1]]
        addShareLimit(limits, subject, share, most == nil and overall and overall[share[1]] or most)
      end
    end
  end
  return limits
end

---A sweep's limits. Losses are always limited, since the cheapest way to short waits would be to
---reject nearly everything: in all, or else for each class if any has a target.
---@param plan executors.lab.Plan
---@param given? executors.lab.Target
---@return executors.lab.Limit[]
function target.limits(plan, given)
  local whole, limits = subjectOf(plan, 0), {}
  local byClass = #target.ofClasses(plan) > 0
  given = checkTarget(given == nil and byClass and {} or given, whole)
  addTimeLimits(limits, whole, given, "wait")
  addTimeLimits(limits, whole, given, "latency")
  for _, share in ipairs(SHARES) do
    local isOverall = not byClass or given[share[1]] ~= nil
    if isOverall then addShareLimit(limits, whole, share, given[share[1]]) end
    for i, class in ipairs(isOverall and {} or plan.classes) do
      if class.target == nil then addShareLimit(limits, subjectOf(plan, i), share, nil) end
    end
  end
  if plan.program then
    limits[#limits + 1] = { label = "dropped by any pool", most = given.rejected or 0,
      show = text.percent, read = target.sideLoss }
  end
  local ofClasses = target.ofClasses(plan, given)
  return table.move(ofClasses, 1, #ofClasses, #limits + 1, limits)
end

---@param limits executors.lab.Limit[]
---@return string
function target.describe(limits)
  local parts = {}
  for i, limit in ipairs(limits) do
    parts[i] = ("%s at most %s"):format(limit.label, limit.show(limit.most))
  end
  return table.concat(parts, ", ")
end

-- What keeps any pool from passing, since its figures then say nothing.
local DISQUALIFYING = { queueGrows = "the queue keeps growing", taskRaised = "tasks that raised" }

---How far the result is from the target, which is 0 if it meets it. Each limit that is passed adds
---up to 1, so that limits in different units, and limits of zero, can be weighed.
---@param limits executors.lab.Limit[]
---@param result executors.lab.Result
---@return number distance
---@return string reasons
---@return string excess the reasons, with how far each figure is over its limit
function target.miss(limits, result)
  local distance, reasons, excess = 0, {}, {}
  local function add(amount, reason, over)
    distance, reasons[#reasons + 1], excess[#excess + 1] = distance + amount, reason, reason .. over
  end
  for _, limit in ipairs(limits) do
    local value = limit.read(result)
    if not value then
      add(1, "no completed task for the " .. limit.label, "")
    elseif value > limit.most then
      add((value - limit.most) / (value + (limit.most > 0 and 0 or 0.01)),
        limit.label .. " " .. limit.show(value),
        (" (%s over the target of %s)"):format(limit.show(value - limit.most),
          limit.show(limit.most)))
    end
  end
  for _, warning in ipairs(result.warnings) do
    if DISQUALIFYING[warning.kind] then add(1, DISQUALIFYING[warning.kind], "") end
    if warning.keepsGrowing then add(1, "a producer that keeps falling behind", "") end
  end
  if result.submitted == 0 then add(1, "no task to judge it by", "") end
  return distance, table.concat(reasons, ", "), table.concat(excess, ", ")
end

return target
