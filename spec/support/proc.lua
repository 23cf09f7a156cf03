-- What Linux reports about processes.

local proc = {}

local function read(path)
  local file <close> = assert(io.open(path))
  return file:read("a")
end

function proc.pid() return tonumber(read("/proc/self/stat"):match("^%d+")) end

---A number from this process's status: "Threads", or "VmRSS" or "VmHWM" (its peak) in KiB.
function proc.status(field)
  return tonumber(read("/proc/self/status"):match(field .. ":%s*(%d+)"))
end

function proc.threadName() return read("/proc/thread-self/comm"):match("[^\n]*") end

---Whether the process's main thread is blocked.
function proc.isAsleep(pid) return read(("/proc/%d/stat"):format(pid)):match(".*%) (%a)") == "S" end

return proc
