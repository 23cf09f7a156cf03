-- Reads a file of Executors.stopTrace into what each pool was offered and did. Times are seconds.

local input = require "executors.lab.input"
local text = require "executors.lab.text"

local MOST_MEBIBYTES = 512
local LATEST = 1e13 -- microseconds

---@class executors.lab.TracedTask
---@field due number when it was submitted, or was to start after a delay
---@field isSubmitted? boolean without this, `due` is only when it started or was rejected
---@field isDelayed? boolean
---@field isRejected? boolean
---@field name? string
---@field priority? number
---@field key? string
---@field limits? { id: number, interval: number?, maxConcurrent: number? }[] the innermost first
---@field start? number the rest are missing if no worker ran it
---@field finish? number
---@field service? number
---@field cpu? number

---@class executors.lab.TracedPool
---@field name string
---@field tasks executors.lab.TracedTask[]
---@field settings? table the arguments of its last `pool` event
---@field changes { time: number, workers: integer?, queued: integer?, rejected: integer? }[]
---@field threads table<number, true>

local function seconds(microseconds)
  assert(microseconds >= 0 and microseconds < LATEST)
  return microseconds / 1e6
end

local function name(value) return value and text.valid(value:sub(1, 600)) end

---@return integer
local function count(value) return (assert(value >= 0 and math.tointeger(value) or nil)) end

-- Without a number, as in a trace of the first release, each event is a task of its own.
local function taskOf(pool, event)
  local number = event.args and event.args.task
  local task = pool.numbered[number or false]
  if not task then
    task = { due = seconds(event.ts) }
    pool.tasks[#pool.tasks + 1] = task
    if number then pool.numbered[number] = task end
  end
  return task
end

local function addSlice(pool, event)
  local task, start, length = taskOf(pool, event), seconds(event.ts), seconds(event.dur)
  task.start = math.min(task.start or start, start)
  task.finish = math.max(task.finish or 0, start + length)
  task.service = (task.service or 0) + length
  task.cpu = event.tdur and (task.cpu or 0) + seconds(event.tdur)
  task.name = task.name or event.name ~= "task" and name(event.name) or nil
  pool.threads[event.tid] = true
end

local function addOffer(pool, event)
  local task, args = taskOf(pool, event), event.args
  if event.name == "rejected" then
    task.isRejected = true
    pool.changes[#pool.changes + 1] = { time = seconds(event.ts), rejected = 1 }
  end
  if not args or task.isSubmitted then return end
  task.isSubmitted, task.isDelayed = true, args.delay ~= nil
  task.due = seconds(event.ts) + math.min(args.delay or 0, LATEST) / 1e6
  task.name, task.key, task.priority = name(args.name), name(args.key), args.priority
  task.limits = args.limits
  assert(task.priority == nil or type(task.priority) == "number")
  for _, limit in ipairs(args.limits or {}) do
    assert(count(limit.id) and (limit.interval or count(limit.maxConcurrent)) > 0)
  end
end

local function addEvent(pool, event)
  if event.ph == "X" then
    addSlice(pool, event)
  elseif event.ph == "i" then
    addOffer(pool, event)
  elseif event.ph == "C" then
    pool.changes[#pool.changes + 1] = { time = seconds(event.ts), queued = count(event.args.depth) }
  elseif event.name == "process_name" then
    pool.name = assert(name(event.args.name))
  elseif event.name == "pool" then
    local args = event.args
    assert(count(args.core) and count(args.max) and count(args.processors) and args.keepAlive >= 0)
    assert(args.capacity == nil or count(args.capacity))
    pool.settings = args
    pool.changes[#pool.changes + 1] = { time = seconds(event.ts), workers = count(args.workers) }
  end
end

local function sniff(source, start)
  if start:find("\0", 1, true) then
    input.fail(source, nil,
      "not UTF-8 text (compressed, or UTF-16?); give it as stopTrace wrote it")
  elseif not (start:find("^%s*{") and start:find('"traceEvents"', 1, true)) then
    input.fail(source, nil, "not a trace of Executors.stopTrace (it starts with %s)",
      text.excerpt(start:match("%S[^\r\n]*") or ""))
  end
end

local function decode(source)
  local content = input.read(source, MOST_MEBIBYTES, function(start) sniff(source, start) end)
  local ending = content:sub(-4096)
  if not (ending:find("%]%s*}%s*$") or ending:find('"otherData"[^%]]*}%s*}%s*$')) then
    input.fail(source, nil, "the trace is cut short; was it still being written?")
  elseif not (content:sub(1, 4096) .. ending):find('"droppedEvents"', 1, true) then
    input.fail(source, nil, "a trace of another program, not of Executors.stopTrace")
  end
  local hasJson, cjson = pcall(require, "cjson")
  if not hasJson then input.fail(source, nil, "reading a trace needs the module lua-cjson") end
  local ok, trace = pcall(cjson.new().decode, content)
  if not ok then input.fail(source, nil, "not valid JSON: %s", text.printable(trace)) end
  local isWhole = type(trace.traceEvents) == "table" and type(trace.otherData) == "table"
    and type(trace.otherData.droppedEvents) == "number"
  if not isWhole then input.fail(source, nil, "not a trace of Executors.stopTrace") end
  return trace
end

local function withTasks(pools)
  local busy, uses = {}, {}
  for _, pool in ipairs(pools) do busy[#busy + 1] = #pool.tasks > 0 and pool or nil end
  for _, pool in ipairs(busy) do
    uses[pool.name] = (uses[pool.name] or 0) + 1
    if uses[pool.name] > 1 then pool.name = ("%s (%d)"):format(pool.name, uses[pool.name]) end
  end
  return busy
end

---@param source executors.lab.Source
---@return executors.lab.TracedPool[] pools with tasks, in the order of first events, named apart
---@return number dropped how many events the trace had no room for
return function(source)
  local trace, pools, byId, at = decode(source), {}, {}, 0
  local events = trace.traceEvents
  local function addUpTo(last)
    while at < last do
      at = at + 1
      local id = count(events[at].pid)
      if not byId[id] then
        byId[id] = { name = "pool " .. id, tasks = {}, numbered = {}, changes = {}, threads = {} }
        pools[#pools + 1] = byId[id]
      end
      addEvent(byId[id], events[at])
    end
  end
  while at < #events do
    if not pcall(addUpTo, math.min(at + input.ROWS_BETWEEN_REPORTS, #events)) then
      input.fail(source, nil, "event %d is not as stopTrace writes it", at)
    end
    source.progress(at / #events)
  end
  return withTasks(pools), trace.otherData.droppedEvents
end
