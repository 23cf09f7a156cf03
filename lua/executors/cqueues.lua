-- Makes `Executors.await` and `future:onComplete` work in a cqueues loop.

local Executors = require "executors"
local condition = require "cqueues.condition"
local cqueues = require "cqueues"
local polling = require("executors.internal").script("poll")

---@async
---@param future executors.Future
---@param seconds number
local function awaiter(future, seconds)
  local _, isResumedByLoop = cqueues.running()
  if not isResumedByLoop then return polling.suspend(future, seconds) end
  local done = condition.new()
  polling.suspend(future, seconds, function() done:wait() end, function() done:signal() end)
end

---The loop delivers this state's finished futures from now on, and runs until none is outstanding.
---@param loop table from `cqueues.new`
local function attach(loop)
  if cqueues.type(loop) ~= "controller" then
    error("bad argument #1 to 'attach' (a loop from cqueues.new expected, got " .. type(loop) ..
      ")", 2)
  end
  local completions = { pollfd = Executors.pollfd(), events = "r" }
  Executors.setAwaiter(awaiter)
  polling.attachCoroutines(loop, function(serve)
    loop:wrap(function()
      cqueues.poll(completions)
      serve()
    end)
  end)
end

return { attach = attach }
