/* Streams on Windows. A pipe of the C library cannot be waited for, so a waiter looks and naps. */
#include "platform/choice.h"

#include "platform/stream.h"
#include "platform/thread.h"
#include "platform/windows/system.h"

#include <errno.h>
#include <fcntl.h>
#include <io.h>
#include <stdlib.h>

/* A busy child usually answers within this time, and a nap lasts a whole tick of the system. */
#define LOOKING_TIME (200 * MICROSECOND)

static HANDLE handle_of_stream(FILE *stream) {
  return _fileno(stream) < 0 ? NULL : (HANDLE)_get_osfhandle(_fileno(stream));
}

FILE *stream_open(int descriptor, Direction direction) {
  DWORD mode = PIPE_NOWAIT;
  if (direction == FOR_WRITING)
    SetNamedPipeHandleState((HANDLE)_get_osfhandle(descriptor), &mode, NULL, NULL);
  return _fdopen(descriptor, direction == FOR_READING ? "r" : "w");
}

void stream_keep_from_children(FILE *stream) {
  SetHandleInformation(handle_of_stream(stream), HANDLE_FLAG_INHERIT, 0);
}

FILE *stream_create(const char *path) {
  FILE *stream = fopen(path, "wb");
  if (stream) stream_keep_from_children(stream);
  return stream;
}

void stream_note_opening(void) {} /* the system knows when the process began */

static bool is_written_since_start(HANDLE file) {
  BY_HANDLE_FILE_INFORMATION about;
  FILETIME began, ended, kernel, user;
  return GetFileInformationByHandle(file, &about) && (about.nFileSizeLow || about.nFileSizeHigh) &&
         GetProcessTimes(GetCurrentProcess(), &began, &ended, &kernel, &user) &&
         CompareFileTime(&about.ftLastWriteTime, &began) >= 0;
}

/* A file that any program has open refuses to be opened without sharing. */
bool stream_file_is_in_use(const char *path, bool counts_closed) {
  HANDLE file = CreateFileA(path, GENERIC_READ, 0, NULL, OPEN_EXISTING, 0, NULL);
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): the system's constant */
  if (file == INVALID_HANDLE_VALUE) return GetLastError() == ERROR_SHARING_VIOLATION;
  bool is_in_use = counts_closed && is_written_since_start(file);
  CloseHandle(file);
  return is_in_use;
}

/* _isatty would take the null device for a terminal too. */
bool stream_is_terminal(FILE *stream) {
  DWORD mode;
  return GetConsoleMode(handle_of_stream(stream), &mode);
}

void stream_make_binary(FILE *stream) { (void)_setmode(_fileno(stream), _O_BINARY); }
void stream_lock(FILE *stream) { _lock_file(stream); }
void stream_unlock(FILE *stream) { _unlock_file(stream); }

#if defined(_UCRT) && defined(__MINGW32__) /* Microsoft's stdio.h has it, and mingw's does not */
_CRTIMP errno_t __cdecl _get_stream_buffer_pointers(FILE *, char ***, char ***, int **);
#endif

static bool has_buffered_input(FILE *stream) {
#ifdef _UCRT
  int *count;
  _get_stream_buffer_pointers(stream, NULL, NULL, &count);
  return *count > 0;
#else
  return stream->_cnt > 0;
#endif
}

static bool has_input(FILE *stream) {
  HANDLE handle = handle_of_stream(stream);
  DWORD count;
  if (GetFileType(handle) == FILE_TYPE_PIPE)
    return !PeekNamedPipe(handle, NULL, 0, NULL, &count, NULL) || count > 0;
  return !GetNumberOfConsoleInputEvents(handle, &count) || count > 0;
}

bool stream_would_block(FILE *stream, Direction direction) {
  return direction == FOR_READING && !has_buffered_input(stream) && !has_input(stream);
}

/* A read blocks all the same until a console's line is whole, and for the byte after a "\r". */
int stream_next_byte(FILE *stream) {
  if (has_buffered_input(stream)) return _getc_nolock(stream);
  _doserrno = 0;
  signals_begin_read();
  int byte = _getc_nolock(stream);
  signals_end_read();
  return byte;
}

bool stream_may_try_again(void) { return _doserrno == ERROR_OPERATION_ABORTED; }

void stream_wait(FILE *stream, Direction direction, Nanos longest) {
  for (Nanos end = clock_real() + LOOKING_TIME; direction == FOR_READING && clock_real() < end;) {
    if (has_input(stream)) return;
    thread_yield();
  }
  clock_sleep(nanos_min(longest, MILLISECOND));
}

long stream_write(FILE *stream, const char *bytes, size_t size) {
  DWORD count = (DWORD)(size < STREAM_WRITE_SIZE ? size : STREAM_WRITE_SIZE);
  bool is_written = WriteFile(handle_of_stream(stream), bytes, count, &count, NULL);
  return is_written ? (long)count : -last_error_as_errno();
}
