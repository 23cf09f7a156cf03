-- What loaded modules cost a submit.

local common = require "spec.bench.common"

local LIBRARIES = {
  "socket", "socket.http", "socket.url", "mime", "pl.List", "pl.Map", "pl.Set", "pl.Date",
  "pl.class", "pl.pretty", "pl.stringx", "pl.tablex", "pl.xml", "pl.func", "pl.dir", "pl.lexer",
  "dkjson", "cjson", "lyaml", "lpeg", "re", "luassert", "cqueues", "cqueues.socket",
  "openssl.digest", "openssl.x509", "luasql.sqlite3", "lxp", "lxp.lom", "argparse",
}

---A module of tables small enough for the index to enter, which is its worst case.
local function makeData()
  local data, limit = {}, collectgarbage("count") + 50 * 1024
  while collectgarbage("count") < limit do
    data["table" .. #data + 1] = common.records(1000)
    data[#data + 1] = true
  end
  return data
end

local function loadModules()
  for _, name in ipairs(LIBRARIES) do require(name) end
  package.loaded.data = makeData() -- stored by hand, so it is indexed only when it has to be
  collectgarbage()
end

local function task(point) return math.abs(point.x) end

local run = {}

---Milliseconds for the first submit; the pool is made first, so the submit does all the indexing.
function run.first()
  local Executors = require "executors"
  local pool <close> = Executors.newFixedThreadPool(2)
  loadModules()
  local began = Executors.now()
  local future = pool:submit(task, { x = -1 })
  local seconds = Executors.now() - began
  common.check(future:get(), 1)
  return 1000 * seconds
end

---Milliseconds for loading this library after all the others, which it indexes then.
function run.opening()
  loadModules()
  local began = os.clock()
  require "executors"
  return 1000 * (os.clock() - began)
end

---Submits to held workers. Without the modules,
---the same data is in a local, so that the collector has as much to do.
function run.later(n, withModules)
  local Executors = require "executors"
  local data = withModules == 0 and makeData() or {}
  if withModules == 1 then loadModules() end
  collectgarbage()
  local pool <close> = require "spec.bench.pools".fixed()
  pool:submit(task, { x = 0 }):get()
  local gate, futures, sum = require "spec.bench.pools".hold(pool), {}, 0
  local began = Executors.now()
  for i = 1, n do futures[i] = pool:submit(task, { x = -i }) end
  local seconds = Executors.now() - began
  gate:countDown()
  for i = 1, n do sum = sum + futures[i]:get() end
  common.check(sum, n * (n + 1) // 2)
  return n / seconds, #data
end

---Microseconds for each of `n` round trips of the task that `makeTask` returns.
local function microsecondsEach(n, makeTask)
  local Executors = require "executors"
  local pool <close>, fn = require "spec.bench.pools".fixed(), makeTask()
  pool:submit(fn, 0):get()
  local began = Executors.now()
  for i = 1, n do common.check(tonumber(pool:submit(fn, i):get()), i) end
  return 1e6 * (Executors.now() - began) / n
end

local function naming(name)
  local module = require(name)
  return function(x) return module and x end
end

function run.dkjson(n) return microsecondsEach(n, function() return naming "dkjson" end) end
function run.tablex(n) return microsecondsEach(n, function() return naming "pl.tablex" end) end

function run.encode(n)
  return microsecondsEach(n, function() return require "dkjson".encode end)
end

function run.setting(n)
  return microsecondsEach(n, function()
    require "socket.http".TIMEOUT = 3
    return naming "socket.http"
  end)
end

---Items each second of a map, one to a chunk, whose function names a module of that many tables.
function run.chunks(n, tables)
  local Executors = require "executors"
  package.preload.wide = function() return common.records(tables) end
  local pool <close>, fn, items = require "spec.bench.pools".fixed(), naming "wide", {}
  for i = 1, n do items[i] = i end
  local began = Executors.now()
  common.check(pool:map(fn, items, { chunkSize = 1 })[n], n)
  return n / (Executors.now() - began)
end

common.main(run)
