/* 64-bit checksums (XXH3), for noticing damage and change. They are no defence against forgery. */
#pragma once

#include "base/common.h"

uint64_t checksum_of(const void *bytes, int64_t count);

/* The same, of bytes that arrive in pieces. */
typedef struct Checksum Checksum;
Checksum *checksum_new(void);
void checksum_add(Checksum *checksum, const void *bytes, int64_t count);
uint64_t checksum_value(const Checksum *checksum);
void checksum_free(Checksum *checksum);
DEFINE_AUTO(Checksum, checksum_free)
