local Executors = require "executors"
local expect = require "spec.support.expect"
local graphs = require "spec.support.graphs"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local function echo(...) return pools.single():submit(tasks.identity, ...):get() end

local function run(fn, ...) return pools.single():submit(fn, ...):get() end

local function refused(fn, ...)
  local pool = pools.single()
  local err = expect.raises("transfer", pool.submit, pool, fn, ...)
  assert.equal(2, pool:submit(tasks.double, 1):get(), "the pool is unharmed")
  return err
end

describe("a plain value", function()
  it("keeps a number's type and bits", function()
    for _, n in ipairs { 0, -1, math.maxinteger, math.mininteger } do
      assert.same({ n, "integer" }, { echo(n), math.type(echo(n)) })
    end
    for _, x in ipairs { 1.0, -0.0, 0.1, 5e-324, math.huge, 0 / 0, -(0 / 0) } do
      assert.equal("float", math.type(echo(x)))
      assert.equal(string.pack("d", x), string.pack("d", (echo(x))))
    end
  end)

  it("keeps a string's bytes", function()
    for _, text in ipairs { "", "a \0 b", "\255\254\r\n", ("0123456789\0"):rep(200000) } do
      assert.is_true(text == echo(text))
    end
  end)

  it("keeps booleans, nils and light userdata", function()
    local pointer = debug.upvalueid(echo, 1)
    assert.same({ true, false, nil, pointer, n = 6 },
      table.pack(echo(true, false, nil, pointer, nil, nil)))
  end)

  it("may be one of ten thousand arguments and results", function()
    local many = {}
    for i = 1, 10000 do many[i] = i end
    assert.same(many, { echo(table.unpack(many)) })
  end)
end)

