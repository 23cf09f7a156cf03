#include "scheduler/deadlock.h"

#include "scheduler/dispatch.h"
#include "scheduler/lock.h"
#include "scheduler/workers.h"

#define NO_INDEX SIZE_MAX
#define FIRST_GRAPH_CAPACITY 8

/* Each node is something that may or may not come about. */
typedef enum {
  NODE_FUTURE,    /* a future finishes; or, for a task that is executing, its run goes on */
  NODE_WORKER,    /* a worker of a pool becomes free */
  NODE_ROOM,      /* a pool's queue gets room */
  NODE_ALL_TASKS, /* a pool has no task left */
  NODE_PLACE      /* a limiter gets a free place */
} WaitNodeKind;

typedef struct WaitNode {
  WaitNodeKind kind;
  void *subject; /* retained, so that its address stays its own */
  Pool *pool;    /* of a limiter; the task that has led here keeps it alive */

  /* What expanding the node has found. A node with no edge is possible, unless `is_dead_end`. */
  bool is_expanded;
  bool needs_any; /* one of its edges would do */
  bool is_dead_end;
  bool is_covered; /* its run has to wait for another run on the same thread */
  unsigned wait_count;
  size_t first_edge, edge_count;

  bool is_possible;
  size_t missing;         /* how many more of its edges must be possible */
  size_t first_dependent; /* an edge that leads here */

  /* For a traversal. */
  unsigned round;
  size_t parent, next_edge;
} WaitNode;

typedef struct WaitEdge {
  size_t from, to;
  size_t next_dependent; /* another edge that leads to the same node */
} WaitEdge;

/* ---- Building the graph ---- */

/* The node that is being expanded. Its edges are added under the locks that keep their subjects. */
typedef struct {
  WaitGraph *graph;
  size_t index;
  bool is_possible; /* the node is possible, whatever its edges lead to */
} Expansion;

static WaitNode *expanding(const Expansion *expansion) {
  return &expansion->graph->nodes[expansion->index];
}

/* The array with room for one more item, or NULL. It allocates once for each doubling. */
static void *with_room(void *items, size_t count, size_t *capacity, size_t item_size) {
  if (count < *capacity) return items;
  size_t larger = count ? 2 * count : FIRST_GRAPH_CAPACITY;
  UNDER_LOCK(items = memory_resize(items, larger * item_size));
  if (items) *capacity = larger;
  return items;
}

/* NO_INDEX when out of memory. */
static size_t node_for(WaitGraph *graph, WaitNodeKind kind, void *subject) {
  uintptr_t key = (uintptr_t)subject + kind;
  size_t number = (size_t)map_get(&graph->numbers, key);
  if (number) return number - 1;
  WaitNode *nodes =
      with_room(graph->nodes, graph->node_count, &graph->node_capacity, sizeof *nodes);
  bool is_added = false;
  if (nodes) graph->nodes = nodes;
  if (nodes) UNDER_LOCK(is_added = map_add(&graph->numbers, key, graph->node_count + 1));
  graph->is_inconclusive |= !is_added;
  if (!is_added) return NO_INDEX;
  nodes[graph->node_count] = (WaitNode){kind, object_retain(subject), .first_dependent = NO_INDEX};
  return graph->node_count++;
}

static size_t edges_left(const WaitGraph *graph) {
  return graph->most_edges ? graph->most_edges - graph->edge_count : SIZE_MAX;
}

/* What cannot be looked at counts as possible. False if there is no use in adding more edges. */
static bool add_edge(Expansion *expansion, WaitNodeKind kind, void *subject) {
  WaitGraph *graph = expansion->graph;
  if (expansion->is_possible) return false;
  size_t to = edges_left(graph) > 0 ? node_for(graph, kind, subject) : NO_INDEX;
  WaitEdge *edges = to == NO_INDEX ? NULL
                                   : with_room(graph->edges, graph->edge_count,
                                               &graph->edge_capacity, sizeof *edges);
  if (!edges) {
    graph->is_inconclusive = expansion->is_possible = true;
    return false;
  }
  graph->edges = edges;
  edges[graph->edge_count] = (WaitEdge){expansion->index, to, graph->nodes[to].first_dependent};
  graph->nodes[to].first_dependent = graph->edge_count++;
  return true;
}

