-- Modules that are linked into the host, so that no searcher finds them.
local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local process = require "spec.support.process"

local OPEN = [[
  local open = package.loadlib(package.searchpath("spec_plugin", package.cpath), "open_built_in")
]]

---The host has opened the module, and run `hostCode`, before or after the script loads executors.
local function inHost(hostCode, source)
  local opening = OPEN .. "engine = open(); package.loaded.engine = engine; " .. hostCode .. "\n"
  local loading = 'local Executors = require "executors"\n'
  for _, start in ipairs { opening .. loading, loading .. opening } do
    local script <close> = process.tempFile(start .. [[
      local pool = Executors.newFixedThreadPool(1)
      local function run(...) return pool:submit(...):get() end
    ]] .. source)
    assert.same({ "", "" }, { process.succeeded(process.runFile(script.path)) })
  end
end

describe("a module that is built into the host #dynamic", function()
  it("is refused with the remedy until it is shared", function()
    inHost("", [[
      local engine, twice = engine, engine.twice
      package.preload.wrapper = function() return { twice = require("engine").twice, {} } end
      local wrapper = require "wrapper"
      for _, task in ipairs {
        function() return engine.twice(2) end, function() return twice(2) end,
        function() return _G.engine.twice(2) end, function() return wrapper.twice(2) end,
      } do
        local ok, err = pcall(run, task)
        assert(not ok and tostring(err):find('Executors.shareModule("engine")', 1, true), err)
      end
      assert(Executors.shareModule "engine" == engine)
      assert(run(function() return engine.twice(2) + twice(2) + wrapper.twice(2) end) == 12)]])
  end)

  it("has its constants, closures and classes in a task", function()
    inHost("", [[
      Executors.shareModule "engine"
      assert(run(function() return engine.addTen(engine.SEVEN) + engine.newCounter(4)() end) == 22)
      assert(run(function() return require("engine").twice end) == engine.twice)]])
  end)

  it("has what the host's Lua code has added to it, and to the string library", function()
    inHost([[
      local calls = 0
      function engine.count() calls = calls + 1 end
      function engine.four() return engine.twice(2) + calls end
      string.double = engine.twice]], [[
      Executors.shareModule "engine"
      assert(run(function() engine.count() return engine.four() + ("21"):double() end) == 47)
      engine.SEVEN = 8
      assert(run(function() return engine.SEVEN end) == 8)]])
  end)

  it("is opened by its own loader if package.preload has that", function()
    process.output(OPEN .. [[
      package.preload.engine = open
      local engine = Executors.shareModule "engine"
      engine.log = io.stdout
      Executors.shareModule "engine"
      engine.log = nil
      local future = Executors.newFixedThreadPool(1):submit(function()
        return engine.newCounter(1)()
      end)
      assert(future:get() == 2)]])
  end)

  it("may refer to another that refers back to it", function()
    inHost("other = { engine = engine }; engine.other, package.loaded.other = other, other", [[
      Executors.shareModule "engine"
      Executors.shareModule "other"
      assert(run(function() return engine.other.engine == engine and engine.twice(1) end) == 2)]])
  end)

  it("can be a table of loose functions", function()
    process.output(OPEN .. [[
      Twice = open().twice
      local pool = Executors.newFixedThreadPool(1)
      local function run() return pool:submit(function() return Twice(4) end):get() end
      assert(tostring(select(2, pcall(run))):find("shareModule"))
      Executors.shareModule("loose", { twice = Twice })
      assert(run() == 8)]])
  end)
end)

describe("shareModule", function()
  it("refuses what it cannot share, and says why", function()
    local share = Executors.shareModule
    expect.refuses("string expected", share, {})
    expect.refuses("no module 'absent' is loaded", share, "absent")
    expect.refuses("another module is called 'string'", share, "string", {})
    expect.refuses("table or function expected", share, "number", 1)
    expect.refuses("logger.files[1] is a userdata", share, "logger", { files = { io.stdout } })
    assert.is_nil(package.loaded.logger)
  end)

  it("is refused in a confined task", function()
    local pool = pools.single { threadFactory = { confined = true } }
    local future = pool:submit(function() Executors.shareModule("mine", {}) end)
    assert.matches("cannot share a module", expect.raises("failed", future.get, future).message)
  end)
end)
