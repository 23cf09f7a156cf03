-- Summarises a web server's log (Common or Combined Log Format) of any size in constant memory.
-- Usage: lua5.4 examples/log_summary.lua [LOG]; without a file it makes up a small one.
-- The file is read twice: on the pool, then serially as a check.

local Executors = require "executors"

local BLOCK_SIZE = 256 * 1024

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

---@param block string whole lines
---@return Summary
local function summarise(block)
  local grammar, summary = accessLog:get(), {}
  for line in block:gmatch("[^\r\n]+") do
    local status, bytes = grammar:match(line)
    if status then
      add(summary, "requests", 1)
      add(summary, "bytes", bytes)
      add(summary, "status " .. status, 1)
    elseif line:find("%S") then
      add(summary, "malformed", 1)
    end
  end
  return summary
end

---Iterates over a file in blocks that end at line ends, without any byte-order mark.
---@param path string
local function blocks(path)
  local file = assert(io.open(path, "rb"))
  if file:read(3) ~= "\u{FEFF}" then assert(file:seek("set")) end
  local function nextBlock()
    local block, restOfLine = file:read(BLOCK_SIZE, "L")
    return block and block .. (restOfLine or "")
  end
  return nextBlock, nil, nil, file
end

---@param total Summary
---@param summary Summary
local function merge(total, summary)
  for name, count in pairs(summary) do add(total, name, count) end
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
for _, summary in pool:imap(summarise, blocks(path)) do merge(pooled, summary) end

for block in blocks(path) do merge(serial, summarise(block)) end
if not arg[1] then os.remove(path) end

assert(report(pooled) == report(serial), "the pool's summary differs from the serial one")
if pooled.malformed and pooled.requests == 0 then
  io.stderr:write(path, ": no line is in Common Log Format (as ASCII or UTF-8)\n")
  os.exit(1, true)
end
print(report(pooled))
