#include "transfer/explain.h"

#include "transfer/encode.h"

void explain_push(lua_State *L, Context *context, int first) {
  STACK_MARK(L);
  static const Roots ROOTS = {.noun = "argument",
                              .changes = CHANGES_FOLLOW,
                              .called = 1,
                              .after_function = true,
                              .is_explained = true};
  Encoder encoder;
  Draft draft = encode(&encoder, L, context, first, lua_gettop(L) - first + 1, &ROOTS);
  draft_discard(&draft);
  encoder_free(&encoder);
  ASSERT_PUSHED(L, 1);
}
