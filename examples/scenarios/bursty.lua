-- A service that calls a database: 100 requests a second, and 600 for 3 s in every 20.
return {
  name = "Bursty traffic",
  duration = 70,
  seed = 1,
  load = {
    rate = 100,
    bursts = { every = 20, length = 3, rate = 600 },
    service = { distribution = "lognormal", mean = 0.025, stddev = 0.015 },
  },
  pools = {
    { name = "unbounded", corePoolSize = 6, maximumPoolSize = 32 },
    { name = "bounded", corePoolSize = 6, workQueue = { type = "array", capacity = 100 } },
    {
      name = "caller runs",
      corePoolSize = 6,
      workQueue = { type = "array", capacity = 100 },
      handler = "callerRuns",
    },
  },
  sweep = {
    corePoolSize = { from = 2, to = 8, step = 2 },
    maximumPoolSize = { from = 8, to = 32 },
    capacity = { 0, 5, 10, 20, 50, 100 },
    pool = { keepAliveTime = 5 },
    target = { wait = { p99 = 0.05 }, rejected = 0.001 },
  },
}
