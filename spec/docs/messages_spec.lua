-- An error speaks of the user's line and the user's call, and of nothing inside the library.
local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local CALLER = load("local fn = ... return (fn(select(2, ...)))", "=script")

local function methodsOf(object)
  local index = debug.getmetatable(object).__index
  return type(index) == "table" and index or select(2, debug.getupvalue(index, 1))
end

local function expectUsersTerms(name, ok, err)
  if ok or type(err) == "table" and err.kind == "failed" then return end
  local text = tostring(err)
  local called = text:match("bad argument[^']* to '([^']*)'")
  assert(text:find("^script:1: ") and not text:find("builtin")
    and not text:find("attempt to") and (not called or called == name or called == "fn"),
    name .. ": " .. text)
end

describe("an error", function()
  -- These would end or hold up the sweep.
  local SKIPPED = { startTrace = true, stopTrace = true, setAwaiter = true, shareModule = true,
    awaitTermination = true, simulate = true, submitToHost = true }

  it("of a script that waits for ever names the caller's line #threads #realtime", function()
    expect.contains(process.run([[
      local pool = Executors.newFixedThreadPool(1)
      pool:submit(tasks.after, Executors.newCountDownLatch(1)):get()]]).err, ":2: deadlock")
  end)

  for class, make in pairs {
    Executors = function() return nil, Executors end,
    Pool = function() return pools.scheduled(1, { onError = tasks.nothing }) end,
    View = function() return pools.single { onError = tasks.nothing }:with {} end,
    Future = function() return pools.single { onError = tasks.nothing }:submit(tasks.nothing) end,
    Buffer = function() return Executors.newBuffer("u8", 1) end,
  } do
    it("of a wrong call to " .. class .. " names the caller's line and call #realtime", function()
      local done = Executors.completedFuture()
      local values = { 0, 0 / 0, "text", io.stdout, tasks.nothing, { io.stdout },
        { tasks.nothing }, done }
      local self, functions = make()
      for name, fn in pairs(functions or methodsOf(self)) do
        local isSkipped = SKIPPED[name] or type(fn) ~= "function"
        for number = 0, isSkipped and -1 or name:find("^new") and 80 or 728 do
          local all = { self, values[number % 9], values[number // 9 % 9], values[number // 81] }
          expectUsersTerms(name, pcall(CALLER, fn, table.unpack(all, self and 1 or 2, 4)))
          if number < 81 then expectUsersTerms(name, pcall(CALLER, fn, all[2], all[3])) end
        end
        if name:find("^shutdown") or name == "close" then self = make() end
      end
    end)
  end

  it("of a missing library names `libs`", function()
    local pool = pools.single { threadFactory = { libs = {} } }
    expect.contains(expect.fails("failed", pool:submit(load "return io.read()")).message, "libs")
  end)

  it("of `checks` names a module whose state stays behind", function()
    local _, err = process.output [[
      package.preload.logger = function()
        local file
        return { open = function() file = io.tmpfile() end, log = function() return file end }
      end
      local logger = require "logger"
      logger.open()
      Executors.newFixedThreadPool(1, { checks = true }):submit(function() logger.log() end):get()]]
    expect.contains(err, "module 'logger' does not reach the task")
  end)

  it("of `checks` names a global table that a helper has changed", function()
    local _, err = process.output [[
      Stats = {}
      local function tally(x) Stats[x] = 1 end
      local pool = Executors.newFixedThreadPool(1, { checks = true })
      pool:map(function(x) tally(x) return x end, { 1 })]]
    expect.contains(err, "changed its copy of global 'Stats'")
  end)

  it("that is a table shows its fields", function()
    local err = expect.fails("failed", pools.single():submit(error, { status = 404 }))
    assert.equal("the task raised a table value: status = 404", err.message)
  end)

  it("of a task shows no built-in script in its traceback", function()
    local pool = pools.stealing(2)
    for _, body in ipairs {
      function() return (Executors.forkJoin(tasks.raise, "a", "b")) end,
      function() return (pool:map(tasks.identity, { 1, 2 }, { progress = tasks.raise })) end,
    } do
      assert.is_nil(tostring(expect.fails("failed", pool:submit(body))):find("builtin"))
    end
  end)

  it("of a deadlock inside a bulk call names the caller's line #threads", function()
    local pool = pools.single()
    local err = expect.fails("failed", pool:submit(function()
      return (pool:invokeAll { tasks.nothing }), pool:map(tasks.identity, { 1 })
    end))
    assert.matches("^[^\n]*spec.lua:%d+: deadlock", err.message)
  end)
end)
