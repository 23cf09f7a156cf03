-- Finds work that a task would throw away: writes to its copies that nothing else depends on.
--
-- The task's bytecode is run on abstract values. Each copy that the task can write is a root, with
-- one bit. A root is live if it can affect anything but other roots: a result, a call of an unknown
-- function, or a branch that leads to those. A root that is written and not live is a suspect, and
-- only suspects are compared after the run. Whatever the analysis cannot follow counts as live.
-- A variable that only a helper names is a suspect only if the task does nothing but such writes.
-- This script uses no string library, which `libs` may have left out.

---@type Executors, executors.Internal, tablelib
local _, internal, table = ...
-- The globals may hold the stubs of the running task.
local base = internal.standardLibrary "_G" --[[@as table]]
local error, ipairs, next, pcall = base.error, base.ipairs, base.next, base.pcall
local rawequal, rawget, select = base.rawequal, base.rawget, base.select
local setmetatable, type = base.setmetatable, base.type

local MOST_ROOTS, MOST_STEPS, DEEPEST_CALL, LONGEST_CHAIN = 63, 20000, 8, 16
-- Lua 5.5 keeps one register less for each loop, and has narrower operands in SETLIST.
local IS_COMPACT = base._VERSION ~= "Lua 5.4"
local LOOP_REGISTERS = IS_COMPACT and 2 or 3

---What is known of the value in a register.
---@class executors.Abstract
---@field taint integer the roots that the value depends on
---@field within integer the roots that the value may be a table of
---@field value? any the value itself, if that is known
---@field variable? integer the root of the upvalue that holds the value
---@field isShared? boolean a field of the value may be no copy, as a Buffer is
---@field isForeign? boolean the value is the worker's own
---@field isEnvironment? boolean

---@class executors.Root
---@field key any the table or function, or else what identifies the upvalue
---@field value any
---@field path string such as "upvalue 'sum'"
---@field isNamed boolean the task's own function names it
---@field isShared boolean
---@field holder? function with `number`: where the upvalue can be read
---@field number? integer

---@type executors.Abstract
local UNKNOWN = { taint = 0, within = 0 }
local ITERATOR = {} -- the value of the function that `pairs` or `ipairs` returns

-- These standard functions run Lua code that the analysis does not follow.
local RUNS_CODE = {}
for _, name in ipairs { "pcall", "xpcall", "load", "dofile", "require" } do
  RUNS_CODE[base[name] or name] = true
end

---@type table<any, "pure"|"iterates"|"updates"|"removes"|"sets">
local EFFECTS = { [ITERATOR] = "iterates" }
for effect, libraries in next, {
  pure = { math = true, string = true, utf8 = true, _G = { "tostring", "tonumber", "type" },
    table = { "concat" }, os = { "time", "clock" } },
  iterates = { _G = { "pairs", "ipairs" } },
  updates = { table = { "insert", "sort" } },
  removes = { table = { "remove" } },
  sets = { _G = { "rawset" } },
} do
  for name, keys in next, libraries do
    local library = internal.standardLibrary(name) or {}
    for key, member in next, keys == true and library or keys --[[@as table]] do
      local fn = keys == true and member or library[member]
      if type(fn) == "function" and key ~= "gsub" then EFFECTS[fn] = effect end
    end
  end
end

---@param taint integer
---@return executors.Abstract
local function derived(taint) return { taint = taint, within = 0 } end

---@param value executors.Abstract
---@param taint integer
---@return executors.Abstract
local function tainted(value, taint)
  return { taint = value.taint | taint, within = value.within, value = value.value,
    isShared = value.isShared, isForeign = value.isForeign, isEnvironment = value.isEnvironment }
end

---Returns `old` itself if `new` adds nothing to it.
---@param old? executors.Abstract
---@param new executors.Abstract
---@return executors.Abstract
local function join(old, new)
  if not old or old == new then return new end
  local taint, within = old.taint | new.taint, old.within | new.within
  local isKnown = old.value ~= nil and rawequal(old.value, new.value)
  if taint == old.taint and within == old.within and (isKnown or old.value == nil) and
    (old.isShared or not new.isShared) then
    return old
  end
  local joined = tainted(isKnown and old or UNKNOWN, taint)
  joined.within, joined.isShared = within, old.isShared or new.isShared
  return joined
