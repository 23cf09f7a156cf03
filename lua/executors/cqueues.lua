-- Makes `Executors.await` and `future:onComplete` work in a cqueues loop.

local Executors = require "executors"
local condition = require "cqueues.condition"
local cqueues = require "cqueues"
local polling = require("executors.internal").script("poll")

---A nested coroutine reaches the loop only if its resumer passes the yield on, as cqueues.auxlib
---does. If not, nothing waits on the condition, and `poll` resumes the coroutine.
---@async
---@param future executors.Future
---@param seconds number
local function awaiter(future, seconds)
  local loop, isResumedByLoop = cqueues.running()
  if not loop then return polling.suspend(future, seconds) end
  local done = condition.new()
  polling.suspend(future, seconds, function() done:wait() end,
    function() return done:signal() > 0 or isResumedByLoop end)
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
