-- Usage: generated.lua SEED FOLDER   Writes random modules into the folder, replaces some of their
-- fields, tries their values directly and in tasks, and prints how many cases agreed. Globals,
-- settings and stubs change before the first task, between tasks, and after a submit. With an even
-- seed, the first modules are loaded and changed before this library is.

local seed, folder = assert(math.tointeger(tonumber(arg[1])), "a seed is needed"), assert(arg[2])
if seed % 2 == 1 then require "executors" end
math.randomseed(seed)

-- With every fourth seed, finalizers store modules and send values in the middle of everything.
local isOver = false
local function interfere(count)
  setmetatable({}, { __gc = function()
    if isOver then return end
    package.loaded["interfering" .. count % 50] = count % 3 > 0 and {} or nil
    if package.loaded.executors then package.loaded.executors.explain(print, string) end
    if count < 3000 then interfere(count + 1) end
  end })
end
if seed % 4 == 1 then
  collectgarbage("incremental", 100, 400)
  interfere(1)
end

package.path = folder .. "/?.lua;" .. package.path

local FAMILIES, MODULES, VALUES = 2, 3, 7

local function pick(list) return list[math.random(#list)] end

-- Source that makes a value; `@` stands for a number that tells it from others of its kind.
local KINDS = {
  sentinel = "{}",
  markedSentinel = "setmetatable({}, { __tostring = function() return 'marked @' end })",
  ["function"] = "function() return @ end",
  closure = "constant(@)",
  lookUp = "lookUp { @ }",
  enumMember = "setmetatable({ ordinal = @ }, Enum)",
  class = "selfIndexed { describe = function() return @ end }",
  metatable = "{ __index = { describe = function() return @ end } }",
  userdata = "lpeg.P(('x'):rep(@))",
}

-- Source that keeps the value `v`, and an expression that then finds it; `@` is as above.
local PLACES = {
  field = { "M.field@ = v", "M.field@" },
  nested = { "M.nested@ = { inner = { v = v } }", "M.nested@.inner.v" },
  list = { "M.list@ = { 0, v }", "M.list@[2]" },
  upvalue = { "function M.get@() return v end", "M.get@()" },
  deepUpvalue = { "local t = { v = v } local function f() return t.v end " ..
    "function M.get@() return f() end", "M.get@()" },
  metatable = { "M.proxy@ = setmetatable({}, { __index = { v = v } })", "M.proxy@.v" },
}

local PRELUDE = [[
local lpeg = require "lpeg"
local M, Enum = {}, {}
Enum.__index = Enum
function Enum:describe() return self.ordinal end
local function constant(n) return function() return n end end
local function lookUp(list) return function() return list[1] end end
local function selfIndexed(class) class.__index = class return class end
local level, options, aliases = 0, { depth = 0 }, {}
M.limit, M.options = 0, options
function M.setLevel(n) level = n end
function M.alias(n) aliases.name = n end
function M.hook() return 0 end
function M.settings()
  return { level = level, limit = M.limit, depth = options.depth, alias = aliases.name,
    hook = M.hook(), flag = FLAG, size = CONFIG and CONFIG.size, helper = helper and helper(),
    shout = ("").shout and (""):shout(), clock = os.difftime(0, 0) }
end
M.tools = { constant = constant, lookUp = lookUp, selfIndexed = selfIndexed, Enum = Enum }
]]

-- Source that changes a global, or a setting of the module `M`; or undoes such a change.
local SETTINGS = {
  "M.setLevel(@)", "M.setLevel(0)", "M.limit = @", "M.limit = nil", "M.limit = 0",
  "M.options.depth = @", "M.alias(@)", "M.alias(nil)", "M.hook = function() return @ end",
  "local hook = M.hook M.hook = function() return hook() + @ end",
  "FLAG = @", "FLAG = nil", "CONFIG = { size = @ }", "if CONFIG then CONFIG.size = @ end",
  "function helper() return FLAG or @ end", "helper = nil",
  "function string.shout() return @ end", "string.shout = nil",
  "os.difftime = function() return @ end",
}

local function sortedKeys(set)
  local keys = {}
  for key in pairs(set) do keys[#keys + 1] = key end
  table.sort(keys)
  return keys
end

local KIND_NAMES, PLACE_NAMES = sortedKeys(KINDS), sortedKeys(PLACES)
local serial = 0

local function write(name, text)
  local file <close> = assert(io.open(("%s/%s.lua"):format(folder, name), "w"))
  assert(file:write(text))
end

---Adds a value, which may be one of the earlier entries', to the lines of a module.
local function addValue(lines, module, entries)
  serial = serial + 1
  local earlier = #entries > 0 and math.random(4) == 1 and pick(entries)
  local kind, placeName = earlier and earlier.kind or pick(KIND_NAMES), pick(PLACE_NAMES)
  local place = PLACES[placeName]
  local source = KINDS[kind]
  if earlier then
    source = ("(function(M) return %s end)(%s)"):format(earlier.finder,
      earlier.module == module and "M" or ("require %q"):format(earlier.module))
    if earlier.plugIn then source = ("require %q and %s"):format(earlier.plugIn, source) end
  end
  lines[#lines + 1] = (("do local v = %s; %s end"):format(source, place[1]):gsub("@", serial))
  entries[#entries + 1] = { module = module, kind = kind, finder = (place[2]:gsub("@", serial)),
    field = placeName == "field" and "field" .. serial }
end

---A module is one file, or a core and a file that adds to it; then a plug-in may add to either.
local function writeModule(name, entries)
  local lines, hasCore = { PRELUDE }, math.random(2) == 1
  for _ = 1, VALUES do addValue(lines, name, entries) end
  write(hasCore and name .. "_core" or name, table.concat(lines, "\n") .. "\nreturn M")
  local tools = "local lpeg, M = require 'lpeg', require %q\nlocal constant, lookUp, " ..
    "selfIndexed, Enum = M.tools.constant, M.tools.lookUp, M.tools.selfIndexed, M.tools.Enum"
  if hasCore then
    lines = { tools:format(name .. "_core") }
    addValue(lines, name, entries)
    write(name, table.concat(lines, "\n") .. "\nreturn M")
  end
  require(name)
  if math.random(2) == 1 then
    serial = serial + 1
    write(name .. "_plugin", ("local M, v = require %q, {}\nfunction M.get%d() return v end")
      :format(name, serial))
    require(name .. "_plugin")
    entries[#entries + 1] = { module = name, kind = "sentinel", finder = "M.get" .. serial .. "()",
      plugIn = name .. "_plugin" }
  end
end

---What a value does, which a copy must do too.
local function behave(value)
  if type(value) == "function" then return value() end
  if type(value) == "userdata" then return value:match(("x"):rep(1000)) end
  if rawget(value, "__index") then return setmetatable({}, value):describe() end
  return rawget(value, "ordinal") or getmetatable(value) and tostring(value) or "empty"
end

---Puts another value of the same kind into the entry's field, and returns that value.
local function replace(entry)
  local module = require(entry.module)
  serial = serial + 1
  local environment = setmetatable({}, { __index = _G })
  for name, tool in pairs(module.tools) do environment[name] = tool end
  module[entry.field] = load("return " .. KINDS[entry.kind]:gsub("@", serial), "=decoy", "t",
    environment)()
  return module[entry.field]
end

local function changeSetting(name)
  serial = serial + 1
  load("local M = ... " .. pick(SETTINGS):gsub("@", serial), "=setting")(require(name))
end

---A task that reaches the module's settings in one of several ways. A module that the task itself
---requires would copy the replaced fields of other modules, so only a family's first is required.
local function readerOf(name)
  local module = require(name)
  return pick { module.settings, function() return module.settings() end,
    name:find "_1$" and load(("return require(%q).settings()"):format(name)) or nil }
end

local names = {}

local function makeCases(family)
  local entries, cases = {}, {}
  local isObserved = package.loaded.executors ~= nil
  for i = 1, MODULES do
    names[#names + 1] = ("family%d_%d"):format(family, i)
    writeModule(names[#names], entries)
    for _ = 1, 3 do changeSetting(names[#names]) end
  end
  for _, entry in ipairs(entries) do
    entry.find = load("local M = ... return " .. entry.finder, "=finder")
    entry.value = entry.find(require(entry.module))
  end
  for _, entry in ipairs(entries) do
    local name = ("%s %s in %s"):format(entry.kind, entry.finder, entry.module)
    local module, find = require(entry.module), entry.find
    -- Before this library is loaded, one empty table cannot be told from another, and no change
    -- can be told from what the module did. A userdata of the script's cannot cross at all.
    local canReplace = entry.field and entry.kind ~= "userdata" and
      (isObserved or entry.kind ~= "sentinel")
    if canReplace and math.random(2) == 1 then
      cases["the replacement of " .. name] = { behave, replace(entry) }
      cases["the replaced " .. name] = { behave, entry.value }
    else
      cases[name] = { function(value)
        return behave(value), rawequal(value, find(module)), find(module)
      end, entry.value, keepsInstances = true }
    end
  end
  return cases
end

local cases = makeCases(1)
local Executors = require "executors"
local compare = require "spec.differential.compare"
local ways, closer = compare.openWays(Executors)
local _ <close> = closer
local count = 0
for family = 1, FAMILIES do
  cases = family == 1 and cases or makeCases(family)
  for _, name in ipairs(sortedKeys(cases)) do
    compare.check(ways, ("seed %d, %s"):format(seed, name), cases[name])
    local module = pick(names)
    compare.check(ways, ("seed %d, settings of %s after %s"):format(seed, module, name),
      { readerOf(module) })
    compare.checkChange(Executors, ("seed %d, change %d"):format(seed, serial + 1),
      readerOf(module), function() changeSetting(module) end)
    count = count + 3
  end
end
isOver = true
print(count .. " cases agree")
