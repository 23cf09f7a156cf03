#include "runtime/files.h"

#include "platform/stream.h"
#include "runtime/pipe.h"
#include "runtime/reader.h"
#include "runtime/stand_in.h"
#include "transfer/modules.h"
#include "transfer/overlay.h"

#include <string.h>

/* As in Lua's own file:lines. */
#define MOST_FORMATS 250

/* What reader_read needs. `stream` is NULL for a file that the standard functions are to read. */
typedef struct {
  FILE *stream;
  Command *command;
} Source;

static const luaL_Stream *open_file_at(lua_State *L, int index) {
  const luaL_Stream *file = luaL_testudata(L, index, LUA_FILEHANDLE);
  return file && file->closef ? file : NULL;
}

static Source source_at(lua_State *L, int index) {
  const Pipe *pipe = pipe_test(L, index, FOR_READING);
  if (pipe) return (Source){pipe->stream.f, pipe->command};
  const luaL_Stream *file = lua_touserdata(L, index);
  bool may_be_stdin = file && lua_rawlen(L, index) >= sizeof *file && file->f == stdin;
  return (Source){may_be_stdin && open_file_at(L, index) ? stdin : NULL, NULL};
}

/* Raises if the script has redirected that default file. */
static void push_default_file(lua_State *L, const char *key) {
  lua_getfield(L, LUA_REGISTRYINDEX, key);
  overlay_check_file(L, -1);
}

static Source default_source(lua_State *L) {
  push_default_file(L, DEFAULT_INPUT);
  Source source = source_at(L, -1);
  lua_pop(L, 1);
  return source;
}

static int file_read(lua_State *L) {
  Source source = source_at(L, 1);
  if (!source.stream) return stand_in_call_stock(L, STOCK_FILE_READ);
  return reader_read(L, source.stream, source.command, 2);
}

static int io_read(lua_State *L) {
  Source source = default_source(L);
  if (!source.stream) return stand_in_call_stock(L, STOCK_IO_READ);
  return reader_read(L, source.stream, source.command, 1);
}

/* Its upvalues are the file and the formats. */
static int next_lines(lua_State *L) {
  lua_settop(L, 0);
  for (int i = 1; !lua_isnone(L, lua_upvalueindex(i)); i++) {
    luaL_checkstack(L, 1, "too many arguments");
    lua_pushvalue(L, lua_upvalueindex(i));
  }
  Source source = source_at(L, 1);
  if (!source.stream) return luaL_error(L, "file is already closed");
  int count = reader_read(L, source.stream, source.command, 2);
  if (lua_toboolean(L, -count)) return count;
  return count == 1 ? 0 : luaL_error(L, "%s", lua_tostring(L, 1 - count));
}

static int push_iterator(lua_State *L) {
  luaL_argcheck(L, lua_gettop(L) - 1 <= MOST_FORMATS, MOST_FORMATS + 2, "too many arguments");
  lua_pushcclosure(L, next_lines, lua_gettop(L));
  return 1;
}

static int file_lines(lua_State *L) {
  return source_at(L, 1).stream ? push_iterator(L) : stand_in_call_stock(L, STOCK_FILE_LINES);
}

static int io_lines(lua_State *L) {
  if (!lua_isnoneornil(L, 1) || !default_source(L).stream)
    return stand_in_call_stock(L, STOCK_IO_LINES);
  if (lua_isnone(L, 1)) lua_pushnil(L);
  lua_getfield(L, LUA_REGISTRYINDEX, DEFAULT_INPUT);
  lua_replace(L, 1);
  return push_iterator(L);
}

/* Writes the values from `first` up to what is on top, which may not be a file at all. */
static int write_to_top(lua_State *L, int first, Stock stock) {
  if (lua_type(L, -1) == LUA_TUSERDATA) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, state_of(L)->written_files);
    lua_pushvalue(L, -2);
    lua_pushboolean(L, true);
    lua_rawset(L, -3);
    lua_pop(L, 1);
  }
  Pipe *pipe = pipe_test(L, -1, FOR_WRITING);
  if (pipe) return pipe_write(L, pipe, first);
  lua_pop(L, 1);
  return stand_in_call_stock(L, stock);
}

static int file_write(lua_State *L) {
  if (lua_isnone(L, 1)) return stand_in_call_stock(L, STOCK_FILE_WRITE);
  lua_pushvalue(L, 1);
  return write_to_top(L, 2, STOCK_FILE_WRITE);
}

static int io_write(lua_State *L) {
  push_default_file(L, DEFAULT_OUTPUT);
  return write_to_top(L, 1, STOCK_IO_WRITE);
}

static int file_flush(lua_State *L) {
  Pipe *pipe = pipe_test(L, 1, FOR_WRITING);
  return pipe ? pipe_flush(L, pipe) : stand_in_call_stock(L, STOCK_FILE_FLUSH);
}

static int io_flush(lua_State *L) {
  push_default_file(L, DEFAULT_OUTPUT);
  Pipe *pipe = pipe_test(L, -1, FOR_WRITING);
  return pipe ? pipe_flush(L, pipe) : stand_in_call_stock(L, STOCK_IO_FLUSH);
}

static int file_setvbuf(lua_State *L) {
  static const char *const MODES[] = {
      [BUFFER_FULLY] = "full", [BUFFER_LINES] = "line", [BUFFER_NOTHING] = "no", NULL};
  Pipe *pipe = pipe_test(L, 1, FOR_WRITING);
  if (!pipe) return stand_in_call_stock(L, STOCK_FILE_SETVBUF);
  Buffering buffering = (Buffering)luaL_checkoption(L, 2, NULL, MODES);
  luaL_optinteger(L, 3, 0);
  pipe->buffering = buffering;
  return pipe_flush(L, pipe);
}

