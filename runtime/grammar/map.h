/* A hash table from 64 bits to a number that is not 0. Zero is the empty one. */
#ifndef TD_GRAMMAR_MAP_H
#define TD_GRAMMAR_MAP_H

#include "base/arith.h"

typedef struct td_map_slot {
    uint64_t key;
    uint32_t value; /* 0 in a free slot */
} td_map_slot;

typedef struct td_map {
    td_map_slot *slots;
    size_t count, capacity;
} td_map;

/* The key's value, which is 0 if it is new and must then be set. Valid until the next call. NULL
 * if memory runs out. */
uint32_t *td_map_entry(td_map *map, uint64_t key);

/* 0 if it lacks the key. */
uint32_t td_map_get(const td_map *map, uint64_t key);
void td_map_clear(td_map *map);

/* These fold more into a key. */
uint64_t td_key_with_bytes(uint64_t key, const void *bytes, size_t length);

static inline uint64_t td_key_with(uint64_t key, uint64_t word)
{
    return td_mix_u64(td_mix_u64(key + 1) ^ word);
}

#endif
