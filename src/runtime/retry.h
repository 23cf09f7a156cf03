/* Deciding whether a task that has failed is tried again, and when. */
#ifndef RUNTIME_RETRY_H
#define RUNTIME_RETRY_H

#include "runtime/job.h"

/* For a job that has ended, of a task for which task_may_retry holds. Changes the job's outcome. */
INTERNAL void retry_consider(Job *job);

#endif
