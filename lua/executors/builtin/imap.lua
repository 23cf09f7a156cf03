-- imap: one task for each item of an iterator, a bounded number at a time, results in order.

---@type Executors, executors.Internal, tablelib, mathlib
local Executors, internal, _, math = ...
local now = Executors.now
local invoke = internal.script("invoke")

local WINDOW_PER_WORKER = 4
-- While the iterator waits, how long the next result is waited for before the iterator is resumed.
local FIRST_PAUSE, LONGEST_PAUSE = 0.0005, 0.02

---@param target executors.Submitter
---@param fn function
---@param step function
---@param invariant? any
---@param control? any
---@param closing? any
---@return fun(): integer?, any
---@return nil
---@return nil
---@return table closing
local function imap(target, fn, step, invariant, control, closing)
  local workers, window, _, progress = internal.shape(target)
  window = window or WINDOW_PER_WORKER * workers
  local batch, exhausted = invoke.newBatch(), false
  local bar = progress == true and internal.script("progress").newBar() or nil
  local report = bar or progress ~= true and progress
  ---@type thread? a call of the iterator that is waiting in this library
  local waiting
  local mayBlock = false -- its last call was slow

  ---@param err any
  local function close(_, err)
    local _ <close> = closing
    local _ <close> = bar
    local _ <close> = setmetatable({}, { __close = function() batch:__close(err) end })
    if waiting then internal.abandonPull(waiting) end
    closing, bar, waiting, exhausted = nil, nil, nil, true
  end

  local function submit(unfinished, first, ...)
    waiting = unfinished or nil
    if waiting then return end
    control, exhausted = first, first == nil
    if exhausted then return end
    local ok, future = pcall(internal.submit, target, true, math.huge, batch.comparison,
      batch.set, 0, fn, first, ...)
    if not ok then invoke.raiseFor(future, batch.last + 1) end
    batch:add(future)
  end

  ---@param head executors.Future? the next result's
  local function pull(head)
    local resumed = waiting
    waiting = nil
    if resumed then
      submit(internal.pull(not head, resumed))
    elseif head and internal.mayPull() then
      submit(internal.pull(false, step, invariant, control))
    else
      submit(false, step(invariant, control))
    end
  end

  ---Fills the window. Before a call of the iterator that may block, a ready result goes first.
  local function fill()
    local pause = FIRST_PAUSE
    while not exhausted and batch.last - batch.first + 1 < window do
      local head = batch.futures[batch.first]
      if head and mayBlock and head:isDone() then return end
      local began = now()
      pull(head)
      mayBlock = waiting ~= nil or now() - began > FIRST_PAUSE
      if waiting and head:wait(pause) then return end
      pause = waiting and math.min(2 * pause, LONGEST_PAUSE) or FIRST_PAUSE
    end
  end

  local function advance()
    fill()
    local index = batch.first
    if index > batch.last then return nil end
    local future = batch.futures[index]
    future:wait()
    local ok, result = pcall(future.get, batch:remove(index))
    if not ok then invoke.raiseFor(result, index) end
    if report then report(index) end
    return index, result
  end

  if not internal.isCallable(fn) or not internal.isCallable(step) then
    close()
    error("bad argument to 'imap' (a function and an iterator expected, got " .. type(fn) ..
      " and " .. type(step) .. "; for a list, use map)", 3)
  end
  return advance, nil, nil, setmetatable({}, { __close = close })
end

return { imap = imap }
