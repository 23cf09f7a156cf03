#include "lab/traffic.h"

#include "base/map.h"
#include "lab/fields.h"
#include "platform/memory.h"

#include <math.h>

#define TASKS_IN_BLOCK 256
#define LONGEST_PAUSE 1e6

typedef struct TaskBlock {
  struct TaskBlock *older;
  ModelTask tasks[TASKS_IN_BLOCK];
} TaskBlock;

/* From the table on top. */
static Client read_client(lua_State *L) {
  double timeout = field_number(L, -1, "timeout");
  return (Client){timeout > 0 ? nanos_from_seconds(timeout) : NEVER,
                  (int)field_number(L, -1, "attempts"),
                  field_number(L, -1, "delay"),
                  field_number(L, -1, "factor"),
                  field_number(L, -1, "jitter"),
                  field_is_set(L, -1, "cancel")};
}

void traffic_init(Traffic *traffic, lua_State *L, int plan, Tally *tally) {
  workload_init(&traffic->workload, L, plan);
  traffic->tally = tally;
  list_init(&traffic->spares);
  lua_getfield(L, plan, "seed");
  traffic->seed = (uint64_t)lua_tointeger(L, -1);
  traffic->names_classes = field_is_set(L, plan, "namesClasses");
  lua_getfield(L, plan, "classes");
  traffic->class_count = (int)lua_rawlen(L, -1);
  traffic->classes = memory_zeroed((size_t)traffic->class_count * sizeof(DemandClass));
  traffic->drawn = memory_alloc(sizeof(Demand));
  if (!traffic->classes || !traffic->drawn) raise_no_memory(L);
  for (int i = 0; i < traffic->class_count; i++, lua_pop(L, 2)) {
    lua_rawgeti(L, -1, i + 1);
    lua_getfield(L, -1, "client");
    traffic->classes[i].client = read_client(L);
  }
  lua_pop(L, 2);
}

void traffic_free(Traffic *traffic) {
  for (TaskBlock *block; (block = traffic->blocks); memory_free(block))
    traffic->blocks = block->older;
  heap_free(&traffic->agenda);
  memory_free(traffic->classes);
  memory_free(traffic->drawn);
  traffic->classes = NULL;
  traffic->drawn = NULL;
}

bool traffic_draw_all(Traffic *traffic, lua_State *L, int plan, size_t most) {
  for (size_t room = 1;
       workload_next(&traffic->workload, L, plan, &traffic->drawn[traffic->drawn_count]);) {
    if (++traffic->drawn_count > most) return false;
    if (traffic->drawn_count < room) continue;
    Demand *larger = memory_resize(traffic->drawn, (room *= 2) * sizeof(Demand));
    if (!larger) raise_no_memory(L);
    traffic->drawn = larger;
  }
  return traffic->has_drawn_all = true;
}

static Nanos next_demand_due(const Traffic *traffic) {
  bool has_one = traffic->taken_count < traffic->drawn_count;
  return has_one ? traffic->drawn[traffic->taken_count].arrival : NEVER;
}

static Nanos agenda_due(const Traffic *traffic) {
  return traffic->agenda.size ? traffic->agenda.entries[0].key : NEVER;
}

Nanos traffic_due(Traffic *traffic, lua_State *L, int plan) {
  if (traffic->taken_count == traffic->drawn_count && !traffic->has_drawn_all) {
    traffic->has_drawn_all = !workload_next(&traffic->workload, L, plan, traffic->drawn);
    traffic->drawn_count = !traffic->has_drawn_all;
    traffic->taken_count = 0;
  }
  return nanos_min(agenda_due(traffic), next_demand_due(traffic));
}

static DemandClass *class_of_task(const Traffic *traffic, const ModelTask *task) {
  return &traffic->classes[task->demand.marks.class_index];
}

static ModelTask *new_attempt(Traffic *traffic, lua_State *L, const Demand *demand, int attempt) {
  if (list_is_empty(&traffic->spares)) {
    TaskBlock *block = memory_alloc(sizeof *block);
    if (!block) raise_no_memory(L);
    block->older = traffic->blocks;
    traffic->blocks = block;
    for (int i = 0; i < TASKS_IN_BLOCK; i++) list_append(&traffic->spares, &block->tasks[i].link);
  }
  ModelTask *task = model_task_at(list_pop(&traffic->spares));
  task->demand = *demand;
  task->attempt = (uint16_t)attempt;
  task->stage = STAGE_OUTSIDE;
  task->hold = NULL;
  task->is_sent = task->is_awaited = false;
  return task;
}

static void free_if_over(Traffic *traffic, ModelTask *task) {
  if (task->stage == STAGE_ENDED && !task->is_awaited)
    list_insert_after(&traffic->spares, &task->link);
}

/* A demand has one entry at a time, so its number settles ties. */
static void put_on_agenda(Traffic *traffic, lua_State *L, ModelTask *task, Nanos due) {
  if (!heap_push(&traffic->agenda,
                 (HeapEntry){due, (uint64_t)task->demand.number, &task->agenda_index}))
    raise_no_memory(L);
}

static void stop_awaiting(Traffic *traffic, ModelTask *task) {
  task->is_awaited = false;
  if (task->deadline != NEVER) heap_remove(&traffic->agenda, task->agenda_index);
}

