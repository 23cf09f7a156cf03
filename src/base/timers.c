#include "base/timers.h"

/* Takes two roots, of which either may be NULL. */
static Timer *merge(Timer *a, Timer *b) {
  if (!a || !b) return a ? a : b;
  Timer *parent = b->due < a->due ? b : a;
  Timer *child = parent == a ? b : a;
  child->next = parent->child;
  if (child->next) child->next->previous = child;
  child->previous = parent;
  parent->child = child;
  return parent;
}

/* In pairs from the left, and then the pairs from the right, which keeps the heap shallow. */
static Timer *merge_siblings(Timer *first) {
  Timer *pairs = NULL, *root = NULL;
  while (first) {
    Timer *second = first->next, *rest = second ? second->next : NULL;
    Timer *pair = merge(first, second);
    pair->next = pairs;
    pairs = pair;
    first = rest;
  }
  while (pairs) {
    Timer *rest = pairs->next;
    root = merge(root, pairs);
    pairs = rest;
  }
  return root;
}

static void set_root(Timers *timers, Timer *root) {
  timers->first = root;
  if (!root) return;
  root->previous = root;
  root->next = NULL;
}

void timers_clear(Timers *timers, Timer *timer) {
  Timer *previous = timer->previous;
  if (!previous) return;
  if (previous != timer) {
    *(previous->child == timer ? &previous->child : &previous->next) = timer->next;
    if (timer->next) timer->next->previous = previous;
  }
  set_root(timers, merge(previous == timer ? NULL : timers->first, merge_siblings(timer->child)));
  timer->previous = NULL;
}

void timers_set(Timers *timers, Timer *timer, Nanos due) {
  timers_clear(timers, timer);
  *timer = (Timer){.due = due};
  if (due != NEVER) set_root(timers, merge(timers->first, timer));
}

Timer *timers_pop_due(Timers *timers, Nanos now) {
  Timer *first = timers->first;
  if (!first || first->due > now) return NULL;
  timers_clear(timers, first);
  return first;
}
