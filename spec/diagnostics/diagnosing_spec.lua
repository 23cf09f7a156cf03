-- explain, the option checks, and the remedies in errors.

local Executors = require "executors"
local expect = require "spec.support.expect"
local modules = require "spec.support.modules"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local numbers = tasks.range

describe("explain", function()
  it("gives the bytes, and the largest parts by path", function()
    local world = { name = "w", tiles = numbers(10000) }
    local report = Executors.explain(function() return world end, ("x"):rep(20000), { 1 })
    assert.is_true(report.bytes > 70000 and report.bytes < 71000)
    local paths = {}
    for i = 1, 4 do paths[i] = report.parts[i].path end
    assert.same({ "task", "upvalue 'world'", "upvalue 'world'.tiles", "argument #1" }, paths)
    expect.contains(tostring(report), "argument #1: 20000 bytes")
  end)

  it("lists what goes by name", function()
    local json, floor = require "dkjson", math.floor
    local report = Executors.explain(function() return json, floor end, { json.null })
    assert.same({
      { path = "argument #1[1]", name = "dkjson.null" },
      { path = "upvalue 'floor'", name = "math.floor" },
      { path = "upvalue 'json'", name = "module 'dkjson'" },
    }, report.named)
    expect.contains(tostring(report), "dkjson.null")
  end)

  it("lists every value that cannot cross, and does not raise", function()
    local file <close> = io.tmpfile()
    local report = Executors.explain(function() return file end, coroutine.create(print),
      { guard = setmetatable({}, { __close = print }), iterator = ("a"):gmatch(".") })
    local paths = {}
    for i, item in ipairs(report.refused) do
      paths[i] = item.path
      expect.contains(item.reason, "newThreadLocal")
      expect.contains(tostring(report), item.path .. ": " .. item.reason)
    end
    assert.same({ "argument #1", "argument #2.guard", "argument #2.iterator", "upvalue 'file'" },
      paths)
  end)

  it("lists the globals and settings that go along, and those that stay", function()
    local files <close> = modules.open()
    local log, db = files:load("log", "return { level = 1 }"), files:load("db", "return {}")
    local _ <close> = modules.override(_G, "VERBOSE", true)
    local _ <close> = modules.override(_G, "UNREAD", true)
    log.level, db.connection = 3, coroutine.create(print)
    local report = Executors.explain(function() return _G.VERBOSE, log, db end)
    assert.same({ { path = "global 'VERBOSE'", value = true }, { path = "log.level", value = 3 } },
      report.settings)
    assert.equal(1, #report.staying)
    expect.contains(report.staying[1].path, "db")
    expect.contains(report.staying[1].reason, "connection")
    expect.contains(tostring(report), "log.level: 3")
    expect.contains(tostring(report), report.staying[1].reason)
  end)

  it("needs a function", function() expect.refuses("'explain'", Executors.explain, 1) end)
end)

describe("a transfer error", function()
  it("names each remedy for a userdata", function()
    local pool = pools.single()
    local err = expect.raises("transfer", pool.submit, pool, tasks.nothing, require("lpeg").P "a")
    expect.contains(err.message, "lpeg-pattern")
    for _, remedy in ipairs { "newThreadLocal", "codec", "executors_share_userdata" } do
      expect.contains(err.message, remedy)
    end
  end)

  it("does not replace the text of an error object that cannot cross", function()
    local pool = pools.single()
    local function raise(metatable)
      error(setmetatable({ code = 28, msg = "disk full", thread = coroutine.running() }, metatable))
    end
    assert.equal("the task raised a table value: code = 28, msg = disk full",
      expect.fails("failed", pool:submit(raise)).message)
    local described = { __tostring = function(err) return err.msg end }
    assert.equal("disk full", expect.fails("failed", pool:submit(raise, described)).message)
  end)
end)

describe("the option checks", function()
  ---A pool of that kind, and a function that gives the reports since it was last called.
  local function checked(newPool, options)
    local reports = Executors.newBlockingQueue()
    options = options or {}
    options.checks = true
    function options.onError(err) reports:put(err.kind .. ": " .. err.message) end
    return newPool(options), function(part)
      local found = {}
      for report in function() return reports:poll() end do
        found[#found + 1] = report:find(part, 1, true) and report or nil
      end
      return found
    end
  end

  for _, kind in ipairs(pools.kinds) do
    it("tells once of each upvalue that the tasks of a " .. kind[1] .. " pool change", function()
      local pool, reports = checked(kind[2])
      local total, seen, untouched = 0, { names = {} }, { 0 / 0 }
      local function note(n) seen.names[n] = seen.names[n] or untouched end
      local function task(n)
        total = total + n
        note(n)
        return n
      end
      for i = 1, 3 do pool:submit(task, i):get() end
      pool:map(task, { 1, 2, 3 })
      local found = reports("check: a task changed")
      table.sort(found)
      assert.equal(2, #found)
      expect.contains(found[1],
        "upvalue 'seen' of the function at spec/diagnostics/diagnosing_spec.lua:")
      expect.contains(found[2], "upvalue 'total'")
    end)
  end

  it("leaves arguments alone, and the upvalues of a periodic task", function()
    local pool, reports = checked(pools.singleScheduled)
    pool:submit(function(list)
      list[1] = 2
      return true
    end, { 1 }):get()
    local runs = 0
    pool:scheduleAtFixedRate(function()
      runs = runs + 1
      if runs == 3 then Executors.currentTask():cancel() end
    end, 0, 1e-6):wait()
    assert.same({}, reports("a task changed"))
  end)

  it("is silent about busted's own modules", function()
    local pool, reports = checked(pools.single)
    pool:submit(function() assert.same({ 1 }, { 1 }) end):get()
    assert.same({}, reports("check: "))
  end)

  it("tells once of a large value that task after task takes along", function()
    local pool, reports = checked(pools.single, { threadFactory = { libs = {} } })
    local large = numbers(10000)
    for _ = 1, 5 do pool:submit(function(list) return #list end, numbers(10000)):get() end
    assert.same({}, reports("task after task"))
    for i = 1, 5 do pool:submit(function() return large[i] end):get() end
    local found = reports("task after task")
    assert.equal(1, #found)
    expect.contains(found[1], "upvalue 'large'")
  end)

  it("is on with EXECUTORS_CHECKS, and is silent about a sound program", function()
    local script <close> = process.tempFile [[
      local Executors, json, List = require "executors", require "dkjson", require "pl.List"
      local pool, count = Executors.newWorkStealingPool(2), 0
      local function encode(n) return Executors.fork(json.encode, List { n }):get() end
      print(table.concat(pool:map(encode, { 1, 2 })))
      pool:submit(function() count = count + 1 return count end)]]
    local out, err = process.succeeded(process.runFile(script.path, {}, nil, "EXECUTORS_CHECKS=1"))
    assert.equal("[1][2]\n", out)
    assert.matches(
      "^check in pool%-1%-thread%-%d: a task changed its copy of upvalue 'count'[^\n]*\n$", err)
    assert.equal("", select(2, process.succeeded(process.runFile(script.path))))
  end)
end)
