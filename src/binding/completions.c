/* Mailboxes for the built-in scripts: a state's own, which `poll` takes from, and passing ones. */
#include "binding/arguments.h"

Mailbox *completions_of(lua_State *L, Context *context) {
  context_check_open(L, context);
  if (context->completions && !object_is_stale(context->completions)) return context->completions;
  context_reset(L, context, TABLE_WATCHES);
  context->completions = mailbox_new();
  if (!context->completions) raise_no_memory(L);
  return context->completions;
}

static bool is_the_states_own(lua_State *L) { return lua_isnoneornil(L, 1); }

static Mailbox *check_mailbox(lua_State *L) {
  Context *context = context_of(L);
  return is_the_states_own(L) ? completions_of(L, context)
                              : handle_check(L, context, 1, KIND_MAILBOX);
}

static int new_mailbox(lua_State *L) {
  static const char *const RULES[] = {"never", "success", "failure", NULL};
  StopRule rule = (StopRule)luaL_checkoption(L, 1, "never", RULES);
  Handle *handle = handle_new(L, context_of(L), KIND_MAILBOX);
  mailbox_set_rule(handle_fill(L, handle, mailbox_new()), rule);
  return 1;
}

/* TABLE_WATCHES leads from each tag that the state's own mailbox is yet to deliver to its Letter.
 */
static int watch(lua_State *L) {
  Future *future = handle_check(L, context_of(L), 2, KIND_FUTURE);
  lua_Integer tag = luaL_checkinteger(L, 3);
  luaL_argcheck(L, tag != TAG_NONE, 3, "a tag cannot be 0");
  Mailbox *mailbox = check_mailbox(L);
  if (is_the_states_own(L))
    context_push_writable(L, context_of(L), TABLE_WATCHES); /* may collect */
  Letter *letter = mailbox_watch(mailbox, future, tag);
  if (!letter) return raise_no_memory(L);
  if (!is_the_states_own(L)) return 0;
  lua_pushlightuserdata(L, letter);
  lua_rawseti(L, -2, tag);
  return 0;
}

/* Takes the tag's letter out of TABLE_WATCHES, or returns NULL. Allocates nothing. */
static Letter *forget_letter(lua_State *L, lua_Integer tag) {
  context_push(L, context_of(L), TABLE_WATCHES);
  lua_rawgeti(L, -1, tag);
  Letter *letter = lua_touserdata(L, -1);
  lua_pop(L, 1);
  if (letter) {
    lua_pushnil(L);
    lua_rawseti(L, -2, tag);
  }
  lua_pop(L, 1);
  return letter;
}

/* (tag): the state's own mailbox will not deliver it. */
static int withdraw(lua_State *L) {
  Context *context = context_of(L);
  if (context->is_closed) return 0;
  Mailbox *mailbox = completions_of(L, context);
  Letter *letter = forget_letter(L, luaL_checkinteger(L, 1));
  if (letter) mailbox_withdraw(mailbox, letter);
  return 0;
}

static int take(lua_State *L) {
  int64_t tag = mailbox_take(check_mailbox(L));
  if (tag == TAG_NONE) return 0;
  if (is_the_states_own(L)) forget_letter(L, tag);
  lua_pushinteger(L, tag);
  return 1;
}

static int gate(lua_State *L) {
  Mailbox *mailbox = check_mailbox(L);
  Handle *handle = handle_new(L, context_of(L), KIND_FUTURE);
  handle_fill(L, handle, mailbox_gate(mailbox));
  return 1;
}

const luaL_Reg COMPLETION_FUNCTIONS[] = {{"newMailbox", new_mailbox},
                                         {"watch", watch},
                                         {"withdraw", withdraw},
                                         {"take", take},
                                         {"gate", gate},
                                         {0}};
