#include "runtime/traceback.h"

#include <stdio.h>

#define MOST_LEVELS 30
/* Holds a line: two of Lua's short source names, or one and a function's name, which is cut. */
#define LINE_SIZE (TRACEBACK_SIZE / (MOST_LEVELS + 1))

static void describe_frame(const lua_Debug *frame, char text[LINE_SIZE / 2]) {
  if (frame->name)
    snprintf(text, LINE_SIZE / 2, "%.16s '%.80s'", frame->namewhat, frame->name);
  else if (*frame->what == 'L')
    snprintf(text, LINE_SIZE / 2, "function <%.80s:%d>", frame->short_src, frame->linedefined);
  else
    snprintf(text, LINE_SIZE / 2, "%s", *frame->what == 'm' ? "main chunk" : "?");
}

void traceback_write(lua_State *coroutine, char text[TRACEBACK_SIZE]) {
  lua_Debug frame;
  text += snprintf(text, LINE_SIZE, "stack traceback:");
  for (int level = 0; level < MOST_LEVELS && lua_getstack(coroutine, level, &frame); level++) {
    char function[LINE_SIZE / 2];
    lua_getinfo(coroutine, "Sln", &frame);
    describe_frame(&frame, function);
    if (frame.currentline > 0)
      text += snprintf(text, LINE_SIZE, "\n\t%.80s:%d: in %s", frame.short_src, frame.currentline,
                       function);
    else
      text += snprintf(text, LINE_SIZE, "\n\t%.80s: in %s", frame.short_src, function);
  }
}
