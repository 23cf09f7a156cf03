-- map and parallelFor: bulk calls (bulk.lua) that know all of their calls from the start.

---@type Executors, executors.Internal, tablelib, mathlib
local Executors, internal, _, math = ...
local refuse = internal.refuse
local bulks = internal.script("bulk")
local now, takeResults = Executors.now, internal.takeResults

local CHUNKS_PER_WORKER = 2
local RANGES_PER_WORKER = 32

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
  seed = { "an integer", function(value)
    return type(value) == "number" and math.tointeger(value) ~= nil
  end },
  continueOnError = { "a boolean", function(value) return type(value) == "boolean" end },
}

---@param caller string
---@param position integer
---@param expected string
---@param value any
local function refuseArgument(caller, position, expected, value)
  local got = expected == "list" and internal.describeNonList(value) or type(value)
  refuse("bad argument #" .. position .. " to '" .. caller .. "' (" .. expected ..
    " expected, got " .. got .. ")")
end

---@param options table
---@param mayContinue boolean
local function checkOptions(options, mayContinue)
  for key, value in pairs(options) do
    local rule = (mayContinue or key ~= "continueOnError") and OPTIONS[key]
    if not rule then
      refuse("unknown option '" .. tostring(key) .. "' (allowed: chunkSize, timeout, progress, " ..
        "reduce, seed" .. (mayContinue and ", continueOnError)" or ")"))
    elseif not rule[2](value) then
      refuse("bad option '" .. key .. "' (expected " .. rule[1] .. ", got " .. tostring(value) ..
        ")")
    end
  end
end

---@param options table
---@param shape executors.Shape
---@param key string
---@return any value the call's own, or else its view's
local function choose(options, shape, key)
  if options[key] == nil then return shape[key] end
  return options[key]
end

---What has come back so far.
---@class executors.Harvest
---@field bulk executors.Bulk
---@field reduce? executors.Callable
---@field results any[] with `reduce`, those that wait for earlier results
---@field counts table<integer, integer> with `reduce`: how many calls each of those stands for
---@field errors table<integer, any>
---@field done integer
---@field combined any what `reduce` has made of the results before `next`
---@field next integer
local Harvest = {}
Harvest.__index = Harvest

---@param piece executors.Piece
function Harvest:add(piece)
  local bulk, chunk, first = self.bulk, piece.chunk, piece.first
  if not chunk then
    self.errors[first] = bulk:failureOf(piece)
  elseif bulk.rules.isItemized then
    for index = first, first + piece.count - 1 do
      local result, err = takeResults(chunk.box)
      self.results[index], self.errors[index] = result, err and bulk:locate(err, index)
    end
  else
    local _, err = takeResults(chunk.box, self.results, first)
    if err then error(bulk:locate(err, first), 0) end
  end
  if chunk then bulk:letGo(chunk) end
  if self.reduce then self.counts[first] = piece.count end
  self.done = self.done + piece.count
end

---Combines the results that are next in order, while the workers go on.
function Harvest:combine()
  local results, counts, reduce = self.results, self.counts, self.reduce --[[@as function]]
  while counts[self.next] do
    local first, count = self.next, counts[self.next]
    for index = first, self.bulk.rules.isItemized and first + count - 1 or first do
      local result = results[index]
      if result ~= nil and self.combined ~= nil then
        self.combined = reduce(self.combined, result)
      elseif result ~= nil then
        self.combined = result
      end
      results[index] = nil
    end
    counts[first], self.next = nil, first + count
  end
end

---Gives an error all that there is: the results, those not yet received too, and the other errors.
---@param err any
function Harvest:__close(err)
  local bulk = self.bulk
  if internal.isError(err) and bulk.list and not self.reduce then
    for key, chunk in next, bulk.flying do
      if chunk.future:getState() == "success" then pcall(bulk.conclude, bulk, key) end
    end
    err.partial = self.results
  end
  if err == nil then return end
  for _, other in next, self.errors do bulk:leaveError(other) end
end

