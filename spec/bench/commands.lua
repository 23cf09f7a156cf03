-- Short shell commands on 8 workers, and the same through xargs.

local common = require "spec.bench.common"
local pools = require "spec.bench.pools"
local Executors = require "executors"

local WORKERS = 8

local function rateOf(count, job)
  local began = Executors.now()
  job()
  return count / (Executors.now() - began)
end

local function pooled(count, task, command)
  local pool <close> = pools.fixed(WORKERS)
  return rateOf(count, function()
    local futures = {}
    for i = 1, count do futures[i] = pool:submit(task, command .. i) end
    for i = 1, count do assert(futures[i]:get()) end
  end)
end

local function output(command)
  local pipe <close> = assert(io.popen(command))
  return pipe:read("n")
end

local run = {}

function run.execute(count) return pooled(count, os.execute, "/bin/true ") end
function run.popen(count) return pooled(count, output, "/bin/echo ") end

---Like os.execute, it gives each command to a shell.
function run.xargs(count)
  return rateOf(count, function()
    local pipe = assert(io.popen(("xargs -P%d -d'\\n' -n1 /bin/sh -c"):format(WORKERS), "w"))
    for i = 1, count do pipe:write("/bin/true ", i, "\n") end
    assert(pipe:close())
  end)
end

common.main(run)
