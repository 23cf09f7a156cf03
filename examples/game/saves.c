/*
 * Saves share a key, so they are written one at a time and in order, by whichever worker is free.
 */
#include "game.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
  int number, frame;
  Plane plane;
} Save;

static FILE *log_file; /* the saves' own until they have all been written */
static executors_group *saves;
static int save_count;

void saves_open(void) {
  executors_group_options options = {
      .size = sizeof options, .name = "save", .key = "log", .scope = true};
  if (!(log_file = tmpfile())) exit(EXIT_FAILURE);
  engine_check(executors_group_new(engine_pool(), &options, &saves));
}

static int write_save(void *save) {
  bool is_written = fwrite(save, sizeof(Save), 1, log_file) == 1 && fflush(log_file) == 0;
  return is_written ? 0 : executors_fail("the flight log cannot be written");
}

void saves_add(int frame, const Plane *plane) {
  executors_task_options options = {.size = sizeof options, .group = saves, .release = free};
  Save *save = malloc(sizeof *save);
  if (!save) exit(EXIT_FAILURE);
  *save = (Save){save_count++, frame, *plane};
  engine_check(executors_submit(engine_pool(), write_save, save, &options, NULL));
}

bool saves_close(void) {
  int in_order = 0;
  engine_check(executors_group_help(saves, EXECUTORS_FOREVER));
  executors_group_release(saves);
  rewind(log_file);
  for (Save save; fread(&save, sizeof save, 1, log_file) == 1 && save.number == in_order;)
    in_order++;
  fclose(log_file);
  printf("saves: %d of %d in order\n", in_order, save_count);
  return in_order == save_count;
}
