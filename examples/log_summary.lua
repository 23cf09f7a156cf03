-- Summarises a web server's log (Common or Combined Log Format) of any size in constant memory.
-- Usage: lua5.4 examples/log_summary.lua [LOG]; without a file it makes up a small one.
-- The file is read twice: on the pool, then serially as a check.

local Executors = require "executors"

---An lpeg pattern cannot cross states, so each state builds its own, once, and keeps it.
local accessLog = Executors.newThreadLocal(function()
  local lpeg = require "lpeg"
  local P, R, S, C = lpeg.P, lpeg.R, lpeg.S, lpeg.C
  local gap, digit = S " \t" ^ 1, R "09"
  local field = (1 - S " \t") ^ 1 * gap
  local time = "[" * (1 - P "]") ^ 1 * "]" * gap
  local request = '"' * ("\\" * P(1) + (1 - P '"')) ^ 0 * '"' * gap
  local status = C(digit * digit * digit) * gap
  local bytes = digit ^ 1 / tonumber + P "-" * lpeg.Cc(0)
  return gap ^ -1 * field * field * field * time * request * status * bytes * (gap + -P(1))
end)

---Counts by name: "requests", "bytes", "malformed" and "status NNN".
---@alias Summary table<string, integer>

---@param summary Summary
local function add(summary, name, count) summary[name] = (summary[name] or 0) + count end

---@param line string
---@return { status: string, bytes: integer }
local function parse(line)
  local status, bytes = accessLog:get():match(line)
  assert(status, "not in Common Log Format")
  return { status = status, bytes = bytes }
end

---@param summary Summary
---@param request? { status: string, bytes: integer } nil for a malformed line
local function tally(summary, request)
  add(summary, request and "requests" or "malformed", 1)
  if not request then return end
  add(summary, "bytes", request.bytes)
  add(summary, "status " .. request.status, 1)
end

---Iterates over the lines that are not blank, without a byte-order mark or a carriage return.
---@param path string
local function linesOf(path)
  local file = assert(io.open(path, "rb"))
  if file:read(3) ~= "\u{FEFF}" then assert(file:seek("set")) end
  local function nextLine()
    for line in file:lines() do
      if line:find("%S") then return line:byte(-1) == 13 and line:sub(1, -2) or line end
    end
  end
  return nextLine, nil, nil, file
end

---@param summary Summary
---@return string
local function report(summary)
  local lines = {}
  for name, count in pairs(summary) do lines[#lines + 1] = ("%-10s %14d"):format(name, count) end
  table.sort(lines)
  return table.concat(lines, "\n")
end

---@return string path
local function makeUpLog()
  local path, statuses = os.tmpname(), { 200, 200, 200, 304, 200, 404, 500 }
  local file <close> = assert(io.open(path, "wb"))
  for i = 1, 20000 do
    file:write(('192.0.2.%d - - [10/Oct/2024:13:55:36 +0000] "GET /page/%d HTTP/1.1" %d %d\n')
      :format(i % 250, i, statuses[i % #statuses + 1], i * 37 % 5000))
  end
  return path
end

local path = arg[1] or makeUpLog()
local pool <close> = Executors.newFixedThreadPool()

local pooled, serial = { requests = 0 }, { requests = 0 }
for _, request in pool:with { continueOnError = true }:imap(parse, linesOf(path)) do
  tally(pooled, request)
end

for line in linesOf(path) do
  local ok, request = pcall(parse, line)
  tally(serial, ok and request or nil)
end
if not arg[1] then os.remove(path) end

assert(report(pooled) == report(serial), "the pool's summary differs from the serial one")
if pooled.malformed and pooled.requests == 0 then
  io.stderr:write(path, ": no line is in Common Log Format (as ASCII or UTF-8)\n")
  os.exit(1, true)
end
print(report(pooled))
