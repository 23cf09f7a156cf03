-- lua5.4 hoarder.lua SEED: has a confined task call each public function in a loop, with each
-- shape of arguments that the function accepts. The seed chooses what the loop does with the
-- results. The run fails if the process's memory grows to several times the task's limit.

local Executors = require "executors"
local heapBytes = require "spec_native".heapBytes

local LIMIT, SHAPES = 1 << 19, 17
local MOST_GROWTH, LEAST_GROWTH, GLANCE = 8 * LIMIT, 32 << 10, 0.002
math.randomseed(assert(math.tointeger(arg[1])))

-- Like a mod's file, it has no upvalue. With no arguments it returns one object of each kind.
local hoard = assert(load [[
  local E = require "executors"
  local owner, name, shape, keeps = ...
  local function text(i) return ("x"):rep(20000) .. i end
  local function never() return E.delay(1000) end
  local MAKERS = {
    pool = E.currentPool, future = never, promise = E.newPromise, queue = E.newBlockingQueue,
    view = function() return E.currentPool():with {} end,
    scope = function() return E.currentPool():scope() end,
    atomic = E.newAtomic, latch = function() return E.newCountDownLatch(0) end,
    semaphore = function() return E.newSemaphore(1 << 40) end,
    buffer = function() return E.newBuffer("u8", 30000) end,
    threadLocal = function() return E.newThreadLocal(text) end,
  }
  if not name then
    local all = {}
    for kind, make in pairs(MAKERS) do all[kind] = make() end
    return all
  end
  local function closure(i) local big = text(i) return function() return big end end
  local function code(i) return load(("return %q"):format(text(i))) end
  local ARGUMENTS = {
    function() end,
    function(i) return text(i) end,
    function() return 1000 end,
    function(i) return closure(i) end,
    function(i) return code(i), text(i) end,
    function(i) return closure(i), 1000, 1000 end,
    function(i) return closure(i), { text(i) } end,
    function(i) return { text(i) } end,
    function(i) return { closure(i) } end,
    function() return { never(), never() } end,
    function(i) return never(), closure(i), E.currentPool() end,
    function(i) return closure(i), E.currentPool() end,
    function(i) return 1, 2, closure(i) end,
    function() return "u8", 30000 end,
    function(i) return "class" .. i, { text(i) } end,
    function(i) return { name = text(i), key = text(i), maxConcurrent = 1, rate = 1e-3 } end,
    function(i) return { timeout = 1000, retry = { attempts = 9, when = closure(i) } } end,
  }
  local subject, kept = owner and MAKERS[owner](), {}
  for i = 1, math.huge do
    local ok, result
    if owner then
      ok, result = pcall(subject[name], subject, ARGUMENTS[shape](i))
    else
      ok, result = pcall(E[name], ARGUMENTS[shape](i))
    end
    if not ok and i == 1 then return end
    if keeps then kept[i] = owner == "promise" and subject or result end
    if owner == "promise" then subject = MAKERS[owner]() end
    if name == "with" or name == "scope" then subject = ok and result or subject end
  end
]])

local function newPool()
  return Executors.newWorkStealingPool(1, { onError = function() end, threadFactory = {
    confined = true, memoryLimit = LIMIT, libs = { "package", "string", "math", "table" } } })
end

local calls = {}
for name, value in pairs(Executors) do
  if type(value) == "function" then calls[#calls + 1] = { name = name } end
end
do
  local pool <close> = newPool()
  for owner, subject in pairs(pool:submit(hoard):get()) do
    local metatable = debug.getmetatable(subject)
    for name in pairs(metatable.methods or {}) do
      calls[#calls + 1] = { owner = owner, name = name }
    end
  end
end
table.sort(calls, function(a, b) return (a.owner or "") .. a.name < (b.owner or "") .. b.name end)

-- A loop is watched for as long as the memory grows, and so are the tasks that it has made.
local function watch(call, shape)
  collectgarbage()
  local pool, before, growth = newPool(), heapBytes(), 0
  pool:submit(hoard, call.owner, call.name, shape, math.random(3) > 1)
  repeat
    local last, isQuiet = growth, pool:awaitQuiescence(GLANCE)
    growth = heapBytes() - before
  until isQuiet or growth - last < LEAST_GROWTH or growth > MOST_GROWTH
  pool:shutdownNow()
  pool:awaitTermination()
  assert(growth <= MOST_GROWTH, ("%s:%s grows with shape %d"):format(call.owner, call.name, shape))
end

for _, call in ipairs(calls) do
  for shape = 1, SHAPES do watch(call, shape) end
end
print(#calls .. " functions stayed within the limit")