describe("a table", function()
  it("is copied when it is handed over", function()
    local pool, argument = pools.single(), { n = 1 }
    local gate = pools.occupy(pool)
    local future = pool:submit(function(copy)
      copy.n = copy.n + 10
      return copy
    end, argument)
    argument.n = 2
    gate:countDown()
    assert.same({ 11, 2 }, { future:get().n, argument.n })
  end)

  it("arrives as a real table, holes and odd keys included", function()
    local odd = { 1, nil, 3, [0] = "zero", [-1] = "minus", [1.5] = "float", [true] = false }
    assert.same(odd, echo(odd))
    assert.same({ "k", "v" }, { run(next, { k = "v" }) })
  end)

  it("has the length of its original, whatever its holes", function()
    local pool = pools.single()
    local function lengths(list) return #list, #Executors.thaw(Executors.freeze(list)), list end
    for holes = 0, 255 do
      local fields, grown = {}, {}
      for i = 1, 8 do
        fields[i], grown[i] = holes >> i - 1 & 1 == 1 and "nil" or "true", true
      end
      for i = 1, 8 do grown[i] = fields[i] == "true" or nil end
      for _, list in ipairs { load("return {" .. table.concat(fields, ",") .. "}")(), grown } do
        local length, thawed, back = pool:submit(lengths, list):get()
        assert.same({ #list, #list, #list }, { length, thawed, #back })
      end
    end
  end)

  it("keeps cycles and shared references, across the function and its arguments", function()
    local shared = {}
    shared.self, shared[shared] = shared, "key"
    assert.is_true(run(function(a, b)
      return a == shared and b.inner == a and a.self == a and a[a] == "key"
    end, shared, { inner = shared }))
  end)

  it("is read raw", function()
    local function trap() error("a metamethod ran") end
    local guarded = setmetatable({ 1, 2, x = 3 }, {
      __index = trap, __newindex = trap, __pairs = trap, __len = trap, __metatable = "locked",
    })
    local copy = echo(guarded)
    assert.same({ 2, 3, "locked" }, { rawlen(copy), rawget(copy, "x"), getmetatable(copy) })
  end)

  it("brings a copy of its metatable, with inheritance", function()
    local Base = { greet = function(self) return "hello " .. self.name end }
    local Class = setmetatable({}, { __index = Base })
    Class.__index = Class
    local a, b = setmetatable({ name = "a" }, Class), setmetatable({ name = "b" }, Class)
    assert.equal("hello a", run(function() return a:greet() end))
    local copyA, copyB = echo(a, b)
    assert.equal(getmetatable(copyA), getmetatable(copyB))
    assert.equal(Class, getmetatable(copyA))
  end)

  for _, event in ipairs { "__gc", "__close" } do
    it("is refused when an unregistered metatable has " .. event, function()
      local err = refused(tasks.nothing, { file = setmetatable({}, { [event] = tasks.nothing }) })
      assert.equal("argument #1.file", err.path)
      expect.contains(err.message, event)
    end)
  end

  local function listOf(length)
    local head
    for i = length, 1, -1 do head = { value = i, next = head } end
    return head
  end

  local function orderedLength(node)
    local length = 0
    while node and node.value == length + 1 do length, node = length + 1, node.next end
    return length
  end

  it("may be 100,000 deep", function()
    assert.equal(100000, orderedLength(echo(listOf(100000))))
  end)

  it("may be a linked list of a million nodes #slow", function()
    assert.equal(1000000, orderedLength(echo(listOf(1000000))))
  end)
end)

describe("a function", function()
  it("takes its upvalues as they are at each submit", function()
    local pool, n = pools.single(), 0
    local function bump()
      n = n + 100
      return n
    end
    for i = 1, 3 do
      n = i
      assert.equal(100 + i, pool:submit(bump):get())
      assert.equal(i, n)
    end
  end)

  it("may be mutually recursive", function()
    local isOdd
    local function isEven(n) return n == 0 or isOdd(n - 1) end
    function isOdd(n) return n ~= 0 and isEven(n - 1) end
    assert.is_true(run(isEven, 10))
  end)

  it("goes on sharing an upvalue with another function, there and back", function()
    local n = 0
    local bump, read = echo(function() n = n + 1 end, function() return n end)
    bump()
    bump()
    assert.same({ 2, 0 }, { read(), n })
  end)

  it("does not share upvalues with an earlier task of the same code", function()
    local pool = pools.single()
    local function keeper(value)
      return function()
        local earlier = rawget(_G, "kept")
        rawset(_G, "kept", function() return value end)
        return earlier and earlier()
      end
    end
    pool:submit(keeper("first"))
    assert.equal("first", pool:submit(keeper("second")):get())
  end)

  it("may be its own argument, also once it has been sent before", function()
    local pool = pools.single()
    local function areSame(first, second) return first == second end
    local function compare(other) return other == debug.getinfo(1, "f").func end
    for _ = 1, 3 do
      assert.is_true(pool:submit(areSame, areSame, areSame):get())
      assert.is_true(pool:submit(compare, compare):get())
    end
  end)

  it("is not mistaken for the task's own after a tail call has left that", function()
    local function forkOthers(count)
      for i = 1, count do
        collectgarbage()
        if Executors.fork(function() return -i end):get() ~= -i then return "another ran" end
      end
      return count
    end
    local pool = pools.stealing(1)
    for count = 1, 20 do
      assert.equal(count, pool:submit(function() return forkOthers(count) end):get())
    end
  end)

  it("is not mistaken for another on its line or with its chunk name", function()
    local pool = pools.single()
    local one, two = function() return 1 end, function() return 2 end
    assert.same({ 1, 2 }, { pool:submit(one):get(), pool:submit(two):get() })
    for i = 1, 3000 do
      if i % 500 == 0 then collectgarbage() end
      assert.equal(i, pool:submit(load("return " .. i, "=reloaded")):get())
    end
  end)

  it("finds the globals at any upvalue position, and without debug information", function()
    local side = 9
    assert.equal(12, run(function() return side + math.sqrt(side) end))
    assert.equal(3, run(load(string.dump(load("return math.sqrt(9)"), true))))
  end)

  it("brings a copy of an environment of its own", function()
    assert.equal(42, run(load("return answer", "=sandboxed", "t", { answer = 42 })))
  end)

  it("does not pass an assignment to _ENV on to its next run", function()
    local pool = pools.single()
    local task = load("local before = type(_G); _ENV = {}; return before")
    assert.same({ "table", "table" }, { pool:submit(task):get(), pool:submit(task):get() })
  end)
end)

describe("the globals", function()
  it("are the other state's own, and last from task to task", function()
    local pool = pools.single()
    assert.is_true(pool:submit(function(t) return t.env == _G end, { env = _G }):get())
    assert.equal(_G, pool:submit(function() return _G end):get())
    pool:execute(function() rawset(_G, "remembered", 7) end)
    assert.equal(7, pool:submit(rawget, _G, "remembered"):get())
    assert.is_nil(rawget(_G, "remembered"))
  end)

  it("are explained when one is missing", function()
    local pool = pools.single()
    for _, code in ipairs { "return helper()", "return helper.size", "return helper + 1" } do
      local err = expect.fails("failed", pool:submit(load(code)))
      expect.contains(err.message, "helper")
      expect.contains(err.message, "own globals")
    end
    assert.not_matches("own globals", expect.fails("failed", pool:submit(error, "other")).message)
  end)

  it("do not name a script's own functions, which are copied", function()
    assert.equal("42\n", (process.output [[
      function double(n) return 2 * n end
      print(Executors.newSingleThreadExecutor():submit(double, 21):get())
    ]]))
  end)
end)

describe("a value that cannot cross", function()
  local thread = coroutine.create(print)

  it("is named by its path in an argument", function()
    assert.equal("argument #2", refused(tasks.nothing, 1, thread).path)
    assert.equal("argument #1.list[2]", refused(tasks.nothing, { list = { 1, thread } }).path)
    local file <close> = io.tmpfile()
    local err = refused(tasks.nothing, { conn = { socket = file } })
    assert.equal("argument #1.conn.socket", err.path)
    expect.contains(err.message, err.path)
  end)

  it("is named by its upvalue", function()
    local log = thread
    assert.equal("upvalue 'log'", refused(function() return log end).path)
  end)

  it("is found as a key, and far down a list", function()
    expect.contains(refused(tasks.nothing, { [thread] = true }).path, "argument #1")
    local deep = { thread }
    for _ = 1, 20000 do deep = { next = deep } end
    expect.contains(refused(tasks.nothing, deep).path, "argument #1.next")
  end)

  it("may be a C function that no module names", function()
    assert.equal("argument #1", refused(tasks.nothing, ("text"):gmatch(".")).path)
  end)

  it("fails the future when it is a result", function()
    local pool = pools.single()
    local future = pool:submit(function() return 1, { co = coroutine.create(print) } end)
    assert.matches("#2%.co$", expect.fails("transfer", future).path)
    assert.equal(2, pool:submit(tasks.double, 1):get())
  end)

  it("is refused in a pool's hooks", function()
    local err = expect.raises("transfer", pools.single, { onError = function() return thread end })
    expect.contains(err.path, "upvalue 'thread'")
  end)
end)

describe("the library's own objects", function()
  it("cross as themselves", function()
    local pool = pools.single()
    local objects = {
      pool, pool:submit(tasks.nothing), Executors.newAtomic(), Executors.newCountDownLatch(1),
      Executors.newBlockingQueue(), Executors.newBuffer("u8", 1),
    }
    for i, copy in ipairs(echo(objects)) do assert.equal(objects[i], copy) end
  end)

  it("include views", function()
    local view = pools.single():with { name = "carried" }
    assert.equal("carried", run(function() return view:submit(tasks.nothing):getName() end))
  end)

  it("include their methods", function()
    local queue, buffer = Executors.newBlockingQueue(), Executors.newBuffer("u8", 1)
    run(queue.put, queue, "put")
    run(buffer.fill, buffer, 7)
    assert.same({ "put", 7 }, { queue:poll(), buffer[1] })
    assert.equal(queue.take, echo(queue.take))
  end)

  it("include an error that could not be received at the first try", function()
    local future = pools.single():submit(function()
      package.loaded.onlyThere = {}
      return select(2, pcall(Executors.asCompleted({ Executors.currentTask() }, 0))),
        package.loaded.onlyThere
    end)
    expect.fails("transfer", future)
    package.loaded.onlyThere = {}
    local err = future:get()
    package.loaded.onlyThere = nil
    assert.equal("timeout", err.kind)
  end)
end)

describe("a random graph of values", function()
  it("comes back with the same values and shape, and what metatables reach as it was", function()
    local pool = pools.fixed(2)
    for seed = 1, 300 do
      local graph = graphs.generate(seed, 40)
      local copy = pool:submit(tasks.identity, graph):get()
      assert.is_true(graphs.isCopy(graph, copy, true), "seed " .. seed)
    end
  end)

  it("is told apart from one that differs", function()
    assert.is_true(graphs.isCopy(graphs.generate(1, 40), graphs.generate(1, 40)))
    assert.is_false(graphs.isCopy(graphs.generate(1, 40), graphs.generate(2, 40)))
    local shared = {}
    assert.is_false(graphs.isCopy({ shared, shared }, { {}, {} }))
    assert.is_false(graphs.isCopy({ 1 }, { 1.0 }))
  end)
end)

describe("a long string", function()
  it("arrives whole however often it crosses, while others take its address", function()
    local pool = pools.fixed(2)
    for round = 1, 150 do
      local text = string.char(round):rep(70000)
      for _ = 1, 3 do
        local same, first, other = pool:submit(function()
          if round % 7 == 0 then collectgarbage() end
          return text, text:byte(1), string.char(text:byte(-1) + 1):rep(#text)
        end):get()
        assert(same == text and first == round and other == string.char(round + 1):rep(70000))
      end
      if round % 3 == 0 then collectgarbage() end
    end
  end)

  it("is no longer copied once it has been sent twice", function()
    local pool, text = pools.single(), ("x"):rep(1 << 20)
    local function address(value) return ("%p"):format(value) end
    local function addresses()
      local there, back = pool:submit(function() return address(text), text end):get()
      return { there, address(back) }
    end
    pool:submit(collectgarbage, "stop"):get()
    collectgarbage "stop"
    finally(function() collectgarbage "restart" end)
    addresses()
    local second = addresses()
    assert.equal(address(text), second[2])
    if _VERSION == "Lua 5.4" then assert.same(second, addresses()) end
  end)

  it("is freed after a few collections, however often it was sent", function()
    local pool = pools.single()
    local function settled()
      for _ = 1, 4 do collectgarbage() end
      return collectgarbage "count"
    end
    local before = settled()
    do
      local text = ("x"):rep(8 << 20)
      for _ = 1, 3 do assert.equal(#text, #pool:submit(tasks.identity, text):get()) end
    end
    assert.is_true(settled() < before + 4096 and pool:submit(settled):get() < 4096)
  end)
end)

describe("a new closure", function()
  it("runs its own code, while other functions come and go at the same addresses", function()
    local pool, wrong = pools.single(), 0
    for round = 1, 1500 do
      local make = load("local n = ... return function() return n + " .. round .. " end")
      for n = 1, 3 do
        if pool:submit(make(n)):get() ~= n + round then wrong = wrong + 1 end
      end
      if round % 50 == 0 then collectgarbage() end
    end
    assert.equal(0, wrong)
  end)

  it("of large code works on each worker, and after the sender has forgotten that code", function()
    local pool, long = pools.fixed(2), ("a long constant "):rep(400)
    local make = load("local n = ... return function() local s = '" .. long .. "' " ..
      ("n = n + 1 "):rep(1000) .. "return n, s, function() return s end end")
    local n, text, getter = pool:submit(make(1)):get()
    for i = 1, 1100 do pool:submit(load("return " .. i)):get() end
    pool:close()
    collectgarbage()
    assert.same({ 1001, long, long }, { n, text, getter() })
  end)
end)
