/* A flight over endless terrain. Everything here belongs to the main thread. */
#ifndef GAME_H
#define GAME_H

#include <SDL.h>
#include <executors.h>
#include <lauxlib.h>
#include <stdbool.h>

#define WIDTH 640
#define HEIGHT 400
#define BUDGET 0.001 /* the pool's share of a frame, in seconds */

typedef struct {
  double x, y, heading;
} Plane;

/* engine.c: the Lua state, and what every part needs. */
lua_State *engine_open(void);
void engine_check(executors_status status);
double engine_now(void);

/* world.c: the chunks around the plane. */
#define CHUNK 64 /* pixels a side */

typedef struct {
  int made, cancelled, failed;
} WorldCounts;

void world_open(lua_State *L);
/* Cancels stale chunks, and asks for missing ones until the deadline. */
void world_update(lua_State *L, const Plane *plane, double deadline);
/* NULL until that chunk is ready. */
SDL_Surface *world_chunk(int column, int row);
WorldCounts world_counts(void);
void world_close(void);

/* mods.c: scripts that cannot be trusted to behave. */
void mods_start(lua_State *L);
bool mods_are_done(void);
/* Prints how each ended, and returns whether that is how it should. */
bool mods_report(void);

/* view.c: returns how many of the visible chunks were missing. */
int view_draw(SDL_Surface *screen, const Plane *plane);

/* timing.c: the times of the latest frames. */
void timing_record(double frame, double pool);
void timing_report(void);

#endif
