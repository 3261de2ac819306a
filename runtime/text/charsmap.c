/* The table is the size of a trie, that trie, and then the replacements, each with a NUL.
 *
 * The trie is a double array of 32-bit *units*. A node's children lie at its own index XOR its
 * offset XOR their byte, and each repeats that byte as its label, which tells it from a stranger.
 * Where an entry ends, the child for byte 0 holds the place of its replacement. */
#include "text/charsmap.h"

#include <string.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "text/utf8.h"

#define IS_VALUE 0x80000000U
#define ENDS_ENTRY 0x100U
#define HAS_WIDE_OFFSET 0x200U

struct td_charsmap {
    size_t unit_count, text_bytes;
    const char *texts;
    uint32_t units[];
};

tandem_status td_charsmap_create(const char *bytes, size_t size, td_charsmap **out,
                                 tandem_error *err)
{
    *out = NULL;
    uint32_t trie_bytes = 0;
    if (size > sizeof(trie_bytes))
        memcpy(&trie_bytes, bytes, sizeof(trie_bytes));
    size_t texts_at = sizeof(trie_bytes) + trie_bytes;
    if (!trie_bytes || trie_bytes % sizeof(uint32_t) || texts_at >= size || bytes[size - 1] ||
        td_utf8_valid_prefix(bytes + texts_at, size - texts_at) < size - texts_at)
        return td_fail(err, TANDEM_E_FORMAT, "\"precompiled_charsmap\" is damaged");

    td_charsmap *map = *out = td_zalloc(sizeof(*map) + size);
    if (!map)
        return td_fail_no_memory(err);
    memcpy(map->units, bytes + sizeof(trie_bytes), size - sizeof(trie_bytes));
    map->unit_count = trie_bytes / sizeof(uint32_t);
    map->texts = (const char *)map->units + trie_bytes;
    map->text_bytes = size - texts_at;
    return TANDEM_OK;
}

tandem_status td_charsmap_from_base64(const char *text, td_charsmap **out, tandem_error *err)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    *out = NULL;
    size_t length = strspn(text, digits), size = 0;
    if (text[length + strspn(text + length, "=")])
        return td_fail(err, TANDEM_E_FORMAT, "\"precompiled_charsmap\" is not base64");
    unsigned char *bytes = td_zalloc(length);
    if (!bytes)
        return td_fail_no_memory(err);
    uint32_t bits = 0;
    for (size_t i = 0; i < length; i++) {
        bits = (bits & 0x3fU) << 6 | (uint32_t)(strchr(digits, text[i]) - digits);
        if (i % 4)
            bytes[size++] = (unsigned char)(bits >> (6 - 2 * (i % 4)));
    }
    tandem_status status = td_charsmap_create((const char *)bytes, size, out, err);
    td_free(bytes);
    return status;
}

static size_t offset_of(uint32_t unit)
{
    return (size_t)(unit >> 10) << (unit & HAS_WIDE_OFFSET ? 8 : 0);
}

/* NULL where a damaged trie points outside the texts, or into a character. */
static const char *replacement_at(const td_charsmap *map, size_t index)
{
    size_t at = index < map->unit_count ? map->units[index] & ~IS_VALUE : SIZE_MAX;
    if (at >= map->text_bytes || td_utf8_next(map->texts + at, map->text_bytes - at) <= 0)
        return NULL;
    return map->texts + at;
}

const char *td_charsmap_find(const td_charsmap *map, const char *text, size_t length)
{
    size_t children = offset_of(map->units[0]);
    for (size_t i = 0; i < length && text[i]; i++) {
        unsigned char byte = (unsigned char)text[i];
        size_t node = children ^ byte;
        if (node >= map->unit_count || (map->units[node] & (IS_VALUE | 0xffU)) != byte)
            return NULL;
        children = node ^ offset_of(map->units[node]);
        if (map->units[node] & ENDS_ENTRY)
            return replacement_at(map, children);
    }
    return NULL;
}
