local Executors = require "executors"
local expect = require "spec.support.expect"
local json = require "dkjson"
local lab = require "executors.lab"
local process = require "spec.support.process"

-- As the first release wrote it.
local WITHOUT_SUBMISSIONS = [[
{"otherData":{"events":4,"droppedEvents":0},"traceEvents":[
{"pid":1,"tid":0,"ts":0.000,"ph":"M","name":"process_name","args":{"name":"web"}},
{"pid":1,"tid":0,"ts":4739.185,"ph":"C","name":"queue","args":{"depth":1}},
{"pid":1,"tid":0,"ts":8937.006,"ph":"i","s":"p","name":"rejected"},
{"pid":1,"tid":1,"ts":0.000,"ph":"M","name":"thread_name","args":{"name":"web-1"}},
{"pid":1,"tid":1,"ts":881.891,"dur":10179.032,"name":"task","ph":"X","args":{"outcome":"success"}},
{"pid":1,"tid":1,"ts":11096.860,"dur":10176.588,"name":"task","ph":"X","args":{"outcome":"success"}}
]}
]]

local function traceOf(program)
  local file = process.tempFile()
  Executors.simulate(function()
    Executors.startTrace()
    program()
    Executors.stopTrace(file.path)
  end)
  return file
end

local function newPool(name, options)
  options.threadFactory = { name = name }
  return Executors.newThreadPoolExecutor(options)
end

-- Six tasks of a second, a tenth of a second apart, of which three find no room.
local function overloaded(name)
  local pool <close> = newPool(name or "web",
    { corePoolSize = 1, workQueue = { type = "array", capacity = 2 }, handler = "discard" })
  for i = 1, 6 do
    pool:with({ name = name or i % 2 == 0 and "even" or "odd" }):execute(Executors.sleep, 1)
    Executors.sleep(0.1)
  end
end

local function replay(load, pool, duration)
  return lab.simulate({ duration = duration, load = load,
    pools = { pool or { corePoolSize = 6 } } })[1]
end

local function kinds(result)
  local found = {}
  for _, warning in ipairs(result.warnings) do found[warning.kind] = true end
  return found
end

local function command(...) return process.runFile("lua/executors-lab", { ... }) end

describe("a replayed trace #libraries", function()
  it("has the rejected tasks too, at the times of their submission", function()
    local file <close> = traceOf(overloaded)
    local result = replay({ trace = file.path }, { corePoolSize = 1 })
    assert.same({ 6, 6, { guessedService = true, queueGrows = true } },
      { result.submitted, result.completed, kinds(result) })
    assert.near(5.5, result.latency.max, 1e-6)
    assert.same({ "even", 3, "odd", 3 }, { result.classes[1].name, result.classes[1].submitted,
      result.classes[2].name, result.classes[2].submitted })
  end)

  it("keeps the tasks' keys, rates and priorities", function()
    local VIEWS = { [4] = { key = "k" }, [2.5] = { rate = 2 }, [2] = { maxConcurrent = 2 } }
    for longest, view in pairs(VIEWS) do
      local file <close> = traceOf(function()
        local pool <close> = newPool("web", { corePoolSize = 1 })
        local limited = pool:with(view)
        for _ = 1, 4 do limited:execute(Executors.sleep, 1) end
      end)
      assert.near(longest, replay({ trace = file.path }).latency.max, 1e-6)
    end
    local file <close> = traceOf(function()
      local pool <close> = newPool("web", { corePoolSize = 3, workQueue = "priority" })
      for i, name in ipairs { "a", "b", "c" } do
        pool:with({ name = name, priority = -i }):execute(Executors.sleep, 1)
      end
    end)
    local result = replay({ trace = file.path }, { corePoolSize = 1, workQueue = "priority" })
    assert.near(2, result.classes[3].latency.max, 1e-6)
  end)

  it("can be sped up, and repeated to fill the duration", function()
    local file <close> = traceOf(function()
      local pool <close> = newPool("web", { corePoolSize = 1 })
      for _ = 1, 10 do
        pool:execute(Executors.sleep, 0.5)
        Executors.sleep(1)
      end
    end)
    local looped = replay({ trace = file.path, loop = true }, nil, 99)
    local tripled = replay({ trace = file.path, loop = true, speed = 3 }, nil, 33)
    assert.same({ 100, 100 }, { looped.submitted, tripled.submitted })
    assert.near(3 * looped.offeredLoad, tripled.offeredLoad, 1e-9)
    local once = replay({ trace = file.path }, nil, 99)
    assert.equal(10, once.submitted)
    assert.near(looped.offeredLoad, once.offeredLoad, 0.01)
    assert.equal("recordingEnds", once.warnings[1].kind)
  end)

  it("is of the named pool, or else of the busiest", function()
    local file <close> = traceOf(function()
      overloaded()
      newPool("mail", { corePoolSize = 1 }):submit(Executors.sleep, 1):get()
      Executors.sleep(1)
    end)
    assert.equal(1, replay({ trace = file.path, pool = "mail" }).submitted)
    assert.is_true(kinds(replay { trace = file.path }).otherPools)
    expect.refuses('no pool is named "post"; it has "web", "mail"', replay,
      { trace = file.path, pool = "post" })
  end)

  it("has a warning if the pool held up its submitter, or retried tasks", function()
    local function warnings(options, view)
      local file <close> = traceOf(function()
        local pool <close> = newPool("web", options)
        for _ = 1, 4 do
          pool:with(view):submit(function() error(Executors.sleep(1)) end)
        end
      end)
      return kinds(replay { trace = file.path })
    end
    for _, handler in ipairs { "block", "callerRuns" } do
      local queue = { type = "array", capacity = 1 }
      assert.is_true(warnings({ corePoolSize = 1, workQueue = queue, handler = handler }, {})
        .trafficWasHeldUp)
    end
    assert.same({}, warnings({ corePoolSize = 1, handler = "block" }, {}))
    assert.same({ retriesAreTasks = true },
      warnings({ corePoolSize = 1 }, { retry = { attempts = 2, delay = 1 } }))
  end)

  it("may be from the first release, with a warning", function()
    local file <close> = process.tempFile(WITHOUT_SUBMISSIONS)
    local result = replay { trace = file.path }
    assert.same({ 3, true }, { result.completed, kinds(result).noSubmissionTimes })
    expect.contains(process.succeeded(command(file.path)), "lacks submission times")
  end)

  it("is refused with the cause if it is something else", function()
    for part, content in pairs {
      ["the file is empty"] = "",
      ["not a trace of Executors.stopTrace (it starts with"] = "arrival,service\n1,2\n",
      ["not UTF-8 text"] = "{\0\"\0",
      ["cut short"] = WITHOUT_SUBMISSIONS:sub(1, 300),
      ["a trace of another program"] = '{"traceEvents":[]}',
      ["the trace has no task"] = '{"otherData":{"droppedEvents":0},"traceEvents":[]}',
      ["event 5 is not as stopTrace writes it"] = WITHOUT_SUBMISSIONS:gsub("10179.032", "-1"),
    } do
      local file <close> = process.tempFile(content)
      expect.refuses(part, replay, { trace = file.path })
    end
  end)

  it("is read or refused by name, whichever field of an event is damaged", function()
    local file <close> = traceOf(function()
      local pool <close> = newPool("web", { corePoolSize = 1 })
      pool:with({ name = "n", key = "k", rate = 9, priority = 1 }):execute(Executors.sleep, 1)
    end)
    local trace = json.decode(file:read())
    local function damage(holder)
      for key, value in pairs(json.decode(json.encode(holder))) do
        for _, wrong in ipairs { "text", -1, 1e300, {}, false } do
          holder[key] = wrong or nil
          file:write(json.encode(trace, { keyorder = { "otherData" } }))
          local ok, err = pcall(replay, { trace = file.path })
          assert.is_true(ok or err:find("^load.trace: ") ~= nil, ("%s: %s"):format(key, err))
        end
        holder[key] = value
        if type(value) == "table" then damage(value) end
      end
    end
    for _, event in ipairs(trace.traceEvents) do damage(event) end
  end)
end)

