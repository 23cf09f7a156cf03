-- The pool option `checks`. The submitter notes what it sends again and again, and what stays
-- behind. The worker compares the task's copies after the task. This script uses no string library,
-- which `libs` may leave out.

---@type Executors, executors.Internal, tablelib
local _, internal, table = ...

local LARGE_BYTES = 16 << 10
local REPEATS = 3

---What the submitter has found, for the worker to report.
---@class executors.Note
---@field place string
---@field text string

---For each pool, how often each large value has been sent to it. A string counts by its digest.
---@type table<integer, table<any, integer>>
local timesSent = {}

---@param poolId integer
---@param fn executors.Callable
---@param parts table[] of an explanation
---@return executors.Note?
local function findRepeated(poolId, fn, parts)
  local counts, found = timesSent[poolId], nil
  for _, part in ipairs(parts) do
    if part.bytes >= LARGE_BYTES and type(part.value) ~= "function" then
      counts = counts or setmetatable({}, { __mode = "k" })
      local key = type(part.value) == "string" and internal.digest(part.value) or part.value
      counts[key] = (counts[key] or 0) + 1
      found = found or counts[key] >= REPEATS and part
    end
  end
  timesSent[poolId] = counts
  if not found then return nil end
  local place = found.path .. " of the task at " .. (internal.where(fn) or "?")
  return { place = place, text = place .. " (" .. found.bytes .. " bytes) is copied for task " ..
    "after task. Share it with Executors.freeze, or make it once for each worker, in a module " ..
    "or with Executors.newThreadLocal, or keep its numbers in a Buffer" }
end

---@param poolId integer
---@param fn executors.Callable
---@param ... any
---@return executors.Note[]?
local function takeNotes(poolId, fn, ...)
  local explanation = internal.explain(fn, ...)
  local notes = { findRepeated(poolId, fn, explanation.parts) }
  for _, staying in ipairs(explanation.staying) do
    notes[#notes + 1] = { place = staying.path, text = "what the script has set in " ..
      staying.path .. " does not reach the task, because " .. staying.reason }
  end
  return notes[1] and notes
end

---An upvalue of a copied function, or a table that an upvalue or a global reaches, as it arrived.
---@class executors.Arrival
---@field place string the upvalue or the global
---@field holder function|table
---@field number? integer of the function's upvalue
---@field value any the upvalue's value, or the table's digest

---@param ... any the task's function and arguments
---@return executors.Arrival[]
local function noteArrivals(...)
  local arrivals, queue, places, seen = {}, {}, {}, {}
  local function reach(value, place)
    if not internal.isCopy(value) or seen[value] then return end
    seen[value], places[value], queue[#queue + 1] = true, place, value
  end
  local function enter(holder)
    if type(holder) == "table" then
      local place, digest, metatable = places[holder], internal.contents(holder)
      arrivals[#arrivals + 1] = place and { place = place, holder = holder, value = digest } or nil
      for key, value in next, holder do
        reach(key, place)
        reach(value, place)
      end
      return reach(metatable, place)
    end
    for number = 1, 255 do
      local name, value, variable = internal.upvalue(holder, number)
      if not name or not variable then break end
      if not seen[variable] then
        local place = "upvalue '" .. name .. "' of the function at " .. internal.where(holder)
        seen[variable] = true
        arrivals[#arrivals + 1] = { place = place, holder = holder, number = number, value = value }
        reach(value, place)
      end
    end
  end
  local entered = 0
  local function follow(root, place)
    reach(root, place)
    while entered < #queue do
      entered = entered + 1
      enter(queue[entered])
    end
  end
  local roots = table.pack(...)
  for i = 1, roots.n do follow(roots[i], nil) end
  for name in next, internal.changes() or {} do
    if type(name) == "string" and internal.hasBrought(name) then
      follow(rawget(_ENV, name), "global '" .. name .. "'")
    end
  end
  return arrivals
end

---@param arrival executors.Arrival
---@return boolean
local function hasChanged(arrival)
  local holder = arrival.holder
  if type(holder) == "table" then return internal.contents(holder) ~= arrival.value end
  local _, value = internal.upvalue(arrival.holder, arrival.number)
  local isStillNaN = type(value) == "number" and value ~= value and arrival.value ~= arrival.value
  return not rawequal(value, arrival.value) and not isStillNaN
end

---Returns what to call once the task has ended.
---@param notes? executors.Note[]
---@param ... any the task's function and arguments
---@return fun()
local function watch(notes, ...)
  local arrivals = noteArrivals(...)
  return function()
    for _, arrival in ipairs(arrivals) do
      if hasChanged(arrival) then
        internal.reportCheck(arrival.place, "a task changed its copy of " .. arrival.place ..
          ", which the submitter will not see. Return the new value, or share an Atomic, a " ..
          "Buffer or a BlockingQueue")
      end
    end
    for _, note in ipairs(notes or {}) do internal.reportCheck(note.place, note.text) end
  end
end

return { takeNotes = takeNotes, watch = watch }
