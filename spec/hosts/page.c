/* A program for a web page: a job with default options, which prints one line. */
#include <executors.h>
#include <lauxlib.h>
#include <lualib.h>

#include <stdio.h>

static const char JOB[] =
    "local Executors = require 'executors' "
    "local pool <close> = Executors.newFixedThreadPool(2) "
    "local function add(a, b) return a + b end "
    "local function sum(from, to) return (from + to) * (to - from + 1) // 2 end "
    "assert(pool:parallelFor(1, 100000, sum, { reduce = add }) == 5000050000) "
    "local function fails(kind, future) "
    "  local _, err = pcall(future.get, future) "
    "  assert(err.kind == kind, err) "
    "end "
    "local function recurse() return 1 + recurse() end "
    "local function recurseInC() return (('x'):gsub('x', recurseInC)) end "
    "fails('failed', pool:submit(recurse)) "
    "fails('failed', pool:submit(recurseInC)) "
    "fails('timeLimit', pool:with { timeLimit = 0.05 }:submit(function() while true do end end)) "
    "return 'the job is right'";

int main(void) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  executors_attach(L, NULL);
  (void)luaL_dostring(L, JOB);
  const char *outcome = luaL_tolstring(L, -1, NULL);
  char line[512];
  snprintf(line, sizeof line, "%s", outcome);
  lua_close(L);
  puts(line);
  return 0;
}
