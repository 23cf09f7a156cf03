-- A task whose writes would be thrown away fails, and a program that is right stays right.

local Executors = require "executors"
local expect = require "spec.support.expect"
local pools = require "spec.support.pools"

local function program(source)
  return assert(load("local Executors, pool = ... " .. source, "=program", "t", _G))
end

-- The variable that the error must name, and the program.
local MISTAKES = {
  { "sum", [[local sum = 0
    pool:parallelFor(1, 100, function(from, to) for i = from, to do sum = sum + i end end)]] },
  { "returned", [[local returned = 0
    pool:parallelFor(1, 9, function(from) returned = returned + from return from end)]] },
  { "results", [[local results = {}
    pool:submit(function() results[#results + 1] = 1 end):get()]] },
  { "inserted", [[local inserted = {}
    pool:invokeAny { function() table.insert(inserted, 1) end }]] },
  { "counts", [[local counts = {}
    pool:map(function(line)
      for word in line:gmatch "%a+" do counts[word] = (counts[word] or 0) + 1 end
    end, { "a b" })]] },
  { "best", [[local best = 0
    for _ in pool:imap(function(n) if n > best then best = n end end, ipairs { 3 }) do end]] },
  { "record", "pool:map(function(record) record.square = record.n ^ 2 end, { { n = 2 } })" },
  { "list", [[local list = { 2, 1 }
    pool:submit(function() table.sort(list) end):get()]] },
  { "bodies", [[local bodies = { { x = 0, speed = 1 } }
    pool:parallelFor(1, 1, function(i) local body = bodies[i] body.x = body.x + body.speed end)]] },
  { "self", [[local Job = {}
    Job.__index = Job
    function Job:run() self.state = "done" end
    pool:submit(Job.run, setmetatable({}, Job)):get()]] },
  { "total", [[local total = 0
    local function add(n) total = total + n end
    pool:parallelFor(1, 9, function(from, to) for i = from, to do add(i) end end)]] },
  { "links", [[local links = {}
    pool:map(function(page) page:gsub("<(.-)>", function(link) links[#links + 1] = link end) end,
      { "<a>" })]] },
  { "seen", [[local seen = 0
    pool:submit(os.time):thenApply(function(time) seen = time end):get()]] },
}

local RIGHT = {
  ["returns what it computes"] = [[local memo = {}
    assert(pool:submit(function(n) memo[n] = n * n return memo[n] end, 3):get() == 9)]],
  ["returns a value beside a write"] = [[local calls = 0
    assert(pool:map(function(n) calls = calls + 1 return n end, { 4 })[1] == 4)]],
  ["puts what it changed in a queue"] = [[local queue = Executors.newBlockingQueue()
    pool:submit(function(row) row.total = 2 queue:put(row) end, {}):get()
    assert(queue:take().total == 2)]],
  ["adds its sum to an Atomic"] = [[local sum, total = 0, Executors.newAtomic()
    pool:submit(function() for i = 1, 3 do sum = sum + i end total:add(sum) end):get()
    assert(total:get() == 6)]],
  ["fills a Buffer inside a table"] = [[local image = { pixels = Executors.newBuffer("u8", 4) }
    pool:parallelFor(1, 4, function(from, to) for i = from, to do image.pixels[i] = i end end)
    assert(image.pixels[4] == 4)]],
  ["writes through a metamethod"] = [[local queue = Executors.newBlockingQueue()
    local out = setmetatable({}, { __newindex = function(_, key) queue:put(key) end })
    pool:submit(function() out.x = 1 end):get()
    assert(queue:take() == "x")]],
  ["decides by what it wrote"] = [[local seen = {}
    pool:submit(function(ids)
      for _, id in ipairs(ids) do assert(not seen[id]) seen[id] = true end
    end, { 1, 2 }):get()]],
  ["does not reach its write"] = [[local isTracing, trace = false, {}
    pool:map(function(n) if isTracing then trace[#trace + 1] = n end end, { 1 })]],
  ["undoes its write"] = [[local depth = 0
    pool:submit(function() depth = depth + 1 depth = depth - 1 end):get()]],
  ["calls a helper that counts its calls"] = [[local calls, sum = 0, Executors.newAtomic()
    local function double(n) calls = calls + 1 return 2 * n end
    pool:submit(function() sum:add(double(1)) end):get()]],
  ["drops the result of a helper with a cache"] = [[local memo = {}
    local function square(n) memo[n] = memo[n] or n * n return memo[n] end
    pool:submit(function() square(3) end):get()]],
  ["writes to a global that a module reads"] = [[local modules = require "spec.support.modules"
    local files <close> = modules.open()
    local _ <close> = modules.override(_G, "JOB", { id = 0 })
    local report = files:load("report", "return { check = function() assert(JOB.id == 1) end }")
    pool:submit(function() JOB.id = 1 report.check() end):get()]],
  ["writes to a variable that a setting reads"] = [[local id = 0
    local files <close> = require "spec.support.modules".open()
    local log = files:load("log", "local M = {} function M.f() assert(M.id() == 1) end return M")
    function log.id() return id end
    pool:submit(function() id = 1 log.f() end):get()]],
  ["writes to _"] = [[local _ = 0
    pool:submit(function() _ = 1 end):get()]],
  ["keeps what it changed in the worker"] = [[
    pool:submit(function(config) config.level = 3 package.config_of_spec = config end, {}):get()
    package.config_of_spec = nil]],
  ["raises what it changed"] = [[local future = pool:submit(function(e) e.why = 1 error(e) end, {})
    assert(select(2, pcall(future.get, future)).cause.why == 1)]],
}

describe("a task that returns nothing", function()
  for _, mistake in ipairs(MISTAKES) do
    it("fails if it only changes its copy of " .. mistake[1], function()
      for _, pool in ipairs { pools.fixed(2), pools.stealing(2) } do
        local message = expect.raises("transfer", program(mistake[2]), Executors, pool).message
        for _, part in ipairs { "changed its copy of", "'" .. mistake[1] .. "'", "reduce" } do
          expect.contains(message, part)
        end
      end
    end)
  end

  it("includes a task of execute, whatever that returns", function()
    local errors, count = Executors.newBlockingQueue(), 0
    local pool = pools.single { onError = function(err) errors:put(err.kind .. err.message) end }
    pool:execute(function()
      count = count + 1
      return true
    end)
    expect.contains(errors:take(), "transferthe task changed its copy of upvalue 'count'")
  end)

  it("fails although an earlier task has brought a stub of a standard function", function()
    local pool, mistake = pools.single(), program "pool:submit(function(t) t.x = 1 end, {}):get()"
    expect.raises("transfer", program [[
      local real = rawequal
      rawequal = function() error "a stub" end
      local future = pool:submit(function(t) t.x = rawequal and 1 end, {})
      rawequal = real
      future:get()]], Executors, pool)
    expect.raises("transfer", mistake, Executors, pool)
  end)

  it("fails each time, also after a run that wrote nothing", function()
    local pool, found = pools.single(), {}
    local function keepEven(n) if n % 2 == 0 then found[#found + 1] = n end end
    for n = 1, 4, 2 do
      assert.is_nil(pool:submit(keepEven, n):get())
      expect.fails("transfer", pool:submit(keepEven, n + 1))
    end
  end)
end)

describe("a task is right if it", function()
  for name, source in pairs(RIGHT) do
    it(name, function()
      assert.has_no.errors(function() program(source)(Executors, pools.fixed(2)) end)
    end)
  end
end)
