-- Fetches pages of JSON from a small server of its own, and stores their rows in SQLite.
-- Sockets and database connections cannot cross states, so each is made where it is used.
-- Needs LuaSocket, dkjson and LuaSQL's SQLite driver.

local Executors = require "executors"
local json = require "dkjson"
local sqlite = require "luasql.sqlite3"
local socket = require "socket"
local http = require "socket.http"

local PAGES, PAGE_SIZE, FETCHERS = 24, 25, 4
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
local function answer(client)
  local page = tonumber((client:receive() or ""):match("^GET /items/(%d+) "))
  repeat until (client:receive() or "") == ""
  local body = page and renderPage(page) or ""
  client:send(("HTTP/1.0 %s\r\nContent-Length: %d\r\n\r\n%s")
    :format(page and "200 OK" or "404 Not Found", #body, body))
  client:close()
end

---Serves until it is interrupted, which it notices between two waits for a client.
---@param ports executors.BlockingQueue gets the port that the system has chosen
local function serve(ports)
  local server = assert(socket.bind("127.0.0.1", 0))
  local _ <close> = setmetatable({}, { __close = function() server:close() end })
  server:settimeout(0.1)
  ports:put((select(2, server:getsockname())))
  while true do
    local client = server:accept()
    if client then answer(client) end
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
  assert(connection:execute("insert into items values " .. table.concat(rows, ", ")))
  return items
end

assert(database:get():execute("create table items (id integer primary key, name, price)"))

local servers <close> = Executors.newSingleThreadExecutor()
local ports = Executors.newBlockingQueue()
local server = servers:submit(serve, ports)
local port = ports:poll(10) or server:get(0)

local urls = {}
for page = 1, PAGES do urls[page] = ("http://127.0.0.1:%d/items/%d"):format(port, page) end

local fetchers <close> = Executors.newFixedThreadPool(FETCHERS)
local unpriced = 0
for _, items in ipairs(fetchers:map(fetchAndStore, urls)) do
  for _, item in ipairs(items) do
    if item.price == json.null then unpriced = unpriced + 1 end
  end
end
server:cancel(true)

local cursor = assert(database:get():execute("select count(*), count(price) from items"))
local stored, priced = cursor:fetch()
cursor:close()
assert(stored == PAGES * PAGE_SIZE and stored - priced == unpriced)
print(("stored %d items from %d pages; %d have no price"):format(stored, PAGES, unpriced))
