-- Usage: stages.lua FILE   Replays what StageRecorder.java has recorded, on a manual pool and in
-- a simulation. As docs/java.md says, a future that follows a cancelled future counts as cancelled.

local Executors = require "executors"
local json = require "dkjson"

local function result(value, tag, raises)
  if raises then error("e" .. tag, 0) end
  return (value * 31 + tag) % 10007
end

local function outcome(future)
  if not future:isDone() then return "pending" end
  local ok, value = pcall(future.get, future)
  return ok and "=" .. value or value.cause or value.kind
end

local function stage(pool, call, f, g, tag, raises)
  if call == "thenCombine" then
    return f:thenCombine(g, function(a, b) return result(a + 2 * b, tag, raises) end, pool)
  end
  return f[call](f, ({
    thenApply = function(a) return result(a, tag, raises) end,
    thenCompose = function(a) return result(a, tag, raises) and g end,
    handle = function(ok, a) return result(ok and a + 1 or 0, tag, raises) end,
  })[call] or function() return result(0, tag, raises) end, pool)
end

local function replay(steps, pool, settle)
  local futures, promises = {}, {}
  for tag, step in ipairs(steps) do
    local call, on, other, raises, expectedAnswer, expected = table.unpack(step)
    local answer = true
    if call == "promise" then
      promises[#futures + 1] = Executors.newPromise()
      futures[#futures + 1] = promises[#futures + 1]:getFuture()
    elseif call == "complete" or call == "fail" then
      answer = promises[on][call](promises[on], call == "fail" and "e" .. tag or tag)
    elseif call == "cancel" then
      answer = futures[on]:cancel()
    else
      futures[#futures + 1] = stage(pool, call, futures[on], futures[other], tag, raises)
    end
    settle()
    local outcomes = {}
    for i, future in ipairs(futures) do outcomes[i] = outcome(future) end
    local got = table.concat(outcomes, " ")
    if got ~= expected or answer ~= expectedAnswer then
      error(("step %d (%s) gives %s, %s; the JDK has %s, %s")
        :format(tag, call, answer, got, expectedAnswer, expected), 0)
    end
  end
  pool:shutdownNow()
end

local count = 0
for line in io.lines(arg[1]) do
  local steps, manual = json.decode(line), Executors.newFixedThreadPool(2, { manual = true })
  count = count + 1
  replay(steps, manual, function() manual:runPending() end)
  Executors.simulate(function()
    replay(steps, Executors.newWorkStealingPool(3), function() Executors.sleep(1) end)
  end, { seed = count })
end
print(count .. " scenarios agree")
