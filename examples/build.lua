-- Runs a graph of shell commands, two at once, each with a time limit and a second chance.
-- The first step that fails for good stops the rest.
-- Usage: lua5.4 examples/build.lua [FAILING_STEP]

local Executors = require "executors"

---@type table<string, { command: string, needs?: string[] }>
local STEPS = {
  generate = { command = "echo generated" },
  left = { command = "echo compiled left", needs = { "generate" } },
  right = { command = "echo compiled right", needs = { "generate" } },
  manual = { command = "echo wrote the manual" },
  link = { command = "echo linked", needs = { "left", "right" } },
  package = { command = "echo packaged", needs = { "link", "manual" } },
}
if arg[1] then assert(STEPS[arg[1]], "no such step").command = "exit 3" end

---@param name string
---@param command string
local function run(name, command)
  local ok, how, code = os.execute(command)
  if not ok then error(("%s: '%s' ended with %s %s"):format(name, command, how, code), 0) end
end

---@param goal string
local function build(goal)
  local pool <close> = Executors.newCachedThreadPool()
  local scope <close> =
    pool:scope { maxConcurrent = 2, timeLimit = 60, retry = { attempts = 2, delay = 0.05 } }
  local futures = {}

  ---@param name string
  ---@return executors.Future
  local function plan(name)
    if futures[name] ~= nil then return futures[name] or error(name .. " needs itself", 0) end
    local step, inputs = STEPS[name] or error("no step " .. name, 0), {}
    futures[name] = false
    for i, need in ipairs(step.needs or {}) do inputs[i] = plan(need) end
    futures[name] = Executors.allOf(inputs)
      :thenApply(function() run(name, step.command) end, scope:with { name = name })
    return futures[name]
  end

  plan(goal)
end

local ok, err = pcall(build, "package")
print(ok and "built" or "failed: " .. (err.message or err))
os.exit(ok, true)
