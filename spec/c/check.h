/* The C specs' harness. Each spec runs in a process of its own, and a hang fails by timeout. */
#ifndef SPEC_CHECK_H
#define SPEC_CHECK_H

void check_register(const char *name, void (*body)(void));
_Noreturn void check_fail(const char *file, int line, const char *condition);

#define CHECK(condition) ((condition) ? (void)0 : check_fail(__FILE__, __LINE__, #condition))

#define SPEC(name)                                                                                 \
  static void name(void);                                                                          \
  __attribute__((constructor)) static void register_##name(void) { check_register(#name, name); }  \
  static void name(void)

#endif
