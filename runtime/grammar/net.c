#include "grammar/net.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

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

td_node_id td_net_no_memory(td_net *net)
{
    net->status = td_fail_no_memory(net->err);
    return TD_DEAD;
}

static td_node_id add(td_net *net, td_net_node node)
{
    if (net->status)
        return TD_DEAD;
    if (td_net_count(net) == TD_NET_MAX_NODES)
        return td_net_refuse(net, " is too large to enforce; drop long lists and large limits");
    if (!td_bytes_append(&net->nodes, &node, sizeof(node)))
        return td_net_no_memory(net);
    return (td_node_id)td_net_count(net) - 1;
}

void td_net_init(td_net *net, tandem_error *err)
{
    *net = (td_net){.err = err, .where = "grammar"};
    td_net_hole(net);
    add(net, (td_net_node){.kind = TD_NODE_RETURN});
}

void td_net_destroy(td_net *net)
{
    td_bytes_free(&net->nodes);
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

td_node_id td_net_repeat(td_net *net, td_node_id rule, uint32_t min, uint32_t max, td_node_id next)
{
    if (min > max || next == TD_DEAD || rule == TD_DEAD)
        return min == 0 ? next : TD_DEAD;
    td_node_id at = next;
    if (max == TD_UNBOUNDED) {
        at = td_net_hole(net);
        at = td_net_fill(net, at, td_net_call(net, rule, at), next);
    }
    for (uint32_t i = min; max != TD_UNBOUNDED && i < max && !net->status; i++)
        at = td_net_either(net, td_net_call(net, rule, at), next);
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

/* TD_DEAD and TD_RETURN keep their numbers; later nodes are counted as if they came right after. */
static uint32_t place_of(td_node_id id, uint32_t skipped)
{
    return id > TD_RETURN ? id - skipped : id;
}

static void find_live(const td_net *net, uint32_t skipped, pruning *all)
{
    for (uint32_t at = TD_RETURN + 1; at + skipped < td_net_count(net); at++) {
        const td_net_node *node = td_net_at(net, at + skipped);
        for (uint32_t way = 0; way < 2; way++) {
            pruning *target = &all[place_of(way ? node->other : node->next, skipped)];
            all[at].links[way] = target->first_link;
            target->first_link = 2 * at + way;
        }
    }
    all[TD_RETURN].is_live = true;
    for (uint32_t top = TD_RETURN; top != TD_DEAD;) {
        uint32_t link = all[top].first_link;
        for (top = all[top].queued_after; link; link = all[link / 2].links[link % 2]) {
            pruning *from = &all[link / 2];
            bool needs_both = td_net_at(net, link / 2 + skipped)->kind == TD_NODE_CALL;
            if (++from->live_ways != (needs_both ? 2 : 1))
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
    bool is_live = all[place_of(start, skipped)].is_live;
    td_free(all);
    return is_live;
}
