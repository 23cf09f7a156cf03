-- Plots as inline SVG. No text of the user's passes through here.

local text = require "executors.lab.text"

local plot = {}

local LEFT, RIGHT, TOP, BOTTOM = 50, 20, 22, 26

---@alias executors.lab.Axis { low: number, high: number, ticks: { [1]: number, [2]: string }[] }

-- The least of 1, 2, 5, 10, 20... that is at least `value`.
local function roundStep(value)
  local power = 10 ^ math.floor(math.log(value, 10))
  for _, factor in ipairs { 1, 2, 5 } do
    if factor * power >= value then return factor * power end
  end
  return 10 * power
end

local function count(value)
  if value >= 1e6 then return text.number(value / 1e6) .. "M" end
  return value >= 1e4 and text.number(value / 1e3) .. "k" or text.number(value)
end

local function linearAxis(high, step, label)
  local axis = { low = 0, high = high, ticks = {} }
  for i = 0, math.floor(high / step + 1e-9) do axis.ticks[i + 1] = { i * step, label(i * step) } end
  return axis
end

local function countAxis(most)
  local step = roundStep(math.max(most / 3, 1))
  return linearAxis(math.max(math.ceil(most / step), 1) * step, step, count)
end

local function fixed(number) return text.decimal("%.1f", number) end

-- Returns the parts of the picture so far, and the function that places a point in it.
local function frame(title, width, height, across, up)
  local function place(x, y)
    return LEFT + (x - across.low) / (across.high - across.low) * (width - LEFT - RIGHT),
      height - BOTTOM - (y - up.low) / (up.high - up.low) * (height - TOP - BOTTOM)
  end
  local parts = {
    ('<svg viewBox="0 0 %d %d" role="img" aria-label="%s">'):format(width, height, title),
    ('<text class="title" x="%d" y="12">%s</text>'):format(LEFT, title),
  }
  for _, tick in ipairs(up.ticks) do
    local _, y = place(across.low, tick[1])
    parts[#parts + 1] = ('<path class="grid" d="M%d %sH%d"/><text x="%d" y="%s" '
      .. 'text-anchor="end">%s</text>')
      :format(LEFT, fixed(y), width - RIGHT, LEFT - 5, fixed(y + 4), tick[2])
  end
  for _, tick in ipairs(across.ticks) do
    local x, y = place(tick[1], up.low)
    parts[#parts + 1] = ('<path class="grid" d="M%s %sv4"/><text x="%s" y="%s" '
      .. 'text-anchor="middle">%s</text>')
      :format(fixed(x), fixed(y), fixed(x), fixed(y + 15), tick[2])
  end
  return parts, function(x, y)
    x, y = place(x, y)
    return fixed(x) .. "," .. fixed(y)
  end
end

---Steps over time, one for each of `values`.
---@param title string
---@param values number[]
---@param duration number
---@param most number the largest value in any plot that shares this one's scale
---@return string
function plot.steps(title, values, duration, most)
  local across = linearAxis(duration, roundStep(duration / 5), text.duration)
  local parts, point = frame(title, 280, 116, across, countAxis(most))
  local points, width = {}, duration / #values
  for i, value in ipairs(values) do
    if value ~= values[i - 1] then points[#points + 1] = point((i - 1) * width, value) end
    if value ~= values[i + 1] then points[#points + 1] = point(i * width, value) end
  end
  local line = table.concat(points, " ")
  return table.concat(parts) .. ('<polygon points="%s %s %s"/><polyline points="%s"/></svg>')
    :format(point(0, 0), line, point(duration, 0), line)
end

local function nines(fraction) return -math.log(1 - fraction, 10) end
local function decades(seconds) return math.log(math.max(seconds, 1e-6), 10) end

local function latencyAxis(results)
  local low, high = math.huge, -math.huge
  for _, result in ipairs(results) do
    local curve = result.percentiles
    if result.completed > 0 then
      low = math.min(low, math.floor(decades(curve[1].latency)))
      high = math.max(high, math.ceil(decades(curve[#curve].latency)), low + 1)
    end
  end
  if low > high then low, high = -3, 0 end
  local axis = { low = low, high = high, ticks = {} }
  for power = low, high do axis.ticks[#axis.ticks + 1] = { power, text.duration(10 ^ power) } end
  return axis
end

---Each result's latency against the percentile, both on logarithmic scales.
---@param results executors.lab.ClassResult[]
---@param classOf fun(index: integer): string
---@param scale executors.lab.ClassResult[] those of all the plots that share this one's scale
---@return string
function plot.percentiles(results, classOf, scale)
  local across = { low = nines(0.5), high = 4.03, ticks = {} }
  for i, percent in ipairs { 50, 90, 99, 99.9, 99.99 } do
    across.ticks[i] = { nines(percent / 100), "p" .. text.decimal("%g", percent) }
  end
  local parts, point = frame("Latency by percentile", 360, 190, across, latencyAxis(scale))
  for index, result in ipairs(results) do
    local points = {}
    for i, at in ipairs(result.completed > 0 and result.percentiles or {}) do
      points[i] = point(nines(at.fraction), decades(at.latency))
    end
    parts[#parts + 1] = ('<polyline class="curve %s" points="%s"/>'):format(classOf(index),
      table.concat(points, " "))
  end
  return table.concat(parts) .. "</svg>"
end

return plot
