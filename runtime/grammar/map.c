#include "grammar/map.h"

#include <string.h>

#include "base/alloc.h"

static td_map_slot *probe(const td_map *map, uint64_t key)
{
    size_t at = td_mix_u64(key) & (map->capacity - 1);
    while (map->slots[at].value && map->slots[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->slots[at];
}

uint32_t *td_map_entry(td_map *map, uint64_t key)
{
    if (2 * map->count >= map->capacity) {
        td_map grown = {NULL, map->count, TD_MAX(2 * map->capacity, 64)};
        grown.slots = td_calloc(grown.capacity, sizeof(td_map_slot));
        if (!grown.slots)
            return NULL;
        for (size_t i = 0; i < map->capacity; i++) {
            if (map->slots[i].value)
                *probe(&grown, map->slots[i].key) = map->slots[i];
        }
        td_free(map->slots);
        *map = grown;
    }
    td_map_slot *slot = probe(map, key);
    map->count += !slot->value;
    slot->key = key;
    return &slot->value;
}

uint32_t td_map_get(const td_map *map, uint64_t key)
{
    return map->capacity ? probe(map, key)->value : 0;
}

void td_map_clear(td_map *map)
{
    td_free(map->slots);
    *map = (td_map){0};
}

uint64_t td_key_with_bytes(uint64_t key, const void *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, TD_MIN(length - at, sizeof(word)));
        key = td_key_with(key, word);
    }
    return td_key_with(key, length);
}
