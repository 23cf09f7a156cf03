---@meta executors.internal
-- Definitions of src/lua_api/internal.c, for the built-in scripts and the lab. Not installed.
-- A task set of nil is the state's own, and a deadline is a time by Executors.now.

---Holds unfinished futures, and collects their tags as they finish. See src/futures/task_set.h.
---@class executors.TaskSet

---A function's bytecode. Each table but `code` counts from 0.
---@class executors.Prototype
---@field code integer[]
---@field strings table<integer, string> the constants that are strings
---@field upvalues table<integer, integer> a register of the enclosing function, or ~ its upvalue
---@field nested table<integer, executors.Prototype>
---@field parameters integer
---@field registers integer

---@class executors.Internal
---@field newTaskSet fun(batchStopsAt?: "never"|"success"|"otherEnd"): executors.TaskSet
---Stops a batch's tasks and waits for their ends. Their failures go with `err`, if there is one.
---@field finish fun(batch: executors.TaskSet, err: any, failures?: "keep"|"dismiss")
---@field firstOf fun(futures: executors.Future[]): executors.Future anyOf, but it excuses no loser
---@field taskLocals fun(metatable: table): table? the task's, closed if that does not succeed
---@field resultBytes fun(future: executors.Future): integer
---@field memoryRoom fun(): integer? the bytes left under this state's memoryLimit
---Runs those that this state has made, and returns how many tasks are waiting for the host.
---@field runManualPools fun(deadline: number): integer
---@field runHostTask fun(): boolean whether there was one
---@field watch fun(set: executors.TaskSet?, future: executors.Future, tag: integer)
---@field withdraw fun(tag: integer) from the state's own task set
---@field take fun(set?: executors.TaskSet): integer? the tag of a finished future
---@field gate fun(set?: executors.TaskSet): executors.Future done once a tag is there
---The number changes at a fork and at a simulation's start and end. True inside a simulation.
---@field generation fun(): integer, boolean
---@field deadline fun(timeout?: number, unit?: executors.TimeUnit): number
---@field cancelled fun(target: executors.Submitter): executors.Future
---@field runningTasks fun(): executors.DumpedTask[]
---@field mayPull fun(): boolean
---@field pull fun(mayWait: boolean, call: function|thread, ...: any): thread|false, ...: any
---@field abandonPull fun(call: thread)
---@field isFuture fun(value: any): boolean
---@field isCallable fun(value: any): boolean
---@field describeNonList fun(value: any): string? for a table with entries but no list part
---@field isError fun(value: any, kind?: executors.ErrorKind): boolean
---@field raiseTimeout fun(caller: string)
---@field refuseUnit fun(units: table, name: any)
---@field inUserCoroutine fun(): boolean
---@field stderrIsTerminal fun(): boolean
---@field newList fun(length: integer): any[]
---@field spread fun(list: any[], count: integer): ...: any
---@field gather fun(list: any[], first: integer, kept: integer, ...: any): ...: any
---@field script fun(name: string): table
---@field describe fun(options: table): table what newThreadPoolExecutor would make of the options
---@field explain fun(fn: executors.Callable, ...: any): table see src/values/encode.h
---@field upvalue fun(fn: any, number: integer): string?, any, lightuserdata? name, value, variable
---@field where fun(fn: any): string? a Lua function's file and line
---@field isCopy fun(value: any): boolean a strong table or a Lua function that crosses by copy
---@field contents fun(table: table): integer, table? a digest of its entries, and its metatable
---@field digest fun(value: any): integer of a scalar's value, or else of its address
---@field parameter fun(fn: any, number: integer): string?
---@field prototype fun(fn: function): executors.Prototype
---@field metatable fun(value: any): table? even if it is protected
---See src/lua_api/internal.c for these nine.
---@field digestCopies fun(value: any): integer
---@field holdsShared fun(table: table): boolean
---@field addReached fun(set: table, value: any)
---@field meetsReached fun(set: table, value: any): boolean
---@field standardLibrary fun(name: string): table?
---@field changes fun(): table?
---@field hasBrought fun(name: string): boolean
---@field watchCalls fun(isDiscarded?: boolean, fn: executors.Callable, ...: any): executors.Watch?
---@field stopWatching fun(key: integer)
---@field raiseLostWork fun(path: string)
---@field newComparison fun(): integer submissions with that number compare each module only once
---@field reportCheck fun(place: string, text: string) tells onError, once for each place
---See src/lua_api/fork_join.c for these five.
---@field countCalls fun(fn: executors.Callable, ...: any): integer
---@field handOver fun(forkJoin: function)
---@field reclaim fun(handed: lightuserdata): integer, lightuserdata?, executors.Future?
---@field endHandover fun(haveCallsReturned?: true) raises the error of its calls
---@field runCalls fun(fn: executors.Callable, ...: any): true, any
---@field pools fun(): executors.Pool[] those that this state and its tasks have made
---@field letOthersRun fun() in a simulation: until every other thread waits
---@field threadClock fun(): number the calling thread's processor time
local internal = {}

---@param target executors.Submitter
---@param waitsForRoom boolean whatever the handler
---@param deadline number when the caller gives up on the task
---@param comparison integer
---@param set executors.TaskSet which the task joins
---@param tag integer or 0 for none
---@param fn executors.Callable
---@param ... any
---@return executors.Future
function internal.submit(target, waitsForRoom, deadline, comparison, set, tag, fn, ...) end

---Waits for room. A priority function gets the first item alone.
---@param target executors.Submitter
---@param firstItem integer its place among the arguments of `fn`
---@param deadline number
---@param comparison integer
---@param set executors.TaskSet which the task joins
---@param tag integer or 0 for none
---@param mostBytes number unless it is 0, values that are larger raise `false`
---@param fn executors.Callable
---@param ... any
---@return executors.Future
---@return integer bytes
function internal.submitChunk(target, firstItem, deadline, comparison, set, tag, mostBytes,
  fn, ...) end

---@param target executors.Submitter
---@return integer workers
---@return integer? window
---@return boolean isForEachCall
---@return boolean|function|nil progress
function internal.shape(target) end

return internal
