-- The rows of `make bench`. A figure is { command, which of the numbers that it prints }. A row's
-- result is `ours`, or `ours` over `theirs`, and `least` or `most` is its goal.

local function script(name)
  return function(arguments, column)
    return { ("lua5.4 spec/bench/%s.lua %s"):format(name, arguments), column or 1 }
  end
end

local function needing(tool, figure)
  figure.needs = tool
  return figure
end

local ours, compute, latency = script "throughput", script "compute", script "latency"
local modules, commands = script "modules", script "commands"
local workflows, sharing = script "workflows", script "sharing"
local whole, luv = script "whole_jobs", script "with_luv"
local function lanes(arguments) return needing("lanes", script "with_lanes" (arguments)) end
local function pinned(figure) return { "taskset -c 0 " .. figure[1], figure[2] } end

---LUA55 is the folder of a Lua 5.5, for which `make bench` has built the module too.
local function onLua55(figure)
  local command = ("env LUA_CPATH='%s/lua55/?.so' %s/bin/lua"):format(os.getenv("BUILD"),
    os.getenv("LUA55"))
  return needing("Lua 5.5", { command .. figure[1]:match(" .*"), figure[2] })
end

local function program(name)
  return function(arguments, column)
    local folder = os.getenv("BUILD") or "build"
    return { ("%s/bench-%s %s"):format(folder, name, arguments), column or 1 }
  end
end

local engine, tbb = program "engine", program "tbb"

local function jdk(workload, column)
  return needing("java", { "java spec/bench/JdkBench.java " .. workload, column or 1 })
end

local TINY, LUV_TINY = ours "tiny 200000", luv "tiny 200000"
local ROUNDTRIP, TABLE, BLOB = ours "roundtrip 200000", ours "table 1000 8", ours "blob 2000 8"
local NEW_BLOBS, SLEEPING = ours "newBlobs 2000 8", ours "sleepingRoundtrip 20000"
local MEGABYTES = 1e-6

---The cost of the larger job as a multiple of the smaller's, which is a tenth of its size.
local function tenfold(name, label, small, large, most)
  return { name, "cost of 10x " .. label, ours = small, theirs = large, scale = 10, most = most }
end

-- Only the rows that a user would choose the library by have goals.
local rows = {}

