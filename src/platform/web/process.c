/* WebAssembly has no signals, forks or shared libraries. */
#include <stdlib.h>

#include "platform/process.h"
#include "platform/signals.h"

INTERNAL_VARIABLE uint32_t process_generation;

void process_at_exit(void (*function)(void)) { atexit(function); }
void process_on_fork(void (*reset)(void)) { (void)reset; }
void process_prepare(void) {}

void shared_library_keep(const char *path, void *handle) { (void)path, (void)handle; }
void *shared_library_of(const void *address) { return (void)address, NULL; }
void shared_library_keep_own(void) {}

bool signals_choose(int number) { return number == SIGNAL_DEFAULT || number == SIGNAL_NONE; }
bool signals_enabled(void) { return false; }
void signals_accept(SignalReaction reaction) { (void)reaction; }
void signals_send(Thread thread) { (void)thread; }
bool signals_restore(void) { return true; }
bool signals_count_ctrl_c(void) { return false; }
unsigned signals_ctrl_c_count(void) { return 0; }
Nanos signals_ctrl_c_time(void) { return 0; }
