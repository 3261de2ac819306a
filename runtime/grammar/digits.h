/* The digits of JSON numbers that lie between two bounds, or are multiples of another. */
#ifndef TD_GRAMMAR_DIGITS_H
#define TD_GRAMMAR_DIGITS_H

#include "grammar/net.h"

typedef struct td_bound {
    double value; /* infinite if there is none */
    bool is_exclusive;
} td_bound;

/* Up to 18 digits before the point, so that 64 bits hold an integer. Only a number without bounds
 * may have an exponent. */
td_node_id td_net_number(td_net *net, td_bound low, td_bound high, bool is_integer,
                         td_node_id next);

/* A rule for numbers without an exponent that are multiples of `step`, and for no other number;
 * but also for some texts that are not numbers. */
td_node_id td_net_multiples(td_net *net, double step);

/* The same kind of rule, for one value. */
td_node_id td_net_spellings(td_net *net, double value);

/* As the shortest decimals that stand for the two have it. */
bool td_is_multiple(td_net *net, double value, double step);

#endif
