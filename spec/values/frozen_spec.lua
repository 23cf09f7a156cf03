local Executors = require "executors"
local expect = require "spec.support.expect"
local graphs = require "spec.support.graphs"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local freeze, thaw, isFrozen = Executors.freeze, Executors.thaw, Executors.isFrozen

---A copy that is made with nothing but `pairs`, checking each entry against indexing.
local function readOut(frozen, copies)
  if not isFrozen(frozen) then return frozen end
  if copies[frozen] then return copies[frozen] end
  local copy = {}
  copies[frozen] = copy
  for key, value in pairs(frozen) do
    assert(frozen[key] == value or value ~= value)
    local own = readOut(key, copies)
    assert(copy[own] == nil)
    copy[own] = readOut(value, copies)
  end
  return copy
end

describe("a frozen table", function()
  it("has the values, the sharing and the length of any graph of data, in every state", function()
    local pool = pools.single()
    for seed = 1, 60 do
      local graph = graphs.generate(seed, 30, true)
      local frozen = freeze(graph)
      assert(graphs.isCopy(graph, thaw(frozen)), seed)
      assert(graphs.isCopy(graph, pool:submit(readOut, frozen, {}):get()), seed)
      for i, node in ipairs(graph) do assert.equal(#node, #frozen[i]) end
    end
  end)

  it("looks keys up as Lua does", function()
    local frozen = freeze { "a", "b", [0] = 0, [2.5] = 1, [true] = 2, [false] = 3, ["1"] = 4,
      [""] = 5, ["a\0b"] = 6, [1 << 53] = 7, [math.mininteger] = 8, [2.0 ^ 63] = 9 }
    for key, value in pairs { [0] = 0, [2.5] = 1, [true] = 2, [false] = 3, ["1"] = 4, [""] = 5,
      ["a\0b"] = 6, [math.mininteger] = 8, [2.0 ^ 63] = 9 } do
      assert.equal(value, frozen[key])
    end
    assert.same({ "b", 0, 7 }, { frozen[2.0], frozen[-0.0], frozen[2.0 ^ 53] })
    for _, key in ipairs { 3, -1, "2", "a", 0 / 0, {}, print, io.stdout, frozen, 1.5 } do
      assert.is_nil(frozen[key])
    end
    assert.is_nil(frozen[nil])
    assert.is_nil(freeze {}.anything)
  end)

  it("tells apart string keys of any length that differ in one byte or in a last zero", function()
    local plain = {}
    for length = 0, 20 do
      local zeros = ("\0"):rep(length)
      plain[zeros] = length
      for at = 1, length do
        local key = zeros:sub(2, at) .. "\255" .. zeros:sub(at + 1)
        plain[key] = key
        assert.is_nil(freeze { [key] = true }[zeros])
      end
    end
    assert.same(plain, readOut(freeze(plain), {}))
    assert.same(plain, thaw(freeze(plain)))
  end)

  it("finds each of 100,000 keys, and no other", function()
    local plain, wrong = {}, 0
    for i = 1, 50000 do plain["key " .. i], plain[i * 1024] = i, -i end
    local frozen = freeze(plain)
    for i = 1, 60000 do
      local key = "key " .. i
      if frozen[key] ~= plain[key] or frozen[i * 1024] ~= plain[i * 1024] then wrong = wrong + 1 end
    end
    assert.equal(0, wrong)
  end)

  it("serves ipairs, the table library and map as a list", function()
    local list, seen = freeze { 3, 1, 2, name = "x" }, {}
    for i, value in ipairs(list) do seen[i] = value end
    assert.same({ 3, 1, 2 }, seen)
    assert.same({ 3, 1, 2 }, { table.unpack(list) })
    assert.equal("3 1 2", table.concat(list, " "))
    local pool = pools.single()
    assert.same({ 3, 1, 2 }, pool:map(tasks.identity, list))
    assert.same({}, pool:map(tasks.identity, freeze(table.pack())))
    expect.refuses("no list part", pool.map, pool, tasks.identity, freeze { name = "x" })
    expect.refuses("no list part", pool.map, pool, tasks.identity, freeze { ["n\0"] = 0 })
  end)

  it("is a snapshot, which cannot be changed", function()
    local plain = { inner = { 1 } }
    local frozen = freeze(plain)
    plain.inner[1], plain.more = 2, true
    assert.same({ inner = { 1 } }, thaw(frozen))
    expect.refuses("'more' of a frozen table", function() frozen.more = 1 end)
    expect.refuses("'1' of a frozen table", function() frozen.inner[1] = nil end)
    expect.refuses("frozen table", table.insert, frozen.inner, 2)
    assert.is_false((pcall(rawset, frozen, 1, 1)))
    assert.is_false((pcall(setmetatable, frozen, {})))
    assert.is_string(getmetatable(frozen))
    thaw(frozen).inner[1] = 3
    assert.equal(1, frozen.inner[1])
  end)

  it("is itself at each read, after a collection, and when it comes back", function()
    local frozen, pool = freeze { inner = {} }, pools.single()
    local inner = frozen.inner
    collectgarbage()
    assert(rawequal(inner, frozen.inner) and rawequal(frozen, freeze(frozen)))
    local back = pool:submit(function() return { frozen, [frozen.inner] = frozen.inner } end):get()
    assert(rawequal(frozen, back[1]) and rawequal(inner, back[inner]))
    assert.is_true(Executors.explain(print, freeze { ("x"):rep(100000) }).bytes < 100)
  end)

  it("holds other frozen tables as they are, and an inner table outlives the outer", function()
    local part = freeze { deep = { "kept", ("long"):rep(20000) } }.deep
    local whole = freeze { part, [part] = true }
    assert(rawequal(part, whole[1]) and whole[part])
    part = nil -- luacheck: no unused
    for _ = 1, 3 do collectgarbage() end
    assert.same({ "kept", ("long"):rep(20000) }, thaw(whole)[1])
  end)

  it("outlives the state and the pool that froze it", function()
    local pool = pools.single()
    local frozen = pool:submit(freeze, { { "made on a worker" } }):get()
    pool:close()
    assert.equal("made on a worker", frozen[1][1])
  end)

  it("can be nested to any depth", function()
    local list, length = nil, 0
    for _ = 1, 200000 do list = { next = list } end
    list = thaw(freeze(list))
    while list do list, length = list.next, length + 1 end
    assert.equal(200000, length)
  end)

  it("can be read by a finalizer, and after one has brought it back", function()
    assert.equal("300\n", process.output [[
      collectgarbage "incremental"
      local saved, right = {}, 0
      local KEEPER =
        { __gc = function(self) saved[#saved + 1] = self.frozen[1] and self.frozen end }
      for _ = 1, 300 do
        local data = {}
        for i = 1, 200 do data[i] = { i } end
        setmetatable({}, KEEPER).frozen = Executors.freeze(data)
        while not saved[1] do local _ = {} end
        right = right + Executors.thaw(table.remove(saved))[200][1] // 200
      end
      print(right)
    ]])
  end)

  it("keeps its entries in the weak tables that cross with it", function()
    local key = freeze {}
    local notes = setmetatable({ [key] = 1 }, { __mode = "k" })
    local list = setmetatable({ key }, { __mode = "v" })
    assert.is_true(pools.single():submit(function()
      return notes[key] == 1 and list[1] == key
    end):get())
  end)

  it("is freed, since the collector hears of its memory #linux #slow", function()
    local peak = process.output [[
      local numbers = {}
      for i = 1, 500000 do numbers[i] = i end
      for _ = 1, 200 do Executors.freeze(numbers) end
      print(io.open("/proc/self/status"):read("a"):match("VmHWM:%s*(%d+)"))
    ]]
    assert(tonumber(peak) < 450 * 1024, peak) -- half of them all
  end)
end)

describe("freeze", function()
  for path, plain in pairs {
    ["argument #1.jobs[2].run"] = { jobs = { {}, { run = print } } },
    ["argument #1[1]"] = { io.stdout },
    ["argument #1.<key>"] = { [coroutine.create(print)] = 1 },
    ["argument #1.count"] = { count = Executors.newAtomic() },
    ['argument #1["a b"]'] = { ["a b"] = setmetatable({}, { __index = {} }) },
    ["argument #1"] = setmetatable({}, {}),
  } do
    it("refuses what it cannot hold at " .. path, function()
      local err = expect.raises("transfer", freeze, plain)
      assert.equal(path, err.path)
      expect.contains(err.message, "cannot be frozen")
    end)
  end

  it("names the path at every depth, beside tables that are shallow and deep", function()
    local function nested(depth, innermost)
      for _ = 1, depth do innermost = { {}, innermost, { { 1 } } } end
      return innermost
    end
    for depth = 0, 28 do
      local plain = { nested(20, "fine"), nested(depth, print), nested(3, "fine") }
      assert.equal("argument #1" .. ("[2]"):rep(depth + 1),
        expect.raises("transfer", freeze, plain).path)
      plain[2] = nested(depth, plain[1])
      assert.same(plain, thaw(freeze(plain)))
    end
  end)

  it("takes only tables, as thaw takes only frozen ones", function()
    expect.refuses("table expected", freeze, "text")
    expect.refuses("FrozenTable expected", thaw, {})
    assert.same({ true, false, false, false },
      { isFrozen(freeze {}), isFrozen {}, isFrozen(io.stdout), isFrozen() })
    local step, frozen = pairs(freeze { a = 1 })
    expect.refuses("no such key", step, frozen, "b")
    expect.refuses("FrozenTable expected", step, io.stdout)
  end)
end)
