/*
 * executors: Java's executor framework for Lua. This is the whole C API; it is C99 and C++.
 *
 * No call raises a Lua error or aborts. One that fails returns a status, leaves the Lua stack as it
 * says, and sets the text of executors_last_error(). A call that takes a lua_State may be made only
 * by the thread that is running that state; the others say who may make them.
 *
 * Option structs begin with their own size, so that later releases can add fields. Zero every
 * field, set `size` to sizeof the struct, then set what you need: zero always means the default.
 * Durations are seconds on the monotonic clock.
 */
#ifndef EXECUTORS_H
#define EXECUTORS_H

#include <stddef.h>
#include <stdint.h>

/* The one place that states the version. docs/changelog.md says when the major version rises. */
#define EXECUTORS_VERSION_MAJOR 2
#define EXECUTORS_VERSION_MINOR 0
#define EXECUTORS_VERSION_PATCH 0

/* Define EXECUTORS_BUILD_DLL only to compile the library itself into a DLL. */
#if defined(_WIN32) && defined(EXECUTORS_BUILD_DLL)
#define EXECUTORS_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define EXECUTORS_API __attribute__((visibility("default")))
#else
#define EXECUTORS_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

struct lua_State;

/* These are reference-counted, and outlive their Lua state if you hold them. */
typedef struct executors_pool executors_pool;
typedef struct executors_future executors_future;
typedef struct executors_promise executors_promise;
typedef struct executors_group executors_group; /* in Lua, a view or a scope */

/* A timeout or budget with no limit. Negative ones count as zero. */
#define EXECUTORS_FOREVER 1e300

typedef enum executors_status {
  EXECUTORS_OK = 0,
  EXECUTORS_PENDING = 1, /* the task has not started */
  EXECUTORS_RUNNING = 2,
  EXECUTORS_FAILED = 3, /* Lua code raised, or a C task returned other than 0 */
  EXECUTORS_TIMEOUT = 4,
  EXECUTORS_CANCELLED = 5,
  EXECUTORS_REJECTED = 6,
  EXECUTORS_INTERRUPTED = 7,
  EXECUTORS_TIME_LIMIT = 8,
  EXECUTORS_MEMORY_LIMIT = 9,
  EXECUTORS_TRANSFER = 10, /* a value cannot cross states */
  EXECUTORS_NO_MEMORY = 11,
  EXECUTORS_INVALID = 12, /* a bad argument, or an object from across a fork or a simulation */
  EXECUTORS_DEADLOCK = 13 /* the wait could never end */
} executors_status;

/* Such as "timeLimit". Any thread. */
EXECUTORS_API const char *executors_status_name(executors_status status);

/* Why the calling thread's last call failed. Valid until its next call. Any thread. */
EXECUTORS_API const char *executors_last_error(void);

/* ---- Setting up ---- */

#define EXECUTORS_NO_SIGNAL (-1)

typedef struct executors_process_options {
  size_t size;
  /* Like realloc, but frees when `size` is 0. Called from any thread, also with locks held. */
  void *(*allocator)(void *arg, void *block, size_t size);
  void *allocator_arg;
  /*
   * Default SIGURG; Windows suspends the thread instead, and takes no number. With
   * EXECUTORS_NO_SIGNAL, and always on the web, workers use a count hook, which halves Lua's speed.
   */
  int interrupt_signal;
  /* Nonzero makes every pool manual, so that the library starts no thread. */
  size_t manual;
  /* Nonzero keeps the library from raising glibc's mmap and trim thresholds for large values. */
  size_t keep_malloc_thresholds;
} executors_process_options;

/*
 * For the whole process. Call it while no Lua state uses the library, no handle is held and no
 * other thread calls in. The signal cannot change while the library's handler is installed.
 */
EXECUTORS_API executors_status executors_configure(const executors_process_options *options);

/* A task's run is one stretch of a thread's time, or several if the task is suspended. */
typedef enum executors_event {
  EXECUTORS_TASK_BEGIN = 0,
  EXECUTORS_TASK_END = 1,
  EXECUTORS_TASK_SUSPEND = 2,
  EXECUTORS_TASK_RESUME = 3
} executors_event;

