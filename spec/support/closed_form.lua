-- The chance of rejection and the mean wait of M/M/c/K, from its birth and death chain.
return function(rate, mean, workers, capacity)
  local weight, total, queued = 1, 1, 0
  for n = 1, workers + capacity do
    weight = weight * rate * mean / math.min(n, workers)
    total, queued = total + weight, queued + math.max(n - workers, 0) * weight
  end
  return weight / total, queued / (rate * (total - weight))
end
