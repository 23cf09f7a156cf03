-- The `task` and `pool` that a Lua rejection handler gets in a simulation.

local Executors = require "executors"
local check = require "executors.lab.check"
local scenario = require "executors.lab.scenario"

-- As in src/lua_api/submit.c. Once a handler has retried without end, it is given fewer tries.
local NESTED_HANDLERS, MOST_RETRIES_AT_ONCE, FEWER_RETRIES = 32, 100000, 200

local COUNTS = {
  getPoolSize = "poolSize", getActiveCount = "activeCount", getQueueSize = "queueSize",
  getLargestPoolSize = "largestPoolSize", getTaskCount = "taskCount",
  getCompletedTaskCount = "completedTaskCount",
}
local GETTERS = {
  getCorePoolSize = "corePoolSize", getMaximumPoolSize = "maximumPoolSize",
  getKeepAliveTime = "keepAliveTime",
}
local SETTERS = {
  setCorePoolSize = "corePoolSize", setMaximumPoolSize = "maximumPoolSize",
  setRejectedExecutionHandler = "handler", allowCoreThreadTimeOut = "allowCoreThreadTimeOut",
}

---@class executors.lab.Handling
---@field simulation any
---@field pool executors.lab.Pool
---@field settings table the pool's, as the handler has changed them
---@field standIn table
---@field task? table the stand-in for the rejected task
---@field spent? boolean whether that task has been run, accepted or cancelled
---@field isLimited? boolean whether it has a key or a limiter
---@field isAgain? boolean the pool has rejected it again, and the handler is yet to hear of that
---@field depth integer
---@field patience integer how often the handler may retry while no time passes
---@field unsupported? string the first thing the handler asked for that has no stand-in
local Handling = {}
Handling.__index = Handling

function Handling:refuse(what)
  self.unsupported = self.unsupported or what
  error(what .. " cannot be simulated", 0)
end

function Handling:only(kind, methods)
  return setmetatable(methods, {
    __index = function(_, key) self:refuse(("%s:%s"):format(kind, key)) end,
  })
end

function Handling:spend()
  if self.spent then error("the task has already been run, resubmitted or cancelled", 0) end
  self.spent, self.isAgain = true, false
end

local function body() error("a simulated task has no body; use task:run()", 0) end

function Handling:newTask(service, number, attempt)
  local task = {}
  function task.getTask() return body, service, number end
  function task.run()
    if task ~= self.task then self:refuse("running a queued task") end
    if self.isLimited then
      error("task:run() would break the task's key, maxConcurrent or rate", 0)
    end
    self:spend()
    self.simulation:runInCaller()
  end
  function task.cancel()
    if task ~= self.task then return self.simulation:remove(number, attempt) end
    local pending = not self.spent
    self.spent, self.isAgain = true, false
    return pending or self.simulation:remove(number)
  end
  return self:only("task", task)
end

function Handling:callHandler()
  local instant, atOnce = nil, 0
  local ok, err
  self.depth = self.depth + 1
  repeat
    self.spent, self.isAgain = false, false
    ok, err = pcall(self.settings.handler, self.task, self.standIn)
    local _, now = self.simulation:stats()
    instant, atOnce = now, now == instant and atOnce + 1 or 0
    if ok and self.isAgain and atOnce >= self.patience then
      self.patience = FEWER_RETRIES
      ok, err = false, "stack overflow: the handler resubmits to a full pool, and lets no time pass"
    end
  until not (ok and self.isAgain)
  self.spent, self.isAgain, self.depth = true, false, self.depth - 1
  if not ok then error(err, 0) end
end

function Handling:configure(changes)
  local settings = scenario.copy(self.settings)
  for key, value in pairs(changes) do
    if settings[key] == nil then self:refuse(("pool:configure { %s }"):format(key)) end
    settings[key] = value
  end
  self.simulation:configure(settings)
  self.settings = settings
end

function Handling:newPool()
  local pool, simulation = {}, self.simulation
  for method, key in pairs(COUNTS) do
    pool[method] = function() return simulation:stats()[key] end
  end
  for method, key in pairs(GETTERS) do pool[method] = function() return self.settings[key] end end
  for method, key in pairs(SETTERS) do
    pool[method] = function(_, value) self:configure { [key] = value } end
  end
  function pool.configure(_, changes) self:configure(changes) end
  function pool.getStats() return (simulation:stats()) end
  function pool.getState() return "RUNNING" end
  function pool.isShutdown() return false end
  function pool.remove(_, task) return task:cancel() end
  function pool.getQueue()
    local queue = simulation:queued()
    for i, task in ipairs(queue) do
      queue[i] = self:newTask(task.service, task.number, task.attempt)
    end
    return queue
  end
  function pool.execute(_, task)
    if task ~= self.task then self:refuse("pool:execute of anything but the rejected task") end
    self:spend()
    if simulation:resubmit() then return end
    if self.depth < NESTED_HANDLERS then return self:callHandler() end
    self.spent, self.isAgain = false, true
  end
  return self:only("pool", pool)
end

-- A handler that backs off and retries must pass virtual time, not real time.
function Handling:virtualClock()
  local sleep, now = Executors.sleep, Executors.now
  rawset(Executors, "sleep", function(seconds, unit)
    if unit then self:refuse("Executors.sleep with a unit") end
    self.simulation:sleep(seconds)
  end)
  rawset(Executors, "now", function() return (select(2, self.simulation:stats())) end)
  return setmetatable({}, {
    __close = function()
      rawset(Executors, "sleep", sleep)
      rawset(Executors, "now", now)
    end,
  })
end

---Gives the task that the simulation has just rejected to the handler.
---@return boolean ok
---@return any err what the handler raised, which a real submitter would get
function Handling:handle(service, number, isLimited)
  local _ <close> = self:virtualClock()
  self.task, self.isLimited = self:newTask(service, number), isLimited
  local ok, err = pcall(self.callHandler, self)
  if self.unsupported then
    check.fail(self.pool.field .. ".handler", "%s cannot be simulated; use a real run",
      self.unsupported)
  end
  return ok, err
end

---@param simulation any
---@param pool executors.lab.Pool
---@return executors.lab.Handling
return function(simulation, pool)
  local handling = { simulation = simulation, pool = pool, settings = pool.settings, depth = 0,
    patience = MOST_RETRIES_AT_ONCE }
  setmetatable(handling, Handling)
  handling.standIn = handling:newPool()
  return handling
end
