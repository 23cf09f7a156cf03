local expect = require "spec.support.expect"
local process = require "spec.support.process"
local replayer = require "spec.jdk.replayer"

local SAMPLE = "spec/jdk/sample.jsonl"

describe("a scenario recorded from the JDK", function()
  for _, trace in ipairs(replayer.load(SAMPLE)) do
    local config = trace.config
    it(("replays: seed %d, %s, %s"):format(trace.seed, config.queue, config.policy), function()
      assert.is_nil((replayer.replay(trace)))
    end)
  end

  it("makes the replay script fail when a result differs", function()
    local line = io.lines(SAMPLE)()
    local doctored <close> = process.tempFile((line:gsub('"ok"', '"rejected"', 1)))
    local outcome = process.runFile("spec/jdk/replay.lua", { doctored.path })
    assert.equal(1, outcome.status)
    expect.contains(outcome.out, "step 1 (submit): the result is ok, the JDK has rejected")
  end)
end)

describe("scenarios recorded from the JDK's CompletableFuture", function()
  it("replay", function()
    assert.equal("8 scenarios agree\n",
      (process.succeeded(process.runFile("spec/jdk/stages.lua", { "spec/jdk/stages.jsonl" }))))
  end)
end)