/* The jitter depends on nothing that a pool could change. */
static Nanos pause_after(const Traffic *traffic, const ModelTask *task) {
  const Client *client = &class_of_task(traffic, task)->client;
  uint64_t bits =
      digest_mix(digest_mix(traffic->seed, (uint64_t)task->demand.number), task->attempt);
  double pause = client->delay > 0 ? client->delay * pow(client->factor, task->attempt - 1) : 0;
  double spread = (double)(bits >> 11) * 0x1p-52 - 1;
  return nanos_from_seconds(fmin(pause, LONGEST_PAUSE) * (1 + client->jitter * spread));
}

/* The task has been of no use to its client, who knows that at `when`. */
static void retry_or_count(Traffic *traffic, lua_State *L, ModelTask *task, Nanos when,
                           CountKind loss) {
  DemandClass *own = class_of_task(traffic, task);
  stop_awaiting(traffic, task);
  if (task->attempt == own->client.attempts)
    own->counts[loss]++;
  else
    put_on_agenda(traffic, L, new_attempt(traffic, L, &task->demand, task->attempt + 1),
                  nanos_add(when, pause_after(traffic, task)));
}

static ModelTask *take_demand(Traffic *traffic, lua_State *L) {
  ModelTask *task = new_attempt(traffic, L, &traffic->drawn[traffic->taken_count++], 1);
  class_of_task(traffic, task)->counts[COUNT_SUBMITTED]++;
  class_of_task(traffic, task)->total_service += nanos_to_seconds(task->demand.service);
  return task;
}

TrafficStep traffic_step(Traffic *traffic, lua_State *L, Nanos now, ModelTask **chosen) {
  Nanos due = nanos_min(agenda_due(traffic), next_demand_due(traffic));
  if (due > now) return TRAFFIC_NOTHING;
  bool is_on_agenda = due == agenda_due(traffic);
  ModelTask *task = *chosen =
      is_on_agenda ? CONTAINER_OF(traffic->agenda.entries[0].item, ModelTask, agenda_index)
                   : take_demand(traffic, L);
  DemandClass *own = class_of_task(traffic, task);
  if (task->is_sent) {
    retry_or_count(traffic, L, task, due, COUNT_TIMED_OUT);
    free_if_over(traffic, task);
    return task->stage != STAGE_ENDED && own->client.cancels ? TRAFFIC_WITHDRAW : TRAFFIC_NOTHING;
  }
  if (is_on_agenda) heap_remove(&traffic->agenda, 0);
  task->is_sent = task->is_awaited = true;
  task->deadline = nanos_add(due, own->client.timeout);
  if (task->deadline != NEVER) put_on_agenda(traffic, L, task, task->deadline);
  own->counts[COUNT_ATTEMPTS]++;
  tally_submission(traffic->tally, now, now - due);
  return TRAFFIC_SEND;
}

void traffic_note_run(Traffic *traffic, ModelTask *task, Nanos start, Nanos end,
                      bool is_in_caller) {
  DemandClass *own = class_of_task(traffic, task);
  bool is_in_time = task->is_awaited && end <= task->deadline;
  own->counts[is_in_time ? COUNT_COMPLETED : COUNT_WASTED]++;
  own->counts[COUNT_CALLER_RAN] += is_in_caller;
  own->counts[COUNT_REFUSED] += is_in_caller && is_in_time;
  if (is_in_time) {
    Nanos wait = nanos_max(start - task->demand.arrival, 0), latency = end - task->demand.arrival;
    stop_awaiting(traffic, task);
    histogram_record(&traffic->tally->wait, wait);
    histogram_record(&traffic->tally->latency, latency);
    if (traffic->names_classes) histogram_record(&own->wait, wait);
    if (traffic->names_classes) histogram_record(&own->latency, latency);
  }
  task->stage = STAGE_ENDED;
  free_if_over(traffic, task);
}

void traffic_note_drop(Traffic *traffic, lua_State *L, ModelTask *task, Nanos now,
                       bool has_failed) {
  if (task->is_awaited && now <= task->deadline)
    retry_or_count(traffic, L, task, now, has_failed ? COUNT_FAILED : COUNT_REFUSED);
  task->stage = STAGE_ENDED;
  free_if_over(traffic, task);
}

/* In the table on top, as the sums over those classes. */
static void set_counts(const Traffic *traffic, lua_State *L, const DemandClass *first, int count) {
  static const char *const COUNT_NAMES[COUNT_KINDS] = {
      "submitted", "completed", "refused", "timedOut", "failed", "attempts", "wasted", "callerRan"};
  double total_service = 0;
  for (int i = 0; i < count; i++) total_service += first[i].total_service;
  field_set_number(L, "offeredLoad", total_service / traffic->workload.duration);
  for (int kind = 0; kind < COUNT_KINDS; kind++) {
    int64_t sum = 0;
    for (int i = 0; i < count; i++) sum += first[i].counts[kind];
    field_set_integer(L, COUNT_NAMES[kind], sum);
  }
}

void traffic_push_result(const Traffic *traffic, lua_State *L) {
  tally_push(traffic->tally, L);
  set_counts(traffic, L, traffic->classes, traffic->class_count);
  if (!traffic->names_classes) return;
  lua_newtable(L);
  for (int i = 0; i < traffic->class_count; i++) {
    const DemandClass *own = &traffic->classes[i];
    lua_newtable(L);
    set_counts(traffic, L, own, 1);
    tally_set_times(L, &own->wait, &own->latency);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, "classes");
}
