-- Runs the specs in whichever interpreter runs this file: lua5.4 spec/support/run.lua [busted args]
-- With SPEC_SEED set, each spec and its hooks run in a simulation of that seed.

local seed = tonumber(os.getenv("SPEC_SEED"))

if seed then
  local Executors, newCore = require "executors", require "busted.core"
  package.loaded["busted.core"] = function()
    local core = newCore()
    local safe = core.safe
    -- Busted calls `safe` for a spec twice: around its hooks, and inside them with its own body.
    function core.safe(descriptor, run, element)
      if descriptor ~= "it" or run == element.run then return safe(descriptor, run, element) end
      return safe(descriptor, function() Executors.simulate(run, { seed = seed }) end, element)
    end
    return core
  end
end

require "busted.runner" { standalone = false }
