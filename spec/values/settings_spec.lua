-- What the script has changed in a module follows a task, unless the module is in use.

local Executors = require "executors"
local expect = require "spec.support.expect"
local modules = require "spec.support.modules"
local pools = require "spec.support.pools"
local process = require "spec.support.process"

local SITE = [[
  local base, aliases = "/", {}
  local M = { level = 1, options = { depth = 1 }, LOW = {}, HIGH = {} }
  M.current = M.LOW
  function M.configure(to) base = to end
  function M.alias(from, to) aliases[from] = to end
  function M.fetch() return "real" end
  function M.describe()
    return { base, M.level or false, M.options.depth, M.fetch(), aliases.home or false,
      M.current == M.HIGH, M.missing or false }
  end
  return M]]

-- Each makes a change in the module above.
local CHANGES = {
  ["a field"] = "site.level = 2",
  ["a removed field"] = "site.level = nil",
  ["a new field"] = "site.missing = { 1, 2 }",
  ["a nested table"] = "site.options.depth = 5",
  ["a replaced table"] = "site.options = { depth = 7 }",
  ["a stub"] = "site.fetch = function() return 'stub' end",
  ["a standard function"] = "site.fetch, site.level = os.setlocale, 2",
  ["a wrapper"] = "local fetch = site.fetch site.fetch = function() return fetch() .. '!' end",
  ["a local behind a setter"] = "site.configure '/blog'",
  ["a private table"] = "site.alias('home', 'index')",
  ["one of the module's own values"] = "site.current = site.HIGH",
  ["a metatable"] = "setmetatable(site, { __index = function(_, key) return key end })",
}

---A pool of one worker, and a function that takes what its onError has heard.
local function listened(options)
  local reports = Executors.newBlockingQueue()
  options = options or {}
  function options.onError(err) reports:put(err.kind .. ": " .. err.message) end
  return pools.single(options), function() return reports:poll() end
end

---Runs a script that finds modules in the folder, and returns its stdout and stderr.
local function runIn(folder, source)
  folder:write("main.lua", 'package.path = arg[1] .. "/?.lua;" .. package.path ' .. source)
  return process.succeeded(process.runFile(folder.path .. "/main.lua", { folder.path }))
end

