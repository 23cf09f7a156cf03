/*
 * Which system this is, and the feature macros that make its headers show the calls that are used.
 * A file that includes the system's headers includes this one first.
 */
#ifndef PLATFORM_CHOICE_H
#define PLATFORM_CHOICE_H

/* EXECUTORS_POSIX makes Linux use the code of the other POSIX systems, so that it can be tested. */
#if defined(__linux__) && !defined(EXECUTORS_POSIX)
#define PLATFORM_LINUX 1
#else
#define PLATFORM_LINUX 0
#endif

#if defined(_WIN32)
#ifndef _WIN32_WINNT
#define _WIN32_WINNT 0x0602
#endif
#ifndef _CRT_SECURE_NO_WARNINGS
#define _CRT_SECURE_NO_WARNINGS
#endif
#elif defined(__APPLE__)
#ifndef _DARWIN_C_SOURCE
#define _DARWIN_C_SOURCE
#endif
#elif defined(__FreeBSD__)
#undef _POSIX_C_SOURCE /* either would hide the system's own calls */
#undef _XOPEN_SOURCE
#else
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#if !defined(_FILE_OFFSET_BITS) && !defined(__ANDROID__)
#define _FILE_OFFSET_BITS 64
#endif
#endif

/* With this macro the library starts no child program. The web has none. */
#if defined(__EMSCRIPTEN__) && !defined(EXECUTORS_NO_COMMANDS)
#define EXECUTORS_NO_COMMANDS
#endif

#endif
