-- Workers find modules as the sender does.

local Executors = require "executors"
local expect = require "spec.support.expect"
local modules = require "spec.support.modules"
local pools = require "spec.support.pools"
local tasks = require "spec.support.tasks"

local function answerOf(name) return require(name).answer end

local function started(pool)
  pool:submit(answerOf, "string"):get()
  return pool
end

---Adds the searcher at that place, or at the end, until the returned value is closed.
local function addSearcher(searcher, place)
  place = place or #package.searchers + 1
  table.insert(package.searchers, place, searcher)
  return setmetatable({}, { __close = function() table.remove(package.searchers, place) end })
end

local function searcherOf(sources)
  return function(name) return sources[name] and load(sources[name], "=" .. name) end
end

describe("a worker that has started already", function()
  for _, kind in ipairs(pools.kinds) do
    it("in a " .. kind[1] .. " pool follows the path, preload entries and searchers", function()
      local pool = started(kind[2]())
      local files <close> = modules.open()
      files:write("onPath", "return { answer = 1 }")
      assert.equal(1, pool:submit(answerOf, "onPath"):get())
      local _ <close> = modules.override(package.preload, "preloaded", load "return { answer = 2 }")
      assert.equal(2, pool:submit(answerOf, "preloaded"):get())
      local _ <close> = addSearcher(searcherOf { packed = "return { answer = 3 }" })
      assert.equal(3, pool:submit(answerOf, "packed"):get())
    end)
  end

  it("follows a preload entry that has been replaced", function()
    local _ <close> = modules.override(package.preload, "preloaded", load "return { answer = 1 }")
    local pool = started(pools.single())
    package.preload.preloaded = load "return { answer = 2 }"
    assert.equal(2, pool:submit(answerOf, "preloaded"):get())
  end)

  it("passes the settings on to forks and to its own pools", function()
    local pool = started(pools.stealing(2))
    local _ <close> = addSearcher(searcherOf { packed = "return { answer = 3 }" })
    assert.same({ 3, 3 }, { pool:submit(function()
      local inner <close> = Executors.newFixedThreadPool(1)
      return Executors.fork(answerOf, "packed"):get(), inner:submit(answerOf, "packed"):get()
    end):get() })
  end)

  it("follows them for a value from a queue", function()
    local queue = Executors.newBlockingQueue()
    local future = pools.start(pools.single(), function(running)
      running:countDown()
      return queue:take().answer
    end)
    local files <close> = modules.open()
    queue:put(files:load("queued", "return { answer = 4 }"))
    assert.equal(4, future:get())
  end)

  it("keeps the searchers' order, and drops one that has been removed", function()
    local files <close> = modules.open()
    local pool = started(pools.single())
    for _, name in ipairs { "first", "second", "third" } do
      files:write(name, "return { answer = 1 }")
    end
    local searcher = searcherOf(setmetatable({}, { __index = function(_, name)
      return name:find("^[fst]%l+$") and "return { answer = 2 }" or nil
    end }))
    do
      local _ <close> = addSearcher(searcher, 1)
      assert.equal(2, pool:submit(answerOf, "first"):get())
    end
    assert.equal(1, pool:submit(answerOf, "second"):get())
    local _ <close> = addSearcher(searcher)
    assert.equal(1, pool:submit(answerOf, "third"):get())
  end)

  it("keeps what its init has added", function()
    local pool = started(pools.single { threadFactory = { init = function()
      package.path = "front/?.lua;" .. package.path .. ";back/?.lua"
      table.insert(package.searchers, searcherOf { own = "return { answer = 5 }" })
    end } })
    local _ <close> = addSearcher(searcherOf {})
    for _, path in ipairs { "one/?.lua;" .. package.path, "two/?.lua;" .. package.path } do
      local _ <close> = modules.override(package, "path", path)
      assert.equal("front/?.lua;" .. path .. ";back/?.lua",
        pool:submit(function() return package.path end):get())
    end
    assert.equal(5, pool:submit(answerOf, "own"):get())
  end)
end)

describe("a searcher", function()
  it("is copied again when the sender has loaded a module", function()
    local sources = {}
    local _ <close> = addSearcher(searcherOf(sources))
    local _ <close> = modules.override(package.loaded, "late", nil)
    local pool = started(pools.single())
    sources.late = "return { answer = 6 }"
    local late = require "late"
    assert.equal(6, pool:submit(function() return late.answer end):get())
  end)

  it("may hold the modules that it gives", function()
    local held = { answer = 7 }
    local _ <close> = addSearcher(function(name)
      return name == "held" and function() return held end or nil
    end)
    local _ <close> = modules.override(package.loaded, "held", nil)
    assert.equal(7, pools.single():submit(function(module) return module.answer end,
      (require "held")):get())
  end)

  for _, place in ipairs { 1, 5 } do
    it("may be a module's, with a path of its own, at place " .. place, function()
      local files <close> = modules.open()
      local compiler = files:load("compiler", [[
        package.loads = (package.loads or 0) + 1
        local M = { path = "./?.lisp" }
        function M.searcher(name)
          local path = package.searchpath(name, M.path)
          return path and function()
            local file <close> = io.open(path)
            return { answer = file:read("n"), by = M }
          end
        end
        return M]])
      local _ <close> = addSearcher(compiler.searcher, place)
      local pool = pools.single()
      files.folder:write("program.lisp", "8")
      compiler.path = files.folder.path .. "/?.lisp"
      assert.same({ true, 8, 1 }, { pool:submit(function()
        return require("compiler") == require("program").by, answerOf("program"),
          rawget(package, "loads")
      end):get() })
    end)
  end

  it("may be an inner module's, which the main module sets up", function()
    local files <close> = modules.open()
    files:write("inner", [[
      local answer
      local function search(name) return name == "compiled" and function() return answer end end
      return { search = search, setUp = function() answer = { answer = 9 } end }]])
    local main = files:load("main", "local M = require 'inner'; M.setUp(); return { f = M.search }")
    local _ <close> = addSearcher(main.f)
    assert.equal(9, pools.single():submit(answerOf, "compiled"):get())
  end)

  it("that cannot cross is named when a module is not found", function()
    local thread = coroutine.create(print)
    local _ <close> = addSearcher(function() return thread and nil end)
    local pool = pools.single()
    assert.equal(2, pool:submit(tasks.double, 1):get())
    local message = expect.fails("failed", pool:submit(answerOf, "nowhere")).message
    expect.contains(message, "upvalue 'thread'")
    expect.contains(message, "threadFactory.init")
  end)
end)
