-- A shop whose browsers give up after half a second and try again. One burst is enough to start a
-- retry storm, which goes on long after the burst has ended.

local function lognormal(mean)
  return { distribution = "lognormal", mean = mean, stddev = mean / 2 }
end

return {
  name = "A retry storm",
  duration = 60,
  load = {
    classes = {
      {
        name = "checkout", rate = 20, service = lognormal(0.05), priority = 1,
        target = { latency = { p99 = 0.25 } },
      },
      {
        name = "browse", rate = 250, service = lognormal(0.02), priority = 2,
        bursts = { every = 25, length = 2, rate = 700 },
        client = { timeout = 0.5, attempts = 3, delay = 0.1, jitter = 0.5 },
        target = { latency = { p50 = 0.05 }, rejected = 0.05, timedOut = 0.01 },
      },
    },
  },
  pools = {
    { name = "one line", corePoolSize = 8 },
    { name = "by priority", corePoolSize = 8, workQueue = "priority" },
  },
  sweep = {
    corePoolSize = { from = 6, to = 16 },
    capacity = { 20, 50, 100, math.huge },
    pool = { workQueue = "priority", handler = "abort" },
    vary = { ["load.classes.browse.client.cancel"] = { false, true } },
  },
}
