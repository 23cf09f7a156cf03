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

---Such as "R", "S" or "Z" for a zombie; nil if there is no such process.
function proc.state(pid)
  local file <close> = io.open(("/proc/%d/stat"):format(pid))
  return file and (file:read("a") or ""):match(".*%) (%a)")
end

---Whether the process's main thread is blocked.
function proc.isAsleep(pid) return proc.state(pid) == "S" end

---An orphan may stay a zombie, where process 1 does not reap.
function proc.isAlive(pid) return (proc.state(pid) or "Z") ~= "Z" end

local function entries(path)
  local names = {}
  for name in require("lfs").dir(path) do names[#names + 1] = tonumber(name) end
  return names
end

function proc.descriptorCount() return #entries("/proc/self/fd") end

---The pids of this process's children, zombies too.
function proc.children()
  local own, children = tostring(proc.pid()), {}
  for _, pid in ipairs(entries("/proc")) do
    local file <close> = io.open(("/proc/%d/stat"):format(pid))
    local parent = file and (file:read("a") or ""):match(".*%) %a (%d+)")
    if parent == own then children[#children + 1] = pid end
  end
  return children
end

return proc
