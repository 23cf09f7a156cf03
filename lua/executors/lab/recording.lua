-- Reads `load.csv`: recorded arrival and service times.

local cells = require "executors.lab.cells"
local check = require "executors.lab.check"
local input = require "executors.lab.input"
local simulator = require "executors.lab.simulator"
local text = require "executors.lab.text"

local fail, rows = input.fail, simulator.rows

local MOST_MEBIBYTES = 64
local MOST_ROWS = 1000000
local HEADER_WITHIN = 50 -- rows
local HEADINGS_TRIED = 50000
local LONGEST_SERVICE = 1e6
local SERIAL_2000, SERIAL_2050 = 36526, 54789 -- as spreadsheets count days
local DELIMITERS = { ",", ";", "\t", "|" }
local PER_SECOND = {
  s = 1, sec = 1, secs = 1, seconds = 1, ms = 1e3, millis = 1e3, milliseconds = 1e3,
  us = 1e6, ["µs"] = 1e6, ["μs"] = 1e6, micros = 1e6, microseconds = 1e6,
  ns = 1e9, nanos = 1e9, nanoseconds = 1e9,
}

local function checkSource(csv, field, progress)
  local given = check.record(type(csv) == "string" and { path = csv } or csv, field,
    { "path", "arrival", "service", "unit", "decimal" })
  check.string(given.path, field .. ".path", 4096)
  if given.arrival ~= nil then check.string(given.arrival, field .. ".arrival", 200) end
  if given.service ~= nil then check.string(given.service, field .. ".service", 200) end
  local units = type(given.unit) == "table"
    and check.record(given.unit, field .. ".unit", { "arrival", "service" })
    or { arrival = given.unit, service = given.unit }
  for _, unit in pairs(units) do check.choice(unit, field .. ".unit", { "s", "ms", "us", "ns" }) end
  if given.decimal ~= nil then check.choice(given.decimal, field .. ".decimal", { ".", "," }) end
  return setmetatable({ field = field, progress = progress, units = units }, { __index = given })
end

local function refuseBinary(source, content)
  if content:find("\0", 1, true) then
    fail(source, nil, 'not UTF-8 text (UTF-16, or a workbook?); save it as "CSV UTF-8"')
  end
end

