#include "runtime/pipe.h"

#include <errno.h>
#include <string.h>

/* Enough for any number that Lua writes. */
#define NUMERAL_SIZE 64

static CommandWait wait_for(lua_State *L, const Pipe *pipe) {
  return (CommandWait){.L = L, .state = state_of(L), .command = pipe->command};
}

/* Empties the buffer, and returns 0 or an errno value. */
static int drain(Pipe *pipe, CommandWait *wait) {
  size_t size = pipe->pending;
  pipe->pending = 0;
  for (size_t done = 0; done < size;) {
    Nanos limit = command_wait_limit(wait);
    long count = limit ? stream_write(pipe->stream.f, pipe->buffer + done, size - done) : -EINTR;
    if (count < 0) return (int)-count;
    if (count == 0) stream_wait(pipe->stream.f, FOR_WRITING, limit);
    done += (size_t)count;
  }
  return 0;
}

/* An interrupt has ended the job's commands already, so none takes half of its input for all. */
static int close_pipe(lua_State *L) {
  Pipe *pipe = lua_touserdata(L, 1);
  CommandWait wait = wait_for(L, pipe);
  drain(pipe, &wait);
  fclose(pipe->stream.f);
  return command_finish(&wait);
}

int pipe_open(lua_State *L, const char *command, Direction direction) {
  Pipe *pipe = lua_newuserdatauv(L, sizeof *pipe, 0);
  *pipe = (Pipe){.direction = direction};
  luaL_setmetatable(L, LUA_FILEHANDLE);
  CommandWait wait = wait_for(L, pipe);
  if (!command_wait_limit(&wait)) return command_wait_fail(&wait);
  ChildPipe kind = direction == FOR_READING ? PIPE_FROM_CHILD : PIPE_TO_CHILD;
  pipe->command = command_start(wait.state, command, kind, &pipe->stream.f);
  if (!pipe->command) return luaL_fileresult(L, false, command);
  pipe->stream.closef = close_pipe;
  return 1;
}

Pipe *pipe_test(lua_State *L, int index, Direction direction) {
  Pipe *pipe = lua_touserdata(L, index);
  bool is_pipe = pipe && lua_rawlen(L, index) == sizeof *pipe && pipe->stream.closef == close_pipe;
  return is_pipe && pipe->direction == direction ? pipe : NULL;
}

static int append(Pipe *pipe, CommandWait *wait, const char *bytes, size_t size) {
  int error = 0;
  for (size_t part; size > 0 && !error; bytes += part, size -= part) {
    size_t room = sizeof pipe->buffer - pipe->pending;
    part = size < room ? size : room;
    memcpy(pipe->buffer + pipe->pending, bytes, part);
    pipe->pending += part;
    if (part == room) error = drain(pipe, wait);
  }
  return error;
}

/* file:write gives a whole float no ".0", unlike tostring. */
static const char *check_text(lua_State *L, int index, char numeral[NUMERAL_SIZE], size_t *size) {
  if (lua_type(L, index) != LUA_TNUMBER || lua_isinteger(L, index))
    return luaL_checklstring(L, index, size);
  *size = (size_t)lua_number2str(numeral, NUMERAL_SIZE, lua_tonumber(L, index));
  return numeral;
}

static int push_failure(const CommandWait *wait, int error) {
  if (wait->is_interrupted) return command_wait_fail(wait);
  errno = error;
  return luaL_fileresult(wait->L, false, NULL);
}

int pipe_write(lua_State *L, Pipe *pipe, int first) {
  CommandWait wait = wait_for(L, pipe);
  bool must_drain = pipe->buffering == BUFFER_NOTHING;
  int error = 0;
  for (int i = first; i < lua_gettop(L) && !error; i++) {
    char numeral[NUMERAL_SIZE];
    size_t size;
    const char *text = check_text(L, i, numeral, &size);
    if (!pipe->stream.closef) return luaL_error(L, "attempt to use a closed file"); /* by a __gc */
    must_drain |= pipe->buffering == BUFFER_LINES && memchr(text, '\n', size);
    error = append(pipe, &wait, text, size);
  }
  if (must_drain && !error) error = drain(pipe, &wait);
  return error ? push_failure(&wait, error) : 1;
}

int pipe_flush(lua_State *L, Pipe *pipe) {
  CommandWait wait = wait_for(L, pipe);
  int error = drain(pipe, &wait);
  return error ? push_failure(&wait, error) : luaL_fileresult(L, true, NULL);
}
