-- Waiting until a scope, or a whole pool, has nothing left to do.

---@type Executors, executors.Internal, tablelib, mathlib
local Executors, internal, _, math = ...

local FIRST_PAUSE, LONGEST_PAUSE = 0.0001, 0.01

---@param scope executors.View
local function awaitMembers(scope)
  for awaited in internal.nextInScope, scope do awaited:wait() end
end

---@param scope executors.View
local function join(scope)
  awaitMembers(scope)
  internal.raiseScopesError(scope, false)
end

---An error of the block, or of the wait itself, stops the tasks first and then goes on.
---@param scope executors.View
---@param err any
local function close(scope, err)
  local _ <close> = setmetatable({}, { __close = function(_, interruption)
    if interruption ~= nil then internal.stopScope(scope) end
    internal.closeScope(scope)
    awaitMembers(scope)
  end })
  if err ~= nil then internal.stopScope(scope) end
  awaitMembers(scope)
  -- A task that the scope has cancelled must not hide why.
  if err == nil or internal.isError(err, "cancelled") then
    internal.raiseScopesError(scope, true)
  end
end

---No event tells of a pool's coming to rest, so this looks again and again.
---@param pool executors.Pool
---@param timeout? number
---@param unit? executors.TimeUnit
---@return boolean
local function awaitQuiescence(pool, timeout, unit)
  local deadline, pause = internal.deadline(timeout, unit), FIRST_PAUSE
  if pool == Executors.currentPool() then
    error("a task cannot wait for its own pool's quiescence", 3)
  end
  while not internal.isQuiet(pool) do
    local left = deadline - Executors.now()
    if left <= 0 then return false end
    Executors.sleep(math.min(pause, left))
    pause = math.min(2 * pause, LONGEST_PAUSE)
  end
  return true
end

return { join = join, __close = close, awaitQuiescence = awaitQuiescence }
