-- Seeded random value graphs, and a comparison that also checks their shape.

local graphs = {}

local NUMBERS = {
  0, -1, 127, 128, 255, 256, 65535, 65536, 1 << 31, -(1 << 31), 1 << 53, math.maxinteger,
  math.mininteger, 0.0, -0.0, 1.0, 0.1, 2.0 ^ 63, 5e-324, math.huge, -math.huge, 0 / 0,
}
local LENGTHS = { 0, 1, 2, 7, 40, 41, 127, 128, 255, 256, 5000, 70000 }

local function pick(list) return list[math.random(#list)] end

local function randomString()
  local length = math.random(4) == 1 and pick(LENGTHS) or math.random(0, 12)
  return string.pack("j", math.random(0)):rep(length // 8 + 1):sub(1, length)
end

local SCALARS = {
  function() return math.random(2) == 1 end,
  function() return pick(NUMBERS) end,
  function() return math.random(0) >> math.random(0, 63) end,
  function() return (string.unpack("d", string.pack("j", math.random(0)))) end,
  function() return pick { "x", "y", "name", "next" } end,
  randomString,
}

local function cell(value)
  return function() return value end, function(new) value = new end
end

---A table of up to `size` tables and closures that refer to each other and to scalars at random.
---With `isData` it has no closure and no metatable.
function graphs.generate(seed, size, isData)
  math.randomseed(seed)
  local nodes, tables, setters = {}, {}, {}
  for i = 1, math.random(size) do
    if i > 1 and math.random(5) == 1 and not isData then
      nodes[i], setters[#setters + 1] = cell()
    else
      nodes[i] = {}
      tables[#tables + 1] = nodes[i]
    end
  end
  local function value() return math.random(3) == 1 and pick(nodes) or pick(SCALARS)() end
  for _, set in ipairs(setters) do set(value()) end
  for id, node in ipairs(tables) do
    for i = 1, math.random(0, 8) do node[i] = math.random(8) > 1 and value() or nil end
    for _ = 1, math.random(0, 6) do
      local key = math.random(6) == 1 and pick(tables) or pick(SCALARS)()
      if key == key then node[key] = value() end
    end
    node.id = id -- lets the comparison pair up keys that are tables
    if math.random(6) == 1 and not isData then setmetatable(node, pick(tables)) end
  end
  return nodes
end

local function sameScalar(a, b)
  if math.type(a) ~= math.type(b) then return false end
  if math.type(a) == "float" then return string.pack("d", a) == string.pack("d", b) end
  return a == b
end

local function keysOf(node)
  local count, tableKeys = 0, {}
  for key in next, node do
    count = count + 1
    if type(key) == "table" then tableKeys[key.id] = key end
  end
  return count, tableKeys
end

---The set of the tables and functions that the graph's metatables reach.
local function reachedByMetatables(graph)
  local visited = { [true] = {}, [false] = {} }
  local function visit(value, isReached)
    if type(value) ~= "table" and type(value) ~= "function" or visited[isReached][value] then
      return
    end
    visited[isReached][value] = true
    if type(value) == "function" then return visit(value(), isReached) end
    for key, item in next, value do
      visit(key, isReached)
      visit(item, isReached)
    end
    visit(getmetatable(value), true)
  end
  visit(graph, false)
  return visited[true]
end

---Whether `copy` has the same values and sharing as `original`, with no object in common; or if it
---`cameHome`, with just those in common that a metatable reaches.
function graphs.isCopy(original, copy, cameHome)
  local copies, originals = {}, {}
  local common = cameHome and reachedByMetatables(original) or {}
  local function same(a, b)
    if type(a) ~= type(b) then return false end
    if type(a) ~= "table" and type(a) ~= "function" then return sameScalar(a, b) end
    if copies[a] or originals[b] then return copies[a] == b end
    if common[a] or a == b then return common[a] and a == b or false end
    copies[a], originals[b] = b, a
    if type(a) == "function" then return same(a(), b()) end
    local count, tableKeys = keysOf(b)
    if keysOf(a) ~= count then return false end
    for key, value in next, a do
      local twin = type(key) == "table" and tableKeys[key.id] or key
      if not (same(key, twin) and same(value, b[twin])) then return false end
    end
    return same(getmetatable(a), getmetatable(b))
  end
  return same(original, copy)
end

return graphs
