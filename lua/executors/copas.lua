-- Makes `Executors.await` and `future:onComplete` work in copas's loop.

local Executors = require "executors"
local copas = require "copas"
local polling = require("executors.internal").script("poll")

---@async
---@param future executors.Future
---@param seconds number
local function awaiter(future, seconds)
  local thread = coroutine.running()
  polling.suspend(future, seconds, copas.pauseforever, function() copas.wakeup(thread) end)
end

---Copas waits only for sockets, so the descriptor poses as a socket whose first read would block.
---@async
---@param descriptor integer
local function waitUntilReadable(descriptor)
  local hasWaited = false
  copas.receive {
    getfd = function() return descriptor end,
    dirty = function() return false end,
    receive = function()
      if hasWaited then return "" end
      hasWaited = true
      return nil, "timeout"
    end,
  }
end

---Copas delivers this state's finished futures from now on, and runs until none is outstanding.
local function attach()
  if not copas.pauseforever then error("executors.copas needs copas 4.4 or later", 2) end
  local descriptor = Executors.pollfd()
  Executors.setAwaiter(awaiter)
  polling.attachCoroutines(copas, function(serve)
    copas.addthread(function()
      waitUntilReadable(descriptor)
      serve()
    end)
  end)
end

return { attach = attach }
