-- os.execute and io.popen on a worker.

local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"
local proc = require "spec.support.proc"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local function output(command)
  local pipe <close> = assert(io.popen(command))
  return pipe:read("a")
end

local function expectAsInMain(fn, ...)
  assert.same(table.pack(fn(...)), table.pack(pools.single():submit(fn, ...):get()))
end

describe("a worker's commands give what the main state's do: #posix", function()
  for name, fn in pairs {
    ["exit codes and signals"] = function()
      local results = { { os.execute() } }
      for _, command in ipairs { "", "exit 0", "exit 3", "kill -9 $$", "no-such-program 2>&-" } do
        results[#results + 1] = { os.execute(command) }
        results[#results + 1] = { io.popen(command):close() }
        results[#results + 1] = { io.close(io.popen(command, "w")) }
      end
      return results
    end,
    ["the kind of file"] = function()
      local pipe = io.popen("true")
      local before = { io.type(pipe), getmetatable(pipe) == getmetatable(io.stdout), pipe:seek() }
      pipe:close()
      return before, io.type(pipe), tostring(pipe), select(2, pcall(pipe.read, pipe))
    end,
    ["the wrong direction #glibc"] = function()
      local reading <close>, writing = io.popen("true"), io.popen("cat", "w")
      return { reading:write("x") }, { writing:read(1) }, { writing:close() }
    end,
    ["lines"] = function()
      local pipe, got = io.popen([[printf 'one\n\n12 rest\nlast']]), {}
      for first, rest in pipe:lines(1, "L") do got[#got + 1] = { first, rest } end
      local iterator = pipe:lines()
      pipe:close()
      return got, pcall(iterator)
    end,
    ["the default files"] = function()
      local path = os.tmpname()
      io.output(io.popen("cat >" .. path, "w"))
      io.write("a ", 1, " ", 2.0, " ", 1e100, "\n"):write("b\nc\n", ("long"):rep(50000))
      local closed = { io.flush() and true, io.close() }
      io.output(io.stdout)
      io.input(io.popen("cat " .. path))
      local got = { io.read("l", 2) }
      for line in io.lines() do got[#got + 1] = line end
      io.input():close()
      io.input(io.stdin)
      return closed, got, os.remove(path)
    end,
    ["a file that was written and not flushed"] = function()
      local path = os.tmpname()
      local file <close> = assert(io.open(path, "w"))
      file:write("not flushed")
      return output("cat " .. path), os.remove(path)
    end,
  } do
    it(name, function() expectAsInMain(fn) end)
  end

  it("any formats on any text, as a file does", function()
    local PIECES = { "0", "1", "9", "x", "X", "e", "E", "p", "f", "-", "+", ".", " ", "\n", "\0",
      "0x", "\255", ("7"):rep(99), ("line"):rep(300) }
    local FORMATS = { "n", "n", "n", "n", "*n", "l", "L", 0, 1, 1, 5 }
    local function readAll(open, source, formats)
      local file <close>, got = assert(open(source)), {}
      for i = 1, #formats, 2 do
        got[#got + 1] = table.pack(file:read(formats[i], formats[i + 1]))
      end
      return got, file:read("a", "a", 0)
    end
    local pool, text = pools.single(), process.tempFile()
    local _ <close> = text
    for seed = 1, 40 do
      math.randomseed(seed)
      local pieces, formats = {}, {}
      for i = 1, 600 do pieces[i] = PIECES[math.random(#PIECES)] end
      for i = 1, 600 do formats[i] = FORMATS[math.random(#FORMATS)] end
      text:write(table.concat(pieces))
      assert.same({ readAll(io.open, text.path, formats) },
        { pool:submit(readAll, io.popen, "cat " .. text.path, formats):get() }, "seed " .. seed)
    end
  end)
end)

describe("a pipe on a worker #posix", function()
  it("fails a write that nobody reads, and does not end the process", function()
    local function flood()
      local pipe = io.popen("exit 4", "w")
      return { pipe:write(("x"):rep(1 << 20)) }, { pipe:close() }
    end
    assert.same({ { nil, "Broken pipe", 32 }, { nil, "exit", 4 } },
      { pools.single():submit(flood):get() })
  end)

  for _, mode in ipairs { "no", "line" } do
    it("sends at once with setvbuf " .. mode, function()
      local fifo <close> = process.fifo()
      assert.equal("sent", pools.single():submit(function(path)
        local pipe <close> = io.popen("cat >" .. path, "w")
        local other <close> = io.open(path)
        pipe:setvbuf(mode)
        pipe:write("sent\n")
        return other:read("l")
      end, fifo.path):get())
    end)
  end
end)

describe("commands #posix", function()
  -- Each waits for the other, so they end only if both run.
  for name, run in pairs { ["os.execute"] = os.execute, ["io.popen"] = output } do
    it("of " .. name .. " run side by side", function()
      local fifo <close> = process.fifo()
      local pool = pools.fixed(2)
      local reader = pool:submit(run, "read line <" .. fifo.path)
      expect.eventually(1, function() return #proc.children() > 0 and pool:getActiveCount() end)
      assert.truthy(pool:submit(run, "echo >" .. fifo.path):get())
      assert.truthy(reader:get())
    end)
  end

  it("that wait for their pipe hold up no stream of the main state", function()
    local reading = pools.start(pools.single(), function(started)
      local pipe = io.popen("printf 'half a line'; exec sleep 3600")
      pipe:read(1)
      started:countDown()
      pipe:read("l")
    end)
    expect.steadily("main\n", output, "echo main")
    assert.is_false(reading:isDone())
  end)

  local function whileStdinIsSilent(source)
    local keys <close> = process.fifo()
    local script <close> = process.tempFile([[
      local Executors = require "executors"
      local proc = require "spec.support.proc"
      local pool = Executors.newSingleThreadExecutor()
      local function echo() io.write(io.popen("echo child"):read("a")):flush() end
    ]] .. source)
    local command = ("exec timeout 100 %s %s <%s"):format(os.getenv("LUA") or "lua5.4", script.path,
      keys.path)
    local screen <close> = assert(io.popen(command))
    local keyboard <close> = assert(io.open(keys.path, "w"))
    assert.equal("child", screen:read("l"))
    keyboard:write("typed\n"):flush()
    assert.equal("typed", screen:read("l"))
  end

  it("of a task run while the main thread is in io.read #hardware", function()
    whileStdinIsSilent [[
      local main = proc.pid()
      pool:execute(function()
        while not proc.isAsleep(main) do Executors.sleep(0.001) end
        echo()
      end)
      print(io.read())
    ]]
  end)

  it("of the main state run while a task is in io.read #linux #hardware", function()
    whileStdinIsSilent [[
      local worker = pool:submit(function() return io.open("/proc/thread-self/stat"):read("n") end)
      local typed = pool:submit(io.read)
      repeat Executors.sleep(0.001) until typed:getState() == "running"
        and proc.isAsleep(worker:get())
      echo()
      print(typed:get())
    ]]
  end)

  it("can read the terminal", function()
    local outcome = process.runAtTerminal([[
      Executors.newSingleThreadExecutor():submit(os.execute, "read word; echo got $word"):get()
    ]], function(_, keyboard) keyboard:write("this\n") end)
    expect.contains(outcome.out, "got this")
  end)

  it("leave no zombie and no descriptor, even when a pipe is never closed", function()
    local pool = pools.single()
    collectgarbage()
    local children, descriptors = proc.children(), proc.descriptorCount()
    pool:submit(function()
      for _ = 1, 20 do assert(os.execute("true") and io.popen("echo x"):read("l")) end
    end):get()
    expect.eventually(children, function() return pool:submit(proc.children):get() end)
    pool:close()
    assert.equal(descriptors, proc.descriptorCount())
  end)
end)

describe("a child inherits #posix", function()
  it("no blocked signal and no ignored one #libraries", function()
    local masks = process.output [[
      local signal = require "cqueues.signal"
      signal.ignore(signal.SIGINT, signal.SIGPIPE)
      signal.block(signal.SIGTERM, signal.SIGPIPE)
      Executors.newSingleThreadExecutor()
        :submit(os.execute, "exec grep -E 'Sig(Blk|Ign)' /proc/self/status"):get()
    ]]
    assert.equal("SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n", masks)
  end)

  it("no pipe of another task, or of the main state", function()
    local pool = pools.fixed(2)
    local function pipes() return select(2, output("ls -l /proc/self/fd/"):gsub("pipe:", "")) end
    local before = pool:submit(pipes):get()
    local _ <close> = io.popen("cat", "w")
    pools.start(pool, function(started)
      local _, _ = io.popen("cat", "w"), io.popen("sleep 3600")
      tasks.spin(started)
    end)
    assert.equal(before, pool:submit(pipes):get())
  end)

  it("no pipe that was opened before the library was loaded #linux", function()
    local script <close> = process.tempFile [[
      local _ <close> = io.popen("cat", "w")
      require("executors").newSingleThreadExecutor()
        :submit(os.execute, "ls -l /proc/self/fd/ | grep -c ' [3-9] -> pipe:'"):get()
    ]]
    assert.equal("0\n", process.succeeded(process.runFile(script.path)))
  end)

  it("no file that a worker has opened", function()
    local file <close> = process.tempFile()
    local path = file.path
    assert.is_nil((pools.single():submit(function()
      local _ <close>, _ = io.open(path, "w"), io.output(path)
      return output("ls -l /proc/self/fd/"):find(path, 1, true)
    end):get()))
  end)

  it("a pipe that the process was given, or that was made for it #libraries", function()
    local script <close> = process.tempFile [[
      require("executors").newSingleThreadExecutor():submit(function()
        os.execute("echo given >&7")
        local ends = require("luv").pipe()
        local copy = require("cqueues.socket").dup { fd = ends.write, cloexec = false }
        local other = require("cqueues.socket").dup { fd = ends.read, cloexec = false }
        os.execute(("echo made >/dev/fd/%d"):format(copy:pollfd()))
        io.write(require("luv").fs_read(other:pollfd(), 100))
      end):get()
    ]]
    assert.equal("given\nmade\n",
      output(("%s %s 7>&1"):format(os.getenv("LUA") or "lua5.4", script.path)))
  end)
end)

describe("an interrupt #posix", function()
  ---Starts `task(command)`, with a command that writes pids to "$1". Returns those too.
  local function start(target, task, command)
    local fifo <close> = process.fifo()
    local future = target:submit(task, ("set -- %s; %s"):format(fifo.path, command))
    local pids = {}
    for pid in tasks.readFifo(fifo.path):gmatch("%d+") do pids[#pids + 1] = tonumber(pid) end
    assert.is_true(#pids > 0)
    return future, pids
  end

  local function expectEnded(pool, pids)
    assert.equal(2, pool:submit(tasks.double, 1):get())
    assert.is_nil(proc.state(pids[1]))
    for _, pid in ipairs(pids) do assert.is_false(proc.isAlive(pid)) end
  end

  local SLEEPERS = "sleep 3600 & echo $$ $! >$1; wait"

  for name, task in pairs {
    ["os.execute"] = os.execute,
    ["os.execute in a loop of pcalls"] = function(command)
      while true do pcall(os.execute, command) end
    end,
    ["os.execute in a coroutine"] = function(command) coroutine.wrap(os.execute)(command) end,
    ["read of everything"] = output,
    ["read of a line"] = function(command) io.popen(command):read() end,
    ["read of a number"] = function(command) io.popen("printf 12; " .. command):read("n") end,
    ["read of a number among endless spaces"] = function(command)
      io.popen("yes '' & " .. command):read("n")
    end,
    ["read of a count"] = function(command) io.popen(command):read(0) end,
    ["lines"] = function(command)
      for _ in io.popen("yes & " .. command):lines() do tasks.nothing() end
    end,
    ["io.read"] = function(command)
      local _ <close> = setmetatable({}, { __close = function() io.input(io.stdin) end })
      io.input(io.popen(command))
      io.read()
    end,
    ["write"] = function(command) io.popen(command, "w"):write(("x"):rep(1 << 20)) end,
    ["close"] = function(command) io.popen(command):close() end,
    ["a finalizer's close"] = function(command)
      io.popen(command)
      collectgarbage()
    end,
    ["a loop, with the pipe left open"] = function(command)
      rawset(_G, "kept", io.popen(command))
      tasks.spin()
    end,
    ["a sleep, with a pipe to be closed"] = function(command)
      local _ <close> = io.popen(command, "w")
      Executors.sleep(3600)
    end,
  } do
    it("ends the child and its own child during " .. name, function()
      local pool = pools.single()
      local future, pids = start(pool, task, SLEEPERS)
      assert.is_true(future:cancel(true))
      expectEnded(pool, pids)
    end)
  end

  it("ends a command before any to-be-closed variable is closed", function()
    local log, pids = Executors.newBlockingQueue(), Executors.newBlockingQueue()
    local future = pools.single():submit(function()
      local pipe <close> = io.popen("echo $$; exec sleep 3600")
      local pid = pipe:read("n")
      local _ <close> = setmetatable({}, { __close = function() log:put(proc.isAlive(pid)) end })
      pids:put(pid)
      tasks.spin()
    end)
    pids:take()
    future:cancel(true)
    expect.delivers({ false }, log)
  end)

  for _, kind in ipairs(pools.kinds) do
    it("by shutdownNow ends them on a " .. kind[1] .. " pool", function()
      local pool = kind[2]()
      local future, pids = start(pool, output, SLEEPERS)
      pool:shutdownNow()
      expect.fails("interrupted", future)
      pool:awaitTermination()
      for _, pid in ipairs(pids) do assert.is_false(proc.isAlive(pid)) end
    end)
  end

  it("by a time limit frees the worker, and gives no partial output", function()
    local pool, log = pools.single(), Executors.newBlockingQueue()
    local function task()
      local _ <close> = tasks.guard(log)
      log:put(output("echo part; sleep 3600"))
    end
    local future = pools.timeLimited(pool, task):submit(task)
    expect.fails("timeLimit", future)
    expect.delivers({ "interrupted" }, log)
  end)

  for name, command in pairs {
    ["a descendant in another session"] = "setsid sleep 3600 & echo $$ $! >$1; wait",
    ["a descendant with no environment"] = "env -i sleep 3600 & echo $$ $! >$1; wait",
    ["a stopped descendant"] = "sleep 3600 & kill -STOP $!; echo $$ $! >$1; wait",
    ["an orphan that holds the pipe #linux"] = "sleep 3600 & echo $$ $! >$1",
    ["an orphan in another session #linux"] = [[
      orphan=$(setsid sleep 3600 >&- & echo $!); echo $$ $orphan >$1; sleep 3600]],
    ["those that ignore SIGTERM #slow"] = "trap '' TERM; " .. SLEEPERS,
  } do
    it("ends " .. name, function()
      local pool = pools.single()
      local future, pids = start(pool, output, command)
      future:cancel(true)
      expectEnded(pool, pids)
    end)
  end

  it("ends a command's children when the process has no descriptor left #linux", function()
    local script <close>, fifo = process.tempFile [[
      local Executors, proc = require "executors", require "spec.support.proc"
      local pool, files = Executors.newSingleThreadExecutor(), {}
      local future = pool:submit(os.execute, ("sleep 3600 & echo $! >%s; wait"):format(arg[1]))
      local pid = assert(io.open(arg[1])):read("n")
      collectgarbage "stop"
      repeat files[#files + 1] = io.open "/dev/null" or false until not files[#files]
      future:cancel(true)
      pool:awaitQuiescence()
      files[1]:close()
      print(proc.isAlive(pid))]], process.fifo()
    local _ <close> = fifo
    assert.equal("false\n", output("ulimit -n 64; " .. process.command(script.path, fifo.path)))
  end)

  it("lets the child clean up, before the task's own cleanup", function()
    local farewell <close> = process.tempFile()
    local path, log = farewell.path, Executors.newBlockingQueue()
    local future = start(pools.single(), function(command)
      local function report() log:put(output("cat " .. path)) end
      local _ <close> = setmetatable({}, { __close = report })
      os.execute(command)
    end, ("trap 'echo bye | cat >%s; exit' TERM; %s"):format(path, SLEEPERS))
    future:cancel(true)
    expect.delivers({ "bye\n" }, log)
  end)

  it("does not let the child take half of its input for the whole", function()
    local verdict <close> = process.tempFile()
    local pool = pools.single()
    local future, pids = start(pool, function(command)
      local pipe <close> = io.popen(command, "w")
      pipe:write("half")
      Executors.sleep(3600)
    end, "echo $$ >$1; cat >/dev/null && echo committed >" .. verdict.path)
    future:cancel(true)
    expectEnded(pool, pids)
    assert.equal("", verdict:read())
  end)

  it("spares the commands of other tasks, and one that an earlier task left open", function()
    local pool = pools.single()
    local _, others = start(pools.single(), output, SLEEPERS)
    local earlier, kept = start(pool, function(command)
      rawset(_G, "kept", io.popen(command, "w"))
    end, "echo $$ >$1; exec cat")
    earlier:get()
    local future, pids = start(pool, output, SLEEPERS)
    future:cancel(true)
    expectEnded(pool, pids)
    assert.is_true(proc.isAlive(others[1]) and proc.isAlive(others[2]) and proc.isAlive(kept[1]))
  end)

  it("of a closing state ends the child of a pipe that was left open", function()
    local pool = pools.single()
    local future, pids = start(pool, function(command)
      rawset(_G, "kept", io.popen(command))
    end, SLEEPERS)
    future:get()
    pool:shutdownNow()
    pool:awaitTermination()
    for _, pid in ipairs(pids) do assert.is_false(proc.isAlive(pid)) end
  end)
end)