end

---@param value any
---@param event string
---@return any
local function metamethodOf(value, event)
  local metatable = type(value) == "table" and internal.metatable(value)
  return metatable and rawget(metatable, event) or nil
end

---Follows tables under __index. The second result is the table or function at which that ended.
---@param holder any
---@param key any
---@return any, any
local function lookUp(holder, key)
  for _ = 1, LONGEST_CHAIN do
    if type(holder) ~= "table" then break end
    if key ~= nil and rawget(holder, key) ~= nil then return rawget(holder, key), holder end
    holder = metamethodOf(holder, "__index")
  end
  return nil, holder
end

---@class executors.Analysis
---@field roots executors.Root[]
---@field numbers table<any, integer> a root's key -> its number
---@field live integer
---@field written integer
---@field writtenHere integer by the function that is being run, less the functions that it calls
---@field intended integer written by a helper that returns nothing
---@field hasEffect? boolean the task may do more than write to its copies
---@field runsOtherCode? boolean it calls Lua code that may read its globals and settings
---@field sources table<integer, integer> some roots -> the roots that flow into them
---@field results table<function, table<string, executors.Abstract>> of calls, by their arguments
---@field steps integer
local Analysis = {}
Analysis.__index = Analysis

---@param root executors.Root
---@return executors.Abstract
function Analysis:addRoot(root)
  local number = self.numbers[root.key]
  if not number then
    number = #self.roots + 1
    if number > MOST_ROOTS then error(self) end
    self.roots[number], self.numbers[root.key] = root, number
    root.isShared = type(root.value) == "table" and internal.holdsShared(root.value)
  end
  local known, bit = self.roots[number], 1 << number - 1
  if root.isNamed and not known.isNamed then
    known.isNamed, known.path = true, root.path
    known.holder, known.number = root.holder, root.number
  end
  return { taint = bit, within = type(root.value) == "table" and bit or 0, value = root.value,
    variable = bit, isShared = known.isShared }
end

---@param value any an argument's, or a global's
---@param path string
---@param isNamed boolean
---@return executors.Abstract
function Analysis:received(value, path, isNamed)
  if not internal.isCopy(value) then return { taint = 0, within = 0, value = value } end
  return self:addRoot { key = value, value = value, path = path, isNamed = isNamed,
    isShared = false }
end

---@param fn function
---@param isCopy boolean
---@param isNamed boolean
---@return table<integer, executors.Abstract> upvalues from 0
function Analysis:upvaluesOf(fn, isCopy, isNamed)
  local upvalues = {}
  for number = 1, 255 do
    local name, value, variable = internal.upvalue(fn, number)
    if not name then break end
    local kind, holdsCopy = type(value), internal.isCopy(value)
    local isScalar = kind ~= "table" and kind ~= "function" and kind ~= "userdata"
    if name == "_ENV" or not isCopy or not (holdsCopy or isScalar) then
      upvalues[number - 1] = { taint = 0, within = 0, value = value, isForeign = not isCopy,
        isEnvironment = name == "_ENV" and isCopy }
    else
      upvalues[number - 1] = self:addRoot { key = holdsCopy and value or variable, value = value,
        path = "upvalue '" .. name .. "'", isNamed = isNamed, isShared = false,
        holder = fn, number = number }
    end
  end
  return upvalues
end

---@param roots integer
---@param taint integer
function Analysis:write(roots, taint)
  self.writtenHere = self.writtenHere | roots
  self.written, self.sources[roots] = self.written | roots, (self.sources[roots] or 0) | taint
end

---@param holder executors.Abstract
---@param taint integer
function Analysis:store(holder, taint)
  if holder.within ~= 0 and not metamethodOf(holder.value, "__newindex") then
    self:write(holder.within, taint)
  else
    self.live, self.hasEffect = self.live | taint | holder.taint, true
  end
end

---A global is a copy if it has come with the task, or lies in an environment that has.
---@param environment table
---@param name string
---@param isNamed boolean
---@return executors.Abstract
function Analysis:global(environment, name, isNamed)
  local value, holder = lookUp(environment, name)
  if type(holder) == "function" then value, holder = lookUp(_ENV, name) end
  if holder == _ENV and not internal.hasBrought(name) then
    return { taint = 0, within = 0, value = value, isForeign = true }
  end
  return self:received(value, "global '" .. name .. "'", isNamed)
