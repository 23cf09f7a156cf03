local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

---Runs `fn(...)` on a worker and returns its future, having seen that it blocks.
local function blocked(fn, ...)
  local future = pools.start(pools.single(), function(started, ...)
    started:countDown()
    return fn(...)
  end, ...)
  assert.is_false(future:wait(0.01))
  return future
end

local function inParallel(count, fn)
  local pool, futures = pools.fixed(count), {}
  for i = 1, count do futures[i] = pool:submit(fn, i) end
  return Executors.allOf(futures)
end

describe("an atomic", function()
  it("starts at zero or as given, and gets, sets and adds", function()
    assert.equal(0, Executors.newAtomic():get())
    local n = Executors.newAtomic(5)
    assert.same({ 7, -3 }, { n:add(2), n:add(-10) })
    n:set(math.maxinteger)
    assert.equal(math.maxinteger, n:get())
    assert.equal(math.mininteger, n:add(1))
  end)

  it("compares and sets", function()
    local n = Executors.newAtomic(1)
    assert.same({ false, 1 }, { n:compareAndSet(2, 3), n:get() })
    assert.same({ true, 3 }, { n:compareAndSet(1, 3), n:get() })
  end)

  it("loses no update among threads", function()
    local added, swapped = Executors.newAtomic(), Executors.newAtomic()
    inParallel(4, function()
      for _ = 1, 10000 do
        added:add(1)
        repeat local old = swapped:get() until swapped:compareAndSet(old, old + 1)
      end
    end):get()
    assert.same({ 40000, 40000 }, { added:get(), swapped:get() })
  end)
end)

describe("a latch", function()
  it("opens at zero and stays there", function()
    local latch = Executors.newCountDownLatch(2)
    latch:countDown()
    assert.same({ 1, false }, { latch:getCount(), latch:await(0) })
    latch:countDown()
    latch:countDown()
    assert.same({ 0, true }, { latch:getCount(), latch:await() })
    assert.is_true(Executors.newCountDownLatch(0):await(0))
  end)

  it("times out, never early", function()
    local began = Executors.now()
    assert.is_false(Executors.newCountDownLatch(1):await(10, Executors.TimeUnit.MILLISECONDS))
    assert.is_true(Executors.now() - began >= 0.01)
  end)

  it("releases every waiter", function()
    local latch = Executors.newCountDownLatch(1)
    local waiters = inParallel(3, function() return latch:await() end)
    assert.is_false(waiters:wait(0.01))
    latch:countDown()
    assert.same({ true, true, true }, waiters:get())
  end)
end)

