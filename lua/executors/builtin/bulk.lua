-- What map, imap and parallelFor share. Their calls go to the workers in chunks, whose size follows
-- the time that calls take, and come back as pieces. See also src/worker/chunk.h.

---@type Executors, executors.Internal, tablelib, mathlib
local Executors, internal, table, math = ...
local invoke = internal.script("invoke")
local now = Executors.now

local CHUNK_SECONDS = 0.002
-- A chunk's work should dwarf whatever each chunk repeats, such as copying what all items refer to.
local WORK_PER_HANDOVER = 10
-- A chunk that turns out this much slower than planned stops, and its rest is shared out again.
local OVERRUN = 5
local GROWTH, LARGEST_CHUNK = 4, 1 << 12
-- The items of a chunk lie on a Lua stack.
local MOST_ITEMS = 1 << 16
-- A worker may hold all of a chunk's items and results at once, so large ones go few at a time.
local CHUNK_BYTES = 128 << 10
-- A chunk that turns out this much larger than planned is not sent, but cut again.
local OVERSIZE = 2
-- The errors with which the encoder declines; see src/values/encode.h.
local DECLINED_FOR_SIZE, DECLINED_FOR_BASE = 0, 1

---@class executors.Chunk
---@field box executors.Box
---@field first integer the index of its first call
---@field count integer calls; at most that many while it is being filled
---@field offered integer how many of its calls have gone into pieces
---@field users integer its task, its pieces and the ranges that need its items
---@field bytes integer what has crossed for it alone
---@field future? executors.Future
---@field isCut boolean

---Consecutive calls that have ended. They have results in a chunk, or else an error.
---@class executors.Piece
---@field first integer
---@field count integer
---@field chunk? executors.Chunk
---@field future? executors.Future whose error is the call's
---@field error? any the call's, if it has no future
---@field firstItem? integer the index of what the paths of errors call argument #1 or result #1
---@field hasBegun? boolean the call was at least tried

---Calls that are yet to be sent.
---@class executors.Range
---@field first integer
---@field last integer
---@field source? executors.Chunk which has their items; else the list has

---One call of map, imap or parallelFor. Closing it stops its chunks, and waits for their ends.
---@class executors.Bulk
---@field target executors.Submitter
---@field fn executors.Callable
---@field reduce? executors.Callable for the workers
---@field rules executors.CallRules
---@field list? any[]
---@field deadline number
---@field slots integer how many chunks may be in flight
---@field size integer of the next chunk
---@field isAdaptive boolean
---@field offer fun(piece: executors.Piece) whose chunk the receiver lets go of afterwards
---@field batch executors.Batch
---@field captures? executors.Box
---@field captured? table keeps the captured values alive, so that items can be recognised as those
---@field capturedBytes integer
---@field seconds number how long a chunk should take
---@field leastBytes number of any chunk, which bounds what all the items have in common
---@field backlog executors.Range[] the first is on top
---@field unsent integer
---@field flying table<integer, executors.Chunk> by key in the batch
---@field inFlight integer
---@field held table<executors.Chunk, true> those that have users
---@field heldCount integer
---@field cutsAt number when the running chunks are overdue, unless another ends first
local Bulk = {}
Bulk.__index = Bulk

---@param fields table those up to `offer`
---@return executors.Bulk
local function open(fields)
  local self, rules = setmetatable(fields, Bulk), fields.rules
  -- The calls before a failed call of a stream still count.
  self.batch = invoke.newBatch(not rules.isItemized and "otherEnd" or nil)
  rules.mostBytes = self.isAdaptive and rules.isItemized and CHUNK_BYTES or nil
  self.seconds, self.leastBytes, self.capturedBytes = CHUNK_SECONDS, math.huge, 0
  self.backlog, self.unsent, self.cutsAt = {}, 0, math.huge
  self.flying, self.inFlight, self.held, self.heldCount = {}, 0, {}, 0
  return self
end

---@param err any
function Bulk:__close(err)
  local _ <close> = setmetatable({}, { __close = function()
    for chunk in next, self.held do internal.release(chunk.box) end
    internal.release(self.captures)
    self.captured = nil
  end })
  self.batch:__close(err)
end

---@param chunk executors.Chunk
function Bulk:letGo(chunk)
  chunk.users = chunk.users - 1
  if chunk.users > 0 then return end
  self.held[chunk], self.heldCount = nil, self.heldCount - 1
  internal.release(chunk.box)
end

-- Sending

---@param box executors.Box
---@param first integer
---@param count integer
---@param bytes integer
---@return executors.Chunk
function Bulk:hold(box, first, count, bytes)
  local chunk = { box = box, first = first, count = count, offered = 0, users = 1, bytes = bytes,
    future = nil, isCut = false }
  self.held[chunk], self.heldCount = true, self.heldCount + 1
  return chunk
