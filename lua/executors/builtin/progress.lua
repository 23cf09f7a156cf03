-- The progress bar of map and imap.

---@type Executors, executors.Internal
local Executors, internal = ...

local WIDTH = 30
local REDRAW_SECONDS = 0.1

---Call it with the items done and their total; close it to end its line.
---@class executors.ProgressBar
---@field began number
---@field drawn? number
---@field undrawn? integer a stream's last count, if it has not been shown
---@overload fun(done: integer, total?: integer)
local Bar = {}

---@param seconds number
---@return string
local function clock(seconds)
  local whole = math.ceil(seconds)
  if whole < 3600 then return ("%d:%02d"):format(whole // 60, whole % 60) end
  return ("%d:%02d:%02d"):format(whole // 3600, whole // 60 % 60, whole % 60)
end

---@param done integer
---@param total? integer nil for a stream
function Bar:__call(done, total)
  local time = Executors.now()
  self.undrawn = not total and done or nil
  if self.drawn and done ~= total and time - self.drawn < REDRAW_SECONDS then return end
  self.drawn, self.undrawn = time, nil
  local rate = done / (time - self.began)
  if not total then
    io.stderr:write(("\r%d done  %.1f/s\27[K"):format(done, rate))
    return
  end
  local filled = WIDTH * done // total
  io.stderr:write(("\r[%s%s] %3d%% %d/%d  %.1f/s  %s left\27[K"):format(("#"):rep(filled),
    ("."):rep(WIDTH - filled), 100 * done // total, done, total, rate,
    clock((total - done) / rate)))
end

function Bar:__close()
  if self.undrawn then
    self.drawn = nil
    self(self.undrawn)
  end
  if self.drawn then io.stderr:write("\n") end
end

---@return executors.ProgressBar? bar nil if nobody would see it
local function newBar()
  if not internal.stderrIsTerminal() then return nil end
  return setmetatable({ began = Executors.now() }, Bar --[[@as metatable]])
end

return { newBar = newBar }
