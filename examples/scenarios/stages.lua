-- A program with pools of its own: each upload is decoded on one pool and stored on another, while
-- a timer takes a storing worker for a second in every ten. Reading the results needs lua-cjson.

local Executors = require "executors"

local function newPool(name, size)
  return Executors.newFixedThreadPool(size, { threadFactory = { name = name } })
end

local function program(options)
  local decoders = newPool("decoders", options.decoders)
  local storers = newPool("storers", options.storers)
  local timer = Executors.newScheduledThreadPool(1, { threadFactory = { name = "timer" } })
  timer:scheduleAtFixedRate(function() storers:execute(Executors.sleep, 1) end, 5, 10)
  return function(service)
    return decoders:submit(Executors.sleep, service)
      :thenApply(function() Executors.sleep(0.03) end, storers)
  end
end

return {
  name = "Two stages",
  duration = 30,
  load = { rate = 50, service = { distribution = "exponential", mean = 0.05 } },
  program = program,
  pools = {
    { name = "even", decoders = 3, storers = 3 },
    { name = "lean", decoders = 4, storers = 2 },
  },
  sweep = {
    vary = { ["pool.decoders"] = { from = 3, to = 6 }, ["pool.storers"] = { from = 2, to = 4 } },
    target = { latency = { p99 = 0.33 } },
  },
}
