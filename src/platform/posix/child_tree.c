/*
 * The children share the host's process group, so their descendants must be looked for. A process
 * is a member of the tree if its parent is a member, or if it has a child's marker; it stays a
 * member when its parent dies.
 */
#include "platform/choice.h"

#include "platform/child_tree.h"

#include "platform/memory.h"
#include "platform/posix/process_list.h"

#include <signal.h>
#include <sys/wait.h>

#define FIRST_SEARCH_NAP (200 * MICROSECOND)
#define LONGEST_SEARCH_NAP (50 * MILLISECOND)
/* Only a member that cannot be stopped can go on adding members for this many searches. */
#define MOST_SEARCHES 16

typedef struct {
  Process process;
  bool is_child; /* child_wait reaps it */
  bool was_seen; /* in the latest listing */
} TreeMember;

typedef struct {
  Child *children;
  TreeMember *members;
  size_t count, capacity;
  bool has_grown;
} Tree;

static TreeMember *find_member(const Tree *tree, int pid) {
  for (size_t i = 0; i < tree->count; i++)
    if (tree->members[i].process.pid == pid) return &tree->members[i];
  return NULL;
}

static bool is_child(const Tree *tree, int pid) {
  const Child *child = tree->children;
  while (child && (child->has_ended || child->pid != pid)) child = child->next_to_end;
  return child != NULL;
}

static bool has_any_marker(const Tree *tree, const Process *process) {
  const Child *child = tree->children;
  while (child && !process_has_marker(process, child->started, child->marker))
    child = child->next_to_end;
  return child != NULL;
}

static void add_member(Tree *tree, TreeMember member) {
  if (tree->count == tree->capacity) {
    size_t capacity = 2 * tree->capacity + 16;
    TreeMember *members = memory_resize(tree->members, capacity * sizeof *members);
    if (!members) return;
    tree->members = members;
    tree->capacity = capacity;
  }
  tree->members[tree->count++] = member;
  tree->has_grown = true;
}

static void consider(const Process *process, void *argument) {
  Tree *tree = argument;
  TreeMember *known = find_member(tree, process->pid);
  TreeMember member = {*process, is_child(tree, process->pid), true};
  if (known && known->process.birth == process->birth)
    *known = member;
  else if (!known &&
           (member.is_child || find_member(tree, process->parent) || has_any_marker(tree, process)))
    add_member(tree, member);
}

/* Adds new members and drops those that are gone. An orphan comes to a host that is process 1. */
static void search_tree(Tree *tree) {
  tree->has_grown = false;
  for (size_t i = 0; i < tree->count; i++) tree->members[i].was_seen = false;
  if (!process_list_each(consider, tree)) return;
  size_t kept = 0;
  for (size_t i = 0; i < tree->count; i++) {
    TreeMember member = tree->members[i];
    if (!member.was_seen) continue;
    if (member.process.is_zombie && !member.is_child) waitpid(member.process.pid, NULL, WNOHANG);
    tree->members[kept++] = member;
  }
  tree->count = kept;
}

static bool is_live_descendant(const TreeMember *member) {
  return !member->is_child && !member->process.is_zombie;
}

/* The children are signalled even if the system has listed nothing. */
static void signal_members(const Tree *tree, int number) {
  for (const Child *child = tree->children; child; child = child->next_to_end)
    if (!child->has_ended) kill(child->pid, number);
  for (size_t i = 0; i < tree->count; i++)
    if (is_live_descendant(&tree->members[i])) kill(tree->members[i].process.pid, number);
}

/* The members are stopped first, so that none starts a program between search and signal. */
static void signal_tree(Tree *tree, int number) {
  search_tree(tree);
  for (int searches = 0; searches == 0 || (tree->has_grown && searches < MOST_SEARCHES);
       searches++) {
    signal_members(tree, SIGSTOP);
    search_tree(tree);
  }
  signal_members(tree, number);
  if (number != SIGKILL) signal_members(tree, SIGCONT);
}

static bool tree_has_ended(Tree *tree) {
  bool ended = true;
  for (Child *child = tree->children; child; child = child->next_to_end)
    ended &= child_wait(child, 0);
  search_tree(tree);
  for (size_t i = 0; i < tree->count; i++) ended &= !is_live_descendant(&tree->members[i]);
  return ended;
}

static bool ends_by_signal(Tree *tree, int number, Nanos patience) {
  signal_tree(tree, number);
  Nanos deadline = clock_real() + patience;
  for (Nanos nap = FIRST_SEARCH_NAP; clock_real() < deadline;
       nap = nanos_min(2 * nap, LONGEST_SEARCH_NAP)) {
    clock_sleep(nanos_min(nap, deadline - clock_real()));
    if (tree_has_ended(tree)) return true;
  }
  return false;
}

void child_tree_end(Child *children, Nanos patience) {
  Tree tree = {.children = children};
  for (Child *child = children; child; child = child->next_to_end) child_wait(child, 0);
  if (!ends_by_signal(&tree, SIGTERM, patience)) ends_by_signal(&tree, SIGKILL, patience);
  memory_free(tree.members);
}
