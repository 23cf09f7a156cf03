-- Jobs as people first write them: those of jobs.lua, and three that have a hand-tuned form too.

local cjson = require "cjson"
local common = require "spec.bench.common"
local jobs = require "spec.bench.jobs"
local Executors = require "executors"
local threadClock = require("executors.internal").threadClock

local now = Executors.now
local run = {}

---Calls `job(pool)` with a new pool of two. Returns the main thread's share of the processor time
---in per cent, and the job's result.
local function onPool(job)
  local mainBegan, allBegan = threadClock(), os.clock()
  local pool = Executors.newFixedThreadPool(2)
  local result = job(pool)
  pool:close()
  return 100 * (threadClock() - mainBegan) / (os.clock() - allBegan), result
end

jobs.offer(run, "Serial", now)

---What this machine can do at best: two processes that share nothing, with half of the input each.
for _, name in ipairs(jobs.NAMES) do
  run[name .. "Processes"] = function(size)
    return common.slowerOfTwo(("%sSerial %d"):format(name, size // 2))
  end
end

local function merge(sums, more)
  for key, number in pairs(more) do sums[key] = (sums[key] or 0) + number end
  return sums
end

jobs.offer(run, "Pooled", now, function(name, data, batches, add)
  local work = jobs[name].work
  return (onPool(function(pool)
    add(pool:map(function(batch) return work(data, batch, {}) end, batches, { reduce = merge }))
  end))
end)

local function spin(rounds)
  local x = 0
  for i = 1, rounds do x = x + i % 7 end
  return x
end

---Each takes the number of items, and returns its serial form, its first form and its tuned form.
local FORMS = {}

function FORMS.lookup(count)
  local prices, keys = {}, {}
  for i = 1, count do
    keys[i] = "k" .. i
    prices[keys[i]] = i
  end
  local function price(key) return prices[key] + spin(1000) end
  return function()
    local results = {}
    for i = 1, count do results[i] = price(keys[i]) end
    return results[count]
  end,
  function(pool) return pool:map(price, keys)[count] end,
  function(pool) return pool:map(price, keys, { chunkSize = count // 2 })[count] end
end

local function orderAsJson(i)
  return cjson.encode { id = i, user = "user" .. i % 977, tags = { "a", "b", "c" }, price = i / 8,
    note = ("x"):rep(60) }
end

local function worth(line)
  local order = cjson.decode(line)
  return order.price * #order.tags
end

---The lines come round again after 200,000, so that a large count needs no more memory.
function FORMS.lines(count)
  local lines = {}
  for i = 1, 200000 do lines[i] = orderAsJson(i) end
  local function each()
    local i = 0
    return function()
      i = i + 1
      return i <= count and lines[(i - 1) % 200000 + 1] or nil
    end
  end
  local function blocks(iterator)
    return function()
      local block = {}
      for i = 1, 256 do block[i] = iterator() end
      return block[1] and block
    end
  end
  local function worths(block)
    for i = 1, #block do block[i] = worth(block[i]) end
    return block
  end
  return function()
    local sum = 0
    for line in each() do sum = sum + worth(line) end
    return sum
  end,
  function(pool)
    local sum = 0
    for _, x in pool:imap(worth, each()) do sum = sum + x end
    return sum
  end,
  function(pool)
    local sum = 0
    for _, block in pool:imap(worths, blocks(each())) do
      for i = 1, #block do sum = sum + block[i] end
    end
    return sum
  end
end

function FORMS.rows(count)
  local rows = {}
  for i = 1, count do rows[i] = { id = i, name = "name " .. i, x = i + 0.5, y = i % 100 } end
  local function label(row)
    return { id = row.id, text = ("%s:%08.2f"):format(row.name:upper(), row.x * row.y),
      n = spin(200) }
  end
  return function()
    local results = {}
    for i = 1, count do results[i] = label(rows[i]) end
    return results[count].text
  end,
  function(pool) return pool:map(label, rows)[count].text end,
  function(pool) return pool:map(label, rows, { chunkSize = 2000 })[count].text end
end

-- As those of jobs.lua, each workload gives its rate, its seconds, the peak of memory, and the main
-- thread's share.
for name, make in pairs(FORMS) do
  for position, form in ipairs { "Serial", "Pooled", "Tuned" } do
    run[name .. form] = function(count)
      local forms = { make(count) }
      collectgarbage()
      local began, share = now(), 100
      local result
      if position == 1 then result = forms[1]() else share, result = onPool(forms[position]) end
      local seconds, peak = now() - began, common.bytes("VmHWM")
      if position > 1 then common.check(result, forms[1]()) end
      return 1 / seconds, seconds, peak, share
    end
  end
end

---The peak of memory, with lines that are made as they are read.
function run.streamPeak(count)
  local function nextLine(_, i) if i < count then return i + 1, orderAsJson(i) end end
  local pool <close>, given = Executors.newFixedThreadPool(2), 0
  for i in pool:imap(function(_, line) return worth(line) end, nextLine, nil, 0) do given = i end
  common.check(given, count)
  return common.bytes("VmHWM")
end

common.main(run)