static bool add_edge_to_task(Task *task, void *expansion) {
  return add_edge(expansion, NODE_FUTURE, task);
}

static bool add_edge_to_holder(Hold *hold, void *expansion) {
  return add_edge_to_task(task_of_hold(hold), expansion);
}

static WaitNodeKind node_kind_for(NeedKind need) {
  return need == NEED_FUTURE ? NODE_FUTURE : need == NEED_ROOM ? NODE_ROOM : NODE_ALL_TASKS;
}

static bool needs_nothing_known(Need need) {
  return need.kind == NEED_UNKNOWN || (need.kind == NEED_FUTURE && future_is_done(need.subject));
}

/*
 * An input that is done needs no edge. Either it finishes the future, or the future does not wait
 * for it. Any unfinished input of an allOf may fail, and so finish the allOf by itself.
 */
static void expand_inputs(Expansion *expansion, Future *future) {
  const WaitGraph *graph = expansion->graph;
  InputRule rule = INPUTS_ALL;
  const FutureType *type = future_type(future);
  FutureList *inputs = type->inputs ? type->inputs(future, edges_left(graph), &rule) : NULL;
  expansion->graph->is_inconclusive |= type->inputs && !inputs;
  expanding(expansion)->needs_any = rule <= INPUTS_ALL_OK || graph->kind == GRAPH_OF_TIMERS;
  expansion->is_possible = inputs && inputs->count > edges_left(graph);
  for (size_t i = 0; inputs && i < inputs->count && !expansion->is_possible; i++) {
    if (rule == INPUTS_ALL_ENDED || !future_is_done(inputs->items[i]))
      add_edge(expansion, NODE_FUTURE, inputs->items[i]);
    else
      expansion->is_possible = rule == INPUTS_ANY || (rule == INPUTS_ALL_OK &&
                                                      future_status(inputs->items[i]) != STATUS_OK);
  }
  object_release(inputs);
}

static bool lends_thread(Run *run) {
  unsigned state = future_lock(&run->task->future);
  bool lends = run->wait && run->wait->lends_thread;
  future_unlock(&run->task->future, state);
  return lends;
}

/* A suspended run goes on only on its own worker, so it needs the run that occupies that worker. */
static void add_edge_to_occupant(Expansion *expansion, Task *task) {
  Scheduler *self = pool_lock(task_pool(task));
  unsigned state = future_lock(&task->future);
  WorkerRecord *record = task_run(task) ? record_of(task_run(task)->worker) : NULL;
  future_unlock(&task->future, state);
  if (record && record->worker.pool == &self->pool) {
    runs_lock(record);
    Run *top = runs_top(record);
    if (top && top->task != task && !lends_thread(top)) {
      expanding(expansion)->is_covered = true;
      add_edge_to_task(top->task, expansion);
    }
    runs_unlock(record);
  }
  pool_unlock(self);
}

/*
 * A task `stops` if it is interrupted or has a deadline. Its own wait will then end, and so will
 * any run on top of it or owned by it. The watchdog settles its future even if its run cannot go
 * on.
 */
