#include "engine/tally.h"

#include <string.h>

#include "base/alloc.h"

static td_token_count *find_or_insert(td_tally *tally, int32_t token)
{
    size_t low = 0, high = tally->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (tally->counts[middle].token < token)
            low = middle + 1;
        else
            high = middle;
    }
    td_token_count *place = &tally->counts[low];
    if (low == tally->count || place->token != token) {
        memmove(place + 1, place, (tally->count++ - low) * sizeof(*place));
        *place = (td_token_count){.token = token};
    }
    return place;
}

bool td_tally_init(td_tally *tally, const int32_t *text, size_t prompt_len, size_t most)
{
    *tally = (td_tally){
        .counts = td_calloc(most, sizeof(td_token_count)), .text = text, .length = prompt_len};
    for (size_t i = 0; tally->counts && i < prompt_len; i++)
        find_or_insert(tally, text[i]);
    return tally->counts != NULL;
}

void td_tally_destroy(td_tally *tally)
{
    td_free(tally->counts);
    td_bytes_free(&tally->breakers.texts);
}

void td_tally_add(td_tally *tally, int32_t token)
{
    find_or_insert(tally, token)->times++;
    tally->length++;
}
