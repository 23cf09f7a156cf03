-- The pool option `checks`. The submitter takes notes on its modules and on what it sends; the
-- worker compares after the task. It uses no string library, which `libs` may have left out.

---@type Executors, executors.Internal, tablelib
local _, internal, table = ...

local LARGE_BYTES = 16 << 10
local REPEATS = 3
local DEEPEST_SETTING = 3
local LONGEST_SHOWN = 60

---The fields of these packages differ from state to state by design.
local UNCHECKED = { "_G", "package", "executors", "busted", "luassert", "say" }

---A field's value as other states can compare it, and how to show it to people.
---@class executors.Field
---@field digest? integer|string nil for a worker's stand-in, which equals any C function
---@field text string
---@field fields? table<string, executors.Field>
---@field isLocal? boolean

---@class executors.Notes
---@field modules table<string, table<string, executors.Field>>
---@field repeated? { place: string, text: string }

---@param value any
---@return string
local function show(value)
  local kind = type(value)
  if kind == "function" then
    local where = internal.where(value)
    return where and "the function at " .. where or "a C function"
  elseif kind == "string" then
    return #value > LONGEST_SHOWN and "a string of " .. #value .. " bytes" or '"' .. value .. '"'
  end
  return (kind == "number" or kind == "boolean") and tostring(value) or "a " .. kind
end

---@param holder table
---@param depth integer
---@param enclosing table<table, true> the tables on the way to the holder
---@return table<string, executors.Field>
local function describeFields(holder, depth, enclosing)
  local fields = {}
  enclosing[holder] = true
  for key, value in next, holder do
    if type(key) == "string" then
      local kind = type(value)
      local field = { text = show(value), digest = kind }
      if kind ~= "table" and kind ~= "userdata" and kind ~= "thread" then
        field.digest = internal.digest(value)
      end
      local mayHoldSettings, isModule = internal.mayHoldSettings(value)
      if mayHoldSettings and not isModule and depth < DEEPEST_SETTING and not enclosing[value] then
        field.fields = describeFields(value, depth + 1, enclosing)
      end
      fields[key] = field
    end
  end
  enclosing[holder] = nil
  return fields
end

---A module may keep a setting in a local too. Its tables are often caches, so they count only by
---the keys that both states have.
---@param module table
---@return table<string, executors.Field>
local function describeModule(module)
  local fields, locals, variables = describeFields(module, 1, {}), {}, {}
  for _, fn in next, module do
    for number = 1, 255 do
      local name, value, variable = internal.upvalue(fn, number)
      if not name or not variable then break end
      if variables[name] and variables[name] ~= variable then
        locals[name] = nil -- two locals of one name cannot be told apart
      elseif not variables[name] and type(value) ~= "function" and name ~= "_ENV" then
        locals[name] = value
      end
      variables[name] = variable
    end
  end
  for name, field in next, describeFields(locals, 1, { [module] = true }) do
    field.isLocal, fields["<local " .. name .. ">"] = true, field
  end
  return fields
end

---@param name any
---@return boolean
local function isChecked(name)
  if type(name) ~= "string" then return false end
  for _, root in ipairs(UNCHECKED) do
    if internal.isInPackage(name, root) then return false end
  end
  return true
end

---@return table<string, table<string, executors.Field>>
local function describeModules()
  local modules = {}
  for name, module in next, internal.loadedModules() do
    if isChecked(name) and internal.mayHoldSettings(module) then
      modules[name] = describeModule(module)
    end
  end
  return modules
end

---For each pool, how often each large value has been sent to it. A string counts by its digest.
---@type table<integer, table<any, integer>>
local timesSent = {}

---@param poolId integer
---@param fn executors.Callable
---@param ... any
---@return { place: string, text: string }?
local function findRepeated(poolId, fn, ...)
  local counts, found = timesSent[poolId], nil
  for _, part in ipairs(internal.explain(fn, ...).parts) do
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
---@param isOwnPool boolean the submitter is one of the pool's workers
---@param fn executors.Callable
---@param ... any
---@return executors.Notes
local function takeNotes(poolId, isOwnPool, fn, ...)
  return {
    modules = isOwnPool and {} or describeModules(),
    repeated = findRepeated(poolId, fn, ...),
  }