/*
 * The standard io.popen flushes every stream of the process, and waits for any that another thread
 * is reading. This flushes stdout, and the files that this state has written to.
 */
static void flush_written_files(lua_State *L) {
  int top = lua_gettop(L);
  lua_rawgeti(L, LUA_REGISTRYINDEX, state_of(L)->written_files);
  for (; lua_pushnil(L), lua_next(L, top + 1); lua_settop(L, top + 1)) {
    const luaL_Stream *file = open_file_at(L, top + 2);
    Pipe *pipe = pipe_test(L, top + 2, FOR_WRITING);
    lua_pushvalue(L, top + 2);
    lua_pushnil(L);
    lua_rawset(L, top + 1);
    if (pipe)
      pipe_flush(L, pipe);
    else if (file)
      fflush(file->f);
  }
  lua_settop(L, top);
  fflush(stdout);
}

static bool is_pipe_mode(const char *mode) {
  if (mode[0] != 'r' && mode[0] != 'w') return false;
  bool has_kind = STREAM_HAS_TEXT_MODE && (mode[1] == 'b' || mode[1] == 't');
  return mode[1 + has_kind] == '\0';
}

static int io_popen(lua_State *L) {
  const char *command = luaL_checkstring(L, 1);
  const char *mode = luaL_optstring(L, 2, "r");
  luaL_argcheck(L, is_pipe_mode(mode), 2, "invalid mode");
  flush_written_files(L);
  return pipe_open(L, command, mode[0] == 'r' ? FOR_READING : FOR_WRITING,
                   STREAM_HAS_TEXT_MODE && mode[1] != 'b');
}

/* A script that another worker's command held open could not be run: "Text file busy". */
static int open_privately(lua_State *L, Stock stock) {
  bool opens = lua_type(L, 1) == LUA_TSTRING;
  int count = stand_in_call_stock(L, stock);
  const luaL_Stream *file = opens && count == 1 ? open_file_at(L, -1) : NULL;
  if (file) stream_keep_from_children(file->f);
  return count;
}

/* Whether the caller belongs to a module of which the script has an instance in use. */
static bool is_called_by_staying_module(lua_State *L, const Context *context) {
  lua_Debug frame;
  if (!lua_getstack(L, 1, &frame)) return false;
  lua_getinfo(L, "f", &frame);
  bool stays = overlay_module_stays(L, context, lua_gettop(L));
  lua_pop(L, 1);
  return stays;
}

/*
 * A worker's instance of a module would empty the file that the script's instance has opened,
 * either while loading or on first use. A file that this state has created is its own to empty.
 */
static void check_emptying(lua_State *L) {
  static const char CREATED_KEY[] = "executors.created";
  const Context *context = state_of(L)->context;
  const char *path = lua_type(L, 1) == LUA_TSTRING ? lua_tostring(L, 1) : NULL;
  bool is_loading = path && modules_task_is_loading(L, context);
  if (!path || (!is_loading && !is_called_by_staying_module(L, context))) return;
  luaL_getsubtable(L, LUA_REGISTRYINDEX, CREATED_KEY);
  if (lua_getfield(L, -1, path) == LUA_TNIL && stream_file_is_in_use(path, is_loading))
    luaL_error(L,
               "each worker has its own instance of this module, which would empty '%s' while the "
               "program is writing that file. Open the file with mode \"a\", or let the script "
               "alone write it",
               path);
  lua_pushboolean(L, true);
  lua_setfield(L, -3, path);
  lua_pop(L, 2);
}

static int io_open(lua_State *L) {
  if (lua_type(L, 2) == LUA_TSTRING && lua_tostring(L, 2)[0] == 'w') check_emptying(L);
  return open_privately(L, STOCK_IO_OPEN);
}

static int io_output(lua_State *L) {
  if (lua_isnoneornil(L, 1)) return push_default_file(L, DEFAULT_OUTPUT), 1;
  check_emptying(L);
  return open_privately(L, STOCK_IO_OUTPUT);
}

void files_adjust_library(lua_State *L, State *state) {
  static const Replacement FUNCTIONS[] = {
      {"popen", io_popen, STOCK_UNUSED},      {"read", io_read, STOCK_IO_READ},
      {"lines", io_lines, STOCK_IO_LINES},    {"write", io_write, STOCK_IO_WRITE},
      {"flush", io_flush, STOCK_IO_FLUSH},    {"open", io_open, STOCK_IO_OPEN},
      {"output", io_output, STOCK_IO_OUTPUT}, {0}};
  static const Replacement METHODS[] = {
      {"read", file_read, STOCK_FILE_READ},          {"lines", file_lines, STOCK_FILE_LINES},
      {"write", file_write, STOCK_FILE_WRITE},       {"flush", file_flush, STOCK_FILE_FLUSH},
      {"setvbuf", file_setvbuf, STOCK_FILE_SETVBUF}, {0}};
  stand_in_install(L, state, LUA_IOLIBNAME, FUNCTIONS);
  luaL_getmetatable(L, LUA_FILEHANDLE);
  lua_getfield(L, -1, "__index");
  stand_in_install(L, state, NULL, METHODS);
  lua_pop(L, 2);
  state->written_files = context_new_weak_table(L);
}
