/* What the files that turn cases into nodes share. Their functions give rules. */
#ifndef TD_GRAMMAR_WRITER_H
#define TD_GRAMMAR_WRITER_H

#include "grammar/cases.h"
#include "grammar/schema.h"

/* How a string is set off. */
typedef struct td_quoting {
    const char *mark;    /* at both ends */
    char quote;          /* as for td_net_chars(): 0 where nothing is escaped */
    const char *without; /* what the string then never holds, or NULL */
} td_quoting;

/* Which of a schema's values are wanted, and how they are written. */
typedef enum td_role {
    TD_AS_VALUE,
    TD_AS_MEMBERS,        /* the objects, between tags */
    TD_AS_RAW_STRING,     /* the strings of a tagged member */
    TD_AS_TAGGED,         /* its other values */
    TD_AS_DISTINCT,       /* each value has one spelling, with the first quoting */
    TD_AS_DISTINCT_OTHER, /* with the second */
} td_role;

typedef struct td_writer {
    td_net *net;
    const td_schema_form *form;
    td_claims claims;
    td_quoting quotings[2];
    size_t quoting_count;

    /* schema.c's own. */
    td_bytes jobs;
    td_detail detail;
    unsigned depth, most_depth; /* of the value being written; and from which only types count */
    size_t first_node;
} td_writer;

/* For the values that satisfy a list of td_claim_id. It is filled in later, and built once however
 * often it is asked for. */
td_node_id td_write_later(td_writer *w, const td_bytes *ids, td_role role);

td_node_id td_write_array(td_writer *w, const td_case *c, const td_tags *tags);
td_node_id td_write_object(td_writer *w, const td_case *c, const td_tags *tags);

/* `types` has TD_TYPE_INTEGER, TD_TYPE_FRACTION or both. */
td_node_id td_write_number(td_writer *w, const td_case *c, unsigned types, bool is_distinct);
td_node_id td_write_string(td_writer *w, const td_case *c, const td_quoting *quoting,
                           bool is_distinct);

/* For values that the case lists: TD_DEAD if its other claims rule this one out. */
td_node_id td_write_listed_number(td_writer *w, const td_case *c, const json_t *value,
                                  bool is_distinct);
td_node_id td_write_listed_string(td_writer *w, const td_case *c, const json_t *value,
                                  const td_quoting *quoting);

/* These strings, followed by `next`. */
td_node_id td_write_text(td_net *net, const char *text, size_t length, const td_quoting *quoting,
                         td_node_id next);
td_node_id td_write_table(td_net *net, td_text_table *table, uint32_t max_chars,
                          const td_quoting *quoting, td_node_id next);

/* The strings that a case allows, whatever their greatest length. */
void td_text_table_of_strings(td_writer *w, const td_case *c, td_text_table *out);

/* A rule for the members that an object's case has no `names` for. unlisted.c. */
td_node_id td_write_unlisted(td_writer *w, const td_case *c, const td_tags *tags, json_t *names,
                             const td_text_table *allowed, bool is_needed);

/* A member's name in any quoting, from a text or else a table; and then its value. */
td_node_id td_write_member(td_writer *w, const td_tags *tags, const char *name,
                           td_text_table *table, const td_bytes *ids);

/* White space. Its first byte tells of the td_list_event, unless that is 0. */
td_node_id td_write_space(td_writer *w, unsigned event, td_node_id next);

/* Punctuation, and perhaps white space. */
static inline td_node_id td_write_mark(td_writer *w, const char *text, td_node_id next)
{
    return td_net_text(w->net, text, td_net_either(w->net, td_write_space(w, 0, next), next));
}

#endif
