-- The calls of copas that executors.copas uses, over LuaSocket's select.

local socket = require "socket"

local copas, ready, readers = {}, {}, {}

function copas.wakeup(thread) ready[#ready + 1] = thread end

function copas.addthread(fn) copas.wakeup(coroutine.create(fn)) end

function copas.pauseforever() coroutine.yield() end

function copas.receive(source)
  while select(2, source:receive()) == "timeout" do
    readers[source] = coroutine.running()
    coroutine.yield()
  end
end

function copas.loop()
  while ready[1] or next(readers) do
    while ready[1] do assert(coroutine.resume(table.remove(ready, 1))) end
    local sources = {}
    for source in pairs(readers) do sources[#sources + 1] = source end
    for _, source in ipairs(sources[1] and socket.select(sources) or {}) do
      copas.wakeup(readers[source])
      readers[source] = nil
    end
  end
end

return copas