static void expand_run(Expansion *expansion, Task *task) {
  bool is_of_waits = expansion->graph->kind == GRAPH_OF_WAITS;
  unsigned state = future_lock(&task->future);
  const Run *run = task_run(task);
  const Wait *wait = run ? run->wait : NULL;
  bool stops = state >> STATE_INTERRUPT_SHIFT ||
               (is_of_waits && (task_is_timed(task) || state & STATE_HAS_DEADLINE));
  bool follows = wait && !stops && !wait->waiter.is_signalled && !wait->deadlock &&
                 (is_of_waits ? !wait->is_timed : wait->need.kind == NEED_FUTURE);
  bool needs_thread =
      run && is_of_waits && (!stops || (status_is_done(status_in(state)) && !run->owned));
  bool is_covered =
      needs_thread && run->above &&
      (!stops || (run->above->kind == RUN_ON_WORKER && run->above->worker == run->worker));
  Need need = follows ? wait->need : (Need){NEED_UNKNOWN, NULL};
  Task *above = is_covered ? run->above->task : NULL;
  bool is_suspended = needs_thread && wait && wait->is_suspension;
  if (run) expanding(expansion)->wait_count = run->wait_count;
  object_retain(need.subject);
  object_retain(above);
  future_unlock(&task->future, state);

  if (!needs_nothing_known(need)) add_edge(expansion, node_kind_for(need.kind), need.subject);
  if (above) add_edge_to_task(above, expansion);
  expanding(expansion)->is_covered = above != NULL;
  if (is_suspended) add_edge_to_occupant(expansion, task);
  object_release(need.subject);
  object_release(above);
}

/* With the pool's lock, for a task that is pending in that pool. */
static void expand_waiting_task(Expansion *expansion, Scheduler *self, Task *task) {
  WaitGraph *graph = expansion->graph;
  if (!task_is_held(task)) {
    if (graph->kind == GRAPH_OF_WAITS && (task->deque || task->is_queued))
      add_edge(expansion, NODE_WORKER, &self->pool);
  } else if (task_hold(task)->stage == HOLD_ON_KEY) {
    add_edge_to_holder(holds_find_key(&self->holds, task_hold(task)->key), expansion);
  } else if (task_hold(task)->stage == HOLD_ON_LIMITER &&
             add_edge(expansion, NODE_PLACE, limiter_owner(task_hold(task)->next))) {
    graph->nodes[graph->edges[graph->edge_count - 1].to].pool = &self->pool;
  }
}

/* A rejection handler may be moving the task to another pool. */
static void expand_pending_task(Expansion *expansion, Task *task) {
  const WaitGraph *graph = expansion->graph;
  if (graph->kind == GRAPH_OF_TIMERS) {
    expanding(expansion)->is_dead_end =
        task->flags & TASK_SCHEDULED && task_extras(task)->due == NEVER;
  } else if (task->flags & TASK_FOR_HOST) {
    expanding(expansion)->is_dead_end =
        graph->mailbox && graph->mailbox == task_pool(task)->link->mailbox;
  } else if (graph->kind == GRAPH_OF_WAITS || task->flags & TASK_LIMITED) {
    Pool *pool = future_home(&task->future);
    Scheduler *self = pool_lock(pool);
    inbox_collect(self);
    unsigned state = future_lock(&task->future);
    bool is_here = status_in(state) == STATUS_PENDING && task_pool(task) == pool;
    future_unlock(&task->future, state);
    if (is_here) expand_waiting_task(expansion, self, task);
    pool_unlock(self);
    object_release(pool);
  }
}

static void expand_superseded(Expansion *expansion, Task *task) {
  unsigned state = future_lock(&task->future);
  Task *successor = task_extras(task)->successor;
  future_unlock(&task->future, state);
  if (successor && !(state & STATE_HAS_DEADLINE) && !task_is_done(successor))
    add_edge_to_task(successor, expansion);
}

static void expand_future(Expansion *expansion, Future *future) {
  Task *task = task_of(future);
  const Continuation *continuation = task ? task_continuation(task) : NULL;
  if (task && future->state & STATE_IS_SUPERSEDED && !future_is_done(future)) {
    expand_superseded(expansion, task);
  } else if (task && task_status(task) != STATUS_PENDING) {
    if (expansion->graph->kind != GRAPH_OF_TIMERS) expand_run(expansion, task);
  } else if (future->state & STATE_HAS_DEADLINE && expansion->graph->kind == GRAPH_OF_WAITS) {
    expansion->is_possible = true;
  } else if (task && !(continuation && continuation->missing > 0)) {
    expand_pending_task(expansion, task);
  } else if (!future_is_done(future)) {
    expand_inputs(expansion, future);
  }
}

