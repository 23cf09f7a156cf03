-- Checks a scenario's `load`, and adds its streams of arrivals and its classes to the plan.

local check = require "executors.lab.check"
local limits = require "executors.lab.limits"
local readRecording = require "executors.lab.recording"
local readTrace = require "executors.lab.trace"
local replay = require "executors.lab.replay"
local text = require "executors.lab.text"

local load = { LONGEST_RUN = 30 * 86400, MOST_TASKS = 1000000000 }

local LONGEST_SERVICE = 1e6
local HIGHEST_RATE = 1e9
local MOST_CLASSES = 32
local NO_CLIENT = { attempts = 1 }

local STREAM_KEYS = {
  "rate", "arrivals", "bursts", "csv", "service", "speed", "loop", "keys", "view",
}
local function keysWith(...)
  return table.move(STREAM_KEYS, 1, #STREAM_KEYS, #{ ... } + 1, { ... })
end
local LOAD_KEYS = keysWith("classes", "trace", "pool", "client", "cores", "task")
local CLASS_KEYS = keysWith("name", "priority", "client", "target")

---Its fields are read by src/lab/workload.c.
---@class executors.lab.Stream
---@field field string where it stands in the scenario
---@field arrivals "poisson"|"constant"|"function"|"recorded"
---@field service "constant"|"exponential"|"lognormal"|"function"|"recorded"
---@field [string] any

local function planBursts(stream, bursts)
  local field = stream.field .. ".bursts"
  check.record(bursts, field, { "every", "length", "rate" })
  stream.period = check.number(bursts.every, field .. ".every", 1e-6, load.LONGEST_RUN)
  stream.burstLength = check.number(bursts.length, field .. ".length", 1e-6, stream.period)
  stream.burstRate = check.number(bursts.rate, field .. ".rate", 1e-6, HIGHEST_RATE) * stream.speed
end

local function planRate(stream, given)
  local field = stream.field
  stream.arrivals = check.choice(given.arrivals == nil and "poisson" or given.arrivals,
    field .. ".arrivals", { "poisson", "constant" }, "a function")
  stream.rate = check.number(given.rate, field .. ".rate", given.bursts and 0 or 1e-6, HIGHEST_RATE)
    * stream.speed
  if given.bursts ~= nil then planBursts(stream, given.bursts) end
end

-- A sweep makes many plans, and reads each file once.
local function cached(plan, key, read)
  plan.files[key] = plan.files[key] or table.pack(read())
  return table.unpack(plan.files[key])
end

local function readCsv(plan, given, field)
  local both = cached(plan, given.csv, function() return {} end)
  local withService = given.service == nil
  both[withService] = both[withService]
    or readRecording(given.csv, field .. ".csv", withService, plan.onReading)
  return both[withService]
end

local function readTraced(plan, given)
  local source = { field = "load.trace", path = check.string(given.trace, "load.trace", 4096),
    progress = plan.onReading }
  local wanted = given.pool ~= nil and check.string(given.pool, "load.pool", 700) or nil
  local pools, dropped = cached(plan, "trace " .. source.path,
    function() return readTrace(source) end)
  return (cached(plan, ("pool %q %q"):format(source.path, wanted),
    function() return replay(source, pools, dropped, wanted) end))
end

local function planRecording(plan, stream, given)
  local key = given.trace ~= nil and "trace" or "csv"
  check.absent(given, stream.field, ("%s.%s gives the arrivals"):format(stream.field, key),
    { "rate", "arrivals", "bursts", key == "trace" and "csv" or nil })
  local loops = given.loop ~= nil and check.boolean(given.loop, stream.field .. ".loop")
  if loops and not plan.duration then check.fail("duration", "needed when a recording loops") end
  local recording = key == "trace" and readTraced(plan, given) or readCsv(plan, given, stream.field)
  stream.arrivals, stream.arrivalTimes = "recorded", recording.arrivalTimes
  stream.service, stream.serviceTimes = "recorded", recording.serviceTimes
  stream.recording, stream.marks = recording, recording.marks
  stream.lap = loops and recording.length
  if not plan.duration and recording.length / stream.speed > load.LONGEST_RUN then
    check.fail(stream.field .. "." .. key, "the arrivals span %.0f days, and the limit is 30; "
      .. "if they are not in seconds, set load.csv.unit", recording.length / stream.speed / 86400)
  end
end

local function planArrivals(plan, stream, given)
  stream.speed = given.speed == nil and 1
    or check.number(given.speed, stream.field .. ".speed", 1e-6, 1e6)
  if given.csv ~= nil or given.trace ~= nil then return planRecording(plan, stream, given) end
  check.absent(given, stream.field, "there is no recording", { "loop" })
  if type(given.arrivals) ~= "function" then return planRate(stream, given) end
  check.absent(given, stream.field, stream.field .. ".arrivals is a function",
    { "rate", "bursts", "speed" })
  stream.arrivals, stream.nextGap = "function", given.arrivals
end

local function planDistribution(stream, service, field)
  check.record(service, field, { "distribution", "mean", "stddev" })
  stream.service = check.choice(service.distribution, field .. ".distribution",
    { "constant", "exponential", "lognormal" })
  stream.mean = check.number(service.mean, field .. ".mean", 1e-9, LONGEST_SERVICE)
  if stream.service == "lognormal" then
    local stddev = check.number(service.stddev, field .. ".stddev", 0, LONGEST_SERVICE)
    stream.sigma = math.sqrt(math.log(1 + (stddev / stream.mean) ^ 2))
  elseif service.stddev ~= nil then
    check.fail(field .. ".stddev", 'applies to the "lognormal" distribution only')
  end
end

local function planService(plan, stream, service)
  local field = stream.field .. ".service"
  if service == nil and stream.recording then return end
  if service == nil and plan.task and not plan.isOnlyReal then
    check.fail(field, "needed to simulate, as load.task is not run")
  end
  if service == nil and (plan.task or plan.program) then service = 0 end
  if type(service) == "table" then
    planDistribution(stream, service, field)
  elseif type(service) == "function" then
    stream.service, stream.nextService = "function", service
  elseif type(service) == "number" then
    stream.service, stream.mean = "constant", check.number(service, field, 0, LONGEST_SERVICE)
  else
    check.refuse(field, "seconds, { distribution, mean } or a function", service)
  end
end

local function planStream(plan, given, field)
  local stream = { field = field, classIndex = #plan.streams }
  plan.streams[#plan.streams + 1] = stream
  planArrivals(plan, stream, given)
  planService(plan, stream, given.service)
  if plan.program then
    check.absent(given, field, "a program submits the tasks", { "keys", "view", "priority" })
  end
  if type(given.keys) == "function" then
    stream.nextKey = given.keys
  elseif given.keys ~= nil then
    stream.keys = check.integer(given.keys, field .. ".keys", 1, 1000000000)
  end
  if given.view ~= nil then
    stream.limiter = limits.add(plan.limiters, limits.check(given.view, field .. ".view"))
  end
  if given.priority ~= nil then
    stream.priority = check.number(given.priority, field .. ".priority", -1e300, 1e300)
  end
  plan.hasKeys = plan.hasKeys or given.keys ~= nil
  plan.hasPriorities = plan.hasPriorities or given.priority ~= nil
  return stream
end

local function planClient(plan, given, field)
  if given == nil then return NO_CLIENT end
  check.record(given, field, { "timeout", "cancel", "attempts", "delay", "factor", "jitter" })
  local function number(key, default, least, most)
    return given[key] == nil and default
      or check.number(given[key], field .. "." .. key, least, most)
  end
  local client = {
    timeout = number("timeout", 0, 1e-9, LONGEST_SERVICE),
    cancel = given.cancel ~= nil and check.boolean(given.cancel, field .. ".cancel"),
    attempts = given.attempts == nil and 1
      or check.integer(given.attempts, field .. ".attempts", 1, 10000),
    delay = number("delay", 0, 0, LONGEST_SERVICE),
    factor = number("factor", 2, 1, 1e9),
    jitter = number("jitter", 0, 0, 1),
  }
  if client.cancel and client.timeout == 0 then
    check.fail(field .. ".cancel", "needs a timeout")
  end
  plan.timesOut = plan.timesOut or client.timeout > 0
  plan.retries = plan.retries or client.attempts > 1
  return client
end

local function planClasses(plan, given)
  check.absent(given, "load", "load.classes is given; a trace's classes are its task names",
    { "trace", "pool" })
  check.absent(given, "load", "load.classes is given; put it in a class", STREAM_KEYS)
  local isTaken = {}
  for i, class in ipairs(check.list(given.classes, "load.classes", MOST_CLASSES)) do
    local field = ("load.classes[%d]"):format(i)
    local name = check.string(check.record(class, field, CLASS_KEYS).name, field .. ".name", 200)
    if isTaken[name] then check.fail(field .. ".name", "another class has that name") end
    isTaken[name] = true
    planStream(plan, class, field)
    plan.classes[i] = { name = text.valid(name), field = field, target = class.target,
      client = planClient(plan, class.client or given.client,
        (class.client and field or "load") .. ".client") }
  end
  plan.namesClasses = true
end

local function planTraced(plan, given, stream, client)
  check.absent(given, "load", "the trace gives each task's limits", { "keys", "view" })
  local recording = stream.recording
  for i, name in ipairs(recording.classNames) do
    plan.classes[i] = { name = name, client = client }
  end
  table.move(recording.warnings, 1, #recording.warnings, 1, plan.warnings)
  plan.namesClasses, plan.traced = #plan.classes > 1, recording.pool
  plan.limiters, plan.hasKeys = recording.limiters, recording.hasKeys
  plan.hasPriorities = (recording.pool.settings or {}).order == "priority"
  if plan.cores or plan.program or given.service ~= nil then return end
  local needed = recording.cpuTime / recording.length * stream.speed
  plan.cores = recording.computes and recording.processors or nil
  if not recording.computes and needed > 0.8 * recording.processors then
    plan.warnings[#plan.warnings + 1] = { kind = "needsProcessors", message = ("The traced tasks "
      .. "are replayed as waiting, but at this speed they would also compute on %s of %d "
      .. "processors. Set load.cores to see the worst case.")
      :format(text.number(needed), recording.processors) }
  end
end

-- Nil if a function gives the arrivals.
local function expectedOf(stream, duration)
  local recording = stream.recording
  if recording then
    return recording.count * (stream.lap and duration * stream.speed / stream.lap or 1)
  elseif not stream.period then
    return stream.rate and (stream.rate + 0.0) * duration
  end
  local calm = stream.period - stream.burstLength
  local inBursts = duration // stream.period * stream.burstLength
    + math.max(duration % stream.period - calm, 0)
  return stream.rate * (duration - inBursts) + stream.burstRate * inBursts
end

local function warn(plan, kind, format, ...)
  plan.warnings[#plan.warnings + 1] = { kind = kind, message = format:format(...) }
end

-- Idle time after the last recording would make an overloaded pool look as if it kept up.
local function endWithRecordings(plan, longest)
  for _, stream in ipairs(plan.streams) do
    if not stream.recording or stream.lap then return end
  end
  if plan.program or plan.duration <= longest then return end
  if plan.duration > 1.1 * longest then
    warn(plan, "recordingEnds", "The recorded tasks last %s, so the run is that long and not %s. "
      .. "Set load.loop = true to repeat them.", text.duration(longest),
      text.duration(plan.duration))
  end
  plan.duration = math.max(longest, 1e-3)
end

local function checkBursts(plan, stream)
  local firstBurst = stream.period and stream.period - stream.burstLength
  if not firstBurst or firstBurst < plan.duration then return end
  warn(plan, "noBurst", "%s.bursts never happen: the first would begin after %s, and the run "
    .. "lasts %s. Raise the duration.", stream.field, text.duration(firstBurst),
    text.duration(plan.duration))
end

local function planSize(plan)
  local longest = 0
  for _, stream in ipairs(plan.streams) do
    if not plan.duration and not stream.recording then
      check.number(nil, "duration", 1e-3, load.LONGEST_RUN)
    end
    longest = math.max(longest, stream.recording and stream.recording.length / stream.speed or 0)
  end
  plan.duration, plan.expectedTasks = plan.duration or math.max(longest, 1e-3), 0
  endWithRecordings(plan, longest)
  for _, stream in ipairs(plan.streams) do
    checkBursts(plan, stream)
    plan.expectedTasks = plan.expectedTasks + (expectedOf(stream, plan.duration) or 0)
    if plan.expectedTasks > load.MOST_TASKS then
      check.fail(stream.field .. (stream.recording and ".loop" or ".rate"),
        "makes %.3g tasks in this duration; the limit is %d", plan.expectedTasks, load.MOST_TASKS)
    end
  end
end

---@param plan executors.lab.Plan
---@param given executors.lab.Load
function load.plan(plan, given)
  check.record(given, "load", LOAD_KEYS)
  if plan.program then
    check.absent(given, "load", "a program runs the tasks", { "task", "cores" })
  end
  if given.trace == nil then check.absent(given, "load", "there is no load.trace", { "pool" }) end
  plan.task = given.task ~= nil and check.callable(given.task, "load.task") or nil
  if given.cores ~= nil then plan.cores = check.integer(given.cores, "load.cores", 1, 1000000) end
  if given.classes ~= nil then
    planClasses(plan, given)
  else
    local stream = planStream(plan, given, "load")
    local client = planClient(plan, given.client, "load.client")
    plan.classes[1] = { client = client }
    if given.trace ~= nil then planTraced(plan, given, stream, client) end
  end
  planSize(plan)
end

return load
