-- imap: a bulk call (bulk.lua) whose items come from an iterator, and whose results go to a loop.
--
-- A chunk is submitted as soon as it has its first item, and gets more while it waits or runs. So
-- no item waits for a chunk to fill, even if the iterator then blocks.

---@type Executors, executors.Internal, tablelib, mathlib
local Executors, internal, _, math = ...
local refuse = internal.refuse
local bulks = internal.script("bulk")
local now, takeResults, fillChunk = Executors.now, internal.takeResults, internal.fillChunk

local CHUNKS_PER_WORKER = 4
-- While the iterator waits, how long the next result is waited for before the iterator is resumed.
local FIRST_PAUSE, LONGEST_PAUSE = 0.0005, 0.02

---@class executors.Stream
---@field bulk executors.Bulk
---@field step function with `invariant` and `control`: the iterator
---@field invariant any
---@field control any
---@field workers integer
---@field window? integer the view's
---@field isOrdered boolean
---@field read integer items, but for those of `filling` after its first
---@field given integer results
---@field unsentAt integer the index of the last item that could not be sent, or 0
---@field filling? executors.Chunk the chunk that takes the next item
---@field ready table<integer, executors.Piece> by their first index; or else in order of arrival
---@field arrived integer pieces
---@field taken integer pieces
---@field waiting? thread a call of the iterator that is waiting in this library
---@field mayBlock boolean the last call of the iterator was slow
---@field isExhausted boolean
---@field failure? { error: any } the iterator's, to be raised after the results before it
local Stream = {}
Stream.__index = Stream

---@param piece executors.Piece
function Stream:offer(piece)
  self.arrived = self.arrived + 1
  if piece.error and not (piece.hasBegun and self.bulk.rules.continueOnError) then
    self.unsentAt = math.max(self.unsentAt, piece.first)
  end
  self.ready[self.isOrdered and piece.first or self.arrived] = piece
end

---@return integer key in `ready`
function Stream:nextKey() return (self.isOrdered and self.given or self.taken) + 1 end

