/* Rewrites SPIR-V to convert f16 as badly as Vulkan allows. */
#ifndef TD_TESTS_VULKAN_HALVES_H
#define TD_TESTS_VULKAN_HALVES_H

#include <stddef.h>
#include <stdint.h>

#define SPIRV_HEADER_WORDS 5U

typedef struct spirv_words {
    uint32_t *at; /* for free() */
    size_t count;
} spirv_words;

/* PackHalf2x16 rounds toward zero, so that it never overflows, as on RADV. It and UnpackHalf2x16
 * flush subnormals to zero, as on Turnip. */
spirv_words harshen_halves(const uint32_t *module, size_t count);

#endif
