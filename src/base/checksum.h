/* 64-bit checksums (XXH3), for detecting corruption and change. They are no defence against forgery. */
#pragma once

#include "base/common.h"

uint64_t checksum_of(const void *bytes, int64_t count);

/* So that ranks can share the work, a large file's checksum is the sum of its blocks', each seeded with its number. */
uint64_t checksum_of_block(const void *bytes, int64_t count, int64_t number);

/* Either, of bytes that arrive in pieces. For up to one block they are the same. */
typedef struct Checksum Checksum;
Checksum *checksum_new(void);
Checksum *checksum_new_in_blocks(int64_t block_bytes);
void checksum_add(Checksum *checksum, const void *bytes, int64_t count);
uint64_t checksum_value(const Checksum *checksum);
void checksum_free(Checksum *checksum);
DEFINE_AUTO(Checksum, checksum_free)

/* A set of checksums, or of any 64-bit hashes. {0} is empty. */
typedef struct {
    uint64_t *slots;
    int64_t size, count;
    uint64_t digest; /* the same for the same members */
} HashSet;

void hash_set_add(HashSet *set, uint64_t hash);
bool hash_set_has(const HashSet *set, uint64_t hash);
void hash_set_free(HashSet *set);
#define AUTO_HASH_SET __attribute__((cleanup(hash_set_free))) HashSet