local function add(list) table.move(list, 1, #list, #rows + 1, rows) end

local SECONDS, MAIN_SHARE = 2, 4

for _, case in ipairs { { "lookup", 100000, 5 }, { "lines", 200000 }, { "rows", 200000 } } do
  local job, count, mostShare = table.unpack(case)
  local function form(name, column, times)
    return whole(("%s%s %d"):format(job, name, count * (times or 1)), column)
  end
  add {
    { job, job .. ", to serial", ours = form "Pooled", theirs = form "Serial", least = 1.5 },
    { job, job .. ", to the tuned form", ours = form "Pooled", theirs = form "Tuned", least = 0.9 },
    { job, job .. ", main thread's % of the time", ours = form("Pooled", MAIN_SHARE),
      most = mostShare },
    { job, "time of 10x the " .. job, ours = form("Pooled", SECONDS, 10),
      theirs = form("Pooled", SECONDS), most = 12 },
  }
end
add { { "lines", "memory of 10x the lines", ours = whole "streamPeak 2000000",
  theirs = whole "streamPeak 200000", most = 1.1 } }

for _, job in ipairs(require("spec.bench.jobs").NAMES) do
  local function pooled(size, column) return whole(job .. "Pooled " .. size, column) end
  add {
    { job, job .. ", to serial", ours = pooled(10), theirs = whole(job .. "Serial 10") },
    { job, job .. ", to two processes", ours = pooled(10), theirs = whole(job .. "Processes 10"),
      least = 0.9 },
    { job, job .. ", to luv", ours = pooled(10), theirs = luv(job .. " 10"), least = 1 },
    { job, job .. ", to Lanes", ours = pooled(10), theirs = lanes(job .. " 10"), least = 1 },
    { job, job .. ", main thread's % of the time", ours = pooled(10, MAIN_SHARE), most = 5 },
    { job, "time of 10x the " .. job, ours = pooled(10, SECONDS), theirs = pooled(1, SECONDS),
      most = 12 },
  }
end

add {
  { "tiny", "tiny, to the floor of a handle", ours = TINY, theirs = ours "floor 200000" },
  { "tiny", "tiny, to luv", ours = TINY, theirs = LUV_TINY, least = 1 },
  { "tiny", "tiny, to Lanes", ours = TINY, theirs = lanes "tiny 200000", least = 1 },
  { "tiny", "tiny, to the JDK", ours = TINY, theirs = jdk "tiny" },
  { "closures", "new closures of 300 lines, time to a known",
    ours = ours "newClosures 200000 300 0", theirs = ours "knownClosure 200000 300 0" },
  { "closures", "the same, with the closures made ahead",
    ours = ours "newClosures 200000 300 200000",
    theirs = ours "knownClosure 200000 300 200000" },
  { "roundtrip", "roundtrip, to luv", ours = ROUNDTRIP, theirs = luv "roundtrip 20000", least = 1 },
  { "roundtrip", "roundtrip, to Lanes", ours = ROUNDTRIP, theirs = lanes "roundtrip 20000",
    least = 1 },
  { "roundtrip", "roundtrip, to the JDK", ours = ROUNDTRIP, theirs = jdk "roundtrip" },
  { "roundtrip", "roundtrip with no spinning, to luv", ours = SLEEPING,
    theirs = luv "roundtrip 20000" },
  { "roundtrip", "roundtrip with no spinning, to the JDK", ours = SLEEPING,
    theirs = jdk "roundtrip" },
  { "pinned", "roundtrip on one core, to luv", ours = pinned(ours "roundtrip 50000"),
    theirs = pinned(luv "roundtrip 50000") },
  { "table", "table, to luv with cjson", ours = TABLE, theirs = luv "table 300 8", least = 1 },
  { "table", "table, to Lanes", ours = TABLE, theirs = lanes "table 200 8", least = 1 },
  { "blob", "blob, to luv", ours = BLOB, theirs = luv "blob 2000 8", least = 1 },
  { "blob", "new blobs, to luv", ours = NEW_BLOBS, theirs = luv "newBlobs 2000 8" },
  { "blob", "blob on Lua 5.5, to 5.4", ours = onLua55(BLOB), theirs = BLOB },
  { "blob", "new blobs on Lua 5.5, to 5.4", ours = onLua55(NEW_BLOBS), theirs = NEW_BLOBS },
  { "blob", "blob, to Lanes", ours = BLOB, theirs = lanes "blob 1000 8", least = 1 },
  { "blob", "blob, peak MB", ours = ours("blob 2000 8", 2), scale = MEGABYTES },
  { "blob", "new blobs, peak MB", ours = ours("newBlobs 2000 8", 2), scale = MEGABYTES },
  { "frozen", "tasks reading a frozen table, time to empty", ours = sharing "frozenTasks 200000",
    theirs = sharing "emptyTasks 200000" },
  { "frozen", "peak with 50 MB frozen, 8 workers to 1", ours = sharing "peak 8 240000",
    theirs = sharing "peak 1 240000" },
  { "frozen", "random look-ups, time to a plain table", ours = sharing "frozenLookUps 2000000",
    theirs = sharing "plainLookUps 2000000" },
  { "frozen", "cost of freezing 10x the records", ours = sharing("peak 1 240000", 2),
    theirs = sharing("peak 1 24000", 2) },
  { "cpu", "cpu, to two processes", ours = compute "fibPooled 64",
    theirs = compute "fibProcesses 64", least = 0.95 },
  { "trees", "trees of depth 14, to the interpreter", ours = compute "treesPooled 14",
    theirs = compute "treesSerial 14" },
  { "trees", "trees of depth 16, to the interpreter", ours = compute "treesPooled 16",
    theirs = compute "treesSerial 16" },
  { "forks", "forks, to the JDK", ours = ours "forks 30", theirs = jdk "forkjoin" },
  { "forks", "forks of fib(30), peak MB", ours = ours("forks 30", 2), scale = MEGABYTES },
  { "split", "fib(30) split at every node, time to serial", ours = compute "fib30Split",
    theirs = compute "fib30Serial" },
  { "queens", "12 queens forked for 3 rows, to serial", ours = compute "queensPooled",
    theirs = compute "queensSerial" },
  { "queens", "12 queens split at every node, to serial", ours = compute "queensSplit 2",
    theirs = compute "queensSerial" },
  { "queens", "the same, to one worker", ours = compute "queensSplit 2",
    theirs = compute "queensSplit 1" },
  { "queens", "the same with lists for boards, to serial", ours = compute "listQueensSplit",
    theirs = compute "listQueensSerial" },
  -- Lanes 3.17 seldom gets through many more without a crash or a hang.
  { "startup", "start, one task, close, to Lanes", ours = ours "startup 30",
    theirs = lanes "startup 30" },
  { "map", "map, items each second", ours = ours "map 1000000" },
  { "commands", "os.execute on 8 workers, to xargs", ours = commands "execute 1000",
    theirs = commands "xargs 1000", least = 0.9 },
  { "commands", "io.popen and read, to xargs", ours = commands "popen 1000",
    theirs = commands "xargs 1000" },
  { "bytes", "bytes for a queued task", ours = ours("queued 200000", 2), most = 250 },
  { "bytes", "bytes for a queued task, in luv", ours = luv "queuedBytes 200000" },
  tenfold("flat", "the tasks", TINY, ours "tiny 2000000", 12),
  tenfold("flat", "the queue depth", ours "queued 200000", ours "queued 2000000", 12),
  { "flat", "cost of 10x the payload", ours = TABLE, theirs = ours "table 100 8 10000", most = 12 },
  { "list", "cost of 10x a linked list", ours = ours "list 100000", theirs = ours "list 1000000" },
  tenfold("timers", "the timers", ours "timers 100000", ours "timers 1000000"),
  tenfold("classes", "the registered classes", ours "classes 5000", ours "classes 50000"),
  { "keys", "tasks over 1,000 keys, to tiny", ours = workflows "keyed 200000 1000", theirs = TINY },
  { "keys", "bytes left for each of a million keys",
    ours = workflows "keyBytes 1000000" },
  tenfold("held", "the held tasks", workflows "held 50000", workflows "held 500000"),
  tenfold("graph", "the graph's nodes", workflows "graph 20000", workflows "graph 200000"),
  { "engine", "a frame's parallel-for, us, to oneTBB", ours = engine "frames 60",
    theirs = tbb "frames 60", most = 1.1 },
  { "engine", "the same, to one thread", ours = engine "frames 60",
    theirs = engine("frames 60", 2) },
  { "engine", "empty C tasks, to oneTBB", ours = engine "empty 100000", theirs = tbb "empty 100000",
    least = 1 },
  { "engine", "the same in bursts of 10,000", ours = engine "empty 10000",
    theirs = tbb "empty 10000", least = 1 },
  { "engine", "a graph of 10,000 nodes, to oneTBB", ours = engine "graph 10000",
    theirs = tbb "graph 10000", least = 1 },
  { "engine", "changing 2,000 priorities, ms", ours = engine "priorities 2000" },
  { "workers", "32 workers, to two", ours = ours "tiny 200000 32", theirs = TINY },
  { "metrics", "tiny with metrics, to without", ours = ours "metrics 200000", theirs = TINY },
  { "modules", "first submit with many modules, ms", ours = modules "first" },
  { "modules", "loading this library after them, ms", ours = modules "opening" },
  { "modules", "later submits with them, to without", ours = modules "later 200000 1",
    theirs = modules "later 200000 0" },
  { "settings", "round trip that names dkjson, us", ours = modules "dkjson 50000" },
  { "settings", "round trip that names pl.tablex, us", ours = modules "tablex 50000" },
  { "settings", "round trip of dkjson.encode itself, us", ours = modules "encode 20000" },
  { "settings", "the same with socket.http and a setting", ours = modules "setting 20000" },
  { "settings", "chunks naming 1,000 tables, to one table", ours = modules "chunks 50000 1000",
    theirs = modules "chunks 50000 1" },
  { "busted", "tasks in a busted spec, to outside", theirs = script "under_busted" "",
    ours = { "lua5.4 spec/support/run.lua spec/bench/under_busted.lua", 1 } },
  { "lateness", "1 ms rate, p50 us late, to the JDK", ours = latency "lateness 2000",
    theirs = jdk "lateness" },
  { "lateness", "1 ms rate, p99 us late, to the JDK", ours = latency("lateness 2000", 2),
    theirs = jdk("lateness", 2) },
  { "interrupt", "stopping a loop, median us", ours = latency "interrupt 300", most = 1000 },
  { "frames", "a task a frame, % of a core", ours = latency "frames 90", most = 1 },
  { "frames", "the same with the frames' own sleeps", ours = latency("frames 90", 2) },
  { "idle", "an idle pool, % of a core", ours = latency "idle 1", most = 0.01 },
  { "poll", "poll(0.001), callbacks begun late", ours = latency "pollBudget 10000 20", most = 1 },
  { "poll", "poll(0.001), median us", ours = latency("pollBudget 10000 20", 2) },
  { "poll", "100,000 empty polls, system calls", ours = latency "pollCalls 100000" },
}

return rows
