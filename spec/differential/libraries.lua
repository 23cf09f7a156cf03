-- Usage: libraries.lua SEED   Tries real libraries directly and in tasks, and prints how many cases
-- agreed. The seed orders the cases; an even seed loads the libraries before this one.

local seed = assert(math.tointeger(tonumber(arg[1])), "a seed is needed")
if seed % 2 == 1 then require "executors" end

local argparse = require "argparse"
local cjson = require "cjson"
local cqueues = require "cqueues"
local condition = require "cqueues.condition"
local errno = require "cqueues.errno"
local dkjson = require "dkjson"
local lpeg = require "lpeg"
local ltn12 = require "ltn12"
local luassert = require "luassert"
local match = require "luassert.match"
local spy = require "luassert.spy"
local sqlite = require "luasql.sqlite3"
local lxp = require "lxp"
local lom = require "lxp.lom"
local lyaml = require "lyaml"
local mime = require "mime"
local bignum = require "openssl.bignum"
local digest = require "openssl.digest"
local hmac = require "openssl.hmac"
local class = require "pl.class"
local Date = require "pl.Date"
local func = require "pl.func"
local List = require "pl.List"
local Map = require "pl.Map"
local OrderedMap = require "pl.OrderedMap"
local pretty = require "pl.pretty"
local Set = require "pl.Set"
local stringio = require "pl.stringio"
local stringx = require "pl.stringx"
local tablex = require "pl.tablex"
local template = require "pl.template"
local utils = require "pl.utils"
local xml = require "pl.xml"
local re = require "re"
local socket = require "socket"
local http = require "socket.http"
require "socket.url"
local term = require "term"

http.USERAGENT = "set before the first task"
rawset(_G, "STYLE", { indent = true, keyorder = { "b", "a" } })

local Executors = require "executors"
local compare = require "spec.differential.compare"