describe("executors-lab with a trace alone #libraries", function()
  it("compares the recorded pool with better ones, and recommends one", function()
    local file <close> = traceOf(overloaded)
    local report = json.decode((process.succeeded(command(file.path, "--json"))))
    local recorded, last = report.pools[1], report.pools[#report.pools]
    assert.same({ "recorded", "core 1, max 1, queue 2, discard", 3 },
      { recorded.name, recorded.pool, recorded.lost })
    assert.same({ "cheapest", 6, 0 }, { last.name, last.largestPoolSize, last.lost })
  end)

  it("warns if its replay of the recorded pool is far from the trace", function()
    local file <close> = traceOf(function()
      local pool <close> = newPool("web", { corePoolSize = 1 })
      for _ = 1, 9 do pool:execute(Executors.sleep, 1) end
      Executors.sleep(7.5)
      pool:configure { corePoolSize = 9, maximumPoolSize = 9 }
    end)
    local faithful <close> = traceOf(overloaded)
    expect.contains(command(file.path).out, "recorded pool gives a p99 latency of 1 s")
    assert.is_nil(command(faithful.path).out:find("Replaying"))
  end)

  it("keeps names as text in the page, the CSV and the JSON", function()
    local NAME = '=A1+"<script>"&\27%s'
    local file <close> = traceOf(function()
      local pool <close> = newPool(NAME, { corePoolSize = 1 })
      for _, name in ipairs { NAME, "other" } do
        pool:with({ name = name }):execute(Executors.sleep, 1)
      end
    end)
    local function output(format) return (process.succeeded(command(file.path, format))) end
    assert.equal(NAME, json.decode(output "--json").pools[1].classes[1].name)
    expect.contains(output "--csv", [[,"'=A1+""<script>""&]])
    expect.contains(output "--html", "=A1+&quot;&lt;script&gt;&quot;&amp;\\x1B%s")
    assert.is_nil((output "--html" .. output()):find("<script>.*</html>") or output():find("\27"))
  end)

  it("will not write over it", function()
    local file <close> = traceOf(overloaded)
    local before = file:read()
    assert.equal(1, command("examples/scenarios/steady.lua", "--json", file.path).status)
    assert.equal(before, file:read())
  end)
end)
