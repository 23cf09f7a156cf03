/* An intrusive, circular, doubly linked list. Its owner does the locking. */
#ifndef BASE_LIST_H
#define BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct Link {
  struct Link *next, *prev;
} Link;

/* NOLINTNEXTLINE(bugprone-macro-parentheses): `link` is a name that it declares */
#define LIST_EACH(link, list) for (Link *link = (list)->next; link != (list); link = link->next)

static inline void list_init(Link *list) { list->next = list->prev = list; }
static inline bool list_is_empty(const Link *list) { return list->next == list; }

static inline void list_insert_after(Link *place, Link *link) {
  link->prev = place;
  link->next = place->next;
  place->next->prev = link;
  place->next = link;
}

static inline void list_append(Link *list, Link *link) { list_insert_after(list->prev, link); }

/* Afterwards link->next is NULL, which marks a link that is in no list. */
static inline void list_remove(Link *link) {
  link->prev->next = link->next;
  link->next->prev = link->prev;
  link->next = NULL;
}

/* Moves every link of `from` to the end of `list`. */
static inline void list_splice(Link *list, Link *from) {
  if (list_is_empty(from)) return;
  from->next->prev = list->prev;
  from->prev->next = list;
  list->prev->next = from->next;
  list->prev = from->prev;
  list_init(from);
}

static inline Link *list_pop(Link *list) {
  Link *first = list->next;
  if (first == list) return NULL;
  list->next = first->next;
  list->next->prev = list;
  first->next = NULL;
  return first;
}

/*
 * The first link that `accepts`, or NULL. `*passed` is NULL, or the last link that an earlier call
 * has passed over; so repeated calls take linear time together. list_forget keeps it valid.
 */
static inline Link *list_first_after(Link *list, Link **passed, bool (*accepts)(Link *link)) {
  Link *link = (*passed ? *passed : list)->next;
  while (link != list && !accepts(link)) link = link->next;
  *passed = link->prev;
  return link == list ? NULL : link;
}

/* list_remove, for such a list. */
static inline void list_forget(Link **passed, Link *link) {
  if (*passed == link) *passed = link->prev;
  list_remove(link);
}

#endif
