#include "runtime/warnings.h"

#include <string.h>

/* A piece for which there is no memory is left out. */
static void append_to_warning(Warnings *warnings, const char *piece) {
  size_t length = strlen(piece);
  char *text = memory_resize(warnings->text, warnings->length + length + 1);
  if (!text) return;
  memcpy(text + warnings->length, piece, length + 1);
  warnings->text = text;
  warnings->length += length;
}

static void obey(Warnings *warnings, const char *control) {
  if (strcmp(control, "@on") == 0) warnings->are_on = true;
  if (strcmp(control, "@off") == 0) warnings->are_on = false;
}

static void on_warning(void *argument, const char *piece, int is_continued) {
  State *state = argument;
  Warnings *warnings = &state->warnings;
  bool is_first = !warnings->is_continued;
  warnings->is_continued = is_continued;
  if (is_first && !is_continued && piece[0] == '@') {
    obey(warnings, piece);
  } else if (warnings->are_on) {
    if (is_first) append_to_warning(warnings, "Lua warning: ");
    append_to_warning(warnings, piece);
    if (is_continued) return;
    embedding_report(state->blueprint->embedding, warnings->text ? warnings->text : piece);
    warnings_close(state);
  }
}

void warnings_open(State *state) {
  state->warnings.are_on = state->blueprint->warns;
  lua_setwarnf(state->L, on_warning, state);
}

void warnings_close(State *state) {
  memory_free(state->warnings.text);
  state->warnings.text = NULL;
  state->warnings.length = 0;
}

bool warnings_are_on(const Context *context) {
  return context->state ? context->state->warnings.are_on
                        : layout_shows_warnings(context->main_thread);
}
