-- The workloads on luv's thread pool, with two workers.

local common = require "spec.bench.common"
local uv = require "luv"

local check = common.check
uv.os_setenv("UV_THREADPOOL_SIZE", "2") -- libuv reads it at the first queue_work

local function now() return uv.hrtime() / 1e9 end
local function add(id, a, b) return id, a + b end

local function occupyWorkers(milliseconds)
  local work = uv.new_work(function(ms) require("luv").sleep(math.floor(ms)) end, function() end)
  work:queue(milliseconds)
  work:queue(milliseconds)
end

---Starts the threads and their states outside the timed part.
local function warmUp()
  occupyWorkers(20)
  uv.run()
end

local run = {}

function run.tiny(n)
  warmUp()
  local sum = 0
  local work = uv.new_work(add, function(id, v) sum = sum + v - id end)
  local queue, began = uv.queue_work, now()
  for i = 1, n do queue(work, i, i, i) end
  uv.run()
  common.collect()
  local seconds = now() - began
  check(sum, n * (n + 1) // 2)
  return n / seconds
end

function run.roundtrip(n)
  warmUp()
  local sum, work = 0, nil
  work = uv.new_work(add, function(id, v)
    sum = sum + v - id
    if id < n then work:queue(id + 1, id + 1, id + 1) end
  end)
  local began = now()
  work:queue(1, 1, 1)
  uv.run()
  local seconds = now() - began
  check(sum, n * (n + 1) // 2)
  return n / seconds
end

local function echoRate(n, window, task, payload, checksum, want)
  warmUp()
  local sum, sent, work = 0, 0, nil
  local function submit()
    sent = sent + 1
    work:queue(sent, payload())
  end
  work = uv.new_work(task, function(_, v)
    sum = sum + checksum(v)
    if sent < n then submit() end
  end)
  local began = now()
  for _ = 1, math.min(n, window) do submit() end
  uv.run()
  local seconds = now() - began
  check(sum, n * want)
  return n / seconds
end

---luv cannot pass tables, so they go as JSON both ways.
function run.table(n, window)
  local cjson, records = require "cjson", common.records()
  local function echo(id, text)
    local json = require "cjson"
    return id, json.encode(json.decode(text))
  end
  return echoRate(n, window, echo, function() return cjson.encode(records) end,
    function(text) return common.sumRecords(cjson.decode(text)) end, common.sumRecords(records))
end

local function blobRate(n, window, blob)
  return echoRate(n, window, function(id, s) return id, s end, blob, common.sumBlob,
    common.sumBlob(blob()))
end

function run.blob(n, window) return blobRate(n, window, common.always(common.blob())) end
function run.newBlobs(n, window) return blobRate(n, window, common.newBlobs()) end

function run.queuedBytes(n)
  warmUp()
  local work = uv.new_work(add, function() end)
  occupyWorkers(1500)
  local before = common.bytes("VmRSS")
  for i = 1, n do work:queue(i, i, i) end
  local bytes = common.bytes("VmRSS") - before
  uv.run()
  return bytes / n
end

---The data goes as JSON with each batch, since a task cannot choose its worker. It is decoded once.
require("spec.bench.jobs").offer(run, "", now, function(name, data, batches, addSums)
  local cjson = require "cjson"
  local work = uv.new_work(function(job, text, batch)
    local json = require "cjson"
    package.loaded.data = package.loaded.data or json.decode(text)
    return json.encode(require("spec.bench.jobs")[job].work(package.loaded.data, batch, {}))
  end, function(sums) addSums(cjson.decode(sums)) end)
  local text = cjson.encode(data)
  for _, batch in ipairs(batches) do work:queue(name, text, batch) end
  uv.run()
end)

common.main(run)
