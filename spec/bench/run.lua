-- Usage: run.lua [NAME...]   Prints the rows of goals.lua, or those with these names.
-- Each round runs every command once, in its own process; a figure is the median of the rounds.

local common = require "spec.bench.common"
local goals = require "spec.bench.goals"

local ROUNDS = math.tointeger(tonumber(os.getenv("ROUNDS"))) or 7
local SECONDS_ALLOWED = 20
-- Every contestant's malloc keeps freed memory, as this library would otherwise arrange for itself.
local SETTINGS = "MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=67108864"
local ROW = "%-44s %11s %11s %9s  %s"

local available = {
  lanes = package.searchpath("lanes", package.path) ~= nil,
  ["Lua 5.5"] = (os.getenv("LUA55") or "") ~= "",
  java = os.execute("command -v java >/dev/null"),
}

local function chosenRows()
  local wanted, rows = {}, {}
  for _, name in ipairs(arg) do wanted[name] = "unknown" end
  for _, row in ipairs(goals) do
    if #arg == 0 or wanted[row[1]] then rows[#rows + 1], wanted[row[1]] = row, "known" end
  end
  for name, status in pairs(wanted) do assert(status == "known", "no benchmark named " .. name) end
  return rows
end

local function commandsOf(rows)
  local commands, listed = {}, {}
  for _, row in ipairs(rows) do
    for _, figure in ipairs { row.ours, row.theirs } do
      if not listed[figure[1]] and (not figure.needs or available[figure.needs]) then
        commands[#commands + 1], listed[figure[1]] = figure[1], true
      end
    end
  end
  return commands
end

---The numbers that it prints, or nil if it fails or hangs.
local function measure(command)
  local line = ("%s timeout %d %s"):format(SETTINGS, SECONDS_ALLOWED, command)
  local output, numbers = assert(io.popen(line)), {}
  for word in output:read("a"):gmatch("%S+") do numbers[#numbers + 1] = tonumber(word) end
  return output:close() and numbers or nil
end

---For each command, the list of its runs that finished.
local function measureAll(commands)
  local runs = {}
  for _, command in ipairs(commands) do runs[command] = {} end
  for round = 1, ROUNDS do
    io.stderr:write(("round %d of %d\n"):format(round, ROUNDS))
    for _, command in ipairs(commands) do runs[command][#runs[command] + 1] = measure(command) end
  end
  return runs
end

local function median(runs, figure)
  local values = {}
  for i, numbers in ipairs(runs[figure[1]] or {}) do values[i] = numbers[figure[2]] end
  return common.percentile(values, 0.5)
end

local function show(number)
  if not number then return "" end
  return (number >= 1000 and "%.0f" or "%.3g"):format(number)
end

local function verdict(row, result)
  if not row.least and not row.most then return "" end
  local met = result >= (row.least or result) and result <= (row.most or result)
  return ("%s %g, %s"):format(row.least and ">=" or "<=", row.least or row.most,
    met and "met" or "MISSED")
end

local function mishap(runs, figure, whose)
  if not figure then return "" end
  if not runs[figure[1]] then return figure.needs .. " is not installed" end
  local missing = ROUNDS - #runs[figure[1]]
  return missing > 0 and (" (%d of %s runs hung or failed)"):format(missing, whose) or ""
end

local function describe(row, runs)
  local ours, theirs = median(runs, row.ours), row.theirs and median(runs, row.theirs)
  local remark = mishap(runs, row.ours, "our") .. mishap(runs, row.theirs, "the other's")
  if not ours or row.theirs and not theirs then
    return ROW:format(row[2], show(ours), "", "", remark)
  end
  local result = ours / (theirs or 1) * (row.scale or 1)
  return ROW:format(row[2], theirs and show(ours) or "", show(theirs), show(result),
    verdict(row, result) .. remark)
end

local rows = chosenRows()
local runs = measureAll(commandsOf(rows))
print(ROW:format(("medians of %d"):format(ROUNDS), "ours", "other", "result", "goal"))
for _, row in ipairs(rows) do print(describe(row, runs)) end
for _, row in ipairs(rows) do
  assert(not runs[row.ours[1]] or #runs[row.ours[1]] == ROUNDS, row.ours[1] .. " failed")
end
