#include "grammar/net.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MOST_UNROLLED 8U     /* optional repeats; more are counted in the register */
#define FORGOTTEN UINT32_MAX /* in `known` */

td_node_id td_net_refuse(td_net *net, const char *format, ...)
{
    if (net->status)
        return TD_DEAD;
    char text[400];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    net->status = td_fail(net->err, TANDEM_E_INVALID, "%s%s", net->where, text);
    return TD_DEAD;
}

td_node_id td_net_too_large(td_net *net)
{
    return td_net_refuse(net, " is too large to enforce; drop long lists, deep nesting and "
                              "choices that overlap");
}

td_node_id td_net_no_memory(td_net *net)
{
    if (!net->status)
        net->status = td_fail_no_memory(net->err);
    return TD_DEAD;
}

bool td_net_spend(td_net *net, size_t work)
{
    if (work > net->work_left)
        td_net_too_large(net);
    net->work_left -= TD_MIN(work, net->work_left);
    return !net->status;
}

bool td_net_append(td_net *net, td_bytes *list, const void *item, size_t size)
{
    if (!net->status && !td_bytes_append(list, item, size))
        td_net_no_memory(net);
    return !net->status;
}

static td_node_id add(td_net *net, td_net_node node)
{
    if (td_net_count(net) >= net->most_nodes)
        return td_net_too_large(net);
    if (!td_net_append(net, &net->nodes, &node, sizeof(node)))
        return TD_DEAD;
    return (td_node_id)td_net_count(net) - 1;
}

void td_net_init(td_net *net, size_t work, tandem_error *err)
{
    *net =
        (td_net){.err = err, .where = "grammar", .most_nodes = TD_NET_MAX_NODES, .work_left = work};
    td_net_hole(net);
    add(net, (td_net_node){.kind = TD_NODE_RETURN});
}

void td_net_destroy(td_net *net)
{
    td_bytes_free(&net->nodes);
    td_map_clear(&net->known);
}

void td_net_cut(td_net *net, size_t first)
{
    size_t work = td_net_count(net) - first; /* what is thrown away counts too */
    net->nodes.size = first * sizeof(td_net_node);
    if (net->newest_known >= first) {
        for (size_t i = 0; i < net->known.capacity; i++) {
            if (net->known.slots[i].value >= first)
                net->known.slots[i].value = FORGOTTEN;
        }
        net->newest_known = (td_node_id)first - 1;
        work += net->known.capacity / 16;
    }
    net->work_left -= TD_MIN(work, net->work_left);
}

bool td_net_recover(td_net *net, size_t first)
{
    if (net->status != TANDEM_E_INVALID)
        return false;
    net->status = TANDEM_OK;
    td_net_cut(net, first);
    return true;
}

td_node_id td_net_remember(td_net *net, uint64_t key, td_node_id rule)
{
    if (net->status || rule == TD_DEAD)
        return TD_DEAD;
    uint32_t *entry = td_map_entry(&net->known, key);
    if (!entry)
        return td_net_no_memory(net);
    net->newest_known = TD_MAX(net->newest_known, rule);
    *entry = rule;
    return rule;
}

td_node_id td_net_recall(const td_net *net, uint64_t key)
{
    td_node_id rule = td_map_get(&net->known, key);
    return rule == FORGOTTEN ? TD_DEAD : rule;
}

td_node_id td_net_range(td_net *net, unsigned low, unsigned high, td_node_id next)
{
    if (next == TD_DEAD || low > high)
        return TD_DEAD;
    return add(net, (td_net_node){next, TD_DEAD, TD_NODE_BYTE, (uint8_t)low, (uint8_t)high});
}

td_node_id td_net_bytes(td_net *net, const char *bytes, size_t length, td_node_id next)
{
    while (next && length-- > 0)
        next = td_net_range(net, (uint8_t)bytes[length], (uint8_t)bytes[length], next);
    return next;
}

td_node_id td_net_text(td_net *net, const char *text, td_node_id next)
{
    return td_net_bytes(net, text, strlen(text), next);
}

td_node_id td_net_either(td_net *net, td_node_id a, td_node_id b)
{
    if (a == TD_DEAD || b == TD_DEAD)
        return a + b;
    return add(net, (td_net_node){.next = a, .other = b});
}

td_node_id td_net_call(td_net *net, td_node_id rule, td_node_id next)
{
    if (rule == TD_DEAD || next == TD_DEAD)
        return TD_DEAD;
    /* A jump: so a rule that starts with itself makes a loop, and no endless stack. */
    if (next == TD_RETURN)
        return rule;
    return add(net, (td_net_node){.next = next, .other = rule, .kind = TD_NODE_CALL});
}

td_node_id td_net_step(td_net *net, td_node_kind kind, uint32_t other, td_node_id next)
{
    if (next == TD_DEAD)
        return TD_DEAD;
    net->has_events |= kind == TD_NODE_EVENT;
    return add(net, (td_net_node){.next = next, .other = other, .kind = (uint8_t)kind});
}

