#include "worker/failure.h"

#include <stdio.h>
#include <string.h>

#include "state/error.h"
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

void traceback_write(lua_State *coroutine, char text[TRACEBACK_SIZE]) {
  lua_Debug frame;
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
}

/* ---- Failure ---- */

#define MOST_FIELDS_SHOWN 8

static void set_lenient(const Job *job, bool lenient) {
  if (job->state) job->state->memory.is_lenient = lenient;
}

static int trace(lua_State *L) {
  Job *job = lua_touserdata(L, 1);
  size_t length;
  luaL_traceback(L, L, NULL, (int)lua_tointeger(L, 2));
  const char *text = lua_tolstring(L, -1, &length);
  object_release(job->traceback);
  job->traceback = blob_new(text, length);
  return 0;
}

/* Never raises: a traceback that cannot be had must not replace the error that it is for. */
static void call_leniently(lua_State *L, Job *job, lua_CFunction function, int level) {
  if (!lua_checkstack(L, 3)) return;
  set_lenient(job, true);
  lua_pushcfunction(L, function);
  lua_pushlightuserdata(L, job);
  lua_pushinteger(L, level);
  if (lua_pcall(L, 2, 0, 0) != LUA_OK) lua_pop(L, 1);
  set_lenient(job, false);
}

/* Leaves the error as it is, since __close handlers are yet to see it. */
static int keep_traceback(lua_State *L) {
  Job *job = *(Job *volatile *)lua_touserdata(L, lua_upvalueindex(1));
  if (job) job->has_raised = true;
  if (job && job->deliveries == 0) call_leniently(L, job, trace, 2);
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
  bool is_charged = job->task ? job->task->flags & TASK_CHARGED : !job->state; /* or a promise's */
  return encode_message(L, job->context, lua_gettop(L) - count + 1, count,
                        is_charged ? &CHARGED_RESULT_ROOTS : &RESULT_ROOTS);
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
  lua_pushlstring(L, name, strcspn(name, "'"));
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

/* Adds the fields of a raised table to the text on top, since nobody will see that table. */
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
static void push_description(lua_State *L, const Job *job, int error, bool trusted, bool copies) {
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
    if (!copies && lua_istable(L, error)) append_fields(L, error);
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
  push_description(L, job, ERROR, runs_its_code(effort), copies);
  if (status == STATUS_TRANSFER || (copies && error_is(L, job->context, ERROR, "failed"))) {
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

void failure_record(lua_State *L, Job *job, int call_status) {
  message_release(job->outcome.result);
  job->outcome = (Outcome){.status = job->stopped_by ? job->stopped_by : STATUS_NO_MEMORY};
  job->call_status = call_status;
  for (Effort effort = 0; effort <= TRY_OUR_DESCRIPTION && lua_checkstack(L, 4); effort++)
    if (try_describing(L, job, effort)) break;
  /* At Lua's limit of nested C calls, not even those tries can begin. */
  if (job->outcome.status == STATUS_NO_MEMORY && call_status != LUA_ERRMEM &&
      lua_type(L, -1) == LUA_TSTRING)
    job->outcome = (Outcome){.status = STATUS_FAILED, .result = encode_text(lua_tostring(L, -1))};
  lua_pop(L, 1);
}
