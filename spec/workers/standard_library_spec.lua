-- Where a worker has functions of its own in place of standard ones, they behave alike.

local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

for _, factory in ipairs { "fixed", "stealing" } do
  describe("the standard library on a " .. factory .. " pool", function()
    local function expectAsInMain(fn, ...)
      assert.same({ fn(...) }, { pools[factory](1):submit(fn, ...):get() })
    end

    it("lets a coroutine close itself where Lua does", function()
      expectAsInMain(function()
        local log = {}
        log.results = { pcall(coroutine.wrap(function()
          local _ <close> = setmetatable({}, { __close = function() log.isClosed = true end })
          pcall(coroutine.close)
          return "went on"
        end)) }
        return log
      end)
    end)

    it("keeps the name and the position in an argument error", function()
      local reader = process.WINDOWS and "sort >NUL" or "cat >/dev/null"
      expectAsInMain(function(calls)
        local messages = {}
        for _, call in ipairs(calls) do
          local chunk = assert(load("local pipe <close> = ... " .. call, "=call"))
          local pipe = call:find(";$") and io.popen(reader, "w")
            or call:find("^pipe") and io.popen("exit")
          local ok, message = pcall(chunk, pipe)
          messages[call] = not ok and message or error(call .. " raised nothing")
        end
        return messages
      end, {
        "load()", "load({})", "load('', {})", "load('', '', {})", "local alias = load alias(true)",
        "pcall()", "xpcall()", "xpcall(print)", "xpcall(print, 1)",
        "print(setmetatable({}, { __tostring = function() end }))",
        "os.setlocale({})", "os.setlocale(nil, 'none')", "os.execute({})",
        "os.date({})", "os.date('%')", "os.date('%Ez tail')", "os.date('*t', 0.5)",
        "os.date('!*t', 1 << 62)",
        "coroutine.resume()", "coroutine.resume(1)", "coroutine.wrap()", "coroutine.close(1)",
        "coroutine.isyieldable(1)", "coroutine.close((coroutine.running()))", "coroutine.yield()",
        "local f = coroutine.wrap(type) f(1) f()", "coroutine.wrap(error)('text')",
        "debug.sethook(1)", "debug.sethook(1, 'l')", "debug.sethook(print, 'l', 'x')",
        "debug.sethook(coroutine.create(print), print)",
        "io.popen()", "io.popen('true', 'rw')", "io.read('x')", "io.read(1.5)", "io.write({})",
        "io.lines({})", "io.lines(nil, table.unpack({}, 1, 251))", "io.stdin:read({})",
        "io.stdout:write(nil)", "io.stdout.write()", "io.stdout.write(1)", "io.stdout.read()",
        "io.stdout.lines({})", "io.stdout.flush(io)", "io.stdout:setvbuf('x')",
        "pipe:read('x')", "pipe:read('a', {})", "pipe:lines('x')()", "pipe:write(1, {});",
        "pipe:setvbuf();", "pipe:setvbuf('no', {});",
      })
    end)

    it("gives the same dates #posix", function()
      expectAsInMain(function(formats)
        local dates = {}
        for _, format in ipairs(formats) do
          dates[format] = { os.date(format, 0), os.date(format, 1700000000) }
        end
        return dates
      end, { "*t", "!*t", "", "%c", "!%Y-%m-%dT%H:%M:%S", "%Ey %Od %% %j\0%p" })
    end)

    it("adds no frame to an xpcall's handler", function()
      expectAsInMain(function()
        local function above(text) return text:match("^(.-)in function 'xpcall'") end
        local function fail() error("failed") end
        local function describeCaller() return debug.getinfo(1, "t"), debug.getinfo(2, "Sln") end
        return above(select(2, xpcall(fail, debug.traceback))),
          above(select(2, xpcall(fail, function(err) return (debug.traceback(err)) end))),
          select(2, xpcall(fail, function() return { describeCaller() } end)),
          select(2, xpcall(fail, function() return debug.getinfo(1, "t") end))
      end)
    end)

    it("runs a task as if on the main thread", function()
      expectAsInMain(function()
        local co, isMain = coroutine.running()
        local function inner()
          return select(2, coroutine.running()), coroutine.isyieldable(), coroutine.status(co),
            coroutine.isyieldable(co), coroutine.resume(co)
        end
        return isMain, coroutine.isyieldable(), coroutine.status(co), { coroutine.resume(co) },
          { coroutine.wrap(inner)() }
      end)
    end)

    it("has functions that cross as the standard ones", function()
      local write, flush = io.stdout.write, io.stdout.flush
      local standard = { os.execute, io.popen, io.read, io.write, io.lines, io.flush, debug.sethook,
        debug.gethook, coroutine.running, write, flush }
      local pool = pools[factory](1)
      expect.identical(standard, pool:submit(tasks.identity, standard):get())
      assert.is_true(pool:submit(function() return write == io.stdout.write end):get())
    end)

    it("calls no xpcall handler for an interrupt, however deep the stack", function()
      local log = Executors.newBlockingQueue()
      local function descend(depth, started)
        if depth == 0 then tasks.spin(started) end
        local function handler() log:put("handler") end
        if depth % 20000 ~= 0 then return (descend(depth - 1, started)) end
        local _ <close> = tasks.guard(log)
        xpcall(descend, handler, depth - 1, started)
      end
      pools.start(pools[factory](1), function(started) descend(60000, started) end):cancel(true)
      expect.delivers({ "interrupted", "interrupted", "interrupted" }, log)
    end)
  end)
