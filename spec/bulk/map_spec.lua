local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local range = tasks.range

local function counting(limit, state)
  state = state or {}
  state.pulled = 0
  return function()
    if state.pulled == limit then return nil end
    state.pulled = state.pulled + 1
    return state.pulled
  end
end

local function collect(...)
  local results = {}
  for i, result in ... do results[i] = result end
  return results
end

local function awaitQuiet(pool)
  expect.eventually(0, function() return pool:getActiveCount() + pool:getQueueSize() end)
end

local function narrowPool(handler)
  return pools.new {
    corePoolSize = 2, workQueue = { type = "array", capacity = 1 }, handler = handler,
  }
end

describe("map", function()
  for _, kind in ipairs(pools.kinds) do
    it("gives the results in order on a " .. kind[1] .. " pool", function()
      local pool = kind[2]()
      for _, count in ipairs { 0, 1, 2, 7, 5000 } do
        assert.same(range(count, 2), pool:map(tasks.double, range(count)))
      end
    end)
  end

  it("passes one item, and keeps each call's first result, nil and false too", function()
    local results = pools.fixed(2):map(function(n, ...)
      if n == 2 then return end
      return n ~= 3 and n + select("#", ...), "ignored"
    end, range(4))
    assert.same({ 1, nil, false, 4 }, results)
  end)

  it("chunks by itself", function()
    local pool = pools.fixed(2)
    pool:map(tasks.double, range(20000))
    pool:close()
    assert.is_true(pool:getCompletedTaskCount() < 2000)
  end)

  it("spreads a few slow items over the workers", function()
    local together = Executors.newCountDownLatch(3)
    assert.equal(3, #pools.fixed(3):map(tasks.meet, { together, together, together }))
  end)

  it("holds few large items or results on a worker at a time", function()
    local pool = pools.fixed(2, { threadFactory = { memoryLimit = 4 << 20 } })
    local texts, lengths = {}, {}
    for i = 1, 1000 do texts[i], lengths[i] = ("x"):rep(50000 + i), 50000 + i end
    assert.same(lengths, pool:map(string.len, texts))
    assert.same(texts, pool:map(function(length) return ("x"):rep(length) end, lengths))
  end)

  for name, grow in pairs {
    strings = function(text) return text end,
    tables = function(text) return { { text } } end,
  } do
    it("sends few items at a time once they turn into large " .. name, function()
      local pool, list = pools.fixed(2, { threadFactory = { memoryLimit = 4 << 20 } }), {}
      local large = ("0123456789"):rep(300)
      for i = 1, 20000 do list[i] = i % 10000 > 7000 and grow(large .. i) or i end
      local results = pool:map(type, list)
      for i = 1, #list do assert(results[i] == type(list[i]), i) end
    end)
  end

  it("holds few results at a time once they turn large", function()
    local pool = pools.fixed(2, { threadFactory = { memoryLimit = 2 << 20 } })
    local large = ("0123456789"):rep(2000)
    local results = pool:map(function(i) return i > 19000 and large .. i or i end, range(20000))
    for i = 1, 20000 do assert(results[i] == (i > 19000 and large .. i or i), i) end
  end)

  it("gives a queue's priority function the first item of each chunk", function()
    local seen = {}
    local function priority(...)
      seen[#seen + 1] = { ... }
      return 0
    end
    local pool = pools.fixed(1, { workQueue = { type = "priority", priority = priority } })
    assert.same({ 2, 4, 6 }, pool:map(tasks.double, { 1, 2, 3 }, { chunkSize = 2 }))
    assert.same({ { 1 }, { 3 } }, seen)
  end)

  it("takes a chunkSize", function()
    local pool = pools.fixed(2)
    assert.same(range(95, 2), pool:map(tasks.double, range(95), { chunkSize = 10 }))
    pool:close()
    assert.equal(10, pool:getCompletedTaskCount())
  end)

  for _, handler in ipairs { "abort", "discard", "discardOldest" } do
    it("waits when the queue is full, under " .. handler, function()
      local pool = narrowPool(handler)
      assert.same(range(200, 2), pool:map(tasks.double, range(200), { chunkSize = 1 }))
    end)
  end

  it("raises a failure with its index", function()
    local pool = pools.fixed(2)
    local function picky(n) return n == 777 and error("bad item", 0) end
    for _, options in ipairs { {}, { chunkSize = 1 }, { chunkSize = 100 } } do
      local err = expect.raises("failed", pool.map, pool, picky, range(1000), options)
      assert.same({ 777, "bad item" }, { err.index, err.cause })
      expect.contains(err.traceback, "map_spec.lua")
    end
  end)

  it("cancels the rest on the first failure seen, even behind an endless item", function()
    local pool = pools.fixed(2)
    local function endlessBut2(n) return n == 2 and error("boom") or tasks.spin() end
    local err = expect.raises("failed", pool.map, pool, endlessBut2, range(50), { chunkSize = 1 })
    assert.equal(2, err.index)
    awaitQuiet(pool)
  end)

  it("times out and cancels the rest, also while it waits for room", function()
    for _, pool in ipairs { pools.fixed(2), narrowPool("abort") } do
      expect.raises("timeout", pool.map, pool, function() tasks.spin() end, range(50), {
        timeout = 0.02, chunkSize = 1,
      })
      awaitQuiet(pool)
    end
  end)

  it("raises transfer for an item or a result that cannot cross", function()
    local pool = pools.fixed(2)
    expect.raises("transfer", pool.map, pool, tasks.nothing, { 1, coroutine.create(print) })
    expect.raises("transfer", pool.map, pool, function() return coroutine.create(print) end, { 1 })
  end)

  it("is rejected after shutdown", function()
    local pool = pools.fixed(1)
    pool:shutdown()
    expect.raises("rejected", pool.map, pool, tasks.double, { 1 })
  end)

  it("reports progress in the caller, up to the total", function()
    local last = 0
    pools.fixed(2):map(tasks.double, range(100), {
      chunkSize = 7,
      progress = function(done, total)
        assert.is_true(done >= last and total == 100)
        last = done
      end,
    })
    assert.equal(100, last)
  end)

  it("cancels the rest when the progress function raises", function()
    local pool = pools.fixed(2)
    local function endlessBut1(n) return n == 1 or tasks.spin() end
    expect.refuses("enough", pool.map, pool, endlessBut1, range(9), {
      chunkSize = 1, progress = function(done) return done > 0 and error("enough") end,
    })
    awaitQuiet(pool)
  end)

  it("keeps its progress bar out of stdout, and out of a stderr that is a file", function()
    assert.same({ "6\n", "" }, { process.output [[
      print(Executors.newFixedThreadPool(2):map(tasks.double, { 1, 2, 3 }, { progress = true })[3])
    ]] })
  end)

  it("passes a view's options on", function()
    local view = pools.fixed(1):with { name = "mapped" }
    local function ownName() return Executors.currentTask():getName() end
    assert.same({ "mapped" }, view:map(ownName, { 1 }))
  end)

  it("works in a task that has never required the module", function()
    local target = pools.single()
    assert.same({ 1 }, pools.single():submit(target.map, target, math.abs, { -1 }):get())
  end)
end)

describe("the option reduce", function()
  local function join(a, b) return a .. b end

  it("combines map's results in order, whatever the chunks, and skips nil", function()
    local pool = pools.fixed(2)
    local function odd(n) return n % 2 == 1 and n .. "," or nil end
    local expected = {}
    for n = 1, 999, 2 do expected[#expected + 1] = odd(n) end
    for _, options in ipairs { {}, { chunkSize = 1 }, { chunkSize = 7 }, { chunkSize = 5000 } } do
      options.reduce = join
      assert.equal(table.concat(expected), pool:map(odd, range(1000), options))
    end
  end)

  it("combines parallelFor's results in order", function()
    assert.equal("1-3 4-6 7-7 ", pools.fixed(2):parallelFor(1, 7, function(from, to)
      return from .. "-" .. to .. " "
    end, { chunkSize = 3, reduce = join }))
  end)

  it("gives nil for no results, and a single result as it is", function()
    local pool = pools.single()
    assert.is_nil(pool:map(tasks.identity, {}, { reduce = join }))
    assert.is_nil(pool:parallelFor(1, 0, tasks.identity, { reduce = join }))
    assert.is_false(pool:map(tasks.identity, { false }, { reduce = join }))
  end)

  it("must be a function, whose errors are raised", function()
    local pool = pools.single()
    expect.refuses("'reduce'", pool.map, pool, tasks.identity, { 1 }, { reduce = 1 })
    local options = { chunkSize = 2, reduce = function() error("no sum", 0) end }
    assert.equal("no sum",
      expect.raises("failed", pool.map, pool, tasks.identity, { 1, 2 }, options).cause)
  end)
end)

describe("imap", function()
  for _, kind in ipairs(pools.kinds) do
    it("gives the results in order on a " .. kind[1] .. " pool", function()
      local pool = kind[2]()
      assert.same(range(500, 2), collect(pool:imap(tasks.double, counting(500))))
      assert.same({}, collect(pool:imap(tasks.double, counting(0))))
    end)
  end

  it("keeps the order when a later item finishes first", function()
    local gate = Executors.newCountDownLatch(1)
    local results = collect(pools.fixed(2):imap(function(n)
      if n == 1 then gate:await() else gate:countDown() end
      return n
    end, counting(2)))
    assert.same({ 1, 2 }, results)
  end)

  it("includes nil results", function()
    local indices = {}
    for i, result in pools.fixed(2):imap(tasks.nothing, counting(3)) do
      indices[#indices + 1] = result == nil and i
    end
    assert.same({ 1, 2, 3 }, indices)
  end)

  it("takes a file's lines, and a stateless iterator", function()
    local pool = pools.fixed(2)
    local file <close> = process.tempFile("a\nb\n")
    assert.same({ "A", "B" }, collect(pool:imap(string.upper, io.lines(file.path))))
    assert.same({ 2, 4, 6 }, collect(pool:imap(tasks.double, ipairs(range(3)))))
  end)

  it("reads no further ahead than its window", function()
    local source = {}
    for i in pools.fixed(2):with { window = 3 }:imap(tasks.double, counting(100, source)) do
      assert.is_true(source.pulled - i <= 3)
    end
    assert.equal(100, source.pulled)
  end)

  it("is bounded by default on an endless iterator", function()
    local source = {}
    for i in pools.fixed(2):imap(tasks.double, counting(nil, source)) do
      if i == 1000 then break end
    end
    assert.is_true(source.pulled < 2000)
  end)

  it("waits when the queue is full", function()
    local view = narrowPool("abort"):with { window = 20 }
    assert.same(range(100, 2), collect(view:imap(tasks.double, counting(100))))
  end)

  local function closable(state)
    return counting(5, state), nil, nil, setmetatable({}, {
      __close = function() state.closed = (state.closed or 0) + 1 end,
    })
  end

  it("closes the iterator's closing value at the end", function()
    local source = {}
    for _ in pools.fixed(2):imap(tasks.double, closable(source)) do assert.is_nil(source.closed) end
    assert.equal(1, source.closed)
  end)

  it("cancels the rest and closes the iterator on break", function()
    local pool, source = pools.fixed(2), {}
    for i in pool:imap(function(n) return n == 1 or tasks.spin() end, closable(source)) do
      if i == 1 then break end
    end
    assert.equal(1, source.closed)
    awaitQuiet(pool)
  end)

  it("raises a failure in its turn, with its index, and cleans up", function()
    local pool, source, seen = pools.fixed(2), {}, 0
    local function failsAt3(n) return n < 3 or n == 3 and error("boom", 0) or tasks.spin() end
    local err = expect.raises("failed", function()
      for i in pool:imap(failsAt3, closable(source)) do seen = i end
    end)
    assert.same({ 2, 3, "boom", 1 }, { seen, err.index, err.cause, source.closed })
    awaitQuiet(pool)
  end)

  it("passes on the iterator's own error", function()
    local pool = pools.fixed(2)
    expect.refuses("unreadable", function()
      collect(pool:imap(tasks.double, function() error("unreadable") end))
    end)
  end)
end)

describe("parallelFor", function()
  for _, case in ipairs {
    { 1, 1000 }, { -5, 5, 3 }, { 7, 7 }, { 3, 2 }, { math.maxinteger - 99, math.maxinteger, 7 },
  } do
    it(("covers %d to %d once"):format(case[1], case[2]), function()
      local first, last, ranges = case[1], case[2], Executors.newBlockingQueue()
      local list, shown = {}, 0
      pools.fixed(2):parallelFor(first, last, function(from, to) ranges:put { from, to } end,
        { chunkSize = case[3], progress = function(done) shown = done end })
      ranges:drainTo(list)
      table.sort(list, function(a, b) return a[1] < b[1] end)
      local next = first
      for _, slice in ipairs(list) do
        assert.is_true(slice[1] == next and slice[2] - next < (case[3] or math.huge))
        next = slice[2] + 1
      end
      assert.same({ last + 1, last - first + 1 }, { next, shown })
    end)
  end

  it("raises the first failure, with the start of its range", function()
    local pool = pools.fixed(2)
    local function failAt31(from) assert(from ~= 31) end
    assert.equal(31,
      expect.raises("failed", pool.parallelFor, pool, 1, 99, failAt31, { chunkSize = 10 }).index)
    expect.refuses("#2 to 'parallelFor'", pool.parallelFor, pool, 1, 2.5, print)
  end)
end)

describe("a map that does not finish offers its results", function()
  it("when it fails", function()
    local pool = pools.single()
    local function abs(item) return item == "slow" and Executors.sleep(3600) or math.abs(item) end
    local err = expect.raises("failed", pool.map, pool, abs, { -1, -2, "x", "slow" },
      { chunkSize = 1 })
    assert.same({ 3, { 1, 2 } }, { err.index, err.partial })
  end)

  it("when it times out #realtime", function()
    Executors.simulate(function()
      local pool = Executors.newFixedThreadPool(2)
      local function slow(seconds) return Executors.sleep(seconds) or seconds end
      local err = expect.raises("timeout", pool.map, pool, slow, { 1, 60, 2 }, { timeout = 9 })
      assert.same({ 1, nil, 2 }, err.partial)
    end)
  end)
end)

describe("imap", function()
  it("gives a result while its iterator waits for the next item", function()
    local requests, got = Executors.newBlockingQueue(), {}
    requests:put(1)
    local function slowDouble(n) return Executors.sleep(0.002) or 2 * n end
    for _, result in pools.fixed(2):imap(slowDouble, requests.take, requests) do
      got[#got + 1] = result
      if result < 16 then requests:put(result) else requests:close() end
    end
    assert.same({ 2, 4, 8, 16 }, got)
  end)

  it("passes on its iterator's error, and closes the variables of a waiting iterator", function()
    local pool, log = pools.single(), Executors.newBlockingQueue()
    local function thenDo(second) return function(_, last) return last and second() or 1 end end
    expect.refuses("broken", function()
      for _ in pool:imap(tasks.double, thenDo(function() error "broken" end)) do end
    end)
    for index in pool:imap(tasks.double, thenDo(function()
      local _ <close> = tasks.guard(log)
      Executors.sleep(3600)
    end)) do
      if index == 1 then break end
    end
    expect.delivers({ "nil" }, log)
  end)

  it("tells its view's progress function of each result", function()
    local counts = {}
    local view = pools.fixed(2):with { progress = function(done) counts[#counts + 1] = done end }
    for _ in view:with { window = 2 }:imap(tasks.double, ipairs { 1, 2, 3 }) do end
    assert.same({ 1, 2, 3 }, counts)
  end)
end)
