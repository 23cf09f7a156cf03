-- Reads `load.csv`: recorded arrival and service times.

local cells = require "executors.lab.cells"
local check = require "executors.lab.check"
local text = require "executors.lab.text"

local MOST_BYTES = 64 << 20
local MOST_ROWS = 1000000
local HEADER_WITHIN = 50 -- rows
local LONGEST_SERVICE = 1e6
local SERIAL_2000, SERIAL_2050 = 36526, 54789 -- as spreadsheets count days
local DELIMITERS = { ",", ";", "\t", "|" }
local PER_SECOND = {
  s = 1, sec = 1, secs = 1, seconds = 1, ms = 1e3, millis = 1e3, milliseconds = 1e3,
  us = 1e6, ["µs"] = 1e6, ["μs"] = 1e6, micros = 1e6, microseconds = 1e6,
  ns = 1e9, nanos = 1e9, nanoseconds = 1e9,
}

local function fail(source, line, message, ...)
  local place = text.printable(source.path) .. (line and ":" .. line or "")
  check.fail("load.csv", "%s: %s", place, message:format(...))
end

local function checkSource(csv)
  local source = check.record(type(csv) == "string" and { path = csv } or csv, "load.csv",
    { "path", "arrival", "service", "unit", "decimal" })
  check.string(source.path, "load.csv.path", 4096)
  if source.arrival ~= nil then check.string(source.arrival, "load.csv.arrival", 200) end
  if source.service ~= nil then check.string(source.service, "load.csv.service", 200) end
  if source.unit ~= nil then
    check.choice(source.unit, "load.csv.unit", { "s", "ms", "us", "ns" })
  end
  if source.decimal ~= nil then check.choice(source.decimal, "load.csv.decimal", { ".", "," }) end
  return source
end

