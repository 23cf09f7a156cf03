-- A report as a table for the terminal, as CSV and as JSON.

local text = require "executors.lab.text"

local report = {}

---@class executors.lab.Report
---@field name string
---@field mode "simulated"|"real"
---@field duration number
---@field seed integer
---@field pools executors.lab.Result[]
---@field sweep? executors.lab.Finding

local function share(key)
  return function(result) return text.percent(result[key], result.submitted) end
end

local function time(measure, statistic)
  return function(result) return text.duration(result[measure][statistic]) end
end

---The headings and cells that the terminal and the page show.
---@type { [1]: string, [2]: fun(result: executors.lab.Result): string }[]
report.COLUMNS = {
  { "completed", function(result) return tostring(result.completed) end },
  { "rejected", share("rejected") },
  { "workers", function(result) return tostring(result.largestPoolSize) end },
  { "queue", function(result) return tostring(result.largestQueueSize) end },
  { "busy", function(result) return ("%.0f%%"):format(100 * result.utilization) end },
  { "mean wait", time("wait", "mean") },
  { "p99 wait", time("wait", "p99") },
  { "p50 latency", time("latency", "p50") },
  { "p99 latency", time("latency", "p99") },
}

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
  if finding.met then
    return ("The cheapest of %d pools with %s: %s."):format(finding.candidates, finding.target,
      finding.result.pool)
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
  local rows = { { "pool" } }
  for i, column in ipairs(report.COLUMNS) do rows[1][i + 1] = column[1] end
  for _, result in ipairs(results) do
    local row = { text.printable(result.name) }
    for i, column in ipairs(report.COLUMNS) do row[i + 1] = column[2](result) end
    rows[#rows + 1] = row
  end
  return align(rows)
end

---@param data executors.lab.Report
---@return string
function report.table(data)
  local blocks = { text.printable(data.name) .. ": " .. report.subtitle(data), grid(data.pools) }
  local function add(block) blocks[#blocks + 1] = block end
  for _, result in ipairs(data.pools) do
    for _, warning in ipairs(result.warnings) do
      add(wrap(text.printable(("warning (%s): %s"):format(result.name, warning.message))))
    end
  end
  if data.sweep then
    add(wrap(report.verdict(data.sweep)))
    add(data.sweep.lua)
    add(data.sweep.java)
  end
  return table.concat(blocks, "\n\n") .. "\n"
end

local COUNTS = {
  "submitted", "completed", "rejected", "lost", "callerRan", "largestPoolSize", "largestQueueSize",
  "utilization", "offeredLoad", "elapsed",
}
local MEASURES = { "wait", "latency", "producerDelay" }
local STATISTICS = { "mean", "p50", "p90", "p99", "max" }

-- A spreadsheet takes a cell that starts like a formula for one, quoted or not.
local function csvText(cell)
  if cell:find("^%s*[-=+@]") or cell:find("^[\t\r]") then cell = "'" .. cell end
  return '"' .. cell:gsub('"', '""') .. '"'
end

local function csvRow(result)
  local headings, kinds = { "name", "pool" }, {}
  local cells = { csvText(result.name), csvText(result.pool) }
  local function add(heading, cell) headings[#headings + 1], cells[#cells + 1] = heading, cell end
  for _, key in ipairs(COUNTS) do add(key, ("%.10g"):format(result[key])) end
  for _, measure in ipairs(MEASURES) do
    for _, statistic in ipairs(STATISTICS) do
      add(measure .. "_" .. statistic, ("%.10g"):format(result[measure][statistic]))
    end
  end
  for i, warning in ipairs(result.warnings) do kinds[i] = warning.kind end
  add("warnings", table.concat(kinds, " "))
  return table.concat(cells, ","), table.concat(headings, ",")
end

---@param data executors.lab.Report
---@return string
function report.csv(data)
  local lines = {}
  for i, result in ipairs(data.pools) do lines[i + 1], lines[1] = csvRow(result) end
  return table.concat(lines, "\n") .. "\n"
end

-- Every key, in a fixed order, so that one seed gives one file.
local KEY_ORDER = {
  "name", "mode", "duration", "seed", "pools", "pool", "time", "workers", "queued", "fraction",
  "kind", "message", "met", "target", "miss", "candidates", "tried", "lua", "java",
}
for _, keys in ipairs { COUNTS, MEASURES, STATISTICS, { "warnings", "percentiles", "timeline" } } do
  table.move(keys, 1, #keys, #KEY_ORDER + 1, KEY_ORDER)
end

---@param data executors.lab.Report
---@return string
function report.json(data)
  local finding = data.sweep
  return require("dkjson").encode({
    name = data.name, mode = data.mode, duration = data.duration, seed = data.seed,
    pools = data.pools,
    sweep = finding and {
      met = finding.met, target = finding.target, miss = finding.miss, pool = finding.result.pool,
      candidates = finding.candidates, tried = finding.tried,
      lua = finding.lua, java = finding.java,
    },
  }, { keyorder = KEY_ORDER }) .. "\n"
end

return report