end

---@param mostBytes integer or 0
---@param ... any items that are to cross together with the captures
---@return executors.Box captures
---@return table captured
---@return integer bytes
function Bulk:capture(mostBytes, ...)
  return internal.capture(self.target, self.batch.set, self.batch.comparison, self.rules, mostBytes,
    self.fn, self.reduce, ...)
end

---For items that must cross in one message with the captures, to arrive as they are.
---@param first integer
---@param count integer
---@param mostBytes integer
---@param ... any the items
---@return executors.Chunk
function Bulk:newJoinedChunk(first, count, mostBytes, ...)
  local captures <close>, _, bytes =
    self:capture(mostBytes > 0 and mostBytes + self.capturedBytes or 0, ...)
  local box = internal.newChunk(captures, first, count)
  internal.addItems(box, 0, ...)
  return self:hold(box, first, count, bytes)
end

---A chunk with its first message. Only an itemized chunk can get more.
---@param first integer
---@param count integer
---@param mostBytes integer or 0
---@param ... any the items of the message
---@return executors.Chunk?
---@return any err why there is no chunk
function Bulk:newChunk(first, count, mostBytes, ...)
  if not self.captures then self.captures, self.captured, self.capturedBytes = self:capture(0) end
  local box, began = internal.newChunk(self.captures, first, count), now()
  ---@type boolean, any
  local ok, result = pcall(internal.addItems, box, mostBytes, ...)
  if ok then
    result = self:hold(box, first, count, 0)
  else
    internal.release(box)
  end
  if result == DECLINED_FOR_BASE then
    ok, result =
      pcall(self.newJoinedChunk, self, first, self.rules.isItemized and 1 or count, mostBytes, ...)
  end
  if not ok and internal.isCtrlC(result) then error(result, 0) end
  if not ok then return nil, result end
  if self.batch.last < self.slots then
    -- The least of the first few, since any one may have been held up.
    local planned = math.max(CHUNK_SECONDS, WORK_PER_HANDOVER * (now() - began))
    self.seconds = self.batch.last == 0 and planned or math.min(self.seconds, planned)
  end
  return result
end

---If the pool refuses the chunk, a stream raises that error in its turn.
---@param chunk executors.Chunk
---@param ... any the arguments of its first call, for a priority function
---@return boolean isAccepted
function Bulk:submit(chunk, ...)
  local key, mayOverrun = self.batch.last + 1, self.isAdaptive and chunk.count > 1
  -- A stream's caller may be blocked in its iterator, and so unable to share out a rest.
  local budget = mayOverrun and not self.rules.isStream and OVERRUN * self.seconds or math.huge
  local ok, future =
    pcall(internal.submitChunk, self.target, chunk.box, self.deadline, key, budget, ...)
  if not ok and (not self.rules.isStream or internal.isCtrlC(future)) then
    error(self:locate(future, chunk.first), 0)
  elseif not ok then
    self.offer { first = chunk.first, count = internal.sealChunk(chunk.box), error = future }
    self:letGo(chunk)
    return false
  end
  self.batch.last = key
  chunk.future, self.flying[key], self.inFlight = future, chunk, self.inFlight + 1
  if mayOverrun and self.cutsAt == math.huge then self:renewPatience() end
  return true
end

---Joins the calls to the range that follows them, so that ranges do not get ever shorter.
---@param first integer
---@param last integer
---@param source? executors.Chunk
function Bulk:putBack(first, last, source)
  if first > last then return end
  local backlog, place = self.backlog, #self.backlog
  while place > 0 and backlog[place].first < first do place = place - 1 end
  self.unsent = self.unsent + last - first + 1
  local following = backlog[place]
  if following and not source and not following.source and following.first == last + 1 then
    following.first = first
  else
    table.insert(backlog, place + 1, { first = first, last = last, source = source })
    if source then source.users = source.users + 1 end
  end
end

---@param first integer
---@param count integer
---@return integer taken how many of those calls have been dealt with
function Bulk:sendItemized(first, count)
  local list = self.list --[[@as table]]
  local item = list[first]
  local chunk, err = self:newChunk(first, count, 0, item)
  if not chunk then
    self.offer { first = first, count = 1, error = err, hasBegun = true }
    return 1
  end
  for index = first + 1, first + chunk.count - 1 do
    local ok, isAdded = pcall(internal.addItems, chunk.box, 0, list[index])
    if not ok and internal.isCtrlC(isAdded) then error(isAdded, 0) end
    if not ok or not isAdded then break end
  end
  chunk.count = internal.sealChunk(chunk.box)
  self:submit(chunk, item)
  return chunk.count
