---@meta executors
-- LuaCATS definitions of the whole API, for editors. This file is never run.

---Java's executor framework: pools of threads, each with a Lua state of its own.
---@class Executors
local Executors = {}

---Follows a duration in an argument list; without one, durations are seconds.
---@class executors.TimeUnit: userdata

---@class executors.TimeUnits
---@field NANOSECONDS executors.TimeUnit
---@field MICROSECONDS executors.TimeUnit
---@field MILLISECONDS executors.TimeUnit
---@field SECONDS executors.TimeUnit
---@field MINUTES executors.TimeUnit
---@field HOURS executors.TimeUnit
---@field DAYS executors.TimeUnit
Executors.TimeUnit = {}

---A function, or a table with `__call`.
---@alias executors.Callable function|table

---@alias executors.ErrorKind
---| "failed" # the task raised
---| "deadlock" # the script and all its tasks wait for ever
---| "timeout" # a wait ran out; the task is left alone
---| "cancelled" # the task was cancelled or dropped
---| "rejected" # the pool is full or shut down
---| "interrupted" # `shutdownNow` stopped the task
---| "timeLimit" # the task ran for too long
---| "memoryLimit" # the worker's state grew too large
---| "transfer" # a value cannot cross states
---| "closed" # the queue is closed
---| "check" # for `onError` only: the pool option `checks` has found something

---What the library raises for all but bad arguments. It works with `tostring` and `..`.
---@class executors.Error
---@field kind executors.ErrorKind
---@field message string
---@field cause? any a copy of what the task raised
---@field traceback? string the worker's
---@field path? string where the value that cannot cross is, such as `argument #1.conn`
---@field location? string the file and line of the call that raised it
---@field index? integer the item of `map` or `imap` that failed
---@field partial? any[] the results that a `map` had when it failed or timed out
---@field suppressed? executors.Error[] other errors, which this error would have hidden
---@field waiters? executors.Waiter[] who is waiting, in a "deadlock"
---@operator concat(any): string

---@class executors.Waiter
---@field name string the task's name, or else its worker's; "main" for the script
---@field thread string the worker's name, or "main"
---@field traceback string

-- Options

---@alias executors.QueueType
---| "linked" # first in, first out; the capacity is optional
---| "array" # first in, first out; the capacity is required
---| "synchronous" # holds nothing, and hands each task to a free worker
---| "priority" # lowest number first

---@alias executors.Handler
---| "abort" # raise an error of kind "rejected"
---| "callerRuns" # run the task on the submitting thread
---| "discard" # cancel the task
---| "discardOldest" # cancel the head of the queue, and try again
---| "block" # wait for room
---| fun(task: executors.Future, pool: executors.Pool)

---@alias executors.Library
---| "base"
---| "package"
---| "coroutine"
---| "table"
---| "io"
---| "os"
---| "string"
---| "math"
---| "utf8"
---| "debug"

---@class executors.WorkQueue
---@field type? executors.QueueType default "linked"
---@field capacity? number default unbounded
---@field priority? fun(...: any): number computes a task's priority from its arguments

---@class executors.ThreadFactory
---@field name? string workers are NAME-1, NAME-2, ...
---@field init? fun(name: string) runs in each new worker state
---@field finalize? fun(name: string) runs before a worker state closes
---@field daemon? boolean the tasks are interrupted, not awaited, when the host state closes
---@field stackSize? integer bytes; default 8 MiB
---@field memoryLimit? integer bytes for each worker state
---@field libs? executors.Library[] the standard libraries to open; default all
---@field maxTasks? integer a worker gets a fresh state after this many tasks
---@field confined? boolean for mods: tasks keep to `libs` and `memoryLimit`, and make no pool

