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
local workflows = script "workflows"
local luv = script "with_luv"
local function lanes(arguments) return needing("lanes", script "with_lanes" (arguments)) end
local function pinned(figure) return { "taskset -c 0 " .. figure[1], figure[2] } end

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
local MEGABYTES = 1e-6

---The cost of the larger job as a multiple of the smaller's, which is a tenth of its size.
local function tenfold(name, label, small, large, most)
  return { name, "cost of 10x " .. label, ours = small, theirs = large, scale = 10, most = most }
end

return {
  { "tiny", "tiny, to luv", ours = TINY, theirs = LUV_TINY, least = 4 },
  { "tiny", "tiny, to Lanes", ours = TINY, theirs = lanes "tiny 200000" },
  { "tiny", "tiny, to the JDK", ours = TINY, theirs = jdk "tiny" },
  { "closures", "new closures, to luv's tiny", ours = ours "closures 200000", theirs = LUV_TINY,
    least = 1.5 },
  { "roundtrip", "roundtrip, to luv", ours = ROUNDTRIP, theirs = luv "roundtrip 20000",
    least = 40 },
  { "roundtrip", "roundtrip, to Lanes", ours = ROUNDTRIP, theirs = lanes "roundtrip 20000" },
  { "pinned", "roundtrip on one core, to luv", ours = pinned(ours "roundtrip 50000"),
    theirs = pinned(luv "roundtrip 50000"), least = 1 },
  { "table", "table, to luv with cjson", ours = TABLE, theirs = luv "table 300 8", least = 4 },
  { "table", "table, to Lanes", ours = TABLE, theirs = lanes "table 200 8", least = 6 },
  { "blob", "blob, to luv", ours = BLOB, theirs = luv "blob 2000 8", least = 1.2 },
  { "blob", "blob, to Lanes", ours = BLOB, theirs = lanes "blob 1000 8" },
  { "blob", "blob, peak MB", ours = ours("blob 2000 8", 2), scale = MEGABYTES, most = 100 },
  { "cpu", "cpu, to two processes", ours = compute "fibPooled 64",
    theirs = compute "fibProcesses 64", least = 0.95 },
  { "trees", "trees of depth 14, to the interpreter", ours = compute "treesPooled 14",
    theirs = compute "treesSerial 14", least = 1.3 },
  { "trees", "trees of depth 16, to the interpreter", ours = compute "treesPooled 16",
    theirs = compute "treesSerial 16", least = 1.3 },
  { "forks", "forks, to luv's tiny", ours = ours "forks 30", theirs = LUV_TINY, least = 3 },
  { "forks", "forks, to the JDK", ours = ours "forks 30", theirs = jdk "forkjoin" },
  { "forks", "forks of fib(30), peak MB", ours = ours("forks 30", 2), scale = MEGABYTES,
    most = 50 },
  { "queens", "12 queens, to serial", ours = compute "queensPooled",
    theirs = compute "queensSerial" },
  -- Lanes 3.17 seldom gets through many more without a crash or a hang.
  { "startup", "start, one task, close, to Lanes", ours = ours "startup 30",
    theirs = lanes "startup 30", least = 2 },
  { "map", "map, to luv's tiny", ours = ours "map 1000000", theirs = LUV_TINY, least = 20 },
  { "commands", "os.execute on 8 workers, to xargs", ours = commands "execute 1000",
    theirs = commands "xargs 1000", least = 0.9 },
  { "commands", "io.popen and read, to xargs", ours = commands "popen 1000",
    theirs = commands "xargs 1000" },
  { "bytes", "bytes for a queued task", ours = ours("queued 200000", 2), most = 250 },
  { "bytes", "bytes for a queued task, in luv", ours = luv "queuedBytes 200000" },
  tenfold("flat", "the tasks", TINY, ours "tiny 2000000", 12),
  tenfold("flat", "the queue depth", ours "queued 200000", ours "queued 2000000", 12),
  { "flat", "cost of 10x the payload", ours = TABLE, theirs = ours "table 100 8 10000", most = 12 },
  { "list", "cost of 10x a linked list", ours = ours "list 100000", theirs = ours "list 1000000",
    most = 12 },
  tenfold("timers", "the timers", ours "timers 100000", ours "timers 1000000", 15),
  tenfold("classes", "the registered classes", ours "classes 5000", ours "classes 50000", 15),
  { "keys", "tasks over 1,000 keys, to tiny", ours = workflows "keyed 200000 1000", theirs = TINY,
    least = 0.5 },
  { "keys", "bytes left for each of a million keys",
    ours = workflows "keyBytes 1000000", most = 1 },
  tenfold("held", "the held tasks", workflows "held 50000", workflows "held 500000", 12),
  tenfold("graph", "the graph's nodes", workflows "graph 20000", workflows "graph 200000", 12),
  { "engine", "a frame's parallel-for, us, to oneTBB", ours = engine "frames 60",
    theirs = tbb "frames 60", most = 1.1 },
  { "engine", "the same, to one thread", ours = engine "frames 60",
    theirs = engine("frames 60", 2) },
  { "engine", "empty C tasks, to oneTBB", ours = engine "empty 100000", theirs = tbb "empty 100000",
    least = 1 },
  { "engine", "the same in bursts of 10,000", ours = engine "empty 10000",
    theirs = tbb "empty 10000" },
  { "engine", "a graph of 10,000 nodes, to oneTBB", ours = engine "graph 10000",
    theirs = tbb "graph 10000", least = 1 },
  { "engine", "changing 2,000 priorities, ms", ours = engine "priorities 2000", most = 0.5 },
  { "workers", "32 workers, to two", ours = ours "tiny 200000 32", theirs = TINY, least = 0.5 },
  { "metrics", "tiny with metrics, to without", ours = ours "metrics 200000", theirs = TINY,
    least = 0.85 },
  { "modules", "first submit with many modules, ms", ours = modules "first", most = 20 },
  { "modules", "loading this library after them, ms", ours = modules "opening" },
  { "modules", "later submits with them, to without", ours = modules "later 200000 1",
    theirs = modules "later 200000 0", least = 0.95 },
  { "busted", "tasks in a busted spec, to outside", theirs = script "under_busted" "", least = 0.5,
    ours = { "lua5.4 spec/support/run.lua spec/bench/under_busted.lua", 1 } },
  { "lateness", "1 ms rate, p50 us late, to the JDK", ours = latency "lateness 2000",
    theirs = jdk "lateness", most = 1 },
  { "lateness", "1 ms rate, p99 us late, to the JDK", ours = latency("lateness 2000", 2),
    theirs = jdk("lateness", 2), most = 1 },
  { "interrupt", "stopping a loop, median us", ours = latency "interrupt 300", most = 1000 },
  { "frames", "a task a frame, % of a core", ours = latency "frames 90", most = 1 },
  { "frames", "the same with the frames' own sleeps", ours = latency("frames 90", 2) },
  { "idle", "an idle pool, % of a core", ours = latency "idle 1", most = 0.01 },
  { "poll", "poll(0.001), callbacks begun late", ours = latency "pollBudget 10000 20", most = 1 },
  { "poll", "poll(0.001), median us", ours = latency("pollBudget 10000 20", 2) },
  { "poll", "100,000 empty polls, system calls", ours = latency "pollCalls 100000", most = 0 },
}
