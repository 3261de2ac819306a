/* The `loop` variable. It looks ahead only when asked to, since a loop's condition may read what
 * its body sets. */
#ifndef TD_JINJA_LOOP_H
#define TD_JINJA_LOOP_H

#include "jinja/iterate.h"

typedef struct jinja_loop {
    jinja_iterator *items;
    jinja_value previous, current, ahead; /* absent where there is none yet */
    int64_t index, length;                /* the first counts from 1; the second is 0 if unknown */
    int64_t depth;                        /* of a recursive loop, from 0 */
    jinja_value last_changed;

    const struct jinja_node *node; /* for loop() */
    struct jinja_scope *scope;
} jinja_loop;

/* Moves to the next item. False at the end. */
bool jinja_loop_advance(jinja_run *r, jinja_loop *loop);

/* Absent if there is none. */
jinja_value jinja_loop_attribute(jinja_run *r, jinja_loop *loop, jinja_string *name);

#endif
