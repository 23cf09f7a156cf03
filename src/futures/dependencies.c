#include "futures/dependencies.h"

#define FIRST_CAPACITY 16
#define NO_NODE SIZE_MAX

/* In rising order: a future is as bad as the worst of the dependencies that it needs. */
typedef enum { CAN_FINISH, IN_ANOTHER_CIRCLE, NEEDS_WAITER } Prospect;

struct DependencyNode {
  Future *future;           /* retained, so that its address stays its own */
  FutureList *dependencies; /* while the node is on the search's path; else NULL */
  size_t next, parent;      /* the next dependency to visit, and the node before it on the path */
  bool needs_all;
  bool can_finish; /* any dependency would do, and one of them can finish */
  Prospect prospect;
  size_t round; /* a prospect other than CAN_FINISH holds only in the round that found it */
};

static DependencyNode *add_node(DependencySearch *search, Future *future) {
  if (!search->nodes || search->count == search->capacity) {
    size_t capacity = search->capacity ? 2 * search->capacity : FIRST_CAPACITY;
    DependencyNode *nodes = memory_resize(search->nodes, capacity * sizeof *nodes);
    if (!nodes) return NULL;
    search->nodes = nodes;
    search->capacity = capacity;
  }
  if (!map_add(&search->numbers, (uintptr_t)future, search->count + 1)) return NULL;
  object_retain_many(future, 1);
  search->nodes[search->count] = (DependencyNode){.future = future};
  return &search->nodes[search->count++];
}

typedef struct {
  DependencySearch *search;
  const Future *waiter;
  size_t top; /* the last node of the path */
  Prospect found;
  bool has_ended;
} DependencyWalk;

/* Gives the node at the end of the path what one of its dependencies has turned out to be. */
static void report_prospect(DependencyWalk *walk, Prospect prospect) {
  walk->found = prospect;
  if (walk->top == NO_NODE) return;
  DependencyNode *node = &walk->search->nodes[walk->top];
  if (prospect > node->prospect) node->prospect = prospect;
  node->can_finish |= !node->needs_all && prospect == CAN_FINISH;
}

static void enter_node(DependencyWalk *walk, DependencyNode *node) {
  DependencySearch *search = walk->search;
  Future *future = node->future;
  const FutureType *type = future_type(future);
  *node = (DependencyNode){.future = future, .parent = walk->top};
  if (type->dependencies) node->dependencies = type->dependencies(future, &node->needs_all);
  if (node->dependencies) {
    walk->top = (size_t)(node - search->nodes);
    return;
  }
  walk->has_ended = search->accepts && search->accepts(future, search->argument);
  report_prospect(walk, CAN_FINISH);
}

static void visit(DependencyWalk *walk, Future *future) {
  DependencySearch *search = walk->search;
  uint64_t number = map_get(&search->numbers, (uintptr_t)future);
  DependencyNode *node = number ? &search->nodes[number - 1] : NULL;
  if (future_is_done(future))
    report_prospect(walk, CAN_FINISH);
  else if (future == walk->waiter ||
           (search->needs_waiter && search->needs_waiter(future, search->argument)))
    report_prospect(walk, NEEDS_WAITER);
  else if (node && node->dependencies)
    report_prospect(walk, IN_ANOTHER_CIRCLE);
  else if (node && (node->prospect == CAN_FINISH || node->round == search->round))
    report_prospect(walk, node->prospect);
  else if (node || (node = add_node(search, future)))
    enter_node(walk, node);
  else
    walk->has_ended = true;
}

static void leave_node(DependencyWalk *walk, DependencyNode *node) {
  object_release(node->dependencies);
  node->dependencies = NULL;
  if (node->can_finish && node->prospect != CAN_FINISH) {
    node->prospect = CAN_FINISH;
    walk->search
        ->round++; /* what was found below may have assumed that the node could not finish */
  }
  DependencySearch *search = walk->search;
  if (search->shows_all && search->accepts && !walk->has_ended && !future_is_done(node->future))
    walk->has_ended = search->accepts(node->future, search->argument);
  node->round = search->round;
  walk->top = node->parent;
  report_prospect(walk, node->prospect);
}

bool dependencies_lead_back(DependencySearch *search, Future *awaited, const Future *waiter) {
  DependencyWalk walk = {search, waiter, NO_NODE, CAN_FINISH, false};
  search->round++;
  visit(&walk, awaited);
  while (walk.top != NO_NODE) {
    DependencyNode *node = &search->nodes[walk.top];
    bool is_settled = walk.has_ended || (node->can_finish && !search->accepts) ||
                      (search->shows_all && future_is_done(node->future));
    if (is_settled || node->next == node->dependencies->count)
      leave_node(&walk, node);
    else
      visit(&walk, node->dependencies->items[node->next++]);
  }
  return walk.found == NEEDS_WAITER && !walk.has_ended;
}

void dependency_search_free(DependencySearch *search) {
  for (size_t i = 0; i < search->count; i++) object_release(search->nodes[i].future);
  memory_free(search->nodes);
  map_clear(&search->numbers);
}