/* A worker with no run on its thread is about to look for a task. */
static void expand_workers(Expansion *expansion, Scheduler *self) {
  bool may_grow = pool_steals(&self->pool) && self->workers.size < self->settings.sizing.core;
  bool may_get_back =
      self->workers.replaced_count > 0 && self->workers.size < self->settings.sizing.max;
  expansion->is_possible =
      self->workers.idle_count > 0 || scheduler_has_helper(self) || may_grow || may_get_back;
  LIST_EACH(link, &self->workers.all) {
    WorkerRecord *record = worker_at(link);
    if (expansion->is_possible) return;
    if (!mode_is_counted(record->mode)) continue;
    runs_lock(record);
    if (runs_top(record))
      add_edge_to_task(runs_top(record)->task, expansion);
    else
      expansion->is_possible = true;
    runs_unlock(record);
  }
}

static void add_edges_to_runs(Expansion *expansion, Scheduler *self) {
  LIST_EACH(link, &self->workers.all) {
    WorkerRuns *runs = &worker_at(link)->runs;
    runs_lock(worker_at(link));
    for (Link *run = runs->executing.next; run != &runs->executing; run = run->next)
      add_edge_to_task(run_at(run)->run.task, expansion);
    for (Link *run = runs->suspended.next; run != &runs->suspended && !expansion->is_possible;
         run = run->next)
      add_edge_to_task(run_at(run)->run.task, expansion);
    runs_unlock(worker_at(link));
  }
}

/* Where held tasks fill the queue, the end of any run may let one of them go. */
static void expand_room(Expansion *expansion, Scheduler *self) {
  bool waits_to_queue = !list_is_empty(&self->room_waiters);
  bool waits_to_hold = !list_is_empty(&self->hold_waiters);
  bool has_held = self->holds.count > 0 || waits_to_hold;
  expansion->is_possible =
      (!waits_to_queue && !waits_to_hold) || (waits_to_queue && scheduler_has_room(self)) ||
      (waits_to_hold && scheduler_has_room_to_hold(self)) ||
      (has_held && (holds_due(&self->holds) != NEVER || scheduler_has_helper(self)));
  if (!has_held || self->queue.size > 0) add_edge(expansion, NODE_WORKER, &self->pool);
  if (has_held) add_edges_to_runs(expansion, self);
}

/* The queued and the held tasks need nothing but the end of runs. */
static void expand_all_tasks(Expansion *expansion, Scheduler *self) {
  add_edges_to_runs(expansion, self);
  LIST_EACH(link, &self->reservations) {
    if (!add_edge_to_task(CONTAINER_OF(link, Continuation, reservation)->task, expansion)) return;
  }
}

static void expand_place(Expansion *expansion, Scheduler *self, const Limiter *limiter) {
  expansion->is_possible = limiter->holders < limiter->most;
  if (!expansion->is_possible)
    holds_visit_holders(&self->holds, limiter, add_edge_to_holder, expansion);
}

static void expand_in_pool(Expansion *expansion, WaitNodeKind kind, void *subject) {
  Scheduler *self = pool_lock(kind == NODE_PLACE ? expanding(expansion)->pool : subject);
  expanding(expansion)->needs_any = kind != NODE_ALL_TASKS;
  if (kind == NODE_WORKER) expand_workers(expansion, self);
  if (kind == NODE_ROOM) expand_room(expansion, self);
  if (kind == NODE_ALL_TASKS) expand_all_tasks(expansion, self);
  if (kind == NODE_PLACE) expand_place(expansion, self, &((SharedLimiter *)subject)->limiter);
  pool_unlock(self);
}

/* Adds the node's edges. True if it is possible wherever they lead. */
static bool expand(WaitGraph *graph, size_t index) {
  Expansion expansion = {graph, index, false};
  size_t first_edge = graph->edge_count;
  if (graph->nodes[index].kind == NODE_FUTURE)
    expand_future(&expansion, graph->nodes[index].subject);
  else
    expand_in_pool(&expansion, graph->nodes[index].kind, graph->nodes[index].subject);
  WaitNode *node = &graph->nodes[index];
  node->is_expanded = true;
  node->first_edge = first_edge;
  node->edge_count = graph->edge_count - first_edge;
  return expansion.is_possible || (node->edge_count == 0 && !node->is_dead_end);
}