---How many more items may be read. By default the stream reads at most half as many ahead as it has
---given, so that a loop which ends early wastes little.
---@return integer
function Stream:room()
  return (self.window or math.max(self.bulk.slots, self.given // 2)) - (self.read - self.given)
end

---An item that could not be sent is likely to end the loop, so nothing is read beyond that item.
---@return boolean
function Stream:mayRead()
  return self:room() > 0 and self.bulk.heldCount < self.bulk.slots and self.given >= self.unsentAt
end

function Stream:endFilling()
  local chunk = self.filling
  if not chunk then return end
  self.read, self.filling = chunk.first + internal.sealChunk(chunk.box) - 1, nil
  self.bulk:letGo(chunk)
end

---Begins a chunk with the item.
---@param ... any
function Stream:place(...)
  local bulk, room = self.bulk, self:room()
  local share = (room + self.read - self.given) // (CHUNKS_PER_WORKER * self.workers)
  self.read = self.read + 1
  local chunk, err =
    bulk:newChunk(self.read, math.max(math.min(bulk.size, share, room), 1), 0, ...)
  if not chunk then
    self:offer { first = self.read, count = 1, error = err, hasBegun = true }
  elseif bulk:submit(chunk, ...) and chunk.count > 1 then
    self.filling, chunk.users = chunk, chunk.users + 1
  end
end

---Takes what a protected internal.pull of internal.fillChunk has returned.
---@param ok boolean
---@param unfinished any
---@param wasSlow? boolean
---@param isAdded? boolean
---@param ... any the last item
function Stream:accept(ok, unfinished, wasSlow, isAdded, ...)
  self:endFilling()
  if not ok and internal.isCtrlC(unfinished) then error(unfinished, 0) end
  if not ok then
    self.failure, self.isExhausted = { error = unfinished }, true
  elseif unfinished then
    self.waiting, self.mayBlock = unfinished, true
  else
    self.control, self.mayBlock, self.isExhausted = ..., wasSlow or false, ... == nil
    if not isAdded and not self.isExhausted then self:place(...) end
  end
end

---Has the results of internal.pull, where the iterator cannot be given a coroutine of its own.
---@param ... any
---@return false, any
local function pullInPlace(...) return false, fillChunk(...) end

---Calls the iterator, until the chunk that is being filled takes no more.
function Stream:pull()
  local resumed, box = self.waiting, self.filling and self.filling.box
  local step, invariant, control = self.step, self.invariant, self.control
  local isBusy = self.read > self.given
  self.waiting = nil
  if resumed then
    self:accept(pcall(internal.pull, not isBusy, resumed))
  elseif not isBusy then
    self:accept(true, false, fillChunk(box, step, invariant, control))
  elseif internal.mayPull() then
    self:accept(pcall(internal.pull, false, fillChunk, box, step, invariant, control))
  else
    self:accept(pcall(pullInPlace, box, step, invariant, control))
  end
end

---@param deadline number
---@return boolean
function Stream:hasResultBy(deadline)
  local bulk = self.bulk
  while not self.ready[self:nextKey()] do
    bulk:sendBacklog()
    if bulk.inFlight == 0 or not bulk:receive(deadline) then return false end
  end
  return true
end

---Fills the window. If the iterator may block, a result that is ready goes first.
function Stream:fill()
  local bulk, pause = self.bulk, FIRST_PAUSE
  bulk:sendBacklog()
  while not self.isExhausted
    and (self.filling or self.waiting or self:mayRead()) do
    if self.mayBlock and self:hasResultBy(self.waiting and now() + pause or 0) then break end
    pause = self.waiting and math.min(2 * pause, LONGEST_PAUSE) or FIRST_PAUSE
    self:pull()
  end
  self:endFilling()
end

---@return executors.Piece? piece nil at the end
function Stream:nextPiece()
  self:fill()
  if self:hasResultBy(math.huge) then
    local key = self:nextKey()
    local piece = self.ready[key]
    self.ready[key], self.taken = nil, self.taken + 1
    return piece
  end
  local failure = self.failure
  self.failure = nil
  if failure then error(failure.error, 0) end
  return nil
end

---@param err any
function Stream:__close(err)
  local bulk = self.bulk
  local _ <close> = setmetatable({}, { __close = function() bulk:__close(err) end })
  local waiting, failure, ready = self.waiting, self.failure, self.ready
  self.waiting, self.failure, self.filling, self.ready, self.isExhausted = nil, nil, nil, {}, true
  bulk.inFlight, bulk.unsent = 0, 0
  if failure then bulk:leaveError(failure.error) end
  for _, piece in next, ready do
    if piece.error then bulk:leaveError(piece.error) end
  end
  if waiting then internal.abandonPull(waiting) end
end

---@param target executors.Submitter
---@param shape executors.Shape
---@param fn executors.Callable
---@param step function
---@param invariant any
---@param control any
---@return executors.Stream
local function openStream(target, shape, fn, step, invariant, control)
  local stream = setmetatable({
    step = step, invariant = invariant, control = control, workers = shape.workers,
    window = shape.window, isOrdered = not shape.isUnordered,
    read = 0, given = 0, unsentAt = 0, ready = {}, arrived = 0, taken = 0,
    mayBlock = false, isExhausted = false,
  }, Stream)
  stream.bulk = bulks.open {
    target = target, fn = fn, deadline = math.huge,
    rules = { isStream = true, isItemized = true, continueOnError = shape.continueOnError,
      seed = shape.seed },
    slots = math.max(CHUNKS_PER_WORKER * shape.workers, shape.window or 0),
    size = 1, isAdaptive = not shape.isForEachCall,
    offer = function(piece) stream:offer(piece) end,
  }
  return stream
end

local OPTIONS = { continueOnError = true, ordered = true, window = true, seed = true,
  progress = true, reduce = true, chunkSize = true, timeout = true }

---Whether the only value after the iterator is meant as `map`'s table of options.
---@param step function
---@param ... any
---@return boolean
local function isGivenOptions(step, ...)
  local options = ...
  if select("#", ...) ~= 1 or type(options) ~= "table" or step == next then return false end
  for key in next, options do
    if not OPTIONS[key] then return false end
  end
  return next(options) ~= nil
end

---@param target executors.Submitter
---@param fn executors.Callable
---@param step function
---@param ... any the iterator's state, control and closing values
---@return fun(): integer?, any, executors.Error?
---@return nil
---@return nil
---@return table closing
local function imap(target, fn, step, ...)
  local shape, invariant, control, closing = internal.shape(target), ...
  if isGivenOptions(step, ...) then
    refuse("bad argument #3 to 'imap' (it takes its options from a view: pool:with(options):imap)")
  end
  local stream = openStream(target, shape, fn, step, invariant, control)
  local bulk, bar, report = stream.bulk, bulks.openProgress(shape.progress)
  -- The piece that is being given. These are upvalues, since the loop needs them for each result.
  local chunk, box, index, last = nil, nil, 0, 0

  ---@param err any
  local function close(_, err)
    local _ <close> = closing
    local _ <close> = bar
    closing, bar, chunk, last = nil, nil, nil, index
    stream:__close(err)
  end

  local function advance()
    if index == last then
      if chunk then bulk:letGo(chunk) end
      chunk = nil
      local piece = stream:nextPiece()
      if not piece then return nil end
      stream.given = stream.given + piece.count
      chunk, index, last = piece.chunk, piece.first - 1, piece.first + piece.count - 1
      if not chunk then
        index = last
        local err = bulk:failureOf(piece)
        if report then report(stream.given) end
        return index, nil, err
      end
      box = chunk.box
    end
    index = index + 1
    local result, err = takeResults(box --[[@as executors.Box]])
    if err then err = bulk:failureOf { first = index, count = 1, error = err, hasBegun = true } end
    if report then report(stream.given - (last - index)) end
    if err then return index, nil, err end
    return index, result
  end

  if not internal.isCallable(fn) or not internal.isCallable(step) then
    close()
    refuse("bad argument to 'imap' (a function and an iterator expected, got " .. type(fn) ..
      " and " .. type(step) .. "; for a list, use map)")
  end
  return advance, nil, nil, setmetatable({}, { __close = close })
end

return { imap = imap }