/* Each callback is optional, gets `arg`, and may run on several threads at once. */
typedef struct executors_host_options {
  size_t size;
  void *arg;
  /* In each new worker state, before `init`: add bindings and searchers. It may raise. */
  void (*open_state)(struct lua_State *L, void *arg);
  /* On each worker thread, before its first state opens and after its last closes. */
  void (*thread_start)(const char *thread_name, void *arg);
  void (*thread_stop)(const char *thread_name, void *arg);
  /* Instead of stdout: a line from a worker's `print`, with no newline. */
  void (*print)(const char *line, size_t length, void *arg);
  /* Instead of stderr: a worker's warning, or an error that no future or onError would show. */
  void (*error)(const char *text, void *arg);
  /* On any thread, when executors_poll has work and had none. It must only signal your loop. */
  void (*wake)(void *arg);
  /*
   * For profilers, on the thread that runs a task. BEGIN and RESUME open a stretch, SUSPEND and END
   * close it, and each thread's stretches nest. `name` is the task's, or else its pool's, and lasts
   * until END. No other task has the same `id` until then. It must not call this library.
   */
  void (*task_event)(executors_event event, const char *name, const void *id, void *arg);
  /*
   * Instead of lua_newstate: makes a worker's state, with no library open, or returns NULL. The
   * state must get its memory through `allocator`, and is closed with lua_close.
   */
  struct lua_State *(*new_state)(void *(*allocator)(void *, void *, size_t, size_t),
                                 void *allocator_arg, void *arg);
} executors_host_options;

/*
 * Makes `require "executors"` work in L, with no file on disk. The options, which may be NULL,
 * apply to the pools made afterwards. lua_close(L) closes those pools and joins their threads.
 */
EXECUTORS_API executors_status executors_attach(struct lua_State *L,
                                                const executors_host_options *options);

/* The module's loader, for luaL_requiref. Unlike the rest, it may raise. */
EXECUTORS_API int luaopen_executors(struct lua_State *L);

/* ---- Pools ---- */

typedef enum executors_pool_kind {
  EXECUTORS_FIXED = 0,
  EXECUTORS_SINGLE = 1,
  EXECUTORS_CACHED = 2,
  EXECUTORS_SCHEDULED = 3,
  EXECUTORS_SINGLE_SCHEDULED = 4,
  EXECUTORS_WORK_STEALING = 5,
  EXECUTORS_GENERAL = 6 /* newThreadPoolExecutor */
} executors_pool_kind;

typedef enum executors_queue {
  EXECUTORS_LINKED = 0,
  EXECUTORS_ARRAY = 1,
  EXECUTORS_SYNCHRONOUS = 2,
  EXECUTORS_PRIORITY = 3
} executors_queue;

typedef enum executors_handler {
  EXECUTORS_ABORT = 0,
  EXECUTORS_CALLER_RUNS = 1,
  EXECUTORS_DISCARD = 2,
  EXECUTORS_DISCARD_OLDEST = 3,
  EXECUTORS_BLOCK = 4
} executors_handler;

/* As the Lua options of the same names. One that the kind does not take is refused. */
typedef struct executors_pool_options {
  size_t size;
  executors_pool_kind kind;
  int threads; /* the core size; fixed and work-stealing pools default to the processors */
  int max_threads;
  double keep_alive; /* negative for none at all */
  int allow_core_timeout;
  executors_queue queue;
  size_t capacity;
  executors_handler handler;
  const char *name;
  int daemon;
  size_t stack_size;
  size_t memory_limit;
  size_t max_tasks;
  const char *const *libs; /* ends with NULL */
  int metrics;
  int no_spin;
  int continue_periodic_after_shutdown;
  int drop_delayed_after_shutdown;
  size_t manual; /* nonzero: it has no threads; see executors_run_pending */
  /* Copied, and used in place of those given to executors_attach. It cannot have `wake`. */
  const executors_host_options *callbacks;
  size_t confined; /* nonzero: for mods; see threadFactory.confined */
} executors_pool_options;

/* The pool belongs to L's host state. `options` may be NULL. Release the pool when done with it. */
EXECUTORS_API executors_status executors_pool_new(struct lua_State *L,
                                                  const executors_pool_options *options,
                                                  executors_pool **pool);

/* Any thread. Neither blocks; a pool with no handle and no task left shuts itself down. */
EXECUTORS_API executors_pool *executors_pool_retain(executors_pool *pool);
EXECUTORS_API void executors_pool_release(executors_pool *pool);

