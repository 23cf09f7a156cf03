-- The scenarios that a sweep's `vary` makes: one for each combination of its paths' values.

local check = require "executors.lab.check"
local scenario = require "executors.lab.scenario"
local text = require "executors.lab.text"

---@class executors.lab.Variation
---@field plan executors.lab.Plan
---@field pool? table the options that its candidates share
---@field values? table<string, any> by path
---@field summary string the values that a pool's own summary does not show

-- A class goes by its name.
local function keyIn(holder, step, before, field)
  if before ~= "classes" then return step end
  for i, class in ipairs(holder) do
    if class.name == step then return i end
  end
  check.fail(field, "no class is named %s", text.excerpt(step))
end

-- A copy of `root` with the value at that path. It shares whatever is off the path.
local function with(root, varied, value)
  local copy, before = scenario.copy(root), nil
  local holder = copy
  for step, rest in varied.path:gmatch("([^.]*)(%.?)") do
    local key = keyIn(holder, step, before, varied.field)
    if rest == "" then
      holder[key] = value
      break
    elseif holder[key] ~= nil and type(holder[key]) ~= "table" then
      check.fail(varied.field, "%s is not a table in this scenario", text.excerpt(step))
    end
    holder[key] = scenario.copy(holder[key] or {})
    holder, before = holder[key], step
  end
  return copy
end

local function show(value, position)
  if type(value) == "number" then return text.decimal("%.10g", value) end
  return (type(value) == "table" or type(value) == "function") and "#" .. position
    or tostring(value)
end

-- These are in scenario.summary already.
local SHOWN =
  { ["pool.growFirst"] = true, ["pool.view.rate"] = true, ["pool.view.maxConcurrent"] = true }

---In the order of the values, of which the last path's change fastest.
---@param given executors.lab.Scenario
---@param plan executors.lab.Plan
---@param paths { path: string, field: string, values: any[] }[]
---@return executors.lab.Variation[]
return function(given, plan, paths)
  local all = { { root = { load = given.load, pool = given.sweep.pool }, summary = "" } }
  for _, varied in ipairs(paths) do
    local path, longer = varied.path, {}
    if not (path:find("^pool%.[^.]") or path:find("^load%.[^.]")) or path:find("%.$") then
      check.fail(varied.field, 'expected a path that starts with "pool." or "load."')
    end
    local isShown = SHOWN[path] or plan.program and path:find("^pool%.[^.]*$")
    for _, earlier in ipairs(all) do
      for position, value in ipairs(varied.values) do
        local values = scenario.copy(earlier.values or {})
        values[path] = value
        longer[#longer + 1] = { root = with(earlier.root, varied, value), values = values,
          summary = earlier.summary .. (isShown and ""
            or text.valid((", %s %s"):format(path:sub(6), show(value, position)))) }
      end
    end
    all = longer
  end
  local plans = { [given.load or false] = plan }
  for _, variation in ipairs(all) do
    local changed = scenario.copy(given)
    changed.load = variation.root.load
    plans[changed.load or false] = plans[changed.load or false]
      or scenario.plan(changed, { files = plan.files })
    variation.plan, variation.pool = plans[changed.load or false], variation.root.pool
  end
  return all
end