void wait_graph_free(WaitGraph *graph) {
  for (size_t i = 0; i < graph->node_count; i++) object_release(graph->nodes[i].subject);
  memory_free(graph->nodes);
  memory_free(graph->edges);
  map_clear(&graph->numbers);
}

/* ---- Finding what is possible ---- */

/* Marks the node, and then each node that was missing only what has been marked. */
static void mark_possible(WaitGraph *graph, size_t index) {
  WaitNode *nodes = graph->nodes;
  nodes[index].is_possible = true;
  nodes[index].parent = NO_INDEX;
  for (size_t stack = index; stack != NO_INDEX;) {
    size_t edge = nodes[stack].first_dependent;
    for (stack = nodes[stack].parent; edge != NO_INDEX; edge = graph->edges[edge].next_dependent) {
      WaitNode *dependent = &nodes[graph->edges[edge].from];
      if (dependent->is_possible || --dependent->missing > 0) continue;
      dependent->is_possible = true;
      dependent->parent = stack;
      stack = graph->edges[edge].from;
    }
  }
}

static void expand_and_mark(WaitGraph *graph, size_t index) {
  bool is_possible = expand(graph, index);
  WaitNode *node = &graph->nodes[index];
  size_t open = 0;
  for (size_t i = 0; i < node->edge_count; i++)
    open += !graph->nodes[graph->edges[node->first_edge + i].to].is_possible;
  node->missing = node->needs_any ? open == node->edge_count : open;
  if (is_possible || (node->missing == 0 && !node->is_dead_end)) mark_possible(graph, index);
}

/* The node of a need that cannot be met; or NO_INDEX. It expands only as much as it has to. */
static size_t find_impossible(WaitGraph *graph, Need need) {
  size_t root = needs_nothing_known(need) ? NO_INDEX
                                          : node_for(graph, node_kind_for(need.kind), need.subject);
  while (root < graph->node_count && !graph->nodes[root].is_possible) {
    if (graph->next_to_expand == graph->node_count) return root;
    expand_and_mark(graph, graph->next_to_expand++);
  }
  return NO_INDEX;
}

bool wait_graph_never_finishes(WaitGraph *graph, Future *future) {
  ASSERT(graph->kind == GRAPH_OF_TIMERS);
  return find_impossible(graph, (Need){NEED_FUTURE, future}) != NO_INDEX;
}

/* ---- Traversing ---- */

static bool enter_node(WaitGraph *graph, size_t index, size_t parent) {
  if (graph->nodes[index].round == graph->round || graph->nodes[index].is_possible) return false;
  if (!graph->nodes[index].is_expanded) expand(graph, index);
  WaitNode *node = &graph->nodes[index];
  node->round = graph->round;
  node->parent = parent;
  node->next_edge = 0;
  return true;
}

static void begin_traversal(WaitGraph *graph, size_t root) {
  graph->top = root != NO_INDEX && enter_node(graph, root, NO_INDEX) ? root : NO_INDEX;
}

/*
 * Returns the nodes that the root leads to, each after its own needs, and then NULL. It leaves out
 * the nodes that are possible, and those of this round's earlier traversals.
 */
static const WaitNode *next_node(WaitGraph *graph) {
  while (graph->top != NO_INDEX) {
    WaitNode *node = &graph->nodes[graph->top];
    if (node->next_edge == node->edge_count) {
      graph->top = node->parent;
      return node;
    }
    size_t next = graph->edges[node->first_edge + node->next_edge++].to;
    if (enter_node(graph, next, graph->top)) graph->top = next;
  }
  return NULL;
}

void wait_graph_begin(WaitGraph *graph, Future *future) {
  graph->kind = GRAPH_OF_FUTURES;
  graph->round = 1;
  begin_traversal(graph, !future || future_is_done(future) ? NO_INDEX
                                                           : node_for(graph, NODE_FUTURE, future));
}