/*
 * Any thread. In a task, open_state, thread_start or thread_stop: the pool that the call is for.
 * Else NULL. It is no new reference, so retain it in order to keep it.
 */
EXECUTORS_API executors_pool *executors_current_pool(void);

/* Any thread. The text lasts as long as the pool. */
EXECUTORS_API const char *executors_pool_name(executors_pool *pool);

/* Any thread. The second cancels the queued tasks and interrupts the running ones. */
EXECUTORS_API executors_status executors_shutdown(executors_pool *pool);
EXECUTORS_API executors_status executors_shutdown_now(executors_pool *pool);

/* Any thread but the pool's own. OK, TIMEOUT, or INTERRUPTED if the caller's own task is. */
EXECUTORS_API executors_status executors_await_termination(executors_pool *pool, double timeout);

/*
 * Any thread. Runs a manual pool's tasks here until none can go on, and starts none after `budget`
 * seconds. `ran`, which may be NULL, gets how many ended. executors_poll and waits run them too.
 */
EXECUTORS_API executors_status executors_run_pending(executors_pool *pool, double budget, int *ran);

/* Any thread. Each worker runs its next task in a fresh Lua state. */
EXECUTORS_API executors_status executors_reload(executors_pool *pool);

/* Any thread. Changes both sizes or neither. */
EXECUTORS_API executors_status executors_resize(executors_pool *pool, int threads, int max_threads);

typedef struct executors_stats {
  size_t size; /* set this before the call; fields that this release lacks become zero */
  int pool_size, active, largest_pool_size, stuck;
  uint64_t queued, tasks, completed, rejected;
} executors_stats;

/* Any thread. */
EXECUTORS_API executors_status executors_get_stats(executors_pool *pool, executors_stats *stats);

/* ---- Tasks ---- */

/* Returns 0 for success. It must not jump out, and may throw only if Lua is built as C++. */
typedef int (*executors_task)(void *arg);

typedef struct executors_task_options {
  size_t size;
  const char *name;
  double priority; /* lowest first; a Lua task with 0 goes by the queue's priority function */
  double time_limit;
  /* For scheduled pools. A period above 0 repeats the task, at a fixed rate by default. */
  double delay, period;
  int fixed_delay, skip_missed_runs, continue_on_error;
  /*
   * For a C task: called exactly once, on any thread, when `arg` is no longer used, even if the
   * task is cancelled or the submission fails. When a task ends by returning, it is called before
   * the future is done.
   */
  void (*release)(void *arg);
  /*
   * The task is queued once these futures have all succeeded. If any does not, the task ends as
   * that future did, without running. With `even_after_failure` it runs once all are done. Until
   * then it takes no room in the queue, and no handler can reject it. It cannot have a delay or a
   * period.
   */
  executors_future *const *after;
  size_t after_count, even_after_failure;
  /*
   * The task belongs to this group of the same pool, and has the group's options as its defaults.
   */
  executors_group *group;
  /*
   * A pool's tasks with equal keys run one at a time, in the order in which they are queued. A key
   * is any bytes, and equals the Lua string of those bytes. With `key_length` 0 it ends at a zero.
   */
  const char *key;
  size_t key_length;
} executors_task_options;

/*
 * Any thread. `options` may be NULL. So may `future`, and a failure then goes to onError. A handler
 * written in Lua cannot be called from here, and counts as EXECUTORS_ABORT.
 */
EXECUTORS_API executors_status executors_submit(executors_pool *pool, executors_task task,
                                                void *arg, const executors_task_options *options,
                                                executors_future **future);

/* The same for a Lua function and its `nargs` arguments, which it pops whether or not it fails. */
EXECUTORS_API executors_status executors_submit_lua(struct lua_State *L, executors_pool *pool,
                                                    int nargs,
                                                    const executors_task_options *options,
                                                    executors_future **future);

/* Any thread. Nonzero if the task that this thread is running should stop and return. */
EXECUTORS_API int executors_interrupted(void);

/* In a C task: `return executors_fail("why")` fails the task with a copy of that message. */
EXECUTORS_API int executors_fail(const char *message);

/* ---- Loops ---- */

