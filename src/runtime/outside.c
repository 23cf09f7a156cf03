#include "runtime/outside.h"

#include "runtime/blueprint.h"
#include "transfer/decode.h"

#include <stdio.h>
#include <string.h>

#define LONGEST_REPORT 4096

void outside_run_begin(Task *task, ScopeRun *in_scope) {
  const TaskOptions *options = task_options(task);
  if (options->scope) scope_enter_run(options->scope, in_scope, &task->future);
  blueprint_announce(task_pool(task), EXECUTORS_TASK_BEGIN, options->name, task);
}

void outside_run_end(Task *task, ScopeRun *in_scope) {
  blueprint_announce(task_pool(task), EXECUTORS_TASK_END, task_options(task)->name, task);
  if (task_options(task)->scope) scope_leave_run(in_scope);
}

Outcome outside_run_native(Task *task) {
  ScopeRun in_scope;
  outside_run_begin(task, &in_scope);
  Outcome outcome = native_run(task);
  native_release_argument(task);
  outside_run_end(task, &in_scope);
  return outcome;
}

void outside_report(const Task *task, const char *thread, Status status, const Message *result) {
  char report[LONGEST_REPORT];
  size_t length;
  const Blob *name = task_options(task)->name;
  const char *text = decode_text(result, &length);
  if (!text) length = strlen(text = status_message(status));
  snprintf(report, sizeof report, "error in %s%s%s%s: %.*s", thread, name ? ", task '" : "",
           name ? name->bytes : "", name ? "'" : "",
           length < LONGEST_REPORT ? (int)length : LONGEST_REPORT, text);
  embedding_report(blueprint_of(task_pool(task))->embedding, report);
}
