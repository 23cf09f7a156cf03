/*
 * The module spec_native: what the specs need of the system, with no shell. It shares no code with
 * the library, since a library that hangs cannot be trusted to time itself out.
 */
#include <lauxlib.h>
#include <lua.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __GLIBC__
#include <malloc.h>
#endif

static char last_words[4096];

#ifdef _WIN32
#include <io.h>
#include <windows.h>
#else
#include <poll.h>
#include <time.h>
#include <unistd.h>
#endif

static void say(const char *text) {
  if (write(STDOUT_FILENO, text, (unsigned)strlen(text)) < 0) _Exit(1);
}

static void on_end(int number) {
  say(number == SIGABRT || number == SIGSEGV ? "the process died in\n" : "timed out in\n");
  say(last_words);
  _Exit(1);
}

#ifdef _WIN32

static void CALLBACK on_timer(void *unused, BOOLEAN has_fired) {
  (void)unused, (void)has_fired;
  on_end(0);
}

static void set_alarm(unsigned seconds) {
  static HANDLE timer;
  if (timer) DeleteTimerQueueTimer(NULL, timer, NULL);
  CreateTimerQueueTimer(&timer, NULL, on_timer, NULL, seconds * 1000, 0, 0);
}

/* Its handler runs on a new thread, as for a key. */
static DWORD WINAPI raise_ctrl_c(void *unused) { return (void)unused, (DWORD)raise(SIGINT); }

static int ctrl_c(lua_State *L) {
  (void)L;
  CloseHandle(CreateThread(NULL, 0, raise_ctrl_c, NULL, 0, NULL));
  return 0;
}

static int thread_name(lua_State *L) {
  typedef HRESULT(WINAPI * Get)(HANDLE, PWSTR *);
  Get get =
      (Get)(void (*)(void))GetProcAddress(GetModuleHandleA("kernel32"), "GetThreadDescription");
  PWSTR wide;
  char name[256] = "";
  if (SUCCEEDED(get(GetCurrentThread(), &wide))) {
    WideCharToMultiByte(CP_UTF8, 0, wide, -1, name, sizeof name, NULL, NULL);
    LocalFree(wide);
  }
  lua_pushstring(L, name);
  return 1;
}

static void sleep_milliseconds(unsigned milliseconds) { Sleep(milliseconds); }

static int wait_until_ready(int handle, int milliseconds) {
  return WaitForSingleObject(LongToHandle(handle), (DWORD)milliseconds) == WAIT_OBJECT_0;
}

static int process_id(lua_State *L) { return lua_pushinteger(L, GetCurrentProcessId()), 1; }

static int is_alive(lua_State *L) {
  HANDLE process = OpenProcess(SYNCHRONIZE, FALSE, (DWORD)luaL_checkinteger(L, 1));
  lua_pushboolean(L, process && WaitForSingleObject(process, 0) == WAIT_TIMEOUT);
  if (process) CloseHandle(process);
  return 1;
}

#else

static void set_alarm(unsigned seconds) {
#ifdef __EMSCRIPTEN__
  (void)seconds; /* the web has no signals, so there the runner has the limit */
#else
  if (last_words[0]) signal(SIGALRM, on_end);
  alarm(seconds);
#endif
}

static void sleep_milliseconds(unsigned milliseconds) {
  struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
  while (nanosleep(&left, &left) != 0) continue;
}

static int wait_until_ready(int descriptor, int milliseconds) {
  return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, milliseconds) == 1;
}

static int ctrl_c(lua_State *L) { return (void)L, kill(getpid(), SIGINT), 0; }

/* (seconds): the thread hears no interrupt for that long, as if the system did not run it. */
static int starve(lua_State *L) {
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGURG);
  pthread_sigmask(SIG_BLOCK, &interrupt, NULL);
  sleep_milliseconds((unsigned)(luaL_checknumber(L, 1) * 1000));
  pthread_sigmask(SIG_UNBLOCK, &interrupt, NULL);
  return 0;
}

#endif

/* A sanitizer's own handler tells more. */
static void catch_crash(int number) {
  if (!getenv("SPEC_SANITIZED")) signal(number, on_end);
}

/* (seconds [, text]): ends the process after that long, or at a crash, having printed the text. */
static int limit_time(lua_State *L) {
  snprintf(last_words, sizeof last_words, "%s", luaL_optstring(L, 2, ""));
  if (last_words[0]) catch_crash(SIGABRT), catch_crash(SIGSEGV);
  set_alarm((unsigned)luaL_checkinteger(L, 1));
  return 0;
}

/* (seconds): a C call that no interrupt ends. */
static int sleep_in_c(lua_State *L) {
  sleep_milliseconds((unsigned)(luaL_checknumber(L, 1) * 1000));
  return 0;
}

/* (what pollfd or pollHandle gave, seconds) */
static int is_ready(lua_State *L) {
  int milliseconds = (int)(luaL_checknumber(L, 2) * 1000);
  lua_pushboolean(L, wait_until_ready((int)luaL_checkinteger(L, 1), milliseconds));
  return 1;
}

/* (address of a C function, as spec_plugin gives it) -> what the function returns */
static int call_address(lua_State *L) {
  int (*function)(void);
  memcpy(&function, luaL_checkstring(L, 1), sizeof function);
  lua_pushinteger(L, function());
  return 1;
}

#ifdef __GLIBC__
/* () -> the bytes that the process has from malloc. Unlike its resident size, this falls again. */
static int heap_bytes(lua_State *L) {
  struct mallinfo2 heap = mallinfo2();
  lua_pushinteger(L, (lua_Integer)heap.uordblks + (lua_Integer)heap.hblkhd);
  return 1;
}
#endif

int luaopen_spec_native(lua_State *L) {
  static const luaL_Reg FUNCTIONS[] = {{"limitTime", limit_time},
                                       {"sleep", sleep_in_c},
                                       {"isReady", is_ready},
                                       {"ctrlC", ctrl_c},
                                       {"callAddress", call_address},
#ifdef _WIN32
                                       {"threadName", thread_name},

                                       {"pid", process_id},
                                       {"isAlive", is_alive},
#else
                                       {"starve", starve},
#endif
#ifdef __GLIBC__
                                       {"heapBytes", heap_bytes},
#endif
                                       {0}};
  luaL_newlib(L, FUNCTIONS);
  return 1;
}
