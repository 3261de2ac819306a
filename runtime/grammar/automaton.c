#include "grammar/automaton.h"

#include <stdlib.h>
#include <string.h>

/* From its low bits up: a node; the calls that it is inside, as 0 or the number of a frame; and the
 * register. A frame is the place to return to. */
typedef uint64_t place;

#define FRAME_BITS 19
#define MAX_FRAMES ((1U << FRAME_BITS) - 1)
#define ENDLESS (TD_IS_COUNT | (TD_MAX_COUNT + 1)) /* a count that does not run down */
#define SHARED (TD_IS_COUNT | (TD_MAX_COUNT + 2))  /* in a frame: the rule's register is kept */

typedef struct state_record {
    uint32_t first, count; /* its places that take a byte, in order */
    bool may_end;
    uint8_t events;
} state_record;

static place place_at(td_node_id node, uint32_t frame, uint32_t value)
{
    return ((place)value << FRAME_BITS | frame) << TD_NODE_BITS | node;
}

static td_node_id node_of(place at)
{
    return at & (TD_NET_MAX_NODES - 1);
}

static uint32_t frame_of(place at)
{
    return at >> TD_NODE_BITS & MAX_FRAMES;
}

static uint32_t register_of(place at)
{
    return (uint32_t)(at >> (TD_NODE_BITS + FRAME_BITS));
}

static uint32_t *entry(td_automaton *a, td_map *map, uint64_t key)
{
    uint32_t *value = td_map_entry(map, key);
    if (!value)
        a->status = TANDEM_E_NO_MEMORY;
    return value;
}

static void append(td_automaton *a, td_bytes *list, place item)
{
    if (!td_bytes_append(list, &item, sizeof(item)))
        a->status = TANDEM_E_NO_MEMORY;
}

bool td_automaton_spend(td_automaton *automaton, size_t work)
{
    td_automaton *a = automaton;
    if (!a->status && (work > a->work_left || a->frames.size / sizeof(place) >= MAX_FRAMES ||
                       (a->most_bytes && td_automaton_bytes(a) > a->most_bytes)))
        a->status = TANDEM_E_INVALID;
    a->work_left -= TD_MIN(work, a->work_left);
    return !a->status;
}

static place moved(place from, td_node_id to)
{
    return place_at(to, frame_of(from), register_of(from));
}

static place with_register(place at, uint32_t value)
{
    return place_at(node_of(at), frame_of(at), value);
}

/* 0 if memory runs out. */
static uint32_t frame_for(td_automaton *a, place back)
{
    uint32_t *frame = entry(a, &a->frame_ids, back);
    if (frame && !*frame) {
        append(a, &a->frames, back);
        *frame = (uint32_t)(a->frames.size / sizeof(place));
    }
    return frame ? *frame : 0;
}

static place returned(const td_automaton *a, place at)
{
    place back = ((const place *)a->frames.data)[frame_of(at) - 1];
    return register_of(back) == SHARED ? with_register(back, register_of(at)) : back;
}

/* Where a node that takes no byte leads, apart from an EITHER's second way. */
static place followed(td_automaton *a, place at, const td_net_node *node)
{
    place next = moved(at, node->next);
    uint32_t value = register_of(at);
    switch ((td_node_kind)node->kind) {
    case TD_NODE_CALL:
        return place_at(node->other, frame_for(a, with_register(next, SHARED)), value);
    case TD_NODE_SCOPE:
        return place_at(node->other, frame_for(a, next), 0);
    case TD_NODE_SET:
        return with_register(next, node->other);
    case TD_NODE_COUNT:
        if (value == ENDLESS)
            return next;
        if (value - TD_IS_COUNT < node->low + node->other)
            return TD_DEAD;
        return with_register(next, value - node->low);
    case TD_NODE_MARK:
        return value & node->other ? TD_DEAD : with_register(next, value | node->other);
    case TD_NODE_CHECK:
        return (value & node->other) == node->other ? next : TD_DEAD;
    case TD_NODE_RETURN:
        return returned(a, at);
    default:
        return next;
    }
}

/* Follows the pending places to those that take a byte, and appends these. */
static state_record close_over(td_automaton *a)
{
    state_record record = {.first = (uint32_t)(a->places.size / sizeof(place))};
    a->round++;
    while (a->pending.size && td_automaton_spend(a, 1)) {
        a->pending.size -= sizeof(place);
        place at = *(place *)(a->pending.data + a->pending.size);
        uint32_t *seen = node_of(at) == TD_DEAD ? NULL : entry(a, &a->visits, at);
        if (!seen || *seen == a->round)
            continue;
        *seen = a->round;
        const td_net_node *node = td_net_at(a->net, node_of(at));
        if (node->kind == TD_NODE_BYTE)
            append(a, &a->places, at);
        else if (node->kind == TD_NODE_RETURN && !frame_of(at))
            record.may_end = true;
        else
            append(a, &a->pending, followed(a, at, node));
        if (node->kind == TD_NODE_EITHER)
            append(a, &a->pending, moved(at, node->other));
        else if (node->kind == TD_NODE_EVENT)
            record.events |= (uint8_t)node->other;
    }
    record.count = (uint32_t)(a->places.size / sizeof(place)) - record.first;
    return record;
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
    if (!td_automaton_spend(a, a->class_count / 4))
        return TD_NO_STATE;
    memset(a->moves.data + a->moves.size, fill, row);
    a->moves.size += row;
    return (td_state)((a->moves.size - row) / sizeof(td_state));
}

static int compare_places(const void *a, const void *b)
{
    return (*(const place *)a > *(const place *)b) - (*(const place *)a < *(const place *)b);
}

