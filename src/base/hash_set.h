/* A set of 64-bit hashes. */
#pragma once

#include "base/common.h"

/* {0} is empty. */
typedef struct {
    uint64_t *slots;
    int64_t size, count;
    uint64_t digest; /* the same for the same members */
} HashSet;

void hash_set_add(HashSet *set, uint64_t hash);
bool hash_set_has(const HashSet *set, uint64_t hash);
void hash_set_free(HashSet *set);
#define AUTO_HASH_SET __attribute__((cleanup(hash_set_free))) HashSet
