-- See what a pool does under a load before shipping it. The manual is docs/lab.md.

local check = require "executors.lab.check"
local real = require "executors.lab.real"
local scenario = require "executors.lab.scenario"
local sweep = require "executors.lab.sweep"
local trial = require "executors.lab.trial"
local virtual = require "executors.lab.virtual"

---@class executors.lab.Scenario
---@field name? string the title of the report
---@field duration? number seconds during which tasks arrive; optional with `load.csv`
---@field seed? integer defaults to 1
---@field load executors.lab.Load
---@field pools? table[] options of newThreadPoolExecutor, each with an optional `name`
---@field sweep? executors.lab.Sweep

---@class executors.lab.Load
---@field rate? number tasks a second
---@field arrivals? "poisson"|"constant"|fun(time: number, number: integer): number
---@field bursts? { every: number, length: number, rate: number }
---@field csv? string|executors.lab.Csv
---@field service? number|executors.lab.Distribution|fun(time: number, number: integer): number
---@field cores? integer tasks compute on this many cores instead of waiting
---@field task? fun(service: number, number: integer) the body of each task in a real run

---@class executors.lab.Distribution
---@field distribution "constant"|"exponential"|"lognormal"
---@field mean number
---@field stddev? number for "lognormal"

---@class executors.lab.Csv
---@field path string
---@field arrival? string the heading of the arrival column
---@field service? string the heading of the service column
---@field unit? "s"|"ms"|"us"|"ns" for columns whose heading names none
---@field decimal? "."|","

---@alias executors.lab.Range number|number[]|{ from: integer, to: integer, step: integer? }

---@class executors.lab.Sweep
---@field corePoolSize executors.lab.Range
---@field maximumPoolSize? executors.lab.Range
---@field capacity? executors.lab.Range 0 is a synchronous queue, math.huge an unbounded one
---@field pool? table the options that all candidates share
---@field target executors.lab.Target
---@field seeds? integer on how many seeds a pool must meet the target; defaults to 3

---@class executors.lab.Target
---@field wait? table<"mean"|"p50"|"p90"|"p99"|"max", number>
---@field latency? table<"mean"|"p50"|"p90"|"p99"|"max", number>
---@field rejected? number a fraction of the tasks; defaults to 0

---@alias executors.lab.Times { mean: number, p50: number, p90: number, p99: number, max: number }
---@alias executors.lab.Warning { kind: string, message: string }

---@class executors.lab.Result
---@field name string
---@field pool string its sizes and handler in words
---@field submitted integer
---@field completed integer
---@field rejected integer calls of the rejection handler
---@field lost integer tasks that never ran
---@field callerRan integer
---@field largestPoolSize integer
---@field largestQueueSize integer
---@field utilization number the share of the workers' lifetimes spent on tasks
---@field offeredLoad number how many workers the load would keep busy on average
---@field elapsed number
---@field wait executors.lab.Times
---@field latency executors.lab.Times
---@field producerDelay executors.lab.Times
---@field percentiles { fraction: number, latency: number }[]
---@field timeline { time: number, workers: integer, queued: integer, rejected: integer }[]
---@field warnings executors.lab.Warning[]

---@class executors.lab.Finding
---@field met boolean
---@field target string in words
---@field miss? string how the closest pool misses, when none meets the target
---@field options table the cheapest pool that meets the target, or else the closest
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
  return trial.all(virtual, scenario.plan(given), scenario.pools(given), progressOf(options))
end

---Runs each of the scenario's pools on real threads, one after another.
---@param given executors.lab.Scenario
---@param options? executors.lab.Options
---@return executors.lab.Result[]
function lab.run(given, options)
  return trial.all(real, scenario.plan(given, true), scenario.pools(given), progressOf(options))
end

---Finds the cheapest pool in the scenario's `sweep` that meets its target, in virtual time.
---@param given executors.lab.Scenario
---@param options? executors.lab.Options
---@return executors.lab.Finding
function lab.sweep(given, options)
  return sweep(scenario.plan(given), given.sweep, progressOf(options))
end

return lab
