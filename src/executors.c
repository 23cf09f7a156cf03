/*
 * The whole library as one translation unit, and the one list of its sources. Make, CMake and the
 * rockspec compile this file, and `make amalgamation` writes it out with all that it includes.
 *
 * The system's own headers come last, so that their macros cannot touch the library's names.
 */
#ifdef __cplusplus
#error "executors is C11: compile this file as C, and include only executors.h from C++"
#endif

#define EXECUTORS_ONE_FILE

/* Written out as one file, the headers' inline functions count as this file's own. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wunused-function"
#pragma clang diagnostic ignored "-Wunneeded-internal-declaration"
#endif

/* clang-format off */
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "platform/choice.h"

#include "platform/assertion.c"
#include "platform/memory.c"
#include "platform/process.c"
#include "platform/stream.c"
#include "platform/sync.c"
#include "platform/clock.c"

#include "base/footprint.c"
#include "base/map.c"
#include "base/message.c"
#include "base/monitor.c"
#include "base/object.c"
#include "base/spare_blocks.c"
#include "base/heap.c"

#include "futures/derived.c"
#include "futures/future.c"
#include "futures/task_set.c"

#include "tracing/histogram.c"
#include "tracing/trace.c"

#include "shared_objects/buffer.c"
#include "shared_objects/frozen.c"
#include "shared_objects/synchronizers.c"

#include "scheduler/alarms.c"
#include "scheduler/deadlock.c"
#include "scheduler/holds.c"
#include "scheduler/lock.c"
#include "scheduler/queue.c"
#include "scheduler/run.c"
#include "scheduler/inspect.c"
#include "scheduler/steps.c"
#include "scheduler/submit.c"
#include "scheduler/stealing.c"
#include "scheduler/task.c"
#include "scheduler/dispatch.c"
#include "scheduler/control.c"
#include "scheduler/workers.c"

#include "driver/group.c"
#include "driver/manual.c"
#include "driver/execute.c"
#include "driver/simulation.c"
#include "driver/pools.c"
#include "driver/wait.c"

#include "state/error.c"
#include "state/lua_internals.c"
#include "state/handle.c"
#include "state/context.c"

#include "state/proxy.c"
#include "values/baseline.c"
#include "values/code.c"
#include "values/decode.c"
#include "values/early.c"
#include "values/encode_changes.c"
#include "values/encode_named.c"
#include "values/encode_walk.c"
#include "values/encoder.c"
#include "values/bytecode.c"
#include "values/freeze.c"
#include "values/modules.c"
#include "values/name.c"
#include "values/classes.c"
#include "values/overlay.c"
#include "values/owners.c"
#include "values/owners_walk.c"
#include "values/pattern.c"
#include "values/prelude.c"
#include "values/encoder_state.c"
#include "values/shape.c"
#include "values/place.c"
#include "values/transfer.c"
#include "values/uses.c"
#include "values/search.c"

#include "worker/allocator.c"
#include "worker/blueprint.c"
#include "worker/commands.c"
#include "worker/interrupt.c"
#include "worker/help.c"
#include "worker/checks.c"
#include "worker/chunk.c"
#include "worker/native.c"
#include "worker/files.c"
#include "worker/hooks.c"
#include "worker/ctrl_c.c"
#include "worker/blocking.c"
#include "worker/job.c"
#include "worker/runner.c"
#include "worker/task.c"
#include "worker/dump.c"
#include "worker/failure.c"
#include "worker/libraries.c"
#include "worker/reports.c"

#include "lua_api/arguments.c"
#include "lua_api/bulk.c"
#include "lua_api/fork_join.c"
#include "lua_api/shared_data.c"
#include "lua_api/futures.c"
#include "lua_api/plan.c"
#include "lua_api/promise.c"
#include "lua_api/shared_objects.c"
#include "lua_api/submit.c"
#include "lua_api/diagnostics.c"
#include "lua_api/pools.c"
#include "lua_api/view.c"
#include "lua_api/internal.c" /* these two use the arrays of those above */
#include "lua_api/module.c"

#include "c_api/api.c"
#include "c_api/host.c"
#include "c_api/pools.c"
#include "c_api/futures.c"
#include "c_api/tasks.c"
#include "c_api/values.c"

#ifdef _WIN32
#include "platform/windows/signals.c"
#include "platform/windows/stream.c"
#include "platform/windows/thread.c"
#include "platform/windows/process.c"
#ifndef EXECUTORS_NO_COMMANDS
#include "platform/windows/child.c"
#endif
#else
#include "platform/posix/stream.c"
#include "platform/posix/thread.c"
#ifdef __EMSCRIPTEN__
#include "platform/web/process.c"
#else
#include "platform/posix/process.c"
#include "platform/posix/signals.c"
#endif
#ifndef EXECUTORS_NO_COMMANDS
#include "platform/posix/child.c"
#endif
#endif

/* NOLINTEND(bugprone-suspicious-include) */
