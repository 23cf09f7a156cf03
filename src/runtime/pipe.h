/*
 * The file that a worker's io.popen returns. It is a standard file, but what is written to it waits
 * in a buffer of its own, since stdio loses data when a write is interrupted.
 */
#ifndef RUNTIME_PIPE_H
#define RUNTIME_PIPE_H

#include "platform/stream.h"
#include "runtime/commands.h"

typedef enum { BUFFER_FULLY, BUFFER_LINES, BUFFER_NOTHING } Buffering;

typedef struct {
  luaL_Stream stream;
  Command *command;
  Direction direction;
  bool is_text; /* each line ends with "\r\n" in the pipe */
  Buffering buffering;
  size_t pending;
  char buffer[STREAM_WRITE_SIZE];
} Pipe;

/* Starts the command, and returns as io.popen does. */
INTERNAL int pipe_open(lua_State *L, const char *command, Direction direction, bool is_text);

/* The value at the index, if it is an open pipe of that direction; else NULL. */
INTERNAL Pipe *pipe_test(lua_State *L, int index, Direction direction);

/* Writes the values from `first` up to the file on top, and returns as file:write does. */
INTERNAL int pipe_write(lua_State *L, Pipe *pipe, int first);

/* Returns as file:flush does. */
INTERNAL int pipe_flush(lua_State *L, Pipe *pipe);

#endif
