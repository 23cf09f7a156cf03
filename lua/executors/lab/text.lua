-- Numbers and users' text as people read them.

local text = {}

---Replaces each byte that is not part of valid UTF-8.
---@param bytes string
---@return string
function text.valid(bytes)
  local parts, from = {}, 1
  while true do
    local length, bad = utf8.len(bytes, from)
    if length then return table.concat(parts) .. bytes:sub(from) end
    parts[#parts + 1] = bytes:sub(from, bad - 1) .. "\u{FFFD}"
    from = bad + 1
  end
end

local function escape(character) return ("\\x%02X"):format(character:byte(-1)) end

---Spells out control characters, which a terminal would obey.
---@param bytes string
---@return string
function text.printable(bytes)
  return (text.valid(bytes):gsub("[\0-\31\127]", escape):gsub("\xC2[\x80-\x9F]", escape))
end

---A short, quoted piece of input for a message.
---@param bytes string
---@return string
function text.excerpt(bytes)
  return '"' .. text.printable(bytes:sub(1, 60)) .. (#bytes > 60 and '..."' or '"')
end

---string.format for one number, with a decimal point whatever the locale.
---@param format string
---@param number number
---@return string
function text.decimal(format, number)
  return (format:format(number):gsub("[^-+0-9a-z]+", "."))
end

---Three significant digits, or all of a whole part that is longer.
---@param number number
---@return string
function text.number(number)
  return text.decimal(number >= 100 and "%.0f" or "%.3g", number)
end

---@param seconds number
---@return string
function text.duration(seconds)
  if seconds == 0 then return "0" end
  if seconds >= 0.9995 then return text.number(seconds) .. " s" end
  if seconds >= 0.0009995 then return text.number(seconds * 1e3) .. " ms" end
  return text.number(seconds * 1e6) .. " us"
end

---@param part number
---@param whole? number defaults to 1
---@return string
function text.percent(part, whole)
  return text.number(part == 0 and 0 or 100 * part / (whole or 1)) .. "%"
end

return text
