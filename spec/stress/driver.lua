-- What the threads of stress.c do. Every task has an entry in the ledger, which counts its runs.

local E = require "executors"
local ledger = require "ledger"
local random = math.random

-- Nothing here takes more than milliseconds, so a wait that lasts this long was never woken.
local PATIENCE = 15
local KINDS = { "fixed", "single", "cached", "general", "general", "scheduled", "stealing" }

local function pick(list) return list[random(#list)] end
local function kindOf(seed) return KINDS[seed % #KINDS + 1] end

local function generalOptions(options)
  options.corePoolSize = random(0, 3)
  options.maximumPoolSize = options.corePoolSize + random(1, 3)
  options.growFirst = random(4) == 1
  options.workQueue = pick { "linked", "synchronous", "priority", { type = "array", capacity = 2 },
    { type = "priority", capacity = 4 } }
  options.handler = pick { "abort", "callerRuns", "discard", "discardOldest", "block",
    function(task, pool)
      if pool:isShutdown() or task:getName() == "limited" then return end
      if math.random(2) == 1 then task:run() end
    end }
  return options
end

local function newPool(seed)
  math.randomseed(seed)
  local kind, size = kindOf(seed), random(4)
  local options = {
    keepAliveTime = pick { 0.0001, 0.002, 60 }, allowCoreThreadTimeOut = random(3) == 1,
    spin = random(2) == 1, metrics = random(4) == 1, onError = function() end,
    afterExecute = random(4) == 1 and function() end or nil,
    threadFactory = { maxTasks = random(4) == 1 and 20 or nil },
  }
  if kind == "fixed" then return E.newFixedThreadPool(size, options) end
  if kind == "single" then return E.newSingleThreadExecutor(options) end
  if kind == "cached" then return E.newCachedThreadPool(options) end
  if kind == "scheduled" then return E.newScheduledThreadPool(size - 1, options) end
  if kind == "stealing" then return E.newWorkStealingPool(size, options) end
  return E.newThreadPoolExecutor(generalOptions(options))
end

local function quick(id) ledger.ran(id) return id end
local function sleepy(id) ledger.ran(id) E.sleep(0.0003) return id end
local function failing(id) ledger.ran(id) error("planned", 0) end

-- It allocates, so that signals reach it under ThreadSanitizer too.
local function busy(id)
  ledger.ran(id)
  local _ <close> = setmetatable({}, { __close = function() end })
  local stop = E.now() + 0.002
  coroutine.wrap(function()
    while E.now() < stop do pcall(function() return {} end) end
  end)()
  return id
end

local function tree(id, depth)
  ledger.ran(id)
  if depth == 0 then return id end
  local left, right = ledger.newEntry(), ledger.newEntry()
  local forks = { E.fork(tree, left, depth - 1), E.fork(tree, right, depth - 1) }
  if left % 5 == 0 then forks[2]:cancel(true) end
  if left % 3 == 0 then E.anyOf(forks):wait(0.0005) end
  if forks[1]:get() == left then ledger.expect(left, true) end
  return id
end

local DEPTHS = E.freeze { { 1, 2 }, { 2, 2, 1 }, { 3, 2 } }

-- A call may be handed over, taken back, or stopped by its sibling's error.
local function splitter(id)
  local function count(depth)
    if depth == 1 then return 1 end
    local a, b = E.forkJoin(count, depth - 1, depth - 1)
    return a + b
  end
  ledger.ran(id)
  pcall(E.forkJoin, function(n) return n == 1 and error("planned", 0) or count(4) end, 1, 2)
  for i, leaves in ipairs { E.forkJoin(count, table.unpack(DEPTHS[id % 3 + 1])) } do
    assert(leaves == 1 << DEPTHS[id % 3 + 1][i] - 1)
  end
  return count(7) == 64 and id
end

local function racer(id)
  ledger.ran(id)
  local entrants = {}
  for i, body in ipairs { busy, quick, sleepy } do
    local entry = ledger.newEntry()
    entrants[i] = function() return body(entry) end
  end
  local pool = E.currentPool()
  local ok, winner = pcall(pool.invokeAny, pool, entrants, pick { 0.0005, 60 })
  if ok then ledger.expect(winner, true) end
  return id
end

local function forker(id)
  ledger.ran(id)
  local child = ledger.newEntry()
  return id, E.currentTask() and E.fork(quick, child), child
end

-- A sibling that is running waits for nothing, so to call this a deadlock is an unplanned error.
local function follower(id, sibling)
  ledger.ran(id)
  if sibling:getState() == "running" then sibling:wait() end
  return id
end

local Driver = {}
Driver.__index = Driver

function Driver:track(id, ok, future)
  if ok and future then
    self.tasks[#self.tasks + 1] = { id = id, future = future }
  elseif ok or future.kind == "rejected" then
    ledger.expect(id, false)
  else
    error(future)
  end
end

function Driver:target() return random(3) == 1 and pick(self.views) or self.pool end
function Driver:recent() return self.tasks[math.max(1, #self.tasks - random(0, 5))] end

function Driver:submit()
  local id, target = ledger.newEntry(), self:target()
  local body = pick { quick, quick, quick, sleepy, failing, busy, forker }
  if self.kind == "stealing" and random(4) == 1 then body = pick { tree, tree, racer, splitter } end
  if self.kind == "scheduled" and random(2) == 1 then
    self:track(id, pcall(target.schedule, target, body, random() * 0.002, id))
  else
    self:track(id, pcall(target.submit, target, body, id, random(3)))
  end
end

function Driver:forkThroughView()
  if self.kind ~= "stealing" then return end
  local id, view = ledger.newEntry(), pick(self.views)
  self:track(id, pcall(self.pool.submit, self.pool, function()
    ledger.ran(id)
    local child = ledger.newEntry()
    return id, view:submit(quick, child), child
  end))
end

function Driver:submitPair()
  local first, second = ledger.newEntry(), ledger.newEntry()
  local ok, sibling = pcall(self.pool.submit, self.pool, pick { quick, sleepy }, first)
  self:track(first, ok, sibling)
  if ok then self:track(second, pcall(self.pool.submit, self.pool, follower, second, sibling)) end
end

function Driver:submitNative()
  local id = ledger.newEntry()
  self:track(id, true, ledger.submitNative(id, self.pool))
  if self.tasks[#self.tasks] and self.tasks[#self.tasks].id == id then
    self.tasks[#self.tasks].isNative = true
  end
end

function Driver:continue()
  local input, id = self:recent(), ledger.newEntry()
  if not input then return end
  local future = random(3) == 1 and pick { E.allOf, E.anyOf } { input.future, self:recent().future }
    or input.future
  self:track(id, pcall(future.thenApply, future, function() return quick(id) end))
  local last = self.tasks[#self.tasks]
  last.isContinuation = last.isContinuation or last.id == id
end

-- The tasks of one key run one at a time, in order.
function Driver:submitKeyed()
  local id, state, key = ledger.newEntry(), self.keyState, self.key
  self.lastKeyed = self.lastKeyed + 1
  local turn, attempts = self.lastKeyed, E.newAtomic()
  local view = pick(self.views):with { name = "limited", key = key, retry = {
    attempts = 2, delay = pick { 0, 0.0002 }, when = function(err) return err.cause == "again" end,
  } }
  self:track(id, pcall(view.submit, view, function()
    if state:get() > turn then ledger.fail("a key's tasks ran out of order") end
    state:set(turn)
    if attempts:add(1) == 1 and turn % 3 == 0 then error("again", 0) end
    return quick(id)
  end))
end

function Driver:runScope()
  local scope = self.pool:scope { name = "limited", maxConcurrent = pick { 1, 2, 9 },
    timeout = pick { 0.001, 60 } }
  local futures = {}
  for i = 1, random(5) do
    local id = ledger.newEntry()
    local ok, future = pcall(scope.submit, scope, pick { quick, sleepy, busy, failing }, id)
    self:track(id, ok, future)
    futures[i] = ok and future or nil
  end
  pcall(function() local _ <close> = scope end)
  for _, future in pairs(futures) do
    if not future:isDone() then ledger.fail("a task outlived its scope") end
  end
end

function Driver:promise()
  local promise, id, target = E.newPromise(), ledger.newEntry(), self:target()
  local input = promise:getFuture():orTimeout(pick { 0.0002, 60 })
  self:track(id, pcall(input.thenCompose, input, function()
    ledger.ran(id)
    return E.delay(0.0001):whenComplete(function() end, E.currentPool() or target):handle(
      function() return id end)
  end, target))
  if random(4) > 1 then promise:complete() else promise:fail("planned") end
  local last = self.tasks[#self.tasks]
  if last and last.id == id then last.isContinuation = true end
end

function Driver:repeatAWhile()
  if self.kind ~= "scheduled" then return end
  local inside = E.newAtomic()
  local ok, future = pcall(self.pool.scheduleAtFixedRate, self.pool, function()
    if inside:add(1) > 1 then ledger.fail("two runs of a periodic task overlapped") end
    inside:add(-1)
  end, 0, 0.0002)
  if not ok then return end
  future:wait(random() * 0.002)
  future:cancel(random(2) == 1)
end

function Driver:cancel()
  local task = self:recent()
  if not task then return end
  if random(4) == 1 and self.pool:remove(task.future) then ledger.expect(task.id, false) end
  if task.future:cancel(random(2) == 1) and not task.future:isCancelled() then
    ledger.fail("a cancelled future changed its mind")
  end
end

function Driver:awaitOne()
  local task = self:recent()
  if task and not task.future:wait(PATIENCE) then ledger.fail("a future never settled") end
end

function Driver:resize()
  if self.kind == "single" or self.kind == "stealing" then return end
  local core = random(0, 3)
  self.pool:configure { corePoolSize = core, maximumPoolSize = core + random(1, 2),
    keepAliveTime = pick { 0.0001, 0.002, 60 } }
end

function Driver:meddle()
  local pool = self.pool
  pick { pool.reload, pool.getQueue, pool.getStats, pool.prestartCoreThread,
    function() pick(self.views):cancelAll(true) end, function() E.sleep(0.001) end,
    function() return random(4) == 1 and tostring(E.dump()) end,
    function() return self:recent() and self:recent().future:getStackTrace() end,
    function() return self:recent() and self:recent().future:setPriority(random(3)) end,
    function() collectgarbage("step") end } (pool)
end

function Driver:shutDown()
  if random(2) == 1 then return self.pool:shutdown() end
  for _, future in ipairs(self.pool:shutdownNow()) do
    local ok, _, id = pcall(future.getTask, future)
    if not future:isCancelled() then ledger.fail("a drained task was not cancelled") end
    if ok and math.type(id) == "integer" and not self.hasContinuations then
      ledger.expect(id, false)
    end
  end
end

function Driver:audit(task)
  if not task.future:wait(PATIENCE) then ledger.fail("a future never settled") end
  local ok, result, child, childId = pcall(task.future.get, task.future)
  if ok then
    if result ~= task.id and not task.isNative then ledger.fail("a result went astray") end
    ledger.expect(task.id, true)
    if child then self:audit { id = childId, future = child } end
  elseif result.cause == "planned" then
    if not task.isContinuation then ledger.expect(task.id, true) end
  elseif result.cause == "again" then
    local state = self.pool:getState() -- any driver may have called shutdownNow
    if state == "RUNNING" or state == "SHUTDOWN" then ledger.fail("a task was not tried again") end
  elseif result.kind == "transfer" or (result.kind == "failed" and not result.cause.kind) then
    ledger.fail("an error that nobody planned: " .. result)
  end
end

local ACTIONS = { "submit", "submit", "submit", "submit", "submit", "submit", "submitNative",
  "submitPair", "forkThroughView", "cancel", "cancel",
  "awaitOne", "awaitOne", "resize", "meddle", "repeatAWhile", "submitKeyed", "submitKeyed",
  "runScope", "promise" }

local function drive(seed, number, pool)
  math.randomseed(seed, number)
  local self = setmetatable({ pool = pool, kind = kindOf(seed), tasks = {},
    hasContinuations = seed % 2 == 0,
    views = { pool:with { priority = -1, name = "urgent" }, pool:with { timeLimit = 0.001 },
      pool:with { name = "limited", maxConcurrent = 2, rate = 5000 } },
    key = number, keyState = E.newAtomic(), lastKeyed = 0,
  }, Driver)
  local steps = random(20, 150)
  local shutdownStep = seed % 3 == 0 and random(steps // 2, steps)
  for step = 1, steps do
    self[self.hasContinuations and random(8) == 1 and "continue" or pick(ACTIONS)](self)
    if step == shutdownStep then self:shutDown() end
  end
  for _, task in ipairs(self.tasks) do self:audit(task) end
end

return { newPool = newPool, drive = drive }
