#include "runtime/pipe.h"

#include <errno.h>
#include <string.h>

static CommandWait wait_for(lua_State *L, const Pipe *pipe) {
  return (CommandWait){.L = L, .state = state_of(L), .command = pipe->command};
}

/* Empties the buffer, and returns 0 or an errno value. */
static int drain_pipe(Pipe *pipe, CommandWait *wait) {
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
  drain_pipe(pipe, &wait);
  fclose(pipe->stream.f);
  return command_finish(&wait);
}

int pipe_open(lua_State *L, const char *command, Direction direction, bool is_text) {
  Pipe *pipe = lua_newuserdatauv(L, sizeof *pipe, 0);
  *pipe = (Pipe){.direction = direction, .is_text = is_text};
  luaL_setmetatable(L, LUA_FILEHANDLE);
  CommandWait wait = wait_for(L, pipe);
  if (!command_wait_limit(&wait)) return command_wait_fail(&wait);
  ChildPipe kind = direction == FOR_READING ? PIPE_FROM_CHILD : PIPE_TO_CHILD;
  pipe->command = command_start(wait.state, command, kind, &pipe->stream.f);
  if (!pipe->command) return luaL_fileresult(L, false, command);
  if (!is_text) stream_make_binary(pipe->stream.f);
  pipe->stream.closef = close_pipe;
  return 1;
}

Pipe *pipe_test(lua_State *L, int index, Direction direction) {
  Pipe *pipe = lua_touserdata(L, index);
  bool is_pipe = pipe && lua_rawlen(L, index) == sizeof *pipe && pipe->stream.closef == close_pipe;
  return is_pipe && pipe->direction == direction ? pipe : NULL;
}

static int append_bytes(Pipe *pipe, CommandWait *wait, const char *bytes, size_t size) {
  int error = 0;
  for (size_t part; size > 0 && !error; bytes += part, size -= part) {
    size_t room = sizeof pipe->buffer - pipe->pending;
    part = size < room ? size : room;
    memcpy(pipe->buffer + pipe->pending, bytes, part);
    pipe->pending += part;
    if (part == room) error = drain_pipe(pipe, wait);
  }
  return error;
}

static int append_text(Pipe *pipe, CommandWait *wait, const char *text, size_t size) {
  const char *end = text + size;
  int error = 0;
  for (const char *newline;
       pipe->is_text && !error && (newline = memchr(text, '\n', (size_t)(end - text)));
       text = newline + 1) {
    error = append_bytes(pipe, wait, text, (size_t)(newline - text));
    if (!error) error = append_bytes(pipe, wait, "\r\n", 2);
  }
  return error ? error : append_bytes(pipe, wait, text, (size_t)(end - text));
}

static const char *check_text(lua_State *L, int index, char numeral[NUMERAL_SIZE], size_t *size) {
  if (lua_type(L, index) != LUA_TNUMBER || lua_isinteger(L, index))
    return luaL_checklstring(L, index, size);
  *size = compat_format_float(L, index, numeral);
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
    error = append_text(pipe, &wait, text, size);
  }
  if (must_drain && !error) error = drain_pipe(pipe, &wait);
  return error ? push_failure(&wait, error) : 1;
}

int pipe_flush(lua_State *L, Pipe *pipe) {
  CommandWait wait = wait_for(L, pipe);
  int error = drain_pipe(pipe, &wait);
  return error ? push_failure(&wait, error) : luaL_fileresult(L, true, NULL);
}