describe("a setting follows a task:", function()
  for name, change in pairs(CHANGES) do
    it(name .. ", changed between two submits", function()
      local files <close> = modules.open()
      local site, pool, report = files:load("site", SITE), listened()
      local fresh = pool:submit(site.describe):get()
      load("local site = ... " .. change)(site)
      assert.are_not.same(fresh, site.describe())
      for _, task in ipairs { site.describe, function() return site.describe() end,
        function() return require("site").describe() end } do
        assert.same(site.describe(), pool:submit(task):get())
      end
      assert.is_nil(report())
    end)

    it(name .. ", changed before the library was loaded", function()
      local folder <close> = process.tempFolder()
      folder:write("site.lua", SITE)
      assert.same({ "", "" }, { runIn(folder, [[
        local site = require "site"
        ]] .. change .. [[

        local pool <close> = require("executors").newSingleThreadExecutor()
        require("luassert").same(site.describe(), pool:submit(site.describe):get())]]) })
    end)
  end

  for name, outer in pairs {
    ["a second name"] = "return require 'core'",
    ["a plug-in"] = "local site = require 'core' function site.added() end",
  } do
    it("changes before and after the library was loaded, in a module with " .. name, function()
      local folder <close> = process.tempFolder()
      folder:write("core.lua", SITE)
      folder:write("around.lua", outer)
      assert.same({ "", "" }, { runIn(folder, [[
        require "around"
        local site, same = require "core", require("luassert").same
        local fetch = site.fetch
        site.level, site.fetch = 2, function() return fetch() .. "!" end
        local Executors = require "executors"
        local function inOtherPool(fn)
          local other <close> = Executors.newSingleThreadExecutor()
          return other:submit(fn):get()
        end
        local function byName() require "around" return require("core").describe() end
        for _, level in ipairs { 2, 3, 2 } do
          site.level = level
          for _, fn in ipairs { site.describe, byName } do
            same(site.describe(), inOtherPool(fn))
            same(site.describe(), inOtherPool(function() return inOtherPool(fn) end))
          end
        end]]) })
    end)
  end

  it("the undoing of a change", function()
    local files <close> = modules.open()
    local site, pool = files:load("site", SITE), pools.single()
    local fresh = site.describe()
    do
      local _ <close> = modules.override(site, "fetch", function() return "stub" end)
      site.configure "/blog"
      assert.same(site.describe(), pool:submit(site.describe):get())
    end
    site.configure "/"
    assert.same(fresh, pool:submit(site.describe):get())
  end)

  it("the undoing of a change that a hook has brought, to the tasks of a task", function()
    local files <close> = modules.open()
    local site = files:load("site", SITE)
    site.level = 2
    local hooked = pools.single { beforeExecute = function() return site.level end }
    site.level = 1
    local function level() return site.level end
    assert.equal(1, pools.single():submit(function() return hooked:submit(level):get() end):get())
  end)

  it("the value at the submit, though the task starts later", function()
    local files <close> = modules.open()
    local site, pool, futures = files:load("site", SITE), pools.single(), {}
    local gate = pools.occupy(pool)
    for level = 1, 3 do
      site.level = level
      futures[level] = pool:submit(function() return site.level end)
    end
    gate:countDown()
    for level = 1, 3 do assert.equal(level, futures[level]:get()) end
  end)

  it("a change in a module that another module uses", function()
    local files <close> = modules.open()
    local site = files:load("site", SITE)
    local user = files:load("user", "return { f = function() return require('site').level end }")
    site.level = 9
    assert.equal(9, pools.single():submit(user.f):get())
  end)

  it("a change in a module to which another module has added while loading", function()
    local files <close> = modules.open()
    local site, pool, report = files:load("site", SITE), listened()
    local extra = files:load("extra", "require('site').alias('extra', function() end) return {}")
    site.level = 2
    pool:submit(function() return site, extra end):get()
    assert.same(site.describe(), pool:submit(site.describe):get())
    assert.is_nil(report())
  end)

  it("a change in a module that a failing `require` has loaded", function()
    local files <close> = modules.open()
    files:load("site", SITE).level = 6
    files:write("optional", "require 'site' error 'not available'")
    local function inCoroutine(fn, name) return coroutine.resume(coroutine.create(fn), name) end
    for _, try in ipairs { pcall, inCoroutine } do
      assert.equal(6, pools.single():submit(function()
        try(require, "optional")
        return require("site").level
      end):get())
    end
  end)

  it("a change in a module that a loading module's fork requires", function()
    local files <close> = modules.open()
    files:load("site", SITE).level = 6
    files:write("forking", [[
      return require("executors").fork(function() return require("site").level end):get()]])
    assert.equal(6, (pools.stealing(1):submit(function(name)
      return require(name)
    end, "forking"):get()))
  end)

  it("a change that a task makes, to the tasks that it submits", function()
    local files <close> = modules.open()
    local site = files:load("site", SITE)
    assert.equal(4, pools.stealing(2):submit(function()
      site.level = 4
      local other <close> = Executors.newSingleThreadExecutor()
      return other:submit(function() return site.level end):get()
    end):get())
  end)

  it("a change in a module that only a fork of the task loads", function()
    local files <close> = modules.open()
    files:load("site", SITE).level = 6
    local lazy = files:load("lazy", "return { f = function() return require('site').level end }")
    for _, fn in ipairs { lazy.f, function() return require("site").level end } do
      local function task() return Executors.fork(fn):get() end
      assert.equal(6, pools.stealing(1):submit(task):get())
    end
  end)

  it("additions to the standard libraries, and stubs there", function()
    local pool = pools.single()
    local function task() return ("a").shout and ("a"):shout(), os.time() == 0 end
    do
      local _ <close> = modules.override(string, "shout", function(s) return s:upper() .. "!" end)
      local _ <close> = modules.override(os, "time", function() return 0 end)
      assert.same({ "A!", true }, { pool:submit(task):get() })
    end
    assert.same({ nil, false }, { pool:submit(task):get() })
  end)

  it("an operator for strings", function()
    local _ <close> = modules.override(getmetatable "", "__mod", string.format)
    assert.equal("7 up", pools.single():submit(function() return "%d up" % 7 end):get())
  end)

  it("a mock in package.loaded", function()
    local files <close> = modules.open()
    files:load("site", SITE)
    local pool = pools.single()
    local function task() return require("site").level end
    do
      local _ <close> = modules.override(package.loaded, "site", { level = "mock" })
      assert.equal("mock", pool:submit(task):get())
    end
    assert.equal(1, pool:submit(task):get())
  end)

  it("once for all the chunks of a bulk call", function()
    local files <close> = modules.open()
    local site = files:load("site", SITE)
    site.level = 2
    local levels = pools.single():map(function() return site.level end, { 1, 2, 3, 4, 5, 6, 7, 8 },
      { chunkSize = 1, progress = function() site.level = site.level + 1 end })
    assert.same({ 2, 2, 2, 2, 2, 2, 2, 2 }, levels)
  end)
end)