---@class executors.PoolOptions
---@field keepAliveTime? number how long a worker beyond the core size stays idle
---@field unit? executors.TimeUnit the unit of `keepAliveTime`
---@field allowCoreThreadTimeOut? boolean core workers also end when idle
---@field handler? executors.Handler what happens to a rejected task; default "abort"
---@field threadFactory? executors.ThreadFactory
---@field beforeExecute? fun(future: executors.Future) runs on the worker before each task
---@field afterExecute? fun(future: executors.Future, err?: executors.Error) and after each
---@field onError? fun(err: executors.Error, future?: executors.Future) gets unheard errors
---@field terminated? fun() runs once, when the pool ends
---@field metrics? boolean time each task, for `getStats`
---@field spin? boolean spin briefly before sleeping; default true
---@field manual? boolean start no thread: tasks run in `runPending`, in `poll` and in waits
---@field checks? boolean tell `onError` of likely mistakes; slow. The default is EXECUTORS_CHECKS

---@class executors.FixedOptions: executors.PoolOptions
---@field workQueue? executors.QueueType|executors.WorkQueue

---@class executors.CachedOptions: executors.PoolOptions
---@field maximumPoolSize? number default unlimited

---@class executors.ScheduledOptions: executors.PoolOptions
---@field continueExistingPeriodicTasksAfterShutdown? boolean default false
---@field executeExistingDelayedTasksAfterShutdown? boolean default true

---@class executors.GeneralOptions: executors.FixedOptions
---@field corePoolSize integer workers started before any task is queued
---@field maximumPoolSize? number the size to grow to when the queue is full; default the core size
---@field growFirst? boolean a task that finds no idle worker starts one before it queues

---@class executors.Changes
---@field corePoolSize? integer
---@field maximumPoolSize? number
---@field keepAliveTime? number
---@field unit? executors.TimeUnit the unit of `keepAliveTime`
---@field allowCoreThreadTimeOut? boolean
---@field queueCapacity? number
---@field handler? executors.Handler

---@class executors.ViewOptions
---@field name? string shown in traces and by `getName`
---@field priority? number lowest first, in a priority queue
---@field timeLimit? number seconds for one run, waits included
---@field missedRuns? "catchUp"|"skip" what a late fixed-rate task does; default "catchUp"
---@field continueOnError? boolean `map`, `imap` or a periodic task goes on after an error
---@field window? integer how many items an `imap` may read ahead of its loop
---@field ordered? boolean with `false`, an `imap` gives results as they are ready
---@field seed? integer each call of a `map` or an `imap` gets its own repeatable `math.random`
---@field progress? boolean|fun(done: integer, total?: integer) for `imap`; `map`'s default
---@field key? string|number tasks with equal keys run one at a time, in the order of submission
---@field maxConcurrent? integer at most this many of its tasks run at once
---@field rate? number at most this many start each second, evenly spaced
---@field retry? executors.Retry

---@class executors.Retry
---@field attempts integer the most runs, the first included
---Seconds before the second run, by default 0; or a function that gives each pause.
---@field delay? number|fun(err: executors.Error, attempt: integer): number
---@field maxDelay? number the longest pause
---@field factor? number each later pause is this many times the last; default 2
---@field jitter? number from 0 to 1: each pause is longer or shorter by up to this fraction
---@field when? fun(err: executors.Error): boolean whether that error is worth another run

---@class executors.ScopeOptions: executors.ViewOptions
---@field timeout? number seconds for the whole scope

---@class executors.MapOptions
---@field chunkSize? integer items for each task; by default it adapts
---@field timeout? number seconds for the whole call
---@field progress? boolean|fun(done: integer, total: integer) `true` draws a bar on stderr
---@field reduce? fun(a: any, b: any): any combines the results in order; must be associative
---@field continueOnError? boolean for `map`, which then returns the results and the errors
---@field seed? integer each call's `math.random` depends only on this and the call's index

-- Making pools

---A pool of `n` workers over an unbounded queue.
---@param n? integer default `availableProcessors()`
---@param options? executors.FixedOptions
---@return executors.Pool
function Executors.newFixedThreadPool(n, options) end

