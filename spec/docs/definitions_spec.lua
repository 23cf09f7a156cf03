local Executors = require "executors"

-- Each class's parent, and the names of its functions and fields.
local function readClasses(path)
  local classes, current = {}, nil
  local byVariable = {}
  for line in io.lines(path) do
    local name, parent = line:match("^%-%-%-@class ([%w.]+):? ?([%w.]*)")
    if name then
      current = { parent = classes[parent], members = {}, signatures = {} }
      classes[name] = current
    end
    local variable = line:match("^local (%w+) = {}")
    if variable then byVariable[variable] = current end
    local field = line:match("^%-%-%-@field (%w+)")
    if field then current.members[field] = true end
    local owner, member = line:gsub("^function ", ""):match("^(%w+)[.:](%w+)")
    local class = byVariable[owner]
    if class then class.members[member] = true end
    local parameters = class and line:match("^function [^(]*%((.*)%) end")
    if parameters then class.signatures[member] = parameters end
  end
  return classes
end

local function declared(class)
  local names = class.parent and declared(class.parent) or {}
  for name in pairs(class.members) do names[name] = true end
  return names
end

local function keys(object)
  local names = {}
  for name in pairs(object) do names[name] = true end
  return names
end

-- A buffer's __index is a function, which holds the methods.
local function methods(object)
  local index = debug.getmetatable(object).__index
  return type(index) == "table" and index or select(2, debug.getupvalue(index, 1))
end

-- An unknown option's error lists those that are allowed.
local function allowed(call)
  local _, err = pcall(call, { unheardOf = true })
  local names = {}
  for name in assert(err:match("allowed: (.*)")):gmatch("%w+") do names[name] = true end
  return names
end

describe("the definitions", function()
  local classes = readClasses("lua/executors/meta.lua")

  for class, find in pairs {
    TimeUnits = function() return Executors.TimeUnit end,
    Pool = methods,
    View = function(pool) return methods(pool:with {}) end,
    Future = function(pool) return methods(pool:submit(type, 1)) end,
    Stats = function(pool) return pool:getStats() end,
    Times = function(pool) return pool:getStats().wait end,
    Atomic = function() return methods(Executors.newAtomic()) end,
    CountDownLatch = function() return methods(Executors.newCountDownLatch(1)) end,
    BlockingQueue = function() return methods(Executors.newBlockingQueue()) end,
    Promise = function() return methods(Executors.newPromise()) end,
    Semaphore = function() return methods(Executors.newSemaphore(1)) end,
    ThreadLocal = function() return methods(Executors.newThreadLocal(print)) end,
    Explanation = function() return Executors.explain(print) end,
    Buffer = function() return methods(Executors.newBuffer("u8", 1)) end,
  } do
    it("list the members of " .. class, function()
      local pool <close> = Executors.newFixedThreadPool(1)
      assert.same(keys(find(pool)), declared(classes["executors." .. class]))
    end)
  end

  local single = Executors.newSingleThreadExecutor
  for class, call in pairs {
    PoolOptions = function(options) Executors.newWorkStealingPool(1, options) end,
    FixedOptions = single,
    CachedOptions = Executors.newCachedThreadPool,
    ScheduledOptions = Executors.newSingleThreadScheduledExecutor,
    GeneralOptions = Executors.newThreadPoolExecutor,
    ThreadFactory = function(options) single { threadFactory = options } end,
    WorkQueue = function(options) single { workQueue = options } end,
    Changes = function(options) single():configure(options) end,
    ViewOptions = function(options) single():with(options) end,
    ScopeOptions = function(options) single():scope(options) end,
    Retry = function(options) single():with { retry = options } end,
    MapOptions = function(options) single():map(type, {}, options) end,
    Codec = function(options) Executors.register("Unused", {}, options) end,
  } do
    it("list the options of " .. class, function()
      assert.same(allowed(call), declared(classes["executors." .. class]))
    end)
  end

  it("list the module's functions", function()
    assert.same(keys(Executors), declared(classes.Executors))
  end)

  it("list the private functions", function()
    local internal = readClasses("lua/executors/internal.meta.lua")["executors.Internal"]
    assert.same(keys(require "executors.internal"), declared(internal))
  end)
end)

describe("the reference", function()
  local classes = readClasses("lua/executors/meta.lua")
  local file <close> = assert(io.open("docs/api.md"))
  local reference = file:read("a")

  local OWNERS = {
    Executors = "Executors.", ["executors.Submitter"] = "pool:", ["executors.Pool"] = "pool:",
    ["executors.View"] = "view:", ["executors.Future"] = "future:",
    ["executors.Promise"] = "promise:", ["executors.ThreadLocal"] = "threadLocal:",
    ["executors.Atomic"] = "atomic:", ["executors.CountDownLatch"] = "latch:",
    ["executors.BlockingQueue"] = "queue:", ["executors.Semaphore"] = "semaphore:",
    ["executors.Buffer"] = "buffer:",
  }

  -- The reference says once that a unit may follow any duration.
  local function plain(parameters)
    return (parameters:gsub("[][ ]", ""):gsub(",unit$", ""))
  end

  it("has a heading for each call, with the parameters of its definition", function()
    local defined, documented = {}, {}
    for name, class in pairs(classes) do
      for member, parameters in pairs(class.signatures) do
        defined[OWNERS[name] .. member] = plain(parameters)
      end
    end
    for heading in reference:gmatch("\n#### ([^\n]+)") do
      for call, parameters in heading:gmatch("`([%w.:]+)%((.-)%)`") do
        assert.is_nil(documented[call], call)
        documented[call] = plain(parameters)
      end
    end
    assert.same(defined, documented)
  end)

  it("names each option, each field of an error and each unit", function()
    for _, class in ipairs {
      "GeneralOptions", "CachedOptions", "ScheduledOptions", "ThreadFactory", "WorkQueue",
      "Changes", "ScopeOptions", "Retry", "MapOptions", "Codec", "Error", "Explanation",
      "TimeUnits",
    } do
      for name in pairs(declared(classes["executors." .. class])) do
        assert(reference:find("`" .. name .. "[`( ]"), name .. " is not in the reference")
      end
    end
  end)
end)
