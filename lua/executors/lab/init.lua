-- See what a pool does under a load before shipping it. The manual is docs/lab.md.

local check = require "executors.lab.check"
local scenario = require "executors.lab.scenario"
local sweep = require "executors.lab.sweep"
local trial = require "executors.lab.trial"

---@class executors.lab.Scenario
---@field name? string the title of the report
---@field duration? number seconds during which tasks arrive; optional with a recording
---@field seed? integer defaults to 1
---@field load? executors.lab.Load optional with a program
---@field pools? table[] options of newThreadPoolExecutor or of the program, with `name` and `view`
---@field sweep? executors.lab.Sweep
---@field program? fun(options: table): executors.lab.Submit? makes pools of its own

---Returns the future of the task.
---@alias executors.lab.Submit fun(service: number, number: integer, class: string?): any

---@class executors.lab.Tasks
---@field rate? number tasks a second
---@field arrivals? "poisson"|"constant"|fun(time: number, number: integer): number
---@field bursts? { every: number, length: number, rate: number }
---@field csv? string|executors.lab.Csv
---@field speed? number how many times as fast the tasks arrive
---@field loop? boolean whether a recording starts again until the duration is over
---@field service? number|executors.lab.Distribution|fun(time: number, number: integer): number
---@field keys? integer|fun(time: number, number: integer): string|number|nil
---@field view? executors.lab.View
---@field client? executors.lab.Client

---@class executors.lab.Load: executors.lab.Tasks
---@field classes? executors.lab.Class[]
---@field trace? string a file of Executors.stopTrace
---@field pool? string the name of the trace's pool to replay
---@field cores? integer tasks compute on this many cores instead of waiting
---@field task? fun(service: number, number: integer, class: string?) each task's body in a real run

---@class executors.lab.Class: executors.lab.Tasks
---@field name string
---@field priority? number
---@field target? executors.lab.Target

---@alias executors.lab.View { rate: number?, maxConcurrent: integer? }

---@class executors.lab.Client
---@field timeout? number for each attempt
---@field cancel? boolean whether a task that has timed out is withdrawn, unless it has started
---@field attempts? integer defaults to 1
---@field delay? number before the second attempt
---@field factor? number by which each later pause is longer; defaults to 2
---@field jitter? number the fraction by which a pause may be longer or shorter

---@class executors.lab.Distribution
---@field distribution "constant"|"exponential"|"lognormal"
---@field mean number
---@field stddev? number for "lognormal"

---@class executors.lab.Csv
---@field path string
---@field arrival? string the heading of the arrival column
---@field service? string the heading of the service column
---@field unit? string|{ arrival: string?, service: string? } "s", "ms", "us" or "ns"
---@field decimal? "."|","

---@alias executors.lab.Range number|number[]|{ from: integer, to: integer, step: integer? }

---@class executors.lab.Sweep
---@field corePoolSize? executors.lab.Range optional with a program
---@field maximumPoolSize? executors.lab.Range
---@field capacity? executors.lab.Range 0 is a synchronous queue, math.huge an unbounded one
---@field vary? table<string, any[]|executors.lab.Range> by a path such as "pool.growFirst"
---@field pool? table the options that all candidates share
---@field target? executors.lab.Target optional if a class has one
---@field seeds? integer on how many seeds a pool must meet the target; defaults to 3

---@class executors.lab.Target
---@field wait? table<"mean"|"p50"|"p90"|"p99"|"max", number>
---@field latency? table<"mean"|"p50"|"p90"|"p99"|"max", number>
---@field rejected? number a fraction of the tasks; defaults to 0
---@field timedOut? number likewise

---@alias executors.lab.Times { mean: number, p50: number, p90: number, p99: number, max: number }
---@alias executors.lab.Warning { kind: string, message: string, keepsGrowing: true? }

---@class executors.lab.ClassResult
---@field name string
---@field submitted integer tasks, each once however often it was tried
---@field completed integer
---@field lost integer the rest
---@field refused integer tasks that the pool dropped in the end, or that the caller ran
---@field timedOut integer
---@field failed integer
---@field attempts integer submissions by clients, with their retries
---@field wasted integer runs for which no client was waiting any more
---@field callerRan integer
---@field offeredLoad number how many workers the load would keep busy on average
---@field wait executors.lab.Times missing in a class of a program
---@field latency executors.lab.Times
---@field percentiles { fraction: number, latency: number }[]

---@class executors.lab.Result: executors.lab.ClassResult
---@field pool string its sizes and handler in words
---@field rejected integer calls of the rejection handler
---@field largestPoolSize integer
---@field largestQueueSize integer
---@field utilization number the share of the workers' lifetimes spent on tasks
---@field elapsed number
---@field producerDelay executors.lab.Times
---@field timeline table<"time"|"workers"|"queued"|"rejected"|"attempts", number>[]
---@field warnings executors.lab.Warning[]
---@field classes? executors.lab.ClassResult[]
---@field pools? executors.lab.Result[] those that a program made
---@field met? boolean whether it meets the targets of the classes, if they have any
---@field miss? string

---@class executors.lab.Finding
---@field met boolean
---@field metInSimulation? boolean after the command's --real, which decides `met`
---@field target string in words
---@field miss? string how the closest pool misses, when none meets the target
---@field options table the cheapest pool that meets the target, or else the closest
---@field varied? table<string, any> its value for each path of `vary`
---@field result executors.lab.Result
---@field lua? string
---@field java? string
---@field candidates integer
---@field tried integer

---@alias executors.lab.Options { progress: fun(fraction: number)? }

local lab = {}

local function progressOf(options)
  local progress = check.record(options or {}, "options", { "progress" }).progress
  if progress ~= nil and type(progress) ~= "function" then
    check.refuse("options.progress", "a function", progress)
  end
  return progress
end

---Runs each of the scenario's pools in virtual time.
---@param given executors.lab.Scenario
---@param options? executors.lab.Options
---@return executors.lab.Result[]
function lab.simulate(given, options)
  local plan = scenario.plan(given)
  return trial.all(false, plan, scenario.pools(given, plan), progressOf(options))
end

---Runs each of the scenario's pools on real threads, one after another.
---@param given executors.lab.Scenario
---@param options? executors.lab.Options
---@return executors.lab.Result[]
function lab.run(given, options)
  local plan = scenario.plan(given, { isOnlyReal = true })
  return trial.all(true, plan, scenario.pools(given, plan), progressOf(options))
end

---Finds the cheapest pool in the scenario's `sweep` that meets its target, in virtual time.
---@param given executors.lab.Scenario
---@param options? executors.lab.Options
---@return executors.lab.Finding
function lab.sweep(given, options)
  return (sweep.run(given, scenario.plan(given), progressOf(options)))
end

return lab
