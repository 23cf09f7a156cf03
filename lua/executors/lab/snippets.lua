-- A pool as source code, ready to paste. A function appears as a name for the reader to define.

local scenario = require "executors.lab.scenario"
local text = require "executors.lab.text"

local snippets = {}

local LEADING = {
  corePoolSize = 1, maximumPoolSize = 2, keepAliveTime = 3, type = 4, workQueue = 5,
}

local function sortedKeys(options)
  local keys = {}
  for key in pairs(options) do keys[#keys + 1] = key end
  table.sort(keys, function(a, b)
    local rankA, rankB = LEADING[a] or math.huge, LEADING[b] or math.huge
    if rankA ~= rankB then return rankA < rankB end
    return type(a) == type(b) and a < b or type(a) < type(b)
  end)
  return keys
end

local function luaString(value)
  return '"' .. value:gsub('["\\]', "\\%0"):gsub("[^ -~]", function(character)
    return ("\\x%02X"):format(character:byte())
  end) .. '"'
end

local function luaValue(value, key)
  if type(value) == "string" then return luaString(value) end
  if type(value) == "function" or getmetatable(value) then return key end
  if value == math.huge then return "math.huge" end
  if type(value) == "number" then return text.decimal("%.14g", value) end
  if type(value) ~= "table" then return tostring(value) end
  local items = {}
  for i, inner in ipairs(sortedKeys(value)) do
    items[i] = (type(inner) == "string" and inner .. " = " or "") .. luaValue(value[inner], inner)
  end
  return "{ " .. table.concat(items, ", ") .. " }"
end

---@param pool executors.lab.Pool
---@return string
function snippets.lua(pool)
  local options = scenario.copy(pool.options)
  local isProgram = pool.plan and pool.plan.program
  if not isProgram then options.unit, options.keepAliveTime = nil, pool.settings.keepAliveTime end
  local lines =
    { isProgram and "local options = {" or "local pool = Executors.newThreadPoolExecutor {" }
  for _, key in ipairs(sortedKeys(options)) do
    lines[#lines + 1] = ("  %s = %s,"):format(key, luaValue(options[key], key))
  end
  return table.concat(lines, "\n") .. "\n}"
    .. (pool.view and "\nlocal view = pool:with " .. luaValue(pool.view, "view") or "")
end

local JAVA_HANDLERS = {
  abort = "new ThreadPoolExecutor.AbortPolicy()",
  callerRuns = "new ThreadPoolExecutor.CallerRunsPolicy()",
  discard = "new ThreadPoolExecutor.DiscardPolicy()",
  discardOldest = "new ThreadPoolExecutor.DiscardOldestPolicy()",
  block = [[(task, executor) -> {
      if (executor.isShutdown()) throw new RejectedExecutionException();
      try {
        executor.getQueue().put(task);
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
        throw new RejectedExecutionException(e);
      }
    }]],
}

local function javaInt(number)
  return number >= 0x7FFFFFFF and "Integer.MAX_VALUE" or ("%d"):format(number)
end

local function javaQueue(settings)
  local kind, capacity = settings.queueType, settings.queueCapacity
  local bound = capacity < math.huge and javaInt(capacity)
  if kind == "synchronous" then return "new SynchronousQueue<>()" end
  if kind == "array" then return ("new ArrayBlockingQueue<>(%s)"):format(bound) end
  if kind == "linked" then return ("new LinkedBlockingQueue<>(%s)"):format(bound or "") end
  return "new PriorityBlockingQueue<>(11, priority)"
    .. (bound and (" /* unbounded in Java; the lab's held %s */"):format(bound) or "")
end

local function javaDuration(seconds)
  if seconds > 9e9 then return "Long.MAX_VALUE, TimeUnit.NANOSECONDS" end
  local nanos = math.floor(seconds * 1e9 + 0.5)
  if nanos % 1000000000 == 0 then return ("%dL, TimeUnit.SECONDS"):format(nanos // 1000000000) end
  if nanos % 1000000 == 0 then return ("%dL, TimeUnit.MILLISECONDS"):format(nanos // 1000000) end
  return ("%dL, TimeUnit.NANOSECONDS"):format(nanos)
end

---@param pool executors.lab.Pool
---@return string
function snippets.java(pool)
  local settings = pool.settings
  return ("ThreadPoolExecutor pool = new ThreadPoolExecutor(\n    %s, %s, %s,\n    %s,\n    %s);%s")
    :format(javaInt(settings.corePoolSize), javaInt(settings.maximumPoolSize),
      javaDuration(settings.keepAliveTime), javaQueue(settings),
      JAVA_HANDLERS[settings.handler] or "handler",
      settings.allowCoreThreadTimeOut and "\npool.allowCoreThreadTimeOut(true);" or "")
    .. (settings.growFirst
      and "\n// The JDK has no growFirst: this pool grows only when its queue is full." or "")
    .. (pool.view
      and "\n// The JDK has no views: limit the rate and the concurrency yourself." or "")
end

return snippets
