-- What the readers of recordings and of traces share.

local check = require "executors.lab.check"
local simulator = require "executors.lab.simulator"
local text = require "executors.lab.text"

local input = {}

input.ROWS_BETWEEN_REPORTS = 16384

---@class executors.lab.Source
---@field field string where the scenario names the file
---@field path string
---@field progress fun(fraction: number)
---@field [string] any

---@param source executors.lab.Source
---@param line? integer
---@param message string a format for the other arguments
function input.fail(source, line, message, ...)
  local place = text.printable(source.path) .. (line and ":" .. line or "")
  check.fail(source.field, "%s: %s", place, message:format(...))
end

---The whole file, without a byte-order mark. `sniff` may refuse it by its start, before it is read.
---@param source executors.lab.Source
---@param mostMebibytes integer
---@param sniff fun(start: string)
---@return string
function input.read(source, mostMebibytes, sniff)
  local file <close>, problem = io.open(source.path, "rb")
  if not file then error(source.field .. ": " .. text.printable(problem or ""), 0) end
  local start, reason = file:read(1 << 20)
  if not start then input.fail(source, nil, "%s", reason or "the file is empty") end
  local most, size = mostMebibytes << 20, file:seek("end")
  if size then file:seek("set", #start) end -- a pipe has no size
  start = start:gsub("^\u{FEFF}", "")
  if (size or 0) <= most then sniff(start) end
  local content = (size or 0) <= most and start .. (file:read(size or most) or "")
  if not content or #content > most then
    input.fail(source, nil, "larger than the limit of %d MiB", mostMebibytes)
  end
  return content --[[@as string]]
end

---@class executors.lab.Recording
---@field arrivalTimes string packed doubles: seconds since the first arrival, in order
---@field serviceTimes? string packed doubles
---@field count integer
---@field length number seconds from the first arrival until the recording could start again
---@field [string] any

---Logs are often written as tasks end, so the arrivals need not be in order.
---@param arrivals number[]
---@param services? number[]
---@return executors.lab.Recording
---@return integer[] order
function input.record(arrivals, services)
  local order = simulator.sortedOrder(arrivals)
  local origin = arrivals[order[1]]
  local span = arrivals[order[#order]] - origin
  return {
    arrivalTimes = simulator.pack(arrivals, order, origin),
    serviceTimes = services and simulator.pack(services, order, 0),
    count = #order,
    length = span + math.max(span / #order, 1e-3),
  }, order
end

return input
