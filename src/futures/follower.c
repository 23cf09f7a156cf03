#include "futures/follower.h"

typedef struct {
  Future future;
  struct Scope *scope; /* immutable, and retained; may be NULL */
  Listener listener;   /* listens to `followed`, and meanwhile holds a reference to the follower */
  /* Guarded by the future's lock, and retained. NULL once the follower is done. */
  Future *followed, *then;
  bool is_past_step;
} Follower;

static void follower_clear(Object *object) {
  Follower *follower = (Follower *)object;
  ASSERT(!follower->followed && !follower->then);
  object_release(follower->scope);
  future_clear(object);
}

static FutureList *list_followed(Future *future, bool *needs_all) {
  FutureList *list = future_list_new(1);
  unsigned state = future_lock(future);
  Future *followed = list ? object_retain(((Follower *)future)->followed) : NULL;
  future_unlock(future, state);
  *needs_all = true;
  if (followed) list->items[list->count++] = followed;
  if (!followed) object_release(list);
  return followed ? list : NULL;
}

/* Sets `*next` to the future that is to be cancelled too, retained, or to NULL. */
static bool cancel_alone(Future *future, bool interrupt, Future **next) {
  const Follower *follower = (Follower *)future;
  unsigned state = future_lock(future);
  bool is_pending = status_in(state) == STATUS_PENDING;
  bool goes_on = is_pending && (!follower->is_past_step || (interrupt && !follower->then));
  *next = goes_on ? object_retain(follower->followed) : NULL;
  future_unlock(future, is_pending ? with_status(state, STATUS_CANCELLED) : state);
  return is_pending;
}

/* In a loop, since followers may follow one another to any depth. */
static bool cancel_follower(Future *future, bool interrupt) {
  Future *next;
  if (!cancel_alone(future, interrupt, &next)) return false;
  for (Future *inner; next && future_type(next) == future_type(future); object_release(inner)) {
    inner = next;
    if (cancel_alone(inner, interrupt, &next)) future_publish(inner);
  }
  if (next) future_cancel(next, interrupt);
  object_release(next);
  future_publish(future);
  return true;
}

static void stop_following(Future *future) {
  Follower *follower = (Follower *)future;
  unsigned state = future_lock(future);
  Future *followed = follower->followed, *then = follower->then;
  follower->followed = follower->then = NULL;
  future_unlock(future, state);
  if (followed && future_unlisten(followed, &follower->listener)) object_release(follower);
  object_release(followed);
  object_release(then);
}

static struct Scope *scope_of_follower(const Future *future) {
  return ((const Follower *)future)->scope;
}

static const FutureType FOLLOWER = {{KIND_FUTURE, false, .clear = follower_clear},
                                    cancel_follower,
                                    stop_following,
                                    list_followed,
                                    .scope = scope_of_follower};

/* With the follower's lock held: the future whose outcome comes after that of the step. */
static Future *after_step(const Follower *follower, Future *step) {
  bool has_succeeded = future_status(step) == STATUS_OK;
  Future *then = follower->then;
  if (!then) return has_succeeded ? (Future *)future_result(step)->objects[0] : step;
  bool has_then_failed = future_is_done(then) && future_status(then) != STATUS_OK;
  return has_succeeded || has_then_failed ? then : step;
}

/*
 * The listener moves on with no lock held, since two futures' locks do not nest. If the follower
 * has ended meanwhile, stop_following has found the listener in no list, and this takes it out.
 */
static Future *on_followed_done(Listener *listener, Future *done) {
  Follower *follower = CONTAINER_OF(listener, Follower, listener);
  Future *self = &follower->future, *step = NULL, *next = object_retain(done);
  unsigned state = future_lock(self);
  if (follower->followed && !follower->is_past_step) {
    step = follower->followed;
    follower->followed = NULL;
    follower->is_past_step = true;
    next = object_retain(after_step(follower, done));
  }
  future_unlock(self, state);
  Future *decided = NULL;
  object_retain(self);
  if (future_listen(next, listener)) {
    state = future_lock(self);
    if (!status_is_done(status_in(state))) follower->followed = object_retain(next);
    future_unlock(self, state);
    if (status_is_done(status_in(state)) && future_unlisten(next, listener)) object_release(self);
  } else if (future_decide_like(self, next)) {
    decided = self;
  } else {
    object_release(self);
  }
  if (step) object_release_many(step, 2);
  object_release(next);
  object_release(self);
  return decided;
}

Future *follower_new(Future *step, Future *then) {
  Follower *follower = future_new(&FOLLOWER, sizeof *follower, step);
  if (!follower) return NULL;
  if (!then || !future_is_local_to(then, follower->future.home))
    follower->future.state |= STATE_FOREIGN;
  follower->scope = object_retain(future_scope(step));
  follower->followed = object_retain(step);
  follower->then = object_retain(then);
  follower->listener.notify = on_followed_done;
  future_listen_or_notify(step, &((Follower *)object_retain(follower))->listener);
  return &follower->future;
}
