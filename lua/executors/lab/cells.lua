-- The numbers and timestamps of CSV files, as spreadsheets save them.

local cells = {}

local OTHER_MARK = { ["."] = ",", [","] = "." }

local NOT_PLAIN = { ["."] = "[^0-9.]", [","] = "[^0-9,]" }

local function ungroup(whole, mark)
  local grouped = whole:gsub("\u{202F}", " "):gsub("\u{2019}", " ")
    :gsub("['" .. OTHER_MARK[mark] .. "]", " ")
  local head, groups = grouped:match("^([-+]?[1-9]%d?%d?)( .*)$")
  if head and groups:gsub(" %d%d%d", "") == "" then return head .. groups:gsub(" ", "") end
end

---The cell's value if `mark` is the decimal mark. Thousands may be grouped.
---@param cell string
---@param mark string "." or ","
---@return number?
function cells.number(cell, mark)
  local plain = not cell:find(NOT_PLAIN[mark])
    and tonumber(mark == "." and cell or (cell:gsub(",", ".")))
  if plain then return plain < math.huge and plain + 0.0 or nil end
  local at = cell:find(mark, 1, true)
  local whole, fraction = cell, ""
  if at then whole, fraction = cell:sub(1, at - 1), "." .. cell:sub(at + 1) end
  if whole:find("[^-+%deE]") then whole = ungroup(whole, mark) end
  if not whole or fraction:find("[^-+%deE]", 2) then return nil end
  local number = tonumber(whole .. fraction)
  return number and math.abs(number) < math.huge and number + 0.0 or nil
end

local function daysFromCivil(year, month, day)
  if month <= 2 then year, month = year - 1, month + 12 end
  return 365 * year + year // 4 - year // 100 + year // 400 + (153 * (month - 3) + 2) // 5 + day
end

local EPOCH = daysFromCivil(1970, 1, 1)

local function zoneOffset(zone)
  if zone == "" or zone == "Z" then return 0 end
  local sign, hours, minutes = zone:match("^ ?([-+])(%d%d):?(%d%d)$")
  return sign and (sign == "-" and -60 or 60) * (60 * tonumber(hours) + tonumber(minutes))
end

-- Seconds since 1970 for a date with an hour and a minute, or false.
local function minuteOf(stamp)
  local parts = { stamp:match("^(%d%d%d%d)%-(%d%d)%-(%d%d)[T ](%d%d):(%d%d)$") }
  for i = 1, 5 do parts[i] = tonumber(parts[i]) end
  local year, month, day, hour, minute = table.unpack(parts)
  if not year or month < 1 or month > 12 or hour > 23 or minute > 59 then return false end
  local days = daysFromCivil(year, month, day)
  return day >= 1 and days < daysFromCivil(year, month + 1, 1)
    and (days - EPOCH) * 86400.0 + hour * 3600 + minute * 60
end

local function remembering(compute)
  return setmetatable({}, { __index = function(known, key)
    known[key] = compute(key) or false
    return known[key]
  end })
end

---A function that gives the seconds since 1970 for an ISO 8601 date and time.
---@return fun(cell: string): number?
function cells.newTimestampReader()
  local minutes, offsets = remembering(minuteOf), remembering(zoneOffset)
  return function(cell)
    local seconds, zone = cell:match("^:(%d%d[.,]?%d*)(.*)$", 17)
    local minute, offset = seconds and minutes[cell:sub(1, 16)], seconds and offsets[zone]
    local second = minute and offset and (tonumber(seconds) or tonumber((seconds:gsub(",", "."))))
    return second and second < 61 and minute + second - offset or nil
  end
end

return cells
