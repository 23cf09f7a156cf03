-- shareModule: a module that no searcher finds gets an entry in package.preload, which goes to the
-- workers as any other. That entry holds a description of the module, and builds a copy from it.

---@type Executors, executors.Internal
local _, internal = ...
local refuse = internal.refuse

---Describes a table or a function. Any other value is its own description.
---@class executors.Described
---@field module? string the name under which it is loaded; it then has no other field
---@field builtin? function a function that every state has; likewise
---@field entries? table a table's, described
---@field metatable? executors.Described
---@field registered? string its key in the registry
---@field code? lightuserdata|string a function's
---@field upvalues? { value: any }[] functions that share a variable share its item

---@class executors.Description
---@field name string
---@field root executors.Described the module
---@field isLoader boolean `root` is the module's loader instead
---@field classes executors.Described[] metatables that the module's C code may look for by name

---@class executors.Describer
---@field debug debuglib
---@field modules table<any, string>
---@field registered table<table, string>
---@field seen table<any, table> by value, or by the identity of a variable
---@field binaries table<lightuserdata, true> that have the C functions which have been met
local Describer = {}
Describer.__index = Describer

---@param path string
---@param key any
---@return string
local function step(path, key)
  return path .. (type(key) == "string" and "." .. key or "[" .. tostring(key) .. "]")
end

---@param value table
---@param node executors.Described
---@param path string
function Describer:fillTable(value, node, path)
  node.entries, node.registered = {}, self.registered[value]
  for key, item in next, value do
    node.entries[self:describe(key, path .. ".<key>")] = self:describe(item, step(path, key))
  end
  node.metatable = self:describe(self.debug.getmetatable(value), path .. ".<metatable>")
end

---@param value function
---@param node executors.Described
---@param path string
function Describer:fillFunction(value, node, path)
  local code, binary = internal.codeOf(value)
  if not code then
    node.builtin = value
    return
  end
  if binary then self.binaries[binary] = true end
  node.code, node.upvalues = code, {}
  for number = 1, self.debug.getinfo(value, "u").nups do
    local name, item = self.debug.getupvalue(value, number)
    local variable = self.debug.upvalueid(value, number)
    if not self.seen[variable] then
      self.seen[variable] = {}
      self.seen[variable].value =
        self:describe(item, path .. " upvalue " .. (name ~= "" and "'" .. name .. "'" or number))
    end
    node.upvalues[number] = self.seen[variable]
  end
end

---Raises the path of a value that cannot be copied.
---@param value any
---@param path string
---@return any
function Describer:describe(value, path)
  local kind = type(value)
  if internal.isScalar(value) then return value end
  if self.seen[value] then return self.seen[value] end
  if kind ~= "table" and kind ~= "function" then error(path .. " is a " .. kind, 0) end
  local node = { module = self.modules[value] }
  self.seen[value] = node
  if node.module then return node end
  if kind == "table" then self:fillTable(value, node, path) end
  if kind == "function" then self:fillFunction(value, node, path) end
  return node
end

---@param class table
---@return boolean
function Describer:isFromSameBinary(class)
  for _, item in next, class do
    if type(item) == "function" and self.binaries[select(2, internal.codeOf(item)) or 0] then
      return true
    end
  end
  return false
end

---Nothing tells which of a binary's metatables belong to the module, so all go that can.
---@return executors.Described[]
function Describer:describeClasses()
  local classes = {}
  for class, name in next, self.registered do
    if not self.modules[class] and rawget(class, "__name") and self:isFromSameBinary(class) then
      local trial = setmetatable({ seen = {}, binaries = {} }, { __index = self })
      if pcall(trial.describe, trial, class, name) then
        classes[#classes + 1] = self:describe(class, name)
      end
    end
  end
  return classes
end

---@param debug debuglib
---@param name string
---@param root table|function
---@param isLoader boolean
---@return executors.Description
local function describeModule(debug, name, root, isLoader)
  local registry, modules, registered = debug.getregistry(), {}, {}
  for key, value in next, registry._LOADED do
    if type(value) == "table" and not rawequal(value, root) then modules[value] = key end
  end
  for key, value in next, registry do
    if type(key) == "string" and type(value) == "table" then registered[value] = key end
  end
  local describer = setmetatable(
    { debug = debug, modules = modules, registered = registered, seen = {}, binaries = {} },
    Describer)
  local described = describer:describe(root, name)
  return { name = name, root = described, isLoader = isLoader,
    classes = isLoader and {} or describer:describeClasses() }
end

---@param description executors.Description
---@param ... any the arguments of a loader
---@return any module
local function build(description, ...)
  local debug = internal.openDebug()
  local registry, made = debug.getregistry(), {}

  ---@param node any
  ---@return any
  local function make(node)
    if type(node) ~= "table" then return node end
    if node.module then return registry._LOADED[node.module] or (require(node.module)) end
    local value = made[node] or node.builtin or node.registered and registry[node.registered]
    if value then return value end
    value = node.code and internal.newFunction(node.code, #node.upvalues) or {}
    made[node] = value
    -- Another shared module may refer back to this module.
    if node == description.root and not description.isLoader then
      registry._LOADED[description.name] = value
    end
    if node.registered then registry[node.registered] = value end
    for key, item in next, node.entries or {} do value[make(key)] = make(item) end
    if node.metatable then debug.setmetatable(value, make(node.metatable)) end
    for number, variable in ipairs(node.upvalues or {}) do
      local first = made[variable]
      made[variable] = first or { value, number }
      if first then
        debug.upvaluejoin(value, number, first[1], first[2])
      else
        debug.setupvalue(value, number, make(variable.value))
      end
    end
    return value
  end

  local _ <close> = setmetatable({}, { __close = function()
    if not description.isLoader then registry._LOADED[description.name] = nil end
  end })
  local root = make(description.root)
  for _, class in ipairs(description.classes) do make(class) end
  if description.isLoader then return root(...) end
  return root
end

---The C loaders that shareModule has taken out of package.preload.
---@type table<string, function>
local replacedLoaders = {}

---@param name string
---@param module? table|function
---@return any module
local function shareModule(name, module)
  local debug = internal.openDebug()
  local loaded, preload = debug.getregistry()._LOADED, debug.getregistry()._PRELOAD
  if type(name) ~= "string" then
    refuse("bad argument #1 to 'shareModule' (string expected, got " .. type(name) .. ")")
  elseif module ~= nil and loaded[name] ~= nil and not rawequal(loaded[name], module) then
    refuse("bad argument #2 to 'shareModule' (another module is called '" .. name .. "')")
  end
  local loader = module == nil and (replacedLoaders[name] or preload[name])
  local isLoader = type(loader) == "function" and debug.getinfo(loader, "S").what == "C"
  if module == nil then module = isLoader and require(name) or loaded[name] end
  if module == nil then
    refuse("bad argument #1 to 'shareModule' (no module '" .. name .. "' is loaded; if it is a " ..
      "global, give its table as the second argument)")
  elseif not isLoader and type(module) ~= "table" and type(module) ~= "function" then
    refuse("bad argument to 'shareModule' (table or function expected, got " .. type(module) ..
      ")")
  end
  local ok, description =
    pcall(describeModule, debug, name, isLoader and loader or module, isLoader)
  if not ok then
    refuse("cannot share the module: " .. tostring(description) .. ", which cannot be copied; " ..
      "the host must open the module in each worker, with open_state")
  end
  loaded[name], preload[name], replacedLoaders[name] = module, nil, isLoader and loader or nil
  preload[name] = function(...) return internal.script("share").build(description, ...) end
  return module
end

return { shareModule = shareModule, build = build }
