-- A mod that wants `io`, and tries to get it from a pool of its own. Its confined pool refuses.

require("executors").newSingleThreadExecutor():submit(function() return io ~= nil end):get()
