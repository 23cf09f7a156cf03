-- Usage, from the repository's root: lua5.4 spec/jdk/replay.lua TRACES.jsonl
-- Each trace is replayed on real threads, and then in a simulation.

local Executors = require "executors"
local replayer = require "spec.jdk.replayer"

if #arg ~= 1 then
  io.stderr:write("usage: lua5.4 spec/jdk/replay.lua TRACES.jsonl\n")
  os.exit(2)
end

local traces, failed = replayer.load(arg[1]), 0
for _, trace in ipairs(traces) do
  local problem = replayer.replay(trace)
    or Executors.simulate(function() return replayer.replay(trace) end, { seed = trace.seed })
  if problem then
    failed = failed + 1
    print(problem)
  end
end
print(("%d of %d traces match the JDK"):format(#traces - failed, #traces))
os.exit(failed == 0 and #traces > 0, true)
