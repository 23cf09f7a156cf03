#include "platform/stream.h"

static ReadStop explain_end(FILE *stream) {
  if (!ferror(stream) || !stream_may_try_again()) return READ_END;
  clearerr(stream);
  return READ_WOULD_BLOCK;
}

ReadStop stream_read(FILE *stream, Reading *reading) {
  Reading now = *reading; /* a copy, so that storing a byte cannot be taken to change it */
  ReadStop stop = READ_FULL;
  while (now.count < now.size && stop == READ_FULL) {
    if (!now.may_block && stream_would_block(stream, FOR_READING)) {
      stop = READ_WOULD_BLOCK;
      break;
    }
    int byte = stream_next_byte(stream);
    if (byte != EOF) now.into[now.count++] = (char)byte;
    if (byte == EOF || byte == now.delimiter)
      stop = byte == EOF ? explain_end(stream) : READ_DELIMITER;
  }
  reading->count = now.count;
  return stop;
}
