local Executors = require "executors"
local expect = require "spec.support.expect"
local override = require "spec.support.modules".override
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"
local Vector = require "spec.support.vector"

local function run(fn, ...) return pools.single():submit(fn, ...):get() end

describe("a module", function()
  it("arrives as the worker's own, with the sender's settings", function()
    local _ <close> = override(Vector, "scale", 99)
    local isOwn, scale = run(function()
      return Vector == package.loaded["spec.support.vector"], Vector.scale
    end)
    assert.same({ true, 99 }, { isOwn, scale })
  end)

  it("comes home as the original", function()
    local named = { Vector, Vector.new, string }
    expect.identical(named, run(tasks.identity, named))
  end)

  it("lends its name to its functions, whose state goes on in each worker", function()
    local pool, calls = pools.single(), Vector.countCall()
    assert.equal(calls + 1, pool:submit(Vector.countCall):get())
    assert.equal(calls + 2, pool:submit(Vector.countCall):get())
    assert.equal(calls + 1, Vector.countCall())
  end)

  it("lends its name to C functions", function()
    local lpeg = require "lpeg"
    local match, P = lpeg.match, lpeg.P
    assert.equal("0x1f", run(string.format, "0x%x", 31))
    assert.equal(3, run(function() return match(P "ab", "abc") end))
    assert.equal(print, run(tasks.identity, print))
  end)

  it("is loaded for an instance of its class before the task starts", function()
    local sum = run(function(a, b) return a + b end, Vector.new(1, 1), Vector.new(2, 3))
    assert.equal(Vector, getmetatable(sum))
    assert.equal(5, sum:length())
  end)

  it("lends its name to a class table directly in it", function()
    local point = run(tasks.identity, setmetatable({ radius = 2, angle = 0 }, Vector.Polar))
    assert.equal(Vector.Polar, getmetatable(point))
  end)

  it("goes by name however many different functions have been sent", function()
    local pool = pools.single()
    for i = 1, 2100 do
      local isOwn = load([[local module = ...
        return function() return module == package.loaded["spec.support.vector"], ]] .. i .. " end")
      assert.is_true((pool:submit(isOwn(Vector)):get()))
    end
  end)

  it("goes by name after it is loaded anew, wherever it then lies in memory", function()
    assert.equal("0\n", (process.output [[
      local NAME = "spec.support.vector"
      local pool, copies = Executors.newSingleThreadExecutor(), 0
      local function isCopy(module) return module ~= package.loaded[NAME] end
      for _ = 1, 300 do
        package.loaded[NAME] = nil
        collectgarbage()
        if pool:submit(isCopy, (require(NAME))):get() then copies = copies + 1 end
      end
      print(copies)
    ]]))
  end)

  it("is found on the package.path of the pool's maker", function()
    local file <close> = process.tempFile("return { answer = 42 }")
    local _ <close> = override(package, "path", package.path .. ";" .. file.path)
    assert.same({ 42, package.cpath }, { run(function()
      return require("somewhere.else").answer, package.cpath
    end) })
  end)

  it("is found among the maker's Lua preload entries", function()
    local _ <close> = override(package.preload, "preloaded", function() return { answer = 42 } end)
    assert.equal(42, run(function() return require("preloaded").answer end))
  end)

  it("travels by name even if it was loaded after the first submit", function()
    local _ <close> = override(package.preload, "latecomer", function() return {} end)
    local pool = pools.single()
    pool:submit(tasks.identity, {}):get()
    local latecomer = require "latecomer"
    assert.equal(latecomer, pool:submit(tasks.identity, latecomer):get())
  end)

  it("that the worker cannot require is a transfer error", function()
    local pool, phantom = pools.single(), {}
    local _ <close> = override(package.loaded, "phantom", phantom)
    local err = expect.fails("transfer", pool:submit(tasks.identity, phantom))
    expect.contains(err.message, "phantom")
    assert.equal(2, pool:submit(tasks.double, 1):get())
  end)

  it("written in C stays mapped when the only worker that loaded it has ended #dynamic", function()
    assert.equal("1\t2\n", (process.output [[
      local function addressInPlugin()
        local pool <close> = Executors.newSingleThreadExecutor()
        return pool:submit(function() return (require "spec_plugin") end):get()
      end
      local call = require("spec_native").callAddress
      print(call(addressInPlugin()), call(addressInPlugin()))
    ]]))
  end)

  it("written in C may be loaded only in workers, which then end", function()
    assert.equal("ok\n", (process.output [[
      for _ = 1, 10 do
        local pool <close> = Executors.newFixedThreadPool(2)
        local function match() return require("lpeg").P("a"):match("a") end
        local first, second = pool:submit(match), pool:submit(match)
        assert(first:get() == 2 and second:get() == 2)
      end
      print("ok")
    ]]))
  end)

  it("may be an upvalue of its own loader, also once it is loaded", function()
    assert.equal("4\ttrue\n", (process.output [[
      local maths = { double = function(n) return 2 * n end }
      function package.preload.maths() return maths end
      require "maths"
      local pool = Executors.newSingleThreadExecutor()
      local result, double = pool:submit(function() return maths.double(2), maths.double end):get()
      print(result, double == maths.double)
    ]]))
  end)
end)

