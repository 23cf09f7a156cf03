-- Runs Lua scripts in processes of their own, with the interpreter named by $LUA.

local assert = require "luassert"

local process = {}

local LUA = os.getenv("LUA") or "lua5.4"
local LIMIT = "timeout -s KILL 100" -- under the watchdog's limit, so that no child outlives the run

-- On the script's first line, so that line numbers in its errors match the source given.
local PRELUDE = 'local Executors = require "executors"; local tasks = require "spec.support.tasks" '

local function quote(word)
  return "'" .. tostring(word):gsub("'", [['\'']]) .. "'"
end

local TempFile = {}
TempFile.__index = TempFile

function TempFile:__close() os.remove(self.path) end

function TempFile:read()
  local file <close> = assert(io.open(self.path, "rb"))
  return file:read("a")
end

function TempFile:write(text)
  local file <close> = assert(io.open(self.path, "wb"))
  assert(file:write(text))
end

---A file with this content at `.path`, removed when the value is closed.
function process.tempFile(text)
  local file = setmetatable({ path = os.tmpname() }, TempFile)
  file:write(text or "")
  return file
end

---A FIFO at `.path`, removed when the value is closed.
function process.fifo()
  local fifo = process.tempFile()
  assert(os.execute(("rm %s && mkfifo %s"):format(quote(fifo.path), quote(fifo.path))))
  return fifo
end

local TempFolder = {}
TempFolder.__index = TempFolder

function TempFolder:__close() assert(os.execute("rm -r " .. quote(self.path))) end

function TempFolder:write(name, text) TempFile.write({ path = self.path .. "/" .. name }, text) end

---An empty folder at `.path`, removed with its files when the value is closed.
function process.tempFolder()
  local path = os.tmpname()
  assert(os.execute(("rm %s && mkdir %s"):format(quote(path), quote(path))))
  return setmetatable({ path = path }, TempFolder)
end

---@class Outcome
---@field status integer|string the exit code, or "signal N"
---@field out string
---@field err string

---Runs a script file. `converse(stdout)`, if given, is called while the script runs.
---`variable`, if given, is a NAME=VALUE for its environment.
---@return Outcome
function process.runFile(path, arguments, converse, variable)
  local stderr <close> = process.tempFile()
  local words = { variable or "", "exec", LIMIT, LUA, quote(path) }
  for _, argument in ipairs(arguments or {}) do words[#words + 1] = quote(argument) end
  local pipe = assert(io.popen(table.concat(words, " ") .. " 2>" .. quote(stderr.path)))
  if converse then converse(pipe) end
  local out = pipe:read("a")
  local _, how, code = pipe:close()
  return { status = how == "exit" and code or "signal " .. code, out = out, err = stderr:read() }
end

---Runs source code that has `Executors` and `tasks` in scope.
---@return Outcome
function process.run(source, arguments, converse)
  local script <close> = process.tempFile(PRELUDE .. source)
  return process.runFile(script.path, arguments, converse)
end

---Runs source code as `process.run` does, but at a terminal, where stderr is part of `out`.
---`converse(screen, keyboard)`, if given, is called while the script runs.
---@return Outcome
function process.runAtTerminal(source, converse)
  local script <close>, keys = process.tempFile(PRELUDE .. source), process.fifo()
  local _ <close> = keys
  local command = quote(("exec %s %s"):format(LUA, quote(script.path)))
  local screen = assert(io.popen(("SHELL=/bin/sh exec %s script -qec %s /dev/null <%s")
    :format(LIMIT, command, quote(keys.path))))
  local keyboard <close> = assert(io.open(keys.path, "w"))
  keyboard:setvbuf("no")
  if converse then converse(screen, keyboard) end
  local out = screen:read("a"):gsub("\r\n", "\n")
  return { status = select(3, screen:close()), out = out, err = "" }
end

---Checks that the process exited with 0, and returns its stdout and stderr.
function process.succeeded(outcome)
  assert(outcome.status == 0, ("exit status %s\n%s"):format(outcome.status, outcome.err))
  return outcome.out, outcome.err
end

---Runs source code that must succeed, and returns its stdout and stderr.
function process.output(source, arguments)
  return process.succeeded(process.run(source, arguments))
end

return process
