-- What a sweep asks of a pool: limits on its waits, latencies and rejections.

local check = require "executors.lab.check"
local text = require "executors.lab.text"

local target = {}

local STATISTICS = { "mean", "p50", "p90", "p99", "max" }

---@class executors.lab.Limit
---@field label string
---@field most number
---@field show fun(value: number): string
---@field read fun(result: executors.lab.Result): number

local function addTimeLimits(limits, given, measure)
  local field = "sweep.target." .. measure
  check.record(given, field, STATISTICS)
  for _, statistic in ipairs(STATISTICS) do
    if given[statistic] ~= nil then
      limits[#limits + 1] = {
        label = statistic .. " " .. measure,
        most = check.number(given[statistic], field .. "." .. statistic, 0, 1e9),
        show = text.duration,
        read = function(result) return result[measure][statistic] end,
      }
    end
  end
end

---@param given executors.lab.Target
---@return executors.lab.Limit[]
function target.limits(given)
  check.record(given, "sweep.target", { "wait", "latency", "rejected" })
  local limits = {}
  if given.wait ~= nil then addTimeLimits(limits, given.wait, "wait") end
  if given.latency ~= nil then addTimeLimits(limits, given.latency, "latency") end
  -- Always there: the cheapest way to short waits would be to reject nearly everything.
  limits[#limits + 1] = {
    label = "rejected",
    most = check.number(given.rejected or 0, "sweep.target.rejected", 0, 1),
    show = text.percent,
    read = function(result) return result.rejected / math.max(result.submitted, 1) end,
  }
  return limits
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

---How far the result is from the target, and in words; 0 and "" if it meets it. Each limit that is
---passed adds up to 1, so that limits in different units, and limits of zero, can be weighed.
---@param limits executors.lab.Limit[]
---@param result executors.lab.Result
---@return number
---@return string
function target.miss(limits, result)
  local distance, reasons = 0, {}
  for _, limit in ipairs(limits) do
    local value = limit.read(result)
    if value > limit.most then
      distance = distance + (value - limit.most) / (value + (limit.most > 0 and 0 or 0.01))
      reasons[#reasons + 1] = limit.label .. " " .. limit.show(value)
    end
  end
  for _, warning in ipairs(result.warnings) do
    if warning.kind == "queueGrows" then
      distance, reasons[#reasons + 1] = distance + 1, "the queue keeps growing"
    end
  end
  return distance, table.concat(reasons, ", ")
end

return target