Future *wait_graph_next(WaitGraph *graph) {
  for (const WaitNode *node; (node = next_node(graph));)
    if (node->kind == NODE_FUTURE && !future_is_done(node->subject)) {
      graph->is_at_leaf = node->edge_count == 0;
      return node->subject;
    }
  return NULL;
}

/* ---- Deadlocks ---- */

/* What the impossible nodes behind a wait show. */
typedef struct {
  const Task *waiter; /* or NULL */
  bool has_waiter, has_host;
  const Pool *busy_pool; /* a pool whose workers are all among those nodes, or NULL */
  uint64_t digest;
} Diagnosis;

static void add_to_diagnosis(Diagnosis *diagnosis, const WaitNode *node) {
  diagnosis->has_waiter |= node->subject == diagnosis->waiter;
  diagnosis->has_host |= node->is_dead_end;
  if (node->kind == NODE_WORKER) diagnosis->busy_pool = node->subject;
  diagnosis->digest = digest_mix(
      digest_mix(diagnosis->digest, (uintptr_t)node->subject + node->kind), node->wait_count);
}

/* A wait that is only behind a deadlock goes on once a member of that deadlock has been told. */
static Deadlock diagnose(WaitGraph *graph, const Wait *wait, uint64_t *digest) {
  Diagnosis diagnosis = {.waiter = wait->run ? wait->run->task : NULL};
  size_t root = find_impossible(graph, wait->need);
  if (root == NO_INDEX) return NO_DEADLOCK;
  graph->round++;
  begin_traversal(graph, root);
  for (const WaitNode *node; (node = next_node(graph));) add_to_diagnosis(&diagnosis, node);
  *digest = diagnosis.digest;
  if (diagnosis.has_host) return DEADLOCK_HOST;
  if (!diagnosis.has_waiter || wait->is_timed) return NO_DEADLOCK;
  if (wait->need.kind == NEED_ROOM) return DEADLOCK_ROOM;
  if (graph->nodes[root].is_covered && !wait->is_suspension) return DEADLOCK_THIS_WORKER;
  if (!diagnosis.busy_pool) return DEADLOCK_CIRCLE;
  return pool_steals(diagnosis.busy_pool) ? DEADLOCK_UNRELEASED : DEADLOCK_WORKERS;
}

/* Atomic. It tells a searcher that another waiter may have ended the same deadlock meanwhile. */
static atomic_uint deadlocks_reported;

/* Wait.deadlock is set first, so whoever reads the new count also sees this wait as ended. */
bool deadlock_search(WaitGraph *graph, Wait *wait) {
  uint64_t digests[2];
  ASSERT(graph->kind == GRAPH_OF_WAITS);
  if (!diagnose(graph, wait, &digests[0])) return false;
  unsigned reported = deadlocks_reported;
  WaitGraph first = {.mailbox = graph->mailbox}, second = first;
  Deadlock found = diagnose(&first, wait, &digests[0]);
  bool is_told = found && diagnose(&second, wait, &digests[1]) == found &&
                 digests[0] == digests[1] && !wait->waiter.is_signalled;
  if (is_told) wait->deadlock = found;
  stress_point();
  is_told = is_told && atomic_compare_exchange_strong(&deadlocks_reported, &reported, reported + 1);
  if (!is_told) wait->deadlock = NO_DEADLOCK;
  graph->is_inconclusive |= !is_told;
  wait_graph_free(&first);
  wait_graph_free(&second);
  return is_told;
}

bool deadlock_review(Review *review, Wait *wait, const struct Mailbox *mailbox,
                     unsigned reviewers) {
  if (!review_begin(review)) return false;
  WaitGraph graph = {.kind = GRAPH_OF_WAITS, .mailbox = mailbox};
  bool is_deadlocked = deadlock_search(&graph, wait);
  review->pause = nanos_max(wait_graph_pause(&graph, 0) * reviewers, SEARCH_PAUSE);
  if (graph.is_inconclusive) review_again(review, review->pause);
  wait_graph_free(&graph);
  return is_deadlocked;
}