/*
 * Does the indices from `begin` up to but not including `end`, and otherwise is like a C task. No
 * two slices that run at the same time have the same `lane`. The caller's is 0.
 */
typedef int (*executors_slice)(size_t begin, size_t end, int lane, void *arg);

typedef struct executors_loop_options {
  size_t size;
  const char *name;
  size_t grain; /* the fewest indices in a slice, but for the last */
  /* The most threads that take part, with the caller. Every `lane` is below this. */
  size_t lanes;
} executors_loop_options;

/*
 * Any thread. Calls `slice` on ranges that cover `begin` to `end` once, on this thread and on those
 * of the pool's workers that come free in time. It returns when no slice is running. After a
 * failure or an interrupt no more slices start, and it returns FAILED or INTERRUPTED.
 */
EXECUTORS_API executors_status executors_parallel_for(executors_pool *pool, size_t begin,
                                                      size_t end, executors_slice slice, void *arg,
                                                      const executors_loop_options *options);

/* ---- Groups ---- */

typedef struct executors_group_options {
  size_t size;
  executors_group *parent; /* of the same pool; its options, limits and cancelling apply too */
  /* As the options of a view in Lua. */
  const char *name;
  double priority, time_limit, rate;
  size_t max_concurrent;
  const char *key;
  size_t key_length;
  /* Nonzero makes a scope: the first failure cancels and stops the rest, as does `timeout`. */
  size_t scope;
  double timeout;
} executors_group_options;

/* Any thread. `options` may be NULL. A group keeps its pool, as a handle to the pool does. */
EXECUTORS_API executors_status executors_group_new(executors_pool *pool,
                                                   const executors_group_options *options,
                                                   executors_group **group);

/* Any thread. Releasing a group leaves its tasks alone. */
EXECUTORS_API executors_group *executors_group_retain(executors_group *group);
EXECUTORS_API void executors_group_release(executors_group *group);

/* Any thread. Cancels the unfinished tasks. `cancelled`, which may be NULL, gets how many. */
EXECUTORS_API executors_status executors_group_cancel(executors_group *group, int interrupt,
                                                      size_t *cancelled);

/*
 * Any thread. As executors_wait and executors_help, for every task of the group. For a scope they
 * also wait until its cancelled tasks have stopped, and then return its first failure, or TIMEOUT.
 */
EXECUTORS_API executors_status executors_group_wait(executors_group *group, double timeout);
EXECUTORS_API executors_status executors_group_help(executors_group *group, double timeout);

/* ---- Calling the host's state ---- */

/* As a C task, but it may also raise a Lua error. Whatever it leaves on the stack is dropped. */
typedef int (*executors_host_task)(struct lua_State *L, void *arg);

/*
 * Any thread. As executors_submit, but the state that the pool belongs to runs the task, in its
 * next executors_poll. Of the options it takes `name`, `release`, `after` and `group`.
 */
EXECUTORS_API executors_status executors_submit_to_host(executors_pool *pool,
                                                        executors_host_task task, void *arg,
                                                        const executors_task_options *options,
                                                        executors_future **future);

/* ---- Futures ---- */

/* Any thread. */
EXECUTORS_API executors_future *executors_future_retain(executors_future *future);
EXECUTORS_API void executors_future_release(executors_future *future);

/* Any thread. PENDING, RUNNING, or how the task ended; a failure sets executors_last_error(). */
EXECUTORS_API executors_status executors_future_status(executors_future *future);

/*
 * Any thread. OK once the future is done, however it ended; else TIMEOUT, DEADLOCK, or INTERRUPTED
 * if the caller's own task is.
 */
EXECUTORS_API executors_status executors_wait(executors_future *future, double timeout);

/*
 * Any thread. As executors_wait, but meanwhile this thread runs the queued C tasks that the future
 * needs, and no others. It starts none after the timeout. It leaves to the workers any task that
 * has a time limit or a retry, and those of single-thread and scheduled pools. An interrupt of
 * the caller's own task does not stop a task that it is helping with.
 */
EXECUTORS_API executors_status executors_help(executors_future *future, double timeout);

/* Waits. If the task succeeded, pushes its results and sets `nresults`; else pushes nothing. */
EXECUTORS_API executors_status executors_get(struct lua_State *L, executors_future *future,
                                             double timeout, int *nresults);