describe("a blocking queue", function()
  it("gives copies of its values in order, false included", function()
    local queue, value = Executors.newBlockingQueue(), { n = 1 }
    queue:put(value)
    value.n = 2
    queue:put(false)
    assert.is_true(queue:offer("last"))
    assert.equal(3, queue:size())
    assert.same({ { n = 1 }, false, "last" }, { queue:take(), queue:take(), queue:poll() })
    assert.equal(0, queue:size())
  end)

  it("does not wait in offer and poll unless told to", function()
    local queue, began = Executors.newBlockingQueue(1), Executors.now()
    assert.is_nil(queue:poll())
    assert.is_nil(queue:poll(0.01))
    assert.is_true(queue:offer(1))
    assert.is_false(queue:offer(2))
    assert.is_false(queue:offer(2, 10, Executors.TimeUnit.MILLISECONDS))
    assert.is_true(Executors.now() - began >= 0.02)
    assert.equal(1, queue:size())
  end)

  it("blocks take and a timed poll until there is a value", function()
    local queue = Executors.newBlockingQueue()
    for _, wait in ipairs {
      function() return queue:take() end,
      function() return queue:poll(math.huge) end,
    } do
      local taker = blocked(wait)
      queue:put("value")
      assert.equal("value", taker:get())
    end
  end)

  it("blocks put and a timed offer until there is room", function()
    local queue = Executors.newBlockingQueue(1)
    queue:put(1)
    blocked(tasks.put, queue, 2)
    expect.delivers({ 1 }, queue)
    expect.eventually(1, queue.size, queue)
    local offerer = blocked(function() return queue:offer(3, 3600) end)
    expect.delivers({ 2, 3 }, queue)
    assert.is_true(offerer:get())
  end)

  it("gives what it holds after close, then nil, and takes no more", function()
    local queue = Executors.newBlockingQueue()
    queue:put("left")
    queue:close()
    queue:close()
    expect.raises("closed", queue.put, queue, 1)
    expect.raises("closed", queue.offer, queue, 1)
    assert.equal("left", queue:take())
    assert.is_nil(queue:take())
    assert.is_nil(queue:poll(math.huge))
  end)

  it("wakes those who wait when it is closed", function()
    local empty, full = Executors.newBlockingQueue(), Executors.newBlockingQueue(1)
    full:put(1)
    local taker, putter = blocked(function() return empty:take() end), blocked(tasks.put, full, 2)
    local offerer = blocked(function() return full:offer(3, 3600) end)
    empty:close()
    full:close()
    assert.is_nil((taker:get()))
    assert.equal("closed", expect.fails("failed", putter).cause.kind)
    assert.equal("closed", expect.fails("failed", offerer).cause.kind)
  end)

  it("refuses nil and what cannot cross", function()
    local queue = Executors.newBlockingQueue()
    expect.refuses("nil", queue.put, queue, nil)
    expect.refuses("nil", queue.offer, queue, nil)
    expect.raises("transfer", queue.put, queue, { coroutine.create(print) })
    assert.equal(0, queue:size())
  end)

  it("loses no value to a taker that was interrupted", function()
    local queue, pool = Executors.newBlockingQueue(), pools.single()
    local function take() return queue:take() end
    local first = pool:submit(take)
    assert.is_false(first:wait(0.01))
    local second = blocked(take)
    first:cancel(true)
    pool:close()
    queue:put("value")
    assert.equal("value", second:get())
  end)

  it("delivers each value once among many producers and consumers", function()
    local queue = Executors.newBlockingQueue(4)
    local consumers = inParallel(3, function()
      local sum = 0
      for n in queue.take, queue do sum = sum + n end
      return sum
    end)
    inParallel(3, function() for n = 1, 1000 do queue:put(n) end end):get()
    queue:close()
    local sums = consumers:get()
    assert.equal(3 * 500500, sums[1] + sums[2] + sums[3])
  end)

  it("may be the last of 100,000 that hold each other, and is freed", function()
    local outer = Executors.newBlockingQueue()
    for _ = 1, 100000 do
      local inner = outer
      outer = Executors.newBlockingQueue()
      outer:put(inner)
    end
    collectgarbage()
    assert.equal(1, outer:take():size())
    collectgarbage()
    assert.equal(0, outer:size())
  end)
end)

