-- What map, imap and parallelFor have in common: shared captures, chunks, errors and seeds.
local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

local range = tasks.range

local function valuesOf(list)
  local i = 0
  return function()
    i = i + 1
    return list[i]
  end
end

---Each gives the results, and the errors if the target goes on after errors.
local FORMS = {
  map = function(target, fn, list) return target:map(fn, list) end,
  imap = function(target, fn, list)
    local results, errors = {}, {}
    for i, result, err in target:imap(fn, valuesOf(list)) do results[i], errors[i] = result, err end
    return results, errors
  end,
}

local function indicesOf(errors)
  local indices = {}
  for index, err in pairs(errors) do
    assert(err.index == index)
    indices[#indices + 1] = index
  end
  table.sort(indices)
  return indices
end

for form, call in pairs(FORMS) do
  describe("what the function of " .. form .. " captures", function()
    it("arrives once on each worker, globals included", function()
      local calls = 0
      _G.Tally = { calls = 0 }
      finally(function() _G.Tally = nil end)
      local results = call(pools.single(), function()
        calls, _G.Tally.calls = calls + 1, _G.Tally.calls + 1
        return calls + _G.Tally.calls
      end, range(3000))
      assert.equal(6000, results[3000])
    end)

    it("keeps alive the entries of an item's weak table", function()
      local key = {}
      local item = setmetatable({ [key] = "kept" }, { __mode = "k" })
      assert.same({ "kept" }, (call(pools.single(), function(weak) return weak[key] end, { item })))
    end)

    it("comes home as itself if it is an item's class", function()
      local class = { name = "bare" }
      local function check(item) return getmetatable(item) == class and item end
      local results = call(pools.single(), check, { setmetatable({}, class) })
      assert.equal(class, getmetatable(results[1]))
    end)

    it("is fresh in each bulk call, and in each retry", function()
      local pool, calls, attempts = pools.single(), 0, Executors.newAtomic()
      local function count(item)
        calls = calls + 1
        if item == "fails once" and attempts:add(1) == 1 then error("again") end
        return calls
      end
      for _ = 1, 2 do assert.same({ 1, 2 }, (call(pool, count, { 1, 2 }))) end
      local retrying = pool:with { retry = { attempts = 2 } }
      assert.same({ 1, 1 }, (call(retrying, count, { 1, "fails once" })))
    end)

    it("is not shared by calls that take turns on one worker", function()
      local scratch = {}
      local results = call(pools.stealing(1), function(n)
        scratch.n = n
        Executors.currentPool():submit(tasks.nothing):get(3600)
        return scratch.n
      end, range(200))
      assert.same(range(200), results)
    end)

    it("is the same as in the items: keys, sentinels and metatables", function()
      local Node, NONE, nodes, weights = {}, {}, {}, {}
      Node.__index = Node
      for i = 1, 500 do
        nodes[i] = setmetatable({ next = NONE }, Node)
        weights[nodes[i]] = i
      end
      local function weigh(node) return weights[node] end
      assert.same(range(500), (call(pools.fixed(2), weigh, nodes)))
      local function check(node) return getmetatable(node) == Node and node.next == NONE end
      for _, isRight in ipairs((call(pools.fixed(2), check, nodes))) do assert.is_true(isRight) end
    end)

    it("has the entries of a weak table for the items", function()
      local private, items = setmetatable({}, { __mode = "k" }), {}
      for i = 1, 300 do
        items[i] = {}
        private[items[i]] = i
      end
      local function look(item) return private[item] end
      assert.same(range(300), (call(pools.fixed(2), look, items)))
    end)

    it("shares its variables with items that are functions", function()
      local current
      local function get() return current end
      local function callWith(item)
        current = item.value
        return item.get()
      end
      local items = { { get = get, value = 1 }, { get = get, value = 2 } }
      assert.same({ 1, 2 }, (call(pools.fixed(2), callWith, items)))
    end)

    it("takes no room from a later task under a memoryLimit", function()
      local pool = pools.fixed(1, { threadFactory = { memoryLimit = 3 << 20 } })
      for _ = 1, 5 do
        local large = range(70000)
        assert.same({ 1, 2 }, (call(pool, function(i) return large[i] end, { 1, 2 })))
      end
      assert.equal(70000, pool:submit(function() return #range(70000) end):get())
    end)
  end)

  describe(form .. " with continueOnError", function()
    local function picky(n) return n % 100 == 7 and error("bad " .. n, 0) or n end

    for _, kind in ipairs(pools.kinds) do
      it("makes each call once, and gives each error, on a " .. kind[1] .. " pool", function()
        local calls = Executors.newAtomic()
        local results, errors = call(kind[2]():with { continueOnError = true },
          function(n) return calls:add(1) and picky(n) end, range(3000))
        for n = 1, 3000 do
          assert(results[n] == (n % 100 ~= 7 and n or nil))
          assert((errors[n] and errors[n].cause) == (n % 100 == 7 and "bad " .. n or nil))
        end
        assert.same({ 3000, 30 }, { calls:get(), #indicesOf(errors) })
        expect.contains(errors[7].traceback, "chunks_spec.lua")
      end)
    end

    it("goes on after an item or a result that cannot cross", function()
      local list = range(1000)
      list[500] = { coroutine.create(print) }
      local results, errors = call(pools.fixed(2):with { continueOnError = true },
        function(n) return n == 700 and coroutine.create(print) or n end, list)
      assert.same({ 500, 700 }, indicesOf(errors))
      assert.same({ "transfer", "transfer", 501, 701 },
        { errors[500].kind, errors[700].kind, results[501], results[701] })
    end)

    it("goes on after a call that passes the memoryLimit", function()
      local pool = pools.fixed(1, { threadFactory = { memoryLimit = 1 << 20 } })
      local results, errors = call(pool:with { continueOnError = true },
        function(n) return n == 600 and #("x"):rep(2 << 20) or n end, range(1000))
      assert.same({ { 600 }, "memoryLimit", 599, 601 },
        { indicesOf(errors), errors[600].kind, results[599], results[601] })
    end)

    it("goes on after time limits and retries, also in a scope #realtime", function()
      Executors.simulate(function()
        local attempts = Executors.newAtomic()
        local scope <close> = Executors.newFixedThreadPool(2):scope {
          continueOnError = true, timeLimit = 1, retry = { attempts = 3 } }
        local results, errors = call(scope, function(n)
          if n == 2 then Executors.sleep(60) end
          return n == 3 and attempts:add(1) and error("always") or n
        end, range(4))
        assert.same({ { 1, nil, nil, 4 }, "timeLimit", "failed", 3 },
          { results, errors[2].kind, errors[3].kind, attempts:get() })
      end)
    end)

    it("still raises if no call can be made", function()
      local thread = coroutine.create(print)
      local view = pools.single():with { continueOnError = true }
      expect.raises("transfer", call, view, function() return thread end, { 1, 2 })
      expect.raises("cancelled", call, view, function() view:cancelAll(true) end, { 1 })
    end)
  end)

  describe(form .. " with a seed", function()
    local function draw() return math.random(1 << 40) end

    it("gives each call numbers that depend only on the seed and the index", function()
      local expected = pools.single():map(draw, range(300), { seed = 5, chunkSize = 300 })
      local function drawAfterWaiting()
        Executors.currentPool():submit(draw):get(3600)
        return draw()
      end
      assert.same(expected, (call(pools.fixed(3):with { seed = 5 }, draw, range(300))))
      local view = pools.stealing(2):with { seed = 5 }
      assert.same(expected, (call(view, drawAfterWaiting, range(300))))
      assert.not_same(expected, (call(pools.single():with { seed = 6 }, draw, range(300))))
      assert.not_equal(expected[1], expected[2])
    end)

    it("leaves the numbers of later tasks unseeded", function()
      local pool, later = pools.single(), {}
      for i = 1, 2 do
        call(pool:with { seed = 1 }, draw, { 1 })
        later[i] = pool:submit(draw):get()
      end
      assert.not_equal(later[1], later[2])
    end)
  end)

  describe("a chunk of " .. form, function()
    it("gives up the calls behind a call that waits for them", function()
      local together = Executors.newCountDownLatch(3)
      local results = call(pools.fixed(3), function(n)
        return n >= 5000 and n < 5003 and tasks.meet(together) and n or n
      end, range(10000))
      assert.same(range(10000), results)
    end)
  end)
end

describe("map's own options", function()
  local function failsAt2(n) return n == 2 and error("two", 0) or n end

  it("take the place of the view's", function()
    local view = pools.single():with { continueOnError = true }
    expect.raises("failed", view.map, view, failsAt2, range(3), { continueOnError = false })
    assert.same({ { 1 }, {} }, { pools.single():map(failsAt2, { 1 }, { continueOnError = true }) })
  end)

  it("reduce what has not failed, in order", function()
    local joined, errors = pools.fixed(2):map(failsAt2, range(5),
      { continueOnError = true, reduce = function(a, b) return a .. b end })
    assert.same({ "1345", { 2 } }, { joined, indicesOf(errors) })
  end)

  it("show the errors so far beside a timeout #realtime", function()
    Executors.simulate(function()
      local pool = Executors.newFixedThreadPool(1)
      local err = expect.raises("timeout", pool.map, pool,
        function(n) return n == 3 and Executors.sleep(60) or failsAt2(n) end, range(3),
        { continueOnError = true, timeout = 1 })
      assert.same({ { 1 }, "two" }, { err.partial, err.suppressed[1].message })
    end)
  end)

  it("are checked", function()
    local pool = pools.single()
    expect.refuses("'seed'", pool.map, pool, print, {}, { seed = 0.5 })
    expect.refuses("'seed'", pool.with, pool, { seed = "1" })
    expect.refuses("'ordered'", pool.with, pool, { ordered = 0 })
    expect.refuses("'continueOnError'", pool.map, pool, print, {}, { continueOnError = 1 })
    expect.refuses("unknown option", pool.parallelFor, pool, 1, 2, print,
      { continueOnError = true })
  end)
end)

describe("imap", function()
  it("moves quick items in batches", function()
    local pool = pools.fixed(2)
    assert.same(range(50000), (FORMS.imap(pool, tasks.identity, range(50000))))
    pool:close()
    assert.is_true(pool:getCompletedTaskCount() < 25000)
  end)

  for name, capture in pairs { ["its function does not"] = false, ["its function does"] = true } do
    it("sends a table as it is when the iterator gives it again, if " .. name, function()
      local row, sum = { inner = { n = 0 } }, 0
      local captured = capture and row
      local function nextRow()
        row.inner.n = row.inner.n + 1
        return row.inner.n <= 1000 and row or nil
      end
      local function read(item) return (captured or item).inner.n end
      for _, n in pools.fixed(2):imap(read, nextRow) do sum = sum + n end
      assert.equal(500500, sum)
    end)
  end

  it("gives a table as it was when its function returned it", function()
    local reused = {}
    local function wrap(n)
      reused.n = n
      return reused
    end
    for i, result in pools.single():imap(wrap, valuesOf(range(3000))) do assert(result.n == i) end
  end)

  it("runs every item that it has read while its iterator is blocked #threads", function()
    local ran, read = Executors.newAtomic(), 0
    local function blocksAt5000()
      if read == 5000 then
        repeat until ran:get() == read
        return nil
      end
      read = read + 1
      return read
    end
    for _ in pools.fixed(2):imap(function() return ran:add(1) end, blocksAt5000) do end
    assert.equal(5000, ran:get())
  end)

  it("gives the results before a call that never ends", function()
    local last
    local function spinsAt5000(n) return n < 5000 or tasks.spin() end
    for i in pools.fixed(2):imap(spinsAt5000, valuesOf(range(9999))) do
      last = i
      if i == 4999 then break end
    end
    assert.equal(4999, last)
  end)

  it("gives all the results before a failed call, or before its iterator's error", function()
    local pool, last = pools.fixed(2), 0
    local function failsAt5000(n) return n == 5000 and error("late", 0) or n end
    local function loop(...) for i in pool:imap(...) do last = i end end
    assert.equal(5000, expect.raises("failed", loop, failsAt5000, valuesOf(range(9999))).index)
    assert.equal(4999, last)
    last = 0
    local function step(_, n) return failsAt5000(n + 1) end
    expect.refuses("late", loop, tasks.identity, step, nil, 0)
    assert.equal(4999, last)
  end)

  it("shows an error of its iterator that it has not come to", function()
    local function twoThenFails(_, n) return n < 2 and n + 1 or error("unreadable", 0) end
    local err = expect.raises("failed", function()
      local function failsAt2(n) return n == 2 and error() end
      for _ in pools.single():imap(failsAt2, twoThenFails, nil, 0) do end
    end)
    assert.equal("unreadable", err.suppressed[1].message)
  end)

  it("keeps a window that is set, however quick the items", function()
    local read = 0
    local function endless()
      read = read + 1
      return read
    end
    for i in pools.fixed(2):with { window = 100 }:imap(tasks.identity, endless) do
      assert(read - i <= 100)
      if i == 20000 then break end
    end
  end)

  it("reads few large items ahead", function()
    local read, large = 0, ("x"):rep(200000)
    local function turnsLarge()
      read = read + 1
      return read > 20000 and large .. read or "small"
    end
    for i in pools.fixed(2):imap(string.len, turnsLarge) do
      assert(read - math.max(i, 20000) < 50)
      if i == 20200 then break end
    end
  end)

  it("reads few large buffers ahead", function()
    local read, pool = 0, pools.fixed(2)
    local function turnsLarge()
      read = read + 1
      return Executors.newBuffer("u8", read > 5000 and 200000 or 1)
    end
    for i in pool:imap(function(buffer) return #buffer end, turnsLarge) do
      assert(read - math.max(i, 5000) < 50)
      if i == 5200 then break end
    end
  end)

  it("gives the results that it has before the refusal of a pool that was shut down", function()
    local pool, last = pools.fixed(2), 0
    local function shutsDownAt500(_, n)
      if n == 500 then pool:shutdown() end
      return n + 1
    end
    local err = expect.raises("rejected", function()
      for i in pool:imap(tasks.identity, shutsDownAt500, nil, 0) do last = i end
    end)
    assert.is_true(last >= 500)
    assert.equal(last + 1, err.index)
  end)

  it("gives the results before a waiting call when its pool has been shut down", function()
    local pool, gate = pools.fixed(2), Executors.newCountDownLatch(1)
    local function shutsDownAtEnd(_, n) return n < 5000 and n + 1 or pool:shutdown() end
    local function waitsAtEnd(n) return n < 5000 or tasks.after(gate, n) end
    local ok, err = pcall(function()
      for i in pool:imap(waitsAtEnd, shutsDownAtEnd, nil, 0) do
        if i == 4999 then gate:countDown() end
      end
    end)
    assert(ok and gate:getCount() == 0 or err.kind == "rejected")
  end)

  it("refuses a table of options, but not an iterator's state", function()
    local pool = pools.single()
    expect.refuses("pool:with", pool.imap, pool, print, valuesOf {}, { continueOnError = true })
    for _, key in pool:imap(tasks.identity, pairs { seed = 1 }) do assert.equal("seed", key) end
  end)

  it("goes on if it is called again after it has raised", function()
    local function check(n) return n == 3000 and error("bad") or n end
    local items = range(5000)
    items[4000] = coroutine.create(print)
    local step, _, _, closing = pools.fixed(2):imap(check, valuesOf(items))
    local _ <close> = closing
    for index = 1, 5000 do
      local ok, result = pcall(step)
      assert(ok == (index ~= 3000 and index ~= 4000) and (ok and result or result.index) == index)
    end
    assert.is_nil(step())
  end)

  it("gives results as they are ready with ordered = false", function()
    local gate, seen, count = Executors.newCountDownLatch(1), {}, 0
    local view = pools.fixed(2):with { ordered = false }
    local function waitsAt1(n) return n == 1 and tasks.after(gate, n) or n end
    for i, n in view:imap(waitsAt1, valuesOf(range(3000))) do
      assert(i == n and not seen[i])
      seen[i], count = true, count + 1
      if count == 2999 then gate:countDown() end
    end
    assert.equal(3000, count)
  end)
end)
