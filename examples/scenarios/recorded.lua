-- Replays a log. This one is synthetic: 200 requests with a rush in the middle.
return {
  name = "A recorded log",
  load = { csv = "recorded.csv" },
  pools = {
    { corePoolSize = 2, workQueue = { type = "array", capacity = 10 } },
    { corePoolSize = 2, maximumPoolSize = 6, workQueue = { type = "array", capacity = 10 } },
  },
}
