-- imap: one task for each item of an iterator, a bounded number at a time, results in order.

---@type Executors, executors.Internal, tablelib, mathlib
local _, internal, _, math = ...
local invoke = internal.script("invoke")

local WINDOW_PER_WORKER = 4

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
  local workers, window = internal.shape(target)
  window = window or WINDOW_PER_WORKER * workers
  local batch, exhausted = invoke.newBatch(), false

  local function close()
    local _ <close> = closing
    local _ <close> = batch
    closing, exhausted = nil, true
  end

  local function submit(first, ...)
    control, exhausted = first, first == nil
    if exhausted then return end
    local ok, future = pcall(internal.submit, target, true, math.huge, fn, first, ...)
    if not ok then invoke.raiseFor(future, batch.last + 1) end
    batch:add(future)
  end

  local function advance()
    while not exhausted and batch.last - batch.first + 1 < window do
      submit(step(invariant, control))
    end
    local index = batch.first
    if index > batch.last then return nil end
    local future = batch.futures[index]
    future:wait()
    local ok, result = pcall(future.get, batch:remove(index))
    if not ok then invoke.raiseFor(result, index) end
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
