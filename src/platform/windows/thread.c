/* Threads on Windows: their clocks, their sleep and their lives. */
#include "platform/choice.h"

#include <limits.h>
#include <process.h>

#include "platform/assertion.h"
#include "platform/clock.h"
#include "platform/memory.h"
#include "platform/sync.h"
#include "platform/thread.h"
#include "platform/windows/system.h"

/* ---- Clock ---- */

#define FILETIME_UNIT ((Nanos)100)

static Nanos read_performance_counter(void) {
  LARGE_INTEGER ticks, rate;
  QueryPerformanceFrequency(&rate);
  QueryPerformanceCounter(&ticks);
  return ticks.QuadPart / rate.QuadPart * SECOND +
         ticks.QuadPart % rate.QuadPart * SECOND / rate.QuadPart;
}

/* The performance counter goes on while the machine sleeps. Windows 10 has a clock that stops. */
Nanos clock_real(void) {
  typedef VOID(WINAPI * Query)(PULONGLONG);
  static _Atomic(Query) query;
  static atomic_bool has_looked;
  if (!has_looked) {
    query = (Query)(void (*)(void))GetProcAddress(GetModuleHandleA("kernelbase.dll"),
                                                  "QueryUnbiasedInterruptTimePrecise");
    has_looked = true;
  }
  Query found = query;
  ULONGLONG time;
  if (!found) return read_performance_counter();
  found(&time);
  return (Nanos)time * FILETIME_UNIT;
}

bool clock_split_time(time_t seconds, bool is_utc, struct tm *date) {
  return (is_utc ? gmtime_s(date, &seconds) : localtime_s(date, &seconds)) == 0;
}

Nanos clock_real_coarse(void) { return clock_real(); }

static Nanos nanos_of_filetime(FILETIME time) {
  return ((Nanos)time.dwHighDateTime << 32 | time.dwLowDateTime) * FILETIME_UNIT;
}

Nanos clock_thread_time(void) {
  FILETIME began, ended, kernel, user;
  if (!GetThreadTimes(GetCurrentThread(), &began, &ended, &kernel, &user)) return 0;
  return nanos_of_filetime(kernel) + nanos_of_filetime(user);
}

void clock_sleep(Nanos duration) { SleepEx(milliseconds_of(duration), TRUE); }

/* ---- Futex ---- */

/* WaitOnAddress would make every host link another system library, so it is not used. */

#define BUCKETS 127

/* Words share buckets, so a wake is a broadcast, and sleepers on other words return early. */
typedef struct {
  SRWLOCK lock;
  CONDITION_VARIABLE changed;
} Bucket;

static Bucket *lock_bucket(const atomic_uint *word) {
  static Bucket buckets[BUCKETS];
  Bucket *bucket = &buckets[(uintptr_t)word / sizeof *word % BUCKETS];
  AcquireSRWLockExclusive(&bucket->lock);
  return bucket;
}

void futex_wait(atomic_uint *word, unsigned expected, Nanos deadline) {
  DWORD longest = milliseconds_of(deadline == NEVER ? NEVER : deadline - clock_real());
  Bucket *bucket = lock_bucket(word);
  if (atomic_load(word) == expected)
    SleepConditionVariableSRW(&bucket->changed, &bucket->lock, longest, 0);
  ReleaseSRWLockExclusive(&bucket->lock);
}

void futex_wake(atomic_uint *word) {
  Bucket *bucket = lock_bucket(word);
  ReleaseSRWLockExclusive(&bucket->lock);
  WakeAllConditionVariable(&bucket->changed);
}

/* ---- Thread ---- */

#define LONGEST_THREAD_NAME 256

static THREAD_LOCAL ThreadRecord own_record;

ThreadRecord *thread_record(void) { return &own_record; }

typedef struct {
  void *(*body)(void *);
  void *argument;
  HANDLE handle;
} ThreadStart;

static unsigned __stdcall enter_thread(void *argument) {
  ThreadStart start = *(ThreadStart *)argument;
  memory_free(argument);
  own_record.handle = start.handle;
  start.body(start.argument);
  return 0;
}

/* The thread starts suspended, so that it finds its own handle. */
bool thread_start(size_t stack_size, void *(*body)(void *), void *argument) {
  ThreadStart *start = stack_size <= UINT_MAX ? memory_alloc(sizeof *start) : NULL;
  if (!start) return false;
  HANDLE handle =
      (HANDLE)_beginthreadex(NULL, (unsigned)stack_size, enter_thread, start,
                             CREATE_SUSPENDED | STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
  *start = (ThreadStart){body, argument, handle};
  if (handle)
    ResumeThread(handle);
  else
    memory_free(start);
  return handle != NULL;
}

void thread_mark_as_ours(void) {}

Thread thread_self(void) {
  return (Thread){.handle = (uintptr_t)own_record.handle, .record = &own_record};
}

void thread_detach(Thread thread) { CloseHandle((HANDLE)thread.handle); }

void thread_join(Thread thread) {
  ASSERT_UNLOCKED();
  WaitForSingleObject((HANDLE)thread.handle, INFINITE);
  CloseHandle((HANDLE)thread.handle);
}

void thread_pointer_open(void) {}
void thread_pointer_close(void) {}
void *thread_pointer(void) { return own_record.pointer; }

bool thread_set_pointer(void *pointer) {
  own_record.pointer = pointer;
  return true;
}

/* Windows has had the call since 2016, but mingw's import library lacks it. */
void thread_set_name(const char *name) {
  typedef HRESULT(WINAPI * Describe)(HANDLE, PCWSTR);
  Describe describe = (Describe)(void (*)(void))GetProcAddress(GetModuleHandleA("kernel32.dll"),
                                                               "SetThreadDescription");
  WCHAR wide[LONGEST_THREAD_NAME];
  if (describe && MultiByteToWideChar(CP_UTF8, 0, name, -1, wide, LONGEST_THREAD_NAME) > 0)
    describe(GetCurrentThread(), wide);
}

/* The tick of timed waits is the host's to choose, with timeBeginPeriod. */
void thread_sharpen_timers(void) {}

bool thread_is_starved(Thread thread, Nanos *processor_time) {
  return (void)thread, (void)processor_time, false;
}

void thread_yield(void) { SwitchToThread(); }
void thread_relax(void) { YieldProcessor(); }

/* Before Windows 11 a process's threads stay in one group of processors. */
static int processors_in_own_groups(void) {
  USHORT groups[64], group_count = sizeof groups / sizeof *groups;
  int count = 0;
  if (!GetProcessGroupAffinity(GetCurrentProcess(), &group_count, groups))
    return (int)GetActiveProcessorCount(0);
  for (USHORT i = 0; i < group_count; i++) count += (int)GetActiveProcessorCount(groups[i]);
  return count;
}

/* A mask covers one group of at most 64 processors, so it counts only where it leaves some out. */
int processors_allowed(void) {
  DWORD_PTR allowed = 0, all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  int count = allowed == all ? processors_in_own_groups() : 0;
  for (DWORD_PTR rest = allowed == all ? 0 : allowed; rest; rest &= rest - 1) count++;
  return count > 1 ? count : 1;
}

int processors_available(void) { return processors_allowed(); }
