-- Fetches pages of JSON from small servers of its own, and stores their rows in SQLite.
-- Each host gets its requests one at a time, in order, and at a limited rate.
-- A request that takes too long is tried again, and then reported.
-- Sockets and database connections cannot cross states, so each is made where it is used.
-- Needs LuaSocket, dkjson and LuaSQL's SQLite driver.
--
--   lua5.4 examples/fetcher.lua [--mute=SECONDS] [FETCHERS [PAGES [TRACE.json]]]
--
-- With --mute there is one more page, on a server that never answers. SECONDS is the time limit.

local Executors = require "executors"
local json = require "dkjson"
local sqlite = require "luasql.sqlite3"
local socket = require "socket"
local http = require "socket.http"

local MUTE = tonumber((arg[1] or ""):match("^%-%-mute=(.*)"))
if MUTE then table.remove(arg, 1) end
local FETCHERS, PAGES, TRACE = tonumber(arg[1] or 4), tonumber(arg[2] or 24), arg[3]
local PAGE_SIZE, HOSTS, REQUESTS_A_SECOND = 25, 3, 200
local BUSY_MILLISECONDS = 30000

---@param page integer
---@return string
local function renderPage(page)
  local items = {}
  for i = 1, PAGE_SIZE do
    local id = (page - 1) * PAGE_SIZE + i
    items[i] = { id = id, name = "o'clock " .. id, price = id % 10 == 0 and json.null or id / 4 }
  end
  return json.encode(items) --[[@as string]]
end

---@param client table a connected socket
---@return number? page
local function answer(client)
  local page = tonumber((client:receive() or ""):match("^GET /items/(%d+) "))
  repeat until (client:receive() or "") == ""
  local body = page and renderPage(page) or ""
  client:send(("HTTP/1.0 %s\r\nContent-Length: %d\r\n\r\n%s")
    :format(page and "200 OK" or "404 Not Found", #body, body))
  client:close()
  return page
end

---Serves until it is interrupted, which it notices between two waits for a client.
---@param ports executors.BlockingQueue gets the port that the system has chosen
local function serve(ports)
  local server = assert(socket.bind("127.0.0.1", 0))
  local _ <close> = setmetatable({}, { __close = function() server:close() end })
  server:settimeout(0.1)
  ports:put((select(2, server:getsockname())))
  local last = 0
  while true do
    local client = server:accept()
    local page = client and answer(client) or last
    assert(page >= last, "a host's requests came out of order")
    last = page
  end
end

local path = os.tmpname()
local _ <close> = setmetatable({}, { __close = function() os.remove(path) end })

local database = Executors.newThreadLocal(function()
  return assert(sqlite.sqlite3():connect(path, BUSY_MILLISECONDS))
end)

---@param url string
---@return table[] items
local function fetchAndStore(url)
  local body, status = http.request(url)
  if status ~= 200 then error(("%s: %s"):format(url, status), 0) end
  local items, _, problem = json.decode(body, 1, json.null)
  if not items then error(("%s: %s"):format(url, problem), 0) end
  local connection, rows = database:get(), {}
  for i, item in ipairs(items) do
    rows[i] = ("(%d, '%s', %s)"):format(item.id, connection:escape(item.name),
      item.price == json.null and "null" or ("%.17g"):format(item.price))
  end
  assert(connection:execute("insert or replace into items values " .. table.concat(rows, ", ")))
  return items
end

assert(database:get():execute("create table items (id integer primary key, name, price)"))

local servers <close> = Executors.newFixedThreadPool(HOSTS)
local serving <close>, ports = servers:scope(), Executors.newBlockingQueue()
local fetchers <close> =
  Executors.newFixedThreadPool(FETCHERS, { threadFactory = { name = "fetchers" } })
local fetching = fetchers:with { timeLimit = MUTE or 30, retry = { attempts = 3, delay = 0.1 } }

---A stuck request would keep a `key`, but it gives up its place under `maxConcurrent`.
---@param port integer|string
---@return fun(page: integer): executors.Future fetch
local function openHost(port)
  local view = fetching:with { maxConcurrent = 1, rate = REQUESTS_A_SECOND }
  return function(page)
    local url = ("http://127.0.0.1:%d/items/%d"):format(port, page)
    return view:with { name = url }:submit(fetchAndStore, url)
  end
end

local hosts = {}
for i = 1, HOSTS do
  serving:submit(serve, ports)
  hosts[i] = openHost(assert(ports:poll(10), "no server has started"))
end

if TRACE then Executors.startTrace() end
local pages = {}
for page = 1, PAGES do pages[page] = hosts[page % HOSTS + 1](page) end
local mute = MUTE and assert(socket.bind("127.0.0.1", 0))
if mute then pages[PAGES + 1] = openHost((select(2, mute:getsockname())))(PAGES + 1) end

local fetched, unpriced = 0, 0
for _, page in ipairs(pages) do
  local ok, result = pcall(page.get, page)
  if not ok then io.stderr:write(("gave up on %s: %s\n"):format(page:getName(), result.message)) end
  fetched = fetched + (ok and 1 or 0)
  for _, item in ipairs(ok and result or {}) do
    if item.price == json.null then unpriced = unpriced + 1 end
  end
end
if TRACE then Executors.stopTrace(TRACE) end
serving:cancelAll(true)

local cursor = assert(database:get():execute("select count(*), count(price) from items"))
local stored, priced = cursor:fetch()
cursor:close()
assert(stored == fetched * PAGE_SIZE and stored - priced == unpriced)
print(("stored %d items from %d pages; %d have no price"):format(stored, fetched, unpriced))
