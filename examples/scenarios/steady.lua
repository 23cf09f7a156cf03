-- 200 tasks a second of 20 ms each keep four workers busy on average. Is four enough?
return {
  name = "Steady traffic",
  duration = 60,
  seed = 1,
  load = { rate = 200, service = { distribution = "exponential", mean = 0.02 } },
  pools = {
    { name = "four", corePoolSize = 4, workQueue = { type = "array", capacity = 50 } },
    { name = "five", corePoolSize = 5, workQueue = { type = "array", capacity = 50 } },
    { name = "six", corePoolSize = 6, workQueue = { type = "array", capacity = 50 } },
  },
}
