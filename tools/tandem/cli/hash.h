/* The hash of a batch's lines and settings. Output files store it, so it must never change. */
#ifndef TD_CLI_HASH_H
#define TD_CLI_HASH_H

#include <stddef.h>
#include <stdint.h>

/* The finaliser of SplitMix64. It maps 0 to 0, and no two numbers to one. */
static inline uint64_t cli_mix(uint64_t x)
{
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9U;
    x = (x ^ x >> 27) * 0x94D049BB133111EBU;
    return x ^ x >> 31;
}

/* FNV-1a, mixed so that any of its bits, and sums of it, are as good as random. */
static inline uint64_t cli_hash(uint64_t salt, const char *data, size_t size)
{
    uint64_t hash = 0xCBF29CE484222325U ^ cli_mix(salt);
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ (uint8_t)data[i]) * 0x100000001B3U;
    return cli_mix(hash);
}

#endif
