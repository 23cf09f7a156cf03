-- invokeAll, invokeAny and asCompleted, and the batch that map and imap have too.

---@type Executors, executors.Internal
local Executors, internal = ...
local refuse = internal.refuse
local now = Executors.now

local invoke = {}

---The tasks of one bulk call. Closing it stops them and waits for their ends. Keys count the
---submissions.
---@class executors.Batch
---@field set executors.TaskSet
---@field futures table<integer, executors.Future>
---@field last integer
---@field failures? "keep"|"dismiss" if the call returns; they are reported otherwise
---@field comparison integer see internal.newComparison
local Batch = {}
Batch.__index = Batch

---@param err any
function Batch:__close(err) internal.finish(self.set, err, self.failures) end

---@param future executors.Future
---@return integer key
function Batch:add(future)
  self.last = self.last + 1
  self.futures[self.last] = future
  return self.last
end

---@param stopsAt? "success"|"otherEnd" which end of a task stops the others
---@param failures? "keep"|"dismiss"
---@return executors.Batch
function invoke.newBatch(stopsAt, failures)
  return setmetatable({ set = internal.newTaskSet(stopsAt or "never"), futures = {}, last = 0,
    failures = failures, comparison = internal.newComparison() }, Batch)
end

---Waits for the next of the set's futures to finish.
---@param completions executors.TaskSet
---@param deadline number
---@param caller string
---@return integer tag
function invoke.nextFinished(completions, deadline, caller)
  while true do
    local tag = internal.take(completions)
    if tag then return tag end
    if not internal.gate(completions):wait(deadline - now()) then internal.raiseTimeout(caller) end
  end
end

---@param caller string
---@param list any
---@param isValid fun(item: any): boolean
---@param noun string
local function checkList(caller, list, isValid, noun)
  local prefix = "bad argument #1 to '" .. caller .. "' ("
  local got = type(list) ~= "table" and type(list) or internal.describeNonList(list)
  if got then refuse(prefix .. "list of " .. noun .. "s expected, got " .. got .. ")") end
  for i = 1, #list do
    if not isValid(list[i]) then
      refuse(prefix .. "item " .. i .. " is a " .. type(list[i]) .. ", not a " .. noun .. ")")
    end
  end
end

---@param target executors.Submitter
---@param functions function[]
---@param timeout? number
---@param unit? executors.TimeUnit
---@return executors.Future[]
function invoke.invokeAll(target, functions, timeout, unit)
  internal.shape(target)
  checkList("invokeAll", functions, internal.isCallable, "function")
  local deadline = internal.deadline(timeout, unit)
  local batch <close> = invoke.newBatch(nil, "keep")
  for i = 1, #functions do
    local inTime = now() < deadline
    batch:add(inTime
      and internal.submit(target, deadline, batch.comparison, batch.set, 0, functions[i])
      or internal.cancelled(target))
  end
  for _, future in ipairs(batch.futures) do
    if not future:wait(deadline - now()) then break end
  end
  return batch.futures
end

---@param target executors.Submitter
---@param functions function[]
---@param timeout? number
---@param unit? executors.TimeUnit
---@return any ...
function invoke.invokeAny(target, functions, timeout, unit)
  internal.shape(target)
  checkList("invokeAny", functions, internal.isCallable, "function")
  local count = #functions
  if count == 0 then refuse("bad argument #1 to 'invokeAny' (the list is empty)") end
  local deadline = internal.deadline(timeout, unit)
  -- The winner stops the rest, since in a work-stealing pool one may be on this task's worker.
  local batch <close> = invoke.newBatch("success", "dismiss")
  local finished = 0
  while true do
    local key = internal.take(batch.set)
    if not key and batch.last < count then
      key = batch.last + 1
      batch:add(
        internal.submit(target, deadline, batch.comparison, batch.set, key, functions[key]))
    else
      local future = batch.futures[key or invoke.nextFinished(batch.set, deadline, "invokeAny")]
      finished = finished + 1
      -- A submission that waited for room until the deadline comes back cancelled.
      if future:isCancelled() and now() >= deadline then internal.raiseTimeout("invokeAny") end
      if future:getState() == "success" or finished == count then return future:get() end
    end
  end
end

---@param futures executors.Future[]
---@param timeout? number
---@param unit? executors.TimeUnit
---@return fun(): executors.Future?, integer?
---@return nil
---@return nil
---@return executors.TaskSet closing
function invoke.asCompleted(futures, timeout, unit)
  checkList("asCompleted", futures, internal.isFuture, "future")
  local deadline = internal.deadline(timeout, unit)
  local completions, waiting, left = internal.newTaskSet(), {}, #futures
  for index = 1, left do
    waiting[index] = futures[index]
    internal.watch(completions, waiting[index], index)
  end
  return function()
    if left == 0 then return nil end
    local index = invoke.nextFinished(completions, deadline, "asCompleted")
    local future = waiting[index]
    waiting[index], left = nil, left - 1
    return future, index
  end, nil, nil, completions
end

return invoke
