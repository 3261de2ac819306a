/* Takes claims apart into cases.
 *
 * A *case* is a set of claims that hold together. Adding a group of which all parts hold adds those
 * parts. A group of which any one holds is a *choice*; so is the negation of a claim about many
 * members or items, since some one of them must break it. Once each choice is made, only plain
 * claims matter, and the case can be written. Between them, the cases of some claims allow only
 * values that satisfy those, and nearly all that do.
 *
 * These functions fail through the net. */
#ifndef TD_GRAMMAR_CASES_H
#define TD_GRAMMAR_CASES_H

#include "grammar/claims.h"
#include "grammar/digits.h"

/* A loose schema that is too large is tried again with less. */
typedef enum td_detail {
    TD_DETAIL_FULL,
    TD_DETAIL_POSITIVE, /* no negations */
    TD_DETAIL_PLAIN,    /* nor patterns, multiples, long lists, or a choice within a choice */
    TD_DETAIL_TYPES,    /* only types, and no choices */
} td_detail;

typedef struct td_case_entry {
    td_claim_id id;
    uint32_t parent; /* the number, from 1, of the entry that brought it in; or 0 */
    bool is_open;    /* a choice that is yet to be made */
} td_case_entry;

typedef struct td_case {
    td_claims *claims;
    td_detail detail;
    td_bytes entries;
    unsigned depth;   /* of the calls that work on it, or on the cases around it */
    unsigned choices; /* that have been made */
    bool is_trial;    /* it only serves to find a contradiction */
} td_case;

/* An empty case for a part of the value that `outer` is about. */
td_case td_case_within(const td_case *outer);
void td_case_destroy(td_case *c);

void td_case_add(td_case *c, td_claim_id id);
void td_case_add_all(td_case *c, const td_bytes *ids);

/* Calls `visit` with each way to make its choices that is not plainly impossible. */
void td_case_split(td_case *c, void (*visit)(td_case *c, void *context), void *context);

/* The next plain claim from entry `*at` on, which it moves past; TD_ALWAYS if there is none. */
td_claim_id td_case_next(const td_case *c, size_t *at);

/* The rest is in facts.c, and goes by the plain claims alone. */

/* False only if no value satisfies it. */
bool td_case_is_possible(const td_case *c);

/* The types that it allows; and those that are written, which are fewer where keywords imply one.
 */
unsigned td_case_types(const td_case *c);
unsigned td_case_written_types(const td_case *c);

typedef struct td_range {
    td_bound low, high;
} td_range;

td_range td_case_bounds(const td_case *c);

typedef struct td_counts {
    uint32_t min, max; /* `max` may be TD_UNBOUNDED */
} td_counts;

/* Of a string's characters, an array's items or an object's members. */
td_counts td_case_counts(const td_case *c, unsigned type);

/* A list that has every value that it allows; NULL if it has no such claim. */
const json_t *td_case_values(const td_case *c);

/* Whether a value that is no array or object has its types and bounds, is in all its lists, and in
 * none that is negated. `from` is a list that is known to have it, or NULL. */
bool td_case_may_be(const td_case *c, const json_t *value, const json_t *from);

/* Equal for cases that say the same of strings, or of numbers, in any schema. */
uint64_t td_case_key(const td_case *c, unsigned type);

/* Whether a claim about members applies to the one of this name. */
bool td_claim_covers(td_claims *claims, td_claim_id id, const char *name);

/* Appends the claims about a member's value. Whether the member is required. */
bool td_case_member(const td_case *c, const char *name, td_bytes *ids);

/* The names that it speaks of, as the keys of a new object: those of `properties` first. NULL
 * after a fault. */
json_t *td_case_names(const td_case *c);

#endif
