/* A grammar as a network of nodes over bytes, in which rules may call each other.
 *
 * It is built from the end: each function takes the node that follows, and gives the one at which
 * its own part starts. A rule is a part that is followed by TD_RETURN.
 *
 * Whatever runs through the network carries one register, so that a limit of 65,000 characters, or
 * members in any order, take a few nodes. It holds either a count, which runs down, or marks, which
 * say what has been written. A scope gives its rule a register of its own; a plain call shares the
 * caller's. */
#ifndef TD_GRAMMAR_NET_H
#define TD_GRAMMAR_NET_H

#include "base/alloc.h"
#include "base/error.h"
#include "grammar/map.h"

#define TD_NODE_BITS 18
#define TD_NET_MAX_NODES (1U << TD_NODE_BITS)
#define TD_UNBOUNDED UINT32_MAX

#define TD_MAX_MARKS 26
#define TD_IS_COUNT (1U << TD_MAX_MARKS) /* a register's highest bit */
#define TD_MAX_COUNT (TD_IS_COUNT - 3)   /* the automaton has a use for the two above it */

typedef uint32_t td_node_id;

enum {
    TD_DEAD = 0,  /* nothing passes */
    TD_RETURN = 1 /* the end of a rule, or of the grammar */
};

/* All but the last go on to `next`. In the first four, `other` is a node. */
typedef enum td_node_kind {
    TD_NODE_EITHER, /* or goes to `other` */
    TD_NODE_CALL,   /* runs the rule `other` */
    TD_NODE_SCOPE,  /* runs the rule `other`, and then restores the register */
    TD_NODE_GIVEN,  /* does nothing, but is cut off if the rule `other` is */
    TD_NODE_BYTE,   /* takes one from `low` to `high` */
    TD_NODE_SET,    /* puts `other` in the register */
    TD_NODE_COUNT,  /* takes `low` from the count, which must leave at least `other` */
    TD_NODE_MARK,   /* sets the marks `other`, which must be clear */
    TD_NODE_CHECK,  /* needs the marks `other` to be set */
    TD_NODE_EVENT,  /* tells of the td_list_event `other` */
    TD_NODE_RETURN,
} td_node_kind;

/* What the byte just taken did in a list whose items must differ. See unique.h. */
typedef enum td_list_event {
    TD_LIST_OPENS = 1,
    TD_LIST_GOES_ON = 2,
    TD_LIST_CLOSES = 4,
} td_list_event;

typedef struct td_net_node {
    td_node_id next, other;
    uint8_t kind, low, high;
} td_net_node;

/* Keeps the first fault, after which every function gives TD_DEAD. */
typedef struct td_net {
    td_bytes nodes;
    td_node_id start;
    uint32_t most_reserved; /* the largest `other` of a TD_NODE_COUNT */
    bool has_events;
    tandem_status status;

    /* While it is built. */
    tandem_error *err;
    const char *where; /* what is being read, for messages */
    size_t most_nodes;
    size_t work_left; /* in steps of some tens of nanoseconds */
    td_map known;     /* rules, by a key of what they allow */
    td_node_id newest_known;
} td_net;

void td_net_init(td_net *net, size_t work, tandem_error *err);
void td_net_destroy(td_net *net);

/* The message is put after `where`. These give TD_DEAD. */
TD_PRINTF(2) td_node_id td_net_refuse(td_net *net, const char *format, ...);
td_node_id td_net_too_large(td_net *net);
td_node_id td_net_no_memory(td_net *net);

/* For whatever helps to build the net. These fail through it, and give false after any fault. */
bool td_net_spend(td_net *net, size_t work);
bool td_net_append(td_net *net, td_bytes *list, const void *item, size_t size);

/* Drops the nodes from `first` on. */
void td_net_cut(td_net *net, size_t first);

/* After a refusal, takes it back and cuts. False, doing nothing, if there was none. */
bool td_net_recover(td_net *net, size_t first);

/* So that a rule is built once. Recalling gives TD_DEAD for an unknown key. */
td_node_id td_net_remember(td_net *net, uint64_t key, td_node_id rule);
td_node_id td_net_recall(const td_net *net, uint64_t key);

td_node_id td_net_range(td_net *net, unsigned low, unsigned high, td_node_id next);
td_node_id td_net_bytes(td_net *net, const char *bytes, size_t length, td_node_id next);
td_node_id td_net_text(td_net *net, const char *text, td_node_id next);
td_node_id td_net_either(td_net *net, td_node_id a, td_node_id b);
td_node_id td_net_call(td_net *net, td_node_id rule, td_node_id next);
td_node_id td_net_repeat(td_net *net, td_node_id rule, uint32_t min, uint32_t max, td_node_id next);

/* Runs a rule with no marks set; or with a count, which is cut to TD_MAX_COUNT. */
td_node_id td_net_with_marks(td_net *net, td_node_id rule, td_node_id next);
td_node_id td_net_with_count(td_net *net, uint32_t count, td_node_id rule, td_node_id next);
td_node_id td_net_count_down(td_net *net, bool takes_one, uint32_t reserved, td_node_id next);

/* A TD_NODE_GIVEN, TD_NODE_MARK, TD_NODE_CHECK or TD_NODE_EVENT. Pruning knows nothing of the
 * register, so whoever uses that must leave a way on for each of its values. */
td_node_id td_net_step(td_net *net, td_node_kind kind, uint32_t other, td_node_id next);

/* For loops: a node that others may lead to before it is known where it leads. */
td_node_id td_net_hole(td_net *net);
td_node_id td_net_fill(td_net *net, td_node_id hole, td_node_id a, td_node_id b);

/* Cuts off every way from which the end cannot be reached, among the nodes from `first` on. Those
 * must be complete; an earlier one that they lead to is trusted unless it was cut off. False if
 * `start` is left with none. */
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