static td_node_id scope(td_net *net, uint32_t value, td_node_id rule, td_node_id next)
{
    rule = td_net_step(net, TD_NODE_SET, value, rule);
    return rule == TD_DEAD ? TD_DEAD : td_net_step(net, TD_NODE_SCOPE, rule, next);
}

td_node_id td_net_with_marks(td_net *net, td_node_id rule, td_node_id next)
{
    return scope(net, 0, rule, next);
}

td_node_id td_net_with_count(td_net *net, uint32_t count, td_node_id rule, td_node_id next)
{
    return scope(net, TD_IS_COUNT | TD_MIN(count, TD_MAX_COUNT), rule, next);
}

td_node_id td_net_count_down(td_net *net, bool takes_one, uint32_t reserved, td_node_id next)
{
    if (next == TD_DEAD)
        return TD_DEAD;
    net->most_reserved = TD_MAX(net->most_reserved, reserved);
    return add(net, (td_net_node){next, reserved, TD_NODE_COUNT, .low = takes_one});
}

td_node_id td_net_hole(td_net *net)
{
    return add(net, (td_net_node){0});
}

td_node_id td_net_fill(td_net *net, td_node_id hole, td_node_id a, td_node_id b)
{
    if (net->status)
        return TD_DEAD;
    *td_net_at(net, hole) = (td_net_node){.next = a, .other = b};
    return hole;
}

static td_node_id at_most(td_net *net, td_node_id rule, uint32_t max, td_node_id next)
{
    if (max <= MOST_UNROLLED) {
        td_node_id at = next;
        for (uint32_t i = 0; i < max; i++)
            at = td_net_either(net, td_net_call(net, rule, at), next);
        return at;
    }
    td_node_id loop = td_net_hole(net), again = td_net_call(net, rule, loop);
    if (max == TD_UNBOUNDED)
        return td_net_fill(net, loop, again, next);
    loop = td_net_fill(net, loop, td_net_count_down(net, true, 0, again), TD_RETURN);
    return td_net_with_count(net, max, loop, next);
}

td_node_id td_net_repeat(td_net *net, td_node_id rule, uint32_t min, uint32_t max, td_node_id next)
{
    if (min > max || next == TD_DEAD || rule == TD_DEAD)
        return min == 0 ? next : TD_DEAD;
    td_node_id at = at_most(net, rule, max == TD_UNBOUNDED ? max : max - min, next);
    for (uint32_t i = 0; i < min && at && rule != TD_RETURN; i++)
        at = td_net_call(net, rule, at);
    return at;
}

/* Link 2n stands for the `next` of the nth node, and 2n + 1 for its `other`. */
typedef struct pruning {
    uint32_t first_link, links[2]; /* a list of those that lead here */
    uint32_t queued_after;
    uint8_t live_ways;
    bool is_live;
} pruning;

/* An earlier node stands for TD_DEAD or TD_RETURN. Later ones are counted as if they came right
 * after those two. */
static uint32_t place_of(const td_net *net, td_node_id id, uint32_t skipped)
{
    if (id > TD_RETURN + skipped)
        return id - skipped;
    const td_net_node *node = td_net_at(net, id);
    return node->kind == TD_NODE_EITHER && !node->next && !node->other ? TD_DEAD : TD_RETURN;
}

static uint32_t ways_of(const td_net_node *node)
{
    return node->kind <= TD_NODE_GIVEN ? 2 : 1;
}

static void find_live(const td_net *net, uint32_t skipped, pruning *all)
{
    for (uint32_t at = TD_RETURN + 1; at + skipped < td_net_count(net); at++) {
        const td_net_node *node = td_net_at(net, at + skipped);
        for (uint32_t way = 0; way < ways_of(node); way++) {
            pruning *target = &all[place_of(net, way ? node->other : node->next, skipped)];
            all[at].links[way] = target->first_link;
            target->first_link = 2 * at + way;
        }
    }
    all[TD_RETURN].is_live = true;
    for (uint32_t top = TD_RETURN; top != TD_DEAD;) {
        uint32_t link = all[top].first_link;
        for (top = all[top].queued_after; link; link = all[link / 2].links[link % 2]) {
            pruning *from = &all[link / 2];
            const td_net_node *node = td_net_at(net, link / 2 + skipped);
            if (++from->live_ways != (node->kind == TD_NODE_EITHER ? 1 : ways_of(node)))
                continue;
            from->is_live = true;
            from->queued_after = top;
            top = link / 2;
        }
    }
}

bool td_net_prune(td_net *net, size_t first, td_node_id start)
{
    uint32_t skipped = (uint32_t)first - (TD_RETURN + 1);
    if (net->status)
        return false;
    pruning *all = td_calloc(td_net_count(net) - skipped, sizeof(*all));
    if (!all)
        return td_net_no_memory(net);
    find_live(net, skipped, all);
    for (td_node_id id = (td_node_id)first; id < td_net_count(net); id++) {
        if (!all[id - skipped].is_live)
            *td_net_at(net, id) = (td_net_node){0};
    }
    bool is_live = all[place_of(net, start, skipped)].is_live;
    td_free(all);
    return is_live;
}
