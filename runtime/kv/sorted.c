#include "kv/sorted.h"

#include <string.h>

static td_prefix **all_of(const td_prefix_index *index)
{
    return (td_prefix **)(void *)index->sorted.data;
}

static size_t count_of(const td_prefix_index *index)
{
    return index->sorted.size / sizeof(td_prefix *);
}

/* By kind, salt and whole pages of tokens. A text comes before those that go on from it. */
static int compare(const td_prefix *prefix, td_text text)
{
    if (prefix->is_long != text.is_long)
        return prefix->is_long ? 1 : -1;
    uint32_t length = td_page_start(text.length);
    int order = strcmp(prefix->salt, td_salt_of(text));
    if (order == 0)
        order =
            memcmp(prefix->tokens, text.tokens, TD_MIN(prefix->length, length) * sizeof(int32_t));
    if (order == 0 && prefix->length != length)
        order = prefix->length > length ? 1 : -1;
    return order;
}

static size_t first_after(const td_prefix_index *index, td_text text)
{
    size_t low = 0, high = count_of(index);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compare(all_of(index)[middle], text) > 0)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bool td_sorted_add(td_prefix_index *index, td_prefix *prefix)
{
    if (!td_bytes_reserve(&index->sorted, sizeof(td_prefix *)))
        return false;
    size_t at = first_after(index, td_text_of(prefix));
    td_prefix **all = all_of(index);
    memmove((void *)(all + at + 1), (void *)(all + at),
            (count_of(index) - at) * sizeof(td_prefix *));
    all[at] = prefix;
    index->sorted.size += sizeof(td_prefix *);
    return true;
}

void td_sorted_remove(td_prefix_index *index, const td_prefix *prefix)
{
    size_t at = first_after(index, td_text_of(prefix)) - 1;
    td_prefix **all = all_of(index);
    while (all[at] != prefix) /* cuts can leave several with one key */
        at--;
    index->sorted.size -= sizeof(td_prefix *);
    memmove((void *)(all + at), (void *)(all + at + 1),
            (count_of(index) - at) * sizeof(td_prefix *));
}

td_neighbours td_sorted_around(const td_prefix_index *index, td_text text)
{
    size_t at = first_after(index, text);
    return (td_neighbours){.before = at > 0 ? all_of(index)[at - 1] : NULL,
                           .after = at < count_of(index) ? all_of(index)[at] : NULL};
}
