-- A service beats at a fixed rate until it hangs. A watchdog notices the silence and stops it.

local Executors = require "executors"

local MILLISECONDS = Executors.TimeUnit.MILLISECONDS
local BEATS_BEFORE_HANG = 5

local pool <close> = Executors.newScheduledThreadPool(2)
local beats = Executors.newAtomic()

local function beat()
  if beats:get() == BEATS_BEFORE_HANG then
    while true do local _ = {} end -- the bug
  end
  print("beat " .. beats:add(1))
end

local heartbeat = pool:scheduleAtFixedRate(beat, 0, 20, MILLISECONDS)

-- A periodic task keeps its upvalues from run to run, so this local is the watchdog's memory.
local lastSeen = 0

local function watch()
  local count = beats:get()
  if count > 0 and count == lastSeen then
    print(("watchdog: silence after beat %d, stopping the service"):format(count))
    heartbeat:cancel(true)
  end
  lastSeen = count
end

local watchdog = pool:scheduleWithFixedDelay(watch, 0, 400, MILLISECONDS)

heartbeat:wait()
watchdog:cancel()
assert(heartbeat:isCancelled() and beats:get() == BEATS_BEFORE_HANG, "the watchdog misfired")
