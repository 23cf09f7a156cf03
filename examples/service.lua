-- A service to size with the lab (docs/lab.md). Requests come at random, with a rush in the middle,
-- and each waits for a backend, for which a sleep stands in.
--
--   lua5.4 examples/service.lua [WORKERS [TRACE.json]]

local Executors = require "executors"

local WORKERS, TRACE, REQUESTS = tonumber(arg[1] or 4), arg[2], 400

local pool <close> = Executors.newFixedThreadPool(WORKERS, { threadFactory = { name = "web" } })
local pages, searches = pool:with { name = "page" }, pool:with { name = "search" }

if TRACE then Executors.startTrace() end
math.randomseed(1)
local due, answers = Executors.now(), {}
for i = 1, REQUESTS do
  local rate = i > 150 and i <= 300 and 600 or 200
  due = due - math.log(1 - math.random()) / rate
  Executors.sleep(math.max(due - Executors.now(), 0))
  local isSearch = i % 5 == 0
  local seconds = (isSearch and 0.04 or 0.01) * (0.5 + math.random())
  answers[i] = (isSearch and searches or pages):submit(Executors.sleep, seconds)
end
Executors.allOf(answers):get()
if TRACE then Executors.stopTrace(TRACE) end

print(("served %d requests"):format(#answers))
