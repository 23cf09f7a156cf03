local process = require "spec.support.process"

-- Each calls `quit` from a place where the library has called the script back.
local CALLBACKS = {
  ["a rejection handler"] = [[
    local pool = Executors.newThreadPoolExecutor { corePoolSize = 1, workQueue = "synchronous",
      handler = function(task) task:exceptionally(print) quit() end }
    pool:execute(tasks.awaitShutdown)
    pool:execute(print)]],
  ["a task that a handler runs"] = [[
    local pool = Executors.newThreadPoolExecutor { corePoolSize = 1, workQueue = "synchronous",
      handler = function(task) task:exceptionally(print) task:run() end }
    pool:execute(tasks.awaitShutdown)
    pool:submit(quit)]],
  ["a task that the caller runs"] = [[
    local pool = Executors.newThreadPoolExecutor { corePoolSize = 1, workQueue = "synchronous",
      handler = "callerRuns" }
    pool:execute(tasks.awaitShutdown)
    pool:submit(quit)]],
  ["a handler inside a handler"] = [[
    local function full(handler)
      local made = Executors.newThreadPoolExecutor { corePoolSize = 1, workQueue = "synchronous",
        handler = handler }
      made:execute(tasks.awaitShutdown)
      return made
    end
    local second = full(quit)
    full(function(task) second:execute(task) end):submit(print):thenApply(print)]],
  ["a priority function"] = [[
    Executors.newFixedThreadPool(1, { workQueue = { type = "priority", priority = quit } })
      :submit(print)]],
  ["onComplete"] = [[
    pool:submit(tasks.nothing):onComplete(quit)
    Executors.run()]],
  ["a coroutine that await resumes"] = [[
    coroutine.wrap(function() quit(Executors.await(pool:submit(Executors.sleep, 0.001))) end)()
    Executors.run()]],
  ["the progress function of map"] = [[pool:map(math.abs, { 1, 2, 3 }, { progress = quit })]],
  ["the iterator of imap"] = [[for _ in pool:imap(math.abs, quit) do end]],
  ["the loop of imap"] = [[for _ in pool:imap(math.abs, ipairs { 1, 2, 3 }) do quit() end]],
  ["a codec"] = [[
    Executors.register("File", getmetatable(io.stdout), { encode = quit, decode = io.tmpfile })
    pool:submit(print, io.tmpfile())]],
  ["a thread local's supplier"] = [[Executors.newThreadLocal(quit):get()]],
  ["a simulation"] = [[
    Executors.simulate(function()
      local timers <close> = Executors.newScheduledThreadPool(1)
      timers:schedule(tasks.nothing, 3600)
      quit()
    end)]],
  ["a handler in a simulation"] = [[
    Executors.simulate(function()
      local inner = Executors.newThreadPoolExecutor { corePoolSize = 1, workQueue = "synchronous",
        handler = function(task) task:exceptionally(print) quit() end }
      inner:execute(Executors.sleep, 3600)
      inner:execute(print)
    end)]],
}

describe("os.exit(code, true) finishes the tasks and exits, from", function()
  for name, source in pairs(CALLBACKS) do
    it(name, function()
      local outcome = process.run([[
        local function quit() os.exit(3, true) end
        local pool <close> = Executors.newFixedThreadPool(2)
        pool:execute(function()
          tasks.awaitShutdown()
          io.stderr:write("finished")
        end)
      ]] .. source)
      assert.same({ 3, "finished" }, { outcome.status, outcome.err })
    end)
  end
end)
