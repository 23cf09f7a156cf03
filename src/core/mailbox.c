#include "core/mailbox.h"

#include "core/submit.h"
#include "platform/beacon.h"

struct Mailbox {
  Object object;
  StopRule rule; /* immutable once it watches */
  atomic_bool has_stopped;
  atomic_bool has_mail; /* written under the lock */
  atomic_int waking;    /* calls of `wake` that are under way */
  Mutex lock;           /* guards the rest */
  Link watching, arrived;
  size_t watching_count;
  Pool *pool;      /* retained: the one that every watched future needs, unless `is_foreign` */
  bool is_foreign; /* they need several */
  Future *gate;
  bool has_beacon;
  Beacon beacon;
  void (*wake)(void *);
  void *wake_argument;
};

/* While it listens it holds its mailbox and its future. */
struct Letter {
  Listener listener;
  Link link;
  Mailbox *mailbox;
  Future *future;
  int64_t tag;      /* guarded by the mailbox's lock */
  bool has_arrived; /* likewise */
};

static Letter *letter_of(Link *link) { return link ? CONTAINER_OF(link, Letter, link) : NULL; }

static void mailbox_clear(Object *object) {
  Mailbox *mailbox = (Mailbox *)object;
  for (Link *link; (link = list_pop(&mailbox->arrived));) memory_free(letter_of(link));
  if (mailbox->has_beacon) beacon_close(&mailbox->beacon);
  object_release(mailbox->gate);
  object_release(mailbox->pool);
}

static const ObjectType MAILBOX = {KIND_MAILBOX, false, mailbox_clear};

Mailbox *mailbox_new(void) {
  Mailbox *mailbox = object_new(&MAILBOX, sizeof *mailbox);
  if (!mailbox) return NULL;
  list_init(&mailbox->watching);
  list_init(&mailbox->arrived);
  return mailbox;
}

void mailbox_set_rule(Mailbox *mailbox, StopRule rule) { mailbox->rule = rule; }

static void set_has_mail(Mailbox *mailbox, bool has_mail) {
  if (mailbox->has_mail == has_mail) return;
  mailbox->has_mail = has_mail;
  if (mailbox->has_beacon) (has_mail ? beacon_light : beacon_darken)(&mailbox->beacon);
}

/* With the lock held, which it releases. Returns the gate, if one is to be opened. */
static Future *deliver(Mailbox *mailbox, Letter *letter) {
  void (*wake)(void *) = mailbox->has_mail ? NULL : mailbox->wake;
  void *argument = mailbox->wake_argument;
  Future *gate = mailbox->gate;
  mailbox->gate = NULL;
  list_append(&mailbox->arrived, &letter->link);
  letter->has_arrived = true;
  set_has_mail(mailbox, true);
  if (wake) mailbox->waking++;
  mutex_unlock(&mailbox->lock);
  if (wake) {
    wake(argument);
    mailbox->waking--;
  }
  return gate;
}

/* The newest go first, so that a worker which is freed does not start one of the others. */
ptrdiff_t mailbox_cancel_all(Mailbox *mailbox, bool interrupt) {
  TaskList *members = mailbox_members(mailbox);
  if (!members) return -1;
  ptrdiff_t cancelled = 0;
  for (size_t i = members->count; i-- > 0;)
    cancelled += future_cancel(members->tasks[i], interrupt);
  object_release(members);
  return cancelled;
}

static bool stops_the_rest(const Mailbox *mailbox, const Future *done) {
  return mailbox->rule == (future_status(done) == STATUS_OK ? STOP_AT_SUCCESS : STOP_AT_FAILURE);
}

static Future *on_done(Listener *listener, Future *future) {
  Letter *letter = (Letter *)listener;
  Mailbox *mailbox = letter->mailbox;
  Future *gate = NULL;
  mutex_lock(&mailbox->lock);
  list_remove(&letter->link);
  mailbox->watching_count--;
  if (letter->tag == TAG_NONE) {
    mutex_unlock(&mailbox->lock);
    memory_free(letter);
  } else {
    gate = deliver(mailbox, letter);
  }
  if (gate) future_decide(gate, STATUS_OK, true);
  if (stops_the_rest(mailbox, future) && !atomic_exchange(&mailbox->has_stopped, true))
    mailbox_cancel_all(mailbox, true);
  object_release(future);
  object_release(mailbox);
  return gate;
}

/* With the lock held. The gate inherits this, so that a deadlock behind it is still noticed. */
static void note_pool(Mailbox *mailbox, Future *future) {
  if (!mailbox->pool) mailbox->pool = future_pool(future);
  mailbox->is_foreign |= !future_is_local_to(future, mailbox->pool);
}

