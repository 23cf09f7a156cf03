/* 64-bit hashes, which differ between systems and so are never stored. */
#ifndef BASE_DIGEST_H
#define BASE_DIGEST_H

#include <stdint.h>
#include <string.h>

static inline uint64_t digest_mix(uint64_t digest, uint64_t word) {
  digest = (digest ^ word) * 0x9E3779B97F4A7C15U;
  digest = (digest ^ digest >> 32) * 0xD6E8FEB86659FD93U;
  return digest ^ digest >> 29;
}

/* A word that has each of at most 8 bytes. The reads overlap, so that their sizes are constant. */
static inline uint64_t digest_tail(const unsigned char *at, size_t size) {
  uint32_t low, high;
  if (size < sizeof low)
    return size ? (uint64_t)at[0] << 16 | (uint64_t)at[size / 2] << 8 | at[size - 1] : 0;
  memcpy(&low, at, sizeof low);
  memcpy(&high, at + size - sizeof high, sizeof high);
  return (uint64_t)high << 32 | low;
}

static inline uint64_t digest_bytes(uint64_t seed, const void *bytes, size_t size) {
  uint64_t digest = digest_mix(seed, size), word;
  const unsigned char *at = bytes;
  for (; size > sizeof word; size -= sizeof word, at += sizeof word) {
    memcpy(&word, at, sizeof word);
    digest = digest_mix(digest, word);
  }
  return digest_mix(digest + 1, digest_tail(at, size));
}

#endif
