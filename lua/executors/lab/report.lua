-- A report as a table for the terminal, as CSV and as JSON.

local text = require "executors.lab.text"

local report = {}

---@class executors.lab.Report
---@field name string
---@field mode "simulated"|"real"
---@field duration number
---@field seed integer
---@field note? string
---@field pools executors.lab.Result[]
---@field sweep? executors.lab.Finding

local function plain(key)
  return function(result) return result[key] and tostring(result[key]) end
end

local function share(key)
  return function(result) return text.percent(result[key], result.submitted) end
end

local function time(measure, statistic)
  return function(result) return result[measure] and text.duration(result[measure][statistic]) end
end

-- A column with `when` is shown only if that holds for some result.
local COLUMNS = {
  { "completed", plain("completed") },
  { "rejected", share("refused") },
  { "timed out", share("timedOut"),
    when = function(result) return result.timedOut + result.wasted > 0 end },
  { "failed", share("failed"), when = function(result) return result.failed > 0 end },
  { "attempts",
    function(result) return text.number(result.attempts / math.max(result.submitted, 1)) end,
    when = function(result) return result.attempts > result.submitted end },
  { "workers", plain("largestPoolSize") },
  { "queue", plain("largestQueueSize") },
  { "busy", function(result)
    return result.utilization and ("%.0f%%"):format(100 * result.utilization)
  end },
  { "mean wait", time("wait", "mean") },
  { "p99 wait", time("wait", "p99") },
  { "p50 latency", time("latency", "p50") },
  { "p99 latency", time("latency", "p99") },
}

---@class executors.lab.Row
---@field result executors.lab.Result
---@field index integer of the pool that the row is, or is a part of
---@field part? "class"|"pool"
---@field cells string[]

