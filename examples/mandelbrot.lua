-- Renders the Mandelbrot set into a shared buffer: the workers write pixels and nothing is copied.
-- Usage: lua5.4 examples/mandelbrot.lua [IMAGE.pgm]

local Executors = require "executors"

local WIDTH, HEIGHT, DEPTH = 360, 240, 100

---@return integer shade from 0, inside the set, to 255
local function shade(column, row)
  local re, im = 3 * column / WIDTH - 2.1, 2.4 * row / HEIGHT - 1.2
  local x, y = 0, 0
  for step = 1, DEPTH do
    x, y = x * x - y * y + re, 2 * x * y + im
    if x * x + y * y > 4 then return 255 - 255 * step // DEPTH end
  end
  return 0
end

---Rows count from 0.
---@param image executors.Buffer of "u8"
---@param firstRow integer
---@param lastRow integer
local function render(image, firstRow, lastRow)
  for row = firstRow, lastRow do
    local shades = {}
    for column = 1, WIDTH do shades[column] = shade(column, row) end
    image:write(row * WIDTH + 1, shades)
  end
end

local image = Executors.newBuffer("u8", WIDTH * HEIGHT)
local pool <close> = Executors.newFixedThreadPool()
pool:parallelFor(0, HEIGHT - 1, function(from, to) render(image, from, to) end)

local serial = Executors.newBuffer("u8", WIDTH * HEIGHT)
render(serial, 0, HEIGHT - 1)
assert(image:read() == serial:read(), "the pool's image differs from the serial one")

local RAMP = "@%#*+=-:. "
for row = 0, HEIGHT - 1, 10 do
  for column = 1, WIDTH, 5 do
    local level = image[row * WIDTH + column] * #RAMP // 256 + 1
    io.write(RAMP:sub(level, level))
  end
  io.write("\n")
end

if arg[1] then
  local file <close> = assert(io.open(arg[1], "wb"))
  assert(file:write(("P5 %d %d 255\n"):format(WIDTH, HEIGHT), image:read()))
end
