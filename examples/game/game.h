/* A flight over endless terrain. Only the main thread calls these. */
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

/* engine.c: the Lua state, the one pool for the game's own jobs, and what every part needs. */
lua_State *engine_open(int threads);
executors_pool *engine_pool(void);
void engine_close(lua_State *L);
void engine_check(executors_status status);
double engine_now(void);

/* world.c: the chunks around the plane. */
#define CHUNK 64 /* pixels a side */

typedef struct {
  int made, cancelled, failed;
  long land; /* pixels of it that have been seen */
} WorldCounts;

void world_open(lua_State *L);
/* Cancels stale chunks, and asks for at most `most` missing ones, until the deadline. */
void world_update(lua_State *L, const Plane *plane, int most, double deadline);
/* NULL until that chunk is ready. */
SDL_Surface *world_chunk(int column, int row);
WorldCounts world_counts(void);
void world_close(void);

/* mods.c: scripts that cannot be trusted to behave. */
void mods_start(lua_State *L);
bool mods_are_done(void);
/* Prints how each ended, and returns whether that is how it should. */
bool mods_report(void);

/* saves.c: a log of the flight, which workers write in order. */
void saves_open(void);
void saves_add(int frame, const Plane *plane);
/* Waits for the saves, and returns whether the log has them all in order. */
bool saves_close(void);

/* view.c: returns how many of the visible chunks were missing. */
int view_draw(SDL_Surface *screen, const Plane *plane);
/* Continues a checksum with the screen's pixels. */
Uint64 view_checksum(const SDL_Surface *screen, Uint64 sum);

/* timing.c: the times of the latest frames. */
void timing_record(double frame, double pool);
void timing_report(void);

#endif
