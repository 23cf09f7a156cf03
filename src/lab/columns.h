/* The loops over a recording's rows that are too slow in Lua. Any state. */
#ifndef LAB_COLUMNS_H
#define LAB_COLUMNS_H

#include "lua_compat.h"
#include "platform/compiler.h"

/*
 * rows(text, delimiter, first, second, mark) -> an iterator over the rows of CSV that are not
 * empty. It gives a row's line, its width without trailing empty cells, and its trimmed cells in
 * those two columns, where 0 is no column. With `first` nil it gives instead a table of the cells
 * that are not empty. A quote that is never closed gives `false` for the width, and ends the
 * iteration. With a decimal `mark`, a cell that has only a few digits and that mark comes as a
 * number.
 */
INTERNAL int columns_rows(lua_State *L);

/* sortedOrder(numbers) -> their indices, from that of the least; equal numbers keep their order */
INTERNAL int columns_order(lua_State *L);

/*
 * pack(numbers, order, origin) -> a string of doubles: the numbers in that order, less the origin
 */
INTERNAL int columns_pack(lua_State *L);

#endif
