-- lua5.4 hoarder.lua SEED: has a confined task call each public function in a loop and keep all that
-- comes back, with arguments that the seed chooses. It fails if the process's memory grows too far.

local Executors = require "executors"
local proc = require "spec.support.proc"

local LIMIT, MOST_GROWTH_KIB, SECONDS = 1 << 20, 16 << 10, 0.1
local seed = assert(math.tointeger(arg[1]))

-- As a mod's file would be, it has no upvalue. (owner or nil, name, seed) -> the owners' methods
local hoard = assert(load [[
  local E = require "executors"
  local owner, name, seed = ...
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
    seed = (seed * 1103515245 + 12345) % (1 << 31)
    local arguments = ARGUMENTS[seed // 65536 % #ARGUMENTS + 1]
    if owner then
      kept[i] = { pcall(subject[name], subject, arguments(i)) }
      if owner == "promise" then subject = MAKERS[owner]() kept[-i] = subject end
    else
      kept[i] = { pcall(E[name], arguments(i)) }
    end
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
    for name in pairs(metatable.methods or {}) do calls[#calls + 1] = { owner = owner, name = name } end
  end
end
table.sort(calls, function(a, b) return (a.owner or "") .. a.name < (b.owner or "") .. b.name end)

-- A call that waits is stopped. Tasks that the loop has made go on after it, so they are watched too.
for number, call in ipairs(calls) do
  collectgarbage()
  local pool, before = newPool(), proc.status "VmRSS"
  pool:submit(hoard, call.owner, call.name, seed + number)
  pool:awaitQuiescence(SECONDS)
  local growth = proc.status "VmRSS" - before
  pool:shutdownNow()
  assert(growth < MOST_GROWTH_KIB, ("%s:%s took %d KiB"):format(call.owner, call.name, growth))
  pool:awaitTermination()
end
print(#calls .. " functions stayed within the limit")