---One worker, which runs tasks in order.
---@param options? executors.FixedOptions
---@return executors.Pool
function Executors.newSingleThreadExecutor(options) end

---A pool that starts a worker whenever none is free, and ends those idle for 60 s.
---@param options? executors.CachedOptions
---@return executors.Pool
function Executors.newCachedThreadPool(options) end

---A pool of `n` workers for delayed and periodic tasks.
---@param n integer
---@param options? executors.ScheduledOptions
---@return executors.Pool
function Executors.newScheduledThreadPool(n, options) end

---One worker for delayed and periodic tasks.
---@param options? executors.ScheduledOptions
---@return executors.Pool
function Executors.newSingleThreadScheduledExecutor(options) end

---A pool for tasks that fork and wait for each other.
---@param parallelism? integer default `availableProcessors()`
---@param options? executors.PoolOptions
---@return executors.Pool
function Executors.newWorkStealingPool(parallelism, options) end

---A pool with any sizes, queue and handler.
---@param options executors.GeneralOptions
---@return executors.Pool
function Executors.newThreadPoolExecutor(options) end

-- Submitting

---What pools and their views have in common.
---@class executors.Submitter
local Submitter = {}

---Runs a copy of `fn(...)` on a worker.
---@param fn executors.Callable
---@param ... any
---@return executors.Future
function Submitter:submit(fn, ...) end

---Like `submit` with no future: an error goes to `onError`. A handler may pass its task instead.
---@param fn executors.Callable|executors.Future
---@param ... any
function Submitter:execute(fn, ...) end

---Runs all, and returns their finished futures in order. A timeout cancels the unfinished ones.
---@param fns executors.Callable[]
---@param timeout? number
---@param unit? executors.TimeUnit
---@return executors.Future[]
function Submitter:invokeAll(fns, timeout, unit) end

---Returns the results of the first to succeed, and cancels the rest.
---@param fns executors.Callable[]
---@param timeout? number
---@param unit? executors.TimeUnit
---@return any ...
function Submitter:invokeAny(fns, timeout, unit) end

---Returns the first result of `fn(item)` for each item, in order. A failure cancels the rest.
---@param fn executors.Callable
---@param list any[]
---@param options? executors.MapOptions
---@return any results a list, or with `reduce` the combined result
---@return table<integer, executors.Error> errors only with `continueOnError`
function Submitter:map(fn, list, options) end

---Maps an iterator lazily and in order: `for i, result in pool:imap(fn, io.lines(path))`.
---@param fn executors.Callable
---@param iterator executors.Callable
---@param ... any the iterator's state, control and closing values
---@return fun(): integer, any, executors.Error?
---@return nil
---@return nil
---@return table closing
function Submitter:imap(fn, iterator, ...) end

---Returns a view of the pool whose tasks carry these options.
---@param options executors.ViewOptions
---@return executors.View
function Submitter:with(options) end

---Returns a view whose first failure stops the rest, and which `join` or `<close>` waits for.
---@param options? executors.ScopeOptions
---@return executors.View
function Submitter:scope(options) end

---Calls `fn(from, to)` on ranges that cover `first` to `last` once, and waits.
---@param first integer
---@param last integer
---@param fn (fun(from: integer, to: integer): any)|table
---@param options? executors.MapOptions
---@return any combined only with `reduce`
function Submitter:parallelFor(first, last, fn, options) end

---Runs `fn` once after a delay, in a scheduled pool.
---@param fn executors.Callable
---@param delay number
---@param ... any an optional TimeUnit, then the arguments
---@return executors.Future
function Submitter:schedule(fn, delay, ...) end

---Starts `fn` every `period`, in a scheduled pool. Its runs never overlap.
---@param fn executors.Callable
---@param initialDelay number
---@param period number
---@param ... any an optional TimeUnit, then the arguments
---@return executors.Future
function Submitter:scheduleAtFixedRate(fn, initialDelay, period, ...) end