end

---@return number
function Bulk:plannedBytes()
  return CHUNK_BYTES + (self.leastBytes < math.huge and 2 * self.leastBytes or 0)
end

---@param first integer
---@param count integer
---@return integer taken
function Bulk:sendTogether(first, count)
  local list, rules = self.list, self.rules
  if not list then
    local from = rules.first + (first - 1) * rules.width
    self:submit(self:newChunk(first, count, 0) --[[@as executors.Chunk]], from,
      from + math.min(rules.last - from, rules.width - 1))
    return count
  end
  local mostBytes = self.isAdaptive and count > 1 and OVERSIZE * self:plannedBytes() or 0
  local chunk, err =
    self:newChunk(first, count, mostBytes, table.unpack(list, first, first + count - 1))
  if err == DECLINED_FOR_SIZE then
    self.size = math.max(count // GROWTH, 1)
    return 0
  end
  if not chunk then error(self:locate(err, first), 0) end
  self:measureItems(chunk --[[@as executors.Chunk]])
  self:submit(chunk --[[@as executors.Chunk]], list[first])
  return count
end

---Results that wait for their turn take up slots too, but never keep an earlier call from its turn.
---@param index integer
---@return boolean
function Bulk:hasSlotFor(index)
  if self.heldCount < self.slots then return true end
  if self.inFlight >= self.slots then return false end
  local earlier = 0
  for chunk in next, self.held do
    if chunk.first < index then earlier = earlier + 1 end
  end
  return earlier < self.slots or self.inFlight == 0
end

---Chunks shrink towards the end of the backlog, so that all workers finish together.
function Bulk:sendBacklog()
  local backlog = self.backlog
  while self.unsent > 0 and self:hasSlotFor(backlog[#backlog].first) do
    local range = backlog[#backlog]
    local first, count = range.first, math.min(self.size, range.last - range.first + 1, MOST_ITEMS)
    if self.isAdaptive then count = math.min(count, self.unsent // self.slots + 1) end
    if range.source then
      self:submit(self:hold(internal.sliceChunk(range.source.box, first, count), first, count, 0))
    elseif self.rules.isItemized then
      count = self:sendItemized(first, count)
    else
      count = self:sendTogether(first, count)
    end
    range.first, self.unsent = first + count, self.unsent - count
    if range.first > range.last then
      table.remove(backlog)
      if range.source then self:letGo(range.source) end
    end
  end
end

-- Receiving

---@param chunk executors.Chunk
---@return integer bytes
function Bulk:measureItems(chunk)
  local bytes = chunk.bytes + select(2, internal.sealChunk(chunk.box))
  if bytes > 0 then self.leastBytes = math.min(self.leastBytes, bytes) end
  return bytes
end

---@param chunk executors.Chunk that has succeeded
---@param done integer
function Bulk:adapt(chunk, done)
  local seconds, arrival, resultBytes = internal.measureChunk(chunk.box)
  local planned = math.max(self.seconds, WORK_PER_HANDOVER * arrival)
  local byTime = done * planned / math.max(seconds, 1e-9)
  local byItems = chunk.count * self:plannedBytes() / (self:measureItems(chunk) + 1)
  local byResults = done * CHUNK_BYTES / (resultBytes + 1)
  self.size = math.ceil(math.min(byTime, byItems, byResults, GROWTH * self.size, LARGEST_CHUNK))
end

---@param chunk executors.Chunk
---@param done integer how many of its calls have results
function Bulk:offerResults(chunk, done)
  if done <= chunk.offered then return end
  local piece = { first = chunk.first + chunk.offered, count = done - chunk.offered, chunk = chunk }
  chunk.offered, chunk.users = done, chunk.users + 1
  self.offer(piece)
end

---@param chunk executors.Chunk
---@param begun integer how many of its calls it keeps
function Bulk:takeBackRest(chunk, begun)
  self:putBack(chunk.first + begun, chunk.first + chunk.count - 1,
    not self.list and self.rules.isItemized and chunk or nil)
end

---Seals the chunk, and lets no more of its calls begin.
---@param chunk executors.Chunk
---@return integer begun
local function cut(chunk)
  if not chunk.isCut then chunk.count = internal.sealChunk(chunk.box) end
  return internal.cutChunk(chunk.box)
end

---For a chunk whose future is done. If it has failed, the last call that began is to blame.
---@param key integer
function Bulk:conclude(key)
  local chunk = self.flying[key]
  local future = chunk.future --[[@as executors.Future]]
  self.flying[key], self.inFlight = nil, self.inFlight - 1
  local begun, state = cut(chunk), future:getState()
  if state == "success" then
    self:takeBackRest(chunk, begun)
    if self.isAdaptive then self:adapt(chunk, begun) end
    self:offerResults(chunk, begun)
  else
    if state == "cancelled" and now() >= self.deadline then internal.raiseTimeout("map") end
    local blamed = math.max(begun, 1)
    if self.rules.isItemized then self:offerResults(chunk, blamed - 1) end
    local goesOn = self.rules.isItemized and state == "failed"
    if goesOn then self:takeBackRest(chunk, blamed) end
    self.offer { first = chunk.first + blamed - 1, count = goesOn and 1 or chunk.count - blamed + 1,
      future = future, hasBegun = begun > 0,
      firstItem = not self.rules.isItemized and chunk.first or nil }
  end
  self:letGo(chunk)
end

function Bulk:renewPatience() self.cutsAt = now() + OVERRUN * self.seconds end

function Bulk:offerFinished()
  if not self.rules.isItemized then return end
  self:renewPatience()
  for _, chunk in next, self.flying do
    if chunk.count > 1 then self:offerResults(chunk, internal.cutChunk(chunk.box, true) - 1) end
  end
end

---A call may be slow, or be waiting for a later call or for the use of an earlier result. So its
---chunk gives up both. A chunk that has yet to begin will tell the batch when it does. A pool that
---has been shut down would refuse the rest.
function Bulk:cutOverdue()
  self.cutsAt = math.huge
  if internal.shape(self.target).isShutdown then return self:offerFinished() end
  for _, chunk in next, self.flying do
    local begun = not chunk.isCut and chunk.count > 1 and cut(chunk) or 0
    if begun > 0 then
      if begun < chunk.count then self.size = 1 end
      self:takeBackRest(chunk, begun)
      chunk.count, chunk.isCut = begun, true
      if self.rules.isItemized then self:offerResults(chunk, begun - 1) end
    end
  end
end

---A scope cancels the other chunks before the failed chunk's own end is told.
---@param key integer
---@return integer key
function Bulk:rootCause(key)
  if self.rules.isItemized or not self.flying[key].future:isCancelled() then return key end
  for other, chunk in next, self.flying do
    if chunk.future:getState() == "failed" then return other end
  end
  return key
end

---Waits until there is news of a chunk, and offers the pieces that come of it.
---@param deadline number
---@return boolean inTime
function Bulk:receive(deadline)
  local set = self.batch.set
  local key = internal.take(set)
  if not key and internal.gate(set):wait(math.min(deadline, self.cutsAt) - now()) then
    key = internal.take(set)
  end
  if not key then
    if self.cutsAt > deadline then return false end
    self:cutOverdue()
    return true
  end
  if key < 0 or self.cutsAt < math.huge then self:renewPatience() end
  if self.flying[key] then self:conclude(self:rootCause(key)) end
  return true
end

-- Errors

local CALL_FAILURES = { failed = true, timeLimit = true, memoryLimit = true, transfer = true }

---Puts an error in the caller's terms: the call's index, and for a list a path from that list.
---@param err any
---@param index integer
---@param firstItem? integer
---@return any err
function Bulk:locate(err, index, firstItem)
  if not internal.isError(err) then return err end
  local path = self.list and internal.isError(err, "transfer") and err.path
  if path and path.match and err.message:sub(1, #path) == path then
    local root, number, rest = path:match("^(%a+) #(%d+)(.*)")
    if root == "argument" or root == "result" then
      index = (firstItem or index) + math.tointeger(tonumber(number)) - 1
      err.path = (root == "result" and "result[" or "list[") .. index .. "]" .. rest
      err.message = err.path .. err.message:sub(#path + 1)
    end
  end
  err.index = index
  return err
end

---Returns the error of a failed call if the bulk call goes on after it, and else raises the error.
---@param piece executors.Piece
---@return any err
function Bulk:failureOf(piece)
  local err = piece.error
  if piece.future then err = select(2, pcall(piece.future.get, piece.future)) end
  local isOwn = internal.isError(err) and CALL_FAILURES[err.kind]
    and (piece.hasBegun or err.kind == "timeLimit")
  self:locate(err, piece.first, piece.firstItem)
  if isOwn and self.rules.continueOnError then return err end
  error(err, 0)
end

---For an error that the caller will not get to see.
---@param err any
function Bulk:leaveError(err)
  local ok, future = pcall(Executors.failedFuture, err)
  if ok then pcall(internal.leaveError, self.batch.set, future) end
end

---@param progress? boolean|fun(done: integer, total?: integer)
---@return executors.ProgressBar? bar to be closed
---@return fun(done: integer, total?: integer)|false|nil report
local function openProgress(progress)
  local bar = progress == true and internal.script("progress").newBar() or nil
  return bar, bar or progress ~= true and progress
end

return { open = open, openProgress = openProgress }
