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

#define EXECUTORS_VERSION_MAJOR 1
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

/* Both are reference-counted, and outlive their Lua state if you hold them. */
typedef struct executors_pool executors_pool;
typedef struct executors_future executors_future;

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
} executors_process_options;

/*
 * For the whole process. Call it while no Lua state uses the library, no handle is held and no
 * other thread calls in. Once a signal has been sent, no other can be chosen.
 */
EXECUTORS_API executors_status executors_configure(const executors_process_options *options);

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
} executors_pool_options;

/* The pool belongs to L's host state. `options` may be NULL. Release the pool when done with it. */
EXECUTORS_API executors_status executors_pool_new(struct lua_State *L,
                                                  const executors_pool_options *options,
                                                  executors_pool **pool);

/* Any thread. Neither blocks; a pool with no handle and no task left shuts itself down. */
EXECUTORS_API executors_pool *executors_pool_retain(executors_pool *pool);
EXECUTORS_API void executors_pool_release(executors_pool *pool);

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

/* Returns 0 for success. It must not throw or jump out. */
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

/* Waits. If the task succeeded, pushes its results and sets `nresults`; else pushes nothing. */
EXECUTORS_API executors_status executors_get(struct lua_State *L, executors_future *future,
                                             double timeout, int *nresults);

/* Any thread. Nonzero if this call cancelled it. */
EXECUTORS_API int executors_cancel(executors_future *future, int interrupt);

/* ---- Between C and Lua ---- */

EXECUTORS_API executors_status executors_push_pool(struct lua_State *L, executors_pool *pool);
EXECUTORS_API executors_status executors_push_future(struct lua_State *L, executors_future *future);

/* A new reference, which you must release; NULL if the value is something else. */
EXECUTORS_API executors_pool *executors_to_pool(struct lua_State *L, int index);
EXECUTORS_API executors_future *executors_to_future(struct lua_State *L, int index);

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

/* A Buffer's memory, valid while the value is; or NULL. `type` and `length` may be NULL. */
EXECUTORS_API void *executors_to_buffer(struct lua_State *L, int index, executors_element *type,
                                        size_t *length);

/* ---- Frames ---- */

/* `callback` runs inside executors_poll or Executors.poll on L, unless L is closed first. */
EXECUTORS_API executors_status executors_on_complete(
    struct lua_State *L, executors_future *future,
    void (*callback)(struct lua_State *L, executors_future *future, void *arg), void *arg);

/*
 * Executors.poll: runs the tasks of L's manual pools and then ready callbacks, C and Lua, and
 * starts none after `budget` seconds. If a callback raises, returns EXECUTORS_FAILED and the rest
 * stay queued. `ran` may be NULL.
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