---Repeats `fn` with `delay` between one run's end and the next one's start, in a scheduled pool.
---@param fn executors.Callable
---@param initialDelay number
---@param delay number
---@param ... any an optional TimeUnit, then the arguments
---@return executors.Future
function Submitter:scheduleWithFixedDelay(fn, initialDelay, delay, ...) end

---A pool seen through `with`.
---@class executors.View: executors.Submitter
local View = {}

---Cancels this view's unfinished tasks, and returns how many.
---@param interrupt? boolean stop the running ones too
---@return integer
function View:cancelAll(interrupt) end

---For a scope: waits until none of its tasks runs, and raises its first failure or "timeout".
function View:join() end

-- Pools

---Workers and their queue. As a `<close>` variable it shuts down and waits.
---@class executors.Pool: executors.Submitter
local Pool = {}

---Refuses new tasks, and lets the accepted ones finish.
function Pool:shutdown() end

---Interrupts the running tasks, and returns the queued ones, cancelled.
---@return executors.Future[]
function Pool:shutdownNow() end

---Waits for the pool to end; false on timeout.
---@param timeout? number
---@param unit? executors.TimeUnit
---@return boolean
function Pool:awaitTermination(timeout, unit) end

---Shuts down and waits.
function Pool:close() end

---Gives each worker a fresh Lua state before its next task.
function Pool:reload() end

---Runs a manual pool's tasks on this thread until none can go on, and starts none after the budget.
---@param budget? number
---@param unit? executors.TimeUnit
---@return integer count how many tasks ended
function Pool:runPending(budget, unit) end

---Whether the pool refuses new tasks.
---@return boolean
function Pool:isShutdown() end

---Whether the pool is shut down but has not ended.
---@return boolean
function Pool:isTerminating() end

---Whether the pool has ended.
---@return boolean
function Pool:isTerminated() end

---The pool's stage of life.
---@return "RUNNING"|"SHUTDOWN"|"STOP"|"TIDYING"|"TERMINATED"
function Pool:getState() end

---How many workers there are.
---@return integer
function Pool:getPoolSize() end

---How many workers are running a task.
---@return integer
function Pool:getActiveCount() end

---The most workers there have been.
---@return integer
function Pool:getLargestPoolSize() end

---How many tasks are completed, running or queued.
---@return integer
function Pool:getTaskCount() end

---How many tasks the workers have finished, with or without an error.
---@return integer
function Pool:getCompletedTaskCount() end

---The queued tasks, the next to run first.
---@return executors.Future[]
function Pool:getQueue() end

---How many tasks wait for a worker.
---@return integer
function Pool:getQueueSize() end

---Cancels a task if it is in the queue, and returns whether it was.
---@param future executors.Future
---@return boolean
function Pool:remove(future) end

---How many workers are started before any task is queued.
---@return integer
function Pool:getCorePoolSize() end

---Changes the core size.
---@param size integer
function Pool:setCorePoolSize(size) end

---The most workers allowed; `math.huge` for no limit.
---@return number
function Pool:getMaximumPoolSize() end

---Changes the most workers allowed.
---@param size number
function Pool:setMaximumPoolSize(size) end

---How long a worker beyond the core size stays idle.
---@param unit? executors.TimeUnit
---@return number
function Pool:getKeepAliveTime(unit) end

---Changes how long a worker beyond the core size stays idle.
---@param time number
---@param unit? executors.TimeUnit
function Pool:setKeepAliveTime(time, unit) end

---Sets whether core workers also end when idle.
---@param allow boolean
function Pool:allowCoreThreadTimeOut(allow) end

---Changes what happens to a rejected task.
---@param handler executors.Handler
function Pool:setRejectedExecutionHandler(handler) end

---Starts a core worker; false if all are running.
---@return boolean
function Pool:prestartCoreThread() end

---Starts the missing core workers, and returns how many.
---@return integer
function Pool:prestartAllCoreThreads() end

---Makes all of these changes, or none.
---@param changes executors.Changes
function Pool:configure(changes) end