describe("a module stays each state's own", function()
  local DATABASE = [[
    local M, connection, rows = { timeout = 60 }, nil, {}
    function M.connect() connection = coroutine.create(print) end
    function M.store(count) for i = 1, count do rows[i] = i end end
    function M.during(fn) return (fn()) end
    function M.status() return M.timeout, connection ~= nil, #rows end
    return M]]

  local USES = {
    ["if a changed value cannot cross"] = function(db, run) db.connect() return run() end,
    ["with more than 1,000 changed entries"] = function(db, run) db.store(1001) return run() end,
    ["while one of its functions runs"] = function(db, run) return db.during(run) end,
  }

  for name, use in pairs(USES) do
    it(name .. ", and onError hears once of a public field", function()
      local files <close> = modules.open()
      local db, pool, report = files:load("db", DATABASE), listened()
      db.timeout = 3
      local function run() return { pool:submit(db.status):get() } end
      for _ = 1, 2 do assert.same({ 60, false, 0 }, use(db, run)) end
      local text = report()
      for _, part in ipairs { "check: ", "db.timeout", "init" } do expect.contains(text, part) end
      assert.is_nil(report())
    end)
  end

  it("but not with fewer changed entries", function()
    local files <close> = modules.open()
    local db = files:load("db", DATABASE)
    db.store(1000)
    assert.same({ 60, false, 1000 }, { pools.single():submit(db.status):get() })
  end)

  it("if it directly uses such a module", function()
    local files <close> = modules.open()
    local db, pool, report = files:load("db", DATABASE), listened()
    local app = files:load("app", [[
      local db, isReady = require "db", false
      return { isConnected = function()
        if not isReady then isReady = true db.connect() end
        return (select(2, db.status()))
      end }]])
    assert.is_true(app.isConnected() and select(2, db.status()))
    assert.is_true(pool:submit(app.isConnected):get())
    assert.is_nil(report())
  end)

  it("if the script and the worker have changed the same place", function()
    local files <close> = modules.open()
    local ids, pool = files:load("ids", [[
      local count, objects = 0, {}
      return { get = function(id) return objects[id] end, new = function(object)
        count = count + 1
        objects[count] = object
        return count
      end }]]), pools.single()
    ids.new "the script's first"
    local id = pool:submit(ids.new, "the worker's"):get()
    ids.new "the script's second"
    assert.equal("the worker's", pool:submit(ids.get, id):get())
  end)

  it("in what init has set, while other settings arrive", function()
    local files <close> = modules.open()
    local site = files:load("site", SITE)
    site.level, site.options.depth = 2, 5
    local pool, report = listened { threadFactory = { init = function() site.level = 7 end } }
    local function task() return site.level, site.options.depth end
    assert.same({ 7, 5 }, { pool:submit(task):get() })
    assert.is_nil(report())
  end)
end)

describe("a module that a worker loads again", function()
  local OPENINGS = { 'io.open(%q, "w")', 'io.open(%q, "w+b")', "io.output(%q)" }

  for _, opening in ipairs(OPENINGS) do
    it("may not empty the script's log with " .. opening:format("log"), function()
      local folder <close> = process.tempFolder()
      local log <close> = process.tempFile()
      folder:write("log.lua", ("local file = " .. opening):format(log.path) .. [[
        io.output(io.stdout)
        return { info = function(line) file:write(line):flush() return true end }]])
      local out = runIn(folder, [[
        local log, pool = require "log", require("executors").newSingleThreadExecutor()
        log.info "started;"
        print(select(2, pcall(pool.invokeAny, pool, { function() return log.info "job;" end })))
        log.info "done"]])
      expect.contains(out, "module 'log'")
      expect.contains(out, '"a"')
      assert.equal("started;done", log:read())
    end)
  end

  it("may not empty the script's log on first use either", function()
    local files <close> = modules.open()
    local file <close> = process.tempFile()
    local log = files:load("log", ([[
      local file
      return { close = function() file:close() end, info = function(line)
        file = file or io.open(%q, "w")
        file:write(line):flush()
      end }]]):format(file.path))
    log.info "started"
    local err = expect.fails("failed", pools.single():submit(log.info, "job"))
    log.close()
    expect.contains(err.message, "would empty")
    assert.equal("started", file:read())
  end)

  it("may append to the script's log", function()
    local files <close> = modules.open()
    local file <close> = process.tempFile()
    local log = files:load("log", ("local file = io.open(%q, 'a')"):format(file.path) ..
      "return { close = function(line) return file:write(line):close() end }")
    local pool <close> = pools.single()
    assert.is_true(pool:submit(log.close, "job;"):get())
    log.close "done"
    assert.equal("job;done", file:read())
  end)
end)
