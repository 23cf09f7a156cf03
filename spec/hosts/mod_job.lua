-- A module for Prosody that answers GET /job with the result of a background job.
-- luacheck: read globals module

local Executors = require "executors"
local server = require "net.server"

module:depends "http"
server.watchfd(Executors.pollfd(), function() Executors.poll() end)

local pool -- made at the first request, when Prosody has forked

local function job(n)
  local sum = 0
  for i = 1, n do sum = sum + i end
  return ("%d %s"):format(sum, os.execute "true")
end

module:provides("http", { route = { GET = function(event)
  pool = pool or Executors.newFixedThreadPool(2)
  pool:submit(job, 100000):onComplete(function(future) event.response:send(future:get()) end)
  return true
end } })
