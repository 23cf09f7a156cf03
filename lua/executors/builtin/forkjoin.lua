-- Executors.forkJoin. It is a Lua function, so that it takes none of the C stack.

---@type executors.Internal
local internal = ...
local countCalls, handOver, spread = internal.countCalls, internal.handOver, internal.spread
local reclaim = internal.reclaim

---Keeps the results of a hand-over's task, or raises the error of one of its calls.
---@param results any[]
---@param first integer
---@param ok? true nil if a call has raised, or if the calls did not arrive and so have not begun
---@param ... any
---@return true? areKept
local function keep(results, first, ok, ...)
  internal.endHandover(ok)
  if ok then internal.gather(results, first, ...) end
  return ok
end

---While call `current` runs, the calls after it up to `last` are pending. handOver, in this or a
---deeper forkJoin, may then lower `last` and set `handed`. It finds these locals by their places.
---@param fn executors.Callable
---@param ... any
---@return any ...
local function forkJoin(fn, ...)
  local last, current = countCalls(fn, ...), 1
  local handed = nil ---@type lightuserdata?
  local results
  if last == 2 then
    local a, b = ...
    local first = fn(a)
    current = 2
    if not handed then return first, (fn(b)) end
    results = { first, b }
  elseif last == 1 then
    return (fn((...)))
  elseif last == 0 then
    return
  else
    results = { ... }
    if last < 0 then
      last = ~last
      handOver(forkJoin)
    end
  end
  while true do
    while current <= last do
      results[current], current = fn(results[current]), current + 1
      if current < last and countCalls(fn) < 0 then handOver(forkJoin) end
    end
    if not handed then return spread(results, last) end
    local upTo, future
    upTo, handed, future = reclaim(handed)
    if future and keep(results, current, future:get()) then current = upTo + 1 end
    last = upTo
  end
end

return forkJoin