describe("a buffer", function()
  for _, case in ipairs {
    { "u8", "B", fits = { 0, 255 }, misfits = { -1, 256, 1.5 } },
    { "i32", "i4", fits = { -0x80000000, 0x7fffffff }, misfits = { 0x80000000, -0x80000001, 0.5 } },
    { "i64", "i8", fits = { math.mininteger, math.maxinteger }, misfits = { 2.0 ^ 63, 0 / 0 } },
    { "f32", "f", fits = { -1.5, math.huge }, misfits = { 1e300 } },
    { "f64", "d", fits = { 0.1, -1e300 }, misfits = { true } },
  } do
    local kind, format, low, high = case[1], case[2], case.fits[1], case.fits[2]

    describe("of " .. kind, function()
      it("starts zeroed and keeps what fits", function()
        local buffer = Executors.newBuffer(kind, 3)
        buffer[1], buffer[3] = low, high
        assert.same({ 3, low, 0, high }, { #buffer, buffer[1], buffer[2], buffer[3] })
        assert.equal(math.type(low), math.type(buffer[2]))
      end)

      it("refuses what does not fit", function()
        local buffer = Executors.newBuffer(kind, 1)
        for _, value in ipairs { "text", {}, table.unpack(case.misfits) } do
          assert.has_error(function() buffer[1] = value end)
          assert.has_error(function() buffer:fill(value) end)
        end
        assert.equal(0, buffer[1])
      end)

      it("reads and writes its elements as bytes", function()
        local buffer = Executors.newBuffer(kind, 4)
        buffer:write(2, string.pack(format:rep(2), low, high))
        assert.same({ low, high }, { buffer[2], buffer[3] })
        assert.equal(string.pack(format:rep(4), 0, low, high, 0), buffer:read())
        assert.equal(string.pack(format:rep(2), high, 0), buffer:read(3, 4))
      end)
    end)
  end

  it("fills all of itself or a range", function()
    local buffer = Executors.newBuffer("u8", 5)
    buffer:fill(1)
    buffer:fill(2, 2, 3)
    assert.equal("\1\2\2\1\1", buffer:read())
  end)

  it("gives nil for a read out of range, so ipairs ends", function()
    local buffer, count = Executors.newBuffer("i32", 3), 0
    for _, index in ipairs { 0, -1, 4, math.maxinteger, math.mininteger, 1.5 } do
      assert.is_nil(buffer[index])
    end
    for _ in ipairs(buffer) do count = count + 1 end
    assert.equal(3, count)
  end)

  it("refuses a write out of range, and writes none of it", function()
    local buffer = Executors.newBuffer("i32", 2)
    for _, index in ipairs { 0, -1, 3, math.maxinteger, math.mininteger } do
      assert.has_error(function() buffer[index] = 1 end)
      assert.has_error(function() buffer:write(index, "1234") end)
    end
    assert.has_error(function() buffer:write(2, "12345678") end)
    assert.has_error(function() buffer:write(1, "123") end)
    assert.has_error(function() buffer:fill(1, 1, 3) end)
    assert.has_error(function() buffer:fill(1, 0, 1) end)
    assert.equal(("\0"):rep(8), buffer:read())
  end)

  it("may be empty", function()
    local buffer = Executors.newBuffer("f64", 0)
    assert.same({ 0, "" }, { #buffer, buffer:read() })
  end)

  it("is shared with tasks, not copied", function()
    local buffer, sum = Executors.newBuffer("i64", 4000), 0
    inParallel(4, function(lane) for i = lane, #buffer, 4 do buffer[i] = i end end):get()
    for _, n in ipairs(buffer) do sum = sum + n end
    assert.equal(4000 * 4001 // 2, sum)
  end)

  it("outlives the state that made it", function()
    local pool = pools.single()
    local buffer = pool:submit(function()
      local made = Executors.newBuffer("u8", 2)
      made:fill(7)
      return made
    end):get()
    pool:close()
    collectgarbage()
    assert.equal("\7\7", buffer:read())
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

  it("moves several permits at once", function()
    local semaphore = Executors.newSemaphore(0)
    semaphore:release(3)
    do
      local _ <close> = semaphore:acquire(2)
      assert.equal(1, semaphore:availablePermits())
    end
    assert.equal(3, semaphore:availablePermits())
    expect.refuses("negative", semaphore.acquire, semaphore, -1)
    expect.refuses("too many", semaphore.release, semaphore, math.maxinteger)
  end)

  it("serves its waiters in order, also if a later one wants fewer #realtime", function()
    Executors.simulate(function()
      local pool, semaphore = Executors.newFixedThreadPool(3), Executors.newSemaphore(0)
      local served, waiters = Executors.newBlockingQueue(), {}
      for position, count in ipairs { 5, 2, 1 } do
        waiters[position] =
          pool:submit(function() served:put(semaphore:acquire(count) and count) end)
        Executors.sleep(1)
      end
      semaphore:release(3)
      assert.same({ false, nil }, { semaphore:tryAcquire(), served:poll(1) })
      waiters[1]:cancel(true)
      assert.same({ 3, 0 }, { served:take() + served:take(), semaphore:availablePermits() })
    end)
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

describe("a buffer's elements as a list", function()
  for _, kind in ipairs { "u8", "i32", "i64", "f32", "f64" } do
    it("go in and come out, for " .. kind, function()
      local buffer = Executors.newBuffer(kind, 5)
      buffer:write(2, { 7, 8, 9 })
      buffer:write(6, {})
      buffer:write(5, Executors.freeze { 1 })
      assert.same({ 0, 7, 8, 9, 1 }, buffer:toList())
      assert.same({ { 9, 1 }, { 7, 8 }, {} },
        { buffer:toList(4), buffer:toList(2, 3), buffer:toList(3, 2) })
      assert.equal(math.type(buffer[2]), math.type(buffer:toList()[2]))
    end)
  end

  it("are refused whole if one does not fit, or the span is out of range", function()
    local buffer = Executors.newBuffer("u8", 3)
    expect.refuses("item 2 of the list, 256,", buffer.write, buffer, 1, { 1, 256 })
    expect.refuses("item 1 of the list, 1,", buffer.write, buffer, 1, { "1" })
    expect.refuses("out of range", buffer.write, buffer, 3, { 1, 2 })
    expect.refuses("string or list", buffer.write, buffer, 1, { x = 1 })
    expect.refuses("out of range", buffer.toList, buffer, 0)
    expect.refuses("out of range", buffer.toList, buffer, 1, 4)
    assert.same({ 0, 0, 0 }, buffer:toList())
  end)
end)

describe("a semaphore that an imap's iterator waits for", function()
  it("still serves the loop", function()
    local permits, given = Executors.newSemaphore(1), 0
    local function nextItem(_, last)
      if last == 5 then return nil end
      permits:acquire()
      return last + 1
    end
    for _ in pools.single():imap(tasks.double, nextItem, nil, 0) do
      permits:release()
      do local _ <close> = permits:acquire() end
      given = given + 1
    end
    assert.same({ 5, 1 }, { given, permits:availablePermits() })
  end)
end)