end

---@param fields table<string, any>
---@param more table<string, any>
---@return string[]
local function sortedKeys(fields, more)
  local keys = {}
  for key in next, fields do keys[#keys + 1] = key end
  for key in next, more do
    if fields[key] == nil then keys[#keys + 1] = key end
  end
  table.sort(keys)
  return keys
end

---A local that only one state has set is taken for a setting if that state is the submitter and the
---value is no table. Otherwise the module has most likely filled the local on first use.
---@param their? executors.Field
---@param our? executors.Field
---@param isInLocal? boolean
---@return boolean
local function isWorthReporting(their, our, isInLocal)
  if their and our then
    if their.digest and our.digest then return their.digest ~= our.digest end
    return their.text ~= our.text
  end
  if isInLocal then return false end
  if their then return not their.isLocal or their.digest ~= "table" end
  return not (our and our.isLocal)
end

---@param path string
---@param theirs table<string, executors.Field>
---@param ours table<string, executors.Field>
---@param found { [integer]: string, [string]: string } the places that differ, and their texts
---@param isInLocal? boolean
local function compareFields(path, theirs, ours, found, isInLocal)
  for _, key in ipairs(sortedKeys(theirs, ours)) do
    local their, our, place = theirs[key], ours[key], path .. "." .. key
    if their and our and their.fields and our.fields then
      compareFields(place, their.fields, our.fields, found, isInLocal or their.isLocal)
    elseif isWorthReporting(their, our, isInLocal) then
      found[#found + 1] = place
      found[place] = place .. " is " .. (their and their.text or "nil") ..
        " in the submitter, but " .. (our and our.text or "nil") .. " in the worker. Each state " ..
        "has its own modules: set it in threadFactory.init too, or pass it as an argument"
    end
  end
end

---Each of this worker's modules as it was before tasks changed it, as far as that could be seen.
---@type table<table, table<string, executors.Field>>
local firstSeen = setmetatable({}, { __mode = "k" })

---@param theirs table<string, table<string, executors.Field>>
local function noteModules(theirs)
  for name in next, theirs do
    local module = rawget(internal.loadedModules(), name)
    if internal.mayHoldSettings(module) and not firstSeen[module] then
      firstSeen[module] = describeModule(module)
    end
  end
end

---A field must differ both now and at first, so that neither a setting that the task makes itself
---nor the worker's own state is reported. A module with several names is compared under the first.
---@param theirs table<string, table<string, executors.Field>>
local function compareModules(theirs)
  local loaded, compared = internal.loadedModules(), {}
  noteModules(theirs)
  for _, name in ipairs(sortedKeys(theirs, {})) do
    local module, now, atFirst = rawget(loaded, name), {}, {}
    if firstSeen[module] and not compared[module] then
      compared[module] = true
      compareFields(name, theirs[name], describeModule(module), now)
      compareFields(name, theirs[name], firstSeen[module], atFirst)
    end
    for _, place in ipairs(now) do
      if atFirst[place] then internal.reportCheck(place, now[place]) end
    end
  end
end

---An upvalue of a copied function, or a table that such an upvalue reaches, as it arrived.
---@class executors.Arrival
---@field place string the upvalue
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
  local roots, entered = table.pack(...), 0
  for i = 1, roots.n do
    reach(roots[i], nil)
    while entered < #queue do
      entered = entered + 1
      enter(queue[entered])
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
---@param notes? executors.Notes
---@param ... any the task's function and arguments
---@return fun()
local function watch(notes, ...)
  local arrivals = noteArrivals(...)
  if notes then noteModules(notes.modules) end
  return function()
    for _, arrival in ipairs(arrivals) do
      if hasChanged(arrival) then
        internal.reportCheck(arrival.place, "a task changed its copy of " .. arrival.place ..
          ", which the submitter will not see. Return the new value, or share an Atomic, a " ..
          "Buffer or a BlockingQueue")
      end
    end
    if not notes then return end
    compareModules(notes.modules)
    if notes.repeated then internal.reportCheck(notes.repeated.place, notes.repeated.text) end
  end
end

return { takeNotes = takeNotes, watch = watch }