Letter *mailbox_watch(Mailbox *mailbox, Future *future, int64_t tag) {
  Letter *letter = memory_alloc(sizeof *letter);
  if (!letter) return NULL;
  *letter = (Letter){.listener = {.notify = on_done},
                     .mailbox = object_retain(mailbox),
                     .future = object_retain(future),
                     .tag = tag};
  mutex_lock(&mailbox->lock);
  list_append(&mailbox->watching, &letter->link);
  mailbox->watching_count++;
  if (tag != TAG_NONE) note_pool(mailbox, future);
  mutex_unlock(&mailbox->lock);
  Future *gate =
      future_listen(future, &letter->listener) ? NULL : on_done(&letter->listener, future);
  if (gate) future_publish(gate);
  object_release(gate);
  return letter;
}

/* With the lock held. False if the letter's future is done, and on_done has it. */
static bool stop_watching(Mailbox *mailbox, Letter *letter) {
  if (!future_unlisten(letter->future, &letter->listener)) return false;
  list_remove(&letter->link);
  mailbox->watching_count--;
  return true;
}

/* After stop_watching, with no lock held. */
static void discard(Letter *letter) {
  object_release(letter->future);
  object_release(letter->mailbox);
  memory_free(letter);
}

void mailbox_withdraw(Mailbox *mailbox, Letter *letter) {
  mutex_lock(&mailbox->lock);
  bool has_arrived = letter->has_arrived;
  bool was_watching = !has_arrived && stop_watching(mailbox, letter);
  letter->tag = TAG_NONE; /* so that on_done, if it is under way, frees the letter */
  if (has_arrived) list_remove(&letter->link);
  set_has_mail(mailbox, !list_is_empty(&mailbox->arrived));
  mutex_unlock(&mailbox->lock);
  if (has_arrived) memory_free(letter);
  if (was_watching) discard(letter);
}

int64_t mailbox_take(Mailbox *mailbox) {
  if (!mailbox->has_mail) return TAG_NONE;
  mutex_lock(&mailbox->lock);
  Letter *letter = letter_of(list_pop(&mailbox->arrived));
  set_has_mail(mailbox, !list_is_empty(&mailbox->arrived));
  mutex_unlock(&mailbox->lock);
  int64_t tag = letter ? letter->tag : TAG_NONE;
  memory_free(letter);
  return tag;
}

Future *mailbox_gate(Mailbox *mailbox) {
  mutex_lock(&mailbox->lock);
  Future *gate = object_retain(mailbox->gate);
  if (!gate) {
    bool local = mailbox->watching_count > 0 && !mailbox->is_foreign;
    gate = future_new(mailbox->pool, NULL, NULL, local ? 0 : TASK_FOREIGN);
    if (gate && mailbox->has_mail)
      future_decide(gate, STATUS_OK, true);
    else
      mailbox->gate = object_retain(gate);
  }
  mutex_unlock(&mailbox->lock);
  return gate;
}

TaskList *mailbox_members(Mailbox *mailbox) {
  mutex_lock(&mailbox->lock);
  TaskList *list = task_list_new(mailbox->watching_count);
  if (list) {
    LIST_EACH(link, &mailbox->watching) {
      list->tasks[list->count++] = object_retain(letter_of(link)->future);
    }
  }
  mutex_unlock(&mailbox->lock);
  return list;
}

int mailbox_descriptor(Mailbox *mailbox) {
  mutex_lock(&mailbox->lock);
  int error = mailbox->has_beacon ? 0 : beacon_open(&mailbox->beacon);
  if (!error && !mailbox->has_beacon && mailbox->has_mail) beacon_light(&mailbox->beacon);
  mailbox->has_beacon = !error;
  int descriptor = error ? -error : mailbox->beacon.read_end;
  mutex_unlock(&mailbox->lock);
  return descriptor;
}

void mailbox_on_arrival(Mailbox *mailbox, void (*wake)(void *), void *argument) {
  mutex_lock(&mailbox->lock);
  mailbox->wake = wake;
  mailbox->wake_argument = argument;
  mutex_unlock(&mailbox->lock);
}

void mailbox_close(Mailbox *mailbox) {
  if (object_is_stale(mailbox)) return;
  Link withdrawn;
  list_init(&withdrawn);
  mutex_lock(&mailbox->lock);
  mailbox->wake = NULL;
  for (Link *link = mailbox->watching.next, *next; link != &mailbox->watching; link = next) {
    next = link->next;
    if (stop_watching(mailbox, letter_of(link))) list_append(&withdrawn, link);
  }
  mutex_unlock(&mailbox->lock);
  for (unsigned attempt = 0; mailbox->waking > 0; attempt++) spin_backoff(attempt);
  for (Letter *letter; (letter = letter_of(list_pop(&withdrawn)));) discard(letter);
}
