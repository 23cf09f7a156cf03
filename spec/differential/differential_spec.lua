-- Each run is a process of its own, since Lua's hash order changes with each process.

local process = require "spec.support.process"

local function countAgreeing(script, ...)
  local out = process.succeeded(process.runFile("spec/differential/" .. script, { ... }))
  return tonumber(out:match("^(%d+) cases agree\n$"))
end

describe("a task gives the answer of a direct call", function()
  for seed = 1, 10 do
    it("with real libraries, in process " .. seed .. (seed > 2 and " #slow" or " #libraries"),
      function()
      assert.is_true(countAgreeing("libraries.lua", seed) > 60)
    end)
  end

  for seed = 1, 40 do
    it("with generated modules, from seed " .. seed .. (seed > 4 and " #slow" or ""), function()
      local folder <close> = process.tempFolder()
      assert.is_true(countAgreeing("generated.lua", seed, folder.path) > 30)
    end)
  end
end)
