#include "worker/failure.h"

#include <stdio.h>
#include <string.h>

#include "state/error.h"
#include "state/handle.h"
#include "values/decode.h"
#include "values/encode.h"
#include "values/modules.h"

/* ---- Traceback ---- */

#define MOST_LEVELS 30
/* Holds a line: two of Lua's short source names, or one and a function's name, which is cut. */
#define LINE_SIZE (TRACEBACK_SIZE / (MOST_LEVELS + 1))

static void describe_frame(const lua_Debug *frame, char text[LINE_SIZE / 2]) {
  if (frame->name)
    snprintf(text, LINE_SIZE / 2, "%.16s '%.80s'", frame->namewhat, frame->name);
  else if (*frame->what == 'L')
    snprintf(text, LINE_SIZE / 2, "function <%.80s:%d>", frame->short_src, frame->linedefined);
  else
    snprintf(text, LINE_SIZE / 2, "%s", *frame->what == 'm' ? "main chunk" : "?");
}

static bool starts_with(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

/* Leaves out the lines of built-in scripts, and of the C functions that those have called. */
static void hide_builtin_frames(char *text) {
  char *end = text;
  for (const char *line = text, *next; *line; line = next) {
    next = line + 1 + strcspn(line + 1, "\n");
    if (starts_with(line, "\n\t" BUILTIN_FOLDER) ||
        (starts_with(line, "\n\t[C]") && starts_with(next, "\n\t" BUILTIN_FOLDER)))
      continue;
    memmove(end, line, (size_t)(next - line));
    end += next - line;
  }
  *end = '\0';
}

static void push_users_traceback(lua_State *L, int level) {
  size_t length;
  luaL_traceback(L, L, NULL, level);
  const char *whole = lua_tolstring(L, -1, &length);
  if (!strstr(whole, BUILTIN_FOLDER)) return;
  char *text = memcpy(lua_newuserdatauv(L, length + 1, 0), whole, length + 1);
  hide_builtin_frames(text);
  lua_pushstring(L, text);
  lua_replace(L, -3);
  lua_pop(L, 1);
}

void traceback_write(lua_State *coroutine, char text[TRACEBACK_SIZE]) {
  lua_Debug frame;
  char *start = text;
  text += snprintf(text, LINE_SIZE, "stack traceback:");
  for (int level = 0; level < MOST_LEVELS && lua_getstack(coroutine, level, &frame); level++) {
    char function[LINE_SIZE / 2];
    lua_getinfo(coroutine, "Sln", &frame);
    describe_frame(&frame, function);
    if (frame.currentline > 0)
      text += snprintf(text, LINE_SIZE, "\n\t%.80s:%d: in %s", frame.short_src, frame.currentline,
                       function);
    else
      text += snprintf(text, LINE_SIZE, "\n\t%.80s: in %s", frame.short_src, function);
  }
  hide_builtin_frames(start);
}

/* ---- Failure ---- */

#define MOST_FIELDS_SHOWN 8

static void set_lenient(const Job *job, bool lenient) {
  if (job->state) job->state->memory.is_lenient = lenient;
}

static int trace(lua_State *L) {
  Job *job = lua_touserdata(L, 1);
  size_t length;
  push_users_traceback(L, (int)lua_tointeger(L, 2));
  const char *text = lua_tolstring(L, -1, &length);
  object_release(job->traceback);
  Account *account = job_charge_for_results(job);
  job->traceback = blob_new(text, length);
  memory_charge_to(account);
  return 0;
}

/*
 * Calls the function with the job, the level, and the value on top if there is one. Never raises: a
 * traceback that cannot be had must not replace the error that it is for.
 */
static void call_leniently(lua_State *L, Job *job, lua_CFunction function, int level) {
  int top = lua_gettop(L);
  if (!lua_checkstack(L, 4)) return;
  set_lenient(job, true);
  lua_pushcfunction(L, function);
  lua_pushlightuserdata(L, job);
  lua_pushinteger(L, level);
  if (top > 0) lua_pushvalue(L, top);
  if (lua_pcall(L, 2 + (top > 0), 0, 0) != LUA_OK) lua_pop(L, 1);
  set_lenient(job, false);
}

/* Each entry of Job.raised takes this many slots of that list. */
enum { RAISED_ERROR = 1, RAISED_TRACEBACK, RAISED_IN_CLEANUP, RAISED_SLOTS = RAISED_IN_CLEANUP };

/* Whether the error only passes on that something has been stopped. */
static bool is_echo(lua_State *L, const Job *job, int error) {
  bool is_stopping = job->run && pool_state(job->run->worker->pool) >= POOL_STOP;
  return error_is(L, job->context, error, "interrupted") ||
         error_is(L, job->context, error, "cancelled") ||
         (is_stopping && error_is(L, job->context, error, "rejected"));
}

/*
 * Whether the list on top has the error among its last entries, as when a handler raises it again.
 */
static bool was_raised_before(lua_State *L, int error) {
  lua_Integer end = (lua_Integer)lua_rawlen(L, -1);
  bool is_known = false;
  for (lua_Integer at = end; at > 0 && at > end - (lua_Integer)2 * RAISED_SLOTS && !is_known;
       at -= RAISED_SLOTS) {
    lua_rawgeti(L, -1, at - RAISED_SLOTS + RAISED_ERROR);
    is_known = lua_rawequal(L, -1, error);
    lua_pop(L, 1);
  }
  return is_known;
}

/* Takes the job, the level at which the traceback begins, and the error. */
static int keep_raised(lua_State *L) {
  enum { ERROR = 3, TRACEBACK, LIST };
  Job *job = lua_touserdata(L, 1);
  if (job->deliveries > 0 && error_is(L, job->context, ERROR, "interrupted")) return 0;
  if (job->deliveries == 0)
    trace(L);
  else
    push_users_traceback(L, (int)lua_tointeger(L, 2));
  if (!job->raised) {
    lua_createtable(L, RAISED_SLOTS, 0);
    job->raised = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, job->raised);
  if (was_raised_before(L, ERROR)) return 0;
  lua_Integer base = (lua_Integer)lua_rawlen(L, LIST) / RAISED_SLOTS * RAISED_SLOTS;
  lua_pushvalue(L, lua_isnil(L, ERROR) ? 1 : ERROR); /* the job stands for nil */
  lua_rawseti(L, LIST, base + RAISED_ERROR);
  lua_pushvalue(L, TRACEBACK);
  lua_rawseti(L, LIST, base + RAISED_TRACEBACK);
  lua_pushboolean(L, job->deliveries > 0);
  lua_rawseti(L, LIST, base + RAISED_IN_CLEANUP);
  return 0;
}

void failure_note_error(lua_State *L, Job *job) { call_leniently(L, job, keep_raised, 1); }

/* Leaves the error as it is, since __close handlers are yet to see it. */
static int keep_traceback(lua_State *L) {
  Job *job = *(Job *volatile *)lua_touserdata(L, lua_upvalueindex(1));
  if (job) call_leniently(L, job, keep_raised, 2);
  return 1;
}

void failure_push_handler(lua_State *L, Job *volatile *job) {
  lua_pushlightuserdata(L, (void *)job);
  lua_pushcclosure(L, keep_traceback, 1);
}

static void push_traceback(lua_State *L, const Job *job) {
  lua_pushstring(L, job->traceback ? job->traceback->bytes : NULL);
}

static Message *encode_fields(lua_State *L, const Job *job, int count) {
  return encode_message(L, job->context, lua_gettop(L) - count + 1, count,
                        &(Roots){.noun = RESULT_ROOTS.noun,
                                 .promised = job->promised,
                                 .is_uncharged = job_gives_results_away(job) && !job->is_hidden});
}

static Message *encode_stop(lua_State *L, const Job *job, Status status) {
  lua_pushstring(L, status_message(status));
  push_traceback(L, job);
  return encode_fields(L, job, 2);
}

static int trace_and_propose(lua_State *L) {
  Job *job = lua_touserdata(L, 1);
  trace(L);
  Message *note = job->task ? encode_stop(L, job, job->stopped_by) : NULL;
  if (note && job->stopped_by == STATUS_CANCELLED)
    task_note_stop(job->task, note);
  else if (note)
    future_propose(&job->task->future, note);
  return 0;
}

void failure_note_interrupt(lua_State *L, Job *job) {
  call_leniently(L, job, trace_and_propose, 1);
}

static void explain_missing_global(lua_State *L) {
  static const char SIGN[] = "a nil value (global '";
  const char *name = strstr(lua_tostring(L, -1), SIGN);
  if (!name) return;
  name += sizeof SIGN - 1;
  lua_pushliteral(L, ": if the script has a global '");
  if (builtin_is_global(lua_pushlstring(L, name, strcspn(name, "'")))) {
    lua_pop(L, 2);
    lua_pushliteral(L, ": the pool's threadFactory.libs may leave out the library that has it");
    lua_concat(L, 2);
    return;
  }
  lua_pushliteral(L,
                  "', it has stayed behind. Workers have their own globals where the task's code "
                  "assigns them, and in a confined pool. Pass the value as an argument, or set "
                  "it in threadFactory.init");
  lua_concat(L, 4);
}

static void explain_missing_field(lua_State *L, const Context *context) {
  const char *text = lua_tostring(L, -1);
  if ((!strstr(text, "a nil value (field '") && !strstr(text, "a nil value (method '")) ||
      !modules_push_missing(L, context))
    return;
  lua_pushliteral(L, ": that may be because ");
  lua_insert(L, -2);
  lua_concat(L, 3);
}

/* Replaces the two texts on top with the one that comes first in the alphabet. */
static void keep_least(lua_State *L) {
  if (lua_isnil(L, -2) || strcmp(lua_tostring(L, -1), lua_tostring(L, -2)) < 0) lua_copy(L, -1, -2);
  lua_pop(L, 1);
}

/* Pushes the least "key = value" among the table's strings and numbers above the text on top. */
static void push_next_field(lua_State *L, int table) {
  const char *last = lua_tostring(L, -1);
  lua_pushnil(L);
  int least = lua_gettop(L);
  for (lua_pushnil(L); lua_next(L, table); lua_settop(L, least + 1)) {
    if (!lua_isstring(L, -2) || !lua_isstring(L, -1)) continue;
    lua_pushvalue(L, least);
    lua_pushvalue(L, least + 1);
    lua_pushliteral(L, " = ");
    lua_pushvalue(L, least + 2);
    lua_concat(L, 3);
    if (strcmp(lua_tostring(L, -1), last) <= 0) continue;
    keep_least(L);
    lua_replace(L, least);
  }
}

/* Adds the fields of a raised table to the text on top. */
static void append_fields(lua_State *L, int table) {
  int text = lua_gettop(L);
  lua_pushliteral(L, "");
  for (int i = 0; i < MOST_FIELDS_SHOWN; i++, lua_replace(L, text + 1)) {
    push_next_field(L, table);
    if (lua_isnil(L, -1)) break;
    lua_pushfstring(L, "%s%s %s", lua_tostring(L, text), i ? "," : ":", lua_tostring(L, -1));
    lua_replace(L, text);
  }
  lua_settop(L, text);
}

/* Without `trusted`, none of the value's own code runs. */
static void push_description(lua_State *L, const Job *job, int error, bool trusted) {
  if (error_is(L, job->context, error, NULL)) {
    if (lua_getfield(L, error, "message") == LUA_TSTRING) return;
    lua_pop(L, 1);
  }
  if (lua_isstring(L, error) ||
      (trusted && luaL_getmetafield(L, error, "__tostring") != LUA_TNIL)) {
    luaL_tolstring(L, error, NULL);
  } else if (!trusted || !lua_istable(L, error) ||
             lua_getfield(L, error, "message") != LUA_TSTRING) {
    lua_pushfstring(L, "the task raised a %s value", luaL_typename(L, error));
    if (lua_istable(L, error)) append_fields(L, error);
  }
  lua_copy(L, -1, error + 1);
  lua_settop(L, error + 1);
  if (job->state) explain_missing_global(L);
  explain_missing_field(L, job->context);
}

static Status classify(lua_State *L, const Job *job) {
  if (job->stopped_by) return job->stopped_by;
  if (job->call_status == LUA_ERRMEM)
    return job->state && job->state->memory.has_refused ? STATUS_MEMORY_LIMIT : STATUS_NO_MEMORY;
  if (error_is(L, job->context, -1, "memoryLimit") && job->has_joined_full_worker)
    return STATUS_MEMORY_LIMIT;
  bool crossing = job->phase == PHASE_CROSSING && error_is(L, job->context, -1, "transfer");
  return crossing ? STATUS_TRANSFER : STATUS_FAILED;
}

/* What is tried, in turn, to report a raised value whose __tostring fails or that cannot cross. */
typedef enum {
  TRY_EVERYTHING,
  TRY_WITHOUT_ITS_CODE,
  TRY_ITS_DESCRIPTION,
  TRY_OUR_DESCRIPTION
} Effort;

static bool runs_its_code(lua_Integer effort) {
  return effort == TRY_EVERYTHING || effort == TRY_ITS_DESCRIPTION;
}

/* forkJoin raises the error of a call as the call raised it. */
static bool is_for_handover(const Job *job) {
  return job->run && task_options(job->task)->is_handover;
}

/* Takes the job, the effort and the error. */
static int describe_failure(lua_State *L) {
  enum { ERROR = 3 };
  Job *job = lua_touserdata(L, 1);
  lua_Integer effort = lua_tointeger(L, 2);
  bool copies = effort < TRY_ITS_DESCRIPTION;
  Status status = job->outcome.status = classify(L, job);
  if (status == STATUS_CANCELLED || status == STATUS_NO_MEMORY) return 0;
  if (status != STATUS_FAILED && status != STATUS_TRANSFER) {
    job->outcome.result = encode_stop(L, job, status);
    return 0;
  }
  push_description(L, job, ERROR, runs_its_code(effort));
  if (status == STATUS_TRANSFER ||
      (copies && !is_for_handover(job) && error_is(L, job->context, ERROR, "failed"))) {
    lua_getfield(L, ERROR, "traceback");
    lua_getfield(L, ERROR, "cause");
    lua_getfield(L, ERROR, "path");
  } else {
    push_traceback(L, job);
    lua_pushvalue(L, copies ? ERROR : ERROR + 1);
    lua_pushnil(L);
  }
  job->outcome.result = encode_fields(L, job, FAILURE_FIELDS);
  return 0;
}

static bool try_describing(lua_State *L, Job *job, Effort effort) {
  lua_pushcfunction(L, describe_failure);
  lua_pushlightuserdata(L, job);
  lua_pushinteger(L, effort);
  lua_pushvalue(L, -4);
  set_lenient(job, !runs_its_code(effort));
  bool described = lua_pcall(L, 3, 0, 0) == LUA_OK;
  set_lenient(job, false);
  if (!described) lua_pop(L, 1);
  return described;
}

/* For the error on top, which does not fit a confined state's limit. */
static Message *encode_excerpt(lua_State *L, const Job *job) {
  char text[320];
  snprintf(text, sizeof text, "%.200s... (the rest of the error does not fit the memoryLimit)",
           lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : luaL_typename(L, -1));
  Account *account = job_charge_for_results(job);
  Message *excerpt = encode_text(text);
  memory_charge_to(account);
  return excerpt;
}

/* Pops an error, and makes it the job's outcome. */
static void describe_outcome(lua_State *L, Job *job, int call_status) {
  message_release(job->outcome.result);
  job->outcome = (Outcome){.status = job->stopped_by ? job->stopped_by : STATUS_NO_MEMORY};
  job->call_status = call_status;
  for (Effort effort = 0; effort <= TRY_OUR_DESCRIPTION && lua_checkstack(L, 4); effort++)
    if (try_describing(L, job, effort)) break;
  /* At Lua's limit of nested C calls, not even those tries can begin. */
  if (job->outcome.status == STATUS_NO_MEMORY && call_status != LUA_ERRMEM &&
      lua_type(L, -1) == LUA_TSTRING)
    job->outcome = (Outcome){.status = STATUS_FAILED, .result = encode_text(lua_tostring(L, -1))};
  if (job->outcome.status == STATUS_FAILED && !job->outcome.result)
    job->outcome.result = encode_excerpt(L, job);
  lua_pop(L, 1);
}

/* ---- Hidden errors ---- */

void failure_hide(Job *job, Status status, Message *result, FailureRole role) {
  HiddenError *error = memory_alloc(sizeof *error);
  if (!error) {
    failure_print(job->context ? job->context->embedding : NULL, "a task",
                  task_options(job->task)->name, status, result);
    message_release(result);
    return;
  }
  HiddenError **end = job->hidden ? &job->last_hidden->next : &job->hidden;
  *error = (HiddenError){NULL, status, role, result};
  *end = job->last_hidden = error;
}

bool failure_take_hidden(Job *job, HiddenError *error) {
  HiddenError *first = job->hidden;
  if (!first) return false;
  *error = *first;
  job->hidden = first->next;
  memory_free(first);
  return true;
}

void failure_attach_hidden(Job *job, Future *future) {
  for (HiddenError error; failure_take_hidden(job, &error); message_release(error.result))
    future_add_failure(future, failure_new(future, error.status, error.result, error.role));
}

/* Pops an error and, above it, its traceback or nil. */
static void hide_error(lua_State *L, Job *job, FailureRole role) {
  Job other = {.context = job->context,
               .state = job->state,
               .task = job->task,
               .phase = PHASE_RUNNING,
               .is_hidden = true};
  size_t length;
  const char *traceback = lua_tolstring(L, -1, &length);
  other.traceback = traceback ? blob_new(traceback, length) : NULL;
  lua_pop(L, 1);
  describe_outcome(L, &other, LUA_ERRRUN);
  object_release(other.traceback);
  failure_hide(job, other.outcome.status, other.outcome.result, role);
}

/* The error on top stays. Describing it leaves out the errors that it has suppressed itself. */
static void hide_suppressed(lua_State *L, Job *job) {
  if (!error_is(L, job->context, -1, NULL)) return;
  lua_pushliteral(L, "suppressed");
  for (lua_Integer i = 1,
                   count = lua_rawget(L, -2) == LUA_TTABLE ? (lua_Integer)lua_rawlen(L, -1) : 0;
       i <= count; i++) {
    lua_rawgeti(L, -1, i);
    lua_pushnil(L);
    hide_error(L, job, AS_HIDDEN);
  }
  lua_pop(L, 1);
}

/* Takes the job, and the error with which the job's call has ended. */
static int hide_raised(lua_State *L) {
  enum { LAST = 2, LIST, ERROR };
  Job *job = lua_touserdata(L, 1);
  job->is_echo = is_echo(L, job, LAST);
  if (!job->raised) return 0;
  lua_rawgeti(L, LUA_REGISTRYINDEX, job->raised);
  lua_Integer end = (lua_Integer)lua_rawlen(L, LIST) - RAISED_SLOTS;
  for (lua_Integer base = 0; base <= end; base += RAISED_SLOTS, lua_settop(L, LIST)) {
    lua_rawgeti(L, LIST, base + RAISED_IN_CLEANUP);
    FailureRole role = lua_toboolean(L, -1) ? AS_CLEANUP : AS_HIDDEN;
    lua_pop(L, 1);
    lua_rawgeti(L, LIST, base + RAISED_ERROR);
    bool is_nil = lua_rawequal(L, ERROR, 1);
    if (is_nil) lua_pushnil(L), lua_replace(L, ERROR);
    bool is_outcome =
        !job->stopped_by && (is_nil ? compat_is_nil_error(L, LAST) : lua_rawequal(L, ERROR, LAST));
    if (!is_outcome && !is_echo(L, job, ERROR)) {
      lua_pushvalue(L, ERROR);
      lua_rawgeti(L, LIST, base + RAISED_TRACEBACK);
      hide_error(L, job, role);
    }
    if (!is_outcome || !is_for_handover(job)) hide_suppressed(L, job);
  }
  return 0;
}

void failure_record(lua_State *L, Job *job, int call_status) {
  if (lua_checkstack(L, 3)) {
    lua_pushcfunction(L, hide_raised);
    lua_pushlightuserdata(L, job);
    lua_pushvalue(L, -3);
    if (lua_pcall(L, 2, 0, 0) != LUA_OK) lua_pop(L, 1);
  }
  failure_forget_errors(L, job);
  describe_outcome(L, job, call_status);
}

/* ---- Showing ---- */

/* A longer text is cut. */
#define LONGEST_REPORT 16384

void failure_print(const Embedding *embedding, const char *place, const Blob *name, Status status,
                   const Message *result) {
  char report[LONGEST_REPORT];
  size_t length, traceback_length;
  const char *text = decode_text(result, &length),
             *traceback = decode_traceback(result, &traceback_length);
  if (!text) length = strlen(text = status_message(status));
  if (!traceback) traceback_length = 0;
  snprintf(report, sizeof report, "error in %s%s%s%s: %.*s%s%.*s", place, name ? ", task '" : "",
           name ? name->bytes : "", name ? "'" : "",
           length < LONGEST_REPORT ? (int)length : LONGEST_REPORT, text,
           traceback ? "\nworker " : "",
           traceback_length < LONGEST_REPORT ? (int)traceback_length : LONGEST_REPORT,
           traceback ? traceback : "");
  embedding_report(embedding, report);
}

/* (context, failure, error) */
static int suppress_failure(lua_State *L) {
  Failure *failure = lua_touserdata(L, 2);
  decode_error(L, lua_touserdata(L, 1), failure->status, failure->result);
  error_suppress(L, 3);
  failure_dismiss(failure);
  return 0;
}

/* Takes over the failure. If it cannot be added to the error at the index, it is reported. */
static void suppress_or_report(lua_State *L, Context *context, int error, Failure *failure) {
  size_t deliveries = context->deliveries;
  int status = LUA_OK;
  if (lua_checkstack(L, 4)) {
    lua_pushcfunction(L, suppress_failure);
    lua_pushlightuserdata(L, context);
    lua_pushlightuserdata(L, failure);
    lua_pushvalue(L, error);
    status = compat_pcall(L, 3, 0, 0);
  }
  failure_report(failure);
  object_release(failure);
  if (status != LUA_OK && context_must_raise(L, context, LUA_ERRRUN, deliveries)) lua_error(L);
  if (status != LUA_OK) lua_pop(L, 1);
}

int failure_read_outcome(lua_State *L, Context *context, Future *future) {
  int count = decode_outcome(L, context, future);
  if (future_status(future) == STATUS_OK) return count;
  job_note_effect(job_in(context)); /* the job is to raise or keep the error */
  Failure *failure;
  for (size_t i = 0; (failure = future_failure(future, i)); i++) {
    if (failure_is_outcome_of(failure, future))
      object_release(failure);
    else
      suppress_or_report(L, context, lua_gettop(L), failure);
  }
  if (status_is_failure(future_status(future))) future_excuse(future);
  return count;
}

void failure_show_beside(lua_State *L, Context *context, int error, Failure *failure) {
  if (failure && error_is(L, context, error, NULL) && !error_is(L, context, error, "interrupted")) {
    suppress_or_report(L, context, lua_absindex(L, error), failure);
    return;
  }
  failure_report(failure);
  object_release(failure);
}
