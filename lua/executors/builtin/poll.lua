-- onComplete, await, poll and run: finished futures are dealt with in the state that asked.

---@type Executors, executors.Internal, tablelib, mathlib
local Executors, internal, _, math = ...
local refuse = internal.refuse
local now, take = Executors.now, internal.take

---The tag that stands for a task from submitToHost.
local HOST_TASK = -1

---What to call, and with what, for each tag that the state's own task set is yet to deliver.
---@type table<integer, function>, table<integer, any>
local callbacks, arguments = {}, {}
---On a worker, the task locals of the task that asked for each tag.
---@type table<integer, table<integer, executors.Future|false>>
local owners = {}
local lastTag, outstanding, generation, isSimulated = 0, 0, internal.generation()

---While a simulation runs: what the state was waiting for before it.
---@type table?
local outside

---An event loop's adapter, which hears whether anything is outstanding.
---@type fun(isAnyOutstanding: boolean)?
local adapter

---@type table? the adapter's loop
local attachedLoop

---@type fun(future: executors.Future, seconds: number)?
local awaiter

local function tellAdapter()
  if adapter and not isSimulated then adapter(outstanding > 0) end
end

---In a forked child, nothing that the parent was waiting for will ever finish. A simulation waits
---only for its own futures.
local function followGeneration()
  local current, simulates = internal.generation()
  if generation == current then return end
  if not isSimulated then
    outside = { generation, callbacks, arguments, owners, outstanding }
  end
  local next = outside and outside[1] == current and outside or { current, {}, {}, {}, 0 }
  generation, callbacks, arguments, owners = current, next[2], next[3], next[4]
  outstanding, isSimulated = next[5], simulates
  if not simulates then outside = nil end
  tellAdapter()
end

---@param tag integer
local function forget(tag)
  internal.withdraw(tag)
  if owners[tag] then owners[tag][tag], owners[tag] = nil, nil end
  if not callbacks[tag] then return end
  callbacks[tag], arguments[tag], outstanding = nil, nil, outstanding - 1
  if outstanding == 0 then tellAdapter() end
end

---A task's tags, each with its timer or false. They are withdrawn if it does not succeed.
local Locals = {}

---While a task runs another's callback: from its task locals to the other's.
---@type table<table, table>
local actingFor = setmetatable({}, { __mode = "k" })

function Locals:__close()
  for tag, timer in pairs(self) do
    forget(tag)
    if timer then timer:cancel() end
  end
end

---@param future executors.Future
---@param callback function
---@param argument any
---@param timer? executors.Future
---@return integer tag
local function expect(future, callback, argument, timer)
  followGeneration()
  lastTag = lastTag + 1
  local tag = lastTag
  internal.watch(nil, future, tag)
  callbacks[tag], arguments[tag], outstanding = callback, argument, outstanding + 1
  local mine = internal.taskLocals(Locals)
  local owner = actingFor[mine] or mine
  if owner then owners[tag], owner[tag] = owner, timer or false end
  if outstanding == 1 then tellAdapter() end
  return tag
end

---@param future executors.Future
---@param callback fun(future: executors.Future)
---@return executors.Future
local function onComplete(future, callback)
  if not internal.isFuture(future) or not internal.isCallable(callback) then
    refuse("bad argument to 'onComplete' (call it as future:onComplete(function), got " ..
      type(callback) .. ")")
  end
  expect(future, callback, future)
  return future
end

---What the callback asks for in its turn belongs to its owner, whichever task is polling.
---@param tag integer
local function deliver(tag)
  local callback, argument, owner = callbacks[tag], arguments[tag], owners[tag]
  forget(tag)
  local mine = internal.taskLocals(Locals)
  if not mine then return callback(argument) end
  local before = actingFor[mine]
  local _ <close> = setmetatable({}, { __close = function() actingFor[mine] = before end })
  actingFor[mine] = owner or {}
  callback(argument)
end

---Runs no more than were outstanding when it began, so callbacks that add more cannot hold it.
---@param budget? number
---@param unit? executors.TimeUnit
---@return integer
local function poll(budget, unit)
  followGeneration()
  local deadline = internal.deadline(budget, unit)
  local most, ran = internal.runManualPools(deadline) + outstanding, 0
  repeat
    local tag = take()
    if not tag then break end
    if callbacks[tag] then
      ran = ran + 1
      deliver(tag)
      followGeneration()
    elseif tag == HOST_TASK and internal.runHostTask() then
      ran = ran + 1
      followGeneration()
    end
  until ran > 0 and (ran >= most or budget and now() >= deadline)
  if outstanding == 0 then tellAdapter() end
  return ran
end

