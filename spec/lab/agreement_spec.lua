local Executors = require "executors"
local lab = require "executors.lab"
local scenarios = require "spec.support.scenarios"

local function agree(scenario)
  assert.same(scenarios.counts(scenarios.onRealPool(scenario)),
    scenarios.counts(lab.simulate(scenario)[1]), "seed " .. scenario.seed)
end

describe("the fast simulator and a real pool on a virtual clock #threads #serial", function()
  it("agree on each count and on the mean latency, for random scenarios", function()
    for seed = 1, 120 do agree(scenarios.random(seed)) end
  end)

  it("agree where a dropped task or a short-lived free place decides the order", function()
    for _, seed in ipairs { 132, 228, 495, 567, 674, 1007, 1072, 1502, 2690, 5106 } do
      agree(scenarios.random(seed))
    end
  end)

  -- With keys, the order of simultaneous events depends on the real pool's seed.
  it("agree when tasks arrive, end and time out at the same instants", function()
    for seed = 1, 60 do
      local scenario = scenarios.withTies(seed)
      scenario.load.keys = nil
      agree(scenario)
    end
  end)

  it("agree when a program makes the pool #libraries", function()
    for seed = 1, 12 do
      local scenario = scenarios.random(seed)
      local options = scenario.pools[1]
      options.view, options.handler = nil, seed % 2 == 0 and "abort" or "discardOldest"
      scenario.load = { rate = 90, service = { distribution = "exponential", mean = 0.04 } }
      local expected = scenarios.counts(lab.simulate(scenario)[1])
      function scenario.program(given)
        local pool = Executors.newThreadPoolExecutor(given)
        return function(service) return pool:submit(Executors.sleep, service) end
      end
      local result = lab.simulate(scenario)[1]
      assert.same(expected, scenarios.counts(result), "seed " .. seed)
      assert.same(expected, scenarios.counts(result.pools[1]), "seed " .. seed)
    end
  end)
end)