end

---@param holder executors.Abstract
---@param key any nil if it is not known
---@param taint integer of the key
---@param isNamed boolean
---@return executors.Abstract
function Analysis:index(holder, key, taint, isNamed)
  if holder.isEnvironment and type(key) == "string" then
    return self:global(holder.value, key, isNamed)
  end
  local isString = type(holder.value) == "string"
  local value, last = lookUp(isString and internal.standardLibrary "string" or holder.value, key)
  if type(last) == "function" then self.live = self.live | holder.taint | taint end
  local isWithin = not holder.isShared or type(value) == "table" and internal.isCopy(value)
  return { taint = holder.taint | taint, within = isWithin and holder.within or 0, value = value,
    isShared = holder.isShared, isForeign = holder.isForeign or not internal.isCopy(last) }
end

---One run of a function's code.
---@class executors.Frame
---@field analysis executors.Analysis
---@field prototype executors.Prototype
---@field upvalues table<integer, executors.Abstract>
---@field isNamed boolean it is the task's own function, or nested in that function
---@field depth integer
---@field entryControl integer the roots that decide whether the function is called
---@field controls table<integer, integer> the same for each instruction, within the function
---@field control integer of the current instruction
---@field registers table<integer|"top", any> before, and then after, the current instruction
---@field captured table<integer, integer> a register -> where a closure has captured it
---@field rest executors.Abstract stands for all of `...`
---@field result executors.Abstract
---@field hasResult? boolean
---@field position integer
---@field mustRepeat boolean
local Frame = {}
Frame.__index = Frame

---@param register integer
---@return executors.Abstract
function Frame:get(register) return self.registers[register] or UNKNOWN end

---A closure may read a captured register at any time, so what is stored there later is live.
---@param register integer
---@param value executors.Abstract
function Frame:set(register, value)
  value = self.control & ~value.taint == 0 and value or tainted(value, self.control)
  self.registers[register] = value
  if self.position > (self.captured[register] or self.position) then
    self.analysis.live = self.analysis.live | value.taint
  end
end