---Seconds. All are zero without the pool option `metrics`.
---@class executors.Times
---@field count integer
---@field mean number
---@field p50 number
---@field p90 number
---@field p99 number
---@field max number

---@class executors.Stats
---@field poolSize integer workers now
---@field largestPoolSize integer the most workers there have been
---@field activeCount integer workers that are running a task
---@field queueSize integer tasks that wait for a worker
---@field taskCount integer tasks completed, running or queued
---@field completedTaskCount integer tasks that a worker has finished
---@field rejectedCount integer times the rejection handler was used
---@field stuckCount integer workers still busy with an interrupted task
---@field wait executors.Times from submission to start
---@field run executors.Times from start to end

---A snapshot, which is exact when the pool is quiet.
---@return executors.Stats
function Pool:getStats() end

---The core size.
---@return integer
function Pool:getParallelism() end

---How many forks a worker has taken from another's deque.
---@return integer
function Pool:getStealCount() end

---Whether core workers leave when idle.
---@return boolean
function Pool:allowsCoreThreadTimeOut() end

---The handler's name or function.
---@return executors.Handler
function Pool:getRejectedExecutionHandler() end

---Waits until no task is running, queued or waiting to be, and says whether that came.
---@param timeout? number
---@param unit? executors.TimeUnit
---@return boolean
function Pool:awaitQuiescence(timeout, unit) end

-- Futures

---A task's outcome, now or later.
---@class executors.Future
local Future = {}

---Waits, then returns the task's results or raises its error.
---@param timeout? number
---@param unit? executors.TimeUnit
---@return any ...
function Future:get(timeout, unit) end

---Waits; false on timeout. It never raises the task's error.
---@param timeout? number
---@param unit? executors.TimeUnit
---@return boolean
function Future:wait(timeout, unit) end

---Returns true if this call cancelled the task.
---@param interrupt? boolean stop the task if it is running
---@return boolean
function Future:cancel(interrupt) end

---Whether the task has succeeded, failed or been cancelled.
---@return boolean
function Future:isDone() end

---Whether the task was cancelled.
---@return boolean
function Future:isCancelled() end

---How far the task has come.
---@return "pending"|"running"|"success"|"failed"|"cancelled"
function Future:getState() end

---The name that the task got from a view.
---@return string?
function Future:getName() end

---The time until a scheduled task is due.
---@param unit? executors.TimeUnit
---@return number
function Future:getDelay(unit) end

---A future for `fn(results...)`, on the target or the same pool. A failure passes through.
---@param fn executors.Callable
---@param target? executors.Submitter
---@return executors.Future
function Future:thenApply(fn, target) end

---A future for the same results or, after a failure, for `fn(err)`.
---@param fn (fun(err: executors.Error): ...)|table
---@param target? executors.Submitter
---@return executors.Future
function Future:exceptionally(fn, target) end

---A future for the outcome of the future that `fn(results...)` returns.
---@param fn executors.Callable
---@param target? executors.Submitter
---@return executors.Future
function Future:thenCompose(fn, target) end

---A future for `fn(a, b)`, with the first result of each.
---@param other executors.Future
---@param fn executors.Callable
---@param target? executors.Submitter
---@return executors.Future
function Future:thenCombine(other, fn, target) end

---A future for `fn(true, results...)` or `fn(false, err)`.
---@param fn executors.Callable
---@param target? executors.Submitter
---@return executors.Future
function Future:handle(fn, target) end

---Makes the same call as `handle`, but the outcome passes through.
---@param fn executors.Callable
---@param target? executors.Submitter
---@return executors.Future
function Future:whenComplete(fn, target) end

---A future for the same outcome; or for "timeLimit", and this task is then stopped.
---@param duration number
---@param unit? executors.TimeUnit
---@return executors.Future
function Future:orTimeout(duration, unit) end

---As `get` if it is done, and else the default. Never waits.
---@param default? any
---@return any ...
function Future:getNow(default) end

