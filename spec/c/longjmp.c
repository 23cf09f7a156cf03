/*
 * Debian's Lua unwinds with the fortified longjmp, which ThreadSanitizer does not follow. This one
 * takes its place in the test programs.
 */
#undef _FORTIFY_SOURCE
#include <setjmp.h>

#ifdef __GLIBC__
/* NOLINTNEXTLINE(bugprone-reserved-identifier): the name is the point */
__attribute__((visibility("default"))) void __longjmp_chk(jmp_buf buffer, int value) {
  longjmp(buffer, value);
}
#endif