/* Any thread. Nonzero if this call cancelled it. */
EXECUTORS_API int executors_cancel(executors_future *future, int interrupt);

/* Any thread. Moves a task in a priority queue. Nonzero if the task was still waiting. */
EXECUTORS_API int executors_set_priority(executors_future *future, double priority);

/*
 * Any thread. Writes the Lua traceback of a task that has failed, as snprintf would, and returns
 * its whole length; or 0 if there is none.
 */
EXECUTORS_API size_t executors_future_traceback(executors_future *future, char *text, size_t size);

/*
 * Any thread. Executors.allOf: a future that succeeds when all have, or ends as one that has not.
 */
EXECUTORS_API executors_status executors_all_of(executors_future *const *futures, size_t count,
                                                executors_future **all);

/* ---- Promises ---- */

/* Any thread. `future`, which may be NULL, gets the future that the promise settles. */
EXECUTORS_API executors_status executors_promise_new(executors_promise **promise,
                                                     executors_future **future);

/* Any thread. When nobody holds a promise any more, its future is cancelled unless it is done. */
EXECUTORS_API executors_promise *executors_promise_retain(executors_promise *promise);
EXECUTORS_API void executors_promise_release(executors_promise *promise);

/* Any thread. A new reference, which you must release. */
EXECUTORS_API executors_future *executors_promise_future(executors_promise *promise);

/* Any thread. OK if this call settled the future; CANCELLED, or else INVALID, if it was done. */
EXECUTORS_API executors_status executors_promise_complete(executors_promise *promise);
EXECUTORS_API executors_status executors_promise_fail(executors_promise *promise,
                                                      const char *message);

/* The same, with the top `nresults` values as results. It pops them whether or not it fails. */
EXECUTORS_API executors_status executors_promise_complete_lua(struct lua_State *L,
                                                              executors_promise *promise,
                                                              int nresults);

/* ---- Between C and Lua ---- */

EXECUTORS_API executors_status executors_push_pool(struct lua_State *L, executors_pool *pool);
EXECUTORS_API executors_status executors_push_future(struct lua_State *L, executors_future *future);
EXECUTORS_API executors_status executors_push_group(struct lua_State *L, executors_group *group);
EXECUTORS_API executors_status executors_push_promise(struct lua_State *L,
                                                      executors_promise *promise);

/* A new reference, which you must release; NULL if the value is something else. */
EXECUTORS_API executors_pool *executors_to_pool(struct lua_State *L, int index);
EXECUTORS_API executors_future *executors_to_future(struct lua_State *L, int index);
EXECUTORS_API executors_group *executors_to_group(struct lua_State *L, int index);
EXECUTORS_API executors_promise *executors_to_promise(struct lua_State *L, int index);

/*
 * How your userdata crosses states. With no `pack`, its bytes are copied. Otherwise `pack` takes
 * a copy or a reference, `unpack` pushes a userdata from that any number of times on any thread,
 * and `release` gives it up. `pack` refuses by returning NULL; it and `unpack` may raise.
 */
typedef struct executors_userdata_type {
  size_t size;
  const char *name; /* as given to luaL_newmetatable, in every state that it goes to */
  void *(*pack)(struct lua_State *L, int index);
  void (*unpack)(struct lua_State *L, void *packed);
  void (*release)(void *packed);
} executors_userdata_type;

/* Call it in each state that sends the type, after making the metatable. */
EXECUTORS_API executors_status executors_share_userdata(struct lua_State *L,
                                                        const executors_userdata_type *type);

typedef enum executors_element {
  EXECUTORS_U8 = 0,
  EXECUTORS_I32 = 1,
  EXECUTORS_I64 = 2,
  EXECUTORS_F32 = 3,
  EXECUTORS_F64 = 4
} executors_element;

/*
 * Pushes a Buffer over `length` elements of your memory, aligned for their type. `release`, which
 * may be NULL, is called on any thread when no state holds it any more; not if this call fails.
 */
EXECUTORS_API executors_status executors_push_buffer(struct lua_State *L, executors_element type,
                                                     void *data, size_t length,
                                                     void (*release)(void *arg), void *arg);

typedef struct executors_loan executors_loan;

/* Pushes a Buffer over your memory, which Lua may use until you give `loan` to the next call. */
EXECUTORS_API executors_status executors_lend_buffer(struct lua_State *L, executors_element type,
                                                     void *data, size_t length,
                                                     executors_loan **loan);

