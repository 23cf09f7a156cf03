-- The executors-lab command.

local Executors = require "executors"
local argparse = require "argparse"
local check = require "executors.lab.check"
local report = require "executors.lab.report"
local scenario = require "executors.lab.scenario"
local suggest = require "executors.lab.suggest"
local sweep = require "executors.lab.sweep"
local text = require "executors.lab.text"
local trial = require "executors.lab.trial"

local FORMATS = { "json", "csv", "html" }
local RENDER = { json = report.json, csv = report.csv, html = require "executors.lab.page" }
local now = Executors.now

local function newParser()
  local parser = argparse("executors-lab", "Shows what thread pools do under a load.",
    "The exit status is 1 after an error, and 2 if no pool meets the target.")
  parser:usage("Usage: executors-lab SCENARIO.lua|TRACE.json|RECORDING.csv [options]")
  parser:argument("scenario", "A Lua file that returns a scenario, a trace, or a recording.")
    :args("?")
  parser:flag("--real", "Run on real threads instead of in virtual time.")
  parser:option("--seed", "Use this seed instead of the scenario's."):convert(tonumber)
  parser:option("--duration", "Use this many seconds instead."):convert(tonumber)
  parser:option("--speed", "Let the tasks arrive this many times as fast."):convert(tonumber)
  parser:option("--pool", "Replay the trace's pool of this name."):argname("<name>")
  for _, format in ipairs(FORMATS) do
    parser:option("--" .. format, ("Write %s to the file, or instead of the table.")
      :format(format:upper())):args("?"):argname("<file>")
  end
  return parser
end

---@param path string
---@return string start of the file, if it can be read twice
local function startOf(path)
  local file <close> = io.open(path, "rb")
  return file and file:seek("end") and file:seek("set") and file:read(4096) or ""
end

local function isTrace(path)
  local start = startOf(path):gsub("^\u{FEFF}", "")
  return start:find("^%s*{") ~= nil and start:find('"traceEvents"', 1, true) ~= nil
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
  for _, format in ipairs(FORMATS) do
    local path = arguments[format] and arguments[format][1]
    if path and isTrace(path) or path == arguments.scenario then
      parser:error("--" .. format .. " will not write over a trace or the input")
    end
  end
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
local function anchorRecordings(load, directory)
  if type(load) ~= "table" then return end
  local function anchor(holder, key)
    if type(holder[key]) == "string" and isRelative(holder[key]) then
      holder[key] = directory .. holder[key]
    end
  end
  anchor(load, "trace")
  if type(load.csv) == "table" then anchor(load.csv, "path") else anchor(load, "csv") end
  for _, class in ipairs(type(load.classes) == "table" and load.classes or {}) do
    anchorRecordings(class, directory)
  end
end

local function runScenarioFile(path)
  local chunk, problem = loadfile(path, "t")
  if not chunk then error(problem, 0) end
  local given = chunk()
  if type(given) ~= "table" then check.refuse(path, "it to return a table", given) end
  anchorRecordings(given.load, path:match("^.*[" .. SEPARATORS .. "]") or "")
  return given
end

local function applyFlags(load, arguments)
  if type(load) ~= "table" then
    if arguments.speed or arguments.pool then check.fail("load", "--speed and --pool need one") end
    return
  end
  load.pool = arguments.pool or load.pool
  for _, tasks in ipairs(type(load.classes) == "table" and load.classes or { load }) do
    if type(tasks) == "table" then
      tasks.speed = arguments.speed or tasks.speed
      if arguments.duration and tasks.loop == nil and (tasks.trace or tasks.csv) then
        tasks.loop = true
      end
    end
  end
end

local KEYS_BY_EXTENSION = { json = "trace", csv = "csv", tsv = "csv" }

-- The second result is true for a trace or a recording alone.
local function loadScenario(arguments)
  local path = arguments.scenario
  local key = KEYS_BY_EXTENSION[path:lower():match("%.(%w+)$")] or isTrace(path) and "trace"
  local given = key and { load = { [key] = path } } or runScenarioFile(path)
  given.seed, given.duration = arguments.seed or given.seed, arguments.duration or given.duration
  applyFlags(given.load, arguments)
  return given, key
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

-- Calls `step` with a function that shows its progress.
local function showing(label, step)
  local progress <close> = newProgress(label)
  return step(progress)
end

local function measure(arguments)
  local given, isBare = loadScenario(arguments)
  local isReal = arguments.real or false
  local plan = showing("reading", function(progress)
    return scenario.plan(given,
      { isOnlyReal = isReal and given.sweep == nil, onReading = progress })
  end)
  local note = isBare
    and showing("comparing", function(progress) return suggest(given, plan, progress) end)
  local pools = (given.pools ~= nil or given.sweep == nil) and scenario.pools(given, plan) or {}
  local finding, answer
  if given.sweep ~= nil then
    finding, answer = showing("sweeping",
      function(progress) return sweep.run(given, plan, progress) end)
    pools[#pools + 1] = answer
  end
  local results = showing(isReal and "running" or "simulating",
    function(progress) return trial.all(isReal, plan, pools, progress) end)
  if finding then
    if isReal then sweep.confirm(given, finding, answer, results[#results]) end
    results[#results].name = finding.met and "cheapest" or finding.metInSimulation and "unconfirmed"
      or "closest"
  end
  local longest = 0
  for _, result in ipairs(results) do longest = math.max(longest, result.elapsed) end
  return {
    name = text.valid(given.name or arguments.scenario:match("[^" .. SEPARATORS .. "]*$")),
    mode = isReal and "real" or "simulated",
    duration = plan.duration or longest,
    seed = plan.seed,
    note = note or nil,
    pools = results,
    sweep = finding,
  }
end

local function meetsTarget(data)
  if data.sweep then return data.sweep.met end
  for _, result in ipairs(data.pools) do
    if result.met ~= false then return true end
  end
  return false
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
  return meetsTarget(data) and 0 or 2
end

---@param words string[] the command's arguments
---@return integer status
return function(words)
  local ok, outcome = pcall(main, words)
  if ok then return outcome end
  io.stderr:write("executors-lab: ", text.printable(tostring(outcome)), "\n")
  return 1
end
