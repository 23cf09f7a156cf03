-- Six tasks share a pool of three, and each says which worker ran it.

local Executors = require "executors"

local pool <close> = Executors.newFixedThreadPool(3)

---@param id integer
---@return string worker
local function introduce(id)
  local name = Executors.currentThreadName()
  print(("task %d runs on %s"):format(id, name))
  return name
end

local futures = {}
for id = 1, 6 do futures[id] = pool:submit(introduce, id) end

local ran = {}
for _, name in ipairs(Executors.allOf(futures):get()) do ran[name] = true end
for n = 1, 3 do assert(ran["pool-1-thread-" .. n], "each worker should have run a task") end
print("submitted from " .. Executors.currentThreadName())
