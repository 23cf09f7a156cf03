local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local MIB = 1 << 20

local function worker(threadFactory) return pools.single { threadFactory = threadFactory } end

local function expectUsable(pool)
  assert.equal(2, pool:submit(tasks.double, 1):get())
end

---How many tasks, this one included, have run in the worker's present state.
local function age()
  rawset(_G, "age", (rawget(_G, "age") or 0) + 1)
  return rawget(_G, "age")
end

describe("memoryLimit", function()
  for name, greedy in pairs {
    ["many small tables"] = function()
      local list = {}
      while #list < 2 do list = { list } end
    end,
    ["one growing table"] = function()
      local list = {}
      while #list < math.huge do list[#list + 1] = true end
    end,
    ["one huge string"] = function() return #("x"):rep(64 * MIB) end,
    ["a hoard in a global"] = function()
      while true do rawset(_G, "hoard", { rawget(_G, "hoard") }) end
    end,
  } do
    it("fails a task that allocates " .. name .. ", and that task alone", function()
      local pool = worker { memoryLimit = 2 * MIB }
      for _ = 1, 2 do
        local failing = pool:submit(greedy)
        local successor = pool:submit(function() return #("x"):rep(MIB // 4) end)
        expect.fails("memoryLimit", failing)
        assert.equal(MIB // 4, successor:get())
      end
    end)
  end

  local function hoard()
    while true do rawset(_G, "hoard", { rawget(_G, "hoard") }) end
  end

  for name, passOn in pairs {
    ["as text"] = function(greedy) assert(coroutine.resume(coroutine.create(greedy))) end,
    ["as another error"] = function(greedy) error(pcall(greedy)) end,
    ["as a result"] = function(greedy) return pcall(greedy) end,
    ["not at all"] = function(greedy) pcall(greedy) end,
  } do
    for _, factory in ipairs { "fixed", "stealing" } do
      it(("replaces a %s pool's state when the error is passed on %s"):format(factory, name),
        function()
          local pool = pools[factory](1, { threadFactory = { memoryLimit = 2 * MIB } })
          for _, greedy in ipairs { hoard, function() return ("x"):rep(64 * MIB) end } do
            pool:submit(age):get()
            pool:submit(passOn, greedy):wait()
            assert.equal(1, pool:submit(age):get())
          end
        end)
    end
  end

  it("keeps a state that a collection has kept under the limit", function()
    local pool = worker { memoryLimit = MIB }
    pool:submit(function()
      collectgarbage("stop")
      for i = 1, 30000 do local _ = i % 100 == 0 and { table.unpack({}, 1, 4000) } or {} end
      return age()
    end):get()
    assert.equal(2, pool:submit(age):get())
  end)

  it("fails a task whose arguments do not fit", function()
    local pool = worker { memoryLimit = MIB }
    expect.fails("memoryLimit", pool:submit(string.len, ("x"):rep(4 * MIB)))
    expectUsable(pool)
  end)

  it("does not count garbage", function()
    local churn = worker { memoryLimit = MIB }:submit(function()
      local total = 0
      for i = 1, 50000 do total = total + #{ i, tostring(i), {} } end
      return total
    end)
    assert.equal(150000, churn:get())
  end)

  it("does not count the handles that a task has dropped", function()
    local pool = pools.stealing(1, { threadFactory = { memoryLimit = 8 * MIB } })
    local churn = pool:submit(function()
      local kept = {}
      for i = 1, 2048 do kept[i] = ("x"):rep(1000) .. i end
      for i = 1, 200000 do Executors.fork(math.abs, i):get() end
      return #kept
    end)
    assert.equal(2048, churn:get())
  end)

  it("leaves room to work at its smallest", function()
    expectUsable(worker { memoryLimit = 256 << 10 })
  end)

  it("is for each worker", function()
    local pool = pools.fixed(3, { threadFactory = { memoryLimit = 4 * MIB } })
    local together = Executors.newCountDownLatch(3)
    local function hold(text)
      tasks.meet(together)
      return #text
    end
    local text = ("x"):rep(2 * MIB)
    local futures = { pool:submit(hold, text), pool:submit(hold, text), pool:submit(hold, text) }
    assert.same({ 2 * MIB, 2 * MIB, 2 * MIB }, Executors.allOf(futures):get())
  end)
end)

describe("libs", function()
  local function opened()
    local names = {}
    for _, name in ipairs {
      "coroutine", "debug", "io", "math", "os", "package", "string", "table", "utf8",
    } do
      if _G[name] then names[#names + 1] = name end
    end
    return names
  end

  it("opens every standard library by default", function()
    assert.equal(9, #worker {}:submit(opened):get())
  end)

  it("opens only the base library and those named", function()
    assert.same({ "math", "string" }, worker { libs = { "string", "math" } }:submit(opened):get())
    assert.same({}, worker { libs = {} }:submit(opened):get())
  end)

  it("does not let a closed library in as an upvalue", function()
    local open = io.open
    expect.fails("transfer", worker { libs = { "string" } }:submit(function() return open end))
  end)

  it("leaves this library, its objects and interrupts working #realtime #threads", function()
    local pool, started = worker { name = "bare", libs = {} }, Executors.newCountDownLatch(1)
    local looping = pool:submit(function()
      started:countDown()
      while true do pcall(function() return {} end) end
    end)
    started:await()
    looping:cancel(true)
    assert.equal("bare-1", pool:submit(function() return Executors.currentThreadName() end):get())
  end)
end)

describe("maxTasks", function()
  it("gives the worker a fresh state after so many tasks, with init and finalize", function()
    local inits, finalizes = Executors.newAtomic(), Executors.newAtomic()
    local pool = worker {
      maxTasks = 3,
      init = function() inits:add(1) end,
      finalize = function() finalizes:add(1) end,
    }
    local futures = {}
    for i = 1, 7 do futures[i] = pool:submit(age) end
    pool:close()
    assert.same({ 1, 2, 3, 1, 2, 3, 1 }, Executors.allOf(futures):get())
    assert.same({ 3, 3 }, { inits:get(), finalizes:get() })
  end)

  it("keeps a state for as long as a task is parked in it", function()
    local function chain(n) return n == 0 and 0 or 1 + Executors.fork(chain, n - 1):get() end
    local pool = pools.stealing(1, { threadFactory = { maxTasks = 2 } })
    assert.equal(20, pool:submit(chain, 20):get())
  end)
end)

describe("reload", function()
  it("gives an idle worker a fresh state before its next task", function()
    local pool = pools.single()
    assert.same({ 1, 2 }, { pool:submit(age):get(), pool:submit(age):get() })
    pool:reload()
    assert.same({ 1, 2 }, { pool:submit(age):get(), pool:submit(age):get() })
  end)

  it("lets a running task finish in its old state", function()
    local pool, gate = pools.single(), Executors.newCountDownLatch(1)
    local running = pools.start(pool, function(started)
      age()
      tasks.hold(started, gate)
      return age()
    end)
    local queued = pool:submit(age)
    pool:reload()
    gate:countDown()
    assert.same({ 2, 1 }, { running:get(), queued:get() })
  end)

  it("loads changed modules anew", function()
    local file <close> = process.tempFile("return 'old'")
    local path = file.path
    local pool = worker { init = function() package.path = package.path .. ";" .. path end }
    local function version() return (require "changing") end
    assert.equal("old", pool:submit(version):get())
    file:write("return 'new'")
    assert.equal("old", pool:submit(version):get())
    pool:reload()
    assert.equal("new", pool:submit(version):get())
  end)

  for _, kind in ipairs(pools.kinds) do
    it("reaches every worker of a " .. kind[1] .. " pool", function()
      local pool = kind[2]()
      for _ = 1, 2 do
        local together = Executors.newCountDownLatch(2)
        local function meetAndAge() return tasks.meet(together) and age() end
        assert.same({ 1, 1 }, Executors.allOf(pool:invokeAll { meetAndAge, meetAndAge }):get())
        pool:reload()
      end
    end)

    it("loses no task of a " .. kind[1] .. " pool", function()
      local pool, count = kind[2](), Executors.newAtomic()
      for i = 1, 200 do
        pool:execute(tasks.increment, count)
        if i % 10 == 0 then pool:reload() end
      end
      pool:close()
      assert.equal(200, count:get())
    end)
  end
end)

describe("a stack overflow", function()
  local function inLua() return 1 + inLua() end
  local function throughGsub() return (("x"):gsub(".", throughGsub)) end
  local function throughCoroutines() return coroutine.wrap(throughCoroutines)() end

  for name, recurse in pairs {
    ["in Lua"] = inLua, ["through gsub"] = throughGsub, ["through coroutines"] = throughCoroutines,
  } do
    it(name .. " fails the task alone", function()
      local pool = pools.single()
      expect.contains(expect.fails("failed", pool:submit(recurse)).message, "overflow")
      expectUsable(pool)
    end)
  end

  -- Sanitizers take a large part of a small stack for themselves.
  it("is caught whatever the stackSize, since one too small is rounded up #stock", function()
    for _, stackSize in ipairs { 1, 4 * MIB } do
      local future = worker { stackSize = stackSize }:submit(throughGsub)
      expect.contains(expect.fails("failed", future).message, "overflow")
    end
  end)

  it("through coroutines that close one another fails the task alone", function()
    local future = worker {}:submit(function()
      local previous
      for _ = 1, 30000 do
        local inner = previous
        previous = coroutine.create(function()
          local function closeInner() if inner then error(select(2, coroutine.close(inner))) end end
          local _ <close> = setmetatable({}, { __close = closeInner })
          coroutine.yield()
        end)
        coroutine.resume(previous)
      end
      error(select(2, coroutine.close(previous)), 0)
    end)
    expect.contains(expect.fails("failed", future).message, "overflow")
  end)

  it("through tasks that run in place says so", function()
    local function endless()
      return coroutine.wrap(function() return Executors.fork(endless):get() end)()
    end
    expect.contains(expect.fails("failed", pools.stealing(1):submit(endless)).message, "overflow")
  end)
end)

describe("a task that reaches for the process", function()
  it("fails when it calls os.exit", function()
    local pool = pools.single()
    local exiting = pool:submit(function() os.exit(7) end)
    expect.contains(expect.fails("failed", exiting).message, "os.exit")
    expect.fails("failed", pool:submit(os.exit, 7, true))
    expectUsable(pool)
  end)

  it("may read the locale but not change it", function()
    local pool = pools.single()
    assert.equal("C", pool:submit(function() return os.setlocale() end):get())
    pool:submit(function() os.setlocale("C.UTF-8") end):wait()
    assert.equal("C", os.setlocale())
  end)
end)

describe("an init that raises", function()
  for _, kind in ipairs(pools.kinds) do
    it("fails waiting tasks with its cause on a " .. kind[1] .. " pool, in no loop", function()
      local attempts = Executors.newAtomic()
      local pool = kind[2] {
        onError = tasks.nothing,
        threadFactory = {
          init = function()
            attempts:add(1)
            error("no database", 0)
          end,
        },
      }
      local futures = {}
      for i = 1, 5 do futures[i] = pool:submit(tasks.nothing) end
      for _, future in ipairs(futures) do
        assert.equal("no database", expect.fails("failed", future).cause)
      end
      assert.is_false(pool:awaitTermination(0.03))
      pool:close()
      assert.is_true(attempts:get() <= 10, attempts:get() .. " attempts")
    end)
  end

  it("is tried again for a later task", function()
    local broken = Executors.newAtomic(1)
    local pool = pools.single {
      onError = tasks.nothing,
      threadFactory = { init = function() return broken:get() == 1 and error("not yet") end },
    }
    expect.fails("failed", pool:submit(tasks.nothing))
    expect.eventually(0, pool.getActiveCount, pool)
    broken:set(0)
    expectUsable(pool)
  end)
end)
