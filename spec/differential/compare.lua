-- Calls functions directly and through each kind of pool, and raises unless the answers agree.

local compare = {}

---A sentinel and a class keep their identity. An instance does so only if a module owns it.
local function hasIdentity(value, keepsInstances)
  return next(value) == nil or rawget(value, "__index") ~= nil or
    keepsInstances and debug.getmetatable(value) ~= nil
end

---`again` is a second direct answer, or nil. Whatever has an identity and is the very same in
---both must be the very same in the pool's answer too.
local function findDifference(direct, again, pooled, path, met)
  if rawequal(direct, pooled) and math.type(direct) == math.type(pooled) then return nil end
  if type(direct) ~= "table" or type(pooled) ~= "table" then
    return ("%s is %s, not %s"):format(path, pooled, direct)
  end
  if rawequal(direct, again) and hasIdentity(direct, met.keepsInstances) then
    return path .. " is a stranger"
  end
  if met[direct] then return met[direct] ~= pooled and path .. " is not shared" or nil end
  met[direct] = pooled
  for key in next, pooled do
    if rawget(direct, key) == nil then return ("%s has an extra key %s"):format(path, key) end
  end
  for key, value in next, direct do
    local difference = findDifference(value, again and rawget(again, key), rawget(pooled, key),
      ("%s.%s"):format(path, key), met)
    if difference then return difference end
  end
  return findDifference(debug.getmetatable(direct), debug.getmetatable(again),
    debug.getmetatable(pooled), path .. ".<metatable>", met)
end

local function await(future)
  local outcome = table.pack(pcall(future.get, future, 60))
  if not outcome[1] then
    if outcome[2].kind ~= "failed" then error(outcome[2], 0) end
    outcome[2] = outcome[2].cause
  end
  return outcome
end

---Ways to run a call, by name, and a value that closes their pools.
function compare.openWays(Executors)
  local pools = {
    fixed = Executors.newFixedThreadPool(2),
    cached = Executors.newCachedThreadPool(),
    single = Executors.newSingleThreadExecutor(),
    scheduled = Executors.newScheduledThreadPool(1),
    stealing = Executors.newWorkStealingPool(2),
    -- A new state for each task, so that no other task has loaded a module for it.
    fresh = Executors.newThreadPoolExecutor { corePoolSize = 1, threadFactory = { maxTasks = 1 } },
  }
  local ways = {}
  for name, pool in pairs(pools) do
    ways[name] = function(...) return await(pool:submit(...)) end
  end
  function ways.scheduled(fn, ...) return await(pools.scheduled:schedule(fn, 0, ...)) end
  local function forkAndJoin(...) return Executors.fork(...):get() end
  function ways.forked(...) return await(pools.stealing:submit(forkAndJoin, ...)) end
  return ways, setmetatable({}, { __close = function()
    for _, pool in pairs(pools) do pool:close() end
  end })
end

---A case is a function and its arguments. A direct call must raise just if the case `raises`.
---With `keepsInstances`, the instances in the answer are a module's.
function compare.check(ways, name, case)
  local count = case.n or #case
  local direct = table.pack(pcall(table.unpack(case, 1, count)))
  local again = table.pack(pcall(table.unpack(case, 1, count)))
  assert(direct[1] == not case.raises, ("%s: called directly, %s"):format(name, direct[2]))
  for way, run in pairs(ways) do
    local ok, pooled = pcall(run, table.unpack(case, 1, count))
    if not ok or pooled[1] ~= direct[1] then
      error(("%s, %s: %s"):format(name, way, ok and pooled[2] or pooled), 0)
    end
    local difference =
      findDifference(direct, again, pooled, "outcome", { keepsInstances = case.keepsInstances })
    if difference then error(("%s, %s: %s"):format(name, way, difference), 0) end
  end
end

---Calls `change` while a task of `fn` waits to start. The task must not see that change.
function compare.checkChange(Executors, name, fn, change)
  local pool <close> = Executors.newSingleThreadExecutor()
  local gate, direct = Executors.newCountDownLatch(1), table.pack(pcall(fn))
  pool:execute(gate.await, gate)
  local future = pool:submit(fn)
  change()
  gate:countDown()
  local difference = findDifference(direct, nil, await(future), "outcome", {})
  if difference then error(("%s: %s"):format(name, difference), 0) end
end

return compare
