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
---@field isFuture fun(value: any): boolean
---@field isCallable fun(value: any): boolean
---@field describeNonList fun(value: any): string? for a table with entries but no list part
---@field isError fun(value: any, kind?: executors.ErrorKind): boolean
---@field raiseTimeout fun(caller: string)
---@field refuse fun(message: string) raises it with the place of the user's call
---@field refuseUnit fun(units: table, name: any)
---@field inUserCoroutine fun(): boolean
---@field stderrIsTerminal fun(): boolean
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
---See src/lua_api/internal.c for these eight.
---@field digestCopies fun(value: any): integer
---@field holdsShared fun(table: table): boolean
---@field addReached fun(set: table, value: any)
---@field meetsReached fun(set: table, value: any): boolean
---@field standardLibrary fun(name: string): table?
---@field changes fun(): table?
---@field hasBrought fun(name: string): boolean
---@field stopWatching fun(key: integer)
---These four are for share.lua.
---@field openDebug fun(): debuglib
---@field isScalar fun(value: any): boolean
---@field codeOf fun(fn: function): (lightuserdata|string)?, lightuserdata? nil if it is built in
---@field newFunction fun(code: lightuserdata|string, upvalues: integer): function
---@field raiseLostWork fun(path: string)
---@field newComparison fun(): integer submissions with that number compare each module only once
---@field reportCheck fun(place: string, text: string) tells onError, once for each place
---See src/lua_api/fork_join.c for these seven.
---@field spread fun(list: any[], count: integer): ...: any
---@field gather fun(list: any[], first: integer, ...: any)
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
---@param deadline number when the caller gives up on the task
---@param comparison integer
---@param set executors.TaskSet which the task joins
---@param tag integer or 0 for none
---@param fn executors.Callable
---@param ... any
---@return executors.Future
function internal.submit(target, deadline, comparison, set, tag, fn, ...) end

-- The rest is in src/lua_api/bulk.c.

---Holds the captures or a chunk of src/worker/chunk.h, until it is released or closed.
---@class executors.Box

---What a bulk call needs to know of its pool and its view.
---@class executors.Shape
---@field workers integer
---@field isShutdown boolean
---@field window? integer
---@field seed? integer
---@field isUnordered? boolean
---@field continueOnError? boolean
---@field isForEachCall? boolean the view's options are not meant for a chunk of calls
---@field progress? boolean|function

---See CallRules in src/worker/chunk.h.
---@class executors.CallRules
---@field isItemized? boolean
---@field isStream? boolean the caller's own code runs between the items
---@field continueOnError? boolean
---@field seed? integer
---@field first? integer
---@field last? integer
---@field width? integer
---@field mostBytes? integer

---@param target executors.Submitter
---@return executors.Shape
function internal.shape(target) end

---@param target executors.Submitter
---@param batch executors.TaskSet
---@param comparison integer
---@param rules executors.CallRules
---@param mostBytes integer or 0
---@param fn executors.Callable
---@param reduce? executors.Callable
---@param ... any all the items that its one chunk will have; or none
---@return executors.Box captures
---@return table captured to be kept for as long as items are added
---@return integer bytes
function internal.capture(target, batch, comparison, rules, mostBytes, fn, reduce, ...) end

---@param captures executors.Box
---@param first integer the index of its first call
---@param most integer calls
---@return executors.Box chunk
function internal.newChunk(captures, first, most) end

---A chunk with some of the items of an itemized chunk that is sealed.
---@param chunk executors.Box
---@param first integer
---@param count integer
---@return executors.Box
function internal.sliceChunk(chunk, first, count) end

---Adds the values as one message, or raises.
---@param chunk executors.Box
---@param mostBytes integer or 0
---@param ... any
---@return boolean isAdded false if the chunk is sealed
function internal.addItems(chunk, mostBytes, ...) end

---Waits for room, whatever the pool's handler.
---@param target executors.Submitter
---@param chunk executors.Box
---@param deadline number
---@param tag integer
---@param budget number seconds, after which no more calls begin
---@param ... any for a priority function
---@return executors.Future
function internal.submitChunk(target, chunk, deadline, tag, budget, ...) end

---Calls the iterator and adds its items, until the chunk is sealed or an item is not added.
---@param chunk? executors.Box
---@param step function
---@param invariant any
---@param control any
---@return boolean wasSlow the last call took long, and so its item was not added
---@return boolean isAdded
---@return any ... the last item; only its first value if it was added
function internal.fillChunk(chunk, step, invariant, control) end

---@param chunk executors.Box
---@return integer calls
---@return integer bytes of its own items
function internal.sealChunk(chunk) end

---Lets no more calls begin. If none has begun, the first will post the chunk's tag, negated.
---@param chunk executors.Box
---@param onlyLooks? boolean its calls then go on
---@return integer begun
function internal.cutChunk(chunk, onlyLooks) end

---@param chunk executors.Box that has succeeded, and been cut
---@return number seconds of its calls
---@return number arrival the seconds that its captures took
---@return integer bytes of its results
function internal.measureChunk(chunk) end

---Decodes the chunk's next message of results: into the list from `first` on, if there is a list.
---@param chunk executors.Box that has been cut
---@param list? any[]
---@param first? integer
---@return any result
---@return any err
function internal.takeResults(chunk, list, first) end

---@param batch executors.TaskSet which will show the future's failure at its end
---@param future executors.Future
function internal.leaveError(batch, future) end

---@param box? executors.Box
function internal.release(box) end

---@return boolean may whether `pull` may be used here
function internal.mayPull() end

---Makes a call in a coroutine, or goes on with one.
---@param mayWait boolean if not, a wait in this library yields
---@param call function|thread
---@param ... any
---@return thread|false unfinished
---@return any ... the call's results
function internal.pull(mayWait, call, ...) end

---@param call thread
function internal.abandonPull(call) end

---@param err any
---@return boolean
function internal.isCtrlC(err) end

---@param length integer
---@return any[] list with room for that many items
function internal.newList(length) end

return internal