local function identity(...) return ... end
local function hex(bytes) return ("%02x"):rep(#bytes):format(bytes:byte(1, -1)) end

local cases = {}

-- LuaSocket, and others whose module is one table with several names

cases["socket is complete"] = { function() return type(socket.bind), type(socket.tcp4) end }
cases["socket's submodules"] = { function()
  return socket.url.escape("a b"), type(socket.http.request), socket.headers.canonic.etag
end }
cases["socket's functions"] =
  { identity, socket.bind, socket.gettime, socket.url.parse, socket.try }
cases["socket.url.parse"] = { socket.url.parse, "http://example.org:8080/a/b?c=d#e" }
cases["a protected function of socket.http"] = { identity, socket.http.request }
cases["socket.protect"] = { function()
  return socket.protect(function() socket.try(nil, "refused") end)()
end }
cases["a socket on the loopback address"] = { function()
  local server = assert(socket.bind("127.0.0.1", 0))
  local host, port = server:getsockname()
  local client = assert(socket.connect(host, port))
  local peer = assert(server:accept())
  assert(client:send("ping\n"))
  return peer:receive(), peer:close(), client:close(), server:close()
end }
cases["mime is complete"] = { function() return (mime.b64("hello")), type(mime.encode) end }
cases["mime.b64"] = { mime.b64, "hello" }
cases["an ltn12 chain"] = { function(source, filter)
  local sink, chunks = ltn12.sink.table()
  ltn12.pump.all(ltn12.source.chain(source("some text"), filter()), sink)
  return table.concat(chunks)
end, ltn12.source.string, function() return mime.encode("base64") end }
cases["term is complete"] = { function() return term.colors.red("x"), type(term.cursor.jump) end }
cases["one of term's colours"] = { function(colour)
  return colour, colour == term.colors.blue, tostring(colour)
end, term.colors.blue, keepsInstances = true }
cases["cqueues is complete"] = { function() return type(cqueues.sleep), type(cqueues.new) end }
cases["a cqueues loop"] = { function()
  local loop, ready, log = cqueues.new(), condition.new(), {}
  loop:wrap(function() log[#log + 1] = ready:wait() and "woken" end)
  loop:wrap(function()
    cqueues.sleep(0)
    log[#log + 1] = errno[errno.EPIPE]
    ready:signal()
  end)
  assert(loop:loop())
  return log
end }
cases["cqueues' functions"] = { identity, cqueues.poll, cqueues.monotime, condition.new }

-- JSON and YAML

local DOCUMENT = '{"a":null,"b":[1,2.5,null,{}],"c":[],"d":"\\u00e9"}'
cases["dkjson.decode with null"] = { dkjson.decode, DOCUMENT, 1, dkjson.null }
cases["dkjson.null goes in"] = { function(t) return t.a == dkjson.null, t.b[3] == dkjson.null end,
  (dkjson.decode(DOCUMENT, 1, dkjson.null)) }
cases["dkjson.encode"] = { dkjson.encode, (dkjson.decode(DOCUMENT, 1, dkjson.null)),
  { keyorder = { "a", "b", "c", "d" } } }
cases["dkjson's error"] = { dkjson.decode, "[1," }
cases["dkjson.null as a key"] = { function(t) return t[dkjson.null] end, { [dkjson.null] = 1 } }
cases["cjson.decode"] = { cjson.decode, DOCUMENT }
cases["cjson.null"] = { function(t) return t.a == cjson.null, cjson.encode(t.b) end,
  cjson.decode(DOCUMENT) }
cases["cjson's error"] = { function() return pcall(cjson.decode, "{") end }
cases["lyaml.load"] = { lyaml.load, "a: ~\nb: [1, two, null]\nc: &x {d: true}\ne: *x\n" }
cases["lyaml.null goes in"] = { function(t) return t[1] == lyaml.null, lyaml.dump { t } end,
  { lyaml.null } }

-- Penlight

local Animal = class()
function Animal:_init(name) self.name = name end
function Animal:speak() return self.name .. " says " .. self:sound() end
local Dog = class(Animal)
function Dog:_init(name) self:super(name) end
function Dog.sound() return "woof" end
local Stack = class(List)
function Stack:top() return self[#self] end

cases["pl.List"] = { function(list) return list:map(math.abs):append(3), list .. list end,
  List { -1, -2 } }
cases["pl.Set"] = { function(a, b) return a + b, a * b == Set { 2 } end,
  Set { 1, 2 }, Set { 2, 3 } }
cases["pl.Map"] = { function(map) return map:keys():sort(), map end, Map { a = 1, b = 2 } }
cases["pl.OrderedMap"] = { function(map) return map:keys(), tostring(map) end,
  OrderedMap { { z = 1 }, { a = 2 } } }
cases["a class in a field of pl.Date"] = { function(format)
  return getmetatable(format) == Date.Format, format:parse("2020-02-03"):day(), Date.Interval(60)
end, Date.Format "yyyy-mm-dd" }
cases["a script's own pl.class"] = { function(dog)
  return dog:speak(), dog:is_a(Animal), Dog:class_of(dog), Dog("Rex"), Animal
end, Dog("Fido") }
cases["a script's subclass of pl.List"] = { function(stack)
  return stack:top(), stack:is_a(List), Stack { 5 }
end, Stack { 1, 2 } }
cases["pl.xml's private class"] = { function(document)
  return xml.is_tag(document), tostring(document), xml.new("b"):text("c")
end, xml.parse("<a><b>text</b></a>") }
cases["pl.stringio's private class"] = { function(buffer) return buffer:value(), buffer end,
  (function()
    local buffer = stringio.create()
    buffer:write("so far")
    return buffer
  end)() }
cases["pl.func's placeholders"] = { function(expression)
  return func.isPE(expression), func.repr(expression), func.instantiate(expression)(4)
end, func._1 * func._1 }
cases["pl.stringx"] = { stringx.split, "a,b,,c", "," }
cases["pl.tablex with a string lambda"] = { tablex.map, "|x| 2 * x", { 1, 2 } }
cases["a closure from pl.utils"] = { utils.bind1(stringx.join, "-"), { "a", "b" } }
cases["pl.utils' standard metatables"] = { identity, utils.stdmt.List, utils.stdmt.Map }
cases["pl.pretty"] = { function(text) return pretty.write(pretty.read(text), "") end, "{1,{2}}" }
cases["pl.template"] = { function()
  return (template.substitute("$(a + 1)", { a = 1 }))
end }
cases["Penlight's argument error"] = { function() return pcall(stringx.split, 1) end }

-- LPeg and re

local number = Executors.newThreadLocal(function() return lpeg.R "09" ^ 1 / tonumber end)
cases["lpeg in a task"] = { function(text)
  return lpeg.Ct((lpeg.C(lpeg.R "az" ^ 1) + 1) ^ 0):match(text)
end, "one, two" }
cases["an lpeg pattern in a thread local"] = { function(text) return number:get():match(text) end,
  "42" }
cases["re.match"] = { re.match, "key = value", "{%w+} ' = ' {%w+}" }
cases["re.gsub"] = { function() return re.gsub("hello", "[aeiou]", string.upper) end }
cases["lpeg's functions"] = { identity, lpeg.P, lpeg.match, re.compile }

-- luassert

cases["luassert is complete"] = { function()
  return luassert.same({ 1 }, { 1 }), luassert.is_not_nil(1), (luassert.has_error(error))
end }
cases["luassert's failure"] = { function()
  local _, message = pcall(function() luassert.equal(1, 2) end)
  return (message:gsub("^.-: ", ""))
end }
cases["luassert's matchers and spies"] = { function()
  local spied = spy.new(identity)
  spied(1, "text")
  luassert.spy(spied).was_called_with(match._, match.is_string())
  return #spied.calls
end }
cases["a matcher's private class"] = { function(matcher, wildcard)
  return match.is_matcher(matcher), matcher("a"), matcher(1), wildcard == match._
end, match.is_string(), match._ }

-- luaossl, LuaSQL and lua-expat

cases["a digest"] = { function(text) return hex(digest.new("sha256"):final(text)) end, "abc" }
cases["an HMAC"] = { function(new) return hex(new("key", "sha1"):final("text")) end, hmac.new }
cases["big numbers"] = { function() return tostring(bignum.new(2) ^ 100) end }

local database = Executors.newThreadLocal(function()
  local connection = assert(sqlite.sqlite3():connect(":memory:"))
  assert(connection:execute("create table squares (n, square)"))
  assert(connection:execute("insert into squares values (2, 4), (3, 9)"))
  return connection
end)
cases["SQLite in a thread local"] = { function(n)
  local cursor = assert(database:get():execute("select * from squares where n = " .. n))
  return cursor:fetch({}, "a"), cursor:close()
end, 3 }
cases["an SQL error"] = { function() return database:get():execute("select nonsense") end }
cases["lxp with callbacks"] = { function(text)
  local names = {}
  local parser = lxp.new { StartElement = function(_, name) names[#names + 1] = name end }
  assert(parser:parse(text) and parser:parse())
  parser:close()
  return names
end, "<a><b/><c/></a>" }
cases["lxp.lom"] = { lom.parse, '<a id="1"><b>text</b></a>' }

-- argparse

local parser = argparse("tool", "Does things.")
parser:argument("input")
parser:option("-n --count"):convert(tonumber):default("1")
parser:flag("-v")
cases["a parser made here"] = { function(words) return parser:pparse(words) end,
  { "in.txt", "-n", "3", "-v" } }
cases["a parser's help and errors"] = { function()
  return parser:get_help(), parser:pparse { "--cuont", "3" }
end }
cases["a parser made there"] = { function()
  local made = argparse("other")
  return getmetatable(made), getmetatable(made:flag("-q")), made:pparse { "-q" }
end }

-- The standard library

cases["the standard files"] = { function(out) return out == io.stdout, io.stderr, io.stdin end,
  io.stdout }
cases["functions that a worker has its own of"] =
  { identity, print, pcall, coroutine.wrap, os.exit }
cases["an error with a class"] = { error, List { 1 }, raises = true }

-- Globals, settings and stubs. One of them changes after each case.

local function readSettings()
  return { agent = http.USERAGENT, timeout = http.TIMEOUT, size = ltn12.BLOCKSIZE,
    json = dkjson.encode({ a = 1, b = 2 }, tablex.copy(_G.STYLE)), host = socket.dns.gethostname(),
    title = ("").title and ("a title"):title(), message = require("say")("a key") }
end

local CHANGES = {
  function(n) http.TIMEOUT = n end,
  function(n) ltn12.BLOCKSIZE = 2048 + n % 2 end,
  function(n) _G.STYLE.indent = n % 2 == 0 end,
  function(n) socket.dns.gethostname = function() return "stub " .. n end end,
  function(n) string.title = n % 2 == 0 and stringx.title or nil end, -- luacheck: ignore 142
  function(n) require("say"):set("a key", "message " .. n) end,
}

local names = tablex.keys(cases)
table.sort(names)
math.randomseed(seed)
for i = #names, 2, -1 do
  local k = math.random(i)
  names[i], names[k] = names[k], names[i]
end
local ways, closer = compare.openWays(Executors)
local _ <close> = closer
for i, name in ipairs(names) do
  compare.check(ways, name, cases[name])
  compare.check(ways, "the settings after " .. name, { readSettings })
  compare.checkChange(Executors, "the change after " .. name, readSettings,
    function() CHANGES[math.random(#CHANGES)](i) end)
end
print(#names .. " cases agree")