---@param target executors.Submitter
---@param fn executors.Callable
---@param list? any[]
---@param total integer
---@param options executors.MapOptions
---@param rules executors.CallRules
---@param report? fun(done: integer, total: integer)|false
---@return executors.Harvest
local function run(target, fn, list, total, options, rules, report)
  local shape, reduce = internal.shape(target), options.reduce
  local chunkSize = list and options.chunkSize
  local harvest = setmetatable({
    results = internal.newList(list and not reduce and total or 0), reduce = reduce, counts = {},
    errors = {}, done = 0, next = 1,
  }, Harvest)
  rules.seed = choose(options, shape, "seed")
  local bulk <close> = bulks.open {
    target = target, fn = fn, list = list, rules = rules,
    reduce = not rules.isItemized and reduce or nil,
    deadline = internal.deadline(options.timeout),
    slots = CHUNKS_PER_WORKER * shape.workers,
    -- A view's time limit, rate and the like are meant for one call, so each call is then a task.
    size = math.tointeger(chunkSize or 1), isAdaptive = not chunkSize and not shape.isForEachCall,
    offer = function(piece) harvest:add(piece) end,
  }
  harvest.bulk = bulk
  local _ <close> = harvest
  bulk:putBack(1, total)
  while harvest.done < total do
    local before = harvest.done
    bulk:sendBacklog()
    if reduce then harvest:combine() end
    if bulk.inFlight > 0 then bulk:receive(bulk.deadline) end
    if report and harvest.done > before then report(harvest.done, total) end
    if harvest.done < total and now() >= bulk.deadline then internal.raiseTimeout("map") end
  end
  if reduce then harvest:combine() end
  return harvest
end

---@param target executors.Submitter
---@param fn executors.Callable
---@param list any[]
---@param options? executors.MapOptions
---@return any results
---@return table<integer, executors.Error>? errors
local function map(target, fn, list, options)
  local shape = internal.shape(target)
  if options == nil then options = {} end
  if not internal.isCallable(fn) then refuseArgument("map", 1, "function", fn) end
  local hasLength = type(list) == "table" or type(list) == "userdata"
    and (internal.metatable(list) or {}).__len
  if not hasLength or internal.describeNonList(list) then
    refuseArgument("map", 2, "list", list)
  end
  if type(options) ~= "table" then refuseArgument("map", 3, "table of options", options) end
  checkOptions(options, true)
  local continues = choose(options, shape, "continueOnError")
  local bar, report = bulks.openProgress(choose(options, shape, "progress"))
  local _ <close> = bar
  local harvest = run(target, fn, list, #list, options,
    { isItemized = continues, continueOnError = continues }, report)
  local results = harvest.results
  if options.reduce then results = harvest.combined end
  if continues then return results, harvest.errors end
  return results
end

---Each call is one of many equal ranges, which are joined into chunks as any calls are.
---@param target executors.Submitter
---@param first integer
---@param last integer
---@param fn fun(from: integer, to: integer): any
---@param options? executors.MapOptions
---@return any
local function parallelFor(target, first, last, fn, options)
  local shape = internal.shape(target)
  if options == nil then options = {} end
  for position, bound in ipairs { first or false, last or false } do
    if type(bound) ~= "number" or not math.tointeger(bound) then
      refuseArgument("parallelFor", position, "integer", bound or nil)
    end
  end
  if not internal.isCallable(fn) then refuseArgument("parallelFor", 3, "function", fn) end
  if type(options) ~= "table" then refuseArgument("parallelFor", 4, "table of options", options) end
  checkOptions(options, false)
  first, last = first | 0, last | 0
  if last < first then return end
  local total = last - first + 1
  if total <= 0 then refuse("bad arguments to 'parallelFor' (the range has too many numbers)") end
  local width = options.chunkSize and options.chunkSize | 0
    or (total - 1) // (RANGES_PER_WORKER * shape.workers) + 1
  local count = (total - 1) // width + 1
  local bar, report = bulks.openProgress(choose(options, shape, "progress"))
  local _ <close> = bar
  local _ <close> = setmetatable({}, { __close = function(_, err)
    if internal.isError(err) and err.index then err.index = first + (err.index - 1) * width end
  end })
  local rules = { first = first, last = last, width = width }
  local harvest = run(target, fn, nil, count, options, rules,
    report and function(done) report(done == count and total or done * width, total) end)
  if options.reduce then return harvest.combined end
end

return { map = map, parallelFor = parallelFor }