---The results of a future that has succeeded. Raises for any other.
---@return any ...
function Future:resultNow() end

---The error of a future that has failed. Raises for any other.
---@return executors.Error
function Future:exceptionNow() end

---Moves it in a priority queue, and says whether it was still waiting.
---@param priority number
---@return boolean
function Future:setPriority(priority) end

---Where its task is now, if that is running or suspended and not in a long C call.
---@return string?
function Future:getStackTrace() end

---A future that is settled by hand. When nobody holds the promise, its future is cancelled.
---@class executors.Promise
local Promise = {}

---The future that it settles.
---@return executors.Future
function Promise:getFuture() end

---Says whether this call settled it.
---@param ... any
---@return boolean
function Promise:complete(...) end

---Says whether this call settled it.
---@param err any
---@return boolean
function Promise:fail(err) end

---A promise, which crosses states as itself.
---@return executors.Promise
function Executors.newPromise() end

---A future that has those results.
---@param ... any
---@return executors.Future
function Executors.completedFuture(...) end

---A future that has failed with that cause.
---@param err any
---@return executors.Future
function Executors.failedFuture(err) end

---A future that succeeds after that long, and takes no worker.
---@param duration number
---@param unit? executors.TimeUnit
---@return executors.Future
function Executors.delay(duration, unit) end

---@class executors.DumpedTask
---@field future executors.Future
---@field name? string
---@field thread string
---@field age number seconds since its run began
---@field state "running"|"waiting"|"suspended"|"in a C call"
---@field waitsFor? executors.Future
---@field traceback? string

---The running and suspended tasks of every pool. `tostring` makes a report.
---@return executors.DumpedTask[]
function Executors.dump() end

---Calls back in this state, inside `Executors.poll`, once the future is done.
---@param callback fun(future: executors.Future)|table
---@return executors.Future self
function Future:onComplete(callback) end

---In a rejection handler: runs the task here and now.
function Future:run() end

---The function and arguments of a task that is pending, or that `shutdownNow` returned.
---@return executors.Callable fn
---@return any ...
function Future:getTask() end

---A future for the list of each one's first result, or for the first failure.
---@param futures executors.Future[]
---@return executors.Future
function Executors.allOf(futures) end

---A future for the outcome of the first to finish.
---@param futures executors.Future[]
---@return executors.Future
function Executors.anyOf(futures) end

---Iterates over the futures, with their indices, as they finish.
---@param futures executors.Future[]
---@param timeout? number
---@param unit? executors.TimeUnit
---@return fun(): executors.Future, integer
---@return nil
---@return nil
---@return any closing
function Executors.asCompleted(futures, timeout, unit) end

-- Inside a task, and anywhere

---Seconds on the monotonic clock.
---@return number
function Executors.now() end

---How many processors this process may use, given its affinity and quota.
---@return integer
function Executors.availableProcessors() end

---Such as "pool-1-thread-2", or "main" off a worker.
---@return string
function Executors.currentThreadName() end

---The pool of the worker that is running this code.
---@return executors.Pool?
function Executors.currentPool() end

---The future of the task that is running this code.
---@return executors.Future?
function Executors.currentTask() end

---Sleeps. An interrupt ends the sleep.
---@param duration number
---@param unit? executors.TimeUnit
function Executors.sleep(duration, unit) end

---Calls `fn`, with every pool that it makes on a virtual clock. A seed fixes the order of events.
---@param fn executors.Callable
---@param options? { seed?: integer } the default seed is 1
---@return any ... what `fn` returns
function Executors.simulate(fn, options) end

---Inside a task: submits to the same pool.
---@param fn executors.Callable
---@param ... any
---@return executors.Future
function Executors.fork(fn, ...) end

---Calls `fn` on each argument, and returns their first results in order. In a work-stealing pool,
---idle workers take some of the calls, as copies.
---@param fn executors.Callable
---@param ... any
---@return any ...
function Executors.forkJoin(fn, ...) end

