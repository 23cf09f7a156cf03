-- Workers whose interrupted tasks stay in a C call.
local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local TAGS = " #realtime #threads #posix"

---A FIFO that blocks every reader until the value is closed.
local function trap()
  local fifo = process.fifo()
  local writer = assert(io.open(fifo.path, "r+"))
  return setmetatable({ path = fifo.path, writer = writer }, { __close = function()
    local _ <close> = fifo
    if io.type(writer) == "file" then writer:close() end
  end })
end

local function block(path, entered)
  local fifo <close> = assert(io.open(path))
  if entered then entered:add(1) end
  return fifo:read("a")
end

local function limited(pool, options)
  pool:submit(tasks.nothing, block):get()
  return pool:with { timeLimit = 0.2 }:with(options or {})
end

local function stuckCount(pool) return pool:getStats().stuckCount end

describe("a stuck worker" .. TAGS, function()
  for _, kind in ipairs(pools.kinds) do
    it("of a " .. kind[1] .. " pool is replaced, and leaves when it comes back", function()
      local pool = kind[2]()
      do
        local fifo <close> = trap()
        local view = limited(pool, { maxConcurrent = 2 })
        local stuck = { view:submit(block, fifo.path), view:submit(block, fifo.path) }
        local latch = Executors.newCountDownLatch(2)
        local free = view:with { timeLimit = math.huge }
        Executors.allOf { free:submit(tasks.meet, latch), free:submit(tasks.meet, latch) }:get()
        for _, future in ipairs(stuck) do expect.fails("timeLimit", future) end
        expect.eventually(2, stuckCount, pool)
      end
      assert.is_true(pool:awaitQuiescence())
      assert.same({ 0, 2 }, { stuckCount(pool), pool:getLargestPoolSize() })
    end)
  end

  it("is replaced eight times, and then the waiting tasks fail and say why", function()
    local pool, entered = pools.fixed(4), Executors.newAtomic()
    do
      local fifo <close> = trap()
      for round = 1, 3 do
        local view = pool:with {}
        for _ = 1, 4 do view:submit(block, fifo.path, entered) end
        expect.eventually(4 * round, entered.get, entered)
        view:cancelAll(true)
      end
      expect.contains(expect.fails("rejected", pool:submit(tasks.nothing)).message, "stuck in C")
      assert.equal(12, stuckCount(pool))
    end
    assert.is_true(pool:awaitQuiescence())
    assert.equal(1, pool:submit(tasks.identity, 1):get())
  end)

  for name, make in pairs {
    ["its key"] = function() return pools.fixed(2), { key = "k" } end,
    ["a single-thread executor's order"] = function() return pools.single(), {} end,
  } do
    it("keeps " .. name, function()
      local fifo <close> = trap()
      local pool, options = make()
      local view = limited(pool, options)
      view:submit(block, fifo.path):wait()
      local behind = view:submit(tasks.identity, "ran")
      expect.eventually(1, stuckCount, pool)
      expect.steadily("pending", behind.getState, behind)
      fifo.writer:close()
      assert.equal("ran", behind:get())
    end)
  end

  it("has its task tried again, as `when` and `delay` say", function()
    local fifo <close> = trap()
    local runs, asked = Executors.newAtomic(), Executors.newBlockingQueue()
    local path = fifo.path
    local view = limited(pools.fixed(1), { retry = { attempts = 3, delay = function(err, attempt)
      asked:put(err.kind .. attempt)
      return 0
    end } })
    local future = Executors.completedFuture("input"):thenApply(function(input)
      return runs:add(1) < 3 and block(path) or input
    end, view)
    assert.equal("input", future:get())
    expect.delivers({ "timeLimit1", "timeLimit2" }, asked)
  end)

  it("has its later attempt cancelled with its task", function()
    local fifo <close> = trap()
    local runs, started, log = Executors.newAtomic(), Executors.newCountDownLatch(1),
      Executors.newBlockingQueue()
    local path = fifo.path
    local view = limited(pools.fixed(1), { timeLimit = 1, retry = { attempts = 2 } })
    local future = view:submit(function()
      if runs:add(1) == 1 then block(path) end
      local _ <close> = setmetatable({}, { __close = function(_, err) log:put(err.message) end })
      tasks.spin(started)
    end)
    started:await()
    assert.is_true(future:cancel(true))
    expect.delivers({ "the task was cancelled by a call to cancel" }, log)
  end)

  it("does not hold up a bulk call, or the report of a task that has no future", function()
    local fifo <close> = trap()
    local heard = Executors.newBlockingQueue()
    local view = limited(pools.fixed(2, { onError = function(err) heard:put(err.kind) end }))
    expect.raises("timeLimit", view.map, view, block, { fifo.path })
    view:execute(block, fifo.path)
    expect.delivers({ "timeLimit" }, heard)
  end)
end)

describe("the stock interpreter #stock #slow" .. TAGS, function()
  local STICK = [[
    local path = arg[1]
    local pool = Executors.newFixedThreadPool(2, { threadFactory = { name = "io" } })
    local view = pool:with { timeLimit = 0.2, name = "reader", key = 1 }
  ]]

  for ending, source in pairs {
    ["the script's end"] = "Kept = view:submit(tasks.readFifo, path) pcall(Kept.get, Kept)",
    ["close, and fails the tasks behind it"] = [[
      local stuck, behind = view:submit(tasks.readFifo, path), view:submit(print, "ran")
      pool:close()
      assert(stuck:exceptionNow().kind == "timeLimit")
      assert(behind:exceptionNow().kind == "rejected")]],
    ["a scope's end"] = [[
      assert(select(2, pcall(function()
        local scope <close> = view:scope()
        scope:submit(tasks.readFifo, path)
      end)).kind == "timeLimit")]],
  } do
    it("names a stuck worker and leaves it at " .. ending, function()
      local fifo <close> = trap()
      assert.same({ "", "executors: worker 'io-1' is left behind: its task 'reader' has been " ..
        "interrupted, and is stuck in a C call\n" },
        { process.output(STICK .. source, { fifo.path }) })
    end)
  end
end)

describe("a task that comes back from a long C call" .. TAGS, function()
  it("gets no time to go on for an item that it took before the call", function()
    local fifo <close> = trap()
    local pool, entered, after = pools.fixed(1), Executors.newAtomic(), Executors.newAtomic()
    local future = pool:submit(function(path)
      local _ <close> = Executors.newSemaphore(1):acquire()
      block(path, entered)
      after:add(1)
    end, fifo.path)
    expect.eventually(1, entered.get, entered)
    future:cancel(true)
    expect.eventually(1, function() return pool:getStats().stuckCount end)
    fifo.writer:close()
    pool:close()
    assert.equal(0, after:get())
  end)
end)

describe("a task that is suspended on a stuck worker #slow" .. TAGS, function()
  it("fails, and says why", function()
    local fifo <close> = trap()
    local parent = pools.stealing(1):submit(function(path)
      local child = Executors.currentPool():with { timeLimit = 0.05 }:submit(block, path)
      return pcall(child.get, child, 3600)
    end, fifo.path)
    expect.contains(expect.fails("rejected", parent).message, "stuck")
  end)
end)
