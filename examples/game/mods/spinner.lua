-- A mod that never returns, and swallows errors too. The time limit stops it.

local function spin()
  while true do math.random() end
end

while true do pcall(spin) end
