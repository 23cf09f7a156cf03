-- The smaller calls of pools, queues and semaphores, and of map's relatives.

local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

describe("a pool with growFirst", function()
  it("starts workers up to its max before it queues, and uses an idle one first", function()
    local pool = pools.new { corePoolSize = 1, maximumPoolSize = 3, growFirst = true }
    for _ = 1, 5 do pool:submit(tasks.nothing):get() end
    assert.equal(1, pool:getPoolSize())
    pools.occupy(pool, 3)
    pool:submit(tasks.nothing)
    assert.same({ 3, 1 }, { pool:getPoolSize(), pool:getQueueSize() })
  end)
end)

describe("a pool", function()
  it("tells its handler, and whether its core workers time out", function()
    local pool = pools.fixed(1, { keepAliveTime = 1 })
    assert.same({ "abort", false },
      { pool:getRejectedExecutionHandler(), pool:allowsCoreThreadTimeOut() })
    pool:configure { handler = tasks.nothing, allowCoreThreadTimeOut = true }
    assert.equal(tasks.nothing, pool:getRejectedExecutionHandler())
    assert.is_true(pool:allowsCoreThreadTimeOut())
  end)

  it("counts the forks that another worker took", function()
    local pool = pools.stealing(2)
    assert.same({ 2, 0 }, { pool:getParallelism(), pool:getStealCount() })
    pool:submit(function(latch)
      Executors.fork(latch.countDown, latch)
      latch:await()
    end, Executors.newCountDownLatch(1)):get()
    assert.equal(1, pool:getStealCount())
  end)

  it("can be awaited until it is quiet, and stays open", function()
    local pool, count = pools.stealing(2), Executors.newAtomic()
    local gate, held = pools.occupy(pool)
    held:thenApply(function() Executors.fork(tasks.increment, count) end)
    assert.is_false(pool:awaitQuiescence(0.002))
    gate:countDown()
    assert.same({ true, 1, false }, { pool:awaitQuiescence(), count:get(), pool:isShutdown() })
  end)
end)

describe("a queue", function()
  it("drains into a list, and tells its room", function()
    local queue, list = Executors.newBlockingQueue(5), { 0 }
    for i = 1, 3 do queue:put(i) end
    assert.same({ 2, 2, 1, 0 },
      { queue:remainingCapacity(), queue:drainTo(list, 2), queue:drainTo(list),
        queue:drainTo(list) })
    assert.same({ 0, 1, 2, 3 }, list)
    assert.equal(math.huge, Executors.newBlockingQueue():remainingCapacity())
  end)
end)

describe("a semaphore", function()
  it("lets no more tasks in than it has permits", function()
    local semaphore, inside, pool = Executors.newSemaphore(2), Executors.newAtomic(), pools.fixed(5)
    local function enter()
      local _ <close> = semaphore:acquire()
      local count = inside:add(1)
      Executors.sleep(0.0005)
      inside:add(-1)
      return count
    end
    local futures = {}
    for i = 1, 40 do futures[i] = pool:submit(enter) end
    assert.is_true(math.max(table.unpack(Executors.allOf(futures):get())) <= 2)
    assert.equal(2, semaphore:availablePermits())
  end)

  it("gives a permit back once, however often it is closed", function()
    local semaphore = Executors.newSemaphore(1)
    local permit = semaphore:tryAcquire()
    assert.same({ false, false }, { semaphore:tryAcquire(), semaphore:tryAcquire(0.001) })
    for _ = 1, 2 do local _ <close> = permit end
    semaphore:release()
    assert.equal(2, semaphore:availablePermits())
  end)

  it("loses no permit to a waiter that is interrupted", function()
    local semaphore, pool = Executors.newSemaphore(0), pools.single()
    pools.start(pool, function(started)
      started:countDown()
      local _ <close> = semaphore:acquire()
    end):cancel(true)
    semaphore:release()
    assert.equal(1, pool:submit(semaphore.availablePermits, semaphore):get())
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
      for _, range in ipairs(list) do
        assert.is_true(range[1] == next and range[2] - next < (case[3] or math.huge))
        next = range[2] + 1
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
