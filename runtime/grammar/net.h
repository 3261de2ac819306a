/* A grammar as a network of nodes over bytes, in which rules may call each other.
 *
 * It is built from the end: each function takes the node that follows, and gives the one at which
 * its own part starts. A rule is a part that is followed by TD_RETURN. */
#ifndef TD_GRAMMAR_NET_H
#define TD_GRAMMAR_NET_H

#include "base/alloc.h"
#include "base/arith.h"
#include "base/error.h"

#define TD_NET_MAX_NODES (1U << 18)
#define TD_UNBOUNDED UINT32_MAX

typedef uint32_t td_node_id;

enum {
    TD_DEAD = 0,  /* nothing passes */
    TD_RETURN = 1 /* the end of a rule, or of the grammar */
};

typedef enum td_node_kind {
    TD_NODE_EITHER, /* goes to `next` or `other` */
    TD_NODE_BYTE,   /* takes one from `low` to `high`, and goes to `next` */
    TD_NODE_CALL,   /* runs the rule `other`, and goes to `next` */
    TD_NODE_RETURN,
} td_node_kind;

typedef struct td_net_node {
    td_node_id next, other;
    uint8_t kind, low, high;
} td_net_node;

/* Keeps the first fault, after which every function gives TD_DEAD. */
typedef struct td_net {
    td_bytes nodes;
    td_node_id start;
    tandem_status status;
    tandem_error *err; /* while it is built */
    const char *where; /* the same; what is being read, for messages */
} td_net;

void td_net_init(td_net *net, tandem_error *err);
void td_net_destroy(td_net *net);

/* The message is put after `where`. These give TD_DEAD. */
TD_PRINTF(2) td_node_id td_net_refuse(td_net *net, const char *format, ...);
td_node_id td_net_no_memory(td_net *net);

td_node_id td_net_range(td_net *net, unsigned low, unsigned high, td_node_id next);
td_node_id td_net_bytes(td_net *net, const char *bytes, size_t length, td_node_id next);
td_node_id td_net_text(td_net *net, const char *text, td_node_id next);
td_node_id td_net_either(td_net *net, td_node_id a, td_node_id b);
td_node_id td_net_call(td_net *net, td_node_id rule, td_node_id next);
td_node_id td_net_repeat(td_net *net, td_node_id rule, uint32_t min, uint32_t max, td_node_id next);

/* For loops: a node that others may lead to before it is known where it leads. */
td_node_id td_net_hole(td_net *net);
td_node_id td_net_fill(td_net *net, td_node_id hole, td_node_id a, td_node_id b);

/* Cuts off every way from which the end cannot be reached, among the nodes from `first` on. Those
 * must be complete, and lead to no earlier one but TD_RETURN. False if `start` is left
 * with none. */
bool td_net_prune(td_net *net, size_t first, td_node_id start);

static inline size_t td_net_count(const td_net *net)
{
    return net->nodes.size / sizeof(td_net_node);
}

static inline td_net_node *td_net_at(const td_net *net, td_node_id id)
{
    return (td_net_node *)net->nodes.data + id;
}

#endif
