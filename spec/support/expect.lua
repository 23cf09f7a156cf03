-- Assertions about errors, and about state that another thread changes.

local Executors = require "executors"
local assert = require "luassert"
local deepcompare = require "luassert.util".deepcompare

local expect = {}

local PATIENCE = 30 -- seconds; only a failing spec waits this long
local GLANCE = 0.03 -- seconds for which something that must not happen is watched

---Polls `probe(...)` until it gives `expected`.
function expect.eventually(expected, probe, ...)
  local deadline = Executors.now() + PATIENCE
  local actual = probe(...)
  while not deepcompare(expected, actual, true) and Executors.now() < deadline do
    Executors.sleep(0.0005)
    actual = probe(...)
  end
  assert.same(expected, actual)
end

---Checks that `probe(...)` gives `expected` now and goes on doing so for a moment.
function expect.steadily(expected, probe, ...)
  local deadline = Executors.now() + GLANCE
  repeat
    assert.same(expected, (probe(...)))
    Executors.sleep(0.002)
  until Executors.now() > deadline
end

function expect.contains(text, part)
  assert.is_string(text)
  assert(text:find(part, 1, true), ("expected %q in %q"):format(part, text))
end

---Checks that `fn(...)` raises an error object of this kind, and returns it.
function expect.raises(kind, fn, ...)
  local ok, err = pcall(fn, ...)
  assert(not ok, ("expected an error of kind %q, got none"):format(kind))
  assert(type(err) == "table" and err.kind == kind,
    ("expected an error of kind %q, got %s: %s"):format(kind, err.kind or type(err), err))
  return err
end

---Checks that the future ends with an error of this kind, and returns it.
function expect.fails(kind, future)
  return expect.raises(kind, future.get, future, PATIENCE)
end

---Checks that `fn(...)` raises an ordinary error that has `part` in it, and returns the message.
function expect.refuses(part, fn, ...)
  local ok, message = pcall(fn, ...)
  assert(not ok, ("expected an error about %q, got none"):format(part))
  expect.contains(message, part)
  return message
end

---Checks that the blocking queue delivers these values next.
function expect.delivers(values, queue)
  local taken = {}
  for i = 1, #values do taken[i] = queue:poll(PATIENCE) end
  assert.same(values, taken)
end

---Checks that two lists hold the very same handles.
function expect.identical(expected, actual)
  assert.equal(#expected, #actual)
  for i, handle in ipairs(expected) do
    assert(rawequal(handle, actual[i]), ("item %d is another object"):format(i))
  end
end

return expect