/*
 * Any thread, once for each loan, also after lua_close. It waits for the reads and writes that are
 * under way. From then on each use of the Buffer raises, and the memory is yours alone.
 */
EXECUTORS_API void executors_take_back(executors_loan *loan);

/*
 * A Buffer's memory, valid while the value is and until it is taken back; or NULL. `type` and
 * `length` may be NULL.
 */
EXECUTORS_API void *executors_to_buffer(struct lua_State *L, int index, executors_element *type,
                                        size_t *length);

/* ---- Frozen tables ---- */

/* What Executors.freeze returns, or a table inside that. Reference-counted, and needs no state. */
typedef struct executors_frozen executors_frozen;

typedef enum executors_type {
  EXECUTORS_NIL = 0,
  EXECUTORS_BOOLEAN = 1,
  EXECUTORS_INTEGER = 2,
  EXECUTORS_FLOAT = 3,
  EXECUTORS_STRING = 4,
  EXECUTORS_TABLE = 5
} executors_type;

/*
 * A key or a value. The fields that its type does not use are zero. The pointers are no new
 * references: they last while you hold the table that they came from.
 */
typedef struct executors_value {
  executors_type type;
  int64_t integer;    /* also a boolean, as 0 or 1 */
  double number;      /* a float; in a result, also an integer */
  const char *string; /* in a result, a zero follows its `length` bytes */
  size_t length;
  executors_frozen *table;
} executors_value;

/* A new reference, which you must release; NULL if the value is something else. */
EXECUTORS_API executors_frozen *executors_to_frozen(struct lua_State *L, int index);
EXECUTORS_API executors_status executors_push_frozen(struct lua_State *L, executors_frozen *frozen);

/* Any thread, for all the rest. They take NULL for an empty table, so look-ups can be chained. */
EXECUTORS_API executors_frozen *executors_frozen_retain(executors_frozen *frozen);
EXECUTORS_API void executors_frozen_release(executors_frozen *frozen);

/* As frozen[key], frozen.name, frozen[index] and #frozen in Lua. */
EXECUTORS_API executors_value executors_frozen_get(executors_frozen *frozen, executors_value key);
EXECUTORS_API executors_value executors_frozen_field(executors_frozen *frozen, const char *name);
EXECUTORS_API executors_value executors_frozen_at(executors_frozen *frozen, int64_t index);
EXECUTORS_API int64_t executors_frozen_length(executors_frozen *frozen);

/*
 * Start with `*cursor` 0. Gives the next entry, in the order of `pairs`; or returns 0 at the end.
 */
EXECUTORS_API int executors_frozen_next(executors_frozen *frozen, size_t *cursor,
                                        executors_value *key, executors_value *value);

/* ---- Frames ---- */

/* `callback` runs inside executors_poll or Executors.poll on L, unless L is closed first. */
EXECUTORS_API executors_status executors_on_complete(
    struct lua_State *L, executors_future *future,
    void (*callback)(struct lua_State *L, executors_future *future, void *arg), void *arg);

/*
 * The same, and calls `release` exactly once, on L's thread: after the callback, or when L closes
 * without having run the callback, or before this call returns a failure.
 */
EXECUTORS_API executors_status executors_on_complete_with_release(
    struct lua_State *L, executors_future *future,
    void (*callback)(struct lua_State *L, executors_future *future, void *arg), void *arg,
    void (*release)(void *arg));

/*
 * Executors.poll: runs the tasks of L's manual pools, then ready callbacks and tasks for the host,
 * and starts none after `budget` seconds. If a callback raises, returns EXECUTORS_FAILED and the
 * rest stay queued. `ran` may be NULL.
 */
EXECUTORS_API executors_status executors_poll(struct lua_State *L, double budget, int *ran);

/* A descriptor that is readable while executors_poll has work. Do not read or close it. */
EXECUTORS_API executors_status executors_pollfd(struct lua_State *L, int *descriptor);

/* On Windows, in place of that: the HANDLE of an event that is signalled. Only wait on it. */
EXECUTORS_API executors_status executors_poll_handle(struct lua_State *L, void **handle);

#ifdef __cplusplus
}
#endif

#endif