-- "Service time (ms)", "service_ms" and "serviceTimeMs" all give "service" and 1000.
local function parseHeading(heading)
  local words = {}
  for word in heading:gsub("(%l)(%u)", "%1 %2"):lower():gmatch("[%w\x80-\xFF]+") do
    if word ~= "time" and word ~= "times" and word ~= "in" then words[#words + 1] = word end
  end
  local perSecond = PER_SECOND[words[#words]]
  if perSecond then words[#words] = nil end
  return table.concat(words, " "), perSecond
end

local function findColumns(source, row, role)
  local found = {}
  for index, heading in pairs(row) do
    if #heading <= 200 then
      local name, perSecond = parseHeading(heading)
      if source[role] and heading:lower() == source[role]:lower()
        or not source[role] and name == role then
        perSecond = perSecond or PER_SECOND[source.units[role]]
        found[#found + 1] = { role = role, index = index, perSecond = perSecond }
      end
    end
  end
  return found
end

-- The header, if this row has a column for each role.
local function asHeader(source, line, width, row, roles)
  local header = { line = line, width = width }
  for i, role in ipairs(roles) do
    local found = findColumns(source, row, role)
    if #found == 0 then return nil end
    header[i] = found[1]
    if #found > 1 then header.repeated = role end
  end
  return header
end

-- The header decides the delimiter, and whatever stands above it is a title.
local function findHeader(source, top, roles)
  local budget = HEADINGS_TRIED
  for _, delimiter in ipairs(DELIMITERS) do
    local seen = 0
    for line, width, row in rows(top, delimiter) do
      local header = width and asHeader(source, line, width, row, roles)
      if header and header.repeated then
        fail(source, line, "two columns could be the %s; rename one", header.repeated)
      end
      if header then return header, delimiter end
      seen, budget = seen + 1, budget - (width or 0)
      if seen == HEADER_WITHIN or budget < 0 then break end
    end
  end
  local wanted = {}
  for i, role in ipairs(roles) do wanted[i] = text.excerpt(source[role] or role) end
  fail(source, nil, "no header row with %s (the file starts with %s); %s",
    table.concat(wanted, " and "), text.excerpt(top:match("[^\r\n]+") or ""),
    source.arrival and "check the spelling of load.csv.arrival and load.csv.service"
    or "add one, or name the columns with load.csv.arrival and load.csv.service")
end

-- Iterates over the lines below the header, each with its width and the cells of the columns.
local function body(content, header, delimiter, withCells, mark)
  local first, second = withCells and header[1].index or 0, withCells and header[2]
  local nextRow = rows(content, delimiter, first, second and second.index or 0, mark)
  repeat until nextRow() == header.line
  return nextRow
end

local function countRows(source, content, header, delimiter)
  local count = 0
  for line, width in body(content, header, delimiter) do
    if not width then fail(source, line, "a quote is never closed") end
    if width > header.width then
      fail(source, line, "%d cells under a header of %d; if those are decimal commas, quote "
        .. "the numbers or separate the cells with semicolons", width, header.width)
    end
    if count == MOST_ROWS then fail(source, line, "more than the limit of %d rows", count) end
    count = count + 1
  end
  if count == 0 then fail(source, nil, "no rows under the header") end
  return count
end

-- The mark that alone makes the cell a number; or else whether the two marks give two numbers.
local function judgeMark(cell)
  if not cell:find("[.,]") or cell:find(":", 1, true) then return nil, false end
  if cell:find("^[1-9]%d?%d?[.,]%d%d%d$") then return nil, true end
  local point, comma = cells.number(cell, "."), cells.number(cell, ",")
  return point and not comma and "." or comma and not point and "," or nil, point ~= comma
end

-- One number that can only be read one way, such as 0,25, settles the whole file.
local function findDecimalMark(source, content, header, delimiter)
  if delimiter == "," and not content:find('"', 1, true) then return "." end
  local doubted, doubtedLine
  for line, _, arrival, service in body(content, header, delimiter, true) do
    for i = 1, #header do
      local cell = i == 1 and arrival or service
      local mark, isDoubtful = judgeMark(cell)
      if mark then return mark end
      if isDoubtful and not doubted and (delimiter ~= "," or cell:find(",", 1, true)) then
        doubted, doubtedLine = cell, line
      end
    end
  end
  if doubted then
    fail(source, doubtedLine, '%s could be %s or %s; set load.csv.decimal to "." or ","',
      text.excerpt(doubted), text.decimal("%.10g", cells.number(doubted, ".") or 0),
      text.decimal("%.10g", cells.number(doubted, ",") or 0))
  end
  return "."
end

-- Arrivals without a unit are seconds, unless they look like something else.
local function refuseDoubtfulUnit(source, column, line, cell, mark)
  local first = not column.perSecond and cells.number(cell, mark)
  if first and first >= 1e11 then
    fail(source, line, "the arrival %s is too large for seconds; set load.csv.unit, or put the "
      .. 'unit in the heading, as in "arrival (ms)"', text.excerpt(cell))
  elseif first and first >= SERIAL_2000 and first < SERIAL_2050 then
    fail(source, line, "the arrival %s could be seconds or a spreadsheet's date; head the column "
      .. '"arrival (s)", or format it as 2025-01-31 12:00:00.250', text.excerpt(cell))
  end
end

local function quote(cell)
  return text.excerpt(type(cell) == "number" and text.decimal("%.16g", cell) or cell)
end

-- A function that gives a cell of the column in seconds. `first` is the column's first cell.
local function newReader(source, column, first, mark)
  local stamp = column.role == "arrival" and first:find("%d:%d") and cells.newTimestampReader()
  local number, perSecond = cells.number, column.perSecond or 1
  local expected = stamp and "a time like 2025-01-31 12:00:00.250"
    or ('a number with the decimal mark "%s"'):format(mark)
  return function(cell, line)
    if not stamp and type(cell) == "number" then return cell / perSecond end
    local value = stamp and stamp(tostring(cell)) or not stamp and number(cell, mark)
    if not value then
      fail(source, line, "the %s is %s; expected %s", column.role, quote(cell), expected)
    end
    return stamp and value or value / perSecond
  end
end

---@param csv string|executors.lab.Csv
---@param field string
---@param withService boolean
---@param progress fun(fraction: number)
---@return executors.lab.Recording
return function(csv, field, withService, progress)
  local source = checkSource(csv, field, progress)
  local header, delimiter
  local content = input.read(source, MOST_MEBIBYTES, function(top)
    refuseBinary(source, top)
    header, delimiter = findHeader(source, top, { "arrival", withService and "service" or nil })
  end)
  refuseBinary(source, content)
  local total = countRows(source, content, header, delimiter)
  local mark = source.decimal or findDecimalMark(source, content, header, delimiter)
  local firstLine, _, firstArrival = body(content, header, delimiter, true)()
  refuseDoubtfulUnit(source, header[1], firstLine, firstArrival, mark)
  local readArrival = newReader(source, header[1], firstArrival, mark)
  local readService = withService and newReader(source, header[2], "", mark)
  local arrivals, services, count = {}, withService and {} or nil, 0
  for line, _, arrival, service in body(content, header, delimiter, true, mark) do
    count = count + 1
    arrivals[count] = readArrival(arrival, line)
    if readService and services then
      local seconds = readService(service, line)
      if seconds < 0 or seconds > LONGEST_SERVICE then
        fail(source, line, "the service is %s; expected 0 to 1000000 seconds", quote(service))
      end
      services[count] = seconds
    end
    if count % input.ROWS_BETWEEN_REPORTS == 0 then progress(count / total) end
  end
  return (input.record(arrivals, services))
end
