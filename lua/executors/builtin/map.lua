-- map: a list goes to the workers in chunks, whose size follows the time that items take.

---@type Executors, executors.Internal, tablelib, mathlib
local Executors, internal, table, math = ...
local invoke = internal.script("invoke")
local now, spread, memoryRoom = Executors.now, internal.spread, internal.memoryRoom
local watchCalls = internal.watchCalls

local CHUNK_SECONDS = 0.002
-- A chunk's work should dwarf the copying of the function's upvalues, which each chunk repeats.
local WORK_PER_HANDOVER = 10
-- A chunk that turns out this much slower than planned stops, and its rest is shared out again.
local OVERRUN = 5
local GROWTH, LARGEST_CHUNK = 4, 1 << 12
-- Items travel as arguments, which is faster than in a table, but needs room on the stack.
local MOST_ARGUMENTS = 1 << 16
local CHUNKS_PER_WORKER = 2
local RANGES_PER_WORKER = 32
-- A worker holds all of a chunk's items and results at once, so large ones go few at a time.
local CHUNK_BYTES = 128 << 10
-- A chunk that turns out this much larger than planned is not sent, but cut again.
local OVERSIZE = 2

-- How many of runChunk's arguments and results come before the items.
local BEFORE_ITEMS = { argument = 6, result = 2 }

---For parallelFor, whose items are the numbers of equal ranges.
---@class executors.Ranges
---@field first integer
---@field last integer
---@field width integer

---Runs on a worker. With `reduce` there is a single result, for all the items that are done.
---@param fn function
---@param reduce? function
---@param ranges? executors.Ranges
---@param count integer
---@param budget number seconds
---@param failedAt? executors.Atomic
---@param ... any the items
---@return integer done
---@return number seconds
---@return any ... the results
local function runChunk(fn, reduce, ranges, count, budget, failedAt, ...)
  local items, at, done, endWatch = { ... }, 0, 0, nil
  local watch = watchCalls(ranges and not reduce, fn, items[1])
  if ranges then
    local body, first, last, width = fn, ranges.first, ranges.last, ranges.width
    function fn(number)
      local from = first + (number - 1) * width
      local result = body(from, last - from < width and last or from + width - 1)
      if reduce and result ~= nil then return result end
    end
  end
  if watch then fn, endWatch = watch:wrap(fn, items[1]) end
  local _ <close> = failedAt and setmetatable({}, { __close = function() failedAt:set(at) end })
  -- Under a memoryLimit the results may take half of the room, and the other items go back.
  local room, began, combined = memoryRoom(), now(), nil
  local stride = (room or count < 512) and 1 or 32
  repeat
    local last = done + stride < count and done + stride or count
    for i = done + 1, last do
      at = i
      items[i] = fn(items[i])
      if reduce and items[i] ~= nil then
        if combined == nil then combined = items[i] else combined = reduce(combined, items[i]) end
        items[i] = nil
      end
    end
    done = last
  until done == count or now() - began > budget or room and memoryRoom() < room // 2
  at = 0
  if endWatch then endWatch() end
  if reduce then return done, now() - began, combined end
  return done, now() - began, spread(items, ranges and 0 or done)
end

---@type table<string, [string, fun(value: any): boolean]>
local OPTIONS = {
  chunkSize = { "an integer of at least 1", function(value)
    return type(value) == "number" and math.tointeger(value) ~= nil and value >= 1
  end },
  timeout = { "a number other than NaN", function(value)
    return type(value) == "number" and value == value
  end },
  reduce = { "a function", internal.isCallable },
  progress = { "a boolean or a function", function(value)
    return type(value) == "boolean" or internal.isCallable(value)
  end },
}

---@param caller string
---@param position integer
---@param expected string
---@param value any
local function refuseArgument(caller, position, expected, value)
  local got = expected == "list" and internal.describeNonList(value) or type(value)
  error("bad argument #" .. position .. " to '" .. caller .. "' (" .. expected ..
    " expected, got " .. got .. ")", 4)
