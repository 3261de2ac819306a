/* JSON numbers between two bounds. */
#ifndef TD_GRAMMAR_NUMBER_H
#define TD_GRAMMAR_NUMBER_H

#include "grammar/net.h"

typedef struct td_bound {
    double value; /* infinite if there is none */
    bool is_exclusive;
} td_bound;

/* Up to 18 digits before the point, so that 64 bits hold an integer. Only a number without bounds
 * may have an exponent. */
td_node_id td_net_number(td_net *net, td_bound low, td_bound high, bool is_integer,
                         td_node_id next);

#endif
