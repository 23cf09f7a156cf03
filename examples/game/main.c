/*
 * game                     fly with the arrow keys; Shift is faster, and Escape quits
 *      --course FRAME.bmp  fly a fixed course, save its last frame and check the outcome
 *      --threads N         workers for the game's jobs; with 0, a course always gives the same
 * frames
 */
#include "game.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FRAME_SECONDS (1.0 / 60)
#define CRUISE 3 /* pixels a frame */
#define BOOST 8
#define COURSE_FRAMES 300
#define DASH_FRAMES 30
#define FRAMES_PER_SAVE 10
#define CHUNKS_PER_FRAME 2 /* with no threads */

static int threads;
static Uint64 frames_checksum;

static void move(Plane *plane, double dx, double dy) {
  plane->x += dx;
  plane->y += dy;
  if (dx != 0 || dy != 0) plane->heading = atan2(dy, dx);
}

static void follow_keys(Plane *plane) {
  const Uint8 *keys = SDL_GetKeyboardState(NULL);
  double speed = SDL_GetModState() & KMOD_SHIFT ? BOOST * CRUISE : CRUISE;
  move(plane, speed * (keys[SDL_SCANCODE_RIGHT] - keys[SDL_SCANCODE_LEFT]),
       speed * (keys[SDL_SCANCODE_DOWN] - keys[SDL_SCANCODE_UP]));
}

/* It opens with a dash that no generator keeps up with, which leaves stale chunks behind. */
static void follow_course(Plane *plane, int frame) {
  double speed = frame < DASH_FRAMES ? 4 * CHUNK : CRUISE;
  double heading = 0.6 - 1.2 * frame / COURSE_FRAMES;
  if (frame < COURSE_FRAMES) move(plane, speed * cos(heading), speed * sin(heading));
}

static bool wants_to_quit(void) {
  SDL_Event event;
  while (SDL_PollEvent(&event))
    if (event.type == SDL_QUIT ||
        (event.type == SDL_KEYDOWN && event.key.keysym.sym == SDLK_ESCAPE))
      return true;
  return false;
}

/*
 * It aims low, since the last call runs past its deadline. With no threads it goes by a count
 * instead of the clock, so that every run does the same in each frame.
 */
static void use_pool(lua_State *L, const Plane *plane, double began) {
  if (threads == 0) {
    world_update(L, plane, CHUNKS_PER_FRAME, EXECUTORS_FOREVER);
    engine_check(executors_poll(L, EXECUTORS_FOREVER, NULL));
  } else {
    world_update(L, plane, INT_MAX, began + 0.4 * BUDGET);
    engine_check(executors_poll(L, began + 0.6 * BUDGET - engine_now(), NULL));
  }
}

/* Returns whether the picture is complete. */
static bool run_frame(lua_State *L, SDL_Window *window, const Plane *plane) {
  double began = engine_now();
  use_pool(L, plane, began);
  double pool_share = engine_now() - began;
  int missing = view_draw(SDL_GetWindowSurface(window), plane);
  SDL_UpdateWindowSurface(window);
  double spent = engine_now() - began;
  timing_record(spent, pool_share);
  if (spent < FRAME_SECONDS) SDL_Delay((Uint32)(1e3 * (FRAME_SECONDS - spent)));
  return missing == 0;
}

/* After the course the plane hovers until all is done, so that a slow machine passes too. */
static void fly(lua_State *L, SDL_Window *window, bool on_course) {
  Plane plane = {0};
  for (int frame = 0; !wants_to_quit(); frame++) {
    if (on_course)
      follow_course(&plane, frame);
    else
      follow_keys(&plane);
    if (frame % FRAMES_PER_SAVE == 0) saves_add(frame, &plane);
    bool is_complete = run_frame(L, window, &plane);
    if (on_course) frames_checksum = view_checksum(SDL_GetWindowSurface(window), frames_checksum);
    if (on_course && frame >= COURSE_FRAMES && is_complete && mods_are_done()) return;
  }
}

/* Returns whether the flight showed all that it is meant to. */
static bool report(void) {
  WorldCounts chunks = world_counts();
  printf("chunks: %d made, %d cancelled as stale, %d failed; %ld pixels of land\n", chunks.made,
         chunks.cancelled, chunks.failed, chunks.land);
  bool are_saves_in_order = saves_close(), mods_failed_alone = mods_report();
  timing_report();
  return are_saves_in_order && mods_failed_alone &&
         chunks.made >= WIDTH * HEIGHT / (CHUNK * CHUNK) &&
         (chunks.cancelled > 0 || threads == 0) && chunks.failed == 0;
}

static int fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  return EXIT_FAILURE;
}

static int play(SDL_Window *window, const char *frame_path) {
  lua_State *L = engine_open(threads);
  world_open(L);
  saves_open();
  mods_start(L);
  fly(L, window, frame_path != NULL);
  bool as_claimed = report();
  world_close();
  engine_close(L);
  if (!frame_path) return EXIT_SUCCESS;
  printf("checksum of the frames: %016" SDL_PRIx64 "\n", frames_checksum);
  if (SDL_SaveBMP(SDL_GetWindowSurface(window), frame_path) != 0) return fail(SDL_GetError());
  return as_claimed ? EXIT_SUCCESS : fail("the flight did not go as it should");
}

static bool read_arguments(char **words, const char **frame_path) {
  threads = SDL_max(1, SDL_GetCPUCount() - 1);
  for (char *end; words[0] && words[1]; words += 2) {
    if (strcmp(words[0], "--course") == 0) {
      *frame_path = words[1];
      continue;
    }
    long count = strtol(words[1], &end, 10);
    if (strcmp(words[0], "--threads") != 0 || end == words[1] || *end || count < 0 || count > 1000)
      return false;
    threads = (int)count;
  }
  return !words[0];
}

int main(int argc, char **argv) {
  const char *frame_path = NULL;
  if (argc < 1 || !read_arguments(argv + 1, &frame_path))
    return fail("usage: game [--course FRAME.bmp] [--threads N]");
  if (SDL_Init(SDL_INIT_VIDEO) != 0) return fail(SDL_GetError());
  SDL_Window *window =
      SDL_CreateWindow("executors: fly with the arrow keys", SDL_WINDOWPOS_CENTERED,
                       SDL_WINDOWPOS_CENTERED, WIDTH, HEIGHT, 0);
  if (!window || !SDL_GetWindowSurface(window)) return fail(SDL_GetError());
  int status = play(window, frame_path);
  SDL_DestroyWindow(window);
  SDL_Quit();
  return status;
}