describe("a registered metatable", function()
  local function newClass(name, ...)
    local Class = { describe = function(self) return name .. " " .. self.id end }
    Class.__index = Class
    Executors.register(name, Class, ...)
    return Class
  end

  it("brings an instance home with its own class", function()
    local Class = newClass("spec.Home")
    local text, back = run(function(x) return x:describe(), x end, setmetatable({ id = 1 }, Class))
    assert.equal("spec.Home 1", text)
    assert.equal(Class, getmetatable(back))
  end)

  it("keeps one identity in a worker from task to task", function()
    local Class, pool = newClass("spec.Stable"), pools.single()
    pool:execute(function(x) rawset(_G, "first", getmetatable(x)) end, setmetatable({}, Class))
    local function isFirst(x) return getmetatable(x) == rawget(_G, "first") end
    assert.is_true(pool:submit(isFirst, setmetatable({}, Class)):get())
  end)

  it("gives way to the one that the other state registered", function()
    local Class = newClass("spec.Rival")
    local pool = pools.single { threadFactory = {
      init = function()
        Executors.register("spec.Rival", { __index = { describe = function() return "mine" end } })
      end,
    } }
    local instance = setmetatable({ id = 1 }, Class)
    assert.equal("mine", pool:submit(function() return instance:describe() end):get())
  end)

  it("may have __close", function()
    local Class = { __close = function(self) self.log:put("closed") end }
    Executors.register("spec.Closable", Class)
    local log = Executors.newBlockingQueue()
    run(function(x) local _ <close> = x end, setmetatable({ log = log }, Class))
    assert.equal("closed", log:poll())
  end)

  -- In processes of their own, because registering a library's metatable cannot be undone.
  local FILE_CODEC = [[
    local function register()
      Executors.register("file", getmetatable(io.stdout), {
        encode = function(file)
          assert(file:seek("set"))
          return file:read("a")
        end,
        decode = function(text)
          assert(text ~= "poison", "cannot decode")
          local file = io.tmpfile()
          file:write(text):seek("set")
          return file
        end,
      })
    end
    register()
    local pool = Executors.newSingleThreadExecutor { threadFactory = { init = register } }
    local file = io.tmpfile()
  ]]

  it("carries userdata there and back with a codec", function()
    assert.equal("true\thello\thello\n", (process.output(FILE_CODEC .. [[
      file:write("hello")
      local same, text, back = pool:submit(function(a, b)
        return a == b, a:read("a"), a
      end, file, file):get()
      print(same, text, back:read("a"))
    ]])))
  end)

  it("takes its codec to a state that has not registered it", function()
    assert.equal("hello\n", (process.output(FILE_CODEC .. [[
      file:write("hello")
      print(Executors.newSingleThreadExecutor():submit(function() return file:read("a") end):get())
    ]])))
  end)

  it("turns a codec's error into a transfer error", function()
    local out = process.output(FILE_CODEC .. [[
      local future = pool:submit(tasks.nothing, file:write("poison"))
      local _, err = pcall(future.get, future)
      print(err.kind, err.message:match("cannot decode"))
      file:close()
      _, err = pcall(pool.submit, pool, tasks.nothing, file)
      print(err.kind, err.path)
    ]])
    assert.equal("transfer\tcannot decode\ntransfer\targument #1\n", out)
  end)

  it("may be a module", function()
    assert.equal("5.0\ttrue\n", (process.output [[
      local Vector = require "spec.support.vector"
      Executors.register("Vector", Vector)
      local function measure(vector) return vector:length(), vector end
      local pool = Executors.newSingleThreadExecutor()
      local length, back = pool:submit(measure, Vector.new(3, 4)):get()
      print(length, getmetatable(back) == Vector)
    ]]))
  end)

  it("stays a module's own when a copy of it makes the worker load that module", function()
    assert.equal("true\ttrue\n", (process.output [[
      function package.preload.shapes()
        local shapes, Point = {}, {}
        Executors.register("Point", Point)
        function shapes.new() return setmetatable({}, Point) end
        function shapes.isPoint(value) return getmetatable(value) == Point end
        Point.__index = { isPoint = shapes.isPoint }
        return shapes
      end
      local pool, point = Executors.newSingleThreadExecutor(), require "shapes".new()
      local function check() return point:isPoint() end
      print(pool:submit(check):get(), pool:submit(check):get())
    ]]))
  end)

  it("reaches a reloaded pool anew when it is registered again, through subclasses too", function()
    local Base = { version = 1 }
    Base.__index = Base
    local Derived = setmetatable({}, Base)
    Derived.__index = Derived
    Executors.register("ChangingBase", Base)
    Executors.register("ChangingDerived", Derived)
    local pool, instance = pools.single(), setmetatable({}, Derived)
    local function version() return instance.version end
    assert.equal(1, pool:submit(version):get())
    Base.version = 2
    Executors.register("ChangingBase", Base)
    pool:reload()
    assert.equal(2, pool:submit(version):get())
  end)

  it("may inherit from its forerunner of the same name", function()
    local Old = Executors.register("Versioned", { __index = { version = 1 } })
    local New = Executors.register("Versioned", setmetatable({ __index = { version = 2 } }, Old))
    local pool, instance = pools.single(), setmetatable({}, New)
    for _ = 1, 2 do assert.equal(2, pool:submit(function() return instance.version end):get()) end
  end)

  it("can be sent by a finalizer while the script ends", function()
    assert.equal("first\nlast\n", (process.output [[
      local pool, Note = Executors.newSingleThreadExecutor(), Executors.register("Note", {})
      local function send(text)
        pool:execute(function(note) print(note[1]) end, setmetatable({ text }, Note))
      end
      Guard = setmetatable({}, { __gc = function() send "last" end })
      send "first"
    ]]))
  end)

  it("may have a codec that holds a value of its own type, if the worker has that too", function()
    assert.equal("true\ntransfer\n", (process.output [[
      local function register()
        local out = io.stdout
        local function both() return out and true end
        Executors.register("File", getmetatable(out), { encode = both, decode = both })
      end
      register()
      local prepared = Executors.newSingleThreadExecutor { threadFactory = { init = register } }
      print(prepared:submit(tasks.identity, io.stdout):get())
      local future = Executors.newSingleThreadExecutor():submit(tasks.identity, io.stdout)
      print(select(2, pcall(future.get, future)).kind)
    ]]))
  end)
end)
