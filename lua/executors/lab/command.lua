-- The executors-lab command.

local Executors = require "executors"
local argparse = require "argparse"
local check = require "executors.lab.check"
local real = require "executors.lab.real"
local report = require "executors.lab.report"
local scenario = require "executors.lab.scenario"
local sweep = require "executors.lab.sweep"
local text = require "executors.lab.text"
local trial = require "executors.lab.trial"
local virtual = require "executors.lab.virtual"

local FORMATS = { "json", "csv", "html" }
local RENDER = { json = report.json, csv = report.csv, html = require "executors.lab.page" }
local now = Executors.now

local function newParser()
  local parser = argparse("executors-lab", "Shows what thread pools do under a load.",
    "The exit status is 1 after an error, and 2 if no pool meets a sweep's target.")
  parser:usage("Usage: executors-lab SCENARIO.lua [options]")
  parser:argument("scenario", "A Lua file that returns a scenario."):args("?")
  parser:flag("--real", "Run on real threads instead of in virtual time.")
  parser:option("--seed", "Use this seed instead of the scenario's."):convert(tonumber)
  parser:option("--duration", "Use this many seconds instead."):convert(tonumber)
  for _, format in ipairs(FORMATS) do
    parser:option("--" .. format, ("Write %s to the file, or instead of the table.")
      :format(format:upper())):args("?"):argname("<file>")
  end
  return parser
end

local function parseArguments(words)
  local parser = newParser()
  local arguments = parser:parse(words)
  for _, format in ipairs(FORMATS) do
    local target = arguments[format]
    -- In `--json load.lua` the file is the scenario, and must not be overwritten.
    if target and target[1] and target[1]:find("%.lua$") then
      if arguments.scenario then parser:error("--" .. format .. " will not write a .lua file") end
      arguments.scenario = table.remove(target)
    end
    if target and not target[1] then
      if arguments.stdout then parser:error("only one format can go to standard output") end
      arguments.stdout = format
    end
  end
  if not arguments.scenario then parser:error("missing argument 'scenario'") end
  return arguments
end

local WINDOWS = package.config:sub(1, 1) == "\\"
local SEPARATORS = WINDOWS and "/\\" or "/"

---@param path string
---@return boolean
local function isRelative(path)
  return path:find("^[^" .. SEPARATORS .. "]") ~= nil and not (WINDOWS and path:find("^%a:"))
end

-- A recording is looked for beside the scenario that names it.
local function anchorRecording(load, directory)
  local holder, key = load, "csv"
  if type(load.csv) == "table" then holder, key = load.csv, "path" end
  if type(holder[key]) == "string" and isRelative(holder[key]) then
    holder[key] = directory .. holder[key]
  end
end

local function loadScenario(arguments)
  local path = arguments.scenario
  local chunk, problem = loadfile(path, "t")
  if not chunk then error(problem, 0) end
  local given = chunk()
  if type(given) ~= "table" then check.refuse(path, "it to return a table", given) end
  if type(given.load) == "table" then
    anchorRecording(given.load, path:match("^.*[" .. SEPARATORS .. "]") or "")
  end
  given.seed, given.duration = arguments.seed or given.seed, arguments.duration or given.duration
  return given
end

-- Silent for the first second. One line that grows reads well in a terminal and in a log.
---@return any progress a function of the fraction done, to be closed
local function newProgress(label)
  local start, shown = now(), nil
  return setmetatable({}, {
    __call = function(_, fraction)
      local step = math.floor(fraction * 20) * 5
      if shown and step <= shown or now() < start + 1 then return end
      io.stderr:write(shown and "" or label .. ":", " ", step, "%")
      shown = step
    end,
    __close = function()
      if shown then io.stderr:write("\n") end
    end,
  })
end

local function runSweep(plan, given)
  local progress <close> = newProgress("sweeping")
  return sweep(plan, given.sweep, progress)
end

local function measure(arguments)
  local given = loadScenario(arguments)
  local plan = scenario.plan(given, arguments.real and given.sweep == nil)
  local pools = (given.pools ~= nil or given.sweep == nil) and scenario.pools(given) or {}
  local finding = given.sweep ~= nil and runSweep(plan, given) or nil
  if finding then
    pools[#pools + 1] = scenario.pool(finding.options, "sweep.pool")
    pools[#pools].name = finding.met and "cheapest" or "closest"
  end
  local progress <close> = newProgress(arguments.real and "running" or "simulating")
  return {
    name = text.valid(given.name or arguments.scenario:match("[^" .. SEPARATORS .. "]*$")),
    mode = arguments.real and "real" or "simulated",
    duration = plan.duration,
    seed = plan.seed,
    pools = trial.all(arguments.real and real or virtual, plan, pools, progress),
    sweep = finding,
  }
end

local function write(file, name, content)
  local ok, problem = file:write(content)
  if ok then ok, problem = file:flush() end
  if not ok then check.fail(name, "%s", problem) end
end

local function main(words)
  local arguments = parseArguments(words)
  local data = measure(arguments)
  write(io.stdout, "standard output", (RENDER[arguments.stdout] or report.table)(data))
  for _, format in ipairs(FORMATS) do
    local path = arguments[format] and arguments[format][1]
    if path then
      local file <close>, problem = io.open(path, "wb")
      if not file then check.fail("--" .. format, "%s", problem) end
      write(file, path, RENDER[format](data))
    end
  end
  return data.sweep and not data.sweep.met and 2 or 0
end

---@param words string[] the command's arguments
---@return integer status
return function(words)
  local ok, outcome = pcall(main, words)
  if ok then return outcome end
  io.stderr:write("executors-lab: ", text.printable(tostring(outcome)), "\n")
  return 1
end