/* The state of a record whose places are the last. They are dropped again if it is known. */
static td_state intern(td_automaton *a, state_record record)
{
    if (a->status || (record.count == 0 && !record.may_end))
        return TD_NO_STATE;
    place *all = (place *)a->places.data, *own = all + record.first;
    qsort(own, record.count, sizeof(place), compare_places);
    uint64_t key = 2U * record.events + record.may_end;
    for (size_t i = 0; i < record.count; i++)
        key = td_mix_u64(key + own[i]);
    for (uint32_t *id; (id = entry(a, &a->state_ids, key)); key++) {
        if (!*id)
            return *id = add_state(a, record, 0xFF);
        const state_record *known = record_of(a, *id);
        if (known->count == record.count && known->may_end == record.may_end &&
            known->events == record.events &&
            memcmp(all + known->first, own, record.count * sizeof(place)) == 0) {
            a->places.size = record.first * sizeof(place);
            return *id;
        }
    }
    return TD_NO_STATE;
}

td_state td_automaton_explore(td_automaton *automaton, td_state from, uint8_t byte)
{
    td_automaton *a = automaton;
    state_record record = *record_of(a, from);
    if (!td_automaton_spend(a, 1 + record.count / 8))
        return TD_NO_STATE;
    for (size_t i = 0; i < record.count; i++) {
        place at = ((const place *)a->places.data)[record.first + i];
        const td_net_node *node = td_net_at(a->net, node_of(at));
        if (byte >= node->low && byte <= node->high)
            append(a, &a->pending, moved(at, node->next));
    }
    td_state to = intern(a, close_over(a));
    ((td_state *)a->moves.data)[from + a->classes[byte]] = to;
    return to;
}

td_state td_automaton_init_rule(td_automaton *automaton, const td_net *net, size_t first,
                                td_node_id rule, size_t work)
{
    td_automaton *a = automaton;
    *a = (td_automaton){.net = net, .work_left = work};
    bool starts_class[257] = {true};
    for (td_node_id id = (td_node_id)first; id < td_net_count(net); id++) {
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
    append(a, &a->pending, rule);
    return intern(a, close_over(a));
}

td_state td_automaton_init(td_automaton *automaton, const td_net *net, size_t work)
{
    return td_automaton_init_rule(automaton, net, 0, net->start, work);
}

td_state td_automaton_blur(td_automaton *automaton, td_state state, size_t horizon)
{
    td_automaton *a = automaton;
    state_record record = *record_of(a, state);
    const place *own = (const place *)a->places.data + record.first;
    size_t far = TD_IS_COUNT + horizon + a->net->most_reserved, near = 0;
    while (near < record.count && register_of(own[near]) <= far)
        near++;
    if (near == record.count)
        return state;
    for (size_t i = 0; i < record.count; i++)
        append(a, &a->pending, register_of(own[i]) > far ? with_register(own[i], ENDLESS) : own[i]);
    state_record blurred = close_over(a);
    blurred.may_end = record.may_end;
    return intern(a, blurred);
}

static place renumbered(place at, const uint32_t *numbers)
{
    return place_at(node_of(at), numbers[frame_of(at)], register_of(at));
}

/* Keeps the frames that the places are inside. One always comes after the one around it. */
static void shrink_frames(td_automaton *a)
{
    td_bytes old = a->frames;
    const place *frames = (const place *)old.data;
    place *places = (place *)a->places.data;
    size_t frame_count = old.size / sizeof(place), place_count = a->places.size / sizeof(place);
    uint32_t *numbers = td_calloc(frame_count + 1, sizeof(*numbers));
    if (!numbers) {
        a->status = TANDEM_E_NO_MEMORY;
        return;
    }
    for (size_t i = 0; i < place_count; i++) {
        for (uint32_t at = frame_of(places[i]); at && !numbers[at]; at = frame_of(frames[at - 1]))
            numbers[at] = 1;
    }
    a->frames = (td_bytes){0};
    td_map_clear(&a->frame_ids);
    for (size_t at = 1; at <= frame_count; at++) {
        if (numbers[at] && td_automaton_spend(a, 1))
            numbers[at] = frame_for(a, renumbered(frames[at - 1], numbers));
    }
    for (size_t i = 0; i < place_count; i++)
        places[i] = renumbered(places[i], numbers);
    td_free(numbers);
    td_bytes_free(&old);
}

td_state td_automaton_shrink(td_automaton *automaton, td_state kept)
{
    td_automaton *a = automaton;
    state_record record = *record_of(a, kept);
    a->places.size = record.count * sizeof(place);
    memmove(a->places.data, a->places.data + record.first * sizeof(place), a->places.size);
    record.first = 0;
    a->states.size = sizeof(state_record);
    a->moves.size = a->class_count * sizeof(td_state);
    a->round = 0;
    td_map_clear(&a->state_ids);
    td_map_clear(&a->visits);
    td_bytes_trim(&a->places);
    td_bytes_trim(&a->states);
    td_bytes_trim(&a->moves);
    td_bytes_free(&a->pending);
    shrink_frames(a);
    return intern(a, record);
}

size_t td_automaton_bytes(const td_automaton *automaton)
{
    const td_automaton *a = automaton;
    return a->moves.capacity + a->places.capacity + a->states.capacity + a->frames.capacity +
           (a->visits.capacity + a->state_ids.capacity + a->frame_ids.capacity) *
               sizeof(td_map_slot);
}

unsigned td_automaton_events(const td_automaton *automaton, td_state state)
{
    return record_of(automaton, state)->events;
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
    td_map_clear(&automaton->state_ids);
    td_map_clear(&automaton->frame_ids);
    td_map_clear(&automaton->visits);
}
