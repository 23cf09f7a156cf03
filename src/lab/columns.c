#include "lab/columns.h"

#include <float.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* A row's list leaves out the cells after these, which is as many as a spreadsheet has. */
#define MOST_LISTED_CELLS 16384
#define MOST_PLAIN_DIGITS 19

typedef struct {
  const char *at, *end;
  lua_Integer line; /* of `at` */
  lua_Integer wanted[2];
  bool lists;
  char delimiter, mark;
} RowReader;

/* With its quotes, of which `quote_end` is just after the last; NULL if it has none. */
typedef struct {
  const char *begin, *quote_end, *end;
} RawCell;

/* The size of the white space that starts there, which may be a no-break space; or 0. */
static size_t space_at(const char *at, const char *end) {
  if (at < end && (*at == ' ' || (*at >= '\t' && *at <= '\r'))) return 1;
  return end - at >= 2 && at[0] == '\xC2' && at[1] == '\xA0' ? 2 : 0;
}

static bool ends_line(const RowReader *reader, const char *at) {
  return *at == '\n' || (*at == '\r' && (at + 1 == reader->end || at[1] != '\n'));
}

/* Stops at the delimiter or the line's end. False if a quote is never closed. */
static bool read_cell(RowReader *reader, RawCell *cell) {
  const char *at = reader->at, *end = reader->end;
  while (at < end && *at == ' ') at++;
  *cell = (RawCell){at, NULL, NULL};
  if (at < end && *at == '"') {
    for (at++; at < end && (*at != '"' || (at + 1 < end && at[1] == '"')); at += *at == '"' ? 2 : 1)
      reader->line += ends_line(reader, at);
    if (at == end) return false;
    cell->quote_end = ++at;
  }
  while (at < end && *at != reader->delimiter && *at != '\n' && *at != '\r') at++;
  reader->at = cell->end = at;
  return true;
}

static bool is_blank_cell(const RawCell *cell) {
  for (const char *at = cell->begin; at < cell->end;) {
    bool is_quote = cell->quote_end && (at == cell->begin || at + 1 == cell->quote_end);
    size_t size = is_quote ? 1 : space_at(at, cell->end);
    if (!size) return false;
    at += size;
  }
  return true;
}

static void push_cell(lua_State *L, const RawCell *cell) {
  luaL_Buffer text;
  char *out = luaL_buffinitsize(L, &text, (size_t)(cell->end - cell->begin));
  size_t size = 0, kept = 0;
  for (const char *at = cell->begin + (cell->quote_end != NULL); at < cell->end; at++) {
    bool is_quoted = cell->quote_end && at < cell->quote_end;
    if (is_quoted && at + 1 == cell->quote_end) continue;
    size_t space = space_at(at, cell->end);
    if (!space || size > 0) out[size++] = (char)(space == 2 ? ' ' : *at);
    if (!space) kept = size;
    at += space == 2 || (is_quoted && *at == '"');
  }
  luaL_pushresultsize(&text, kept);
}

/* Both operands of the division are exact, so the number is what tonumber would give. */
static bool push_plain_number(lua_State *L, const RawCell *cell, char decimal_mark) {
  size_t size = (size_t)(cell->end - cell->begin);
  const char *mark = memchr(cell->begin, decimal_mark, size);
  uint64_t digits = 0;
  double scale = 1;
  if (size > MOST_PLAIN_DIGITS || size == (size_t)(mark != NULL)) return false;
  for (const char *at = cell->begin; at < cell->end; at++) {
    if (at == mark) continue;
    if (*at < '0' || *at > '9') return false;
    digits = 10 * digits + (uint64_t)(*at - '0');
    if (mark && at > mark) scale *= 10;
  }
  if (digits >> DBL_MANT_DIG) return false;
  lua_pushnumber(L, (double)digits / scale);
  return true;
}

