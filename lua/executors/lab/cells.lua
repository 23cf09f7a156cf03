-- The syntax of CSV files as spreadsheets save them: rows, numbers and timestamps.

local cells = {}

---@param cell string
---@return string
function cells.trim(cell)
  if cell:find("\xC2\xA0", 1, true) then cell = cell:gsub("\xC2\xA0", " ") end
  local first = cell:find("%S")
  return first and cell:match(".*%S", first) or ""
end

-- Returns the cell and the position after its closing quote, or nothing if there is none.
local function quotedCell(content, first)
  local quote = content:find('"', first, true)
  while quote and content:sub(quote + 1, quote + 1) == '"' do
    quote = content:find('"', quote + 2, true)
  end
  if quote then return content:sub(first, quote - 1):gsub('""', '"'), quote + 1 end
end

---Iterates over line numbers and rows of trimmed cells, without empty rows or trailing empty
---cells. A quote that is never closed gives `false` for the row, and ends the iteration.
---@param content string whose lines all end with "\n"
---@param delimiter string
---@return fun(): integer?, string[]|false|nil
function cells.rows(content, delimiter)
  local position, line, stop = 1, 0, "[\n" .. delimiter .. "]"

  local function readCell()
    local quoted, opened = "", content:match('^ *"()', position)
    if opened then
      local cell, after = quotedCell(content, opened)
      if not cell then return nil end
      quoted, position, line = cell, after, line + select(2, cell:gsub("\n", ""))
    end
    local last = content:find(stop, position) or #content
    local cell = cells.trim(quoted .. content:sub(position, last - 1))
    position = last + 1
    return cell, content:sub(last, last) == "\n"
  end

  return function()
    while position <= #content do
      line = line + 1
      local row, first = {}, line
      repeat
        local cell, ended = readCell()
        if not cell then
          position = #content + 1
          return first, false
        end
        row[#row + 1] = cell
      until ended
      while row[#row] == "" do row[#row] = nil end
      if #row > 0 then return first, row end
    end
  end
end

local OTHER_MARK = { ["."] = ",", [","] = "." }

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

---Seconds since 1970 for an ISO 8601 date and time.
---@param cell string
---@return number?
function cells.timestamp(cell)
  local parts = { cell:match("^(%d%d%d%d)%-(%d%d)%-(%d%d)[T ](%d%d):(%d%d):(%d%d[.,]?%d*)(.*)$") }
  local offset = parts[7] and zoneOffset(parts[7])
  if not offset then return nil end
  for i = 1, 6 do parts[i] = tonumber((parts[i]:gsub(",", "."))) end
  local year, month, day, hour, minute, second = table.unpack(parts)
  if month < 1 or month > 12 or hour > 23 or minute > 59 or second >= 61 then return nil end
  local days = daysFromCivil(year, month, day)
  if day < 1 or days >= daysFromCivil(year, month + 1, 1) then return nil end
  return (days - EPOCH) * 86400.0 + hour * 3600 + minute * 60 + second - offset
end

return cells
