-- A module that is a class and has state, for the specs of what travels by name.

local Vector = { scale = 1 }
Vector.__index = Vector

Vector.Polar = {}
Vector.Polar.__index = Vector.Polar

function Vector.new(x, y) return setmetatable({ x = x, y = y }, Vector) end

function Vector:length() return math.sqrt(self.x ^ 2 + self.y ^ 2) end

function Vector.__add(a, b) return Vector.new(a.x + b.x, a.y + b.y) end

function Vector.Polar:x() return self.radius * math.cos(self.angle) end

local calls = 0

function Vector.countCall()
  calls = calls + 1
  return calls
end

return Vector
