#include "lab/model.h"

#include "platform/memory.h"

#include <math.h>

#define MOST_WORKERS 1000000
#define MOST_QUEUED 8000000

static const char NO_MEMORY[] = "not enough memory";
static const char TOO_MANY_WORKERS[] =
    "the pool grew past 1000000 workers, the lab's limit; give it a smaller maximumPoolSize";
static const char TOO_MANY_QUEUED[] = "the queue grew past 8000000 tasks, the lab's limit; bound "
                                      "the queue, add workers or shorten the duration";
static const char TOO_LONG[] = "the tasks would take centuries to finish; check load.service";

/* A worker, or the producer while it runs a task. It is always in one of the model's heaps. */
typedef struct {
  HeapIndex index;
  Link link; /* while idle */
  bool is_caller;
  ModelTask *task;
  Nanos start;
} Server;

typedef struct ModelHold {
  Hold hold;
  HoldKey key;
  ModelTask *task;
} ModelHold;

static ModelTask *model_task_of(Hold *hold) { return hold ? ((ModelHold *)hold)->task : NULL; }

static void init_hold(const Model *model, ModelHold *own, ModelTask *task) {
  Marks marks = task->demand.marks;
  *own = (ModelHold){.key.hash = marks.key, .task = task};
  own->hold.key = marks.key ? &own->key : NULL;
  own->hold.priority = model->backlog.by_priority ? heap_key(marks.priority) : 0;
  own->hold.first = marks.limiter ? &model->limiters[marks.limiter - 1] : NULL;
}

static void leave_holds(Model *model, ModelTask *task) {
  if (task->hold) holds_leave(&model->holds, &task->hold->hold, false);
  memory_free(task->hold);
  task->hold = NULL;
}

static Load load_of(const Model *model) {
  return (Load){model->workers, model->idle, model->backlog.size, model->holds.count};
}

static Server *server_at(const Heap *heap, size_t position) {
  return CONTAINER_OF(heap->entries[position].item, Server, index);
}

static bool enter_model(Model *model, Heap *heap, Server *server, Nanos key) {
  if (heap_push(heap, (HeapEntry){key, 0, &server->index})) return true;
  memory_free(server);
  model->failure = NO_MEMORY;
  return false;
}

static void run_in_model(Model *model, Server *server, ModelTask *task) {
  server->task = task;
  server->start = model->now;
  task->stage = STAGE_RUNNING;
  if (task->hold) holds_note_start(&model->holds, &task->hold->hold);
  enter_model(model, &model->running, server, nanos_add(model->work, task->demand.service));
}

static ModelTask *take_first_queued(Model *model) {
  ModelTask *task = backlog_first(&model->backlog);
  backlog_remove(&model->backlog, task);
  return task;
}

static Server *new_server(Model *model, bool is_caller) {
  Server *server = memory_alloc(sizeof *server);
  if (!server) model->failure = NO_MEMORY;
  if (!server) return NULL;
  server->is_caller = is_caller;
  model->workers += !is_caller;
  if (model->workers > model->largest) model->largest = model->workers;
  if (model->workers > MOST_WORKERS) model->failure = TOO_MANY_WORKERS;
  return server;
}

static void run_on_new_server(Model *model, ModelTask *task, bool is_caller) {
  Server *server = new_server(model, is_caller);
  if (server) run_in_model(model, server, task);
}

static void retire_model_worker(Model *model, Server *worker) {
  model->workers--;
  memory_free(worker);
}

static Nanos keep_alive_end(const Model *model) {
  return nanos_add(model->now, rules_idle_limit(&model->sizing, model->workers));
}

static void begin_idling(Model *model, Server *worker) {
  if (!enter_model(model, &model->keep_alives, worker, keep_alive_end(model))) return;
  list_append(&model->idle_workers, &worker->link);
  model->idle++;
}

static Server *end_idling(Model *model, Server *worker) {
  heap_remove(&model->keep_alives, worker->index);
  list_remove(&worker->link);
  model->idle--;
  return worker;
}

/* A worker that stays keeps its place among the idle. */
static void review_idle(Model *model, Server *worker, bool timed_out) {
  if (rules_retire(&model->sizing, load_of(model), timed_out)) {
    retire_model_worker(model, end_idling(model, worker));
    return;
  }
  bool overstays = timed_out && model->holds.count > 0;
  model->has_overstayer |= overstays;
  heap_change_key(&model->keep_alives, worker->index, overstays ? NEVER : keep_alive_end(model));
}

static void review_all_idle(Model *model) {
  Link *end = &model->idle_workers;
  for (Link *link = end->next, *next; link != end; link = next) {
    next = link->next;
    review_idle(model, CONTAINER_OF(link, Server, link), false);
  }
}

