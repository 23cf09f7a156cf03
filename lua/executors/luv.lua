-- Makes `Executors.await` and `future:onComplete` work in luv's loop.

local Executors = require "executors"
local polling = require("executors.internal").script("poll")
local uv = require "luv"

---@type table? luv's handle for the descriptor
local completions

---Luv delivers this state's finished futures from now on, and runs until none is outstanding.
local function attach()
  local handle = completions and not completions:is_closing() and completions
    or assert(uv.new_poll(Executors.pollfd()))
  completions = handle
  assert(handle:start("r", function() Executors.poll() end))
  Executors.setAwaiter(nil)
  polling.attach(handle, function(isAnyOutstanding)
    if handle:is_closing() then return end
    if isAnyOutstanding then handle:ref() else handle:unref() end
  end)
end

return { attach = attach }
