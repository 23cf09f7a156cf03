-- Paints chunks of an endless, hill-shaded map. It runs on the workers.

local floor, abs, min, max = math.floor, math.abs, math.min, math.max

local PER_COLUMN <const> = 0x3779B97F4A7C15
local PER_ROW <const> = 0x2545F4914F6CDD1D
local MIX <const> = 0x5851F42D4C957F2D

local SLOPES_X, SLOPES_Y = {}, {}
for i = 1, 256 do SLOPES_X[i], SLOPES_Y[i] = math.cos(i * 2.4), math.sin(i * 2.4) end

---Gradient noise, from about -0.7 to 0.7. Each corner's slope comes from a hash of its place.
---@param x number
---@param y number
---@return number
local function noise(x, y)
  local column, row = floor(x), floor(y)
  x, y = x - column, y - row
  local a = column * PER_COLUMN + row * PER_ROW
  local b, c = a + PER_COLUMN, a + PER_ROW
  local d = b + PER_ROW
  a, b = ((a ~ a >> 29) * MIX >> 56) + 1, ((b ~ b >> 29) * MIX >> 56) + 1
  c, d = ((c ~ c >> 29) * MIX >> 56) + 1, ((d ~ d >> 29) * MIX >> 56) + 1
  local u, v = x * x * (3 - 2 * x), y * y * (3 - 2 * y)
  local top = (SLOPES_X[a] * x + SLOPES_Y[a] * y) * (1 - u)
    + (SLOPES_X[b] * (x - 1) + SLOPES_Y[b] * y) * u
  local bottom = (SLOPES_X[c] * x + SLOPES_Y[c] * (y - 1)) * (1 - u)
    + (SLOPES_X[d] * (x - 1) + SLOPES_Y[d] * (y - 1)) * u
  return top + (bottom - top) * v
end

---Sea level is 0. Ridges grow with the land's height, so coasts are gentle and peaks are sharp.
---@param x number
---@param y number
---@return number
local function heightAt(x, y)
  local land = 0.04 + noise(x / 290, y / 290) + 0.45 * noise(x / 113 + 7.3, y / 113)
    + 0.16 * noise(x / 41, y / 41 + 3.1)
  local detail = 0.06 * noise(x / 15.3, y / 15.3) + 0.02 * noise(x / 5.7, y / 5.7)
  if land <= 0 then return land + detail end
  local ridges = 0.55 - 1.3 * abs(noise(x / 67 + 1.7, y / 67)) - 0.5 * abs(noise(y / 23, x / 23))
  return land + detail + land * (ridges + 2 * detail)
end

---A height, and the red, green and blue at it.
local STOPS = {
  { -0.50, 12, 38, 84 }, { -0.16, 22, 78, 134 }, { -0.04, 48, 146, 176 }, { 0, 132, 208, 204 },
  { 0.004, 228, 214, 164 }, { 0.03, 208, 200, 138 }, { 0.06, 128, 172, 86 }, { 0.20, 66, 128, 66 },
  { 0.32, 52, 98, 60 }, { 0.44, 124, 114, 92 }, { 0.58, 146, 138, 132 }, { 0.66, 240, 243, 248 },
}

---@param height number
---@param light number
---@return integer rgb
local function colourOf(height, light)
  local i = 2
  while i < #STOPS and STOPS[i][1] < height do i = i + 1 end
  local low, high = STOPS[i - 1], STOPS[i]
  local mix, rgb = max(0, min(1, (height - low[1]) / (high[1] - low[1]))), 0
  for channel = 2, 4 do
    rgb = rgb << 8 | min(255, floor(light * (low[channel] + (high[channel] - low[channel]) * mix)))
  end
  return rgb
end

---With one more point on the left, for the slope there.
---@param left integer
---@param y integer
---@param size integer
---@return number[]
local function heightsOfRow(left, y, size)
  local heights = {}
  for i = 1, size + 1 do heights[i] = heightAt(left + i - 2, y) end
  return heights
end

local terrain = {}

---@param column integer
---@param row integer
---@param size integer
---@param pixels executors.Buffer gets `size` rows of 0xRRGGBB, lit from the north-west
function terrain.paint(column, row, size, pixels)
  local above = heightsOfRow(column * size, row * size - 1, size)
  for y = 0, size - 1 do
    local heights = heightsOfRow(column * size, row * size + y, size)
    for x = 1, size do
      local height = heights[x + 1]
      local slope = (height - above[x]) * (height > 0 and 13 or 1.5)
      pixels[y * size + x] = colourOf(height, 1 + max(-0.5, min(0.3, slope)))
    end
    above = heights
  end
end

return terrain