end

describe("a task's xpcall", function()
  it("keeps its handler when a task that runs in its place is interrupted", function()
    assert.same({ false, "HANDLED" }, { pools.stealing(1):submit(xpcall, function()
      local inner = Executors.fork(function()
        Executors.currentTask():cancel(true)
        tasks.spin()
      end)
      table.sort({ 1, 2 }, function() return not inner:wait() end)
      error("handled", 0)
    end, string.upper):get() })
  end)
end)

describe("os.setlocale on a worker", function()
  it("may ask for the locale that is set", function()
    assert.equal("C", pools.single():submit(os.setlocale, "C", "numeric"):get())
  end)
end)

describe("a worker's warnings", function()
  local SAY = [[
    local function say()
      warn("in ", "pieces")
      warn("@unknown")
      setmetatable({}, { __gc = function() error("in a finalizer", 0) end })
      collectgarbage()
      warn("@off")
      warn("unsaid")
    end
  ]]

  local function warnings(source) return select(2, process.output(SAY .. source)) end

  it("are off until they are switched on", function()
    assert.equal("", warnings "Executors.newSingleThreadExecutor():submit(say):get()")
  end)

  for where, source in pairs {
    ["the task"] = [[
      Executors.newSingleThreadExecutor():submit(function() say(warn("@on")) end):get()]],
    ["the state that made the pool"] = [[
      warn("@on")
      Executors.newSingleThreadExecutor():submit(say):get()]],
    ["the worker that made the pool"] = [[
      Executors.newSingleThreadExecutor():submit(function()
        warn("@on")
        Executors.newSingleThreadExecutor():submit(say):get()
      end):get()]],
  } do
    it("read as the main state's, once " .. where .. " has switched them on", function()
      local expected = warnings "say(warn('@on'))"
      expect.contains(expected, "in a finalizer")
      assert.equal(expected, warnings(source))
    end)
  end

  it("come whole from many workers", function()
    local rest, count = warnings [[
      warn("@on")
      local pool <close> = Executors.newFixedThreadPool(4)
      for id = 1, 4 do
        pool:execute(function()
          for _ = 1, 500 do warn(id, id, id) end
        end)
      end
    ]]:gsub("Lua warning: (%d)%1%1\n", "")
    assert.same({ "", 2000 }, { rest, count })
  end)
end)