---Each pool, followed by its classes and by the pools that its program made.
---@param results executors.lab.Result[]
---@return executors.lab.Row[]
---@return string[] headings of the cells
function report.rows(results)
  local rows, headings = {}, {}
  for index, result in ipairs(results) do
    rows[#rows + 1] = { result = result, index = index, cells = {} }
    for _, part in ipairs { { "class", result.classes }, { "pool", result.pools } } do
      for _, inner in ipairs(part[2] or {}) do
        rows[#rows + 1] = { result = inner, index = index, part = part[1], cells = {} }
      end
    end
  end
  for _, column in ipairs(COLUMNS) do
    local isShown = not column.when
    for _, result in ipairs(results) do isShown = isShown or column.when(result) end
    headings[#headings + 1] = isShown and column[1] or nil
    for _, row in ipairs(isShown and rows or {}) do
      row.cells[#headings] = column[2](row.result) or ""
    end
  end
  return rows, headings
end

---The warnings and the missed targets. What is true of every one of several pools comes once.
---@param results executors.lab.Result[]
---@return { label: string, name: string?, message: string }[]
function report.remarks(results)
  local counts, remarks = {}, {}
  for _, result in ipairs(results) do
    for _, warning in ipairs(result.warnings) do
      counts[warning.message] = (counts[warning.message] or 0) + 1
    end
  end
  for index, result in ipairs(results) do
    for _, warning in ipairs(result.warnings) do
      local isCommon = #results > 1 and counts[warning.message] == #results
      if not isCommon or index == 1 then
        remarks[#remarks + 1] =
          { label = "warning", name = not isCommon and result.name or nil,
            message = warning.message }
      end
    end
    if result.miss then
      remarks[#remarks + 1] = { label = "missed", name = result.name, message = result.miss .. "." }
    end
  end
  return remarks
end

---@param data executors.lab.Report
---@return string
function report.subtitle(data)
  return ("%d tasks in %s, %s, seed %d"):format(data.pools[1].submitted,
    text.duration(data.duration), data.mode == "real" and "on real threads" or "simulated",
    data.seed)
end

---@param finding executors.lab.Finding
---@return string
function report.verdict(finding)
  local count, pool = finding.candidates, finding.result.pool
  if finding.metInSimulation and not finding.met then
    return ("Not confirmed. In simulation, the cheapest of %d pools with %s is %s. On real threads "
      .. "it has %s."):format(count, finding.target, pool, finding.miss)
  elseif finding.met and finding.metInSimulation == false then
    return ("In simulation none of %d pools has %s, but on real threads the closest has: %s.")
      :format(count, finding.target, pool)
  elseif finding.met then
    return ("The cheapest of %d pools with %s: %s.%s"):format(count, finding.target, pool,
      finding.metInSimulation and " Real threads confirm it." or "")
  end
  return ("None of %d pools has %s. The closest is %s, with %s."):format(finding.candidates,
    finding.target, finding.result.pool, finding.miss)
end

local function align(rows)
  local widths, lines = {}, {}
  for _, row in ipairs(rows) do
    for i, cell in ipairs(row) do widths[i] = math.max(widths[i] or 0, utf8.len(cell) or 0) end
  end
  for n, row in ipairs(rows) do
    for i, cell in ipairs(row) do
      local padding = (" "):rep(widths[i] - utf8.len(cell))
      row[i] = i == 1 and cell .. padding or padding .. cell
    end
    lines[n] = table.concat(row, "  ")
  end
  return table.concat(lines, "\n")
end

local function wrap(paragraph)
  local lines = {}
  for word in paragraph:gmatch("[^ ]+") do
    if #lines > 0 and #lines[#lines] + #word < 96 then
      lines[#lines] = lines[#lines] .. " " .. word
    else
      lines[#lines + 1] = word
    end
  end
  return table.concat(lines, "\n  ")
end

local function grid(results)
  local rows, headings = report.rows(results)
  local lines = { { "pool", table.unpack(headings) } }
  for _, row in ipairs(rows) do
    local indent = row.part == "class" and "  " or row.part and "  > " or ""
    lines[#lines + 1] = { indent .. text.printable(row.result.name), table.unpack(row.cells) }
  end
  return align(lines)
end

-- For a list of pools whose names do not say what they are.
local function legend(data)
  local lines = {}
  for i, result in ipairs(data.pools) do lines[i] = ("%s: %s"):format(result.name, result.pool) end
  return table.concat(lines, "\n")
end

---@param data executors.lab.Report
---@return string
function report.table(data)
  local blocks = { text.printable(data.name) .. ": " .. report.subtitle(data), grid(data.pools) }
  local function add(block) blocks[#blocks + 1] = block end
  if data.note then
    add(legend(data))
    add(wrap(text.printable(data.note)))
  end
  for _, remark in ipairs(report.remarks(data.pools)) do
    local whose = remark.name and " (" .. remark.name .. ")" or ""
    add(wrap(text.printable(remark.label .. whose .. ": " .. remark.message)))
  end
  if data.sweep then
    add(wrap(text.printable(report.verdict(data.sweep))))
    add(data.sweep.lua)
    add(data.sweep.java)
  end
  return table.concat(blocks, "\n\n") .. "\n"
end

local COUNTS = {
  "submitted", "completed", "rejected", "lost", "callerRan", "largestPoolSize", "largestQueueSize",
  "utilization", "offeredLoad", "elapsed",
}
local LATER_COUNTS = { "refused", "timedOut", "failed", "attempts", "wasted" }
local MEASURES = { "wait", "latency", "producerDelay" }
local STATISTICS = { "mean", "p50", "p90", "p99", "max" }

-- A spreadsheet takes a cell that starts like a formula for one, quoted or not.
local function csvText(cell)
  if cell:find("^%s*[-=+@]") or cell:find("^[\t\r]") then cell = "'" .. cell end
  return '"' .. cell:gsub('"', '""') .. '"'
end

local function csvNumber(number) return number and text.decimal("%.10g", number) or "" end

-- A class or a program's pool has its pool's name first, and its own in a later column.
local function csvRow(row, whole)
  local result, headings, kinds = row.result, { "name", "pool" }, {}
  local cells = { csvText(whole.name), csvText(result.pool or whole.pool) }
  local function add(heading, cell) headings[#headings + 1], cells[#cells + 1] = heading, cell end
  for _, key in ipairs(COUNTS) do add(key, csvNumber(result[key])) end
  for _, measure in ipairs(MEASURES) do
    for _, statistic in ipairs(STATISTICS) do
      add(measure .. "_" .. statistic, csvNumber(result[measure] and result[measure][statistic]))
    end
  end
  for i, warning in ipairs(result.warnings or {}) do kinds[i] = warning.kind end
  add("warnings", table.concat(kinds, " "))
  for _, key in ipairs(LATER_COUNTS) do add(key, csvNumber(result[key])) end
  add("class", row.part == "class" and csvText(result.name) or "")
  add("programPool", row.part == "pool" and csvText(result.name) or "")
  add("miss", result.miss and csvText(result.miss) or "")
  return table.concat(cells, ","), table.concat(headings, ",")
end

---@param data executors.lab.Report
---@return string
function report.csv(data)
  local lines = {}
  for i, row in ipairs((report.rows(data.pools))) do
    lines[i + 1], lines[1] = csvRow(row, data.pools[row.index])
  end
  return table.concat(lines, "\n") .. "\n"
end

-- Every key, in a fixed order, so that one seed gives one file.
local KEY_ORDER = {
  "name", "mode", "duration", "seed", "note", "pools", "pool", "time", "workers", "queued",
  "fraction", "kind", "message", "keepsGrowing",
  "met", "metInSimulation", "target", "miss", "candidates", "tried",
  "lua", "java",
}
for _, keys in ipairs {
  COUNTS, LATER_COUNTS, MEASURES, STATISTICS, { "warnings", "percentiles", "timeline", "classes" },
} do
  table.move(keys, 1, #keys, #KEY_ORDER + 1, KEY_ORDER)
end

---@param data executors.lab.Report
---@return string
function report.json(data)
  local finding = data.sweep
  return require("dkjson").encode({
    name = data.name, mode = data.mode, duration = data.duration, seed = data.seed,
    note = data.note, pools = data.pools,
    sweep = finding and {
      met = finding.met, target = finding.target, miss = finding.miss, pool = finding.result.pool,
      metInSimulation = finding.metInSimulation,
      candidates = finding.candidates, tried = finding.tried,
      lua = finding.lua, java = finding.java,
    },
  }, { keyorder = KEY_ORDER }) .. "\n"
end

return report
