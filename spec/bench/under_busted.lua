-- Prints the rate of a task that uses two globals, whether lua5.4 runs this file or busted does.

local common = require "spec.bench.common"
local pools = require "spec.bench.pools"
local Executors = require "executors"

local TASKS = 100000

local function measure()
  local pool <close> = pools.fixed()
  local function task(x) return math.abs(tonumber(x)) end
  local futures, sum, began = {}, 0, Executors.now()
  for i = 1, TASKS do futures[i] = pool:submit(task, -i) end
  for i = 1, TASKS do sum = sum + futures[i]:get() end
  common.check(sum, TASKS * (TASKS + 1) // 2)
  print(TASKS / (Executors.now() - began))
end

-- luacheck: read globals describe it
if it then describe("a spec", function() it("runs tasks", measure) end) else measure() end