end

---@param options table
local function checkOptions(options)
  for key, value in pairs(options) do
    local rule = OPTIONS[key]
    if not rule then
      error("unknown option '" .. tostring(key) ..
        "' (allowed: chunkSize, timeout, progress, reduce)", 4)
    elseif not rule[2](value) then
      error("bad option '" .. key .. "' (expected " .. rule[1] .. ", got " .. tostring(value) ..
        ")", 4)
    end
  end
end

---@class executors.Chunk
---@field first integer
---@field count integer
---@field failedAt? executors.Atomic
---@field bytes? integer of the function, its upvalues and the items

---Raises a chunk's error in the caller's terms: the item's index, and a path from the list.
---@param err any
---@param chunk executors.Chunk
local function raiseFor(err, chunk)
  local offset = chunk.failedAt and chunk.failedAt:get() or 1
  if internal.isError(err, "transfer") and err.path.match then
    local root, number, rest = err.path:match("^(%a+) #(%d+)(.*)")
    local item = BEFORE_ITEMS[root] and math.tointeger(tonumber(number)) - BEFORE_ITEMS[root] or 0
    local path = err.path:gsub("^argument #1 upvalue", "upvalue"):gsub("^argument #2", "reduce")
    if item > 0 then
      offset = item
      path = (root == "result" and "result[" or "list[") .. chunk.first + offset - 1 .. "]" .. rest
    end
    if path ~= err.path then
      err.path, err.message = path, path .. err.message:sub(#err.path + 1)
    end
  end
  invoke.raiseFor(err, chunk.first + math.max(offset, 1) - 1)
end

---One call of map.
---@class executors.Mapping
---@field target executors.Submitter
---@field fn function
---@field reduce? function
---@field numbered? executors.Ranges
---@field list any[]
---@field deadline number
---@field batch executors.Batch
---@field slots integer how many chunks may be in flight
---@field size integer
---@field isAdaptive boolean
---@field seconds number how long a chunk should take
---@field leastBytes number of any chunk, which bounds what the upvalues take
---@field ranges [integer, integer][] first and last items not yet handed out; the next on top
---@field unsent integer
---@field chunks table<integer, executors.Chunk>
local Mapping = {}
Mapping.__index = Mapping

---Chunks shrink towards the end, so that all workers finish together.
---@return executors.Chunk
function Mapping:cut()
  local range = self.ranges[#self.ranges]
  local first, count = range[1], math.min(self.size, range[2] - range[1] + 1, MOST_ARGUMENTS)
  if self.isAdaptive then count = math.min(count, self.unsent // self.slots + 1) end
  range[1], self.unsent = first + count, self.unsent - count
  if range[1] > range[2] then table.remove(self.ranges) end
  return { first = first, count = count, failedAt = count > 1 and Executors.newAtomic() or nil }
end

---Joins the rest of the chunk to the range that follows it, so that ranges do not get ever shorter.
---@param chunk executors.Chunk
---@param done integer how many of its items need not be sent again
function Mapping:putBack(chunk, done)
  local following, last = self.ranges[#self.ranges], chunk.first + chunk.count - 1
  if following and following[1] == last + 1 then
    following[1] = chunk.first + done
  else
    table.insert(self.ranges, { chunk.first + done, last })
  end
  self.unsent = self.unsent + chunk.count - done
end

---@return number
function Mapping:plannedBytes() return CHUNK_BYTES + 2 * self.leastBytes end

---@return boolean sent
function Mapping:send()
  local chunk, began = self:cut(), now()
  local budget = self.isAdaptive and OVERRUN * self.seconds or math.huge
  local mostBytes = self.isAdaptive and chunk.count > 1 and OVERSIZE * self:plannedBytes() or 0
  local ok, future, bytes = pcall(internal.submitChunk, self.target, BEFORE_ITEMS.argument + 1,
    self.deadline, self.batch.comparison, self.batch.set, self.batch.last + 1, mostBytes,
    runChunk, self.fn, self.reduce, self.numbered, chunk.count, budget, chunk.failedAt,
    table.unpack(self.list, chunk.first, chunk.first + chunk.count - 1))
  if future == false and mostBytes > 0 then
    self:putBack(chunk, 0)
    self.size = math.max(chunk.count // GROWTH, 1)
    return false
  end
  if not ok then raiseFor(future, chunk) end
  local key = self.batch:add(future)
  self.chunks[key], chunk.bytes = chunk, bytes
  self.leastBytes = math.min(self.leastBytes, bytes)
  if key <= self.slots then
    -- The least of the first few, since any one may have waited for room or started a thread.
    local planned = math.max(CHUNK_SECONDS, WORK_PER_HANDOVER * (now() - began))
    self.seconds = key == 1 and planned or math.min(self.seconds, planned)
  end
  return true
end

---@param chunk executors.Chunk
---@param done integer
---@param seconds number
---@param resultBytes integer
function Mapping:adapt(chunk, done, seconds, resultBytes)
  local byTime = done * self.seconds / math.max(seconds, 1e-9)
  local byItems = chunk.count * self:plannedBytes() / (chunk.bytes + 1)
  local byResults = done * CHUNK_BYTES / (resultBytes + 1)
  self.size = math.ceil(math.min(byTime, byItems, byResults, GROWTH * self.size, LARGEST_CHUNK))
end

---A scope cancels the other chunks before the failed chunk's own end is told.
---@return integer? key
function Mapping:firstFailed()
  for key = self.batch.first, self.batch.last do
    local future = self.batch.futures[key]
    if future and future:getState() == "failed" then return key end
  end
end

---@param results any[]
---@return integer done
function Mapping:receive(results)
  local key = invoke.nextFinished(self.batch.set, self.deadline, "map")
  if self.batch.futures[key]:isCancelled() then key = self:firstFailed() or key end
  local chunk, future = self.chunks[key], self.batch:remove(key)
  self.chunks[key] = nil
  if future:isCancelled() and now() >= self.deadline then internal.raiseTimeout("map") end
  local ok, done, seconds =
    internal.gather(results, chunk.first, 1 + BEFORE_ITEMS.result, pcall(future.get, future))
  if not ok then raiseFor(done, chunk) end
  if done < chunk.count then self:putBack(chunk, done) end
  if self.isAdaptive then self:adapt(chunk, done, seconds, internal.resultBytes(future)) end
  return done
end

---Gives the error of a map the results that there are, those of chunks not yet received too.
---@param err any
---@param results any[]
function Mapping:offerPartial(err, results)
  if not internal.isError(err) or self.reduce then return end
  for key, chunk in pairs(self.chunks) do
    local future = self.batch.futures[key]
    if future:getState() == "success" then
      internal.gather(results, chunk.first, 1 + BEFORE_ITEMS.result, pcall(future.get, future))
    end
  end
  err.partial = results
end

---@param results table<integer, any> each chunk's combined result, under its first item's index
---@param reduce function
---@return any
local function combine(results, reduce)
  local firsts, combined = {}, nil
  for first in pairs(results) do firsts[#firsts + 1] = first end
  table.sort(firsts)
  for _, first in ipairs(firsts) do
    local result = results[first]
    if combined == nil then combined = result else combined = reduce(combined, result) end
  end
  return combined
end

---@param target executors.Submitter
---@param fn function
---@param list any[]
---@param options executors.MapOptions
---@param report? fun(done: integer, total: integer)|false
---@param numbered? executors.Ranges
---@return any
local function run(target, fn, list, options, report, numbered)
  local workers, _, isForEachCall = internal.shape(target)
  local total = #list
  local batch <close> = invoke.newBatch("otherEnd")
  local mapping = setmetatable({
    target = target, fn = fn, list = list, batch = batch,
    reduce = options.reduce, numbered = numbered,
    deadline = internal.deadline(options.timeout),
    slots = CHUNKS_PER_WORKER * workers,
    -- A view's time limit, rate and the like are meant for one call, so each call is then a task.
    size = math.tointeger(options.chunkSize or 1),
    isAdaptive = not options.chunkSize and not isForEachCall,
    seconds = CHUNK_SECONDS, leastBytes = math.huge,
    ranges = { { 1, total } }, unsent = total, chunks = {},
  }, Mapping)
  local results, done, inFlight = internal.newList(options.reduce and 0 or total), 0, 0
  local _ <close> = setmetatable({}, {
    __close = function(_, err) mapping:offerPartial(err, results) end,
  })
  while done < total do
    while mapping.unsent > 0 and inFlight < mapping.slots do
      if mapping:send() then inFlight = inFlight + 1 end
    end
    done, inFlight = done + mapping:receive(results), inFlight - 1
    if report then report(done, total) end
    if done < total and now() >= mapping.deadline then internal.raiseTimeout("map") end
  end
  if options.reduce then return combine(results, options.reduce) end
  return results
end

---@param target executors.Submitter
---@param options executors.MapOptions
---@return executors.ProgressBar? bar to be closed
---@return fun(done: integer, total: integer)|false|nil report
local function openProgress(target, options)
  local progress = options.progress
  if progress == nil then progress = select(4, internal.shape(target)) end
  local bar = progress == true and internal.script("progress").newBar() or nil
  return bar, bar or progress ~= true and progress
end

---@param target executors.Submitter
---@param fn function
---@param list any[]
---@param options? executors.MapOptions
---@return any
local function map(target, fn, list, options)
  internal.shape(target)
  if options == nil then options = {} end
  if not internal.isCallable(fn) then refuseArgument("map", 1, "function", fn) end
  if type(list) ~= "table" and type(list) ~= "userdata" or internal.describeNonList(list) then
    refuseArgument("map", 2, "list", list)
  end
  if type(options) ~= "table" then refuseArgument("map", 3, "table of options", options) end
  checkOptions(options)
  local bar, report = openProgress(target, options)
  local _ <close> = bar
  return run(target, fn, list, options, report)
end

---A map over the numbers of equal ranges, which map joins into chunks as it does any items.
---@param target executors.Submitter
---@param first integer
---@param last integer
---@param fn fun(from: integer, to: integer): any
---@param options? executors.MapOptions
---@return any
local function parallelFor(target, first, last, fn, options)
  local workers = internal.shape(target)
  if options == nil then options = {} end
  for position, bound in ipairs { first or false, last or false } do
    if type(bound) ~= "number" or not math.tointeger(bound) then
      refuseArgument("parallelFor", position, "integer", bound or nil)
    end
  end
  if not internal.isCallable(fn) then refuseArgument("parallelFor", 3, "function", fn) end
  if type(options) ~= "table" then refuseArgument("parallelFor", 4, "table of options", options) end
  checkOptions(options)
  first, last = first | 0, last | 0
  if last < first then return end
  local total = last - first + 1
  if total <= 0 then error("bad arguments to 'parallelFor' (the range has too many numbers)", 3) end
  local width = options.chunkSize and options.chunkSize | 0
    or (total - 1) // (RANGES_PER_WORKER * workers) + 1
  local count = (total - 1) // width + 1
  local numbers = setmetatable({}, {
    __len = function() return count end, __index = function(_, number) return number end,
  })
  local bar, report = openProgress(target, options)
  local _ <close> = bar
  local _ <close> = setmetatable({}, { __close = function(_, err)
    if not internal.isError(err) then return end
    err.index, err.partial = err.index and first + (err.index - 1) * width, nil
  end })
  local combined = run(target, fn, numbers, { timeout = options.timeout, reduce = options.reduce },
    report and function(done) report(done == count and total or done * width, total) end,
    { first = first, last = last, width = width })
  if options.reduce then return combined end
end

return { map = map, parallelFor = parallelFor }
