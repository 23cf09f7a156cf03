/*
 * The module executors.lab.simulator as one translation unit, and the one list of its sources. It
 * is built apart from the library, so that no engine links the lab, and it has its own copies of
 * the library's sources that it needs.
 */

/* clang-format off */
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "platform/assertion.c"
#include "platform/memory.c"
#include "base/heap.c"
#include "tracing/histogram.c"
#include "scheduler/holds.c"

#include "lab/backlog.c"
#include "lab/clients.c"
#include "lab/columns.c"
#include "lab/model.c"
#include "lab/simulator.c"
#include "lab/tally.c"
#include "lab/traffic.c"
#include "lab/workload.c"
/* NOLINTEND(bugprone-suspicious-include) */