---Has the host's state call `fn` at its next `poll`. In the host's own state it calls `fn` at once.
---@param fn executors.Callable
---@param ... any
---@return executors.Future
function Executors.submitToHost(fn, ...) end

---@class executors.Codec
---@field encode fun(value: any): ... turns a userdata into values that can cross
---@field decode fun(...: any): any makes the userdata again

---Names a metatable, so that its instances keep their class between states.
---@generic T: table
---@param name string
---@param metatable T
---@param codec? executors.Codec for userdata
---@return T metatable
function Executors.register(name, metatable, codec) end

-- Shared objects

---A value of which each state makes its own. The thread local itself crosses as itself.
---@class executors.ThreadLocal
local ThreadLocal = {}

---Makes a thread local, for what cannot cross or is too large to copy for each task.
---@param supplier executors.Callable called once in each state that uses the value
---@return executors.ThreadLocal
function Executors.newThreadLocal(supplier) end

---What the supplier returned in this state. The first call here calls the supplier.
---@return any
function ThreadLocal:get() end

---What a submit would send. `tostring` makes a report of it.
---@class executors.Explanation
---@field bytes integer what would be copied, apart from code
---@field parts { path: string, bytes: integer }[] the largest first
---@field named { path: string, name: string }[] what arrives as the receiver's own
---@field settings { path: string, value: any }[] the globals and settings that go along
---@field staying { path: string, reason: string }[] the globals and modules that stay behind
---@field refused { path: string, reason: string }[] what cannot cross

---Says what `submit(fn, ...)` would send, and sends nothing.
---@param fn executors.Callable
---@param ... any
---@return executors.Explanation
function Executors.explain(fn, ...) end

---A 64-bit integer that all states share.
---@class executors.Atomic
local Atomic = {}

---Makes a shared integer.
---@param n? integer default 0
---@return executors.Atomic
function Executors.newAtomic(n) end

---Reads the value.
---@return integer
function Atomic:get() end

---Replaces the value.
---@param n integer
function Atomic:set(n) end

---Adds, and returns the new value.
---@param n integer
---@return integer
function Atomic:add(n) end

---Sets `new` if the value is `old`, and returns whether it was.
---@param old integer
---@param new integer
---@return boolean
function Atomic:compareAndSet(old, new) end

---A gate that opens for good when its count reaches zero.
---@class executors.CountDownLatch
local CountDownLatch = {}

---Makes a latch that opens after `n` calls of `countDown`.
---@param n integer
---@return executors.CountDownLatch
function Executors.newCountDownLatch(n) end

---Lowers the count, unless it is zero.
function CountDownLatch:countDown() end

---Waits for zero; false on timeout.
---@param timeout? number
---@param unit? executors.TimeUnit
---@return boolean
function CountDownLatch:await(timeout, unit) end

---Reads the count.
---@return integer
function CountDownLatch:getCount() end

---Carries copies of values between states, first in, first out.
---@class executors.BlockingQueue
local BlockingQueue = {}

---Makes a shared queue.
---@param capacity? number default unbounded
---@return executors.BlockingQueue
function Executors.newBlockingQueue(capacity) end

---Adds a value other than nil, waiting for room.
---@param value any
function BlockingQueue:put(value) end

---Adds a value if there is room in time. By default it does not wait.
---@param value any
---@param timeout? number
---@param unit? executors.TimeUnit
---@return boolean
function BlockingQueue:offer(value, timeout, unit) end

---Waits for a value; nil once the queue is closed and empty.
---@return any
function BlockingQueue:take() end

---Takes a value, or nil if none comes in time. By default it does not wait.
---@param timeout? number
---@param unit? executors.TimeUnit
---@return any
function BlockingQueue:poll(timeout, unit) end

---How many values the queue holds.
---@return integer
function BlockingQueue:size() end

---How many more values fit; `math.huge` without a capacity.
---@return number
function BlockingQueue:remainingCapacity() end

