-- What every contestant shares: the payloads, their checksums, and the command line.

local common = {}

function common.check(got, want)
  if got ~= want then error(("checksum: got %s, want %s"):format(got, want), 2) end
end

function common.records(count)
  local records = {}
  for i = 1, count or 1000 do
    records[i] = { id = i, name = "name" .. i, x = i + 0.5, y = i + 0.25 }
  end
  return records
end

function common.sumRecords(records)
  local sum = 0
  for i = 1, #records do
    local record = records[i]
    sum = sum + record.id + #record.name + record.x + record.y
  end
  return sum
end

function common.blob() return ("0123456789abcdef"):rep(65536) end
function common.always(value) return function() return value end end

---Each call makes a string that has never been sent.
function common.newBlobs()
  local rest, made = common.blob():sub(10), 0
  return function()
    made = made + 1
    return ("0%08d"):format(made) .. rest
  end
end

---The first cycle finalizes the handles, and the second frees them.
function common.collect()
  collectgarbage()
  collectgarbage()
end

function common.sumBlob(s) return #s + s:byte(1) + s:byte(#s // 2) + s:byte(-1) end

---A size from this process's status, such as "VmRSS" or its peak "VmHWM".
function common.bytes(field)
  local status <close> = assert(io.open("/proc/self/status"))
  return 1024 * tonumber(status:read("a"):match(field .. ":%s*(%d+)"))
end

function common.percentile(samples, fraction)
  table.sort(samples)
  return samples[math.max(1, math.ceil(#samples * fraction))]
end

---The lower rate of a workload of this script that two processes run at once. Each process times
---itself, so their start-up is left out.
function common.slowerOfTwo(workload)
  local command = ("%s %s %s"):format(arg[-1], arg[0], workload)
  local first <close>, second = assert(io.popen(command)), assert(io.popen(command))
  local _ <close> = second
  return math.min(first:read("n"), second:read("n"))
end

---Runs the workload that the command line names, with its numbers, and prints what it returns.
function common.main(workloads)
  local numbers = {}
  for i = 2, #arg do numbers[i - 1] = assert(tonumber(arg[i]), "arguments must be numbers") end
  local workload = assert(workloads[arg[1]], "no such workload")
  print(workload(table.unpack(numbers)))
end

return common
