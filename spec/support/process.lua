-- Runs Lua scripts in processes of their own, with the interpreter named by $LUA.

local assert = require "luassert"
local lfs = require "lfs"

local process = {}

process.WINDOWS = package.config:sub(1, 1) == "\\"
process.WEB = os.getenv("SPEC_ON_WEB") ~= nil

local LUA = (os.getenv("LUA") or "lua5.4") .. " -lspec.support.limited"

-- On the script's first line, so that line numbers in its errors match the source given.
local PRELUDE = 'local Executors = require "executors"; local tasks = require "spec.support.tasks" '

-- Windows needs two layers: quotes for the C library, and then carets for cmd.exe.
local function quote(word)
  word = tostring(word)
  if not process.WINDOWS then return "'" .. word:gsub("'", [['\'']]) .. "'" end
  word = '"' .. word:gsub('(\\*)"', '%1%1\\"'):gsub("(\\+)$", "%1%1") .. '"'
  return word:find('".*".*"') and (word:gsub('[%^"&|<>()%%]', "^%0")) or word
end

-- With forward slashes, which Windows takes too, so that it can stand in a Lua string.
local function tempName()
  local path = os.tmpname()
  os.remove(path)
  -- Emscripten makes the name from the clock's milliseconds, so two processes can get the same.
  if process.WEB then
    local random <close> = assert(io.open("/dev/urandom", "rb"))
    path = ("%s%x"):format(path, (string.unpack("j", random:read(8))))
  end
  -- The older C library of Windows gives a name in the drive's root.
  if path:find("^\\[^\\]") then path = os.getenv("TEMP") .. path .. "tmp" end
  return (path:gsub("\\", "/"))
end

---The command line that runs a script file.
function process.command(path, ...)
  local words = { LUA, quote(path) }
  for _, argument in ipairs { ... } do words[#words + 1] = quote(argument) end
  return table.concat(words, " ")
end

local TempFile = {}
TempFile.__index = TempFile

function TempFile:__close() os.remove(self.path) end

function TempFile:read(mode)
  local file <close> = assert(io.open(self.path, mode or "rb"))
  return file:read("a")
end

function TempFile:write(text)
  local file <close> = assert(io.open(self.path, "wb"))
  assert(file:write(text))
end

---A file with this content at `.path`, removed when the value is closed.
function process.tempFile(text)
  local file = setmetatable({ path = tempName() }, TempFile)
  file:write(text or "")
  return file
end

---A FIFO at `.path`, removed when the value is closed. For specs tagged #posix.
function process.fifo()
  local fifo = process.tempFile()
  assert(os.execute(("rm %s && mkfifo %s"):format(quote(fifo.path), quote(fifo.path))))
  return fifo
end

local TempFolder = {}
TempFolder.__index = TempFolder

local function removeAll(path)
  if lfs.symlinkattributes(path, "mode") ~= "directory" then return assert(os.remove(path)) end
  for name in lfs.dir(path) do
    if name ~= "." and name ~= ".." then removeAll(path .. "/" .. name) end
  end
  assert(lfs.rmdir(path))
end

function TempFolder:__close() removeAll(self.path) end

function TempFolder:write(name, text) TempFile.write({ path = self.path .. "/" .. name }, text) end

---An empty folder at `.path`, removed with its files when the value is closed.
function process.tempFolder()
  local path = tempName()
  assert(lfs.mkdir(path))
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
  local stdout <close>, stderr = process.tempFile(), process.tempFile()
  local _ <close> = stderr
  local opening = (variable or "") .. " exec "
  if process.WINDOWS then opening = variable and "set " .. variable .. "&& " or "" end
  local command = ("%s%s 2>%s"):format(opening,
    process.command(path, table.unpack(arguments or {})), quote(stderr.path))
  local out, how, code
  if not process.WEB then
    local pipe = assert(io.popen(command))
    if converse then converse(pipe) end
    out = pipe:read("a")
    how, code = select(2, pipe:close())
  else -- the web has no popen
    how, code = select(2, os.execute(command .. " >" .. quote(stdout.path)))
    out = stdout:read("r")
  end
  return { status = how == "exit" and code or "signal " .. code, out = out, err = stderr:read("r") }
end

---Runs source code that has `Executors` and `tasks` in scope.
---@return Outcome
function process.run(source, arguments, converse)
  local script <close> = process.tempFile(PRELUDE .. source)
  return process.runFile(script.path, arguments, converse)
end

---Runs source code as `process.run` does, but at a terminal, where stderr is part of `out`.
---For specs tagged #linux.
---`converse(screen, keyboard)`, if given, is called while the script runs.
---@return Outcome
function process.runAtTerminal(source, converse)
  local script <close>, keys = process.tempFile(PRELUDE .. source), process.fifo()
  local _ <close> = keys
  local command = quote("exec " .. process.command(script.path))
  local screen = assert(io.popen(("SHELL=/bin/sh exec script -qec %s /dev/null <%s")
    :format(command, quote(keys.path))))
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