---@param first integer
---@param last integer
---@return executors.Abstract[]
---@return integer taint
function Frame:range(first, last)
  local values, taint = {}, 0
  for register = first, last do
    values[#values + 1], taint = self:get(register), taint | self:get(register).taint
  end
  return values, taint
end

local JMP, TAILCALL, RETURN1, FORLOOP, FORPREP, TFORPREP, TFORLOOP = 56, 69, 72, 73, 74, 75, 77

---@param instruction integer
---@param position integer
---@return integer?
local function targetOf(instruction, position)
  local op, distance = instruction & 127, instruction >> 15
  if op == JMP then return position + 1 + (instruction >> 7) - 16777215 end
  if op == FORLOOP or op == TFORLOOP then return position + 1 - distance end
  if op == FORPREP then return position + distance + 2 end
  if op == TFORPREP then return position + distance + 1 end
end

---Makes the roots control each instruction that the jump at `from` may skip or repeat.
---@param from integer
---@param taint integer
function Frame:branch(from, taint)
  if taint == 0 then return end
  local code = self.prototype.code
  local first, last, position = self.position + 1, from, from
  while position <= last do
    local target, op = targetOf(code[position], position), code[position] & 127
    if target and target < first then first = target end
    if target and target > last then last = target - 1 end
    if op >= TAILCALL and op <= RETURN1 then last = #code end
    position = position + 1
  end
  for controlled = first, last do
    local control = self.controls[controlled] or 0
    self.controls[controlled] = control | taint
    self.mustRepeat = self.mustRepeat or taint & ~control ~= 0
  end
end

---@param first integer
---@param count integer as the instruction has it: one more than the number, or 0 for all
---@param value executors.Abstract
function Frame:setResults(first, count, value)
  for register = first, first + (count > 2 and count - 2 or 0) do self:set(register, value) end
  self.registers.top = first
end

---@param values executors.Abstract[]
function Frame:give(values)
  for _, value in ipairs(values) do
    self.result, self.hasResult = join(self.result, tainted(value, self.control)), true
  end
end

---@param callee integer a register
---@param count integer as for setResults
---@return executors.Abstract
function Frame:call(callee, count)
  local arguments = self:range(callee + 1, count == 0 and self.registers.top or callee + count - 1)
  return self.analysis:call(self:get(callee), arguments, self.control, self.depth, false)
end

---What each instruction does, by its opcode. It returns the instructions that may come next, unless
---that is just the following instruction; or `false` if there is none.
---@alias executors.Step
---| fun(f: executors.Frame, a: integer, b: integer, c: integer, i: integer): any, any
---@type table<integer, executors.Step>
local STEPS = {}

---@param opcodes integer[] each two are the first and the last of a range
---@param step executors.Step
local function define(opcodes, step)
  for i = 1, #opcodes, 2 do
    for op = opcodes[i], opcodes[i + 1] or opcodes[i] do STEPS[op] = step end
  end
end

---@param f executors.Frame
---@param instruction integer
---@return integer taint of the value that the instruction stores, and of its control
local function storedTaint(f, instruction)
  return f.control | (instruction >> 15 & 1 == 1 and 0 or f:get(instruction >> 24).taint)
end

define({ 0 }, function(f, a, b) f:set(a, f:get(b)) end) -- MOVE
define({ 1, 7, 19 }, function(f, a) f:set(a, UNKNOWN) end) -- constants, NEWTABLE
define({ 3 }, function(f, a, _, _, i) -- LOADK
  f:set(a, { taint = 0, within = 0, value = f.prototype.strings[i >> 15] })
end)
define({ 6 }, function(f, a) -- LFALSESKIP
  f:set(a, UNKNOWN)
  return f.position + 2
end)
define({ 8 }, function(f, a, b) f:setResults(a, b + 2, UNKNOWN) end) -- LOADNIL
define({ 9 }, function(f, a, b) f:set(a, f.upvalues[b]) end) -- GETUPVAL
define({ 10 }, function(f, a, b) -- SETUPVAL
  local analysis, variable, taint = f.analysis, f.upvalues[b].variable, f:get(a).taint | f.control
  if variable then analysis:write(variable, taint) else analysis:store(UNKNOWN, taint) end
end)
define({ 11 }, function(f, a, b, c) -- GETTABUP
  f:set(a, f.analysis:index(f.upvalues[b], f.prototype.strings[c], 0, f.isNamed))
end)
define({ 12 }, function(f, a, b, c) -- GETTABLE
  f:set(a, f.analysis:index(f:get(b), nil, f:get(c).taint, f.isNamed))
end)
define({ 13 }, function(f, a, b, c) f:set(a, f.analysis:index(f:get(b), c, 0, false)) end) -- GETI
define({ 14 }, function(f, a, b, c) -- GETFIELD
  f:set(a, f.analysis:index(f:get(b), f.prototype.strings[c], 0, f.isNamed))
end)
define({ 15 }, function(f, a, _, _, i) -- SETTABUP
  f.analysis:store(f.upvalues[a], storedTaint(f, i))
end)
define({ 16 }, function(f, a, b, _, i) -- SETTABLE
  f.analysis:store(f:get(a), f:get(b).taint | storedTaint(f, i))
end)
define({ 17, 18 }, function(f, a, _, _, i) -- SETI, SETFIELD
  f.analysis:store(f:get(a), storedTaint(f, i))
end)
define({ 20 }, function(f, a, b, c, i) -- SELF
  local object, isConstant = f:get(b), IS_COMPACT or i >> 15 & 1 == 1
  f:set(a + 1, object)
  f:set(a, f.analysis:index(object, isConstant and f.prototype.strings[c] or nil, 0, false))
end)
define({ 21, 33, 49, 52 }, function(f, a, b) f:set(a, derived(f:get(b).taint)) end) -- one operand
define({ 34, 45 }, function(f, a, b, c) f:set(a, derived(f:get(b).taint | f:get(c).taint)) end)
define({ 53 }, function(f, a, b) f:set(a, derived(select(2, f:range(a, a + b - 1)))) end) -- CONCAT
define({ 54 }, function(f, a) -- CLOSE
  for register in next, f.captured do
    if register >= a then f.captured[register] = nil end
  end
end)
define({ 55 }, function(f, a) f.analysis:store(UNKNOWN, f:get(a).taint) end) -- TBC
define({ JMP, JMP, TFORPREP }, function(f, _, _, _, i) return targetOf(i, f.position) end)
define({ 57, 67 }, function(f, a, b, _, i) -- comparisons, TEST, TESTSET
  local op = i & 127
  f:branch(f.position + 1, (op < 67 and f:get(a).taint or 0) |
    ((op <= 59 or op == 67) and f:get(b).taint or 0))
  if op == 67 then f:set(a, join(f.registers[a], f:get(b))) end
  return f.position + 1, f.position + 2
end)
define({ 68 }, function(f, a, b, c) -- CALL
  local result = f:call(a, b)
  for register = a, f.prototype.registers do f.registers[register] = nil end
  f:setResults(a, c, result)
end)
define({ TAILCALL }, function(f, a, b)
  f:give { f:call(a, b) }
  return false
end)
define({ 70, RETURN1 }, function(f, a, b, _, i) -- the returns
  local op = i & 127
  f:give((f:range(a, op == RETURN1 and a or op == 71 and -1 or b == 0 and f.registers.top or
    a + b - 2)))
  return false
end)
define({ FORLOOP }, function(f, _, _, _, i) return f.position + 1, targetOf(i, f.position) end)
define({ FORPREP }, function(f, a, _, _, i)
  local _, taint = f:range(a, a + 2)
  f:branch(f.position, taint)
  f:set(a + LOOP_REGISTERS, derived(taint))
  return f.position + 1, targetOf(i, f.position)
end)
define({ 76 }, function(f, a, _, c) -- TFORCALL
  f:setResults(a + LOOP_REGISTERS + 1, c + 1, f:call(a, 3))
end)
define({ TFORLOOP }, function(f, a, _, _, i)
  f:branch(f.position, f:get(a + LOOP_REGISTERS + 1).taint)
  return f.position + 1, targetOf(i, f.position)
end)
define({ 78 }, function(f, a, b) -- SETLIST
  local count = IS_COMPACT and b & 63 or b
  f.analysis:store(UNKNOWN, select(2, f:range(a + 1, count == 0 and f.registers.top or a + count)))
end)
-- CLOSURE. A nested function is taken to be called here, and its result to be used.
define({ 79 }, function(f, a, _, _, i)
  local nested, upvalues = f.prototype.nested[i >> 15], {}
  for number, place in next, nested.upvalues do
    upvalues[number] = place >= 0 and tainted(f:get(place), 0) or f.upvalues[~place]
    if place >= 0 then f.captured[place] = f.captured[place] or f.position end
  end
  local result = f.analysis:run(nested, upvalues, {}, f.control, f.depth + 1, f.isNamed)
  f.analysis:store(UNKNOWN, result.taint)
  f:set(a, UNKNOWN)
end)
define({ 80 }, function(f, a, _, c) f:setResults(a, c, f.rest) end) -- VARARG
if IS_COMPACT then define({ 81 }, function(f, a) f:set(a, f.rest) end) end -- GETVARG

---Adds the present registers to those with which the instruction at `position` may start.
---@param starts table<integer, table>
---@param position? integer|false
function Frame:flowTo(starts, position)
  if not position then return end
  local start, hasGrown = starts[position] or {}, not starts[position]
  for register, value in next, self.registers do
    local joined = register == "top" and value or join(start[register], value)
    start[register], hasGrown = joined, hasGrown or register ~= "top" and joined ~= start[register]
  end
  starts[position] = start
  self.mustRepeat = self.mustRepeat or hasGrown and position <= self.position
end

---@param starts table<integer, table>
---@param position integer
function Frame:step(starts, position)
  local instruction, analysis = self.prototype.code[position], self.analysis
  analysis.steps = analysis.steps + 1
  if analysis.steps > MOST_STEPS then error(analysis) end
  self.position, self.control = position, self.entryControl | (self.controls[position] or 0)
  self.registers = table.move(starts[position], 0, self.prototype.registers, 0, {})
  self.registers.top = starts[position].top
  local step, first, second = STEPS[instruction & 127], nil, nil
  if step then
    first, second =
      step(self, instruction >> 7 & 255, instruction >> 16 & 255, instruction >> 24, instruction)
  end
  self:flowTo(starts, first == nil and position + 1 or first)
  self:flowTo(starts, second)
end

---Goes through the code until nothing changes any more.
---@param prototype executors.Prototype
---@param upvalues table<integer, executors.Abstract>
---@param arguments executors.Abstract[]
---@param control integer
---@param depth integer
---@param isNamed boolean
---@return executors.Abstract result
function Analysis:run(prototype, upvalues, arguments, control, depth, isNamed)
  local frame = setmetatable({ analysis = self, prototype = prototype, upvalues = upvalues,
    isNamed = isNamed, depth = depth, entryControl = control, controls = {}, captured = {},
    rest = UNKNOWN, result = UNKNOWN }, Frame)
  local starts, writtenByCaller = { {} }, self.writtenHere
  self.writtenHere = 0
  for i, argument in ipairs(arguments) do
    if i > prototype.parameters then frame.rest = join(frame.rest, argument) end
    if i <= prototype.parameters then starts[1][i - 1] = argument end
  end
  repeat
    frame.mustRepeat = false
    for position = 1, #prototype.code do
      if starts[position] then frame:step(starts, position) end
    end
  until not frame.mustRepeat
  if not frame.hasResult then self.intended = self.intended | self.writtenHere end
  self.writtenHere = writtenByCaller
  return frame.result
end

---A recursive call gives what depends on all of its arguments.
---@param callee executors.Abstract
---@param arguments executors.Abstract[]
---@param control integer
---@param depth integer
---@param isTask boolean
---@return executors.Abstract
function Analysis:enter(callee, arguments, control, depth, isTask)
  local fn, signature, taint = callee.value, "" .. control, control
  for _, argument in ipairs(arguments) do
    signature = signature .. " " .. argument.taint .. " " .. argument.within .. " " ..
      (internal.digest(argument.value) or 0)
    taint = taint | argument.taint
  end
  local results = self.results[fn] or {}
  self.results[fn] = results
  if not results[signature] then
    results[signature] = derived(taint)
    local upvalues = self:upvaluesOf(fn, not callee.isForeign and internal.isCopy(fn), isTask)
    results[signature] =
      self:run(internal.prototype(fn), upvalues, arguments, control, depth + 1, isTask)
  end
  return results[signature]
end

---A module's function is followed only as the task itself, or as a method of a root.
---@param callee executors.Abstract
---@param arguments executors.Abstract[]
---@param control integer
---@param depth integer
---@param isTask boolean
---@return executors.Abstract
function Analysis:call(callee, arguments, control, depth, isTask)
  local fn, first, taint = callee.value, arguments[1], control
  local effect = fn ~= nil and fn == fn and EFFECTS[fn]
  for _, argument in ipairs(arguments) do taint = taint | argument.taint end
  if fn == ITERATOR then
    return { taint = taint | callee.taint, within = callee.isShared and 0 or callee.within }
  elseif effect == "iterates" and first then
    return { taint = taint, within = first.within, value = ITERATOR, isShared = first.isShared }
  elseif effect and effect ~= "pure" and first then
    self:store(first, taint)
    return effect == "removes" and derived(taint) or effect == "sets" and first or UNKNOWN
  elseif depth < DEEPEST_CALL and internal.where(fn) and
    (isTask or callee.taint ~= 0 or not callee.isForeign and internal.isCopy(fn)) then
    return self:enter(callee, arguments, control, depth, isTask)
  end
  if not effect then
    self:store(UNKNOWN, taint | callee.taint)
    self.runsOtherCode = self.runsOtherCode or
      (type(fn) ~= "function" and callee.isForeign) or internal.where(fn) ~= nil or RUNS_CODE[fn]
  end
  return derived(taint | callee.taint)
end

---What flows into a live root is live. So is a root that shares a table or an upvalue with a live
---root, or with a global or a setting that other code may read.
function Analysis:spreadLiveness()
  local reached = {}
  if self.runsOtherCode then internal.addReached(reached, internal.changes()) end
  repeat
    local before = self.live
    for roots, taint in next, self.sources do
      if roots & self.live ~= 0 then self.live = self.live | taint end
    end
    if self.written & ~self.live == 0 then return end
    for number, root in ipairs(self.roots) do
      if self.live >> number - 1 & 1 == 1 then internal.addReached(reached, root.value) end
    end
    for number, root in ipairs(self.roots) do
      if reached[root.key] or internal.meetsReached(reached, root.value) then
        self.live = self.live | 1 << number - 1
      end
    end
  until self.live == before
end

---@param isDiscarded boolean nobody gets the call's results
---@param fn executors.Callable
---@param ... any
---@return executors.Root[]
function Analysis:findSuspects(isDiscarded, fn, ...)
  local values, arguments = table.pack(...), {}
  local isObject = type(fn) ~= "function"
  if isObject then fn, values = metamethodOf(fn, "__call"), table.pack(fn, ...) end
  for i = 1, values.n < MOST_ROOTS // 2 and values.n or MOST_ROOTS // 2 do
    local name = internal.parameter(fn, i)
    local path = "argument " .. (name and "'" .. name .. "'" or "#" .. i)
    arguments[i] = self:received(values[i], path, true)
  end
  local result = self:call({ taint = 0, within = 0, value = fn }, arguments, 0, 0, true)
  if not isDiscarded then self.live = self.live | result.taint end
  self:spreadLiveness()
  local suspects = {}
  for number, root in ipairs(self.roots) do
    local bit = 1 << number - 1
    local isMeant = root.isNamed or not self.hasEffect and self.intended & bit ~= 0
    local isExempt = root.path == "upvalue '_'" or root.path == "argument '_'"
    if self.written & ~self.live & bit ~= 0 and isMeant and not isExempt then
      suspects[#suspects + 1] = root
    end
  end
  return suspects
end

---@param root executors.Root
---@return integer
local function digestOf(root)
  if not root.holder then return internal.digestCopies(root.value) end
  return internal.digestCopies((select(2, internal.upvalue(root.holder, root.number))))
end

---@class executors.Watch
---@field suspects executors.Root[]
---@field digests integer[]
---@field key integer see internal.stopWatching
local Watch = {}
Watch.__index = Watch

---Raises if a suspect has changed.
function Watch:check()
  for i, root in ipairs(self.suspects) do
    if digestOf(root) ~= self.digests[i] then internal.raiseLostWork(root.path) end
  end
end

---For the calls of one chunk, which share the upvalues. The second function ends the watch.
---@param isDiscarded boolean
---@param fn executors.Callable
---@param ... any the first call's arguments
---@return fun(...: any): any
---@return fun()
function Watch:wrap(isDiscarded, fn, ...)
  local paths, hasReturned = {}, false
  for position = 1, select("#", ...) do
    for _, root in ipairs(self.suspects) do
      if not root.holder and rawequal(root.value, (select(position, ...))) then
        paths[position] = root.path
      end
    end
  end
  local function conclude(arguments, digests, ...)
    hasReturned = hasReturned or not isDiscarded and select("#", ...) > 0
    for position, digest in next, digests do
      if not hasReturned and internal.digestCopies(arguments[position]) ~= digest then
        internal.raiseLostWork(paths[position])
      end
    end
    return ...
  end
  return function(...)
    if hasReturned then return fn(...) end
    local arguments, digests = { ... }, {}
    for position in next, paths do
      digests[position] = internal.digestCopies(arguments[position])
    end
    return conclude(arguments, digests, fn(...))
  end, function()
    if hasReturned then internal.stopWatching(self.key) else self:check() end
  end
end

---Returns nil if the call has no suspects, or is too large to analyse.
---@param key integer
---@param isDiscarded boolean
---@param fn executors.Callable
---@param ... any
---@return executors.Watch?
local function watch(key, isDiscarded, fn, ...)
  local analysis = setmetatable({ roots = {}, numbers = {}, live = 0, written = 0, sources = {},
    writtenHere = 0, intended = 0, results = {}, steps = 0 }, Analysis)
  local ok, suspects = pcall(analysis.findSuspects, analysis, isDiscarded, fn, ...)
  if not ok and suspects ~= analysis then error(suspects, 0) end
  if not ok or #suspects == 0 then return nil end
  local digests = {}
  for i, root in ipairs(suspects) do digests[i] = digestOf(root) end
  return setmetatable({ suspects = suspects, digests = digests, key = key }, Watch)
end

return { watch = watch }
