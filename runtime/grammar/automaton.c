#include "grammar/automaton.h"

#include <stdlib.h>
#include <string.h>

#define MAX_FRAMES (1U << 19)

/* A node, and in the high half the calls that it is inside: 0, or the number of a frame. A frame is
 * the place to return to. */
typedef uint64_t place;

typedef struct state_record {
    uint32_t first, count; /* its places that take a byte, in order */
    bool may_end;
} state_record;

typedef struct td_map_slot {
    uint64_t key;
    uint32_t value; /* 0 in a free slot */
} td_map_slot;

static uint64_t mix(uint64_t x)
{
    x = (x ^ x >> 32) * 0x9E3779B97F4A7C15U;
    return x ^ x >> 29;
}

static td_map_slot *probe(const td_map *map, uint64_t key)
{
    size_t at = mix(key) & (map->capacity - 1);
    while (map->slots[at].value && map->slots[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->slots[at];
}

/* The key's value, which is 0 if it is new and must then be set. NULL if memory runs out. */
static uint32_t *entry(td_automaton *a, td_map *map, uint64_t key)
{
    if (2 * map->count >= map->capacity) {
        td_map grown = {NULL, map->count, TD_MAX(2 * map->capacity, 64)};
        grown.slots = td_calloc(grown.capacity, sizeof(td_map_slot));
        if (!grown.slots) {
            a->status = TANDEM_E_NO_MEMORY;
            return NULL;
        }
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

static void clear(td_map *map)
{
    td_free(map->slots);
    *map = (td_map){0};
}

static void append(td_automaton *a, td_bytes *list, place item)
{
    if (!td_bytes_append(list, &item, sizeof(item)))
        a->status = TANDEM_E_NO_MEMORY;
}

static bool spend(td_automaton *a, size_t work)
{
    if (work > a->work_left || a->frames.size / sizeof(place) > MAX_FRAMES)
        a->status = a->status ? a->status : TANDEM_E_INVALID;
    a->work_left -= TD_MIN(work, a->work_left);
    return !a->status;
}

static place moved(place from, td_node_id to)
{
    return from >> 32 << 32 | to;
}

static place inside_call(td_automaton *a, place back, td_node_id rule)
{
    uint32_t *frame = entry(a, &a->frame_ids, back);
    if (frame && !*frame) {
        append(a, &a->frames, back);
        *frame = (uint32_t)(a->frames.size / sizeof(place));
    }
    return frame ? (place)*frame << 32 | rule : TD_DEAD;
}

/* Follows the pending places to those that take a byte, and appends these. Whether it met
 * the end. */
static bool close_over(td_automaton *a)
{
    bool may_end = false;
    a->round++;
    while (a->pending.size && spend(a, 1)) {
        a->pending.size -= sizeof(place);
        place at = *(place *)(a->pending.data + a->pending.size);
        uint32_t *seen = (td_node_id)at == TD_DEAD ? NULL : entry(a, &a->visits, at);
        if (!seen || *seen == a->round)
            continue;
        *seen = a->round;
        const td_net_node *node = td_net_at(a->net, (td_node_id)at);
        if (node->kind == TD_NODE_BYTE) {
            append(a, &a->places, at);
        } else if (node->kind == TD_NODE_EITHER) {
            append(a, &a->pending, moved(at, node->next));
            append(a, &a->pending, moved(at, node->other));
        } else if (node->kind == TD_NODE_CALL) {
            append(a, &a->pending, inside_call(a, moved(at, node->next), node->other));
        } else if (at >> 32) {
            append(a, &a->pending, ((place *)a->frames.data)[(at >> 32) - 1]);
        } else {
            may_end = true;
        }
    }
    return may_end;
}

static const state_record *record_of(const td_automaton *a, td_state state)
{
    return (const state_record *)a->states.data + state / a->class_count;
}

static td_state add_state(td_automaton *a, state_record record, int fill)
{
    size_t row = a->class_count * sizeof(td_state);
    if (!td_bytes_reserve(&a->moves, row) || !td_bytes_append(&a->states, &record, sizeof(record)))
        a->status = TANDEM_E_NO_MEMORY;
    if (!spend(a, a->class_count / 4))
        return TD_NO_STATE;
    memset(a->moves.data + a->moves.size, fill, row);
    a->moves.size += row;
    return (td_state)((a->moves.size - row) / sizeof(td_state));
}

static int compare_places(const void *a, const void *b)
{
    return (*(const place *)a > *(const place *)b) - (*(const place *)a < *(const place *)b);
}

/* The state of the places from `first` on, which are dropped again if it is known. */
static td_state intern(td_automaton *a, size_t first, bool may_end)
{
    place *all = (place *)a->places.data;
    size_t count = a->places.size / sizeof(place) - first;
    if (a->status || (count == 0 && !may_end))
        return TD_NO_STATE;
    qsort(all + first, count, sizeof(place), compare_places);
    uint64_t key = may_end;
    for (size_t i = 0; i < count; i++)
        key = mix(key + all[first + i]);
    for (uint32_t *id; (id = entry(a, &a->state_ids, key)); key++) {
        if (!*id)
            return *id = add_state(a, (state_record){(uint32_t)first, (uint32_t)count, may_end},
                                   0xFF);
        const state_record *known = record_of(a, *id);
        if (known->count == count && known->may_end == may_end &&
            memcmp(all + known->first, all + first, count * sizeof(place)) == 0) {
            a->places.size = first * sizeof(place);
            return *id;
        }
    }
    return TD_NO_STATE;
}

td_state td_automaton_explore(td_automaton *automaton, td_state from, uint8_t byte)
{
    td_automaton *a = automaton;
    state_record record = *record_of(a, from);
    if (!spend(a, 1 + record.count / 8))
        return TD_NO_STATE;
    for (size_t i = 0; i < record.count; i++) {
        place at = ((const place *)a->places.data)[record.first + i];
        const td_net_node *node = td_net_at(a->net, (td_node_id)at);
        if (byte >= node->low && byte <= node->high)
            append(a, &a->pending, moved(at, node->next));
    }
    size_t first = a->places.size / sizeof(place);
    td_state to = intern(a, first, close_over(a));
    ((td_state *)a->moves.data)[from + a->classes[byte]] = to;
    return to;
}

td_state td_automaton_init(td_automaton *automaton, const td_net *net, size_t work)
{
    td_automaton *a = automaton;
    *a = (td_automaton){.net = net, .work_left = work};
    bool starts_class[257] = {true};
    for (td_node_id id = 0; id < td_net_count(net); id++) {
        const td_net_node *node = td_net_at(net, id);
        if (node->kind == TD_NODE_BYTE)
            starts_class[node->low] = starts_class[node->high + 1] = true;
    }
    for (size_t byte = 0; byte < 256; byte++) {
        a->class_count += starts_class[byte];
        a->classes[byte] = (uint8_t)(a->class_count - 1);
    }
    append(a, &a->places, TD_DEAD); /* so that the list is never NULL */
    add_state(a, (state_record){0}, 0);
    append(a, &a->pending, net->start);
    return intern(a, 1, close_over(a));
}

td_state td_automaton_shrink(td_automaton *automaton, td_state kept)
{
    td_automaton *a = automaton;
    state_record record = *record_of(a, kept);
    a->places.size = record.count * sizeof(place);
    memmove(a->places.data, a->places.data + record.first * sizeof(place), a->places.size);
    a->states.size = sizeof(state_record);
    a->moves.size = a->class_count * sizeof(td_state);
    a->round = 0;
    clear(&a->state_ids);
    clear(&a->visits);
    td_bytes_trim(&a->places);
    td_bytes_trim(&a->states);
    td_bytes_trim(&a->moves);
    td_bytes_free(&a->pending);
    return intern(a, 0, record.may_end);
}

size_t td_automaton_bytes(const td_automaton *automaton)
{
    return automaton->moves.capacity + automaton->places.capacity + automaton->states.capacity +
           (automaton->visits.capacity + automaton->state_ids.capacity) * sizeof(td_map_slot);
}

bool td_automaton_may_end(const td_automaton *automaton, td_state state)
{
    return record_of(automaton, state)->may_end;
}

bool td_automaton_may_go_on(const td_automaton *automaton, td_state state)
{
    return record_of(automaton, state)->count > 0;
}

void td_automaton_destroy(td_automaton *automaton)
{
    td_bytes_free(&automaton->moves);
    td_bytes_free(&automaton->states);
    td_bytes_free(&automaton->places);
    td_bytes_free(&automaton->frames);
    td_bytes_free(&automaton->pending);
    clear(&automaton->state_ids);
    clear(&automaton->frame_ids);
    clear(&automaton->visits);
}
