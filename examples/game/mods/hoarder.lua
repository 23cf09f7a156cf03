-- A mod that keeps all it makes. The memory limit stops it, and its worker gets a fresh state.

local hoard = {}
while true do hoard[#hoard + 1] = ("gold"):rep(10000) end
