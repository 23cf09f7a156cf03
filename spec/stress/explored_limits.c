/* The limits that some of the explorer's tasks have, and what those limits promise. */
#include "explored.h"

static Limits *like(const Limits *other, bool has_key) {
  Limits *limits = limits_new(other);
  if (has_key) limits_set_key(limits, blob_new("key", 3));
  return limits;
}

void explored_make_limits(void) {
  Limits **limits = scenario.limits;
  limits[LIMITS_KEY] = like(NULL, true);
  limits[LIMITS_CONCURRENT] = like(NULL, false);
  limits_add_limiter(limits[LIMITS_CONCURRENT], MOST_CONCURRENT, 0);
  limits[LIMITS_RATE] = like(limits[LIMITS_CONCURRENT], false);
  limits_add_limiter(limits[LIMITS_RATE], 1, RATE_INTERVAL);
  limits[LIMITS_KEY_AND_RETRY] = like(limits[LIMITS_CONCURRENT], true);
  limits[LIMITS_KEY_AND_RETRY]->retry.attempts = ATTEMPTS;
}

/* A task that runs has a future, although its submitter may not have recorded that yet. */
void explored_check_limits(const Entry *entry) {
  const Entry *holder = scenario.key_holder;
  if (entry->limits->key && holder && holder != entry &&
      (holder->is_running ||
       (holder->body != BODY_PERIODIC && holder->future && !future_is_done(holder->future))))
    fail("a task ran while another had its key");
  if (entry->limits->key) scenario.key_holder = entry;
  if (entry->limits->limiter && ++scenario.concurrent > MOST_CONCURRENT)
    fail("too many tasks ran at once");
  if (entry->limits == scenario.limits[LIMITS_RATE] &&
      clock_now() < RATE_INTERVAL * scenario.rated_starts++)
    fail("tasks started faster than their rate");
}