---@param timeout? number
---@param unit? executors.TimeUnit
---@return boolean
local function run(timeout, unit)
  local deadline = internal.deadline(timeout, unit)
  repeat
    poll(deadline - now())
  until outstanding == 0 or now() >= deadline or not internal.gate():wait(deadline - now())
  return outstanding == 0
end

---One coroutine's wait. Closing it withdraws the wait, however the coroutine goes on or ends.
---@class executors.Awaiting
---@field coroutine thread
---@field wake? function
---@field tag? integer
---@field timer? executors.Future
---@field generation integer
---@field isClosed? boolean
local Awaiting = {}

function Awaiting:__close()
  self.isClosed = true
  followGeneration()
  if self.generation ~= generation then return end -- its futures are out of reach
  if self.tag then forget(self.tag) end
  if self.timer then self.timer:cancel() end
end

---@param awaiting executors.Awaiting
local function resume(awaiting)
  if awaiting.isClosed then return end
  if awaiting.wake and awaiting.wake() ~= false then return end
  local ok, err = coroutine.resume(awaiting.coroutine, awaiting)
  if ok then return end
  coroutine.close(awaiting.coroutine)
  error(err, 0)
end

---Suspends the coroutine until the future is done or the time has passed. By default the coroutine
---yields and `poll` resumes it. A scheduler gives its own ways to do both.
---@async
---@param future executors.Future
---@param seconds number
---@param sleep? function
---@param wake? function returns false if the scheduler does not have the coroutine after all
---@return boolean wasWokenByPoll always true with `sleep`
local function suspend(future, seconds, sleep, wake)
  local timer = seconds < math.huge and Executors.delay(seconds) or nil
  followGeneration()
  local awaiting <close> = setmetatable(
    { coroutine = coroutine.running(), wake = wake, timer = timer, generation = generation },
    Awaiting)
  local either = timer and internal.firstOf { future, timer } or future
  awaiting.tag = expect(either, resume, awaiting, timer)
  if not sleep then return coroutine.yield() == awaiting end
  repeat sleep() until either:isDone()
  return true
end

---@async
---@param future executors.Future
---@param timeout? number
---@param unit? executors.TimeUnit
---@return any ...
local function await(future, timeout, unit)
  if not internal.isFuture(future) then
    refuse("bad argument #1 to 'await' (future expected, got " .. type(future) .. ")")
  end
  local seconds = internal.deadline(timeout, unit) - now()
  if seconds <= 0 or future:isDone() or not internal.inUserCoroutine() then
    return future:get(seconds)
  end
  followGeneration()
  if awaiter and not isSimulated then
    awaiter(future, seconds)
    if seconds == math.huge and not future:isDone() then
      refuse("the function given to Executors.setAwaiter returned before the future was done")
    end
  elseif not suspend(future, seconds) then
    refuse("a coroutine in Executors.await was resumed by something other than Executors.poll; " ..
      "under another scheduler, use Executors.setAwaiter")
  end
  return future:get(0)
end

---@param fn? fun(future: executors.Future, seconds: number)
---@return function? previous
local function setAwaiter(fn)
  if fn ~= nil and not internal.isCallable(fn) then
    refuse("bad argument #1 to 'setAwaiter' (function or nil expected, got " .. type(fn) .. ")")
  end
  local previous = awaiter
  awaiter = fn
  return previous
end

-- For the adapters of event loops

---The earlier adapter hears that nothing is outstanding, so that its loop can end.
---@param loop table
---@param hear fun(isAnyOutstanding: boolean)
local function attach(loop, hear)
  followGeneration()
  if loop == attachedLoop then return end
  if adapter then adapter(false) end
  attachedLoop, adapter = loop, hear
  tellAdapter()
end

---For a loop that lives as long as it has coroutines. While anything is outstanding, one coroutine
---waits for the descriptor. It starts its successor before it polls, since a callback may wait too.
---@param loop table
---@param startWaiter fun(serve: function) makes a coroutine that waits, and then calls `serve`
local function attachCoroutines(loop, startWaiter)
  local hasWaiter, isNeeded = false, false
  local function serve()
    hasWaiter = isNeeded
    if isNeeded then startWaiter(serve) end
    poll()
  end
  attach(loop, function(isAnyOutstanding)
    isNeeded = isAnyOutstanding
    if isNeeded and not hasWaiter then
      hasWaiter = true
      startWaiter(serve)
    elseif hasWaiter and not isNeeded then -- a tag with no callback wakes the waiter, which ends
      lastTag = lastTag + 1
      internal.watch(nil, Executors.completedFuture(), lastTag)
    end
  end)
end

return {
  onComplete = onComplete, poll = poll, run = run, await = await, setAwaiter = setAwaiter,
  suspend = suspend, attach = attach, attachCoroutines = attachCoroutines,
}
