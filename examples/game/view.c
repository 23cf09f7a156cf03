/*
 * Draws the chunks that are ready, a grid where they are not, and the plane; and darkens the
 * corners.
 */
#include "game.h"

#include <math.h>

#define PLANE_RADIUS 20

static bool draw_chunk(SDL_Surface *screen, int column, int row, int left, int top) {
  SDL_Surface *chunk = world_chunk(column, row);
  SDL_Rect place = {column * CHUNK - left, row * CHUNK - top, CHUNK - 1, CHUNK - 1};
  if (chunk)
    SDL_BlitSurface(chunk, NULL, screen, &place);
  else
    SDL_FillRect(screen, &place, SDL_MapRGB(screen->format, 22, 34, 52));
  return chunk != NULL;
}

/* In the plane's own axes. */
static bool is_in_plane(double ahead, double aside) {
  bool body = ahead * ahead / 225 + aside * aside / 7 < 1;
  bool wing = aside < 16 && ahead < 6 - aside * 0.45 && ahead > -1 - aside * 0.2;
  bool tail = aside < 6.5 && ahead < -9 - aside * 0.5 && ahead > -14.5;
  return body || wing || tail;
}

static void draw_plane(SDL_Surface *screen, double heading, int offset, Uint32 colour) {
  double c = cos(heading), s = sin(heading);
  for (int y = -PLANE_RADIUS; y <= PLANE_RADIUS; y++)
    for (int x = -PLANE_RADIUS; x <= PLANE_RADIUS; x++) {
      SDL_Rect pixel = {WIDTH / 2 + offset + x, HEIGHT / 2 + offset + y, 1, 1};
      if (is_in_plane(x * c + y * s, fabs(y * c - x * s))) SDL_FillRect(screen, &pixel, colour);
    }
}

/* A slice of a parallel-for: these rows of the screen, whose pixels have 4 bytes. */
static int darken_corners(size_t begin, size_t end, int lane, void *arg) {
  const SDL_Surface *screen = arg;
  (void)lane;
  for (int y = (int)begin; y < (int)end; y++) {
    Uint32 *row = (Uint32 *)screen->pixels + (size_t)y * (size_t)screen->pitch / 4;
    for (int x = 0; x < WIDTH; x++) {
      int dx = x - WIDTH / 2, dy = y - HEIGHT / 2;
      Uint32 light = 256 - (Uint32)(dx * dx + dy * dy) / 2048;
      row[x] = (row[x] & 0xFF000000) | ((row[x] & 0xFF00FF) * light >> 8 & 0xFF00FF) |
               ((row[x] & 0xFF00) * light >> 8 & 0xFF00);
    }
  }
  return 0;
}

/* FNV-1a, a pixel at a time. */
Uint64 view_checksum(const SDL_Surface *screen, Uint64 sum) {
  const Uint32 *pixels = screen->pixels;
  for (int i = 0; i < screen->h * screen->pitch / 4; i++) sum = (sum ^ pixels[i]) * 0x100000001B3U;
  return sum;
}

int view_draw(SDL_Surface *screen, const Plane *plane) {
  int left = (int)floor(plane->x) - WIDTH / 2, top = (int)floor(plane->y) - HEIGHT / 2;
  int missing = 0;
  SDL_FillRect(screen, NULL, SDL_MapRGB(screen->format, 40, 56, 80));
  for (int row = (int)floor((double)top / CHUNK); row * CHUNK < top + HEIGHT; row++)
    for (int column = (int)floor((double)left / CHUNK); column * CHUNK < left + WIDTH; column++)
      missing += !draw_chunk(screen, column, row, left, top);
  draw_plane(screen, plane->heading, 2, SDL_MapRGB(screen->format, 30, 30, 40));
  draw_plane(screen, plane->heading, 0, SDL_MapRGB(screen->format, 240, 70, 50));
  executors_loop_options options = {.size = sizeof options, .name = "corners", .grain = 4};
  if (screen->format->BytesPerPixel == 4)
    engine_check(
        executors_parallel_for(engine_pool(), 0, HEIGHT, darken_corners, screen, &options));
  return missing;
}