/* Returns the row's width, or -1 for an open quote. With `lists`, it fills the table on top. */
static lua_Integer read_row_cells(lua_State *L, RowReader *reader, RawCell chosen[2]) {
  lua_Integer width = 0;
  chosen[0] = chosen[1] = (RawCell){reader->at, NULL, reader->at};
  for (lua_Integer column = 1;; column++, reader->at++) {
    RawCell cell;
    if (!read_cell(reader, &cell)) return -1;
    bool is_blank = is_blank_cell(&cell);
    if (!is_blank) width = column;
    for (int i = 0; i < 2; i++)
      if (reader->wanted[i] == column) chosen[i] = cell;
    if (reader->lists && !is_blank && column <= MOST_LISTED_CELLS) {
      push_cell(L, &cell);
      lua_rawseti(L, -2, column);
    }
    if (reader->at == reader->end || *reader->at != reader->delimiter) break;
  }
  if (reader->at < reader->end) reader->at += ends_line(reader, reader->at) ? 1 : 2;
  reader->line++;
  return width;
}

static int next_csv_row(lua_State *L) {
  RowReader *reader = lua_touserdata(L, lua_upvalueindex(2));
  RawCell chosen[2];
  lua_Integer line = 0, width = 0;
  if (reader->lists) lua_newtable(L);
  while (width == 0 && reader->at < reader->end) {
    line = reader->line;
    width = read_row_cells(L, reader, chosen);
  }
  if (width == 0) return 0;
  if (width < 0) reader->at = reader->end;
  lua_pushinteger(L, line);
  width < 0 ? lua_pushboolean(L, false) : lua_pushinteger(L, width);
  if (reader->lists) lua_pushvalue(L, -3);
  int count = reader->lists;
  for (; !reader->lists && count < 2 && reader->wanted[count]; count++)
    if (!reader->mark || !push_plain_number(L, &chosen[count], reader->mark))
      push_cell(L, &chosen[count]);
  return 2 + count;
}

int columns_rows(lua_State *L) {
  size_t size;
  const char *text = luaL_checklstring(L, 1, &size);
  RowReader reader = {text,
                      text + size,
                      1,
                      {luaL_optinteger(L, 3, 0), luaL_optinteger(L, 4, 0)},
                      lua_isnoneornil(L, 3),
                      *luaL_checkstring(L, 2),
                      *luaL_optstring(L, 5, "")};
  lua_settop(L, 1);
  *(RowReader *)lua_newuserdatauv(L, sizeof reader, 0) = reader;
  lua_pushcclosure(L, next_csv_row, 2);
  return 1;
}

typedef struct {
  double number;
  lua_Integer index;
} Numbered;

static int compare_numbered(const void *one, const void *other) {
  const Numbered *a = one, *b = other;
  if (a->number != b->number) return a->number < b->number ? -1 : 1;
  return a->index < b->index ? -1 : 1;
}

int columns_order(lua_State *L) {
  size_t count = (size_t)lua_rawlen(L, 1);
  Numbered *all = lua_newuserdatauv(L, (count + 1) * sizeof *all, 0);
  bool is_sorted = true;
  for (size_t i = 0; i < count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, 1, (lua_Integer)i + 1);
    all[i] = (Numbered){lua_tonumber(L, -1), (lua_Integer)i + 1};
    is_sorted &= i == 0 || all[i - 1].number <= all[i].number;
  }
  if (!is_sorted) qsort(all, count, sizeof *all, compare_numbered);
  lua_createtable(L, (int)count, 0);
  for (size_t i = 0; i < count; i++) {
    lua_pushinteger(L, all[i].index);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  return 1;
}

int columns_pack(lua_State *L) {
  size_t count = (size_t)lua_rawlen(L, 2);
  double origin = luaL_checknumber(L, 3);
  luaL_Buffer packed;
  char *bytes = luaL_buffinitsize(L, &packed, count * sizeof(double));
  for (size_t i = 0; i < count; i++, lua_pop(L, 2)) {
    lua_rawgeti(L, 2, (lua_Integer)i + 1);
    lua_rawgeti(L, 1, lua_tointeger(L, -1));
    double number = lua_tonumber(L, -1) - origin;
    memcpy(bytes + i * sizeof number, &number, sizeof number);
  }
  luaL_pushresultsize(&packed, count * sizeof(double));
  return 1;
}
