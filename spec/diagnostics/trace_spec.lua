local Executors = require "executors"
local expect = require "spec.support.expect"
local json = require "dkjson"
local pools = require "spec.support.pools"
local process = require "spec.support.process"
local tasks = require "spec.support.tasks"

local NOWHERE = process.WINDOWS and "NUL" or "/dev/null"

local function stop()
  local file <close> = process.tempFile()
  local written, dropped = Executors.stopTrace(file.path)
  assert.is_number(utf8.len(file:read()))
  local trace = assert(json.decode(file:read()))
  assert.same({ events = written, droppedEvents = dropped }, trace.otherData)
  return trace.traceEvents
end

local function only(events, phase, name)
  local found = {}
  for _, event in ipairs(events) do
    if event.ph == phase and event.name == (name or event.name) then found[#found + 1] = event end
  end
  return found
end

describe("a trace", function()
  after_each(function() pcall(Executors.stopTrace, NOWHERE) end)

  it("has a track for each worker and a slice for each task", function()
    Executors.startTrace()
    local pool = pools.fixed(2, { threadFactory = { name = "io" } })
    local latch = Executors.newCountDownLatch(2)
    for _ = 1, 2 do pool:with({ name = "meet" }):submit(tasks.meet, latch) end
    pool:submit(tasks.raise, "oops")
    pool:close()
    local events, tracks, met = stop(), {}, {}
    for _, event in ipairs(only(events, "M", "thread_name")) do
      tracks[event.tid] = event.args.name
    end
    for _, slice in ipairs(only(events, "X", "meet")) do
      met[tracks[slice.tid]] = slice.args.outcome
    end
    assert.same({ ["io-1"] = "success", ["io-2"] = "success" }, met)
    assert.equal("io", only(events, "M", "process_name")[1].args.name)
    assert.equal("failed", only(events, "X", "task")[1].args.outcome)
    assert.equal(3, #only(events, "X"))
  end)

  it("keeps a pool's marks off its workers' tracks, and has `tts` beside `tdur`", function()
    Executors.startTrace()
    local pool = pools.single()
    pool:submit(tasks.nothing)
    pool:close()
    local events = stop()
    local mark, slice = only(events, "i", "submitted")[1], only(events, "X")[1]
    assert.is_true(mark.tid ~= 0 and mark.tid ~= mark.pid and mark.tid ~= slice.tid)
    assert.equal(type(slice.tdur), type(slice.tts))
  end)

  it("measures in microseconds", function()
    local before = Executors.now()
    Executors.startTrace()
    pools.single():submit(Executors.sleep, 0.005):get()
    local slice = only(stop(), "X")[1]
    assert.is_true(slice.ts >= 0 and slice.dur >= 5000)
    assert.is_true(slice.ts + slice.dur <= (Executors.now() - before) * 1e6)
  end)

  it("shows queue depth and rejections", function()
    Executors.startTrace()
    local pool, gate = pools.saturated("discard")
    for _ = 1, 3 do pool:execute(tasks.nothing) end
    gate:countDown()
    pool:close()
    local events, depths = stop(), {}
    for i, event in ipairs(only(events, "C")) do depths[i] = event.args.depth end
    assert.same({ 1, 0 }, depths)
    assert.equal(3, #only(events, "i", "rejected"))
  end)

  it("has when each task was submitted, whether it then ran or was rejected", function()
    local pool = pools.new { corePoolSize = 1, workQueue = { type = "priority", capacity = 1 },
      handler = "discard" }
    local gate = pools.occupy(pool)
    Executors.startTrace()
    pool:with({ name = "kept", priority = 1.5, key = "k" }):submit(tasks.nothing)
    pool:with({ name = "dropped" }):submit(tasks.nothing)
    gate:countDown()
    pool:close()
    local events = stop()
    local kept, dropped = only(events, "i", "submitted")[1], only(events, "i", "rejected")[1]
    local slice, settings = only(events, "X", "kept")[1], only(events, "M", "pool")[1].args
    assert.same({ "kept", 1.5, "string", "dropped" },
      { kept.args.name, kept.args.priority, type(kept.args.key), dropped.args.name })
    assert.equal(kept.args.task, slice.args.task)
    assert.is_true(kept.args.task ~= dropped.args.task and kept.ts <= slice.ts)
    assert.same({ 1, 1, 1, "priority", "discard" },
      { settings.core, settings.max, settings.capacity, settings.order, settings.handler })
  end)

  it("is valid JSON whatever the names hold", function()
    local names = {
      ['="<é>"\\\n\1😀'] = '="<é>"\\\n\1😀',
      ["a\xFF\xED\xA0\x80b\xC3"] = "a" .. ("\u{FFFD}"):rep(4) .. "b\u{FFFD}",
      [("€"):rep(100)] = ("€"):rep(66) .. ("\u{FFFD}"):rep(2),
    }
    for given, written in pairs(names) do
      Executors.startTrace()
      pools.single():with({ name = given }):submit(tasks.nothing):get()
      assert.equal(written, only(stop(), "X")[1].name)
    end
  end)

  it("holds nothing from before it started", function()
    local pool = pools.single()
    Executors.startTrace()
    pool:submit(tasks.nothing):get()
    stop()
    pool:submit(tasks.nothing):get()
    Executors.startTrace()
    assert.same({}, only(stop(), "X"))
  end)

  it("survives a path that cannot be written #linux", function()
    Executors.startTrace()
    pools.single():submit(tasks.nothing):get()
    expect.refuses("no/such/trace.json: No such file", Executors.stopTrace, "no/such/trace.json")
    expect.refuses("No space left", Executors.stopTrace, "/dev/full")
    expect.refuses("string expected", Executors.stopTrace)
    assert.equal(1, #only(stop(), "X"))
  end)

  it("cannot be started twice, or stopped without being started", function()
    local file <close> = process.tempFile("kept")
    expect.refuses("no trace is running", Executors.stopTrace, file.path)
    assert.equal("kept", file:read())
    Executors.startTrace()
    expect.refuses("already running", Executors.startTrace)
  end)

  it("can be started and stopped while workers record", function()
    local pool = pools.fixed(2)
    for _ = 1, 20 do
      for _ = 1, 200 do pool:execute(tasks.nothing) end
      Executors.startTrace()
      pool:submit(tasks.nothing):get()
      for _ = 1, 200 do pool:execute(tasks.nothing) end
      assert.is_true(#only(stop(), "X") >= 1)
    end
  end)

  it("has nothing of a pool whose queue emptied after an earlier trace", function()
    local pool = pools.single()
    local gate = pools.occupy(pool)
    Executors.startTrace()
    pool:execute(tasks.nothing)
    assert.equal(1, pool:getQueueSize())
    assert.equal(1, #only(stop(), "C"))
    gate:countDown()
    pool:close()
    Executors.startTrace()
    pool:shutdown() -- takes the pool's lock, as the collection of its handle does
    assert.equal(0, (Executors.stopTrace(NOWHERE)))
  end)

  it("counts the events that its memory cannot hold #slow", function()
    local pool = pools.saturated("discard")
    Executors.startTrace()
    for _ = 1, 900000 do pool:execute(tasks.nothing) end
    local written, dropped = Executors.stopTrace(NOWHERE)
    assert.is_true(written > 800000 and dropped > 0)
    assert.near(900000, written + dropped, 1) -- the queue's depth may be one more
  end)

  it("says that the path belongs to stopTrace", function()
    expect.refuses("stopTrace", Executors.startTrace, "trace.json")
  end)
end)
