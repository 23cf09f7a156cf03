-- Usage: chart.lua < OUTPUT-OF-MAKE-BENCH > docs/performance.svg
-- Draws the ratios to luv and Lanes as bars on a logarithmic scale.

local WIDTH, LEFT, TOP, STEP = 760, 270, 44, 24
local LEAST, MOST = 0.5, 200
local COLOURS = { luv = "#1c7ec9", Lanes = "#d95f02" }

local function x(ratio)
  return LEFT + (WIDTH - LEFT - 40) * math.log(ratio / LEAST) / math.log(MOST / LEAST)
end

local function put(format, ...) print(format:format(...)) end

local bars = {}
for line in io.lines() do
  local label, peer, ratio = line:match("^(.-, to (%a+).-)  +[%d.]+ +[%d.]+ +([%d.]+)")
  if COLOURS[peer] then bars[#bars + 1] = { label, COLOURS[peer], tonumber(ratio) } end
end
local bottom = TOP + STEP * #bars

put('<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d"', WIDTH, bottom + 30)
put('  font-family="sans-serif" font-size="13" fill="#222">')
put('<rect width="100%%" height="100%%" fill="white"/>')
put('<text x="12" y="24" font-weight="bold">Rate as a multiple of the peer, two workers</text>')
for _, tick in ipairs { 0.5, 1, 2, 5, 10, 20, 50, 100, 200 } do
  local colour = tick == 1 and "#222" or "#ddd"
  put('<path d="M%.1f %dV%d" stroke="%s"/>', x(tick), TOP - 4, bottom, colour)
  put('<text x="%.1f" y="%d" text-anchor="middle">%g×</text>', x(tick), bottom + 18, tick)
end
for i, bar in ipairs(bars) do
  local label, colour, ratio = table.unpack(bar)
  local y, from, to = TOP + STEP * (i - 1), x(math.min(ratio, 1)), x(math.max(ratio, 1))
  put('<text x="%d" y="%d" text-anchor="end">%s</text>', LEFT - 8, y + 13, label)
  put('<rect x="%.1f" y="%d" width="%.1f" height="16" fill="%s"/>', from, y, to - from, colour)
  put('<text x="%.1f" y="%d">%.3g×</text>', to + 5, y + 13, ratio)
end
put("</svg>")
