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
  Nanos arrival; /* of its task */
} Server;

static Load load_of(const Model *model) {
  return (Load){model->workers, model->idle, model->backlog.size, 0};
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

static void run_in_model(Model *model, Server *server, ModelTask task) {
  histogram_record(&model->tally.wait, model->now - task.arrival);
  server->arrival = task.arrival;
  enter_model(model, &model->running, server, nanos_add(model->work, task.service));
}

static void run_on_new_server(Model *model, ModelTask task, bool is_caller) {
  Server *server = memory_alloc(sizeof *server);
  if (!server) {
    model->failure = NO_MEMORY;
    return;
  }
  server->is_caller = is_caller;
  run_in_model(model, server, task);
}

static void start_model_worker(Model *model, ModelTask task) {
  if (++model->workers > model->largest) model->largest = model->workers;
  if (model->workers > MOST_WORKERS) model->failure = TOO_MANY_WORKERS;
  run_on_new_server(model, task, false);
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
  } else {
    heap_remove(&model->keep_alives, worker->index);
    enter_model(model, &model->keep_alives, worker, keep_alive_end(model));
  }
}

static void find_next_task(Model *model, Server *worker) {
  if (rules_retire(&model->sizing, load_of(model), false))
    retire_model_worker(model, worker);
  else if (model->backlog.size > 0)
    run_in_model(model, worker, backlog_take(&model->backlog, 0));
  else
    begin_idling(model, worker);
}

static void finish_first(Model *model) {
  Server *server = server_at(&model->running, 0);
  model->work = model->running.entries[0].key;
  heap_remove(&model->running, 0);
  histogram_record(&model->tally.latency, model->now - server->arrival);
  model->completed++;
  if (server->is_caller) {
    model->caller_is_busy = false;
    memory_free(server);
  } else {
    find_next_task(model, server);
  }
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

/* Handles the next event, unless it comes after `limit`. */
static bool step(Model *model, Nanos limit) {
  if (model->failure) return false;
  Nanos finish = next_finish(model);
  Nanos time_out = model->idle > 0 ? model->keep_alives.entries[0].key : NEVER;
  Nanos time = nanos_min(finish, time_out);
  if (time > limit || time == NEVER) return false;
  move_clocks(model, time);
  if (finish <= time_out)
    finish_first(model);
  else
    review_idle(model, server_at(&model->keep_alives, 0), true);
  return true;
}

/* For a wait that only the end of a running task can end. */
static bool must_step(Model *model) {
  if (!step(model, NEVER) && !model->failure) model->failure = TOO_LONG;
  return !model->failure;
}

void model_advance(Model *model, Nanos until) {
  if (until == NEVER) model->failure = TOO_LONG;
  until = nanos_max(until, model->now);
  while (step(model, until)) continue;
  if (!model->failure) move_clocks(model, until);
}

void model_run_in_caller(Model *model, ModelTask task) {
  if (model->failure) return;
  model->caller_ran++;
  model->caller_is_busy = true;
  run_on_new_server(model, task, true);
  while (model->caller_is_busy && must_step(model)) continue;
}

void model_wait_for_room(Model *model) {
  while (rules_admit(&model->sizing, load_of(model)) == ADMIT_REJECT && must_step(model)) continue;
}

void model_drain(Model *model) {
  while (model->running.size > 0 && must_step(model)) continue;
}

static void enqueue_in_model(Model *model, ModelTask task, double priority) {
  if (model->idle > 0)
    run_in_model(model, end_idling(model, CONTAINER_OF(model->idle_workers.prev, Server, link)),
                 task);
  else if (model->backlog.size == MOST_QUEUED)
    model->failure = TOO_MANY_QUEUED;
  else if (!backlog_push(&model->backlog, task, priority))
    model->failure = NO_MEMORY;
  if (model->backlog.size > model->largest_queue) model->largest_queue = model->backlog.size;
}

bool model_offer(Model *model, ModelTask task, double priority) {
  if (model->failure) return true;
  Admission admission = rules_admit(&model->sizing, load_of(model));
  if (admission == ADMIT_REJECT) return false;
  if (admission == ADMIT_START)
    start_model_worker(model, task);
  else
    enqueue_in_model(model, task, priority);
  return true;
}

void model_count_rejection(Model *model) {
  model->rejected++;
  tally_rejections(&model->tally, model->now, 1);
}

void model_resize(Model *model, Sizing sizing) {
  Sizing old = model->sizing;
  model->sizing = sizing;
  while (!model->failure && model->workers < sizing.core && model->backlog.size > 0)
    start_model_worker(model, backlog_take(&model->backlog, 0));
  if (sizing.core == old.core && model->workers <= sizing.max &&
      sizing.keep_alive >= old.keep_alive && sizing.core_times_out == old.core_times_out)
    return;
  Link *end = &model->idle_workers;
  for (Link *link = end->next, *next; link != end && !model->failure; link = next) {
    next = link->next;
    review_idle(model, CONTAINER_OF(link, Server, link), false);
  }
}

void model_init(Model *model, Sizing sizing, size_t cores, bool by_priority, Nanos duration) {
  model->sizing = sizing;
  model->cores = cores;
  model->backlog.by_priority = by_priority;
  model->tally.duration = duration;
  list_init(&model->idle_workers);
}

static void free_servers(Heap *heap) {
  for (size_t i = 0; i < heap->size; i++) memory_free(server_at(heap, i));
  heap_free(heap);
}

void model_free(Model *model) {
  free_servers(&model->running);
  free_servers(&model->keep_alives);
  backlog_free(&model->backlog);
  model->failure = "the simulation is over";
}
