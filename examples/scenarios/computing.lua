-- Tasks that compute gain nothing from more workers than cores, but do from a better order.
return {
  name = "Computing on two cores",
  duration = 60,
  load = { rate = 170, service = { distribution = "exponential", mean = 0.01 }, cores = 2 },
  pools = {
    { name = "two", corePoolSize = 2 },
    { name = "sixteen", corePoolSize = 16 },
    {
      name = "shortest first",
      corePoolSize = 2,
      workQueue = { type = "priority", priority = function(service) return service end },
    },
  },
}
