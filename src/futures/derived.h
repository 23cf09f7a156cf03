/*
 * A derived future follows from its inputs by a rule, and holds no thread. It lets go of its inputs
 * when it is done, and also when nothing refers to it any more: its inputs do not keep it alive.
 * Any thread. Each function returns NULL when out of memory.
 */
#ifndef FUTURES_DERIVED_H
#define FUTURES_DERIVED_H

#include "futures/future.h"

/* These four have the home and the scope of `like`, which is one of the inputs, or NULL. */

/* The outcome of the first input to finish. */
INTERNAL Future *derive_any(const FutureList *inputs, Future *like);

/* The same, and the failures of the other inputs are not reported. */
INTERNAL Future *derive_race(const FutureList *inputs, Future *like);

/* `result` once all inputs have succeeded; or the outcome of the first that does not succeed. */
INTERNAL Future *derive_all(const FutureList *inputs, Future *like, const Draft *result);

/* Waits for all inputs. It then has `result`, or the outcome of the first failure in the list. */
INTERNAL Future *derive_settled(const FutureList *inputs, Future *like, const Draft *result);

/*
 * The outcome of `future`; or, if `timer` succeeds first, STATUS_TIME_LIMIT, and `future` is then
 * cancelled and stopped. Because of that effect it stays alive until it is done. It cancels the
 * timer when it ends.
 */
INTERNAL Future *derive_timeout(Future *future, Future *timer);

/*
 * The outcome of the one future in the result of `step`, or that of `step` if `step` fails.
 * Cancelling it cancels `step`; and with an interrupt, also the future in the result.
 */
INTERNAL Future *derive_composed(Future *step);

/*
 * For a `step` that starts once `observed` is done: the outcome of `observed`, unless only `step`
 * has failed. Cancelling it cancels `step`.
 */
INTERNAL Future *derive_observed(Future *step, Future *observed);

#endif