static void place_in_model(Model *model, ModelTask *task) {
  if (rules_admit(&model->sizing, load_of(model)) == ADMIT_START)
    run_on_new_server(model, task, false);
  else if (!backlog_push(&model->backlog, task))
    model->failure = NO_MEMORY;
}

/* A task that is held back can use no free worker, and a synchronous queue takes any number. */
static bool has_room_in_model(const Model *model, bool is_to_hold) {
  if (!is_to_hold) return rules_admit(&model->sizing, load_of(model)) != ADMIT_REJECT;
  return model->sizing.capacity == 0 || rules_backlog(load_of(model)) < model->sizing.capacity;
}

/* Wakes a blocked producer whenever scheduler/lock.c would, even if the room is soon gone again. */
static void note_room(Model *model) {
  if (model->producer == PRODUCER_AWAKE) return;
  bool is_to_hold = model->producer == PRODUCER_WAITS_TO_HOLD;
  if (has_room_in_model(model, is_to_hold) || (is_to_hold && model->holds.has_loosened))
    model->producer = PRODUCER_AWAKE;
}

/* After each change, as a real pool does before it unlocks. */
static void restore_model(Model *model) {
  for (ModelTask *task;
       !model->failure && (task = model_task_of(holds_take_released(&model->holds)));)
    place_in_model(model, task);
  while (model->idle > 0 && model->backlog.size > 0) {
    Server *latest = CONTAINER_OF(model->idle_workers.prev, Server, link);
    run_in_model(model, end_idling(model, latest), take_first_queued(model));
  }
  note_room(model);
  size_t waiting = model->backlog.size + model->holds.count;
  if (waiting > model->largest_queue) model->largest_queue = waiting;
  if (waiting > MOST_QUEUED) model->failure = TOO_MANY_QUEUED;
  if (!model->has_overstayer || waiting > 0) return;
  model->has_overstayer = false;
  review_all_idle(model);
}

static void find_next_task(Model *model, Server *worker) {
  if (rules_retire(&model->sizing, load_of(model), false))
    retire_model_worker(model, worker);
  else if (model->backlog.size > 0)
    run_in_model(model, worker, take_first_queued(model));
  else
    begin_idling(model, worker);
}

/* A worker looks for its next task before the last task's key and places go to others. */
static void finish_first(Model *model) {
  Server *server = server_at(&model->running, 0), ended = *server;
  model->work = model->running.entries[0].key;
  heap_remove(&model->running, 0);
  if (ended.is_caller) {
    model->caller_is_busy = false;
    memory_free(server);
  } else {
    model->completed++;
    find_next_task(model, server);
    note_room(model);
  }
  leave_holds(model, ended.task);
  traffic_note_run(&model->traffic, ended.task, ended.start, model->now, ended.is_caller);
}

static bool is_contended(const Model *model) { return model->running.size > model->cores; }
static double slowdown(const Model *model) {
  return (double)model->running.size / (double)model->cores;
}

static Nanos next_finish(const Model *model) {
  if (model->running.size == 0) return NEVER;
  Nanos left = nanos_max(model->running.entries[0].key - model->work, 0);
  if (is_contended(model)) left = nanos_from_seconds(nanos_to_seconds(left) * slowdown(model));
  return nanos_add(model->now, left);
}

static void move_clocks(Model *model, Nanos time) {
  Nanos span = time - model->now;
  tally_load(&model->tally, time, load_of(model));
  model->work += is_contended(model) ? llround((double)span / slowdown(model)) : span;
  model->now = time;
}

bool model_step(Model *model, Nanos limit) {
  if (model->failure) return false;
  Nanos finish = next_finish(model), opening = holds_due(&model->holds);
  Nanos time_out = model->idle > 0 ? model->keep_alives.entries[0].key : NEVER;
  Nanos time = nanos_min(nanos_min(finish, opening), time_out);
  if (time > limit || time == NEVER) return false;
  move_clocks(model, time);
  if (opening == time)
    holds_ring(&model->holds, time);
  else if (finish == time)
    finish_first(model);
  else
    review_idle(model, server_at(&model->keep_alives, 0), true);
  restore_model(model);
  return true;
}

/* For a wait that only an event in the pool can end. */
static bool must_step(Model *model) {
  if (!model_step(model, NEVER) && !model->failure) model->failure = TOO_LONG;
  return !model->failure;
}

void model_advance(Model *model, Nanos until) {
  if (until == NEVER) model->failure = TOO_LONG;
  until = nanos_max(until, model->now);
  while (model_step(model, until)) continue;
  if (!model->failure) move_clocks(model, until);
}

void model_run_in_caller(Model *model, ModelTask *task) {
  if (model->failure) return;
  model->caller_is_busy = true;
  run_on_new_server(model, task, true);
  while (model->caller_is_busy && must_step(model)) continue;
}