local function readContent(source)
  local file <close>, problem = io.open(source.path, "rb")
  if not file then return check.fail("load.csv", "%s", text.printable(problem or "")) end
  local content, reason = file:read(MOST_BYTES + 1)
  if not content then fail(source, nil, "%s", reason or "the file is empty") end
  if #content > MOST_BYTES then fail(source, nil, "larger than the limit of 64 MiB") end
  if content:find("\0", 1, true) then
    fail(source, nil, 'not UTF-8 text (UTF-16, or a workbook?); save it as "CSV UTF-8"')
  end
  return content:gsub("^\u{FEFF}", ""):gsub("\r\n?", "\n") .. "\n"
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
  for index, heading in ipairs(row) do
    if #heading <= 200 then
      local name, perSecond = parseHeading(heading)
      if source[role] and heading:lower() == source[role]:lower()
        or not source[role] and name == role then
        perSecond = perSecond or PER_SECOND[source.unit]
        found[#found + 1] = { role = role, index = index, perSecond = perSecond }
      end
    end
  end
  return found
end

-- The header, if this row has a column for each role.
local function asHeader(source, line, row, roles)
  local header = { line = line, width = #row }
  for i, role in ipairs(roles) do
    local found = findColumns(source, row, role)
    if #found == 0 then return nil end
    header[i] = found[1]
    if #found > 1 then header.repeated = role end
  end
  return header
end

-- The header decides the delimiter, and whatever stands above it is a title.
local function findHeader(source, content, roles)
  local top = content:sub(1, 1 << 20) .. "\n"
  for _, delimiter in ipairs(DELIMITERS) do
    local seen = 0
    for line, row in cells.rows(top, delimiter) do
      local header = row and asHeader(source, line, row, roles)
      if header and header.repeated then
        fail(source, line, "two columns could be the %s; rename one", header.repeated)
      end
      if header then return header, delimiter end
      seen = seen + 1
      if seen == HEADER_WITHIN then break end
    end
  end
  local wanted = {}
  for i, role in ipairs(roles) do wanted[i] = text.excerpt(source[role] or role) end
  fail(source, nil, "no header row with %s (the file starts with %s); add one, or name the "
    .. "columns with load.csv.arrival and load.csv.service",
    table.concat(wanted, " and "), text.excerpt(top:match("[^\n]+") or ""))
end

-- Fills each column with its cells, and returns the rows' line numbers.
local function readRows(source, content, header, delimiter)
  local lines = {}
  for line, row in cells.rows(content, delimiter) do
    if not row then return fail(source, line, "a quote is never closed") end
    if line > header.line then
      if #row > header.width then
        fail(source, line, "%d cells under a header of %d; if those are decimal commas, quote "
          .. "the numbers or separate the cells with semicolons", #row, header.width)
      end
      if #lines == MOST_ROWS then fail(source, line, "more than the limit of %d rows", #lines) end
      lines[#lines + 1] = line
      for _, column in ipairs(header) do column[#lines] = row[column.index] or "" end
    end
  end
  if #lines == 0 then fail(source, nil, "no rows under the header") end
  return lines
end

-- One number that can only be read one way, such as 0,25, settles the whole file.
local function findDecimalMark(source, header, lines, delimiter)
  local doubt
  for row, line in ipairs(lines) do
    for _, column in ipairs(header) do
      local cell = column[row]
      local point, comma = cells.number(cell, "."), cells.number(cell, ",")
      if point and not comma then return "." end
      if comma and not point then return "," end
      local plain = delimiter == "," and not cell:find(",", 1, true)
      if point ~= comma and not plain then doubt = doubt or { line, cell, point, comma } end
    end
  end
  if doubt then
    fail(source, doubt[1], '%s could be %.10g or %.10g; set load.csv.decimal to "." or ","',
      text.excerpt(doubt[2]), doubt[3], doubt[4])
  end
  return "."
end

-- Arrivals without a unit are seconds, unless they look like something else.
local function refuseDoubtfulUnit(source, column, line, mark)
  local first = not column.perSecond and cells.number(column[1], mark)
  if first and first >= 1e11 then
    fail(source, line, "the arrival %s is too large for seconds; set load.csv.unit, or put the "
      .. 'unit in the heading, as in "arrival (ms)"', text.excerpt(column[1]))
  elseif first and first >= SERIAL_2000 and first < SERIAL_2050 then
    fail(source, line, "the arrival %s could be seconds or a spreadsheet's date; head the column "
      .. '"arrival (s)", or format it as 2025-01-31 12:00:00.250', text.excerpt(column[1]))
  end
end

local function toSeconds(source, column, lines, mark)
  local stamped = column.role == "arrival" and column[1]:find("%d:%d")
  local expected = stamped and "a time like 2025-01-31 12:00:00.250"
    or ('a number with the decimal mark "%s"'):format(mark)
  for row, line in ipairs(lines) do
    local cell = column[row]
    local value
    if stamped then value = cells.timestamp(cell) else value = cells.number(cell, mark) end
    if not value then
      fail(source, line, "the %s is %s; expected %s", column.role, text.excerpt(cell), expected)
    end
    if not stamped then value = value / (column.perSecond or 1) end
    if column.role == "service" and (value < 0 or value > LONGEST_SERVICE) then
      fail(source, line, "the service is %s; expected 0 to 1000000 seconds", text.excerpt(cell))
    end
    column[row] = value
  end
end

-- Logs are often written as tasks end, so the rows need not be in order.
local function arrivalOrder(arrivals)
  local order, sorted = {}, true
  for row = 1, #arrivals do
    order[row] = row
    sorted = sorted and (row == 1 or arrivals[row - 1] <= arrivals[row])
  end
  if not sorted then
    table.sort(order, function(a, b)
      return arrivals[a] < arrivals[b] or arrivals[a] == arrivals[b] and a < b
    end)
  end
  return order
end

local function pack(column, order, origin)
  local packed = {}
  for i, row in ipairs(order) do packed[i] = string.pack("d", column[row] - origin) end
  return table.concat(packed)
end

---@class executors.lab.Recording
---@field arrivalTimes string packed doubles: seconds since the first arrival, in order
---@field serviceTimes? string packed doubles
---@field count integer
---@field span number seconds from the first arrival to the last

---@param csv string|executors.lab.Csv
---@param withService boolean
---@return executors.lab.Recording
return function(csv, withService)
  local source = checkSource(csv)
  local content = readContent(source)
  local roles = withService and { "arrival", "service" } or { "arrival" }
  local header, delimiter = findHeader(source, content, roles)
  local lines = readRows(source, content, header, delimiter) --[[@as integer[] ]]
  local arrivals, services = table.unpack(header)
  local mark = source.decimal or findDecimalMark(source, header, lines, delimiter)
  refuseDoubtfulUnit(source, arrivals, lines[1], mark)
  for _, column in ipairs(header) do toSeconds(source, column, lines, mark) end
  local order = arrivalOrder(arrivals)
  local origin = arrivals[order[1]]
  return {
    arrivalTimes = pack(arrivals, order, origin),
    serviceTimes = services and pack(services, order, 0),
    count = #order,
    span = arrivals[order[#order]] - origin,
  }
end
