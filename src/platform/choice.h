/* Chooses between Linux's own calls and their POSIX counterparts. Include it first. */
#ifndef PLATFORM_CHOICE_H
#define PLATFORM_CHOICE_H

#if defined(__linux__) && !defined(EXECUTORS_POSIX)
#define PLATFORM_LINUX 1
#define _GNU_SOURCE
#else
#define PLATFORM_LINUX 0
#define _XOPEN_SOURCE 700
#endif

#endif