---Moves the values that are there to the end of the list, and returns how many.
---@param list any[]
---@param most? integer
---@return integer
function BlockingQueue:drainTo(list, most) end

---Closing it gives its permit back, once.
---@class executors.Permit: userdata

---@class executors.Semaphore
local Semaphore = {}

---A counting semaphore.
---@param permits integer
---@return executors.Semaphore
function Executors.newSemaphore(permits) end

---Waits for permits. Waiters are served in order.
---@param count? integer default 1
---@return executors.Permit
function Semaphore:acquire(count) end

---Waits only if given a timeout.
---@param timeout? number
---@param unit? executors.TimeUnit
---@return executors.Permit|false
function Semaphore:tryAcquire(timeout, unit) end

---Adds permits.
---@param count? integer default 1
function Semaphore:release(count) end

---How many are free.
---@return integer
function Semaphore:availablePermits() end

---Refuses further values. Those in the queue can still be taken.
function BlockingQueue:close() end

---An array of numbers, indexed from 1, that all states share without copying.
---@class executors.Buffer
---@field [integer] number
---@operator len: integer
local Buffer = {}

---Makes a shared array of zeroes.
---@param type "u8"|"i32"|"i64"|"f32"|"f64"
---@param length integer
---@return executors.Buffer
function Executors.newBuffer(type, length) end

---Sets the elements from `i` to `j`; by default all.
---@param value number
---@param i? integer
---@param j? integer
function Buffer:fill(value, i, j) end

---The bytes of the elements from `i` to `j`; by default all. Out of range it gives nil.
---@param i? integer
---@param j? integer
---@return string?
function Buffer:read(i, j) end

---Returns the elements from `i` to `j` as a plain list; by default all of them.
---@param i? integer
---@param j? integer
---@return number[]
function Buffer:toList(i, j) end

---Copies bytes, or the numbers of a list, over the elements from `i` on.
---@param i integer
---@param source string|number[]
function Buffer:write(i, source) end

---A read-only snapshot, which is held once in memory and crosses in constant time. It is a
---userdata that takes indexing, `#`, `pairs` and `ipairs`.
---@generic T: table
---@param data T booleans, numbers, strings, and tables that have no metatable
---@return T
function Executors.freeze(data) end

---An ordinary deep copy of a frozen table.
---@generic T: table
---@param frozen T
---@return T
function Executors.thaw(frozen) end

---@param value any
---@return boolean
function Executors.isFrozen(value) end

-- Hosts and event loops

---Vouches that a module which is built into the host is safe on any thread, and gives it to tasks.
---@param name string
---@param module? table|function by default, what `require(name)` gives
---@return any module
function Executors.shareModule(name, module) end

---Runs ready callbacks and coroutines, starting none after `budget`, and returns how many ran.
---@param budget? number
---@param unit? executors.TimeUnit
---@return integer
function Executors.poll(budget, unit) end

---Polls and waits until nothing is outstanding; false on timeout.
---@param timeout? number
---@param unit? executors.TimeUnit
---@return boolean
function Executors.run(timeout, unit) end

---`future:get` for a coroutine: it yields until `poll` resumes it.
---@param future executors.Future
---@param timeout? number
---@param unit? executors.TimeUnit
---@return any ...
function Executors.await(future, timeout, unit) end

---Makes `await` call `fn` in place of yielding, in this state. nil restores the default.
---@param fn? fun(future: executors.Future, seconds: number) returns when done, or after that long
---@return function? previous
function Executors.setAwaiter(fn) end

---A file descriptor that is readable while `poll` has work.
---@return integer
function Executors.pollfd() end

---On Windows, in place of `pollfd`: the handle of an event that is signalled while `poll` has work.
---@return integer
function Executors.pollHandle() end

-- Tracing

---Starts to record what every pool in the process does.
function Executors.startTrace() end

---Ends the trace, and writes it as a file that Perfetto opens.
---@param path string
---@return integer written events in the file
---@return integer dropped events that did not fit
function Executors.stopTrace(path) end

return Executors