static bool would_be_held(Model *model, const ModelTask *task) {
  ModelHold own;
  if (!model_is_limited(task)) return false;
  init_hold(model, &own, (ModelTask *)task);
  return holds_would_wait(&model->holds, &own.hold);
}

void model_wait_for_room(Model *model, const ModelTask *task) {
  while (!model->failure && !has_room_in_model(model, would_be_held(model, task))) {
    model->producer = would_be_held(model, task) ? PRODUCER_WAITS_TO_HOLD : PRODUCER_WAITS;
    model->holds.has_loosened = false;
    while (model->producer != PRODUCER_AWAKE && must_step(model)) continue;
  }
}

void model_drain(Model *model) {
  while (model->running.size + model->holds.count > 0 && must_step(model)) continue;
}

static void accept_in_model(Model *model, ModelTask *task) {
  bool is_held = would_be_held(model, task);
  Server *keeper = model->workers == 0 && is_held ? new_server(model, false) : NULL;
  if (keeper) begin_idling(model, keeper);
  if (model_is_limited(task) && !(task->hold = memory_alloc(sizeof *task->hold))) {
    model->failure = NO_MEMORY;
    return;
  }
  if (task->hold) init_hold(model, task->hold, task);
  if (is_held) {
    task->stage = STAGE_HELD;
    holds_add(&model->holds, &task->hold->hold, 0);
  } else {
    if (task->hold) holds_pass(&model->holds, &task->hold->hold);
    place_in_model(model, task);
  }
  restore_model(model);
}

bool model_offer(Model *model, ModelTask *task) {
  if (model->failure) return true;
  bool has_room = has_room_in_model(model, would_be_held(model, task));
  if (has_room) accept_in_model(model, task);
  return has_room;
}

ModelTask *model_next_waiting(Model *model, const ModelTask *task) {
  bool is_among_queued = !task || task->stage == STAGE_QUEUED;
  ModelTask *queued = !task             ? backlog_first(&model->backlog)
                      : is_among_queued ? backlog_after(&model->backlog, task)
                                        : NULL;
  if (queued) return queued;
  Link *held = is_among_queued ? model->holds.all.next : task->hold->hold.link.next;
  return held == &model->holds.all ? NULL : model_task_of(hold_at(held));
}

static bool take_out_of_model(Model *model, ModelTask *task) {
  if (model->failure || task->stage == STAGE_OUTSIDE || task->stage > STAGE_QUEUED) return false;
  if (task->stage == STAGE_QUEUED) backlog_remove(&model->backlog, task);
  leave_holds(model, task);
  task->stage = STAGE_OUTSIDE;
  return true;
}

bool model_remove(Model *model, ModelTask *task) {
  bool was_waiting = take_out_of_model(model, task);
  restore_model(model);
  return was_waiting;
}

ModelTask *model_replace_oldest(Model *model, ModelTask *task) {
  ModelTask *oldest = model_next_waiting(model, NULL);
  if (!oldest || !take_out_of_model(model, oldest)) return NULL;
  accept_in_model(model, task);
  return oldest;
}

void model_count_rejection(Model *model) {
  model->rejected++;
  tally_rejections(&model->tally, model->now, 1);
}

void model_resize(Model *model, Sizing sizing) {
  Sizing old = model->sizing;
  model->sizing = sizing;
  while (!model->failure && model->workers < sizing.core && model->backlog.size > 0)
    run_on_new_server(model, take_first_queued(model), false);
  if (sizing.core == old.core && model->workers <= sizing.max &&
      sizing.keep_alive >= old.keep_alive && sizing.core_times_out == old.core_times_out)
    return;
  review_all_idle(model);
}

static Nanos time_of_model(const Holds *holds) { return CONTAINER_OF(holds, Model, holds)->now; }

void model_init(Model *model, Sizing sizing, size_t cores, bool by_priority, Nanos duration) {
  model->sizing = sizing;
  model->cores = cores;
  model->backlog.by_priority = by_priority;
  model->tally.duration = duration;
  holds_init(&model->holds, time_of_model);
  list_init(&model->idle_workers);
  list_init(&model->backlog.list);
}

static void free_servers(Heap *heap) {
  for (size_t i = 0; i < heap->size; i++) memory_free(server_at(heap, i));
  heap_free(heap);
}

/* The list is zeroed if the model has never been initialised. */
static void free_holds(Link *list) {
  for (Link *link; list->next && (link = list_pop(list));) memory_free(hold_at(link));
}

void model_free(Model *model) {
  free_servers(&model->running);
  free_servers(&model->keep_alives);
  heap_free(&model->backlog.heap);
  free_holds(&model->holds.all);
  free_holds(&model->holds.passed);
  holds_free(&model->holds);
  memory_free(model->limiters);
  model->limiters = NULL;
  traffic_free(&model->traffic);
  model->failure = "the simulation is over";
}
