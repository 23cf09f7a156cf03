-- Checks of a scenario's fields. Each error starts with the path of the field.

local text = require "executors.lab.text"

local check = {}

---@param field string
---@param message string a format for the other arguments
function check.fail(field, message, ...)
  error(field .. ": " .. message:format(...), 0)
end

---@param field string
---@param expected string
---@param value any
function check.refuse(field, expected, value)
  local shown = type(value) == "table" and "a table" or tostring(value)
  if type(value) == "string" then shown = text.excerpt(value) end
  check.fail(field, "expected %s, got %s", expected, shown)
end

---@param value any
---@param field string "" for the scenario itself
---@param keys string[] the keys it may have
---@return table
function check.record(value, field, keys)
  if type(value) ~= "table" then
    check.refuse(field == "" and "scenario" or field, "a table", value)
  end
  local allowed = {}
  for _, key in ipairs(keys) do allowed[key] = true end
  for key in pairs(value) do
    if not allowed[key] then
      local path = type(key) == "string" and (field == "" and key or field .. "." .. key)
        or ("%s[%s]"):format(field == "" and "scenario" or field, key)
      check.fail(path, "unknown field; expected one of %s", table.concat(keys, ", "))
    end
  end
  return value
end

---@param value any
---@param field string
---@param most integer
---@return any[]
function check.list(value, field, most)
  if type(value) ~= "table" then check.refuse(field, "a list", value) end
  for key in pairs(value) do
    if math.type(key) ~= "integer" or key < 1 or key > #value then
      check.fail(field, "expected a list, but it has the key %s", text.excerpt(tostring(key)))
    end
  end
  if #value < 1 or #value > most then
    check.fail(field, "expected 1 to %d items, got %d", most, #value)
  end
  return value
end

---@return number
function check.number(value, field, least, most)
  if type(value) ~= "number" or value ~= value or value < least or value > most then
    check.refuse(field, ("a number from %.10g to %.10g"):format(least, most), value)
  end
  return value
end

---@return integer
function check.integer(value, field, least, most)
  local integer = type(value) == "number" and math.tointeger(value) or nil
  if not integer or integer < least or integer > most then
    check.refuse(field, ("an integer from %d to %d"):format(least, most), value)
  end
  return integer --[[@as integer]]
end

---@return boolean
function check.boolean(value, field)
  if type(value) ~= "boolean" then check.refuse(field, "true or false", value) end
  return value
end

---@return function
function check.callable(value, field)
  if type(value) ~= "function" then check.refuse(field, "a function", value) end
  return value
end

---Refuses those keys of the table at `field`.
---@param given table
---@param field string
---@param reason string
---@param keys string[]
function check.absent(given, field, reason, keys)
  for _, key in ipairs(keys) do
    if given[key] ~= nil then check.fail(field .. "." .. key, "has no effect when %s", reason) end
  end
end

---@param choices string[]
---@param otherwise? string what else the field could have been
---@return string
function check.choice(value, field, choices, otherwise)
  for _, choice in ipairs(choices) do
    if value == choice then return value end
  end
  local expected = '"' .. table.concat(choices, '", "') .. '"'
  check.refuse(field, otherwise and expected .. " or " .. otherwise or "one of " .. expected, value)
  return value
end

---@return string
function check.string(value, field, most)
  if type(value) ~= "string" or #value < 1 or #value > most then
    check.refuse(field, ("a string of 1 to %d bytes"):format(most), value)
  end
  return value
end

return check
