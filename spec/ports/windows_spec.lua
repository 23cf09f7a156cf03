-- What the specs that are tagged #posix or #linux show elsewhere. The children are Lua scripts.

local Executors = require "executors"
local expect = require "spec.support.expect"
local native = require "spec_native"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local function expectAsInMain(fn, ...)
  assert.same(table.pack(fn(...)), table.pack(pools.single():submit(fn, ...):get()))
end

local function output(command, mode)
  local pipe <close> = assert(io.popen(command, mode))
  return pipe:read("a")
end

-- Writes its process id to the file `arg[1]`, and then `arg[2]` to stdout, and never ends.
local STAYS = [[
  local native = require "spec_native"
  io.open(arg[1], "w"):write(native.pid(), "\n"):close()
  io.stdout:write((arg[2] or ""):gsub("R", "\r") .. ""):flush()
  native.sleep(3600)]]

local function pidIn(file)
  expect.eventually(true, function() return file:read():find("\n") ~= nil end)
  return tonumber(file:read())
end

describe("on #windows a worker's commands give what the main state's do:", function()
  it("exit codes", function()
    local pool = pools.single()
    local function viaPopen(command) return io.popen(command):close() end
    assert.is_true(pool:submit(os.execute):get())
    for _, command in ipairs { "exit 0", "exit 3", "exit 70000", "no-such-program 2>NUL" } do
      local expected = { viaPopen(command) }
      assert.same(expected, { pool:submit(viaPopen, command):get() })
      assert.same(expected, { pool:submit(os.execute, command):get() })
    end
  end)

  for _, mode in ipairs { "", "t", "b" } do
    it(("line ends that are read in mode 'r%s'"):format(mode), function()
      local script <close> = process.tempFile [[io.write(("a\nb\r\n\r"):rep(50000))]]
      expectAsInMain(output, process.command(script.path), "r" .. mode)
    end)

    it(("line ends that are written in mode 'w%s'"):format(mode), function()
      local copy <close> = process.tempFile()
      local script <close> = process.tempFile [[io.open(arg[1], "wb"):write(io.read("a")):close()]]
      expectAsInMain(function(command, path)
        local pipe = io.popen(command, "w" .. mode)
        pipe:write(("a\nb\r\n\r"):rep(100000), 1, 2.5)
        local file <close> = pipe:close() and io.open(path, "rb")
        return file:read("a")
      end, process.command(script.path, copy.path), copy.path)
    end)
  end

  it("quotes, pipes and redirections", function()
    expectAsInMain(output, [[echo "two  words"& echo b 1>&2 2>NUL >NUL& echo %COMSPEC%]])
  end)

  it("a bad mode", function()
    expectAsInMain(function() return (pcall(io.popen, "exit", "rx")) end)
  end)
end)

describe("on #windows", function()
  it("a write that nobody reads fails", function()
    assert.same({ nil, "Broken pipe", 32 }, { pools.single():submit(function()
      local pipe <close> = io.popen("exit 4", "w")
      return pipe:write(("x"):rep(1 << 20))
    end):get() })
  end)

  it("commands run side by side, and none holds another's pipe open", function()
    local script <close>, ids = process.tempFile(STAYS), process.tempFile()
    local _ <close> = ids
    local copier <close> = process.tempFile "io.read('a')"
    local pool, opened, gate = pools.fixed(2), Executors.newCountDownLatch(1),
      Executors.newCountDownLatch(1)
    local first = pool:submit(function(command)
      local pipe = io.popen(command, "w")
      tasks.hold(opened, gate)
      return pipe:close()
    end, process.command(copier.path))
    opened:await()
    pool:submit(os.execute, process.command(script.path, ids.path))
    local pid = pidIn(ids)
    gate:countDown()
    assert.is_true((first:get()))
    assert.is_true(native.isAlive(pid))
    pool:shutdownNow()
    pool:awaitTermination()
  end)

  for name, wait in pairs {
    ["os.execute"] = { os.execute },
    ["a read"] = { output },
    ["a read that has met a carriage return"] = { output, "50R" },
    ["a write"] = { function(command) io.popen(command, "w"):write(("x"):rep(1 << 22)) end },
    ["a close"] = { function(command) io.popen(command):close() end },
  } do
    it("an interrupt ends the shell's own child during " .. name, function()
      local script <close>, ids = process.tempFile(STAYS), process.tempFile()
      local _ <close> = ids
      local pool = pools.single()
      local future = pool:submit(wait[1], process.command(script.path, ids.path, wait[2]))
      local pid = pidIn(ids)
      expect.steadily(false, future.isDone, future)
      future:cancel(true)
      assert.equal(4, pool:submit(tasks.double, 2):get())
      expect.eventually(false, native.isAlive, pid)
    end)
  end

  it("a time limit ends a command", function()
    local script <close>, ids = process.tempFile(STAYS), process.tempFile()
    local _ <close> = ids
    local pool = pools.single()
    expect.fails("timeLimit",
      pool:with { timeLimit = 0.2 }:submit(output, process.command(script.path, ids.path)))
    assert.equal(4, pool:submit(tasks.double, 2):get())
  end)

  it("a worker's name is its thread's description", function()
    local pool = pools.single { threadFactory = { name = "größe" } }
    assert.equal("größe-1", pool:submit(native.threadName):get())
  end)

  for _, wait in ipairs { "future:get()", "pool:close()", "Executors.sleep(3600)" } do
    it("Ctrl-C ends " .. wait .. " with the interpreter's own error", function()
      local outcome = process.run([[
        local pool <close> = Executors.newSingleThreadExecutor()
        local started = Executors.newCountDownLatch(1)
        local future = pool:submit(function()
          started:await()
          require("spec_native").ctrlC()
          while true do end
        end)
        started:countDown()
      ]] .. wait)
      assert.equal(1, outcome.status)
      expect.contains(outcome.err, "interrupted!")
    end)
  end
end)
