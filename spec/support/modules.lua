-- Modules that last for one spec, in files on package.path.

local process = require "spec.support.process"

local modules = {}

local Modules = {}
Modules.__index = Modules

function Modules:write(name, source)
  self.names[name] = true
  self.folder:write(name .. ".lua", source)
end

---Writes the module's file and loads the module anew.
function Modules:load(name, source)
  self:write(name, source)
  package.loaded[name] = nil
  return (require(name))
end

---Loads a module that no worker can load, since its file is then gone.
function Modules:loadOnlyHere(name, source)
  local module = self:load(name, source)
  assert(os.remove(self.folder.path .. "/" .. name .. ".lua"))
  return module
end

function Modules:__close()
  local _ <close> = self.folder
  package.path = self.pathBefore
  for name in pairs(self.names) do package.loaded[name] = nil end
end

---A new folder at the front of package.path, until the returned value is closed.
function modules.open()
  local opened = { folder = process.tempFolder(), names = {}, pathBefore = package.path }
  package.path = opened.folder.path .. "/?.lua;" .. package.path
  return setmetatable(opened, Modules)
end

---Sets `container[key]` until the returned value is closed.
function modules.override(container, key, value)
  local before = container[key]
  container[key] = value
  return setmetatable({}, { __close = function() container[key] = before end })
end

return modules
